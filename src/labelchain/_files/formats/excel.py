"""The rows of one sheet of a workbook."""

import io
import re
import zipfile
from collections.abc import Iterator
from decimal import Decimal
from pathlib import Path
from typing import IO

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
from labelchain._files.formats.header import HEAD_RECORDS, find_header, without_filler
from labelchain._files.opening import open_bytes
from labelchain._files.rows import EXACT_FLOATS, Request, Rows, column_names, numbered_names
from labelchain._util import limits
from labelchain._util.errors import InputError
from labelchain._util.messages import listed, shown

# In a sheet's XML, a cell that has only formatting closes at once.
_FILLED_CELL = re.compile(rb'c r="([A-Z]{1,3})(\d{1,10})"[^>/]*>')
# calamine reads an error such as #REF! as empty, and rounds a long number. So such cells are
# rewritten as text: in .xlsx by their type, and in .ods by dropping the empty value of an error.
_MISREAD = re.compile(rb' t="e"|<v>-?\d{16}|value-type="error"')
_AS_TEXT = {
    rb'(c r="\w+"[^>]{0,100}? t=)"e"': rb'\1"str"',
    rb'(c r="\w+")( s="\d+")?(?: t="n")?( s="\d+")?(><v>-?\d{16,40}<)': rb'\1\2\3 t="str"\4',
    rb'(?: office:string-value="")? calcext:value-type="error"': b"",
}
_ENCRYPTED = 1


def _excel_rows(request: Request) -> Iterator[Rows]:
    path, dialect = request.path, request.dialect
    with open_bytes(path) as unpacked:
        content = _prepared(unpacked.readall(), path)
    try:
        sheet = _sheet(CalamineWorkbook.from_filelike(content), dialect.sheet, path)
        records = [list(map(_whole, cells)) for cells in sheet.to_python(skip_empty_area=False)]
    except CalamineError as error:
        raise InputError(f"Cannot read {path} as a workbook: {error}.") from error
    skipped = dialect.skip_rows or 0
    head = [list(map(cell_text, cells)) for cells in records[skipped : skipped + HEAD_RECORDS]]
    if not any(map(any, head)):
        raise InputError(f"{path} has no rows on that sheet.")
    at, header = [*map(any, head)].index(True), None
    if dialect.header is False:
        names, start = numbered_names(len(head[at])), skipped + at * (not request.keeps_filler)
    else:
        cells, last = find_header(head[at:], request)
        names, start, header = column_names(cells, path), skipped + at + last + 1, head[at + last]
    # A repeated header is emptied here, since its text would change the columns' types.
    body = [[""] * len(names) if cells == header else cells for cells in records[start:]]
    columns = [
        column_of([None if cells[n] == "" else cells[n] for cells in body], dialect.decimal)
        for n in range(len(names))
    ]
    places = start + 1 + np.arange(len(body))
    yield without_filler(Rows(path, names, pa.table(columns, names=names), places, "row"), request)


def _whole(cell: object) -> object:
    """A sheet has only floats. A long one keeps the digits that it shows."""
    if type(cell) is not float or not cell.is_integer():
        return cell
    return int(cell) if abs(cell) < EXACT_FLOATS else int(Decimal(repr(cell)))


def _scan(xml: IO[bytes], cell: re.Pattern[bytes]) -> Iterator[list[tuple[bytes, ...]]]:
    """Yield the groups of each matching cell. Chunks overlap, so as to cut no cell in two."""
    tail = b""
    while chunk := xml.read(2**22):
        yield cell.findall(tail + chunk)
        tail = chunk[-200:]


def _column_number(letters: bytes) -> int:
    return sum((letter - ord("A") + 1) * 26**place for place, letter in enumerate(letters[::-1]))


def _prepared(content: bytes, path: Path) -> io.BytesIO:
    """Check a workbook's size, and rewrite the cells that calamine would misread."""
    if not zipfile.is_zipfile(io.BytesIO(content)):
        return io.BytesIO(content)
    archive, misread = zipfile.ZipFile(io.BytesIO(content)), set()
    if sum(member.file_size for member in archive.infolist()) > limits.MAX_UNPACKED_BYTES:
        raise InputError(f"{path} unpacks to more than {limits.MAX_UNPACKED_BYTES:,} bytes.")
    members = [m.filename for m in archive.infolist() if not m.flag_bits & _ENCRYPTED]
    for name in members:
        if name.startswith(("xl/worksheets/", "content.xml")):
            _check_extent(archive.open(name), path)
            misread.update([name] * any(_scan(archive.open(name), _MISREAD)))
    if not misread:
        return io.BytesIO(content)
    with zipfile.ZipFile(mended := io.BytesIO(), "w") as copy:
        for name in members:
            xml = archive.read(name)
            for pattern, text in _AS_TEXT.items() if name in misread else ():
                xml = re.sub(pattern, text, xml)
            copy.writestr(name, xml)
    mended.seek(0)
    return mended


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
    options=("sheet", "skip_rows", "header", "header_rows"),
    read=_excel_rows,
)
