"""What each scorer is asked to learn, and what it hands back.

A label's base logit is the logit of its rate in the training rows. Scorers give centred logits,
which are logits less those base logits, so 0 means that the features say nothing.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Protocol

import numpy as np

from labelchain._features.embedding import Embedding
from labelchain._labels.training_data import Split, TrainingData
from labelchain._labels.values import class_weights, constant_logit
from labelchain._solvers.lanes import WIDTH
from labelchain._util.arrays import Matrix, row_blocks
from labelchain._util.parallel import count_threads

# Calibrated on fewer held-out rows than this, `confidence` can be 7 points off by chance.
ENOUGH_HELD_OUT = 200


@dataclass(frozen=True)
class FoldTask:
    """Labels to learn from each split's training rows, and to predict for its test rows.

    Y is int8 with UNKNOWN, and the weights have a mean of 1. No row is tested twice.
    """

    Y: np.ndarray
    weight: np.ndarray
    splits: Sequence[Split]
    seed: int
    n_jobs: int | None
    embedding: Embedding | None = None
    # The embedding of each label's name and description: 0 where it has no words.
    name_vectors: np.ndarray | None = None

    @classmethod
    def of(cls, data: TrainingData) -> "FoldTask":
        weight = data.row_weights / data.row_weights.mean()
        return cls(data.responses, weight, data.inner_splits(), data.seed, data.n_jobs)

    @property
    def n_labels(self) -> int:
        return self.Y.shape[1]

    @property
    def n_threads(self) -> int:
        return count_threads(self.n_jobs)

    @cached_property
    def held_out_rows(self) -> np.ndarray:
        return _held_out_rows(self.splits)

    @cached_property
    def minority_counts(self) -> np.ndarray:
        """Each label's number of rows with its rarer value, which is usually 1."""
        return np.minimum((self.Y == 1).sum(axis=0), (self.Y == 0).sum(axis=0))

    @cached_property
    def base_logits(self) -> np.ndarray:
        """The base logits of each split's training rows, (splits, labels).

        If the test rows happen to hold many of a label's rows, the training rows hold few. So a
        logit that was not centred would hint at the held-out labels.
        """
        totals = (class_weights(self.Y[train], self.weight[train]) for train, _ in self.splits)
        return np.array([constant_logit(positive, negative) for positive, negative in totals])

    @cached_property
    def is_testable(self) -> np.ndarray:
        """False for a label whose rarer value is all in the test rows of one split.

        That split cannot learn the label, and the others are never tested on it. Its held-out
        logits then say nothing about the scorers, so the blend leaves the label out.
        """
        rarer_value = (self.Y == 1).sum(axis=0) <= (self.Y == 0).sum(axis=0)
        most_tested = np.max(
            [(self.Y[test] == rarer_value).sum(axis=0) for _, test in self.splits], 0
        )
        return (most_tested < self.minority_counts) | (self.minority_counts == 0)

    def commonest_first(self) -> np.ndarray:
        return np.argsort(-self.minority_counts, kind="stable")

    def label_groups(self) -> list[np.ndarray]:
        """Return groups of about equally common labels, each small enough for one solver call."""
        return np.array_split(self.commonest_first(), math.ceil(self.n_labels / WIDTH))

    def joined(self, by_split: Sequence[np.ndarray]) -> np.ndarray:
        """Put the logits of each split's test rows in the order of `held_out_rows`."""
        joined = np.empty((len(self.held_out_rows), by_split[0].shape[1]), np.float32)
        for split, logits in zip(self.splits, by_split, strict=True):
            joined[np.searchsorted(self.held_out_rows, split.test)] = logits
        return joined

    def for_labels(self, labels: np.ndarray) -> "FoldTask":
        vectors = None if self.name_vectors is None else self.name_vectors[labels]
        return replace(self, Y=self.Y[:, labels], name_vectors=vectors)

    def first_split(self) -> "FoldTask":
        return replace(self, splits=self.splits[:1])


class CentredScorer(Protocol):
    """A scorer inside a stack. It must be safe to call from several threads at once."""

    def score(self, X: Matrix, rows: slice) -> np.ndarray:
        """Return the centred logits of some rows of a view's matrix."""


class Trained(NamedTuple):
    """A scorer, and the `centred` logits of the rows that its `splits` held out, in row order.

    `covers` marks the labels that it scores, if not all. Only those have a column in `centred`.
    """

    scorer: CentredScorer
    splits: Sequence[Split]
    centred: np.ndarray
    covers: np.ndarray | None = None

    @property
    def covered(self) -> np.ndarray:
        return np.ones(self.centred.shape[1], bool) if self.covers is None else self.covers

    def at(self, rows: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """Return some cells of `centred`, with 0 for a label that is not covered."""
        values, is_covered = np.zeros(len(rows), np.float32), self.covered[labels]
        values[is_covered] = self.centred[rows[is_covered], self._columns[labels[is_covered]]]
        return values

    def for_labels(self, labels: np.ndarray) -> "Trained":
        """Keep the logits of some labels. The scorer itself still scores them all."""
        covers = self.covered[labels]
        return self._replace(centred=self.centred[:, self._columns[labels[covers]]], covers=covers)

    def for_splits(self, splits: Sequence[Split]) -> "Trained":
        """Keep the logits of some of its splits."""
        if len(splits) == len(self.splits):
            return self
        places = np.searchsorted(_held_out_rows(self.splits), _held_out_rows(splits))
        return self._replace(splits=splits, centred=self.centred[places])

    @property
    def _columns(self) -> np.ndarray:
        return self.covered.cumsum() - 1


def _held_out_rows(splits: Sequence[Split]) -> np.ndarray:
    return np.sort(np.concatenate([split.test for split in splits]))


def log_loss(logits: np.ndarray, Y: np.ndarray, weight: np.ndarray) -> float:
    """Return the weighted log loss, summed over the labels that are known."""
    total = 0.0
    for rows in row_blocks(*Y.shape):
        losses = np.logaddexp(0, np.where(Y[rows] == 1, -logits[rows], logits[rows]))
        total += float(weight[rows] @ (losses * (Y[rows] >= 0)).sum(axis=1, dtype=np.float64))
    return total
