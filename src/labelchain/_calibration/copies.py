"""Finding copies: rows that are equal, or that share something rare.

A model does better on a copy of a training row than on a new row. So copies must stay in one fold,
and must not pass for more evidence than one row.

A row is cut into shingles: each word, each pair of adjacent words, each run of cells, and each band
of a picture's fingerprint. A shingle weighs the bits that it takes to single out its rows,
log2(all rows / rows that have it). A common one weighs nothing.
So a footer, a signature or a template does not make two rows copies.
"""

import math
from dataclasses import dataclass
from itertools import combinations
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from scipy.special import pdtrc

from labelchain._calibration.cells import Cells, Runs, cell_sums, column_factors, mixed
from labelchain._util.arrays import Matrix, is_sparse
from labelchain._util.jit import inner_kernel, kernel
from labelchain._util.stored import damaged, stored_as

# A shingle is rare if up to 20 rows have it. In small data that limit falls to 5% of the rows, but
# not under 5, and in large data it rises to 0.5% of them.
_RARE_ROWS, _FEWEST_RARE_ROWS, _SHARE_IN_SMALL, _SHARE_IN_LARGE = 20, 5, 0.05, 0.005
# What two copies share weighs this much of the lighter row, and of the heavier.
_OF_LIGHTER, _OF_HEAVIER = 0.6, 1 / 3
# It must also weigh this many times log2(rows), which a row shares with some other by chance.
_TIMES_CHANCE = 1.5
# A text's words and pairs overlap, so each counts for only this share of its weight.
_OF_A_WORD = 0.75
# Copies of copies may link up into a whole topic. A group is dissolved if its distinct rows exceed
# both this number and this share of all.
_MOST_VARIANTS, _MOST_SHARE = 50, 0.05
# A run has just enough columns that about this many rows agree in all of them by chance.
_ROWS_A_RUN = 8
# This many runs tell copies apart well enough, so a wide table's other columns are not read.
_MOST_RUNS = 16
# Numbers are rounded to steps of about this share of their column's spread, to shed float noise.
# With more rows than there are such steps, the steps are finer.
_STEP = 2.0**-14
# A sparse matrix with a smaller share of filled cells is read as words, which are there or not.
_DENSE_FROM = 0.25
# The sample's rows are a large prime apart, so that no order of the rows can bias it.
_FEWEST_SAMPLED, _STRIDE = 128, 2**31 - 1
# A model knows a row again by this many keys, each a hash of three of its rare shingles.
_N_KEYS = 6
# From this many rows for each distinct row, repeats that chance explains count as separate rows.
MANY_REPEATS = 10
# Equal rows of scores are copies if the probability of so many arising by chance is below this.
UNLIKELY = 0.01
# The top bit of a shingle's hash tells whether it is of a text. The lowest 26 are left for a row.
_OF_TEXT, _FOR_ROWS, _HIGHEST = np.uint64(2**63), np.uint64(2**26 - 1), np.uint64(2**64 - 1)


@stored_as("column_runs")
@dataclass(frozen=True, eq=False)
class ColumnRuns:
    """How a table's rows are cut into shingles. `runs` has each column's run, or -1.

    A column of measurements is a run by itself. No single category is rare, so it takes several.
    `steps` round the columns. Without them, a cell counts only as filled or not.
    """

    runs: np.ndarray
    steps: np.ndarray | None

    def __post_init__(self) -> None:
        runs, steps = self.runs, self.steps
        if runs.dtype != np.int8 or runs.ndim != 1 or runs.max(initial=0) >= _MOST_RUNS:
            raise damaged("runs")
        if steps is not None and (steps.shape != runs.shape or not (steps > 0).all()):
            raise damaged("steps")

    @classmethod
    def fit(cls, table: Matrix, distinct: np.ndarray) -> "ColumnRuns":
        """Measure the columns on a sample of the `distinct` rows."""
        size = max(_FEWEST_SAMPLED, math.isqrt(len(distinct)))
        sampled = distinct[np.arange(min(size, len(distinct))) * _STRIDE % len(distinct)]
        n_rows, n_columns = table.shape
        steps, n_different = None, float(len(distinct))
        # `equal` is, for each column, the chance that two rows have the same cell.
        if is_sparse(table) and table.nnz < _DENSE_FROM * n_rows * n_columns:
            filled = np.bincount(table.indices, minlength=n_columns) / n_rows
            equal = filled**2 + (1 - filled) ** 2
        else:
            sample = table[sampled].toarray() if is_sparse(table) else table[sampled]
            rising = np.sort(sample.astype(np.float64), axis=0)
            steps = _steps(rising, min(_STEP, 1 / len(distinct)))
            with np.errstate(over="ignore"):
                equal = _chance_of_equal(np.nan_to_num(np.rint(rising / steps), nan=np.inf))
            # Rows that differ only by noise are one.
            columns = np.arange(n_columns)
            whole = np.sort(cell_sums(sample, columns, np.zeros_like(columns), steps), axis=0)
            if (whole[1:] == whole[:-1]).any():
                n_different = min(n_different, 1 / _chance_of_equal(whole)[0])
        needed = max(math.log2(n_different / _ROWS_A_RUN), 2)
        # Each column's share of a run. Those that fill one go first, so that none joins another.
        shares = np.minimum(-np.log2(equal) / needed, 1)
        order = np.argsort(shares < 1, kind="stable")
        runs = np.empty(n_columns, np.int64)
        runs[order] = shares[order].cumsum() - shares[order]
        kept = np.full(runs.max() + 1, -1, np.int8)
        n_kept = min(len(kept), _MOST_RUNS)
        kept[np.arange(n_kept) * len(kept) // n_kept] = np.arange(n_kept)
        return cls(kept[runs], steps)

    def shingles(self, table: Matrix) -> np.ndarray:
        """Return a hash (rows, runs) of each run of each row."""
        used = np.flatnonzero(self.runs >= 0)
        steps = np.full(len(used), np.inf) if self.steps is None else self.steps[used]
        sums = cell_sums(table, used, self.runs[used], steps)
        return mixed(sums + column_factors(np.arange(sums.shape[1])))


def _steps(rising: np.ndarray, share: float) -> np.ndarray:
    """Steps are powers of two, so that a whole number is never on the edge between two."""
    last, columns = np.count_nonzero(~np.isnan(rising), axis=0) - 1, np.arange(rising.shape[1])
    with np.errstate(all="ignore"):
        inner = rising[last - last // 10, columns] - rising[last // 10, columns]
        spread = np.where(inner > 0, inner, rising[last, columns] - rising[0])
        spread = np.where((spread > 1e-290) & np.isfinite(spread), spread, 1)
    return np.exp2(np.floor(np.log2(share * spread)))


def _chance_of_equal(rising: np.ndarray) -> np.ndarray:
    """For each sorted column, return the share of its pairs that are equal, counting one more."""
    places = np.arange(1, len(rising))[:, None]
    firsts = np.maximum.accumulate(places * (rising[1:] != rising[:-1]), axis=0)
    return ((places - firsts).sum(axis=0) + 1) / (math.comb(len(rising), 2) + 1)


def _table(cells: Cells) -> Matrix:
    """Return all the columns but the texts as numbers. A category becomes its hash."""
    others = [*cells.vectors, *(codes[:, None] for codes in cells.category_codes)]
    return np.hstack([cells.numbers, *others], dtype=np.float64) if others else cells.numbers


def _shingles(
    cells: Cells, table: Matrix, runs: ColumnRuns | None
) -> tuple[np.ndarray, np.ndarray]:
    """Return the row and the hash of each shingle."""
    numbers, rows, codes = np.arange(len(cells)), [], []
    if runs is not None:
        of_runs = runs.shingles(table)
        rows, codes = [numbers.repeat(of_runs.shape[1])], [of_runs.ravel() & ~_OF_TEXT]
    if cells.text_columns:
        words, owners = cells.words.values, numbers.repeat(np.diff(cells.words.starts))
        within = owners[1:] == owners[:-1]
        rows += [owners, owners[1:][within]]
        codes += [words | _OF_TEXT, mixed(words[:-1] * np.uint64(3) + words[1:])[within] | _OF_TEXT]
    for column, prints in enumerate(cells.fingerprints):
        places = np.arange(prints["bands"].shape[1]) + (column + 1) * _MOST_RUNS
        rows.append(numbers.repeat(len(places)))
        codes.append(mixed(prints["bands"] + column_factors(places)).ravel() & ~_OF_TEXT)
    return np.concatenate(rows), np.concatenate(codes) & ~_FOR_ROWS


class _Index(NamedTuple):
    """The distinct shingles' `codes`, rising, and the rows that have each, rising."""

    codes: np.ndarray
    rows: Runs

    @classmethod
    def of(cls, rows: np.ndarray, codes: np.ndarray) -> "_Index":
        # A row's number goes into a hash's lower bits, so that one plain sort orders both.
        pairs = np.sort(codes | rows.astype(np.uint64))
        pairs = pairs[_are_firsts(pairs)]
        starts = np.flatnonzero(_are_firsts(pairs & ~_FOR_ROWS))
        rows = (pairs & _FOR_ROWS).astype(np.int64)
        return cls(pairs[starts] & ~_FOR_ROWS, Runs(rows, np.append(starts, len(rows))))

    @property
    def counts(self) -> np.ndarray:
        return np.diff(self.rows.starts)


def _lowest(rows: np.ndarray, codes: np.ndarray, common: np.ndarray, n_rows: int) -> np.ndarray:
    """Return the hashes (4, n_rows, _N_KEYS) of the rare shingles that come first in each row.

    Each key has a random order of its own, and is the sum of the first three. A row that shares
    most of another's shingles has most of its keys too. This is min-hashing (Broder, 1997).
    """
    if len(common):
        is_rare = pd.Index(common).get_indexer(codes) < 0
        rows, codes = rows[is_rare], codes[is_rare]
    lowest = np.full((4, n_rows, _N_KEYS), _HIGHEST)
    _fill_lowest(rows, codes, column_factors(np.arange(_N_KEYS)), lowest)
    return lowest


def _keys(first: np.ndarray, second: np.ndarray, third: np.ndarray) -> np.ndarray:
    """0 stands for no key."""
    return (first + second + third) * (third < _HIGHEST)


def _are_firsts(rising: np.ndarray) -> np.ndarray:
    are_firsts = np.ones(len(rising), bool)
    are_firsts[1:] = rising[1:] != rising[:-1]
    return are_firsts


@stored_as("shingler")
@dataclass(frozen=True, eq=False)
class Shingler:
    """What it takes to give new rows their keys: the training rows' runs and common shingles."""

    runs: ColumnRuns | None
    common: np.ndarray

    def __post_init__(self) -> None:
        if self.common.dtype != np.uint64 or self.common.ndim != 1:
            raise damaged("common")

    def keys(self, cells: Cells) -> np.ndarray:
        """Return the rows' keys, and then three more sets, each as if a shingle were missing."""
        table = _table(cells)
        if table.shape[1] != (len(self.runs.runs) if self.runs else 0):
            raise damaged("runs")
        lowest = _lowest(*_shingles(cells, table, self.runs), self.common, len(cells))
        return np.array([_keys(*three) for three in combinations(lowest, 3)])


class Copies(NamedTuple):
    """A row and its copies have the same one of `numbers`, which count from 0 in row order."""

    numbers: np.ndarray
    # The index of the first occurrence of each distinct row, rising.
    distinct: np.ndarray
    # Whether the columns have so few values that most new rows will equal an old one by chance.
    repeat_by_chance: bool = False
    # The distinct rows' keys and what made them, unless no row has anything rare.
    keys: np.ndarray | None = None
    shingler: Shingler | None = None


def find_copies(cells: Cells) -> Copies:
    """Group the rows that are copies of each other, in about linear time."""
    equal = pd.factorize(cells.codes)[0]
    distinct = _firsts(equal)
    by_chance = len(distinct) < len(equal) and _repeat_by_chance(cells, distinct)
    # Ties are rows that are equal by chance. Each is a separate observation.
    is_tie = np.full(len(equal), by_chance and len(distinct) * MANY_REPEATS <= len(equal))
    if cells.are_scores:
        # The number of other rows that equal a row by chance is roughly Poisson.
        repeats = np.bincount(equal)[equal] - 1
        is_tie |= (repeats > 0) & (
            pdtrc(np.maximum(repeats - 1, 0), chance_repeats(cells)) > UNLIKELY
        )
    if by_chance or len(cells) > _FOR_ROWS:
        return Copies(_ungrouped(equal, is_tie), distinct, by_chance and not cells.are_scores)
    near, keys, shingler = _near_copies(cells, distinct)
    return Copies(_ungrouped(near[equal], is_tie), distinct, False, keys, shingler)


def _near_copies(cells: Cells, distinct: np.ndarray) -> tuple[np.ndarray, np.ndarray, Shingler]:
    """Give each of the `distinct` rows a number that its copies share, and its keys."""
    table = _table(cells)
    runs = ColumnRuns.fit(table, distinct) if table.shape[1] else None
    rows, codes = _shingles(cells, table, runs)
    # Rows with the same shingles count as one, or many copies would make their shingles common.
    sums = np.zeros(len(cells), np.uint64)
    np.add.at(sums, rows, codes)
    alike = pd.factorize(sums)[0]
    firsts = _firsts(alike)
    if (n_rows := len(firsts)) < len(cells):
        kept = (firsts[alike] == np.arange(len(cells)))[rows]
        rows, codes = alike[rows[kept]], codes[kept]
    index = _Index.of(rows, codes)
    counts = index.counts
    in_small = min(max(_SHARE_IN_SMALL * n_rows, _FEWEST_RARE_ROWS), _RARE_ROWS)
    most = max(in_small, _SHARE_IN_LARGE * n_rows)
    is_rare = counts <= most
    weights = np.log2(n_rows / counts) * is_rare
    # The more texts have a phrase, the likelier it is a stock phrase, so its weight fades out.
    of_text = slice(np.searchsorted(index.codes, _OF_TEXT), None)
    weights[of_text] *= _OF_A_WORD * (1 - (counts[of_text] - 1) / most)
    totals = np.bincount(index.rows.values, weights.repeat(counts), n_rows)
    least = _TIMES_CHANCE * math.log2(max(n_rows, 2))
    groups = _linked(index.rows, weights, totals, least)
    groups = _ungrouped(
        groups, np.bincount(groups)[groups] > max(_MOST_VARIANTS, _MOST_SHARE * n_rows)
    )
    alike = alike[distinct]
    numbers = _ungrouped(groups[alike], totals[alike] < least)
    common = index.codes[~is_rare]
    return numbers, _keys(*_lowest(rows, codes, common, n_rows)[:3])[alike], Shingler(runs, common)


def _linked(rows: Runs, weights: np.ndarray, totals: np.ndarray, least: float) -> np.ndarray:
    """Number the rows so that those which share enough weight have the same number."""
    counts, n_rows = np.diff(rows.starts), len(totals)
    # A shingle that only one row has links nothing.
    is_shared = (counts > 1) & (weights > 0)
    members = rows.values[is_shared.repeat(counts)].astype(np.int32)
    starts = np.append(0, counts[is_shared].cumsum())
    shape = n_rows, len(starts) - 1
    # Each row's shingles, and its place among the members of each.
    by_row = sparse.csc_array((np.arange(len(members)), members, starts), shape).tocsr()
    shingles, ends = by_row.indices.astype(np.int64), by_row.data
    # A shingle votes only for its latest few members, which keeps the time linear.
    windows = np.maximum(starts[shingles], ends - _RARE_ROWS), ends
    entries = by_row.indptr.astype(np.int64), shingles, weights[is_shared][shingles], *windows
    parents, scratch = np.arange(n_rows), (np.zeros(n_rows, np.float32), np.empty(n_rows, np.int32))
    _link(*entries, members, totals.astype(np.float32), least, parents, *scratch)
    return parents


@inner_kernel
def _root(parents: np.ndarray, row: int) -> int:
    while parents[row] != row:
        parents[row] = parents[parents[row]]
        row = parents[row]
    return row


@inner_kernel
def _shared(
    row_starts: np.ndarray, shingles: np.ndarray, weights: np.ndarray, row: int, other: int
) -> float:
    """Add up the weights of the shingles that two rows share. Each row's shingles rise."""
    own, theirs, shared = row_starts[row], row_starts[other], 0.0
    while own < row_starts[row + 1] and theirs < row_starts[other + 1]:
        one, another = shingles[own], shingles[theirs]
        shared += weights[own] * (one == another)
        own += one <= another
        theirs += another <= one
    return shared


@kernel
def _link(
    row_starts: np.ndarray,
    shingles: np.ndarray,
    weights: np.ndarray,
    window_starts: np.ndarray,
    window_ends: np.ndarray,
    members: np.ndarray,
    totals: np.ndarray,
    least: float,
    parents: np.ndarray,
    votes: np.ndarray,
    voted: np.ndarray,
) -> None:
    """Join each row with the earlier rows that are its copies, and leave its group in `parents`.

    Each of a row's shingles votes, with its weight, for a window of its earlier `members`. A member
    that gets half of the weight that it needs is then compared in full.
    """
    for row in range(len(totals)):
        n_voted = 0
        for entry in range(row_starts[row], row_starts[row + 1]):
            for place in range(window_starts[entry], window_ends[entry]):
                other = members[place]
                voted[n_voted] = other
                n_voted += votes[other] == 0
                votes[other] += weights[entry]
        for other in voted[:n_voted]:
            lighter, heavier = min(totals[row], totals[other]), max(totals[row], totals[other])
            needed = max(least, _OF_LIGHTER * lighter, _OF_HEAVIER * heavier)
            if (
                2 * votes[other] >= needed
                and _root(parents, other) != _root(parents, row)
                and _shared(row_starts, shingles, weights, row, other) >= needed
            ):
                parents[_root(parents, row)] = _root(parents, other)
            votes[other] = 0
    for row in range(len(totals)):
        parents[row] = _root(parents, row)


@kernel
def _fill_lowest(
    rows: np.ndarray, codes: np.ndarray, factors: np.ndarray, lowest: np.ndarray
) -> None:
    """Keep each row's four lowest distinct hashes, rising, under each key's own hash function."""
    for at in range(len(rows)):
        row = rows[at]
        for key in range(_N_KEYS):
            passed_on = codes[at] * factors[key]
            for place in range(4):
                own = lowest[place, row, key]
                lowest[place, row, key] = min(own, passed_on)
                passed_on = _HIGHEST if own == passed_on else max(own, passed_on)


def _firsts(numbers: np.ndarray) -> np.ndarray:
    """Return where each number first occurs. They count from 0 in the order of the rows."""
    return np.flatnonzero(numbers > np.maximum.accumulate(np.append(-1, numbers[:-1])))


def _ungrouped(groups: np.ndarray, is_alone: np.ndarray) -> np.ndarray:
    """Number the groups from 0, with a group of its own for each row that `is_alone`."""
    return pd.factorize(np.where(is_alone, -1 - np.arange(len(groups)), groups))[0]


def chance_repeats(cells: Cells) -> np.ndarray:
    """Estimate how many other rows have each row's scores by chance.

    Scores that are rounded, or stuck at 0 and 1, are often equal for unrelated items. For each
    value in a row, take the share of other distinct rows that also have it. The product of those
    shares is taken for the chance that another row is equal.
    """
    _, firsts, distinct = np.unique(cells.codes, return_index=True, return_inverse=True)
    values = np.sort(cells.numbers[firsts], axis=1)
    is_first = np.diff(values, axis=1, prepend=-np.inf) != 0
    kinds, shares = pd.factorize(values[is_first], use_na_sentinel=False)[0], np.ones(values.shape)
    shares[is_first] = (np.bincount(kinds)[kinds] - 1) / max(len(firsts) - 1, 1)
    return len(cells) * shares.prod(axis=1)[distinct]


def merged(copies: np.ndarray, groups: np.ndarray | None) -> np.ndarray:
    """Number the rows from 0, with one number for all that are linked as copies or by a group."""
    if groups is None:
        return copies
    n_copies, groups = copies.max() + 1, pd.factorize(groups, use_na_sentinel=False)[0]
    return components(copies, n_copies + groups, n_copies + groups.max() + 1)[copies]


def _repeat_by_chance(cells: Cells, distinct: np.ndarray) -> bool:
    """Tell whether shuffling each column on its own would mostly give rows that X already has."""
    if cells.text_columns or cells.vectors or cells.pictures or is_sparse(cells.numbers):
        return False
    chances = np.ones(len(distinct))
    for column in [*cells.numbers.T, *cells.category_codes]:
        values = pd.factorize(column, use_na_sentinel=False)[0]
        chances *= np.bincount(values)[values[distinct]] / len(values)
        if chances.sum() < 0.5:
            return False
    return True


def components(first: np.ndarray, second: np.ndarray, n_nodes: int) -> np.ndarray:
    edges = sparse.coo_array((np.ones(len(first), bool), (first, second)), (n_nodes, n_nodes))
    return connected_components(edges, directed=False)[1]
