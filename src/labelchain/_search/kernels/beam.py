"""Beam search."""

import numpy as np

from labelchain._base.jit import kernel
from labelchain._search.kernels.heap import pop, push
from labelchain._search.kernels.numerics import add_row_in_place, log_probabilities
from labelchain._search.kernels.steps import Rules, allows, assign, copy


@kernel
def fill_beams(
    base: np.ndarray,
    coupling: np.ndarray,
    rules: Rules,
    starts: np.ndarray,
    start_tallies: np.ndarray,
    width: int,
    sets: np.ndarray,
    log_proba: np.ndarray,
    nodes: np.ndarray,
    unexplored: np.ndarray,
    stop: np.ndarray,
) -> None:
    """Fill each row's k places, best first.

    A kept node owns a slot of logits and state. Its first surviving child inherits the slot, so
    only a node with two survivors costs a copy.
    """
    n_rows, k, n_labels = sets.shape
    logits, states = np.empty((width, n_labels)), np.empty((width, n_labels), np.int8)
    tallies = np.empty((width, start_tallies.shape[1]), np.int64)
    scores, chosen = np.empty(width), np.empty(width, np.int64)
    slots, next_slots = np.empty(width, np.int64), np.empty(width, np.int64)
    spare, survivors = np.empty(width, np.int64), np.zeros(width, np.int64)
    keys, children = np.empty(2 * width), np.empty(2 * width, np.int64)

    for row in range(n_rows):
        copy(base[row], logits[0])
        copy(starts[row], states[0])
        copy(start_tallies[row], tallies[0])
        for place in range(width):
            spare[place] = width - 1 - place
        slots[0], scores[0], n_spare, n_kept, count, dropped = 0, 0.0, width - 1, 1, 1, -np.inf
        for level in range(n_labels):
            if stop[0]:
                return
            n_parents, n_children = n_kept, 0
            for parent in range(n_parents):
                slot = slots[parent]
                off, on = log_probabilities(logits[slot, level])
                for value in range(2):
                    if allows(rules, states[slot], tallies[slot], level, value):
                        score = scores[parent] + (on if value else off)
                        n_children = push(keys, children, n_children, score, 2 * parent + value)
            n_kept = min(width, n_children)
            count += n_kept
            for place in range(n_kept):
                scores[place], chosen[place] = keys[0], children[0]
                survivors[children[0] >> 1] += 1
                n_children = pop(keys, children, n_children)
            if n_children:
                dropped = max(dropped, keys[0])
            for parent in range(n_parents):
                if not survivors[parent]:
                    spare[n_spare] = slots[parent]
                    n_spare += 1
            for place in range(n_kept):
                parent, value = chosen[place] >> 1, chosen[place] & 1
                slot = slots[parent]
                survivors[parent] -= 1
                if survivors[parent]:
                    n_spare -= 1
                    slot = spare[n_spare]
                    copy(logits[slots[parent], level:], logits[slot, level:])
                    copy(states[slots[parent]], states[slot])
                    copy(tallies[slots[parent]], tallies[slot])
                assign(rules, states[slot], tallies[slot], level, value)
                if value:
                    add_row_in_place(logits[slot], coupling[level], level, 1.0)
                next_slots[place] = slot
            copy(next_slots[:n_kept], slots[:n_kept])

        for place in range(min(k, n_kept)):
            copy(states[slots[place]], sets[row, place])
            log_proba[row, place] = scores[place]
        nodes[row], unexplored[row] = count, max(dropped, scores[k]) if n_kept > k else dropped
