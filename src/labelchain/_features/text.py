"""Texts as TF-IDF features: of their words, and of their character n-grams."""

import math
import re
import unicodedata
from array import array
from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from operator import mul
from typing import NamedTuple, TypeVar

import numpy as np
import pandas as pd
from pandas.api.types import is_list_like
from scipy import sparse
from sklearn.feature_extraction.text import TfidfVectorizer, strip_accents_unicode

from labelchain._util.parallel import run_each
from labelchain._util.progress import check_pace, now
from labelchain._util.stored import are_names, check_shapes, damaged, stored_as

# Cutting a text into words. Saved models rely on each rule, so a change needs a new number.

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
    joiner = "['\u2019.]"
    start = f"{ideograph}(?<!{letter})"
    stem = f"{letter}{{2,7}}"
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
    words = _WORDS(text)
    for run in _RUNS.findall(text):
        for length in (2, 3):
            words += [run[at : at + length] for at in range(len(run) - length + 1)]
    return words


# Each takes text in lower case, without accents.
_WORD_RULES: dict[int, Finder] = {1: _stems, 2: _words_and_pieces}


# Words as TF-IDF.

_MOST_TERMS = 100_000
# A key of a DataFrame's attrs: the share of the training rows that a fold's table holds. A fold's
# model stands in for the whole one, so it must leave out rare words by the same rule.
SHARE_OF_ROWS = "labelchain_share_of_rows"
_LATEST_RULE = max(_WORD_RULES)
# The places of one cell's features, rising, and their values.
Entries = tuple[list[int], list[float]]


@stored_as("tfidf")
@dataclass(frozen=True, eq=False)
class Tfidf:
    """TF-IDF weights of the words of a text, with rows of length 1.

    If the vocabulary `is_open`, every training word is kept, and an unknown word adds to a row's
    length as the rarest does. A held-out row's own rare words add to its length too, so new rows
    then get features of the same size as the rows that calibrated the model.
    """

    terms: list[str]
    idf: np.ndarray
    # The weights are for words that were cut by this rule.
    word_rule: int = 1
    is_open: bool = False

    def __post_init__(self) -> None:
        check_shapes(self, idf=(len(self.terms),))
        if not are_names(self.terms):
            raise damaged("terms")
        if self.word_rule not in _WORD_RULES:
            raise damaged("word_rule")

    @cached_property
    def _position(self) -> dict[str, int]:
        return {term: at for at, term in enumerate(self.terms)}

    @cached_property
    def _idf_list(self) -> list[float]:
        """For a few words, a list is quicker to index than an array."""
        return self.idf.tolist()

    @cached_property
    def _unknown_idf(self) -> float:
        return float(self.idf.max(initial=0)) if self.is_open else 0.0

    @classmethod
    def fit(cls, column: pd.Series, is_open: bool = False) -> "Tfidf":
        # Rare words are noise in a large table, and nearly all there is in a small one.
        n_texts = column.count() / column.attrs.get(SHARE_OF_ROWS, 1)
        rarest = 1 if is_open else int(np.searchsorted([0, 200, 500], round(n_texts), "right"))
        vectorizer = TfidfVectorizer(
            tokenizer=_WORD_RULES[_LATEST_RULE],
            token_pattern=None,
            strip_accents="unicode",
            min_df=rarest,
            max_features=_MOST_TERMS,
        )
        try:
            vectorizer.fit(_documents(column))
        except ValueError:  # No word is left.
            return cls([], np.zeros(0), _LATEST_RULE)
        terms = vectorizer.get_feature_names_out().tolist()
        return cls(terms, vectorizer.idf_, _LATEST_RULE, is_open)

    def transform(self, column: pd.Series) -> sparse.csr_matrix:
        return as_matrix(map(self.entries, _documents(column)), len(self.terms))

    def entries(self, cell: str) -> Entries:
        """Return one text's features. A repeated word counts as 1 + log(repeats)."""
        words = _WORD_RULES[self.word_rule](strip_accents_unicode(cell.lower()))
        found = [place for place in map(self._position.get, words) if place is not None]
        places, idf = sorted(set(found)), self._idf_list
        weights = [idf[place] for place in places]
        if len(places) < len(found):
            for place, count in Counter(found).items():
                if count > 1:
                    weights[bisect_left(places, place)] *= 1 + math.log(count)
        unknown = self._unknown_idf**2 * (len(words) - len(found))
        length = math.sqrt(sum(map(mul, weights, weights)) + unknown) or 1.0
        return places, [weight / length for weight in weights]


def as_matrix(rows: Iterable[Entries], width: int) -> sparse.csr_matrix:
    columns, values, starts = array("i"), array("d"), array("i", [0])
    for places, weights in rows:
        columns.fromlist(places)
        values.fromlist(weights)
        starts.append(len(columns))
    parts = tuple(map(np.asarray, (values, columns, starts)))
    return sparse.csr_matrix(parts, shape=(len(starts) - 1, width))


def holds_lists(column: pd.Series) -> bool:
    if column.dtype != object and not isinstance(column.dtype, pd.ArrowDtype):
        return False
    return isinstance(next(iter(column.dropna()), None), list | tuple | np.ndarray)


def _documents(column: pd.Series) -> list[str]:
    """Return a column's cells as texts. A list of words is joined, and a missing cell is empty."""
    if holds_lists(column):
        column = pd.Series(
            [" ".join(map(str, c)) if is_list_like(c) else c for c in column], dtype=object
        )
    return column.astype("string").fillna("").tolist()


# Character n-grams of a text, as TF-IDF. They catch spelling, punctuation and emoji.

# Saved models rely on these settings.
_LENGTHS = (2, 3, 4, 5)
_MULTIPLIER, _CODE_BITS = np.uint64(0x9E3779B97F4A7C15), np.uint64(40)
# With more texts, the n-grams and words that only one or two have are too few to matter.
OPEN_BELOW_ROWS = 2000
_MOST_GRAMS, _CHUNK_CHARACTERS = 100_000, 2**16
# Fewer codes than this are found sooner by bisection than through a hash table.
_HASHED_CODES = 2**12

Result = TypeVar("Result")


class _Counts(NamedTuple):
    """The distinct pairs of text and code in some texts, which are numbered from the `first`."""

    first: int
    rows: np.ndarray
    codes: np.ndarray
    counts: np.ndarray


@stored_as("character_grams")
@dataclass(frozen=True, eq=False)
class CharacterGrams:
    """The n-grams that are kept, as rising hash codes, and the weight of each.

    If it `is_open`, an unknown n-gram adds to a row's length as the rarest known one does.
    """

    codes: np.ndarray
    idf: np.ndarray
    is_open: bool = False

    def __post_init__(self) -> None:
        if self.codes.dtype != np.uint64 or self.codes.ndim != 1 or not len(self.codes):
            raise damaged("codes")
        if (self.codes[1:] <= self.codes[:-1]).any():
            raise damaged("codes")
        if self.idf.shape != self.codes.shape or not ((self.idf > 0) & (self.idf < 100)).all():
            raise damaged("idf")

    @classmethod
    def fit(cls, texts: list[str], n_threads: int = 1) -> "CharacterGrams":
        parts = _by_chunk(texts, lambda own: np.unique(own.codes, return_counts=True), n_threads)
        # The code 0 stands in where the texts have no n-gram at all.
        parts.append((np.zeros(1, np.uint64), np.full(1, 3)))
        found, counts = map(np.concatenate, zip(*parts, strict=True))
        places, codes = pd.factorize(found, sort=True)
        n_texts = np.bincount(places, counts)
        kept = np.argsort(-n_texts, kind="stable")[:_MOST_GRAMS]
        is_open = len(texts) < OPEN_BELOW_ROWS
        kept = np.sort(kept[n_texts[kept] >= (1 if is_open else 3)])
        return cls(codes[kept], np.log((len(texts) + 3) / n_texts[kept]) + 1, is_open)

    def transform(self, texts: list[str], n_threads: int = 1) -> sparse.csr_array:
        def weighted(own: _Counts) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
            columns = self._places(own.codes)
            known = self.codes[columns] == own.codes
            idf = np.where(known, self.idf[columns], self._unknown_idf)
            weights = (1 + np.log(own.counts)) * idf
            rows, columns, values = unit_entries(own.rows, columns, weights, known)
            return rows + own.first, columns, values

        parts = zip(*_by_chunk(texts, weighted, n_threads), strict=True)
        return from_entries(*map(np.concatenate, parts), shape=(len(texts), len(self.codes)))

    def _places(self, codes: np.ndarray) -> np.ndarray:
        """Return each code's column, or any column where it has none."""
        if len(codes) < _HASHED_CODES:
            return np.minimum(np.searchsorted(self.codes, codes), len(self.codes) - 1)
        return self._index.get_indexer(codes)

    @cached_property
    def _index(self) -> pd.Index:
        index = pd.Index(self.codes)
        # This builds the hash table, which threads must not do side by side.
        index.get_indexer(self.codes[:1])
        return index

    @cached_property
    def _unknown_idf(self) -> float:
        return float(self.idf.max()) if self.is_open else 0.0


def normalised(text: str) -> str:
    """Fold letter case and width, and put one space around each word."""
    return f" {' '.join(unicodedata.normalize('NFKC', text).casefold().split())} "


def unit_entries(
    rows: np.ndarray, columns: np.ndarray, values: np.ndarray, known: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Give each row a length of 1, and then leave out the entries that are not `known`."""
    lengths = np.sqrt(np.bincount(rows, np.square(values)))
    rows = rows[known]
    return rows, columns[known].astype(np.int32), values[known] / np.maximum(lengths, 1e-150)[rows]


def from_entries(
    rows: np.ndarray, columns: np.ndarray, values: np.ndarray, *, shape: tuple[int, int]
) -> sparse.csr_array:
    """Build a matrix from entries that are sorted by row."""
    starts = np.searchsorted(rows, np.arange(shape[0] + 1)).astype(np.int32)
    return sparse.csr_array((values, columns, starts), shape)


def _by_chunk(texts: list[str], step: Callable[[_Counts], Result], n_threads: int) -> list[Result]:
    """Count n-grams in as many texts at a time as fit the processor's cache, and apply `step`."""
    chunks = np.cumsum([0, *(len(text) + 2 for text in texts[:-1])]) // _CHUNK_CHARACTERS
    edges = [0, *(np.flatnonzero(np.diff(chunks)) + 1).tolist(), len(texts)]
    if len(edges) == 2:
        return [step(_counted(texts, 0))]
    started = now()

    def run(at: int) -> Result:
        check_pace(started, at / len(edges))
        return step(_counted(texts[edges[at] : edges[at + 1]], edges[at]))

    return run_each(run, range(len(edges) - 1), n_threads, brief=True)


def _counted(texts: list[str], first: int) -> _Counts:
    padded = list(map(normalised, texts))
    joined = "".join(padded).encode("utf-32-le", "replace")
    characters = np.frombuffer(joined, "<u4").astype(np.uint64)
    owner = np.arange(len(texts), dtype=np.uint64).repeat(list(map(len, padded)))
    # Each round extends every n-gram by a character. A key is a text's number, and then a code.
    hashes = characters * _MULTIPLIER
    keys = []
    for length in _LENGTHS:
        mixed = hashes[:-1] ^ hashes[:-1] >> np.uint64(29)
        hashes = (mixed ^ characters[length - 1 :]) * _MULTIPLIER
        key = owner[length - 1 :] << _CODE_BITS | hashes >> (np.uint64(64) - _CODE_BITS)
        keys.append(key[owner[: len(hashes)] == owner[length - 1 :]])
    distinct, counts = np.unique(np.concatenate(keys), return_counts=True)
    codes = distinct & ((np.uint64(1) << _CODE_BITS) - np.uint64(1))
    return _Counts(first, (distinct >> _CODE_BITS).astype(np.int64), codes, counts)
