"""Exact search by branch and bound, and hill climbing for the rows that it cannot prove."""

import math
from typing import Any

import numpy as np

from labelchain._search.kernels.numerics import (
    add_row,
    add_row_in_place,
    exp,
    fill_logits,
    keep,
    log_probabilities,
    path_log_proba,
    sigmoid,
)
from labelchain._search.kernels.steps import Rules, admits, allows, assign, copy
from labelchain._util.jit import kernel, summing_kernel

# The fast path: depth-first branch and bound for the k best leaves, with no constraints.
#
# It multiplies odds in place of adding logarithms. A node's `rarity` is 1 / probability, so with
# odds o its children have rarity * (1 + o) and rarity * (1 + o) / o. Odds change only when a label
# is set to 1, so there is one row of them for each positive label on the path. A row whose numbers
# could leave the safe range is handed back, to be searched with logarithms.

# With a logit and its shifts each below this, odds times a rarity of e^300 stay finite.
SAFE_EXPONENT = 200.0
OUT_OF_RANGE = -1
_MAX_RARITY = math.exp(300)


@kernel
def fill_modes(
    base: np.ndarray,
    factors: np.ndarray,
    label_reach: np.ndarray,
    columns: np.ndarray,
    max_nodes: int,
    sets: np.ndarray,
    log_proba: np.ndarray,
    nodes: np.ndarray,
    unexplored: np.ndarray,
    stop: np.ndarray,
) -> int:
    """Search every row, and return how many are not proved.

    Label j goes to `sets[row, place, columns[j]]`, with the worst of the k places first.
    A row handed back has OUT_OF_RANGE for `nodes`.
    The first descent is the greedy one and always finishes, so `max_nodes=0` is greedy search.
    """
    n_rows, k, n_labels = sets.shape
    one, end = np.uint64(1), np.uint64(n_labels)
    base_odds = np.empty((n_rows, n_labels))
    flat_base, flat_odds = base.reshape(-1), base_odds.reshape(-1)
    for place in range(len(flat_base)):
        flat_odds[place] = exp(flat_base[place])
    odds, reach = np.empty((n_labels + 1, n_labels)), np.empty(n_labels + 1)
    # The positives of the current path and of each kept leaf, and those leaves as a heap.
    path, kept_paths = np.empty(n_labels, np.uint64), np.empty((k, n_labels), np.uint64)
    kept_depths, kept_rarity, kept = np.empty(k, np.uint64), np.empty(k), np.zeros(k, np.int64)
    # The less likely siblings along the path: 2 * level + value, positives above, and rarity.
    forks, fork_depth = np.empty(n_labels + 1, np.uint64), np.empty(n_labels + 1, np.uint64)
    fork_rarity = np.empty(n_labels + 1)
    n_unproved = 0

    for row in range(n_rows):
        in_range, reach[0] = True, 0.0
        for label in range(n_labels):
            odds[0, label] = base_odds[row, label]
            in_range &= abs(base[row, label]) < SAFE_EXPONENT
        best, rarity, turn_on, count = _MAX_RARITY, 1.0, False, 1
        level = depth = n_forks = np.uint64(0)
        # A plain 0 would have numba compile the heap twice, once for the constant.
        n_kept: Any = np.int64(0)
        while in_range:
            if turn_on:
                reach[depth + one] = reach[depth] + label_reach[level - one]
                if reach[depth + one] >= SAFE_EXPONENT:
                    in_range = False
                    break
                for later in range(level, end):
                    odds[depth + one, later] = odds[depth, later] * factors[level - one, later]
                path[depth] = level - one
                depth += one
                turn_on = False
            entered = level
            while level < end and rarity < best and not turn_on:
                link_odds = odds[depth, level]
                if_off = rarity + rarity * link_odds
                if_on = if_off / link_odds
                turn_on = link_odds > 1
                # Writing always and counting conditionally avoids a hard-to-predict branch.
                forks[n_forks] = level + level + np.uint64(not turn_on)
                fork_depth[n_forks], fork_rarity[n_forks] = depth, max(if_off, if_on)
                n_forks += np.uint64(max(if_off, if_on) < best)
                rarity = if_on if turn_on else if_off
                level += one
            count += int(np.int64(level - entered))
            if rarity < best:
                if turn_on:
                    continue
                if k == 1:
                    slot, n_kept, best, kept_rarity[0] = 0, 1, rarity, rarity
                else:
                    slot, n_kept = keep(kept_rarity, kept, n_kept, rarity)
                    best = kept_rarity[0] if n_kept == k else best
                kept_depths[slot] = depth
                for place in range(depth):
                    kept_paths[np.uint64(slot), place] = path[place]
            in_range = n_kept > 0
            while n_forks and fork_rarity[n_forks - one] >= best:
                n_forks -= one
            if not n_forks or count >= max_nodes or stop[0]:
                break
            n_forks -= one
            level, turn_on = (forks[n_forks] >> one) + one, forks[n_forks] & one == one
            depth, rarity = fork_depth[n_forks], fork_rarity[n_forks]
            count += 1

        if not in_range or n_kept < k:
            nodes[row], log_proba[row, 0], unexplored[row] = OUT_OF_RANGE, -np.inf, 0.0
            n_unproved += 1
            continue
        for rank in range(np.uint64(k)):
            source = np.uint64(kept[rank])
            for label in range(n_labels):
                sets[row, rank, label] = 0
            for place in range(kept_depths[source]):
                sets[row, rank, columns[kept_paths[source, place]]] = 1
            log_proba[row, rank] = -math.log(kept_rarity[rank])
        nodes[row], unexplored[row] = count, log_proba[row, 0]
        if n_forks:
            n_unproved += 1
            for place in range(n_forks):
                best = min(best, fork_rarity[place])
            unexplored[row] = -math.log(best)
    return n_unproved


# Depth-first branch and bound in general: the k best leaves, under constraints, in logarithms.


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


# Hill climbing by single-label flips, for rows whose best set is too improbable to prove.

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
