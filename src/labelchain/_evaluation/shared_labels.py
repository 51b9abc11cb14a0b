"""Judging fitted models on the same labels, though each knows only its own.

A plain label is a target with the classes 0 and 1 here, so one map serves labels and classes.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from labelchain._labels.layout import NO_CLASS
from labelchain._labels.values import UNKNOWN
from labelchain._model.fitted import FittedChain
from labelchain._model.labels import Class, Targets, align_labels
from labelchain._util.arrays import TableLike, as_pandas


class Truth(NamedTuple):
    """Stated labels and classes as named columns of 0, 1 and NaN."""

    Y: np.ndarray
    label_names: list[str]
    targets: Targets | None = None


def as_targets(label_names: list[str]) -> Targets:
    return Targets(label_names, [[0, 1] for _ in label_names])


def outputs_of(fitted: FittedChain) -> Targets:
    return fitted.targets or as_targets(fitted.label_names)


def aligned_outputs(own: Targets, renamed: Mapping[str, list[str]]) -> Targets:
    """Give labels their new names. Some then merge, and one with no new name is dropped."""
    pairs = zip(own.names, own.classes, strict=True)
    classes = {new: known for name, known in pairs for new in renamed.get(name, [name])}
    return Targets(list(classes), list(classes.values())) if renamed else own


def united(several: Iterable[Targets]) -> Targets:
    """Return every label and class that any has, in the order in which they first come."""
    classes: dict[str, list[Class]] = {}
    for one in several:
        for name, own in zip(one.names, one.classes, strict=True):
            known = classes.setdefault(name, list(own))
            known += [own[at] for at in np.flatnonzero(codes_among(own, known) == NO_CLASS)]
    return Targets(list(classes), list(classes.values()))


def codes_among(classes: Sequence[Class], known: list[Class]) -> np.ndarray:
    """Return each class's place among the `known` ones, or NO_CLASS."""
    if list(classes) == known:
        return np.arange(len(known))
    return Targets(["y0"], [known]).codes(pd.Series(classes, dtype=object))[:, 0]


def stated_truth(outputs: Targets, Y: TableLike, n_rows: int, has_classes: bool) -> Truth:
    """A yes/no target's one column cannot tell a third class from "no", so it gains that class."""
    if not has_classes:
        return Truth(with_nan(align_labels(Y, outputs.names, n_rows)), outputs.names)
    is_new = (outputs.codes(Y) == NO_CLASS) & outputs.layout.is_label
    for at in np.flatnonzero(is_new.any(axis=0)):
        table, name = pd.DataFrame(as_pandas(Y)).rename(columns=str), outputs.names[at]
        cells = table[name] if name in table else table.iloc[:, at]
        outputs = united([outputs, Targets.of(cells[is_new[:, at]].rename(name))])
    return Truth(outputs.columns(Y), outputs.column_names, outputs)


def with_nan(labels: np.ndarray) -> np.ndarray:
    return np.where(labels == UNKNOWN, np.float32("nan"), labels)


@dataclass(frozen=True, eq=False)
class Translation:
    """Between one model's columns and the `shared` ones, where its labels may be `renamed`."""

    own: Targets
    shared: Targets
    renamed: Mapping[str, list[str]]

    @cached_property
    def _slots(self) -> np.ndarray:
        """Two rows: slots of the model's, and the shared slot that each becomes."""
        own, shared = self.own, self.shared
        pairs: list[tuple[int, int]] = []
        place_of = {name: place for place, name in enumerate(shared.names)}
        for name, classes, start in zip(own.names, own.classes, own.layout.starts, strict=False):
            for at in (place_of[new] for new in self.renamed.get(name, [name])):
                slots = shared.layout.starts[at] + codes_among(classes, shared.classes[at])
                pairs += enumerate(slots, start)
        return np.array(pairs).T

    @cached_property
    def _n_sources(self) -> np.ndarray:
        """How many of the model's slots become each shared one."""
        return np.bincount(self._slots[1], minlength=self.shared.layout.starts[-1])

    @property
    def is_one_to_one(self) -> bool:
        has_each_once = np.array_equal(self._slots[0], np.arange(self.own.layout.starts[-1]))
        return has_each_once and self._n_sources.max() == 1

    @property
    def lacked(self) -> list[int]:
        """The shared columns that the model does not have."""
        return np.flatnonzero(self._n_sources[self.shared.layout.column_slots] == 0).tolist()

    def merges(self) -> Iterator[tuple[int, np.ndarray]]:
        """Yield each shared column that several of the model's become, with a mask of those."""
        own, shared = self._slots
        for column, slot in enumerate(self.shared.layout.column_slots):
            if self._n_sources[slot] > 1:
                yield column, np.isin(self.own.layout.column_slots, own[shared == slot])

    def widened(self, values: np.ndarray) -> np.ndarray:
        """Spread labels or marginals over the shared columns, with 0 for what the model lacks."""
        if self.own == self.shared and not self.renamed:
            return values
        by_slot = np.zeros((len(values), self.shared.layout.starts[-1]), values.dtype)
        by_slot[:, self._slots[1]] = self.own.layout.by_slot(values)[:, self._slots[0]]
        spread = by_slot[:, self.shared.layout.column_slots]
        for column, sources in self.merges():
            spread[:, column] = values[:, sources].max(axis=1)
        return spread

    def narrowed(self, truth: np.ndarray) -> np.ndarray:
        """Where a merged label is on, it is unknown which of its sources are."""
        if self.own == self.shared and not self.renamed:
            return truth
        own, shared = self._slots
        cells = self.shared.layout.by_slot(truth)[:, shared]
        by_slot = np.full((len(truth), self.own.layout.starts[-1]), np.nan, truth.dtype)
        by_slot[:, own] = np.where((cells == 1) & (self._n_sources[shared] > 1), np.nan, cells)
        return by_slot[:, self.own.layout.column_slots]
