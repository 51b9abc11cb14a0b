"""The auto learner for multi-class targets: a softmax chain on a stack that scores each class."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from scipy import optimize, sparse
from scipy.special import expit, log_expit, log_softmax

from labelchain._auto.head_fit import held_out_folds, sparse_floor
from labelchain._auto.learner import AutoLearner, GivenLogits
from labelchain._auto.stack import above
from labelchain._auto.task import FoldTask
from labelchain._features.views import View
from labelchain._labels.layout import Layout
from labelchain._labels.training_data import TrainingData
from labelchain._labels.values import UNKNOWN
from labelchain._links.protocol import Links
from labelchain._links.scored import ScoredClassLinks
from labelchain._solvers.linear import Scorer
from labelchain._solvers.softmax import SoftmaxProblem, held_out_scores
from labelchain._util.arrays import Table, TableLike
from labelchain._util.parallel import run_each
from labelchain._util.stored import check_shapes, damaged, stored_as

# Which classes of different targets go together, counted in the training rows.


class Pairings(NamedTuple):
    """Two tables (columns, slots), in chain order.

    `clashes` is below 0 where an earlier class was never seen with a later one, and lower the
    more often chance would have paired them. `implying` is P(slot | column), for the columns of
    the one later target that says most about the slot's target.
    """

    clashes: np.ndarray
    implying: np.ndarray

    @classmethod
    def of(cls, Y: np.ndarray, layout: Layout, chained: bool) -> "Pairings":
        codes, on = layout.codes(Y), sparse.csr_array(Y == 1, dtype=np.float64)
        clashes, implying = np.zeros((2, Y.shape[1], layout.starts[-1]))
        for target in range(len(layout)) if chained else ():
            rows, size = np.flatnonzero(codes[:, target] >= 0), layout.sizes[target]
            chosen = sparse.csr_array(
                (np.ones(len(rows)), (rows, codes[rows, target])), (len(Y), size)
            )
            counts, slots, own = (
                (on.T @ chosen).toarray(),
                layout.slots(target),
                layout.columns(target),
            )
            rates = (chosen.sum(axis=0) + 1 / size) / (len(rows) + 1)
            totals = counts.sum(axis=1, keepdims=True)
            clashes[: own.start, slots] = (-np.log1p(2 * totals * rates) * (counts == 0))[
                : own.start
            ]
            shares = (counts + rates) / (totals + 1)
            information = np.bincount(layout.owners, (counts * np.log(shares / rates)).sum(axis=1))
            if len(later := np.flatnonzero(~layout.is_label & (np.arange(len(layout)) > target))):
                columns = layout.columns(later[information[later].argmax()])
                implying[columns, slots] = shares[columns]
        return cls(clashes, implying)


_GRID = 10 ** np.arange(-2, 3.1)
_TOLERANCE, _MAX_STEPS, _SPARE_ENTRIES = 1e-3, 30, 4
# Past this many rows times classes, two folds are enough to choose C.
_LARGE_TARGET = 10_000
# Penalties, as multiples of that on an earlier class.
_ON_EXPECTED, _ON_INTERCEPT = 30.0, 10.0
_LEAST_IMPLIED = 1e-4
# The weights of a link's terms before any data: its own logit, and no clash.
_USUAL_STRETCHES = np.array([1.0, 1.0, 0.0, 1.0])


@stored_as("class_head")
@dataclass(frozen=True, eq=False)
class ClassHead:
    """A scorer of slots, from the logit z of each column. With p = sigmoid(z), a slot gets

    intercept + stretches @ (log p, -log(1 - p), log(p @ implying)) + above(p) @ from_expected.
    """

    scorer: Scorer
    order: np.ndarray
    layout: Layout
    stretches: np.ndarray
    implying: np.ndarray
    from_expected: np.ndarray
    intercept: np.ndarray
    floor: float

    def __post_init__(self) -> None:
        n_columns, n_slots = len(self.layout.owners), self.layout.starts[-1]
        check_shapes(self, stretches=(3, n_slots), intercept=(n_slots,))
        check_shapes(self, implying=(n_columns, n_slots), from_expected=(n_columns, n_slots))
        if sorted(self.order.tolist()) != list(range(n_columns)) or not 0 <= self.floor < 1:
            raise damaged("order")
        if self.implying.min() < 0:
            raise damaged("implying")

    @property
    def views(self) -> Sequence[View]:
        return self.scorer.views

    def prepare(self, X: TableLike) -> Table:
        return self.scorer.prepare(X)

    def row_cost(self, X: Table) -> int:
        return self.scorer.row_cost(X)

    def score(self, X: Table, rows: slice) -> np.ndarray:
        z = self.scorer.score(X, rows)
        if z.shape[1] != len(self.order):
            raise damaged("scorer")
        z = z.take(self.order, axis=1)
        logits = above(expit(z), self.floor) @ self.from_expected + self.intercept
        return logits + np.einsum(
            "ts,tis->is", self.stretches, _terms(z, self.layout, self.implying)
        )


def _terms(z: np.ndarray, layout: Layout, implying: np.ndarray) -> np.ndarray:
    terms = np.zeros((3, len(z), layout.starts[-1]))
    terms[:2, :, layout.column_slots] = log_expit(z), -log_expit(-z)
    terms[2] = np.log(expit(z) @ implying + _LEAST_IMPLIED)
    return terms


@dataclass(frozen=True)
class AutoClassLearner(AutoLearner):
    """The stack scores each class against the rest; the chain makes them compete."""

    def fit_order(
        self, data: TrainingData, task: FoldTask, order: np.ndarray, chained: bool
    ) -> list[Any]:
        assert data.layout is not None
        return _fit_links(data.X, data.layout, task, order, chained)

    def reading(self, links: Any, stack: Scorer) -> Links:
        return replace(links, scorer=replace(links.scorer, scorer=stack))


def _fit_links(
    z: np.ndarray, layout: Layout, task: FoldTask, order: np.ndarray, chained: bool
) -> list[Any]:
    z, Y, layout = z[:, order].astype(np.float64), task.Y[:, order], layout.reordered(order)
    (n_rows, n_columns), n_slots, codes = Y.shape, layout.starts[-1], layout.codes(Y)
    floor = sparse_floor(z, Y, None, _SPARE_ENTRIES)
    expected = above(expit(z), floor)
    residuals = np.where(Y == UNKNOWN, 0, Y - expected)
    inputs = sparse.hstack([sparse.csr_array(expected), sparse.csr_array(residuals)], "csr")
    held_out = [task.fold == number for number in held_out_folds(task)]
    weights = np.zeros((len(held_out) + 1, 2 * n_columns + 1, n_slots))
    pairings = [Pairings.of(Y[~rows], layout, chained) for rows in [*held_out, task.fold < 0]]
    terms = np.empty((4, n_rows, n_slots), np.float32)
    for number in range(task.n_folds):
        rows = task.fold == number
        own = pairings[number] if number < len(held_out) else Pairings.of(Y[~rows], layout, chained)
        terms[:3, rows], terms[3, rows] = (
            _terms(z[rows], layout, own.implying),
            (Y[rows] == 1) @ own.clashes,
        )
    stretches = np.empty((4, n_slots))
    for target in range(len(layout)):
        slots, n_seen = layout.slots(target), layout.column_starts[target] * chained
        stretch = _fit_stretch(terms[..., slots], codes[:, target], task.weight)
        stretches[:, slots] = stretch[:, None]
        problem = SoftmaxProblem(
            np.zeros((n_rows, 0)),
            inputs[:, : n_columns + n_seen],
            codes[:, target],
            task.weight,
            np.tensordot(stretch, terms[..., slots], 1),
            np.repeat([_ON_EXPECTED, 1, _ON_INTERCEPT], [n_columns, n_seen, 1]),
            np.zeros(n_rows, bool),
        )
        for fitted, ridge in zip(weights, _tuned(problem, held_out, task.n_threads), strict=True):
            fitted[: len(ridge) - 1, slots], fitted[-1, slots] = ridge[:-1], ridge[-1]
    links = []
    for fitted, own in zip(weights, pairings, strict=True):
        coupling = np.zeros((n_slots, n_slots))
        coupling[layout.column_slots] = fitted[n_columns:-1] + stretches[3] * own.clashes
        parts = stretches[:3], own.implying, fitted[:n_columns] - fitted[n_columns:-1], fitted[-1]
        head = ClassHead(GivenLogits(), order, layout, *parts, floor)
        links.append(ScoredClassLinks(layout, head, coupling))
    return links


def _fit_stretch(terms: np.ndarray, codes: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """Weigh the terms so that their softmax fits best, with a light pull toward the usual."""
    rows = np.flatnonzero(codes >= 0)
    terms, truth, weight = (
        terms[:, rows].astype(np.float64),
        (np.arange(len(rows)), codes[rows]),
        weight[rows],
    )

    def loss(stretch: np.ndarray) -> tuple[float, np.ndarray]:
        log_proba = log_softmax(np.tensordot(stretch, terms, 1), axis=1)
        gradient = (np.einsum("tik,ik->ti", terms, np.exp(log_proba)) - terms[:, *truth]) @ weight
        change = stretch - _USUAL_STRETCHES
        return change @ change / 2 - weight @ log_proba[truth], gradient + change

    return optimize.minimize(loss, _USUAL_STRETCHES, jac=True, bounds=[(0, 10)] * 4).x


def _tuned(problem: SoftmaxProblem, held_out: list[np.ndarray], n_threads: int) -> list[np.ndarray]:
    n_tuning = min(len(held_out), 2) if problem.offset.size > _LARGE_TARGET else len(held_out)
    scores, limits = np.empty((n_tuning, len(_GRID))), (_TOLERANCE, _MAX_STEPS)
    training = [*(~rows for rows in held_out), problem.weight > 0]
    fits: list[Any] = [None] * len(training)

    def score(fold: int) -> None:
        rows = held_out[fold]
        scores[fold] = held_out_scores(problem, rows, _GRID, SoftmaxProblem.log_loss, *limits)

    def fit(number: int) -> None:
        C = _GRID[scores.sum(axis=0).argmin()]
        fits[number] = problem.among(training[number]).solve(C, *limits).weights

    run_each(score, range(len(scores)), n_threads)
    run_each(fit, range(len(fits)), n_threads)
    return fits
