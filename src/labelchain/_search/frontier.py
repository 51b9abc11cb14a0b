"""The nodes of many rows' trees at one level, as parallel arrays."""

from typing import NamedTuple

import numpy as np

from labelchain._search.allowed import AllowedSets, RowConditions
from labelchain._search.kernels.steps import assign_all, fill_allowed


class Frontier(NamedTuple):
    """Nodes, grouped by ascending row. A node's `states` entry begins with its prefix."""

    rows: np.ndarray
    scores: np.ndarray
    states: np.ndarray
    tallies: np.ndarray

    @classmethod
    def roots(cls, conditions: RowConditions) -> "Frontier":
        n_rows = len(conditions.states)
        return cls(np.arange(n_rows), np.zeros(n_rows), conditions.states, conditions.tallies)

    def take(self, nodes: np.ndarray) -> "Frontier":
        return Frontier(*(part[nodes] for part in self))

    def allowed(self, conditions: RowConditions, level: int) -> np.ndarray:
        """Tell which children (nodes, 2) meet the constraints."""
        allowed = np.ones((len(self.rows), 2), bool)
        if conditions.restricted:
            fill_allowed(conditions.allowed_sets.rules, self.states, self.tallies, level, allowed)
        return allowed

    def descend(
        self, conditions: RowConditions, level: int, chosen: np.ndarray, scores: np.ndarray
    ) -> "Frontier":
        """Return the `chosen` children, each numbered 2 * node + value; `scores` is (nodes, 2)."""
        children = self.take(chosen >> 1)._replace(scores=scores.ravel()[chosen])
        if conditions.restricted:
            assign_all(
                conditions.allowed_sets.rules, children.states, children.tallies, level, chosen & 1
            )
        else:
            children.states[:, level] = chosen & 1
        return children


def rank_in_rows(rows: np.ndarray, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Sort by row and falling score, stably; also return each sorted entry's place in its row."""
    order = np.lexsort((-scores, rows))
    return order, np.arange(len(rows)) - np.searchsorted(rows[order], rows[order])


def list_allowed(allowed_sets: AllowedSets, most: int) -> np.ndarray | None:
    """Return the allowed sets in ascending order, or None if a level has over `most` prefixes."""
    conditions = allowed_sets.conditions(1)
    frontier = Frontier.roots(conditions)
    for level in range(allowed_sets.n_labels):
        allowed = frontier.allowed(conditions, level)
        if allowed.sum() > most:
            return None
        frontier = frontier.descend(conditions, level, np.flatnonzero(allowed), allowed)
    return frontier.states
