"""Features and labels, as every reader returns them."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from operator import eq
from typing import Any

import numpy as np
import pandas as pd

from labelchain._base.types import Table
from labelchain._io.schema import Schema

_MOST_LISTED = 1_000_000


@dataclass(frozen=True, eq=False)
class Dataset:
    """A multi-label data set.

    Attributes
    ----------
    X : ndarray, CSR matrix or DataFrame of shape (rows, features)
        Numbers from ARFF and LIBSVM, with NaN where missing. From a table, a DataFrame whose
        dtypes give each column's kind: float64, category, or string for free text.
    Y : ndarray of shape (rows, labels)
        0 and 1 as int64, or as float64 with NaN if any label is unknown. With `targets`, an
        object array: class names as str, then labels as 0 and 1, and None where unknown.
    feature_names, label_names : sequence of str
    groups : ndarray of shape (rows,), or None
        The values of the `group` column.
    notes : dict
        For a table, how each column was read and why.
    hierarchy : dict, or None
        Each label's parent, or a list of its parents.
    targets : sequence of str
        The multi-class columns, which come first in `Y` and `label_names`.

    Examples
    --------
    >>> import labelchain as lc
    >>> data = lc.read_dataset("examples/tickets.csv", tags="tags")
    >>> data.feature_names
    ['message', 'plan', 'earlier_tickets']
    """

    X: Any
    Y: np.ndarray
    feature_names: Sequence[str]
    label_names: list[str]
    groups: np.ndarray | None = None
    notes: dict[str, str] = field(default_factory=dict)
    hierarchy: dict[str, Any] | None = None
    targets: list[str] = field(default_factory=list)
    _schema: Schema | None = None
    _new_tags: set[tuple[int, str]] = field(default_factory=set)  # Those left out, by row.

    def __repr__(self) -> str:
        rows, labels = self.Y.shape
        return f"<Dataset: {rows:,} rows, {len(self.feature_names):,} features, {labels:,} labels>"


def schema_of(dataset: Dataset) -> Schema:
    """Return how a data set was read. One that no reader made has only its names."""
    names = dataset.feature_names
    return dataset._schema or Schema.bare(names, len(names), dataset.label_names)


def described_dataset(schema: Schema, X: Table, Y: np.ndarray, **more: Any) -> Dataset:
    """Return a reader's result, with the names that its schema gives."""
    names: Sequence[str]
    if isinstance(X, pd.DataFrame) and schema.kinds:
        names = list(X.columns)
    elif schema.feature_names:
        names = list(schema.feature_names)
    else:
        first = schema.first_index or 0
        numbers = range(first, first + schema.n_features)
        names = list(map(str, numbers)) if len(numbers) <= _MOST_LISTED else _Numbered(numbers)
    return Dataset(
        X,
        Y,
        names,
        list(schema.label_names),
        hierarchy=schema.hierarchy,
        targets=list(schema.targets),
        _schema=schema,
        **more,
    )


@dataclass(frozen=True)
class _Numbered(Sequence[str]):
    """Names made on demand: a short sparse file can number millions of features."""

    numbers: range

    def __len__(self) -> int:
        return len(self.numbers)

    def __getitem__(self, at: int | slice) -> Any:
        return list(map(str, self.numbers[at])) if isinstance(at, slice) else str(self.numbers[at])

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sequence) and len(other) == len(self) and all(map(eq, self, other))
