"""The auto learner for multi-class targets: a softmax chain on a stack that scores each class."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import optimize, sparse
from scipy.special import expit, log_expit, log_softmax

from labelchain._base.label_values import UNKNOWN
from labelchain._base.layout import Layout
from labelchain._base.progress import report_progress
from labelchain._base.state import damaged, stored_as
from labelchain._base.threads import run_each, single_threaded_blas
from labelchain._base.training_data import TrainingData
from labelchain._links.auto.head import above
from labelchain._links.auto.head_fit import held_out_folds, sparse_floor
from labelchain._links.auto.learner import AutoLearner, GivenLogits
from labelchain._links.classes.scored import ScoredClassLinks
from labelchain._links.protocol import HeldOut, Learned
from labelchain._scorers.linear import finite_weights
from labelchain._scorers.protocol import Scorer
from labelchain._scorers.softmax import SoftmaxProblem, held_out_scores
from labelchain._scorers.task import FoldTask

_GRID = 10 ** np.arange(-2, 3.1)
_TOLERANCE, _MAX_STEPS, _SPARE_ENTRIES = 1e-3, 30, 4
# Past this many rows times classes, two folds are enough to choose C.
_LARGE_TARGET = 200_000
# Penalties, as multiples of that on an earlier class.
_ON_EXPECTED, _ON_INTERCEPT = 30.0, 10.0


@stored_as("class_head")
@dataclass(frozen=True, eq=False)
class ClassHead:
    """A scorer of slots. From the logit z of each column, a slot gets

    intercept + for_it * log sigmoid(z) - against_it * log sigmoid(-z) + expected @ from_expected.
    """

    scorer: Scorer
    order: np.ndarray
    layout: Layout
    for_it: np.ndarray
    against_it: np.ndarray
    from_expected: np.ndarray
    intercept: np.ndarray
    floor: float

    def __post_init__(self) -> None:
        n_columns, n_slots = len(self.layout.owners), self.layout.starts[-1]
        shapes = {"from_expected": (n_columns, n_slots), "intercept": (n_slots,)}
        for name, shape in (shapes | dict.fromkeys(["for_it", "against_it"], (n_columns,))).items():
            if finite_weights(getattr(self, name), name).shape != shape:
                raise damaged(name)
        if sorted(self.order.tolist()) != list(range(n_columns)) or not 0 <= self.floor < 1:
            raise damaged("order")

    def prepare(self, X: Any) -> Any:
        return self.scorer.prepare(X)

    def row_cost(self, X: Any) -> int:
        return self.scorer.row_cost(X)

    def score(self, X: Any, rows: slice) -> np.ndarray:
        z = self.scorer.score(X, rows)
        if z.shape[1] != len(self.order):
            raise damaged("scorer")
        z = z.take(self.order, axis=1)
        logits = above(expit(z), self.floor) @ self.from_expected + self.intercept
        logits[:, self.layout.column_slots] += self.for_it * log_expit(z)
        logits[:, self.layout.column_slots] -= self.against_it * log_expit(-z)
        return logits


@dataclass(frozen=True)
class AutoClassLearner(AutoLearner):
    """The stack scores each class against the rest; the chain makes them compete."""

    def learn(self, data: TrainingData, orders: Sequence[np.ndarray], chained: bool) -> Learned:
        task, (stack, logits, note) = self.stacked(data)
        report_progress("Training the chain", 0.9)
        assert data.layout is not None
        with single_threaded_blas():
            fits = [_fit_links(logits, data.layout, task, order, chained) for order in orders]
        held_out = [
            HeldOut(rows, [fit[number] for fit in fits], logits[rows])
            for number in held_out_folds(task)
            for rows in [task.within(number)]
        ]
        final = [replace(fit[-1], scorer=replace(fit[-1].scorer, scorer=stack)) for fit in fits]
        return Learned(final, held_out, {"scorers": note})


def _fit_links(
    z: np.ndarray, layout: Layout, task: FoldTask, order: np.ndarray, chained: bool
) -> list[Any]:
    """Return links without each of `held_out_folds`, then links on all the rows."""
    z, Y, layout = z[:, order].astype(np.float64), task.Y[:, order], layout.reordered(order)
    (n_rows, n_columns), n_slots, codes = Y.shape, layout.starts[-1], layout.codes(Y)
    floor = sparse_floor(expit(z), Y, _SPARE_ENTRIES)
    expected = above(expit(z), floor)
    residuals = np.where(Y == UNKNOWN, 0, Y - expected)
    inputs = sparse.hstack([sparse.csr_array(expected), sparse.csr_array(residuals)], "csr")
    held_out = [task.fold == number for number in held_out_folds(task)]
    weights = np.zeros((len(held_out) + 1, 2 * n_columns + 1, n_slots))
    stretches = np.empty((2, n_columns))
    for target, size in enumerate(layout.sizes):
        columns, n_seen = layout.columns(target), layout.column_starts[target] * chained
        terms = np.zeros((2, n_rows, size))
        terms[:, :, int(layout.is_label[target]) :] = (
            log_expit(z[:, columns]),
            -log_expit(-z[:, columns]),
        )
        stretch = _fit_stretch(terms, codes[:, target], task.weight)
        stretches[:, columns] = stretch[:, None]
        problem = SoftmaxProblem(
            np.zeros((n_rows, 0)),
            inputs[:, : n_columns + n_seen],
            codes[:, target],
            task.weight,
            np.tensordot(stretch, terms, 1),
            np.repeat([_ON_EXPECTED, 1, _ON_INTERCEPT], [n_columns, n_seen, 1]),
            np.zeros(n_rows, bool),
        )
        for fitted, own in zip(weights, _tuned(problem, held_out, task.n_threads), strict=True):
            fitted[: len(own) - 1, layout.slots(target)] = own[:-1]
            fitted[-1, layout.slots(target)] = own[-1]
    links = []
    for fitted in weights:
        coupling = np.zeros((n_slots, n_slots))
        coupling[layout.column_slots] = fitted[n_columns:-1]
        from_expected = fitted[:n_columns] - fitted[n_columns:-1]
        for_it, against_it = stretches
        head = ClassHead(
            GivenLogits(), order, layout, for_it, against_it, from_expected, fitted[-1], floor
        )
        links.append(ScoredClassLinks(layout, head, coupling))
    return links


def _fit_stretch(terms: np.ndarray, codes: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """Weigh the two terms so that their softmax fits best, with a light pull toward 1."""
    rows = np.flatnonzero(codes >= 0)
    terms, truth, weight = terms[:, rows], (np.arange(len(rows)), codes[rows]), weight[rows]

    def loss(stretch: np.ndarray) -> tuple[float, np.ndarray]:
        log_proba = log_softmax(np.tensordot(stretch, terms, 1), axis=1)
        gradient = (np.einsum("tik,ik->ti", terms, np.exp(log_proba)) - terms[:, *truth]) @ weight
        return np.square(stretch - 1).sum() - weight @ log_proba[truth], gradient + 2 * stretch - 2

    return optimize.minimize(loss, np.ones(2), jac=True, bounds=[(0, 10)] * 2).x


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
