"""Character n-grams of a text, as TF-IDF. They catch spelling, punctuation and emoji."""

import unicodedata
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, TypeVar

import numpy as np
import pandas as pd
from scipy import sparse

from labelchain._base.clock import check_pace, now
from labelchain._base.state import damaged, stored_as
from labelchain._base.threads import run_each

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
            rows, columns, values = unit_entries(
                own.rows, columns, (1 + np.log(own.counts)) * idf, known
            )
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
        return self.is_open * float(self.idf.max())


def normalised(text: str) -> str:
    """Fold letter case and width, and put one space around each word."""
    return f" {' '.join(unicodedata.normalize('NFKC', text).casefold().split())} "


def unit_entries(
    rows: np.ndarray, columns: np.ndarray, values: np.ndarray, known: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Give each row a length of 1, and then leave out the entries that are not `known`."""
    lengths, rows = np.sqrt(np.bincount(rows, np.square(values))), rows[known]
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
    results, started = dict[int, Result](), now()

    def run(at: int) -> None:
        check_pace(started, at / len(edges))
        results[at] = step(_counted(texts[edges[at] : edges[at + 1]], edges[at]))

    run_each(run, range(len(edges) - 1), n_threads, brief=True)
    return [results[at] for at in sorted(results)]


def _counted(texts: list[str], first: int) -> _Counts:
    padded = list(map(normalised, texts))
    joined = "".join(padded).encode("utf-32-le", "replace")
    characters = np.frombuffer(joined, "<u4").astype(np.uint64)
    owner = np.arange(len(texts), dtype=np.uint64).repeat(list(map(len, padded)))
    hashes, keys = characters * _MULTIPLIER, []
    for length in _LENGTHS:
        hashes = (
            hashes[:-1] ^ hashes[:-1] >> np.uint64(29) ^ characters[length - 1 :]
        ) * _MULTIPLIER
        key = owner[length - 1 :] << _CODE_BITS | hashes >> (np.uint64(64) - _CODE_BITS)
        keys.append(key[owner[: len(hashes)] == owner[length - 1 :]])
    distinct, counts = np.unique(np.concatenate(keys), return_counts=True)
    codes = distinct & ((np.uint64(1) << _CODE_BITS) - np.uint64(1))
    return _Counts(first, (distinct >> _CODE_BITS).astype(np.int64), codes, counts)
