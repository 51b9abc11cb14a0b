"""Any X, split into its numbers, its text and the rest, whatever model reads it."""

from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
from sklearn.compose import ColumnTransformer

from labelchain._base.errors import InputError
from labelchain._base.state import damaged, stored_as
from labelchain._base.types import Matrix, Records, Table, TableLike, is_sparse
from labelchain._features.coercion import as_rows, is_ready
from labelchain._features.table import column_kind, plain_numbers
from labelchain._features.views import as_raw_table, joined_texts, record_texts, table_numbers
from labelchain._likeness.codes import mixed

# A block this small stays in the processor's cache.
_BLOCK_CELLS = 2**16


class Cells(NamedTuple):
    """`numbers` may have no columns. `texts` has each row's text columns as one, if it has any."""

    numbers: Matrix
    texts: list[str] | None
    others: pd.DataFrame | None = None
    are_scores: bool = False

    @property
    def is_only_text(self) -> bool:
        return not self.numbers.shape[1] and self.others is None

    def codes(self) -> np.ndarray:
        """Hash each row. Saved models rely on these values."""
        codes = _number_codes(self.numbers)
        for column in self.strings():
            codes = mixed(codes) + pd.util.hash_array(column)
        return mixed(codes)

    def strings(self) -> list[np.ndarray]:
        """Return the text and each other column, as strings."""
        others = () if self.others is None else (cells for _, cells in self.others.items())
        columns = [cells.astype(object).where(cells.notna(), "").tolist() for cells in others]
        return [
            np.array([str(cell).encode("utf-8", "replace") for cell in cells], object)
            for cells in columns + ([] if self.texts is None else [self.texts])
        ]


@stored_as("roles")
@dataclass(frozen=True)
class Roles:
    """The places of each kind of column among a table's `names`. With none, X is all numbers."""

    names: list[str] | None = None
    numeric: list[int] | None = None
    text: list[int] | None = None
    other: list[int] | None = None
    # Another model's scores share one scale, and may be equal for rows that are not alike.
    are_scores: bool = False

    def __post_init__(self) -> None:
        if not all(0 <= place < len(self.names or ()) for place in self._places):
            raise damaged("names")

    @classmethod
    def of(cls, X: Table, first_step: object, *, are_scores: bool = False) -> "Roles":
        """A column that the transformer drops, such as an id, must not tell rows apart."""
        if not isinstance(X := _as_table(X), pd.DataFrame):
            return cls(are_scores=are_scores)
        places: dict[str, list[int]] = {"numeric": [], "text": [], "other": []}
        dtypes = X.dtypes.tolist()
        for place in _used_places(X, first_step):
            kind = "numeric" if dtypes[place].kind in "biuf" else "other"
            with suppress(InputError):
                kind = kind if kind == "numeric" else column_kind(X, place)
            places.get(kind, places["other"]).append(place)
        # Anything but numbers is left for the learner of scores to refuse, in its own words.
        if are_scores and not (places["text"] or places["other"]):
            return cls(are_scores=True)
        return cls(list(map(str, X.columns)), places["numeric"], places["text"], places["other"])

    @property
    def _places(self) -> list[int]:
        return [*(self.numeric or ()), *(self.text or ()), *(self.other or ())]

    def split(self, X: TableLike) -> Cells:
        """Find columns by name or, where X has other names or none, by their place."""
        table, names = _as_table(X), self.names
        if names is None:
            is_frame = isinstance(table, pd.DataFrame)
            numbers = table_numbers(table, slice(None)) if is_frame else table
            if self.are_scores and is_sparse(numbers):
                numbers = numbers.toarray()
            return Cells(numbers, None, None, self.are_scores)
        frame = pd.DataFrame(table.toarray() if is_sparse(table) else table)
        found = {str(name): place for place, name in enumerate(frame.columns)}
        by_name = len(found) == frame.shape[1] and all(names[at] in found for at in self._places)
        numeric, text, other = (
            [found[names[at]] if by_name else at for at in places or ()]
            for places in (self.numeric, self.text, self.other)
        )
        return Cells(
            table_numbers(frame, numeric),
            joined_texts(frame, [str(frame.columns[at]) for at in text]) if text else None,
            frame.iloc[:, other] if other else None,
        )

    def from_records(self, records: Records) -> Cells | None:
        """Return the numbers and texts of plain records, or None if a number needs converting."""
        if (names := self.names) is None:
            return None
        if (numbers := plain_numbers(records, [names[at] for at in self.numeric or ()])) is None:
            return None
        texts = record_texts(records, [names[at] for at in self.text]) if self.text else None
        return Cells(np.array(numbers, float), texts)


def _as_table(X: TableLike) -> Table:
    """Return a matrix of numbers, or else a DataFrame."""
    if is_ready(X):
        return X
    X = as_rows(X)
    if is_sparse(X) or (isinstance(X, np.ndarray) and X.ndim == 2 and X.dtype.kind in "biuf"):
        return X
    is_text = X.ndim == 1 and pd.api.types.infer_dtype(X, skipna=True) in ("string", "empty")
    return as_raw_table(X) if is_text or isinstance(X, pd.DataFrame) else pd.DataFrame(X)


def _used_places(X: pd.DataFrame, first_step: object) -> list[int]:
    if not isinstance(first_step, ColumnTransformer):
        return list(range(X.shape[1]))
    places, used, dropped = pd.Series(range(X.shape[1]), X.columns), set[int](), set[int]()
    for _, step, chosen in first_step.transformers:
        columns = chosen(X) if callable(chosen) else chosen
        # scikit-learn explains a wrong choice of columns, when the transformer is fitted.
        with suppress(LookupError, TypeError):
            ends = (
                [columns.start, columns.stop] if isinstance(columns, slice) else np.ravel(columns)
            )
            is_named = any(isinstance(end, str) for end in ends)
            found = np.ravel((places.loc if is_named else places.iloc)[columns]).tolist()
            (dropped if step == "drop" else used).update(found)
    return sorted(used if first_step.remainder == "drop" else used | {*places} - dropped)


def _number_codes(X: Matrix) -> np.ndarray:
    """Sum each cell's bits times its column's factor. A 0 adds nothing, so sparse X agrees."""
    if is_sparse(X):
        totals = np.cumsum(_bits(X.data) * _factors(X.indices), dtype=np.uint64)
        return np.diff(np.append(np.uint64(0), totals)[X.indptr])
    factors, step = _factors(np.arange(X.shape[1])), _BLOCK_CELLS // (X.shape[1] + 1) + 1
    return np.concatenate([_bits(X[at : at + step]) @ factors for at in range(0, len(X), step)])


def _factors(columns: np.ndarray) -> np.ndarray:
    return mixed(columns.astype(np.uint64) + np.uint64(1)) | np.uint64(1)


def _bits(values: np.ndarray) -> np.ndarray:
    # Adding 0 makes -0 plain, and every NaN becomes the same one.
    values = np.add(values, 0, dtype=np.float64)
    values[np.isnan(values)] = np.nan
    bits = values.view(np.uint64)
    return bits ^ bits >> np.uint64(32)
