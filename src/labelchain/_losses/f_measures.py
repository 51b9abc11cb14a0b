"""F-measures: of each row, and the macro and micro F1 of a whole data set."""

from abc import abstractmethod
from dataclasses import dataclass

import numpy as np

from labelchain._losses.base import Choices, DecidingLoss, mean_of_rows, outcomes
from labelchain._search.sums import Sums
from labelchain._util.errors import InputError


@dataclass(frozen=True)
class ExampleF(DecidingLoss):
    """The mean of the rows' F-measures. Recall counts `beta` times. Two empty sets score 1."""

    needs_sizes = True

    beta: float = 1.0

    def __post_init__(self) -> None:
        if not 0.001 <= self.beta <= 1000:
            raise InputError(f"BETA in f:BETA must be from 0.001 to 1000, not {self.beta:g}.")

    @property
    def name(self) -> str:
        return "f1" if self.beta == 1 else f"f:{self.beta:g}"

    def decide(self, belief: Sums, choices: Choices) -> np.ndarray:
        return _maximise_f(belief, choices, self.beta**2)

    def score(
        self, truth: np.ndarray, predicted: np.ndarray, weight: np.ndarray | None = None
    ) -> float:
        hits, alarms, misses = (mask.sum(axis=1) for mask in outcomes(truth, predicted))
        errors = alarms + self.beta**2 * misses
        shortfall = errors / np.maximum(errors + (1 + self.beta**2) * hits, 1e-300)
        return mean_of_rows(1 - shortfall, truth, weight)


def _maximise_f(belief: Sums, choices: Choices, b2: float) -> np.ndarray:
    """Apply the general F-measure maximiser (Dembczyński, Waegeman, Cheng and Hüllermeier, 2011).

    The expected F1 of a set of k labels is a sum over them: label j adds
    sum_s 2 P(y_j = 1, |y| = s) / (s + k). So the best set of each size is a top-k choice.
    """
    # One freak sample of a thousand labels must not cost a thousand sizes.
    sizes = np.flatnonzero(belief.by_size.any(axis=(0, 2)))
    by_size, (smallest, largest) = belief.by_size[:, sizes], choices.size_range()
    best = np.zeros(belief.marginals.shape, np.int8)
    best_f = np.where(choices.allows_empty(), belief.empty, -np.inf)
    # No set of k labels beats having the k likeliest labels for every true size at once.
    counts = np.arange(1, largest.max() + 1)
    most_hits = np.sort(by_size, axis=2)[:, :, : -len(counts) - 1 : -1].cumsum(axis=2)
    ceilings = np.einsum("rsk,sk->rk", most_hits, (1 + b2) / (b2 * sizes[:, None] + counts))
    ceilings[(counts < smallest[:, None]) | (counts > largest[:, None])] = -np.inf
    # Each row tries its sizes from the most promising, while one could still win.
    for tried in np.argsort(-ceilings, axis=1, kind="stable").T:
        if not (rows := np.flatnonzero(ceilings[np.arange(len(best)), tried] > best_f)).size:
            break
        size = counts[tried[rows]]
        hit_values = (1 + b2) / (b2 * sizes + size[:, None])
        gains = np.einsum("rs,rsj->rj", hit_values, by_size[rows])
        sets, f = choices.take(rows).best_of_size(gains, size, best_f[rows])
        better = f > best_f[rows]
        best[rows[better]], best_f[rows[better]] = sets[better], f[better]
    for row in np.flatnonzero(best_f == -np.inf).tolist():
        best[row] = choices.any_set(row, belief.marginals[row] - 0.5)
    return best


@dataclass(frozen=True, eq=False)
class ThresholdedLoss(DecidingLoss):
    """An F1 of a whole data set. It decides by a threshold for each label, which is learned.

    At the best F1, a label is worth predicting when its probability exceeds half of that F1
    (Lipton, Elkan and Naryanaswamy, 2014). The F1 used is the one that the marginals expect, which
    needs no search over the few true positives of a rare label.
    """

    thresholds: np.ndarray | None = None

    @abstractmethod
    def learn_thresholds(
        self, occurs: np.ndarray, marginals: np.ndarray, weight: np.ndarray
    ) -> np.ndarray:
        """Return each label's threshold, from marginals of rows that the model has not seen.

        `occurs` marks the labels that new rows can be expected to have.
        """

    def decide(self, belief: Sums, choices: Choices) -> np.ndarray:
        return choices.best(belief.marginals - self.thresholds)


class MacroF1(ThresholdedLoss):
    """The mean of the labels' F1. A label that is neither true nor predicted counts as 0."""

    name = "macro-f1"

    def score(
        self, truth: np.ndarray, predicted: np.ndarray, weight: np.ndarray | None = None
    ) -> float:
        return float(_f1(*_totals(truth, predicted, weight)).mean())

    def learn_thresholds(
        self, occurs: np.ndarray, marginals: np.ndarray, weight: np.ndarray
    ) -> np.ndarray:
        columns = zip(marginals.T, occurs, strict=True)
        # A label that never occurs has no F1 to gain.
        return np.array([_half_best_f1(p, weight) if can else 0.5 for p, can in columns])


class MicroF1(ThresholdedLoss):
    """The F1 of all cells together."""

    name = "micro-f1"

    def score(
        self, truth: np.ndarray, predicted: np.ndarray, weight: np.ndarray | None = None
    ) -> float:
        return float(_f1(*(total.sum() for total in _totals(truth, predicted, weight))))

    def learn_thresholds(
        self, occurs: np.ndarray, marginals: np.ndarray, weight: np.ndarray
    ) -> np.ndarray:
        n_labels = marginals.shape[1]
        return np.full(n_labels, _half_best_f1(marginals.ravel(), weight.repeat(n_labels)))


def _totals(
    truth: np.ndarray, predicted: np.ndarray, weight: np.ndarray | None
) -> list[np.ndarray]:
    masks = outcomes(truth, predicted)
    return [m.sum(axis=0) if weight is None else np.einsum("i,ij->j", weight, m) for m in masks]


def _f1(hits: np.ndarray, alarms: np.ndarray, misses: np.ndarray) -> np.ndarray:
    return 2 * hits / np.maximum(2 * hits + alarms + misses, 1e-300)


def _half_best_f1(proba: np.ndarray, weight: np.ndarray) -> float:
    """Find the fixed point t = F1(t) / 2, which rises to the best F1 in a few steps."""
    mass, threshold = proba * weight, 0.0
    expected = mass.sum()
    while expected > 0:
        chosen = proba > threshold
        following = mass[chosen].sum() / (weight[chosen].sum() + expected)
        if following <= threshold + 1e-9:
            return threshold
        threshold = float(following)
    return 0.5
