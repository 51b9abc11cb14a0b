"""Blending the scorers' held-out logits into one logit a label, and dropping useless scorers.

The blend is one small logistic regression whose examples are the (row, label) cells of Y. So
labels share their weights, and a rare label borrows from the common ones.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import linalg, optimize
from scipy.special import expit

from labelchain._auto.task import FoldTask, Trained
from labelchain._labels.values import UNKNOWN
from labelchain._util.arrays import row_blocks

# Ridge penalties: on a weight, and on its distance from that scorer's weight for other labels.
_RIDGE, _POOLING = 1.0, 10.0
# A scorer stays if the loss would rise by this share without it.
_LEAST_RISE = 2e-4
# A cell is one label of one row. With more known cells than this, the weights are fitted to a
# sample of about this many.
_MOST_CELLS = 200_000
# Newton's method stops after so many steps, or when one would lower the loss by less than this.
_MAX_STEPS, _LEAST_GAIN = 50, 1e-3


class Blend(NamedTuple):
    """A label's logit is its `intercept`, plus the centred logits times `weights`.

    `weights` is (scorers, labels). The intercept is a constant, plus `base_weight` times the
    label's base logit.
    """

    weights: np.ndarray
    intercept: np.ndarray
    base_weight: np.ndarray

    def logits(self, trained: Sequence[Trained]) -> np.ndarray:
        """Return the logits of the held-out rows."""
        logits = np.tile(self.intercept.astype(np.float32), (len(trained[0].centred), 1))
        for one, weights in zip(trained, self.weights.astype(np.float32), strict=True):
            labels = slice(None) if one.covers is None else one.covers
            for rows in row_blocks(*logits.shape):
                logits[rows, labels] += one.centred[rows] * weights[labels]
        return logits

    def split_shifts(self, task: FoldTask) -> np.ndarray:
        """Return what to add to each split's logits, to base them on its training rows alone.

        The intercept comes from the label's rate in all rows, the held-out ones too. For a rare
        label that gives away part of the answer, so held-out answers would be right too often.
        """
        shifts = task.base_logits - task.base_logits.mean(axis=0)
        return (self.base_weight * shifts).astype(np.float32)

    def shares(self, trained: Sequence[Trained]) -> np.ndarray:
        """Return each scorer's share in how much the logits vary from row to row."""
        pairs = zip(self.weights, trained, strict=True)
        spreads = np.array([own[one.covered] @ one.centred.std(axis=0) for own, one in pairs])
        return spreads / (spreads.sum() or 1)


def fit_blend(trained: Sequence[Trained], task: FoldTask) -> Blend:
    """Fit the scorers' weights to their held-out logits.

    No weight may be negative. A scorer that is reliably wrong on held-out rows only shows how the
    rows were split, which says nothing about new rows.
    """
    base, memberships = task.base_logits.mean(axis=0), _memberships(trained, task)
    n_scorers, n_groups = len(trained), memberships.shape[1]
    even = Blend(np.full((n_scorers, task.n_labels), 1 / n_scorers), base, np.ones_like(base))
    cells = CellSample.draw(task, even.logits(trained))
    # The regression's inputs are each scorer's centred logit, a constant, and the label's base
    # logit. Each input gets one weight for each group of labels (see `_memberships`).
    terms = [
        *(one.at(cells.rows, cells.labels) for one in trained),
        np.ones(len(cells.rows)),
        base[cells.labels],
    ]
    features = np.hstack([term[:, None] * memberships[cells.labels] for term in terms])
    term_of = np.arange(len(terms)).repeat(n_groups)
    block = _RIDGE / n_groups * np.eye(n_groups) + _POOLING * (np.eye(n_groups) - 1 / n_groups)
    penalty = linalg.block_diag(*[block] * len(terms))
    lowest = np.where(term_of < n_scorers, 0, -np.inf)
    fit = fit_pooled(features, base[cells.labels], cells, penalty, lowest)
    dropped = _useless_weights(fit, term_of, lowest, n_scorers)
    if dropped.any():
        fit = fit_pooled(features, base[cells.labels], cells, penalty, lowest, dropped)
    *weights, shift, scale = fit.weights.reshape(len(terms), n_groups) @ memberships.T
    return Blend(np.maximum(weights, 0), base + shift + scale * base, 1 + scale)


def _useless_weights(
    fit: "PooledFit", term_of: np.ndarray, lowest: np.ndarray, n_scorers: int
) -> np.ndarray:
    """Drop the least useful scorer while that costs little, and mark the weights of those."""
    kept, dropped, risen = list(range(n_scorers)), np.zeros(len(term_of), bool), 0.0
    while len(kept) > 1:
        rise, weakest = min((fit.best_step(lowest, dropped | (term_of == s))[1], s) for s in kept)
        if rise - risen > _LEAST_RISE * fit.loss:
            break
        kept.remove(weakest)
        dropped, risen = dropped | (term_of == weakest), rise
    return dropped


def _memberships(trained: Sequence[Trained], task: FoldTask) -> np.ndarray:
    """Return how much each label belongs to each group of labels that share their weights.

    Labels that equally many scorers cover go together. If they differ much in frequency, they get
    two groups, for the rarest and for the commonest, and each label lies between the two.
    """
    n_covering = np.sum([one.covered for one in trained], axis=0)
    size, groups = np.log1p(task.minority_counts), []
    for among in n_covering == np.unique(n_covering)[::-1, None]:
        low, high = size[among].min(), size[among].max()
        commonness = (size - low) / max(high - low, 1)
        groups += [among * (1 - commonness), among * commonness] if high - low > 1 else [among]
    return np.column_stack(groups).astype(np.float64)


# The regression itself. The head and the scores learner use it too.


class CellSample(NamedTuple):
    """A sample of the held-out rows' known cells, weighted so that it stands for all of them.

    `rows` are positions among the held-out rows, and not in the whole of Y.
    """

    rows: np.ndarray
    labels: np.ndarray
    truth: np.ndarray
    weight: np.ndarray

    @classmethod
    def draw(cls, task: FoldTask, guess: np.ndarray) -> "CellSample":
        """Take all the cells if they are few; otherwise favour those that `guess` gets wrong."""
        Y, weight = task.Y[task.held_out_rows], task.weight[task.held_out_rows]
        chance = ((Y != UNKNOWN) & task.is_testable).astype(np.float32)
        blocks, rng = row_blocks(*chance.shape), np.random.default_rng(task.seed)
        if np.count_nonzero(chance) > _MOST_CELLS:
            for rows in blocks:
                chance[rows] *= np.sqrt(np.abs(Y[rows] - expit(guess[rows])) + 1e-4)
            chance *= _MOST_CELLS / chance.sum(dtype=float)
        drawn = [rng.random(chance[rows].shape, np.float32) < chance[rows] for rows in blocks]
        places, labels = np.nonzero(np.vstack(drawn))
        weight = weight[places] / np.minimum(chance[places, labels], 1)
        return cls(places, labels, Y[places, labels], weight)

    def of(self, values: np.ndarray, first_row: int = 0) -> np.ndarray:
        """Return the values of those cells that lie in a block of rows."""
        own = slice(*np.searchsorted(self.rows, [first_row, first_row + len(values)]))
        return values[self.rows[own] - first_row, self.labels[own]]


class PooledFit(NamedTuple):
    """The weights, the penalised loss there, and its Hessian and gradient."""

    weights: np.ndarray
    loss: float
    hessian: np.ndarray
    gradient: np.ndarray

    def best_step(
        self, lowest: np.ndarray | float, dropped: np.ndarray
    ) -> tuple[np.ndarray, float]:
        """Return the Newton step that zeroes the `dropped` weights, and its change in the loss."""
        step, free = np.where(dropped, -self.weights, 0), ~dropped
        root = linalg.cholesky(self.hessian[np.ix_(free, free)])
        gradient = (self.gradient + self.hessian @ step)[free]
        wanted = -linalg.solve_triangular(root, gradient, trans="T")
        bounds = (lowest - self.weights)[free], np.inf
        step[free] = optimize.lsq_linear(root, wanted, bounds, method="bvls").x
        return step, float(step @ (self.gradient + self.hessian @ step / 2))


def fit_pooled(
    features: np.ndarray,
    offset: np.ndarray,
    cells: CellSample,
    penalty: np.ndarray,
    lowest: np.ndarray | float = -np.inf,
    dropped: np.ndarray | None = None,
) -> PooledFit:
    """Minimise the log loss plus w'·penalty·w / 2, with w at least `lowest`, and 0 if `dropped`."""

    def at(weights: np.ndarray) -> PooledFit:
        logits = offset + features @ weights
        proba = expit(logits)
        loss = cells.weight @ np.logaddexp(0, np.where(cells.truth, -logits, logits))
        scaled = features * np.sqrt(cells.weight * proba * (1 - proba))[:, None]
        gradient = (cells.weight * (proba - cells.truth)) @ features + penalty @ weights
        loss += weights @ penalty @ weights / 2
        return PooledFit(weights, float(loss), scaled.T @ scaled + penalty, gradient)

    dropped = np.zeros(len(penalty), bool) if dropped is None else dropped
    fit = at(np.zeros(len(penalty)))
    for _ in range(_MAX_STEPS):
        step, rise = fit.best_step(lowest, dropped)
        if -rise < _LEAST_GAIN + 1e-6 * fit.loss:
            break
        while (moved := at(fit.weights + step)).loss > fit.loss and np.abs(step).max() > 1e-9:
            step /= 2
        fit = moved
    return fit
