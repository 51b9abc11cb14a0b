"""Names for the kinds of value that users hand in, and that the layers hand on."""

from collections.abc import Mapping, Sequence
from typing import Any, Protocol, TypeAlias, TypeGuard

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import sparse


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
