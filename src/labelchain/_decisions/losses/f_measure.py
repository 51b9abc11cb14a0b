"""Example F1 and F-beta: the mean over rows of each row's F-measure."""

from dataclasses import dataclass

import numpy as np

from labelchain._base.errors import InputError
from labelchain._decisions.belief import Belief, Choices, grouped_sums
from labelchain._decisions.losses.base import Loss, mean_of_rows, outcomes


@dataclass(frozen=True)
class ExampleF(Loss):
    """Recall counts `beta` times as much as precision. Two empty sets score 1."""

    beta: float = 1.0

    def __post_init__(self) -> None:
        if not 0.001 <= self.beta <= 1000:
            raise InputError(f"BETA in f:BETA must be from 0.001 to 1000, not {self.beta:g}.")

    @property
    def name(self) -> str:
        return "f1" if self.beta == 1 else f"f:{self.beta:g}"

    def decide(self, belief: Belief, choices: Choices) -> np.ndarray:
        return _maximise_f(belief, choices, self.beta**2)

    def score(
        self, truth: np.ndarray, predicted: np.ndarray, weight: np.ndarray | None = None
    ) -> float:
        hits, alarms, misses = (mask.sum(axis=1) for mask in outcomes(truth, predicted))
        errors = alarms + self.beta**2 * misses
        shortfall = errors / np.maximum(errors + (1 + self.beta**2) * hits, 1e-300)
        return mean_of_rows(1 - shortfall, truth, weight)


def _maximise_f(belief: Belief, choices: Choices, b2: float) -> np.ndarray:
    """Apply the general F-measure maximiser (Dembczyński, Waegeman, Cheng and Hüllermeier, 2011).

    The expected F1 of a set of k labels is a sum over them: label j adds
    sum_s 2 P(y_j = 1, |y| = s) / (s + k). So the best set of each size is a top-k choice.
    """
    set_sizes = belief.sets.sum(axis=2, dtype=np.int64)
    sizes, groups = np.unique(set_sizes, return_inverse=True)
    by_size = grouped_sums(belief.sets, belief.weights, groups.reshape(set_sizes.shape), len(sizes))
    size_mass = by_size.sum(axis=2) / np.maximum(sizes, 1)
    smallest, largest = choices.size_range()

    may_be_empty = smallest == 0
    if choices.listed is not None:
        may_be_empty = choices.listed[:, set_sizes[0] == 0].any(axis=1)
    best = np.zeros(belief.marginals.shape, np.int8)
    best_f1 = np.where(may_be_empty, (belief.weights * (set_sizes == 0)).sum(axis=1), -np.inf)
    for size in range(max(1, smallest.min()), largest.max() + 1):
        # No set of this size or more can beat one that holds every true label.
        if (
            size_mass @ ((1 + b2) * sizes / (b2 * sizes + np.maximum(size, sizes))) <= best_f1
        ).all():
            break
        gains = (1 + b2) / (b2 * sizes + size) @ by_size
        if choices.listed is None:
            sets = choices.best_of_size(gains, np.array(size))
            f1 = np.where(
                (smallest <= size) & (size <= largest), (gains * sets).sum(axis=1), -np.inf
            )
        elif (places := np.flatnonzero(set_sizes[0] == size)).size:
            scores = np.where(choices.listed[:, places], gains @ belief.sets[0, places].T, -np.inf)
            sets, f1 = belief.sets[0, places[scores.argmax(axis=1)]], scores.max(axis=1)
        else:
            continue
        better = f1 > best_f1
        best[better], best_f1[better] = sets[better], f1[better]
    return best
