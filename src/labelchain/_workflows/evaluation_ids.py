"""The ids of a file's rows, by which a report names those to check."""

import warnings
from collections.abc import Sequence
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from labelchain._base.errors import InputError
from labelchain._evaluation.results import Evaluation
from labelchain._io.columns.ids import key_column
from labelchain._io.columns.kinds import AN_ID, guess_kind
from labelchain._io.formats import format_of
from labelchain._io.formats.base import TableFormat
from labelchain._io.matching import spelled_as
from labelchain._io.options import Dialect
from labelchain._io.schema import ANY_COLUMN, Schema


def with_ids(
    evaluation: Evaluation, files: Sequence[str | Path], schema: Schema, reading: dict[str, Any]
) -> Evaluation:
    """Read the tested files again, for their `--id` column or the first that looks like one.

    A column that the user left out in training never serves.
    """
    dialect = Dialect(**{f.name: reading[f.name] for f in fields(Dialect) if f.name in reading})
    if schema.headerless_width and dialect.header is None:
        dialect = replace(dialect, header=False)
    try:
        # The first reading gave the warnings.
        with warnings.catch_warnings(action="ignore"):
            ids = np.concatenate([_ids(Path(file).expanduser(), schema, dialect) for file in files])
    except (InputError, OSError):
        return evaluation
    return replace(evaluation, ids=ids) if len(ids) == evaluation.X.shape[0] else evaluation


def _ids(path: Path, schema: Schema, dialect: Dialect) -> np.ndarray:
    none = np.empty(0, object)
    if not isinstance(table := format_of(path, dialect.encoding), TableFormat):
        return none
    rows = table.whole(path, dialect)
    if schema.id_column and (key := spelled_as([schema.id_column], rows.names)[0]) in rows.names:
        return none if schema.hides_id else pd.unique(key_column(rows, key, "id"))
    read = [*(schema.feature_names or ()), *schema.label_names, *schema.tags_columns]
    used = set(spelled_as(read, rows.names))
    shown = schema.shown_columns
    for name in rows.names if shown == [ANY_COLUMN] else spelled_as(shown, rows.names):
        if name in rows.names and name not in used and guess_kind(rows, name, False)[1] == AN_ID:
            return rows.strings(name).to_numpy(zero_copy_only=False)
    return none
