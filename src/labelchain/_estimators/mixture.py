"""A fitted distribution over label sets, in column order. One chain is a mixture of one."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from labelchain._base.errors import InputError
from labelchain._estimators.labels import columns_of
from labelchain._estimators.member import Member
from labelchain._links.linear import LinearLinks
from labelchain._search.constraints import Constraints
from labelchain._search.sets import all_sets
from labelchain._search.space import Region

_CACHED_SCOPES = 8


class Mixture:
    """Equally weighted members, with what they share: label names, training sets and a seed.

    `seen` holds the distinct label sets of training, packed eight labels to a byte.
    """

    def __init__(
        self, members: Sequence[Member], label_names: list[str], seen: np.ndarray, seed: int
    ) -> None:
        self.members, self.label_names, self.seen, self.seed = (
            list(members),
            label_names,
            seen,
            seed,
        )
        self.n_labels = len(label_names)
        self.compiled = all(isinstance(member.links, LinearLinks) for member in members)
        self._scopes: dict[Constraints | None, Scope] = {}
        if {member.links.n_labels for member in members} != {self.n_labels} or (
            seen.shape[1:] != ((self.n_labels + 7) // 8,)
        ):
            raise InputError("The chains, label names and training label sets do not match.")

    def __reduce__(self) -> tuple[Any, ...]:
        return Mixture, (self.members, self.label_names, self.seen, self.seed)

    def scope(self, constraints: Constraints | None) -> "Scope":
        """Apply constraints. They are parameters, so they may change after `fit`."""
        scope = self._scopes.get(check_constraints(constraints))
        if scope is None:
            if len(self._scopes) >= _CACHED_SCOPES:
                self._scopes.clear()
            region = resolve(constraints, self.label_names, self.seen)
            scope = self._scopes[constraints] = Scope(self, region)
        return scope


class Scope:
    """A mixture under constraints: `region` in column order, and each member's in its own."""

    def __init__(self, mixture: Mixture, region: Region) -> None:
        self.members, self.region = mixture.members, region
        self.regions = [member.region(region) for member in self.members]
        # Up to here, listing every set costs less than sampling.
        self.enumerated = region.seen is None and region.n_labels <= (
            14 if mixture.compiled else 10
        )

    @cached_property
    def listing(self) -> np.ndarray | None:
        """Every allowed set in ascending order, or None if they are too many."""
        if not self.enumerated:
            return self.region.seen
        everything = all_sets(self.region.n_labels)
        return (
            everything if self.region.is_everything else everything[self.region.allows(everything)]
        )

    @cached_property
    def listing_as_floats(self) -> np.ndarray:
        return np.asarray(self.listing, np.float64)

    @cached_property
    def ranks(self) -> list[np.ndarray]:
        """For each member, where the enumerated listing stands in its own list of all sets."""
        powers = 1 << np.arange(self.region.n_labels)[::-1]
        return [self.listing @ member.to_columns(powers) for member in self.members]


def check_constraints(constraints: Any) -> Constraints | None:
    """Refuse anything but Constraints or None."""
    if constraints is not None and not isinstance(constraints, Constraints):
        raise InputError(f"constraints must be a Constraints object or None, not {constraints!r}.")
    return constraints


def resolve(constraints: Constraints | None, names: list[str], packed_seen: np.ndarray) -> Region:
    """State constraints by column, and refuse those that no label set meets."""
    n_labels = len(names)
    if constraints is None:
        return Region(n_labels, 0, n_labels)
    region = Region(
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
                "With from_sklearn, pass the training labels as Y."
            )
        region = region.among(np.unpackbits(packed_seen, axis=1, count=n_labels).view(np.int8))
    if region.any_member(np.full(n_labels, -1, np.int8)) is None:
        raise InputError(f"{constraints!r} cannot be met by any set of these {n_labels} labels.")
    return region
