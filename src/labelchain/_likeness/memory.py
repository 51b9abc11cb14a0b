"""The little that a model remembers of its training rows."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from labelchain._base.field_types import check_field_types
from labelchain._base.state import stored_as
from labelchain._base.training_data import N_FOLDS
from labelchain._base.types import State, Table, TableLike
from labelchain._likeness.cells import Cells, Roles
from labelchain._likeness.copies import UNLIKELY, Copies, chance_twins, find_copies, merged
from labelchain._likeness.familiarity import Test, fit_tests
from labelchain._likeness.seen import RowHashes, Seen

_FEW_CASES, _ROWS_A_CASE = 100, 10
_HASHES_IN_FORMAT_3 = 4096


@stored_as("memory")
@dataclass(frozen=True, eq=False)
class Memory:
    """Tests of familiarity, and the hashes by which training rows are known again."""

    roles: Roles
    tests: list[Test]
    rows: RowHashes
    # Rows that are a copy of an earlier one.
    n_copies: int

    @classmethod
    def from_state(cls, state: State) -> "Memory":
        if "sketch" in state:
            # Format 3 did not count the repeated rows. They are at most twice the later copies.
            hashes, n_rows = state.pop("sketch"), state.pop("n_rows")
            is_sample = len(hashes) == _HASHES_IN_FORMAT_3
            n_later = state["n_copies"] if is_sample else n_rows - len(hashes)
            state["rows"] = RowHashes(hashes, min(2 * n_later / n_rows, 1), n_rows, is_sample)
        check_field_types(cls, state)
        return cls(**state)

    def familiar(self, cells: Cells) -> np.ndarray:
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
        roles = Roles.of(X, first_step, are_scores=are_scores)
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
    roles: Roles | None = None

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


def copies_of(X: Table, roles: Roles | None = None) -> Copies:
    cells = (roles or Roles.of(X, None)).split(X)
    return find_copies(cells, cells.codes())


def units_of(X: Table, groups: np.ndarray | None = None, roles: Roles | None = None) -> np.ndarray:
    """Number the rows so that copies, and rows of one group, share a number."""
    return merged(copies_of(X, roles).numbers, groups)
