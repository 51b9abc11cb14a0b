"""Hill climbing by single-label flips, for rows whose best set is too improbable to prove."""

import numpy as np

from labelchain._base.jit import kernel, summing_kernel
from labelchain._search.kernels.numerics import (
    add_row,
    add_row_in_place,
    fill_logits,
    path_log_proba,
    sigmoid,
)
from labelchain._search.kernels.steps import Rules, admits

_MAX_SWEEPS = 50
_MIN_GAIN = 1e-9


@summing_kernel
def _dot(left: np.ndarray, right: np.ndarray) -> float:
    total = 0.0
    for place in range(len(left)):
        total += left[place] * right[place]
    return total


@kernel
def climb(
    base: np.ndarray,
    coupling: np.ndarray,
    rules: Rules,
    starts: np.ndarray,
    start_tallies: np.ndarray,
    sets: np.ndarray,
    log_proba: np.ndarray,
    stop: np.ndarray,
) -> None:
    """Flip labels of `sets` in place while that raises their probability.

    Log-probability is concave in the logits, so its tangent bounds a flip's gain from above,
    and one dot product rules out most flips.
    """
    n_rows, n_sets, n_labels = sets.shape
    logits, trial, errors = np.empty(n_labels), np.empty(n_labels), np.empty(n_labels)
    for row in range(n_rows):
        for place in range(n_sets):
            labels = sets[row, place]
            if labels[0] < 0:
                log_proba[row, place] = -np.inf
                continue
            fill_logits(base[row], coupling, labels, logits)
            stale, unchanged = True, 0
            for turn in range(_MAX_SWEEPS * n_labels):
                if unchanged == n_labels or stop[0]:
                    break
                if stale:
                    for label in range(n_labels):
                        errors[label] = labels[label] - sigmoid(logits[label])
                    stale = False
                label, unchanged = turn % n_labels, unchanged + 1
                sign, later = 1.0 - 2 * labels[label], label + 1
                if sign * (logits[label] + _dot(coupling[label, later:], errors[later:])) <= 0:
                    continue
                add_row(logits, coupling[label], label, sign, trial)
                gain = sign * logits[label] + path_log_proba(trial[later:], labels[later:])
                if gain - path_log_proba(logits[later:], labels[later:]) < _MIN_GAIN:
                    continue
                labels[label] = 1 - labels[label]
                if admits(rules, starts[row], start_tallies[row], labels):
                    add_row_in_place(logits, coupling[label], label, sign)
                    stale, unchanged = True, 1
                else:
                    labels[label] = 1 - labels[label]
            fill_logits(base[row], coupling, labels, logits)
            log_proba[row, place] = path_log_proba(logits, labels)
