"""What a calibrated model can promise: confidence, accepted rows, and lists that hold the truth."""

from __future__ import annotations

import math
import warnings
from functools import lru_cache
from numbers import Real
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from scipy.special import bdtrc

from labelchain._calibration.familiarity import FLAGGED
from labelchain._calibration.thresholds import (
    RISK,
    ROUNDING,
    Calibration,
    TrackRecord,
    coverage_threshold,
)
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
# With fewer calibration rows, one model's coverage is often 5 points or more from what was asked.
_STEADY_COVERAGE = 100
# A batch has clearly more unfamiliar rows than usual if chance would give so many this rarely.
_CLEARLY = 1e-3
MAX_SETS = 1000


class PromiseWarning(UserWarning):
    """A precision or a coverage that was asked for cannot be promised."""


def way_of_deciding(
    fitted: FittedChain, settings: Settings
) -> tuple[Constraints | None, str | None]:
    """Return all that an answer depends on besides its loss: constraints and a method."""
    if not settings.loss.searches:
        return settings.rules, None
    return fitted.search_rules(settings), str(settings.strategy)


def answer_scores(query: Query, found: SearchResult) -> np.ndarray:
    """Return what is calibrated: the answers' log-probabilities among the allowed sets."""
    scores, seen = found.log_proba, query.fitted.mixture.seen
    if (rules := way_of_deciding(query.fitted, query.settings)[0]) is not None:
        scores = np.minimum(scores - query.log_mass(rules), 0)
    # Where every training row has a label, no label is how links say that they do not know. Its
    # probability rises with the rows they learned from, so a fold's is no guide to the model's.
    if not query.fitted.findings.has_format_2_scores and len(seen) and seen[0].any():
        scores = np.where(found.labels.any(axis=1), scores, -np.inf)
    return scores


def track_record(fitted: FittedChain, settings: Settings) -> TrackRecord:
    """Return how this way of deciding did on held-out rows, or say why that is not known."""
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
    constraints, method = way_of_deciding(fitted, settings)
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


def confidence(query: Query, found: SearchResult) -> np.ndarray:
    return judge(query, found, None, None).confidence


def lowest_accepted(fitted: FittedChain, settings: Settings, precision: float) -> float:
    """Return the lowest of `answer_scores` that is accepted; warn if none can be."""
    _check_share("precision", precision)
    record = track_record(fitted, settings)
    threshold, most = _acceptance(record, precision)
    if threshold == math.inf:
        warnings.warn(
            f"No row is accepted: {len(record.right):,} independent calibration rows cannot show a "
            f"precision of {precision:g} with {1 - RISK:.0%} confidence. "
            + (f"They can support {most:g}." if most else "They can support none."),
            PromiseWarning,
            stacklevel=3,
        )
    return threshold


@lru_cache(16)
def _acceptance(record: TrackRecord, precision: float) -> tuple[float, float]:
    """Return the threshold, and the most that can be promised of `precision`."""
    threshold = record.threshold(precision)
    return threshold, precision if threshold < math.inf else record.highest_precision(precision)


def lowest_covered(fitted: FittedChain, settings: Settings, coverage: float) -> float:
    """Return the log-probability down to which sets are listed; warn if no list will do."""
    _check_share("coverage", coverage)
    calibration = calibration_of(fitted)
    _refuse_changed(calibration.constraints, settings.rules)
    scores = calibration.truth_scores
    threshold = coverage_threshold(scores, coverage)
    if doubt := _doubt_of_coverage(calibration, coverage, threshold):
        warnings.warn(doubt, PromiseWarning, stacklevel=3)
    return threshold - ROUNDING


def _doubt_of_coverage(calibration: Calibration, coverage: float, threshold: float) -> str | None:
    n_rows, n_missed = len(calibration.truth_scores), np.isinf(calibration.truth_scores).sum()
    no_list = f"so no list can promise a coverage of {coverage:g}."
    if threshold > -math.inf:
        spread = 200 * math.sqrt(coverage * (1 - coverage) / n_rows)
        few = f"With only {n_rows} independent calibration rows, the coverage may be {spread:.0f} "
        return f"{few}points above or below {coverage:g}." if n_rows < _STEADY_COVERAGE else None
    if not n_missed or n_rows < coverage * (n_rows + 1):
        return f"{n_rows:,} independent calibration rows are too few, {no_list}"
    share = f"{n_missed / n_rows:.1%} of the calibration rows"
    if calibration.constraints:
        return f"The constraints rule out the true set of {share}, {no_list}"
    return f"{share} have a label or class that training lacked, {no_list}"


def familiar_rows(fitted: FittedChain, X: TableLike) -> np.ndarray:
    """A model that has no memory of its training rows was calibrated on all rows, so takes all."""
    if (memory := fitted.findings.memory) is None:
        return np.ones(as_rows(X).shape[0], bool)
    return memory.familiar(memory.roles.split(X))


class Judgement(NamedTuple):
    """Each answer's chance of being wholly right, and whether it can go unchecked, if asked."""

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


def accepted_rows(query: Query, X: TableLike, found: SearchResult, precision: float) -> np.ndarray:
    """Judge the rows X of a query, and warn if many are unfamiliar."""
    familiar = familiar_rows(query.fitted, X)
    warn_of_unfamiliar_rows(int((~familiar).sum()), len(familiar))
    return np.asarray(judge(query, found, familiar, precision).accepted)


def warn_of_unfamiliar_rows(n_unfamiliar: int, n_rows: int) -> None:
    """Twice the usual share is allowed for, since each model's limit is itself an estimate."""
    if n_unfamiliar and bdtrc(n_unfamiliar - 1, n_rows, 2 * FLAGGED) < _CLEARLY:
        warnings.warn(
            f"{n_unfamiliar / n_rows:.0%} of the rows are unfamiliar: unlike the training rows in "
            f"their words or numbers. Up to {FLAGGED:.0%} is usual. Such rows are never accepted, "
            "and the promises may not hold for the others.",
            PromiseWarning,
            stacklevel=4,
        )


def covering_sets(query: Query, lowest: float, most: int) -> tuple[list[np.ndarray], np.ndarray]:
    """Return each row's list, and which lists were cut at `most` sets."""
    lists = query.sets_above(lowest, most + 1)
    return [sets[:most] for sets in lists], np.array([len(sets) > most for sets in lists])


def calibration_of(fitted: FittedChain) -> Calibration:
    if fitted.findings.calibration is None:
        raise InputError(f"This model is not calibrated. {_HOW_TO_CALIBRATE}")
    return fitted.findings.calibration


def _check_share(name: str, value: object) -> None:
    if not (isinstance(value, Real) and 0 < float(value) < 1):
        raise InputError(f"{name} must be between 0 and 1, such as 0.9, not {value!r}.")


def _refuse_changed(then: Constraints | None, now: Constraints | None) -> None:
    if then != now:
        raise InputError(
            f"This model was calibrated with {then or 'no constraints'}, and now has "
            f"{now or 'none'}. It needs a new calibration. {_HOW_TO_CALIBRATE}"
        )
