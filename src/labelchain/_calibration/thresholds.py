"""The statistics of a promise: confidence and thresholds, from a record of held-out answers.

Here a score is a log-probability that the model gives to a label set. Each threshold keeps its
promise on new rows that are drawn like those of one reading (see `evidence`), and a promise takes
the strictest threshold of all the readings.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.optimize import minimize
from scipy.special import betainc, expit

from labelchain._calibration.evidence import RISK, Outcomes, Reading, Share, falls_short, worth
from labelchain._search.constraints import Constraints
from labelchain._util.stored import damaged, stored_as

# Thresholds are lowered by this, so that a score right at one still passes. A search and a direct
# calculation can round the same set's score differently.
ROUNDING = 1e-9

# `acceptance_threshold` tests ever larger shares of the rows, surest first. A failed test ends the
# sequence, so a new one starts at each of these shares. The values are their parts of the RISK.
_STARTS = {1 / 64: 0.03, 1 / 32: 0.05, 1 / 16: 0.12, 1 / 8: 0.72, 1 / 4: 0.04, 1 / 2: 0.04}
# How many times more rows each test takes than the last. Tests of few rows often fail by bad luck,
# so below the share `_SHORT_FROM` the steps are long and the tests few.
_LONG_STEP, _SHORT_STEP, _SHORT_FROM = 2**0.5, 2 ** (1 / 24), 1 / 8

# The a, b and c of the calibration curve that leaves every probability as it is.
_IDENTITY = np.array([1.0, 1.0, 0.0])
# An L2 penalty pulls a and b towards `_IDENTITY`, to steady a curve fitted to few rows. c is free.
_PENALTY = np.array([1.0, 1.0, 0.0])
# Scores are clipped to this range, or one probability of exactly 0 or 1 would decide the curve.
_LOWEST_LOG, _HIGHEST_LOG = -50.0, -1e-7

# Fresh rows are compared with earlier ones at these quantiles of the earlier scores: for the
# precision of the answers above, and for the share of true sets above.
_COMPARED_FROM, _COMPARED_DOWN_TO = (0, 1 / 2, 3 / 4, 7 / 8), (0.05, 0.2, 0.5)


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

    def __post_init__(self) -> None:
        if not self.samples:
            raise damaged("samples")
        if self.curve.shape != (3,) or not (np.abs(self.curve) < 1e100).all():
            raise damaged("curve")

    @classmethod
    def of(
        cls, constraints: Constraints | None, method: str | None, samples: list[Outcomes]
    ) -> "TrackRecord":
        held_out = samples[0]
        rows = held_out.evidence.complete
        scores, weights = held_out.scores[rows], held_out.evidence.weights[rows]
        curve = fit_curve(scores, held_out.right[rows], worth(weights))
        return cls(constraints, method, samples, curve, float(scores.max()))

    @property
    def held_out(self) -> Outcomes:
        return self.samples[0]

    @cached_property
    def _readings(self) -> list[Reading]:
        # Unfamiliar rows are never accepted, so the threshold is tested without them.
        return [one for own in self.samples for one in own.readings(own.evidence.familiar)]

    def confidence(self, scores: np.ndarray) -> np.ndarray:
        return apply_curve(self.curve, np.minimum(scores, self.highest))

    def threshold(self, precision: float) -> float:
        """Return the lowest score that is accepted, or infinity."""
        return strictest_acceptance(self._readings, precision)

    def highest_precision(self, below: float = 1) -> float:
        """Return the highest whole percent under `below` at which some rows are accepted, or 0."""
        return highest_percent(below, lambda precision: self.threshold(precision) < math.inf)

    def added_to(self, earlier: "TrackRecord", *, has_groups: bool) -> "TrackRecord | None":
        """Pool this record with an earlier one, or return None if its answers are worse."""
        fresh, old = self.held_out, earlier.held_out
        cutoffs = np.quantile(old.scores, _COMPARED_FROM, method="lower")

        def right_from(cutoff: float, own: Outcomes) -> Share:
            return own.share(own.right, own.evidence.familiar & (own.scores >= cutoff))

        if falls_short([(right_from(at, fresh), right_from(at, old)) for at in cutoffs]):
            return None
        pooled = fresh.added_to(old, has_groups=has_groups)
        return self.of(self.constraints, self.method, [pooled, *earlier.samples[1:]])


@stored_as("calibration")
@dataclass(frozen=True, eq=False)
class Calibration:
    """All that a model keeps of its held-out rows. `records`, by loss, serve confidence and accept.

    `truths` serve cover: they have the scores of the rows' true sets, in the same samples as a
    record. A true set that `constraints` rule out, or with a tag that training lacked, has -inf.
    """

    records: dict[str, TrackRecord]
    constraints: Constraints | None
    truths: list[Outcomes]

    def __post_init__(self) -> None:
        if not self.truths:
            raise damaged("truths")

    @cached_property
    def n_rows(self) -> int:
        """The number of independent rows."""
        return self.truths[0].evidence.n_units()

    @cached_property
    def _readings(self) -> list[Reading]:
        return [reading for sample in self.truths for reading in sample.readings()]

    def threshold(self, coverage: float) -> float:
        """Return the lowest score of the sets that a list must have, or -inf."""
        return min(coverage_threshold(reading, coverage) for reading in self._readings)

    def covering_after(self, earlier: "Calibration", *, has_groups: bool) -> "Calibration | None":
        """Pool the true sets with earlier ones, or return None if they are less probable."""
        fresh, old = self.truths[0], earlier.truths[0]
        cutoffs = np.quantile(old.scores, _COMPARED_DOWN_TO, method="lower")
        shares = [(fresh.share(fresh.scores >= at), old.share(old.scores >= at)) for at in cutoffs]
        if falls_short(shares):
            return None
        pooled = fresh.added_to(old, has_groups=has_groups)
        return replace(self, truths=[pooled, *earlier.truths[1:]])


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


def strictest_acceptance(readings: list[Reading], precision: float) -> float:
    threshold = -math.inf
    for reading in readings:
        if threshold < math.inf:
            threshold = max(threshold, acceptance_threshold(reading, precision))
    return threshold


def acceptance_threshold(reading: Reading, precision: float, span: int = 0) -> float:
    """Return the lowest score from which rows are shown to have the precision, or infinity.

    This is Learn then Test (Angelopoulos, Bates, Candès, Jordan and Lei, 2021), with the fallback
    procedure of Wiens (2003). Each binomial test asks if the first so many rows have the precision,
    and one that passes hands its part of the risk to the next. The tests are spread over the first
    `span` rows, or over all.
    """
    scores, right, weights = reading
    if not len(scores):
        return math.inf
    planned = _tests(span or len(scores))
    counts = np.minimum(list(planned), len(scores))
    lowest = scores[counts - 1] - ROUNDING
    # Later rows with the same score would be accepted too, so a test must count them.
    last = np.searchsorted(-scores, -lowest, "right") - 1
    powers = np.array([weights, weights**2])
    sums, wrong = powers.cumsum(axis=1), (powers * ~right).cumsum(axis=1)
    p_values = _chance_of_so_few_misses(sums[:, last], wrong[:, last], precision)
    if_all_right = precision ** (sums[0] ** 2 / sums[1])[counts - 1]
    threshold, level = math.inf, 0.0
    for test, share in enumerate(planned.values()):
        level += RISK * share
        if lowest[test] == -math.inf:
            break
        if if_all_right[test] > level:
            continue  # Too few rows to pass even with no error, so keep the risk for the next test.
        if p_values[test] <= level:
            threshold = float(lowest[test])
        else:
            level = 0.0
    return threshold


def _chance_of_so_few_misses(sums: np.ndarray, missed: np.ndarray, share: float) -> np.ndarray:
    """Return binomial p-values of there being no more misses, if `share` of all rows are hits.

    `sums` has the sum of some rows' weights, and then that of their squares, and `missed` has the
    same for the misses. With equal weights the test is exact. Otherwise the rows count as the
    number of plain rows whose share would vary as much (Korn and Graubard, 1998).
    """
    rate = np.minimum(missed[0] / sums[0], 1)
    spread = missed[1] * (1 - 2 * rate) + rate**2 * sums[1]
    # Misses among the heavy rows make the rate vary more than the weights alone would.
    squares = np.maximum(spread / np.maximum(rate * (1 - rate), 1e-9), sums[1])
    n_rows = sums[0] ** 2 / squares
    return betainc(np.maximum(n_rows * (1 - rate), 1e-9), n_rows * rate + 1, share)


def precision_threshold(reading: Reading, precision: float) -> float:
    """Return the lowest marginal from which a label is shown to have the precision, or infinity.

    The reading's scores are marginals. `acceptance_threshold` puts most of the RISK on a test of
    the surest eighth of the rows, which is too many for a rare label. So `span` moves that test to
    the number of rows at which, by the marginals, it is likeliest to pass. That choice does not
    look at the true labels, so the tests stay valid.
    """
    marginals, _, weights = reading
    if not len(marginals):
        return math.inf
    margins = (weights * (marginals - precision)).cumsum() / np.sqrt(np.square(weights).cumsum())
    span = round((margins.argmax() + 1) / _SHORT_FROM)
    logs = reading._replace(scores=np.log(np.maximum(marginals, 1e-300)))
    return math.exp(acceptance_threshold(logs, precision, span))


def recall_threshold(reading: Reading, recall: float) -> float:
    """Return the highest threshold that is shown to have the recall, or -inf.

    The reading has the marginals of rows with the label. As a threshold, the k-th lowest gives too
    little recall only if fewer than k rows fell below the true `1 - recall` quantile. The chance of
    that is binomial, and k is the largest for which it is within the RISK.
    """
    rising, powers = reading.scores[::-1], np.array([reading.weights, reading.weights**2])[:, ::-1]
    below = powers.cumsum(axis=1) - powers
    passes = _chance_of_so_few_misses(powers.sum(axis=1, keepdims=True), below, recall) <= RISK
    k = np.logical_and.accumulate(passes).sum()
    return float(rising[k - 1]) * (1 - ROUNDING) if k else -math.inf


def coverage_threshold(reading: Reading, coverage: float) -> float:
    """Return the score that a new row's true set reaches with probability `coverage`, or -inf.

    This is split conformal prediction, on the scores of true sets. Keeping every set above one
    probability gives the shortest lists on average (Sadinle, Lei and Wasserman, 2019).
    """
    # On this scale, the new row weighs 1.
    weights = worth(reading.weights)
    place = np.searchsorted(weights.cumsum(), (weights.sum() + 1) * coverage - 1e-9)
    return float(reading.scores[place]) if place < len(weights) else -math.inf


def coverage_rank(n_rows: int, coverage: float) -> int:
    """Return the place, from 1 for the highest, of the score that is the conformal threshold."""
    return max(math.ceil((n_rows + 1) * coverage - 1e-9), 1)


def _tests(n_rows: int) -> dict[int, float]:
    """Return the numbers of rows to test, ascending, each with its own part of the risk."""
    shares = [min(_STARTS)]
    while shares[-1] < 1:
        shares.append(shares[-1] * (_LONG_STEP if shares[-1] < 0.99 * _SHORT_FROM else _SHORT_STEP))
    tests = {min(n_rows, max(1, round(share * n_rows))): 0.0 for share in shares}
    for start, risk in _STARTS.items():
        tests[min(tests, key=lambda count: abs(count - start * n_rows))] += risk
    return tests


def highest_percent(below: float, is_supported: Callable[[float], bool]) -> float:
    """Return the highest whole percent under `below` that is supported, as a share, or 0."""
    shares = (percent / 100 for percent in range(math.ceil(100 * below) - 1, 0, -1))
    return next(filter(is_supported, shares), 0.0)
