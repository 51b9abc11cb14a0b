"""From records, as a service receives them, to the names of their labels."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import pandas as pd

from labelchain._base.errors import InputError
from labelchain._base.threads import count_threads
from labelchain._estimators.columns import InputColumns, table_stack
from labelchain._features.coercion import as_pandas
from labelchain._features.plain_records import PlainRecords, is_plain_number
from labelchain._features.table import TableFeatures
from labelchain._inference.batch import Batch
from labelchain._io.matching import Matcher
from labelchain._io.options import Dialect
from labelchain._io.records import frame_rows, record_rows
from labelchain._scorers.stack import Stack, Viewed

_SOURCE = Path("The input")
# Past this many records, whole columns at a time are faster.
_MOST_PLAIN_RECORDS = 200
_plain_encoders: WeakKeyDictionary[TableFeatures, PlainRecords] = WeakKeyDictionary()


def predict_tags(model: Any, rows: Any) -> list[Any]:
    """Return a list of names for one mapping, and a list of such lists for many rows."""
    model._check_fitted()
    if isinstance(rows, Mapping | pd.Series):
        return predict_tags(model, [dict(rows)])[0]
    rows = _checked(rows)
    if not len(rows):
        return []
    batch = _plain_batch(model, rows) or model._batch(_converted(model, rows), None)
    names = model.label_names_
    return [[names[at] for at in labels.nonzero()[0].tolist()] for labels in model._predict(batch)]


def _checked(rows: Any) -> pd.DataFrame | list[Mapping[Any, Any]]:
    if not isinstance(rows, list) and isinstance(rows := as_pandas(rows), pd.DataFrame):
        return rows
    rows = list(rows) if isinstance(rows, Iterable) else [rows]
    for row in rows:
        if not isinstance(row, Mapping):
            raise InputError(
                "predict_tags takes a dict of column names and values, a list of such dicts, or a "
                f"DataFrame, and found {type(row).__name__} in place of a dict."
            )
    return rows


def _plain_batch(model: Any, rows: Any) -> Batch | None:
    stack, schema = table_stack(model), model._schema
    table = model.transformer_ if stack is None else stack.views[0].others
    if type(table) is not TableFeatures or not isinstance(rows, list):
        return None
    if "vector" in table.kinds_.values():
        return None
    # A bare number, where training had percentages, may need a warning.
    if len(rows) > _MOST_PLAIN_RECORDS or (schema and "%" in (schema.units or {}).values()):
        return None
    if (encoder := _plain_encoders.get(table)) is None:
        encoder = _plain_encoders[table] = PlainRecords(table)
    if (X := encoder.transform(rows)) is None:
        return None
    mixture, n_threads = model._mixture, count_threads(model._options.n_jobs)
    X = mixture.costliest.prepare(X, None) if stack is None else _viewed(model, stack, rows, X)
    return (
        None if X is None else Batch(mixture, model._constrained(), X, None, None, None, n_threads)
    )


def _viewed(model: Any, stack: Stack, rows: list[Any], others: Any) -> Viewed | None:
    """Add the numbers and the texts, which a stack reads in its own ways."""
    (table, *texts), names = stack.views, getattr(model, "feature_names_in_", None)
    if names is None:
        return None
    numbers = [[row.get(names[at]) for at in table.numeric] for row in rows]
    if not all(is_plain_number(cell) for cells in numbers for cell in cells):
        return None
    joined = ["\n".join(filter(None, map(row.get, table.text_columns))) for row in rows]
    main = table.joined(np.array(numbers, float), others)
    return Viewed([main, *(view.encoder.transform(joined) for view in texts)])


def _converted(model: Any, rows: Any) -> Any:
    """Read the rows as `labelchain predict` reads a file."""
    columns = InputColumns(model)
    if (schema := columns.schema) is None:
        raise InputError("predict_tags needs a model that was fitted on a table. Use predict.")
    if columns.are_read_by_the_model:
        return pd.DataFrame(rows)
    matcher = Matcher(_SOURCE, schema, Dialect(), None, None)
    read = frame_rows if isinstance(rows, pd.DataFrame) else record_rows
    return columns.as_fitted(matcher.table_block(read(rows, _SOURCE, matcher.choose)).X)
