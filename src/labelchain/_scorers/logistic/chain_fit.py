"""Fitting the links of a chain, each with the C that has its lowest held-out Brier score."""

from collections.abc import Sequence
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from labelchain._base.label_values import NOT_CONSTANT, constant_logits, constant_values
from labelchain._base.threads import run_each, single_threaded_blas
from labelchain._scorers.linear import LinearScorer
from labelchain._scorers.logistic.design import build_design
from labelchain._scorers.logistic.lane_group import RANKING_TOLERANCE, LaneGroup, lane_groups

# Fewer rows stay in the processor's cache, where their order makes no difference.
_SORTED_FROM_ROWS = 8192


class Settings(NamedTuple):
    """`grid` holds the values of C to choose from, in rising order."""

    grid: np.ndarray
    tolerance: float
    max_steps: int
    n_threads: int


class ChainFit(NamedTuple):
    """`unsettled` marks the links that did not converge; `n_steps` is the most that any took."""

    scorer: LinearScorer
    coupling: np.ndarray
    C: np.ndarray
    unsettled: np.ndarray
    n_steps: int


def fit_chain(
    X: Any,
    inputs: np.ndarray | None,
    responses: np.ndarray,
    weight: np.ndarray,
    dealings: Sequence[np.ndarray],
    settings: Settings,
) -> ChainFit:
    """Fit column j of `responses` on X and the columns of `inputs` before j, if there are any.

    Each of the `dealings` gives every row an inner fold. With none, C is the grid's first.
    """
    n_rows, n_labels = responses.shape
    varies = constant_values(responses, weight) == NOT_CONSTANT
    fixed_logits = constant_logits(responses, weight)
    # Sorted by their folds, the rows of each fold lie in a few long runs of memory.
    order = np.lexsort(dealings) if dealings and n_rows >= _SORTED_FROM_ROWS else np.arange(n_rows)
    with single_threaded_blas():
        design = build_design(X, responses[:, :0] if inputs is None else inputs, weight, order)
    held_out = [dealt[order] == fold for dealt in dealings for fold in np.unique(dealt)]
    # Only the product of C and the weights matters, and float32 wants weights near 1.
    unit = weight.mean()
    groups = lane_groups(design, responses[order], weight[order] / unit)
    C = settings.grid[_tune(groups, held_out, settings._replace(grid=settings.grid * unit))]

    n_features = design.n_features
    weights, intercept = np.empty((n_features, n_labels)), np.empty(n_labels)
    coupling = np.zeros((n_labels, n_labels))
    unsettled, n_steps = np.zeros(n_labels, bool), []

    def fit(group: LaneGroup) -> None:
        solver = group.solver(np.arange(n_rows))
        solution = solver.solve(C[group.links] * unit, settings.tolerance, settings.max_steps)
        weights[:, group.links] = solution.weights[:n_features]
        coupling[: group.n_labels_seen, group.links] = solution.weights[n_features:-1]
        intercept[group.links] = solution.weights[-1]
        unsettled[group.links] = solution.unsettled
        n_steps.append(solution.n_steps)

    run_each(fit, groups, settings.n_threads)
    with single_threaded_blas():
        weights = design.in_original_units(weights, intercept)
    scorer = LinearScorer(weights, np.where(varies, intercept, fixed_logits))
    return ChainFit(scorer, coupling, C, unsettled, max(n_steps))


def _tune(groups: list[LaneGroup], held_out: list[np.ndarray], settings: Settings) -> np.ndarray:
    """Return each link's place in the grid. Of equal scores, the smallest C wins."""
    scores = np.empty((len(held_out), len(settings.grid), sum(group.n_links for group in groups)))
    tolerance = max(settings.tolerance, RANKING_TOLERANCE)

    def score(job: tuple[LaneGroup, int]) -> None:
        group, split = job
        solver = group.solver(np.flatnonzero(~held_out[split]))
        test = group.sample(np.flatnonzero(held_out[split]))
        for place, C in enumerate(settings.grid):
            solver.solve(C, tolerance, settings.max_steps)
            scores[split, place, group.links] = solver.brier_scores(test)

    run_each(score, list(product(groups, range(len(held_out)))), settings.n_threads)
    return np.nan_to_num(scores.sum(axis=0), nan=np.inf).argmin(axis=0)
