"""Logistic regression on Nyström features of a radial kernel."""

import math
from dataclasses import dataclass

import numpy as np
from scipy import linalg, sparse

from labelchain._base.state import stored_as
from labelchain._base.threads import single_threaded_blas
from labelchain._base.types import Matrix
from labelchain._features.landmarks import Landmarks, neighbour_means, squared_lengths
from labelchain._scorers.linear import LinearScorer
from labelchain._scorers.logistic.design import Design
from labelchain._scorers.logistic.folds import Penalty, fit_on_folds
from labelchain._scorers.logistic.lanes import WIDTH
from labelchain._scorers.task import FoldTask, Trained

_MOST_LANDMARKS, _FEWEST_LANDMARKS = 1500, 200
# Rows times landmarks bounds the memory. That times the labels bounds the time.
_MOST_CELLS, _BUDGET = 80_000_000, 2_500_000_000
# Two rows at the mean distance are as alike as exp(-_SHARPNESS).
_SHARPNESS = 2.0


@stored_as("kernel_scorer")
@dataclass(frozen=True, eq=False)
class KernelScorer:
    """A linear scorer of the likeness to each landmark."""

    landmarks: Landmarks
    linear: LinearScorer

    def score(self, X: Matrix, rows: slice) -> np.ndarray:
        likeness = self.landmarks.likeness(X[rows])
        return self.linear.score(likeness, slice(0, len(likeness)))


def _n_landmarks(n_rows: int, n_labels: int) -> int:
    affordable = min(_MOST_CELLS, _BUDGET // n_labels) // n_rows
    return min(max(min(_MOST_LANDMARKS, affordable), _FEWEST_LANDMARKS), n_rows)


def kernel_cost(X: Matrix, n_labels: int) -> float:
    count = _n_landmarks(X.shape[0], n_labels)
    return 2e-10 * count**3 + 3e-7 * X.shape[0] * count * math.ceil(n_labels / WIDTH)


def train_kernel(X: Matrix, task: FoldTask) -> Trained:
    n_rows, count = X.shape[0], _n_landmarks(X.shape[0], task.n_labels)
    rows = X[np.random.default_rng(task.seed).permutation(n_rows)[:count]].astype(np.float32)
    rows = sparse.csr_array(rows) if sparse.issparse(rows) else rows
    mean_distance = 2 * (squared_lengths(rows).mean() - np.square(rows.mean(axis=0)).sum())
    centres = neighbour_means(rows)
    landmarks = Landmarks(centres, _SHARPNESS / max(float(mean_distance), 1e-6))
    with single_threaded_blas():
        values, vectors = linalg.eigh(landmarks.likeness(centres.astype(np.float64)), driver="evd")
        kept = values > 1e-6 * values[-1]
        whitening = vectors[:, kept] / np.sqrt(values[kept])
        features = landmarks.features(X, whitening.astype(np.float32), task.n_threads)
        linear, lifts = fit_on_folds(Design.as_given(features), task, [Penalty(1.0)])
        on_likeness = LinearScorer(whitening @ linear.weights, linear.intercept)
    return Trained(KernelScorer(landmarks, on_likeness), lifts)
