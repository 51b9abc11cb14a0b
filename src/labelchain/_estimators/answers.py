"""All that a service needs to know of each row, as plain values."""

from collections.abc import Iterable, Mapping
from typing import TypedDict

import numpy as np
import pandas as pd

from labelchain._base.types import TableLike
from labelchain._estimators import promises
from labelchain._estimators.columns import InputColumns
from labelchain._estimators.fitted import FittedChain
from labelchain._estimators.query import Query
from labelchain._estimators.reader import Inputs
from labelchain._estimators.records import checked, converted, plainly_read, tag_lists
from labelchain._estimators.settings import Settings
from labelchain._features.coercion import as_pandas
from labelchain._likeness.cells import Cells


class Answer(TypedDict):
    tags: list[str]
    probability: float
    confidence: float | None
    accepted: bool | None
    familiar: bool | None
    marginals: dict[str, float]


def as_one_record(rows: object) -> Mapping[str, object] | None:
    """A Series is a row if its index holds names, and otherwise texts."""
    if isinstance(rows, Mapping):
        return rows
    return (
        dict(rows) if isinstance(rows, pd.Series) and rows.index.inferred_type == "string" else None
    )


def answers(
    fitted: FittedChain, settings: Settings, rows: TableLike, accept: float | None
) -> list[Answer]:
    """Records and DataFrames are converted as a file is. Anything else is taken for X."""
    if isinstance(rows, Iterable) and not (isinstance(rows, str) or hasattr(rows, "shape")):
        rows = list(rows)
    if isinstance(rows, list) and (not rows or isinstance(rows[0], Mapping)):
        if not (rows := checked(rows)):
            return []
        memory = fitted.findings.memory
        cells = memory.roles.from_records(rows) if memory else None
        if (cells or not memory) and (X := plainly_read(fitted, rows)) is not None:
            return _answers(Query(fitted, settings, Inputs(X)), cells, accept)
    elif not isinstance(rows := as_pandas(rows), pd.DataFrame) or _has_no_names(fitted):
        return answers_to_features(fitted, settings, rows, accept)
    if not len(rows):
        return []
    X = converted(InputColumns(fitted, fitted.reader), rows)
    return answers_to_features(fitted, settings, X, accept)


def answers_to_features(
    fitted: FittedChain, settings: Settings, X: TableLike, accept: float | None
) -> list[Answer]:
    query, memory = Query.of(fitted, settings, X), fitted.findings.memory
    return _answers(query, memory.roles.split(X) if memory else None, accept)


def _has_no_names(fitted: FittedChain) -> bool:
    return fitted.schema is None and fitted.reader.feature_names is None


def _answers(query: Query, cells: Cells | None, accept: float | None) -> list[Answer]:
    fitted, settings, memory = query.fitted, query.settings, query.fitted.findings.memory
    lowest = None if accept is None else promises.lowest_accepted(fitted, settings, accept)
    found, names = query.keeping_scores().answer(), fitted.label_names
    familiar = memory.familiar(cells) if memory and cells else None
    confidence = accepted = None
    if lowest is not None or promises.is_calibrated(fitted, settings):
        scores = promises.answer_scores(query, found)
        confidence = promises.confidence(query, scores)
        if lowest is not None:
            accepted = (scores >= lowest) & (True if familiar is None else familiar)
    by_row = zip(
        tag_lists(found.labels, names),
        np.exp(found.log_proba).tolist(),
        *(
            [None] * query.n_rows if values is None else values.tolist()
            for values in (confidence, accepted, familiar)
        ),
        query.marginals().tolist(),
        strict=True,
    )
    return [
        {
            "tags": tags,
            "probability": probability,
            "confidence": chance,
            "accepted": is_accepted,
            "familiar": is_familiar,
            "marginals": dict(zip(names, marginals, strict=True)),
        }
        for tags, probability, chance, is_accepted, is_familiar, marginals in by_row
    ]
