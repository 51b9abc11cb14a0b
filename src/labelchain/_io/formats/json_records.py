"""The rows of a JSON Lines file: one object a line, whose keys are the columns."""

import json
from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing
from typing import Any

import numpy as np
import pyarrow as pa

from labelchain._base.errors import InputError
from labelchain._base.messages import Malformed, line_error, shown
from labelchain._io.files import numbered_lines
from labelchain._io.formats.base import TableFormat
from labelchain._io.formats.typed_cells import column_of
from labelchain._io.rows import Request, Rows, column_names


def json_rows(request: Request) -> Iterator[Rows]:
    path, dialect = request.path, request.dialect
    columns: dict[str, list[Any]] = defaultdict(list)
    places: list[int] = []
    given = 0
    with closing(numbered_lines(path, dialect.encoding)) as lines:
        for number, line in lines:
            if not line:
                continue
            try:
                record = parse_record(line)
            except Malformed as cause:
                raise line_error(path, number, cause) from None
            given += len(record)
            if len(columns) * len(places) > 100 * given + 10**7:
                raise line_error(path, number, "the lines have too few keys in common for a table.")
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
        yield Rows(path, names, pa.table(arrays, names=names), np.array(places, np.int64))
    except UnicodeError as error:
        raise InputError(f"{path} has a \\u escape that is half of a character.") from error


def parse_record(line: str) -> dict[str, Any]:
    try:
        record = _DECODER.decode(line)
    except (ValueError, RecursionError) as error:
        cause = getattr(error, "msg", "too large or too deep")
        raise Malformed(f"not a whole JSON object ({cause}). Write one object a line.") from None
    if not isinstance(record, dict):
        raise Malformed(f"{shown(line)} is not a JSON object. Write one object a line.")
    return record


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    record = dict(pairs)
    if len(record) < len(pairs):
        raise Malformed("a key appears twice.")
    return record


_DECODER = json.JSONDecoder(object_pairs_hook=_object)

JSON = TableFormat(
    name="JSON",
    suffixes=(".jsonl", ".ndjson", ".json"),
    options=("encoding",),
    recognises=lambda head: head[0].startswith("{"),
    read=json_rows,
)
