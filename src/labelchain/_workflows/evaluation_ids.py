"""The ids of a file's rows, by which a report names those to check."""

import warnings
from collections.abc import Sequence
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

import numpy as np

from labelchain._base.errors import InputError
from labelchain._evaluation.results import Evaluation
from labelchain._io.columns.ids import Items
from labelchain._io.columns.kinds import AN_ID, guess_kind
from labelchain._io.formats import format_of
from labelchain._io.formats.base import TableFormat
from labelchain._io.matching import spelled_as
from labelchain._io.options import Dialect
from labelchain._io.rows import Request, Rows, joined
from labelchain._io.schema import ANY_COLUMN, Schema


def with_ids(
    evaluation: Evaluation, files: Sequence[str | Path], schema: Schema, reading: dict[str, Any]
) -> Evaluation:
    """Read the tested files again, for their `--id` column or the first that looks like one.

    A column that the user left out in training never serves. Rows also get the numbers by which
    `predict` and `explain` know them.
    """
    dialect = Dialect(**{f.name: reading[f.name] for f in fields(Dialect) if f.name in reading})
    if schema.headerless_width and dialect.header is None:
        dialect = replace(dialect, header=False)
    try:
        # The first reading gave the warnings.
        with warnings.catch_warnings(action="ignore"):
            found = [_located(Path(file).expanduser(), schema, dialect) for file in files]
    except (InputError, OSError):
        return evaluation
    ids, is_read = map(np.concatenate, zip(*found, strict=True))
    n_rows, file_rows = evaluation.X.shape[0], np.flatnonzero(is_read)
    return replace(
        evaluation,
        ids=ids if len(ids) == n_rows else None,
        file_rows=file_rows if len(file_rows) == n_rows else None,
    )


def _located(path: Path, schema: Schema, dialect: Dialect) -> tuple[np.ndarray, np.ndarray]:
    """Return a file's ids, and which of the rows that `predict` answers begin an item."""
    none = np.empty(0, object)
    if not isinstance(table := format_of(path, dialect.encoding), TableFormat):
        return none, none
    every = joined(table.runs(Request(path, dialect, keeps_filler=True)))
    # A row that training or testing skips is an empty one here.
    may_have_skipped = every[every.names[0]].null_count > 0
    rows = table.whole(path, dialect) if may_have_skipped else every
    if schema.id_column and (key := spelled_as([schema.id_column], rows.names)[0]) in rows.names:
        items = Items.by(rows, key)
        ids, rows = none if schema.hides_id else items.ids.to_numpy(), rows.take(items.first)
    else:
        ids = _guessed_ids(rows, schema)
    return ids, np.isin(every.places, rows.places)


def _guessed_ids(rows: Rows, schema: Schema) -> np.ndarray:
    read = [*(schema.feature_names or ()), *schema.label_names, *schema.tags_columns]
    used = set(spelled_as(read, rows.names))
    shown = schema.shown_columns
    for name in rows.names if shown == [ANY_COLUMN] else spelled_as(shown, rows.names):
        if name in rows.names and name not in used and guess_kind(rows, name, False)[1] == AN_ID:
            return rows.strings(name).to_numpy(zero_copy_only=False)
    return np.empty(0, object)
