"""Where answers go wrong, and how far their stated chances can be trusted."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse

from labelchain._calibration.evidence import Evidence, Outcomes
from labelchain._calibration.thresholds import Readings
from labelchain._evaluation.metrics import N_BINS, bin_of, share
from labelchain._evaluation.predictions import NO_SINGLE_CLASS, Predictions, Variant
from labelchain._losses.base import outcomes

_PRECISIONS = (*(percent / 100 for percent in range(5, 100, 5)), 0.98, 0.99)
_NEVER = 1e-12


class Reliability(NamedTuple):
    """For each bin in use: its mean stated chance, the share that came true, and its size."""

    stated: np.ndarray
    observed: np.ndarray
    counts: np.ndarray


@dataclass(frozen=True, eq=False)
class Ranking:
    """The fully labelled rows, from the surest answer down. Copies share one of the `units`."""

    certainty: np.ndarray
    right: np.ndarray
    units: np.ndarray
    tagged: np.ndarray
    weights: np.ndarray

    @classmethod
    def of(cls, predictions: Predictions, variant: Variant, units: np.ndarray) -> "Ranking":
        """Judge as calibration does: a new tag is a miss."""
        truth, answers = predictions.truth, predictions.answers[variant]
        rows = np.flatnonzero(~np.isnan(truth).any(axis=1) & ~np.isnan(answers.certainty))
        rows = rows[np.argsort(-answers.certainty[rows], kind="stable")]
        right = (predictions.is_right(variant) & ~predictions.beyond(variant))[rows]
        tagged, weights = truth[rows].sum(axis=1) > 0, predictions.row_weights[rows]
        return cls(answers.certainty[rows], right, units[rows], tagged, weights)

    @property
    def n_units(self) -> int:
        return len(np.unique(self.units))

    @cached_property
    def _readings(self) -> Readings:
        evidence = replace(Evidence.plain(len(self.units)), units=self.units, weights=self.weights)
        return Readings.of([Outcomes(self.certainty.astype(float), self.right, evidence)])

    def mean(self, values: np.ndarray) -> float:
        return float(np.average(values, weights=self.weights))

    def curve(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the share of rows above each threshold, and the share of those that is right."""
        # No threshold parts rows that are equally sure.
        ends = np.flatnonzero(np.diff(self.certainty, append=-1))
        taken, right = self.weights.cumsum()[ends], (self.weights * self.right).cumsum()[ends]
        return taken / taken[-1], right / taken

    def share_in_hindsight(self, precision: float) -> float:
        shares, precisions = self.curve()
        return float(shares[precisions >= precision].max(initial=0))

    def accepted(self, precision: float) -> np.ndarray:
        """Tell which rows pass the threshold that these rows support, familiar or not."""
        return self.certainty >= self._readings.for_acceptance(precision)

    def share_lost(self, precision: float) -> float | None:
        """Return the share of the tagged rows that are accepted with a wrong answer."""
        is_lost, weights = self.accepted(precision) & ~self.right, self.weights[self.tagged]
        return float(np.average(is_lost[self.tagged], weights=weights)) if len(weights) else None

    def share_promised(self, precision: float) -> float:
        return self.mean(self.accepted(precision))

    def promises(self) -> dict[float, float]:
        """Map rising precisions to their promised shares, from the largest share down."""
        shares = {precision: self.share_promised(precision) for precision in _PRECISIONS}
        # Low precisions all give the largest share, so only the highest of them is of interest.
        largest = max(shares.values())
        lowest = max(precision for precision, taken in shares.items() if taken == largest)
        return {p: taken for p, taken in shares.items() if taken > 0 and p >= lowest}


def reliability(chances: np.ndarray, came_true: np.ndarray, weights: np.ndarray) -> Reliability:
    """Compare stated chances with outcomes, in the bins of the calibration error."""
    bins = bin_of(chances)
    counts, stated, observed = (
        np.bincount(bins, weights * own, N_BINS) for own in (1, chances, came_true)
    )
    used = counts > 0
    return Reliability(stated[used] / counts[used], observed[used] / counts[used], counts[used])


def confusions(
    truth: np.ndarray, predicted: np.ndarray, weights: np.ndarray, most: int
) -> list[tuple[int, int, int]]:
    """Return the commonest (label missed, label wrongly given on the same row, rows)."""
    _, alarms, misses = (sparse.csr_array(m).astype(np.int64) for m in outcomes(truth, predicted))
    pairs = (misses.T @ sparse.diags_array(weights) @ alarms).tocoo()
    commonest = np.lexsort((pairs.col, pairs.row, -pairs.data))[:most]
    return [(int(pairs.row[at]), int(pairs.col[at]), round(pairs.data[at])) for at in commonest]


def class_confusions(predictions: Predictions, target: str, predicted: np.ndarray) -> np.ndarray:
    """Count rows by stated class and predicted class. The last column is for no single class."""
    true, found = (predictions.classes(target, Y) for Y in (predictions.truth, predicted))
    n_classes, stated = len(predictions.targets[target]), true != NO_SINGLE_CLASS
    counts = np.zeros((n_classes, n_classes + 1))
    np.add.at(counts, (true[stated], found[stated]), predictions.row_weights[stated])
    return np.rint(counts).astype(np.int64)


def doubtful_rows(predictions: Predictions, variant: Variant) -> np.ndarray:
    """Return the places of the wrong answers, with the likeliest labelling mistakes first.

    Any set of many or rare labels is improbable, so its probability says little. A row's doubt is
    how much better a slip explains it: a stray label, or one that was left out.
    """
    truth, answers = predictions.truth, predictions.answers[variant]
    if answers.probabilities is None:
        return np.empty(0, np.int64)
    wrong = np.flatnonzero(~predictions.is_right(variant) & ~predictions.beyond(variant))
    counts = (truth == 1).sum(axis=0)
    # Half of all stray labels are taken to follow the base rates, and half to be any label.
    stray = (counts / max(counts.sum(), 1) + 1 / len(counts)) / 2
    marginals = np.clip(answers.probabilities.marginals[wrong], _NEVER, 1 - _NEVER)
    on, off = truth[wrong] == 1, truth[wrong] == 0
    doubt = share((on / marginals) @ stray, on.sum(axis=1))
    doubt += (off * marginals / (1 - marginals)).sum(axis=1) / (on.sum(axis=1) + 1)
    return wrong[np.argsort(-doubt, kind="stable")]
