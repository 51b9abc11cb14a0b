"""Scaled Nyström features, which give linear links the reach of an RBF kernel."""

from collections.abc import Sequence
from typing import Self

import numpy as np
from scipy import linalg, sparse
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.kernel_approximation import Nystroem
from sklearn.metrics.pairwise import euclidean_distances
from sklearn.preprocessing import StandardScaler
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted, validate_data

from labelchain._base.errors import InputError, check_count
from labelchain._base.seeds import fixed_seed
from labelchain._base.state import damaged, stored, stored_as, stored_names, stored_vector
from labelchain._base.threads import count_threads, single_threaded_blas
from labelchain._base.types import Matrix, RandomState, State, TableLike
from labelchain._features.coercion import refuse_dicts
from labelchain._features.landmarks import Landmarks, neighbour_means

_TUNING_ROWS = 1000
_RIDGES = (0.001, 0.01, 0.03, 0.1, 0.3, 1, 3, 10)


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

    _stretch: np.ndarray
    _centre: np.ndarray
    _landmarks: Matrix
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

    def to_state(self) -> State:
        """Return everything that `transform` needs, for the model file.

        Returns
        -------
        dict
            Numbers, arrays of numbers, and the column names.
        """
        names = getattr(self, "feature_names_in_", None)
        return {
            "gamma": self.gamma_,
            "stretch": self._stretch,
            "centre": self._centre,
            "landmarks": self._landmarks,
            "normalisation": self._normalisation,
            "names": None if names is None else list(names),
        }

    @classmethod
    def from_state(cls, state: State) -> Self:
        """Check a stored state, and rebuild the fitted features from it.

        Parameters
        ----------
        state : dict
            As `to_state` returns it.

        Returns
        -------
        RbfFeatures
        """
        features = cls()
        features.gamma_ = stored(state, "gamma", float)
        features._stretch = stored_vector(state, "stretch")
        features.n_features_in_ = width = len(features._stretch)
        features._centre = stored_vector(state, "centre", width)
        features._landmarks = stored(state, "landmarks", np.ndarray | sparse.csr_array)
        features._normalisation = stored(state, "normalisation", np.ndarray)
        count = features._landmarks.shape[0]
        shapes = features._landmarks.shape, features._normalisation.shape
        if shapes != ((count, width), (count, count)):
            raise damaged("landmarks")
        if state["names"] is not None:
            features.feature_names_in_ = np.array(stored_names(state, "names"), object)
        return features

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
