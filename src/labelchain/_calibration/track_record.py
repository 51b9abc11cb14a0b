"""What a model keeps of its held-out answers, and the confidence that it learns from them.

Here a score is a log-probability that the model gives to a label set, or a label's marginal.
"""

import math
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit

from labelchain._calibration.evidence import Outcomes, worth
from labelchain._calibration.thresholds import Readings, Sample, highest_percent
from labelchain._search.constraints import Constraints
from labelchain._util.stored import damaged, stored_as

# The a, b and c of the calibration curve that leaves every probability as it is.
_IDENTITY = np.array([1.0, 1.0, 0.0])
# An L2 penalty pulls a and b towards `_IDENTITY`, to steady a curve fitted to few rows. c is free.
_PENALTY = np.array([1.0, 1.0, 0.0])
# Scores are clipped to this range, or one probability of exactly 0 or 1 would decide the curve.
_LOWEST_LOG, _HIGHEST_LOG = -50.0, -1e-7

# The world may have changed if the latest rows are right less often than the earlier ones foretell,
# by the first of these many standard errors. With the second, it has.
_MAY_HAVE_CHANGED, _HAS_CHANGED = 1.65, 3.0
# Fewer earlier rows than this foretell nothing.
_FEWEST_EARLIER = 30
# A tag with a lower marginal is never applied, so it is recorded only where it is true.
LIKELY_FROM = 0.1


@stored_as("track_record")
@dataclass(frozen=True, eq=False)
class TrackRecord:
    """How one loss did: its answers' scores, and which of them were wholly right.

    The first of the `samples` is of held-out rows; `held_out.learn_from` tells of a second. `curve`
    turns a score into a confidence (see `fit_curve`). The record holds only for answers that are
    found under the same `constraints` and by the same search `method`.
    """

    constraints: Constraints | None
    method: str | None
    samples: list[Outcomes]
    curve: np.ndarray
    # The highest held-out score. A higher one gets the same confidence, as no row vouches for more.
    highest: float = 0.0
    # By how many standard errors the latest rows are right less often than the others foretell.
    shortfall: float = 0.0
    # Whether the tags or the answers have been seen to change with time, now or earlier.
    is_changing: bool = False

    def __post_init__(self) -> None:
        if not self.samples:
            raise damaged("samples")
        if self.curve.shape != (3,) or not (np.abs(self.curve) < 1e100).all():
            raise damaged("curve")

    @classmethod
    def of(
        cls,
        constraints: Constraints | None,
        method: str | None,
        samples: list[Outcomes],
        is_changing: bool = False,
    ) -> "TrackRecord":
        held_out, evidence = samples[0], samples[0].evidence
        shortfall = _shortfall(held_out)
        has_changed = shortfall > _HAS_CHANGED
        # After a change, the earlier rows would keep the confidence too high. But training has
        # learned from its own latest rows, so only those of `calibrate` tell.
        is_fresh = evidence.batches.max() > 0
        rows = evidence.latest[0] if has_changed and is_fresh else evidence.complete
        scores = held_out.scores[rows]
        curve = fit_curve(scores, held_out.right[rows], worth(evidence.weights[rows]))
        highest, is_changing = float(scores.max()), is_changing or has_changed
        return cls(constraints, method, samples, curve, highest, shortfall, is_changing)

    @property
    def has_changed(self) -> bool:
        return self.shortfall > _HAS_CHANGED

    @property
    def held_out(self) -> Outcomes:
        return self.samples[0]

    @cached_property
    def _readings(self) -> Readings:
        # Unfamiliar rows are never accepted, so the threshold is tested without them.
        return Readings.of(self.samples, lambda own: own.evidence.familiar)

    def confidence(self, scores: np.ndarray) -> np.ndarray:
        return apply_curve(self.curve, np.minimum(scores, self.highest))

    def threshold(self, precision: float) -> float:
        """Return the lowest score that is accepted, or infinity."""
        is_changing = self.is_changing or self.shortfall > _MAY_HAVE_CHANGED
        return self._readings.for_acceptance(precision, is_changing=is_changing)

    def is_guarded(self, precision: float) -> bool:
        """Tell whether the latest rows have raised the threshold above the tested one."""
        tested = self._readings._replace(latest=[]).for_acceptance(precision)
        return self.threshold(precision) > tested

    def highest_precision(self, below: float = 1) -> float:
        """Return the highest whole percent under `below` at which some rows are accepted, or 0."""
        return highest_percent(below, lambda precision: self.threshold(precision) < math.inf)

    def added_to(self, earlier: "TrackRecord", has_groups: bool) -> "TrackRecord":
        """Pool the evidence, if it is of the same way to decide."""
        if (earlier.constraints, earlier.method) != (self.constraints, self.method):
            return self
        samples = pooled(self.samples, earlier.samples, has_groups)
        return self.of(self.constraints, self.method, samples, earlier.is_changing)


def _shortfall(held_out: Outcomes) -> float:
    """Compare the latest rows with a curve that is fitted to the others.

    Spot checks are drawn by the score, which the curve allows for. So the rows need no weights, and
    the many unsure ones tell as much of a change as the few spot checks do.
    """
    evidence, scores, right = held_out.evidence, held_out.scores, held_out.right
    earlier = evidence.complete & ~evidence.latest[0]
    if not evidence.latest[0].any() or earlier.sum() < _FEWEST_EARLIER:
        return 0.0
    curve, found = fit_curve(scores[earlier], right[earlier], np.ones(earlier.sum())), [0.0]
    for rows in evidence.latest:
        if rows.any():
            foretold = apply_curve(curve, scores[rows])
            variance = (foretold @ (1 - foretold)) * (1 + rows.sum() / earlier.sum())
            found.append(float((foretold - right[rows]).sum() / math.sqrt(variance + 1)))
    return max(found)


@stored_as("calibration")
@dataclass(frozen=True, eq=False)
class Calibration:
    """All that a model keeps of its held-out rows. `records`, by loss, serve confidence and accept.

    The others have the same samples as a record, and hold under the `constraints`.
    """

    records: dict[str, TrackRecord]
    constraints: Constraints | None
    # For cover: the scores of the rows' true sets. One that the constraints rule out, or with a
    # tag that training lacked, has -inf.
    truths: list[Outcomes]
    # For triage: the marginals of the true tags, and of the likely others. Empty if not recorded.
    tags: list[Outcomes] = field(default_factory=list)

    def __post_init__(self) -> None:
        if not self.truths:
            raise damaged("truths")

    @cached_property
    def n_rows(self) -> int:
        """The number of independent rows."""
        return self.truths[0].evidence.n_units()

    @cached_property
    def true_sets(self) -> Readings:
        return Readings.of(self.truths)

    @cached_property
    def likely_tags(self) -> Readings:
        return Readings.of(
            self.tags, lambda own: own.evidence.familiar, lambda own: own.scores >= LIKELY_FROM
        )

    @cached_property
    def true_tags(self) -> Readings:
        return Readings.of(self.tags, entries=lambda own: own.right)

    def added_to(self, earlier: "Calibration", has_groups: bool) -> "Calibration":
        records = {
            key: own.added_to(earlier.records[key], has_groups) if key in earlier.records else own
            for key, own in self.records.items()
        }
        truths = pooled(self.truths, earlier.truths, has_groups)
        tags = pooled(self.tags, earlier.tags, has_groups)
        return Calibration(records, self.constraints, truths, tags)


def pooled(fresh: list[Sample], earlier: list[Sample], has_groups: bool) -> list[Sample]:
    """Add the one sample of `fresh` rows to the first of the `earlier` samples."""
    return [fresh[0].added_to(earlier[0], has_groups), *earlier[1:]] if fresh and earlier else fresh


def fit_curve(log_proba: np.ndarray, right: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Fit the curve from an answer's probability p to the chance that the answer is right.

    This is beta calibration (Kull, Silva Filho and Flach, 2017). It returns a, b and c in
    logit(chance) = a log p - b log(1 - p) + c. With a and b at least 0, the rows keep their order.
    """
    terms, n_right = _terms(log_proba), weights @ right
    # Aim just short of 0 and 1, as Platt scaling does, or c would be infinite if all were right.
    target = np.where(right, (n_right + 1) / (n_right + 2), 1 / (weights @ ~right + 2))

    def objective(curve: np.ndarray) -> tuple[float, np.ndarray]:
        logits, distance = terms @ curve, curve - _IDENTITY
        log_loss = weights @ (np.logaddexp(0, logits) - target * logits)
        gradient = (weights * (expit(logits) - target)) @ terms + _PENALTY * distance
        return log_loss + (_PENALTY * distance) @ distance / 2, gradient

    bounds = [(0, None), (0, None), (None, None)]
    return minimize(objective, _IDENTITY, jac=True, method="L-BFGS-B", bounds=bounds).x


def apply_curve(curve: np.ndarray, log_proba: np.ndarray) -> np.ndarray:
    """Return the chance that each answer is right."""
    return expit(_terms(log_proba) @ curve)


def _terms(log_proba: np.ndarray) -> np.ndarray:
    log_proba = np.minimum(np.maximum(log_proba, _LOWEST_LOG), _HIGHEST_LOG)
    terms = np.ones((len(log_proba), 3))
    terms[:, 0] = log_proba
    terms[:, 1] = -np.log(-np.expm1(log_proba))
    return terms
