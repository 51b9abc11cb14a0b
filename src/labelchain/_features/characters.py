"""Character n-grams of a text, as TF-IDF. They catch spelling, punctuation and emoji."""

import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from scipy import sparse

from labelchain._base.state import damaged, stored_as

# Saved models rely on these settings.
_LENGTHS = (2, 3, 4, 5)
_MULTIPLIER, _CODE_BITS = np.uint64(0x9E3779B97F4A7C15), np.uint64(40)
_MOST_GRAMS, _CHUNK_CHARACTERS = 100_000, 2**20


@stored_as("character_grams")
@dataclass(frozen=True, eq=False)
class CharacterGrams:
    """The n-grams that are kept, as rising hash codes, and the weight of each."""

    codes: np.ndarray
    idf: np.ndarray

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
        kept = np.sort(kept[n_texts[kept] >= (3 if len(texts) >= 500 else 2)])
        return cls(codes[kept], np.log((len(texts) + 3) / n_texts[kept]) + 1)

    def transform(self, texts: list[str], n_threads: int = 1) -> sparse.csr_array:
        parts = []
        for rows, codes, counts in _counted(texts):
            columns = np.minimum(np.searchsorted(self.codes, codes), len(self.codes) - 1)
            known = self.codes[columns] == codes
            columns = columns[known].astype(np.int32)
            parts.append((rows[known], columns, (1 + np.log(counts[known])) * self.idf[columns]))
        rows, columns, values = map(np.concatenate, zip(*parts, strict=True))
        return unit_rows(rows, columns, values, (len(texts), len(self.codes)))


def normalised(text: str) -> str:
    """Fold letter case and width, and put one space around each word."""
    return f" {' '.join(unicodedata.normalize('NFKC', text).casefold().split())} "


def unit_rows(
    rows: np.ndarray, columns: np.ndarray, values: np.ndarray, shape: tuple[int, int]
) -> sparse.csr_array:
    """Build a matrix whose rows have length 1, from entries that are sorted by row."""
    lengths = np.sqrt(np.bincount(rows, np.square(values), shape[0]))
    starts = np.searchsorted(rows, np.arange(shape[0] + 1)).astype(np.int32)
    values = values / np.maximum(lengths, 1e-150)[rows]
    return sparse.csr_array((values, columns.astype(np.int32, copy=False), starts), shape)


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
