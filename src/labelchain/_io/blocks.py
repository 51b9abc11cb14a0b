"""Reading a file the way a model's training file was read: in blocks, or whole."""

import sys
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from labelchain._base.errors import check_count
from labelchain._io.arff_rows import parse_arff
from labelchain._io.dataset import Dataset, Origin
from labelchain._io.files import format_of
from labelchain._io.label_matrix import whole_if_known
from labelchain._io.libsvm import parse_libsvm
from labelchain._io.matching import InputBlock, Matcher
from labelchain._io.options import Columns, Dialect, refuse_inapplicable
from labelchain._io.rows import Rows
from labelchain._io.schema import Schema
from labelchain._io.table_rows import joined, table_rows
from labelchain._io.totals import refusing_totals

__all__ = ["InputBlock", "Schema", "read_blocks", "read_like"]

_BLOCK_CELLS = 2**21


def read_blocks(
    path: str | Path,
    schema: Schema,
    *,
    keep: Columns = (),
    given: bool = False,
    block_rows: int | None = None,
    **dialect: Any,
) -> Iterator[InputBlock]:
    """Yield the rows to predict, at most `block_rows` at a time. CSV and Parquet are streamed.

    With `given`, each block carries the labels that the file states. Tags and LIBSVM labels
    state only what applies, so the labels that they leave out are unknown.
    """
    if block_rows is None:
        width = min(schema.n_features, 2000) + len(schema.label_names)
        block_rows = min(2**16, _BLOCK_CELLS // width)
    check_count("block_rows", block_rows, 1, sys.maxsize)
    labels = "some" if given else None
    matcher = Matcher(Path(path).expanduser(), schema, Dialect(**dialect), keep or None, labels)
    return _blocks(matcher, _checked_format(matcher), block_rows)


def read_like(path: str | Path, schema: Schema, **dialect: Any) -> Dataset:
    """Read a labelled test file, with the training file's features and labels."""
    matcher = Matcher(Path(path).expanduser(), schema, Dialect(**dialect), None, "all")
    (block,) = _blocks(matcher, _checked_format(matcher), None)
    first = schema.first_index or 0
    return Dataset(
        block.X,
        whole_if_known(np.asarray(block.given)),
        schema.feature_names or list(map(str, range(first, first + schema.n_features))),
        schema.label_names,
        _origin=Origin(**{name: getattr(schema, name) for name in vars(Origin())}),
    )


def _checked_format(matcher: Matcher) -> str:
    file_format = format_of(matcher.path, matcher.dialect.encoding)
    refuse_inapplicable(matcher.path, file_format, keep=matcher.keep, **vars(matcher.dialect))
    return file_format


def _blocks(matcher: Matcher, file_format: str, size: int | None) -> Iterator[InputBlock]:
    """Blocks of at most `size` rows, or the whole file as one."""
    path, dialect, names = matcher.path, matcher.dialect, matcher.schema.feature_names
    if file_format == "ARFF":
        yield from matcher.arff_blocks(parse_arff(path, dialect.encoding), size or sys.maxsize)
        return
    if file_format == "LIBSVM":
        yield from matcher.libsvm_blocks(parse_libsvm(path, dialect.encoding), size or sys.maxsize)
        return
    runs = table_rows(
        path,
        file_format,
        dialect,
        batch_rows=min(size or 2**16, 2**20),
        choose=matcher.choose,
        only_column=names[0] if names and len(names) == 1 else None,
    )
    kinds = zip(names or (), matcher.schema.kinds or (), strict=False)
    runs = refusing_totals(runs, [name for name, kind in kinds if kind == "categorical"])
    if size is None:
        yield matcher.table_block(joined(runs))
    else:
        yield from _table_blocks(matcher, runs, size)
    matcher.differences.finish()


def _table_blocks(matcher: Matcher, runs: Iterator[Rows], size: int) -> Iterator[InputBlock]:
    before = 0.0
    for rows in runs:
        # The whole run is parsed at once, so that all of it has a say in the decimal mark.
        block = matcher.table_block(rows)
        for start in range(0, len(rows), size):
            stop = min(len(rows), start + size)
            done = rows.done - (rows.done - before) * (1 - stop / len(rows))
            yield replace(block.part(start, stop), done=done)
        before = rows.done
