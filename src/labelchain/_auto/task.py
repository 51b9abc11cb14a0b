"""What each scorer of a stack is asked to learn."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Protocol

import numpy as np

from labelchain._features.embedding import Embedding
from labelchain._labels.training_data import TrainingData
from labelchain._labels.values import class_weights, constant_logit
from labelchain._util.arrays import Matrix, row_blocks
from labelchain._util.errors import InputError
from labelchain._util.parallel import count_threads

# From fewer rows, `confidence` can be 7 points off by chance, and five more fits are cheap.
ENOUGH_HELD_OUT = 200


@dataclass(frozen=True)
class FoldTask:
    """Labels to learn once without each fold. Y is int8 with UNKNOWN; weights have a mean of 1."""

    Y: np.ndarray
    weight: np.ndarray
    fold: np.ndarray
    seed: int
    n_jobs: int | None
    # With an embedding, the vector of each label's name or description: 0 where it has no words.
    meanings: np.ndarray | None = None
    embedding: Embedding | None = None
    # Whether only the first fold is held out. A scorer that `refits` may then learn from it, once
    # its lifts are taken.
    one_fold: bool = False
    refits: bool = True
    # If set, these rows are its first fold, and its other folds tell how common the labels are.
    whole: "FoldTask | None" = None

    @classmethod
    def of(cls, data: TrainingData) -> "FoldTask":
        weight = data.row_weights / data.row_weights.mean()
        return cls(data.responses, weight, data.inner_folds(), data.seed, data.n_jobs)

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
        Y = (self.whole or self).Y
        return np.minimum((Y == 1).sum(axis=0), (Y == 0).sum(axis=0))

    @cached_property
    def bases(self) -> np.ndarray:
        """Each label's logit with no features, (folds, labels), without each fold.

        A lift is measured from these. If a fold happens to hold many of a label's rows, the other
        folds hold few, so a logit that included their rate would hint at the held-out labels.
        """
        if self.whole is not None:
            return self.whole.bases[:1]
        folds = map(self.within, range(self.n_folds))
        own = np.array([class_weights(self.Y[rows], self.weight[rows]) for rows in folds])
        others = [np.delete(own, number, axis=0).sum(axis=0) for number in range(self.n_folds)]
        return np.array([constant_logit(*weights) for weights in others])

    @cached_property
    def is_testable(self) -> np.ndarray:
        """False for a label whose rarer value is all in one fold.

        The model without that fold cannot learn the label, and the others are never tested on it.
        So its out-of-fold lifts only show which fold has it, and must not weigh the scorers.
        """
        if self.whole is not None:
            return self.whole.is_testable
        rarer = (self.Y == 1).sum(axis=0) <= (self.Y == 0).sum(axis=0)
        folds = [
            (self.Y[self.fold == number] == rarer).any(axis=0) for number in range(self.n_folds)
        ]
        return np.sum(folds, axis=0) != 1

    def without(self, number: int) -> np.ndarray:
        return np.flatnonzero(self.fold != number)

    def within(self, number: int) -> np.ndarray:
        return np.flatnonzero(self.fold == number)

    @property
    def tested_folds(self) -> range:
        return range(1 if self.one_fold else self.n_folds)

    @property
    def tested_rows(self) -> np.ndarray:
        return self.within(0) if self.one_fold else np.arange(len(self.Y))

    def joined(self, lifts: Sequence[np.ndarray]) -> np.ndarray:
        """Put the lifts of the first fold, or of each, in the order of the rows."""
        fold = self.fold[self.fold < len(lifts)]
        joined = np.empty((len(fold), lifts[0].shape[1]), np.float32)
        for number, own in enumerate(lifts):
            joined[fold == number] = own
        return joined

    def for_labels(self, labels: np.ndarray) -> "FoldTask":
        meanings = None if self.meanings is None else self.meanings[labels]
        return replace(self, Y=self.Y[:, labels], meanings=meanings)

    def first_fold(self) -> "FoldTask":
        """Return the task of weighing scorers by the first fold."""
        rows = self.within(0)
        return FoldTask(
            self.Y[rows], self.weight[rows], self.fold[rows], self.seed, self.n_jobs, whole=self
        )

    def on_first_fold(self, trained: "Trained") -> "Trained":
        is_whole = len(trained.lifts) == len(self.Y)
        return trained._replace(lifts=trained.lifts[self.within(0)]) if is_whole else trained


def first_fold(data: TrainingData) -> tuple[np.ndarray, FoldTask]:
    """Return the rows of the first inner fold, and the task of learning from them alone."""
    rows = np.flatnonzero(data.inner_folds() == 0)
    if (task := FoldTask.of(data.take(rows))).n_folds < 2:
        raise InputError(
            "There are too few rows, or groups, to hold out a fifth of them and learn from it. "
            "That is needed for fine-tuning, and for a transformer that learns from the labels."
        )
    return rows, task


class LiftScorer(Protocol):
    """A scorer inside a stack. It must be safe to call from several threads at once."""

    def score(self, X: Matrix, rows: slice) -> np.ndarray:
        """Return the lifts of some rows of a view's matrix: logits less the base logits."""


class Trained(NamedTuple):
    """A scorer, and its out-of-fold lifts: of every row, or of the first fold's alone.

    `covers` marks the labels that it scores, if not all. Only those have a column of lifts.
    """

    scorer: LiftScorer
    lifts: np.ndarray
    covers: np.ndarray | None = None

    @property
    def covered(self) -> np.ndarray:
        return np.ones(self.lifts.shape[1], bool) if self.covers is None else self.covers

    def at(self, rows: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """Return the lifts of some cells. A label that is not covered has a lift of 0."""
        lifts, has = np.zeros(len(rows), np.float32), self.covered[labels]
        lifts[has] = self.lifts[rows[has], self._columns[labels[has]]]
        return lifts

    def for_labels(self, labels: np.ndarray) -> "Trained":
        """Only the lifts are cut, and not the scorer."""
        covers = self.covered[labels]
        return Trained(self.scorer, self.lifts[:, self._columns[labels[covers]]], covers)

    @property
    def _columns(self) -> np.ndarray:
        return self.covered.cumsum() - 1


def log_loss(logits: np.ndarray, Y: np.ndarray, weight: np.ndarray) -> float:
    """Sum over the known cells."""
    total = 0.0
    for rows in row_blocks(*Y.shape):
        losses = np.logaddexp(0, np.where(Y[rows] == 1, -logits[rows], logits[rows]))
        total += float(weight[rows] @ (losses * (Y[rows] >= 0)).sum(axis=1, dtype=np.float64))
    return total
