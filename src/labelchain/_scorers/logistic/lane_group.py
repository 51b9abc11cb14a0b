"""Training and tuning one block of consecutive logistic links."""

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
from labelchain._scorers.logistic.products import DesignRows, multiply


class Solution(NamedTuple):
    """One column a link. The rows of `weights` are the features, the labels and the intercept."""

    weights: np.ndarray
    unsettled: np.ndarray
    n_steps: int


class LaneGroup:
    """Links `first` to `first + WIDTH` of a chain, each blind to its own and later labels."""

    def __init__(
        self, design: Design, Y: np.ndarray, weight: np.ndarray, first: int, chained: bool
    ) -> None:
        self.links = slice(first, min(first + WIDTH, Y.shape[1]))
        self.n_links = self.links.stop - first
        self._design, self._Y, self._weight = design, Y[:, self.links], weight
        self.n_labels_seen = self.links.stop - 1 if chained else 0
        self._first = first

    def fit(self, C: np.ndarray, tolerance: float, max_steps: int) -> Solution:
        """Fit every link on all rows, each with its own C."""
        rows, problem = self.pose(np.arange(len(self._Y)))
        weights, unsettled = self.start(problem), new_table(1)
        self.penalise(problem, C)
        work = new_workspace(len(rows.chosen), len(weights))
        n_steps = minimise(
            rows, problem, weights, work, tolerance, max_steps, unsettled, stop_flag()
        )
        return Solution(weights[:, : self.n_links], unsettled[0, : self.n_links] > 0, n_steps)

    def score_path(
        self, held_out: np.ndarray, grid: np.ndarray, tolerance: float, max_steps: int
    ) -> np.ndarray:
        """Return held-out Brier scores (C, link), each fit starting from the one before."""
        rows, problem = self.pose(np.flatnonzero(~held_out))
        test_rows, test = self.pose(np.flatnonzero(held_out))
        weights, lanes, logit = self.start(problem), new_table(1), new_table(len(test.target))
        work = new_workspace(len(rows.chosen), len(weights))
        scores = np.zeros((len(grid), self.n_links))
        for place, C in enumerate(grid):
            if stop_flag()[0]:
                break
            self.penalise(problem, C)
            minimise(rows, problem, weights, work, tolerance, max_steps, lanes, stop_flag())
            multiply(test_rows, weights, logit)
            brier_scores(test, logit, lanes)
            scores[place] = lanes[0, : self.n_links]
        return scores

    @cached_property
    def _row_ends(self) -> np.ndarray:
        return self._design.row_ends(self.n_labels_seen).astype(np.uint64)

    def pose(self, chosen: np.ndarray) -> tuple[DesignRows, Problem]:
        """State the problem on some rows, with its mask and penalty still to be set."""
        design, n_rows = self._design, len(chosen)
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
        far = np.flatnonzero(np.isin(chosen, design.far)) if len(design.far) else design.far
        n_columns = design.n_features + self.n_labels_seen + 1
        target, weight, penalty, mask = map(new_table, [len(padded)] * 2 + [n_columns] * 2)
        problem = Problem(target, weight, penalty, mask, far)
        labels = self._Y[chosen]
        problem.target[:n_rows, : self.n_links] = labels == 1
        problem.weight[:n_rows, : self.n_links] = (labels >= 0) * self._weight[chosen, None]
        return rows, problem

    def start(self, problem: Problem) -> np.ndarray:
        """Open each link's columns, and start it at its label's rate. Constants stay there."""
        positive = np.einsum("ij,ij->j", problem.weight, problem.target, dtype=np.float64)
        negative = np.einsum("ij,ij->j", problem.weight, 1 - problem.target, dtype=np.float64)
        varies = (positive > 0) & (negative > 0)
        problem.mask[:] = varies
        earlier = np.arange(self.n_labels_seen)[:, None] < self._first + np.arange(WIDTH)
        problem.mask[self._design.n_features : -1] *= earlier
        weights = new_table(len(problem.mask))
        weights[-1] = constant_logit(positive, negative)
        return weights

    def penalise(self, problem: Problem, C: np.ndarray) -> None:
        strength = np.ones(WIDTH)
        strength[: self.n_links] = 1 / C
        scale = self._design.scale
        problem.penalty[: len(scale)] = np.maximum(strength / np.square(scale)[:, None], 1e-20)
        problem.penalty[len(scale) : -1] = strength
