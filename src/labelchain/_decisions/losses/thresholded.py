"""Macro and micro F1. They are sums over a whole data set, so each label gets a threshold.

At the best F1, a label is worth predicting when its probability exceeds half of that F1 (Lipton,
Elkan and Naryanaswamy, 2014). The F1 used is the one that the marginals expect, which needs no
search over the few true positives of a rare label.
"""

from abc import abstractmethod
from dataclasses import dataclass

import numpy as np

from labelchain._decisions.choices import Choices
from labelchain._decisions.losses.base import DecidingLoss, outcomes
from labelchain._search.sums import Sums


@dataclass(frozen=True, eq=False)
class ThresholdedLoss(DecidingLoss):
    """Decides by a threshold for each label, which must first be learned."""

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
