"""Columns inside columns: the `text` of the objects in `fields` is the column `fields.text`."""

import json
from collections.abc import Collection
from dataclasses import replace
from fnmatch import fnmatchcase

import pyarrow as pa

from labelchain._files.cells import column_of
from labelchain._files.rows import Rows, is_string, matches, tidy

# Objects with more keys are no records, but such things as counts of words.
_MOST_KEYS = 200


def above(name: str) -> list[str]:
    """Return `a` and `a.b` for `a.b.c`."""
    return [name[:at] for at, character in enumerate(name) if character == "." and at]


def with_paths(rows: Rows, named: Collection[str], whole: Collection[str] | None = None) -> Rows:
    """Add the `named` paths that the rows have.

    With `whole`, a column of objects that matches none of those patterns gives way to its members.
    """
    named = {name.casefold() for name in named}
    roots = {up for name in named for up in above(name)}
    columns = dict[str, pa.Array]()

    def add(name: str, cells: pa.Array) -> None:
        is_root = name.casefold() in roots
        may_open = whole is not None and (pa.types.is_struct(cells.type) or _are_json(cells, "{"))
        is_whole = may_open and any(
            name.casefold() == one.casefold() or fnmatchcase(name, one) for one in whole or ()
        )
        opens, members = may_open and not is_whole, None
        if is_root or opens:
            members = _members(cells, name, None if opens else named | roots)
        if members is None or whole is None or is_whole:
            columns[name] = cells
        for path, own in (members or {}).items():
            if path not in rows.names:
                add(path, own)

    for name in rows.table.column_names:
        add(name, rows[name])
    if list(columns) == rows.table.column_names:
        return rows
    names = list(columns) if whole is not None else list(dict.fromkeys([*rows.names, *columns]))
    return replace(rows, names=names, table=pa.table(columns))


def _are_json(cells: pa.Array, openings: str) -> bool:
    first = cells.drop_null()[:1] if is_string(cells) else ()
    return len(first) > 0 and bool(matches(first, rf"(?s:\s*[{openings}].*)")[0])


def _members(cells: pa.Array, name: str, wanted: set[str] | None) -> dict[str, pa.Array] | None:
    """In a list of objects, a path leads to the list of their values."""

    def path_of(key: str) -> str | None:
        path = f"{name}.{tidy(key)}"
        return path if wanted is None or path.casefold() in wanted else None

    if pa.types.is_struct(cells.type):
        fields = zip(cells.type, cells.flatten(), strict=True)
        return {path: own for field, own in fields if (path := path_of(field.name))}
    values = cells.to_pylist() if pa.types.is_nested(cells.type) else None
    try:
        if _are_json(cells, r"{\["):
            values = [json.loads((cell or "").strip() or "null") for cell in cells.to_pylist()]
        items = [item for one in values or () for item in (one if type(one) is list else [one])]
        keys = dict.fromkeys(key for item in items if item is not None for key in item.keys())  # noqa: SIM118
    except (ValueError, RecursionError, AttributeError):
        return None
    paths = {path: key for key in keys if (path := path_of(key))}
    if values is None or len(paths) > _MOST_KEYS or not (paths or wanted is None):
        return None

    def member(value: list | dict | None, key: str) -> object:
        if isinstance(value, list):
            return [member(item, key) for item in value]
        return value.get(key) if value else None

    return {
        path: column_of([member(value or None, key) for value in values], None)
        for path, key in paths.items()
    }
