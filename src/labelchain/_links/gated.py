"""Links under a hierarchy: a child has probability 0 unless all its parents are on.

The gate is one more linear term. A child's logit loses GATE for each parent, and gets it back when
that parent is on, so every method walks gated links as it does any others.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from labelchain._links.generic import GenericLinks
from labelchain._links.protocol import Links, Scores
from labelchain._links.scored import ScoredLinks
from labelchain._util.arrays import State, Table
from labelchain._util.errors import InputError
from labelchain._util.stored import stored_as

# A child's logit is capped, so behind a shut gate it is below -1000, where exp is 0 in float64.
GATE, _LARGEST_CHILD_LOGIT = 2000.0, 500.0


def gated(links: Links, parents: Sequence[Sequence[int]]) -> Links:
    """Gate each link by its `parents`, which are earlier places in the chain."""
    parents = [list(own) for own in parents]
    if len(parents) != links.n_labels or not all(
        type(parent) is int and 0 <= parent < child
        for child, own in enumerate(parents)
        for parent in own
    ):
        raise InputError("Each label's parents must come before it in the order.")
    if type(links) is GenericLinks:
        return _GatedGeneric(**vars(links), learned=links, parents=parents)
    if not isinstance(links, ScoredLinks):
        raise InputError("This learner does not support a hierarchy.")
    gates = np.zeros_like(links.coupling)
    for child, own in enumerate(parents):
        gates[own, child] = GATE
    return _GatedScored(links.scorer, links.coupling + gates, links, parents, gates.sum(axis=0))


def ungated(links: Links) -> Links:
    """Return the links as they were learned."""
    return links.learned if isinstance(links, _Gated) else links


class _Gated:
    learned: Links
    parents: list[list[int]]

    def to_state(self) -> State:
        return {"links": self.learned, "parents": self.parents}

    @classmethod
    def from_state(cls, state: State) -> Links:
        return gated(state["links"], state["parents"])


@stored_as("gated_scored_links")
@dataclass(frozen=True, eq=False)
class _GatedScored(_Gated, ScoredLinks):
    learned: ScoredLinks
    parents: list[list[int]]
    shut: np.ndarray

    def logits(self, X: Table, rows: slice, shared: Scores) -> np.ndarray:
        logits = self.learned.logits(X, rows, shared)
        return np.minimum(logits, np.where(self.shut, _LARGEST_CHILD_LOGIT, np.inf)) - self.shut


@stored_as("gated_generic_links")
@dataclass(frozen=True, eq=False, kw_only=True)
class _GatedGeneric(_Gated, GenericLinks):
    learned: GenericLinks
    parents: list[list[int]]

    def log_proba(self, X: Table, level: int, rows: np.ndarray, prefixes: np.ndarray) -> np.ndarray:
        steps = np.tile([0.0, -GATE], (len(rows), 1))
        if (is_open := (prefixes[:, self.parents[level]] == 1).all(axis=1)).any():
            steps[is_open] = self.learned.log_proba(X, level, rows[is_open], prefixes[is_open])
        return steps
