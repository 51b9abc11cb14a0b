"""Where answers go wrong, and how far their stated chances can be trusted."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from labelchain._decisions.losses.base import outcomes
from labelchain._decisions.promises import acceptance_threshold
from labelchain._evaluation.metrics import N_BINS, bin_of
from labelchain._evaluation.predictions import NO_CLASS, Answers, Predictions


class Reliability(NamedTuple):
    """For each bin in use: its mean stated chance, the share that came true, and its size."""

    stated: np.ndarray
    observed: np.ndarray
    counts: np.ndarray


class Ranking(NamedTuple):
    """The fully labelled rows, from the surest answer down."""

    certainty: np.ndarray
    right: np.ndarray

    @classmethod
    def of(cls, truth: np.ndarray, answers: Answers) -> "Ranking":
        rows = np.flatnonzero(~np.isnan(truth).any(axis=1))
        rows = rows[np.argsort(-answers.certainty[rows], kind="stable")]
        return cls(answers.certainty[rows], (answers.labels[rows] == truth[rows]).all(axis=1))

    def curve(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the share of rows above each threshold, and the share of those that is right."""
        # No threshold parts rows that are equally sure.
        counts = np.flatnonzero(np.diff(self.certainty, append=-1)) + 1
        return counts / len(self.right), self.right.cumsum()[counts - 1] / counts

    def share_in_hindsight(self, precision: float) -> float:
        shares, precisions = self.curve()
        return float(shares[precisions >= precision].max(initial=0))

    def share_promised(self, precision: float) -> float:
        """Return the share that `accept` would take, if these rows had calibrated it."""
        threshold = acceptance_threshold(self.certainty, self.right, precision)
        return float((self.certainty >= threshold).mean())


def reliability(chances: np.ndarray, came_true: np.ndarray) -> Reliability:
    """Compare stated chances with outcomes, in the bins of the calibration error."""
    bins = bin_of(chances)
    counts, stated, observed = (np.bincount(bins, w, N_BINS) for w in (None, chances, came_true))
    used = counts > 0
    return Reliability(stated[used] / counts[used], observed[used] / counts[used], counts[used])


def confusions(truth: np.ndarray, predicted: np.ndarray, most: int) -> list[tuple[int, int, int]]:
    """Return the commonest (label missed, label wrongly given on the same row, rows)."""
    _, alarms, misses = (sparse.csr_array(m).astype(np.int64) for m in outcomes(truth, predicted))
    pairs = (misses.T @ alarms).tocoo()
    commonest = np.lexsort((pairs.col, pairs.row, -pairs.data))[:most]
    return [(int(pairs.row[at]), int(pairs.col[at]), int(pairs.data[at])) for at in commonest]


def class_confusions(predictions: Predictions, target: str, predicted: np.ndarray) -> np.ndarray:
    """Count rows by stated class and predicted class. The last column is for no single class."""
    true, found = (predictions.classes(target, Y) for Y in (predictions.truth, predicted))
    n_classes, stated = len(predictions.targets[target]), true != NO_CLASS
    counts = np.zeros((n_classes, n_classes + 1), np.int64)
    np.add.at(counts, (true[stated], found[stated]), 1)
    return counts


def doubtful_rows(truth: np.ndarray, answers: Answers, most: int) -> np.ndarray:
    """Return the places of the wrong answers whose stated labels are least probable."""
    if answers.probabilities is None:
        return np.empty(0, np.int64)
    wrong = np.flatnonzero((answers.labels == 1 - truth).any(axis=1))
    return wrong[np.argsort(answers.probabilities.truth_log_proba[wrong], kind="stable")[:most]]
