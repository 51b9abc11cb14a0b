"""The little that a model remembers of its training rows."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from labelchain._base.state import damaged, stored_as
from labelchain._base.training_data import N_FOLDS
from labelchain._base.types import Table, TableLike
from labelchain._likeness.cells import Cells, Roles
from labelchain._likeness.copies import UNLIKELY, Copies, chance_twins, find_copies, merged
from labelchain._likeness.familiarity import Test, fit_tests

_SKETCHED_ROWS = 4096
_FEW_CASES, _ROWS_A_CASE = 100, 10


@stored_as("memory")
@dataclass(frozen=True, eq=False)
class Memory:
    """Tests of familiarity, and a `sketch`: the smallest hashes of the training rows, rising."""

    roles: Roles
    tests: list[Test]
    sketch: np.ndarray
    n_rows: int
    # Rows that are a copy of an earlier one.
    n_copies: int

    def __post_init__(self) -> None:
        if self.sketch.dtype != np.uint64 or self.sketch.ndim != 1:
            raise damaged("sketch")

    def familiar(self, cells: Cells) -> np.ndarray:
        familiar = np.ones(cells.numbers.shape[0], bool)
        for test in self.tests:
            familiar &= test.passes(cells)
        return familiar

    def trained_share(self, X: TableLike) -> float:
        """Estimate the share of rows that equal a training row.

        The sketch has every training hash up to its last, so rows that hash that low are a sample.
        """
        codes = self.roles.split(X).codes()
        if len(self.sketch) == _SKETCHED_ROWS:
            codes = codes[codes <= self.sketch[-1]]
        return float(np.isin(codes, self.sketch).mean()) if len(codes) else 0.0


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
        distinct, n_copies = np.unique(codes), int(len(copies) - copies.max() - 1)
        sketch = distinct
        if cells.are_scores:
            # Scores that a new row may have by chance are no sign of a training row.
            sketch = np.unique(codes[chance_twins(cells, codes) <= UNLIKELY])
        memory = Memory(roles, tests, sketch[:_SKETCHED_ROWS].copy(), len(codes), n_copies)
        is_few = units.max() < _FEW_CASES and len(codes) >= _ROWS_A_CASE * len(distinct)
        is_few |= units.max() + 1 < N_FOLDS
        repeated = min(len(codes) - len(distinct), n_copies) / len(codes)
        are_cases = n_copies > 0 and (fill_the_space or is_few)
        n_ties = max(len(codes) - len(distinct) - n_copies, 0)
        return cls(memory, units, found.are_originals, familiar, repeated, are_cases, n_ties)


@dataclass(frozen=True, eq=False)
class CopyFinder:
    """Looks for the copies in X once, and only if they are asked for."""

    X: Table
    roles: Roles | None = None

    @cached_property
    def numbers(self) -> np.ndarray:
        return copies_of(self.X, self.roles).numbers


def copies_of(X: Table, roles: Roles | None = None) -> Copies:
    cells = (roles or Roles.of(X, None)).split(X)
    return find_copies(cells, cells.codes())


def units_of(X: Table, groups: np.ndarray | None = None, roles: Roles | None = None) -> np.ndarray:
    """Number the rows so that copies, and rows of one group, share a number."""
    return merged(copies_of(X, roles).numbers, groups)
