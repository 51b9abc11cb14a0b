"""Reading records, as a service receives them."""

from collections.abc import Iterable, Mapping
from pathlib import Path

import numpy as np
import pandas as pd

from labelchain._base.errors import InputError
from labelchain._base.types import Records, Table, TableLike
from labelchain._estimators.columns import InputColumns
from labelchain._estimators.fitted import FittedChain
from labelchain._estimators.query import Query
from labelchain._estimators.reader import Inputs
from labelchain._estimators.settings import Settings
from labelchain._features.coercion import as_pandas
from labelchain._features.table import TableFeatures, record_features
from labelchain._features.views import Viewed
from labelchain._io.matching import Matcher
from labelchain._io.options import Dialect
from labelchain._io.records import frame_rows, record_rows

_SOURCE = Path("The input")
# Past this many records, whole columns at a time are faster.
_MOST_PLAIN_RECORDS = 200


def tags_of(fitted: FittedChain, settings: Settings, rows: TableLike) -> list[list[str]]:
    """Return the names of each row's labels."""
    if not len(rows := checked(rows)):
        return []
    if isinstance(rows, list) and (X := plainly_read(fitted, rows)) is not None:
        query = Query(fitted, settings, Inputs(X))
    else:
        query = Query.of(fitted, settings, converted(InputColumns(fitted, fitted.reader), rows))
    return tag_lists(query.labels(), fitted.label_names)


def tag_lists(sets: np.ndarray, names: list[str]) -> list[list[str]]:
    return [[names[at] for at in labels.nonzero()[0].tolist()] for labels in sets]


def checked(rows: TableLike) -> pd.DataFrame | Records:
    if not isinstance(rows, list) and isinstance(rows := as_pandas(rows), pd.DataFrame):
        return rows
    records = list(rows) if isinstance(rows, Iterable) else [rows]
    for row in records:
        if not isinstance(row, Mapping):
            raise InputError(
                "Expected a dict of column names and values, a list of such dicts, or a DataFrame, "
                f"and found {type(row).__name__} in place of a dict."
            )
    return records


def plainly_read(fitted: FittedChain, records: Records) -> Table | Viewed | None:
    """Return the links' input without building a table, or None if some cell needs converting."""
    reader, links, schema = fitted.reader, fitted.mixture.costliest, fitted.schema
    # ARFF columns hold codes, and a bare number where training had percentages needs a check.
    is_coded = schema and (not schema.kinds or "%" in (schema.units or {}).values())
    if is_coded or len(records) > _MOST_PLAIN_RECORDS or reader.feature_names is None:
        return None
    if type(reader.transformer) is TableFeatures:
        X = record_features(reader.transformer, records)
        return None if X is None else links.prepare(X, None)
    if reader.transformer is None and links.views:
        return Viewed.of(links.views, records, reader.feature_names.tolist())
    return None


def converted(columns: InputColumns, rows: pd.DataFrame | Records) -> Table:
    """Read the rows as `labelchain predict` reads a file."""
    if (schema := columns.schema) is None:
        raise InputError(
            "Rows by column name need a model that was fitted on a table. Use predict."
        )
    if columns.are_read_by_the_model:
        return pd.DataFrame(rows)
    matcher = Matcher(_SOURCE, schema, Dialect(), None, None)
    read = frame_rows if isinstance(rows, pd.DataFrame) else record_rows
    return columns.as_fitted(matcher.table_block(read(rows, _SOURCE, matcher.choose)).X)
