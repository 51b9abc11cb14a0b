"""What a back end offers: the probability trees of a block of rows, and walks over them."""

from abc import ABC, abstractmethod
from typing import NamedTuple, Protocol, Self

import numpy as np

from labelchain._search.constraints import AllowedSets, RowConditions, all_sets, count_copies
from labelchain._search.kernels.steps import FREE, assign_all, fill_allowed
from labelchain._search.sums import Sums, Thinned, full_listing

NO_SET = -1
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


class Leaves(NamedTuple):
    """Each row's k best leaves found, best first. A place with no leaf has NO_SET and -inf.

    `sets` is int8 (rows, k, labels) and `log_proba` is (rows, k). `unexplored` is the highest
    log-probability that any leaf not listed could have.
    """

    sets: np.ndarray
    log_proba: np.ndarray
    nodes: np.ndarray
    unexplored: np.ndarray

    @classmethod
    def none(cls, n_rows: int, k: int, n_labels: int) -> "Leaves":
        sets = np.full((n_rows, k, n_labels), NO_SET, np.int8)
        log_proba = np.full((n_rows, k), -np.inf)
        return cls(sets, log_proba, np.zeros(n_rows, np.int64), np.zeros(n_rows))

    @property
    def optimal(self) -> np.ndarray:
        """Whether the listed leaves are proved to be the best."""
        return self.log_proba[:, -1] >= self.unexplored

    def take(self, rows: np.ndarray) -> "Leaves":
        return Leaves(*(part[rows] for part in self))

    def put(self, rows: np.ndarray, other: "Leaves") -> None:
        for part, replacement in zip(self, other, strict=True):
            part[rows] = replacement


class ProbabilityTrees(Protocol):
    """One tree a row, restricted to `conditions`. Labels are in chain order.

    A back end inherits from this. The methods that have a body work from the others, and it
    overrides those that it can do better.
    """

    n_rows: int
    n_labels: int
    conditions: RowConditions
    branching: Branching

    def take(self, rows: np.ndarray) -> Self:
        """Return the trees of some rows."""

    def steps(self, level: int, rows: np.ndarray, prefixes: np.ndarray) -> np.ndarray:
        """Return the log-probability of each child, given each prefix: (len(rows), children)."""

    def score(self, sets: np.ndarray) -> np.ndarray:
        """Return log-probabilities of sets (rows or 1, sets, labels), allowed or not."""

    def greedy(self) -> Leaves:
        """Take the likelier allowed child at each level."""
        return self.branch_and_bound(1, max_nodes=0)

    def beam(self, width: int, k: int) -> Leaves:
        """Keep the `width` likeliest nodes at each level; return the best k leaves."""

    def branch_and_bound(self, k: int, max_nodes: int, prune: bool = True) -> Leaves:
        """Find the k best leaves, or stop near `max_nodes`. The first descent always finishes."""

    def best_first(self, epsilon: float, max_nodes: int) -> tuple[Leaves, np.ndarray]:
        """Run the epsilon-approximate search; also tell which rows ran out of nodes."""

    def draw(self, n_samples: int, seeds: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Draw sets (rows, samples, labels) with no conditions; also return log-probabilities."""

    def climb(self, sets: np.ndarray) -> np.ndarray:
        """Improve allowed sets (rows, sets, labels) in place by flips; return log-probabilities."""

    def estimate(self, n_samples: int, seed: np.uint64, by_size: bool) -> Sums:
        """Estimate the sums with no conditions, at least as well as `n_samples` draws do."""

    def thinned(self, log_resolution: np.ndarray, width: int, seeds: np.ndarray) -> Thinned:
        """Return up to `width` weighted sets a row that meet the conditions.

        Nodes that hold less than 1 / resolution of a level's mass need not all be kept.
        """

    def children(self, frontier: Frontier, level: int) -> np.ndarray:
        """Return the scores of the nodes' children, with -inf for those that are not allowed."""
        steps = self.steps(level, frontier.rows, frontier.states)
        scores = np.add(frontier.scores[:, None], steps, order="C")
        if self.conditions.restricted:
            scores[~self.branching.allowed(frontier, level)] = -np.inf
        return scores

    def score_all(self) -> np.ndarray:
        """Return log-probabilities of all 2^m sets in ascending order, allowed or not."""
        return self.score(all_sets(self.n_labels)[None])

    def sum_all(self, by_size: bool) -> Sums:
        """Sum over every set that meets the conditions, which have no `seen`."""
        listing, scores = full_listing(self.n_labels), self.score_all()
        if self.conditions.restricted:
            allowed = self.conditions.allowed_sets.mask & listing.agreeing(self.conditions.states)
            scores[~allowed] = -np.inf
        return listing.sums(scores, by_size)


def best_distinct(sets: np.ndarray, log_proba: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
    """Keep each row's k likeliest distinct candidates, of at least k. The earlier wins a tie."""
    if k > 1:
        sets = np.where(log_proba[..., None] > -np.inf, sets, np.int8(0))
        # Places with no leaf look like the empty set now, so they must come after it.
        sets, log_proba = likeliest(sets, log_proba, sets.shape[1])
        log_proba[count_copies(sets) == 0] = -np.inf
    sets, log_proba = likeliest(sets, log_proba, k)
    sets[log_proba == -np.inf] = NO_SET
    return sets, log_proba


def likeliest(sets: np.ndarray, log_proba: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
    """Keep each row's k likeliest candidates, best first."""
    places = np.argsort(-log_proba, axis=1, kind="stable")[:, :k]
    rows = np.arange(len(sets))[:, None]
    return sets[rows, places], log_proba[rows, places]
