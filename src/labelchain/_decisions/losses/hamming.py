"""Hamming loss: the share of wrong labels."""

import numpy as np

from labelchain._decisions.belief import Belief, Choices
from labelchain._decisions.losses.base import Loss, known_cells, outcomes


class Hamming(Loss):
    """Picks the labels with marginals above one half, or the nearest allowed set."""

    name = "hamming"
    higher_is_better = False

    def decide(self, belief: Belief, choices: Choices) -> np.ndarray:
        return best_for_gains(belief.marginals - 0.5, belief, choices)

    def score(
        self, truth: np.ndarray, predicted: np.ndarray, weight: np.ndarray | None = None
    ) -> float:
        _, alarms, misses = outcomes(truth, predicted)
        errors = (alarms | misses).sum(axis=1)
        total = errors.sum() if weight is None else errors @ weight
        return float(total / known_cells(truth, weight).sum())


def best_for_gains(gains: np.ndarray, belief: Belief, choices: Choices) -> np.ndarray:
    """Return each row's allowed set with the highest summed `gains`."""
    if choices.listed is not None:
        sets = belief.sets[0]
        return sets[np.where(choices.listed, gains @ sets.T, -np.inf).argmax(axis=1)]
    return choices.best_of_size(gains, np.clip((gains > 0).sum(axis=1), *choices.size_range()))
