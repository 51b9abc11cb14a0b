"""How two labels go together, beyond what the features explain.

A model gives each row both labels' probabilities. One odds ratio for all rows then fixes the row's
chances of both, either and neither (Plackett, 1965), and is estimated by its likelihood. Small
errors in the probabilities hardly move it, since it is orthogonal to them (Palmgren, 1989).
"""

from collections.abc import Iterator

import numpy as np
from scipy.interpolate import CubicSpline
from scipy.special import chdtri

from labelchain._calibration.track_record import apply_curve, fit_curve
from labelchain._labels.values import UNKNOWN

_FEWEST_ROWS = 5
# The likelihood is worked out at the first log odds ratios, and interpolated at the second.
_KNOTS, _GRID = np.arange(-9.75, 10, 0.5), np.linspace(-9.75, 9.75, 3901)
# Labels that never meet have no finite estimate, so a wide normal prior of this spread gives one.
_PRIOR = 5.0
_LEAST_CHANCE = 1e-4


def candidate_pairs(Y: np.ndarray, is_bound: np.ndarray) -> np.ndarray:
    """Return the pairs (2, n) that have enough rows, and are not bound by their definitions."""
    is_common = np.minimum((Y == 1).sum(axis=0), (Y == 0).sum(axis=0)) >= _FEWEST_ROWS
    return np.array(np.nonzero(np.triu(np.outer(is_common, is_common) & ~is_bound, 1)))


def associations(
    marginals: np.ndarray, Y: np.ndarray, pairs: np.ndarray, most: int
) -> Iterator[tuple[int, int, float, float, float]]:
    """Yield the `most` pairs that go together or apart most clearly, with a 95% interval each."""
    is_known, chances = Y != UNKNOWN, np.full(Y.shape, 0.5)
    for label in np.unique(pairs):
        # A penalised model is too timid, which would leave a part of a shared cause unexplained.
        rows = is_known[:, label]
        log_proba = np.log(np.maximum(marginals[rows, label], 1e-300))
        curve = fit_curve(log_proba, Y[rows, label] == 1, np.ones(rows.sum()))
        chances[rows, label] = np.clip(
            apply_curve(curve, log_proba), _LEAST_CHANCE, 1 - _LEAST_CHANCE
        )
    errors, variances = is_known * (Y - chances), is_known * chances * (1 - chances)
    # Half a row more keeps one chance meeting of two rare labels from counting for much.
    clarity = np.abs(errors.T @ errors) / np.sqrt(variances.T @ variances + 0.5)
    for one, other in pairs.T[np.argsort(-clarity[*pairs], kind="stable")[:most]].tolist():
        if (rows := is_known[:, one] & is_known[:, other]).sum() >= 2 * _FEWEST_ROWS:
            both = np.ix_(rows, [one, other])
            yield one, other, *_estimate(chances[both], Y[both] == 1)


def _estimate(chances: np.ndarray, are_on: np.ndarray) -> tuple[float, float, float]:
    # Turn each row's table so that what happened is its cell of "both". Turning one label over
    # inverts the odds ratio.
    p, q = np.where(are_on, chances, 1 - chances).T
    excess = np.expm1(np.outer(_KNOTS, np.where(are_on[:, 0] == are_on[:, 1], 1, -1)))
    middle = 1 + (p + q) * excess
    root = np.sqrt(np.maximum(middle**2 - 4 * excess * (1 + excess) * p * q, 0))
    both = 2 * (1 + excess) * p * q / (middle + root)
    log_posterior = CubicSpline(_KNOTS, np.log(both).sum(axis=1))(_GRID) - (_GRID / _PRIOR) ** 2 / 2
    likely = _GRID[2 * (log_posterior.max() - log_posterior) <= chdtri(1, 0.05)]
    return float(_GRID[log_posterior.argmax()]), float(likely[0]), float(likely[-1])
