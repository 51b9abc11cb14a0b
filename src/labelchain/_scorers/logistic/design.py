"""The one design matrix [X, Y] that all logistic links of a chain are trained on."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import linalg, sparse

from labelchain._base.errors import InputError
from labelchain._base.limits import MAX_WEIGHTS

# Past this many columns, finding principal axes costs more than it saves.
_MAX_ROTATED_COLUMNS = 2048
# A scattered entry costs as much as several dense ones.
_MOSTLY_ZERO = 0.15
_CHUNK_CELLS = 2**20
_LARGEST_VALUE = 1e100
TILE = 4


@dataclass(frozen=True)
class Design:
    """Features, then labels, as float32 columns of moderate size.

    The first columns are `dense` and the rest `scattered`; sparse X has no dense ones. A
    feature column holds `((X[:, used] - centre) @ axes) / scale`. None of this changes the model:
    the intercept absorbs the centre, rotation keeps the L2 penalty, and the solver's penalty
    undoes the scale.
    """

    dense: np.ndarray
    scattered: sparse.csr_array
    centre: np.ndarray
    axes: np.ndarray | None
    scale: np.ndarray
    used: np.ndarray

    @property
    def n_features(self) -> int:
        return len(self.scale)

    @property
    def n_labels(self) -> int:
        return self.dense.shape[1] + self.scattered.shape[1] - self.n_features

    def total_variance(self) -> float:
        """Return the sum of the features' variances in X's units, or 1 if none varies."""
        n_rows, width = self.scattered.shape
        columns, values = self.scattered.indices, self.scattered.data
        squares = np.einsum("ij,ij->j", self.dense, self.dense, dtype=np.float64)
        first = np.r_[self.dense.sum(axis=0, dtype=np.float64), np.bincount(columns, values, width)]
        second = np.r_[squares, np.bincount(columns, np.square(values), width)]
        variance = (second / n_rows - np.square(first / n_rows))[: self.n_features]
        total = float(variance @ np.square(self.scale))
        return total if total > 1e-20 else 1.0

    def row_ends(self, n_labels: int) -> np.ndarray:
        """Return where each scattered row ends, if only the first `n_labels` labels count."""
        if n_labels == self.n_labels:
            return self.scattered.indptr[1:]
        width = self.n_features - self.dense.shape[1] + n_labels
        before = np.concatenate([[0], np.cumsum(self.scattered.indices < width)])
        starts = self.scattered.indptr.astype(np.int64)
        return starts[:-1] + np.diff(before[starts])

    def in_original_units(self, weights: np.ndarray, intercept: np.ndarray) -> np.ndarray:
        """Convert feature weights back to X's columns, and correct `intercept` in place."""
        weights /= self.scale[:, None]
        if self.axes is not None:
            weights = self.axes @ weights
        intercept -= self.centre @ weights
        if self.used.all():
            return weights
        original = np.zeros((len(self.used), weights.shape[1]))
        original[self.used] = weights
        return original


def check_size(n_features: int, n_labels: int) -> None:
    """Refuse a model with too many weights."""
    if n_features * n_labels > MAX_WEIGHTS:
        raise InputError(
            f"{n_features:,} features times {n_labels:,} labels is past the limit of "
            f"{MAX_WEIGHTS:,} weights."
        )


def build_design(
    X: Any, labels: np.ndarray, weight: np.ndarray, order: np.ndarray, *, rotate: bool = True
) -> Design:
    """Lay X and the labels side by side, with rows in `order`. No other copy of X is kept."""
    values = X.data if sparse.issparse(X) else X
    if values.size and max(float(values.max()), -float(values.min())) > _LARGEST_VALUE:
        raise InputError(f"X has values beyond ±{_LARGEST_VALUE:g}; scale its columns first.")
    label_part = sparse.csr_array(labels[order], dtype=np.float32)
    share = weight / weight.sum()
    if sparse.issparse(X) or np.count_nonzero(X) < _MOSTLY_ZERO * X.size:
        return _sparse_design(X, label_part, share, order)
    return _dense_design(X, label_part, share, order, rotate)


def _dense_design(
    X: np.ndarray, label_part: sparse.csr_array, share: np.ndarray, order: np.ndarray, rotate: bool
) -> Design:
    """Turn X to its principal axes, where a diagonal preconditioner is nearly exact."""
    n_rows, n_columns = X.shape
    step = max(256, _CHUNK_CELLS // n_columns)
    chunks = [slice(start, start + step) for start in range(0, n_rows, step)]
    centre = np.sum([share[rows] @ X[rows] for rows in chunks], axis=0)
    root = np.sqrt(share)[:, None]
    spreads = ((X[rows] - centre) * root[rows] for rows in chunks)
    axes = None
    if rotate and n_columns <= min(_MAX_ROTATED_COLUMNS, 4 * n_rows):
        variance, axes = linalg.eigh(sum(part.T @ part for part in spreads), driver="evd")
        # Below this level an eigenvalue is rounding error, not the size of its column.
        variance = np.maximum(variance, 1e-16 * variance[-1])
    else:
        variance = sum(np.square(part).sum(axis=0) for part in spreads)
    scale = np.sqrt(np.maximum(variance, 1))
    dense = np.empty(X.shape, np.float32)
    for rows in chunks:
        centred = X[order[rows]] - centre
        dense[rows] = (centred if axes is None else centred @ axes) / scale
    return Design(dense, label_part, centre, axes, scale, np.ones(n_columns, bool))


def _sparse_design(
    X: Any, label_part: sparse.csr_array, share: np.ndarray, order: np.ndarray
) -> Design:
    features = sparse.csr_array(X, dtype=np.float64)[order]
    features.sum_duplicates()
    # Hashed features are mostly empty columns, which would each cost the solver a row.
    used = np.zeros(features.shape[1], bool)
    used[features.indices] = True
    features = features if used.all() else features[:, used]
    n_rows, n_columns = features.shape
    # Only a column with no zeros can be centred for free, and only such a column needs it.
    full = np.bincount(features.indices, minlength=n_columns) == n_rows
    centre = np.where(full, share[order] @ features, 0)
    features.data -= centre[features.indices]
    scale = np.ones(n_columns)
    np.maximum.at(scale, features.indices, np.abs(features.data))
    features.data /= scale[features.indices]
    scattered = sparse.hstack([features.astype(np.float32), label_part], format="csr")
    scattered.indices = scattered.indices.astype(np.int32, copy=False)
    return Design(np.empty((n_rows, 0), np.float32), scattered, centre, None, scale, used)
