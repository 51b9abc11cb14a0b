"""The column that orders rows in time: dates as people write them, or plain numbers."""

import re
import warnings
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import ArrayLike

from labelchain._files.cells import frame_rows
from labelchain._files.columns.kinds import COMPACT_DATE, DAY, holds_numbers
from labelchain._files.columns.numbers import MISSING, NumberReader, is_typed_number
from labelchain._files.rows import Rows, distinct, matches
from labelchain._util.errors import InputError

_CREATION = re.compile(r"creat|opened|submitted|received|posted|published", re.IGNORECASE)
# Fewer rows than this, or with fewer times among them, may be in order by chance.
_FEWEST_ROWS, _FEWEST_TIMES = 20, 3
# A date of three numbers with the year last, and what follows it.
_NUMBERS = r"^(?:[^\W\d]{2,9}\.?,? )?(\d\d?)[-/.] ?(\d\d?)[-/.] ?(\d{4}|\d\d)(?!\d)[, ]*(.*)$"
# A year of two digits is read as POSIX reads it.
_FIRST_YEAR = 1969


def read_times(rows: Rows, name: str, decimal: str | None = None) -> np.ndarray:
    """Return a column as datetime64 in UTC, or as numbers. A blank is NaT or NaN."""
    column = rows[name]
    if pa.types.is_timestamp(column.type) or pa.types.is_date(column.type):
        return _in_utc(pd.Series(column.to_pandas()))
    is_compact = matches(rows.strings(name).drop_null(), COMPACT_DATE).all()
    if not is_compact and (is_typed_number(column) or holds_numbers(rows.strings(name))):
        return NumberReader(decimal).read(rows, [name])[:, 0]
    values, places = distinct(rows.strings(name))
    cells = pd.Series([*values, ""], dtype=object)
    is_blank = cells.str.fullmatch(f"|{MISSING}", case=False).to_numpy(bool)
    cells = cells.str.replace(
        r"(\d{4})\s?[年년]\s?(\d+)\s?[月월]\s?(\d+)\s?[日일]", r"\1-\2-\3 ", regex=True
    )
    cells = cells.str.replace(r"^(\d{8})[Tt_]?(\d{4,6})$", r"\1T\2", regex=True)
    # The name of a time zone is left out. It moves a row by a few hours at most.
    cells = cells.str.replace(r"(?<=[\dMm]) [A-Z]{2,3}T$", "", regex=True).str.strip()
    # Without a year, pandas would take today's.
    cells = cells.where(cells.str.contains(rf"\d{{4}}|{DAY}", case=False), "")
    cells = _with_the_year_first(cells, rows, name, places)
    times = _in_utc(cells, "ISO8601")
    others = np.isnat(times) & (cells != "").to_numpy()
    times[others] = _in_utc(cells[others], "mixed")
    if (wrong := (np.isnat(times) & ~is_blank)[places]).any():
        raise rows.cell_error(name, wrong, "is not a date. Write it as 2024-03-25.")
    return times[places]


def _in_utc(cells: pd.Series, layout: str | None = None) -> np.ndarray:
    with warnings.catch_warnings(action="ignore"):
        times = pd.to_datetime(cells, format=layout, errors="coerce", utc=True)
    return times.dt.tz_localize(None).to_numpy("datetime64[us]", copy=True)


def _with_the_year_first(cells: pd.Series, rows: Rows, name: str, places: np.ndarray) -> pd.Series:
    """Rewrite dates such as 25/03/2024, whose order only the whole column can show."""
    parts = cells.str.extract(_NUMBERS).dropna()
    if parts.empty:
        return cells
    first, second, last = (parts[at].astype(int) for at in range(3))

    def refusal(among: pd.Series, cause: str) -> InputError:
        wrong = cells.index.isin(parts.index[among])[places]
        return rows.cell_error(name, wrong, f"{cause} Write dates as 2024-03-25.")

    is_day_first, is_month_first = (first > 12).any(), (second > 12).any()
    if (last <= 31).all() and not is_month_first and first.nunique() < last.nunique():
        raise refusal(last <= 31, "may have its year first or last.")
    if is_day_first and is_month_first:
        raise refusal(second > 12, "has its month first, and other dates have their day first.")
    if not (is_day_first or is_month_first) and (first != second).any():
        raise refusal(first != second, "may have its day first or its month, as may all others.")
    day, month = (first, second) if is_day_first else (second, first)
    year = last.where(last >= 100, _FIRST_YEAR + (last - _FIRST_YEAR) % 100)
    written = [
        f"{y}-{m:02}-{d:02} {rest}".strip()
        for y, m, d, rest in zip(year, month, day, parts[3], strict=True)
    ]
    return cells.mask(cells.index.isin(parts.index), pd.Series(written, parts.index))


def is_taken_for_time(name: str, by_file: Sequence[np.ndarray]) -> bool:
    """Tell whether a table's one column of dates says when its rows came about."""
    known = [times[~pd.isna(times)] for times in by_file]
    every = np.concatenate(known)
    if len(every) < _FEWEST_ROWS or len(np.unique(every)) < _FEWEST_TIMES:
        return False
    if 2 * len(every) < sum(map(len, by_file)):
        return False
    is_sorted = all((own[1:] >= own[:-1]).all() or (own[1:] <= own[:-1]).all() for own in known)
    return is_sorted or bool(_CREATION.search(name))


def checked_times(times: ArrayLike, n_rows: int) -> np.ndarray:
    """Read a user's `times` as a file's column is read."""
    if np.shape(times) != (n_rows,):
        raise InputError(f"times must have shape ({n_rows},), not {np.shape(times)}.")
    if isinstance(times, np.ndarray) and times.dtype.kind in "fM":
        return times
    cells = pd.Series(times).reset_index(drop=True)
    if isinstance(cells.dtype, pd.PeriodDtype):
        cells = cells.dt.to_timestamp()
    return read_times(frame_rows(cells.to_frame("times"), Path("The input"), list), "times")


def time_order(times: ArrayLike, n_rows: int) -> np.ndarray:
    """Return a number for each row's time. A row with none counts as the oldest, and has -inf."""
    times = checked_times(times, n_rows)
    return np.where(pd.isna(times), -np.inf, times.astype(float))


def written_time(time: np.generic) -> str | float:
    if isinstance(time, np.datetime64):
        return str(time.astype("datetime64[D]"))
    return float(time.item())
