"""Example F1 and F-beta: the mean over rows of each row's F-measure."""

from dataclasses import dataclass

import numpy as np

from labelchain._base.errors import InputError
from labelchain._decisions.choices import Choices
from labelchain._decisions.losses.base import DecidingLoss, mean_of_rows, outcomes
from labelchain._search.sums import Sums


@dataclass(frozen=True)
class ExampleF(DecidingLoss):
    """Recall counts `beta` times as much as precision. Two empty sets score 1."""

    needs_sizes = True

    beta: float = 1.0

    def __post_init__(self) -> None:
        if not 0.001 <= self.beta <= 1000:
            raise InputError(f"BETA in f:BETA must be from 0.001 to 1000, not {self.beta:g}.")

    @property
    def name(self) -> str:
        return "f1" if self.beta == 1 else f"f:{self.beta:g}"

    def decide(self, belief: Sums, choices: Choices) -> np.ndarray:
        return _maximise_f(belief, choices, self.beta**2)

    def score(
        self, truth: np.ndarray, predicted: np.ndarray, weight: np.ndarray | None = None
    ) -> float:
        hits, alarms, misses = (mask.sum(axis=1) for mask in outcomes(truth, predicted))
        errors = alarms + self.beta**2 * misses
        shortfall = errors / np.maximum(errors + (1 + self.beta**2) * hits, 1e-300)
        return mean_of_rows(1 - shortfall, truth, weight)


def _maximise_f(belief: Sums, choices: Choices, b2: float) -> np.ndarray:
    """Apply the general F-measure maximiser (Dembczyński, Waegeman, Cheng and Hüllermeier, 2011).

    The expected F1 of a set of k labels is a sum over them: label j adds
    sum_s 2 P(y_j = 1, |y| = s) / (s + k). So the best set of each size is a top-k choice.
    """
    # One freak sample of a thousand labels must not cost a thousand sizes.
    sizes = np.flatnonzero(belief.by_size.any(axis=(0, 2)))
    by_size, (smallest, largest) = belief.by_size[:, sizes], choices.size_range()
    best = np.zeros(belief.marginals.shape, np.int8)
    best_f = np.where(choices.allows_empty(), belief.empty, -np.inf)
    # No set of k labels beats having the k likeliest labels for every true size at once.
    counts = np.arange(1, largest.max() + 1)
    most_hits = np.sort(by_size, axis=2)[:, :, : -len(counts) - 1 : -1].cumsum(axis=2)
    ceilings = np.einsum("rsk,sk->rk", most_hits, (1 + b2) / (b2 * sizes[:, None] + counts))
    ceilings[(counts < smallest[:, None]) | (counts > largest[:, None])] = -np.inf
    # Each row tries its sizes from the most promising, while one could still win.
    for tried in np.argsort(-ceilings, axis=1, kind="stable").T:
        if not (rows := np.flatnonzero(ceilings[np.arange(len(best)), tried] > best_f)).size:
            break
        size = counts[tried[rows]]
        hit_values = (1 + b2) / (b2 * sizes + size[:, None])
        gains = np.einsum("rs,rsj->rj", hit_values, by_size[rows])
        sets, f = choices.take(rows).best_of_size(gains, size, best_f[rows])
        better = f > best_f[rows]
        best[rows[better]], best_f[rows[better]] = sets[better], f[better]
    for row in np.flatnonzero(best_f == -np.inf).tolist():
        best[row] = choices.any_set(row, belief.marginals[row] - 0.5)
    return best
