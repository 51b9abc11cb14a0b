"""Checking promises against fresh labels, with 95% intervals for a share of rows."""

from typing import NamedTuple

import numpy as np
from scipy.special import bdtr, betaincinv

from labelchain._calibration import promises
from labelchain._calibration.floors import floors_by_column
from labelchain._calibration.memory import units_of
from labelchain._calibration.thresholds import RISK, coverage_rank
from labelchain._model.fitted import FittedChain
from labelchain._model.parameters import Settings
from labelchain._model.query import Query
from labelchain._util.arrays import Table
from labelchain._util.errors import InputError

ENDS = (0.025, 0.975)


class Promised(NamedTuple):
    """The values of `--accept` and `--cover`."""

    precision: float | None = None
    coverage: float | None = None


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
        found = float(kept.mean())
        n_kept = round(n_rows * found)
        shares = np.array([promised])
        if n_calibrated and (rank := coverage_rank(n_calibrated, promised)) <= n_calibrated:
            shares = betaincinv(rank, n_calibrated + 1 - rank, (np.arange(200) + 0.5) / 200)
        is_broken = bool(bdtr(n_kept, n_rows, shares).mean() < RISK)
        return cls(promised, len(kept), found, _exact_interval(n_kept, n_rows), is_broken)


def audit_promises(
    promised: Promised,
    fitted: FittedChain,
    settings: Settings,
    X: Table,
    truth: np.ndarray,
    is_new: np.ndarray,
) -> dict[str, Audit]:
    """Judge the promises as calibration does: on fully labelled rows, with a new tag as a miss."""
    if not len(truth):
        raise InputError("--accept and --cover are checked on fully labelled rows. There are none.")
    query, units = Query.of(fitted, settings, X), _units(fitted, X)
    audits = {}
    if promised.precision is not None:
        found = query.answer()
        taken = promises.accepted_rows(query, X, found, promised.precision)
        right = (found.labels == truth).all(axis=1) & ~is_new
        audits["accept"] = Audit.of(promised.precision, right[taken], units[taken])
    if promised.coverage is not None:
        lowest = promises.lowest_covered(fitted, settings, promised.coverage)
        lists = promises.covering_sets(query, lowest, promises.MAX_SETS)[0]
        held = [(sets == row).all(axis=1).any() for sets, row in zip(lists, truth, strict=True)]
        n_calibrated = len(promises.calibration_of(fitted).truth_scores)
        audits["cover"] = Audit.of(promised.coverage, np.array(held) & ~is_new, units, n_calibrated)
    return audits


def audit_floors(
    fitted: FittedChain,
    settings: Settings,
    X: Table,
    truth: np.ndarray,
    labels: np.ndarray,
    groups: np.ndarray | None,
) -> dict[tuple[str, str], Audit]:
    """Judge a recall on the rows that have the label, and a precision on those that get it."""
    if not settings.floors:
        return {}
    stated = floors_by_column(settings.floors, fitted.label_names)
    units = _units(fitted, X, groups)
    audits = {}
    for column, is_precision in np.argwhere(stated):
        true, given = truth[:, column], labels[:, column]
        rows = (given == 1) & ~np.isnan(true) if is_precision else true == 1
        audit = Audit.of(float(stated[column, is_precision]), (true == given)[rows], units[rows])
        audits["precision" if is_precision else "recall", fitted.label_names[column]] = audit
    return audits


def _units(fitted: FittedChain, X: Table, groups: np.ndarray | None = None) -> np.ndarray:
    return units_of(X, groups, fitted.findings.memory.roles if fitted.findings.memory else None)


def _exact_interval(n_kept: float, n_rows: float) -> tuple[float, float]:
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
    return _exact_interval(mean * n_rows, n_rows)
