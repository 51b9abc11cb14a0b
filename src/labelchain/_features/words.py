"""Cutting a text into words. Saved models rely on each rule, so a change needs a new number."""

import re
from collections.abc import Callable

# Chinese and Japanese count character by character.
IDEOGRAPHS = "\u3040-\u30ff\u4e00-\u9fff"
# Thai, Lao, Tibetan, Burmese and Khmer have letters, but no spaces between their words.
UNSPACED = "\u0e00-\u0eff\u0f40-\u0fbc\u1000-\u1049\u1050-\u109f\u1780-\u17d3"
# What makes the names c++, c# and a+ of one letter.
SIGNS = r"(?:\+\+?|#)(?![a-zA-Z+#])"


def _stems(apart: str) -> tuple[str, str]:
    """The patterns of a letter, and of a word's first seven, which join its inflections."""
    letter = rf"(?:[^\W{apart}]|[\u0900-\u0963\u0966-\u0dff])"
    return letter, rf"[{IDEOGRAPHS}]|(?<!{letter}){letter}{{2,7}}"


_LETTER, _STEM = _stems(IDEOGRAPHS + UNSPACED)
# Alone, c or r is a name. The words a and I say little, nor do the pieces of it's and e.g.
_JOINER = "['\u2019.]"
_ONE_LETTER = rf"(?<!{_LETTER})(?<!\w{_JOINER})(?:[a-z]{SIGNS}|[b-hj-z](?!{_LETTER}|{_JOINER}\w))"
_WORDS = re.compile(f"{_STEM}|{_ONE_LETTER}")
_RUNS = re.compile(f"[{UNSPACED}]+")


def _words_and_pieces(text: str) -> list[str]:
    """Where words have no marked ends, every two and three letters in a row stand for them."""
    words = _WORDS.findall(text)
    for run in () if text.isascii() else _RUNS.findall(text):
        words += [run[at : at + n] for n in (2, 3) for at in range(len(run) - n + 1)]
    return words


# Each takes text in lower case, without accents.
WORD_RULES: dict[int, Callable[[str], list[str]]] = {
    1: re.compile(_stems(IDEOGRAPHS)[1]).findall,
    2: _words_and_pieces,
}
