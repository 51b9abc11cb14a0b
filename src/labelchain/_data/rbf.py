"""Scaled Nyström features, which give linear links the reach of an RBF kernel."""

from numbers import Real
from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.kernel_approximation import Nystroem
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.preprocessing import StandardScaler
from sklearn.utils.validation import check_is_fitted, validate_data

from labelchain._base.errors import InputError, check_count
from labelchain._base.seeds import fixed_seed
from labelchain._data.state import damaged, stored, stored_names, stored_vector


class RbfFeatures(TransformerMixin, BaseEstimator):
    """Approximate the kernel exp(-gamma * |a - b|² / total variance) from landmark rows.

    Dense columns are standardised first. Sparse ones, such as TF-IDF, keep their scale.

    Parameters
    ----------
    n_components : int
        The most landmarks, and so output columns.
    gamma : float
        Larger values make the kernel more local.
    random_state : int or RandomState, optional
        Picks the landmarks. None is 0.
    """

    _stretch: np.ndarray
    _centre: np.ndarray
    _landmarks: Any
    _normalisation: np.ndarray

    def __init__(
        self, n_components: int = 1000, *, gamma: float = 1.0, random_state: Any = None
    ) -> None:
        self.n_components = n_components
        self.gamma = gamma
        self.random_state = random_state

    def fit(self, X: Any, y: Any = None) -> Self:
        """Learn the scale of each column, and pick the landmarks."""
        n_components = check_count("n_components", self.n_components, 1, 20_000)
        if not (isinstance(self.gamma, Real) and 0 < self.gamma < np.inf):
            raise InputError(f"gamma must be a positive number, not {self.gamma!r}.")
        X = validate_data(self, X, accept_sparse="csr", dtype=np.float64)
        scaler = StandardScaler(with_mean=False).fit(X)
        scale = np.ones(X.shape[1]) if sparse.issparse(X) else scaler.scale_
        variance = (scaler.var_ / scale**2).sum()
        self._stretch = np.sqrt(self.gamma / (variance or 1)) / scale
        self._centre = np.zeros(X.shape[1]) if sparse.issparse(X) else scaler.mean_
        nystroem = Nystroem(
            gamma=1,
            n_components=min(n_components, X.shape[0]),
            random_state=fixed_seed(self.random_state),
        ).fit(self._scaled(X))
        landmarks = nystroem.components_
        self._landmarks = (
            sparse.csr_array(landmarks) if sparse.issparse(X) else np.array(landmarks, order="C")
        )
        self._normalisation = np.ascontiguousarray(nystroem.normalization_.T)
        return self

    def transform(self, X: Any) -> np.ndarray:
        """Return one column a landmark."""
        check_is_fitted(self)
        X = validate_data(self, X, accept_sparse="csr", dtype=np.float64, reset=False)
        return rbf_kernel(self._scaled(X), self._landmarks, gamma=1) @ self._normalisation

    def to_state(self) -> dict[str, Any]:
        """Everything that `transform` needs, as arrays of numbers."""
        names = getattr(self, "feature_names_in_", None)
        return {
            "stretch": self._stretch,
            "centre": self._centre,
            "landmarks": self._landmarks,
            "normalisation": self._normalisation,
            "names": None if names is None else list(names),
        }

    @classmethod
    def from_state(cls, state: Any) -> Self:
        features = cls()
        features._stretch = stored_vector(state, "stretch")
        features.n_features_in_ = width = len(features._stretch)
        features._centre = stored_vector(state, "centre", width)
        features._landmarks = stored(state, "landmarks", np.ndarray | sparse.csr_array)
        features._normalisation = stored(state, "normalisation", np.ndarray)
        count = features._landmarks.shape[0]
        if (*features._landmarks.shape, *features._normalisation.shape) != (
            count,
            width,
            count,
            count,
        ):
            raise damaged("landmarks")
        if state["names"] is not None:
            features.feature_names_in_ = np.array(stored_names(state, "names"), object)
        return features

    def _scaled(self, X: Any) -> Any:
        if sparse.issparse(X) and not self._centre.any():
            return sparse.csr_array(X.multiply(self._stretch))
        return ((X.toarray() if sparse.issparse(X) else X) - self._centre) * self._stretch

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags
