"""One logistic regression a label on each inner fold, with C chosen by held-out log loss."""

from collections.abc import Sequence
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from labelchain._base.threads import count_threads, run_each, single_threaded_blas
from labelchain._scorers.linear import LinearScorer
from labelchain._scorers.logistic.design import build_design, check_size
from labelchain._scorers.logistic.lane_group import RANKING_TOLERANCE, LaneGroup, lane_groups

# Values of C for rows whose mean squared distance from their centre is 1.
_PATH = 10 ** np.arange(-1.5, 4.1, 0.5)
# The path ends at a step that takes less than this share off the loss.
_WORTH_A_STEP = 2e-3
# Folds that hold out this many rows between them are enough to rank values of C.
_RANKING_ROWS = 3000
# The log loss that a label must save for each factor of ten between its C and the common one.
_PRICE_OF_OWN_C = 3.0
_TOLERANCE, _MAX_STEPS = 1e-3, 100


class CrossFit(NamedTuple):
    """`scorer` is the mean of the folds' models, and `logits` (rows, labels) are out of fold.

    `unsettled` marks the labels that did not converge on some fold.
    """

    scorer: LinearScorer
    logits: np.ndarray
    C: np.ndarray
    unsettled: np.ndarray


def cross_fit(
    X: Any,
    Y: np.ndarray,
    weight: np.ndarray,
    folds: np.ndarray,
    *,
    by_relevance: bool = False,
    grid: Sequence[float] | None = None,
    n_jobs: int | None = None,
) -> CrossFit:
    """Fit each column of Y, which may have unknown cells, on X without each of the `folds`.

    `by_relevance` scales each feature, for each label, by the size of their correlation in the
    fold's training rows. The default `grid` of C suits X's scale. Weights count as shares.
    """
    check_size(X.shape[1], Y.shape[1])
    order, n_threads = np.argsort(folds, kind="stable"), count_threads(n_jobs)
    with single_threaded_blas():
        design = build_design(X, Y[:, :0], weight, order, rotate=not by_relevance)
    groups = lane_groups(design, Y[order], weight[order] / weight.mean())
    held_out = [folds[order] == fold for fold in np.unique(folds)]
    path = _PATH / design.total_variance() if grid is None else np.unique(grid).astype(float)
    C = np.full(Y.shape[1], path[0])
    if len(path) > 1:
        n_ranking = np.searchsorted(np.cumsum(np.sum(held_out, axis=1)), _RANKING_ROWS) + 1
        losses = _follow_path(groups, held_out[:n_ranking], path, by_relevance, n_threads)
        C = path[_choose(losses, path[: len(losses)])]

    mean = np.zeros((design.n_features + 1, Y.shape[1]))
    logits, unsettled = np.empty(Y.shape), np.zeros(Y.shape[1], bool)
    # Sums are taken in a fixed order, and only a few jobs' weights are held at once.
    jobs, found = list(product(groups, held_out)), {}

    def fit(job: int) -> None:
        group, held = jobs[job]
        solver = group.solver(np.flatnonzero(~held), by_relevance=by_relevance)
        found[job] = solver.solve(C[group.links], _TOLERANCE, _MAX_STEPS)
        logits[order[held], group.links] = solver.logits(group.sample(np.flatnonzero(held)))

    for batch in np.array_split(np.arange(len(jobs)), -(-len(jobs) // (8 * n_threads))):
        run_each(fit, batch.tolist(), n_threads)
        for job in batch:
            links, solution = jobs[job][0].links, found.pop(job)
            mean[:, links] += solution.weights / len(held_out)
            unsettled[links] |= solution.unsettled
    with single_threaded_blas():
        weights = design.in_original_units(mean[:-1], mean[-1])
    return CrossFit(LinearScorer(weights, mean[-1].copy()), logits, C, unsettled)


def _follow_path(
    groups: list[LaneGroup],
    held_out: list[np.ndarray],
    path: np.ndarray,
    by_relevance: bool,
    n_threads: int,
) -> np.ndarray:
    """Return held-out log losses (C, label), as far along the path as they keep falling."""
    losses = np.zeros((len(path), len(held_out), sum(group.n_links for group in groups)))
    solvers = {}

    def advance(job: tuple[int, LaneGroup, int]) -> None:
        place, group, split = job
        if place == 0:
            rows = np.flatnonzero(~held_out[split])
            solvers[group, split] = group.solver(rows, by_relevance=by_relevance)
        solvers[group, split].solve(path[place], RANKING_TOLERANCE, _MAX_STEPS)
        test = group.sample(np.flatnonzero(held_out[split]))
        losses[place, split, group.links] = solvers[group, split].log_losses(test)

    for place in range(len(path)):
        run_each(advance, list(product([place], groups, range(len(held_out)))), n_threads)
        so_far = losses[: place + 1].sum(axis=1)
        best = np.minimum.accumulate(so_far).sum(axis=1)
        slowing = place > 1 and best[-2] - best[-1] <= best[-3] - best[-2]
        if slowing and best[-2] - best[-1] <= _WORTH_A_STEP * best[-1]:
            break
    return so_far


def _choose(losses: np.ndarray, path: np.ndarray) -> np.ndarray:
    """Return each label's place on the path, drawn towards the best place for all of them."""
    distance = np.abs(np.log10(path / path[losses.sum(axis=1).argmin()]))
    return (losses + _PRICE_OF_OWN_C * distance[:, None]).argmin(axis=0)
