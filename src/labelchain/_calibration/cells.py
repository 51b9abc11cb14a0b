"""The cells of any X, sorted by kind, and hashes of its rows and words.

Model files hold these hashes, so the ways of hashing must not change.
"""

import unicodedata
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd
from sklearn.compose import ColumnTransformer

from labelchain._features.table import column_kind, plain_numbers, vectors_of, with_vectors_spread
from labelchain._features.text import normalised
from labelchain._features.views import as_raw_table, cell_texts, joined_cells, table_numbers
from labelchain._files.pictures import fingerprints
from labelchain._util.arrays import (
    Matrix,
    Records,
    Table,
    TableLike,
    as_rows,
    holds_pictures,
    is_ready,
    is_sparse,
)
from labelchain._util.errors import InputError
from labelchain._util.jit import inner_kernel, kernel
from labelchain._util.stored import damaged, stored_as

# Numbers are hashed in blocks of this many cells, which fit the processor's cache.
_BLOCK_CELLS = 2**14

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


class Categories(NamedTuple):
    """A column's distinct values as strings, with "" for a blank, and each row's place in them."""

    names: list[str]
    places: np.ndarray

    @classmethod
    def of(cls, column: pd.Series | list[object]) -> "Categories":
        if isinstance(column, list):
            return cls(cell_texts(column), np.arange(len(column)))
        try:
            places, values = pd.factorize(column)
        except TypeError:  # Lists and dicts cannot be hashed.
            places, values = pd.factorize(column.map(str, na_action="ignore"))
        # A blank has the place -1.
        return cls([*map(str, values.tolist()), ""], places)


@dataclass(frozen=True, eq=False)
class Cells:
    """Rows of X. `numbers` may have no columns, and the other fields have an item a column."""

    numbers: Matrix
    text_columns: Sequence[list[str]] = ()
    vectors: Sequence[np.ndarray] = ()
    # Categories, and whatever only the user's own transformer can read.
    others: Sequence[pd.Series | list[object]] = ()
    are_scores: bool = False
    pictures: Sequence[list[object]] = ()

    def __len__(self) -> int:
        return self.numbers.shape[0]

    @property
    def has_several_kinds(self) -> bool:
        """Whether a row that is blank in one kind of column can still say something in another."""
        kinds = self.numbers.shape[1], self.text_columns, self.vectors, self.others, self.pictures
        return sum(map(bool, kinds)) > 1

    @cached_property
    def texts(self) -> list[str]:
        """Each row's text columns, joined into one string."""
        return list(map(joined_cells, zip(*self.text_columns, strict=True)))

    @cached_property
    def characters(self) -> Runs:
        texts = [normalised(text[:_MOST_CHARACTERS]) for text in self.texts]
        values = np.frombuffer("".join(texts).encode("utf-32-le", "replace"), "<u4")
        return Runs(values, np.array([0, *map(len, texts)], np.int64).cumsum())

    @cached_property
    def words(self) -> Runs:
        characters = self.characters
        codes, starts = (
            np.empty(len(characters.values), np.uint64),
            np.zeros_like(characters.starts),
        )
        _fill_words(*characters, character_kinds(), codes, starts)
        return Runs(codes[: starts[-1]].copy(), starts)

    @cached_property
    def fingerprints(self) -> list[np.ndarray]:
        return list(map(fingerprints, self.pictures))

    @cached_property
    def categories(self) -> list[Categories]:
        return list(map(Categories.of, self.others))

    @cached_property
    def category_codes(self) -> list[np.ndarray]:
        return [_string_codes(names)[places] for names, places in self.categories]

    @cached_property
    def codes(self) -> np.ndarray:
        """A hash of each row."""
        codes = number_codes(self.numbers)
        columns = [*map(number_codes, self.vectors), *self.category_codes]
        columns += [prints["pixels"] for prints in self.fingerprints]
        for column in columns + ([_string_codes(self.texts)] if self.text_columns else []):
            codes = mixed(codes) + column
        return mixed(codes)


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
    # Each column of vectors, with their length.
    vectors: list[list[int]] | None = None
    pictures: list[int] | None = None

    def __post_init__(self) -> None:
        if not all(0 <= place < len(self.names or ()) for place in self._places):
            raise damaged("names")

    @classmethod
    def of(
        cls, X: Table, first_step: object, *, are_scores: bool = False, has_pictures: bool = False
    ) -> "ColumnKinds":
        """Sort the columns of the training X. `first_step` is that of the model's transformer.

        Columns that it drops are left out, or an id would make every copy look different. Only
        for a model that `has_pictures` are paths opened: another's may lead to anything.
        """
        X = _as_table(X)
        if not isinstance(X, pd.DataFrame):
            return cls(are_scores=are_scores)
        places: dict[str, list[int]] = {"numeric": [], "text": [], "other": [], "pictures": []}
        dtypes, vectors = X.dtypes.tolist(), []
        for place in _used_places(X, first_step):
            kind = "numeric" if dtypes[place].kind in "biuf" else "other"
            if kind == "other":
                with suppress(InputError):
                    if (kind := column_kind(X, place)) == "vector":
                        vectors.append([place, vectors_of(X.iloc[:, place], None).shape[1]])
                        continue
            is_known = kind in places and (has_pictures or kind != "pictures")
            places[kind if is_known else "other"].append(place)
        # Scores must be numbers. If they are not, ScoreLinks will say so, with a better message.
        if are_scores and not (places["text"] or places["other"] or vectors):
            return cls(are_scores=True)
        numeric, text, other, pictures = places.values()
        return cls(
            list(map(str, X.columns)),
            numeric,
            text,
            other,
            vectors=vectors,
            pictures=pictures or None,
        )

    @property
    def _places(self) -> list[int]:
        vectors = [place for place, _ in self.vectors or ()]
        kinds = self.numeric, self.text, self.other, self.pictures, vectors
        return [place for places in kinds for place in places or ()]

    def split(self, X: TableLike) -> Cells:
        """Find columns by name or, where X has other names or none, by their place."""
        table, names = _as_table(X), self.names
        if names is None:
            is_frame = isinstance(table, pd.DataFrame)
            numbers = table_numbers(table, slice(None)) if is_frame else table
            if self.are_scores and is_sparse(numbers):
                numbers = numbers.toarray()
            return Cells(numbers, are_scores=self.are_scores)
        table = with_vectors_spread(table, names)
        frame = pd.DataFrame(table.toarray() if is_sparse(table) else table)
        found = {str(name): place for place, name in enumerate(frame.columns)}
        by_name = len(found) == frame.shape[1] and all(names[at] in found for at in self._places)
        place = {at: found[names[at]] if by_name else at for at in self._places}
        return Cells(
            table_numbers(frame, [place[at] for at in self.numeric or ()]),
            [cell_texts(frame.iloc[:, place[at]].tolist()) for at in self.text or ()],
            [vectors_of(frame.iloc[:, place[at]], length) for at, length in self.vectors or ()],
            [frame.iloc[:, place[at]] for at in self.other or ()],
            pictures=[frame.iloc[:, place[at]].tolist() for at in self.pictures or ()],
        )

    def from_records(self, records: Records) -> Cells | None:
        """Do as `split` for dicts, with no DataFrame. Return None if a cell needs converting."""
        if (names := self.names) is None or self.vectors or self.pictures:
            return None
        if (numbers := plain_numbers(records, [names[at] for at in self.numeric or ()])) is None:
            return None
        texts, others = (
            [[record.get(names[at]) for record in records] for at in places or ()]
            for places in (self.text, self.other)
        )
        return Cells(np.array(numbers, float), list(map(cell_texts, texts)), others=others)


def _as_table(X: TableLike) -> Table:
    """Return a matrix of numbers, or else a DataFrame."""
    if is_ready(X):
        return X
    X = as_rows(X)
    if is_sparse(X) or (isinstance(X, np.ndarray) and X.ndim == 2 and X.dtype.kind in "biuf"):
        return X
    is_text = X.ndim == 1 and pd.api.types.infer_dtype(X, skipna=True) in ("string", "empty")
    is_one_column = is_text or (X.ndim == 1 and holds_pictures(X))
    return as_raw_table(X) if is_one_column or isinstance(X, pd.DataFrame) else pd.DataFrame(X)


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


def _string_codes(strings: list[str]) -> np.ndarray:
    return pd.util.hash_array(np.array([one.encode("utf-8", "replace") for one in strings], object))


def number_codes(X: Matrix) -> np.ndarray:
    columns = np.arange(X.shape[1])
    return cell_sums(X, columns, np.zeros_like(columns), np.zeros(X.shape[1]))[:, 0]


def cell_sums(X: Matrix, columns: np.ndarray, runs: np.ndarray, steps: np.ndarray) -> np.ndarray:
    """Hash each row's runs of cells. The result (rows, runs) is the same for sparse and dense X.

    Each of these `columns` belongs to one of the `runs`, and is rounded to a multiple of its step.
    With a step of 0 it stays as it is, and with an infinite one it is just filled or not.
    """
    sums = np.zeros((X.shape[0], runs.max(initial=0) + 1), np.uint64)
    how = runs.astype(np.int64), steps, column_factors(columns)
    if is_sparse(X):
        places = np.full(X.shape[1], -1)
        places[columns] = np.arange(len(columns))
        _sum_sparse(X.data.astype(float), places[X.indices], X.indptr.astype(np.int64), *how, sums)
        return sums
    n_rows = _BLOCK_CELLS // (X.shape[1] + 1) + 1
    for first in range(0, len(X), n_rows):
        block = np.require(X[first : first + n_rows], np.float64, ["C", "W"])
        _sum_dense(block, columns, *how, sums[first : first + n_rows])
    return sums


def column_factors(columns: np.ndarray) -> np.ndarray:
    return mixed(columns.astype(np.uint64) + np.uint64(1)) | np.uint64(1)


@inner_kernel
def _bits(value: float, step: float) -> np.uint64:
    if step == np.inf:
        value = 1.0 if value else 0.0
    elif step:
        value = np.rint(value / step)
    # Equal values must have equal bits: adding 0 turns -0 into 0, and all NaNs are made alike.
    bits = np.float64(value + 0.0 if value == value else np.nan).view(np.uint64)
    return bits ^ bits >> np.uint64(32)


@kernel
def _sum_dense(
    X: np.ndarray,
    columns: np.ndarray,
    runs: np.ndarray,
    steps: np.ndarray,
    factors: np.ndarray,
    sums: np.ndarray,
) -> None:
    for place in range(len(columns)):
        column, run, step, factor = columns[place], runs[place], steps[place], factors[place]
        for row in range(len(X)):
            sums[row, run] += _bits(X[row, column], step) * factor


@kernel
def _sum_sparse(
    values: np.ndarray,
    places: np.ndarray,
    starts: np.ndarray,
    runs: np.ndarray,
    steps: np.ndarray,
    factors: np.ndarray,
    sums: np.ndarray,
) -> None:
    for row in range(len(sums)):
        for entry in range(starts[row], starts[row + 1]):
            place = places[entry]
            if place >= 0:
                sums[row, runs[place]] += _bits(values[entry], steps[place]) * factors[place]


def mixed(codes: np.ndarray) -> np.ndarray:
    """Scramble 64-bit codes by the last step of SplitMix64 (Steele, Lea and Flood, 2014)."""
    codes = (codes ^ codes >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    codes = (codes ^ codes >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    return codes ^ codes >> np.uint64(31)


mix = inner_kernel(mixed)


@cache
def character_kinds() -> np.ndarray:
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
