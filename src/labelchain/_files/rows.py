"""A run of rows from a table of any format, which knows where in its file each came from."""

import os
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Container, Iterable, Sequence
from dataclasses import dataclass, field, replace
from decimal import Decimal
from pathlib import Path
from typing import TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from labelchain._files.audit.doubts import Doubt
from labelchain._files.options import Dialect
from labelchain._util.errors import InputError
from labelchain._util.messages import listed, shown

Result = TypeVar("Result")

_WHOLE = re.compile(r"(-?\d+)\.0+")
_EXPONENT = re.compile(r"-?\d(?:\.\d+)?e\+(?:1\d|20)")
# From here on, a float no longer holds every whole number.
EXACT_FLOATS = 2**53
# Arrow writes floats with an exponent from the first, and nobody spells them out from the second.
_LONG_FLOATS = 1e10, 1e21
_CELL_OF_DATA = re.compile(r"[-+]?[\d.,]+|true|false|yes|no", re.IGNORECASE)
_UNNAMED = re.compile(r"Unnamed: \d+|__index_level_\d+__|__null_dask_index__")


@dataclass(frozen=True)
class Request:
    """A table to read, and what a trained model knows that helps to read it."""

    path: Path
    dialect: Dialect
    # The most rows in a block to predict. None asks for the whole file as one.
    block_rows: int | None = None
    # Picks, from the file's column names, the ones worth decoding.
    choose: Callable[[list[str]], list[str]] | None = None
    # The columns of tags, as names or patterns. A row with fewer tags may end early.
    tags: Sequence[str] = ()
    # The training file's features, the rows of its header, or its separator if it had no header.
    features: Sequence[str] = ()
    usual_header_rows: int | None = None
    usual_separator: str | None = None
    # The one file to read, relative to the folder at `path`.
    part: Path | None = None
    # Whether empty rows and repeated headers stay, so that answers line up with the file's rows.
    keeps_filler: bool = False


@dataclass(frozen=True)
class Rows:
    """`names` are all of the file's columns, of which `table` may hold only some."""

    path: Path
    names: list[str]
    table: pa.Table
    places: np.ndarray
    unit: str = "line"
    done: float = 1.0
    separator: str | None = None
    # The names that the file gives to the numbers in some columns.
    class_names: dict[str, list[str]] = field(default_factory=dict)
    # The places of the rows to which a labelling tool got no answer.
    skipped: np.ndarray | tuple[()] = ()
    # Cells that Arrow cannot hold, such as PIL images. Their column has their places in the list.
    objects: dict[str, list[object]] = field(default_factory=dict)
    # The columns that the user left out, whose cells no message may quote.
    hidden: Container[str] = ()

    def __len__(self) -> int:
        return len(self.places)

    def __getitem__(self, name: str) -> pa.Array:
        column = self.table[name]
        column = column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
        return column.dictionary_decode() if pa.types.is_dictionary(column.type) else column

    def part(self, start: int, stop: int) -> "Rows":
        places = self.places[start:stop]
        return replace(self, table=self.table.slice(start, len(places)), places=places)

    def take(self, positions: np.ndarray) -> "Rows":
        return replace(self, table=self.table.take(positions), places=self.places[positions])

    def with_column(self, name: str, cells: pa.Array) -> "Rows":
        at = self.table.schema.get_field_index(name)
        return replace(self, table=self.table.set_column(at, name, cells))

    @property
    def is_skipped(self) -> np.ndarray:
        return np.isin(self.places, self.skipped)

    def is_blank(self, name: str) -> np.ndarray:
        cells = self[name]
        cells = trimmed(cells) if is_string(cells) else cells
        return cells.is_null(nan_is_null=True).to_numpy(zero_copy_only=False)

    def require(self, name: str, option: str) -> None:
        if name not in self.names:
            raise InputError(f"--{option}: {self.path} has no column {shown(name)}.")

    def error(self, row: int, cause: str) -> InputError:
        return InputError(f"{self.path}, {self.unit} {self.places[row]}: {cause}")

    def cell_error(self, name: str, wrong: np.ndarray, cause: str) -> InputError:
        """An error about the first cell of a column that the mask `wrong` marks."""
        row = int(np.argmax(wrong))
        cell = "the cell" if name in self.hidden else shown(self[name][row].as_py())
        return self.error(row, f"{cell} in column {shown(name)} {cause}")

    def strings(self, name: str) -> pa.Array:
        """A column as trimmed text, with null for an empty cell."""
        column = self[name]
        if pa.types.is_floating(column.type):
            column = pc.if_else(pc.is_nan(column), None, column)
        if getattr(column.type, "extension_name", None) == "arrow.uuid":
            column = pa.array([cell and str(cell) for cell in column.to_pylist()], pa.string())
        try:
            return trimmed(as_strings(column))
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
            raise InputError(
                f"{self.path}: column {shown(name)} holds {column.type}, not one number or text "
                "a cell. Spread it over plain columns, or leave it out with --ignore or --features."
            ) from None


def joined(runs: Iterable[Rows]) -> Rows:
    runs = list(runs)
    first, tables = runs[0], [rows.table for rows in runs]
    for rows in runs:
        if odd := sorted({*rows.names} ^ {*first.names}):
            raise InputError(f"{first.path} and {rows.path} differ in the columns {listed(odd)}.")
        if rows.class_names != first.class_names:
            raise InputError(f"{first.path} and {rows.path} number their labels differently.")
    try:
        table = pa.concat_tables(tables, promote_options="permissive").combine_chunks()
    except pa.ArrowException as error:
        raise InputError(
            f"The files beside {first.path} differ in a column's type: {error}"
        ) from None
    if first.path != runs[-1].path:
        folder = Path(os.path.commonpath([rows.path for rows in runs]))
        return replace(first, path=folder, table=table, places=np.arange(len(table)) + 1)
    return replace(runs[-1], table=table, places=np.concatenate([rows.places for rows in runs]))


def each_column(names: Iterable[str], read: Callable[[str], Result]) -> dict[str, Result]:
    """Read every column before refusing any, so that a wide file needs no run for each fault."""
    results, errors = {}, {}
    for name in names:
        try:
            results[name] = read(name)
        except InputError as error:
            errors[name] = error.with_traceback(None)
    if errors:
        first = errors.pop(next(iter(errors)))
        if isinstance(first, Doubt):
            raise first
        more = f" Other columns are refused too: {listed(errors, 200)}." if errors else ""
        raise type(first)(f"{first}{more}")
    return results


def is_string(column: pa.Array) -> bool:
    return pa.types.is_string(column.type) or pa.types.is_large_string(column.type)


def as_strings(column: pa.Array) -> pa.Array:
    """Cast to text. A long number may be a code, so it is 40063813339 and not 4.0063813339e+10."""
    text = column.cast(pa.large_string())
    if not pa.types.is_floating(column.type):
        return text
    sizes = np.abs(column.to_numpy(zero_copy_only=False), dtype=float)
    is_long = (sizes >= _LONG_FLOATS[0]) & (sizes < _LONG_FLOATS[1])
    if not is_long.any():
        return text
    digits = pc.if_else(is_long, text, None).cast(pa.decimal128(38, 8)).cast(text.type)
    return pc.if_else(is_long, pc.utf8_rtrim(pc.utf8_rtrim(digits, "0"), "."), text)


def trimmed(strings: pa.Array) -> pa.Array:
    strings = pc.utf8_trim_whitespace(strings)
    return pc.if_else(pc.equal(pc.binary_length(strings), 0), None, strings)


def matches(strings: pa.Array, pattern: str) -> np.ndarray:
    """Which cells match the whole pattern, in any letter case. Nulls do not."""
    found = pc.match_substring_regex(strings, f"^(?:{pattern})$", ignore_case=True)
    return found.fill_null(False).to_numpy(zero_copy_only=False)


def distinct(strings: pa.Array) -> tuple[list[str], np.ndarray]:
    """The distinct values, and each cell's position among them: -1 for null."""
    encoded = strings.dictionary_encode()
    return encoded.dictionary.to_pylist(), encoded.indices.fill_null(-1).to_numpy()


def tidy(text: str) -> str:
    """One spelling of a name, whichever system composed its accents and spaces."""
    return unicodedata.normalize("NFC", text.replace("\xa0", " ").strip().strip("\ufeff\u200b"))


def plain_text(cell: object) -> str:
    """Bytes are their UTF-8 text, with \\x escapes for what is none."""
    return cell.decode(errors="backslashreplace") if isinstance(cell, bytes) else str(cell)


def is_unnamed(name: str) -> bool:
    return _UNNAMED.fullmatch(name) is not None


def column_names(header: Sequence[str], path: Path) -> list[str]:
    """Tidy a header. A name that a survey repeats becomes `name`, `name (2)`, `name (3)`."""
    names, uses = [], Counter[str]()
    for at, cell in enumerate(header):
        name = tidy(cell) or f"Unnamed: {at}"
        uses[name] += 1
        names.append(name if uses[name] == 1 else Repeat(f"{name} ({uses[name]})"))
    twice = [name for name, count in uses.items() if count > 1]
    if twice and (len(set(names)) < len(names) or any(map(_CELL_OF_DATA.fullmatch, twice))):
        raise InputError(
            f"{path} has more than one column named {shown(twice[0])}. Give each column its own "
            "name in a header row. If the header is further down, use --skip-rows; if there is "
            "none, --no-header."
        )
    return names


class Repeat(str):
    """The numbered name of a column whose header an earlier column has too."""

    @property
    def header(self) -> str:
        return self.rpartition(" (")[0]


def refuse_unchosen_repeats(names: list[str], chosen: Container[str], path: Path) -> None:
    """A name that means the first of several columns could as well mean another, or all."""
    for name in names:
        if isinstance(name, Repeat) and name.header in chosen and name not in chosen:
            raise InputError(
                f"{path} has more than one column named {shown(name.header)}; the next is read as "
                f"{shown(name)}. Rename one, or name them all, as {shown(name.header + '*')}."
            )


def numbered_names(count: int) -> list[str]:
    """The names of the columns of a table that has no header."""
    return [str(number) for number in range(1, count + 1)]


def category_name(value: object) -> str:
    """One spelling of a category, whether a format holds it as 3, 3.0, 3e+10, True or TRUE."""
    text = tidy(str(value))
    if _EXPONENT.fullmatch(text):
        return format(Decimal(text), "f")
    if whole := _WHOLE.fullmatch(text):
        return whole[1]
    return text.lower() if text.lower() in ("true", "false") else text
