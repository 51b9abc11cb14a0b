"""CSV, TSV and their like: finding the header and the separator, and streaming the rows."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from fnmatch import fnmatchcase
from itertools import islice
from pathlib import Path
from typing import IO

import numpy as np
import pyarrow as pa
import pyarrow.csv

from labelchain._files.formats.base import TableFormat
from labelchain._files.formats.header import HEAD_RECORDS, find_header, without_filler
from labelchain._files.opening import numbered_lines, open_text, unpacked_name
from labelchain._files.options import Dialect
from labelchain._files.rows import Request, Rows, column_names, numbered_names, tidy
from labelchain._util import limits
from labelchain._util.errors import InputError
from labelchain._util.messages import line_error

# On a tie the earlier wins: commas inside cells are common, tabs are not.
_SEPARATORS = "\t;,|"
_NO_SEPARATOR = "\x1f"
_HEAD_CHARACTERS = 2**20
_FEWEST_RECORDS_TO_JUDGE = 10
_EXCEL_HINT = re.compile(r'"?sep=([\t -~])"?\s*', re.IGNORECASE)
CHUNK_CHARACTERS = 2**22
_NO_TABLE = "the file does not look like a table. Export it as CSV or tab-delimited text"


@dataclass(frozen=True)
class _Shape:
    separator: str
    names: list[str]
    # The lines up to and including the header.
    header_lines: int
    # The cells of a row, which may differ from the header's by empty ones at the end.
    width: int
    has_header: bool = True
    # Whether most of the first records have another width.
    is_ragged: bool = False
    # The fewest cells of a row that ends early, since it has fewer tags than there are columns.
    fewest: int | None = None


def _csv_rows(request: Request) -> Iterator[Rows]:
    """Stream the rows as text.

    Arrow parses each chunk in which every line is one full row. Any other chunk goes to the
    standard library's reader, which is slower but can say on which line a record starts.
    """
    path, dialect = request.path, request.dialect
    shape = _find_shape(request)
    with open_text(path, dialect.encoding) as (text, unpacked):
        lines = _Lines(text, path)
        for _ in range(shape.header_lines):
            lines.read()
        while chunk := lines.read(min(CHUNK_CHARACTERS, limits.MAX_LINE_BYTES // 2)):
            first = lines.count - chunk.count("\n") + 1
            places = np.arange(first, lines.count + 1)
            table = _parse_regular(chunk, len(places), shape)
            if table is None:
                table, places = _parse_irregular(chunk, first, lines, shape)
            rows = Rows(path, shape.names, table, places, "line", unpacked.done, shape.separator)
            yield without_filler(rows, request)


def _find_shape(request: Request) -> _Shape:
    path, dialect = request.path, request.dialect
    csv.field_size_limit(max(csv.field_size_limit(), limits.MAX_LINE_BYTES))
    lines, skipped = _head(path, dialect)
    separator = dialect.separator
    if hint := _EXCEL_HINT.fullmatch(lines[0]):
        separator = separator or hint[1]
    if dialect.header is False and separator is None:
        separator = _as_in_training(request)
    if separator is None and [tidy(lines[0]).strip('"')] == [*request.features]:
        separator = _NO_SEPARATOR
    if separator is None:
        agreeing = {mark: _usual_width(_first_records(lines, mark))[1] for mark in _SEPARATORS}
        best = max(agreeing, key=agreeing.__getitem__)
        separator = best if agreeing[best] else _NO_SEPARATOR
    records = _first_records(lines, separator)
    width, share = _usual_width(records)
    if dialect.header is False:
        # Without a header there are no titles to skip, so the first row sets the width.
        width = len(records[bool(hint)][0]) if len(records) > bool(hint) else width
        numbers = [int(name) for name in request.tags if name.isdecimal() and len(name) < 5]
        widest = max(len(cells) for cells, _ in records)
        if widest >= min(numbers, default=0):
            widest = max([widest, *numbers])
        fewest = _before_tags(numbered_names(widest), request)
        if request.keeps_filler and not hint:
            skipped = dialect.skip_rows or 0  # Blank lines at the top may be empty rows.
        width = width if fewest is None else widest
        names = numbered_names(width)
        return _Shape(separator, names, skipped + bool(hint), width, False, fewest=fewest)
    at = 0
    while dialect.skip_rows is None and at < len(records) - 1 and _is_remark(records[at][0], width):
        at += 1
    header, last = find_header([cells for cells, _ in records[at:]], request)
    written, end = records[at + last]
    named = max((n + 1 for n, cell in enumerate(header) if cell), default=0)
    width = width if width >= named else max(named, len(written))
    is_ragged = share < 0.5 and len(records) >= _FEWEST_RECORDS_TO_JUDGE
    names = column_names(header[: min(width, max(named, len(written)))], path)
    # Under a header, a row with no tag at all could be a note.
    fewest = (before := _before_tags(names, request)) and before + 1
    return _Shape(separator, names, skipped + end, width, True, is_ragged and not fewest, fewest)


def _before_tags(names: list[str], request: Request) -> int | None:
    """Return the number of other columns, if a table ends in several columns of tags."""
    is_tags = [any(fnmatchcase(n.lower(), one.lower()) for one in request.tags) for n in names]
    n_others = max((at + 1 for at, found in enumerate(is_tags) if not found), default=0)
    return n_others if 0 < n_others < len(names) - 1 else None


def _as_in_training(request: Request) -> str | None:
    """Without a header, commas in one column of text look just like several columns."""
    suffix = unpacked_name(request.path).suffix.lower()
    if suffix == ".tsv":
        return "\t"
    usual = request.usual_separator
    return None if suffix == ".csv" and usual == "\t" else usual


def _head(path: Path, dialect: Dialect) -> tuple[list[str], int]:
    """The first lines from the first that is not blank, and the number of lines before them."""
    head: list[str] = []
    skipped = dialect.skip_rows or 0
    size = n_quotes = n_records = 0
    with numbered_lines(path, dialect.encoding, blanks="") as lines:
        for _, line in islice(lines, skipped, None):
            if not head and not line.strip():
                skipped += 1
                continue
            head.append(line)
            size += len(line)
            n_quotes += line.count('"')
            # A record goes on while a quote is open, but a stray quote never closes.
            n_records += n_quotes % 2 == 0 or size > 8 * _HEAD_CHARACTERS
            if n_records >= HEAD_RECORDS and size > _HEAD_CHARACTERS // 16:
                break
            if n_records > 20 and size > _HEAD_CHARACTERS:
                break
    if not head:
        after = f" after --skip-rows {dialect.skip_rows}" if dialect.skip_rows else ""
        raise InputError(f"{path} is empty{after}.")
    return head, skipped


def _first_records(lines: list[str], separator: str) -> list[tuple[list[str], int]]:
    """The first records, each with the line on which it ends."""
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    return [(cells, reader.line_num) for cells in islice(reader, HEAD_RECORDS)]


def _usual_width(records: list[tuple[list[str], int]]) -> tuple[int, float]:
    """The most common number of cells above one, and the share of records that have it."""
    widths = Counter(len(cells) for cells, _ in records if len(cells) > 1)
    width, count = widths.most_common(1)[0] if widths else (1, 0)
    return width, count / max(1, sum(bool(cells) for cells, _ in records))


def _is_remark(cells: list[str], width: int) -> bool:
    return len(cells) != width and "".join(cells[:1]).startswith("#")


class _Lines:
    """Reads whole lines, and counts them."""

    def __init__(self, text: IO[str], path: Path) -> None:
        self.text, self.path, self.count = text, path, 0

    def read(self, at_least: int = 0) -> str:
        chunk = self.text.read(at_least)
        room = limits.MAX_LINE_BYTES - (len(chunk) - chunk.rfind("\n") - 1)
        rest = self.text.readline(room + 1)
        if len(rest) > room:
            cause = f"longer than {limits.MAX_LINE_BYTES:,} characters."
            raise line_error(self.path, self.count + chunk.count("\n") + 1, cause)
        # Without a rest the file has ended: drop its closing blank lines and DOS's end mark.
        chunk = chunk + rest if rest else chunk.rstrip("\n\x1a")
        if chunk and not chunk.endswith("\n"):
            chunk += "\n"
        self.count += chunk.count("\n")
        return chunk


def _has_padded_quotes(chunk: str, separator: str) -> bool:
    return '"' in chunk and f'{separator} "' in chunk.replace('  "', ' "')


def _parse_regular(chunk: str, line_count: int, shape: _Shape) -> pa.Table | None:
    if shape.width != len(shape.names) or _has_padded_quotes(chunk, shape.separator):
        return None
    # A quote left open swallows this last row, and so shows in the count.
    data = (chunk + shape.separator.join("." * shape.width) + "\n").encode()
    try:
        table = pyarrow.csv.read_csv(
            pa.BufferReader(data),
            pyarrow.csv.ReadOptions(
                column_names=shape.names, use_threads=False, block_size=len(data) + 1
            ),
            pyarrow.csv.ParseOptions(delimiter=shape.separator, newlines_in_values=True),
            pyarrow.csv.ConvertOptions(
                column_types=dict.fromkeys(shape.names, pa.large_string()),
                null_values=[""],
                strings_can_be_null=True,
                check_utf8=False,
            ),
        )
    except pa.ArrowInvalid:
        return None
    return table.slice(0, line_count) if table.num_rows == line_count + 1 else None


def _parse_irregular(
    chunk: str, first: int, more: _Lines, shape: _Shape
) -> tuple[pa.Table, np.ndarray]:
    named, records, places = len(shape.names), [], []
    for line, cells in _records(chunk, first, more, shape.separator):
        # A blank line has no cells, so it is a row only in a file of one column.
        if (named == 1 or len(cells) > 1) and not "".join(cells).strip():
            cells = [""] * named
        if shape.fewest is not None and shape.fewest <= len(cells) < named:
            cells += [""] * (named - len(cells))
        if len(cells) in (named, shape.width) and not "".join(cells[named:]).strip():
            records.append(cells[:named])
            places.append(line)
        elif "".join(cells).strip():
            header = f"the header on line {shape.header_lines}"
            model = header if shape.has_header else "the first row"
            cause = f"{len(cells):,} cells, but {model} has {named:,}. Quote any cell that holds "
            cause += f"{shape.separator!r} and remove notes among the rows"
            advice = ", or settle the layout with --separator or --skip-rows."
            raise line_error(more.path, line, (_NO_TABLE if shape.is_ragged else cause) + advice)
    columns = zip(*records, strict=True) if records else [()] * named
    arrays = [pa.array([cell or None for cell in cells], pa.large_string()) for cells in columns]
    return pa.table(arrays, names=shape.names), np.array(places, np.int64)


def _records(
    chunk: str, first: int, more: _Lines, separator: str
) -> Iterator[tuple[int, list[str]]]:
    """Yield each record with its first line, reading past the chunk to finish the last."""
    lines = io.StringIO(chunk).readlines()
    padded = _has_padded_quotes(chunk, separator)

    def feed() -> Iterator[str]:
        yield from lines
        while line := more.read():
            lines.append(line)
            yield line

    reader = csv.reader(feed(), delimiter=separator, skipinitialspace=padded)
    while (start := reader.line_num) < len(lines):
        try:
            cells = next(reader)
            # A stray quote would take whole rows into one cell, so these must be well formed.
            if reader.line_num > start + 1 or "\n" in "".join(cells[-1:]):
                spanned = lines[start : reader.line_num]
                next(csv.reader(spanned, delimiter=separator, skipinitialspace=padded, strict=True))
                if separator == "\t" and _are_whole_rows(spanned, len(cells)):
                    raise csv.Error
        except csv.Error:
            cause = 'a quote is not closed. Put such a cell in quotes and double its own: """a".'
            raise line_error(more.path, first + start, cause) from None
        yield first + start, cells


def _are_whole_rows(lines: list[str], width: int) -> bool:
    """Tabs inside cells are rare, so lines that each have the tabs of a row are rows."""
    return width > 1 and all(line.count("\t") == width - 1 for line in lines)


CSV = TableFormat(
    name="CSV",
    suffixes=(".csv", ".tsv", ".tab"),
    options=("separator", "encoding", "skip_rows", "header", "header_rows"),
    read=_csv_rows,
)
