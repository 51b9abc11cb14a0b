"""Branch and bound for the allowed set with the highest sum of gains, one gain a label."""

import numpy as np

from labelchain._base.jit import inner_kernel, kernel
from labelchain._search.kernels.steps import FREE, ONES, Rules, allows, assign, copy

_ROUNDING = 1e-12


@inner_kernel
def _best_case(
    gains: np.ndarray, ranked: np.ndarray, state: np.ndarray, fewest: int, most: int
) -> tuple[float, int]:
    """Add the best open labels regardless of rules; also return the first of them, or -1."""
    value, first, n_added = 0.0, -1, 0
    if most < 0:
        return -np.inf, first
    for label in range(len(gains)):
        value += gains[label] * (state[label] == 1)
    for label in ranked:
        if state[label] == FREE:
            if n_added == most or (n_added >= fewest and gains[label] <= 0):
                break
            value, first, n_added = value + gains[label], first if n_added else label, n_added + 1
    return value if n_added >= fewest else -np.inf, first


@kernel
def fill_best_gains(
    rules: Rules,
    starts: np.ndarray,
    start_tallies: np.ndarray,
    gains: np.ndarray,
    ranked: np.ndarray,
    smallest: np.ndarray,
    largest: np.ndarray,
    floors: np.ndarray,
    max_nodes: int,
    sets: np.ndarray,
    values: np.ndarray,
    stop: np.ndarray,
) -> None:
    """Write each row's best set found above its floor, if any. `rules` must have no `seen`.

    `ranked` has the open labels by falling gain. Setting a label sets all that it forces, so a
    node is an allowed set once its open labels are left at 0.
    """
    n_rows, n_labels = gains.shape
    states = np.empty((n_labels + 1, n_labels), np.int8)
    tallies = np.empty((n_labels + 1, start_tallies.shape[1]), np.int64)
    for row in range(n_rows):
        copy(starts[row], states[0])
        copy(start_tallies[row], tallies[0])
        best, depth = floors[row], 0
        for _ in range(max_nodes + n_labels):
            if depth < 0 or stop[0]:
                break
            state, tally = states[depth], tallies[depth]
            fewest, most = smallest[row] - tally[ONES], largest[row] - tally[ONES]
            value, label = _best_case(gains[row], ranked[row], state, fewest, most)
            if value <= best + _ROUNDING:
                depth -= 1
            elif label < 0:
                best = values[row] = value
                for label in range(n_labels):
                    sets[row, label] = state[label] == 1
                depth -= 1
            else:
                may_be_on = allows(rules, state, tally, label, 1)
                may_be_off = allows(rules, state, tally, label, 0)
                if may_be_on and may_be_off:
                    depth += 1
                    copy(state, states[depth])
                    copy(tally, tallies[depth])
                    assign(rules, state, tally, label, 0)
                if may_be_on or may_be_off:
                    assign(rules, states[depth], tallies[depth], label, int(may_be_on))
                else:
                    depth -= 1
