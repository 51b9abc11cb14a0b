"""What a calibrated model promises: confidence, accepted rows, lists of sets, and single tags."""

from __future__ import annotations

import math
import warnings
from functools import lru_cache
from numbers import Real
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from scipy.special import bdtrc

from labelchain._calibration.evidence import RISK, Outcomes, Share
from labelchain._calibration.familiarity import FLAGGED
from labelchain._calibration.thresholds import ROUNDING, highest_percent
from labelchain._calibration.track_record import Calibration, TrackRecord
from labelchain._search.constraints import Constraints
from labelchain._util.arrays import TableLike, as_rows
from labelchain._util.errors import InputError

if TYPE_CHECKING:
    from labelchain._model.fitted import FittedChain
    from labelchain._model.inference.queries import SearchResult
    from labelchain._model.parameters import Settings
    from labelchain._model.query import Query

_HOW_TO_CALIBRATE = (
    "Call calibrate(X, Y) with rows that it was not trained on, or use train --calibrate."
)
# With fewer calibration rows than this, warn: the coverage is often off by 5 points or more.
_STEADY_COVERAGE = 100
# Warn of a batch's unfamiliar rows if ordinary data would have so many with less than this chance.
_UNFAMILIAR_P_VALUE = 1e-3
# Warn if most rows have no tag, and most of the others would be accepted with a wrong answer.
_MOST = 0.5
# Labels look like the model's own if they show under this share of the mistakes that it expects,
# and chance would give so few with less than this probability.
_FEW_MISTAKES, _FEW_MISTAKES_P_VALUE = 0.25, 0.002
# Triage's recall is decided among tiny marginals, where the final model differs most from the
# models of the folds. Taking a fifth of the risk leaves the rest for that.
_TAIL_RISK = RISK / 5
# By default, a row's list of sets is cut at this length.
MAX_SETS = 1000


class PromiseWarning(UserWarning):
    """A precision or a coverage that was asked for cannot be promised."""


# Confidence, and accepting the rows that need no checking.


class Judgement(NamedTuple):
    """Each answer's chance of being wholly right, and whether it is accepted, if asked."""

    confidence: np.ndarray
    accepted: np.ndarray | None


def judge(
    query: Query, found: SearchResult, familiar: np.ndarray | None, precision: float | None
) -> Judgement:
    """Accept the `familiar` rows whose answers are sure enough for the `precision`.

    `familiar` is None if the model has no record of its training rows.
    """
    scores, accepted = answer_scores(query, found), None
    if precision is not None:
        accepted = scores >= lowest_accepted(query.fitted, query.settings, precision)
        if familiar is not None:
            accepted &= familiar
    return Judgement(track_record(query.fitted, query.settings).confidence(scores), accepted)


def confidence(query: Query, found: SearchResult) -> np.ndarray:
    return judge(query, found, None, None).confidence


def accepted_rows(query: Query, X: TableLike, precision: float) -> tuple[np.ndarray, np.ndarray]:
    """Tell which of a query's rows X are accepted, and which are familiar."""
    found, familiar = query.answer(), familiar_rows(query.fitted, X)
    warn_of_unfamiliar_rows(int((~familiar).sum()), len(familiar))
    return np.asarray(judge(query, found, familiar, precision).accepted), familiar


def answer_scores(query: Query, found: SearchResult) -> np.ndarray:
    """Return each answer's score: its log-probability, given that the constraints hold."""
    scores, seen = found.log_proba, query.fitted.mixture.seen
    rules, _ = constraints_and_method(query.fitted, query.settings)
    if rules is not None:
        scores = np.minimum(scores - query.log_mass(rules), 0)
    # If every training row has a label, an empty answer only means that the model does not know.
    # Its probability grows with the amount of training data, so the folds' record cannot vouch for
    # it, and it gets the lowest score. `seen` is sorted, so an empty set would come first.
    always_has_a_label = len(seen) > 0 and seen[0].any()
    if always_has_a_label and not query.fitted.findings.has_format_2_scores:
        scores = np.where(found.labels.any(axis=1), scores, -np.inf)
    return scores


def lowest_accepted(fitted: FittedChain, settings: Settings, precision: float) -> float:
    """Return the lowest of `answer_scores` that is accepted; warn if that is of little use."""
    _check_share("precision", precision)
    threshold, doubt = _acceptance(track_record(fitted, settings), precision)
    if doubt:
        warnings.warn(doubt, PromiseWarning, stacklevel=3)
    return threshold


@lru_cache(16)
def _acceptance(record: TrackRecord, precision: float) -> tuple[float, str | None]:
    threshold, held_out = record.threshold(precision), record.held_out
    evidence = held_out.evidence
    if threshold == math.inf:
        n_rows, most = evidence.n_units(evidence.familiar), record.highest_precision(precision)
        aside = ", or the latest of them fall short of it" if evidence.late.any() else ""
        why = _cannot_show(n_rows, f"precision of {precision:g}", most, aside)
        return threshold, f"No row is accepted: {why}"
    # An older model did not record which rows had a tag, nor their hashes.
    untagged = held_out.share(~evidence.tagged, evidence.codes != 0).value
    lost = Taken.of(held_out, threshold).lost
    if lost is not None and (untagged >= precision or min(untagged, lost) > _MOST):
        return threshold, (
            f"{untagged:.0%} of the calibration rows have no tag, so a precision of {precision:g} "
            f"says little of the others: {lost:.0%} of the tagged rows are accepted with a wrong "
            "answer. Ask for a higher precision, or put a floor on a tag's recall."
        )
    return threshold, None


def _cannot_show(n_rows: int, figure: str, most: float, aside: str = "") -> str:
    supported = f"{most:g}" if most else "none"
    return (
        f"{n_rows:,} independent calibration rows cannot show a {figure} with {1 - RISK:.0%} "
        f"confidence{aside}. They can support {supported}."
    )


class Taken(NamedTuple):
    """What a threshold does to held-out rows. `lost` is None if no row is known to have a tag."""

    # The share of the familiar rows that it accepts.
    share: float
    # The share of the tagged rows that it accepts with a wrong answer, so that nobody mends it.
    lost: float | None

    @classmethod
    def of(cls, outcomes: Outcomes, threshold: float) -> Taken:
        evidence = outcomes.evidence
        is_taken = evidence.familiar & (outcomes.scores >= threshold)
        lost = outcomes.share(is_taken & ~outcomes.right, evidence.tagged)
        share = outcomes.share(is_taken, evidence.familiar)
        return cls(share.value, lost.value if lost.n_rows else None)


def familiar_rows(fitted: FittedChain, X: TableLike) -> np.ndarray:
    """Tell which rows are familiar. Without a record of the training rows, all count as such."""
    if (memory := fitted.findings.memory) is None:
        return np.ones(as_rows(X).shape[0], bool)
    return memory.familiar(memory.roles.split(X))


def warn_of_unfamiliar_rows(n_unfamiliar: int, n_rows: int) -> None:
    """Warn if clearly more rows are unfamiliar than usual, which suggests that the data changed."""
    # Test against twice the usual share, since the model's limits are only estimates.
    if n_unfamiliar and bdtrc(n_unfamiliar - 1, n_rows, 2 * FLAGGED) < _UNFAMILIAR_P_VALUE:
        warnings.warn(
            f"{n_unfamiliar / n_rows:.0%} of the rows are unfamiliar: unlike the training rows in "
            f"their words, numbers, categories or blanks. Up to {FLAGGED:.0%} is usual. Such rows "
            "are never accepted, and the promises may not hold for the others.",
            PromiseWarning,
            stacklevel=4,
        )


def own_answers_note(
    calibration: Calibration, confidence: np.ndarray, right: np.ndarray, accepted: np.ndarray | None
) -> str | None:
    """Say so if the model is right far more often than it can be.

    That is so where a database holds the model's own answers, in all rows or in the accepted ones.
    """
    n_calibrated = calibration.n_rows
    for rows in [np.ones(len(right), bool)] + ([] if accepted is None else [accepted]):
        if not rows.any():
            continue
        found, rate = Share((~right[rows]).sum(), rows.sum()), 1 - confidence[rows].mean()
        # The expected rate is itself an estimate, from the calibration rows.
        expected = Share(rate * n_calibrated * rows.mean(), n_calibrated * rows.mean())
        is_far_lower = found.value < _FEW_MISTAKES * rate
        if is_far_lower and found.chance_of_so_few(expected) < _FEW_MISTAKES_P_VALUE:
            return (
                f"The labels look like the model's own answers: they differ in {found.n_with:,} of "
                f"{found.n_rows:,} {'rows' if rows.all() else 'accepted rows'}, where about "
                f"{rate * found.n_rows:,.0f} mistakes are expected. Only labels that people gave "
                "can measure a model, or show that a promise is kept."
            )
    return None


# Cover: lists of sets that hold the true one.


def covering_sets(query: Query, lowest: float, most: int) -> tuple[list[np.ndarray], np.ndarray]:
    """Return each row's list, and which lists were cut at `most` sets."""
    lists = query.sets_above(lowest, most + 1)
    return [sets[:most] for sets in lists], np.array([len(sets) > most for sets in lists])


def lowest_covered(fitted: FittedChain, settings: Settings, coverage: float) -> float:
    """Return the log-probability down to which sets are listed; warn if no list will do."""
    _check_share("coverage", coverage)
    calibration = calibration_of(fitted)
    _refuse_changed(calibration.constraints, settings.rules)
    threshold = calibration.true_sets.for_coverage(coverage)
    if doubt := _doubt_of_coverage(calibration, coverage, threshold):
        warnings.warn(doubt, PromiseWarning, stacklevel=3)
    return threshold - ROUNDING


def _doubt_of_coverage(calibration: Calibration, coverage: float, threshold: float) -> str | None:
    """Say why the coverage may not be reached, if there is a reason."""
    n_rows, truths = calibration.n_rows, calibration.truths[0]
    no_list = f"so no list can promise a coverage of {coverage:g}."
    if threshold > -math.inf:
        if n_rows >= _STEADY_COVERAGE:
            return None
        # Two standard errors, in percentage points.
        spread = 200 * math.sqrt(coverage * (1 - coverage) / n_rows)
        return (
            f"With only {n_rows} independent calibration rows, the coverage may be {spread:.0f} "
            f"points above or below {coverage:g}."
        )
    missed = truths.share(~truths.right).value
    if not missed or n_rows < coverage * (n_rows + 1):
        return f"{n_rows:,} independent calibration rows are too few, {no_list}"
    share = f"{missed:.1%} of the calibration rows"
    if calibration.constraints:
        return f"The constraints rule out the true set of {share}, {no_list}"
    return f"{share} have a label or class that training lacked, {no_list}"


# Triage: single tags to apply, and others to suggest.


def triaged(
    query: Query, familiar: np.ndarray | None, precision: float | None, recall: float | None
) -> np.ndarray:
    """Return 1 for a tag to apply, NaN for one to suggest, and otherwise 0."""
    applied_from, suggested_from = tag_thresholds(query.fitted, query.settings, precision, recall)
    marginals = query.coarse().marginals()
    is_sure = marginals >= applied_from
    is_likely = is_sure | (marginals >= suggested_from)
    if familiar is not None:
        is_sure &= familiar[:, None]
    return np.where(is_sure, 1, np.where(is_likely, np.nan, 0))


def tag_thresholds(
    fitted: FittedChain, settings: Settings, precision: float | None, recall: float | None
) -> tuple[float, float]:
    """Return the marginals from which tags are applied and suggested; warn if either fails."""
    for name, share in {"precision": precision, "recall": recall}.items():
        if share is not None:
            _check_share(name, share)
    if fitted.targets is not None:
        raise InputError("Triage is for tags. For multi-class targets, use accept or cover.")
    calibration = calibration_of(fitted)
    _refuse_changed(calibration.constraints, settings.rules)
    if not calibration.tags:
        raise InputError(f"This model was calibrated for whole rows only. {_HOW_TO_CALIBRATE}")
    applied_from, suggested_from, doubts = _triage(calibration, precision, recall)
    for doubt in doubts:
        warnings.warn(doubt, PromiseWarning, stacklevel=4)
    # Two tags that exclude each other cannot both be likelier than not.
    if settings.rules and (settings.rules.excludes or settings.rules.max_labels):
        applied_from = max(applied_from, 0.5 + ROUNDING)
    return applied_from, suggested_from


@lru_cache(16)
def _triage(
    calibration: Calibration, precision: float | None, recall: float | None
) -> tuple[float, float, list[str]]:
    applied_from = suggested_from = math.inf
    doubts, likely, true = [], calibration.likely_tags, calibration.true_tags
    if precision is not None and (applied_from := likely.for_precision(precision)) == math.inf:
        most = highest_percent(precision, lambda lower: likely.for_precision(lower) < math.inf)
        why = _cannot_show(calibration.n_rows, f"tag precision of {precision:g}", most)
        doubts.append(f"No tag is applied: {why}")
    # A marginal of 0 is that of a tag which the model lacks, and so can never suggest.
    if recall is not None and (suggested_from := true.for_recall(recall, _TAIL_RISK)) <= 0:
        most = highest_percent(recall, lambda lower: true.for_recall(lower, _TAIL_RISK) > 0)
        why = _cannot_show(calibration.n_rows, f"tag recall of {recall:g}", most)
        doubts.append(f"Every tag is suggested: {why}")
    return applied_from, suggested_from, doubts


# Checking that the model's calibration applies to what is asked.


def calibration_of(fitted: FittedChain) -> Calibration:
    if fitted.findings.calibration is None:
        raise InputError(f"This model is not calibrated. {_HOW_TO_CALIBRATE}")
    return fitted.findings.calibration


def track_record(fitted: FittedChain, settings: Settings) -> TrackRecord:
    """Return how these settings did on held-out rows, or raise an error if that is not known."""
    records, loss = calibration_of(fitted).records, fitted.loss(settings)
    if (record := records.get(loss.key)) is None:
        raise InputError(
            f"This model is not calibrated for loss={getattr(loss, 'costs', loss.name)!r}. "
            f"It needs a calibration under that loss. {_HOW_TO_CALIBRATE}"
        )
    if fitted.floors(settings) is not fitted.findings.floors:
        raise InputError(
            f"This model was calibrated with floors, and now has none. {_HOW_TO_CALIBRATE}"
        )
    constraints, method = constraints_and_method(fitted, settings)
    _refuse_changed(record.constraints, constraints)
    if method != record.method:
        raise InputError(
            f"This model was calibrated with the method {record.method}, not {method}. "
            + _HOW_TO_CALIBRATE
        )
    return record


def is_calibrated(fitted: FittedChain, settings: Settings) -> bool:
    try:
        track_record(fitted, settings)
    except InputError:
        return False
    return True


def constraints_and_method(
    fitted: FittedChain, settings: Settings
) -> tuple[Constraints | None, str | None]:
    """Return all that an answer depends on besides its loss: constraints and a method."""
    if not settings.loss.searches:
        return settings.rules, None
    return fitted.search_rules(settings), str(settings.strategy)


def _check_share(name: str, value: object) -> None:
    if not (isinstance(value, Real) and 0 < float(value) < 1):
        raise InputError(f"{name} must be between 0 and 1, such as 0.9, not {value!r}.")


def _refuse_changed(then: Constraints | None, now: Constraints | None) -> None:
    if then != now:
        raise InputError(
            f"This model was calibrated with {then or 'no constraints'}, and now has "
            f"{now or 'none'}. It needs a new calibration. {_HOW_TO_CALIBRATE}"
        )
