"""L2 softmax regression by Newton-CG, on the design matrix that the logistic solver uses.

It minimises  sum_i weight_i * -log softmax(offset_i + D_i W)[class_i] + sum_k strength_k / C *
|W_k|^2 / 2, which is scikit-learn's objective. Of two classes, as there, the first has no weights.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.special import log_softmax

from labelchain._util.parallel import run_each, stop_flag

_MAX_CG_STEPS, _MAX_HALVINGS = 250, 40
# Holds the logit of a class that no row has, which would otherwise fall without end.
_ABSENT_PENALTY = 0.05
_LEAST_FAR_MOVE = 0.2


class Solution(NamedTuple):
    """`weights` has a row for each dense column, each scattered one, and then the intercept."""

    weights: np.ndarray
    converged: bool


@dataclass(frozen=True)
class SoftmaxProblem:
    """One target. `strength` has a number for each row of weights; `far` marks outlying rows."""

    dense: np.ndarray
    scattered: sparse.csr_array
    codes: np.ndarray
    weight: np.ndarray
    offset: np.ndarray
    strength: np.ndarray
    far: np.ndarray

    def among(self, rows: np.ndarray) -> "SoftmaxProblem":
        """Keep those of the `rows`, a mask, whose class is known."""
        rows = np.flatnonzero(rows & (self.codes >= 0))
        by_row = {name: part[rows] for name, part in vars(self).items() if name != "strength"}
        dense, scattered = (by_row[name].astype(np.float64) for name in ("dense", "scattered"))
        return replace(self, **by_row | {"dense": dense, "scattered": scattered})

    def log_proba(self, weights: np.ndarray) -> np.ndarray:
        return log_softmax(self.offset + self._times(weights), axis=1)

    def log_loss(self, log_proba: np.ndarray) -> float:
        return -float(self.weight @ log_proba[np.arange(len(self.codes)), self.codes])

    def brier(self, log_proba: np.ndarray) -> float:
        return float(self.weight @ np.square(self._errors(np.exp(log_proba))).sum(axis=1))

    def solve(
        self, C: float, tolerance: float, max_steps: int, start: np.ndarray | None = None
    ) -> Solution:
        """Stop when a step promises less than `tolerance` of the objective."""
        n_classes = self.offset.shape[1]
        weights = np.zeros((len(self.strength), n_classes)) if start is None else start
        if n_classes == 1 or not len(self.codes):
            return Solution(weights, True)
        penalty = np.maximum(self.strength / C, 1e-20)[:, None]
        if len(np.unique(self.codes)) < n_classes:
            penalty[-1] = max(penalty[-1, 0], _ABSENT_PENALTY)
        is_open = np.arange(n_classes) >= (n_classes == 2)
        squared = replace(self, dense=np.square(self.dense), scattered=self.scattered.power(2))

        def objective(log_proba: np.ndarray, weights: np.ndarray) -> float:
            return self.log_loss(log_proba) + float((penalty * np.square(weights)).sum()) / 2

        log_proba = self.log_proba(weights)
        loss = objective(log_proba, weights)
        for number in range(max_steps):
            proba = np.exp(np.maximum(log_proba, -100))
            curvature = self.weight[:, None] * proba * (1 - proba)
            scaling = is_open / (squared._times_transposed(curvature) + penalty + 1e-12)
            share, enough = max(0.5 * 0.8**number, 0.005), tolerance * loss + 1e-12
            errors = self.weight[:, None] * self._errors(proba)
            descent = self._times_transposed(errors) - penalty * weights
            step, gain = self._newton_step(proba, penalty, descent, scaling, share, enough / 100)
            move = self._times(step)
            for length in 0.5 ** np.arange(_MAX_HALVINGS):
                trial = log_softmax(log_proba + length * move, axis=1)
                if (lower := objective(trial, weights + length * step)) <= loss:
                    weights, log_proba, loss = weights + length * step, trial, lower
                    break
            # A far row bends the objective so much that a step promises little until it is fitted.
            bending = (np.abs(move[self.far]) * (curvature[self.far] > 1e-14)).max(initial=0)
            if (gain < enough and bending < _LEAST_FAR_MOVE) or stop_flag()[0]:
                return Solution(weights, True)
        return Solution(weights, False)

    def _newton_step(
        self,
        proba: np.ndarray,
        penalty: np.ndarray,
        residual: np.ndarray,
        scaling: np.ndarray,
        share: float,
        negligible: float,
    ) -> tuple[np.ndarray, float]:
        """Run conjugate gradients until a step adds less than `share` of the mean gain."""
        step, direction = np.zeros_like(residual), np.zeros_like(residual)
        weighted, gain, previous = self.weight[:, None] * proba, 0.0, np.inf
        for count in range(1, _MAX_CG_STEPS + 1):
            scaled = scaling * residual
            inner = float(np.vdot(scaled, residual))
            direction, previous = scaled + inner / previous * direction, inner
            move = self._times(direction)
            move -= np.einsum("ik,ik->i", move, proba)[:, None]
            product = self._times_transposed(np.multiply(move, weighted, out=move))
            product += penalty * direction
            if not (bend := float(np.vdot(product, direction))) > 0:
                break
            step += inner / bend * direction
            residual = residual - inner / bend * product
            added = inner**2 / bend / 2
            gain += added
            if (count > 1 and added * count <= gain * share + negligible) or stop_flag()[0]:
                break
        return step, gain

    def _errors(self, proba: np.ndarray) -> np.ndarray:
        errors = -proba
        errors[np.arange(len(errors)), self.codes] += 1
        return errors

    def _times(self, weights: np.ndarray) -> np.ndarray:
        n_dense = self.dense.shape[1]
        product = self.scattered @ weights[n_dense:-1]
        product += self.dense @ weights[:n_dense] + weights[-1] if n_dense else weights[-1]
        return product

    def _times_transposed(self, factors: np.ndarray) -> np.ndarray:
        return np.vstack([self.dense.T @ factors, self.scattered.T @ factors, factors.sum(axis=0)])


def best_C(
    problem: SoftmaxProblem,
    folds: Sequence[np.ndarray],
    grid: np.ndarray,
    score: Callable[[SoftmaxProblem, np.ndarray], float],
    tolerance: float,
    max_steps: int,
    n_threads: int,
) -> float:
    """Return the C of a rising `grid` with the lowest score on the `folds`, which are row masks."""

    def held_out_scores(is_test: np.ndarray) -> np.ndarray:
        training, test = problem.among(~is_test), problem.among(is_test)
        if not len(test.codes):
            return np.zeros(len(grid))
        scores, weights = np.full(len(grid), np.inf), None
        for place, C in enumerate(grid):
            weights = training.solve(C, tolerance, max_steps, weights).weights
            scores[place] = score(test, test.log_proba(weights))
            if scores[place] > 1.1 * scores.min():
                break  # The score has clearly turned.
        return scores

    return grid[np.sum(run_each(held_out_scores, folds, n_threads), axis=0).argmin()]
