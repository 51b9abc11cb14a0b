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


def acceptance_threshold(scores: np.ndarray, right: np.ndarray, precision: float) -> float:
    """Return the lowest score from which rows are shown to have the precision, or infinity.

    This is Learn then Test (Angelopoulos, Bates, Candès, Jordan and Lei, 2021), with the fallback
    procedure of Wiens (2003): exact binomial tests go down the falling `scores`, and each one that
    passes hands its share of the risk to the next.
    """
    errors, threshold, level = np.cumsum(~right), math.inf, 0.0
    for count, share in _tests(len(scores)).items() if len(scores) else ():
        level += RISK * share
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


def highest_precision(scores: np.ndarray, right: np.ndarray, below: float) -> float:
    """Return the highest whole percent under `below` at which some rows are accepted, or 0."""
    percents = range(math.ceil(100 * below) - 1, 0, -1)
    passing = (p for p in percents if acceptance_threshold(scores, right, p / 100) < math.inf)
    return next(passing, 0) / 100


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
