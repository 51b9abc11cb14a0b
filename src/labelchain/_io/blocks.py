"""Reading a file the way a model's training file was read: in blocks, or whole."""

import sys
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from labelchain._base.errors import InputError, check_count
from labelchain._io.columns.ids import Items, key_column
from labelchain._io.columns.stated_labels import StatedLabels
from labelchain._io.dataset import Dataset, described_dataset
from labelchain._io.formats import format_of, labels_table
from labelchain._io.label_matrix import with_classes, without_classes
from labelchain._io.matching import InputBlock, Matcher
from labelchain._io.options import Columns, Dialect, select_columns
from labelchain._io.schema import Schema
from labelchain._io.table import LabelsFile, joined_labels

_BLOCK_CELLS = 2**21


def read_blocks(
    path: str | Path,
    schema: Schema,
    *,
    keep: Columns = (),
    given: bool = False,
    block_rows: int | None = None,
    part: Path | None = None,
    **dialect: Any,
) -> Iterator[InputBlock]:
    """Yield the rows to predict, at most `block_rows` at a time. CSV and Parquet are streamed.

    With `given`, each block carries the labels that the file states. Tags and LIBSVM labels
    state only what applies, so the labels that they leave out are unknown. `part` picks one file
    of a folder.
    """
    if block_rows is None:
        n_columns = min(schema.n_features + sum(schema.vector_lengths.values()), 2000)
        block_rows = min(2**16, _BLOCK_CELLS // (n_columns + len(schema.label_names)))
    check_count("block_rows", block_rows, 1, sys.maxsize)
    labels = "some" if given else None
    matcher = Matcher(Path(path).expanduser(), schema, Dialect(**dialect), keep or None, labels)
    matcher.part, matcher.keeps_filler = part, True
    return _blocks(matcher, block_rows, dialect)


def read_like(
    path: str | Path, schema: Schema, *, labels_file: str | Path | None = None, **dialect: Any
) -> Dataset:
    """Read a labelled test file, with the training file's features and labels."""
    labels = "all" if labels_file is None else None
    matcher = Matcher(Path(path).expanduser(), schema, given := Dialect(**dialect), None, labels)
    (block,) = _blocks(matcher, None, dialect | {"labels_file": labels_file})
    X, rows, key, new = block.X, matcher.rows, matcher.id_column, matcher.differences.new_labels
    items = Items.by(rows, key) if rows and key else None
    if labels_file is None:
        stated = _stated(np.asarray(block.given), schema)
        if items and items.repeat:
            X, stated = items.agreed(X), stated.merged(items)
            new = {(int(items.codes[row]), tag) for row, tag in new}
    elif items is None:
        needed = f"a model trained with --id, and that column in {path}"
        raise InputError(f"--labels-file needs {needed}.")
    else:
        rows = labels_table(labels_file, matcher.dialect)
        second = Matcher(rows.path, schema, given, None, "all")
        second.choose_labels(rows.names)
        (second.id_column,) = select_columns([items.column], rows.names, "id", rows.path)
        rows = replace(rows, hidden=[second.id_column] if schema.hides_id else ())
        stated = _stated(np.asarray(second.table_labels(rows)), schema)
        stated = joined_labels(stated, items, LabelsFile(rows), second.id_column)
        second.warn_of_unused_map()
        item = items.ids.get_indexer(key_column(rows, second.id_column, "id")).tolist()
        new = {(item[row], tag) for row, tag in second.differences.new_labels if item[row] >= 0}
    Y = with_classes(list(stated.classes.values()), stated.Y)
    return described_dataset(schema, X, Y, _new_tags=new)


def _stated(Y: np.ndarray, schema: Schema) -> StatedLabels:
    classes = dict(zip(schema.targets, Y.T, strict=False))
    style = {"tags_column": schema.tags_column, "hierarchy": schema.hierarchy}
    return StatedLabels(schema.binary_labels, without_classes(Y, len(classes)), classes, {}, style)


def _blocks(matcher: Matcher, size: int | None, options: dict[str, Any]) -> Iterator[InputBlock]:
    file_format = format_of(matcher.path, matcher.dialect.encoding, matcher.schema.plain_format)
    file_format.refuse_inapplicable(matcher.path, keep=matcher.keep, **options)
    yield from file_format.blocks(matcher, size)
    if options.get("labels_file") is None and matcher.part is None:
        matcher.warn_of_unused_map()
