"""Blending the scorers' out-of-fold answers into one logit a label, and dropping idle scorers."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import linalg, optimize
from scipy.special import expit

from labelchain._auto.task import FoldTask, Trained
from labelchain._labels.values import UNKNOWN
from labelchain._util.arrays import row_blocks

# One small logistic regression over the (row, label) cells, so that labels share their weights.

_MOST_CELLS = 200_000
_MAX_STEPS, _LEAST_GAIN = 50, 1e-3


class Cells(NamedTuple):
    """Known cells of Y. Their weights make them stand for all the known cells."""

    rows: np.ndarray
    labels: np.ndarray
    truth: np.ndarray
    weight: np.ndarray

    @classmethod
    def sample(cls, task: FoldTask, guess: np.ndarray) -> "Cells":
        """Take all the cells if they are few; otherwise favour those that `guess` gets wrong."""
        chance = ((task.Y != UNKNOWN) & task.is_testable).astype(np.float32)
        blocks, rng = row_blocks(*chance.shape), np.random.default_rng(task.seed)
        if np.count_nonzero(chance) > _MOST_CELLS:
            for rows in blocks:
                chance[rows] *= np.sqrt(np.abs(task.Y[rows] - expit(guess[rows])) + 1e-4)
            chance *= _MOST_CELLS / chance.sum(dtype=float)
        drawn = [rng.random(chance[rows].shape, np.float32) < chance[rows] for rows in blocks]
        places, labels = np.nonzero(np.vstack(drawn))
        weight = task.weight[places] / np.minimum(chance[places, labels], 1)
        return cls(places, labels, task.Y[places, labels], weight)

    def of(self, values: np.ndarray, first_row: int = 0) -> np.ndarray:
        """Return the values of those cells that lie in a block of rows."""
        own = slice(*np.searchsorted(self.rows, [first_row, first_row + len(values)]))
        return values[self.rows[own] - first_row, self.labels[own]]


class Pooled(NamedTuple):
    """The weights, the penalised loss there, and its Hessian and gradient."""

    weights: np.ndarray
    loss: float
    hessian: np.ndarray
    gradient: np.ndarray

    def best_step(self, lowest: np.ndarray, closed: np.ndarray) -> tuple[np.ndarray, float]:
        """Return the Newton step that sets the `closed` weights to 0, and the rise it predicts."""
        step, free = np.where(closed, -self.weights, 0), ~closed
        root = linalg.cholesky(self.hessian[np.ix_(free, free)])
        pull = (self.gradient + self.hessian @ step)[free]
        wanted = -linalg.solve_triangular(root, pull, trans="T")
        bounds = (lowest - self.weights)[free], np.inf
        step[free] = optimize.lsq_linear(root, wanted, bounds, method="bvls").x
        return step, float(step @ (self.gradient + self.hessian @ step / 2))


def fit_pooled(
    features: np.ndarray,
    offset: np.ndarray,
    cells: Cells,
    penalty: np.ndarray,
    lowest: np.ndarray,
    closed: np.ndarray,
) -> Pooled:
    """Minimise the log loss plus w'·penalty·w / 2, with w at least `lowest`, and 0 if `closed`."""

    def at(weights: np.ndarray) -> Pooled:
        logits = offset + features @ weights
        proba = expit(logits)
        loss = cells.weight @ np.logaddexp(0, np.where(cells.truth, -logits, logits))
        scaled = features * np.sqrt(cells.weight * proba * (1 - proba))[:, None]
        gradient = (cells.weight * (proba - cells.truth)) @ features + penalty @ weights
        loss += weights @ penalty @ weights / 2
        return Pooled(weights, float(loss), scaled.T @ scaled + penalty, gradient)

    fit = at(np.zeros(features.shape[1]))
    for _ in range(_MAX_STEPS):
        step, rise = fit.best_step(lowest, closed)
        if -rise < _LEAST_GAIN + 1e-6 * fit.loss:
            break
        while (trial := at(fit.weights + step)).loss > fit.loss and np.abs(step).max() > 1e-9:
            step /= 2
        fit = trial
    return fit


# Blending the scorers' out-of-fold lifts into one logit a label, and dropping idle scorers.

# Ridge penalties: on a weight, and on its distance from that scorer's weight for other labels.
_RIDGE, _POOLING = 1.0, 10.0
# A scorer stays if the loss would rise by this share without it.
_LEAST_RISE = 2e-4


class Blend(NamedTuple):
    """A label's logit is its `intercept`, plus each scorer's lift times `weights` (scorers, m).

    The intercept holds the label's base logit `base_weight` times.
    """

    weights: np.ndarray
    intercept: np.ndarray
    base_weight: np.ndarray

    def fold_shifts(self, task: FoldTask) -> np.ndarray:
        """Return what takes each fold's own rows out of the base logits, (folds, labels).

        One row is much of a rare label's rate, so with it a held-out answer is right too often.
        """
        return (self.base_weight * (task.bases - task.bases.mean(axis=0))).astype(np.float32)

    def logits(self, trained: Sequence[Trained]) -> np.ndarray:
        logits = np.tile(self.intercept.astype(np.float32), (len(trained[0].lifts), 1))
        for one, weights in zip(trained, self.weights.astype(np.float32), strict=True):
            labels = slice(None) if one.covers is None else one.covers
            for rows in row_blocks(*logits.shape):
                logits[rows, labels] += one.lifts[rows] * weights[labels]
        return logits


def fit_blend(trained: Sequence[Trained], task: FoldTask) -> Blend:
    """No weight is negative: a scorer that is worse than chance out of fold has only leaked."""
    base, anchors = task.bases.mean(axis=0), _anchors(trained, task)
    n_scorers, n_anchors = len(trained), anchors.shape[1]
    even = Blend(np.full((n_scorers, task.n_labels), 1 / n_scorers), base, np.ones_like(base))
    cells = Cells.sample(task, even.logits(trained))
    # The last two terms shift and stretch the base logits.
    terms = [
        *(one.at(cells.rows, cells.labels) for one in trained),
        np.ones(len(cells.rows)),
        base[cells.labels],
    ]
    features = np.hstack([term[:, None] * anchors[cells.labels] for term in terms])
    term_of = np.arange(len(terms)).repeat(n_anchors)
    block = _RIDGE / n_anchors * np.eye(n_anchors) + _POOLING * (np.eye(n_anchors) - 1 / n_anchors)
    penalty = linalg.block_diag(*[block] * len(terms))
    lowest, closed = np.where(term_of < n_scorers, 0, -np.inf), np.zeros(len(term_of), bool)
    fit = fit_pooled(features, base[cells.labels], cells, penalty, lowest, closed)
    kept, risen = list(range(n_scorers)), 0.0
    while len(kept) > 1:
        rise, idlest = min((fit.best_step(lowest, closed | (term_of == s))[1], s) for s in kept)
        if rise - risen > _LEAST_RISE * fit.loss:
            break
        kept.remove(idlest)
        closed, risen = closed | (term_of == idlest), rise
    if closed.any():
        fit = fit_pooled(features, base[cells.labels], cells, penalty, lowest, closed)
    by_label = fit.weights.reshape(len(terms), n_anchors) @ anchors.T
    intercept = base + by_label[-2] + by_label[-1] * base
    return Blend(np.maximum(by_label[:-2], 0), intercept, 1 + by_label[-1])


def pulls(blend: Blend, trained: Sequence[Trained]) -> np.ndarray:
    """Return each scorer's share in how far the logits move."""
    pairs = zip(blend.weights, trained, strict=True)
    moves = np.array([weights[one.covered] @ one.lifts.std(axis=0) for weights, one in pairs])
    return moves / (moves.sum() or 1)


def _anchors(trained: Sequence[Trained], task: FoldTask) -> np.ndarray:
    """Return each label's shares in a few sets of weights: for rare labels and for common ones.

    Labels that are left out by more scorers have their own sets.
    """
    n_covering = np.sum([one.covered for one in trained], axis=0)
    size, shares = np.log1p(task.positives), []
    for among in n_covering == np.unique(n_covering)[::-1, None]:
        low, high = size[among].min(), size[among].max()
        commonness = (size - low) / max(high - low, 1)
        shares += [among * (1 - commonness), among * commonness] if high - low > 1 else [among]
    return np.column_stack(shares).astype(np.float64)
