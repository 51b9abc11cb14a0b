"""Hamming loss: the share of wrong labels."""

import numpy as np

from labelchain._decisions.choices import Choices
from labelchain._decisions.losses.base import DecidingLoss, known_cells, outcomes
from labelchain._search.sums import Sums


class Hamming(DecidingLoss):
    """Picks the labels with marginals above one half, or the nearest allowed set."""

    name = "hamming"
    higher_is_better = False

    def decide(self, belief: Sums, choices: Choices) -> np.ndarray:
        return choices.best(belief.marginals - 0.5)

    def score(
        self, truth: np.ndarray, predicted: np.ndarray, weight: np.ndarray | None = None
    ) -> float:
        _, alarms, misses = outcomes(truth, predicted)
        errors = (alarms | misses).sum(axis=1)
        total = errors.sum() if weight is None else errors @ weight
        return float(total / known_cells(truth, weight).sum())
