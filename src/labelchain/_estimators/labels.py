"""Label matrices and label names, as users hand them in."""

import difflib
from collections.abc import Sequence
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from labelchain._base.errors import InputError
from labelchain._base.limits import MAX_LABELS
from labelchain._estimators.features import as_pandas
from labelchain._links.targets import UNKNOWN


def default_names(n_labels: int) -> list[str]:
    """Name the columns of a Y that has no names."""
    return [f"y{column}" for column in range(n_labels)]


def read_labels(Y: Any, argument: str = "Y") -> tuple[np.ndarray, list[str]]:
    """Return Y as int8 (0, 1 or UNKNOWN), and its column names. A vector is one label."""
    Y = as_pandas(Y)
    if Y is None:
        raise InputError("A chain requires y to be passed, but the target y is None.")
    if isinstance(Y, pd.Series):
        Y = Y.to_frame(0 if Y.name is None else Y.name)
    columns = list(getattr(Y, "columns", []))
    try:
        values: Any = Y if sparse.issparse(Y) else np.asarray(Y)
    except ValueError:
        raise InputError(
            f"{argument} must be a 0/1 matrix. For lists of tags, use MultiLabelBinarizer."
        ) from None
    if values.ndim == 1:
        values = values.reshape(-1, 1)
    if values.ndim != 2 or 0 in values.shape:
        raise InputError(f"{argument} must have shape (rows, labels), not {values.shape}.")
    if values.shape[1] > MAX_LABELS:
        raise InputError(f"{argument} has {values.shape[1]:,} labels; the limit is {MAX_LABELS:,}.")
    numbered = columns == list(range(len(columns)))
    names = default_names(values.shape[1]) if numbered else [str(column) for column in columns]
    if len(set(names)) < len(names):
        repeated = next(name for name in names if names.count(name) > 1)
        raise InputError(f"{argument} has two columns named {repeated!r}.")

    values = values.toarray() if sparse.issparse(values) else values
    missing = pd.isna(values)
    if missing.any():
        values = np.where(missing, 0, values)
    labels = np.ascontiguousarray(values == 1).view(np.int8)
    if (wrong := (labels == 0) & (values != 0)).any():
        row, column = np.argwhere(wrong)[0]
        name = column if numbered else repr(names[column])
        value = values[row, column : column + 1].tolist()[0]
        raise InputError(
            f"Column {name} of {argument} has the value {value!r} in row {row}. "
            "Only binary classification is supported. Labels are 0, 1 or NaN (unknown), not "
            "classes or continuous values."
        )
    labels[missing] = UNKNOWN
    return labels, names


def align_labels(Y: Any, names: list[str], n_rows: int, argument: str = "Y") -> np.ndarray:
    """Read labels for a fitted model. Named columns may come in any order."""
    labels, found = read_labels(Y, argument)
    if labels.shape != (n_rows, len(names)):
        raise InputError(f"{argument} must have shape {(n_rows, len(names))}, not {labels.shape}.")
    columns, indices = (
        [str(column) for column in getattr(Y, "columns", ())],
        list(map(str, range(len(names)))),
    )
    if set(columns) == set(names):
        order = columns_of(columns, names, argument)
    elif set(columns) == set(indices):
        order = list(map(int, columns))
    elif default_names(len(names)) in (found, names):
        return labels
    else:
        order = columns_of(found, names, argument)
    return np.ascontiguousarray(labels[:, np.argsort(order)])


def align_given(given: Any, names: list[str], n_rows: int) -> np.ndarray:
    """Read the labels that are known at prediction. A DataFrame may name only some of them."""
    given = as_pandas(given)
    if isinstance(given, pd.DataFrame) and given.shape[1] < len(names):
        stated, _ = read_labels(given, "given")
        if len(stated) == n_rows and all(isinstance(name, str) for name in given.columns):
            labels = np.full((n_rows, len(names)), UNKNOWN, np.int8)
            labels[:, columns_of(list(given.columns), names, "given")] = stated
            return labels
    return align_labels(given, names, n_rows, "given")


def columns_of(labels: Sequence[Any], names: list[str], argument: str) -> list[int]:
    """Turn label names or indices into column indices."""
    by_name = {name: column for column, name in enumerate(names)}

    def column_of(label: Any) -> int:
        if isinstance(label, str) and label in by_name:
            return by_name[label]
        if isinstance(label, Integral) and not isinstance(label, bool):
            if 0 <= int(label) < len(names):
                return int(label)
            raise InputError(
                f"{argument} names label {label}, but indices end at {len(names) - 1}."
            )
        if names == default_names(len(names)):
            hint = "Fit on a DataFrame Y to give the labels names."
        elif close := difflib.get_close_matches(str(label), names, 1):
            hint = f"Did you mean {close[0]!r}?"
        else:
            hint = f"The labels are {', '.join(names[:20])}{', …' * (len(names) > 20)}."
        raise InputError(f"{argument} names {label!r}, which is not a label. {hint}")

    as_names = [by_name.get(str(label)) for label in labels]
    if None not in as_names:
        for label, column in zip(labels, as_names, strict=True):
            if isinstance(label, Integral) and label != column:
                raise InputError(
                    f"In {argument}, {label} could be a label's name or its index. "
                    f"Write names as strings, such as '{label}'."
                )
    return [column_of(label) for label in labels]
