"""Turning one column of categories, text or vectors into features."""

import math
import unicodedata
from array import array
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable
from operator import mul
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
from pandas.api.types import is_list_like
from scipy import sparse
from sklearn.feature_extraction.text import TfidfVectorizer, strip_accents_unicode

from labelchain._base.errors import InputError
from labelchain._base.messages import shown
from labelchain._base.state import damaged, stored_names, stored_vector
from labelchain._base.types import State
from labelchain._features.numbers import NumberFeatures
from labelchain._features.words import WORD_RULES
from labelchain._io.columns.features import category_name
from labelchain._io.columns.vectors import read_vectors
from labelchain._io.rows import Rows

MAX_TERMS = 100_000
# A key of a DataFrame's attrs: the share of the training rows that a fold's table holds. A fold's
# model stands in for the whole one, so it must leave out rare words by the same rule.
SHARE_OF_ROWS = "labelchain_share_of_rows"
_LATEST_RULE = max(WORD_RULES)
# The places of one cell's features, rising, and their values.
Entries = tuple[list[int], list[float]]


class OneHot:
    """A feature for each training category. An unseen or missing one sets none."""

    def __init__(self, terms: list[str]) -> None:
        self.terms = terms
        # pandas and spreadsheets turn a code such as 02134 into 2134, so that finds it too.
        unpadded = [term.lstrip("0") or "0" if term.isdecimal() else term for term in terms]
        uses = Counter(unpadded)
        self._position = {term: at for at, term in enumerate(unpadded) if uses[term] == 1}
        # Older models hold a long number from a spreadsheet with an exponent.
        self._position |= {category_name(term): at for at, term in enumerate(terms)}
        self._position |= {term: at for at, term in enumerate(terms)}

    @classmethod
    def fit(cls, column: pd.Series) -> "OneHot":
        return cls(sorted(set(map(_folded, column.dropna().unique())) - {""}))

    def transform(self, column: pd.Series) -> sparse.csr_matrix:
        codes, values = pd.factorize(column)
        positions = np.array([*(self._position.get(_folded(v), -1) for v in values), -1])[codes]
        seen = positions >= 0
        parts = (np.ones(seen.sum()), positions[seen], np.append(0, seen.cumsum()))
        return sparse.csr_matrix(parts, shape=(len(column), len(self.terms)))

    def entries(self, cell: str) -> Entries | None:
        """Return one cell's features, or None for an unseen category, which needs a warning."""
        place = self._position.get(_folded(cell))
        return None if place is None else ([place], [1.0])

    def unseen(self, column: pd.Series) -> list[str]:
        """Return the column's values that are no training category."""
        values = column.dropna().unique()
        return [str(v) for v in values if (name := _folded(v)) and name not in self._position]

    def to_state(self) -> State:
        return {"terms": self.terms}

    @classmethod
    def from_state(cls, state: State) -> "OneHot":
        return cls(stored_names(state, "terms"))


class Tfidf:
    """TF-IDF weights of the words of a text, with rows of length 1.

    If the vocabulary `is_open`, every training word is kept, and an unknown word adds to a row's
    length as the rarest does. `docs/auto.md` says why.
    """

    def __init__(
        self,
        terms: list[str],
        idf: np.ndarray,
        word_rule: int = _LATEST_RULE,
        is_open: bool = False,
    ) -> None:
        self.terms, self.idf, self.word_rule, self.is_open = terms, idf, word_rule, is_open
        self._split, self._unknown = WORD_RULES[word_rule], is_open * float(idf.max(initial=0)) ** 2
        self._position, self._weights = {term: at for at, term in enumerate(terms)}, idf.tolist()

    @classmethod
    def fit(cls, column: pd.Series, is_open: bool = False) -> "Tfidf":
        # Rare words are noise in a large table, and nearly all there is in a small one.
        n_texts = column.count() / column.attrs.get(SHARE_OF_ROWS, 1)
        rarest = 1 if is_open else int(np.searchsorted([0, 200, 500], round(n_texts), "right"))
        words = {
            "tokenizer": WORD_RULES[_LATEST_RULE],
            "token_pattern": None,
            "strip_accents": "unicode",
        }
        vectorizer = TfidfVectorizer(**words, min_df=rarest, max_features=MAX_TERMS)
        try:
            vectorizer.fit(_documents(column))
        except ValueError:  # No word is left.
            return cls([], np.zeros(0))
        return cls(vectorizer.get_feature_names_out().tolist(), vectorizer.idf_, is_open=is_open)

    def transform(self, column: pd.Series) -> sparse.csr_matrix:
        return as_matrix(map(self.entries, _documents(column)), len(self.terms))

    def entries(self, cell: str) -> Entries:
        """Return one text's features. A repeated word counts as 1 + log(repeats)."""
        words = self._split(strip_accents_unicode(cell.lower()))
        found = [place for place in map(self._position.get, words) if place is not None]
        places, idf = sorted(set(found)), self._weights
        weights = [idf[place] for place in places]
        if len(places) < len(found):
            for place, count in Counter(found).items():
                if count > 1:
                    weights[bisect_left(places, place)] *= 1 + math.log(count)
        unknown = self._unknown * (len(words) - len(found))
        length = math.sqrt(sum(map(mul, weights, weights)) + unknown) or 1.0
        return places, [weight / length for weight in weights]

    def to_state(self) -> State:
        return {
            "terms": self.terms,
            "idf": self.idf,
            "word_rule": self.word_rule,
            "is_open": self.is_open,
        }

    @classmethod
    def from_state(cls, state: State) -> "Tfidf":
        terms = stored_names(state, "terms")
        if type(rule := state.get("word_rule", 1)) is not int or rule not in WORD_RULES:
            raise damaged("word_rule")
        return cls(
            terms, stored_vector(state, "idf", len(terms)), rule, state.get("is_open") is True
        )


class Vectors:
    """A standardised feature for each element of a vector, such as an embedding."""

    def __init__(self, numbers: NumberFeatures) -> None:
        self._numbers = numbers
        self.terms = list(map(str, range(numbers.n_features_out_)))

    @classmethod
    def fit(cls, column: pd.Series) -> "Vectors":
        return cls(NumberFeatures(scale=True).fit(_vectors(column, None)))

    def transform(self, column: pd.Series) -> np.ndarray:
        return self._numbers.transform(_vectors(column, len(self.terms)))

    def entries(self, cell: str) -> None:
        """A vector that is written as text must first be parsed."""

    def to_state(self) -> State:
        return self._numbers.to_state()

    @classmethod
    def from_state(cls, state: State) -> "Vectors":
        return cls(NumberFeatures.from_state(state))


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


def _vectors(column: pd.Series, length: int | None) -> np.ndarray:
    """Read the cells as a file's are read."""
    name = str(column.name)
    try:
        cells = pa.array(column.tolist(), pa.large_list(pa.float64()), from_pandas=True)
    except pa.ArrowException as error:
        raise InputError(f"Column {shown(name)} must hold lists of numbers: {error}.") from error
    rows = Rows(Path("X"), [name], pa.table({name: cells}), np.arange(len(cells)), "row")
    return read_vectors(rows, name, length)


def _folded(category: object) -> str:
    """Categories that differ only in letter case or width are one."""
    return unicodedata.normalize("NFKC", category_name(category)).casefold()


def _documents(column: pd.Series) -> list[str]:
    """Return a column's cells as texts. A list of words is joined, and a missing cell is empty."""
    if holds_lists(column):
        column = pd.Series(
            [" ".join(map(str, c)) if is_list_like(c) else c for c in column], dtype=object
        )
    return column.astype("string").fillna("").tolist()
