"""Checked training data as learners receive it, and the splits that hold some of it out."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from labelchain._labels.layout import Layout
from labelchain._labels.values import UNKNOWN
from labelchain._util.arrays import take_rows
from labelchain._util.progress import now

N_FOLDS = 5
# A label with this many rows is common: one row more or less hardly changes what is learned of it.
_COMMON = 25
# From this many rows, random folds are about as even as stratified ones.
_EVEN_BY_CHANCE = 2000


class Split(NamedTuple):
    """The rows that a model learns from, and the held-out rows that it answers. Both rise."""

    train: np.ndarray
    test: np.ndarray

    @classmethod
    def holding_out(cls, is_test: np.ndarray) -> "Split":
        return cls(np.flatnonzero(~is_test), np.flatnonzero(is_test))

    @classmethod
    def all_training(cls, n_rows: int) -> "Split":
        return cls.holding_out(np.zeros(n_rows, bool))


@dataclass(frozen=True)
class TrainingData:
    """All that links are learned from. X has been through the transformer, if there is one.

    Y is int8 in column order, and no `weight` is 0. Rows that share a value of `groups` belong in
    one fold. `parents` lists each label's parents in a hierarchy, and is empty without one.
    `seeded` tells whether the user chose the `seed`. With a `layout`, Y codes multi-class targets.
    """

    X: Any
    Y: np.ndarray
    label_names: list[str]
    weight: np.ndarray | None = None
    groups: np.ndarray | None = None
    parents: Sequence[Sequence[int]] = ()
    feature_names: Any = None
    seed: int = 0
    seeded: bool = False
    n_jobs: int | None = None
    layout: Layout | None = None
    # The only splits that a learner may test on. Without any, it takes five folds.
    splits: Sequence[Split] = ()
    # The latest rows, which one fold holds out together: its model then has none of their time.
    latest: np.ndarray | None = None
    # When a time limit began to count.
    started: float = field(default_factory=now)
    # Where a learner leaves work for a later fit of the same rows, if there will be one.
    reusable: dict[str, object] | None = None

    @cached_property
    def responses(self) -> np.ndarray:
        """What each link learns to predict: Y, but UNKNOWN where a label's parent is not on.

        Later links still see Y itself.
        """
        responses = self.Y.copy() if self.parents else self.Y
        for child, parents in enumerate(self.parents):
            responses[(self.Y[:, list(parents)] != 1).any(axis=1), child] = UNKNOWN
        return responses

    @property
    def row_weights(self) -> np.ndarray:
        return np.ones(len(self.Y)) if self.weight is None else self.weight

    def inner_splits(self) -> Sequence[Split]:
        """Return the splits for a learner to test on. The same data always gives the same ones.

        Rare labels are not stratified. That would keep a held-out row's label in the training rows
        more often than a new row's is, and so make held-out answers look too good.
        """
        if self.splits:
            return self.splits
        if len(self.Y) >= _EVEN_BY_CHANCE:
            return self._folds(np.zeros_like(self.Y[:, :1]))
        return self._folds(self.Y * (self._label_counts() >= _COMMON))

    def stratified_splits(self, rarer_than: float) -> list[Split]:
        """Return five folds, over which the labels with so few rows are spread evenly."""
        return self._folds(self.Y * (self._label_counts() < rarer_than))

    def _label_counts(self) -> np.ndarray:
        share = 1 if self.groups is None else len(np.unique(self.groups)) / len(self.Y)
        return (self.Y == 1).sum(axis=0) * share

    def _folds(self, stratified: np.ndarray) -> list[Split]:
        fold = balanced_folds(stratified, N_FOLDS, np.random.default_rng(self.seed), self.groups)
        if self.latest is not None:
            fold = _with_latest_first(fold, self.latest, self.groups, self.seed)
        return [Split.holding_out(fold == number) for number in np.unique(fold)]

    def take(self, rows: np.ndarray) -> "TrainingData":
        weight, groups = (None if by is None else by[rows] for by in (self.weight, self.groups))
        X, Y = take_rows(self.X, rows), self.Y[rows]
        return replace(
            self, X=X, Y=Y, weight=weight, groups=groups, splits=(), latest=None, reusable=None
        )


def _with_latest_first(
    fold: np.ndarray, latest: np.ndarray, groups: np.ndarray | None, seed: int
) -> np.ndarray:
    """Move the latest rows to fold 0, and as many others out. A group follows its majority."""
    units = np.arange(len(fold)) if groups is None else np.unique(groups, return_inverse=True)[1]
    is_late = (2 * np.bincount(units, latest) > np.bincount(units))[units]
    if 2 * is_late.sum() > len(fold):
        return fold
    rng, n_units = np.random.default_rng(seed), units.max() + 1
    staying = (len(fold) - N_FOLDS * is_late.sum()) / (len(fold) - is_late.sum())
    leaves = (fold == 0) & (rng.random(n_units) >= staying)[units]
    fold = np.where(leaves, rng.integers(1, N_FOLDS, n_units)[units], fold)
    return np.where(is_late, 0, fold)


def balanced_folds(
    Y: np.ndarray, n_folds: int, rng: np.random.Generator, groups: np.ndarray | None = None
) -> np.ndarray:
    """Return each row's fold number. Rows that share a value of `groups` share a fold.

    This is iterative stratification (Sechidis, Tsoumakas and Vlahavas, 2011), a label at a
    time: from the rarest label up, its undealt rows go to the folds that have least of it.
    """
    if groups is not None:
        codes = np.unique(groups, return_inverse=True)[1]
        pooled = np.zeros((codes.max() + 1, Y.shape[1]), np.int8)
        rows, labels = np.nonzero(Y == 1)
        pooled[codes[rows], labels] = 1
        return balanced_folds(pooled, n_folds, rng)[codes]
    n_rows = len(Y)
    shuffled = rng.permutation(n_rows)
    carries = np.ascontiguousarray((Y == 1)[shuffled].T)
    fold = np.full(n_rows, -1)
    sizes = np.zeros(n_folds, np.int64)
    rarest_first = np.argsort(carries.sum(axis=1), kind="stable")
    # Neighbours in this order have like label sets, and are dealt to different folds.
    alike = np.lexsort(np.packbits(carries[rarest_first], axis=0)[::-1])
    for members in [*(carries[label] for label in rarest_first), np.ones(n_rows, bool)]:
        rows = alike[members[alike]]
        dealt = fold[rows]
        undealt = rows[dealt < 0]
        if len(undealt):
            held = np.bincount(dealt[dealt >= 0], minlength=n_folds)
            turns = held + np.arange(len(undealt))[:, None] + sizes / (n_rows + 1)
            fold[undealt] = np.argsort(turns, axis=None, kind="stable")[: len(undealt)] % n_folds
            sizes += np.bincount(fold[undealt], minlength=n_folds)
    return fold[np.argsort(shuffled)]
