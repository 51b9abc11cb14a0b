"""The nodes of many rows' trees at one level, and the children that each may have."""

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np

from labelchain._search.allowed import AllowedSets, RowConditions
from labelchain._search.kernels.steps import FREE, assign_all, fill_allowed

_LISTED_LABELS = 10


class Frontier(NamedTuple):
    """Nodes, grouped by ascending row. A node's `states` entry begins with its prefix."""

    rows: np.ndarray
    scores: np.ndarray
    states: np.ndarray
    tallies: np.ndarray

    def take(self, nodes: np.ndarray) -> "Frontier":
        return Frontier(*(part[nodes] for part in self))


class Branching(ABC):
    """The shape of some rows' trees: a node at level j has `sizes[j]` children.

    A child's code is its place among them: a label's value, or the number of a target's class.
    A path has a code for each level. It is its own set, unless a subclass says otherwise.
    """

    conditions: RowConditions
    sizes: list[int]

    @abstractmethod
    def take(self, rows: np.ndarray) -> "Branching": ...

    @abstractmethod
    def allowed(self, frontier: Frontier, level: int) -> np.ndarray:
        """Tell which children (nodes, children) meet the conditions."""

    def open_sets(self, n_samples: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the log2 of each row's number of open sets, and where all of them are listed."""
        n_open = (self.conditions.states == FREE).sum(axis=1)
        return n_open, n_open <= _LISTED_LABELS

    def sets(self, codes: np.ndarray) -> np.ndarray:
        return codes

    def codes(self, sets: np.ndarray) -> np.ndarray:
        return sets

    def roots(self) -> Frontier:
        _, states, tallies, _ = self.conditions
        return Frontier(np.arange(len(states)), np.zeros(len(states)), states, tallies)

    def descend(
        self, frontier: Frontier, level: int, chosen: np.ndarray, scores: np.ndarray
    ) -> Frontier:
        """Return the children that are `chosen` from the flattened `scores` (nodes, children)."""
        parents = chosen // self.sizes[level]
        states, tallies = (part.take(parents, axis=0) for part in frontier[2:])
        children = Frontier(frontier.rows[parents], scores.ravel()[chosen], states, tallies)
        self._assign(children, level, chosen - self.sizes[level] * parents)
        return children

    def _assign(self, nodes: Frontier, level: int, codes: np.ndarray) -> None:
        nodes.states[:, level] = codes


class LabelBranching(Branching):
    """Two children a node. Under constraints, a value also sets the labels that it forces."""

    def __init__(self, conditions: RowConditions) -> None:
        self.conditions, self.sizes = conditions, [2] * conditions.allowed_sets.n_labels

    def take(self, rows: np.ndarray) -> "LabelBranching":
        return LabelBranching(self.conditions.take(rows))

    def allowed(self, frontier: Frontier, level: int) -> np.ndarray:
        allowed, rules = np.empty((len(frontier.rows), 2), bool), self.conditions.allowed_sets.rules
        fill_allowed(rules, frontier.states, frontier.tallies, level, allowed)
        return allowed

    def _assign(self, nodes: Frontier, level: int, codes: np.ndarray) -> None:
        if self.conditions.restricted:
            rules = self.conditions.allowed_sets.rules
            assign_all(rules, nodes.states, nodes.tallies, level, codes)
        else:
            super()._assign(nodes, level, codes)


def list_allowed(allowed_sets: AllowedSets, most: int) -> np.ndarray | None:
    """Return the allowed sets in ascending order, or None if a level has over `most` prefixes."""
    branching = LabelBranching(allowed_sets.conditions(1))
    frontier = branching.roots()
    for level in range(allowed_sets.n_labels):
        allowed = branching.allowed(frontier, level)
        if allowed.sum() > most:
            return None
        frontier = branching.descend(frontier, level, np.flatnonzero(allowed), allowed)
    return frontier.states
