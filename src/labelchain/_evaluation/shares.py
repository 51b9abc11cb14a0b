"""95% intervals for a share of rows."""

import numpy as np
from scipy.special import betaincinv

ENDS = (0.025, 0.975)


def exact_interval(n_kept: float, n_rows: float) -> tuple[float, float]:
    """Return the interval of Clopper and Pearson (1934) for a share."""
    low = betaincinv(n_kept, n_rows - n_kept + 1, ENDS[0]) if n_kept else 0
    high = betaincinv(n_kept + 1, n_rows - n_kept, ENDS[1]) if n_kept < n_rows else 1
    return float(low), float(high)


def share_interval(kept: np.ndarray, units: np.ndarray) -> tuple[float, float]:
    """Rows of a unit count for less, the more alike they fare (Korn and Graubard, 1998)."""
    mean, n_units = float(kept.mean()), len(np.unique(units))
    n_rows = float(n_units)
    if 1 < n_units < len(kept) and 0 < mean < 1:
        variance = np.square(np.bincount(units, kept - mean) / len(kept)).sum()
        variance *= n_units / (n_units - 1)
        n_rows = mean * (1 - mean) / max(variance, mean * (1 - mean) / len(kept))
    return exact_interval(mean * n_rows, n_rows)
