"""Constraints as the user states them, and the label sets that they allow."""

from collections.abc import Iterable, Mapping, Sequence, Set
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import combinations
from numbers import Integral
from typing import NamedTuple

import numpy as np
from scipy import optimize, sparse

from labelchain._search.kernels.steps import (
    FIRST_BUNDLE,
    FREE,
    NO_BUNDLE,
    Rules,
    fill_admitted,
    fill_starts,
)
from labelchain._util.errors import InputError, check_count
from labelchain._util.jit import kernel
from labelchain._util.limits import MAX_LABELS
from labelchain._util.stored import stored_as

Label = int | str
_SOLVER_SECONDS = 10


@stored_as("constraints")
@dataclass(frozen=True, kw_only=True)
class Constraints:
    """Rules that every predicted label set obeys. Labels go by name or by column index.

    Parameters
    ----------
    min_labels, max_labels : int, optional
        Bounds on the number of labels in a set.
    implies : sequence of pairs, optional
        For each `(a, b)`, a set that has `a` also has `b`.
    excludes : sequence of groups, optional
        A set has at most one label of each group.
    seen_only : bool
        Allow only the label sets of fully labelled training rows.

    Examples
    --------
    >>> import labelchain as lc
    >>> X, Y = [[0], [1], [2], [3]] * 5, [[0, 0], [0, 0], [1, 0], [1, 1]] * 5
    >>> chain = lc.ProbabilisticClassifierChain(constraints=lc.Constraints(min_labels=1))
    >>> chain.fit(X, Y).predict([[1]]).tolist()
    [[1, 0]]
    """

    min_labels: int | None = None
    max_labels: int | None = None
    implies: Sequence[Sequence[Label]] | None = None
    excludes: Sequence[Sequence[Label]] | None = None
    seen_only: bool = False

    def __post_init__(self) -> None:
        for name in ("min_labels", "max_labels"):
            if (count := getattr(self, name)) is not None:
                object.__setattr__(self, name, check_count(name, count, 0, MAX_LABELS))
        if self.max_labels is not None and (self.min_labels or 0) > self.max_labels:
            raise InputError(
                f"The constraints cannot be met: min_labels={self.min_labels} is more than "
                f"max_labels={self.max_labels}."
            )
        if self.seen_only not in (True, False):
            raise InputError(f"seen_only must be True or False, not {self.seen_only!r}.")
        pairs = self.implies.items() if isinstance(self.implies, Mapping) else self.implies
        object.__setattr__(self, "seen_only", bool(self.seen_only))
        object.__setattr__(self, "implies", _groups("implies", pairs))
        object.__setattr__(self, "excludes", _groups("excludes", self.excludes))
        for pair in self.implies or ():
            if len(pair) != 2:
                raise InputError(f"implies takes pairs of labels, not {pair!r}.")

    def __repr__(self) -> str:
        return f"Constraints({', '.join(f'{k}={v!r}' for k, v in stated(self).items())})"


def stated(constraints: Constraints) -> dict[str, object]:
    """Return the rules that restrict anything, by name."""
    return {
        name: value
        for name, value in vars(constraints).items()
        if value or (name == "max_labels" and value is not None)
    }


def _groups(name: str, groups: object) -> tuple[tuple[Label, ...], ...] | None:
    def items(value: object) -> tuple[object, ...]:
        if isinstance(value, str) or not isinstance(value, Iterable):
            raise InputError(f"{name} takes a list such as [('a', 'b')], not {groups!r}.")
        return tuple(value)

    def label(value: object) -> Label:
        if isinstance(value, bool) or not isinstance(value, str | Integral):
            raise InputError(f"{name} takes label names or indices, not {value!r}.")
        return str(value) if isinstance(value, str) else int(value)

    if groups is None:
        return None
    listed = items(groups)
    if name == "implies" and any(isinstance(pair, Set) for pair in listed):
        raise InputError("implies takes ordered pairs such as ('a', 'b'), not sets.")
    return tuple(tuple(map(label, items(group))) for group in listed) or None


class Unsatisfiable(InputError):
    """The given labels of a row leave no label set that meets the constraints.

    `beside` is a sentence on what else has fixed some of the row's labels.
    """

    def __init__(self, row: int, beside: str = "") -> None:
        super().__init__(row, beside)
        self.row, self.beside = row, beside

    def __str__(self) -> str:
        given = f"the labels given for row {self.row} (from 0)"
        return f"The constraints cannot be met with {given}. {self.beside}".rstrip()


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
        sums = (sparse.csr_array(sets) @ matrix.T).toarray()
        return ((lowest <= sums) & (sums <= highest)).all(axis=1)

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
        states, tallies = (part[None].repeat(n_rows, axis=0) for part in self._root)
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


def distinct_sets(sets: np.ndarray) -> np.ndarray:
    """Return the distinct rows of a 0/1 matrix, in ascending order."""
    packed = np.ascontiguousarray(np.packbits(sets, axis=1))
    _, first = np.unique(packed.view(f"V{packed.shape[1]}")[:, 0], return_index=True)
    return np.ascontiguousarray(sets[first], np.int8)


@lru_cache(4)
def all_sets(n_labels: int) -> np.ndarray:
    """Return all 2^m sets in ascending order. Callers share the array and must not change it."""
    return (np.arange(2**n_labels)[:, None] >> np.arange(n_labels)[::-1] & 1).astype(np.int8)


def count_copies(sets: np.ndarray) -> np.ndarray:
    """For sets (rows, sets, labels), count each at its first place in its row; repeats get 0."""
    counts = np.zeros(sets.shape[:2], np.int64)
    slots = np.empty(2 ** (2 * sets.shape[1]).bit_length(), np.int64)
    _fill_counts(np.packbits(np.ascontiguousarray(sets), axis=2), slots, counts)
    return counts


@kernel
def _fill_counts(packed: np.ndarray, slots: np.ndarray, counts: np.ndarray) -> None:
    n_rows, n_sets, n_bytes = packed.shape
    for row in range(n_rows):
        slots.fill(-1)
        for place in range(n_sets):
            code = 0
            for byte in range(n_bytes):
                code = (code ^ packed[row, place, byte]) * 0x2545F491 % 0x7FFFFFFF
            while True:
                code = (code + 1) & (len(slots) - 1)
                if slots[code] < 0:
                    slots[code] = place
                differences = 0
                for byte in range(n_bytes):
                    differences |= packed[row, place, byte] ^ packed[row, slots[code], byte]
                if not differences:
                    counts[row, slots[code]] += 1
                    break
