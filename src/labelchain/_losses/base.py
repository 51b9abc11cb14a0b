"""What every loss does, and the sets that it may choose from."""

from abc import ABC, abstractmethod
from typing import ClassVar, NamedTuple

import numpy as np

from labelchain._search.constraints import RowConditions, Unsatisfiable
from labelchain._search.kernels.gains import fill_best_gains, fill_closures
from labelchain._search.sums import Listing, Sums
from labelchain._util.parallel import stop_flag

_NODES_A_SEARCH = 20_000


class Loss(ABC):
    """Scores predictions against the truth."""

    # Whether the best prediction is the most probable set, which `inference` looks for.
    searches: ClassVar[bool] = True
    higher_is_better: ClassVar[bool] = True

    @property
    @abstractmethod
    def name(self) -> str:
        """The value of the `loss` parameter."""

    @property
    def key(self) -> str:
        """What its calibration is stored under. Losses that decide differently differ in it."""
        return self.name

    def for_labels(self, names: list[str]) -> "Loss":
        """Return the loss for a model's labels, or refuse one that names others."""
        return self

    @abstractmethod
    def score(
        self, truth: np.ndarray, predicted: np.ndarray, weight: np.ndarray | None = None
    ) -> float:
        """Measure 0/1 predictions. Cells of `truth` that are neither 0 nor 1 are left out."""


class DecidingLoss(Loss):
    """A loss whose best prediction is decided from the whole distribution, with no search."""

    searches = False
    # Whether it reads `Sums.by_size`.
    needs_sizes: ClassVar[bool] = False

    @abstractmethod
    def decide(self, belief: Sums, choices: "Choices") -> np.ndarray:
        """Return each row's best allowed set."""


def outcomes(truth: np.ndarray, predicted: np.ndarray) -> tuple[np.ndarray, ...]:
    """Return masks of the known cells: hits, false alarms and misses."""
    on = predicted == 1
    return (truth == 1) & on, (truth == 0) & on, (truth == 1) & ~on


def known_cells(truth: np.ndarray, weight: np.ndarray | None) -> np.ndarray:
    """Return each row's number of known labels, times its weight."""
    counts = ((truth == 0) | (truth == 1)).sum(axis=1)
    return counts if weight is None else counts * weight


def mean_of_rows(values: np.ndarray, truth: np.ndarray, weight: np.ndarray | None) -> float:
    """Average over the rows that have a known label."""
    scored = known_cells(truth, None) > 0
    return float(np.average(values, weights=scored if weight is None else scored * weight))


class Choices(NamedTuple):
    """The sets that a decision may pick, and the best of them where each label adds its own gain.

    `conditions` are each row's, in column order. `listing` has the allowed sets, if they are few.
    """

    conditions: RowConditions
    listing: Listing | None

    def take(self, rows: np.ndarray) -> "Choices":
        return Choices(self.conditions.take(rows), self.listing)

    def size_range(self) -> tuple[np.ndarray, np.ndarray]:
        """Bound the size of each row's sets."""
        allowed_sets, states = self.conditions.allowed_sets, self.conditions.states
        smallest = np.maximum(allowed_sets.min_labels, (states == 1).sum(axis=1))
        return smallest, np.minimum(allowed_sets.max_labels, (states != 0).sum(axis=1))

    def allows_empty(self) -> np.ndarray:
        """Tell which rows may have no label."""
        seen = self.conditions.allowed_sets.seen
        return (self.size_range()[0] == 0) & (seen is None or not seen[0].any())

    def best(self, gains: np.ndarray) -> np.ndarray:
        """Return each row's allowed set with the highest summed `gains`."""
        allowed_sets, states = self.conditions.allowed_sets, self.conditions.states
        if self.listing is not None and allowed_sets.ties_labels:
            return self.listing.best(gains, states)[0]
        sets = np.where(states < 0, gains > 0, states).astype(np.int8)
        if allowed_sets.is_everything:
            return sets
        sizes = self.size_range()
        if not allowed_sets.ties_labels:
            return self._top(gains, np.clip(sets.sum(axis=1), *sizes))
        if allowed_sets.implies:
            fill_closures(allowed_sets.rules, states, gains, sets)
        # The best set under some of the rules is the best under all, if it obeys them.
        if (rows := np.flatnonzero(~allowed_sets.allows(sets))).size:
            to_beat = np.full(len(rows), -np.inf)
            bounds = sizes[0][rows], sizes[1][rows]
            sets[rows], values = self.take(rows)._search(gains[rows], *bounds, to_beat)
            for row in rows[values == -np.inf]:
                sets[row] = self.any_set(row, gains[row])
        return sets

    def best_of_size(
        self, gains: np.ndarray, sizes: np.ndarray, to_beat: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return each row's best set of its size and its gain, which is -inf if there is none.

        A set that gains no more than the row's `to_beat` need not be found.
        """
        allowed_sets = self.conditions.allowed_sets
        if self.listing is not None and allowed_sets.ties_labels:
            return self._best_listed(self.listing, gains, sizes)
        smallest, largest = self.size_range()
        sets = self._top(gains, sizes)
        possible = (smallest <= sizes) & (sizes <= largest)
        values = np.where(possible, (gains * sets).sum(axis=1), -np.inf)
        if allowed_sets.ties_labels:
            rows = np.flatnonzero((values > to_beat) & ~allowed_sets.allows(sets))
            if len(rows):
                bounds = sizes[rows], sizes[rows], to_beat[rows]
                sets[rows], values[rows] = self.take(rows)._search(gains[rows], *bounds)
        return sets, values

    def any_set(self, row: int, gains: np.ndarray) -> np.ndarray:
        """Find an allowed set for a row whose search met only dead ends."""
        found = self.conditions.allowed_sets.any_member(self.conditions.states[row], gains)
        if found is None:
            raise Unsatisfiable(int(row))
        return found

    def _best_listed(
        self, listing: Listing, gains: np.ndarray, sizes: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        sets, values = np.zeros(gains.shape, np.int8), np.full(len(gains), -np.inf)
        for size in listing.of_size.keys() & sizes.tolist():
            rows = np.flatnonzero(sizes == size)
            states = self.conditions.states[rows]
            sets[rows], values[rows] = listing.of_size[size].best(gains[rows], states)
        return sets, values

    def _ranked(self, gains: np.ndarray) -> np.ndarray:
        states = self.conditions.states
        priority = np.where(states < 0, -gains, np.where(states, -np.inf, np.inf))
        return np.argsort(priority, axis=1, kind="stable")

    def _top(self, gains: np.ndarray, sizes: np.ndarray) -> np.ndarray:
        chosen = np.empty(gains.shape, np.int8)
        in_set = np.arange(gains.shape[1]) < sizes[:, None]
        np.put_along_axis(chosen, self._ranked(gains), in_set, axis=1)
        return chosen

    def _search(
        self, gains: np.ndarray, smallest: np.ndarray, largest: np.ndarray, to_beat: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        sets, values = np.zeros(gains.shape, np.int8), np.full(len(gains), -np.inf)
        allowed_sets, states, tallies, _ = self.conditions
        conditions = allowed_sets.rules, states, tallies
        problem = np.ascontiguousarray(gains), self._ranked(gains), smallest, largest, to_beat
        fill_best_gains(*conditions, *problem, _NODES_A_SEARCH, sets, values, stop_flag())
        return sets, values
