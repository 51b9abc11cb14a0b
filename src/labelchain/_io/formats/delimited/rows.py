"""Streaming the rows of a delimited file as text.

Arrow parses each chunk in which every line is one full row. Any other chunk goes to the
standard library's reader, which is slower but can say on which line a record starts.
"""

import csv
import io
from collections.abc import Iterator
from pathlib import Path
from typing import IO

import numpy as np
import pyarrow as pa
import pyarrow.csv

from labelchain._base import limits
from labelchain._base.messages import line_error
from labelchain._io.files import open_text
from labelchain._io.formats.delimited.shape import Shape, find_shape
from labelchain._io.rows import Request, Rows, without_filler

CHUNK_CHARACTERS = 2**22
_NO_TABLE = "the file does not look like a table. Export it as CSV or tab-delimited text"


def csv_rows(request: Request) -> Iterator[Rows]:
    path, dialect, shape = request.path, request.dialect, find_shape(request)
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


def _parse_regular(chunk: str, line_count: int, shape: Shape) -> pa.Table | None:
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
    chunk: str, first: int, more: _Lines, shape: Shape
) -> tuple[pa.Table, np.ndarray]:
    named, records, places = len(shape.names), [], []
    for line, cells in _records(chunk, first, more, shape.separator):
        # A blank line has no cells, so it is a row only in a file of one column.
        if (named == 1 or len(cells) > 1) and not "".join(cells).strip():
            cells = [""] * named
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
