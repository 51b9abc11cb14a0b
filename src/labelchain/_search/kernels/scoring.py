"""The probabilities of label sets that are handed in, or of all of them."""

import math

import numpy as np

from labelchain._base.jit import inner_kernel, kernel, summing_kernel
from labelchain._search.kernels.numerics import exp, fill_logits, log_probabilities, path_log_proba

# Within these, a factor that counts as 0 changes nothing, and shifts cancel without loss.
_LARGEST_LOGIT, _LARGEST_SHIFT = 300.0, 1e5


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


@summing_kernel
def _rarity(odds: np.ndarray, factors: np.ndarray) -> float:
    product = 1.0
    for label in range(len(odds)):
        product *= 1 + odds[label] * factors[label]
    return product


@inner_kernel
def _odds(logit: float) -> float:
    return exp(logit) if logit > -_LARGEST_LOGIT - 40 else 0.0


@inner_kernel
def _score_rows(
    base: np.ndarray,
    odds: np.ndarray,
    factors: np.ndarray,
    shift: np.ndarray,
    labels: np.ndarray,
    own: np.ndarray,
    logits: np.ndarray,
    out: np.ndarray,
) -> None:
    for row in range(len(base)):
        rarity = _rarity(odds[row], factors)
        if rarity < np.inf:
            score = -math.log(rarity)
            for label in own:
                score += base[row, label] + shift[label]
            out[row] = score
        else:
            for label in range(len(logits)):
                logits[label] = base[row, label] + shift[label]
            out[row] = path_log_proba(logits, labels)


@kernel
def fill_shared_scores(
    base: np.ndarray, coupling: np.ndarray, sets: np.ndarray, out: np.ndarray, stop: np.ndarray
) -> None:
    """Score sets (sets, labels) that all rows share, with one multiplication a label.

    A set's probability is the product of its own labels' odds over that of every 1 + odds. Odds
    are a row's factor times a set's, which is at most 1. Where they overflow, logarithms serve.
    """
    n_rows, n_labels = base.shape
    logits, shift, factors = np.empty(n_labels), np.empty(n_labels), np.empty(n_labels)
    nothing, highest, own = np.zeros(n_labels), np.zeros(n_labels), np.empty(n_labels, np.int64)
    for place in range(len(sets)):
        fill_logits(nothing, coupling, sets[place], shift)
        for label in range(n_labels):
            highest[label] = max(highest[label], shift[label])
    odds = np.empty((n_rows, n_labels))
    for row in range(n_rows):
        for label in range(n_labels):
            logit = base[row, label] + highest[label]
            in_range = logit < _LARGEST_LOGIT and highest[label] < _LARGEST_SHIFT
            odds[row, label] = _odds(logit) if in_range else np.inf
    for place in range(len(sets)):
        if stop[0]:
            return
        labels, n_own = sets[place], 0
        fill_logits(nothing, coupling, labels, shift)
        for label in range(n_labels):
            factors[label] = _odds(shift[label] - highest[label])
        for label in range(n_labels):
            own[n_own] = label
            n_own += labels[label] == 1
        _score_rows(base, odds, factors, shift, labels, own[:n_own], logits, out[:, place])
