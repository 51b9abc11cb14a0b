"""Depth-first branch and bound in general: the k best leaves, under constraints, in logarithms."""

import numpy as np

from labelchain._base.jit import kernel
from labelchain._search.kernels.heap import keep
from labelchain._search.kernels.numerics import add_row, log_probabilities
from labelchain._search.kernels.steps import Rules, allows, assign, copy


@kernel
def fill_ranking(
    base: np.ndarray,
    coupling: np.ndarray,
    rules: Rules,
    starts: np.ndarray,
    start_tallies: np.ndarray,
    max_nodes: int,
    prune: bool,
    sets: np.ndarray,
    log_proba: np.ndarray,
    nodes: np.ndarray,
    unexplored: np.ndarray,
    stop: np.ndarray,
) -> None:
    """Fill each row's k places, in no particular order. The first descent always finishes."""
    n_rows, k, n_labels = sets.shape
    logits = np.empty((n_labels + 1, n_labels))
    # Each open fork keeps a copy of the partial set; the one above them is being extended.
    states = np.empty((n_labels + 1, n_labels), np.int8)
    tallies = np.empty((n_labels + 1, start_tallies.shape[1]), np.int64)
    forks, fork_depth = np.empty(n_labels, np.int64), np.empty(n_labels, np.int64)
    fork_score = np.empty(n_labels)
    worst_keys, worst_places = np.empty(k), np.empty(k, np.int64)

    for row in range(n_rows):
        copy(base[row], logits[0])
        copy(starts[row], states[0])
        copy(start_tallies[row], tallies[0])
        level = depth = n_forks = n_kept = 0
        score, kth_best, bound, count, value = 0.0, -np.inf, -np.inf, 1, -1
        while True:
            state, tally = states[n_forks], tallies[n_forks]
            while level < n_labels and score > bound:
                if value < 0:
                    off, on = log_probabilities(logits[depth, level])
                    off = score + off if allows(rules, state, tally, level, 0) else -np.inf
                    on = score + on if allows(rules, state, tally, level, 1) else -np.inf
                    value = int(on > off or (on == off and logits[depth, level] > 0))
                    score = max(off, on)
                    if score <= bound:
                        break
                    if min(off, on) > bound:
                        forks[n_forks], fork_depth[n_forks] = 2 * level + 1 - value, depth
                        fork_score[n_forks] = min(off, on)
                        n_forks += 1
                        copy(state, states[n_forks])
                        copy(tally, tallies[n_forks])
                        state, tally = states[n_forks], tallies[n_forks]
                assign(rules, state, tally, level, value)
                if value:
                    add_row(logits[depth], coupling[level], level, 1.0, logits[depth + 1])
                    depth += 1
                level, value, count = level + 1, -1, count + 1

            if score > kth_best and level == n_labels:
                place, n_kept = keep(worst_keys, worst_places, n_kept, -score)
                copy(state, sets[row, place])
                log_proba[row, place] = score
                kth_best = -worst_keys[0] if n_kept == k else -np.inf
                bound = kth_best if prune else -np.inf
            while n_forks and fork_score[n_forks - 1] <= bound:
                n_forks -= 1
            if not n_forks or count >= max_nodes or stop[0]:
                break
            n_forks -= 1
            level, value = forks[n_forks] >> 1, forks[n_forks] & 1
            depth, score = fork_depth[n_forks], fork_score[n_forks]

        nodes[row], unexplored[row] = count, kth_best
        for fork in range(n_forks):
            unexplored[row] = max(unexplored[row], fork_score[fork])
