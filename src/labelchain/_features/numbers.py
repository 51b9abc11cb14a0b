"""Imputing and scaling a matrix of numbers."""

import warnings

import numpy as np
from sklearn.base import BaseEstimator, OneToOneFeatureMixin, TransformerMixin
from sklearn.preprocessing import StandardScaler
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted, validate_data

from labelchain._util.arrays import Matrix, TableLike, is_sparse, without_wild_cells
from labelchain._util.errors import InputError
from labelchain._util.stored import check_shapes, damaged, stored_as


@stored_as("number_features")
class NumberFeatures(OneToOneFeatureMixin, TransformerMixin, BaseEstimator):
    """Replace NaN by its column's training mean and, if `scale`, give each column variance 1.

    Scaled columns are also centred, unless the training matrix was sparse. Sparse input stays
    sparse, except that it has to be centred for a model that was scaled on dense input.
    """

    mean_: np.ndarray
    scale_: np.ndarray
    centred_: bool
    n_features_in_: int
    feature_names_in_: np.ndarray | None

    def __init__(self, scale: bool = False) -> None:
        self.scale = scale

    def __post_init__(self) -> None:
        check_shapes(self, mean_=(self.n_features_in_,), scale_=(self.n_features_in_,))
        if (self.scale_ <= 0).any():
            raise damaged("scale_")

    def fit(self, X: TableLike, y: object = None) -> "NumberFeatures":
        X = self._checked(X, reset=True)
        self.mean_, self.scale_ = np.zeros(X.shape[1]), np.ones(X.shape[1])
        # A short sparse file can name millions of columns, and fill three.
        used = np.union1d(X.indices, [0]) if is_sparse(X) else np.arange(X.shape[1])
        with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
            cells = X[:, used] if is_sparse(X) else without_wild_cells(X)
            scaler = StandardScaler(with_mean=False).fit(cells)
        empty = np.broadcast_to(scaler.n_samples_seen_ == 0, len(used))
        self.mean_[used] = np.where(empty, 0.0, scaler.mean_)
        self.scale_[used] = np.where(empty | (not self.scale), 1.0, scaler.scale_)
        finite = empty | np.isfinite(scaler.var_)
        if not finite.all():
            name = self.get_feature_names_out()[used[finite.argmin()]]
            raise InputError(f"Feature {name!r} has numbers too large to work with.")
        self.centred_ = bool(self.scale) and not is_sparse(X)
        return self

    def transform(self, X: TableLike) -> Matrix:
        check_is_fitted(self)
        X = self._checked(X, reset=False)
        if is_sparse(X) and self.centred_:
            X = X.toarray()
        # Most matrices are complete, and a sum finds that out without a mask.
        with np.errstate(all="ignore"):
            complete = not np.isnan((X.data if is_sparse(X) else X).sum())
        if complete and not self.scale:
            return X
        X = X.copy() if is_sparse(X) else X.copy(order="K")
        cells, columns = (X.data, X.indices) if is_sparse(X) else (X, slice(None))
        if not complete:
            np.copyto(cells, self.mean_[columns], where=np.isnan(cells))
        if self.centred_:
            cells -= self.mean_
        if self.scale:
            cells /= self.scale_[columns]
        return X

    def _checked(self, X: TableLike, reset: bool) -> Matrix:
        return validate_data(
            self,
            X,
            reset=reset,
            accept_sparse="csr",
            dtype=(np.float64, np.float32),
            ensure_all_finite="allow-nan",
        )

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags
