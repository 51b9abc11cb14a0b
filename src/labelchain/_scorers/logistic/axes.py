"""New axes for dense columns, on which a diagonal preconditioner is nearly exact."""

from typing import NamedTuple

import numpy as np
from scipy import linalg

# Past this many columns, finding principal axes costs more than it saves.
_MAX_TURNED_COLUMNS = 2048
_CHUNK_CELLS = 2**20
# Past this variance, the rounding of plain principal axes starts to swamp small columns.
_HUGE_VARIANCE = 1e8
# The squares of a design's cells must fit float32.
_LARGEST_CELL = 1e15
# Turning would smear a cell this many spreads out over all the columns.
_TOO_FAR_TO_TURN = 1e4


class Axes(NamedTuple):
    """A design column is X - centre, with the `turned` ones times `directions`, over `scale`.

    `directions` is orthogonal, so it keeps the L2 penalty.
    """

    centre: np.ndarray
    turned: np.ndarray | slice
    directions: np.ndarray
    scale: np.ndarray

    def apply(self, X: np.ndarray, order: np.ndarray) -> np.ndarray:
        dense = np.empty(X.shape, np.float32)
        for rows in _chunks(X):
            centred = X[order[rows]] - self.centre
            centred[:, self.turned] = centred[:, self.turned] @ self.directions
            dense[rows] = centred / self.scale
        return dense

    def turn_back(self, weights: np.ndarray) -> None:
        weights[self.turned] = self.directions @ weights[self.turned]


def fit_axes(X: np.ndarray, share: np.ndarray, outliers: dict[int, np.ndarray], turn: bool) -> Axes:
    """Find the principal axes of the ordinary cells. `share` is each row's weight, summing to 1."""
    n_rows, n_columns = X.shape
    centre = np.sum([share[rows] @ X[rows] for rows in _chunks(X)], axis=0)
    scale, is_turned = np.ones(n_columns), np.full(n_columns, turn)
    is_ordinary = np.ones(n_rows, bool)
    for column, rows in outliers.items():
        ordinary = np.delete(X[:, column], rows).astype(np.float64)
        centre[column], spread = ordinary.mean(), max(ordinary.std(), 1)
        reach = np.abs(X[rows, column] - centre[column]).max()
        scale[column] = max(spread, reach / _LARGEST_CELL)
        is_turned[column] &= reach < _TOO_FAR_TO_TURN * spread
        is_ordinary[rows] &= not is_turned[column]
    root = np.sqrt(share * is_ordinary if is_ordinary.mean() > 0.5 else share)[:, None]
    most = min(_MAX_TURNED_COLUMNS, 4 * n_rows)
    if not is_turned.all() or n_columns > most:
        variance = sum(np.square((X[r] - centre) * root[r]).sum(axis=0) for r in _chunks(X))
        plain = np.isin(np.arange(n_columns), list(outliers), invert=True)
        scale[plain] = np.sqrt(np.maximum(variance, 1))[plain]
        if is_turned.sum() > most:
            # Only columns too large for the penalty to steady are worth it then.
            is_turned &= scale > max(100, np.sort(scale)[-most // 8])
    turned = slice(None) if is_turned.all() else np.flatnonzero(is_turned)
    if not is_turned.any():
        return Axes(centre, turned, np.empty((0, 0)), scale)
    spreads = ((X[rows] - centre)[:, turned] * root[rows] for rows in _chunks(X))
    variance, directions = _principal_axes(np.asarray(sum(part.T @ part for part in spreads)))
    scale[turned] = np.sqrt(np.maximum(variance, 1))
    return Axes(centre, turned, directions, scale)


def _principal_axes(covariance: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    if covariance.diagonal().max() < _HUGE_VARIANCE:
        return linalg.eigh(covariance, driver="evd")
    # Jacobi's method keeps small singular values accurate, however the columns are scaled. It
    # needs a square root of the covariance, which the correlations give without loss.
    size = np.sqrt(covariance.diagonal() + 1)
    values, vectors = linalg.eigh(covariance / size / size[:, None], driver="evd")
    root = np.sqrt(np.maximum(values, 1e-15))[:, None] * vectors.T * size
    singular, _, directions, work, _, _ = linalg.lapack.dgejsv(root, joba=0, jobu=3, jobv=0)
    return np.square(singular * work[0] / work[1]), directions


def _chunks(X: np.ndarray) -> list[slice]:
    step = max(256, _CHUNK_CELLS // max(X.shape[1], 1))
    return [slice(start, start + step) for start in range(0, len(X), step)]
