"""Logistic regression on Nyström features of a radial kernel (Williams and Seeger, 2001)."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import linalg, sparse

from labelchain._base.errors import InputError
from labelchain._base.state import damaged, stored_as
from labelchain._base.threads import run_each, single_threaded_blas
from labelchain._base.types import Matrix
from labelchain._scorers.linear import LinearScorer
from labelchain._scorers.logistic.design import Design
from labelchain._scorers.logistic.folds import fit_on_folds
from labelchain._scorers.task import FoldTask, Trained

_MOST_LANDMARKS, _FEWEST_LANDMARKS = 1500, 200
# Rows times landmarks bounds the memory. That times the labels bounds the time.
_MOST_CELLS, _BUDGET = 80_000_000, 2_500_000_000
_BLOCK_ROWS = 256
# Two rows at the mean distance are as alike as exp(-_SHARPNESS).
_SHARPNESS = 2.0


@stored_as("landmarks")
@dataclass(frozen=True, eq=False)
class Landmarks:
    """Training rows to compare with. Two rows are as alike as exp(-gamma * their distance²)."""

    rows: np.ndarray | sparse.csr_array
    gamma: float

    def __post_init__(self) -> None:
        values = self.rows.data if sparse.issparse(self.rows) else self.rows
        if self.rows.ndim != 2 or not (np.abs(values) < 1e6).all() or not 0 < self.gamma < 1e9:
            raise damaged("landmarks")

    @cached_property
    def _terms(self) -> tuple[Matrix, np.ndarray]:
        """The landmarks' parts of gamma |x - row|² = gamma (|x|² - 2 x·row + |row|²)."""
        rows = self.rows.astype(np.float64)
        pulls, own = (2 * self.gamma) * rows.T, self.gamma * _squared_lengths(rows)
        return pulls if isinstance(pulls, np.ndarray) else pulls.tocsr(), own

    def likeness(self, X: Matrix) -> np.ndarray:
        if X.shape[1] != self.rows.shape[1]:
            raise InputError(f"The landmarks have {self.rows.shape[1]} columns, not {X.shape[1]}.")
        pulls, own = self._terms
        exponents = X @ pulls
        exponents = exponents if isinstance(exponents, np.ndarray) else exponents.toarray()
        exponents -= own
        exponents -= self.gamma * _squared_lengths(X)[:, None]
        return np.exp(exponents, out=exponents)


@stored_as("kernel_scorer")
@dataclass(frozen=True, eq=False)
class KernelScorer:
    """A linear scorer of the likeness to each landmark."""

    landmarks: Landmarks
    linear: LinearScorer

    def score(self, X: Matrix, rows: slice) -> np.ndarray:
        likeness = self.landmarks.likeness(X[rows])
        return self.linear.score(likeness, slice(0, len(likeness)))


def train_kernel(X: Matrix, task: FoldTask) -> Trained:
    n_rows = X.shape[0]
    affordable = min(_MOST_CELLS, _BUDGET // task.n_labels) // n_rows
    count = max(min(_MOST_LANDMARKS, affordable), _FEWEST_LANDMARKS)
    rows = X[np.random.default_rng(task.seed).permutation(n_rows)[:count]].astype(np.float32)
    rows = sparse.csr_array(rows) if sparse.issparse(rows) else rows
    mean_distance = 2 * (_squared_lengths(rows).mean() - np.square(rows.mean(axis=0)).sum())
    landmarks = Landmarks(rows, _SHARPNESS / max(float(mean_distance), 1e-6))
    with single_threaded_blas():
        values, vectors = linalg.eigh(landmarks.likeness(rows.astype(np.float64)), driver="evd")
        kept = values > 1e-6 * values[-1]
        whitening = vectors[:, kept] / np.sqrt(values[kept])
        features = np.empty((n_rows, whitening.shape[1]), np.float32)
        quick = whitening.astype(np.float32)

        def fill(start: int) -> None:
            block = slice(start, start + _BLOCK_ROWS)
            features[block] = landmarks.likeness(X[block]).astype(np.float32) @ quick

        run_each(fill, range(0, n_rows, _BLOCK_ROWS), task.n_threads)
        linear, lifts = fit_on_folds(Design.as_given(features), task, first_C=1.0)
        on_likeness = LinearScorer(whitening @ linear.weights, linear.intercept)
    return Trained(KernelScorer(landmarks, on_likeness), lifts)


def _squared_lengths(X: Matrix) -> np.ndarray:
    if isinstance(X, np.ndarray):
        return np.einsum("ij,ij->i", X, X, dtype=np.float64)
    return np.bincount(
        np.arange(X.shape[0]).repeat(np.diff(X.indptr)), np.square(X.data), X.shape[0]
    )
