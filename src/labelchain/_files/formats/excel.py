"""The rows of one sheet of a workbook."""

import io
import posixpath
import re
import zipfile
from collections import defaultdict
from collections.abc import Iterator
from decimal import Decimal
from itertools import chain
from pathlib import Path
from typing import IO, Any
from xml.etree import ElementTree

import numpy as np
import pyarrow as pa
from python_calamine import (
    CalamineError,
    CalamineSheet,
    CalamineWorkbook,
    SheetTypeEnum,
    SheetVisibleEnum,
)

from labelchain._files.cells import cell_text, column_of
from labelchain._files.formats.base import TableFormat
from labelchain._files.opening import open_bytes
from labelchain._files.rows import (
    EXACT_FLOATS,
    HEAD_RECORDS,
    Request,
    Rows,
    column_names,
    find_header,
    numbered_names,
    without_filler,
)
from labelchain._util import limits
from labelchain._util.errors import InputError
from labelchain._util.messages import listed, shown

# In a sheet's XML, a cell that has only formatting closes at once.
_FILLED_CELL = re.compile(rb'c r="([A-Z]{1,3})(\d{1,10})"[^>/]*>')
_ERROR_CELL = re.compile(rb'c r="([A-Z]{1,3})(\d{1,10})"[^>]{0,100}? t="(e)"')
_LONG_NUMBER_CELL = re.compile(rb'c r="([A-Z]{1,3})(\d{1,10})"[^>]{0,100}><v>(-?\d{16,40})<')
_ENCRYPTED = 1


def _excel_rows(request: Request) -> Iterator[Rows]:
    path, dialect = request.path, request.dialect
    with open_bytes(path) as unpacked:
        content = io.BytesIO(unpacked.readall())
        _check_size(content, path)
    try:
        book = CalamineWorkbook.from_filelike(content)
        sheet = _sheet(book, dialect.sheet, path)
        records = sheet.to_python(skip_empty_area=False)
    except CalamineError as error:
        raise InputError(f"Cannot read {path} as a workbook: {error}.") from error
    with open_bytes(path):  # Only to turn a damaged archive's errors into ours.
        errors = defaultdict(list)  # calamine reads #REF! and its like as empty.
        for row, column, _ in _cells(content, sheet.name, _ERROR_CELL):
            errors[column].append(row)
        if _make_whole(records):
            for row, column, digits in _cells(content, sheet.name, _LONG_NUMBER_CELL):
                if isinstance(records[row - 1][column], int):  # And not a formula's text.
                    records[row - 1][column] = int(digits)
    skipped = dialect.skip_rows or 0
    head = [list(map(cell_text, cells)) for cells in records[skipped : skipped + HEAD_RECORDS]]
    if not any(map(any, head)):
        raise InputError(f"{path} has no rows on that sheet.")
    has_header = dialect.header is not False
    seek_header = has_header and dialect.skip_rows is None
    at = find_header(head) if seek_header else [*map(any, head)].index(True)
    names = column_names(head[at], path) if has_header else numbered_names(len(head[at]))
    start = skipped if request.keeps_filler and not has_header else skipped + at + has_header
    # A repeated header is emptied here, since its text would change the columns' types.
    header, empty = head[at] if has_header else None, [""] * len(names)
    body = [empty if cells == header else cells for cells in records[start:]]
    columns = [
        column_of([None if cells[n] == "" else cells[n] for cells in body], dialect.decimal)
        for n in range(len(names))
    ]
    faulty = {name: errors[at] for at, name in enumerate(names) if at in errors}
    places = start + 1 + np.arange(len(body))
    yield without_filler(
        Rows(path, names, pa.table(columns, names=names), places, "row", faulty=faulty), request
    )


def _make_whole(records: list[list[Any]]) -> bool:
    """A sheet has only floats. Make whole ones ints, and tell if any is too long to be exact."""
    has_long = False
    for cells in records:
        for at, cell in enumerate(cells):
            if type(cell) is float and cell.is_integer():
                if abs(cell) < EXACT_FLOATS:
                    cells[at] = int(cell)
                else:
                    cells[at], has_long = int(Decimal(repr(cell))), True
    return has_long


def _cells(
    content: io.BytesIO, sheet: str, pattern: re.Pattern[bytes]
) -> Iterator[tuple[int, int, bytes]]:
    """Find cells in an .xlsx sheet's XML: the row from 1, the column from 0, and the text."""
    archive = zipfile.ZipFile(content) if zipfile.is_zipfile(content) else None
    if archive and (member := _member_of(archive, sheet)):
        with archive.open(member) as xml:
            for letters, row, text in chain.from_iterable(_scan(xml, pattern)):
                yield int(row), _column_number(letters) - 1, text


def _member_of(archive: zipfile.ZipFile, sheet: str) -> str | None:
    """Where an .xlsx file keeps a sheet's XML."""
    try:
        book, links = (
            ElementTree.fromstring(archive.read(f"xl/{name}"))
            for name in ("workbook.xml", "_rels/workbook.xml.rels")
        )
    except (KeyError, ElementTree.ParseError):
        return None
    entries = (entry for entry in book.iterfind(".//{*}sheet") if entry.get("name") == sheet)
    ids = {value for entry in entries for key, value in entry.items() if key.endswith("}id")}
    targets = [link.get("Target", "") for link in links if link.get("Id") in ids]
    members = (posixpath.join("/xl", target).lstrip("/") for target in targets)
    return next((member for member in members if member in archive.namelist()), None)


def _scan(xml: IO[bytes], cell: re.Pattern[bytes]) -> Iterator[list[tuple[bytes, ...]]]:
    """Yield the groups of each matching cell. Chunks overlap, so as to cut no cell in two."""
    tail = b""
    while chunk := xml.read(2**22):
        yield cell.findall(tail + chunk)
        tail = chunk[-200:]


def _column_number(letters: bytes) -> int:
    return sum((letter - ord("A") + 1) * 26**place for place, letter in enumerate(letters[::-1]))


def _check_size(content: io.BytesIO, path: Path) -> None:
    if zipfile.is_zipfile(content):
        archive = zipfile.ZipFile(content)
        if sum(member.file_size for member in archive.infolist()) > limits.MAX_UNPACKED_BYTES:
            raise InputError(f"{path} unpacks to more than {limits.MAX_UNPACKED_BYTES:,} bytes.")
        for member in archive.infolist():
            if member.filename.startswith("xl/worksheets/") and not member.flag_bits & _ENCRYPTED:
                _check_extent(archive.open(member), path)
    content.seek(0)


def _check_extent(sheet: IO[bytes], path: Path) -> None:
    column, row = b"A", 1
    for cells in filter(None, _scan(sheet, _FILLED_CELL)):
        letters, numbers = map(set, zip(*cells, strict=True))
        column = max(column, *letters, key=lambda name: (len(name), name))
        row = max(row, *map(int, numbers))
    if row * _column_number(column) > limits.MAX_SHEET_CELLS:
        raise InputError(
            f"A sheet of {path} reaches row {row:,} and column {column.decode()}, past the limit "
            f"of {limits.MAX_SHEET_CELLS:,} cells. Delete any stray cell, or save it as CSV."
        )


def _sheet(book: CalamineWorkbook, wanted: str | int | None, path: Path) -> CalamineSheet:
    names = book.sheet_names
    if wanted is None:
        sheets = [
            book.get_sheet_by_name(sheet.name)
            for sheet in book.sheets_metadata
            if sheet.visible == SheetVisibleEnum.Visible and sheet.typ == SheetTypeEnum.WorkSheet
        ]
        filled = [sheet for sheet in sheets if sheet.height]
        if not filled:
            raise InputError(f"{path} is empty.")
        if len(filled) > 1:
            choices = listed(sheet.name for sheet in filled)
            raise InputError(f"{path} has the sheets {choices}. Choose one with --sheet.")
        return filled[0]
    by_number = {str(number): name for number, name in enumerate(names, 1)}
    name = wanted if wanted in names else by_number.get(str(wanted))
    if name is None:
        raise InputError(f"--sheet: {path} has no sheet {shown(wanted)}, only {listed(names)}.")
    return book.get_sheet_by_name(str(name))


EXCEL = TableFormat(
    name="Excel",
    suffixes=(".xlsx", ".xlsm", ".xls", ".ods"),
    options=("sheet", "skip_rows", "header"),
    read=_excel_rows,
)
