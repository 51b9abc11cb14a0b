"""The rows of a table, whatever its format."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa

from labelchain._base.errors import InputError
from labelchain._io.csv_rows import csv_rows
from labelchain._io.excel_rows import excel_rows
from labelchain._io.json_rows import json_rows
from labelchain._io.options import Dialect
from labelchain._io.parquet_rows import parquet_rows
from labelchain._io.rows import Rows


def table_rows(
    path: Path,
    file_format: str,
    dialect: Dialect,
    *,
    batch_rows: int = 2**16,
    choose: Callable[[list[str]], list[str]] | None = None,
    only_column: str | None = None,
) -> Iterator[Rows]:
    """Yield at least one run of rows, and no empty one."""
    runs: Iterable[Rows]
    if file_format == "CSV":
        runs = csv_rows(path, dialect, only_column)
    elif file_format == "Parquet":
        runs = parquet_rows(path, batch_rows, choose)
    else:
        runs = [excel_rows(path, dialect) if file_format == "Excel" else json_rows(path, dialect)]
    empty = True
    for rows in filter(len, runs):
        empty = False
        yield rows
    if empty:
        raise InputError(f"{path} has no rows of data.")


def joined(runs: Iterable[Rows]) -> Rows:
    runs = list(runs)
    table = pa.concat_tables([rows.table for rows in runs]).combine_chunks()
    return replace(runs[-1], table=table, places=np.concatenate([rows.places for rows in runs]))
