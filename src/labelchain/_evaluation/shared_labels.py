"""Judging fitted models on the same labels, though each knows only its own.

A plain label is a target with the classes 0 and 1 here, so one map serves labels and classes.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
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

    targets: Targets | None
    Y: np.ndarray
    label_names: list[str]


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
        return Truth(None, with_nan(align_labels(Y, outputs.names, n_rows)), outputs.names)
    is_new = (outputs.codes(Y) == NO_CLASS) & outputs.layout.is_label
    for at in np.flatnonzero(is_new.any(axis=0)):
        table, name = pd.DataFrame(as_pandas(Y)).rename(columns=str), outputs.names[at]
        cells = table[name] if name in table else table.iloc[:, at]
        outputs = united([outputs, Targets.of(cells[is_new[:, at]].rename(name))])
    return Truth(outputs, outputs.columns(Y), outputs.column_names)


def with_nan(labels: np.ndarray) -> np.ndarray:
    return np.where(labels == UNKNOWN, np.float32("nan"), labels)


@dataclass(frozen=True, eq=False)
class Translation:
    """Between one model's columns, and the `shared` ones, which include them."""

    own: Targets
    shared: Targets

    @cached_property
    def _slots(self) -> np.ndarray:
        """The shared slot of each of the model's."""
        own, shared = self.own, self.shared
        place_of = {name: place for place, name in enumerate(shared.names)}
        places = [place_of[name] for name in own.names]
        return np.concatenate(
            [
                shared.layout.starts[at] + codes_among(classes, shared.classes[at])
                for at, classes in zip(places, own.classes, strict=True)
            ]
        )

    @property
    def lacked(self) -> list[int]:
        """The shared columns that the model does not have."""
        return np.flatnonzero(~np.isin(self.shared.layout.column_slots, self._slots)).tolist()

    def widened(self, values: np.ndarray) -> np.ndarray:
        """Spread labels or marginals over the shared columns, with 0 for what the model lacks."""
        if self.own == self.shared:
            return values
        by_slot = np.zeros((len(values), self.shared.layout.starts[-1]), values.dtype)
        by_slot[:, self._slots] = self.own.layout.by_slot(values)
        return by_slot[:, self.shared.layout.column_slots]

    def narrowed(self, truth: np.ndarray) -> np.ndarray:
        if self.own == self.shared:
            return truth
        return self.shared.layout.by_slot(truth)[:, self._slots[self.own.layout.column_slots]]


@dataclass(frozen=True, eq=False)
class Renaming:
    """Between one model's columns, and those that its labels become under their new names."""

    own: Targets
    renamed: Mapping[str, list[str]] = field(default_factory=dict)

    @cached_property
    def outputs(self) -> Targets:
        return aligned_outputs(self.own, self.renamed)

    @cached_property
    def sources(self) -> list[list[int]]:
        """The model's columns behind each new one."""
        sources: dict[str, list[int]] = {name: [] for name in self.outputs.column_names}
        for at, name in enumerate(self.own.column_names):
            for new in self.renamed.get(name, [name]):
                sources[new].append(at)
        return list(sources.values())

    @property
    def is_one_to_one(self) -> bool:
        return self.sources == [[at] for at in range(len(self.own.column_names))]

    def merged(self, values: np.ndarray) -> np.ndarray:
        if self.is_one_to_one:
            return values
        return np.column_stack([values[:, own].max(axis=1) for own in self.sources])

    def own_truth(self, truth: np.ndarray) -> np.ndarray:
        """Where a merged label is on, it is unknown which of its sources are."""
        if self.is_one_to_one:
            return truth
        own = np.full((len(truth), len(self.own.column_names)), np.nan, truth.dtype)
        for cells, sources in zip(truth.T, self.sources, strict=True):
            own[:, sources] = np.where((cells == 1) & (len(sources) > 1), np.nan, cells)[:, None]
        return own
