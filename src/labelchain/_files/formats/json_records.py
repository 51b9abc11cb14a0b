"""JSON objects whose keys are the columns: one a line, or all in a document's only array."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from labelchain._files.cells import column_of, depth_of
from labelchain._files.formats.base import TableFormat
from labelchain._files.opening import numbered_lines, open_text, unpacked_name
from labelchain._files.rows import Request, Rows, column_names
from labelchain._util import limits
from labelchain._util.errors import InputError
from labelchain._util.messages import Malformed, line_error, listed, shown

_FORMS = "Write one object a line, or one array of objects."
_TOO_DEEP = f"a value is nested more than {limits.MAX_NESTING} deep."


def _json_rows(request: Request) -> Iterator[Rows]:
    path, dialect = request.path, request.dialect
    unit, records = ("item", _array) if _is_document(path, dialect.encoding) else ("line", _lines)
    columns: dict[str, list[Any]] = defaultdict(list)
    places: list[int] = []
    given = 0
    for number, record in records(path, dialect.encoding):
        given += len(record)
        if len(columns) * len(places) > 100 * given + 10**7:
            raise InputError(
                f"{path}, {unit} {number}: the {unit}s have too few keys in common for a table."
            )
        for key, value in record.items():
            cells = columns[key]
            cells.extend([None] * (len(places) - len(cells)))
            cells.append(value)
        places.append(number)
    names = column_names(list(columns), path)
    try:
        arrays = [
            column_of(cells + [None] * (len(places) - len(cells)), dialect.decimal)
            for cells in columns.values()
        ]
        yield Rows(path, names, pa.table(arrays, names=names), np.array(places, np.int64), unit)
    except UnicodeError as error:
        raise InputError(f"{path} has a \\u escape that is half of a character.") from error


def _is_document(path: Path, encoding: str | None) -> bool:
    """Tell one JSON value from one a line."""
    with open_text(path, encoding) as (text, _):
        head = text.read(2**20).strip()
    first, _, rest = head.partition("\n")
    if not head.startswith("{") or unpacked_name(path).suffix.lower() in (".jsonl", ".ndjson"):
        return head.startswith("[")
    return not (rest and first.rstrip().endswith("}"))


def _tables(value: object, name: str = "") -> dict[str, list[Any]]:
    """Return the arrays of objects in a document, by their paths."""
    if isinstance(value, dict):
        members = (_tables(own, f"{name}.{key}".lstrip(".")) for key, own in value.items())
        return {path: table for found in members for path, table in found.items()}
    return {name: value} if isinstance(value, list) and value and type(value[0]) is dict else {}


def _is_row(record: dict[str, Any]) -> bool:
    """Tell a lone row, which may list its tags as objects, from the wrapper of a table."""
    tables = list(_tables(record).values())
    is_wrapper = all(type(own) is not str or len(own.split()) < 4 for own in record.values())
    return not any(len(table) > 9 or (is_wrapper and "name" not in table[0]) for table in tables)


def _lines(path: Path, encoding: str | None) -> Iterator[tuple[int, dict[str, Any]]]:
    with numbered_lines(path, encoding) as lines:
        yield from ((number, parse_record(line)) for number, line in lines if line)


def _array(path: Path, encoding: str | None) -> Iterator[tuple[int, dict[str, Any]]]:
    too_large = InputError(
        f"{path} is a JSON array past the limit of {limits.MAX_JSON_BYTES:,} bytes. "
        "Write one object a line."
    )
    if path.stat().st_size > limits.MAX_JSON_BYTES:
        raise too_large
    with open_text(path, encoding) as (text, _):
        pieces, size = [], 0
        while piece := text.read(2**22):
            pieces.append(piece)
            size += len(piece)
            if size > limits.MAX_JSON_BYTES:
                raise too_large
    try:
        records = _DECODER.decode("".join(pieces))
    except json.JSONDecodeError as error:
        raise line_error(path, error.lineno, f"not valid JSON ({error.msg}).") from None
    except Malformed as cause:
        raise InputError(f"{path}: {cause}") from None
    except RecursionError:
        raise InputError(f"{path}: {_TOO_DEEP}") from None
    except ValueError:
        raise InputError(f"{path} has a number that is too long.") from None
    del pieces
    if isinstance(records, dict):
        tables = {"": [records]} if _is_row(records) else _tables(records)
        if len(tables) > 1:
            found = f"{path} has several arrays of objects: {listed(tables)}"
            raise InputError(f"{found}. Save the one with the rows as a file of its own.")
        (records,) = tables.values()
    for number, record in enumerate(records, 1):
        if not isinstance(record, dict):
            raise InputError(f"{path}, item {number}: not an object whose keys name the columns.")
        if _is_too_deep(record):
            raise InputError(f"{path}, item {number}: {_TOO_DEEP}")
        yield number, record


def _is_too_deep(record: dict[str, Any]) -> bool:
    return depth_of(record) > 1 + limits.MAX_NESTING


def parse_record(line: str) -> dict[str, Any]:
    try:
        record = _DECODER.decode(line)
    except (ValueError, RecursionError) as error:
        cause = getattr(error, "msg", "too large or too deep")
        raise Malformed(f"not a whole JSON object ({cause}). {_FORMS}") from None
    if not isinstance(record, dict):
        raise Malformed(f"{shown(line)} is not a JSON object. {_FORMS}")
    if line.count("[") + line.count("{") > limits.MAX_NESTING and _is_too_deep(record):
        raise Malformed(_TOO_DEEP)
    return record


def unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    record = dict(pairs)
    if len(record) < len(pairs):
        twice = Counter(key for key, _ in pairs).most_common(1)[0][0]
        raise Malformed(f"a key appears twice: {shown(twice)}.")
    return record


_DECODER = json.JSONDecoder(object_pairs_hook=unique_keys)

JSON = TableFormat(
    name="JSON",
    suffixes=(".jsonl", ".ndjson", ".json"),
    options=("encoding",),
    recognises=lambda head: bool(re.match(r"\{|\[\s*\{", "".join(head[:2]))),
    read=_json_rows,
)
