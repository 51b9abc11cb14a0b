"""Telling which new rows are familiar, that is, like the training rows. No other row is accepted.

There is a test for each kind of cell, and one for blanks. Each training row is put to a test as if
it were new, and the test is made just so strict that few of them fail. So the share of ordinary
rows that will be flagged is known.
"""

from dataclasses import dataclass
from functools import cache, cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.special import chdtrc

from labelchain._calibration.cells import Categories, Cells, Runs, character_kinds, mix
from labelchain._features.table import OneHot
from labelchain._util.arrays import Matrix, is_sparse
from labelchain._util.jit import inner_kernel, kernel
from labelchain._util.stored import check_shapes, damaged, stored_as

# The share of ordinary rows that all the tests together may flag as unfamiliar.
FLAGGED = 0.02
# The part of that which is kept for the tests that measure how strange a row is.
_KEPT_FOR_MEASURES = 0.005
# A column counts as never blank if at most this share of the training rows leave it so.
_SELDOM_BLANK = 0.002
# A column of categories matters if chance alone would seldom tie it so closely to some label.
_MATTERS_BELOW = 0.05
# A vector is never flagged if its distance from the centre is within about a tenth of the usual.
_LEAST_LOG_RATIO = 0.1
# Where each script starts in Unicode: Latin, Greek, Cyrillic, Armenian, Hebrew, Arabic, those of
# South Asia and beyond, Hangul, Ethiopic, Khmer, rarer ones, kana, Chinese and Hangul again.
_SCRIPTS = (0, 0x370, 0x400, 0x530, 0x590, 0x600, *range(0x900, 0x1100, 0x80))
_SCRIPTS += (0x1100, 0x1200, 0x1780, 0x1800, 0x3040, 0x3100, 0xAC00)
_LATIN_ACCENTS, _SYMBOLS, _NO_SCRIPT = slice(0x1E00, 0x1F00), slice(0xD800, None), len(_SCRIPTS)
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


class Trial(NamedTuple):
    """The training rows, to fit a test to. `units` keep a copy from vouching for a row."""

    cells: Cells
    units: np.ndarray
    # Each row's fold, which its unit shares.
    fold: np.ndarray
    # The columns of `cells.others` that are categories, and that matter to some label.
    telling: list[int]

    def n_units_with(self, rows: np.ndarray, values: np.ndarray) -> np.ndarray:
        """For pairs of a row and a value, count the units that have the pair's value."""
        pairs = np.unique(values * len(self.units) + self.units[rows])
        return np.bincount(pairs // len(self.units))[values]


@stored_as("known_blanks")
@dataclass(frozen=True, eq=False)
class KnownBlanks:
    """The test for blanks. A row fails if it leaves blank a column that training had `filled`."""

    filled: np.ndarray

    def __post_init__(self) -> None:
        if self.filled.dtype != bool or self.filled.ndim != 1:
            raise damaged("filled")

    @classmethod
    def fit(cls, trial: Trial, share: float) -> tuple["KnownBlanks | None", np.ndarray]:
        """Return a test that flags up to this `share` of rows, and which pass it as new rows."""
        blanks, most = _blanks(trial.cells), int(_SELDOM_BLANK * (trial.units.max() + 1))
        filled = np.ones(blanks.shape[1], bool)
        filled[: len(trial.cells.others)] = False
        filled[trial.telling] = True
        rows, columns = np.divmod(np.flatnonzero(blanks & filled), len(filled))
        n_blank, passes = trial.n_units_with(rows, columns), np.ones(len(blanks), bool)
        filled[columns[n_blank > most]] = False
        passes[rows[n_blank - 1 <= most]] = False
        return cls(filled) if filled.any() and np.mean(~passes) <= share else None, passes

    def passes(self, cells: Cells) -> np.ndarray:
        blanks = _blanks(cells)
        # The same numbers may come in a sparse matrix, which has no columns of blanks.
        width = min(blanks.shape[1], len(self.filled))
        return ~(blanks[:, :width] & self.filled[:width]).any(axis=1)


def _blanks(cells: Cells) -> np.ndarray:
    """Mark the blank cells of the categories, the texts, the vectors and last the numbers."""
    columns = [np.array([not n.strip() for n in names])[at] for names, at in cells.categories]
    columns += [np.array([not text.strip() for text in texts]) for texts in cells.text_columns]
    columns += [np.isnan(vectors).all(axis=1) for vectors in cells.vectors]
    numbers = np.empty((len(cells), 0)) if is_sparse(cells.numbers) else cells.numbers
    return np.column_stack([*columns, np.isnan(numbers)]) if columns else np.isnan(numbers)


@stored_as("known_categories")
@dataclass(frozen=True, eq=False)
class KnownCategories:
    """The test for categories. A row fails if one of these `columns` has a value not in `known`.

    A column is left out if new values are ordinary there, as they are among customers' names.
    """

    columns: list[int]
    known: list[OneHot]

    @classmethod
    def fit(cls, trial: Trial, share: float) -> tuple["KnownCategories | None", np.ndarray]:
        rows, are_new, known = np.arange(len(trial.units)), {}, {}
        for column in trial.telling:
            names, places = trial.cells.categories[column]
            known[column] = OneHot.of(names)
            values = known[column].places(names)[places]
            are_new[column] = (values >= 0) & (trial.n_units_with(rows, values + 1) == 1)
        columns, is_new = [], np.zeros(len(rows), bool)
        for column in sorted(are_new, key=lambda column: are_new[column].sum()):
            if np.mean(is_new | are_new[column]) <= share:
                columns.append(column)
                is_new |= are_new[column]
        return cls(columns, [known[column] for column in columns]) if columns else None, ~is_new

    def passes(self, cells: Cells) -> np.ndarray:
        passes = np.ones(len(cells), bool)
        for column, known in zip(self.columns, self.known, strict=True):
            if not 0 <= column < len(cells.others):
                raise damaged("columns")
            names, places = cells.categories[column]
            passes &= np.array([not known.is_unseen(name) for name in names])[places]
        return passes


def _matters(categories: Categories, is_on: sparse.csr_array) -> bool:
    """Tell whether some label depends on the category, by Pearson's chi-squared test."""
    _, values, sizes = np.unique(categories.places, return_inverse=True, return_counts=True)
    n_rows, rates = len(values), is_on.mean(axis=0)
    varies = (rates > 0) & (rates < 1)
    if len(sizes) == 1 or not varies.any():
        return False
    counts = sparse.csr_array((np.ones(n_rows), (values, np.arange(n_rows)))) @ is_on
    between = ((1 / sizes) @ counts.power(2) - n_rows * rates**2)[varies]
    statistic = np.max(between / (rates * (1 - rates))[varies], initial=0)
    return bool(chdtrc(len(sizes) - 1, statistic) < _MATTERS_BELOW / varies.sum())


@stored_as("known_scripts")
@dataclass(frozen=True, eq=False)
class KnownScripts:
    """The test for scripts. A text fails if a script has more of its letters than the `limits`.

    `KnownText` cannot do this. Most n-grams of any Chinese text are new, so English is no stranger.
    """

    limits: np.ndarray

    def __post_init__(self) -> None:
        check_shapes(self, limits=(len(_SCRIPTS),))

    @classmethod
    def fit(cls, trial: Trial, share: float) -> tuple["KnownScripts | None", np.ndarray]:
        scripts, parts = _main_scripts(trial.cells.characters)
        limits = np.full(len(_SCRIPTS), 0.5)
        used = np.unique(scripts)
        for script in used:
            limits[script] = _limit(parts * (scripts == script), share / max(len(used) - 1, 1), 0.5)
        return cls(limits), parts <= limits[scripts]

    def passes(self, cells: Cells) -> np.ndarray:
        scripts, parts = _main_scripts(cells.characters)
        return parts <= self.limits[scripts]


def _main_scripts(characters: Runs) -> tuple[np.ndarray, np.ndarray]:
    """Return each text's commonest script, and the share of its letters that are in that script."""
    n_texts = len(characters.starts) - 1
    scripts, parts = np.zeros(n_texts, np.int64), np.zeros(n_texts)
    counts = np.empty(_NO_SCRIPT + 1, np.int64)
    _fill_scripts(*characters, _script_of_characters(), counts, scripts, parts)
    return scripts, parts


@cache
def _script_of_characters() -> np.ndarray:
    scripts = np.arange(len(_SCRIPTS), dtype=np.uint8).repeat(np.diff([*_SCRIPTS, 0x10000]))
    scripts[_LATIN_ACCENTS] = 0
    scripts[character_kinds() == 0] = scripts[: ord("A")] = scripts[_SYMBOLS] = _NO_SCRIPT
    return scripts


@kernel
def _fill_scripts(
    characters: np.ndarray,
    starts: np.ndarray,
    script_of: np.ndarray,
    counts: np.ndarray,
    scripts: np.ndarray,
    parts: np.ndarray,
) -> None:
    for text in range(len(scripts)):
        for script in range(len(counts)):
            counts[script] = 0
        for character in characters[starts[text] : starts[text + 1]]:
            counts[script_of[min(character, len(script_of) - 1)]] += 1
        for script in range(_NO_SCRIPT):
            if counts[script] > counts[scripts[text]]:
                scripts[text] = script
        n_letters = starts[text + 1] - starts[text] - counts[_NO_SCRIPT]
        parts[text] = counts[scripts[text]] / max(n_letters, 1)


@stored_as("known_vectors")
@dataclass(frozen=True, eq=False)
class KnownVectors:
    """The test for vectors, by each one's distance from its column's centre.

    A row fails if the log of that distance is further from the `usual` log than `limit`. Noise, or
    another model's embedding, lies too far out, and a vector of zeros too far in.
    """

    centres: list[np.ndarray]
    usual: np.ndarray
    limit: float

    def __post_init__(self) -> None:
        check_shapes(self, usual=(len(self.centres),))

    @classmethod
    def fit(cls, trial: Trial, share: float) -> tuple["KnownVectors", np.ndarray]:
        centres = [
            np.nansum(vectors, axis=0) / np.maximum((~np.isnan(vectors)).sum(axis=0), 1)
            for vectors in trial.cells.vectors
        ]
        # A training row has drawn the centre towards itself, as a new row will not.
        n_units = max(trial.units.max() + 1, 2)
        logs = _log_distances(trial.cells, centres) + np.log((n_units + 1) / (n_units - 1)) / 2
        usual = np.ma.median(np.ma.masked_invalid(logs), axis=0).filled(0)
        strangeness = np.fmax.reduce(np.abs(logs - usual), axis=1, initial=0)
        known = cls(centres, usual, _limit(strangeness, share, _LEAST_LOG_RATIO))
        return known, strangeness <= known.limit

    def passes(self, cells: Cells) -> np.ndarray:
        logs = _log_distances(cells, self.centres)
        return ~(np.abs(logs - self.usual) > self.limit).any(axis=1)


def _log_distances(cells: Cells, centres: list[np.ndarray]) -> np.ndarray:
    """A blank gives NaN."""
    pairs = zip(cells.vectors, centres, strict=True)
    distances = np.column_stack([np.linalg.norm(own - centre, axis=1) for own, centre in pairs])
    return np.log(np.maximum(distances, 1e-100))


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
    def fit(cls, trial: Trial, share: float) -> tuple["KnownText", np.ndarray]:
        cells, fold = trial.cells, trial.fold
        characters, words, n_characters = (
            cells.characters,
            cells.words,
            len(cells.characters.values),
        )
        is_only_text = not (cells.numbers.shape[1] or cells.others or cells.vectors)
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
            allows_empty=not is_only_text and bool(np.mean(~filled) > share),
            # Demand a known word only if most texts have one. Product codes, say, never do.
            needs_a_word=bool(2 * np.count_nonzero(n_words) > filled.sum()),
        )
        return known, known._passes(characters, counts)

    def passes(self, cells: Cells) -> np.ndarray:
        every = np.full(len(cells), _EVERY_FOLD)
        counts = _probed(cells.characters, cells.words, self._table, every, learn=False)
        return self._passes(cells.characters, counts)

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
    def fit(cls, trial: Trial, share: float) -> tuple["KnownNumbers", np.ndarray]:
        cells, fold = trial.cells, trial.fold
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
        # For each fold, the ranges of the other folds.
        others = np.arange(_N_FOLDS) != np.arange(_N_FOLDS)[:, None]
        shapes = _range_shape(
            np.fmin.reduce(np.where(others[:, :, None], lows, np.nan), axis=1),
            np.fmax.reduce(np.where(others[:, :, None], highs, np.nan), axis=1),
        )
        # For speed, skip the columns in which even a fold's extremes are near that range.
        are_far = _distances(np.dstack([lows, highs]), *(part[:, :, None] for part in shapes))
        distances = np.zeros(len(values))
        for number, (own, far) in enumerate(zip(rows, are_far > _LEAST_DISTANCE, strict=True)):
            if far.any():
                shape = (part[number, far] for part in shapes)
                distances[own] = _distances(values[np.ix_(own, far)], *shape)
        is_empty = np.isnan(values).all(axis=1)
        has_only_numbers = not (cells.text_columns or cells.others or cells.vectors)
        known = cls(
            np.fmin.reduce(lows),
            np.fmax.reduce(highs),
            is_pooled,
            _limit(distances, share, _LEAST_DISTANCE),
            allows_empty=not has_only_numbers or bool(is_empty.mean() > share),
        )
        return known, (distances <= known.limit) & (known.allows_empty | ~is_empty)

    def passes(self, cells: Cells) -> np.ndarray:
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

    def passes(self, cells: Cells) -> np.ndarray:
        scores = _values(cells.numbers, False)
        is_fraction, is_outside = (scores > 0) & (scores < 1), (scores < 0) | (scores > 1)
        return np.logical_or(is_outside.any(axis=1), ~is_fraction.any(axis=1))


Test = (
    KnownBlanks
    | KnownCategories
    | KnownScripts
    | KnownVectors
    | KnownText
    | KnownNumbers
    | NotProbabilities
)


def fit_tests(cells: Cells, units: np.ndarray, Y: np.ndarray) -> tuple[list[Test], np.ndarray]:
    """Return the tests that suit these columns, and which rows would pass them all if new."""
    fold = np.random.default_rng(0).permutation(units.max() + 1)[units] % _N_FOLDS
    trial = Trial(cells, units, fold, _telling_columns(cells, Y))
    tests: list[Test] = []
    familiar, has_text = np.ones(len(units), bool), bool(cells.text_columns)
    # These flag what training never had, and so seldom use up their share.
    kinds: list[type[KnownBlanks | KnownCategories | KnownScripts]] = [KnownBlanks, KnownCategories]
    for kind in [*kinds, KnownScripts] if has_text else kinds:
        left = FLAGGED - _KEPT_FOR_MEASURES - np.mean(~familiar)
        test, passes = kind.fit(trial, max(left, 0))
        if test is not None:
            tests.append(test)
            familiar &= passes
    suits: dict[type[KnownText | KnownNumbers | KnownVectors], object] = {
        KnownText: has_text,
        KnownNumbers: cells.numbers.shape[1],
        KnownVectors: cells.vectors,
    }
    measures = [measure for measure, is_needed in suits.items() if is_needed]
    left = FLAGGED - np.mean(~familiar)
    for measure in measures:
        fitted, passes = measure.fit(trial, left / len(measures))
        tests.append(fitted)
        familiar &= passes
    if cells.are_scores and (cells.numbers.min() < 0 or cells.numbers.max() > 1):
        passes = NotProbabilities().passes(cells)
        if np.mean(~(familiar & passes)) <= FLAGGED:
            return [*tests, NotProbabilities()], familiar & passes
    return tests, familiar


def _telling_columns(cells: Cells, Y: np.ndarray) -> list[int]:
    """Find the columns of categories that matter. A model cannot have learned from the others."""
    if not cells.others:
        return []
    is_on = sparse.csr_array(Y == 1, dtype=np.float64)
    # Dates and times are no categories: every new row has a new one.
    return [
        column
        for column, (own, found) in enumerate(zip(cells.others, cells.categories, strict=True))
        if np.asarray(own[:0]).dtype.kind not in "mM" and _matters(found, is_on)
    ]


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
    return np.fmax.reduce(outside, axis=-1, initial=0)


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
