"""Raw X as the matrices that a stack's scorers read."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import pandas as pd
from scipy import sparse

from labelchain._features.embedding import Embedding
from labelchain._features.table import TableFeatures, fit_table, plain_numbers, record_features
from labelchain._features.text import OPEN_BELOW_ROWS, CharacterGrams, from_entries, unit_entries
from labelchain._files.columns.features import TEXT_COLUMNS
from labelchain._util.arrays import (
    Matrix,
    Records,
    Sparse,
    Table,
    TableLike,
    as_numbers,
    as_rows,
    holds_pictures,
    is_ready,
    is_sparse,
    without_wild_cells,
)
from labelchain._util.errors import InputError
from labelchain._util.stored import check_shapes, damaged, stored_as

# Wide data with fewer nonzero cells than this is read as counts of words.
_MOSTLY_ZERO, _FEWEST_COUNT_COLUMNS = 0.15, 50
# A count is often 1, and an indicator always is. A column of amounts is seldom at its smallest.
_SELDOM, _FEWEST_AMOUNTS = 1 / 3, 10
# In standard deviations: past here, numbers grow only as their logarithm.
_STRAIGHT_UP_TO = 3.0
_SAMPLED_ROWS = 10_000
_LARGEST = np.float64(1e100)
# Trees and the solver work in single precision.
_MOST_SCALED = 1e6


class View(Protocol):
    """One way to read X. It has a path for whole columns, and a quicker one for a few records."""

    # What it knows of columns that are not numbers. If it has this, it finds columns by name.
    @property
    def table(self) -> TableFeatures | None:
        return None

    def transform(self, X: Table, n_threads: int = 1) -> Matrix:
        """Return what a scorer reads, with a row for each row of X."""

    def from_records(self, records: Records, names: Sequence[str]) -> Matrix | None:
        """Do as `transform`, or return None unless each cell is plain. `names` are X's columns."""
        numbers = plain_numbers(records, names)
        return None if numbers is None else self.transform(np.array(numbers, float))


@dataclass(frozen=True)
class Viewed:
    """Rows that have been read already: a matrix for each of a stack's views."""

    matrices: list[Matrix]

    @property
    def shape(self) -> tuple[int, ...]:
        return self.matrices[0].shape

    def __getitem__(self, rows: np.ndarray | slice) -> "Viewed":
        return Viewed([matrix[rows] for matrix in self.matrices])

    @classmethod
    def of(cls, views: Sequence[View], records: Records, names: Sequence[str]) -> "Viewed | None":
        """Read plain records. The first view reads every column, so it alone can refuse them."""
        if (first := views[0].from_records(records, names)) is None:
            return None
        return cls([first, *(view.from_records(records, names) for view in views[1:])])


@stored_as("scaled_numbers")
@dataclass(frozen=True, eq=False)
class ScaledNumbers(View):
    """Standardised columns with their tails drawn in, then a flag for each column in `gaps`."""

    centre: np.ndarray
    scale: np.ndarray
    gaps: np.ndarray

    def __post_init__(self) -> None:
        centre, scale, gaps = self.centre, self.scale, self.gaps
        if centre.shape != scale.shape or not (np.isfinite(centre) & (scale > 0)).all():
            raise damaged("scale")
        if gaps.dtype != np.int64 or not ((gaps >= 0) & (gaps < len(scale))).all():
            raise damaged("gaps")

    @classmethod
    def fit(cls, X: Table) -> "ScaledNumbers":
        X = _dense(X)
        sample = without_wild_cells(X[:: -(-len(X) // _SAMPLED_ROWS)].astype(np.float64))
        sample.sort(axis=0)
        counts, columns = np.count_nonzero(~np.isnan(sample), axis=0), np.arange(X.shape[1])
        last = np.maximum(counts - 1, 0)
        low, high = (sample[places, columns] for places in (counts // 100, last - counts // 100))
        # The outer percents do not set the scale, unless nothing else varies.
        sample = np.where(low < high, np.clip(sample, low, high), sample)
        centre = np.nansum(sample, axis=0) / np.maximum(counts, 1)
        spread = np.sqrt(np.nansum(np.square(sample - centre), axis=0) / np.maximum(counts, 1))
        scale = np.where(spread > 1e-12 * np.abs(centre), spread, 1)
        return cls(centre, scale, np.flatnonzero(np.isnan(X).any(axis=0)).astype(np.int64))

    def transform(self, X: Table, n_threads: int = 1) -> np.ndarray:
        X = _dense(X)
        if X.shape[1] != len(self.centre):
            raise InputError(
                f"The model needs {len(self.centre)} numeric columns, not {X.shape[1]}."
            )
        scaled = (X - self.centre) / self.scale
        outside = ~(np.abs(scaled) <= _STRAIGHT_UP_TO)
        if outside.any():
            tails = scaled[outside]
            sizes = _STRAIGHT_UP_TO + np.log(np.abs(tails) - _STRAIGHT_UP_TO + 1)
            drawn_in = np.copysign(sizes, tails)
            scaled[outside] = np.where(np.isnan(tails), 0, np.clip(drawn_in, -30, 30))
        return np.hstack([scaled, np.isnan(X[:, self.gaps])]) if len(self.gaps) else scaled


@stored_as("weighted_counts")
@dataclass(frozen=True, eq=False)
class WeightedCounts(View):
    """TF-IDF of the `used` columns of a sparse matrix, each in the `unit` of its usual value."""

    used: np.ndarray
    unit: np.ndarray
    idf: np.ndarray
    # What an entry in an unused column adds to a row's length.
    unknown: float = 0.0

    def __post_init__(self) -> None:
        shaped = self.used.ndim == 1 and self.used.shape == self.unit.shape == self.idf.shape
        if not (shaped and len(self.used) and ((self.unit > 0) & (np.abs(self.idf) < 100)).all()):
            raise damaged("idf")

    @classmethod
    def fit(cls, X: Table) -> "WeightedCounts":
        _, columns, values = _entries(X)
        used, places = np.unique(np.append(columns, 0), return_inverse=True)
        counts = np.bincount(places[:-1], minlength=len(used))
        log_sizes = np.bincount(places[:-1], np.log(np.abs(values)), len(used))
        unit = np.exp(log_sizes / np.maximum(counts, 1))
        idf = np.log((X.shape[0] + 1) / (counts + 1)) + 1
        # It counts as a usual value in a column that one row has.
        return cls(used, unit, idf, float(np.log(2) * (np.log((X.shape[0] + 1) / 2) + 1)))

    def transform(self, X: Table, n_threads: int = 1) -> sparse.csr_array:
        rows, columns, values = _entries(X)
        places = np.minimum(np.searchsorted(self.used, columns), len(self.used) - 1)
        known = self.used[places] == columns
        sizes = np.log1p(np.abs(values) / self.unit[places])
        values = np.copysign(sizes, values) * self.idf[places]
        entries = unit_entries(rows, places, np.where(known, values, self.unknown), known)
        return from_entries(*entries, shape=(X.shape[0], len(self.used)))


@stored_as("counts_and_amounts")
@dataclass(frozen=True, eq=False)
class CountsAndAmounts(View):
    """A mostly empty matrix as `counts`, and then its columns of amounts once more, only scaled.

    Weighing a row as a text hides the size of an age or a price that stands among dummy columns.
    A missing amount is its column's `usual` one.
    """

    counts: WeightedCounts
    columns: np.ndarray
    usual: np.ndarray
    scale: np.ndarray

    def __post_init__(self) -> None:
        check_shapes(self, usual=self.columns.shape, scale=self.columns.shape)
        if self.columns.dtype != np.int64 or self.columns.ndim != 1 or (self.scale <= 0).any():
            raise damaged("columns")

    @classmethod
    def fit(cls, X: Matrix) -> "CountsAndAmounts | WeightedCounts":
        """Where no column holds amounts, the counts are all that there is to read."""
        counts, (rows, columns, values) = WeightedCounts.fit(X), _entries(X)
        if _are_word_weights(rows, values):
            return counts
        by_column = pd.Series(values).groupby(columns)
        at_smallest = (by_column.transform("min") == values).groupby(columns).mean()
        is_amount = (at_smallest < _SELDOM) & (by_column.size() >= _FEWEST_AMOUNTS)
        if not is_amount.any():
            return counts
        low, middle, high = (by_column.quantile(q)[is_amount].to_numpy() for q in (0.1, 0.5, 0.9))
        filled = by_column.size()[is_amount].to_numpy() / X.shape[0]
        # Where most rows have 0, what tells rows apart is the distance from 0.
        is_full = (filled > 0.5) & (high > low)
        spread = np.where(is_full, (high - low) / 2, np.maximum(np.abs(low), np.abs(high)))
        # Together, a row's amounts weigh as much as one text.
        scale = spread * np.sqrt(max(filled.sum(), 1))
        places = is_amount.index[is_amount].to_numpy(np.int64)
        return cls(counts, places, np.where(is_full, middle, 0), scale)

    def transform(self, X: Table, n_threads: int = 1) -> sparse.csr_array:
        X = sparse.csr_array(_numbers(X))
        if not ((self.columns >= 0) & (self.columns < X.shape[1])).all():
            raise InputError(f"The model needs more than {X.shape[1]} numeric columns.")
        counts, amounts = self.counts.transform(X), X[:, self.columns].astype(np.float64)
        values = np.where(np.isnan(amounts.data), self.usual[amounts.indices], amounts.data)
        amounts.data = np.clip(values / self.scale[amounts.indices], -_MOST_SCALED, _MOST_SCALED)
        return sparse.hstack([counts, amounts], "csr")


def _are_word_weights(rows: np.ndarray, values: np.ndarray) -> bool:
    """Tell whether all cells are 0 or 1, or each row is scaled to length 1, as TF-IDF is."""
    squared_lengths = np.bincount(rows, np.square(values))[np.unique(rows)]
    return bool((values == 1).all() or np.allclose(squared_lengths, 1, atol=0.01))


@stored_as("table_view")
@dataclass(frozen=True, eq=False)
class TableView(View):
    """A table's `numeric` columns, by position, beside the categories and words of its others."""

    numeric: list[int]
    numbers: ScaledNumbers | None
    others: TableFeatures
    # The numeric columns' names, by which they are found if the model has them.
    names: list[str] | None = None

    @property
    def table(self) -> TableFeatures:
        return self.others

    def transform(self, X: Table, n_threads: int = 1) -> Matrix:
        places = self.numeric
        if self.names and isinstance(X, pd.DataFrame):
            places = _places(X, self.names, "feature")
        return self._joined(table_numbers(X, places), self.others.transform(X))

    def from_records(self, records: Records, names: Sequence[str]) -> Matrix | None:
        numbers = plain_numbers(records, [names[at] for at in self.numeric])
        if numbers is None or (others := record_features(self.others, records)) is None:
            return None
        return self._joined(np.array(numbers, float), others)

    def _joined(self, numbers: np.ndarray, others: Matrix) -> Matrix:
        if self.numbers is None:
            return others
        numbers = self.numbers.transform(numbers)
        if not is_sparse(others):
            return np.hstack([numbers, others])
        # Together the numbers weigh as much as one text.
        return _side_by_side(numbers / np.sqrt(numbers.shape[1]), others)


def _side_by_side(left: np.ndarray, right: Sparse) -> sparse.csr_array:
    """Do as `sparse.hstack`, whose conversions would take a fifth of one row's answer."""
    is_entry = left != 0
    counts = np.column_stack([is_entry.sum(axis=1), np.diff(right.indptr)])
    # Each row has its entries from the left, and then those from the right.
    is_left = np.tile([True, False], len(left)).repeat(counts.ravel())
    index = right.indptr.dtype if len(is_left) < 2**31 else np.int64
    values = np.empty(len(is_left), np.result_type(left, right.data))
    indices, starts = np.empty(len(is_left), index), np.zeros(len(left) + 1, index)
    values[is_left], values[~is_left] = left[is_entry], right.data
    indices[is_left] = np.broadcast_to(np.arange(left.shape[1]), left.shape)[is_entry]
    indices[~is_left] = right.indices + left.shape[1]
    starts[1:] = counts.sum(axis=1).cumsum()
    return sparse.csr_array((values, indices, starts), (len(left), left.shape[1] + right.shape[1]))


@stored_as("text_view")
@dataclass(frozen=True, eq=False)
class TextView(View):
    """The text columns of each row as one text. With no `encoder`, a scorer gets it as it is."""

    columns: list[str]
    encoder: CharacterGrams | Embedding | None

    def transform(self, X: Table, n_threads: int = 1) -> Matrix:
        return self._encoded(joined_texts(X, self.columns), n_threads)

    def from_records(self, records: Records, names: Sequence[str]) -> Matrix:
        return self._encoded([joined_cells(map(record.get, self.columns)) for record in records])

    def _encoded(self, texts: list[str], n_threads: int = 1) -> Matrix:
        return self.encoder.transform(texts, n_threads) if self.encoder else np.array(texts, object)


@stored_as("picture_view")
@dataclass(frozen=True, eq=False)
class PictureView(View):
    """The vectors of each row's pictures, side by side."""

    columns: list[str]
    encoder: Embedding

    def transform(self, X: Table, n_threads: int = 1) -> Matrix:
        places = _places(X, self.columns, "picture")
        columns = (pd.DataFrame(X).iloc[:, at].tolist() for at in places)
        return np.hstack([self.encoder.transform(cells, n_threads) for cells in columns])


def as_raw_table(X: TableLike) -> Table:
    """Return X as a DataFrame, or as numbers. A list of texts or pictures becomes one column."""
    if is_ready(X):
        return X
    X = as_rows(X)
    if isinstance(X, pd.DataFrame):
        if not X.size:
            raise InputError("X has no columns.")
        return X
    if X.ndim == 1 and pd.api.types.infer_dtype(X, skipna=True) in ("string", "empty"):
        texts = pd.DataFrame({0: pd.array(np.asarray(X, object), "string")})
        texts.attrs[TEXT_COLUMNS] = ["0"]
        return texts
    if X.ndim == 1 and holds_pictures(X):
        return pd.DataFrame({0: np.asarray(X, object)})
    return as_numbers(X)


def fit_main_view(X: Table) -> View:
    """Return the view of all the columns of an array, a CSR matrix or a DataFrame."""
    if isinstance(X, pd.DataFrame):
        numeric = [at for at, kind in enumerate(X.dtypes) if pd.api.types.is_numeric_dtype(kind)]
        numbers = table_numbers(X, numeric)
        if len(numeric) < X.shape[1]:
            rest = X.iloc[:, np.delete(np.arange(X.shape[1]), numeric)]
            others = fit_table(rest, open_vocabulary=len(X) < OPEN_BELOW_ROWS)
            scaled = ScaledNumbers.fit(numbers) if numeric else None
            return TableView(numeric, scaled, others, [str(X.columns[at]) for at in numeric])
        X = numbers
    X = as_numbers(X)
    n_filled = X.nnz if is_sparse(X) else np.count_nonzero(X)
    is_mostly_zero = n_filled < _MOSTLY_ZERO * X.shape[0] * X.shape[1]
    is_counts = is_mostly_zero and X.shape[1] >= _FEWEST_COUNT_COLUMNS
    return CountsAndAmounts.fit(X) if is_counts else ScaledNumbers.fit(X)


def columns_of_kind(view: View, kind: str) -> list[str]:
    kinds = view.table.kinds_ if view.table else {}
    return [name for name, own in kinds.items() if own == kind]


def joined_texts(X: pd.DataFrame, columns: list[str]) -> list[str]:
    cells = zip(*(X.iloc[:, at].tolist() for at in _places(X, columns, "text")), strict=True)
    return list(map(joined_cells, cells))


def _places(X: pd.DataFrame, names: list[str], kind: str) -> list[int]:
    found = {str(name): place for place, name in enumerate(getattr(X, "columns", ()))}
    if missing := [name for name in names if name not in found]:
        raise InputError(f"X lacks the {kind} column {missing[0]!r}.")
    return [found[name] for name in names]


def joined_cells(cells: Iterable[object]) -> str:
    return "\n".join(filter(None, map(_text, cells)))


def cell_texts(cells: Iterable[object]) -> list[str]:
    return [cell if type(cell) is str else _text(cell) for cell in cells]


def _text(cell: object) -> str:
    if isinstance(cell, list | tuple | np.ndarray):
        return " ".join(map(str, cell))
    return "" if not isinstance(cell, str) and pd.isna(cell) else str(cell)


def table_numbers(X: Table, places: list[int] | slice) -> np.ndarray:
    if not isinstance(X, pd.DataFrame):
        raise InputError("The model was fitted on a table or on texts, and X is neither.")
    try:
        return X.iloc[:, places].to_numpy(np.float64, na_value=np.nan)
    except (TypeError, ValueError, IndexError) as error:
        raise InputError(
            f"A column of X that training read as numbers does not hold numbers: {error}. Cells "
            "such as Yes or 12% are converted by read_dataset, answer and predict_tags."
        ) from None


def _numbers(X: Table) -> Matrix:
    if isinstance(X, pd.DataFrame) and all(map(pd.api.types.is_numeric_dtype, X.dtypes)):
        return X.to_numpy(np.float64, na_value=np.nan)
    return as_numbers(X)


def _dense(X: Table) -> np.ndarray:
    X = _numbers(X)
    X = X.toarray() if is_sparse(X) else X
    huge = np.abs(X) > _LARGEST
    if huge.any():
        raise _too_large(int(huge.any(axis=0).argmax()))
    return X


def _entries(X: Table) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the rows, columns and values of the cells that are neither 0 nor missing."""
    X = _numbers(X)
    X = X if is_sparse(X) else sparse.csr_array(X)
    if not X.has_canonical_format:
        X = X.copy()
        X.sum_duplicates()
    sizes = np.abs(X.data)
    huge = sizes > _LARGEST
    if huge.any():
        raise _too_large(int(X.indices[huge.argmax()]))
    rows = np.arange(X.shape[0]).repeat(np.diff(X.indptr))
    kept = sizes > 1e-100
    return rows[kept], X.indices[kept], X.data[kept].astype(np.float64)


def _too_large(column: int) -> InputError:
    return InputError(
        f"Numeric column {column} of X has an infinite value, or one beyond ±{_LARGEST:g}."
    )
