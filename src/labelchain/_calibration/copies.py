"""Finding copies: rows with equal features, and texts that differ by a few words.

A model does better on a copy of a training row than on a new row. So copies must stay in one fold,
and count once in a promise. Rows that are equal by chance, as happens when every column has only a
few values, are separate observations and not copies.

The file has three parts: hashing the rows of any X, grouping copies, and hashing words.
"""

import unicodedata
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from scipy.special import pdtrc
from sklearn.compose import ColumnTransformer

from labelchain._features.table import column_kind, plain_numbers
from labelchain._features.text import normalised
from labelchain._features.views import as_raw_table, joined_texts, record_texts, table_numbers
from labelchain._util.arrays import Matrix, Records, Table, TableLike, as_rows, is_ready, is_sparse
from labelchain._util.errors import InputError
from labelchain._util.jit import inner_kernel, kernel
from labelchain._util.stored import damaged, stored_as

# A text's shingles are its words and its pairs of adjacent words.
# Two texts are near copies if they share this fraction of their shingles (Jaccard similarity).
# With a lower limit, texts made of stock phrases link up, one to the next, into whole topics.
_LEAST_SIMILARITY = 0.6
# They must also share this many shingles, which is what three words in a row give.
_FEWEST_SHARED = 5
# Two texts are compared only if all 3 min-hashes agree in one of 20 bands (see `_near_copies`).
# That misses about 1% of the pairs that are just similar enough.
_N_BANDS, _BAND = 20, 3
# A group of similar texts that exceeds both this size and this share of all texts comes from a
# template, such as an order confirmation. Its texts are about different things, so are not copies.
_MOST_VARIANTS, _MOST_SHARE = 50, 0.05
# From this many rows for each distinct row, repeats that chance explains count as separate rows.
MANY_REPEATS = 10
# Equal rows of scores are copies if the probability of so many arising by chance is below this.
UNLIKELY = 0.01
# Numbers are hashed in blocks of this many cells, which fit the processor's cache.
_BLOCK_CELLS = 2**16

# What a character can be: a separator, part of a word, or a word by itself.
_GAP, _IN_A_WORD, _A_WORD = range(3)
# Thai and Lao, Myanmar, Khmer, kana, and Chinese have no spaces, so each character is a word.
_UNSPACED = [(0xE00, 0xF00), (0x1000, 0x10A0), (0x1780, 0x1800), (0x3040, 0x3100), (0x4E00, 0xA000)]
# Only the start of a longer text is read, which is enough to recognise it.
_MOST_CHARACTERS = 5000


class Runs(NamedTuple):
    """The characters or words of many texts: text i has `values[starts[i] : starts[i + 1]]`."""

    values: np.ndarray
    starts: np.ndarray


class SplitColumns(NamedTuple):
    """Rows of X, with the columns sorted by kind.

    `numbers` may have no columns. `texts` joins each row's text columns into one string, and
    `others` has the rest, such as categories. Each is None if X has no such column.
    """

    numbers: Matrix
    texts: list[str] | None
    others: pd.DataFrame | None = None
    are_scores: bool = False

    @property
    def is_only_text(self) -> bool:
        return not self.numbers.shape[1] and self.others is None

    def codes(self) -> np.ndarray:
        """Hash each row. Model files hold these hashes, so the method must not change."""
        codes = _number_codes(self.numbers)
        for column in self.strings():
            codes = mixed(codes) + pd.util.hash_array(column)
        return mixed(codes)

    def strings(self) -> list[np.ndarray]:
        """Return the text and each other column, as strings."""
        others = () if self.others is None else (cells for _, cells in self.others.items())
        columns = [cells.astype(object).where(cells.notna(), "").tolist() for cells in others]
        return [
            np.array([str(cell).encode("utf-8", "replace") for cell in cells], object)
            for cells in columns + ([] if self.texts is None else [self.texts])
        ]


@stored_as("roles")
@dataclass(frozen=True)
class ColumnKinds:
    """Which of a table's columns are of each kind, by position. Without `names`, X is numbers."""

    names: list[str] | None = None
    numeric: list[int] | None = None
    text: list[int] | None = None
    other: list[int] | None = None
    # Whether X is another model's scores. All its columns then share one scale, and unrelated
    # items can have equal rows.
    are_scores: bool = False

    def __post_init__(self) -> None:
        if not all(0 <= place < len(self.names or ()) for place in self._places):
            raise damaged("names")

    @classmethod
    def of(cls, X: Table, first_step: object, *, are_scores: bool = False) -> "ColumnKinds":
        """Sort the columns of the training X. `first_step` is that of the model's transformer.

        Columns that it drops are left out, or an id would make every copy look different.
        """
        X = _as_table(X)
        if not isinstance(X, pd.DataFrame):
            return cls(are_scores=are_scores)
        places: dict[str, list[int]] = {"numeric": [], "text": [], "other": []}
        dtypes = X.dtypes.tolist()
        for place in _used_places(X, first_step):
            kind = "numeric" if dtypes[place].kind in "biuf" else "other"
            if kind == "other":
                with suppress(InputError):
                    kind = column_kind(X, place)
            places[kind if kind in places else "other"].append(place)
        # Scores must be numbers. If they are not, ScoreLinks will say so, with a better message.
        if are_scores and not (places["text"] or places["other"]):
            return cls(are_scores=True)
        return cls(list(map(str, X.columns)), places["numeric"], places["text"], places["other"])

    @property
    def _places(self) -> list[int]:
        return [*(self.numeric or ()), *(self.text or ()), *(self.other or ())]

    def split(self, X: TableLike) -> SplitColumns:
        """Find columns by name or, where X has other names or none, by their place."""
        table, names = _as_table(X), self.names
        if names is None:
            is_frame = isinstance(table, pd.DataFrame)
            numbers = table_numbers(table, slice(None)) if is_frame else table
            if self.are_scores and is_sparse(numbers):
                numbers = numbers.toarray()
            return SplitColumns(numbers, None, None, self.are_scores)
        frame = pd.DataFrame(table.toarray() if is_sparse(table) else table)
        found = {str(name): place for place, name in enumerate(frame.columns)}
        by_name = len(found) == frame.shape[1] and all(names[at] in found for at in self._places)
        numeric, text, other = (
            [found[names[at]] if by_name else at for at in places or ()]
            for places in (self.numeric, self.text, self.other)
        )
        return SplitColumns(
            table_numbers(frame, numeric),
            joined_texts(frame, [str(frame.columns[at]) for at in text]) if text else None,
            frame.iloc[:, other] if other else None,
        )

    def from_records(self, records: Records) -> SplitColumns | None:
        """Do as `split` for dicts, with no DataFrame. Return None if a number needs converting."""
        if (names := self.names) is None:
            return None
        if (numbers := plain_numbers(records, [names[at] for at in self.numeric or ()])) is None:
            return None
        texts = record_texts(records, [names[at] for at in self.text]) if self.text else None
        return SplitColumns(np.array(numbers, float), texts)


def _as_table(X: TableLike) -> Table:
    """Return a matrix of numbers, or else a DataFrame."""
    if is_ready(X):
        return X
    X = as_rows(X)
    if is_sparse(X) or (isinstance(X, np.ndarray) and X.ndim == 2 and X.dtype.kind in "biuf"):
        return X
    is_text = X.ndim == 1 and pd.api.types.infer_dtype(X, skipna=True) in ("string", "empty")
    return as_raw_table(X) if is_text or isinstance(X, pd.DataFrame) else pd.DataFrame(X)


def _used_places(X: pd.DataFrame, first_step: object) -> list[int]:
    """Return the positions of the columns that the transformer's first step reads."""
    if not isinstance(first_step, ColumnTransformer):
        return list(range(X.shape[1]))
    places = pd.Series(range(X.shape[1]), X.columns)
    used, dropped = set[int](), set[int]()
    for _, step, chosen in first_step.transformers:
        columns = chosen(X) if callable(chosen) else chosen
        # A column that does not exist is ignored here: scikit-learn reports it when it fits.
        with suppress(LookupError, TypeError):
            ends = (
                [columns.start, columns.stop] if isinstance(columns, slice) else np.ravel(columns)
            )
            is_named = any(isinstance(end, str) for end in ends)
            found = np.ravel((places.loc if is_named else places.iloc)[columns]).tolist()
            (dropped if step == "drop" else used).update(found)
    return sorted(used if first_step.remainder == "drop" else used | {*places} - dropped)


def _number_codes(X: Matrix) -> np.ndarray:
    """Hash rows as weighted sums of their cells' bits, which is the same for sparse and dense X."""
    if is_sparse(X):
        totals = np.cumsum(_bits(X.data) * _factors(X.indices), dtype=np.uint64)
        return np.diff(np.append(np.uint64(0), totals)[X.indptr])
    factors, step = _factors(np.arange(X.shape[1])), _BLOCK_CELLS // (X.shape[1] + 1) + 1
    return np.concatenate([_bits(X[at : at + step]) @ factors for at in range(0, len(X), step)])


def _factors(columns: np.ndarray) -> np.ndarray:
    return mixed(columns.astype(np.uint64) + np.uint64(1)) | np.uint64(1)


def _bits(values: np.ndarray) -> np.ndarray:
    # Equal values must have equal bits: adding 0 turns -0 into 0, and all NaNs are made alike.
    values = np.add(values, 0, dtype=np.float64)
    values[np.isnan(values)] = np.nan
    bits = values.view(np.uint64)
    return bits ^ bits >> np.uint64(32)


class Copies(NamedTuple):
    """A row and its copies have the same one of `numbers`, which count from 0 in row order."""

    numbers: np.ndarray
    # Whether the columns have so few values that most new rows will equal an old one by chance.
    repeat_by_chance: bool = False

    @property
    def are_originals(self) -> np.ndarray:
        """Mark the rows that are not a copy of an earlier row."""
        return self.numbers > np.maximum.accumulate(np.append(-1, self.numbers[:-1]))


def find_copies(cells: SplitColumns, codes: np.ndarray) -> Copies:
    """Group the rows that are copies of each other. `codes` is `cells.codes()`."""
    _, firsts, distinct = np.unique(codes, return_index=True, return_inverse=True)
    repeat_often = len(firsts) * MANY_REPEATS <= len(codes)
    by_chance = len(firsts) < len(codes) and _repeat_by_chance(cells, firsts)
    if cells.are_scores:
        # The number of other rows that equal a row by chance is roughly Poisson.
        repeats = np.bincount(distinct)[distinct] - 1
        is_chance = pdtrc(np.maximum(repeats - 1, 0), chance_repeats(cells, codes)) > UNLIKELY
        is_chance |= by_chance and repeat_often
        return Copies(pd.factorize(_ungrouped(distinct, is_chance))[0])
    if by_chance:
        numbers = np.arange(len(codes)) if repeat_often else pd.factorize(distinct)[0]
        return Copies(numbers, repeat_by_chance=True)
    if cells.texts is None:
        return Copies(pd.factorize(distinct)[0])
    near = _near_copies([cells.texts[row] for row in firsts])
    is_template = np.bincount(near)[near] > max(_MOST_VARIANTS, _MOST_SHARE * len(firsts))
    return Copies(pd.factorize(_ungrouped(near, is_template)[distinct])[0])


def _ungrouped(groups: np.ndarray, is_alone: np.ndarray) -> np.ndarray:
    """Give each row that `is_alone` a group number of its own."""
    return np.where(is_alone, -1 - np.arange(len(groups)), groups)


def chance_repeats(cells: SplitColumns, codes: np.ndarray) -> np.ndarray:
    """Estimate how many other rows have each row's scores by chance.

    Scores that are rounded, or stuck at 0 and 1, are often equal for unrelated items. For each
    value in a row, take the share of other distinct rows that also have it. The product of those
    shares is taken for the chance that another row is equal.
    """
    _, firsts, distinct = np.unique(codes, return_index=True, return_inverse=True)
    values = np.sort(cells.numbers[firsts], axis=1)
    is_first = np.diff(values, axis=1, prepend=-np.inf) != 0
    kinds, shares = pd.factorize(values[is_first], use_na_sentinel=False)[0], np.ones(values.shape)
    shares[is_first] = (np.bincount(kinds)[kinds] - 1) / max(len(firsts) - 1, 1)
    return len(codes) * shares.prod(axis=1)[distinct]


def merged(copies: np.ndarray, groups: np.ndarray | None) -> np.ndarray:
    """Number the rows from 0, with one number for all that are linked as copies or by a group."""
    if groups is None:
        return copies
    n_copies, groups = copies.max() + 1, pd.factorize(groups, use_na_sentinel=False)[0]
    return _components(copies, n_copies + groups, n_copies + groups.max() + 1)[copies]


def _repeat_by_chance(cells: SplitColumns, distinct: np.ndarray) -> bool:
    """Tell whether shuffling each column on its own would mostly give rows that X already has."""
    if cells.texts is not None or is_sparse(cells.numbers):
        return False
    chances = np.ones(len(distinct))
    for column in [*cells.numbers.T, *cells.strings()]:
        values = pd.factorize(column, use_na_sentinel=False)[0]
        chances *= np.bincount(values)[values[distinct]] / len(values)
        if chances.sum() < 0.5:
            return False
    return True


def _near_copies(texts: list[str]) -> np.ndarray:
    """Number the texts so that near copies share a number, by min-hashing (Broder, 1997).

    A text's min-hash is the smallest hash of its shingles. It gets one from each of 60 hash
    functions, in 20 bands of 3. Only texts that agree in a whole band are compared in full, so the
    time is about linear.
    """
    sets = _shingles(words_of(characters_of(texts)))
    bands = np.zeros((_N_BANDS, len(texts)), np.uint64)
    _fill_bands(*sets, bands)
    candidates = np.flatnonzero(np.diff(sets.starts) >= _FEWEST_SHARED)
    pairs = []
    for band in bands:
        # Of the texts that agree in this band, each is paired with the next, not with all.
        order = candidates[np.argsort(band[candidates], kind="stable")]
        agree = np.flatnonzero(band[order[1:]] == band[order[:-1]])
        pairs.append(order[agree] * len(texts) + order[agree + 1])
    first, second = np.divmod(np.unique(np.concatenate(pairs)), len(texts))
    shared, sizes = np.zeros(len(first), np.int64), np.diff(sets.starts)
    _count_shared(*sets, first, second, shared)
    union = sizes[first] + sizes[second] - shared
    are_near = shared >= np.maximum(_LEAST_SIMILARITY * union, _FEWEST_SHARED)
    return _components(first[are_near], second[are_near], len(texts))


def _shingles(words: Runs) -> Runs:
    """Return the sorted hashes of each text's shingles: its distinct words and adjacent pairs."""
    n_texts, codes = len(words.starts) - 1, words.values
    owners = np.arange(n_texts, dtype=np.uint64).repeat(np.diff(words.starts))
    within = owners[1:] == owners[:-1]
    codes = np.append(codes, (codes[:-1] * np.uint64(3) + codes[1:])[within])
    # A key is a text's number followed by a hash, so that one sort orders all the texts.
    keys = np.sort(np.append(owners, owners[1:][within]) << np.uint64(32) | codes >> np.uint64(32))
    keys = keys[np.diff(keys, prepend=~keys[:1]) != 0]
    starts = np.searchsorted(keys >> np.uint64(32), np.arange(n_texts + 1, dtype=np.uint64))
    return Runs(keys.astype(np.uint32), starts)


def _components(first: np.ndarray, second: np.ndarray, n_nodes: int) -> np.ndarray:
    edges = sparse.coo_array((np.ones(len(first), bool), (first, second)), (n_nodes, n_nodes))
    return connected_components(edges, directed=False)[1]


@kernel
def _fill_bands(codes: np.ndarray, starts: np.ndarray, bands: np.ndarray) -> None:
    for text in range(len(starts) - 1):
        for number in range(_N_BANDS * _BAND):
            factor = np.uint32(mix(np.uint64(number + 1)) | np.uint64(1))
            lowest = np.uint32(2**32 - 1)
            for code in codes[starts[text] : starts[text + 1]]:
                lowest = min(lowest, np.uint32(code * factor))
            bands[number // _BAND, text] = mix(bands[number // _BAND, text] + np.uint64(lowest))


@kernel
def _count_shared(
    codes: np.ndarray, starts: np.ndarray, first: np.ndarray, second: np.ndarray, out: np.ndarray
) -> None:
    for pair in range(len(out)):
        one, other = starts[first[pair]], starts[second[pair]]
        while one < starts[first[pair] + 1] and other < starts[second[pair] + 1]:
            a, b = codes[one], codes[other]
            out[pair] += a == b
            one += a <= b
            other += b <= a


# Hashing words. Model files hold these hashes, so the method must not change.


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
    """Classify the characters up to U+FFFF. From U+3100 nearly all are letters, so all count so."""
    kinds = np.array([unicodedata.category(chr(c))[0] in "LMN" for c in range(0x3100)], np.uint8)
    kinds = np.append(kinds, np.full(0x10000 - len(kinds), _IN_A_WORD, np.uint8))
    for first, end in _UNSPACED:
        kinds[first:end] *= _A_WORD
    return kinds


@kernel
def _fill_words(
    characters: np.ndarray, ends: np.ndarray, kinds: np.ndarray, out: np.ndarray, starts: np.ndarray
) -> None:
    """Hash each word into `out`. A character past the table of `kinds` is a word by itself."""
    count = 0
    for text in range(len(ends) - 1):
        in_a_word = False
        for character in characters[ends[text] : ends[text + 1]]:
            kind = kinds[character] if character < len(kinds) else _A_WORD
            if kind == _IN_A_WORD and in_a_word:
                out[count - 1] = mix(out[count - 1] + np.uint64(character))
            elif kind != _GAP:
                out[count] = mix(np.uint64(character))
                count += 1
            in_a_word = kind == _IN_A_WORD
        starts[text + 1] = count
