"""What every loss does."""

from abc import ABC, abstractmethod
from typing import ClassVar

import numpy as np

from labelchain._decisions.choices import Choices
from labelchain._search.sums import Sums


class Loss(ABC):
    """Scores predictions against the truth."""

    # Whether the best prediction is the most probable set, which `inference` looks for.
    searches: ClassVar[bool] = True
    higher_is_better: ClassVar[bool] = True

    @property
    @abstractmethod
    def name(self) -> str:
        """The value of the `loss` parameter."""

    @property
    def key(self) -> str:
        """What its calibration is stored under. Losses that decide differently differ in it."""
        return self.name

    def for_labels(self, names: list[str]) -> "Loss":
        """Return the loss for a model's labels, or refuse one that names others."""
        return self

    @abstractmethod
    def score(
        self, truth: np.ndarray, predicted: np.ndarray, weight: np.ndarray | None = None
    ) -> float:
        """Measure 0/1 predictions. Cells of `truth` that are neither 0 nor 1 are left out."""


class DecidingLoss(Loss):
    """A loss whose best prediction is decided from the whole distribution, with no search."""

    searches = False
    # Whether it reads `Sums.by_size`.
    needs_sizes: ClassVar[bool] = False

    @abstractmethod
    def decide(self, belief: Sums, choices: Choices) -> np.ndarray:
        """Return each row's best allowed set."""


def outcomes(truth: np.ndarray, predicted: np.ndarray) -> tuple[np.ndarray, ...]:
    """Return masks of the known cells: hits, false alarms and misses."""
    on = predicted == 1
    return (truth == 1) & on, (truth == 0) & on, (truth == 1) & ~on


def known_cells(truth: np.ndarray, weight: np.ndarray | None) -> np.ndarray:
    """Return each row's number of known labels, times its weight."""
    counts = ((truth == 0) | (truth == 1)).sum(axis=1)
    return counts if weight is None else counts * weight


def mean_of_rows(values: np.ndarray, truth: np.ndarray, weight: np.ndarray | None) -> float:
    """Average over the rows that have a known label."""
    scored = known_cells(truth, None) > 0
    return float(np.average(values, weights=scored if weight is None else scored * weight))
