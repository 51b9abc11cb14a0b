"""Subset loss: a row is right only if all its labels are."""

import numpy as np

from labelchain._decisions.losses.base import Loss, mean_of_rows, outcomes


class Subset(Loss):
    """The best prediction is the most probable set."""

    name = "subset"
    higher_is_better = False

    def score(
        self, truth: np.ndarray, predicted: np.ndarray, weight: np.ndarray | None = None
    ) -> float:
        _, alarms, misses = outcomes(truth, predicted)
        return mean_of_rows((alarms | misses).any(axis=1), truth, weight)
