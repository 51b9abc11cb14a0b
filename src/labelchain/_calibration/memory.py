"""What a model remembers of its training rows, and recognising those rows in test data.

A unit is a set of rows that are not independent: a row, its copies, and the rest of their groups.
A unit stays in one fold, and counts once in a promise.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from labelchain._calibration.copies import (
    MANY_REPEATS,
    UNLIKELY,
    ColumnKinds,
    Copies,
    SplitColumns,
    chance_repeats,
    find_copies,
    merged,
)
from labelchain._calibration.familiarity import Test, fit_tests
from labelchain._labels.training_data import N_FOLDS
from labelchain._util.arrays import Table, TableLike
from labelchain._util.errors import InputError
from labelchain._util.stored import damaged, stored_as

# Test rows that equal training rows count as a leak if their number is more than this many standard
# deviations above the expected one.
_ALLOWED_DEVIATIONS = 3
# New rows are expected to repeat training rows if those form at most 100 units, and each distinct
# row occurs 10 times or more on average. See `Survey.are_cases`.
_FEW_CASES, _ROWS_A_CASE = 100, 10


class Seen(NamedTuple):
    """A mask of the `rows` that equal a training row.

    They `are_ordinary` if new data would have as many such rows, so that they are no leak. With
    `is_sample`, the model knows only some of its training rows, and the mask is incomplete.
    """

    rows: np.ndarray
    are_ordinary: bool
    is_sample: bool


@stored_as("row_hashes")
@dataclass(frozen=True, eq=False)
class RowHashes:
    """The training rows' sorted hashes. `recurrence` is the share of new rows expected to match."""

    hashes: np.ndarray
    recurrence: float
    n_rows: int
    # Whether these are only the smallest hashes, as in a large model that was saved in format 3.
    is_sample: bool = False

    def __post_init__(self) -> None:
        if self.hashes.dtype != np.uint64 or self.hashes.ndim != 1:
            raise damaged("hashes")
        if not 0 <= self.recurrence <= 1 or self.n_rows < 1:
            raise damaged("recurrence")

    @classmethod
    def of(cls, codes: np.ndarray, n_rows: int, by_chance: bool) -> "RowHashes":
        """Estimate the recurrence as the share of training rows that are repeated (Good, 1953).

        Repeats that come from exporting some rows twice say nothing of new rows, and are mostly
        discounted. That is skipped if the columns have so few values that rows repeat `by_chance`.
        """
        hashes, counts = np.unique(codes, return_counts=True)
        # How many distinct rows occur 0, 1, 2, ... times.
        n_with = np.bincount(counts, minlength=MANY_REPEATS + 1).astype(float)
        if not by_chance:
            # Natural repeats give a smooth histogram, and a double export gives a spike. So cap
            # each bar at twice the geometric mean of its neighbours.
            before, after = n_with[1 : MANY_REPEATS - 1], n_with[3 : MANY_REPEATS + 1]
            neighbours = np.sqrt((before + 1) * (after + 1))
            n_with[2:MANY_REPEATS] = np.minimum(n_with[2:MANY_REPEATS], 2 * neighbours)
        n_repeated = n_with[2:] @ np.arange(2, len(n_with))
        return cls(hashes, float(n_repeated) / n_rows, n_rows)

    def find(self, codes: np.ndarray) -> Seen:
        """Look up the hashes of some rows."""
        is_seen = np.isin(codes, self.hashes)
        n_tried = int((codes <= self.hashes[-1]).sum()) if self.is_sample else len(codes)
        expected = n_tried * self.recurrence
        # The binomial variance, plus that of `recurrence` itself. The latter counts twice, because
        # repeats within the training rows come in pairs.
        variance = expected * (1 - self.recurrence) * (1 + 2 * n_tried / self.n_rows)
        are_ordinary = bool(is_seen.sum() <= expected + _ALLOWED_DEVIATIONS * math.sqrt(variance))
        return Seen(is_seen, are_ordinary, self.is_sample)


@stored_as("memory")
@dataclass(frozen=True, eq=False)
class Memory:
    """What a model keeps of its training X: its kinds of column, familiarity tests, and hashes."""

    roles: ColumnKinds
    tests: list[Test]
    rows: RowHashes
    # How many training rows were a copy of an earlier one.
    n_copies: int

    def familiar(self, cells: SplitColumns) -> np.ndarray:
        familiar = np.ones(cells.numbers.shape[0], bool)
        for test in self.tests:
            familiar &= test.passes(cells)
        return familiar

    def seen(self, X: TableLike) -> Seen:
        return self.rows.find(self.roles.split(X).codes())


class Survey(NamedTuple):
    """What `fit` finds out about the training X before it learns. Only `memory` is saved."""

    memory: Memory
    # For each row: the number of its unit, and whether it is not a copy of an earlier row.
    units: np.ndarray
    are_originals: np.ndarray
    # Whether each row would be familiar if it were new.
    familiar: np.ndarray
    # The share of rows that are exact copies.
    repeated: float
    # Whether a few distinct rows repeat so often that new rows will be repeats too. A scorer that
    # memorises is then useful, and folds that kept the repeats together would hide that.
    are_cases: bool
    # How many rows equal an earlier row by chance, and so do not count as copies.
    n_ties: int
    # The index of the first occurrence of each distinct row.
    distinct_rows: np.ndarray

    @property
    def n_units(self) -> int:
        return int(self.units.max()) + 1

    @classmethod
    def of(
        cls, X: Table, groups: np.ndarray | None, first_step: object, *, are_scores: bool = False
    ) -> "Survey":
        roles = ColumnKinds.of(X, first_step, are_scores=are_scores)
        cells = roles.split(X)
        codes = cells.codes()
        copies = find_copies(cells, codes)
        units = merged(copies.numbers, groups)
        tests, familiar = fit_tests(cells, units)

        distinct_rows = np.sort(np.unique(codes, return_index=True)[1])
        n_rows, n_units = len(codes), int(units.max()) + 1
        n_repeats = n_rows - len(distinct_rows)
        n_copies = n_rows - int(copies.numbers.max()) - 1
        if cells.are_scores:
            # Forget the scores that a new row might have by chance: a match would prove nothing.
            codes = codes[chance_repeats(cells, codes) <= UNLIKELY]
        hashes = RowHashes.of(codes, n_rows, copies.repeat_by_chance)
        has_few_cases = n_units <= _FEW_CASES and n_rows >= _ROWS_A_CASE * len(distinct_rows)
        will_repeat = copies.repeat_by_chance or has_few_cases or n_units < N_FOLDS
        return cls(
            memory=Memory(roles, tests, hashes, n_copies),
            units=units,
            are_originals=copies.are_originals,
            familiar=familiar,
            repeated=min(n_repeats, n_copies) / n_rows,
            are_cases=n_copies > 0 and will_repeat,
            n_ties=max(n_repeats - n_copies, 0),
            distinct_rows=distinct_rows,
        )


class TestedRows(NamedTuple):
    """The indices of the `rows` to test, how many were found in training, and a note for users."""

    rows: np.ndarray
    n_seen: int = 0
    note: str | None = None


def rows_to_test(
    by_model: Sequence[Seen], n_rows: int, keep_seen: bool = False, option: str | None = None
) -> TestedRows:
    """Leave out test rows that a model was trained on, unless such repeats are ordinary.

    `option` names the setting behind `keep_seen`, for the messages.
    """
    is_seen, is_leak = np.zeros((2, n_rows), bool)
    for seen in by_model:
        is_seen |= seen.rows
        if not seen.are_ordinary:
            is_leak |= seen.rows
    rows, n_seen = np.arange(n_rows), int(is_seen.sum())
    if not n_seen:
        return TestedRows(rows)
    at_least = "At least " if any(seen.is_sample for seen in by_model) else ""
    found = f"{at_least}{n_seen:,} of {n_rows:,} rows equal training rows."
    way_out = f" {option} keeps them." if option else ""
    if not is_leak.any():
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
    if is_leak.all():
        raise InputError(
            f"All {n_rows:,} rows equal training rows, so they cannot show how the model does on "
            f"new ones. Use other rows.{way_out}"
        )
    which = "They" if is_leak.sum() == n_seen else f"{is_leak.sum():,} of those"
    return TestedRows(rows[~is_leak], n_seen, f"{found} {which} are left out.{way_out}")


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
        """Like `numbers`, but each row stands alone if the data's rows repeat by chance."""
        return np.arange(len(self.numbers)) if self.copies.repeat_by_chance else self.numbers


def copies_of(X: Table, roles: ColumnKinds | None = None) -> Copies:
    cells = (roles or ColumnKinds.of(X, None)).split(X)
    return find_copies(cells, cells.codes())


def units_of(
    X: Table, groups: np.ndarray | None = None, roles: ColumnKinds | None = None
) -> np.ndarray:
    """Number the rows so that copies, and rows of one group, share a number."""
    return merged(copies_of(X, roles).numbers, groups)
