"""The statistics of a promise: thresholds on scores, from a record of held-out answers.

Each threshold keeps its promise on new rows that are drawn like those of one reading (see
`evidence`), and a promise takes the strictest threshold of all the readings.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

import numpy as np
import pandas as pd
from scipy.special import betainc

from labelchain._calibration.evidence import RISK, Outcomes, Reading, worth

# Thresholds are lowered by this, so that a score right at one still passes. A search and a direct
# calculation can round the same set's score differently.
ROUNDING = 1e-9

# `acceptance_threshold` tests ever larger shares of the rows, surest first. A failed test ends the
# sequence, so a new one starts at each of these shares. The values are their parts of the RISK.
_STARTS = {1 / 64: 0.03, 1 / 32: 0.05, 1 / 16: 0.12, 1 / 8: 0.72, 1 / 4: 0.04, 1 / 2: 0.04}
# How many times more rows each test takes than the last. Tests of few rows often fail by bad luck,
# so below the share `_SHORT_FROM` the steps are long and the tests few.
_LONG_STEP, _SHORT_STEP, _SHORT_FROM = 2**0.5, 2 ** (1 / 24), 1 / 8

# The latest rows are too few for a test. If they fall short of a promise by the first of these many
# standard errors, its threshold moves until they are ahead of it by the second.
_ALARMING, _GUARD_MARGIN = 1.0, 0.7
# Fewer rows than this move a threshold only if they break its promise beyond chance.
_FEWEST_TO_GUARD = 10
# With fewer misses than this, nothing shows that a row's tags do not all fail together.
_FEWEST_MISSES = 5

Sample = TypeVar("Sample", bound=Outcomes)


class Readings(NamedTuple):
    """The readings that a promise is tested on, and those of the `latest` rows, its guard."""

    tested: list[Reading]
    latest: list[Reading]

    @classmethod
    def of(
        cls,
        samples: Sequence[Sample],
        rows: Callable[[Sample], np.ndarray | bool] = lambda sample: True,
        entries: Callable[[Sample], np.ndarray | bool] = lambda sample: True,
    ) -> "Readings":
        """The two functions give masks of the rows of a sample, and of its entries, to count."""
        tested = [
            sample.reading(weights, entries(sample))
            for sample in samples
            for weights in sample.evidence.readings(rows(sample))
        ]
        held_out = samples[0]
        weights = held_out.evidence.weights * rows(held_out)
        latest = [
            held_out.reading(weights * own, entries(held_out)) for own in held_out.evidence.latest
        ]
        return cls(tested, [reading for reading in latest if len(reading.scores)])

    def for_acceptance(self, precision: float, *, is_changing: bool = False) -> float:
        """Return the lowest score from which whole answers have the precision, or infinity.

        In a world that is known to change, the guard needs no alarm of its own.
        """
        threshold = -math.inf
        for reading in self.tested:
            if threshold < math.inf:
                threshold = max(threshold, acceptance_threshold(reading, precision))
        return _raised(threshold, self.latest, precision, is_changing)

    def for_precision(self, precision: float) -> float:
        """Return the lowest marginal from which tags have the precision, or infinity."""
        threshold = max(precision_threshold(reading, precision) for reading in self.tested)
        return _raised(threshold, self.latest, precision)

    def for_recall(self, recall: float, risk: float = RISK) -> float:
        """Return the highest marginal that this share of the true tags reaches, or -inf."""
        threshold = min(recall_threshold(reading, recall, risk) for reading in self.tested)
        return _lowered(threshold, self.latest, recall, _GUARD_MARGIN)

    def for_coverage(self, coverage: float) -> float:
        """Return the lowest score of the sets that a list must have, or -inf."""
        threshold = min(coverage_threshold(reading, coverage) for reading in self.tested)
        return _lowered(threshold, self.latest, coverage, 0)


class Misses(NamedTuple):
    """For each of some thresholds: the `rate` of misses, as if it were that of `n` plain rows.

    With equal weights and an entry a row, `n` is the number of rows. Otherwise it is the number
    whose rate would vary as much (Korn and Graubard, 1998).
    """

    rate: np.ndarray
    n: np.ndarray

    @classmethod
    def of_the_first(cls, reading: Reading) -> "Misses":
        """Return the rate of wrong entries among the first 1, 2, 3, ..."""
        _, right, weights, rows = reading
        wrong, squares = ~right, weights**2
        # How many entries of the same row come earlier, and how many wrong ones.
        n_earlier, n_wrong = _earlier(np.ones(len(right)), rows), _earlier(wrong, rows)
        steps = [
            weights,
            squares,
            weights * wrong,
            squares * (2 * n_earlier + 1),
            squares * (n_wrong + wrong * (n_earlier + 1)),
            squares * wrong * (2 * n_wrong + 1),
        ]
        return cls._of(*np.cumsum(steps, axis=1), wrong.cumsum())

    @classmethod
    def below_each(cls, reading: Reading) -> "Misses":
        """Return the share of the entries that lie below each one, from the lowest up."""
        weights, rows = reading.weights[::-1], None if reading.rows is None else reading.rows[::-1]
        squares, sizes = weights**2, 1 if rows is None else np.bincount(rows)[rows]
        n_lower = _earlier(np.ones(len(weights)), rows)
        steps = np.array([weights, squares * sizes, squares * (2 * n_lower + 1)])
        missed, products, missed_squares = steps.cumsum(axis=1) - steps
        totals = weights.sum(), squares.sum(), missed, steps[1].sum()
        return cls._of(*totals, products, missed_squares, np.arange(len(weights)))

    @classmethod
    def _of(cls, *sums: np.ndarray) -> "Misses":
        """The sums are of the entries' weights, of their squares, and of the misses' weights.

        Then, with a row's weight of entries k and of misses e, come those of k², ek and e² over the
        rows. Last is the number of misses.
        """
        total, squares, missed, row_squares, products, missed_squares, n_missed = sums
        rate = np.minimum(missed / total, 1)
        spread = missed_squares - 2 * rate * products + rate**2 * row_squares
        least = np.where(n_missed < _FEWEST_MISSES, row_squares, squares)
        return cls(rate, total**2 / np.maximum(spread / np.maximum(rate * (1 - rate), 1e-9), least))

    def take(self, places: np.ndarray | int) -> "Misses":
        return Misses(self.rate[places], self.n[places])

    def chance_of_so_few(self, share: float) -> np.ndarray:
        """Return the binomial p-values of no more misses, if `share` of all entries are hits."""
        return betainc(np.maximum(self.n * (1 - self.rate), 1e-9), self.n * self.rate + 1, share)

    def reach(self, share: float, margin: float) -> np.ndarray:
        """Tell where the hits, less `margin` standard errors, are that share."""
        error = np.sqrt(share * (1 - share) / self.n)
        return 1 - self.rate - margin * error >= share - ROUNDING

    def are_alarming(self, share: float) -> bool:
        """Tell whether the hits, at one threshold, fall short of that share."""
        if self.n >= _FEWEST_TO_GUARD:
            return not self.reach(share, -_ALARMING)
        n_missed = self.n * self.rate
        return bool(n_missed and betainc(n_missed, self.n - n_missed + 1, 1 - share) < RISK)


def _earlier(values: np.ndarray, rows: np.ndarray | None) -> np.ndarray:
    """For each entry, add up the values of the earlier entries of its row."""
    if rows is None:
        return np.zeros(len(values))
    return pd.Series(values, dtype=float).groupby(rows).cumsum().to_numpy() - values


def _raised(
    threshold: float, latest: list[Reading], precision: float, is_changing: bool = False
) -> float:
    """Raise a threshold until the latest rows above it have the precision, if there is cause."""
    raised, is_alarmed = threshold, is_changing
    for reading in latest:
        if not (n_taken := int(np.count_nonzero(reading.scores >= threshold))):
            continue
        scores, misses = reading.scores, Misses.of_the_first(reading)
        is_alarmed |= misses.take(n_taken - 1).are_alarming(precision)
        # No threshold parts equal scores.
        is_last = np.append(scores[1:] < scores[:-1] - ROUNDING, True)
        passing = np.flatnonzero(is_last & misses.reach(precision, _GUARD_MARGIN))
        if not len(passing):
            raised = math.inf
        elif passing[-1] < n_taken - 1:
            raised = max(raised, float(scores[passing[-1]]) - ROUNDING)
    return raised if is_alarmed else threshold


def _lowered(threshold: float, latest: list[Reading], share: float, margin: float) -> float:
    """Lower a threshold until that share of the latest rows reaches it, if there is cause."""
    lowered, is_alarmed = threshold, False
    for reading in latest:
        misses, n_missed = Misses.below_each(reading), int(np.sum(reading.scores < threshold))
        # If the threshold misses every row, judge it as if it missed all but one.
        is_alarmed |= misses.take(min(n_missed, len(reading.scores) - 1)).are_alarming(share)
        n_passing = np.logical_and.accumulate(misses.reach(share, margin)).sum()
        lowest = float(reading.scores[-max(n_passing, 1)])
        lowered = min(lowered, lowest - abs(lowest) * ROUNDING)
    return lowered if is_alarmed else threshold


def acceptance_threshold(reading: Reading, precision: float, span: int = 0) -> float:
    """Return the lowest score from which rows are shown to have the precision, or infinity.

    This is Learn then Test (Angelopoulos, Bates, Candès, Jordan and Lei, 2021), with the fallback
    procedure of Wiens (2003). Each binomial test asks if the first so many rows have the precision,
    and one that passes hands its part of the risk to the next. The tests are spread over the first
    `span` rows, or over all.
    """
    scores, weights = reading.scores, reading.weights
    if not len(scores):
        return math.inf
    planned = _tests(span or len(scores))
    counts = np.minimum(list(planned), len(scores))
    lowest = scores[counts - 1] - ROUNDING
    # Later rows with the same score would be accepted too, so a test must count them.
    last = np.searchsorted(-scores, -lowest, "right") - 1
    p_values = Misses.of_the_first(reading).take(last).chance_of_so_few(precision)
    if_all_right = precision ** (weights.cumsum() ** 2 / np.square(weights).cumsum())[counts - 1]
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


def precision_threshold(reading: Reading, precision: float) -> float:
    """Return the lowest marginal from which a label is shown to have the precision, or infinity.

    The reading's scores are marginals. `acceptance_threshold` puts most of the RISK on a test of
    the surest eighth of the rows, which is too many for a rare label. So `span` moves that test to
    the number of rows at which, by the marginals, it is likeliest to pass. That choice does not
    look at the true labels, so the tests stay valid.
    """
    marginals, weights = reading.scores, reading.weights
    if not len(marginals):
        return math.inf
    margins = (weights * (marginals - precision)).cumsum() / np.sqrt(np.square(weights).cumsum())
    span = round((margins.argmax() + 1) / _SHORT_FROM)
    logs = reading._replace(scores=np.log(np.maximum(marginals, 1e-300)))
    return math.exp(acceptance_threshold(logs, precision, span))


def recall_threshold(reading: Reading, recall: float, risk: float = RISK) -> float:
    """Return the highest threshold that is shown to have the recall, or -inf.

    The reading has the marginals of rows with the label. As a threshold, the k-th lowest gives too
    little recall only if fewer than k rows fell below the true `1 - recall` quantile. The chance of
    that is binomial, and k is the largest for which it is within the risk.
    """
    if not len(reading.scores):
        return -math.inf
    k = np.logical_and.accumulate(Misses.below_each(reading).chance_of_so_few(recall) <= risk).sum()
    return float(reading.scores[-k]) * (1 - ROUNDING) if k else -math.inf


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
