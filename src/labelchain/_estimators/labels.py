"""Label matrices and label names, as users hand them in."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import is_list_like
from scipy import sparse

from labelchain._base.errors import InputError
from labelchain._base.label_names import columns_of, default_names
from labelchain._base.label_values import UNKNOWN
from labelchain._base.limits import MAX_LABELS
from labelchain._base.types import TableLike
from labelchain._features.coercion import as_pandas

NO_Y = "A chain requires y to be passed, but the target y is None."
_NOT_A_MATRIX = "must be a 0/1 matrix. For lists of tags, use MultiLabelBinarizer."


def _holds_tags(row: object) -> bool:
    return isinstance(row, set) or (
        isinstance(row, Iterable)
        and not isinstance(row, str)
        and any(isinstance(tag, str) for tag in row)
    )


def column_names(Y: TableLike, width: int, argument: str) -> list[str]:
    """Return a DataFrame's names; columns that have none, or only their numbers, get ours."""
    columns = list(getattr(Y, "columns", []))
    names = default_names(width) if columns == [*range(len(columns))] else list(map(str, columns))
    if len(set(names)) < len(names):
        repeated = next(name for name in names if names.count(name) > 1)
        raise InputError(f"{argument} has two columns named {repeated!r}.")
    return names


def read_labels(Y: TableLike, argument: str = "Y") -> tuple[np.ndarray, list[str]]:
    """Return Y as int8 (0, 1 or UNKNOWN), and its column names. A vector is one label."""
    if (Y := as_pandas(Y)) is None:
        raise InputError(NO_Y)
    if isinstance(Y, pd.Series | np.ndarray) and Y.ndim == 1 and any(map(is_list_like, Y[:100])):
        Y = [list(cell) if is_list_like(cell) else cell for cell in Y]
    if isinstance(Y, list | tuple) and any(map(_holds_tags, Y[:100])):
        raise InputError(f"{argument} {_NOT_A_MATRIX}")
    if isinstance(Y, pd.Series):
        Y = Y.to_frame(0 if Y.name is None else Y.name)
    try:
        values: Any = Y if sparse.issparse(Y) else np.asarray(Y)
    except ValueError:
        raise InputError(f"{argument} {_NOT_A_MATRIX}") from None
    if values.ndim == 1:
        values = values.reshape(-1, 1)
    if values.ndim != 2 or 0 in values.shape:
        raise InputError(f"{argument} must have shape (rows, labels), not {values.shape}.")
    if values.shape[1] > MAX_LABELS:
        raise InputError(f"{argument} has {values.shape[1]:,} labels; the limit is {MAX_LABELS:,}.")
    names = column_names(Y, values.shape[1], argument)

    values = values.toarray() if sparse.issparse(values) else values
    missing = pd.isna(values)
    if missing.any():
        values = np.where(missing, 0, values)
    labels = np.ascontiguousarray(values == 1).view(np.int8)
    if (wrong := (labels == 0) & (values != 0)).any():
        row, column = np.argwhere(wrong)[0]
        name = column if names == default_names(len(names)) else repr(names[column])
        value = values[row, column : column + 1].tolist()[0]
        raise InputError(
            f"Column {name} of {argument} has the value {value!r} in row {row}. "
            "Only binary classification is supported. Labels are 0, 1 or NaN (unknown), not "
            "classes or continuous values. For classes, use MultiTargetChain."
        )
    labels[missing] = UNKNOWN
    return labels, names


def align_labels(Y: TableLike, names: list[str], n_rows: int, argument: str = "Y") -> np.ndarray:
    """Read labels for a fitted model. Named columns may come in any order."""
    labels, found = read_labels(Y, argument)
    if labels.shape != (n_rows, len(names)):
        raise InputError(f"{argument} must have shape {(n_rows, len(names))}, not {labels.shape}.")
    columns, indices = list(map(str, getattr(Y, "columns", ()))), map(str, range(len(names)))
    if set(columns) == set(names):
        order = columns_of(columns, names, argument)
    elif set(columns) == set(indices):
        order = list(map(int, columns))
    elif default_names(len(names)) in (found, names):
        return labels
    else:
        order = columns_of(found, names, argument)
    return np.ascontiguousarray(labels[:, np.argsort(order)])


def align_given(given: TableLike, names: list[str], n_rows: int) -> np.ndarray:
    """Read the labels that are known at prediction. A DataFrame may name only some of them."""
    given = as_pandas(given)
    if isinstance(given, pd.DataFrame) and given.shape[1] < len(names):
        stated, _ = read_labels(given, "given")
        if len(stated) == n_rows and all(isinstance(name, str) for name in given.columns):
            labels = np.full((n_rows, len(names)), UNKNOWN, np.int8)
            labels[:, columns_of(list(given.columns), names, "given")] = stated
            return labels
    return align_labels(given, names, n_rows, "given")
