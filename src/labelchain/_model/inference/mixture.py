"""A fitted distribution over label sets, in column order. One chain is a mixture of one."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from labelchain._features.views import Viewed
from labelchain._labels.training_data import TrainingData
from labelchain._labels.values import columns_of, is_complete
from labelchain._links.gated import gated
from labelchain._links.protocol import Links, Scores
from labelchain._search.constraints import (
    AllowedSets,
    Constraints,
    Unsatisfiable,
    all_sets,
    check_satisfiable,
    distinct_sets,
)
from labelchain._search.strategies import Exact, Exhaustive, SearchRequest, Strategy
from labelchain._search.sums import Listing, Sums, full_listing, mixed
from labelchain._search.trees import Leaves, ProbabilityTrees, best_distinct, list_allowed
from labelchain._util.arrays import Table, take_rows
from labelchain._util.errors import InputError
from labelchain._util.limits import MAX_ROW_CELLS
from labelchain._util.parallel import stop_flag

_CACHED_CONSTRAINTS = 8
# Scoring this many listed sets takes about as long as estimating from thinned ones.
_FEW_SETS = 4096
# Listing copies each prefix at each level.
_LISTING_STEPS = 2**32


@dataclass(frozen=True, eq=False)
class Member:
    """One chain. Link j predicts column `order[j]`: only here do the two orders meet."""

    links: Links
    order: np.ndarray

    def __post_init__(self) -> None:
        if not np.array_equal(np.sort(self.order), np.arange(self.links.n_labels)):
            raise InputError("The order must list each label once.")
        object.__setattr__(self, "order", np.array(self.order, np.int64))

    @cached_property
    def position(self) -> np.ndarray:
        """Each column's place in the chain."""
        return np.argsort(self.order)

    @cached_property
    def _in_column_order(self) -> bool:
        return bool((np.diff(self.order) > 0).all())

    def to_columns(self, by_link: np.ndarray) -> np.ndarray:
        return by_link if self._in_column_order else by_link.take(self.position, axis=-1)

    def to_chain(self, by_column: np.ndarray) -> np.ndarray:
        return by_column if self._in_column_order else by_column.take(self.order, axis=-1)

    def gated(self, parents: Sequence[Sequence[int]]) -> "Member":
        """Give each label probability 0 without its `parents`, which are stated by column."""
        by_link = [self.position[list(parents[column])].tolist() for column in self.order]
        return Member(gated(self.links, by_link), self.order)

    def allowed_sets(self, by_column: AllowedSets) -> AllowedSets:
        """Restate constraints in chain order."""
        return AllowedSets(
            by_column.n_labels,
            by_column.min_labels,
            by_column.max_labels,
            [self.position[list(pair)].tolist() for pair in by_column.implies],
            [self.position[list(group)].tolist() for group in by_column.excludes],
            None if by_column.seen is None else distinct_sets(self.to_chain(by_column.seen)),
        )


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
        if data.parents:
            members = [member.gated(data.parents) for member in members]
        return cls(members, data.label_names, pack_seen(data.Y), data.seed)

    @property
    def orders(self) -> list[np.ndarray]:
        return [member.order for member in self.members]

    def __reduce__(self) -> tuple[object, ...]:
        """Leave the cache out of a pickle."""
        return Mixture, (self.members, self.label_names, self.seen, self.seed)

    def features(self, X: Table | Viewed, rows: slice) -> tuple[Table | Viewed, slice]:
        """Return what the scorers read of some rows of X, and where those rows are in it.

        All members share the views. Links that have none read X itself.
        """
        links = self.costliest
        if not links.views or isinstance(X, Viewed):
            return X, rows
        n_rows = rows.stop - rows.start
        block = X if n_rows == X.shape[0] else take_rows(X, rows)
        matrices = [
            view.transform(block) if place in links.reads else np.empty((n_rows, 0))
            for place, view in enumerate(links.views)
        ]
        return Viewed(matrices), slice(0, n_rows)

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
        # Whether the labels are so few that all 2^m sets are summed.
        has_few_labels = allowed_sets.n_labels <= mixture.costs.listed_labels
        self.enumerated = has_few_labels and allowed_sets.seen is None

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
    return np.packbits(distinct_sets(Y[is_complete(Y)]), axis=1)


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


@dataclass(slots=True)
class Joint:
    """The joint distribution of a block of rows: each member's trees, asked in column order."""

    constrained: ConstrainedMixture
    trees: list[ProbabilityTrees]
    # None, or int8 (rows, labels).
    given: np.ndarray | None

    @classmethod
    def of(
        cls,
        constrained: ConstrainedMixture,
        X: Table,
        rows: slice,
        given: np.ndarray | None,
        shared: Scores,
    ) -> "Joint":
        """Work out some rows' logits from their features X, unless `shared` has them already."""
        trees = []
        for member, allowed_sets in zip(constrained.members, constrained.by_member, strict=True):
            own = None if given is None else member.to_chain(given)
            conditions = allowed_sets.conditions(rows.stop - rows.start, own)
            trees.append(member.links.trees(X, rows, conditions, shared))
        return cls(constrained, trees, given)

    @property
    def n_rows(self) -> int:
        return self.trees[0].n_rows

    def take(self, rows: np.ndarray) -> "Joint":
        given = None if self.given is None else self.given[rows]
        return Joint(self.constrained, [trees.take(rows) for trees in self.trees], given)

    def score(self, sets: np.ndarray) -> np.ndarray:
        """Return log-probabilities of sets (rows or 1, sets, labels)."""
        pairs = zip(self.constrained.members, self.trees, strict=True)
        return _log_mean([trees.score(member.to_chain(sets)) for member, trees in pairs])

    def score_listing(self, listing: Listing) -> np.ndarray:
        """Score the allowed sets, with -inf where a set disagrees with the given labels."""
        if self.constrained.enumerated:
            pairs = zip(self.constrained.ranks, self.trees, strict=True)
            scores = _log_mean([trees.score_all().take(ranks, axis=1) for ranks, trees in pairs])
        else:
            scores = self.score(listing.sets[None])
        if self.given is not None:
            agreeing = listing.agreeing(self.given)
            check_satisfiable(agreeing.any(axis=1))
            scores[~agreeing] = -np.inf
        return scores

    def mix(self, by_member: list[Sums]) -> Sums:
        """Mix sums that are each in their member's chain order."""
        pairs = zip(self.constrained.members, by_member, strict=True)
        return mixed([sums.reordered(member.to_columns) for member, sums in pairs])


# The most probable sets of a mixture, found among the best sets of its members.
#
# A set that no member lists is no likelier, under each member, than the last set that it does list.
# The mean of those bounds is what a candidate must beat to be proved. This is the threshold
# algorithm of Fagin, Lotem and Naor (2003).

# How many times k sets each member lists, round by round.
_DEPTHS = (2, 8, 32)
# Scoring a listed set costs about a tenth as much a label as searching costs a node.
_LISTED_LABELS_A_NODE = 10
_MAX_CELLS = 2**24
_ROUNDING = 1e-12


def search(joint: Joint, strategy: Strategy, request: SearchRequest) -> Leaves:
    """Return each row's best `request.k` sets found, in column order."""
    if len(joint.trees) == 1:
        leaves = strategy._search(joint.trees[0], request)
        return Leaves(joint.constrained.members[0].to_columns(leaves.sets), *leaves[1:])
    if not isinstance(strategy, Exact | Exhaustive):
        return _pool(joint, strategy, request, request.k)[0]

    listing = joint.constrained.listing
    if isinstance(strategy, Exhaustive):
        if listing is None:
            return _best_of_all(joint, request.k)
    elif listing is not None:
        budget = strategy.max_nodes or request.costs.default_nodes
        listing = listing if listing.sets.size <= budget * _LISTED_LABELS_A_NODE else None
    leaves, may_deepen = _pool(joint, strategy, request, _DEPTHS[0] * request.k)
    for depth in _DEPTHS[1:]:
        n_sets = len(joint.trees) * depth * request.k
        if n_sets >= (MAX_ROW_CELLS // request.n_labels if listing is None else len(listing.sets)):
            break
        for rows in _in_steps(~leaves.optimal & may_deepen, n_sets * request.n_labels):
            deeper, may_deepen[rows] = _pool(joint.take(rows), strategy, request, depth * request.k)
            _merge(leaves, rows, deeper)
    if listing is not None:
        for rows in _in_steps(~leaves.optimal, 8 * len(joint.trees) * len(listing.sets)):
            _merge(leaves, rows, _best_listed(joint.take(rows), listing, request.k))
    return leaves


def _pool(
    joint: Joint, strategy: Strategy, request: SearchRequest, depth: int
) -> tuple[Leaves, np.ndarray]:
    """Rank the members' `depth` best sets; also tell where every member proved its list."""
    found = [strategy._search(trees, request._replace(k=depth)) for trees in joint.trees]
    pairs = zip(joint.constrained.members, found, strict=True)
    sets = np.concatenate([member.to_columns(part.sets) for member, part in pairs], axis=1)
    scores = np.where(sets[..., 0] < 0, -np.inf, joint.score(np.maximum(sets, 0)))
    bound = _log_mean([part.unexplored for part in found]) - _ROUNDING
    nodes = np.sum([part.nodes for part in found], axis=0)
    proved = np.all([part.optimal for part in found], axis=0)
    return Leaves(*best_distinct(sets, scores, request.k), nodes, bound), proved


def _best_listed(joint: Joint, listing: Listing, k: int) -> Leaves:
    scores = joint.score_listing(listing)
    places = np.argsort(-scores, axis=1, kind="stable")[:, :k]
    nodes = np.full(joint.n_rows, len(joint.trees) * listing.sets.size)
    best = np.take_along_axis(scores, places, axis=1)
    return Leaves(listing.sets[places], best, nodes, np.full(joint.n_rows, -np.inf))


def _best_of_all(joint: Joint, k: int) -> Leaves:
    """Score all 2^m sets, a row at a time, in a table with one axis a label."""
    allowed_sets = joint.constrained.allowed_sets
    n_labels = allowed_sets.n_labels
    states = allowed_sets.conditions(joint.n_rows, joint.given).states
    leaves, allowed = Leaves.none(joint.n_rows, k, n_labels), allowed_sets.mask
    leaves.nodes[:], leaves.unexplored[:] = len(joint.trees) * (2 ** (n_labels + 1) - 1), -np.inf
    for row in range(joint.n_rows):
        if stop_flag()[0]:
            break
        table = np.full((2,) * n_labels, -np.inf)
        for member, trees in zip(joint.constrained.members, joint.trees, strict=True):
            own = trees.take(np.array([row])).score_all().reshape(table.shape)
            np.logaddexp(table, own.transpose(member.position), out=table)
        for label in np.flatnonzero(states[row] >= 0):
            table.swapaxes(0, label)[1 - states[row, label]] = -np.inf
        scores = np.where(allowed, table.ravel() - np.log(len(joint.trees)), -np.inf)
        kth_best = np.partition(scores, -min(k, len(scores)))[-min(k, len(scores))]
        places = np.flatnonzero((scores >= kth_best) & (scores > -np.inf))
        places = places[np.argsort(-scores[places], kind="stable")[:k]]
        if not len(places):
            raise Unsatisfiable(row)
        leaves.sets[row, : len(places)] = places[:, None] >> np.arange(n_labels)[::-1] & 1
        leaves.log_proba[row, : len(places)] = scores[places]
    return leaves


def _merge(leaves: Leaves, rows: np.ndarray, more: Leaves) -> None:
    before = leaves.take(rows)
    sets = np.concatenate([before.sets, more.sets], axis=1)
    best = best_distinct(sets, np.hstack([before.log_proba, more.log_proba]), before.sets.shape[1])
    bound = np.minimum(before.unexplored, more.unexplored)
    leaves.put(rows, Leaves(*best, before.nodes + more.nodes, bound))


def _in_steps(wanted: np.ndarray, cells_a_row: int) -> list[np.ndarray]:
    rows, step = np.flatnonzero(wanted), max(1, _MAX_CELLS // cells_a_row)
    return [rows[start : start + step] for start in range(0, len(rows), step)]


def _log_mean(by_member: list[np.ndarray]) -> np.ndarray:
    """Mix the members' log-probabilities."""
    if len(by_member) == 1:
        return by_member[0]
    stacked = np.array(by_member)
    highest = stacked.max(axis=0, initial=-1e300)
    with np.errstate(divide="ignore"):
        return highest + np.log(np.exp(stacked - highest).mean(axis=0))
