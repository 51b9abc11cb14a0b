"""What a calibrated model can promise: confidence, accepted rows, and lists that hold the truth."""

from __future__ import annotations

import math
import warnings
from functools import lru_cache
from numbers import Real
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from scipy.special import bdtrc

from labelchain._calibration.evidence import RISK, Outcomes
from labelchain._calibration.familiarity import FLAGGED
from labelchain._calibration.thresholds import ROUNDING, Calibration, TrackRecord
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


def accepted_rows(query: Query, X: TableLike, found: SearchResult, precision: float) -> np.ndarray:
    """Judge the rows X of a query, and warn if many are unfamiliar."""
    familiar = familiar_rows(query.fitted, X)
    warn_of_unfamiliar_rows(int((~familiar).sum()), len(familiar))
    return np.asarray(judge(query, found, familiar, precision).accepted)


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
        most = record.highest_precision(precision)
        return threshold, (
            f"No row is accepted: {evidence.n_units(evidence.familiar):,} independent calibration "
            f"rows cannot show a precision of {precision:g} with {1 - RISK:.0%} confidence. "
            + (f"They can support {most:g}." if most else "They can support none.")
        )
    untagged, lost = held_out.share(~evidence.tagged).value, Taken.of(held_out, threshold).lost
    if lost is not None and (untagged >= precision or min(untagged, lost) > _MOST):
        return threshold, (
            f"{untagged:.0%} of the calibration rows have no tag, so a precision of {precision:g} "
            f"says little of the others: {lost:.0%} of the tagged rows are accepted with a wrong "
            "answer. Ask for a higher precision, or put a floor on a tag's recall."
        )
    return threshold, None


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
    threshold = calibration.threshold(coverage)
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
