"""From a DataFrame of numbers, categories, text and vectors to a matrix of features."""

import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
import pyarrow as pa
from pandas.api.types import is_list_like
from scipy import sparse
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from labelchain._features.numbers import NumberFeatures
from labelchain._features.text import Entries, Tfidf, as_matrix, holds_lists
from labelchain._files.columns.features import PICTURE_COLUMNS, TEXT_COLUMNS, read_vectors
from labelchain._files.columns.kinds import holds_numbers, is_free_text
from labelchain._files.rows import Rows, category_name, trimmed
from labelchain._util.arrays import (
    Matrix,
    Records,
    State,
    TableLike,
    as_pandas,
    holds_pictures,
    is_sparse,
    refuse_dicts,
)
from labelchain._util.errors import InputError
from labelchain._util.messages import listed, shown
from labelchain._util.stored import (
    are_names,
    check_shapes,
    damaged,
    fields_of,
    refitted,
    restored,
    stored_as,
)

_MOST_DENSE_CATEGORIES = 100
_LARGEST_PLAIN_NUMBER = 2**53


@stored_as("one_hot")
@dataclass(frozen=True, eq=False)
class OneHot:
    """A feature for each training category. An unseen or missing one sets none."""

    terms: list[str]

    def __post_init__(self) -> None:
        if not are_names(self.terms):
            raise damaged("terms")

    @cached_property
    def _position(self) -> dict[str, int]:
        # pandas and spreadsheets turn a code such as 02134 into 2134, so that finds it too.
        unpadded = [term.lstrip("0") or "0" if term.isdecimal() else term for term in self.terms]
        uses = Counter(unpadded)
        position = {term: at for at, term in enumerate(unpadded) if uses[term] == 1}
        # A saved term may be a long number that a spreadsheet wrote with an exponent.
        position |= {category_name(term): at for at, term in enumerate(self.terms)}
        return position | {term: at for at, term in enumerate(self.terms)}

    @classmethod
    def fit(cls, column: pd.Series) -> "OneHot":
        return cls.of(column.dropna().unique())

    @classmethod
    def of(cls, values: Iterable[object]) -> "OneHot":
        return cls(sorted(set(map(_folded, values)) - {""}))

    def places(self, values: Iterable[object]) -> np.ndarray:
        """Return each value's place among the terms, or -1."""
        return np.array([self._position.get(_folded(value), -1) for value in values], np.int64)

    def transform(self, column: pd.Series) -> sparse.csr_matrix:
        codes, values = pd.factorize(column)
        positions = np.append(self.places(values), -1)[codes]
        seen = positions >= 0
        parts = (np.ones(seen.sum()), positions[seen], np.append(0, seen.cumsum()))
        return sparse.csr_matrix(parts, shape=(len(column), len(self.terms)))

    def entries(self, cell: str) -> Entries | None:
        """Return one cell's features, or None for an unseen category, which needs a warning."""
        place = self._position.get(_folded(cell))
        return None if place is None else ([place], [1.0])

    def is_unseen(self, value: object) -> bool:
        """Tell whether a value is neither blank nor a training category."""
        if value in self._position:
            return False
        return bool(name := _folded(value)) and name not in self._position

    def unseen(self, column: pd.Series) -> list[str]:
        return [str(value) for value in column.dropna().unique() if self.is_unseen(value)]


@stored_as("standardised")
@dataclass(frozen=True, eq=False)
class Standardised:
    """The mean and standard deviation of some columns of numbers."""

    means: np.ndarray
    scales: np.ndarray

    def __post_init__(self) -> None:
        check_shapes(self, means=(self.means.size,), scales=(self.means.size,))
        if (self.scales <= 0).any():
            raise damaged("scales")

    @classmethod
    def of(cls, numbers: np.ndarray) -> Self:
        fitted = NumberFeatures(scale=True).fit(numbers)
        return cls(fitted.mean_, fitted.scale_)

    def apply(self, numbers: np.ndarray) -> np.ndarray:
        """A missing number counts as the mean."""
        standardised = numbers - self.means
        standardised /= self.scales
        standardised[np.isnan(standardised)] = 0
        return standardised


@stored_as("vector_elements")
class VectorElements(Standardised):
    """A standardised feature for each element of a vector, such as an embedding."""

    @cached_property
    def terms(self) -> list[str]:
        return list(map(str, range(len(self.means))))

    @classmethod
    def fit(cls, column: pd.Series) -> Self:
        return cls.of(vectors_of(column, None))

    def transform(self, column: pd.Series) -> np.ndarray:
        return self.apply(vectors_of(column, len(self.means)))

    def entries(self, cell: str) -> None:
        """A vector that is written as text must first be parsed."""


@stored_as("unread_pictures")
@dataclass(frozen=True, eq=False)
class UnreadPictures:
    """Holds the place of a column of pictures, which a view of its own reads."""

    @property
    def terms(self) -> list[str]:
        return []

    @classmethod
    def fit(cls, column: pd.Series) -> Self:
        return cls()

    def transform(self, column: pd.Series) -> np.ndarray:
        return np.empty((len(column), 0))

    def entries(self, cell: str) -> None:
        """A picture must first be checked."""


def vectors_of(column: pd.Series, length: int | None) -> np.ndarray:
    """Read the cells as a file's are read."""
    name = str(column.name)
    try:
        cells = pa.array(column.tolist(), pa.large_list(pa.float64()), from_pandas=True)
    except pa.ArrowException as error:
        raise InputError(f"Column {shown(name)} must hold lists of numbers: {error}.") from error
    rows = Rows(Path("X"), [name], pa.table({name: cells}), np.arange(len(cells)), "row")
    return read_vectors(rows, name, length)


def with_vectors_spread(X: TableLike, names: Iterable[str] | None) -> TableLike:
    """A model of a file's vectors `v` has the features `v[0]`, `v[1]`, …. Give those to X."""
    if names is None or not isinstance(X, pd.DataFrame):
        return X
    present, parts = set(X.columns), {}
    lengths = Counter(n.rpartition("[")[0] for n in names if n[-1:] == "]" and n not in present)
    if not lengths.keys() & present:
        return X
    for at, (name, column) in enumerate(X.items()):
        parts[at] = column
        if length := lengths.get(name):
            elements = [f"{name}[{place}]" for place in range(length)]
            parts[at] = pd.DataFrame(vectors_of(column, length), X.index, elements)
    spread = pd.concat(parts.values(), axis=1)
    spread.attrs = X.attrs
    return spread


def _folded(category: object) -> str:
    """Categories that differ only in letter case or width are one."""
    return unicodedata.normalize("NFKC", category_name(category)).casefold()


ColumnFeatures = OneHot | Tfidf | VectorElements | UnreadPictures
_FEATURES_OF_KIND: dict[str, type[ColumnFeatures]] = {
    "categorical": OneHot,
    "text": Tfidf,
    "vector": VectorElements,
    "pictures": UnreadPictures,
}


@stored_as("table_features")
class TableFeatures(TransformerMixin, BaseEstimator):
    """Numbers imputed and standardised, categories one-hot encoded, and text as TF-IDF.

    Numbers, booleans and `category` columns go by their dtype. A column of strings is text if its
    cells read as phrases, and otherwise a category, as in a file. Lists of numbers are vectors,
    which are standardised, and lists of words are text.
    `transform` finds columns by name. Its result is CSR if there is text or there are over 100
    categories, and otherwise dense; numeric features come first.

    Attributes
    ----------
    kinds_ : dict
        "numeric", "categorical", "text" or "vector" for each column.
    n_features_out_ : int

    Examples
    --------
    >>> import labelchain as lc, pandas as pd
    >>> table = pd.DataFrame({"age": [30, 50], "plan": ["free", "team"]})
    >>> lc.TableFeatures().fit_transform(table).tolist()
    [[-1.0, 1.0, 0.0], [1.0, 0.0, 1.0]]
    """

    # Stored models name the class by this path, which outlives any move.
    __module__ = "labelchain"

    kinds_: dict[str, str]
    # The numeric columns are scaled together. Each other column has an encoder, by its name.
    _numbers: Standardised | None = None
    _encoders: dict[str, ColumnFeatures]

    def __post_init__(self) -> None:
        """Check that the fields agree, and work out what follows from them."""
        kinds, encoders = self.kinds_, self._encoders
        self._numeric = [name for name, kind in kinds.items() if kind == "numeric"]
        if not kinds or len(self._numeric) != (len(self._numbers.means) if self._numbers else 0):
            raise damaged("numbers")
        wanted = {n: _FEATURES_OF_KIND.get(kind) for n, kind in kinds.items() if kind != "numeric"}
        if {name: type(encoder) for name, encoder in encoders.items()} != wanted:
            raise damaged("encoders")
        n_encoded = sum(len(encoder.terms) for encoder in encoders.values())
        n_categories = sum(len(e.terms) for e in encoders.values() if isinstance(e, OneHot))
        self._sparse = "text" in kinds.values() or n_categories > _MOST_DENSE_CATEGORIES
        self.feature_names_in_ = np.array(list(kinds), object)
        self.n_features_in_ = len(kinds)
        # A table with nothing in it gives one column of zeros, which a learner can still fit.
        self._blank = not self._numeric and not n_encoded
        self.n_features_out_ = 1 if self._blank else len(self._numeric) + n_encoded

    def fit(self, X: pd.DataFrame, y: object = None) -> Self:
        """Learn each column's kind, and its scale, categories or words.

        Parameters
        ----------
        X : DataFrame
        y : ignored

        Returns
        -------
        self
        """
        self._fit(X, open_vocabulary=False)
        if pictures := [name for name, kind in self.kinds_.items() if kind == "pictures"]:
            found = f"Column {shown(pictures[0])} holds pictures, which only the auto learner reads"
            raise InputError(f"{found}. Use that, or leave the column out with --ignore.")
        return self

    def _fit(self, X: pd.DataFrame, open_vocabulary: bool) -> Self:
        X = _with_names(X)
        if X.empty:
            raise InputError("TableFeatures needs at least one row and one column.")
        kinds = {name: column_kind(X, place) for place, name in enumerate(X.columns)}
        numeric = [name for name, kind in kinds.items() if kind == "numeric"]
        numbers = Standardised.of(_numbers(X, numeric)) if numeric else None
        encoders: dict[str, ColumnFeatures] = {}
        for name, kind in kinds.items():
            if kind == "text":
                encoders[name] = Tfidf.fit(X[name], open_vocabulary)
            elif kind != "numeric":
                encoders[name] = _FEATURES_OF_KIND[kind].fit(X[name])
        self.kinds_, self._numbers, self._encoders = kinds, numbers, encoders
        self.__post_init__()
        return self

    def transform(self, X: pd.DataFrame) -> Matrix:
        """Turn a table into features.

        Parameters
        ----------
        X : DataFrame
            It has the training columns, in any order, and may have others.

        Returns
        -------
        ndarray or CSR matrix of shape (n, n_features_out_)
        """
        check_is_fitted(self)
        X = _with_names(X)
        if missing := [name for name in self.kinds_ if name not in X.columns]:
            raise InputError(f"X lacks the feature columns {listed(missing)}.")
        parts = [self._numbers.apply(_numbers(X, self._numeric))] if self._numbers else []
        parts += [encoder.transform(X[name]) for name, encoder in self._encoders.items()]
        if self._blank:
            parts.append(np.zeros((len(X), 1)))
        if self._sparse:
            return sparse.hstack(list(map(sparse.csr_matrix, parts)), format="csr")
        parts = [part.toarray() if is_sparse(part) else part for part in parts]
        return np.hstack(parts) if len(parts) > 1 else parts[0]

    def get_feature_names_out(self, input_features: object = None) -> np.ndarray:
        """Name the features.

        Parameters
        ----------
        input_features : ignored

        Returns
        -------
        ndarray of str
            Numeric columns keep their names; the others are `column=category or word`.
        """
        check_is_fitted(self)
        terms = [f"{name}={term}" for name, own in encoded_terms(self).items() for term in own]
        return np.array(["blank"] if self._blank else self._numeric + terms, object)

    def __getstate__(self) -> State:
        """Inside a user's estimator, skops stores this. Plain dicts name no private class."""
        settings = {
            name: value for name, value in vars(self).items() if name.startswith("_sklearn")
        }
        if not hasattr(self, "kinds_"):
            return {"state": None, **settings}
        plain = {
            "names": list(self.kinds_),
            "kinds": list(self.kinds_.values()),
            "numbers": fields_of(self._numbers) if self._numbers else None,
            "encoders": list(map(fields_of, self._encoders.values())),
        }
        return {"state": plain, **settings}

    def __setstate__(self, state: State) -> None:
        for name in state.keys() - {"state"}:
            setattr(self, name, state[name])
        if state["state"] is not None:
            refitted(self, **table_fields(state["state"]))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = tags.input_tags.categorical = True
        return tags


def table_fields(plain: State) -> State:
    """Return the fields of a `TableFeatures`, from the plain dicts that `__getstate__` makes."""

    def part(kind: type[Any], values: State) -> object:
        own = values.keys() & kind.__dataclass_fields__.keys()
        return restored(kind, **{name: values[name] for name in own})

    kinds = dict(zip(plain["names"], plain["kinds"], strict=True))
    others = [name for name, kind in kinds.items() if kind != "numeric"]
    return {
        "kinds_": kinds,
        "_numbers": part(Standardised, plain["numbers"]) if plain["numbers"] else None,
        "_encoders": {
            name: part(_FEATURES_OF_KIND[kinds[name]], values)
            for name, values in zip(others, plain["encoders"], strict=True)
        },
    }


def fit_table(X: pd.DataFrame, *, open_vocabulary: bool) -> TableFeatures:
    return TableFeatures()._fit(X, open_vocabulary)


def plain_numbers(records: Records, names: Sequence[str]) -> list[list[float]] | None:
    """Return the records' numbers, or None if some cell needs a conversion or a check."""
    rows: list[list[Any]] = [[record.get(name) for name in names] for record in records]
    are_plain = (
        type(c) in (int, float) and abs(c) < _LARGEST_PLAIN_NUMBER for r in rows for c in r
    )
    return rows if all(are_plain) else None


def record_features(features: TableFeatures, records: Records) -> Matrix | None:
    """Do as `transform` does, or return None if some cell needs a conversion or a warning.

    For one row, pandas and scikit-learn's checks take a hundred times as long as the arithmetic.
    """
    numbers = plain_numbers(records, features._numeric)
    if numbers is None:
        return None
    if scaler := features._numbers:
        numbers = ((np.array(numbers, float) - scaler.means) / scaler.scales).tolist()
    rows = []
    for record, values in zip(records, numbers, strict=True):
        places, first = list(range(len(values))), len(values)
        for name, encoder in features._encoders.items():
            cell = record.get(name)
            found = encoder.entries(cell) if type(cell) is str else None
            if found is None:
                return None
            places += [first + place for place in found[0]]
            values += found[1]
            first += len(encoder.terms)
        rows.append((places, values))
    X = as_matrix(rows, features.n_features_out_)
    return X if features._sparse else X.toarray()


def unseen_categories(features: TableFeatures, X: pd.DataFrame) -> dict[str, list[str]]:
    """Return the values of each column of categories that training did not have."""
    encoders = features._encoders.items()
    return {name: e.unseen(X[name]) for name, e in encoders if isinstance(e, OneHot)}


def encoded_terms(features: TableFeatures) -> dict[str, list[str]]:
    """Return the categories, words or vector's elements of each column that is not a number."""
    return {name: encoder.terms for name, encoder in features._encoders.items()}


def _with_names(X: TableLike) -> pd.DataFrame:
    X = as_pandas(X)
    if not isinstance(X, pd.DataFrame):
        refuse_dicts(X)
        raise InputError(
            f"TableFeatures takes a pandas or polars DataFrame, not {type(X).__name__}."
        )
    X = X.set_axis(X.columns.map(str), axis=1)
    if X.columns.has_duplicates:
        raise InputError(f"X has two columns named {shown(X.columns[X.columns.duplicated()][0])}.")
    return X


def column_kind(X: pd.DataFrame, place: int) -> str:
    column = X.iloc[:, place]
    dtype, name = column.dtype, shown(column.name)
    if isinstance(dtype, pd.CategoricalDtype):
        return "categorical"
    if dtype.kind in "biuf":
        return "numeric"
    if holds_pictures(column) or str(column.name) in X.attrs.get(PICTURE_COLUMNS, ()):
        return "pictures"
    if holds_lists(column):
        items = next((cell for cell in column.dropna() if is_list_like(cell) and len(cell)), [""])
        return "text" if any(isinstance(item, str) for item in items) else "vector"
    is_declared_string = isinstance(dtype, pd.StringDtype) and dtype.na_value is pd.NA
    if is_declared_string and str(column.name) in map(str, X.attrs.get(TEXT_COLUMNS, ())):
        return "text"
    held = pd.api.types.infer_dtype(column, skipna=True)
    if held in ("floating", "integer", "mixed-integer-float", "decimal", "boolean"):
        return "numeric"
    if held not in ("string", "empty"):
        raise InputError(
            f"Column {name} holds {held} values. Convert it to float, category or string."
        )
    strings = trimmed(pa.array(column.astype("string").dropna().tolist(), pa.large_string()))
    if holds_numbers(strings):
        if is_declared_string:
            return "text"
        raise InputError(
            f"Column {name} holds numbers as text. Convert it to float or category, "
            "or read the file with read_dataset."
        )
    return "text" if is_free_text(strings) else "categorical"


def _numbers(X: pd.DataFrame, names: list[str]) -> np.ndarray:
    part = X if names == list(X.columns) else X[names]
    if (part.dtypes == np.float64).all():
        numbers = part.to_numpy()
    else:
        numbers = np.empty(part.shape, order="F")
        for name, cells in zip(names, numbers.T, strict=True):
            try:
                cells[:] = part[name].to_numpy(np.float64, na_value=np.nan)
            except (TypeError, ValueError) as error:
                raise InputError(f"Column {shown(name)} must hold numbers: {error}.") from error
    infinite = np.isinf(numbers).any(axis=0)
    if infinite.any():
        raise InputError(f"Column {shown(names[infinite.argmax()])} holds an infinite number.")
    return numbers
