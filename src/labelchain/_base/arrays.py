"""Checking the arrays that links are given, and taking their rows."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.utils import check_array

from labelchain._base.errors import InputError
from labelchain._base.types import Table

_BLOCK_CELLS = 2_000_000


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
