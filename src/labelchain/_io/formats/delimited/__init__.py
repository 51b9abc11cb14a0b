"""CSV, TSV and their like."""

from labelchain._io.formats.base import TableFormat
from labelchain._io.formats.delimited.rows import csv_rows

CSV = TableFormat(
    name="CSV",
    suffixes=(".csv", ".tsv", ".tab"),
    options=("separator", "encoding", "skip_rows", "header"),
    read=csv_rows,
)
