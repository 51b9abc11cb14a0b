"""The little that a model remembers of its training rows, and knowing such rows again."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from labelchain._calibration.copies import (
    CROWDED,
    UNLIKELY,
    ColumnKinds,
    Copies,
    SplitColumns,
    chance_twins,
    find_copies,
    merged,
)
from labelchain._calibration.familiarity import Test, fit_tests
from labelchain._labels.training_data import N_FOLDS
from labelchain._util.arrays import Table, TableLike
from labelchain._util.errors import InputError
from labelchain._util.stored import damaged, stored_as

# Finding training rows among the rows that a model is to be judged on.

# How many standard deviations of luck a file's share of repeats is allowed.
_LUCK = 3


class Seen(NamedTuple):
    """Which rows equal a training row, and whether new rows would do that as often.

    From a sample of the training rows, only some of those `rows` are found.
    """

    rows: np.ndarray
    are_ordinary: bool
    is_sample: bool


class TestedRows(NamedTuple):
    """The places of the `rows` to test, how many of all equal a training row, and what to say."""

    rows: np.ndarray
    n_seen: int = 0
    note: str | None = None


@stored_as("row_hashes")
@dataclass(frozen=True, eq=False)
class RowHashes:
    """The training rows' hashes, rising, and the share of new rows expected to have one of them."""

    hashes: np.ndarray
    recurrence: float
    n_rows: int
    # Format 3 kept only the smallest hashes of a large training set.
    is_sample: bool = False

    def __post_init__(self) -> None:
        if self.hashes.dtype != np.uint64 or self.hashes.ndim != 1:
            raise damaged("hashes")
        if not 0 <= self.recurrence <= 1 or self.n_rows < 1:
            raise damaged("recurrence")

    @classmethod
    def of(cls, codes: np.ndarray, n_rows: int, by_chance: bool) -> "RowHashes":
        """New rows repeat old ones as often as old ones repeat each other (Good, 1953).

        That holds for rows that recur, and not for a file that was exported twice. Unless the
        columns have so few values that rows are equal `by_chance`, the two are told apart.
        """
        hashes, counts = np.unique(codes, return_counts=True)
        # How many distinct rows occur 0, 1, 2, ... times.
        n_with = np.bincount(counts, minlength=CROWDED + 1).astype(float)
        if not by_chance:
            # Recurring rows come in all counts, so none stands far above both its neighbours.
            neighbours = np.sqrt((n_with[1 : CROWDED - 1] + 1) * (n_with[3 : CROWDED + 1] + 1))
            n_with[2:CROWDED] = np.minimum(n_with[2:CROWDED], 2 * neighbours)
        n_repeated = n_with[2:] @ np.arange(2, len(n_with))
        return cls(hashes, float(n_repeated) / n_rows, n_rows)

    def find(self, codes: np.ndarray) -> Seen:
        """Look up the hashes of some rows."""
        is_seen = np.isin(codes, self.hashes)
        n_tried = int((codes <= self.hashes[-1]).sum()) if self.is_sample else len(codes)
        expected = n_tried * self.recurrence
        # The share in training had luck of its own, and there the repeats come in pairs.
        variance = expected * (1 - self.recurrence) * (1 + 2 * n_tried / self.n_rows)
        are_ordinary = bool(is_seen.sum() <= expected + _LUCK * math.sqrt(variance))
        return Seen(is_seen, are_ordinary, self.is_sample)


def rows_to_test(
    by_model: Sequence[Seen], n_rows: int, keep_seen: bool = False, option: str | None = None
) -> TestedRows:
    """Leave out the rows that would flatter any of the models. `option` is how to keep them."""
    is_seen, flatters = np.zeros((2, n_rows), bool)
    for seen in by_model:
        is_seen |= seen.rows
        flatters |= seen.rows & (not seen.are_ordinary)
    rows, n_seen = np.arange(n_rows), int(is_seen.sum())
    if not n_seen:
        return TestedRows(rows)
    is_partial = any(seen.is_sample for seen in by_model)
    found = f"{'At least ' * is_partial}{n_seen:,} of {n_rows:,} rows equal training rows."
    way_out = f" {option} keeps them." if option else ""
    if not flatters.any():
        return TestedRows(
            rows, n_seen, f"{found} They stay, since rows recur as often in training."
        )
    if keep_seen:
        return TestedRows(rows, n_seen, f"{found} They are kept, which flatters the figures.")
    if any(seen.is_sample and not seen.are_ordinary for seen in by_model):
        raise InputError(
            f"{found} A model of this size that labelchain 1.2 saved cannot find them all. Remove "
            f"them, or train it again.{way_out}"
        )
    if flatters.all():
        raise InputError(
            f"All {n_rows:,} rows equal training rows, so they cannot show how the model does on "
            f"new ones. Use other rows.{way_out}"
        )
    which = "They" if flatters.sum() == n_seen else f"{flatters.sum():,} of those"
    return TestedRows(rows[~flatters], n_seen, f"{found} {which} are left out.{way_out}")


# The little that a model remembers of its training rows.

_FEW_CASES, _ROWS_A_CASE = 100, 10


@stored_as("memory")
@dataclass(frozen=True, eq=False)
class Memory:
    """Tests of familiarity, and the hashes by which training rows are known again."""

    roles: ColumnKinds
    tests: list[Test]
    rows: RowHashes
    # Rows that are a copy of an earlier one.
    n_copies: int

    def familiar(self, cells: SplitColumns) -> np.ndarray:
        familiar = np.ones(cells.numbers.shape[0], bool)
        for test in self.tests:
            familiar &= test.passes(cells)
        return familiar

    def seen(self, X: TableLike) -> Seen:
        return self.rows.find(self.roles.split(X).codes())


class Survey(NamedTuple):
    """What the training rows are like. Copies, and rows of one group, share a number in `units`."""

    memory: Memory
    units: np.ndarray
    are_originals: np.ndarray
    # Whether each row would be familiar if it were new.
    familiar: np.ndarray
    # The share of rows that are exact copies.
    repeated: float
    # Whether the distinct rows seem to be all the cases there are, and so best learned by heart.
    are_cases: bool
    # Rows that equal an earlier row, and that are not taken for its copies.
    n_ties: int
    # The place of the first of each different row.
    distinct_rows: np.ndarray

    @property
    def n_units(self) -> int:
        return int(self.units.max()) + 1

    @classmethod
    def of(
        cls, X: Table, groups: np.ndarray | None, first_step: object, *, are_scores: bool = False
    ) -> "Survey":
        roles = ColumnKinds.of(X, first_step, are_scores=are_scores)
        codes = (cells := roles.split(X)).codes()
        copies, fill_the_space = found = find_copies(cells, codes)
        tests, familiar = fit_tests(cells, units := merged(copies, groups))
        distinct = np.sort(np.unique(codes, return_index=True)[1])
        n_copies = int(len(copies) - copies.max() - 1)
        # Scores that a new row may have by chance are no sign of a training row.
        telling = codes[chance_twins(cells, codes) <= UNLIKELY] if cells.are_scores else codes
        memory = Memory(roles, tests, RowHashes.of(telling, len(codes), fill_the_space), n_copies)
        is_few = units.max() < _FEW_CASES and len(codes) >= _ROWS_A_CASE * len(distinct)
        is_few |= units.max() + 1 < N_FOLDS
        repeated = min(len(codes) - len(distinct), n_copies) / len(codes)
        are_cases = n_copies > 0 and (fill_the_space or is_few)
        n_ties = max(len(codes) - len(distinct) - n_copies, 0)
        return cls(
            memory, units, found.are_originals, familiar, repeated, are_cases, n_ties, distinct
        )


@dataclass(frozen=True, eq=False)
class CopyFinder:
    """Looks for the copies in X once, and only if they are asked for."""

    X: Table
    roles: ColumnKinds | None = None

    @cached_property
    def copies(self) -> Copies:
        return copies_of(self.X, self.roles)

    @property
    def numbers(self) -> np.ndarray:
        return self.copies.numbers

    @property
    def beyond_chance(self) -> np.ndarray:
        """The same, but where new rows will equal old ones by chance, no row is a copy."""
        return np.arange(len(self.numbers)) if self.copies.fill_the_space else self.numbers


def copies_of(X: Table, roles: ColumnKinds | None = None) -> Copies:
    cells = (roles or ColumnKinds.of(X, None)).split(X)
    return find_copies(cells, cells.codes())


def units_of(
    X: Table, groups: np.ndarray | None = None, roles: ColumnKinds | None = None
) -> np.ndarray:
    """Number the rows so that copies, and rows of one group, share a number."""
    return merged(copies_of(X, roles).numbers, groups)
