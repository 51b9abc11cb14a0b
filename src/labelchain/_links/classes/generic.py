"""K-way links that are any scikit-learn classifiers, one fitted copy a target."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from labelchain._base.arrays import take_rows
from labelchain._base.cluster import map_jobs
from labelchain._base.errors import InputError
from labelchain._base.label_values import as_inputs
from labelchain._base.layout import Layout
from labelchain._base.limits import MAX_LABELS
from labelchain._base.state import are_names, damaged, stored_as
from labelchain._base.training_data import TrainingData
from labelchain._features.coercion import naming_bad_columns
from labelchain._links.any_classifier import ClassifierLearner
from labelchain._links.classes.scored import ScoredClassLinks
from labelchain._links.conversion import linear_form
from labelchain._links.generic import (
    CELLS_A_CALL,
    as_fitted_table,
    checked_log,
    fit_link,
    fit_links,
    unused_names,
    with_labels,
)
from labelchain._links.protocol import Learned, Links
from labelchain._scorers.linear import LinearScorer
from labelchain._search.allowed import RowConditions
from labelchain._search.classes.trees import ClassTrees
from labelchain._search.costs import Costs

# The logit of a class that a link never saw.
_NEVER = -700.0


@stored_as("generic_class_links")
@dataclass(frozen=True, eq=False)
class GenericClassLinks(Links):
    """Fitted classifiers in chain order; None for a target that had one class.

    `known` has the code of each class that a link gives a probability for. Later links see the
    earlier targets' columns or, in scikit-learn's own chain, each one's class as one of the
    numbers in `values`, by slot.
    """

    layout: Layout
    estimators: list[Any]
    known: list[np.ndarray]
    input_names: list[str] | None
    chained: bool = True
    values: np.ndarray | None = None

    def __post_init__(self) -> None:
        for link, codes, size in zip(self.estimators, self.known, self.layout.sizes, strict=True):
            if not (link is None or hasattr(link, "predict_proba")) or codes.dtype != np.int64:
                raise damaged("estimators")
            if not 0 <= codes.min() <= codes.max() < size:
                raise damaged("known")
        if not (self.input_names is None or are_names(self.input_names)):
            raise damaged("input_names")
        if self.values is not None and self.values.shape != (self.layout.starts[-1],):
            raise damaged("values")

    @property
    def n_labels(self) -> int:
        return len(self.layout.owners)

    @property
    def costs(self) -> Costs:
        return Costs(20_000, MAX_LABELS, 0, copies_listing=True, threaded=False)

    def prepare(self, X: Any, names: Any) -> Any:
        return as_fitted_table(X, names)

    def block_rows(self, X: Any, n_sets: int, n_chains: int) -> int:
        return max(1, CELLS_A_CALL // (2 * n_chains * n_sets * (self.n_labels + 8)))

    def trees(
        self, X: Any, rows: slice, conditions: RowConditions, shared: dict[int, Any]
    ) -> ClassTrees:
        return _AskedTrees(self, take_rows(X, rows), conditions)

    def log_proba(self, X: Any, level: int, rows: np.ndarray, codes: np.ndarray) -> np.ndarray:
        link, proba = self.estimators[level], np.zeros((len(rows), self.layout.sizes[level]))
        width = X.nnz // X.shape[0] + 1 if sparse.issparse(X) else X.shape[1]
        step = max(1, CELLS_A_CALL // (width + self.n_labels))
        for start in range(0, len(rows), step):
            part = slice(start, start + step)
            if link is None:
                proba[part, self.known[level]] = 1
                continue
            earlier = self._earlier(codes[part], level * self.chained)
            inputs = with_labels(take_rows(X, rows[part]), earlier, self.input_names)
            proba[part, self.known[level]] = link.predict_proba(inputs)
        return checked_log(proba, link)

    def _earlier(self, codes: np.ndarray, level: int) -> np.ndarray:
        if self.values is None:
            return self.layout.indicators(codes)[:, : self.layout.column_starts[level]]
        return self.values[self.layout.starts[:level] + codes[:, :level]]

    def simplified(self, n_features: int) -> Links:
        """Return the same links in compiled form if all are softmax regressions."""
        layout, n_slots = self.layout, self.layout.starts[-1]
        forms = {
            at: linear_form(link) for at, link in enumerate(self.estimators) if link is not None
        }
        if not forms or None in forms.values():
            return self
        if self.values is None:
            seen_as = np.eye(n_slots)[:, layout.column_slots]
        else:
            seen_as = np.eye(len(layout)).repeat(layout.sizes, axis=0) * self.values[:, None]
        weights, intercept = np.zeros((n_features, n_slots)), np.full(n_slots, _NEVER)
        coupling = np.zeros((n_slots, n_slots))
        for level, codes in enumerate(self.known):
            intercept[layout.starts[level] + codes] = 0
            if (form := forms.get(level)) is not None:
                # Of two classes, only the second has weights.
                slopes, slots = form[0].T, layout.starts[level] + codes[-len(form[1]) :]
                weights[:, slots], intercept[slots] = slopes[:n_features], form[1]
                coupling[:, slots] = seen_as[:, : len(slopes) - n_features] @ slopes[n_features:]
        return ScoredClassLinks(layout, LinearScorer(weights, intercept), coupling)


class _AskedTrees(ClassTrees):
    def __init__(self, links: GenericClassLinks, X: Any, conditions: RowConditions) -> None:
        super().__init__(links.layout, conditions)
        self._links, self._X = links, X

    def take(self, rows: np.ndarray) -> "_AskedTrees":
        return _AskedTrees(self._links, take_rows(self._X, rows), self.conditions.take(rows))

    def steps(self, level: int, rows: np.ndarray, codes: np.ndarray) -> np.ndarray:
        return self._links.log_proba(self._X, level, rows, codes)


@dataclass(frozen=True)
class ClassClassifierLearner(ClassifierLearner):
    """Fits a clone of `estimator` for each target."""

    def learn(self, data: TrainingData, orders: Sequence[np.ndarray], chained: bool) -> Learned:
        return Learned(map_jobs(_learn_one, (self.estimator, data, chained), orders))


def _learn_one(shared: tuple[Any, TrainingData, bool], order: np.ndarray) -> Links:
    estimator, data, chained = shared
    if data.layout is None:
        raise InputError("This learner needs multi-class targets.")
    layout, Y, X = data.layout.reordered(order), data.Y[:, order], data.X
    codes, earlier = layout.codes(Y), as_inputs(Y, data.row_weights)
    names = [data.label_names[column] for column in order]
    input_names = unused_names(names, X) if isinstance(X, pd.DataFrame) else None
    known = [np.unique(own[own >= 0]).astype(np.int64) for own in codes.T]

    def fit(level: int, seed: int | None) -> Any:
        if len(known[level]) < 2:
            return None
        # Some libraries take only classes that count from 0 without a gap.
        y = np.where(codes[:, level] < 0, -1, np.searchsorted(known[level], codes[:, level]))
        seen = earlier[:, : layout.column_starts[level] * chained]
        return fit_link(estimator, data, y, seen, input_names, seed)

    with naming_bad_columns(X, data.feature_names):
        fitted = fit_links(fit, len(layout), data)
    known = [own if len(own) else np.zeros(1, np.int64) for own in known]
    return GenericClassLinks(layout, fitted, known, input_names, chained).simplified(X.shape[1])
