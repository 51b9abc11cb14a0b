"""Checking promises against fresh labels, with 95% intervals for a share of rows."""

from dataclasses import dataclass, field, replace
from functools import cached_property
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
NOTHING_REVIEWED = "No row of this review log was both marked for review and reviewed."

Verdict = Literal["kept", "broken", "unknown"]


class Promised(NamedTuple):
    """The values of the options that ask about promises."""

    accept: float | None = None
    cover: float | None = None
    tag_precision: float | None = None
    tag_recall: float | None = None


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


@dataclass(frozen=True, eq=False)
class Audits:
    """How a model's promises did, by the names of their options."""

    promises: dict[str, Audit] = field(default_factory=dict)
    # What else the promises mean for the rows, by the keys of the JSON.
    figures: dict[str, float | None] = field(default_factory=dict)
    # Which of the fully labelled rows are accepted.
    accepted: np.ndarray | None = None
    # By "recall" or "precision", and label.
    floors: dict[tuple[str, str], Audit] = field(default_factory=dict)
    # Why the labels look like the model's own answers, if they do.
    doubt: str | None = None


@dataclass(frozen=True, eq=False)
class Auditor:
    """A model, and rows to judge it on, with the `truth` in its own columns."""

    fitted: FittedChain
    settings: Settings
    X: Table
    truth: np.ndarray
    # How many tags each row has that the model lacks.
    n_new: np.ndarray
    weights: np.ndarray
    groups: np.ndarray | None = None

    @cached_property
    def query(self) -> Query:
        """The rows are scored once, however many promises are judged."""
        return Query.of(self.fitted, self.settings, self.X).keeping_scores()

    @cached_property
    def _familiar(self) -> np.ndarray:
        return promises.familiar_rows(self.fitted, self.X)

    def on_complete_rows(self) -> "Auditor":
        rows = np.flatnonzero(~np.isnan(self.truth).any(axis=1))
        if len(rows) == len(self.truth):
            return self
        groups = None if self.groups is None else self.groups[rows]
        by_row = self.truth[rows], self.n_new[rows], self.weights[rows], groups
        return Auditor(self.fitted, self.settings, take_rows(self.X, rows), *by_row)

    def audit(
        self, promised: Promised, labels: np.ndarray, confidence: np.ndarray | None
    ) -> Audits:
        """Judge the promises that are asked about, and the floors. `labels` are the answers."""
        audits = Audits()
        if promised != Promised():
            audits = self.on_complete_rows().audit_promises(promised)
        audits = replace(audits, floors=self._floors(labels))
        if confidence is None:
            return audits
        complete, right = ~np.isnan(self.truth).any(axis=1), self._is_right(labels)
        calibration = promises.calibration_of(self.fitted)
        doubt = promises.own_answers_note(
            calibration, confidence[complete], right[complete], audits.accepted
        )
        if not doubt:
            return audits
        asked = {key: one.doubted() for key, one in audits.promises.items()}
        floors = {key: one.doubted() for key, one in audits.floors.items()}
        return replace(audits, promises=asked, floors=floors, doubt=doubt)

    def audit_promises(self, promised: Promised) -> Audits:
        """Judge as calibration does: on fully labelled rows, with a new tag as a miss."""
        fitted, truth, n_new = self.fitted, self.truth, self.n_new
        if not len(truth):
            raise InputError("Promises are checked on fully labelled rows. There are none.")
        query, familiar, every = self.query, self._familiar, np.arange(len(truth))
        audits, figures, taken = {}, dict[str, float | None](), None
        if promised.accept is not None:
            found = query.answer()
            taken = np.asarray(promises.judge(query, found, familiar, promised.accept).accepted)
            # A log has every unfamiliar row, and few of the others.
            promises.warn_of_unfamiliar_rows(*map(round, Share.of(~familiar, self.weights, every)))
            right, tagged = self._is_right(found.labels), truth.sum(axis=1) + n_new > 0
            audits["accept"] = self._share(promised.accept, right[taken], taken)
            figures["accepted_share"] = self._mean(taken)
            figures["tagged_accepted_wrong"] = self._mean(taken & ~right, tagged)
        if promised.cover is not None:
            lowest = promises.lowest_covered(fitted, self.settings, promised.cover)
            lists = promises.covering_sets(query, lowest, promises.MAX_SETS)[0]
            held = [(sets == row).all(axis=1).any() for sets, row in zip(lists, truth, strict=True)]
            n_calibrated = promises.calibration_of(fitted).n_rows
            audits["cover"] = self._share(promised.cover, held & (n_new == 0), every, n_calibrated)
        if promised.tag_precision is not None or promised.tag_recall is not None:
            triage = promises.triaged(query, familiar, promised.tag_precision, promised.tag_recall)
            # The row of each true tag, and what became of the tag. A new one was left off.
            owners = np.append(np.nonzero(truth)[0], every.repeat(n_new))
            fates = np.append(triage[truth == 1], np.zeros(n_new.sum()))
            if promised.tag_precision is not None:
                right, of = truth[triage == 1] == 1, np.nonzero(triage == 1)[0]
                audits["tag-precision"] = self._share(promised.tag_precision, right, of)
            if promised.tag_recall is not None:
                audits["tag-recall"] = self._share(promised.tag_recall, fates != 0, owners)
            figures["applied_share"] = Share.of(fates == 1, self.weights[owners], owners).value
            figures["suggestions_per_row"] = self._mean(np.isnan(triage).sum(axis=1))
        return Audits(audits, figures, taken)

    def _floors(self, labels: np.ndarray) -> dict[tuple[str, str], Audit]:
        """Judge a recall on the rows that have the label, and a precision on those that get it."""
        if not self.settings.floors:
            return {}
        names, audits = self.fitted.label_names, {}
        stated = floors_by_column(self.settings.floors, names)
        for column, is_precision in np.argwhere(stated):
            true, given = self.truth[:, column], labels[:, column]
            of = (given == 1) & ~np.isnan(true) if is_precision else true == 1
            audit = self._share(float(stated[column, is_precision]), (true == given)[of], of)
            audits["precision" if is_precision else "recall", names[column]] = audit
        return audits

    @cached_property
    def _units(self) -> np.ndarray:
        memory = self.fitted.findings.memory
        return units_of(self.X, self.groups, memory.roles if memory else None)

    def _is_right(self, labels: np.ndarray) -> np.ndarray:
        return (labels == self.truth).all(axis=1) & (self.n_new == 0)

    def _share(
        self, promised: float, kept: np.ndarray, rows: np.ndarray, n_calibrated: int | None = None
    ) -> Audit:
        return Audit.of(promised, kept, self.weights[rows], self._units[rows], n_calibrated)

    def _mean(self, values: np.ndarray, among: np.ndarray | bool = True) -> float | None:
        weights = self.weights * among
        return float(values @ weights / weights.sum()) if weights.any() else None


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
