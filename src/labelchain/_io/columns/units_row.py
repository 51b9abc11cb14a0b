"""Refusing the row of units that some tables have under their header."""

from labelchain._io.columns.kinds import holds_numbers
from labelchain._io.columns.numbers import MISSING
from labelchain._io.rows import Rows, is_string, matches

_NO_UNIT = r"[-–—]+|[(\[][^\d'\x22,]{1,20}[)\]]"
_UNIT = r"[^\p{Nd}]{1,12}[23]?|1/\pL+"


def refusing_units(rows: Rows) -> Rows:
    """Raise if the first row has units or dashes over its numbers, and says nothing elsewhere."""
    names = rows.table.column_names
    if len(rows) < 2 or len(names) < 2:
        return rows
    first, rest, found = rows.part(0, 1), rows.part(1, 200), None
    for name in names:
        if not first[name].is_valid()[0].as_py():
            continue
        if not is_string(first[name]):
            return rows
        cell = first.strings(name)
        is_filler = cell.null_count or matches(cell, _NO_UNIT)[0]
        is_unit = matches(cell, _UNIT)[0] and not matches(cell, MISSING)[0]
        if not cell.null_count and (is_filler or is_unit) and holds_numbers(rest.strings(name)):
            found = found or name
        elif not is_filler:
            return rows
    if found:
        raise rows.error(
            0, f"this looks like a row of units, over the numbers of {found!r}. Remove it."
        )
    return rows
