"""Where a delimited file's header is, and what separates its cells."""

import csv
import re
from collections import Counter
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from labelchain._base import limits
from labelchain._base.errors import InputError
from labelchain._io.files import checked_lines, open_text, unpacked_name
from labelchain._io.options import Dialect
from labelchain._io.rows import (
    HEAD_RECORDS,
    Request,
    column_names,
    find_header,
    numbered_names,
    tidy,
)

# On a tie the earlier wins: commas inside cells are common, tabs are not.
_SEPARATORS = "\t;,|"
_NO_SEPARATOR = "\x1f"
_HEAD_CHARACTERS = 2**20
_FEWEST_RECORDS_TO_JUDGE = 10
_EXCEL_HINT = re.compile(r'"?sep=([\t -~])"?\s*', re.IGNORECASE)


@dataclass(frozen=True)
class Shape:
    separator: str
    names: list[str]
    # The lines up to and including the header.
    header_lines: int
    # The cells of a row, which may differ from the header's by empty ones at the end.
    width: int
    has_header: bool = True
    # Whether most of the first records have another width.
    is_ragged: bool = False


def find_shape(request: Request) -> Shape:
    path, dialect = request.path, request.dialect
    csv.field_size_limit(max(csv.field_size_limit(), limits.MAX_LINE_BYTES))
    lines, skipped = _head(path, dialect)
    separator = dialect.separator
    if hint := _EXCEL_HINT.fullmatch(lines[0]):
        separator = separator or hint[1]
    if dialect.header is False and separator is None:
        separator = _as_in_training(request)
    if separator is None and tidy(lines[0]).strip('"') == request.only_column:
        separator = _NO_SEPARATOR
    if separator is None:
        agreeing = {mark: _usual_width(_records(lines, mark))[1] for mark in _SEPARATORS}
        best = max(agreeing, key=agreeing.__getitem__)
        separator = best if agreeing[best] else _NO_SEPARATOR
    records = _records(lines, separator)
    width, share = _usual_width(records)
    if dialect.header is False:
        # Without a header there are no titles to skip, so the first row sets the width.
        width = len(records[bool(hint)][0]) if len(records) > bool(hint) else width
        if request.keeps_filler and not hint:
            skipped = dialect.skip_rows or 0  # Blank lines at the top may be empty rows.
        return Shape(separator, numbered_names(width), skipped + bool(hint), width, False)
    at = 0
    if dialect.skip_rows is None:
        while at < len(records) - 1 and _is_remark(records[at][0], width):
            at += 1
        at += find_header([cells for cells, _ in records[at:]])
    header, end = records[at]
    named = max((n + 1 for n, cell in enumerate(header) if cell.strip()), default=0)
    width = width if width >= named else len(header)
    is_ragged = share < 0.5 and len(records) >= _FEWEST_RECORDS_TO_JUDGE
    names = column_names(header[:width], path)
    return Shape(separator, names, skipped + end, width, is_ragged=is_ragged)


def _as_in_training(request: Request) -> str | None:
    """Without a header, commas in one column of text look just like several columns."""
    suffix = unpacked_name(request.path).suffix.lower()
    has_tabs = {".csv": False, ".tsv": True}.get(suffix)
    usual = request.usual_separator
    return usual if has_tabs in (None, usual == "\t") else "\t" if has_tabs else None


def _head(path: Path, dialect: Dialect) -> tuple[list[str], int]:
    """The first lines from the first that is not blank, and the number of lines before them."""
    head: list[str] = []
    skipped, size, n_quotes, n_records = dialect.skip_rows or 0, 0, 0, 0
    with open_text(path, dialect.encoding) as (text, _):
        for line in islice(checked_lines(text, path, dialect.encoding), skipped, None):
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


def _records(lines: list[str], separator: str) -> list[tuple[list[str], int]]:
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
