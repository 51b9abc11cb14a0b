"""The one design matrix [X, Y] that all logistic links of a chain are trained on."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from scipy import linalg, sparse

from labelchain._util.arrays import Matrix, Sparse, outlying_cells
from labelchain._util.errors import InputError

# X is kept sparse below this share of nonzero cells: a sparse entry costs several dense ones.
_MOSTLY_ZERO = 0.15
_LARGEST_VALUE = 1e100
# Sparse columns with values past this size are made dense, as far as memory allows.
_LARGE_VALUE, _SPARE_CELLS = 100.0, 2**22
_CACHED_COLUMNS, _MOVED_LINKS = 2**13, 64
# Past this many columns, finding principal axes costs more than it saves.
_MAX_ROTATED_COLUMNS = 2048
_CHUNK_CELLS = 2**20
# Past this variance, the rounding of plain principal axes starts to swamp small columns.
_HUGE_VARIANCE = 1e8
# The squares of a design's cells must fit float32.
_LARGEST_CELL = 1e15
# Rotating would smear a cell this many spreads out over all the columns.
_TOO_FAR_TO_ROTATE = 1e4


class Axes(NamedTuple):
    """A design column is X - centre, with the `rotated` ones times `directions`, over `scale`.

    `directions` is orthogonal, so it keeps the L2 penalty.
    """

    centre: np.ndarray
    rotated: np.ndarray | slice
    directions: np.ndarray
    scale: np.ndarray

    def apply(self, X: np.ndarray, order: np.ndarray) -> np.ndarray:
        dense = np.empty(X.shape, np.float32)
        for rows in _chunks(X):
            centred = X[order[rows]] - self.centre
            centred[:, self.rotated] = centred[:, self.rotated] @ self.directions
            dense[rows] = centred / self.scale
        return dense

    def rotate_back(self, weights: np.ndarray) -> None:
        weights[self.rotated] = self.directions @ weights[self.rotated]


@dataclass(frozen=True)
class Design:
    """Features, then labels, as float32 columns of moderate size.

    The first columns are `dense`, on `axes`; the rest are sparse (`scattered`), less `centre` and
    divided by `scale`. `columns` says which column of X each one came from, before any rotation.
    None of this changes the model: the intercept absorbs the centres, and the solver's penalty
    undoes the scales. `far` marks the rows with an outlying cell.
    """

    dense: np.ndarray
    scattered: sparse.csr_array
    scale: np.ndarray
    centre: np.ndarray
    columns: np.ndarray
    n_original: int
    axes: Axes | None = None
    far: np.ndarray = field(default_factory=lambda: np.zeros(0, np.intp))

    @classmethod
    def as_given(cls, dense: np.ndarray) -> "Design":
        """Take dense columns that are already of moderate size, and hardly correlated."""
        n_rows, width = dense.shape
        nothing = sparse.csr_array((n_rows, 1), dtype=np.float32)
        nothing.indices = nothing.indices.astype(np.int32)
        dense = np.ascontiguousarray(dense, np.float32)
        return cls(dense, nothing, np.ones(width), np.zeros(width), np.arange(width), width)

    @property
    def n_features(self) -> int:
        return len(self.scale)

    def row_ends(self, n_labels: int) -> np.ndarray:
        """Return where each scattered row ends, if only the first `n_labels` labels count."""
        width = self.n_features - self.dense.shape[1] + n_labels
        starts = self.scattered.indptr.astype(np.int64)
        if width >= self.scattered.shape[1]:
            return starts[1:]
        before = np.concatenate([[0], np.cumsum(self.scattered.indices < width)])
        return starts[:-1] + np.diff(before[starts])

    def in_original_units(self, weights: np.ndarray, intercept: np.ndarray) -> np.ndarray:
        """Convert feature weights back to X's columns, and correct `intercept` in place."""
        weights /= self.scale[:, None]
        if self.axes is not None:
            self.axes.rotate_back(weights[: self.dense.shape[1]])
        intercept -= self.centre.astype(weights.dtype) @ weights
        is_whole = len(self.columns) == self.n_original
        shape = self.n_original, weights.shape[1]
        original = weights if is_whole else np.zeros(shape, weights.dtype)
        # A few links at a time, since a copy of all can be most of the memory.
        for first in range(0, shape[1], _MOVED_LINKS):
            links = slice(first, first + _MOVED_LINKS)
            original[self.columns, links] = weights[:, links].copy()
        return original


def build_design(
    X: Matrix, labels: np.ndarray, weight: np.ndarray, order: np.ndarray, *, rotate: bool = True
) -> Design:
    """Lay X and the labels side by side, with rows in `order`. No other copy of X is kept.

    Without `rotate`, each column of the design is one column of X.
    """
    values = X if isinstance(X, np.ndarray) else X.data
    largest = max(float(values.max()), -float(values.min())) if values.size else 0.0
    if largest > _LARGEST_VALUE:
        raise InputError(f"X has values beyond ±{_LARGEST_VALUE:g}; scale its columns first.")
    label_part = _as_csr(labels[order], np.float32)
    share, n_original = weight / weight.sum(), X.shape[1]
    if sparse.issparse(X) or np.count_nonzero(X) < _MOSTLY_ZERO * X.size:
        X, used = _used_columns(X)
        large = _large_columns(X) if largest > _LARGE_VALUE else np.zeros(len(used), bool)
        dense = X[:, large].toarray()
        rest = X[:, ~large] if large.any() else X
        columns = np.concatenate([used[large], used[~large]])
    else:
        dense, rest, columns = X, sparse.csr_array((len(X), 0)), np.arange(n_original)
    outliers = outlying_cells(dense, floor=1.0) if largest > _LARGE_VALUE else {}
    axes = _fit_axes(dense, share, outliers, rotate)
    rest, centre, scale = _scattered(rest[order], share[order])
    scattered = sparse.hstack([rest, label_part], format="csr", dtype=np.float32)
    scattered.indices = scattered.indices.astype(np.int32, copy=False)
    far = np.zeros(len(order), bool)
    for rows in outliers.values():
        far[rows] = True
    return Design(
        axes.apply(dense, order),
        scattered,
        np.concatenate([axes.scale, scale]),
        np.concatenate([axes.centre, centre]),
        columns,
        n_original,
        axes,
        np.flatnonzero(far[order]),
    )


def _as_csr(X: Matrix, dtype: type[np.floating]) -> sparse.csr_array:
    """From a dense X, this is a few times faster than scipy's way through coordinates."""
    if not isinstance(X, np.ndarray):
        return sparse.csr_array(X, dtype=dtype)
    places, (n_rows, width) = np.flatnonzero(X != 0), X.shape
    index = np.int32 if X.size < 2**31 else np.int64
    starts = np.searchsorted(places, np.arange(n_rows + 1) * width).astype(index)
    columns = places.astype(index) % width
    return sparse.csr_array((X.flat[places], columns, starts), X.shape, dtype)


def _used_columns(X: Matrix) -> tuple[sparse.csr_array, np.ndarray]:
    """Hashed features are mostly empty columns, which would each cost the solver a row.

    Of many columns, the commonest go first, so that their weights stay in the processor's cache.
    """
    X = _as_csr(X, np.float64)
    if not X.has_canonical_format:
        X = X.copy()
        X.sum_duplicates()
    counts = np.bincount(X.indices, minlength=X.shape[1])
    used = np.flatnonzero(counts)
    if len(used) > _CACHED_COLUMNS:
        used = used[np.argsort(-counts[used], kind="stable")]
    elif len(used) == X.shape[1]:
        return X, used
    places = np.empty(X.shape[1], X.indices.dtype)
    places[used] = np.arange(len(used))
    X = sparse.csr_array((X.data.copy(), places[X.indices], X.indptr), (X.shape[0], len(used)))
    X.sort_indices()
    return X, used


def _sizes(X: sparse.csr_array) -> np.ndarray:
    sizes, large = np.ones(X.shape[1]), (X.data > 1) | (X.data < -1)
    np.maximum.at(sizes, X.indices[large], np.abs(X.data[large]))
    return sizes


def _large_columns(X: sparse.csr_array) -> np.ndarray:
    """Mark the columns whose penalty is too weak to keep them well conditioned."""
    sizes, large = _sizes(X), np.zeros(X.shape[1], bool)
    affordable = max(X.nnz, _SPARE_CELLS) // X.shape[0]
    large[np.argsort(-sizes, kind="stable")[: min(affordable, 256)]] = True
    return large & (sizes > _LARGE_VALUE)


def _scattered(X: Sparse, share: np.ndarray) -> tuple[Sparse, np.ndarray, np.ndarray]:
    # Only a column with no zeros can be centred for free, and only such a column needs it.
    full = np.bincount(X.indices, minlength=X.shape[1]) == X.shape[0]
    centre = np.where(full, share @ X, 0)
    if full.any():
        X.data -= centre[X.indices]
    if ((scale := _sizes(X)) > 1).any():
        X.data /= scale[X.indices]
    return X.astype(np.float32), centre, scale


def _fit_axes(
    X: np.ndarray, share: np.ndarray, outliers: dict[int, np.ndarray], rotate: bool
) -> Axes:
    """Find the principal axes, on which the solver's diagonal preconditioner is nearly exact.

    Outlying cells are left out. `share` is each row's weight, summing to 1.
    """
    n_rows, n_columns = X.shape
    centre = np.sum([share[rows] @ X[rows] for rows in _chunks(X)], axis=0)
    scale, is_rotated = np.ones(n_columns), np.full(n_columns, rotate)
    is_ordinary = np.ones(n_rows, bool)
    for column, rows in outliers.items():
        ordinary = np.delete(X[:, column], rows).astype(np.float64)
        centre[column], spread = ordinary.mean(), max(ordinary.std(), 1)
        reach = np.abs(X[rows, column] - centre[column]).max()
        scale[column] = max(spread, reach / _LARGEST_CELL)
        is_rotated[column] &= reach < _TOO_FAR_TO_ROTATE * spread
        is_ordinary[rows] &= not is_rotated[column]
    root = np.sqrt(share * is_ordinary if is_ordinary.mean() > 0.5 else share)[:, None]
    most = min(_MAX_ROTATED_COLUMNS, 4 * n_rows)
    if not is_rotated.all() or n_columns > most:
        variance = sum(np.square((X[r] - centre) * root[r]).sum(axis=0) for r in _chunks(X))
        plain = np.isin(np.arange(n_columns), list(outliers), invert=True)
        scale[plain] = np.sqrt(np.maximum(variance, 1))[plain]
        if is_rotated.sum() > most:
            # Only columns too large for the penalty to steady are worth it then.
            is_rotated &= scale > max(100, np.sort(scale)[-most // 8])
    rotated = slice(None) if is_rotated.all() else np.flatnonzero(is_rotated)
    if not is_rotated.any():
        return Axes(centre, rotated, np.empty((0, 0)), scale)
    spreads = ((X[rows] - centre)[:, rotated] * root[rows] for rows in _chunks(X))
    variance, directions = _principal_axes(np.asarray(sum(part.T @ part for part in spreads)))
    scale[rotated] = np.sqrt(np.maximum(variance, 1))
    return Axes(centre, rotated, directions, scale)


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
