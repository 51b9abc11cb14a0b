"""Streaming the rows of a Parquet file, or of a folder as Spark and Dask write one."""

import io
import json
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from pathlib import Path
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
import pyarrow.parquet

from labelchain._files.formats.base import TableFormat
from labelchain._files.opening import is_compressed, open_bytes
from labelchain._files.outputs import PARQUET_SUFFIXES, folder_contents, is_parquet
from labelchain._files.rows import Request, Rows, column_names
from labelchain._util import limits
from labelchain._util.errors import InputError
from labelchain._util.messages import shown

_NO_VALUE = "__HIVE_DEFAULT_PARTITION__"
# These formats leave the files of deleted rows in place, and only their logs tell which count.
_TABLE_LOGS = {"Delta": "_delta_log", "Iceberg": "metadata/*.metadata.json*", "Hudi": ".hoodie*"}


def parquet_parts(folder: Path) -> list[Path]:
    """List a folder's files, part.2 before part.10, without their writers' hidden ones."""
    _refuse_logged_table(folder)
    parts = list(islice(filter(_is_part, folder_contents(folder)), limits.MAX_FILES + 1))
    if not parts:
        raise InputError(f"{folder} is a folder with no Parquet files in it.")
    if len(parts) > limits.MAX_FILES:
        raise InputError(f"{folder} has more than the limit of {limits.MAX_FILES:,} files.")
    return sorted(parts, key=lambda path: list(map(_in_numeric_order, path.parts)))


def _is_part(path: Path) -> bool:
    if path.is_dir():
        _refuse_logged_table(path)
        return False
    if not path.exists():
        raise InputError(f"{path} is a broken link, so rows may be missing. Mend or remove it.")
    return is_parquet(path) and path.is_file()


def _refuse_logged_table(folder: Path) -> None:
    real = folder.resolve()
    for name, log in _TABLE_LOGS.items():
        if any(real.glob(log)):
            raise InputError(
                f"{real} is a table in {name} format, whose files may hold deleted and outdated "
                f"rows. Read it with a {name} library, and save its rows as plain Parquet."
            )
    if "=" in real.name or real.name == "data":  # A partition, or Iceberg's folder of files.
        _refuse_logged_table(real.parent)


def _in_numeric_order(name: str) -> list[str | int]:
    return [int(run) if at % 2 else run for at, run in enumerate(re.split(r"([0-9]+)", name))]


def _parquet_rows(request: Request) -> Iterator[Rows]:
    folder = request.path
    if not folder.is_dir():
        yield from _file_rows(request, {})
        return
    parts = parquet_parts(folder) if request.part is None else [folder / request.part]
    for number, part in enumerate(parts):
        pairs = (name.partition("=") for name in part.relative_to(folder).parts[:-1])
        partition = {unquote(key): unquote(value) for key, mark, value in pairs if mark}
        for rows in _file_rows(replace(request, path=part), partition):
            yield replace(rows, done=(number + rows.done) / len(parts))


def _file_rows(request: Request, partition: dict[str, str]) -> Iterator[Rows]:
    """`partition` holds the columns that folders named `region=eu` stand for."""
    path = request.path
    source: Path | io.BytesIO = path
    if is_compressed(path):
        with open_bytes(path) as unpacked:
            source = io.BytesIO(unpacked.readall())
    try:
        # Buffered reads take a page at a time, where plain ones take a whole row group.
        with pyarrow.parquet.ParquetFile(source, buffer_size=2**16, pre_buffer=False) as file:
            if not file.metadata.num_rows:
                return
            own = dict.fromkeys(file.schema_arrow.names)
            header = [*file.schema_arrow.names, *(key for key in partition if key not in own)]
            names = column_names(header, path)
            if len(set(header)) < len(header):
                twice = next(name for name in own if header.count(name) > 1)
                raise InputError(f"{path} has more than one column named {shown(twice)}.")
            stored = dict(zip(names, header, strict=True))
            chosen = request.choose(names) if request.choose else names
            columns = [stored[name] for name in chosen if stored[name] in own]
            batch_rows = min(request.block_rows or 2**16, 2**20)
            count, class_names = 0, _class_names(file.schema_arrow)
            for batch in file.iter_batches(batch_rows, columns=columns, use_threads=False):
                arrays = {key: _repeated(value, len(batch)) for key, value in partition.items()}
                arrays |= {column: _plain(batch[column]) for column in columns}
                table = pa.table([arrays[stored[name]] for name in chosen], names=chosen)
                places = np.arange(count, count + len(batch)) + 1
                count += len(batch)
                done = count / file.metadata.num_rows
                yield Rows(path, names, table, places, "row", done, class_names=class_names)
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"Cannot read {path} as Parquet: {error}") from error


def _class_names(schema: pa.Schema) -> dict[str, list[str]]:
    """Hugging Face's datasets store a label as a number, and its name in the metadata."""
    found = {}
    with suppress(ValueError, LookupError, TypeError, AttributeError):
        for name, kind in json.loads(schema.metadata[b"huggingface"])["info"]["features"].items():
            kind = kind[0] if isinstance(kind, list) else kind.get("feature", kind)
            if kind.get("_type") == "ClassLabel" and kind.get("names"):
                found[name] = list(map(str, kind["names"]))
    return found


def _repeated(value: str, count: int) -> pa.Array:
    return pa.repeat(pa.scalar(None if value == _NO_VALUE else value, pa.large_string()), count)


def _plain(column: pa.Array) -> pa.Array:
    if pa.types.is_dictionary(column.type):
        column = column.dictionary_decode()
    if pa.types.is_string(column.type) or pa.types.is_string_view(column.type):
        return column.cast(pa.large_string())
    return column.cast(pa.float32()) if pa.types.is_float16(column.type) else column


PARQUET = TableFormat(name="Parquet", suffixes=PARQUET_SUFFIXES, read=_parquet_rows)
