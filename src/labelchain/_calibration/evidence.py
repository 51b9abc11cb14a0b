"""What held-out rows are worth as evidence, and the fair ways to read them.

Nobody can tell from the rows whether their repeats will recur, whether their weights undo a
sampling or only balance the classes, or whether labels are blank at random. So a promise must hold
on every reading. A reading gives each row a weight, and makes three choices:

- it takes a random row of each unit, or every row;
- it weighs the rows alike, or as the user did;
- it takes only fully labelled rows, or also the others, with their blanks filled by the model.

The latest rows are one more reading, since the world may have changed since the others.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.special import chdtrc
from scipy.stats import hypergeom, rankdata

from labelchain._calibration.cells import mixed
from labelchain._labels.values import UNKNOWN, is_complete
from labelchain._util.stored import damaged, stored_as

# The chance that a promise of precision or recall is wrong, so each has 95% confidence.
RISK = 0.05
# The latest rows stand for about this many, or for this share of all if that is more.
_LATEST_ROWS, _LATEST_SHARE = 400, 0.05
# Tags are compared between this many stretches of time, and have changed below this p-value.
_STRETCHES, _CHANGE_BELOW = 5, 0.005


@stored_as("evidence")
@dataclass(frozen=True, eq=False)
class Evidence:
    """All about some held-out rows that does not depend on the answers. An entry is a row."""

    # Rows with the same number are one unit (see `memory`).
    units: np.ndarray
    # How many rows each stands for. A spot check may stand for 10, and a row that is no evidence
    # for 0.
    weights: np.ndarray
    # Whether the row is evidence, and all its labels were stated.
    complete: np.ndarray
    familiar: np.ndarray
    # Whether the row has any label.
    tagged: np.ndarray
    # The row's hash, so that it never counts twice. It is 0 if that was not recorded.
    codes: np.ndarray
    # Rows that were sampled together have one number. Each call of `calibrate` takes a higher one,
    # and training rows have none above 0.
    batches: np.ndarray
    # 1 if the row was among the latest of its batch, 2 if in the later half of those, or else 0.
    late: np.ndarray

    def __post_init__(self) -> None:
        # NumPy's letter for the type of each field, in their order.
        for own, kind in zip(fields(self), "ifbbbuii", strict=True):
            values = getattr(self, own.name)
            if values.dtype.kind != kind or values.shape != (self.units.size,):
                raise damaged(own.name)
        if not ((self.weights >= 0) & (self.weights < np.inf)).all():
            raise damaged("weights")

    @classmethod
    def plain(cls, n_rows: int) -> "Evidence":
        """Return that of independent, fully labelled rows, of which no more is known."""
        every, codes = np.ones(n_rows, bool), np.zeros(n_rows, np.uint64)
        units, zeros = np.arange(n_rows), np.zeros(n_rows, np.int32)
        return cls(units, np.ones(n_rows), every, every, ~every, codes, zeros, zeros)

    @classmethod
    def of(
        cls,
        Y: np.ndarray,
        weights: np.ndarray,
        units: np.ndarray,
        familiar: np.ndarray,
        codes: np.ndarray,
        times: np.ndarray | None,
    ) -> "Evidence":
        """`times` are numbers, and -inf for a row that has none."""
        weights = weights.astype(float) * (Y != UNKNOWN).any(axis=1)
        # No row stands for less than itself.
        weights /= weights.min(initial=1, where=weights > 0)
        complete = is_complete(Y) & (weights > 0)
        batches, late = np.zeros((2, len(Y)), np.int32)
        if times is not None:
            # Until spot checks began, people labelled every row.
            batches[times < times.min(initial=np.inf, where=weights > 1)] = -1
            order = np.argsort(times, kind="stable")[::-1]
            n_later = weights[order].cumsum() - weights[order]
            size = max(_LATEST_ROWS, _LATEST_SHARE * weights.sum())
            late[order] = np.select([n_later < size / 2, n_later < size], [2, 1])
            late[times == -np.inf] = 0
        return cls(units, weights, complete, familiar, (Y == 1).any(axis=1), codes, batches, late)

    @classmethod
    def joined(cls, parts: Sequence["Evidence"]) -> "Evidence":
        return cls(*(np.concatenate([getattr(p, f.name) for p in parts]) for f in fields(cls)))

    def take(self, rows: np.ndarray) -> "Evidence":
        return Evidence(*(getattr(self, own.name)[rows] for own in fields(self)))

    def n_units(self, among: np.ndarray | bool = True) -> int:
        """Count the independent rows that are fully labelled."""
        return len(np.unique(self.units[self.complete & among]))

    @cached_property
    def scaled_weights(self) -> np.ndarray:
        """The weights, on a scale on which each batch's heaviest rows count as one.

        Otherwise a few spot checks would outweigh many plain rows, and so weaken the evidence.
        """
        heaviest = pd.Series(self.weights).groupby(self.batches).transform("max").to_numpy()
        return self.weights / np.maximum(heaviest, 1)

    def readings(self, among: np.ndarray | bool = True) -> list[np.ndarray]:
        """Return the rows' weights in each different reading of those in the mask `among`."""
        found, counted = {}, (self.weights > 0) & among
        for rows in (self.complete & counted, counted):
            for taken in (self._one_of_each_unit(rows), rows):
                for weights in (1.0 * taken, self.scaled_weights * taken):
                    found[(weights / weights.max(initial=1e-300)).tobytes()] = weights
        return list(found.values())

    def _one_of_each_unit(self, among: np.ndarray) -> np.ndarray:
        # A hash stands in for chance, since a saved model must draw the same rows for ever.
        rows, taken = np.flatnonzero(among), np.zeros(len(among), bool)
        rows = rows[np.argsort(mixed(rows.astype(np.uint64) + np.uint64(1)))]
        taken[rows[np.unique(self.units[rows], return_index=True)[1]]] = True
        return taken

    @cached_property
    def latest(self) -> list[np.ndarray]:
        """Masks of the latest rows, and of their later half, in which a change shows first.

        Each takes whole batches, from the last back, and as many as come nearest to its size.
        """
        is_late, stages = self.complete & (self.late > 0), 2 * self.batches + self.late
        sizes = pd.Series(self.weights[is_late]).groupby(stages[is_late]).sum()[::-1]
        middles = (sizes.cumsum() - sizes / 2).to_numpy(copy=True)
        middles[:1] = 0
        # The last batch's late rows all count, however many they are.
        is_last = self.batches == self.batches[is_late].max(initial=-1)
        whole, half = (np.isin(stages, sizes.index[middles <= _LATEST_ROWS / by]) for by in (1, 2))
        return [is_late & (whole | is_last), is_late & half]

    def added_to(self, earlier: "Evidence", has_groups: bool) -> tuple["Evidence", np.ndarray]:
        """Return the `earlier` rows that stay, followed by these, and a mask of those that stay.

        A row that comes again replaces itself. If `calibrate` had it before, it is no later now.
        """

        def numbered(codes: np.ndarray) -> pd.MultiIndex:
            from_the_end = pd.Series(codes).groupby(codes).cumcount(ascending=False)
            return pd.MultiIndex.from_arrays([codes, from_the_end])

        places = numbered(earlier.codes).get_indexer(numbered(self.codes))
        stays = np.ones(len(earlier.codes), bool)
        stays[places[places >= 0]] = False
        is_again = (places >= 0) & (earlier.batches[places] > 0)
        fresh = replace(
            self,
            # Groups may be those of the earlier rows, so they are not taken for further units.
            units=self.units + (0 if has_groups else earlier.units.max() + 1),
            batches=np.where(is_again, earlier.batches[places], max(earlier.batches.max(), 0) + 1),
        )
        return Evidence.joined([earlier.take(stays), fresh]), stays


class Reading(NamedTuple):
    """The entries of one reading, from the highest score down."""

    scores: np.ndarray
    right: np.ndarray
    weights: np.ndarray
    # Each entry's row, if the entries are single tags.
    rows: np.ndarray | None = None


@stored_as("outcomes")
@dataclass(frozen=True, eq=False)
class Outcomes:
    """Scores, and whether each turned out `right`. An entry is a held-out row, or a tag of one."""

    scores: np.ndarray
    right: np.ndarray
    evidence: Evidence
    # Each entry's row, if the entries are single tags.
    rows: np.ndarray | None = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        scores, rows, n_rows = self.scores, self.rows, len(self.evidence.units)
        shape = (n_rows if rows is None else rows.size,)
        if scores.shape != shape or scores.dtype != float or not (scores < np.inf).all():
            raise damaged("scores")
        if self.right.shape != shape or self.right.dtype != bool:
            raise damaged("right")
        if rows is not None and (rows.dtype.kind != "i" or ((rows < 0) | (rows >= n_rows)).any()):
            raise damaged("rows")

    def reading(self, weights: np.ndarray, entries: np.ndarray | bool = True) -> Reading:
        """Give each row its weight, and keep those of its entries that are in a mask."""
        weights = weights if self.rows is None else weights[self.rows]
        kept = self._falling[((weights > 0) & entries)[self._falling]]
        rows = None if self.rows is None else self.rows[kept]
        return Reading(self.scores[kept], self.right[kept], weights[kept], rows)

    @cached_property
    def _falling(self) -> np.ndarray:
        return np.argsort(-self.scores, kind="stable")

    def share(self, has: np.ndarray, among: np.ndarray | bool = True) -> "Share":
        """Count the fully labelled rows that `has` marks, of those `among`, by their weights."""
        rows = self.evidence.complete & among
        return Share.of(has[rows], self.evidence.weights[rows], self.evidence.units[rows])

    def added_to(self, earlier: Self, has_groups: bool) -> Self:
        """Pool these fresh rows with the `earlier` ones."""
        evidence, stays = self.evidence.added_to(earlier.evidence, has_groups)
        kept, rows = stays, None
        if earlier.rows is not None and self.rows is not None:
            kept = stays[earlier.rows]
            rows = np.append((stays.cumsum() - 1)[earlier.rows[kept]], stays.sum() + self.rows)
        names = {own.name for own in fields(self)} - {"evidence", "rows"}
        arrays = {n: np.append(getattr(earlier, n)[kept], getattr(self, n)) for n in names}
        return replace(self, evidence=evidence, rows=rows, **arrays)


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
        n_rows = worth(np.bincount(pd.factorize(units)[0], weights)).sum()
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


def chance_of_independence(categories: np.ndarray, is_on: sparse.csr_array) -> float:
    """Return the p-value of no label depending on the category, by Pearson's chi-squared test."""
    _, values, sizes = np.unique(categories, return_inverse=True, return_counts=True)
    n_rows, rates = len(values), is_on.mean(axis=0)
    varies = (rates > 0) & (rates < 1)
    if len(sizes) == 1 or not varies.any():
        return 1.0
    counts = sparse.csr_array((np.ones(n_rows), (values, np.arange(n_rows)))) @ is_on
    between = ((1 / sizes) @ counts.power(2) - n_rows * rates**2)[varies]
    statistic = np.max(between / (rates * (1 - rates))[varies], initial=0)
    return float(chdtrc(len(sizes) - 1, statistic) * varies.sum())


def tags_change(Y: np.ndarray, times: np.ndarray, evidence: Evidence) -> bool:
    """Tell whether some tag is clearly commoner at some times than at others."""
    # Thin the rows by their weights, since those that people review have other tags than the rest.
    rows = np.flatnonzero(np.random.default_rng(0).random(len(Y)) < evidence.scaled_weights)
    stretches = rankdata(times[rows], "min") * _STRETCHES // (len(rows) + 1)
    is_on = sparse.csr_array(Y[rows] == 1, dtype=np.float64)
    return len(rows) > 0 and chance_of_independence(stretches, is_on) < _CHANGE_BELOW
