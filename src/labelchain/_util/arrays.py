"""Checking, converting and slicing the arrays and tables that users hand in."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import PurePath
from typing import Any, Protocol, TypeAlias, TypeGuard

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.utils import check_array

from labelchain._util.errors import InputError, NonFiniteLogits

_BLOCK_CELLS = 2_000_000
_FLOATS = (np.dtype(np.float64), np.dtype(np.float32))
_FILL_IT = "Fill it in, for example with transformer=SimpleImputer()."
# How far out a cell must lie to be an outlier, in typical distances from its column's median.
_FAR, _WILD = 100.0, 1000.0
_SAMPLED_ROWS = 501


class ConvertsToPandas(Protocol):
    """A Polars or Arrow table."""

    def to_pandas(self) -> pd.DataFrame: ...


Sparse: TypeAlias = sparse.csr_array | sparse.csr_matrix
# Numbers, (rows, columns).
Matrix: TypeAlias = np.ndarray | Sparse
# Checked rows of X, which `take_rows` can slice. One dimension means texts.
Table: TypeAlias = Matrix | pd.DataFrame | pd.Series
# X, Y or `given` before any check.
TableLike: TypeAlias = Table | ArrayLike | ConvertsToPandas | Sequence[object]
# Rows as a service receives them: for each, its cells by column name.
Records: TypeAlias = Sequence[Mapping[str, object]]
RandomState: TypeAlias = int | np.random.RandomState | None
# What a part writes to the model file. As it loads, any value may be anything.
State: TypeAlias = dict[str, Any]


def is_sparse(X: object) -> TypeGuard[Sparse]:
    """SciPy's test, in a form that mypy follows."""
    return sparse.issparse(X)


def is_picture(cell: object) -> bool:
    """Tell whether a cell is a path, a file's bytes or a PIL image."""
    return isinstance(cell, PurePath | bytes) or hasattr(cell, "getexif")


def holds_pictures(cells: Iterable[object]) -> bool:
    filled = (c for c in cells if not (c is None or c is pd.NA or isinstance(c, float)))
    return is_picture(next(filled, None))


def check_sample_weight(sample_weight: ArrayLike | None, n_rows: int) -> np.ndarray:
    """Return one finite, non-negative weight a row."""
    if sample_weight is None:
        return np.ones(n_rows)
    if np.isscalar(sample_weight):
        sample_weight = np.full(n_rows, sample_weight)
    weight = check_array(sample_weight, ensure_2d=False, dtype=float, input_name="sample_weight")
    if weight.shape != (n_rows,):
        raise InputError(f"sample_weight must have shape ({n_rows},), not {weight.shape}.")
    if (weight < 0).any() or not weight.any():
        raise InputError("sample_weight must have no negative weight, and not all weights zero.")
    return weight


def check_groups(groups: ArrayLike, n_rows: int) -> np.ndarray:
    groups = np.asarray(groups)
    if groups.shape != (n_rows,):
        raise InputError(f"groups must have shape ({n_rows},), not {groups.shape}.")
    return groups


def check_sparse_structure(X: Any) -> None:
    """Refuse a CSR matrix whose indices point outside it: SciPy does not check by itself."""
    if sparse.issparse(X):
        try:
            sparse.csr_array((X.data, X.indices, X.indptr), X.shape).check_format(full_check=True)
        except ValueError as fault:
            raise InputError(f"X is a malformed sparse matrix: {fault}.") from None


def take_rows(X: Table, rows: np.ndarray | slice) -> Table:
    """Index the rows of an array, a CSR matrix or a DataFrame."""
    return X.iloc[rows].reset_index(drop=True) if hasattr(X, "iloc") else X[rows]


def row_blocks(n_rows: int, n_columns: int) -> list[slice]:
    """Cut a table into blocks, so that no step on it makes copies of the whole."""
    size = max(_BLOCK_CELLS // n_columns, 1)
    return [slice(start, start + size) for start in range(0, n_rows, size)]


def is_ready(X: object) -> TypeGuard[Matrix]:
    """Tell whether linear links can take X as it is. scikit-learn's checks outlast a search."""
    if type(X) is np.ndarray or (is_sparse(X) and X.format == "csr"):
        return X.ndim == 2 and X.dtype in _FLOATS and X.shape[0] > 0 and X.shape[1] > 0
    return False


def as_pandas(table: TableLike) -> TableLike:
    """Convert a Polars or Arrow table, keeping its names and types."""
    if type(table) is np.ndarray:
        return table
    if not isinstance(table, pd.DataFrame):
        if isinstance(table, Mapping):
            refuse_dicts(table)
        return table.to_pandas() if hasattr(table, "to_pandas") else table
    if not any(map(_needs_numpy, set(table.dtypes))):
        return table
    table = table.copy(deep=False)
    for at, dtype in enumerate(table.dtypes):
        if _needs_numpy(dtype):
            cells = pa.array(table.iloc[:, at])
            if pa.types.is_boolean(cells.type) and cells.null_count:
                cells = cells.cast(pa.float64())
            table.isetitem(at, cells.to_pandas().array)
    return table


def refuse_dicts(X: object) -> None:
    """Refuse a dict, or a list of them, before NumPy fails to make numbers of it."""
    is_list, first = False, X
    if isinstance(X, list | tuple) or (isinstance(X, np.ndarray) and X.ndim == 1):
        is_list, first = True, next(iter(X), None)
    if isinstance(first, Mapping) and not is_sparse(first):
        raise InputError(
            f"Expected a table, and found {'a list of dicts' if is_list else 'a dict'}. Pass "
            f"pd.DataFrame({'rows' if is_list else '[row]'}), or use answer or predict_tags, "
            "which take dicts."
        )


def _needs_numpy(dtype: object) -> bool:
    """pandas and scikit-learn do not see Arrow's booleans and dictionaries for what they are."""
    arrow = getattr(dtype, "pyarrow_dtype", None)
    return arrow is not None and (pa.types.is_boolean(arrow) or pa.types.is_dictionary(arrow))


def as_numbers(X: TableLike) -> Matrix:
    """Return X as a float array or CSR matrix. NaN is let through, for the links to notice."""
    if is_ready(X):
        return X
    if isinstance(X, pd.DataFrame):
        kinds = set(X.dtypes)
        if X.size and all(isinstance(kind, np.dtype) and kind.kind in "biuf" for kind in kinds):
            return X.to_numpy(np.float32 if kinds == {_FLOATS[1]} else np.float64)
        for name, kind in X.dtypes.items():
            if not pd.api.types.is_numeric_dtype(X[name].infer_objects() if kind == "O" else kind):
                raise InputError(
                    f"Column {name!r} of X holds {kind} values, and logistic links need numbers. "
                    "Pass transformer=TableFeatures(), or a learner that accepts such columns."
                )
    refuse_dicts(X)
    return check_array(X, accept_sparse="csr", dtype=_FLOATS, ensure_all_finite=False)


def as_table(X: TableLike) -> Table:
    """Return X as an array, CSR matrix or DataFrame, with its types untouched."""
    if isinstance(X, pd.DataFrame) and X.size:
        return X
    refuse_dicts(X)
    X = check_array(X, accept_sparse="csr", dtype=None, ensure_all_finite=False)
    check_sparse_structure(X)
    return X


def as_rows(X: TableLike) -> Table:
    """Return a transformer's input, which may be a list of texts, in a form that can be sliced."""
    X = as_pandas(X)
    if isinstance(X, str):
        raise InputError("X is one string. Pass a list of texts, even for one row.")
    if isinstance(X, pd.DataFrame | pd.Series) and len(X):
        return X
    if (
        isinstance(X, list | tuple)
        and len(X)
        and (isinstance(X[0], str | dict) or is_picture(X[0]))
    ):
        return np.fromiter(X, object, len(X))
    return check_array(X, accept_sparse="csr", dtype=None, ensure_all_finite=False, ensure_2d=False)


def check_transformed(features: Table, n_rows: int) -> Table:
    """Return a transformer's output, which must have a row for each row of its input."""
    if features.shape[0] != n_rows:
        raise InputError(
            f"The transformer turned {n_rows:,} rows into {features.shape[0]:,}. "
            "A text vectorizer takes a Series or a list, not a DataFrame."
        )
    return features


def refuse_non_finite(X: Table, names: np.ndarray | None = None) -> None:
    """Raise an error that names the first column of X with NaN or infinity, if there is one."""
    if fault := _first_non_finite(X, names):
        raise InputError(f"{fault}, which this learner does not accept. {_FILL_IT}")


@contextmanager
def naming_bad_columns(X: Table, names: np.ndarray | None) -> Iterator[None]:
    """If a learner fails on an X with NaN, name the column. Tags cannot say if a pipeline minds."""
    try:
        yield
    except NonFiniteLogits:
        refuse_non_finite(X, names)
        raise
    except ValueError as error:
        # Our own errors, and those about a parameter, are subclasses and name their cause.
        if type(error) is ValueError and (fault := _first_non_finite(X, names)):
            raise InputError(
                f"{fault}, which this learner may not accept. {_FILL_IT} It failed with: {error}"
            ) from error
        raise


def _first_non_finite(X: Table, names: np.ndarray | None) -> str | None:
    if isinstance(X, pd.DataFrame):
        names = X.columns
        columns = np.flatnonzero((X.isna() | X.isin([np.inf, -np.inf])).any())
    elif is_sparse(X):
        columns = X.indices[~np.isfinite(X.data)]
    elif isinstance(X, np.ndarray):
        faulty = ~np.isfinite(X) if X.dtype.kind == "f" else pd.isna(X)
        columns = np.flatnonzero(faulty.reshape(len(X), -1).any(axis=0))
    else:
        return None
    if not len(columns):
        return None
    name = columns.min() if names is None else repr(names[columns.min()])
    return f"Column {name} of X contains NaN or infinity"


def outlying_cells(
    X: np.ndarray, *, floor: float = 0.0, far: float = _FAR
) -> dict[int, np.ndarray]:
    """Find cells far outside the rest of their column, such as a 999999 for "missing".

    Returns their rows, by column. The typical distance is at least `floor`. It leaves out cells at
    the median, so a rare 1 among zeros is no outlier.
    """
    if not X.size:
        return {}
    sample = np.sort(X[:: -(-len(X) // _SAMPLED_ROWS)], axis=0).astype(np.float64)
    columns = np.arange(X.shape[1])
    median = sample[np.count_nonzero(~np.isnan(sample), axis=0) // 2 % len(sample), columns]
    distances = np.abs(sample - median)
    distances[distances == 0] = np.nan
    distances.sort(axis=0)
    counts = np.count_nonzero(~np.isnan(distances), axis=0)
    limit = far * np.maximum(distances[np.maximum(counts - 1, 0) // 2, columns], floor)
    reach = np.maximum(np.fmax.reduce(X) - median, median - np.fmin.reduce(X))
    return {
        int(column): np.flatnonzero(np.abs(X[:, column] - median[column]) > limit[column])
        for column in np.flatnonzero(reach > limit)
    }


def without_wild_cells(X: np.ndarray) -> np.ndarray:
    """Blank the rare cells, such as a 999999, that would squash the rest of their column to 0."""
    wild = outlying_cells(X, far=_WILD)
    wild = {column: rows for column, rows in wild.items() if len(rows) <= max(1, len(X) // 50)}
    X = X.copy() if wild else X
    for column, rows in wild.items():
        X[rows, column] = np.nan
    return X
