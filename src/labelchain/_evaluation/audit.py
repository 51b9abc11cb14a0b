"""Checking a deployed model's promises against fresh labels."""

from typing import NamedTuple

import numpy as np
from scipy.special import bdtr, betaincinv

from labelchain._decisions.promises import RISK, coverage_rank
from labelchain._evaluation.shares import exact_interval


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
