"""The share of wrong rows (subset loss), and of wrong labels or targets (Hamming loss)."""

from dataclasses import dataclass

import numpy as np

from labelchain._labels.layout import Layout
from labelchain._labels.values import UNKNOWN
from labelchain._losses.base import Choices, DecidingLoss, Loss, known_cells, mean_of_rows, outcomes
from labelchain._search.sums import Sums

# The losses that multi-class targets take.
TARGET_LOSSES = ("subset", "hamming")


class Subset(Loss):
    """A row is right only if all its labels are. The best prediction is the most probable set."""

    name = "subset"
    higher_is_better = False

    def score(
        self, truth: np.ndarray, predicted: np.ndarray, weight: np.ndarray | None = None
    ) -> float:
        _, alarms, misses = outcomes(truth, predicted)
        return mean_of_rows((alarms | misses).any(axis=1), truth, weight)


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


@dataclass(frozen=True)
class TargetHamming(Hamming):
    """Picks each target's likeliest class, or the seen combination with the most right."""

    layout: Layout

    def decide(self, belief: Sums, choices: Choices) -> np.ndarray:
        if choices.conditions.allowed_sets.seen is not None:
            # A yes/no label that is on also gives up the chance that "no" is right.
            is_label = self.layout.is_label[self.layout.owners]
            return choices.best(belief.marginals - is_label * (1 - belief.marginals))
        proba, targets = self.layout.by_slot(belief.marginals), range(len(self.layout))
        codes = [proba[:, self.layout.slots(target)].argmax(axis=1) for target in targets]
        return self.layout.indicators(np.column_stack(codes))

    def score(
        self, truth: np.ndarray, predicted: np.ndarray, weight: np.ndarray | None = None
    ) -> float:
        codes = self.layout.codes(np.where((truth == 0) | (truth == 1), truth, UNKNOWN))
        is_wrong = codes != self.layout.codes(predicted)
        return super().score(np.where(codes == UNKNOWN, UNKNOWN, 0), is_wrong, weight)
