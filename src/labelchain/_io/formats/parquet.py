"""Streaming the rows of a Parquet file."""

import io
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet

from labelchain._base.errors import InputError
from labelchain._io.files import is_compressed, open_bytes
from labelchain._io.formats.base import TableFormat
from labelchain._io.rows import Request, Rows, column_names


def parquet_rows(request: Request) -> Iterator[Rows]:
    path, batch_rows, choose = request.path, request.batch_rows, request.choose
    source: Path | io.BytesIO = path
    if is_compressed(path):
        with open_bytes(path) as unpacked:
            source = io.BytesIO(unpacked.readall())
    try:
        # Buffered reads take a page at a time, where plain ones take a whole row group.
        with pyarrow.parquet.ParquetFile(source, buffer_size=2**16, pre_buffer=False) as file:
            names = column_names(file.schema_arrow.names, path)
            stored = dict(zip(names, file.schema_arrow.names, strict=True))
            chosen = choose(names) if choose else names
            columns = [stored[name] for name in chosen]
            count = 0
            for batch in file.iter_batches(batch_rows, columns=columns, use_threads=False):
                table = pa.table([_plain(batch[column]) for column in columns], names=chosen)
                places = np.arange(count, count + len(batch)) + 1
                count += len(batch)
                yield Rows(path, names, table, places, "row", count / file.metadata.num_rows)
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"Cannot read {path} as Parquet: {error}") from error


def _plain(column: pa.Array) -> pa.Array:
    if pa.types.is_dictionary(column.type):
        column = column.dictionary_decode()
    if pa.types.is_string(column.type) or pa.types.is_string_view(column.type):
        return column.cast(pa.large_string())
    return column.cast(pa.float32()) if pa.types.is_float16(column.type) else column


PARQUET = TableFormat(name="Parquet", suffixes=(".parquet", ".pq"), read=parquet_rows)
