"""What a model remembers of its training rows, and recognising those rows in test data.

A unit is a set of rows that are not independent: a row, its copies, and the rest of their groups.
A unit stays in one fold, and counts once in a promise.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from labelchain._calibration.cells import Cells, ColumnKinds
from labelchain._calibration.copies import (
    MANY_REPEATS,
    UNLIKELY,
    Copies,
    Shingler,
    chance_repeats,
    components,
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
# Up to this share of near copies goes unrecognised, so a file with no more other rows has none.
_MISSED = 0.02
# New rows are expected to repeat training rows if those form at most 100 units, and each distinct
# row occurs 10 times or more on average. See `Survey.are_cases`.
_FEW_CASES, _ROWS_A_CASE = 100, 10


class Seen(NamedTuple):
    """Masks of the `rows` that a model knows, of the `near` copies among them, and of the `leaks`.

    Such rows are no leak if new data would have as many, and near copies are then not marked. With
    `is_sample`, the model knows only some of its training rows, and the masks are incomplete.
    """

    rows: np.ndarray
    near: np.ndarray
    leaks: np.ndarray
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
    def of(
        cls, hashes: np.ndarray, counts: np.ndarray, n_rows: int, by_chance: bool
    ) -> "RowHashes":
        """Estimate the recurrence as the share of training rows that are repeated (Good, 1953).

        `counts` has the size of each set of rows that match each other. Repeats that come from
        exporting some rows twice say nothing of new rows, and are mostly discounted. That is
        skipped if the columns have so few values that rows repeat `by_chance`.
        """
        # How many of those sets have 0, 1, 2, ... rows.
        n_with = np.bincount(counts, minlength=MANY_REPEATS + 1).astype(float)
        if not by_chance:
            # Natural repeats give a smooth histogram, and a double export gives a spike. So cap
            # each bar at twice the geometric mean of its neighbours.
            before, after = n_with[1 : MANY_REPEATS - 1], n_with[3 : MANY_REPEATS + 1]
            neighbours = np.sqrt((before + 1) * (after + 1))
            n_with[2:MANY_REPEATS] = np.minimum(n_with[2:MANY_REPEATS], 2 * neighbours)
        n_repeated = n_with[2:] @ np.arange(2, len(n_with))
        return cls(hashes, float(n_repeated) / n_rows, n_rows)

    @classmethod
    def of_keys(cls, keys: np.ndarray) -> "RowHashes":
        """Do the same for rows that match if they share any of their `keys`. 0 is no key."""
        rising = np.sort(keys[keys != 0])
        is_again = np.diff(rising, prepend=np.uint64(0)) == 0
        hashes, counts = rising[~is_again], np.ones(len(keys), np.int64)
        if is_again.any():
            places = np.flatnonzero(pd.Index(keys.ravel()).isin(rising[is_again]))
            rows, shared = places // keys.shape[1], len(keys) + pd.factorize(keys.flat[places])[0]
            counts = np.bincount(components(rows, shared, shared.max() + 1)[: len(keys)])
        return cls.of(hashes, counts, len(keys), False)

    def find(self, codes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Tell which rows have one of their `codes` (rows, codes) here, and which are leaks."""
        is_seen = np.isin(codes, self.hashes).sum(axis=1) > 0
        n_tried = int((codes <= self.hashes[-1]).sum()) if self.is_sample else len(codes)
        expected = n_tried * self.recurrence
        # The binomial variance, plus that of `recurrence` itself. The latter counts twice, because
        # repeats within the training rows come in pairs.
        variance = expected * (1 - self.recurrence) * (1 + 2 * n_tried / self.n_rows)
        is_leak = is_seen.sum() > expected + _ALLOWED_DEVIATIONS * math.sqrt(variance)
        return is_seen, is_seen & is_leak


@stored_as("memory")
@dataclass(frozen=True, eq=False)
class Memory:
    """What a model keeps of its training X: its kinds of column, familiarity tests, and hashes."""

    roles: ColumnKinds
    tests: list[Test]
    rows: RowHashes
    # How many training rows were a copy of an earlier one.
    n_copies: int
    # The rows' keys, by which their near copies are known, and what gives a row its keys.
    keys: RowHashes | None = None
    shingler: Shingler | None = None

    @classmethod
    def of(cls, roles: ColumnKinds, cells: Cells, copies: Copies) -> "Memory":
        """Remember the rows, as yet with no familiarity tests."""
        codes, n_copies = cells.codes, len(cells) - int(copies.numbers.max()) - 1
        if cells.are_scores:
            # Forget the scores that a new row might have by chance: a match would prove nothing.
            codes = codes[chance_repeats(cells) <= UNLIKELY]
        hashes, counts = np.unique(codes, return_counts=True)
        rows = RowHashes.of(hashes, counts, len(cells), copies.repeat_by_chance)
        keys = None if copies.keys is None else RowHashes.of_keys(copies.keys)
        return cls(roles, [], rows, n_copies, keys, copies.shingler)

    def familiar(self, cells: Cells) -> np.ndarray:
        familiar = np.ones(len(cells), bool)
        for test in self.tests:
            familiar &= test.passes(cells)
        return familiar

    def seen(self, X: TableLike) -> Seen:
        cells = self.roles.split(X)
        is_equal, leaks = self.rows.find(cells.codes[:, None])
        near = np.zeros(len(cells), bool)
        if self.keys and self.shingler:
            rest = ~is_equal
            keys = self.shingler.keys(cells)[:, rest]
            if self.keys.find(keys[0])[1].any():
                # Look further, since the copies that slipped through would flatter the model.
                near[rest] = leaks[rest] = self.keys.find(np.hstack(list(keys)))[0]
        return Seen(is_equal | near, near, leaks, self.rows.is_sample)


class Survey(NamedTuple):
    """What `fit` finds out about the training X before it learns. Only `memory` is saved."""

    memory: Memory
    # For each row: its hash, the number of its unit, and whether it would be familiar if new.
    codes: np.ndarray
    units: np.ndarray
    familiar: np.ndarray
    copies: Copies

    @classmethod
    def of(
        cls,
        X: Table,
        Y: np.ndarray,
        groups: np.ndarray | None,
        roles: ColumnKinds | None = None,
        picture_model: object = None,
    ) -> "Survey":
        roles = roles or ColumnKinds.of(X, None)
        cells = roles.split(X)
        copies = find_copies(cells)
        units = merged(copies.numbers, groups)
        tests, familiar = fit_tests(cells, units, Y, picture_model)
        memory = replace(Memory.of(roles, cells, copies), tests=tests)
        return cls(memory, cells.codes, units, familiar, copies)

    @property
    def n_units(self) -> int:
        return int(self.units.max()) + 1

    @property
    def n_ties(self) -> int:
        """How many rows equal an earlier row by chance, and so do not count as copies."""
        return max(len(self.units) - len(self.copies.distinct) - self.memory.n_copies, 0)

    @property
    def are_cases(self) -> bool:
        """Whether a few distinct rows repeat so often that new rows will be repeats too.

        A scorer that memorises is then useful, and folds that kept repeats together would hide it.
        """
        is_repeated = len(self.units) >= _ROWS_A_CASE * len(self.copies.distinct)
        are_few = (self.n_units <= _FEW_CASES and is_repeated) or self.n_units < N_FOLDS
        return self.memory.n_copies > 0 and (self.copies.repeat_by_chance or are_few)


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
    is_seen, is_near, is_leak = np.zeros((3, n_rows), bool)
    for seen in by_model:
        is_seen |= seen.rows
        is_near |= seen.near
        is_leak |= seen.leaks
    rows, n_seen = np.arange(n_rows), int(is_seen.sum())
    if not n_seen:
        return TestedRows(rows)
    at_least = "At least " if any(seen.is_sample for seen in by_model) else ""
    nearly = ", or nearly so" if is_near.any() else ""
    found = f"{at_least}{n_seen:,} of {n_rows:,} rows equal training rows{nearly}."
    way_out = f" {option} keeps them." if option else ""
    if not is_leak.any():
        fate = "They stay, since rows recur as often in training."
        return TestedRows(rows, n_seen, f"{found} {fate}")
    if keep_seen:
        return TestedRows(rows, n_seen, f"{found} They are kept, which flatters the figures.")
    if any(seen.is_sample and seen.leaks.any() for seen in by_model):
        raise InputError(
            f"{found} A model of this size that labelchain 1.2 saved cannot find them all. Remove "
            f"them, or train it again.{way_out}"
        )
    if np.sum(~is_leak) <= _MISSED * np.sum(is_leak & is_near):
        count = "All" if is_leak.all() else f"{is_leak.sum():,} of"
        raise InputError(
            f"{count} {n_rows:,} rows equal training rows{nearly}, so they cannot show how the "
            f"model does on new ones. Use other rows.{way_out}"
        )
    which = f"{is_leak.sum():,} of those" if is_leak.sum() < n_seen else "They"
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
    return find_copies((roles or ColumnKinds.of(X, None)).split(X))


def units_of(
    X: Table, groups: np.ndarray | None = None, roles: ColumnKinds | None = None
) -> np.ndarray:
    """Number the rows so that copies, and rows of one group, share a number."""
    return merged(copies_of(X, roles).numbers, groups)
