"""Names for the kinds of value that users hand in, and that the layers hand on."""

from collections.abc import Sequence
from typing import Any, Protocol, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import sparse


class ConvertsToPandas(Protocol):
    """A Polars or Arrow table."""

    def to_pandas(self) -> pd.DataFrame: ...


Sparse: TypeAlias = sparse.csr_array | sparse.csr_matrix
# Numbers, (rows, columns). `isinstance(X, np.ndarray)` tells mypy which kind.
Matrix: TypeAlias = np.ndarray | Sparse
# Checked rows of X, which `take_rows` can slice. One dimension means texts.
Table: TypeAlias = Matrix | pd.DataFrame | pd.Series
# X, Y or `given` before any check.
TableLike: TypeAlias = Table | ArrayLike | ConvertsToPandas | Sequence[object]
RandomState: TypeAlias = int | np.random.RandomState | None
# What a part writes to the model file. As it loads, any value may be anything.
State: TypeAlias = dict[str, Any]
