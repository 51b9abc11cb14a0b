"""The scorers that are logistic regressions: on columns, or on an RBF kernel."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import NamedTuple

import numpy as np
from scipy import linalg, sparse

from labelchain._auto.task import FoldTask, Trained, log_loss
from labelchain._features.rbf import Landmarks, neighbour_means, squared_lengths
from labelchain._solvers.design import Design, build_design
from labelchain._solvers.lanes import WIDTH
from labelchain._solvers.linear import LinearScorer
from labelchain._solvers.logistic import LaneFit, LaneGroup, Prior, check_size
from labelchain._solvers.newton import (
    DesignRows,
    Problem,
    Workspace,
    multiply_transposed,
    new_table,
)
from labelchain._util.arrays import Matrix, is_sparse
from labelchain._util.parallel import run_each, single_threaded_blas
from labelchain._util.stored import stored_as

# Logistic regressions on inner folds, for their out-of-fold logits.

# The folds' models are averaged, and judged by their held-out rows, so they need not be exact.
# The last Newton step is still taken, and a tighter tolerance does not lower the held-out loss.
_TOLERANCE, _MAX_STEPS = 0.07, 30
_STEP_OF_C, _MOST_STEPS_OF_C = 10**0.5, 12
# A weaker penalty costs more, so it has to lower the loss by this share.
_LEAST_GAIN = 1e-3
# Past this many scattered entries, or eight times as many dense ones, one fold chooses C.
_LARGE_DESIGN = 500_000
# Past this many, the weights of words keep the solver's single precision.
_MANY_WEIGHTS = 5_000_000
# Labels with fewer rows than this cannot tell one C from another.
_TUNED_ROWS, _NO_FOLD = 2, -1


class Penalty(NamedTuple):
    """A C, and how the weights share it."""

    C: float
    prior: Prior | None = None


class _Fitted(NamedTuple):
    """Weights (columns, labels), and the held-out rows' logits."""

    weights: np.ndarray
    logits: np.ndarray


class _Lanes:
    """Up to WIDTH labels that share one penalty, and their fits by fold."""

    def __init__(
        self, design: Design, task: FoldTask, labels: np.ndarray, penalty: Penalty
    ) -> None:
        self._task, self.labels, self.penalty = task, labels, penalty
        self._Y = task.Y[:, labels]
        self._group = LaneGroup(design, self._Y, task.weight, 0, chained=False)
        self.fitted, self.loss = dict[int, _Fitted](), np.inf

    def tune(self, folds: range) -> None:
        """Raise C while the loss on these folds falls, and keep their best fits."""
        task, fits, latest = self._task, list(map(self._unfitted, folds)), dict[int, _Fitted]()

        work = fits[0].workspace() if len(fits) == 1 else None

        def solve(number: int) -> None:
            latest[number] = self._solved(fits[number], C, work)

        first_C = self.penalty.C
        for C in first_C * _STEP_OF_C ** np.arange(_MOST_STEPS_OF_C):
            run_each(solve, folds, task.n_threads)
            before, loss = self.loss, 0.0
            for number, rows in enumerate(fit.held_out for fit in fits):
                loss += log_loss(latest[number].logits, self._Y[rows], task.weight[rows])
            if loss < self.loss or not self.fitted:
                self.penalty, self.fitted, self.loss = (
                    self.penalty._replace(C=C),
                    dict(latest),
                    loss,
                )
            # At first the penalty may be so strong that loosening it changes little.
            if not loss < before * (1 - _LEAST_GAIN * (30 * first_C < C)):
                break

    def fit(self, number: int) -> None:
        """It starts afresh, since another fold's weights have seen its held-out rows."""
        self.fitted[number] = self._solved(self._unfitted(number), self.penalty.C)

    def weights(self) -> np.ndarray:
        """Return the mean of the folds' weights or, from a lone fold, go on to all rows."""
        if not (self._task.one_fold and self._task.refits):
            return np.mean([self.fitted[at].weights for at in self._task.tested_folds], axis=0)
        whole = self._unfitted(_NO_FOLD)
        whole.weights[:, : len(self.labels)] = self.fitted[0].weights
        return self._solved(whole, self.penalty.C).weights

    def _unfitted(self, number: int) -> LaneFit:
        return LaneFit(self._group, self._task.fold == number, self.penalty.prior)

    def _solved(self, fit: LaneFit, C: float, work: Workspace | None = None) -> _Fitted:
        fit.solve(C, work or fit.workspace(), _TOLERANCE, _MAX_STEPS)
        own = slice(len(self.labels))
        return _Fitted(fit.weights[:, own].copy(), fit.held_out_logits()[: len(fit.held_out), own])


def fit_on_folds(
    design: Design, task: FoldTask, ways: Sequence[Penalty]
) -> tuple[LinearScorer, np.ndarray]:
    """Return a model of all the rows, and the folds' held-out logits, less the base logits.

    Labels take the best of the `ways`, each of which gives the C that tuning starts from.
    """
    is_wide = not design.dense.size and design.n_features * task.n_labels > _MANY_WEIGHTS
    weights = np.empty((design.n_features + 1, task.n_labels), np.float32 if is_wide else float)
    lifts = np.empty((len(task.tested_rows), task.n_labels), np.float32)
    is_large = design.dense.size / 8 + design.scattered.nnz > _LARGE_DESIGN
    folds, bases = task.tested_folds, task.bases

    def finish(lanes: _Lanes) -> None:
        run_each(
            lanes.fit, [number for number in folds if number not in lanes.fitted], task.n_threads
        )
        weights[:, lanes.labels] = lanes.weights()
        own = [lanes.fitted[number].logits - bases[number, lanes.labels] for number in folds]
        lifts[:, lanes.labels] = task.joined(own)
        lanes.fitted.clear()

    def side_by_side(step: Callable[[_Lanes], None], groups: list[_Lanes], n_folds: int) -> None:
        """Spread the groups over the threads or, where they are few, each one's folds."""
        if n_folds == 1 or len(groups) >= 4 * task.n_threads:
            return run_each(step, groups, task.n_threads)
        for lanes in groups:
            step(lanes)

    families, groups = _families(task), list[_Lanes]()
    tried = [[_Lanes(design, task, family[0], way) for way in ways] for family in families]
    tuning = folds[:1] if is_large else folds
    side_by_side(lambda lanes: lanes.tune(tuning), [*chain(*tried)], len(tuning))
    for family, own in zip(families, tried, strict=True):
        best = min(own, key=lambda lanes: lanes.loss)
        groups += [best, *(_Lanes(design, task, labels, best.penalty) for labels in family[1:])]
    del tried, own
    side_by_side(finish, groups, len(folds))
    intercept = weights[-1] - bases.mean(axis=0)
    with single_threaded_blas():
        slopes = design.in_original_units(weights[:-1], intercept)
    return LinearScorer(slopes, intercept), lifts


def _families(task: FoldTask) -> list[list[np.ndarray]]:
    """Deal the labels into groups of about equally common ones. A family shares one penalty."""
    by_count, families = np.argsort(-task.positives, kind="stable"), list[list[np.ndarray]]()
    for labels in np.array_split(by_count, -(-task.n_labels // WIDTH)):
        count = task.positives[labels].mean()
        if not families or _TUNED_ROWS <= count < task.positives[families[-1][0]].mean() / 2:
            families.append([])
        families[-1].append(labels)
    return families


def relevance(rows: DesignRows, problem: Problem, weights: np.ndarray) -> np.ndarray:
    """Give each label's weights a share of C that is their column's squared correlation with it."""

    def summed(factors: np.ndarray, squared: bool = False) -> np.ndarray:
        table, sums = new_table(len(factors)), new_table(len(weights))
        table[:] = factors
        multiply_transposed(rows, table, sums, np.bool_(squared))
        return sums

    share = problem.weight / np.maximum(problem.weight.sum(axis=0), 1e-30)
    errors = share * (problem.target - (share * problem.target).sum(axis=0))
    variance = summed(share, squared=True) - np.square(summed(share))
    strength = np.square(summed(errors)) / np.maximum(variance, 1e-12)
    mean = strength[:-1].sum(axis=0) / max(len(strength) - 1, 1)
    return np.maximum(strength / np.maximum(mean, 1e-30), 1e-4)


# Logistic scorers: plain, and with each label's penalty eased on the columns that bear on it.


def logistic_cost(X: Matrix, n_labels: int) -> float:
    cells = 2e-6 * X.nnz if is_sparse(X) else 3e-7 * X.size
    return (cells + 5e-6 * sum(X.shape)) * math.ceil(n_labels / WIDTH)


def train_logistic(X: Matrix, task: FoldTask) -> Trained:
    return _trained(X, task, plain=True, eased=False)


def train_relevance(X: Matrix, task: FoldTask) -> Trained:
    return _trained(X, task, plain=False, eased=True)


def train_either(X: Matrix, task: FoldTask) -> Trained:
    """Relevance suits labels that a few columns decide, so try both ways."""
    return _trained(X, task, plain=True, eased=True)


def _trained(X: Matrix, task: FoldTask, *, plain: bool, eased: bool) -> Trained:
    check_size(X.shape[1], task.n_labels)
    n_rows = X.shape[0]
    with single_threaded_blas():
        no_labels = np.zeros((n_rows, 1), np.int8)
        design = build_design(X, no_labels, task.weight, np.arange(n_rows), turn=not eased)
    energy = max(np.square(X.data).sum() / n_rows if is_sparse(X) else X.var(axis=0).sum(), 1e-3)
    ways = [Penalty(0.3 / energy)] * plain + [Penalty(0.03 / energy, relevance)] * eased
    return Trained(*fit_on_folds(design, task, ways))


# Logistic regression on Nyström features of a radial kernel.

_MOST_LANDMARKS, _FEWEST_LANDMARKS = 1500, 200
# Rows times landmarks bounds the memory. That times the labels bounds the time.
_MOST_CELLS, _BUDGET = 80_000_000, 2_500_000_000
# Two rows at the mean distance are as alike as exp(-_SHARPNESS).
_SHARPNESS = 2.0


@stored_as("kernel_scorer")
@dataclass(frozen=True, eq=False)
class KernelScorer:
    """A linear scorer of the likeness to each landmark."""

    landmarks: Landmarks
    linear: LinearScorer

    def score(self, X: Matrix, rows: slice) -> np.ndarray:
        likeness = self.landmarks.likeness(X[rows])
        return self.linear.score(likeness, slice(0, len(likeness)))


def _n_landmarks(n_rows: int, n_labels: int) -> int:
    affordable = min(_MOST_CELLS, _BUDGET // n_labels) // n_rows
    return min(max(min(_MOST_LANDMARKS, affordable), _FEWEST_LANDMARKS), n_rows)


def kernel_cost(X: Matrix, n_labels: int) -> float:
    count = _n_landmarks(X.shape[0], n_labels)
    return 2e-10 * count**3 + 3e-7 * X.shape[0] * count * math.ceil(n_labels / WIDTH)


def train_kernel(X: Matrix, task: FoldTask) -> Trained:
    n_rows, count = X.shape[0], _n_landmarks(X.shape[0], task.n_labels)
    rows = X[np.random.default_rng(task.seed).permutation(n_rows)[:count]].astype(np.float32)
    rows = sparse.csr_array(rows) if sparse.issparse(rows) else rows
    mean_distance = 2 * (squared_lengths(rows).mean() - np.square(rows.mean(axis=0)).sum())
    centres = neighbour_means(rows)
    landmarks = Landmarks(centres, _SHARPNESS / max(float(mean_distance), 1e-6))
    with single_threaded_blas():
        values, vectors = linalg.eigh(landmarks.likeness(centres.astype(np.float64)), driver="evd")
        kept = values > 1e-6 * values[-1]
        whitening = vectors[:, kept] / np.sqrt(values[kept])
        features = landmarks.features(X, whitening.astype(np.float32), task.n_threads)
        linear, lifts = fit_on_folds(Design.as_given(features), task, [Penalty(1.0)])
        on_likeness = LinearScorer(whitening @ linear.weights, linear.intercept)
    return Trained(KernelScorer(landmarks, on_likeness), lifts)
