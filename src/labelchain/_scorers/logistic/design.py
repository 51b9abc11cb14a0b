"""The one design matrix [X, Y] that all logistic links of a chain are trained on."""

from dataclasses import dataclass, field

import numpy as np
from scipy import sparse

from labelchain._base.errors import InputError
from labelchain._base.outliers import outlying_cells
from labelchain._base.types import Matrix, Sparse
from labelchain._scorers.logistic.axes import Axes, fit_axes

# A scattered entry costs as much as several dense ones.
_MOSTLY_ZERO = 0.15
_LARGEST_VALUE = 1e100
# Sparse columns with values past this size are made dense, as far as memory allows.
_LARGE_VALUE, _SPARE_CELLS = 100.0, 2**22
_CACHED_COLUMNS, _MOVED_LINKS = 2**13, 64


@dataclass(frozen=True)
class Design:
    """Features, then labels, as float32 columns of moderate size.

    The first columns are `dense`, on `axes`; the rest are `scattered`, less `centre` and divided
    by `scale`. `columns` says which column of X each one came from, before any turn. None of this
    changes the model: the intercept absorbs the centres, and the solver's penalty undoes the
    scales. `far` marks the rows with an outlying cell.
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
            self.axes.turn_back(weights[: self.dense.shape[1]])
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
    X: Matrix, labels: np.ndarray, weight: np.ndarray, order: np.ndarray, *, turn: bool = True
) -> Design:
    """Lay X and the labels side by side, with rows in `order`. No other copy of X is kept.

    Without `turn`, each column of the design is one column of X.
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
        dense, rest = (
            (X[:, large].toarray(), X[:, ~large]) if large.any() else (X[:, :0].toarray(), X)
        )
        columns = np.concatenate([used[large], used[~large]])
    else:
        dense, rest, columns = X, sparse.csr_array((len(X), 0)), np.arange(n_original)
    outliers = outlying_cells(dense, floor=1.0) if largest > _LARGE_VALUE else {}
    axes = fit_axes(dense, share, outliers, turn)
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
