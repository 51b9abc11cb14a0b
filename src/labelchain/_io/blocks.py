"""Reading a file the way a model's training file was read: in blocks, or whole."""

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from labelchain._base.errors import check_count
from labelchain._io.dataset import Dataset, described_dataset
from labelchain._io.formats import format_of
from labelchain._io.label_matrix import whole_if_known
from labelchain._io.matching import InputBlock, Matcher
from labelchain._io.options import Columns, Dialect
from labelchain._io.schema import Schema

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
    return _blocks(matcher, block_rows)


def read_like(path: str | Path, schema: Schema, **dialect: Any) -> Dataset:
    """Read a labelled test file, with the training file's features and labels."""
    matcher = Matcher(Path(path).expanduser(), schema, Dialect(**dialect), None, "all")
    (block,) = _blocks(matcher, None)
    return described_dataset(schema, block.X, whole_if_known(np.asarray(block.given)))


def _blocks(matcher: Matcher, size: int | None) -> Iterator[InputBlock]:
    file_format = format_of(matcher.path, matcher.dialect.encoding)
    file_format.refuse_inapplicable(matcher.path, keep=matcher.keep, **vars(matcher.dialect))
    return file_format.blocks(matcher, size)
