"""The statistics of a promise: confidence and thresholds, from a record of held-out answers.

Here a score is a log-probability that the model gives to a label set. Each threshold keeps its
promise on new rows that are drawn like the held-out ones.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize
from scipy.special import bdtr, expit

from labelchain._search.constraints import Constraints
from labelchain._util.stored import damaged, stored_as

# The chance that a promise of precision or recall is wrong, so each has 95% confidence.
RISK = 0.05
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


@stored_as("track_record")
@dataclass(frozen=True, eq=False)
class TrackRecord:
    """How one loss did on held-out rows: its answers' `scores`, descending, and which were `right`.

    `curve` turns a score into a confidence (see `fit_curve`). The record holds only for answers
    that are found under the same `constraints` and by the same search `method`.
    """

    constraints: Constraints | None
    method: str | None
    scores: np.ndarray
    right: np.ndarray
    curve: np.ndarray
    # The highest held-out score. A higher one gets the same confidence, as no row vouches for more.
    highest: float = 0.0
    # The final model's record on its training rows, if a threshold must pass that too. See
    # `held_out.learn_from`.
    in_training: "TrackRecord | None" = None

    def __post_init__(self) -> None:
        _check_descending(self.scores)
        if self.right.dtype != bool or self.right.shape != self.scores.shape:
            raise damaged("right")
        if not isinstance(self.in_training, TrackRecord | None):
            raise damaged("in_training")
        if self.curve.shape != (3,) or not (np.abs(self.curve) < 1e100).all():
            raise damaged("curve")

    @classmethod
    def of(
        cls,
        constraints: Constraints | None,
        method: str | None,
        scores: np.ndarray,
        right: np.ndarray,
        tested: np.ndarray,
    ) -> "TrackRecord":
        """Fit the curve to all the rows, but keep for thresholds only the `tested` ones."""
        order = tested[np.argsort(-scores[tested], kind="stable")]
        curve, highest = fit_curve(scores, right), float(scores.max())
        return cls(constraints, method, scores[order], right[order], curve, highest)

    def confidence(self, scores: np.ndarray) -> np.ndarray:
        return apply_curve(self.curve, np.minimum(scores, self.highest))

    def threshold(self, precision: float) -> float:
        """Return the lowest score that is accepted, or infinity."""
        lowest = acceptance_threshold(self.scores, self.right, precision)
        return max(lowest, self.in_training.threshold(precision)) if self.in_training else lowest

    def highest_precision(self, below: float = 1) -> float:
        """Return the highest whole percent under `below` at which some rows are accepted, or 0."""
        return highest_percent(below, lambda precision: self.threshold(precision) < math.inf)


@stored_as("calibration")
@dataclass(frozen=True, eq=False)
class Calibration:
    """All that a model keeps of its held-out rows. `records`, by loss, serve confidence and accept.

    `truth_scores` serve cover: they are the scores of the rows' true sets, descending. A true set
    that `constraints` rule out, or that has a tag which training lacked, has -inf.
    """

    records: dict[str, TrackRecord]
    constraints: Constraints | None
    truth_scores: np.ndarray

    def __post_init__(self) -> None:
        _check_descending(self.truth_scores)


def _check_descending(scores: np.ndarray) -> None:
    shaped = scores.ndim == 1 and scores.dtype == np.float64
    if not (shaped and (scores < np.inf).all() and (scores[1:] <= scores[:-1]).all()):
        raise damaged("scores")


def fit_curve(log_proba: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Fit the curve from an answer's probability p to the chance that the answer is right.

    This is beta calibration (Kull, Silva Filho and Flach, 2017). It returns a, b and c in
    logit(chance) = a log p - b log(1 - p) + c. With a and b at least 0, the rows keep their order.
    """
    terms, n_right = _terms(log_proba), int(right.sum())
    # Aim just short of 0 and 1, as Platt scaling does, or c would be infinite if all were right.
    target = np.where(right, (n_right + 1) / (n_right + 2), 1 / (len(right) - n_right + 2))

    def objective(curve: np.ndarray) -> tuple[float, np.ndarray]:
        logits, distance = terms @ curve, curve - _IDENTITY
        log_loss = np.logaddexp(0, logits).sum() - target @ logits
        gradient = (expit(logits) - target) @ terms + _PENALTY * distance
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


def acceptance_threshold(
    scores: np.ndarray, right: np.ndarray, precision: float, span: int = 0
) -> float:
    """Return the lowest score from which rows are shown to have the precision, or infinity.

    This is Learn then Test (Angelopoulos, Bates, Candès, Jordan and Lei, 2021), with the fallback
    procedure of Wiens (2003). `scores` are in descending order. Each exact binomial test asks if
    the first so many rows have the precision, and one that passes hands its part of the risk to the
    next. The tests are spread over the first `span` rows, or over all.
    """
    if not len(scores):
        return math.inf
    errors, threshold, level = np.cumsum(~right), math.inf, 0.0
    for planned, share in _tests(span or len(scores)).items():
        count = min(planned, len(scores))
        level += RISK * share
        if scores[count - 1] == -math.inf:
            break
        if precision**count > level:
            continue  # Too few rows to pass even with no error, so keep the risk for the next test.
        # Later rows with the same score would be accepted too, so the test must count them.
        lowest = float(scores[count - 1]) - ROUNDING
        with_ties = int(np.searchsorted(-scores, -lowest, "right"))
        if bdtr(errors[with_ties - 1], with_ties, 1 - precision) <= level:
            threshold = lowest
        else:
            level = 0.0
    return threshold


def precision_threshold(marginals: np.ndarray, is_true: np.ndarray, precision: float) -> float:
    """Return the lowest marginal from which a label is shown to have the precision, or infinity.

    `acceptance_threshold` puts most of the RISK on a test of the surest eighth of the rows, which
    is too many for a rare label. So `span` moves that test to the number of rows at which, by the
    marginals, it is likeliest to pass. That choice does not look at the true labels, so the tests
    stay valid.
    """
    if not len(marginals):
        return math.inf
    order = np.argsort(-marginals, kind="stable")
    falling, counts = marginals[order], np.arange(1, len(order) + 1)
    start = counts[((falling - precision).cumsum() / np.sqrt(counts)).argmax()]
    scores, span = np.log(np.maximum(falling, 1e-300)), round(start / _SHORT_FROM)
    return math.exp(acceptance_threshold(scores, is_true[order], precision, span))


def recall_threshold(marginals: np.ndarray, recall: float) -> float:
    """Return the highest threshold that is shown to have the recall, or -inf.

    `marginals` are those of rows that have the label. As a threshold, the k-th lowest gives too
    little recall only if fewer than k rows fell below the true `1 - recall` quantile. The chance of
    that is binomial, and k is the largest for which it is within the RISK.
    """
    n_rows = len(marginals)
    k = np.count_nonzero(bdtr(np.arange(n_rows), n_rows, 1 - recall) <= RISK)
    return float(np.sort(marginals)[k - 1]) * (1 - ROUNDING) if k else -math.inf


def coverage_threshold(truth_scores: np.ndarray, coverage: float) -> float:
    """Return the score that a new row's true set reaches with probability `coverage`, or -inf.

    This is split conformal prediction, on `truth_scores` in descending order. Keeping every set
    above one probability gives the shortest lists on average (Sadinle, Lei and Wasserman, 2019).
    """
    rank = coverage_rank(len(truth_scores), coverage)
    return float(truth_scores[rank - 1]) if rank <= len(truth_scores) else -math.inf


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
