"""K-way links that are any scikit-learn classifiers, one fitted copy a target."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from labelchain._base.arrays import take_rows
from labelchain._base.label_values import UNKNOWN, as_inputs
from labelchain._base.layout import Layout
from labelchain._base.limits import MAX_LABELS
from labelchain._base.state import are_names, damaged, stored_as
from labelchain._base.training_data import TrainingData
from labelchain._base.types import Table
from labelchain._links.classes.scored import ScoredClassLinks
from labelchain._links.conversion import linear_form
from labelchain._links.generic import CELLS_A_CALL, SMALLEST, ClassifierLinks, fit_links
from labelchain._links.protocol import ChainLearner, Links, Scores
from labelchain._scorers.linear import LinearScorer
from labelchain._search.allowed import RowConditions
from labelchain._search.classes.trees import ClassTrees
from labelchain._search.costs import Costs

# The logit of a class that a link never saw.
_NEVER = -700.0


@stored_as("generic_class_links")
@dataclass(frozen=True, eq=False)
class GenericClassLinks(ClassifierLinks):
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
    costs = Costs(20_000, MAX_LABELS, 0, copies_listing=True, threaded=False)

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

    def block_rows(self, X: Table, n_sets: int, n_chains: int) -> int:
        return max(1, CELLS_A_CALL // (2 * n_chains * n_sets * (self.n_labels + 8)))

    def trees(self, X: Table, rows: slice, conditions: RowConditions, shared: Scores) -> ClassTrees:
        return ClassTrees(self.layout, self.log_proba, take_rows(X, rows), conditions)

    def log_proba(self, X: Table, level: int, rows: np.ndarray, codes: np.ndarray) -> np.ndarray:
        """Return the log-probability of each class after each prefix, (len(rows), classes)."""
        link, known, size = self.estimators[level], self.known[level], self.layout.sizes[level]
        if link is None:
            steps = np.where(np.arange(size) == known[0], 0, np.log(SMALLEST))
            return np.broadcast_to(steps, (len(rows), size))
        n_earlier = level * self.chained
        return self._ask(link, X, rows, lambda at: self._earlier(codes[at], n_earlier), known, size)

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


class ClassClassifierLearner(ChainLearner):
    """Fits a clone of `estimator` for each target."""

    def learn_one(self, data: TrainingData, order: np.ndarray, chained: bool) -> Links:
        assert data.layout is not None
        layout, Y = data.layout.reordered(order), data.Y[:, order]
        earlier, known, lessons = as_inputs(Y, data.row_weights), [], []
        for codes, start in zip(layout.codes(Y).T, layout.column_starts[:-1], strict=True):
            own = np.unique(codes[codes >= 0]).astype(np.int64)
            # Some libraries take only classes that count from 0 without a gap.
            y = np.where(codes < 0, UNKNOWN, np.searchsorted(own, codes))
            lessons.append((y, earlier[:, : start * chained]) if len(own) > 1 else None)
            known.append(own if len(own) else np.zeros(1, np.int64))
        fitted, names = fit_links(self.estimator, data, order, lessons)
        return GenericClassLinks(layout, fitted, known, names, chained).simplified(data.X.shape[1])
