"""Rows by column name, as a service receives them, and the plain values that answer them."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple, NotRequired, TypedDict

import numpy as np
import pandas as pd

from labelchain._calibration import promises
from labelchain._calibration.cells import Cells
from labelchain._calibration.review import CHECKED, Review, check_spot_check, draws
from labelchain._features.table import (
    TableFeatures,
    encoded_terms,
    record_features,
    unseen_categories,
    with_vectors_spread,
)
from labelchain._features.views import Viewed
from labelchain._files.cells import frame_rows, record_rows
from labelchain._files.columns.review import REASON, WEIGHT
from labelchain._files.dataset import Schema
from labelchain._files.matching import Matcher, spelled_as
from labelchain._files.options import Dialect
from labelchain._model.fitted import FittedChain, Reader
from labelchain._model.inference.queries import Inputs
from labelchain._model.parameters import Settings
from labelchain._model.query import Query
from labelchain._util.arrays import Records, Table, TableLike, as_pandas, as_rows, is_sparse
from labelchain._util.errors import InputError
from labelchain._util.messages import listed, shown, warn

_SOURCE = Path("The input")
# Past this many records, whole columns at a time are faster.
_MOST_PLAIN_RECORDS = 200


class Answer(TypedDict):
    """All that a service needs to know of a row, as plain values."""

    tags: list[str]
    probability: float
    confidence: float | None
    accepted: bool | None
    review: str | None
    review_weight: float | None
    familiar: bool | None
    marginals: dict[str, float]
    sure_tags: NotRequired[list[str]]
    suggested_tags: NotRequired[list[str]]


class Asked(NamedTuple):
    """The promises that answers are to keep."""

    accept: float | None = None
    spot_check: float = CHECKED
    tag_precision: float | None = None
    tag_recall: float | None = None

    @property
    def has_triage(self) -> bool:
        return self.tag_precision is not None or self.tag_recall is not None

    def check(self, fitted: FittedChain, settings: Settings) -> None:
        """Refuse now what no row could be answered with."""
        check_spot_check(self.spot_check)
        if self.accept is not None:
            promises.lowest_accepted(fitted, settings, self.accept)
        if self.has_triage:
            promises.tag_thresholds(fitted, settings, self.tag_precision, self.tag_recall)


def ids_of(fitted: FittedChain, rows: TableLike) -> list[object] | None:
    """Return the rows' ids, if they have the column that told the training rows apart."""
    if fitted.schema is None or (name := fitted.schema.row_id) is None:
        return None
    if isinstance(rows, pd.DataFrame):
        names = list(map(str, rows.columns))
        (own,) = spelled_as([name], names)
        return rows.iloc[:, names.index(own)].tolist() if own in names else None
    if isinstance(rows, list) and rows and isinstance(rows[0], Mapping):
        return [
            row.get(name if name in row else spelled_as([name], list(map(str, row)))[0])
            for row in rows
        ]
    return None


def as_one_record(rows: object) -> Mapping[str, object] | None:
    """A Series is a row if its index holds names, and otherwise texts."""
    if isinstance(rows, Mapping):
        return rows
    if isinstance(rows, pd.Series) and rows.index.inferred_type == "string":
        return dict(rows)
    return None


def answers(fitted: FittedChain, settings: Settings, rows: TableLike, asked: Asked) -> list[Answer]:
    """Records and DataFrames are converted as a file is. Anything else is taken for X."""
    if isinstance(rows, Iterable) and not (isinstance(rows, str) or hasattr(rows, "shape")):
        rows = list(rows)
    if isinstance(rows, list) and (not rows or isinstance(rows[0], Mapping)):
        rows = records = _checked(rows)
        if not records:
            return []
        # No DataFrame is needed if the links and the familiarity tests can both read the records.
        memory = fitted.findings.memory
        cells = memory.roles.from_records(records) if memory else None
        needs_cells = memory is not None or asked.accept is not None
        X = None if cells is None and needs_cells else _plainly_read(fitted, records)
        if X is not None:
            ids = ids_of(fitted, records) if asked.accept else None
            return _answers(Query(fitted, settings, Inputs(X)), cells, asked, ids)
    else:
        rows = as_pandas(rows)
        knows_names = fitted.schema is not None or fitted.reader.feature_names is not None
        if not (knows_names and isinstance(rows, pd.DataFrame)):
            return answers_to_features(fitted, settings, rows, asked, None)
        if not len(rows):
            return []
    X = converted(InputColumns(fitted, fitted.reader), rows)
    return answers_to_features(fitted, settings, X, asked, ids_of(fitted, rows))


def answers_to_features(
    fitted: FittedChain, settings: Settings, X: TableLike, asked: Asked, ids: list[object] | None
) -> list[Answer]:
    query, needs_cells = Query.of(fitted, settings, X), fitted.findings.memory or asked.accept
    return _answers(query, fitted.cells(X) if needs_cells else None, asked, ids)


def _answers(
    query: Query, cells: Cells | None, asked: Asked, ids: list[object] | None
) -> list[Answer]:
    fitted, settings, memory = query.fitted, query.settings, query.fitted.findings.memory
    found, names = query.keeping_scores().answer(), fitted.label_names
    familiar = memory.familiar(cells) if memory and cells is not None else None
    confidence = accepted = review = None
    if asked.accept is not None or promises.is_calibrated(fitted, settings):
        confidence, accepted = promises.judge(query, found, familiar, asked.accept)
    if accepted is not None and cells is not None:
        # Only an accepted row needs a draw.
        drawn = draws(cells, ids) if accepted.any() else np.ones(len(accepted))
        review = Review.of(accepted, familiar, drawn, asked.spot_check)
    tags, probability = _tag_lists(found.labels, names), np.exp(found.log_proba)
    marginals = query.marginals().tolist()
    result: list[Answer] = [
        {
            "tags": tags[row],
            "probability": float(probability[row]),
            "confidence": None if confidence is None else float(confidence[row]),
            "accepted": None if accepted is None else bool(accepted[row]),
            "review": None if review is None else review.reasons[row],
            "review_weight": None if review is None else float(review.weights[row]),
            "familiar": None if familiar is None else bool(familiar[row]),
            "marginals": dict(zip(names, marginals[row], strict=True)),
        }
        for row in range(len(tags))
    ]
    if asked.has_triage:
        triage = promises.triaged(query, familiar, asked.tag_precision, asked.tag_recall)
        lists = _tag_lists(triage == 1, names), _tag_lists(np.isnan(triage), names)
        for answer, sure, suggested in zip(result, *lists, strict=True):
            answer["sure_tags"], answer["suggested_tags"] = sure, suggested
    return result


def review_frame(
    fitted: FittedChain, settings: Settings, X: TableLike, precision: float, spot_check: float
) -> pd.DataFrame:
    promises.track_record(fitted, settings)
    X, ids, names = as_rows(X), None, fitted.reader.feature_names
    # The id takes part in the draw, but it may be no feature.
    if isinstance(X, pd.DataFrame) and names is not None and (ids := ids_of(fitted, X)):
        X = pd.DataFrame(with_vectors_spread(X, names))
        X = X[X.columns.intersection(names)]
    query = Query.of(fitted, settings, X).keeping_scores()
    accepted, familiar = promises.accepted_rows(query, X, precision)
    reasons, weights = Review.of(accepted, familiar, draws(fitted.cells(X), ids), spot_check)
    return pd.DataFrame({REASON: reasons, WEIGHT: weights}, getattr(X, "index", None))


def tags_of(fitted: FittedChain, settings: Settings, rows: TableLike) -> list[list[str]]:
    rows = _checked(rows)
    if not len(rows):
        return []
    X = _plainly_read(fitted, rows) if isinstance(rows, list) else None
    if X is not None:
        query = Query(fitted, settings, Inputs(X))
    else:
        query = Query.of(fitted, settings, converted(InputColumns(fitted, fitted.reader), rows))
    return _tag_lists(query.labels(), fitted.label_names)


def _tag_lists(sets: np.ndarray, names: list[str]) -> list[list[str]]:
    return [[names[at] for at in labels.nonzero()[0].tolist()] for labels in sets]


def _checked(rows: TableLike) -> pd.DataFrame | Records:
    """Return the rows as a DataFrame or a list of dicts, or refuse them."""
    rows = rows if isinstance(rows, list) else as_pandas(rows)
    if isinstance(rows, pd.DataFrame):
        return rows
    records = list(rows) if isinstance(rows, Iterable) else [rows]
    for row in records:
        if not isinstance(row, Mapping):
            raise InputError(
                "Expected a dict of column names and values, a list of such dicts, or a DataFrame, "
                f"and found {type(row).__name__} in place of a dict."
            )
    return records


def _plainly_read(fitted: FittedChain, records: Records) -> Table | Viewed | None:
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


def converted(columns: "InputColumns", rows: pd.DataFrame | Records) -> Table:
    """Read the rows as `labelchain predict` reads a file."""
    if (schema := columns.schema) is None:
        raise InputError(
            "Rows by column name need a model that was fitted on a table. Use predict."
        )
    if columns.are_read_by_the_model:
        return pd.DataFrame(rows)
    matcher = Matcher(_SOURCE, schema, Dialect(), None, None, opens_paths=False)
    read = frame_rows if isinstance(rows, pd.DataFrame) else record_rows
    return columns.as_fitted(matcher.table_block(read(rows, _SOURCE, matcher.needed)).X)


# What a fitted model expects of the columns of a file.


class Column(NamedTuple):
    """`kind` is one of the schema's, or "any" where the user's own estimator reads the cells."""

    name: str
    kind: str
    categories: list[str] | None = None
    # The numbers in a vector.
    length: int | None = None


def warn_of_unseen_categories(column: str, values: list[str]) -> None:
    """A misspelt category would otherwise pass for an empty cell."""
    found = f"Column {shown(column)} has categories that training did not"
    warn(f"{found}, such as {listed(values, 3)}. They count as empty.")


class InputColumns:
    """`entry` is what first sees the rows: the model's reader, or its pipeline's first step."""

    def __init__(self, fitted: FittedChain, entry: Reader) -> None:
        self._fitted, self._entry = fitted, entry
        self._table = entry.table(fitted.mixture.costliest)
        self._warned_of: set[str] = set()

    @property
    def schema(self) -> Schema | None:
        """The training file's schema, or what can be told of a model that was fitted in Python."""
        if self._fitted.schema is not None:
            return self._fitted.schema
        schema, targets = self._schema_of_features(), self._fitted.targets
        if schema is None or targets is None:
            return schema
        return replace(schema, label_names=targets.names, targets=targets.names)

    def _schema_of_features(self) -> Schema | None:
        entry, labels = self._entry, self._fitted.label_names
        names = None if entry.feature_names is None else entry.feature_names.tolist()
        kinds = self._table.kinds_ if self._table else {}
        if kinds and entry.transformer is None:
            # The auto learner keeps its columns of numbers apart from its table.
            kinds = {name: kinds.get(name, "numeric") for name in names or ()}
        if kinds:
            return Schema.of_frame(kinds, labels)
        return None if entry.n_features is None else Schema.bare(names, entry.n_features, labels)

    @property
    def are_read_by_the_model(self) -> bool:
        """Whether a user's own transformer or learner was fitted on more than numbers."""
        if self._fitted.schema is not None or self._table:
            return False
        return not all(isinstance(cell, float) for cell in self.typical_cells.values())

    def named(self) -> list[Column] | None:
        """Return the feature columns, or None if they go by position."""
        if (schema := self.schema) is None or (names := schema.feature_names) is None:
            return None
        if self.are_read_by_the_model:
            typical = self.typical_cells
            return [Column(n, "numeric" if type(typical.get(n)) is float else "any") for n in names]
        terms = (encoded_terms(self._table) if self._table else {}) | schema.codings
        kinds = schema.kinds or ["categorical" if name in terms else "numeric" for name in names]
        return [
            Column(name, kind, length=schema.vector_lengths.get(name) or len(terms.get(name, ())))
            if kind == "vector"
            else Column(name, kind, terms.get(name) if kind == "categorical" else None)
            for name, kind in zip(names, kinds, strict=True)
        ]

    @property
    def typical_cells(self) -> Mapping[str, object]:
        """A usual value of each column that the chain itself was fitted on by name."""
        typical, schema = self._fitted.findings.typical_row, self._fitted.schema
        if not isinstance(typical, dict):
            return {}
        # Sent back as a plain number, a percentage over 100 would be refused.
        units = (schema and schema.units) or {}
        return {name: cell for name, cell in typical.items() if units.get(name) != "%"}

    def as_fitted(self, X: Table) -> Table:
        """Give rows that were read by the schema the names that the model was fitted with."""
        if (names := self._entry.feature_names) is not None and not isinstance(X, pd.DataFrame):
            X = pd.DataFrame(X.toarray() if is_sparse(X) else X, columns=names)
        for name, values in unseen_categories(self._table, X).items() if self._table else ():
            if values and name not in self._warned_of:
                self._warned_of.add(name)
                warn_of_unseen_categories(name, values)
        return X
