"""Fitting the chain on a stack's out-of-fold logits.

First come weights that all links share. Then each link gets a ridge fit on the residuals of the
earlier labels, on what is expected of every label, and on its own logit. It stays linear in y.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import sparse

from labelchain._auto.blend import Cells, fit_pooled
from labelchain._auto.stack import N_TERMS, Head, above, marginals, terms
from labelchain._auto.task import FoldTask, log_loss
from labelchain._labels.values import UNKNOWN
from labelchain._solvers.design import Design
from labelchain._solvers.lanes import WIDTH
from labelchain._solvers.logistic import LaneGroup
from labelchain._solvers.newton import minimise, multiply, new_table, new_workspace
from labelchain._util.arrays import row_blocks
from labelchain._util.parallel import run_each, stop_flag

_GRID = 10 ** np.arange(-2, 1.1, 0.5)
# Penalties, as multiples of that on an earlier label's residual.
_ON_OWN, _ON_EXPECTED, _ON_INTERCEPT = 30.0, 3.0, 0.3
_TOLERANCE, _MAX_STEPS = 1e-3, 30
# Past this many rows times labels, further folds would only confirm the choice of C.
_TUNING_CELLS = 1_500_000
_SPARE_ENTRIES, _SAMPLED_ROWS = 24, 2000


class HeadFit(NamedTuple):
    head: Head
    coupling: np.ndarray


class _Inputs(NamedTuple):
    """What the links see of a block of rows."""

    z: np.ndarray
    proba: np.ndarray
    expected: np.ndarray
    residuals: np.ndarray

    def shared(self) -> list[np.ndarray]:
        """Return the terms, the earlier residuals' sum and 1."""
        earlier = self.residuals.cumsum(axis=1) - self.residuals
        return [*terms(self.z, self.proba), earlier, np.ones_like(self.z)]

    def scattered(self) -> sparse.csr_array:
        parts = [sparse.csr_array(part) for part in (self.expected, self.residuals)]
        return sparse.hstack(parts, "csr", np.float32)


def held_out_folds(task: FoldTask) -> range:
    return range(min(task.n_folds, -(-_TUNING_CELLS * task.n_folds // task.Y.size)))


def fit_heads(
    z: np.ndarray,
    Y: np.ndarray,
    task: FoldTask,
    ancestors: sparse.csr_array | None,
    chained: bool,
    least_gain: float = 0.0,
) -> list[HeadFit]:
    """Return a fit without each of `held_out_folds`, then one on all rows. All is in chain order.

    The links learn `task.Y`, and later links see `Y`. A weaker penalty must lower the held-out
    loss by `least_gain` nats.
    """
    n_labels, floor, centre = task.n_labels, sparse_floor(z, Y, ancestors), z.mean(axis=0)

    def inputs(rows: slice) -> _Inputs:
        proba = marginals(z[rows], ancestors)
        expected = above(proba, floor)
        # An unknown label is as expected, and so tells later links nothing.
        residuals = np.where(Y[rows] == UNKNOWN, 0, Y[rows] - expected) * np.float32(chained)
        return _Inputs(z[rows], proba, expected, residuals)

    pooled, offset = _fit_shared(z, inputs, task)
    scattered = sparse.vstack([inputs(rows).scattered() for rows in row_blocks(*z.shape)], "csr")
    scattered.indices = scattered.indices.astype(np.int32, copy=False)
    n_fits = len(held_out_folds(task)) + 1
    weights = np.zeros((n_fits, 2 * n_labels + 2, n_labels), np.float32)

    def fit_group(first: int) -> None:
        links = slice(first, min(first + WIDTH, n_labels))
        width = links.stop - first
        dense = np.hstack([offset[:, links], z[:, links] - centre[links]]).astype(np.float32)
        n_features = 2 * width + n_labels
        ones, columns = np.ones(n_features), np.arange(n_features)
        design = Design(dense, scattered, ones, 0 * ones, columns, n_features)
        group = LaneGroup(design, task.Y, task.weight, first, chained=True)
        for fitted, table in zip(weights, _tuned(group, task, least_gain), strict=True):
            fitted[: len(table) - 2 * width - 1, links] = table[2 * width : -1, :width]
            fitted[-2, links], fitted[-1, links] = (
                table[width:].diagonal()[:width],
                table[-1, :width],
            )

    run_each(fit_group, range(0, n_labels, WIDTH)[::-1], task.n_threads)
    fits = []
    for fitted in weights:
        own, intercept = fitted[-2:].astype(np.float64)
        coupling = np.triu(fitted[n_labels:-2] + pooled[-2] * chained, 1)
        intercept += pooled[-1] - own * centre
        from_expected = fitted[:n_labels] - coupling
        head = Head(intercept, 1 + own, pooled[:N_TERMS], from_expected, floor, ancestors)
        fits.append(HeadFit(head, coupling))
    return fits


def sparse_floor(
    z: np.ndarray, Y: np.ndarray, ancestors: sparse.csr_array | None, spare: int = _SPARE_ENTRIES
) -> float:
    """Keep, on average, a few times as many probabilities in a row as it has labels."""
    kept = (spare + 2 * np.count_nonzero(Y == 1) / len(Y)) / Y.shape[1]
    sample = marginals(z[:: -(-len(Y) // _SAMPLED_ROWS)], ancestors)
    return min(float(np.quantile(sample, 1 - kept)), 0.5) if kept < 1 else 0.0


def _fit_shared(
    z: np.ndarray, inputs: Callable[[slice], _Inputs], task: FoldTask
) -> tuple[np.ndarray, np.ndarray]:
    """Return the weights that all links share, and the logits that they give."""
    cells, blocks = Cells.sample(task, z), row_blocks(*z.shape)
    sampled = [[cells.of(term, rows.start) for term in inputs(rows).shared()] for rows in blocks]
    features = np.vstack(list(map(np.column_stack, sampled)), dtype=np.float64)
    width = features.shape[1]
    lowest, closed = np.full(width, -np.inf), np.zeros(width, bool)
    pooled = fit_pooled(features, cells.of(z), cells, np.eye(width), lowest, closed).weights
    offset = z.copy()
    for rows in blocks:
        for weight, term in zip(pooled, inputs(rows).shared(), strict=True):
            offset[rows] += np.float32(weight) * term
    return pooled, offset


def _tuned(group: LaneGroup, task: FoldTask, least_gain: float) -> list[np.ndarray]:
    """Raise C while the held-out loss falls. Return the folds' weights, then those on all rows."""
    folds = [_Ridge(group, task.without(number)) for number in held_out_folds(task)]
    tests = [task.within(number) for number in held_out_folds(task)]
    posed = [group.pose(rows)[0] for rows in tests]
    best, lowest = (_GRID[0], [fold.weights for fold in folds]), np.inf
    last = np.inf
    for C in _GRID:
        loss = 0.0
        for fold, rows, test in zip(folds, tests, posed, strict=True):
            logits = new_table(len(test.chosen))
            multiply(test, fold.solve(C), logits)
            truth = task.Y[rows, group.links]
            loss += log_loss(logits[: len(rows), : group.n_links], truth, task.weight[rows])
        if not loss < last:
            break
        if (last := loss) < lowest - least_gain:
            best, lowest = (C, [fold.weights.copy() for fold in folds]), loss
    final = _Ridge(group, np.arange(len(task.Y)))
    final.weights[:] = np.mean(best[1], axis=0)
    return [*best[1], final.solve(best[0])]


class _Ridge:
    """The first columns are each lane's offset, held at weight 1, and then each lane's logit."""

    def __init__(self, group: LaneGroup, rows: np.ndarray) -> None:
        self._rows, self._problem = group.pose(rows)
        self.weights, width = group.start(self._problem), group.n_links
        own, mask = np.eye(width, WIDTH), self._problem.mask
        self.weights[-1], self.weights[:width] = 0, own
        mask[:width], mask[width : 2 * width] = 0, own * mask[-1]
        self._strength = np.ones((len(mask), 1))
        self._strength[:width], self._strength[width : 2 * width] = 0, _ON_OWN
        self._strength[2 * width : len(mask) - 1 - group.n_labels_seen] = _ON_EXPECTED
        self._strength[-1] = _ON_INTERCEPT

    def solve(self, C: float) -> np.ndarray:
        self._problem.penalty[:] = self._strength / C
        work = new_workspace(len(self._rows.chosen), len(self.weights))
        limits = _TOLERANCE, _MAX_STEPS, new_table(1), stop_flag()
        minimise(self._rows, self._problem, self.weights, work, *limits)
        return self.weights
