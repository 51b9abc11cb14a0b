"""A fitted distribution over label sets, in column order. One chain is a mixture of one."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from labelchain._base.errors import InputError
from labelchain._base.label_names import columns_of
from labelchain._base.label_values import UNKNOWN
from labelchain._base.training_data import TrainingData
from labelchain._inference.member import Member
from labelchain._links.gated import gated
from labelchain._links.protocol import Links
from labelchain._search.allowed import AllowedSets
from labelchain._search.constraints import Constraints
from labelchain._search.frontier import list_allowed
from labelchain._search.sets import all_sets, distinct_sets
from labelchain._search.sums import Listing, full_listing

_CACHED_CONSTRAINTS = 8
# Scoring this many listed sets takes about as long as estimating from thinned ones.
_FEW_SETS = 4096
# Listing copies each prefix at each level.
_LISTING_STEPS = 2**32


class Mixture:
    """Equally weighted members, with what they share: label names, training sets and a seed.

    `seen` holds the distinct label sets of training, packed eight labels to a byte.
    """

    def __init__(
        self, members: Sequence[Member], label_names: list[str], seen: np.ndarray, seed: int
    ) -> None:
        self.members, self.label_names = list(members), label_names
        self.seen, self.seed = seen, seed
        self.n_labels = len(label_names)
        # Every member can work within the limits of the costliest.
        self.costliest = min((member.links for member in members), key=lambda links: links.costs)
        self.costs = self.costliest.costs
        self._constrained: dict[Constraints | None, ConstrainedMixture] = {}
        if {member.links.n_labels for member in members} != {self.n_labels} or (
            seen.shape[1:] != ((self.n_labels + 7) // 8,)
        ):
            raise InputError("The chains, label names and training label sets do not match.")

    @classmethod
    def learned(
        cls, links: Sequence[Links], orders: Sequence[np.ndarray], data: TrainingData
    ) -> "Mixture":
        """Return the distribution of links that were learned from `data`."""
        members = list(map(Member, links, orders))
        for at, member in enumerate(members if data.parents else ()):
            parents = [member.position[list(data.parents[c])].tolist() for c in member.order]
            members[at] = Member(gated(member.links, parents), member.order)
        return cls(members, data.label_names, pack_seen(data.Y), data.seed)

    @property
    def orders(self) -> list[np.ndarray]:
        return [member.order for member in self.members]

    def __reduce__(self) -> tuple[Any, ...]:
        return Mixture, (self.members, self.label_names, self.seen, self.seed)

    def under(self, constraints: Constraints | None) -> "ConstrainedMixture":
        """Apply constraints. They are parameters, so they may change after `fit`."""
        constrained = self._constrained.get(constraints)
        if constrained is None:
            if len(self._constrained) >= _CACHED_CONSTRAINTS:
                self._constrained.clear()
            allowed_sets = resolve(constraints, self.label_names, self.seen)
            constrained = self._constrained[constraints] = ConstrainedMixture(self, allowed_sets)
        return constrained


class ConstrainedMixture:
    """A mixture under constraints: `allowed_sets` in column order, and each member's in its own."""

    def __init__(self, mixture: Mixture, allowed_sets: AllowedSets) -> None:
        self.members, self.allowed_sets = mixture.members, allowed_sets
        self.costs = mixture.costs
        self.by_member = [member.allowed_sets(allowed_sets) for member in self.members]
        self.enumerated = allowed_sets.seen is None and allowed_sets.n_labels <= (
            mixture.costs.listed_labels
        )

    @cached_property
    def listing(self) -> Listing | None:
        """Every allowed set in ascending order, or None if they are too many."""
        allowed_sets, n_labels = self.allowed_sets, self.allowed_sets.n_labels
        if allowed_sets.is_everything:
            return full_listing(n_labels) if self.enumerated else None
        if self.enumerated:
            return Listing(all_sets(n_labels)[allowed_sets.mask])
        most = min(2**self.costs.listed_labels, _FEW_SETS, _LISTING_STEPS // n_labels**2)
        sets = list_allowed(allowed_sets, most) if allowed_sets.seen is None else allowed_sets.seen
        return None if sets is None else Listing(sets)

    @cached_property
    def ranks(self) -> list[np.ndarray]:
        """For each member, where the enumerated listing stands in its own list of all sets."""
        sets = all_sets(self.allowed_sets.n_labels)[self.allowed_sets.mask]
        powers = 1 << np.arange(self.allowed_sets.n_labels)[::-1]
        return [sets @ member.to_columns(powers) for member in self.members]


def pack_seen(Y: np.ndarray) -> np.ndarray:
    """Return the distinct complete rows of Y, eight labels to a byte."""
    return np.packbits(distinct_sets(Y[(Y != UNKNOWN).all(axis=1)]), axis=1)


def check_constraints(constraints: object) -> Constraints | None:
    """Refuse anything but Constraints or None."""
    if constraints is not None and not isinstance(constraints, Constraints):
        raise InputError(f"constraints must be a Constraints object or None, not {constraints!r}.")
    return constraints


def resolve(
    constraints: Constraints | None, names: list[str], packed_seen: np.ndarray
) -> AllowedSets:
    """State constraints by column, and refuse those that no label set meets."""
    n_labels = len(names)
    if constraints is None:
        return AllowedSets(n_labels, 0, n_labels)
    allowed_sets = AllowedSets(
        n_labels,
        constraints.min_labels or 0,
        n_labels if constraints.max_labels is None else constraints.max_labels,
        [columns_of(pair, names, "implies") for pair in constraints.implies or ()],
        [columns_of(group, names, "excludes") for group in constraints.excludes or ()],
    )
    if constraints.seen_only:
        if not len(packed_seen):
            raise InputError(
                "seen_only cannot be met: this model knows no fully labelled training row. "
                "ProbabilisticClassifierChain.from_sklearn takes the training labels as Y; "
                "any other model must be fitted on some."
            )
        allowed_sets = allowed_sets.among(
            np.unpackbits(packed_seen, axis=1, count=n_labels).view(np.int8)
        )
    if allowed_sets.any_member(np.full(n_labels, -1, np.int8)) is None:
        raise InputError(f"{constraints!r} cannot be met by any set of these {n_labels} labels.")
    return allowed_sets
