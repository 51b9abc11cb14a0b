"""Checking promises against fresh labels, with 95% intervals for a share of rows."""

from typing import Literal, NamedTuple

import numpy as np
from scipy.special import bdtr, betaincinv

from labelchain._calibration import promises
from labelchain._calibration.evidence import RISK, Share, worth
from labelchain._calibration.floors import floors_by_column
from labelchain._calibration.memory import units_of
from labelchain._calibration.thresholds import coverage_rank
from labelchain._model.fitted import FittedChain
from labelchain._model.parameters import Settings
from labelchain._model.query import Query
from labelchain._util.arrays import Table, take_rows
from labelchain._util.errors import InputError

ENDS = (0.025, 0.975)
# `cover` aims at its coverage with no margin, so it is kept if it is shown to be this near.
COVER_TOLERANCE = 0.02

Verdict = Literal["kept", "broken", "unknown"]


class Promised(NamedTuple):
    """The values of the options that ask about promises."""

    accept: float | None = None
    cover: float | None = None
    tag_precision: float | None = None
    tag_recall: float | None = None


class Labelled(NamedTuple):
    """Rows to judge a model on, with the `truth` in its own columns."""

    X: Table
    truth: np.ndarray
    # How many tags each has that the model lacks.
    n_new: np.ndarray
    weights: np.ndarray
    groups: np.ndarray | None = None

    def complete(self) -> "Labelled":
        """Return the fully labelled rows."""
        rows = np.flatnonzero(~np.isnan(self.truth).any(axis=1))
        groups = None if self.groups is None else self.groups[rows]
        by_row = self.truth[rows], self.n_new[rows], self.weights[rows], groups
        return Labelled(take_rows(self.X, rows), *by_row)

    def units(self, fitted: FittedChain) -> np.ndarray:
        memory = fitted.findings.memory
        return units_of(self.X, self.groups, memory.roles if memory else None)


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
        cls,
        promised: float,
        kept: np.ndarray,
        weights: np.ndarray,
        units: np.ndarray,
        n_calibrated: int | None = None,
    ) -> "Audit":
        """A coverage also has the luck of its `n_calibrated` rows, which a precision allows for."""
        if not len(kept):
            return cls(promised, 0)
        share = Share.of(kept, weights, units)
        n_kept, n_rows = round(share.value * round(share.n_rows)), round(share.n_rows)
        shares, interval = np.array([promised]), _exact_interval(n_kept, n_rows)
        if n_calibrated and (rank := coverage_rank(n_calibrated, promised)) <= n_calibrated:
            shares = betaincinv(rank, n_calibrated + 1 - rank, (np.arange(200) + 0.5) / 200)
        verdict: Verdict = "unknown"
        if bdtr(n_kept, n_rows, shares).mean() < RISK:
            verdict = "broken"
        elif interval[0] >= promised - (COVER_TOLERANCE if n_calibrated else 0):
            verdict = "kept"
        return cls(promised, len(kept), float(np.average(kept, weights=weights)), interval, verdict)

    def doubted(self) -> "Audit":
        """Labels that the model may have written can break a promise, but not keep one."""
        return self._replace(verdict="unknown") if self.verdict == "kept" else self


class Audits(NamedTuple):
    """How the promises did that were asked about, and what else they mean for the rows."""

    promises: dict[str, Audit]
    figures: dict[str, float | None]
    # Which of the fully labelled rows are accepted.
    accepted: np.ndarray | None = None


def audit_promises(
    promised: Promised, fitted: FittedChain, settings: Settings, rows: Labelled
) -> Audits:
    """Judge the promises as calibration does: on fully labelled rows, with a new tag as a miss."""
    X, truth, n_new, weights, _ = rows = rows.complete()
    if not len(truth):
        raise InputError("Promises are checked on fully labelled rows. There are none.")
    query, units = Query.of(fitted, settings, X).keeping_scores(), rows.units(fitted)
    familiar = promises.familiar_rows(fitted, X)
    audits, figures, taken = {}, dict[str, float | None](), None

    def audit(
        share: float, kept: np.ndarray, of: np.ndarray, n_calibrated: int | None = None
    ) -> Audit:
        return Audit.of(share, kept, weights[of], units[of], n_calibrated)

    def mean(values: np.ndarray, among: np.ndarray | bool = True) -> float | None:
        return (
            float(values @ (weights * among) / total)
            if (total := (weights * among).sum())
            else None
        )

    if promised.accept is not None:
        found = query.answer()
        taken = np.asarray(promises.judge(query, found, familiar, promised.accept).accepted)
        # A log has every unfamiliar row, and few of the others.
        unfamiliar = Share.of(~familiar, weights, np.arange(len(truth)))
        promises.warn_of_unfamiliar_rows(*map(round, unfamiliar))
        right = (found.labels == truth).all(axis=1) & (n_new == 0)
        audits["accept"] = audit(promised.accept, right[taken], taken)
        figures["accepted_share"] = mean(taken)
        figures["tagged_accepted_wrong"] = mean(taken & ~right, truth.sum(axis=1) + n_new > 0)
    if promised.cover is not None:
        lowest = promises.lowest_covered(fitted, settings, promised.cover)
        lists = promises.covering_sets(query, lowest, promises.MAX_SETS)[0]
        held = [(sets == row).all(axis=1).any() for sets, row in zip(lists, truth, strict=True)]
        n_calibrated, every = promises.calibration_of(fitted).n_rows, np.arange(len(truth))
        audits["cover"] = audit(promised.cover, held & (n_new == 0), every, n_calibrated)
    if promised.tag_precision is not None or promised.tag_recall is not None:
        triage = promises.triaged(query, familiar, promised.tag_precision, promised.tag_recall)
        # The row of each true tag, and what became of the tag. A new one was left off.
        owners = np.append(np.nonzero(truth)[0], np.arange(len(truth)).repeat(n_new))
        fates = np.append(triage[truth == 1], np.zeros(n_new.sum()))
        if promised.tag_precision is not None:
            right, of = truth[triage == 1] == 1, np.nonzero(triage == 1)[0]
            audits["tag-precision"] = audit(promised.tag_precision, right, of)
        if promised.tag_recall is not None:
            audits["tag-recall"] = audit(promised.tag_recall, fates != 0, owners)
        figures["applied_share"] = Share.of(fates == 1, weights[owners], owners).value
        figures["suggestions_per_row"] = mean(np.isnan(triage).sum(axis=1))
    return Audits(audits, figures, taken)


def audit_floors(
    fitted: FittedChain, settings: Settings, rows: Labelled, labels: np.ndarray
) -> dict[tuple[str, str], Audit]:
    """Judge a recall on the rows that have the label, and a precision on those that get it."""
    if not settings.floors:
        return {}
    stated = floors_by_column(settings.floors, fitted.label_names)
    units, audits = rows.units(fitted), {}
    for column, is_precision in np.argwhere(stated):
        true, given = rows.truth[:, column], labels[:, column]
        of = (given == 1) & ~np.isnan(true) if is_precision else true == 1
        floor = float(stated[column, is_precision])
        audit = Audit.of(floor, (true == given)[of], rows.weights[of], units[of])
        audits["precision" if is_precision else "recall", fitted.label_names[column]] = audit
    return audits


def _exact_interval(n_kept: float, n_rows: float) -> tuple[float, float]:
    """Return the interval of Clopper and Pearson (1934) for a share."""
    low = betaincinv(n_kept, n_rows - n_kept + 1, ENDS[0]) if n_kept else 0
    high = betaincinv(n_kept + 1, n_rows - n_kept, ENDS[1]) if n_kept < n_rows else 1
    return float(low), float(high)


def share_interval(kept: np.ndarray, weights: np.ndarray, units: np.ndarray) -> tuple[float, float]:
    """Rows of a unit count for less, the more alike they fare (Korn and Graubard, 1998)."""
    mean, n_units = float(np.average(kept, weights=weights)), len(np.unique(units))
    n_rows = min(n_units, worth(weights).sum())
    if n_units > 1 and n_rows < len(kept) and 0 < mean < 1:
        variance = np.square(np.bincount(units, weights * (kept - mean)) / weights.sum()).sum()
        variance *= n_units / (n_units - 1)
        n_rows = mean * (1 - mean) / max(variance, mean * (1 - mean) / len(kept))
    return _exact_interval(mean * n_rows, n_rows)
