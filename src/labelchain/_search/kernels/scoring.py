"""The probabilities of label sets that are handed in, or of all of them."""

import numpy as np

from labelchain._base.jit import kernel
from labelchain._search.kernels.numerics import fill_logits, log_probabilities, path_log_proba


@kernel
def fill_scores(
    base: np.ndarray, coupling: np.ndarray, sets: np.ndarray, out: np.ndarray, stop: np.ndarray
) -> None:
    """Score sets (rows, sets, labels), or sets (1, sets, labels) that all rows share."""
    n_rows, n_labels = base.shape
    logits, shift, nothing = np.empty(n_labels), np.empty(n_labels), np.zeros(n_labels)
    for place in range(sets.shape[1]):
        if stop[0]:
            return
        for row in range(n_rows):
            labels = sets[min(row, len(sets) - 1), place]
            if row < len(sets):
                fill_logits(nothing, coupling, labels, shift)
            for label in range(n_labels):
                logits[label] = base[row, label] + shift[label]
            out[row, place] = path_log_proba(logits, labels)


@kernel
def fill_all_scores(base: np.ndarray, coupling: np.ndarray, out: np.ndarray) -> None:
    """Score all 2^m sets, doubling the list of prefixes at each level."""
    n_rows, n_labels = base.shape
    # What each prefix adds to the next logit, laid out as a binary heap.
    shift = np.zeros(2**n_labels)
    for level in range(n_labels):
        for earlier in range(level):
            size = 1 << earlier
            for prefix in range(1 << level, (1 << level) + size):
                shift[prefix + size] = shift[prefix] + coupling[level - 1 - earlier, level]
    if_off, if_on = np.empty(2 ** (n_labels - 1)), np.empty(2 ** (n_labels - 1))
    for row in range(n_rows):
        scores = out[row]
        scores[0] = 0.0
        for level in range(n_labels):
            logit, shifts = base[row, level], shift[1 << level : 2 << level]
            for prefix in range(len(shifts)):
                off, on = log_probabilities(logit + shifts[prefix])
                if_off[prefix], if_on[prefix] = scores[prefix] + off, scores[prefix] + on
            for prefix in range(len(shifts)):
                scores[2 * prefix], scores[2 * prefix + 1] = if_off[prefix], if_on[prefix]
