"""The fast path: depth-first branch and bound for the k best leaves, with no constraints.

It multiplies odds in place of adding logarithms. A node's `rarity` is 1 / probability, so with
odds o its children have rarity * (1 + o) and rarity * (1 + o) / o. Odds change only when a label
is set to 1, so there is one row of them for each positive label on the path. A row whose numbers
could leave the safe range is handed back, to be searched with logarithms.
"""

import math
from typing import Any

import numpy as np

from labelchain._base.jit import kernel
from labelchain._search.kernels.heap import keep
from labelchain._search.kernels.numerics import exp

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
