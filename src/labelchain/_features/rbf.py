"""Nyström features (Williams and Seeger, 2001), which give linear models an RBF kernel's reach."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from scipy import linalg, sparse
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.kernel_approximation import Nystroem
from sklearn.metrics.pairwise import euclidean_distances
from sklearn.preprocessing import StandardScaler
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted, validate_data

from labelchain._util.arrays import Matrix, RandomState, TableLike, refuse_dicts
from labelchain._util.errors import InputError, check_count
from labelchain._util.parallel import count_threads, run_each, single_threaded_blas
from labelchain._util.seeds import fixed_seed
from labelchain._util.stored import check_shapes, damaged, stored_as

_BLOCK_ROWS = 256
_ROWS_A_LANDMARK = 3
# Rows that are nearer than this share of the mean squared distance are copies of each other.
_NEARLY_EQUAL = 0.01
# gamma is chosen on this many rows, each value at the best of these penalties.
_TUNING_ROWS = 1000
_RIDGES = (0.001, 0.01, 0.03, 0.1, 0.3, 1, 3, 10)


@stored_as("landmarks")
@dataclass(frozen=True, eq=False)
class Landmarks:
    """Points to compare rows with. Two rows are as alike as exp(-gamma * their distance²)."""

    rows: np.ndarray | sparse.csr_array
    gamma: float

    def __post_init__(self) -> None:
        values = self.rows.data if sparse.issparse(self.rows) else self.rows
        if self.rows.ndim != 2 or not np.isfinite(values).all() or not 0 < self.gamma < 1e9:
            raise damaged("landmarks")

    @cached_property
    def _terms(self) -> tuple[Matrix, np.ndarray]:
        """The landmarks' parts of gamma |x - row|² = gamma (|x|² - 2 x·row + |row|²)."""
        rows = self.rows.astype(np.float64, copy=False)
        slopes = (2 * self.gamma) * rows.T
        offsets = self.gamma * squared_lengths(rows)
        return (slopes if isinstance(slopes, np.ndarray) else slopes.tocsr()), offsets

    def likeness(self, X: Matrix) -> np.ndarray:
        if X.shape[1] != self.rows.shape[1]:
            raise InputError(f"The landmarks have {self.rows.shape[1]} columns, not {X.shape[1]}.")
        slopes, offsets = self._terms
        exponents = X @ slopes
        exponents = exponents if isinstance(exponents, np.ndarray) else exponents.toarray()
        exponents -= offsets
        exponents -= self.gamma * squared_lengths(X)[:, None]
        return np.exp(exponents, out=exponents)

    def features(self, X: Matrix, whitening: np.ndarray, n_threads: int) -> np.ndarray:
        """Return the likeness times `whitening`, in its precision, a block of rows at a time."""
        features = np.empty((X.shape[0], whitening.shape[1]), whitening.dtype)

        def fill(start: int) -> None:
            block = slice(start, start + _BLOCK_ROWS)
            features[block] = self.likeness(X[block]).astype(features.dtype, copy=False) @ whitening

        with single_threaded_blas():
            run_each(fill, range(0, X.shape[0], _BLOCK_ROWS), n_threads, brief=True)
        return features


def neighbour_means(rows: Matrix) -> Matrix:
    """Return each row's mean with its nearest neighbours, passing over copies.

    Landmarks are saved with the model, so they must not be training rows.
    """
    with single_threaded_blas():
        distances = euclidean_distances(rows, squared=True)
    are_copies = distances <= _NEARLY_EQUAL * distances.mean()
    members = [np.arange(rows.shape[0])]
    for _ in range(_ROWS_A_LANDMARK - 1):
        distances[are_copies[members[-1]]] = np.inf
        # Where no third kind of row is left, the second stands in for it.
        has_more = np.isfinite(distances.min(axis=1))
        members.append(np.where(has_more, distances.argmin(axis=1), members[-1]))
    return sum(rows[places] for places in members) / _ROWS_A_LANDMARK


def squared_lengths(X: Matrix) -> np.ndarray:
    if isinstance(X, np.ndarray):
        return np.einsum("ij,ij->i", X, X, dtype=np.float64)
    return np.bincount(
        np.arange(X.shape[0]).repeat(np.diff(X.indptr)), np.square(X.data), X.shape[0]
    )


@stored_as("rbf_features")
class RbfFeatures(TransformerMixin, BaseEstimator):
    """Approximate the kernel exp(-gamma * |a - b|² / total variance) from landmarks.

    Dense columns are standardised first. Sparse ones, such as TF-IDF, keep their scale. Each
    landmark is the mean of three training rows, so that a saved model holds none of them.

    Parameters
    ----------
    n_components : int
        The most landmarks, and so output columns.
    gamma : float or sequence of float
        Larger values make the kernel more local. From a list, `gamma_` is the value with the
        lowest leave-one-out error on a sample of rows, or the median if `fit` has no y.
    random_state : int or RandomState, optional
        Picks the landmarks. None is 0.

    Examples
    --------
    >>> import labelchain as lc
    >>> X = [[0.0, 1.0], [1.0, 0.0], [2.0, 2.0], [3.0, 1.0]]
    >>> lc.RbfFeatures(n_components=3).fit_transform(X).shape
    (4, 3)
    """

    # Stored models name the class by this path, which outlives any move.
    __module__ = "labelchain"

    gamma_: float
    n_features_in_: int
    feature_names_in_: np.ndarray | None
    # A row is centred and stretched so that the kernel's own gamma is 1.
    _stretch: np.ndarray
    _centre: np.ndarray
    _landmarks: np.ndarray | sparse.csr_array
    _normalisation: np.ndarray

    def __init__(
        self,
        n_components: int = 1000,
        *,
        gamma: float | Sequence[float] = (0.25, 0.5, 1.0, 2.0, 4.0),
        random_state: RandomState = None,
    ) -> None:
        self.n_components = n_components
        self.gamma = gamma
        self.random_state = random_state

    def __post_init__(self) -> None:
        count, width = self._landmarks.shape
        check_shapes(self, _stretch=(width,), _centre=(width,), _normalisation=(count, count))
        if width != self.n_features_in_:
            raise damaged("n_features_in_")

    @single_threaded_blas()
    def fit(self, X: TableLike, y: TableLike | None = None) -> Self:
        """Learn the scale of each column, pick the landmarks, and choose gamma if y is given.

        Parameters
        ----------
        X : array, sparse matrix or DataFrame of shape (n_rows, n_features)
        y : array of shape (n_rows, n_labels) or (n_rows,), optional
            Labels, with NaN where unknown, or one class a row.

        Returns
        -------
        self
        """
        n_components = check_count("n_components", self.n_components, 1, 20_000)
        grid = np.ravel(self.gamma)
        if grid.dtype.kind not in "iuf" or not grid.size or not ((grid > 0) & (grid < 1e9)).all():
            raise InputError(
                f"gamma must be a positive number or a list of them, not {self.gamma!r}."
            )
        refuse_dicts(X)
        X = validate_data(self, X, accept_sparse="csr", dtype=np.float64)
        scaler = StandardScaler(with_mean=False).fit(X)
        scale = np.ones(X.shape[1]) if sparse.issparse(X) else scaler.scale_
        self._stretch = 1 / (scale * np.sqrt((scaler.var_ / scale**2).sum() or 1))
        self._centre = np.zeros(X.shape[1]) if sparse.issparse(X) else scaler.mean_
        rng = np.random.default_rng(fixed_seed(self.random_state))
        rows = rng.permutation(X.shape[0])[: max(n_components, _TUNING_ROWS)]
        self.gamma_ = float(np.median(grid))
        if y is not None and grid.size > 1:
            tried = rows[: min(n_components, _TUNING_ROWS)]
            self.gamma_ = _best_gamma(self._scaled(X[tried]), _targets(y)[tried], grid)
        self._stretch *= np.sqrt(self.gamma_)
        centres = neighbour_means(self._scaled(X[rows]))[:n_components]
        nystroem = Nystroem(gamma=1, n_components=centres.shape[0], random_state=0)
        chosen = nystroem.fit(centres).components_
        self._landmarks = sparse.csr_array(chosen) if sparse.issparse(X) else chosen.copy("C")
        self._normalisation = np.ascontiguousarray(nystroem.normalization_.T)
        return self

    def transform(self, X: TableLike) -> np.ndarray:
        """Map rows to features whose inner products approximate the kernel.

        Parameters
        ----------
        X : array, sparse matrix or DataFrame of shape (n_rows, n_features)

        Returns
        -------
        ndarray of shape (n_rows, n_landmarks)
        """
        check_is_fitted(self)
        refuse_dicts(X)
        X = validate_data(self, X, accept_sparse="csr", dtype=np.float64, reset=False)
        landmarks = Landmarks(self._landmarks, 1.0)
        return landmarks.features(self._scaled(X), self._normalisation, count_threads(None))

    def _scaled(self, X: Matrix) -> Matrix:
        if isinstance(X, np.ndarray):
            return (X - self._centre) * self._stretch
        if self._centre.any():
            return self._scaled(X.toarray())
        return sparse.csr_array(X.multiply(self._stretch))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags


def _targets(y: TableLike) -> np.ndarray:
    """Return y as centred columns, with 0 for an unknown label."""
    y = np.asarray(y.toarray() if hasattr(y, "toarray") else y)
    columns = (y[:, None] == np.unique(y) if y.ndim == 1 else y).astype(np.float64)
    known = ~np.isnan(columns)
    mean = np.nansum(columns, axis=0) / np.maximum(known.sum(axis=0), 1)
    return np.where(known, columns - mean, 0)


def _best_gamma(X: Matrix, targets: np.ndarray, grid: np.ndarray) -> float:
    """Score each gamma by kernel ridge regression, whose leave-one-out error has a closed form."""
    distances = euclidean_distances(X, squared=True)

    def error(gamma: float) -> float:
        values, vectors = linalg.eigh(np.exp(-gamma * distances), driver="evd")
        rotated, squares = vectors.T @ targets, np.square(vectors)
        inverses = [1 / (np.maximum(values, 0) + ridge)[:, None] for ridge in _RIDGES]
        return min(
            np.square(vectors @ (inverse * rotated) / (squares @ inverse)).sum()
            for inverse in inverses
        )

    return float(min(grid, key=error))
