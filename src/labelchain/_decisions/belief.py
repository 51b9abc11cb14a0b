"""A distribution over label sets for each row of a block, listed in full or sampled."""

from typing import NamedTuple

import numpy as np

from labelchain._base.jit import kernel


class Belief(NamedTuple):
    """Weighted label sets, given the constraints and any known labels.

    `sets` is (rows, sets, labels), or (1, sets, labels) where rows share a list. Each row of
    `weights` sums to 1. `log_evidence` is the log-probability of what was conditioned on.
    """

    sets: np.ndarray
    weights: np.ndarray
    marginals: np.ndarray
    log_evidence: np.ndarray


class Choices(NamedTuple):
    """The sets that a decision may pick.

    They agree with `given` (rows, labels: 0, 1 or -1) and their size is within bounds. If there
    is a `listed` mask (rows, sets), they are also among the belief's shared sets.
    """

    given: np.ndarray
    min_labels: int
    max_labels: int
    listed: np.ndarray | None

    def size_range(self) -> tuple[np.ndarray, np.ndarray]:
        """Return each row's smallest and largest allowed size."""
        smallest = np.maximum(self.min_labels, (self.given == 1).sum(axis=1))
        return smallest, np.minimum(self.max_labels, (self.given != 0).sum(axis=1))

    def best_of_size(self, gains: np.ndarray, sizes: np.ndarray) -> np.ndarray:
        """Return each row's set of the given size with the highest summed `gains`."""
        priority = np.select([self.given == 1, self.given == 0], [-np.inf, np.inf], -gains)
        chosen = np.empty(gains.shape, np.int8)
        in_set = np.arange(gains.shape[1]) < np.reshape(sizes, (-1, 1))
        np.put_along_axis(chosen, np.argsort(priority, axis=1, kind="stable"), in_set, axis=1)
        return chosen


def grouped_sums(
    sets: np.ndarray, weights: np.ndarray, groups: np.ndarray, n_groups: int
) -> np.ndarray:
    """Sum the weighted sets of each row by group, into an array (rows, groups, labels)."""
    sums = np.zeros((len(weights), n_groups, sets.shape[2]))
    _add_grouped(np.ascontiguousarray(sets), np.ascontiguousarray(weights), groups, sums)
    return sums


@kernel
def _add_grouped(
    sets: np.ndarray, weights: np.ndarray, groups: np.ndarray, out: np.ndarray
) -> None:
    for row in range(len(weights)):
        source = min(row, len(sets) - 1)
        for place in range(sets.shape[1]):
            weight, group = weights[row, place], groups[source, place]
            for label in range(sets.shape[2]):
                out[row, group, label] += weight * sets[source, place, label]
