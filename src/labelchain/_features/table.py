"""From a DataFrame of numbers, categories and text to a matrix of features."""

from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from pandas.api.types import is_list_like
from scipy import sparse
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from labelchain._base.errors import InputError
from labelchain._base.messages import listed, shown
from labelchain._base.state import damaged, stored, stored_as, stored_names
from labelchain._features.coercion import as_pandas
from labelchain._features.encoders import OneHot, Tfidf, Vectors, holds_lists
from labelchain._features.numbers import NumberFeatures
from labelchain._io.columns.features import TEXT_COLUMNS
from labelchain._io.columns.kinds import holds_numbers, is_free_text
from labelchain._io.rows import trimmed
from labelchain._io.schema import KINDS

__all__ = ["NumberFeatures", "TableFeatures"]

_ENCODERS: dict[str, Any] = {"categorical": OneHot, "text": Tfidf, "vector": Vectors}
_MOST_DENSE_CATEGORIES = 100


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
    """

    # Stored models name the class by this path, which outlives any move.
    __module__ = "labelchain"

    def fit(self, X: pd.DataFrame, y: Any = None) -> "TableFeatures":
        X = _with_names(X)
        if X.empty:
            raise InputError("TableFeatures needs at least one row and one column.")
        read_as_text = set(map(str, X.attrs.get(TEXT_COLUMNS, ())))
        kinds = {name: _kind(column, name in read_as_text) for name, column in X.items()}
        numeric = [name for name, kind in kinds.items() if kind == "numeric"]
        numbers = NumberFeatures(scale=True).fit(_numbers(X, numeric)) if numeric else None
        encoders = {n: _ENCODERS[kind].fit(X[n]) for n, kind in kinds.items() if kind != "numeric"}
        return self._assemble(kinds, numbers, encoders)

    def _assemble(
        self, kinds: dict[str, str], numbers: NumberFeatures | None, encoders: dict[str, Any]
    ) -> "TableFeatures":
        self.kinds_, self._numbers, self._encoders = kinds, numbers, encoders
        self._numeric = [name for name, kind in kinds.items() if kind == "numeric"]
        encoded = sum(len(encoder.terms) for encoder in encoders.values())
        n_categories = sum(len(e.terms) for e in encoders.values() if isinstance(e, OneHot))
        self._sparse = "text" in kinds.values() or n_categories > _MOST_DENSE_CATEGORIES
        self.feature_names_in_ = np.array(list(kinds), object)
        self.n_features_in_ = len(kinds)
        # A table with nothing in it gives one column of zeros, which a learner can still fit.
        self._blank = not self._numeric and not encoded
        self.n_features_out_ = len(self._numeric) + encoded + self._blank
        return self

    def transform(self, X: pd.DataFrame) -> Any:
        check_is_fitted(self)
        X = _with_names(X)
        if missing := [name for name in self.kinds_ if name not in X.columns]:
            raise InputError(f"X lacks the feature columns {listed(missing)}.")
        parts = [self._numbers.transform(_numbers(X, self._numeric))] if self._numbers else []
        parts += [encoder.transform(X[name]) for name, encoder in self._encoders.items()]
        parts += [np.zeros((len(X), 1))] if self._blank else []
        if self._sparse:
            return sparse.hstack(list(map(sparse.csr_matrix, parts)), format="csr")
        parts = [part.toarray() if sparse.issparse(part) else part for part in parts]
        return np.hstack(parts) if len(parts) > 1 else parts[0]

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """Numeric columns keep their names; the other features are `column=category or word`."""
        check_is_fitted(self)
        terms = [f"{name}={t}" for name, encoder in self._encoders.items() for t in encoder.terms]
        return np.array(self._numeric + terms + ["blank"] * self._blank, object)

    def to_state(self) -> dict[str, Any]:
        """Everything that `transform` needs, as JSON values and arrays of numbers."""
        check_is_fitted(self)
        return {
            "names": list(self.kinds_),
            "kinds": list(self.kinds_.values()),
            "numbers": self._numbers.to_state() if self._numbers else None,
            "encoders": [encoder.to_state() for encoder in self._encoders.values()],
        }

    @classmethod
    def from_state(cls, state: Any) -> "TableFeatures":
        names, kinds = stored_names(state, "names"), stored(state, "kinds", list)
        if not names or len(kinds) != len(names) or not all(kind in KINDS for kind in kinds):
            raise damaged("kinds")
        numbers = None
        if count := kinds.count("numeric"):
            numbers = NumberFeatures.from_state(stored(state, "numbers", dict))
            if numbers.n_features_out_ != count:
                raise damaged("numbers")
        kind_of = dict(zip(names, kinds, strict=True))
        encoded = [name for name in names if kind_of[name] != "numeric"]
        if len(states := stored(state, "encoders", list)) != len(encoded):
            raise damaged("encoders")
        encoders = {
            name: _ENCODERS[kind_of[name]].from_state(part)
            for name, part in zip(encoded, states, strict=True)
        }
        return cls()._assemble(kind_of, numbers, encoders)

    def __getstate__(self) -> dict[str, Any]:
        """Pickle and skops keep the plain state too, and so no private class."""
        settings = {
            name: value for name, value in vars(self).items() if name.startswith("_sklearn")
        }
        return {"state": self.to_state() if hasattr(self, "kinds_") else None, **settings}

    def __setstate__(self, state: dict[str, Any]) -> None:
        fitted = {} if state["state"] is None else dict(vars(self.from_state(state["state"])))
        for name, value in (state | fitted).items():
            if name != "state":
                setattr(self, name, value)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = tags.input_tags.categorical = True
        return tags


def unseen_categories(features: TableFeatures, X: pd.DataFrame) -> dict[str, list[str]]:
    """Return the values of each column of categories that training did not have."""
    encoders = features._encoders.items()
    return {name: e.unseen(X[name]) for name, e in encoders if isinstance(e, OneHot)}


def _with_names(X: Any) -> pd.DataFrame:
    if not isinstance(X := as_pandas(X), pd.DataFrame):
        raise InputError(
            f"TableFeatures takes a pandas or polars DataFrame, not {type(X).__name__}."
        )
    X = X.set_axis(X.columns.map(str), axis=1)
    if X.columns.has_duplicates:
        raise InputError(f"X has two columns named {shown(X.columns[X.columns.duplicated()][0])}.")
    return X


def _kind(column: pd.Series, read_as_text: bool) -> str:
    dtype, name = column.dtype, shown(column.name)
    if isinstance(dtype, pd.CategoricalDtype):
        return "categorical"
    if dtype.kind in "biuf":
        return "numeric"
    if holds_lists(column):
        items = next((cell for cell in column.dropna() if is_list_like(cell) and len(cell)), [""])
        return "text" if any(isinstance(item, str) for item in items) else "vector"
    is_declared_string = isinstance(dtype, pd.StringDtype) and dtype.na_value is pd.NA
    if is_declared_string and read_as_text:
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
    if (infinite := np.isinf(numbers).any(axis=0)).any():
        raise InputError(f"Column {shown(names[infinite.argmax()])} holds an infinite number.")
    return numbers
