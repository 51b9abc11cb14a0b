"""Checking promises against fresh labels, with 95% intervals for a share of rows."""

from typing import NamedTuple

import numpy as np
from scipy.special import bdtr, betaincinv

from labelchain._calibration.thresholds import RISK, coverage_rank

# 95% intervals for a share of rows.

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


# Checking a deployed model's promises against fresh labels.


class Audit(NamedTuple):
    """A share that was promised, and the one that was found, with its 95% interval.

    `found` is None if the promise is about no row. It is `broken` if chance would leave a kept
    promise this far short in under 5% of files.
    """

    promised: float
    n_rows: int
    found: float | None = None
    interval: tuple[float, float] | None = None
    broken: bool = False

    @classmethod
    def of(
        cls, promised: float, kept: np.ndarray, units: np.ndarray, n_calibrated: int | None = None
    ) -> "Audit":
        """A coverage also has the luck of its `n_calibrated` rows, which a precision allows for."""
        if not len(kept):
            return cls(promised, 0)
        # Copies are less evidence than their number, so take Kish's effective size.
        sizes = np.bincount(units).astype(float)
        n_rows = round(sizes.sum() ** 2 / (sizes @ sizes))
        n_kept = round(n_rows * (found := float(kept.mean())))
        shares = np.array([promised])
        if n_calibrated and (rank := coverage_rank(n_calibrated, promised)) <= n_calibrated:
            shares = betaincinv(rank, n_calibrated + 1 - rank, (np.arange(200) + 0.5) / 200)
        is_broken = bool(bdtr(n_kept, n_rows, shares).mean() < RISK)
        return cls(promised, len(kept), found, exact_interval(n_kept, n_rows), is_broken)
