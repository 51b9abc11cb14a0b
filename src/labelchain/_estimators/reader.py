"""From the X that a user passes to the input of a fitted model's links."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.compose import ColumnTransformer
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import validate_data

from labelchain._base.arrays import take_rows
from labelchain._base.errors import InputError
from labelchain._base.types import Table, TableLike
from labelchain._features.coercion import as_pandas, as_rows, check_transformed
from labelchain._features.table import TableFeatures
from labelchain._inference.batch import TRANSFORMED_ROWS, Beliefs, take_scores
from labelchain._links.protocol import Links, Scores


@dataclass(slots=True)
class Inputs:
    """The links' input or, with a `transform`, rows that are too many to transform at once."""

    X: Table
    transform: Callable[[Table], Table] | None = None
    names: np.ndarray | None = None
    scores: Scores | None = None
    beliefs: Beliefs | None = None

    def take(self, rows: np.ndarray) -> "Inputs":
        scores = take_scores(self.scores, rows) if self.scores else None
        return Inputs(take_rows(self.X, rows), self.transform, self.names, scores)


@dataclass(frozen=True, eq=False)
class Reader:
    """The training columns, and the fitted transformer. `owner` is the class that messages name."""

    owner: str
    transformer: BaseEstimator | None = None
    n_features: int | None = None
    feature_names: np.ndarray | None = None

    @classmethod
    def like(cls, owner: str, fitted: object, transformer: BaseEstimator | None = None) -> "Reader":
        """Take the columns of a fitted scikit-learn estimator."""
        columns = (getattr(fitted, name, None) for name in ("n_features_in_", "feature_names_in_"))
        return cls(owner, transformer, *columns)

    @classmethod
    def of_columns(cls, owner: str, X: TableLike) -> "Reader":
        validate_data(stand_in := _named(owner)(), X, skip_check_array=True)
        return cls.like(owner, stand_in)

    @property
    def attributes(self) -> dict[str, object]:
        """The columns, as scikit-learn's fitted attributes."""
        both = {"n_features_in_": self.n_features, "feature_names_in_": self.feature_names}
        return {name: value for name, value in both.items() if value is not None}

    @property
    def first_step(self) -> BaseEstimator | None:
        is_pipeline = isinstance(self.transformer, Pipeline)
        return self.transformer[0] if self.transformer and is_pipeline else self.transformer

    def table(self, links: Links) -> TableFeatures | None:
        """Return what reads the columns of text and categories, if it is ours."""
        if self.transformer is None:
            return links.views[0].table if links.views else None
        return self.first_step if isinstance(self.first_step, TableFeatures) else None

    def read(self, X: TableLike, links: Links) -> Inputs:
        """Check the columns of X, and convert it."""
        if self.transformer is None:
            return Inputs(self._prepared(as_pandas(X), links), None, self.feature_names)
        rows = self._in_training_order(as_rows(X))
        transform = partial(_transformed, self.transformer, links)
        is_small = rows.shape[0] <= TRANSFORMED_ROWS
        return Inputs(transform(rows)) if is_small else Inputs(rows, transform, self.feature_names)

    def _prepared(self, X: TableLike, links: Links) -> Table:
        columns, names = getattr(X, "columns", None), self.feature_names
        if columns is not None and (names is None or list(columns) != names.tolist()):
            X = X if self.table(links) is None else self._in_training_order(X)
            self._check_names(X)
        prepared = links.prepare(X, names)
        if prepared.shape[1] != self.n_features:
            raise InputError(
                f"X has {prepared.shape[1]} features, but {self.owner} is expecting "
                f"{self.n_features} features as input."
            )
        if columns is None and names is not None:
            self._check_names(X)
        return prepared

    def _check_names(self, X: TableLike) -> None:
        stand_in = _named(self.owner)()
        vars(stand_in).update(self.attributes)
        validate_data(stand_in, X, reset=False, skip_check_array=True)

    def _in_training_order(self, X: pd.DataFrame) -> Table:
        """Not every transformer looks at column names, so match them for it."""
        names = self.feature_names
        if names is None or not isinstance(X, pd.DataFrame) or list(X.columns) == names.tolist():
            return X
        missing = [name for name in names if name not in X.columns]
        # A ColumnTransformer knows which of the missing columns it needs.
        if missing and not isinstance(self.first_step, ColumnTransformer):
            raise InputError(f"X lacks the feature column {missing[0]!r}.")
        return X if missing else X[names]


def _transformed(transformer: BaseEstimator, links: Links, X: Table) -> Table:
    return check_transformed(links.prepare(transformer.transform(X), None), X.shape[0])


@cache
def _named(owner: str) -> type:
    """scikit-learn checks columns against an estimator, and names its class in the message."""
    return type(owner, (BaseEstimator,), {})
