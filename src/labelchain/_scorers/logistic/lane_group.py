"""One block of consecutive logistic links, a link to a lane, and its fit on some rows."""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from labelchain._base.label_values import constant_logit
from labelchain._base.threads import stop_flag
from labelchain._scorers.logistic.design import Design
from labelchain._scorers.logistic.lanes import WIDTH
from labelchain._scorers.logistic.newton import (
    Problem,
    Workspace,
    minimise,
    new_table,
    new_workspace,
)
from labelchain._scorers.logistic.products import TILE, DesignRows, multiply

# Adjusts a problem and its starting weights in place; returns each weight's share of C.
Prior = Callable[[DesignRows, Problem, np.ndarray], np.ndarray | float]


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

    def penalise(self, problem: Problem, C: np.ndarray | float) -> None:
        strength = np.ones(WIDTH)
        strength[: self.n_links] = 1 / C
        scale = self._design.scale
        own = problem.penalty[: len(scale)]
        np.maximum(np.divide(strength, np.square(scale)[:, None], out=own), 1e-20, out=own)
        problem.penalty[len(scale) : -1] = strength


class LaneFit:
    """A group's links on the rows that are not `held_out`. Each solve starts from the last one.

    The rows of `weights` are the features, the labels and the intercept.
    """

    def __init__(self, group: LaneGroup, held_out: np.ndarray, prior: Prior | None = None) -> None:
        self._group, self.held_out = group, np.flatnonzero(held_out)
        self._rows, self._problem = group.pose(np.flatnonzero(~held_out))
        self._test_rows, self.test = group.pose(self.held_out)
        self.weights, self.unsettled = group.start(self._problem), new_table(1)
        self._shares = None if prior is None else prior(self._rows, self._problem, self.weights)

    def workspace(self) -> Workspace:
        """Not kept here, since the fits of all folds wait side by side."""
        return new_workspace(len(self._rows.chosen), len(self.weights))

    def solve(
        self, C: np.ndarray | float, work: Workspace, tolerance: float, max_steps: int
    ) -> int:
        """Move the weights to one C, or to one for each link; return the number of steps."""
        self._group.penalise(self._problem, C)
        if self._shares is not None:
            self._problem.penalty[:] /= self._shares
        limits = tolerance, max_steps, self.unsettled, stop_flag()
        return minimise(self._rows, self._problem, self.weights, work, *limits)

    def held_out_logits(self) -> np.ndarray:
        logits = new_table(len(self._test_rows.chosen))
        multiply(self._test_rows, self.weights, logits)
        return logits
