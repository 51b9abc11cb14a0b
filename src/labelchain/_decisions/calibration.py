"""What a model keeps of its answers to rows that it had not seen."""

import math
from dataclasses import dataclass

import numpy as np

from labelchain._base.state import damaged, stored_as
from labelchain._decisions.confidence import apply_curve, fit_curve
from labelchain._decisions.promises import acceptance_threshold
from labelchain._search.constraints import Constraints


@stored_as("track_record")
@dataclass(frozen=True, eq=False)
class TrackRecord:
    """The answers of one way of deciding: their log-probabilities, falling, and which were right.

    It says nothing of answers under other `constraints`, or by another search `method`.
    """

    constraints: Constraints | None
    method: str | None
    scores: np.ndarray
    right: np.ndarray
    curve: np.ndarray
    # No row shows what a higher score is worth, so the curve is flat from here.
    highest: float = 0.0
    # The final model's record on its own training rows, where folds cannot stand in for it.
    in_training: "TrackRecord | None" = None

    def __post_init__(self) -> None:
        _check_falling(self.scores)
        if self.right.dtype != bool or self.right.shape != self.scores.shape:
            raise damaged("right")
        if not isinstance(self.in_training, TrackRecord | None):
            raise damaged("in_training")
        if self.curve.shape != (3,) or not (np.abs(self.curve) < 1e100).all():
            raise damaged("curve")

    @classmethod
    def of(
        cls,
        constraints: Constraints | None,
        method: str | None,
        scores: np.ndarray,
        right: np.ndarray,
        tested: np.ndarray,
    ) -> "TrackRecord":
        """All the rows shape the curve, and only the `tested` ones are evidence for a promise."""
        order = tested[np.argsort(-scores[tested], kind="stable")]
        curve, highest = fit_curve(scores, right), float(scores.max())
        return cls(constraints, method, scores[order], right[order], curve, highest)

    def confidence(self, scores: np.ndarray) -> np.ndarray:
        return apply_curve(self.curve, np.minimum(scores, self.highest))

    def threshold(self, precision: float) -> float:
        """Return the lowest score that is accepted, or infinity."""
        lowest = acceptance_threshold(self.scores, self.right, precision)
        return max(lowest, self.in_training.threshold(precision)) if self.in_training else lowest

    def highest_precision(self, below: float = 1) -> float:
        """Return the highest whole percent under `below` at which some rows are accepted, or 0."""
        percents = range(math.ceil(100 * below) - 1, 0, -1)
        return next((p for p in percents if self.threshold(p / 100) < math.inf), 0) / 100


@stored_as("calibration")
@dataclass(frozen=True, eq=False)
class Calibration:
    """A track record for each loss, and the true sets' log-probabilities, falling.

    A true set that `constraints` rule out, or that has a tag which training lacked, has -inf.
    """

    records: dict[str, TrackRecord]
    constraints: Constraints | None
    truth_scores: np.ndarray

    def __post_init__(self) -> None:
        _check_falling(self.truth_scores)


def _check_falling(scores: np.ndarray) -> None:
    shaped = scores.ndim == 1 and scores.dtype == np.float64
    if not (shaped and (scores < np.inf).all() and (scores[1:] <= scores[:-1]).all()):
        raise damaged("scores")
