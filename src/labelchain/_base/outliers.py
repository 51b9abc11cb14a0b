"""Finding cells that lie far outside the rest of their column, such as a 999999 for "missing"."""

import numpy as np

# In typical distances from the column's median.
FAR, _WILD = 100.0, 1000.0
_SAMPLED_ROWS = 501


def outlying_cells(X: np.ndarray, *, floor: float = 0.0, far: float = FAR) -> dict[int, np.ndarray]:
    """Map each column that has such cells to their rows. A distance under `floor` counts as that.

    The typical distance leaves out cells at the median, so a rare 1 among zeros is no outlier.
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
