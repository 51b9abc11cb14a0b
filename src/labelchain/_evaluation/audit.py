"""Checking promises against fresh labels, with 95% intervals for a share of rows."""

import warnings
from typing import Literal, NamedTuple

import numpy as np
from scipy.special import bdtr, betaincinv

from labelchain._calibration import promises
from labelchain._calibration.evidence import RISK, Share
from labelchain._calibration.floors import floors_by_column
from labelchain._calibration.memory import units_of
from labelchain._calibration.thresholds import coverage_rank
from labelchain._model.fitted import FittedChain
from labelchain._model.parameters import Settings
from labelchain._model.query import Query
from labelchain._util.arrays import Table
from labelchain._util.errors import InputError

ENDS = (0.025, 0.975)
# `cover` aims at its coverage with no margin, so it is kept if it is shown to be this near.
COVER_TOLERANCE = 0.02
# Labels look like the model's own if they show under this share of the mistakes that it expects,
# and chance would give so few with less than this probability.
_FEW_MISTAKES, _FEW_MISTAKES_P_VALUE = 0.25, 0.002

Verdict = Literal["kept", "broken", "unknown"]


class Promised(NamedTuple):
    """The values of `--accept` and `--cover`."""

    precision: float | None = None
    coverage: float | None = None


class Audit(NamedTuple):
    """A share that was promised, and the one that was found, with its 95% interval.

    `found` is None if the promise is about no row. It is kept if the whole interval reaches it, and
    broken if chance would leave a kept promise this far short in under 5% of files.
    """

    promised: float
    n_rows: int
    found: float | None = None
    interval: tuple[float, float] | None = None
    verdict: Verdict = "unknown"

    @classmethod
    def of(
        cls, promised: float, kept: np.ndarray, units: np.ndarray, n_calibrated: int | None = None
    ) -> "Audit":
        """A coverage also has the luck of its `n_calibrated` rows, which a precision allows for."""
        if not len(kept):
            return cls(promised, 0)
        n_kept, n_rows = map(round, Share.of(kept, np.ones(len(kept)), units))
        shares, interval = np.array([promised]), _exact_interval(n_kept, n_rows)
        if n_calibrated and (rank := coverage_rank(n_calibrated, promised)) <= n_calibrated:
            shares = betaincinv(rank, n_calibrated + 1 - rank, (np.arange(200) + 0.5) / 200)
        verdict: Verdict = "unknown"
        if bdtr(n_kept, n_rows, shares).mean() < RISK:
            verdict = "broken"
        elif interval[0] >= promised - (COVER_TOLERANCE if n_calibrated else 0):
            verdict = "kept"
        return cls(promised, len(kept), float(kept.mean()), interval, verdict)

    def doubted(self) -> "Audit":
        """Labels that the model may have written can break a promise, but not keep one."""
        return self._replace(verdict="unknown") if self.verdict == "kept" else self


class Audits(NamedTuple):
    """How the promises did that were asked about: "accept", "cover" or both."""

    promises: dict[str, Audit]
    # The share of the tagged rows that are accepted with a wrong answer.
    lost: float | None = None
    # Which rows are accepted.
    accepted: np.ndarray | None = None


def audit_promises(
    promised: Promised,
    fitted: FittedChain,
    settings: Settings,
    X: Table,
    truth: np.ndarray,
    is_new: np.ndarray,
) -> Audits:
    """Judge the promises as calibration does: on fully labelled rows, with a new tag as a miss."""
    if not len(truth):
        raise InputError("--accept and --cover are checked on fully labelled rows. There are none.")
    query, units = Query.of(fitted, settings, X), _units(fitted, X)
    audits, lost, taken = {}, None, None
    if promised.precision is not None:
        found = query.answer()
        taken = promises.accepted_rows(query, X, found, promised.precision)
        right = (found.labels == truth).all(axis=1) & ~is_new
        audits["accept"] = Audit.of(promised.precision, right[taken], units[taken])
        if (is_tagged := truth.any(axis=1) | is_new).any():
            lost = float((taken & ~right)[is_tagged].mean())
    if promised.coverage is not None:
        lowest = promises.lowest_covered(fitted, settings, promised.coverage)
        lists = promises.covering_sets(query, lowest, promises.MAX_SETS)[0]
        held = [(sets == row).all(axis=1).any() for sets, row in zip(lists, truth, strict=True)]
        n_calibrated = promises.calibration_of(fitted).n_rows
        audits["cover"] = Audit.of(promised.coverage, np.array(held) & ~is_new, units, n_calibrated)
    return Audits(audits, lost, taken)


def look_like_answers(
    fitted: FittedChain, confidence: np.ndarray, right: np.ndarray, accepted: np.ndarray | None
) -> bool:
    """Tell, and warn, if the model is right far more often than it can be.

    That is so where a database holds the model's own answers, in all rows or in the accepted ones.
    """
    n_calibrated = promises.calibration_of(fitted).n_rows
    for rows in [np.ones(len(right), bool)] + ([] if accepted is None else [accepted]):
        if not rows.any():
            continue
        found, rate = Share((~right[rows]).sum(), rows.sum()), 1 - confidence[rows].mean()
        # The expected rate is itself an estimate, from the calibration rows.
        expected = Share(rate * n_calibrated * rows.mean(), n_calibrated * rows.mean())
        is_far_lower = found.value < _FEW_MISTAKES * rate
        if is_far_lower and found.chance_of_so_few(expected) < _FEW_MISTAKES_P_VALUE:
            warnings.warn(
                f"The labels look like the model's own answers: they differ in {found.n_with:,} of "
                f"{found.n_rows:,} {'rows' if rows.all() else 'accepted rows'}, where about "
                f"{rate * found.n_rows:,.0f} mistakes are expected. Only labels that people gave "
                "can measure a model, or show that a promise is kept.",
                stacklevel=1,
            )
            return True
    return False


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
