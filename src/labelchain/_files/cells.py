"""Rows whose cells each have a type of their own: spreadsheets, JSON, dicts and DataFrames."""

import datetime
import json
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from decimal import Decimal
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from labelchain._files.rows import Rows, column_names, is_string
from labelchain._util.arrays import holds_pictures
from labelchain._util.errors import InputError

_CONTAINERS = (list, tuple, set, dict)
# Among cells of text, a fourth decimal keeps the number 1.234 from being taken for thousands.
# The hair space, which readers trim, tells that zero from one of the user's own.
_PADDING = "0\u200a"
# Likewise, this ends a list of words that is written as JSON among cells of text.
END_OF_WORDS = "]\u200a"

# Takes the names of all columns, and returns those that are needed.
Choose = Callable[[list[str]], list[str]]


def column_of(cells: Sequence[object], decimal: str | None) -> pa.Array:
    """A typed column if the cells agree on a type, and otherwise their text."""
    types = set(map(type, cells)) - {type(None)}
    is_nested_alike = types in ({list}, {dict}) and _share_keys(cells)
    if types <= {int, float} or types == {bool} or is_nested_alike:
        with suppress(pa.ArrowException, OverflowError):
            column = pa.array(cells)
            return column.cast(pa.large_string()) if not types else column
    texts = [cell_text(cell, decimal) or None for cell in cells]
    for at, cell in enumerate(cells) if types & {list, tuple} else ():
        if isinstance(cell, list | tuple) and all(isinstance(word, str) for word in cell):
            texts[at] = cell_text(cell)[:-1] + END_OF_WORDS
    return pa.array(texts, pa.large_string())


def without_padding(column: pa.Array) -> pa.Array:
    """Return cells as their file has them, to be copied to an output."""
    if is_string(column) and pc.any(pc.ends_with(column, _PADDING[-1])).as_py():
        return pc.replace_substring_regex(column, f"(?:{_PADDING}|(\\]){_PADDING[-1]})$", "\\1")
    return column


def _share_keys(cells: Sequence[object]) -> bool:
    """Arrow gives every object the keys of all, which loses what was left out and can be huge."""
    keys: set[frozenset[str]] = set()
    level = list(cells)
    while level and len(keys) <= 1:
        objects = [item for item in level if isinstance(item, dict)]
        keys = set(map(frozenset, objects))
        level = [item for one in level if isinstance(one, dict | list) for item in _nested_in(one)]
    return len(keys) <= 1


def cell_text(cell: object, decimal: str | None = None) -> str:
    if cell is None or isinstance(cell, str):
        return cell or ""
    if isinstance(cell, float):
        text = "" if math.isnan(cell) else repr(cell).removesuffix(".0")
        padding = _PADDING if text[-4:-3] == "." and "e" not in text else ""
        return (text + padding).replace(".", decimal or ".")
    if isinstance(cell, datetime.date | datetime.time | datetime.timedelta):
        return str(cell)
    return json.dumps(cell, ensure_ascii=False)


def record_rows(
    records: Sequence[Mapping[Any, Any]], source: Path, choose: Choose, decimal: str | None = None
) -> Rows:
    """A key that only some records have is empty in the others. Rows count from 0."""
    keys = list(dict.fromkeys(key for record in records for key in record))

    def column(place: int) -> list[object]:
        return [record.get(keys[place]) for record in records]

    return _rows(keys, column, len(records), source, choose, decimal)


def frame_rows(frame: pd.DataFrame, source: Path, choose: Choose) -> Rows:
    """Rows count from 0, whatever the frame's index."""

    def column(place: int) -> pa.Array | list[object]:
        cells = frame.iloc[:, place]
        if cells.dtype != object:
            with suppress(pa.ArrowException):
                return pa.array(cells, from_pandas=True)
        return list(cells)

    return _rows(list(frame.columns), column, len(frame), source, choose, None)


def _rows(
    keys: list[Any],
    column: Callable[[int], pa.Array | list[object]],
    n_rows: int,
    source: Path,
    choose: Choose,
    decimal: str | None,
) -> Rows:
    names, columns, objects = column_names(list(map(str, keys)), source), {}, {}
    places = {name: place for place, name in enumerate(names)}
    for name in choose(names):
        columns[name] = cells = column(places[name])
        try:
            if isinstance(cells, list) and holds_pictures(cells):
                objects[name], columns[name] = cells, pa.array(range(n_rows))
            elif isinstance(cells, list):
                columns[name] = column_of(list(map(_plain, cells)), decimal)
        except (TypeError, UnicodeError) as error:
            raise not_plain(source, name, error) from None
    return Rows(source, names, pa.table(columns), np.arange(n_rows), "row", objects=objects)


def not_plain(source: Path, name: str, found: object) -> InputError:
    return InputError(
        f"{source} has a value of {name!r} that is neither a number nor text ({found})."
    )


def _plain(cell: object) -> object:
    """Turn the scalars of NumPy, pandas and databases into those that JSON has."""
    if cell is pd.NA or cell is pd.NaT:
        return None
    if isinstance(cell, np.generic | np.ndarray):
        return cell.tolist()
    return float(cell) if isinstance(cell, Decimal) else cell


def depth_of(value: object) -> int:
    """0 for a number or text, 1 for a flat list or object, and so on."""
    depth, level = 0, [value]
    while level := [item for item in level if isinstance(item, _CONTAINERS)]:
        depth += 1
        level = [inner for item in level for inner in _nested_in(item)]
    return depth


def _nested_in(container: Iterable[object]) -> Iterable[object]:
    """The items of a list or object, unless none of them is a list or object."""
    items = container.values() if isinstance(container, dict) else container
    # Vectors are long and flat, and this passes over them at C's speed.
    return () if set(map(type, items)).isdisjoint(_CONTAINERS) else items
