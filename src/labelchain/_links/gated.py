"""Links under a hierarchy: a child has probability 0 unless all its parents are on.

The gate is one more linear term. A child's logit loses _GATE for each parent, and gets it back when
that parent is on, so every method walks gated links as it does any others.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from labelchain._links.generic import GenericLinks
from labelchain._links.protocol import Links, Scores
from labelchain._links.scored import ScoredLinks
from labelchain._solvers.linear import Scorer
from labelchain._util.arrays import Table
from labelchain._util.errors import InputError
from labelchain._util.stored import fields_of, stored_as

# A child's logit is capped, so behind a shut gate it is below -1000, where exp is 0 in float64.
_GATE, _LARGEST_CHILD_LOGIT = 2000.0, 500.0


def gated(links: Links, parents: Sequence[Sequence[int]]) -> Links:
    """Gate each link by its `parents`, which are earlier places in the chain."""
    parents = [list(own) for own in parents]
    if type(links) is GenericLinks:
        return _GatedGeneric(**fields_of(links), parents=parents)
    if isinstance(links, ScoredLinks):
        return _GatedScored(links, parents)
    raise InputError("This learner does not support a hierarchy.")


def ungated(links: Links) -> Links:
    """Return links that have the weights or the classifiers as they were learned."""
    return links.links if isinstance(links, _GatedScored) else links


@stored_as("gated_scored_links")
@dataclass(frozen=True, eq=False)
class _GatedScored(ScoredLinks):
    links: ScoredLinks
    parents: list[list[int]]
    scorer: Scorer = field(init=False)
    coupling: np.ndarray = field(init=False)
    # What each logit loses while all the label's parents are off.
    shut: np.ndarray = field(init=False)

    def __post_init__(self) -> None:
        _check_parents(self.parents, self.links.n_labels)
        gates = np.zeros_like(self.links.coupling)
        for child, own in enumerate(self.parents):
            gates[own, child] = _GATE
        coupling = self.links.coupling + gates
        vars(self).update(scorer=self.links.scorer, coupling=coupling, shut=gates.sum(axis=0))
        super().__post_init__()

    def logits(self, X: Table, rows: slice, shared: Scores) -> np.ndarray:
        logits = self.links.logits(X, rows, shared)
        return np.minimum(logits, np.where(self.shut, _LARGEST_CHILD_LOGIT, np.inf)) - self.shut


@stored_as("gated_generic_links")
@dataclass(frozen=True, eq=False, kw_only=True)
class _GatedGeneric(GenericLinks):
    parents: list[list[int]]

    def __post_init__(self) -> None:
        super().__post_init__()
        _check_parents(self.parents, self.n_labels)

    def log_proba(self, X: Table, level: int, rows: np.ndarray, prefixes: np.ndarray) -> np.ndarray:
        steps = np.tile([0.0, -_GATE], (len(rows), 1))
        is_open = (prefixes[:, self.parents[level]] == 1).all(axis=1)
        if is_open.any():
            steps[is_open] = super().log_proba(X, level, rows[is_open], prefixes[is_open])
        return steps


def _check_parents(parents: list[list[int]], n_labels: int) -> None:
    are_earlier = all(0 <= parent < child for child, own in enumerate(parents) for parent in own)
    if len(parents) != n_labels or not are_earlier:
        raise InputError("Each label's parents must come before it in the order.")
