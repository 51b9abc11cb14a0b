"""Cutting a text into words. Saved models rely on each rule, so a change needs a new number."""

import re
from collections.abc import Callable

# Chinese and Japanese count character by character.
IDEOGRAPHS = "\u3040-\u30ff\u4e00-\u9fff"
# Thai, Lao, Tibetan, Burmese and Khmer have letters, but no spaces between their words.
UNSPACED = "\u0e00-\u0eff\u0f40-\u0fbc\u1000-\u1049\u1050-\u109f\u1780-\u17d3"
# What makes the names c++, c# and a+ of one letter.
SIGNS = r"(?:\+\+?|#)(?![a-zA-Z+#])"
Finder = Callable[[str], list[str]]


def _finders(letter: str, ideograph: str) -> tuple[Finder, Finder]:
    """Find each word's first seven letters, which join its inflections; then also single letters.

    Alone, c or r is a name. The words a and I say little, nor do the pieces of it's and e.g.
    """
    joiner, start, stem = "['\u2019.]", f"{ideograph}(?<!{letter})", f"{letter}{{2,7}}"
    alone = rf"(?<!\w{joiner})(?:[a-z]{SIGNS}|[b-hj-z](?!{letter}|{joiner}\w))"
    return re.compile(start + stem).findall, re.compile(f"{start}(?:{stem}|{alone})").findall


def _letter(apart: str) -> str:
    return rf"(?:[^\W{apart}]|[\u0900-\u0963\u0966-\u0dff])"


# Most texts are ASCII, where far simpler patterns find the same words.
_ASCII_STEMS, _ASCII_WORDS = _finders("[0-9A-Za-z_]", "")
_STEMS = _finders(_letter(IDEOGRAPHS), f"[{IDEOGRAPHS}]|")[0]
_WORDS = _finders(_letter(IDEOGRAPHS + UNSPACED), f"[{IDEOGRAPHS}]|")[1]
_RUNS = re.compile(f"[{UNSPACED}]+")


def _stems(text: str) -> list[str]:
    return _ASCII_STEMS(text) if text.isascii() else _STEMS(text)


def _words_and_pieces(text: str) -> list[str]:
    """Where words have no marked ends, every two and three letters in a row stand for them."""
    if text.isascii():
        return _ASCII_WORDS(text)
    runs = _RUNS.findall(text)
    return _WORDS(text) + [
        r[at : at + n] for r in runs for n in (2, 3) for at in range(len(r) - n + 1)
    ]


# Each takes text in lower case, without accents.
WORD_RULES: dict[int, Finder] = {1: _stems, 2: _words_and_pieces}
