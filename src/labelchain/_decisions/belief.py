"""What a decision knows of each row's distribution over label sets."""

from typing import NamedTuple

import numpy as np


class Belief(NamedTuple):
    """Probabilities for a block of rows, given the constraints and any known labels.

    `by_size[row, s, j]` is P(label j is on, and s labels are); it has no sizes unless the loss
    `needs_sizes`. `empty` is the probability of no label, and `log_evidence` the log-probability
    of what was conditioned on. `within_bound` tells where the error is what `n_samples` promises.
    """

    marginals: np.ndarray
    by_size: np.ndarray
    empty: np.ndarray
    log_evidence: np.ndarray
    within_bound: np.ndarray
