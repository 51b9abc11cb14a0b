"""Labels that apply only where their parents do."""

from collections.abc import Iterable, Mapping, Sequence
from graphlib import CycleError, TopologicalSorter

import numpy as np

from labelchain._labels.values import UNKNOWN, columns_of
from labelchain._util.errors import InputError


class Hierarchy:
    """Each label's parents, by column. A label needs all of them."""

    def __init__(self, parents: Sequence[Sequence[int]], names: list[str]) -> None:
        self.parents, self._names = [list(own) for own in parents], names
        try:
            self._downwards = list(TopologicalSorter(dict(enumerate(self.parents))).static_order())
        except CycleError as error:
            cycle = " → ".join(repr(names[column]) for column in error.args[1][::-1])
            raise InputError(f"The hierarchy has a cycle, from child to parent: {cycle}.") from None
        # Each parent's own pairs come before its children's.
        self.pairs = [(child, up) for child in self._downwards for up in self.parents[child]]
        # An index could be mistaken for a label whose name is a number.
        self.named_pairs = [(names[child], names[up]) for child, up in self.pairs]

    @classmethod
    def stated(cls, hierarchy: object, names: list[str]) -> "Hierarchy | None":
        """Read the `hierarchy` parameter. None stands for one with no parent in it."""
        if hierarchy is None:
            return None
        if not isinstance(hierarchy, Mapping):
            raise InputError(
                "hierarchy must map each child to its parent or parents, such as "
                f"{{'refund': 'billing'}}, not {hierarchy!r}."
            )
        pairs = [(child, up) for child, stated in hierarchy.items() for up in _as_list(stated)]
        columns = columns_of([label for pair in pairs for label in pair], names, "hierarchy")
        parents: list[set[int]] = [set() for _ in names]
        for child, parent in zip(columns[::2], columns[1::2], strict=True):
            parents[child].add(parent)
        return cls([sorted(own) for own in parents], names) if pairs else None

    def with_ancestors(self, Y: np.ndarray) -> np.ndarray:
        """Turn on the ancestors of each label that is on, and turn off what lies under a 0."""
        Y = np.array(Y, order="F")
        for child, parent in reversed(self.pairs):
            Y[Y[:, child] == 1, parent] = 1
        for child, parent in self.pairs:
            Y[Y[:, parent] == 0, child] = 0
        return np.ascontiguousarray(Y)

    def complete_given(self, given: np.ndarray) -> np.ndarray:
        """Add what given labels force, and refuse those that break the hierarchy."""
        completed = self.with_ancestors(given)
        if (clashes := np.argwhere((given != UNKNOWN) & (given != completed))).size:
            row, column = clashes[0]
            raise InputError(
                f"The labels given for row {row} (from 0) break the hierarchy: "
                f"{self._names[column]!r} is 0, and a label under it is 1."
            )
        return completed

    def breaks(self, Y: np.ndarray) -> np.ndarray:
        """Tell which rows have a label on under one that is off."""
        return ((Y == 0) & (self.with_ancestors(Y) == 1)).any(axis=1)

    def cap(self, marginals: np.ndarray) -> np.ndarray:
        """Remove rounding and sampling error that would leave a child above its parent."""
        marginals = np.array(marginals, order="F")
        for child, parent in self.pairs:
            np.minimum(marginals[:, child], marginals[:, parent], out=marginals[:, child])
        return np.ascontiguousarray(marginals)

    def parents_first(self, order: np.ndarray) -> np.ndarray:
        """Move each label's ancestors up to just before it, where they came later."""
        placed: dict[int, None] = {}
        waiting = order.tolist()[::-1]
        while waiting:
            if missing := [up for up in self.parents[waiting[-1]] if up not in placed]:
                waiting += missing
            else:
                placed[waiting.pop()] = None
        return np.array(list(placed))


def _as_list(parents: object) -> list[object]:
    if isinstance(parents, Iterable) and not isinstance(parents, str):
        return list(parents)
    return [] if parents is None else [parents]
