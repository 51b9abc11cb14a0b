"""Streaming frames to CSV, TSV, Parquet or JSON Lines."""

import json
import sys
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from itertools import chain
from pathlib import Path
from typing import IO, Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet

from labelchain._files.outputs import check_writable, replacing
from labelchain._files.rows import as_strings, is_string, matches, plain_text
from labelchain._util.errors import InputError
from labelchain._util.messages import shown

_TEXT = pa.large_string()
_BYTES = (pa.binary(), pa.large_binary(), pa.binary_view())
# What a spreadsheet would run. A signed number, or a dash alone, is harmless.
_FORMULA = r"(?s:\s*[-=+@].*|[\t\r].*)"
_HARMLESS = r"\s*[-+]\p{Sc}?[\d.,' ]*(?:e[-+]?\d+)?[%\p{Sc}]?\s*"


def check_output(path: str | Path | None) -> None:
    """Refuse an output path before the work whose result would go there."""
    if path is None:
        return
    path = Path(path)
    check_writable(path)
    if path.suffix.lower() not in _WRITERS and (path.is_file() or not path.exists()):
        raise InputError(f"Cannot write {path}: end its name with one of {', '.join(_WRITERS)}.")


def write_blocks(path: str | Path | None, frames: Iterable[pd.DataFrame]) -> None:
    """Write frames with the same columns as one file, or as CSV on standard output."""
    check_output(path)
    tables = map(as_table, frames)
    if path is None:
        sys.stdout.flush()
        _write_delimited(sys.stdout.buffer, tables, ",")
        sys.stdout.buffer.flush()
        return
    path = Path(path)
    try:
        with replacing(path) as draft, draft.open("wb") as file:
            _WRITERS.get(path.suffix.lower(), _WRITERS[".csv"])(file, tables)
    except BrokenPipeError:
        raise
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror or error}.") from error


def print_json_lines(frame: pd.DataFrame) -> None:
    """Write one frame to standard output, at once."""
    _write_json_lines(sys.stdout.buffer, iter([as_table(frame)]))
    sys.stdout.buffer.flush()


def as_table(frame: pd.DataFrame | pa.Table) -> pa.Table:
    """Give a frame the types that are written. A table has them already."""
    names = frame.column_names if isinstance(frame, pa.Table) else list(map(str, frame.columns))
    if len(set(names)) < len(names):
        twice = Counter(names).most_common(1)[0][0]
        raise InputError(f"The output would have two columns named {shown(twice)}.")
    if isinstance(frame, pa.Table):
        return frame
    arrays = [pa.array(column, from_pandas=True) for _, column in frame.items()]
    return pa.table([array.cast(_settled(array.type)) for array in arrays], names=names)


def _settled(kind: pa.DataType) -> pa.DataType:
    """A type that will also suit later frames, where this one has only nulls or empty lists."""
    if pa.types.is_dictionary(kind):
        return _settled(kind.value_type)
    if pa.types.is_list(kind):
        return pa.list_(_settled(kind.value_type))
    return pa.string() if pa.types.is_null(kind) else kind


def _write_parquet(file: IO[bytes], tables: Iterator[pa.Table]) -> None:
    first = next(tables, pa.table({}))
    # Dictionaries shrink labels and tags, and only waste time on probabilities.
    repetitive = [f.name for f in first.schema if not pa.types.is_floating(f.type)]
    with pyarrow.parquet.ParquetWriter(file, first.schema, use_dictionary=repetitive) as writer:
        for table in chain([first], tables):
            columns = [_cast(table[field.name], field) for field in first.schema]
            writer.write_table(pa.table(columns, first.schema))


def _cast(cells: pa.ChunkedArray, field: pa.Field) -> pa.ChunkedArray:
    """Give later cells the type of the first, unless that changes them, as it would 007."""
    if cells.type == field.type:
        return cells
    if cells.null_count == len(cells):
        return pa.chunked_array([pa.nulls(len(cells), field.type)])
    with suppress(pa.ArrowException):
        cast = cells.cast(field.type)
        if not is_string(cells) or cast.cast(cells.type).equals(cells):
            return cast
    raise InputError(
        f"Column {shown(field.name)} holds {field.type} and then {cells.type}, which one Parquet "
        "file cannot. Give -o a .csv or .jsonl file."
    )


def _write_delimited(file: IO[bytes], tables: Iterator[pa.Table], separator: str) -> None:
    """Arrow's writer would quote every text, and write a long code as 4.0063813339e+10."""
    for number, table in enumerate(tables):
        alone = table.num_columns == 1
        if number == 0:
            header = _csv_cells(pa.array(table.column_names), separator, alone)
            file.write((separator.join(header.to_pylist()) + "\n").encode())
        cells = _converted(table, partial(_csv_cells, separator=separator, alone=alone))
        _write_lines(file, _join(*cells, between=separator))


def _converted(table: pa.Table, convert: Callable[[pa.Array], pa.Array]) -> list[pa.Array]:
    """Convert each column, and only once an array that fills many of them."""
    done: dict[Any, pa.Array] = {}
    cells = []
    for number, column in enumerate(table.columns):
        key: Any = number
        if column.num_chunks == 1 and (pa.types.is_float64(column.type) or is_string(column)):
            array = column.chunk(0)
            key = column.type, array.offset, *(b.address if b else 0 for b in array.buffers())
        if key not in done:
            done[key] = convert(column.combine_chunks())
        cells.append(done[key])
    return cells


def _csv_cells(column: pa.Array, separator: str, alone: bool) -> pa.Array:
    cells = _as_text(column).fill_null("")
    if not pa.types.is_primitive(column.type) and not pa.types.is_decimal(column.type):
        if (formula := matches(cells, _FORMULA)).any():
            cells = pc.if_else(formula & ~matches(cells, _HARMLESS), _join("'", cells), cells)
        if (special := matches(cells, f'(?s:.*["\r\n{separator}].*)')).any():
            quoted = _join('"', pc.replace_substring(cells, '"', '""'), '"')
            cells = pc.if_else(special, quoted, cells)
    # Readers skip a blank line, which would lose the row.
    return pc.if_else(pc.equal(cells, ""), '""', cells) if alone else cells


def _as_text(column: pa.Array) -> pa.Array:
    kind = column.type
    is_bytes = kind in _BYTES or pa.types.is_fixed_size_binary(kind)
    if is_bytes or isinstance(kind, pa.BaseExtensionType):
        cells = [cell if cell is None else plain_text(cell) for cell in column.to_pylist()]
        return pa.array(cells, _TEXT)
    return _dumped(column) if pa.types.is_nested(kind) else as_strings(column)


def _write_json_lines(file: IO[bytes], tables: Iterator[pa.Table]) -> None:
    for table in tables:
        parts: list[Any] = []
        for name, cells in zip(table.column_names, _converted(table, _json_cells), strict=True):
            key = json.dumps(name, ensure_ascii=False)
            parts += [f"{',' if parts else '{'}{key}:", cells]
        _write_lines(file, _join(*parts, "}"))


def _json_cells(column: pa.Array) -> pa.Array:
    if pa.types.is_floating(column.type):
        cells = as_strings(pc.if_else(pc.is_finite(column), column, None))
    elif pa.types.is_integer(column.type) or pa.types.is_boolean(column.type):
        cells = column.cast(_TEXT)
    elif is_string(column) and not matches(column, r'(?s:.*["\\\x00-\x1f].*)').any():
        cells = _join('"', column.cast(_TEXT), '"')
    else:
        cells = _dumped(column)
    return cells.fill_null("null")


def _dumped(column: pa.Array) -> pa.Array:
    dump = json.JSONEncoder(ensure_ascii=False, default=str).encode
    return pa.array([None if cell is None else dump(cell) for cell in column.to_pylist()], _TEXT)


def _join(*parts: str | pa.Array, between: str = "") -> pa.Array:
    typed = [pa.scalar(p, _TEXT) if isinstance(p, str) else p for p in (*parts, between)]
    return pc.binary_join_element_wise(*typed)


def _write_lines(file: IO[bytes], lines: pa.Array) -> None:
    """Write the array's own buffer, in which the lines already lie end to end."""
    if len(lines):
        _, offsets, data = _join(lines, "\n").buffers()
        file.write(data[: np.frombuffer(offsets, np.int64)[len(lines)]])


_WRITERS: dict[str, Callable[[IO[bytes], Iterator[pa.Table]], None]] = {
    ".csv": partial(_write_delimited, separator=","),
    ".tsv": partial(_write_delimited, separator="\t"),
    ".parquet": _write_parquet,
    ".pq": _write_parquet,
    ".jsonl": _write_json_lines,
    ".ndjson": _write_json_lines,
}
