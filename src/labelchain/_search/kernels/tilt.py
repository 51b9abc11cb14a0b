"""A guess at how each label bears on the conditions that come after it.

Thinning by weight alone would drop a rare label that makes a later given label likely. So the
log-probability of meeting the conditions is taken to be linear in the later logits, around the
mean of a chain with independent labels. A poor guess costs nodes, and never biases the sums.
"""

import numpy as np

from labelchain._base.jit import inner_kernel, lean_kernel
from labelchain._search.kernels.numerics import add_row_in_place, sigmoid
from labelchain._search.kernels.steps import FREE, copy

_LARGEST_PUSH, _HALVINGS = 16.0, 7
# Larger gains would all mean the same, and could overflow as they are passed back.
_LARGEST_GAIN = 1e4


@inner_kernel
def _mean_size(
    base: np.ndarray, coupling: np.ndarray, state: np.ndarray, push: float, logits: np.ndarray
) -> float:
    """Write the logits at the mean, with `push` added to each open label's."""
    copy(base, logits)
    size = 0.0
    for label in range(len(base)):
        mean = sigmoid(logits[label] + push) if state[label] == FREE else float(state[label])
        size += mean
        if mean > 1e-4:
            add_row_in_place(logits, coupling[label], label, mean)
    return size


@lean_kernel
def fill_tilts(
    base: np.ndarray,
    coupling: np.ndarray,
    states: np.ndarray,
    min_labels: int,
    max_labels: int,
    gains: np.ndarray,
    slopes: np.ndarray,
) -> None:
    """Write what each label gains by being on, and the slope with respect to its logit."""
    n_rows, n_labels = base.shape
    for row in range(n_rows):
        # One push on every label brings the mean size within its bounds.
        logits, push, step, target = slopes[row], 0.0, _LARGEST_PUSH, 0.0
        for halving in range(_HALVINGS + 1):
            size = _mean_size(base[row], coupling, states[row], push, logits)
            target = target if halving else min(max(size, min_labels - 0.5), max_labels + 0.5)
            if size == target or halving == _HALVINGS:
                break
            step /= 2
            push += step if size < target else -step
        for label in range(n_labels - 1, -1, -1):
            gain = push
            for later in range(label + 1, n_labels):
                gain += coupling[label, later] * slopes[row, later]
            gains[row, label] = gain = min(max(gain, -_LARGEST_GAIN), _LARGEST_GAIN)
            fixed = states[row, label]
            mean = sigmoid(logits[label] + gain) if fixed == FREE else float(fixed)
            slopes[row, label] = mean - sigmoid(logits[label])
