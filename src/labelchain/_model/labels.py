"""Labels and multi-class targets as users hand them in, and as a chain's 0/1 columns."""

from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal, InvalidOperation
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import is_list_like
from scipy import sparse

from labelchain._labels.layout import NO_CLASS, Layout
from labelchain._labels.values import UNKNOWN, columns_of, default_names
from labelchain._util.arrays import TableLike, as_pandas, is_sparse
from labelchain._util.errors import InputError
from labelchain._util.limits import (
    MAX_ALL_CLASSES,
    MAX_CLASSES,
    MAX_LABEL_CELLS,
    MAX_LABELS,
    MAX_TARGETS,
)
from labelchain._util.messages import shown
from labelchain._util.stored import are_names, damaged, stored_as

_NO_Y = "A chain requires y to be passed, but the target y is None."
_NOT_A_MATRIX = "must be a 0/1 matrix. For lists of tags, use MultiLabelBinarizer."
# So few classes are never taken for an id, however few the rows.
_ALWAYS_CLASSES = 20
Class = str | int | float


def _holds_tags(row: object) -> bool:
    if isinstance(row, str) or not isinstance(row, Iterable):
        return False
    return isinstance(row, set) or any(isinstance(tag, str) for tag in row)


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
        raise InputError(_NO_Y)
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


@stored_as("targets")
@dataclass(frozen=True)
class Targets:
    """Each target's name and its classes, in the order of their codes.

    A target whose classes are 0 and 1, or False and True, is a yes/no label.
    """

    names: list[str]
    classes: list[list[Class]]

    def __post_init__(self) -> None:
        if not are_names(self.names) or len(self.names) != len(self.classes):
            raise damaged("names")

    @classmethod
    def of(cls, Y: TableLike) -> "Targets":
        table, names = _table(Y, "Y")
        if len(names) > MAX_TARGETS:
            raise InputError(f"Y has {len(names):,} targets; the limit is {MAX_TARGETS:,}.")
        classes = [_classes(table.iloc[:, at], name) for at, name in enumerate(names)]
        total = sum(map(len, classes))
        if total > MAX_ALL_CLASSES or total * len(table) > MAX_LABEL_CELLS:
            raise InputError(
                f"The targets have {total:,} classes in all. The limit is {MAX_ALL_CLASSES:,}, "
                f"and {MAX_LABEL_CELLS:,} for rows times classes."
            )
        return cls(names, classes)

    @cached_property
    def layout(self) -> Layout:
        sizes = np.array([len(own) for own in self.classes])
        return Layout(sizes, np.array([own == [0, 1] for own in self.classes]))

    @cached_property
    def column_names(self) -> list[str]:
        """A label keeps its name, and a class is named `target=class`."""
        columns = []
        for name, own, is_label in zip(self.names, self.classes, self.layout.is_label, strict=True):
            columns += [name] if is_label else [f"{name}={one}" for one in own]
        return columns

    @property
    def class_columns(self) -> dict[str, list[int]]:
        """The columns of each target that is not a label."""
        places = np.flatnonzero(~self.layout.is_label)
        return {self.names[at]: np.flatnonzero(self.layout.owners == at).tolist() for at in places}

    @cached_property
    def arrays(self) -> list[np.ndarray]:
        """Each target's classes, as numbers if they all are."""
        return [np.array(own, object if str in map(type, own) else None) for own in self.classes]

    @cached_property
    def _by_slot(self) -> np.ndarray:
        if any(own.dtype == object for own in self.arrays):
            return np.array([one for own in self.classes for one in own], object)
        return np.concatenate(self.arrays)

    @cached_property
    def _are_their_codes(self) -> bool:
        count_from_0 = all(own == [*range(len(own))] for own in self.classes)
        return count_from_0 and self._by_slot.dtype != object

    def decoded(self, codes: np.ndarray) -> np.ndarray:
        """Turn codes (..., targets) into classes, with None for a code that is no class."""
        if codes.min(initial=0) < 0:
            return np.where(codes < 0, np.array(None), self.decoded(np.maximum(codes, 0)))
        if self._are_their_codes:
            return codes.astype(self._by_slot.dtype, copy=False)
        return self._by_slot.take(codes + self.layout.starts[:-1], mode="clip")

    def columns(
        self, Y: TableLike, argument: str = "Y", *, partial: bool = False, lenient: bool = False
    ) -> np.ndarray:
        """Return classes as columns of 0, 1 or NaN. A class that is not known sets no column.

        A yes/no label's one column cannot tell that from "no", so there it must be `lenient`, and
        the caller must look at `codes`. With `partial`, a DataFrame may name only some targets,
        and every class must be known.
        """
        strict = np.full(len(self.names), partial) | (self.layout.is_label & (not lenient))
        sets = self.layout.indicators(self.codes(Y, argument, partial, strict))
        return np.where(sets == UNKNOWN, np.float32("nan"), sets)

    def codes(
        self,
        Y: TableLike,
        argument: str = "Y",
        partial: bool = False,
        strict: np.ndarray | None = None,
    ) -> np.ndarray:
        """Return each cell's code, or NO_CLASS. That is an error in the `strict` targets."""
        table, names = _table(Y, argument)
        places: Sequence[int] = range(len(names))
        if names != default_names(len(names)) and self.names != default_names(len(self.names)):
            places = columns_of(names, self.names, argument)
        if len(places) != len(self.names) and (not partial or isinstance(places, range)):
            raise InputError(f"{argument} must have {len(self.names)} targets, not {len(names)}.")
        codes = np.full((len(table), len(self.names)), UNKNOWN, np.int32)
        for at, target in enumerate(places):
            cells, values = _factorized(table.iloc[:, at], self.names[target])
            own = _codes_of(values, self.classes[target])
            if NO_CLASS in own and strict is not None and strict[target]:
                raise InputError(
                    f"{argument} has {shown(values[own.index(NO_CLASS)])} for the target "
                    f"{shown(self.names[target])}, which has no such class."
                )
            codes[:, target] = np.array([*own, UNKNOWN])[cells]
        return codes

    def named_columns(self, Y: TableLike) -> pd.DataFrame:
        return pd.DataFrame(self.columns(Y), columns=self.column_names)


def _codes_of(values: Sequence[Class | None], classes: Sequence[Class]) -> list[int]:
    """A file gives every class as text, and Python may give numbers. So 2, "2" and "2.0" match."""
    exact = {one: code for code, one in enumerate(classes)}
    uses = Counter(map(_meaning, classes))
    alike = {_meaning(one): code for one, code in exact.items() if uses[_meaning(one)] == 1}
    return [
        UNKNOWN if one is None else exact.get(one, alike.get(_meaning(one), NO_CLASS))
        for one in values
    ]


def _meaning(one: Class) -> Class | Decimal:
    if isinstance(one, bool) or str(one).lower() in ("true", "false"):
        return str(one).lower()
    with suppress(InvalidOperation):
        if (number := Decimal(str(one))).is_finite():
            return number
    return one


def _table(Y: TableLike, argument: str) -> tuple[pd.DataFrame, list[str]]:
    if Y is None:
        raise InputError(_NO_Y)
    Y = Y.toarray() if is_sparse(Y) else as_pandas(Y)
    if isinstance(Y, pd.Series):
        Y = Y.to_frame(0 if Y.name is None else Y.name)
    if not isinstance(Y, pd.DataFrame):
        # A plain list may mix strings and numbers, which NumPy would turn all into strings.
        Y = np.asarray(Y, object if isinstance(Y, list | tuple) else None)
        Y = pd.DataFrame(Y) if Y.ndim in (1, 2) else Y
    if Y.ndim != 2 or not Y.size:
        raise InputError(f"{argument} must have shape (rows, targets), not {Y.shape}.")
    return Y, column_names(Y, Y.shape[1], argument)


def _factorized(column: pd.Series, name: str) -> tuple[np.ndarray, list[Any]]:
    """Return each cell's place among the distinct values, of which a blank one is None."""
    try:
        cells, distinct = pd.factorize(column)
    except (TypeError, NotImplementedError):
        raise InputError(f"The target {shown(name)} holds lists. A cell is one class.") from None
    values: list[Any] = [one.item() if isinstance(one, np.generic) else one for one in distinct]
    for at, one in enumerate(values):
        if not isinstance(one, str | int | float) or one in (np.inf, -np.inf):
            raise InputError(
                f"The target {shown(name)} holds {one!r}. Classes are strings or finite numbers."
            )
        if isinstance(one, str):
            values[at] = one if one.strip() else None
        elif isinstance(one, float) and one.is_integer() and abs(one) < 2**53:
            values[at] = int(one)
    return cells, values


def _classes(column: pd.Series, name: str) -> list[Any]:
    cells, values = _factorized(column, name)
    classes = sorted(set(values) - {None}, key=lambda one: (isinstance(one, str), one))
    n_known = np.array([*(one is not None for one in values), False])[cells].sum()
    if not classes:
        raise InputError(f"The target {shown(name)} is blank in every row.")
    if len(classes) > max(_ALWAYS_CLASSES, n_known / 2):
        raise InputError(
            f"The target {shown(name)} has {len(classes):,} different values in {n_known:,} rows, "
            "so it is an id or a continuous measurement, not a set of classes."
        )
    if len(classes) > MAX_CLASSES:
        raise InputError(
            f"The target {shown(name)} has {len(classes):,} classes; the limit is {MAX_CLASSES:,}."
        )
    if set(classes) <= {0, 1}:
        return [False, True] if isinstance(classes[0], bool) else [0, 1]
    return classes
