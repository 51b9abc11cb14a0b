"""Columns from formats that give each cell its own type: spreadsheets and JSON."""

import datetime
import json
import math
from collections.abc import Sequence
from contextlib import suppress

import pyarrow as pa
import pyarrow.compute as pc

from labelchain._io.nesting import nested_in
from labelchain._io.rows import is_string

# Among cells of text, a fourth decimal keeps the number 1.234 from being taken for thousands.
# The hair space, which readers trim, tells that zero from one of the user's own.
_PADDING = "0\u200a"


def column_of(cells: Sequence[object], decimal: str | None) -> pa.Array:
    """A typed column if the cells agree on a type, and otherwise their text."""
    types = set(map(type, cells)) - {type(None)}
    is_nested_alike = types in ({list}, {dict}) and _share_keys(cells)
    if types <= {int, float} or types == {bool} or is_nested_alike:
        with suppress(pa.ArrowException, OverflowError):
            column = pa.array(cells)
            return column.cast(pa.large_string()) if not types else column
    return pa.array([cell_text(cell, decimal) or None for cell in cells], pa.large_string())


def without_padding(column: pa.Array) -> pa.Array:
    """Return cells as their file has them, to be copied to an output."""
    if is_string(column) and pc.any(pc.ends_with(column, _PADDING)).as_py():
        return pc.replace_substring_regex(column, f"{_PADDING}$", "")
    return column


def _share_keys(cells: Sequence[object]) -> bool:
    """Arrow gives every object the keys of all, which loses what was left out and can be huge."""
    keys: set[frozenset[str]] = set()
    level = list(cells)
    while level and len(keys) <= 1:
        objects = [item for item in level if isinstance(item, dict)]
        keys = set(map(frozenset, objects))
        level = [item for one in level if isinstance(one, dict | list) for item in nested_in(one)]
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
