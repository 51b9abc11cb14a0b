"""Character n-grams of a text, as TF-IDF. They catch spelling, punctuation and emoji."""

import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np
from scipy import sparse

from labelchain._base.state import damaged, stored_as

# Saved models rely on these settings.
_LENGTHS = (2, 3, 4, 5)
_MULTIPLIER, _CODE_BITS = np.uint64(0x9E3779B97F4A7C15), np.uint64(40)
# With more texts, the n-grams and words that only one or two have are too few to matter.
OPEN_BELOW_ROWS = 2000
_MOST_GRAMS, _CHUNK_CHARACTERS = 100_000, 2**20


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
        if self.idf.shape != self.codes.shape or not ((self.idf > 0) & (self.idf < 100)).all():
            raise damaged("idf")

    @classmethod
    def fit(cls, texts: list[str]) -> "CharacterGrams":
        # The code 0 stands in where the texts have no n-gram at all.
        codes, n_texts = np.zeros(1, np.uint64), np.full(1, 3.0)
        for _, more, _ in _counted(texts):
            more, counts = np.unique(more, return_counts=True)
            codes, places = np.unique(np.concatenate([codes, more]), return_inverse=True)
            n_texts = np.bincount(places, np.concatenate([n_texts, counts]))
        kept = np.argsort(-n_texts, kind="stable")[:_MOST_GRAMS]
        is_open = len(texts) < OPEN_BELOW_ROWS
        kept = np.sort(kept[n_texts[kept] >= (1 if is_open else 3)])
        return cls(codes[kept], np.log((len(texts) + 3) / n_texts[kept]) + 1, is_open)

    def transform(self, texts: list[str], n_threads: int = 1) -> sparse.csr_array:
        parts = []
        for rows, codes, counts in _counted(texts):
            columns = np.minimum(np.searchsorted(self.codes, codes), len(self.codes) - 1)
            known = self.codes[columns] == codes
            weights = (1 + np.log(counts)) * np.where(known, self.idf[columns], self._unknown_idf)
            parts.append(unit_entries(rows, columns, weights, known))
        return from_entries(
            *map(np.concatenate, zip(*parts, strict=True)), shape=(len(texts), len(self.codes))
        )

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


def _counted(texts: list[str]) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """Yield the distinct pairs of text and code, with their counts, some texts at a time."""
    padded = list(map(normalised, texts))
    lengths = np.fromiter(map(len, padded), np.int64, len(padded))
    chunks = (np.cumsum(lengths) - lengths) // _CHUNK_CHARACTERS
    firsts = [0, *(np.flatnonzero(np.diff(chunks)) + 1).tolist(), len(texts)]
    for first, end in pairwise(firsts):
        joined = "".join(padded[first:end]).encode("utf-32-le", "replace")
        characters = np.frombuffer(joined, "<u4").astype(np.uint64)
        owner = np.arange(end - first, dtype=np.uint64).repeat(lengths[first:end])
        hashes, keys = characters * _MULTIPLIER, []
        for length in range(2, _LENGTHS[-1] + 1):
            hashes = (
                hashes[:-1] ^ hashes[:-1] >> np.uint64(29) ^ characters[length - 1 :]
            ) * _MULTIPLIER
            if length in _LENGTHS:
                key = owner[length - 1 :] << _CODE_BITS | hashes >> (np.uint64(64) - _CODE_BITS)
                keys.append(key[owner[: len(hashes)] == owner[length - 1 :]])
        distinct, counts = np.unique(np.concatenate(keys), return_counts=True)
        rows = (distinct >> _CODE_BITS).astype(np.int64) + first
        yield rows, distinct & ((np.uint64(1) << _CODE_BITS) - np.uint64(1)), counts
