"""What held-out rows are worth as evidence, and the fair ways to read them.

Nobody can tell from the rows whether their repeats will recur, whether their weights undo a
sampling or only balance the classes, or whether labels are blank at random. So a promise must hold
on every reading. A reading gives each row a weight, and makes three choices:

- it takes a random row of each unit, or every row;
- it weighs the rows alike, or as the user did;
- it takes only fully labelled rows, or also the others, with their blanks filled by the model.
"""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
from scipy.stats import hypergeom

from labelchain._calibration.cells import mixed
from labelchain._util.stored import damaged, stored_as

# The chance that a promise of precision or recall is wrong, so each has 95% confidence.
RISK = 0.05


@stored_as("evidence")
@dataclass(frozen=True, eq=False)
class Evidence:
    """All about some held-out rows that does not depend on the answers. An entry is a row."""

    # Rows with the same number are one unit (see `memory`).
    units: np.ndarray
    weights: np.ndarray
    # Whether the row's labels were all stated. A row that states none has a weight of 0.
    complete: np.ndarray
    familiar: np.ndarray
    # Whether the row has any label.
    tagged: np.ndarray
    # The row's hash, so that it never counts twice. It is 0 if that was not recorded.
    codes: np.ndarray

    def __post_init__(self) -> None:
        for field, kind in zip(fields(self), "ifbbbu", strict=True):
            values = getattr(self, field.name)
            if values.dtype.kind != kind or values.shape != (self.units.size,):
                raise damaged(field.name)
        if not ((self.weights >= 0) & (self.weights < np.inf)).all():
            raise damaged("weights")

    @classmethod
    def plain(cls, n_rows: int) -> "Evidence":
        """Return that of independent, fully labelled rows, of which no more is known."""
        every, codes = np.ones(n_rows, bool), np.zeros(n_rows, np.uint64)
        return cls(np.arange(n_rows), np.ones(n_rows), every, every, ~every, codes)

    @classmethod
    def joined(cls, parts: Sequence["Evidence"]) -> "Evidence":
        return cls(*(np.concatenate([getattr(p, f.name) for p in parts]) for f in fields(cls)))

    def take(self, rows: np.ndarray) -> "Evidence":
        return Evidence(*(getattr(self, field.name)[rows] for field in fields(self)))

    def n_units(self, among: np.ndarray | bool = True) -> int:
        """Count the independent rows that are fully labelled."""
        return len(np.unique(self.units[self.complete & among]))

    def readings(self, among: np.ndarray | bool = True) -> list[np.ndarray]:
        """Return the rows' weights in each different reading of those in the mask `among`."""
        found, counted = {}, (self.weights > 0) & among
        for rows in (self.complete & counted, counted):
            for taken in (self._one_of_each_unit(rows), rows):
                for weights in (1.0 * taken, self.weights * taken):
                    found[(weights / weights.max(initial=1e-300)).tobytes()] = weights
        return list(found.values())

    def _one_of_each_unit(self, among: np.ndarray) -> np.ndarray:
        # A hash stands in for chance, since a saved model must draw the same rows for ever.
        rows, taken = np.flatnonzero(among), np.zeros(len(among), bool)
        rows = rows[np.argsort(mixed(rows.astype(np.uint64) + np.uint64(1)))]
        taken[rows[np.unique(self.units[rows], return_index=True)[1]]] = True
        return taken


class Reading(NamedTuple):
    """The rows of one reading, from the highest score down."""

    scores: np.ndarray
    right: np.ndarray
    weights: np.ndarray


@stored_as("outcomes")
@dataclass(frozen=True, eq=False)
class Outcomes:
    """A score for each held-out row, and whether the row turned out `right`."""

    scores: np.ndarray
    right: np.ndarray
    evidence: Evidence

    def __post_init__(self) -> None:
        shape = self.evidence.units.shape
        if (
            self.scores.shape != shape
            or self.scores.dtype != float
            or not (self.scores < np.inf).all()
        ):
            raise damaged("scores")
        if self.right.shape != shape or self.right.dtype != bool:
            raise damaged("right")

    def readings(self, among: np.ndarray | bool = True) -> list[Reading]:
        found = []
        for weights in self.evidence.readings(among):
            rows = self._falling[weights[self._falling] > 0]
            found.append(Reading(self.scores[rows], self.right[rows], weights[rows]))
        return found

    @cached_property
    def _falling(self) -> np.ndarray:
        return np.argsort(-self.scores, kind="stable")

    def share(self, has: np.ndarray, among: np.ndarray | bool = True) -> "Share":
        """Count the fully labelled rows that `has` marks, of those `among`, by their weights."""
        rows = self.evidence.complete & among
        return Share.of(has[rows], self.evidence.weights[rows], self.evidence.units[rows])

    def added_to(self, earlier: Self, *, has_groups: bool) -> Self:
        """Pool these fresh rows with the `earlier` ones. A row that comes again replaces itself."""
        old, new = earlier.evidence, self.evidence
        n_again = pd.Series(new.codes).value_counts().reindex(old.codes, fill_value=0).to_numpy()
        kept = pd.Series(old.codes).groupby(old.codes).cumcount().to_numpy() >= n_again
        # Groups may be those of the earlier rows, so they are not taken for further units.
        units = pd.factorize(old.units)[0], pd.factorize(new.units)[0]
        units = units[0], units[1] + (0 if has_groups else len(old.units))
        old, new = (
            replace(own, units=numbers, weights=worth(own.weights))
            for own, numbers in zip((old, new), units, strict=True)
        )
        names = [field.name for field in fields(self) if field.name != "evidence"]
        arrays = {n: np.append(getattr(earlier, n)[kept], getattr(self, n)) for n in names}
        return replace(self, evidence=Evidence.joined([old.take(kept), new]), **arrays)


def worth(weights: np.ndarray) -> np.ndarray:
    """Scale weights so that they add up to the number of plain rows that they are worth (Kish)."""
    weights = weights / weights.max(initial=1e-300)
    return weights * (weights.sum() / max(weights @ weights, 1))


class Share(NamedTuple):
    """`n_with` of `n_rows`: the plain rows that would tell as much of a share as some rows do."""

    n_with: float
    n_rows: float

    @classmethod
    def of(cls, has: np.ndarray, weights: np.ndarray, units: np.ndarray) -> "Share":
        if not len(has):
            return cls(0, 0)
        n_rows = worth(np.bincount(units, weights)).sum()
        return cls(n_rows * np.average(has, weights=weights), n_rows)

    @property
    def value(self) -> float:
        return float(self.n_with / self.n_rows) if self.n_rows else 0.0

    def chance_of_so_few(self, other: "Share") -> float:
        """Return the p-value of Fisher's exact test that this share is lower than the other."""
        n_with, n_rows, other_with, other_rows = map(round, (*self, *other))
        if not (n_rows and other_rows):
            return 1.0
        return float(hypergeom.cdf(n_with, n_rows + other_rows, n_with + other_with, n_rows))


def falls_short(pairs: Sequence[tuple[Share, Share]]) -> bool:
    """Tell whether in any pair the first share is lower than the second, beyond chance."""
    return any(fresh.chance_of_so_few(earlier) < RISK / len(pairs) for fresh, earlier in pairs)
