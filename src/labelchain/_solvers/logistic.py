"""Fitting all the logistic links of a chain, 16 at a time, each with the C that suits it."""

import warnings
from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from labelchain._labels.training_data import Split, TrainingData, balanced_folds
from labelchain._labels.values import NOT_CONSTANT, constant_logit, constant_logits, constant_values
from labelchain._solvers.design import Design, build_design
from labelchain._solvers.lanes import WIDTH
from labelchain._solvers.linear import LinearScorer
from labelchain._solvers.newton import (
    TILE,
    DesignRows,
    Problem,
    Workspace,
    brier_scores,
    minimise,
    multiply,
    new_table,
    new_workspace,
)
from labelchain._util.errors import InputError
from labelchain._util.limits import MAX_WEIGHTS
from labelchain._util.parallel import count_threads, run_each, single_threaded_blas, stop_flag

# Ranking values of C needs less accuracy than the final fit.
_TUNING_TOLERANCE = 3e-3
# Fewer rows stay in the processor's cache, where their order makes no difference.
_SORTED_FROM_ROWS = 8192

# Returns the factor on C for each weight, from the training rows.
Prior = Callable[[DesignRows, Problem], np.ndarray]


class LaneGroup:
    """Links `first` to `first + WIDTH` of a chain, each blind to its own and later labels."""

    def __init__(
        self, design: Design, Y: np.ndarray, weight: np.ndarray, first: int, chained: bool
    ) -> None:
        self.links = slice(first, min(first + WIDTH, Y.shape[1]))
        self.n_links = self.links.stop - first
        self._design, self._Y, self._weight = design, Y[:, self.links], weight
        self.n_labels_seen = self.links.stop - 1 if chained else 0

    @cached_property
    def _row_ends(self) -> np.ndarray:
        return self._design.row_ends(self.n_labels_seen).astype(np.uint64)

    def problem_on(self, chosen: np.ndarray) -> tuple[DesignRows, Problem]:
        """State the problem on some rows, with its mask and penalty still to be set."""
        design, n_rows = self._design, len(chosen)
        # The padding repeats row 0 with no weight. Unsigned indices spare numba a sign test.
        padded = np.concatenate([chosen, np.zeros(-n_rows % TILE, np.intp)]).astype(np.uint64)
        rows = DesignRows(
            padded,
            design.dense,
            design.scattered.indptr.astype(np.uint64),
            self._row_ends,
            design.scattered.indices,
            design.scattered.data,
        )
        far = np.flatnonzero(np.isin(chosen, design.far)) if len(design.far) else design.far
        n_columns = design.n_features + self.n_labels_seen + 1
        target, weight, penalty, mask = map(new_table, [len(padded)] * 2 + [n_columns] * 2)
        problem = Problem(target, weight, penalty, mask, far)
        labels = self._Y[chosen]
        problem.target[:n_rows, : self.n_links] = labels == 1
        problem.weight[:n_rows, : self.n_links] = (labels >= 0) * self._weight[chosen, None]
        return rows, problem

    def start(self, problem: Problem) -> np.ndarray:
        """Open each link's columns, and start it at its label's rate. Constants stay there."""
        positive = np.einsum("ij,ij->j", problem.weight, problem.target, dtype=np.float64)
        negative = np.einsum("ij,ij->j", problem.weight, 1 - problem.target, dtype=np.float64)
        varies = (positive > 0) & (negative > 0)
        problem.mask[:] = varies
        earlier = np.arange(self.n_labels_seen)[:, None] < self.links.start + np.arange(WIDTH)
        problem.mask[self._design.n_features : -1] *= earlier
        weights = new_table(len(problem.mask))
        weights[-1] = constant_logit(positive, negative)
        return weights

    def penalise(self, problem: Problem, C: np.ndarray | float) -> None:
        strength = np.ones(WIDTH)
        strength[: self.n_links] = 1 / C
        scale = self._design.scale
        own = problem.penalty[: len(scale)]
        np.maximum(np.divide(strength, np.square(scale)[:, None], out=own), 1e-20, out=own)
        problem.penalty[len(scale) : -1] = strength


class LaneFit:
    """A group's links on a split's training rows. Each solve starts from the last one.

    The rows of `weights` are the features, the labels and the intercept.
    """

    def __init__(self, group: LaneGroup, split: Split, prior: Prior | None = None) -> None:
        self._group, self.split = group, split
        self._rows, self._problem = group.problem_on(split.train)
        self._test_rows, self.test = group.problem_on(split.test)
        self.weights, self.unsettled = group.start(self._problem), new_table(1)
        self._factors = None if prior is None else prior(self._rows, self._problem)

    def workspace(self) -> Workspace:
        """Not kept here, since the fits of all folds wait side by side."""
        return new_workspace(len(self._rows.chosen), len(self.weights))

    def solve(
        self, C: np.ndarray | float, tolerance: float, max_steps: int, work: Workspace | None = None
    ) -> int:
        """Move the weights to one C, or to one for each link; return the number of steps."""
        self._penalise(C)
        return minimise(
            self._rows,
            self._problem,
            self.weights,
            work or self.workspace(),
            tolerance,
            max_steps,
            self.unsettled,
            stop_flag(),
        )

    def _penalise(self, C: np.ndarray | float) -> None:
        self._group.penalise(self._problem, C)
        if self._factors is not None:
            self._problem.penalty[:] /= self._factors

    def held_out_logits(self) -> np.ndarray:
        return self.padded_logits()[: len(self.split.test), : self._group.n_links]

    def padded_logits(self) -> np.ndarray:
        """Return the test rows' logits in the shape that the kernels need."""
        logits = new_table(len(self._test_rows.chosen))
        multiply(self._test_rows, self.weights, logits)
        return logits


class SolverSettings(NamedTuple):
    """The checked parameters of `LogisticLinks`. `grid` holds the values of C, rising."""

    grid: np.ndarray
    n_folds: int
    n_repeats: int
    tolerance: float
    max_steps: int
    seed: int


class ChainFit(NamedTuple):
    """Weights in chain order, each link's C, and the most Newton steps that any took."""

    scorer: LinearScorer
    coupling: np.ndarray
    C: np.ndarray
    n_steps: int


def check_size(n_features: int, n_labels: int) -> None:
    """Refuse a model whose weights would not fit in memory."""
    if n_features * n_labels > MAX_WEIGHTS:
        raise InputError(
            f"{n_features:,} features times {n_labels:,} labels is past the limit of "
            f"{MAX_WEIGHTS:,} weights."
        )


def warn_unsettled(unsettled: np.ndarray, max_steps: int) -> None:
    if unsettled.any():
        warnings.warn(
            f"{unsettled.sum()} of {len(unsettled)} links did not converge in {max_steps} "
            "steps. Raise max_iter, lower C or scale the features.",
            ConvergenceWarning,
            stacklevel=3,
        )


def fit_chain(
    settings: SolverSettings, data: TrainingData, order: np.ndarray, inputs: np.ndarray | None
) -> ChainFit:
    """Fit a link for each label. Later links see `inputs`, in column order, or no label at all."""
    Y, weight, n_labels = data.responses[:, order], data.row_weights, len(order)
    check_size(data.X.shape[1], n_labels)
    varies, fixed_logits = constant_values(Y, weight) == NOT_CONSTANT, constant_logits(Y, weight)
    # A constant label tells later links nothing, so they get no weight for it.
    informs = constant_values(data.Y[:, order], weight) == NOT_CONSTANT if data.parents else varies
    seen = np.zeros_like(Y) if inputs is None else inputs[:, order] * informs
    rng, grid = np.random.default_rng(settings.seed), settings.grid
    n_repeats = settings.n_repeats if len(grid) > 1 else 0
    repeats = [balanced_folds(Y, settings.n_folds, rng, data.groups) for _ in range(n_repeats)]
    # Sorted by their folds, the rows of each fold lie in a few long runs of memory.
    rows = np.lexsort(repeats) if repeats and len(Y) >= _SORTED_FROM_ROWS else np.arange(len(Y))
    with single_threaded_blas():
        design = build_design(data.X, seen, weight, rows)
    splits = [
        Split.holding_out(fold[rows] == number)
        for fold in repeats
        for number in range(settings.n_folds)
    ]
    # Only the product of C and the weights matters, and float32 wants weights near 1.
    unit = weight.mean()
    Y, weight = Y[rows], weight[rows] / unit
    # Later groups are wider, so they start first.
    firsts = range(0, n_labels, WIDTH)[::-1]
    groups = [LaneGroup(design, Y, weight, first, inputs is not None) for first in firsts]
    n_threads, n_features = count_threads(data.n_jobs), design.n_features
    C = grid[_tune(settings, grid * unit, groups, splits, n_threads)]
    weights, intercept = np.empty((n_features, n_labels)), np.empty(n_labels)
    coupling = np.zeros((n_labels, n_labels))
    unsettled = np.zeros(n_labels, bool)

    def fit(group: LaneGroup) -> int:
        solver, links = LaneFit(group, Split.all_training(len(Y))), group.links
        n_steps = solver.solve(C[links] * unit, settings.tolerance, settings.max_steps)
        table = solver.weights[:, : group.n_links]
        weights[:, links], intercept[links] = table[:n_features], table[-1]
        coupling[: group.n_labels_seen, links] = table[n_features:-1]
        unsettled[links] = solver.unsettled[0, : group.n_links] > 0
        return n_steps

    n_steps = run_each(fit, groups, n_threads)
    warn_unsettled(unsettled, settings.max_steps)
    with single_threaded_blas():
        weights = design.in_original_units(weights, intercept)
    scorer = LinearScorer(weights, np.where(varies, intercept, fixed_logits))
    return ChainFit(scorer, coupling, C, max(n_steps))


def _tune(
    settings: SolverSettings,
    grid: np.ndarray,
    groups: list[LaneGroup],
    splits: list[Split],
    n_threads: int,
) -> np.ndarray:
    """Return each link's place in the grid, by Brier score. In a tie, the smallest C wins."""
    n_labels = sum(group.n_links for group in groups)
    if not splits:
        return np.zeros(n_labels, int)
    scores = np.zeros((len(splits), len(grid), n_labels))
    tolerance = max(settings.tolerance, _TUNING_TOLERANCE)

    def score(job: tuple[LaneGroup, int]) -> None:
        group, split = job
        solver = LaneFit(group, splits[split])
        work, sums = solver.workspace(), new_table(1)
        for place, C in enumerate(grid):
            if stop_flag()[0]:
                break
            solver.solve(C, tolerance, settings.max_steps, work)
            brier_scores(solver.test, solver.padded_logits(), sums)
            scores[split, place, group.links] = sums[0, : group.n_links]

    run_each(score, [(group, split) for group in groups for split in range(len(scores))], n_threads)
    return np.nan_to_num(scores.sum(axis=0), nan=np.inf).argmin(axis=0)
