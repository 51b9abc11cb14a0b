"""Nyström features of a radial kernel (Williams and Seeger, 2001)."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse
from sklearn.metrics.pairwise import euclidean_distances

from labelchain._base.errors import InputError
from labelchain._base.field_types import check_field_types
from labelchain._base.state import damaged, stored_as
from labelchain._base.threads import run_each, single_threaded_blas
from labelchain._base.types import Matrix, State

_BLOCK_ROWS = 256
_ROWS_A_LANDMARK = 3
# Rows that are nearer than this share of the mean squared distance are copies of each other.
_NEARLY_EQUAL = 0.01


@stored_as("landmarks")
@dataclass(frozen=True, eq=False)
class Landmarks:
    """Points to compare rows with. Two rows are as alike as exp(-gamma * their distance²)."""

    rows: np.ndarray | sparse.csr_array
    gamma: float

    @classmethod
    def from_state(cls, state: State) -> "Landmarks":
        """These bounds are for a stored scorer. The sparse rows of `RbfFeatures` can pass them."""
        check_field_types(cls, state)
        own = cls(**state)
        values = own.rows.data if sparse.issparse(own.rows) else own.rows
        if own.rows.ndim != 2 or not (np.abs(values) < 1e6).all() or not 0 < own.gamma < 1e9:
            raise damaged("landmarks")
        return own

    @cached_property
    def _terms(self) -> tuple[Matrix, np.ndarray]:
        """The landmarks' parts of gamma |x - row|² = gamma (|x|² - 2 x·row + |row|²)."""
        rows = self.rows.astype(np.float64)
        pulls, own = (2 * self.gamma) * rows.T, self.gamma * squared_lengths(rows)
        return pulls if isinstance(pulls, np.ndarray) else pulls.tocsr(), own

    def likeness(self, X: Matrix) -> np.ndarray:
        if X.shape[1] != self.rows.shape[1]:
            raise InputError(f"The landmarks have {self.rows.shape[1]} columns, not {X.shape[1]}.")
        pulls, own = self._terms
        exponents = X @ pulls
        exponents = exponents if isinstance(exponents, np.ndarray) else exponents.toarray()
        exponents -= own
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
