"""Logistic regressions on inner folds, for their out-of-fold logits."""

import numpy as np

from labelchain._base.threads import run_each, single_threaded_blas
from labelchain._scorers.linear import LinearScorer
from labelchain._scorers.logistic.design import Design
from labelchain._scorers.logistic.lane_group import LaneFit, LaneGroup, Prior
from labelchain._scorers.logistic.lanes import WIDTH
from labelchain._scorers.logistic.newton import Problem, new_table
from labelchain._scorers.logistic.products import DesignRows, multiply_transposed
from labelchain._scorers.task import FoldTask, log_loss

# The folds' models are averaged, and judged by their held-out rows, so they need not be exact.
_TOLERANCE, _MAX_STEPS = 3e-3, 30
_STEP_OF_C, _MOST_STEPS_OF_C = 10**0.5, 12
# A weaker penalty costs more, so it has to lower the loss by this share.
_LEAST_GAIN = 1e-3
# Past this many scattered entries, or eight times as many dense ones, one fold chooses C.
_LARGE_DESIGN = 500_000


def _fit_lanes(
    design: Design, task: FoldTask, labels: np.ndarray, first_C: float, prior: Prior | None
) -> tuple[np.ndarray, np.ndarray]:
    """Fit up to WIDTH labels on every fold, raising their C while the held-out loss falls.

    Returns the mean of the folds' weights (columns, labels), and the held-out logits.
    """
    Y = task.Y[:, labels]
    group = LaneGroup(design, Y, task.weight, 0, chained=False)
    fits = [LaneFit(group, task.fold == number, prior) for number in range(task.n_folds)]
    is_large = design.dense.size / 8 + design.scattered.nnz > _LARGE_DESIGN
    tuning, logits = fits[:1] if is_large else fits, np.empty(Y.shape, np.float32)
    rows = np.concatenate([fit.held_out for fit in tuning])

    def solve(some: list[LaneFit], C: float) -> None:
        def one(fit: LaneFit) -> None:
            fit.solve(C, fit.workspace(), _TOLERANCE, _MAX_STEPS)
            logits[fit.held_out] = fit.held_out_logits()[: len(fit.held_out), : len(labels)]

        run_each(one, some, task.n_threads)

    best, lowest = (first_C, list[np.ndarray](), logits), np.inf
    for C in first_C * _STEP_OF_C ** np.arange(_MOST_STEPS_OF_C):
        solve(tuning, C)
        loss, before = log_loss(logits[rows], Y[rows], task.weight[rows]), lowest
        if loss < lowest or not best[1]:
            best, lowest = (C, [fit.weights.copy() for fit in tuning], logits.copy()), loss
        # At first the penalty may be so strong that loosening it changes little.
        if not loss < before * (1 - _LEAST_GAIN * (30 * first_C < C)):
            break
    C, weights, logits = best
    # The other folds start afresh: the first one's weights have seen their held-out rows.
    solve(rest := fits[len(tuning) :], C)
    weights += [fit.weights for fit in rest]
    return np.mean([table[:, : len(labels)] for table in weights], axis=0), logits


def fit_on_folds(
    design: Design, task: FoldTask, first_C: float, prior: Prior | None = None
) -> tuple[LinearScorer, np.ndarray]:
    """Return the mean of the folds' models, and their held-out logits, less the base logits."""
    weights = np.empty((design.n_features + 1, task.n_labels))
    logits = np.empty(task.Y.shape, np.float32)
    # The labels of a group share one C, so they should be about equally common.
    by_count = np.argsort(-task.positives, kind="stable")
    for labels in np.array_split(by_count, -(-task.n_labels // WIDTH)):
        weights[:, labels], logits[:, labels] = _fit_lanes(design, task, labels, first_C, prior)
    intercept = weights[-1] - task.bases.mean(axis=0)
    with single_threaded_blas():
        slopes = design.in_original_units(weights[:-1], intercept)
    return LinearScorer(slopes, intercept), logits - task.bases[task.fold].astype(np.float32)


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
