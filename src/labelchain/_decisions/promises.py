"""Thresholds that keep a promise on new rows, drawn like the calibration rows."""

import math

import numpy as np
from scipy.special import bdtr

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
