"""Numbers as people write them: decimal commas, thousands marks, currency and percent."""

import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import ArrayLike

from labelchain._files.dataset import Schema
from labelchain._files.rows import Rows, distinct, each_column, is_string, matches
from labelchain._util.errors import InputError, NotANumber
from labelchain._util.messages import shown

MISSING = r"n\.?/?a\.?|nan|<na>|null|none|nil|missing|unknown|\\n|[-–—?.]|--|#[a-z/0]+[!?]|#n/a"
SHEET_ERROR = re.compile(r"#(?:REF!|VALUE!|DIV/0!|NAME\?|NUM!|NULL!|SPILL!|CALC!|ERROR!)")
# For `str.translate`: from full-width characters to ASCII.
NARROW = {code + 0xFEE0: code for code in range(0x21, 0x7F)}
TRUE, FALSE = "true|yes", "false|no"

_CURRENCY = r"(?:US|CA|AU|NZ|HK|[ACR])?\p{Sc}|USD|EUR|GBP|CHF|JPY|CNY|INR|CAD|AUD|SEK|kr\.?|zł|Kč"
# Other spellings of one currency.
_SYNONYMS = {"USD": "$", "US$": "$", "EUR": "€", "GBP": "£", "JPY": "¥", "INR": "₹", "KR.": "KR"}
_SYNONYMS |= {"CAD": "C$", "CA$": "C$", "AUD": "A$", "AU$": "A$", "￥": "¥"}
_UNIT = f"{_CURRENCY}|%"
_SPACE = r"[\s\x{a0}\x{2009}\x{202f}]"
_GAP = rf"['\x{{2019}}]|{_SPACE}"
_SIGN = r"[-+\x{2212}\x{2013}]"


def _written_with(decimal: str, thousands: str) -> str:
    """The pattern of a bare number. Groups of two digits are the Indian way."""
    grouped = rf"[1-9]\d{{0,2}}(?:{thousands}\d\d)*(?:(?:{thousands}|{_GAP})\d{{3}})+"
    return rf"(?:(?:\d+|{grouped})(?:{decimal}\d*)?|{decimal}\d+)(?:e[-+]?\d+)?"


_BARE = {".": _written_with(r"\.", ","), ",": _written_with(",", r"\.")}


def _with_sign_and_unit(bare: str) -> str:
    """The pattern of a number with its sign and unit. Accountants write -5 as (5) or 5-."""
    before, after = f"(?:(?:{_UNIT}){_SPACE}*)?", f"(?:{_SPACE}*(?:{_UNIT}))?"
    signed = rf"{_SIGN}?{before}{bare}|{before}{_SIGN}{bare}|{before}{bare}-"
    return rf"(?:{signed}|{before}\({before}{bare}{after}\)){after}"


_NUMBER = {mark: _with_sign_and_unit(bare) for mark, bare in _BARE.items()}


def _narrowed(column: pa.Array) -> pa.Array:
    """Respell the full-width digits and signs of East Asian keyboards. NFKC would make 10² 102."""
    if not is_string(column) or pc.all(pc.string_is_ascii(column)).as_py() is not False:
        return column
    if not matches(column, r"(?s:.*[\x{ff10}-\x{ff19}].*)").any():
        return column
    return pa.array([cell and cell.translate(NARROW) for cell in column.to_pylist()], column.type)


def looks_numeric(strings: pa.Array) -> np.ndarray:
    return matches(_narrowed(strings), f"{_NUMBER['.']}|{_NUMBER[',']}|{_SIGN}?inf(?:inity)?")


def is_typed_number(column: pa.Array) -> bool:
    kinds = (pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal, pa.types.is_boolean)
    return any(is_kind(column.type) for is_kind in kinds)


def plain_numbers(column: pa.Array) -> np.ndarray | None:
    """The column as floats, if it is typed so or written as programs write numbers."""
    if is_typed_number(column) or is_string(column):
        with suppress(pa.ArrowInvalid):
            column[:16].cast(pa.float64(), safe=False)  # Fail early: each bad cell is slow.
            return column.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
    return None


def with_narrow_digits(rows: Rows, names: list[str]) -> Rows:
    for name in names:
        cells = rows[name]
        if (column := _narrowed(cells)) is not cells:
            rows = rows.with_column(name, column)
    return rows


class NumberReader:
    """Reads the numeric columns of one file, which has one decimal mark.

    `decimal` is the mark if the user gave it, and is otherwise set by the first cell that
    allows only one. `usual` is the mark that may be presumed until then. `units` collects the "%"
    or currency of the columns that had one when last read.
    """

    def __init__(self, decimal: str | None, usual: str | None = None, advice: str = "") -> None:
        self.decimal = decimal
        self._usual = usual
        self._advice = advice
        self.units: dict[str, str] = {}

    def read(self, rows: Rows, names: list[str]) -> np.ndarray:
        """The columns as a float64 matrix, with NaN for missing cells."""
        matrix = np.empty((len(rows), len(names)), order="F")
        rows = with_narrow_digits(rows, names)
        if self.decimal is None:
            self._settle_decimal(rows, [name for name in names if is_string(rows[name])])
        columns = dict(zip(names, matrix.T, strict=True))

        def fill(name: str) -> None:
            columns[name][:] = self._column(rows, name)
            if (infinite := np.isinf(columns[name])).any():
                raise rows.cell_error(name, infinite, "is not a finite number.")

        each_column(names, fill)
        return matrix

    def _settle_decimal(self, rows: Rows, names: list[str]) -> None:
        # Semicolons go with decimal commas, and commas with points. Presume nothing against that.
        usual: str | None = self._usual or "."
        if (rows.separator, usual) in ((";", "."), (",", ",")):
            usual = None
        doubt, presumed = None, False
        for name in names:
            if not (marked := matches(rows[name], ".*[.,].*")).any():
                continue
            strings = rows.strings(name)
            point, comma = (matches(strings, _NUMBER[mark]) for mark in ".,")
            if (point != comma).any():
                self.decimal = "." if (point > comma).sum() >= (comma > point).sum() else ","
                return
            unsure = marked & point
            presumed |= bool(unsure.any())
            if usual:
                unsure &= matches(strings, ".*,.*" if usual == "." else r".*\..*")
            if unsure.any() and doubt is None:
                cause = "may have a decimal mark or a thousands mark. Give the decimal mark: "
                doubt = rows.cell_error(name, unsure, cause + "--decimal . or --decimal ,")
        if doubt:
            raise doubt
        if presumed:
            self.decimal = usual  # Later rows must not contradict those already read.

    def _column(self, rows: Rows, name: str) -> np.ndarray:
        column = rows[name]
        self.units.pop(name, None)
        decimal = self.decimal or self._usual or "."
        if decimal == "," and is_string(column):
            # A point becomes a letter, so that "1.200" is not taken for 1.2 by the fast cast.
            column = pc.replace_substring(pc.replace_substring(column, ".", "p"), ",", ".")
        if (numbers := plain_numbers(column)) is not None:
            return numbers
        strings = rows.strings(name)
        present = ~matches(strings.fill_null(""), f"|{MISSING}")
        if (matches(strings, f"{TRUE}|{FALSE}|[01]") == present).all():
            return np.where(present, matches(strings, f"{TRUE}|1"), np.nan)
        if (wrong := present & ~matches(strings, _NUMBER[decimal])).any():
            if (other := wrong & matches(strings, _NUMBER["," if decimal == "." else "."])).any():
                cause = f"does not fit the decimal mark {decimal!r}. Use one mark in the whole "
                raise rows.cell_error(name, other, cause + "file, and name it with --decimal.")
            cause = f"is not a number. Correct it{self._advice}."
            raise NotANumber(*rows.cell_error(name, wrong, cause).args)
        numbers, unit = _values_and_unit(rows, name, pc.if_else(present, strings, None), decimal)
        if unit:
            self.units[name] = unit
        return numbers


def _values_and_unit(
    rows: Rows, name: str, strings: pa.Array, decimal: str
) -> tuple[np.ndarray, str]:
    """The values of cells that are known to be numbers or null, and their unit if any."""
    bare = pc.replace_substring_regex(strings, f"(?i){_UNIT}", "")
    negative = matches(bare, r"[^\d]*[-(\x{2212}\x{2013}].*|.*-\D*")
    bare = pc.replace_substring_regex(bare, r"^[^\d.,]+|[^\d.,]+$", "")
    bare = pc.replace_substring_regex(bare, rf"[^-+eE\d{decimal}]", "")
    bare = pc.replace_substring(bare, ",", ".")
    percent = matches(strings, ".*%.*")
    numbers = bare.cast(pa.float64()).to_numpy(zero_copy_only=False)
    numbers = np.where(negative, -numbers, numbers) / np.where(percent, 100, 1)
    if percent.any() and (bare_among_percent := ~percent & (np.abs(numbers) > 0)).any():
        raise rows.cell_error(name, bare_among_percent, "lacks the % that other cells have.")
    found = pc.extract_regex(strings, f"(?i)(?P<unit>{_CURRENCY})")
    units, codes = distinct(pc.struct_field(found, "unit"))
    if len(units) > 1:
        cause = f"is in another currency than the {shown(units[0])} of other cells."
        raise rows.cell_error(name, codes > 0, cause)
    return numbers, "%" if percent.any() else "".join(units)


# Refusing numbers that are in another unit than the training file's.


def fraction_limits(X: pd.DataFrame, units: dict[str, str]) -> dict[str, float]:
    """For each column of percentages, the most that a plain number may be to pass for a fraction.

    Among shares, 0.5 is 50%. Among interest rates, it is more likely 0.5% without its sign.
    """
    return {name: min(1.0, 2 * float(X[name].abs().max())) for name in units if units[name] == "%"}


def check_unit(path: Path, name: str, numbers: ArrayLike, unit: str, trained: Schema) -> None:
    """Refuse a column in `unit` that training had in another. A plain number may be money."""
    if trained.units is None:
        return
    usual = trained.units.get(name, "")
    if (usual, unit) == ("%", ""):
        differs = bool(np.any(np.abs(numbers) > trained.fraction_limits.get(name, 1)))
    else:
        differs = _differ(usual, unit)
    if differs:
        raise _refusal(name, path, unit, "training had it", usual)


def common_units(schemas: Sequence[Schema], paths: Sequence[Path]) -> dict[str, str]:
    """Return the units of several training files, which must agree."""
    units: dict[str, str] = {}
    for name in dict.fromkeys(name for own in schemas for name in own.units or ()):
        found = [(own.units or {}).get(name, "") for own in schemas]
        units[name] = usual = next(filter(None, found))
        for unit, path in zip(found, paths, strict=True):
            if _differ(usual, unit):
                raise _refusal(name, path, unit, f"{paths[found.index(usual)]} has it", usual)
    return units


def _differ(usual: str, unit: str) -> bool:
    if "%" in (usual, unit):
        return usual != unit
    spellings = {_SYNONYMS.get(sign, sign) for sign in (usual.upper(), unit.upper()) if sign}
    return len(spellings) > 1


def _refusal(name: str, path: Path, unit: str, other: str, usual: str) -> InputError:
    if usual == "%":
        remedy = "Write them as text with the sign, such as 90%."
    elif usual:
        remedy = f"Convert them to {usual}, and write them with that sign or with none."
    else:
        remedy = "Drop the sign, and write 90% as 0.9 or as 90, whichever was used there."
    found = f"{path} has {shown(name)} {_in_unit(unit)}, and {other} {_in_unit(usual)}."
    return InputError(f"{found} {remedy}")


def _in_unit(unit: str) -> str:
    return f"in {unit}" if unit else "as plain numbers"
