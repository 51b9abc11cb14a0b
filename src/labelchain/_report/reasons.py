"""The words and columns that raise and lower each predicted label of one row.

They are measured on the label's marginal, by asking the model about altered rows. A link's own
weights would mislead: they leave out whatever acts through the earlier labels.
"""

import warnings
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from labelchain._base.label_values import UNKNOWN
from labelchain._base.types import Table
from labelchain._estimators.columns import InputColumns
from labelchain._estimators.query import Query
from labelchain._report.alterations import alterations, altered

_MOST_ALTERATIONS, _ROWS_AT_ONCE = 2000, 250
# Less would show as nothing, and is within the error of a sampled marginal.
_SMALLEST_EFFECT = 0.002


class Reason(NamedTuple):
    """`effect` is the label's marginal, less what it would be without this word or value."""

    column: str
    value: Any
    effect: float
    is_word: bool


def reasons(query: Query, X: Table, predicted: tuple[str, ...]) -> dict[str, list[Reason]]:
    """Return the reasons of each predicted label, or else of the likeliest; from raising down."""
    fitted, given = query.fitted, query.given
    schema, typical = InputColumns(fitted, fitted.reader).schema, fitted.findings.typical_row
    kinds = (
        dict(zip(schema.feature_names or (), schema.kinds or (), strict=False)) if schema else {}
    )
    changes = list(islice(alterations(X, typical, kinds), _MOST_ALTERATIONS + 1))
    if len(changes) > _MOST_ALTERATIONS:
        changes.pop()
        warnings.warn(f"Only the first {len(changes):,} words and columns are tried.", stacklevel=1)
    marginals = query.marginals()[0]
    effects = np.empty((len(changes), len(marginals)))
    for start in range(0, len(changes), _ROWS_AT_ONCE):
        rows = altered(X, changes[start : start + _ROWS_AT_ONCE])
        known = None if given is None else given.repeat(rows.shape[0], axis=0)
        without = Query.of(fitted, query.settings, rows).knowing(known).marginals()
        effects[start : start + _ROWS_AT_ONCE] = marginals - without
    names: Any = X.columns if isinstance(X, pd.DataFrame) else schema and schema.feature_names
    # LIBSVM files name their features by number, from 0 or from 1.
    first = (schema and schema.first_index) or 0
    columns = [
        "text" if X.ndim == 1 else f"x{c.place + first}" if names is None else str(names[c.place])
        for c in changes
    ]
    return {
        fitted.label_names[label]: [
            Reason(columns[at], changes[at].value, float(effects[at, label]), changes[at].is_word)
            for at in np.argsort(-effects[:, label], kind="stable")
            if abs(effects[at, label]) >= _SMALLEST_EFFECT
        ]
        for label in _worth_explaining(query, marginals, np.isin(fitted.label_names, predicted))
    }


def _worth_explaining(query: Query, marginals: np.ndarray, predicted: np.ndarray) -> np.ndarray:
    is_open = np.ones(len(marginals), bool) if query.given is None else query.given[0] == UNKNOWN
    ranked = np.flatnonzero(is_open)[np.argsort(-marginals[is_open], kind="stable")]
    return ranked[predicted[ranked]] if predicted[ranked].any() else ranked[:1]
