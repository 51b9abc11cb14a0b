"""The scorers that are logistic regressions: on columns, or on RBF features of them."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import NamedTuple

import numpy as np
from scipy import linalg, sparse

from labelchain._auto.task import FoldTask, Trained, log_loss
from labelchain._features.rbf import Landmarks, neighbour_means, squared_lengths
from labelchain._labels.training_data import Split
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

# The solver's limits. They are loose, since tighter ones do not lower the held-out loss.
_TOLERANCE, _MAX_STEPS = 0.07, 30
_STEP_OF_C, _MOST_STEPS_OF_C = 10**0.5, 12
# A larger C takes longer to fit, so tuning stops once the loss falls by less than this share.
_LEAST_GAIN = 1e-3
# Past this many sparse entries, or eight times as many dense ones, one split is enough to tune C.
# On 10,000 rows of goemotions, that saves nearly a third of the time at the same loss.
_LARGE_DESIGN = 500_000
# Past this many weights, those of sparse columns are stored in single precision.
_MANY_WEIGHTS = 5_000_000
# Labels with fewer rows than this are too rare to tune C on, and take that of commoner ones.
_TUNED_ROWS = 2

# The RBF features are a row's likeness to some points, which are called landmarks.
_MOST_LANDMARKS, _FEWEST_LANDMARKS = 1500, 200
# Limits on rows times landmarks, for memory, and on that times the labels, for time.
_MOST_CELLS, _MOST_WORK = 80_000_000, 2_500_000_000
# Two rows at the mean distance are as alike as exp(-sharpness). Texts are all far apart, so on
# sparse data the likeness must fall more slowly.
_SHARPNESS, _SPARSE_SHARPNESS = 2.0, 0.25


class _Penalty(NamedTuple):
    """A C, and the prior that scales it for each weight."""

    C: float
    prior: Prior | None = None


def logistic_cost(X: Matrix, n_labels: int) -> float:
    cells = 2e-6 * X.nnz if is_sparse(X) else 3e-7 * X.size
    return (cells + 5e-6 * sum(X.shape)) * math.ceil(n_labels / WIDTH)


def train_logistic(X: Matrix, task: FoldTask) -> Trained:
    return _trained(X, task, [_Penalty(0.3)])


def train_relevance(X: Matrix, task: FoldTask) -> Trained:
    """Penalise a column less if it correlates with the label. That suits a few telling words."""
    return _trained(X, task, [_Penalty(0.03, _relevance)])


def train_either(X: Matrix, task: FoldTask) -> Trained:
    """Take the plain penalty or that of `train_relevance`, whichever has the lower loss.

    Neither always wins on character n-grams. On clinc, the loss is 13% below the latter's alone.
    """
    return _trained(X, task, [_Penalty(0.3), _Penalty(0.03, _relevance)])


def _trained(X: Matrix, task: FoldTask, penalties: list[_Penalty]) -> Trained:
    """Fit on X as it is. The `penalties` are meant for rows of length 1, so scale them to X."""
    check_size(X.shape[1], task.n_labels)
    n_rows = X.shape[0]
    # Turning X to its principal axes speeds up the solver, but a prior needs X's own columns.
    rotate = not any(penalty.prior for penalty in penalties)
    with single_threaded_blas():
        no_labels = np.zeros((n_rows, 1), np.int8)
        design = build_design(X, no_labels, task.weight, np.arange(n_rows), rotate=rotate)
    squared_length = np.square(X.data).sum() / n_rows if is_sparse(X) else X.var(axis=0).sum()
    scaled = [_Penalty(C / max(squared_length, 1e-3), prior) for C, prior in penalties]
    scorer, centred = _fit_linear(design, task, scaled)
    return Trained(scorer, task.splits, centred)


def _relevance(rows: DesignRows, problem: Problem) -> np.ndarray:
    """Return a factor on each weight's C: its column's squared correlation with the label.

    The factors are scaled to a mean of 1.
    """

    def summed(factors: np.ndarray, squared: bool = False) -> np.ndarray:
        table, sums = new_table(len(factors)), new_table(len(problem.mask))
        table[:] = factors
        multiply_transposed(rows, table, sums, np.bool_(squared))
        return sums

    share = problem.weight / np.maximum(problem.weight.sum(axis=0), 1e-30)
    errors = share * (problem.target - (share * problem.target).sum(axis=0))
    variance = summed(share, squared=True) - np.square(summed(share))
    strength = np.square(summed(errors)) / np.maximum(variance, 1e-12)
    mean = strength[:-1].sum(axis=0) / max(len(strength) - 1, 1)
    return np.maximum(strength / np.maximum(mean, 1e-30), 1e-4)


@stored_as("kernel_scorer")
@dataclass(frozen=True, eq=False)
class RbfScorer:
    """A linear scorer of the likeness to each landmark."""

    landmarks: Landmarks
    linear: LinearScorer

    def score(self, X: Matrix, rows: slice) -> np.ndarray:
        likeness = self.landmarks.likeness(X[rows])
        return self.linear.score(likeness, slice(0, len(likeness)))


def _n_landmarks(n_rows: int, n_labels: int) -> int:
    affordable = min(_MOST_CELLS, _MOST_WORK // n_labels) // n_rows
    return min(max(min(_MOST_LANDMARKS, affordable), _FEWEST_LANDMARKS), n_rows)


def rbf_cost(X: Matrix, n_labels: int) -> float:
    count = _n_landmarks(X.shape[0], n_labels)
    return 2e-10 * count**3 + 3e-7 * X.shape[0] * count * math.ceil(n_labels / WIDTH)


def train_rbf(X: Matrix, task: FoldTask) -> Trained:
    """Fit on Nyström features: the likenesses to the landmarks, whitened."""
    n_rows, count = X.shape[0], _n_landmarks(X.shape[0], task.n_labels)
    rows = X[np.random.default_rng(task.seed).permutation(n_rows)[:count]].astype(np.float32)
    rows = sparse.csr_array(rows) if sparse.issparse(rows) else rows
    mean_distance = 2 * (squared_lengths(rows).mean() - np.square(rows.mean(axis=0)).sum())
    centres = neighbour_means(rows)
    sharpness = _SPARSE_SHARPNESS if is_sparse(X) else _SHARPNESS
    landmarks = Landmarks(centres, sharpness / max(float(mean_distance), 1e-6))
    with single_threaded_blas():
        values, vectors = linalg.eigh(landmarks.likeness(centres.astype(np.float64)), driver="evd")
        kept = values > 1e-6 * values[-1]
        whitening = vectors[:, kept] / np.sqrt(values[kept])
        features = landmarks.features(X, whitening.astype(np.float32), task.n_threads)
        linear, centred = _fit_linear(Design.as_given(features), task, [_Penalty(1.0)])
        on_likeness = LinearScorer(whitening @ linear.weights, linear.intercept)
    return Trained(RbfScorer(landmarks, on_likeness), task.splits, centred)


# Tuning C and fitting each split, which all these scorers do alike.


def _fit_linear(
    design: Design, task: FoldTask, penalties: Sequence[_Penalty]
) -> tuple[LinearScorer, np.ndarray]:
    """Return a scorer for new rows, and the centred logits of the held-out rows.

    Tuning starts from each of the `penalties`, and the labels take the one that ends best.
    """
    is_wide = not design.dense.size and design.n_features * task.n_labels > _MANY_WEIGHTS
    weights = np.empty((design.n_features + 1, task.n_labels), np.float32 if is_wide else float)
    centred = np.empty((len(task.held_out_rows), task.n_labels), np.float32)
    is_large = design.dense.size / 8 + design.scattered.nnz > _LARGE_DESIGN
    n_tuning = 1 if is_large else len(task.splits)

    def in_parallel(
        step: Callable[[_GroupFit], None], fits: list[_GroupFit], n_splits: int
    ) -> None:
        """Give each thread a group of labels or, where the groups are few, one group's splits."""
        if n_splits == 1 or len(fits) >= 4 * task.n_threads:
            run_each(step, fits, task.n_threads)
        else:
            for fit in fits:
                step(fit)

    def finish(fit: _GroupFit) -> None:
        weights[:, fit.labels], centred[:, fit.labels] = fit.finish()

    families = _families(task)
    tried = [[_GroupFit(design, task, family[0], one) for one in penalties] for family in families]
    in_parallel(lambda fit: fit.tune(n_tuning), list(chain(*tried)), n_tuning)
    fits = []
    for family, candidates in zip(families, tried, strict=True):
        best = min(candidates, key=lambda fit: fit.loss)
        fits += [best, *(_GroupFit(design, task, labels, best.penalty) for labels in family[1:])]
    del tried, candidates  # The losers' weights can be large.
    in_parallel(finish, fits, len(task.splits))
    intercept = weights[-1] - task.base_logits.mean(axis=0)
    with single_threaded_blas():
        slopes = design.in_original_units(weights[:-1], intercept)
    return LinearScorer(slopes, intercept), centred


def _families(task: FoldTask) -> list[list[np.ndarray]]:
    """Gather the groups of labels that are about equally common into families.

    Such labels want about the same C, so it is tuned on a family's first group alone. On codiesp
    this saves two fifths of the time, and lowers the loss by 22%.
    """
    families, counts = list[list[np.ndarray]](), task.minority_counts
    for labels in task.label_groups():
        if (
            not families
            or _TUNED_ROWS <= counts[labels].mean() < counts[families[-1][0]].mean() / 2
        ):
            families.append([])
        families[-1].append(labels)
    return families


class _SplitFit(NamedTuple):
    """Weights (columns, labels), and the test rows' logits."""

    weights: np.ndarray
    logits: np.ndarray


class _GroupFit:
    """The regressions of up to WIDTH labels that share one penalty."""

    def __init__(
        self, design: Design, task: FoldTask, labels: np.ndarray, penalty: _Penalty
    ) -> None:
        self._task, self.labels, self.penalty = task, labels, penalty
        self.loss = np.inf
        self._Y = task.Y[:, labels]
        self._group = LaneGroup(design, self._Y, task.weight, 0, chained=False)
        self._by_split: list[_SplitFit] = []

    def tune(self, n_splits: int) -> None:
        """Raise C while the loss on the first splits falls, and keep their best fits."""
        task, splits = self._task, self._task.splits[:n_splits]
        solvers = list(map(self._solver, splits))
        work = solvers[0].workspace() if n_splits == 1 else None
        first_C, lowest = self.penalty.C, np.inf
        for C in first_C * _STEP_OF_C ** np.arange(_MOST_STEPS_OF_C):
            fits = run_each(partial(self._solved, C=C, work=work), solvers, task.n_threads)
            loss = 0.0
            for fit, (_, test) in zip(fits, splits, strict=True):
                loss += log_loss(fit.logits, self._Y[test], task.weight[test])
            if loss < lowest or not self._by_split:
                self.penalty = self.penalty._replace(C=C)
                self.loss, self._by_split = loss, fits
            # Under a very strong penalty a step of C gains little, which is no reason to stop yet.
            least_gain = _LEAST_GAIN if 30 * first_C < C else 0
            if not loss < lowest * (1 - least_gain):
                break
            lowest = loss

    def finish(self) -> tuple[np.ndarray, np.ndarray]:
        """Fit the remaining splits. Return the weights for new rows, and the centred logits."""
        task, C = self._task, self.penalty.C
        fits, self._by_split = self._by_split, []
        # Each starts from zero, since another split's weights have seen its test rows.
        rest = task.splits[len(fits) :]
        fits += run_each(lambda split: self._solved(self._solver(split), C), rest, task.n_threads)
        bases = task.base_logits[:, self.labels]
        centred = task.joined([fit.logits - base for fit, base in zip(fits, bases, strict=True)])
        if len(fits) > 1:
            return np.mean([fit.weights for fit in fits], axis=0), centred
        # One split's weights have not learned from its test rows, so go on to fit all the rows.
        solver = self._solver(Split.all_training(len(task.Y)))
        solver.weights[:, : len(self.labels)] = fits[0].weights
        return self._solved(solver, C).weights, centred

    def _solver(self, split: Split) -> LaneFit:
        return LaneFit(self._group, split, self.penalty.prior)

    def _solved(self, solver: LaneFit, C: float, work: Workspace | None = None) -> _SplitFit:
        solver.solve(C, _TOLERANCE, _MAX_STEPS, work)
        return _SplitFit(solver.weights[:, : len(self.labels)].copy(), solver.held_out_logits())
