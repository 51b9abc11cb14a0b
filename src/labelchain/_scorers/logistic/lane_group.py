"""Fitting up to WIDTH consecutive logistic links together, on chosen rows."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from labelchain._base.label_values import constant_logit
from labelchain._base.threads import stop_flag
from labelchain._scorers.logistic.design import TILE, Design
from labelchain._scorers.logistic.lanes import WIDTH
from labelchain._scorers.logistic.newton import (
    Problem,
    brier_scores,
    minimise,
    new_table,
    new_workspace,
)
from labelchain._scorers.logistic.products import DesignRows, multiply, multiply_transposed

# Ranking values of C needs less accuracy than the final fit.
RANKING_TOLERANCE = 3e-3


class Sample(NamedTuple):
    """Some rows, with each link's target and weight. An unknown label has no weight."""

    rows: DesignRows
    target: np.ndarray
    weight: np.ndarray
    n_rows: int


class Solution(NamedTuple):
    """One column a link. The rows of `weights` are the features, the labels and the intercept."""

    weights: np.ndarray
    unsettled: np.ndarray
    n_steps: int


class LaneGroup:
    """Links `first` to `first + WIDTH` of a chain, each blind to its own and later labels."""

    def __init__(self, design: Design, Y: np.ndarray, weight: np.ndarray, first: int) -> None:
        self.links = slice(first, min(first + WIDTH, Y.shape[1]))
        self.n_links = self.links.stop - first
        self.n_labels_seen = min(self.links.stop - 1, design.n_labels)
        self.design, self._Y, self._weight = design, Y[:, self.links], weight

    def sample(self, chosen: np.ndarray) -> Sample:
        design, n_rows = self.design, len(chosen)
        # The padding repeats row 0 with no weight. Unsigned indices spare numba a sign test.
        padded = np.concatenate([chosen, np.zeros(-n_rows % TILE, np.intp)]).astype(np.uint64)
        rows = DesignRows(
            padded,
            design.dense,
            design.scattered.indptr.astype(np.uint64),
            self._row_ends,
            design.scattered.indices,
            design.scattered.data,
        )
        target, weight, labels = new_table(len(padded)), new_table(len(padded)), self._Y[chosen]
        target[:n_rows, : self.n_links] = labels == 1
        weight[:n_rows, : self.n_links] = (labels >= 0) * self._weight[chosen, None]
        return Sample(rows, target, weight, n_rows)

    def solver(self, chosen: np.ndarray, *, by_relevance: bool = False) -> "Solver":
        return Solver(self, self.sample(chosen), by_relevance)

    @cached_property
    def _row_ends(self) -> np.ndarray:
        return self.design.row_ends(self.n_labels_seen).astype(np.uint64)


def lane_groups(design: Design, Y: np.ndarray, weight: np.ndarray) -> list[LaneGroup]:
    """Cover the columns of Y. Later groups see more labels, so they are listed to start first."""
    return [LaneGroup(design, Y, weight, first) for first in reversed(range(0, Y.shape[1], WIDTH))]


class Solver:
    """A group's weights on one sample. Each `solve` starts from the one before."""

    def __init__(self, group: LaneGroup, sample: Sample, by_relevance: bool) -> None:
        self._group, self._sample = group, sample
        n_features = group.design.n_features
        n_columns = n_features + group.n_labels_seen + 1
        positive = np.einsum("ij,ij->j", sample.weight, sample.target, dtype=np.float64)
        negative = np.einsum("ij,ij->j", sample.weight, 1 - sample.target, dtype=np.float64)
        # Each link starts at its label's rate, and a constant one stays there.
        self.weights, self._mask = new_table(n_columns), new_table(n_columns)
        self.weights[-1] = constant_logit(positive, negative)
        self._mask[:] = (positive > 0) & (negative > 0)
        earlier = np.arange(group.n_labels_seen)[:, None] < group.links.start + np.arange(WIDTH)
        self._mask[n_features:-1] *= earlier
        self._room = np.square(group.design.scale)[:, None]
        if by_relevance:
            self._room = self._room * self._squared_relevance()

    def solve(self, C: np.ndarray | float, tolerance: float, max_steps: int) -> Solution:
        """Fit every link, with one C or each with its own."""
        (rows, target, weight, _), n_links = self._sample, self._group.n_links
        strength, penalty, unsettled = np.ones(WIDTH), new_table(len(self.weights)), new_table(1)
        strength[:n_links] = 1 / C
        penalty[: len(self._room)] = np.maximum(strength / self._room, 1e-20)
        penalty[len(self._room) : -1] = strength
        problem = Problem(target, weight, penalty, self._mask)
        work = new_workspace(len(target), len(penalty))
        n_steps = minimise(
            rows, problem, self.weights, work, tolerance, max_steps, unsettled, stop_flag()
        )
        return Solution(self.weights[:, :n_links], unsettled[0, :n_links] > 0, n_steps)

    def logits(self, sample: Sample) -> np.ndarray:
        """Return (rows, links)."""
        return self._logit_table(sample)[: sample.n_rows, : self._group.n_links]

    def brier_scores(self, sample: Sample) -> np.ndarray:
        """Return each link's weighted sum of squared errors."""
        lanes = new_table(1)
        brier_scores(sample.target, sample.weight, self._logit_table(sample), lanes)
        return lanes[0, : self._group.n_links]

    def log_losses(self, sample: Sample) -> np.ndarray:
        """Return each link's weighted sum of log losses."""
        wrong_way = self._logit_table(sample) * (1 - 2 * sample.target)
        losses = np.maximum(wrong_way, 0) + np.log1p(np.exp(-np.minimum(np.abs(wrong_way), 40)))
        return np.einsum("ij,ij->j", sample.weight, losses, dtype=np.float64)[: self._group.n_links]

    def _logit_table(self, sample: Sample) -> np.ndarray:
        logit = new_table(len(sample.target))
        multiply(sample.rows, self.weights, logit)
        return logit

    def _squared_relevance(self) -> np.ndarray:
        """Return each feature's squared correlation with each label, scaled to a mean of 1.

        The mean is weighted by variance, so that scaling by relevance keeps a row's usual length.
        """
        rows, target, weight, _ = self._sample
        share = weight / np.maximum(weight.sum(axis=0, dtype=np.float64), 1e-30).astype(np.float32)
        rate = np.einsum("ij,ij->j", share, target, dtype=np.float64).astype(np.float32)

        def sums(factors: np.ndarray, squared: bool = False) -> np.ndarray:
            out = new_table(len(self.weights))
            multiply_transposed(rows, factors, out, squared)
            return out[: len(self._room)].astype(np.float64)

        second = sums(share, squared=True)
        variance = np.maximum(second - np.square(sums(share)), 1e-4 * second)
        explained = np.square(sums(share * (target - rate)))
        mean = (explained * self._room).sum(axis=0) / ((variance * self._room).sum(axis=0) + 1e-300)
        return np.maximum(explained / (variance * mean + 1e-300), 1e-6)
