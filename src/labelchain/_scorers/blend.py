"""Blending the scorers' out-of-fold lifts into one logit a label, and dropping idle scorers."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import linalg

from labelchain._base.arrays import row_blocks
from labelchain._scorers.pooled import Cells, fit_pooled
from labelchain._scorers.task import FoldTask, Trained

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
