"""The label sets that a search may return: constraints and given labels, in chain order."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from typing import NamedTuple

import numpy as np
from scipy import optimize, sparse

from labelchain._base.errors import InputError
from labelchain._search.kernels.steps import (
    FIRST_BUNDLE,
    FREE,
    NO_BUNDLE,
    Rules,
    fill_admitted,
    fill_starts,
)
from labelchain._search.sets import distinct_sets

_SOLVER_SECONDS = 10


class Unsatisfiable(InputError):
    """The given labels of a row leave no label set that meets the constraints."""

    def __init__(self, row: int) -> None:
        super().__init__(row)
        self.row = row

    def __str__(self) -> str:
        return f"The constraints cannot be met with the labels given for row {self.row} (from 0)."


def check_satisfiable(has_a_set: np.ndarray | np.bool_) -> None:
    """Refuse the first row that has none."""
    if not has_a_set.all():
        raise Unsatisfiable(int(has_a_set.argmin()))


@dataclass(frozen=True, eq=False)
class AllowedSets:
    """Constraints on label positions. `seen`, if any, is sorted and obeys the other rules."""

    n_labels: int
    min_labels: int
    max_labels: int
    implies: Sequence[Sequence[int]] = ()
    excludes: Sequence[Sequence[int]] = ()
    seen: np.ndarray | None = None

    @cached_property
    def is_everything(self) -> bool:
        bounded = self.min_labels > 0 or self.max_labels < self.n_labels
        return not (bounded or self.ties_labels)

    @property
    def ties_labels(self) -> bool:
        """Whether it matters which labels a set has, and not only how many."""
        return bool(self.implies or self.excludes) or self.seen is not None

    @cached_property
    def mask(self) -> np.ndarray:
        """`allows` for all 2^m sets, in ascending order."""
        sizes = np.zeros(1, np.int8)
        for _ in range(self.n_labels):
            sizes = np.concatenate([sizes, sizes + 1])
        mask = (sizes >= min(self.min_labels, 127)) & (sizes <= min(self.max_labels, 127))
        # With one axis a label, a rule strikes out a slab.
        table = mask.reshape((2,) * self.n_labels)
        values = np.indices(table.shape, sparse=True)
        for child, parent in self.implies:
            table &= values[child] <= values[parent]
        for group in self.excludes:
            for first, second in combinations(set(group), 2):
                table &= values[first] + values[second] < 2
        return mask

    @cached_property
    def mask_by_bits(self) -> np.ndarray:
        """The same with label j as bit j of a set's place, or nothing if all are allowed."""
        if self.is_everything:
            return np.empty(0, bool)
        return self.mask.reshape((2,) * self.n_labels).T.flatten()

    def among(self, sets: np.ndarray) -> "AllowedSets":
        """Return the list of those `sets` that this one allows."""
        allowed = distinct_sets(sets[self.allows(sets)])
        return AllowedSets(self.n_labels, 0, self.n_labels, seen=allowed)

    def allows(self, sets: np.ndarray) -> np.ndarray:
        """Test whole sets against every rule but `seen`."""
        matrix, lowest, highest = self._inequalities
        sums = sparse.csr_array(sets) @ matrix.T
        return ((lowest <= sums.toarray()) & (sums.toarray() <= highest)).all(axis=1)

    def any_member(self, state: np.ndarray, gains: np.ndarray | None = None) -> np.ndarray | None:
        """Return an allowed completion of `state`, favouring `gains`, or None if there is none.

        With `min_labels` this is NP-hard, which is why a search alone cannot be sure of it.
        """
        if self.seen is not None:
            fixed = state != FREE
            matches = np.flatnonzero((self.seen[:, fixed] == state[fixed]).all(axis=1))
            worth = np.zeros(len(matches)) if gains is None else self.seen[matches] @ gains
            return self.seen[matches[worth.argmax()]] if len(matches) else None
        fewest = (state == 1).astype(np.int8)
        if gains is None:
            # The solver takes a second on thousands of labels, and the first free ones often do.
            lacking = max(self.min_labels - np.count_nonzero(fewest), 0)
            first = fewest.copy()
            first[np.flatnonzero(state == FREE)[:lacking]] = 1
            if self.allows(first[None])[0]:
                return first
        solved = optimize.milp(
            np.zeros(self.n_labels) if gains is None else -np.clip(gains, -1e3, 1e3),
            integrality=np.ones(self.n_labels),
            bounds=optimize.Bounds(fewest, state != 0),
            constraints=optimize.LinearConstraint(*self._inequalities),
            options={"time_limit": _SOLVER_SECONDS},
        )
        if solved.x is None and solved.status == 1:
            raise InputError(
                f"No label set that meets the constraints was found in {_SOLVER_SECONDS} seconds. "
                "Lower min_labels."
            )
        return None if solved.x is None else solved.x.round().astype(np.int8)

    @cached_property
    def _inequalities(self) -> tuple[sparse.csr_array, np.ndarray, np.ndarray]:
        implications = self._incidence([pair[:1] for pair in self.implies]) - self._incidence(
            [pair[1:] for pair in self.implies]
        )
        groups = self._incidence([range(self.n_labels), *self.excludes])
        lowest = [self.min_labels] + [0] * len(self.excludes) + [-1] * len(self.implies)
        highest = [self.max_labels] + [1] * len(self.excludes) + [0] * len(self.implies)
        return sparse.vstack([groups, implications], "csr"), np.array(lowest), np.array(highest)

    def _incidence(self, groups: Sequence[Sequence[int]]) -> sparse.csr_array:
        members = [sorted(set(group)) for group in groups]
        # SciPy 1.14's integer solver takes only 32-bit indices.
        starts = np.cumsum([0, *map(len, members)], dtype=np.int32)
        columns = np.array([label for group in members for label in group], np.int32)
        values = np.ones(len(columns), np.int32)
        return sparse.csr_array((values, columns, starts), (len(groups), self.n_labels))

    @cached_property
    def rules(self) -> Rules:
        """Work out all that each choice forces, by closing over the direct implications."""
        n_labels = self.n_labels
        pairs = np.array(self.implies, np.int64).reshape(-1, 2)
        together = self._incidence(self.excludes)
        first, second = (together.T @ together).nonzero()
        first, second = first[first != second], second[first != second]
        itself = np.arange(2 * n_labels)
        causes = np.concatenate([itself, 2 * pairs[:, 0] + 1, 2 * pairs[:, 1], 2 * first + 1])
        effects = np.concatenate([itself, 2 * pairs[:, 1] + 1, 2 * pairs[:, 0], 2 * second])
        forces = sparse.csr_array((np.ones(len(causes), bool), (causes, effects)))
        while (further := forces @ forces).nnz > forces.nnz:
            forces = further
        seen = np.empty((0, n_labels), np.int8) if self.seen is None else self.seen
        starts, effects = forces.indptr.astype(np.int64), forces.indices.astype(np.int32)
        bundles = self._bundles()
        effects = effects[np.lexsort((bundles[effects >> 1], itself.repeat(np.diff(starts))))]
        return Rules(starts, effects, bundles, self.min_labels, self.max_labels, seen)

    def _bundles(self) -> np.ndarray:
        """Give each label to one of its groups. A bundle adds at most one label to a set."""
        bundles = np.full(self.n_labels, NO_BUNDLE)
        for group in sorted(self.excludes, key=len, reverse=True) if self.min_labels else ():
            if unclaimed := [label for label in group if bundles[label] == NO_BUNDLE]:
                bundles[unclaimed] = max(FIRST_BUNDLE, bundles.max() + 1)
        return bundles

    @cached_property
    def _root(self) -> tuple[np.ndarray, np.ndarray]:
        """The empty prefix, with 0 for each label that contradicts itself or forces too many."""
        rules, n_labels = self.rules, self.n_labels
        state = np.full(n_labels, FREE, np.int8)
        for label in range(n_labels):
            forced = rules.effects[rules.starts[2 * label + 1] : rules.starts[2 * label + 2]]
            if 2 * label in forced or (forced & 1).sum() > self.max_labels:
                state[label] = 0
        free = np.bincount(rules.bundles, state == FREE, FIRST_BUNDLE).astype(np.int64)
        possible = free[NO_BUNDLE] + np.count_nonzero(free[FIRST_BUNDLE:])
        return state, np.array([0, possible, 0, len(rules.seen), *free[FIRST_BUNDLE:]], np.int64)

    def conditions(self, n_rows: int, given: np.ndarray | None = None) -> "RowConditions":
        """Return the starting point of each of `n_rows` searches."""
        states, tallies = (np.repeat(part[None], n_rows, axis=0) for part in self._root)
        if given is not None:
            met = np.empty(n_rows, bool)
            fill_starts(self.rules, np.ascontiguousarray(given), states, tallies, met)
            check_satisfiable(met)
        return RowConditions(self, states, tallies, given is not None or not self.is_everything)


class RowConditions(NamedTuple):
    """The allowed sets, with one starting state and tally a row."""

    allowed_sets: AllowedSets
    states: np.ndarray
    tallies: np.ndarray
    restricted: bool

    def take(self, rows: np.ndarray) -> "RowConditions":
        return self._replace(states=self.states[rows], tallies=self.tallies[rows])

    def admits(self, sets: np.ndarray) -> np.ndarray:
        """Test sets of shape (rows, sets, labels)."""
        admitted = np.ones(sets.shape[:2], bool)
        if self.restricted:
            fill_admitted(self.allowed_sets.rules, self.states, self.tallies, sets, admitted)
        return admitted
