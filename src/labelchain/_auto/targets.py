"""The auto learner for multi-class targets: a softmax chain on a stack that scores each class.

A column is one of Y's 0/1 columns, and a slot is one value that a target can take (see `Layout`).
A class has one of each. A yes/no label has one column and two slots.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import optimize, sparse
from scipy.special import expit, log_expit, log_softmax

from labelchain._auto.head_fit import GivenLogits, sparse_cutoff, tuning_splits
from labelchain._auto.learner import AutoLearner
from labelchain._auto.stack import above
from labelchain._auto.task import FoldTask
from labelchain._labels.layout import Layout
from labelchain._labels.training_data import Split, TrainingData
from labelchain._labels.values import UNKNOWN
from labelchain._links.protocol import Links
from labelchain._links.scored import OnScorer, ScoredClassLinks
from labelchain._solvers.linear import Scorer
from labelchain._solvers.softmax import SoftmaxProblem, best_C
from labelchain._util.arrays import Table, TableLike
from labelchain._util.parallel import run_each, single_threaded_blas
from labelchain._util.stored import check_shapes, damaged, stored_as

# The values of C to try.
_GRID = 10 ** np.arange(-2, 3.1)
_TOLERANCE, _MAX_STEPS, _SPARE_ENTRIES = 1e-3, 30, 4
# Past this many rows times classes, two folds are enough to choose C. On thyroid, that saves a
# sixth of the time at the same loss.
_LARGE_TARGET = 10_000
# The ridge penalties on the weights of a class's probability and of the intercept. They are
# relative to the penalty on the weight of an earlier target's class.
_ON_EXPECTED, _ON_INTERCEPT = 30.0, 10.0
# Added to `p @ implying` (see `ClassHead`), so that its logarithm stays finite.
_LEAST_IMPLIED = 1e-4
# With little data, the weights stay near these: for the three terms of `ClassHead`, and for
# `_Pairings.clashes`.
_PRIOR_WEIGHTS = np.array([1.0, 1.0, 0.0, 1.0])


@stored_as("class_head")
@dataclass(frozen=True, eq=False)
class ClassHead(OnScorer):
    """Turns the stack's logit z of each column into a softmax logit for each slot.

    With p = sigmoid(z), a slot's logit is

        intercept + term_weights @ terms + above(p, cutoff) @ from_expected.

    The three terms are log p and -log(1 - p) of the slot's own column, and log(p @ implying). The
    last is the slot's probability as a later target implies it, as a city implies its country.
    """

    scorer: Scorer
    order: np.ndarray
    layout: Layout
    term_weights: np.ndarray
    implying: np.ndarray
    from_expected: np.ndarray
    intercept: np.ndarray
    cutoff: float

    def __post_init__(self) -> None:
        n_columns, n_slots = len(self.layout.owners), self.layout.starts[-1]
        check_shapes(self, term_weights=(3, n_slots), intercept=(n_slots,))
        check_shapes(self, implying=(n_columns, n_slots), from_expected=(n_columns, n_slots))
        if sorted(self.order.tolist()) != list(range(n_columns)) or not 0 <= self.cutoff < 1:
            raise damaged("order")
        if self.implying.min() < 0:
            raise damaged("implying")

    def prepare(self, X: TableLike) -> Table:
        return self.scorer.prepare(X)

    def row_cost(self, X: Table) -> int:
        return self.scorer.row_cost(X)

    def score(self, X: Table, rows: slice) -> np.ndarray:
        z = self.scorer.score(X, rows)
        if z.shape[1] != len(self.order):
            raise damaged("scorer")
        z = z.take(self.order, axis=1)
        logits = above(expit(z), self.cutoff) @ self.from_expected + self.intercept
        return logits + np.einsum(
            "ts,tis->is", self.term_weights, _terms(z, self.layout, self.implying)
        )


def _terms(z: np.ndarray, layout: Layout, implying: np.ndarray) -> np.ndarray:
    terms = np.zeros((3, len(z), layout.starts[-1]))
    terms[:2, :, layout.column_slots] = log_expit(z), -log_expit(-z)
    terms[2] = np.log(expit(z) @ implying + _LEAST_IMPLIED)
    return terms


class _Pairings(NamedTuple):
    """Which classes of different targets go together: two tables (columns, slots), in chain order.

    `clashes` is below 0 where an earlier class was never seen with a later one, and lower the
    more often chance would have paired them. `implying` is P(slot | column), for the columns of
    the one later target that says most about the slot's target.
    """

    clashes: np.ndarray
    implying: np.ndarray

    @classmethod
    def of(cls, Y: np.ndarray, layout: Layout, chained: bool) -> "_Pairings":
        codes, on = layout.codes(Y), sparse.csr_array(Y == 1, dtype=np.float64)
        clashes, implying = np.zeros((2, Y.shape[1], layout.starts[-1]))
        for target in range(len(layout)) if chained else ():
            rows, size = np.flatnonzero(codes[:, target] >= 0), layout.sizes[target]
            slots, earlier = layout.slots(target), slice(layout.columns(target).start)
            entries = np.ones(len(rows)), (rows, codes[rows, target])
            chosen = sparse.csr_array(entries, (len(Y), size))
            counts = (on.T @ chosen).toarray()
            rates = (chosen.sum(axis=0) + 1 / size) / (len(rows) + 1)
            totals = counts.sum(axis=1, keepdims=True)
            clashes[earlier, slots] = (-np.log1p(2 * totals * rates) * (counts == 0))[earlier]
            shares = (counts + rates) / (totals + 1)
            information = np.bincount(layout.owners, (counts * np.log(shares / rates)).sum(axis=1))
            later = np.flatnonzero(~layout.is_label & (np.arange(len(layout)) > target))
            if len(later):
                columns = layout.columns(later[information[later].argmax()])
                implying[columns, slots] = shares[columns]
        return cls(clashes, implying)


@dataclass(frozen=True)
class AutoClassLearner(AutoLearner):
    """The stack scores each class against the rest; the chain makes them compete."""

    @single_threaded_blas()
    def fit_order(
        self, data: TrainingData, task: FoldTask, order: np.ndarray, chained: bool
    ) -> Sequence[Links]:
        assert data.layout is not None
        z, Y = data.X[:, order].astype(np.float64), task.Y[:, order]
        layout = data.layout.reordered(order)
        n_rows, n_columns = Y.shape
        n_slots, codes = layout.starts[-1], layout.codes(Y)
        cutoff = sparse_cutoff(z, Y, None, _SPARE_ENTRIES)
        expected = above(expit(z), cutoff)
        residuals = np.where(Y == UNKNOWN, 0, Y - expected)
        inputs = sparse.hstack([sparse.csr_array(expected), sparse.csr_array(residuals)], "csr")
        splits = tuning_splits(task)
        weights = np.zeros((len(splits) + 1, 2 * n_columns + 1, n_slots))
        pairings: list[_Pairings] = []
        terms = np.empty((4, n_rows, n_slots), np.float32)
        for train, test in task.splits:
            # Count pairings without the tested rows, or each row would vouch for its own classes.
            own = _Pairings.of(Y[train], layout, chained)
            terms[:3, test] = _terms(z[test], layout, own.implying)
            terms[3, test] = (Y[test] == 1) @ own.clashes
            if len(pairings) < len(splits):
                pairings.append(own)
        pairings.append(_Pairings.of(Y, layout, chained))
        term_weights = np.empty((4, n_slots))
        for target in range(len(layout)):
            slots, n_seen = layout.slots(target), layout.column_starts[target] * chained
            of_terms = _fit_term_weights(terms[..., slots], codes[:, target], task.weight)
            term_weights[:, slots] = of_terms[:, None]
            problem = SoftmaxProblem(
                np.zeros((n_rows, 0)),
                inputs[:, : n_columns + n_seen],
                codes[:, target],
                task.weight,
                np.tensordot(of_terms, terms[..., slots], 1),
                np.repeat([_ON_EXPECTED, 1, _ON_INTERCEPT], [n_columns, n_seen, 1]),
                np.zeros(n_rows, bool),
            )
            for fitted, ridge in zip(weights, _tuned(problem, splits, task.n_threads), strict=True):
                fitted[: len(ridge) - 1, slots], fitted[-1, slots] = ridge[:-1], ridge[-1]
        links = []
        for fitted, own in zip(weights, pairings, strict=True):
            coupling = np.zeros((n_slots, n_slots))
            coupling[layout.column_slots] = fitted[n_columns:-1] + term_weights[3] * own.clashes
            from_expected = fitted[:n_columns] - fitted[n_columns:-1]
            head_weights = term_weights[:3], own.implying, from_expected, fitted[-1]
            head = ClassHead(GivenLogits(), order, layout, *head_weights, cutoff)
            links.append(ScoredClassLinks(layout, head, coupling))
        return links


def _fit_term_weights(terms: np.ndarray, codes: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """Weigh the terms so that their softmax fits best, with a light ridge to `_PRIOR_WEIGHTS`."""
    rows = np.flatnonzero(codes >= 0)
    terms, weight = terms[:, rows].astype(np.float64), weight[rows]
    truth = np.arange(len(rows)), codes[rows]

    def loss(of_terms: np.ndarray) -> tuple[float, np.ndarray]:
        log_proba = log_softmax(np.tensordot(of_terms, terms, 1), axis=1)
        gradient = (np.einsum("tik,ik->ti", terms, np.exp(log_proba)) - terms[:, *truth]) @ weight
        change = of_terms - _PRIOR_WEIGHTS
        return change @ change / 2 - weight @ log_proba[truth], gradient + change

    return optimize.minimize(loss, _PRIOR_WEIGHTS, jac=True, bounds=[(0, 10)] * 4).x


def _tuned(problem: SoftmaxProblem, splits: Sequence[Split], n_threads: int) -> list[np.ndarray]:
    """Choose C by the held-out loss. Return each split's weights, then those from all the rows."""
    rows = np.arange(len(problem.codes))
    tuning = splits[:2] if problem.offset.size > _LARGE_TARGET else splits
    folds = [np.isin(rows, split.test) for split in tuning]
    C = best_C(problem, folds, _GRID, SoftmaxProblem.log_loss, _TOLERANCE, _MAX_STEPS, n_threads)

    def fit(train: np.ndarray) -> np.ndarray:
        return problem.among(np.isin(rows, train)).solve(C, _TOLERANCE, _MAX_STEPS).weights

    return run_each(fit, [*(split.train for split in splits), rows], n_threads)
