"""The statistics of a promise: confidence and thresholds, from a record of held-out answers."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize
from scipy.special import bdtr, expit

from labelchain._search.constraints import Constraints
from labelchain._util.stored import damaged, stored_as

# From the probability that a model gives its answer to the chance that the answer is right.
#
# This is beta calibration (Kull, Silva Filho and Flach, 2017): logit(chance) = a log p - b log(1 -
# p) + c. With a and b at least 0 it keeps the order of the rows.

# The curve that changes nothing, and how hard a and b are pulled towards it.
_IDENTITY, _PULL = np.array([1.0, 1.0, 0.0]), np.array([1.0, 1.0, 0.0])
# A tree's probability of exactly 0 or 1 must not outweigh the other rows.
_LOWEST_LOG, _HIGHEST_LOG = -50.0, -1e-7


def fit_curve(log_proba: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Return a, b and c, from answers to rows that the model has not seen."""
    terms, n_right = _terms(log_proba), int(right.sum())
    # Platt's targets keep c finite where every answer is right, or none is.
    target = np.where(right, (n_right + 1) / (n_right + 2), 1 / (len(right) - n_right + 2))

    def objective(curve: np.ndarray) -> tuple[float, np.ndarray]:
        logits, pull = terms @ curve, _PULL * (curve - _IDENTITY)
        value = np.logaddexp(0, logits).sum() - target @ logits + pull @ (curve - _IDENTITY) / 2
        return value, (expit(logits) - target) @ terms + pull

    bounds = [(0, None), (0, None), (None, None)]
    return minimize(objective, _IDENTITY, jac=True, method="L-BFGS-B", bounds=bounds).x


def apply_curve(curve: np.ndarray, log_proba: np.ndarray) -> np.ndarray:
    """Return the chance that each answer is right."""
    return expit(_terms(log_proba) @ curve)


def _terms(log_proba: np.ndarray) -> np.ndarray:
    terms = np.ones((len(log_proba), 3))
    terms[:, 0] = log_proba = np.minimum(np.maximum(log_proba, _LOWEST_LOG), _HIGHEST_LOG)
    terms[:, 1] = -np.log(-np.expm1(log_proba))
    return terms


# Thresholds that keep a promise on new rows, drawn like the calibration rows.

RISK = 0.05
# A set's log-probability rounds differently in a search and when it is scored alone.
ROUNDING = 1e-9
# Where runs of tests start, as a share of the rows, and the share of the risk that each gets.
_STARTS = {1 / 64: 0.03, 1 / 32: 0.05, 1 / 16: 0.12, 1 / 8: 0.72, 1 / 4: 0.04, 1 / 2: 0.04}
# A few rows are noisy, and every test of them may break the run. So steps are long at first.
_LONG_STEP, _SHORT_STEP, _SHORT_FROM = 2**0.5, 2 ** (1 / 24), 1 / 8


def acceptance_threshold(
    scores: np.ndarray, right: np.ndarray, precision: float, span: int = 0
) -> float:
    """Return the lowest score from which rows are shown to have the precision, or infinity.

    This is Learn then Test (Angelopoulos, Bates, Candès, Jordan and Lei, 2021), with the fallback
    procedure of Wiens (2003): exact binomial tests go down the falling `scores`, and each one that
    passes hands its share of the risk to the next. The tests are laid out over `span` rows, or all.
    """
    errors, threshold, level = np.cumsum(~right), math.inf, 0.0
    for planned, share in _tests(span or len(scores)).items() if len(scores) else ():
        count, level = min(planned, len(scores)), level + RISK * share
        if scores[count - 1] == -math.inf:
            break
        if precision**count > level:
            continue  # Not even a clean record could pass, so the share is not spent.
        # The test must count every row that the threshold would take, rounding included.
        lowest = float(scores[count - 1]) - ROUNDING
        with_ties = int(np.searchsorted(-scores, -lowest, "right"))
        if bdtr(errors[with_ties - 1], with_ties, 1 - precision) <= level:
            threshold = lowest
        else:
            level = 0.0
    return threshold


def precision_threshold(marginals: np.ndarray, is_true: np.ndarray, precision: float) -> float:
    """Return the lowest marginal from which a label is shown to have the precision, or infinity.

    A label is far rarer than a right answer, so the main run of tests starts where the marginals
    themselves expect the clearest pass. That choice does not look at the truth.
    """
    if not len(order := np.argsort(-marginals, kind="stable")):
        return math.inf
    falling, counts = marginals[order], np.arange(1, len(order) + 1)
    start = counts[((falling - precision).cumsum() / np.sqrt(counts)).argmax()]
    scores, span = np.log(np.maximum(falling, 1e-300)), round(start / _SHORT_FROM)
    return math.exp(acceptance_threshold(scores, is_true[order], precision, span))


def recall_threshold(marginals: np.ndarray, recall: float) -> float:
    """Return the highest threshold that is shown to have the recall, or -inf.

    `marginals` are those of rows that have the label. The k-th lowest gives too little recall
    only if under k rows fell in the lowest `1 - recall` of their distribution.
    """
    n_rows = len(marginals)
    k = np.count_nonzero(bdtr(np.arange(n_rows), n_rows, 1 - recall) <= RISK)
    return float(np.sort(marginals)[k - 1]) * (1 - ROUNDING) if k else -math.inf


def coverage_threshold(truth_scores: np.ndarray, coverage: float) -> float:
    """Return the score that a new row's true set reaches with probability `coverage`, or -inf.

    This is split conformal prediction. Keeping every set above one probability gives the shortest
    lists on average (Sadinle, Lei and Wasserman, 2019). `truth_scores` fall.
    """
    rank = coverage_rank(len(truth_scores), coverage)
    return float(truth_scores[rank - 1]) if rank <= len(truth_scores) else -math.inf


def coverage_rank(n_rows: int, coverage: float) -> int:
    return max(math.ceil((n_rows + 1) * coverage - 1e-9), 1)


def _tests(n_rows: int) -> dict[int, float]:
    """Map the row counts to test, in rising order, to their own share of the risk."""
    shares = [min(_STARTS)]
    while shares[-1] < 1:
        shares.append(shares[-1] * (_LONG_STEP if shares[-1] < 0.99 * _SHORT_FROM else _SHORT_STEP))
    tests = {min(n_rows, max(1, round(share * n_rows))): 0.0 for share in shares}
    for start, risk in _STARTS.items():
        tests[min(tests, key=lambda count: abs(count - start * n_rows))] += risk
    return tests


# What a model keeps of its answers to rows that it had not seen.


@stored_as("track_record")
@dataclass(frozen=True, eq=False)
class TrackRecord:
    """The answers of one way of deciding: their log-probabilities, falling, and which were right.

    It says nothing of answers under other `constraints`, or by another search `method`.
    """

    constraints: Constraints | None
    method: str | None
    scores: np.ndarray
    right: np.ndarray
    curve: np.ndarray
    # No row shows what a higher score is worth, so the curve is flat from here.
    highest: float = 0.0
    # The final model's record on its own training rows, where folds cannot stand in for it.
    in_training: "TrackRecord | None" = None

    def __post_init__(self) -> None:
        _check_falling(self.scores)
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
        """All the rows shape the curve, and only the `tested` ones are evidence for a promise."""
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
        percents = range(math.ceil(100 * below) - 1, 0, -1)
        return next((p for p in percents if self.threshold(p / 100) < math.inf), 0) / 100


@stored_as("calibration")
@dataclass(frozen=True, eq=False)
class Calibration:
    """A track record for each loss, and the true sets' log-probabilities, falling.

    A true set that `constraints` rule out, or that has a tag which training lacked, has -inf.
    """

    records: dict[str, TrackRecord]
    constraints: Constraints | None
    truth_scores: np.ndarray

    def __post_init__(self) -> None:
        _check_falling(self.truth_scores)


def _check_falling(scores: np.ndarray) -> None:
    shaped = scores.ndim == 1 and scores.dtype == np.float64
    if not (shaped and (scores < np.inf).all() and (scores[1:] <= scores[:-1]).all()):
        raise damaged("scores")
