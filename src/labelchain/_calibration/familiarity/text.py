"""The tests for text: of its words and character n-grams, and of its script."""

from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np

from labelchain._calibration.cells import Cells, Runs, character_kinds, mix
from labelchain._calibration.familiarity.trial import Trial, limit_of
from labelchain._util.jit import inner_kernel, kernel
from labelchain._util.stored import check_shapes, damaged, stored_as

# Where each script starts in Unicode: Latin, Greek, Cyrillic, Armenian, Hebrew, Arabic, those of
# South Asia and beyond, Hangul, Ethiopic, Khmer, rarer ones, kana, Chinese and Hangul again.
_SCRIPTS = (0, 0x370, 0x400, 0x530, 0x590, 0x600, *range(0x900, 0x1100, 0x80))
_SCRIPTS += (0x1100, 0x1200, 0x1780, 0x1800, 0x3040, 0x3100, 0xAC00)
_LATIN_ACCENTS, _SYMBOLS, _NO_SCRIPT = slice(0x1E00, 0x1F00), slice(0xD800, None), len(_SCRIPTS)
# A set of folds is stored as the bits of a byte, so 255 stands for all of them.
_EVERY_FOLD = np.uint8(255)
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
    def fit(cls, trial: Trial, share: float) -> tuple["KnownText", np.ndarray]:
        cells, fold = trial.cells, trial.fold
        characters, words, n_characters = (
            cells.characters,
            cells.words,
            len(cells.characters.values),
        )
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
            limit_of(_strangeness(n_grams, n_unknown, usual)[filled], share, 0),
            # An empty text passes if there are other columns and training often had it empty.
            allows_empty=cells.has_several_kinds and bool(np.mean(~filled) > share),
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


def _is_filled(characters: Runs) -> np.ndarray:
    """Tell which texts are not empty. Normalising puts a space at each end of every text."""
    return characters.starts[1:] - characters.starts[:-1] > 2


def _strangeness(n_grams: np.ndarray, n_unknown: np.ndarray, usual: float) -> np.ndarray:
    return (n_unknown - usual * n_grams) / (n_grams + _PADDING)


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
            limits[script] = limit_of(
                parts * (scripts == script), share / max(len(used) - 1, 1), 0.5
            )
        return cls(limits), parts <= limits[scripts]

    def passes(self, cells: Cells) -> np.ndarray:
        if self.limits[0] == 1 and all(map(str.isascii, cells.texts)):
            return np.ones(len(cells), bool)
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
