"""What each scorer of a stack is asked to learn."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Protocol

import numpy as np

from labelchain._base.folds import balanced_folds
from labelchain._base.label_values import class_weights, constant_logit
from labelchain._base.threads import count_threads
from labelchain._base.training_data import TrainingData

_N_FOLDS = 5


@dataclass(frozen=True)
class FoldTask:
    """Labels to learn once without each fold. Y is int8 with UNKNOWN; weights have a mean of 1."""

    Y: np.ndarray
    weight: np.ndarray
    fold: np.ndarray
    seed: int
    n_jobs: int | None

    @classmethod
    def of(cls, data: TrainingData) -> "FoldTask":
        fold = balanced_folds(data.Y, _N_FOLDS, np.random.default_rng(data.seed), data.groups)
        fold, weight = np.unique(fold, return_inverse=True)[1], data.row_weights
        return cls(data.responses, weight / weight.mean(), fold, data.seed, data.n_jobs)

    @property
    def n_labels(self) -> int:
        return self.Y.shape[1]

    @property
    def n_folds(self) -> int:
        return int(self.fold.max()) + 1

    @property
    def n_threads(self) -> int:
        return count_threads(self.n_jobs)

    @cached_property
    def positives(self) -> np.ndarray:
        """Each label's number of rows in its rarer class."""
        return np.minimum((self.Y == 1).sum(axis=0), (self.Y == 0).sum(axis=0))

    @cached_property
    def bases(self) -> np.ndarray:
        """Each label's logit with no features, (folds, labels), without each fold.

        Scorers are measured from these. A fold that holds more of a label leaves less of it to
        learn from, so a score that included its base would give the held-out labels away.
        """
        parts = (self.fold != number for number in range(self.n_folds))
        return np.array([constant_logit(*class_weights(self.Y[p], self.weight[p])) for p in parts])

    def without(self, number: int) -> np.ndarray:
        return np.flatnonzero(self.fold != number)

    def within(self, number: int) -> np.ndarray:
        return np.flatnonzero(self.fold == number)


class LiftScorer(Protocol):
    """A scorer inside a stack. It must be safe to call from several threads at once."""

    def score(self, X: Any, rows: slice) -> np.ndarray:
        """Return the lifts of some rows of a view's matrix: logits less the base logits."""


class Trained(NamedTuple):
    """A scorer, and its out-of-fold lifts.

    `covers` marks the labels that it scores, if not all; the others have a lift of 0.
    """

    scorer: LiftScorer
    lifts: np.ndarray
    covers: np.ndarray | None = None


def log_loss(logits: np.ndarray, Y: np.ndarray, weight: np.ndarray) -> float:
    """Sum over the known cells."""
    losses = np.logaddexp(0, np.where(Y == 1, -logits, logits)) * (Y >= 0)
    return float(weight @ losses.sum(axis=1, dtype=np.float64))
