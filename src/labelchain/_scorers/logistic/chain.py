"""Fitting all the logistic links of a chain, each with the C that suits it."""

import warnings
from typing import NamedTuple

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from labelchain._base.errors import InputError
from labelchain._base.folds import balanced_folds
from labelchain._base.label_values import NOT_CONSTANT, constant_logits, constant_values
from labelchain._base.limits import MAX_WEIGHTS
from labelchain._base.threads import count_threads, run_each, single_threaded_blas, stop_flag
from labelchain._base.training_data import TrainingData
from labelchain._scorers.linear import LinearScorer
from labelchain._scorers.logistic.design import build_design
from labelchain._scorers.logistic.lane_group import LaneFit, LaneGroup
from labelchain._scorers.logistic.lanes import WIDTH
from labelchain._scorers.logistic.newton import brier_scores, new_table

# Ranking values of C needs less accuracy than the final fit.
_TUNING_TOLERANCE = 3e-3
# Fewer rows stay in the processor's cache, where their order makes no difference.
_SORTED_FROM_ROWS = 8192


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
    n_dealings = settings.n_repeats if len(grid) > 1 else 0
    dealings = [balanced_folds(Y, settings.n_folds, rng, data.groups) for _ in range(n_dealings)]
    # Sorted by their folds, the rows of each fold lie in a few long runs of memory.
    rows = np.lexsort(dealings) if dealings and len(Y) >= _SORTED_FROM_ROWS else np.arange(len(Y))
    with single_threaded_blas():
        design = build_design(data.X, seen, weight, rows)
    held_out = [dealt[rows] == fold for dealt in dealings for fold in range(settings.n_folds)]
    # Only the product of C and the weights matters, and float32 wants weights near 1.
    unit = weight.mean()
    Y, weight = Y[rows], weight[rows] / unit
    # Later groups are wider, so they start first.
    firsts = range(0, n_labels, WIDTH)[::-1]
    groups = [LaneGroup(design, Y, weight, first, inputs is not None) for first in firsts]
    n_threads, n_features = count_threads(data.n_jobs), design.n_features
    C = grid[_tune(settings, grid * unit, groups, held_out, n_threads)]
    weights, intercept = np.empty((n_features, n_labels)), np.empty(n_labels)
    coupling = np.zeros((n_labels, n_labels))
    unsettled, n_steps = np.zeros(n_labels, bool), []

    def fit(group: LaneGroup) -> None:
        solver, links = LaneFit(group, np.zeros(len(Y), bool)), group.links
        limits = settings.tolerance, settings.max_steps
        n_steps.append(solver.solve(C[links] * unit, solver.workspace(), *limits))
        table = solver.weights[:, : group.n_links]
        weights[:, links], intercept[links] = table[:n_features], table[-1]
        coupling[: group.n_labels_seen, links] = table[n_features:-1]
        unsettled[links] = solver.unsettled[0, : group.n_links] > 0

    run_each(fit, groups, n_threads)
    if unsettled.any():
        warnings.warn(
            f"{unsettled.sum()} of {n_labels} links did not converge in {settings.max_steps} "
            "steps. Raise max_iter, lower C or scale the features.",
            ConvergenceWarning,
            stacklevel=2,
        )
    with single_threaded_blas():
        weights = design.in_original_units(weights, intercept)
    scorer = LinearScorer(weights, np.where(varies, intercept, fixed_logits))
    return ChainFit(scorer, coupling, C, max(n_steps))


def _tune(
    settings: SolverSettings,
    grid: np.ndarray,
    groups: list[LaneGroup],
    held_out: list[np.ndarray],
    n_threads: int,
) -> np.ndarray:
    """Return each link's place in the grid, by Brier score. In a tie, the smallest C wins."""
    n_labels = sum(group.n_links for group in groups)
    if not held_out:
        return np.zeros(n_labels, int)
    scores = np.zeros((len(held_out), len(grid), n_labels))
    tolerance = max(settings.tolerance, _TUNING_TOLERANCE)

    def score(job: tuple[LaneGroup, int]) -> None:
        group, split = job
        solver = LaneFit(group, held_out[split])
        work, sums = solver.workspace(), new_table(1)
        for place, C in enumerate(grid):
            if stop_flag()[0]:
                break
            solver.solve(C, work, tolerance, settings.max_steps)
            brier_scores(solver.test, solver.held_out_logits(), sums)
            scores[split, place, group.links] = sums[0, : group.n_links]

    run_each(score, [(group, split) for group in groups for split in range(len(scores))], n_threads)
    return np.nan_to_num(scores.sum(axis=0), nan=np.inf).argmin(axis=0)
