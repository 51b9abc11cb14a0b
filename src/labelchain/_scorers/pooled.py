"""One small logistic regression over the (row, label) cells, so that labels share their weights."""

from typing import NamedTuple

import numpy as np
from scipy import linalg, optimize
from scipy.special import expit

from labelchain._base.arrays import row_blocks
from labelchain._base.label_values import UNKNOWN
from labelchain._scorers.task import FoldTask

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
