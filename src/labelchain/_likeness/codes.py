"""Texts as arrays of characters and of hashed words. Saved models rely on these hashes."""

import unicodedata
from functools import cache
from typing import NamedTuple

import numpy as np

from labelchain._base.jit import inner_kernel, kernel
from labelchain._features.characters import normalised

_GAP, _IN_A_WORD, _A_WORD = range(3)
# Thai and Lao, Myanmar, Khmer, kana, and Chinese have no spaces, so each character is a word.
_UNSPACED = [(0xE00, 0xF00), (0x1000, 0x10A0), (0x1780, 0x1800), (0x3040, 0x3100), (0x4E00, 0xA000)]
# The rest of a longer text says little more about what it is.
_MOST_CHARACTERS = 5000


class Runs(NamedTuple):
    """Text i has `values[starts[i] : starts[i + 1]]`."""

    values: np.ndarray
    starts: np.ndarray


def mixed(codes: np.ndarray) -> np.ndarray:
    """Scramble 64-bit codes by the last step of SplitMix64 (Steele, Lea and Flood, 2014)."""
    codes = (codes ^ codes >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    codes = (codes ^ codes >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    return codes ^ codes >> np.uint64(31)


mix = inner_kernel(mixed)


def characters_of(texts: list[str]) -> Runs:
    texts = [normalised(text[:_MOST_CHARACTERS]) for text in texts]
    values = np.frombuffer("".join(texts).encode("utf-32-le", "replace"), "<u4")
    return Runs(values, np.array([0, *map(len, texts)], np.int64).cumsum())


def words_of(characters: Runs) -> Runs:
    codes, starts = np.empty(len(characters.values), np.uint64), np.zeros_like(characters.starts)
    _fill_words(*characters, _character_kinds(), codes, starts)
    return Runs(codes[: starts[-1]].copy(), starts)


@cache
def _character_kinds() -> np.ndarray:
    """From U+3100 nearly all characters are letters. One beyond the table is a word by itself."""
    kinds = np.array([unicodedata.category(chr(c))[0] in "LMN" for c in range(0x3100)], np.uint8)
    kinds = np.append(kinds, np.full(0x10000 - len(kinds), _IN_A_WORD, np.uint8))
    for first, end in _UNSPACED:
        kinds[first:end] *= _A_WORD
    return kinds


@kernel
def _fill_words(
    characters: np.ndarray, ends: np.ndarray, kinds: np.ndarray, out: np.ndarray, starts: np.ndarray
) -> None:
    count = 0
    for text in range(len(ends) - 1):
        is_open = False
        for character in characters[ends[text] : ends[text + 1]]:
            kind = kinds[character] if character < len(kinds) else _A_WORD
            if kind == _IN_A_WORD and is_open:
                out[count - 1] = mix(out[count - 1] + np.uint64(character))
            elif kind != _GAP:
                out[count] = mix(np.uint64(character))
                count += 1
            is_open = kind == _IN_A_WORD
        starts[text + 1] = count
