"""The prediction with the lowest expected Hamming loss, or the highest expected F1."""

import numpy as np

from labelchain._decisions.belief import Belief, Choices, grouped_sums


def minimise_hamming(belief: Belief, choices: Choices) -> np.ndarray:
    """Pick the labels with marginals above one half, or the nearest allowed set."""
    gains = belief.marginals - 0.5
    if choices.listed is not None:
        sets = belief.sets[0]
        return sets[np.where(choices.listed, gains @ sets.T, -np.inf).argmax(axis=1)]
    return choices.best_of_size(gains, np.clip((gains > 0).sum(axis=1), *choices.size_range()))


def maximise_f1(belief: Belief, choices: Choices) -> np.ndarray:
    """Apply the general F-measure maximiser (Dembczyński, Waegeman, Cheng and Hüllermeier, 2011).

    The expected F1 of a set of k labels is a sum over them: label j adds
    sum_s 2 P(y_j = 1, |y| = s) / (s + k). So the best set of each size is a top-k choice.
    """
    set_sizes = belief.sets.sum(axis=2, dtype=np.int64)
    sizes, groups = np.unique(set_sizes, return_inverse=True)
    by_size = grouped_sums(belief.sets, belief.weights, groups.reshape(set_sizes.shape), len(sizes))
    size_mass = by_size.sum(axis=2) / np.maximum(sizes, 1)
    smallest, largest = choices.size_range()

    may_be_empty = smallest == 0
    if choices.listed is not None:
        may_be_empty = choices.listed[:, set_sizes[0] == 0].any(axis=1)
    best = np.zeros(belief.marginals.shape, np.int8)
    best_f1 = np.where(may_be_empty, (belief.weights * (set_sizes == 0)).sum(axis=1), -np.inf)
    for size in range(max(1, smallest.min()), largest.max() + 1):
        # No set of this size or more can beat one that holds every true label.
        if (size_mass @ (2 * sizes / (sizes + np.maximum(size, sizes))) <= best_f1).all():
            break
        gains = 2 / (sizes + size) @ by_size
        if choices.listed is None:
            sets = choices.best_of_size(gains, np.array(size))
            f1 = np.where(
                (smallest <= size) & (size <= largest), (gains * sets).sum(axis=1), -np.inf
            )
        elif (places := np.flatnonzero(set_sizes[0] == size)).size:
            scores = np.where(choices.listed[:, places], gains @ belief.sets[0, places].T, -np.inf)
            sets, f1 = belief.sets[0, places[scores.argmax(axis=1)]], scores.max(axis=1)
        else:
            continue
        better = f1 > best_f1
        best[better], best_f1[better] = sets[better], f1[better]
    return best


DECISIONS = {"hamming": minimise_hamming, "f1": maximise_f1}
LOSSES = ("subset", *DECISIONS)
