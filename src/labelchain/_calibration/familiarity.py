"""Telling which new rows are familiar, that is, like the training rows. No other row is accepted.

There is a test for text and one for numbers. Each measures how strange a row is, and flags the
row past a limit. To set the limit, each training row is measured against the other folds, as if it
were new. So the share of ordinary rows that will be flagged is known.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from labelchain._calibration.copies import Runs, SplitColumns, characters_of, mix, words_of
from labelchain._util.arrays import Matrix, is_sparse
from labelchain._util.jit import inner_kernel, kernel
from labelchain._util.stored import damaged, stored_as

# The share of ordinary rows that all the tests together may flag as unfamiliar.
FLAGGED = 0.02
# A set of folds is stored as the bits of a byte, so 255 stands for all of them.
_N_FOLDS, _EVERY_FOLD = 5, np.uint8(255)
# A number is never flagged if it lies outside its column's range by less than half that range.
_LEAST_DISTANCE = 0.5
# Saved models rely on the next three constants, so these must not change.
# Character n-grams are from 2 to this many characters long.
_LONGEST_GRAM = 5
# A word sets several bits, as in a Bloom filter, so that an unknown word rarely passes for known.
_BITS_A_WORD = 4
# Added to each text's number of n-grams, so that one rare word does not make a short text strange.
_PADDING = 200
# Texts are sampled down to this many characters. The table of 2^22 bits (512 KiB) then stays
# mostly empty, so that few unknown n-grams collide with known ones.
_LEARNED_CHARACTERS, _MOST_BITS = 2**20, 22


@stored_as("known_text")
@dataclass(frozen=True, eq=False)
class KnownText:
    """The test for text. `bits` is a hash table of the training words and character n-grams.

    A text fails if its share of unknown n-grams exceeds the `usual` share by more than `limit`.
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
        """Return a test that flags this `share` of rows, and which rows pass it out of fold."""
        characters = characters_of(cells.texts or [])
        words, n_characters = words_of(characters), len(characters.values)
        n_bits = min((8 * n_characters + 8).bit_length(), _MOST_BITS)
        table, own = np.zeros(2**n_bits, np.uint8), (1 << fold).astype(np.uint8)
        is_learned = np.random.default_rng(0).random(len(own)) < _LEARNED_CHARACTERS / n_characters
        _probed(characters, words, table, own * is_learned, learn=True)
        counts = _probed(characters, words, table, ~own, learn=False)
        n_grams, n_unknown, n_words = counts
        filled = _is_filled(characters)
        usual = float(n_unknown[filled].sum() / max(n_grams[filled].sum(), 1))
        known = cls(
            np.packbits(table > 0),
            usual,
            _limit(_strangeness(n_grams, n_unknown, usual)[filled], share, 0),
            # An empty text passes if there are other columns and training often had it empty.
            allows_empty=not cells.is_only_text and bool(np.mean(~filled) > share),
            # Demand a known word only if most texts have one. Product codes, say, never do.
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
        return np.where(_is_filled(characters), passes, self.allows_empty)


@stored_as("known_numbers")
@dataclass(frozen=True, eq=False)
class KnownNumbers:
    """The test for numbers. `low` and `high` give each column's range in training.

    A row fails if some number lies outside its range by more than `limit` times that range. Most
    columns of sparse data are too rare to have a range, so there all share one (`is_pooled`). A
    row is empty if it has only NaN or, in sparse data, only zeros.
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
        """Return a test that flags this `share` of rows, and which rows pass it out of fold."""
        is_pooled = is_sparse(cells.numbers)
        values = _values(cells.numbers, is_pooled)
        rows = [np.flatnonzero(fold == number) for number in range(_N_FOLDS)]
        lows, highs = np.full((2, _N_FOLDS, values.shape[1]), np.nan)
        for number, own in enumerate(rows):
            if len(own):
                part = values[own]
                lows[number], highs[number] = np.fmin.reduce(part), np.fmax.reduce(part)
        if cells.are_scores:
            # Scores share one range, or a rare label's first high score would look strange.
            lows[:], highs[:] = lows.min(axis=1, keepdims=True), highs.max(axis=1, keepdims=True)
        distances = np.empty(len(values))
        for number, own in enumerate(rows):
            others = np.arange(_N_FOLDS) != number
            shape = _range_shape(np.fmin.reduce(lows[others]), np.fmax.reduce(highs[others]))
            # For speed, skip the columns in which even this fold's extremes are near the range.
            ends = np.array([lows[number], highs[number]]).T
            far = _distances(ends, *(part[:, None] for part in shape)) > _LEAST_DISTANCE
            distances[own] = _distances(values[np.ix_(own, far)], *(part[far] for part in shape))
        is_empty = np.isnan(values).all(axis=1)
        has_only_numbers = cells.texts is None and cells.others is None
        known = cls(
            np.fmin.reduce(lows),
            np.fmax.reduce(highs),
            is_pooled,
            _limit(distances, share, _LEAST_DISTANCE),
            allows_empty=not has_only_numbers or bool(is_empty.mean() > share),
        )
        return known, (distances <= known.limit) & (known.allows_empty | ~is_empty)

    def passes(self, cells: SplitColumns) -> np.ndarray:
        values = _values(cells.numbers, self.is_pooled)
        passes = _distances(values, *self._range_shape) <= self.limit
        return passes if self.allows_empty else passes & ~np.isnan(values).all(axis=1)

    @cached_property
    def _range_shape(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        return _range_shape(self.low, self.high)


@stored_as("not_probabilities")
@dataclass(frozen=True, eq=False)
class NotProbabilities:
    """The test that flags probabilities, for a model that was trained on logits or percentages.

    `KnownNumbers` would let them pass, since 0 to 1 lies inside the training range.
    """

    def passes(self, cells: SplitColumns) -> np.ndarray:
        scores = _values(cells.numbers, False)
        is_fraction, is_outside = (scores > 0) & (scores < 1), (scores < 0) | (scores > 1)
        return np.logical_or(is_outside.any(axis=1), ~is_fraction.any(axis=1))


Test = KnownText | KnownNumbers | NotProbabilities


def fit_tests(cells: SplitColumns, units: np.ndarray) -> tuple[list[Test], np.ndarray]:
    """Return the tests that suit these columns, and which rows pass them all out of fold.

    Rows with the same number in `units` share a fold, so that a copy cannot make a row familiar.
    """
    kinds: list[type[KnownText | KnownNumbers]] = []
    if cells.texts is not None:
        kinds.append(KnownText)
    if cells.numbers.shape[1]:
        kinds.append(KnownNumbers)
    fold = np.random.default_rng(0).permutation(units.max() + 1)[units] % _N_FOLDS
    tests: list[Test] = []
    familiar = np.ones(len(units), bool)
    for kind in kinds:
        test, passes = kind.fit(cells, fold, FLAGGED / len(kinds))
        tests.append(test)
        familiar &= passes
    if cells.are_scores and (cells.numbers.min() < 0 or cells.numbers.max() > 1):
        passes = NotProbabilities().passes(cells)
        if np.mean(~(familiar & passes)) <= FLAGGED:
            return [*tests, NotProbabilities()], familiar & passes
    return tests, familiar


def _limit(strangeness: np.ndarray, share: float, least: float) -> float:
    """Return the value that at most `share` of the rows exceed, or `least` if that is higher."""
    if not len(strangeness):
        return least
    place = len(strangeness) - 1 - int(share * len(strangeness))
    return max(float(np.partition(strangeness, place)[place]), least)


def _is_filled(characters: Runs) -> np.ndarray:
    """Tell which texts are not empty. Normalising puts a space at each end of every text."""
    return characters.starts[1:] - characters.starts[:-1] > 2


def _strangeness(n_grams: np.ndarray, n_unknown: np.ndarray, usual: float) -> np.ndarray:
    return (n_unknown - usual * n_grams) / (n_grams + _PADDING)


def _values(X: Matrix, is_pooled: bool) -> np.ndarray:
    """Return X as an array or, if pooled, each row's largest absolute value (NaN if it is 0)."""
    if not is_pooled:
        return X.toarray() if is_sparse(X) else X
    X = X if is_sparse(X) else sparse.csr_array(X)
    largest, filled = np.zeros(X.shape[0]), np.flatnonzero(np.diff(X.indptr))
    largest[filled] = np.fmax.reduceat(np.abs(X.data[: X.indptr[-1]]), X.indptr[filled])
    return np.where(largest > 0, largest, np.nan)[:, None]


def _range_shape(low: np.ndarray, high: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each range's middle, half its width, and the unit in which distances are measured."""
    with np.errstate(all="ignore"):
        # A constant column has width 0. Give it a unit in which a first 1 among zeros is near.
        widths = np.where(high > low, high - low, 2 * np.maximum(np.abs(low), 1))
        return (low + high) / 2, (high - low) / 2, widths


def _distances(
    values: np.ndarray, middles: np.ndarray, reaches: np.ndarray, widths: np.ndarray
) -> np.ndarray:
    """Return how far each row's furthest number lies outside its column's range."""
    with np.errstate(all="ignore"):
        outside = np.abs(values - middles)
        outside -= reaches
        outside /= widths
    return np.fmax.reduce(outside, axis=1, initial=0)


def _probed(
    characters: Runs, words: Runs, table: np.ndarray, folds: np.ndarray, *, learn: bool
) -> np.ndarray:
    """Return each text's numbers of n-grams, of unknown ones, and of known words.

    N-grams and words are hashed to entries of `table`. An entry has one bit for each fold, and
    `folds` picks some bits for each text. With `learn`, the text sets those bits in its entries. An
    entry counts as known to a text if any of those bits is set.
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
