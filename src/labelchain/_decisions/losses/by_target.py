"""Hamming loss for multi-class targets: the share of wrong targets."""

from dataclasses import dataclass

import numpy as np

from labelchain._base.label_values import UNKNOWN
from labelchain._base.layout import Layout
from labelchain._decisions.choices import Choices
from labelchain._decisions.losses.hamming import Hamming
from labelchain._search.sums import Sums

TARGET_LOSSES = ("subset", "hamming")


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
