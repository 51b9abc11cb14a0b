"""Telling rows that are unlike the training rows.

Each test measures how strange a row is. Its limit comes from the training rows, each measured
against the folds that do not hold it, so that a known share of ordinary rows lies past it.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from labelchain._calibration.copies import Runs, SplitColumns, characters_of, mix, words_of
from labelchain._util.arrays import Matrix, is_sparse
from labelchain._util.jit import inner_kernel, kernel
from labelchain._util.stored import damaged, stored_as

# The share of ordinary rows that the tests may flag between them.
FLAGGED = 0.02
_N_FOLDS, _EVERY_FOLD = 5, np.uint8(255)
# No number counts as far within this many widths of its column's range.
_LEAST_DISTANCE = 0.5
# Saved models rely on these. A word sets several bits, since one false match would pass its text.
_LONGEST_GRAM, _BITS_A_WORD = 5, 4
# One rare word is no surprise in a short text, so each text counts as this many n-grams longer.
_PADDING = 200
# These keep the table of n-grams mostly empty, and at most 512 KiB in a file.
_LEARNED_CHARACTERS, _MOST_BITS = 2**20, 22


@stored_as("known_text")
@dataclass(frozen=True, eq=False)
class KnownText:
    """A bit for each hash of a word or a character n-gram that training had.

    A text is strange by how far its share of unknown n-grams exceeds the `usual` one.
    """

    bits: np.ndarray
    usual: float
    limit: float
    allows_empty: bool
    needs_a_word: bool

    def __post_init__(self) -> None:
        if self.bits.dtype != np.uint8 or self.bits.ndim != 1 or len(self.bits).bit_count() != 1:
            raise damaged("bits")

    @classmethod
    def fit(
        cls, cells: SplitColumns, fold: np.ndarray, share: float
    ) -> tuple["KnownText", np.ndarray]:
        """Also return which training rows pass, against the other folds."""
        characters = characters_of(cells.texts or [])
        words, n_characters = words_of(characters), len(characters.values)
        n_bits = min((8 * n_characters + 8).bit_length(), _MOST_BITS)
        table, own = np.zeros(2**n_bits, np.uint8), (1 << fold).astype(np.uint8)
        is_learned = np.random.default_rng(0).random(len(own)) < _LEARNED_CHARACTERS / n_characters
        _probed(characters, words, table, own * is_learned, learn=True)
        counts = n_grams, n_unknown, n_words = _probed(characters, words, table, ~own, learn=False)
        filled = np.diff(characters.starts) > 2
        usual = float(n_unknown[filled].sum() / max(n_grams[filled].sum(), 1))
        known = cls(
            np.packbits(table > 0),
            usual,
            _limit(_strangeness(n_grams, n_unknown, usual)[filled], share, 0),
            # Beside other columns, a text may be an optional remark.
            allows_empty=not cells.is_only_text and bool(np.mean(~filled) > share),
            # Some texts, such as codes, are told by their characters and never repeat a word.
            needs_a_word=bool(2 * np.count_nonzero(n_words) > filled.sum()),
        )
        return known, known._passes(characters, counts)

    def passes(self, cells: SplitColumns) -> np.ndarray:
        characters = characters_of(cells.texts or [])
        every = np.full(len(characters.starts) - 1, _EVERY_FOLD)
        counts = _probed(characters, words_of(characters), self._table, every, learn=False)
        return self._passes(characters, counts)

    @cached_property
    def _table(self) -> np.ndarray:
        return np.unpackbits(self.bits)

    def _passes(self, characters: Runs, counts: np.ndarray) -> np.ndarray:
        n_grams, n_unknown, n_words = counts
        passes = _strangeness(n_grams, n_unknown, self.usual) <= self.limit
        if self.needs_a_word:
            passes &= n_words > 0
        # An empty text is the two spaces that are put around it.
        return np.where(
            characters.starts[1:] - characters.starts[:-1] > 2, passes, self.allows_empty
        )


@stored_as("known_numbers")
@dataclass(frozen=True, eq=False)
class KnownNumbers:
    """Each column's range. A row is strange by its furthest number, in widths of that range.

    Sparse data has too many rare columns for that, so there all cells share one range. A row with
    no number, or with only zeros in sparse data, is empty.
    """

    low: np.ndarray
    high: np.ndarray
    is_pooled: bool
    limit: float
    allows_empty: bool

    def __post_init__(self) -> None:
        if self.low.ndim != 1 or self.low.shape != self.high.shape:
            raise damaged("low")

    @classmethod
    def fit(
        cls, cells: SplitColumns, fold: np.ndarray, share: float
    ) -> tuple["KnownNumbers", np.ndarray]:
        """Also return which training rows pass, against the other folds."""
        is_pooled = is_sparse(cells.numbers)
        values = _values(cells.numbers, is_pooled)
        rows = [np.flatnonzero(fold == number) for number in range(_N_FOLDS)]
        lows, highs = np.full((2, _N_FOLDS, values.shape[1]), np.nan)
        for number, own in enumerate(rows):
            if len(part := values[own]):
                lows[number], highs[number] = np.fmin.reduce(part), np.fmax.reduce(part)
        if cells.are_scores:
            # A rare label's first high score is not strange, if other labels have had such.
            lows[:], highs[:] = lows.min(axis=1, keepdims=True), highs.max(axis=1, keepdims=True)
        distances = np.empty(len(values))
        for number, own in enumerate(rows):
            others = np.arange(_N_FOLDS) != number
            measures = _measures(np.fmin.reduce(lows[others]), np.fmax.reduce(highs[others]))
            # Only the few columns whose ends lie far out can make a row strange.
            ends = np.array([lows[number], highs[number]]).T
            far = _distances(ends, *(part[:, None] for part in measures)) > _LEAST_DISTANCE
            distances[own] = _distances(values[np.ix_(own, far)], *(part[far] for part in measures))
        is_empty = np.isnan(values).all(axis=1)
        is_all = cells.texts is None and cells.others is None
        known = cls(
            np.fmin.reduce(lows),
            np.fmax.reduce(highs),
            is_pooled,
            _limit(distances, share, _LEAST_DISTANCE),
            allows_empty=not is_all or bool(is_empty.mean() > share),
        )
        return known, (distances <= known.limit) & (known.allows_empty | ~is_empty)

    def passes(self, cells: SplitColumns) -> np.ndarray:
        values = _values(cells.numbers, self.is_pooled)
        passes = _distances(values, *self._measures) <= self.limit
        return passes if self.allows_empty else passes & ~np.isnan(values).all(axis=1)

    @cached_property
    def _measures(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        return _measures(self.low, self.high)


@stored_as("not_probabilities")
@dataclass(frozen=True, eq=False)
class NotProbabilities:
    """Probabilities lie inside the range of logits or of percentages, and mean something else."""

    def passes(self, cells: SplitColumns) -> np.ndarray:
        scores = _values(cells.numbers, False)
        is_fraction, is_outside = (scores > 0) & (scores < 1), (scores < 0) | (scores > 1)
        return np.logical_or(is_outside.any(axis=1), ~is_fraction.any(axis=1))


Test = KnownText | KnownNumbers | NotProbabilities


def fit_tests(cells: SplitColumns, units: np.ndarray) -> tuple[list[Test], np.ndarray]:
    """Return the tests that suit these rows, and which rows pass as if they were new.

    Rows that share a number in `units` share a fold, so that none is known by its own copy.
    """
    kinds = [KnownText] * (cells.texts is not None) + [KnownNumbers] * bool(cells.numbers.shape[1])
    fold = np.random.default_rng(0).permutation(units.max() + 1)[units] % _N_FOLDS
    tests: list[Test] = []
    familiar = np.ones(len(units), bool)
    for kind in kinds:
        test, passes = kind.fit(cells, fold, FLAGGED / len(kinds))
        tests.append(test)
        familiar &= passes
    if cells.are_scores and (cells.numbers.min() < 0 or cells.numbers.max() > 1):
        passes = (scale := NotProbabilities()).passes(cells)
        if np.mean(~(familiar & passes)) <= FLAGGED:
            return [*tests, scale], familiar & passes
    return tests, familiar


def _limit(strangeness: np.ndarray, share: float, least: float) -> float:
    """Return the value that at most `share` of the rows exceed."""
    if not len(strangeness):
        return least
    place = len(strangeness) - 1 - int(share * len(strangeness))
    return max(float(np.partition(strangeness, place)[place]), least)


def _strangeness(n_grams: np.ndarray, n_unknown: np.ndarray, usual: float) -> np.ndarray:
    return (n_unknown - usual * n_grams) / (n_grams + _PADDING)


def _values(X: Matrix, is_pooled: bool) -> np.ndarray:
    """Pooled, a row is its largest size: NaN where it has nothing but zeros."""
    if not is_pooled:
        return X.toarray() if is_sparse(X) else X
    X = X if is_sparse(X) else sparse.csr_array(X)
    largest, filled = np.zeros(X.shape[0]), np.flatnonzero(np.diff(X.indptr))
    largest[filled] = np.fmax.reduceat(np.abs(X.data[: X.indptr[-1]]), X.indptr[filled])
    return np.where(largest > 0, largest, np.nan)[:, None]


def _measures(low: np.ndarray, high: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each range's middle, its reach from there, and the width that distances count in."""
    with np.errstate(all="ignore"):
        # A constant column has no width, and a first 1 among its zeros is not far.
        widths = np.where(high > low, high - low, 2 * np.maximum(np.abs(low), 1))
        return (low + high) / 2, (high - low) / 2, widths


def _distances(
    values: np.ndarray, middles: np.ndarray, reaches: np.ndarray, widths: np.ndarray
) -> np.ndarray:
    with np.errstate(all="ignore"):
        outside = np.abs(values - middles)
        outside -= reaches
        outside /= widths
    return np.fmax.reduce(outside, axis=1, initial=0)


def _probed(
    characters: Runs, words: Runs, table: np.ndarray, folds: np.ndarray, *, learn: bool
) -> np.ndarray:
    """Return each text's numbers of n-grams, of unknown ones, and of known words.

    The table has a bit for each fold. A text sets its `folds` there, or looks for any of them.
    """
    counts = np.zeros((3, len(folds)), np.int64)
    _probe(*characters, *words, table, folds, learn, counts)
    return counts


@inner_kernel
def _is_known(table: np.ndarray, code: np.uint64, folds: np.uint8, learn: bool) -> bool:
    place = code & np.uint64(len(table) - 1)
    if learn:
        table[place] |= folds
    return (table[place] & folds) != 0


@kernel
def _probe(
    characters: np.ndarray,
    starts: np.ndarray,
    words: np.ndarray,
    word_starts: np.ndarray,
    table: np.ndarray,
    folds: np.ndarray,
    learn: bool,
    counts: np.ndarray,
) -> None:
    for text in range(len(folds)):
        if not folds[text]:
            continue
        for first in range(starts[text], starts[text + 1]):
            code = np.uint64(characters[first])
            for last in range(first + 1, min(first + _LONGEST_GRAM, starts[text + 1])):
                code = mix(code * np.uint64(2**21) + np.uint64(characters[last]))
                counts[0, text] += 1
                counts[1, text] += not _is_known(table, code, folds[text], learn)
        for code in words[word_starts[text] : word_starts[text + 1]]:
            is_known = True
            for _ in range(_BITS_A_WORD):
                code = mix(code)
                is_known &= _is_known(table, code, folds[text], learn)
            counts[2, text] += is_known
