"""Rows that come from memory and not from a file: dicts, or a DataFrame."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from decimal import Decimal
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from labelchain._base.errors import InputError
from labelchain._io.rows import Rows, column_names
from labelchain._io.typed_cells import column_of

# Takes the names of all columns, and returns those that are needed.
Choose = Callable[[list[str]], list[str]]


def record_rows(
    records: Sequence[Mapping[Any, Any]], source: Path, choose: Choose, decimal: str | None = None
) -> Rows:
    """A key that only some records have is empty in the others. Rows count from 0."""
    keys = list(dict.fromkeys(key for record in records for key in record))

    def column(place: int) -> pa.Array:
        return column_of([_plain(record.get(keys[place])) for record in records], decimal)

    return _rows(keys, column, len(records), source, choose)


def frame_rows(frame: pd.DataFrame, source: Path, choose: Choose) -> Rows:
    """Rows count from 0, whatever the frame's index."""

    def column(place: int) -> pa.Array:
        cells = frame.iloc[:, place]
        if cells.dtype != object:
            with suppress(pa.ArrowException):
                return pa.array(cells, from_pandas=True)
        return column_of(list(map(_plain, cells)), None)

    return _rows(list(frame.columns), column, len(frame), source, choose)


def _rows(
    keys: list[Any], column: Callable[[int], pa.Array], n_rows: int, source: Path, choose: Choose
) -> Rows:
    names, columns = column_names(list(map(str, keys)), source), {}
    places = {name: place for place, name in enumerate(names)}
    for name in choose(names):
        try:
            columns[name] = column(places[name])
        except (TypeError, UnicodeError) as error:
            cause = f"has a value of {name!r} that is neither a number nor text ({error})."
            raise InputError(f"{source} {cause}") from None
    return Rows(source, names, pa.table(columns), np.arange(n_rows), "row")


def _plain(cell: object) -> object:
    """Turn the scalars of NumPy, pandas and databases into those that JSON has."""
    if cell is pd.NA or cell is pd.NaT:
        return None
    if isinstance(cell, np.generic | np.ndarray):
        return cell.tolist()
    return float(cell) if isinstance(cell, Decimal) else cell
