"""Finding training rows among the rows that a model is to be judged on."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from labelchain._base.errors import InputError
from labelchain._base.state import damaged, stored_as
from labelchain._likeness.copies import CROWDED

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
