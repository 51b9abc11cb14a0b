"""Features and labels, as every reader returns them."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Origin:
    """What a reader settled about a file, and must settle alike for the files that follow it."""

    # The values of each nominal ARFF feature, in the order of their codes.
    codings: dict[str, list[str]] = field(default_factory=dict)
    tags_column: str | None = None
    tag_separator: str | None = None
    decimal: str | None = None
    # The number of a LIBSVM file's first feature.
    first_index: int | None = None
    # "%" or the currency, for the columns that were written with one.
    units: dict[str, str] = field(default_factory=dict)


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
    _origin: Origin = field(default_factory=Origin)

    def __repr__(self) -> str:
        rows, labels = self.Y.shape
        return f"<Dataset: {rows:,} rows, {len(self.feature_names):,} features, {labels:,} labels>"
