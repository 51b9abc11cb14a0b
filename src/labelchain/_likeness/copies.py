"""Finding copies: rows with equal features, and texts that differ by a few words.

Near copies are found in about linear time by min-hashing (Broder, 1997). A text is the set of its
words and its pairs of neighbouring words. Texts whose smallest hashes agree in some band are
compared in full.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from scipy.special import pdtrc

from labelchain._base.jit import kernel
from labelchain._base.types import is_sparse
from labelchain._likeness.cells import Cells
from labelchain._likeness.codes import Runs, characters_of, mix, words_of

# Copies share this much of their two sets' union, and at least three words in a row.
# With less, texts made of stock phrases link up, one to the next, into whole topics.
_LEAST_SHARE, _FEWEST_SHARED = 0.6, 5
# At the least share, 20 bands of 3 hashes miss 1% of the pairs.
_N_BANDS, _BAND = 20, 3
# More different rows than this, and than this share of all, follow a template and are no copies.
_MOST_VARIANTS, _MOST_SHARE = 50, 0.05
# Where chance explains equal rows, this many of each are taken for independent draws.
CROWDED = 10
# Equal rows of scores are copies where chance would give so many more rarely than this.
UNLIKELY = 0.01


class Copies(NamedTuple):
    """Copies share one of the `numbers`, which count from 0 in the order of the rows."""

    numbers: np.ndarray
    # Whether the columns have so few values that most new rows will equal one of these.
    fill_the_space: bool = False

    @property
    def are_originals(self) -> np.ndarray:
        """Mark the first row of each kind. A new row that is no copy is like those."""
        return self.numbers > np.maximum.accumulate(np.append(-1, self.numbers[:-1]))


def find_copies(cells: Cells, codes: np.ndarray) -> Copies:
    """`codes` are the rows' hashes."""
    _, firsts, distinct = np.unique(codes, return_index=True, return_inverse=True)
    is_crowded = len(firsts) * CROWDED <= len(codes)
    by_chance = len(firsts) < len(codes) and _repeat_by_chance(cells, firsts)
    if cells.are_scores:
        repeats = np.bincount(distinct)[distinct] - 1
        is_chance = pdtrc(np.maximum(repeats - 1, 0), chance_twins(cells, codes)) > UNLIKELY
        is_chance |= by_chance and is_crowded
        return Copies(pd.factorize(np.where(is_chance, -1 - np.arange(len(codes)), distinct))[0])
    if by_chance:
        return Copies(np.arange(len(codes)) if is_crowded else pd.factorize(distinct)[0], True)
    if cells.texts is None:
        return Copies(pd.factorize(distinct)[0])
    near = _near_copies([cells.texts[row] for row in firsts])
    is_template = np.bincount(near)[near] > max(_MOST_VARIANTS, _MOST_SHARE * len(firsts))
    near = np.where(is_template, -1 - np.arange(len(near)), near)
    return Copies(pd.factorize(near[distinct])[0])


def chance_twins(cells: Cells, codes: np.ndarray) -> np.ndarray:
    """Estimate how many other rows have each row's scores by chance.

    Rounded or saturated scores are made of values that most rows have somewhere, so the chance is
    the product, over a row's different values, of the share of other distinct rows that have it.
    """
    _, firsts, distinct = np.unique(codes, return_index=True, return_inverse=True)
    values = np.sort(cells.numbers[firsts], axis=1)
    is_first = np.diff(values, axis=1, prepend=-np.inf) != 0
    kinds, shares = pd.factorize(values[is_first], use_na_sentinel=False)[0], np.ones(values.shape)
    shares[is_first] = (np.bincount(kinds)[kinds] - 1) / max(len(firsts) - 1, 1)
    return len(codes) * shares.prod(axis=1)[distinct]


def merged(copies: np.ndarray, groups: np.ndarray | None) -> np.ndarray:
    """Number the rows from 0 so that those tied by copies or by groups share a number."""
    if groups is None:
        return copies
    n_copies, groups = copies.max() + 1, pd.factorize(groups, use_na_sentinel=False)[0]
    return _components(copies, n_copies + groups, n_copies + groups.max() + 1)[copies]


def _repeat_by_chance(cells: Cells, distinct: np.ndarray) -> bool:
    """Tell if a row made of one random cell from each column would mostly be a row that exists."""
    if cells.texts is not None or is_sparse(cells.numbers):
        return False
    chances = np.ones(len(distinct))
    for column in [*cells.numbers.T, *cells.strings()]:
        values = pd.factorize(column, use_na_sentinel=False)[0]
        chances *= np.bincount(values)[values[distinct]] / len(values)
        if chances.sum() < 0.5:
            return False
    return True


def _near_copies(texts: list[str]) -> np.ndarray:
    sets = _shingles(words_of(characters_of(texts)))
    bands = np.zeros((_N_BANDS, len(texts)), np.uint64)
    _fill_bands(*sets, bands)
    candidates = np.flatnonzero(np.diff(sets.starts) >= _FEWEST_SHARED)
    pairs = []
    for band in bands:
        # Only neighbours are compared, so that a crowded bucket costs no more than its size.
        order = candidates[np.argsort(band[candidates], kind="stable")]
        agree = np.flatnonzero(band[order[1:]] == band[order[:-1]])
        pairs.append(order[agree] * len(texts) + order[agree + 1])
    first, second = np.divmod(np.unique(np.concatenate(pairs)), len(texts))
    shared, sizes = np.zeros(len(first), np.int64), np.diff(sets.starts)
    _count_shared(*sets, first, second, shared)
    enough = np.maximum(_LEAST_SHARE * (sizes[first] + sizes[second] - shared), _FEWEST_SHARED)
    return _components(first[shared >= enough], second[shared >= enough], len(texts))


def _shingles(words: Runs) -> Runs:
    """Return each text's distinct words and pairs of words as rising codes, under its number."""
    n_texts, codes = len(words.starts) - 1, words.values
    owners = np.arange(n_texts, dtype=np.uint64).repeat(np.diff(words.starts))
    within = owners[1:] == owners[:-1]
    codes = np.append(codes, (codes[:-1] * np.uint64(3) + codes[1:])[within])
    keys = np.sort(np.append(owners, owners[1:][within]) << np.uint64(32) | codes >> np.uint64(32))
    keys = keys[np.diff(keys, prepend=~keys[:1]) != 0]
    starts = np.searchsorted(keys >> np.uint64(32), np.arange(n_texts + 1, dtype=np.uint64))
    return Runs(keys.astype(np.uint32), starts)


def _components(first: np.ndarray, second: np.ndarray, n_nodes: int) -> np.ndarray:
    ties = sparse.coo_array((np.ones(len(first), bool), (first, second)), (n_nodes, n_nodes))
    return connected_components(ties, directed=False)[1]


@kernel
def _fill_bands(codes: np.ndarray, starts: np.ndarray, bands: np.ndarray) -> None:
    for text in range(len(starts) - 1):
        for number in range(_N_BANDS * _BAND):
            factor, lowest = (
                np.uint32(mix(np.uint64(number + 1)) | np.uint64(1)),
                np.uint32(2**32 - 1),
            )
            for code in codes[starts[text] : starts[text + 1]]:
                lowest = min(lowest, np.uint32(code * factor))
            bands[number // _BAND, text] = mix(bands[number // _BAND, text] + np.uint64(lowest))


@kernel
def _count_shared(
    codes: np.ndarray, starts: np.ndarray, first: np.ndarray, second: np.ndarray, out: np.ndarray
) -> None:
    for pair in range(len(out)):
        one, other = starts[first[pair]], starts[second[pair]]
        while one < starts[first[pair] + 1] and other < starts[second[pair] + 1]:
            a, b = codes[one], codes[other]
            out[pair] += a == b
            one += a <= b
            other += b <= a
