"""Features and labels, as every reader returns them."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from labelchain._io.schema import Schema


@dataclass(frozen=True, eq=False)
class Dataset:
    """A multi-label data set.

    Attributes
    ----------
    X : ndarray, CSR matrix or DataFrame of shape (rows, features)
        Numbers from ARFF and LIBSVM, with NaN where missing. From a table, a DataFrame whose
        dtypes give each column's kind: float64, category, or string for free text.
    Y : ndarray of shape (rows, labels)
        0 and 1 as int64, or as float64 with NaN if any label is unknown.
    feature_names, label_names : list of str
    groups : ndarray of shape (rows,), or None
        The values of the `group` column.
    notes : dict
        For a table, how each column was read and why.
    """

    X: Any
    Y: np.ndarray
    feature_names: list[str]
    label_names: list[str]
    groups: np.ndarray | None = None
    notes: dict[str, str] = field(default_factory=dict)
    _schema: Schema | None = None

    def __repr__(self) -> str:
        rows, labels = self.Y.shape
        return f"<Dataset: {rows:,} rows, {len(self.feature_names):,} features, {labels:,} labels>"


def described_dataset(schema: Schema, X: Any, Y: np.ndarray, **more: Any) -> Dataset:
    """Return a reader's result, with the names that its schema gives."""
    first = schema.first_index or 0
    names = schema.feature_names or list(map(str, range(first, first + schema.n_features)))
    return Dataset(X, Y, list(names), list(schema.label_names), _schema=schema, **more)
