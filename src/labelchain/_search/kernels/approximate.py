"""The approximate methods: beam search, epsilon-approximate search and sampling."""

import numpy as np

from labelchain._search.kernels.numerics import (
    add_row_in_place,
    fill_logits,
    log_probabilities,
    path_log_proba,
    pop,
    push,
    sigmoid,
)
from labelchain._search.kernels.steps import Rules, allows, assign, copy
from labelchain._util.jit import inner_kernel, kernel

# Beam search.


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


# The epsilon-approximate search of Dembczyński, Waegeman and Hüllermeier (2012).
#
# Nodes share their positive labels as linked lists: a list cell holds a label and the cell before
# it, and a node is its level and its last cell.

_LEVEL, _CELL, _CELL_LABEL, _CELL_BEFORE = range(4)
_NO_CELL = -1
# The probability of a node can round to just under an epsilon that it equals.
ROUNDING = 1e-12


@inner_kernel
def _fill_labels(table: np.ndarray, node: int, labels: np.ndarray) -> None:
    labels.fill(0)
    cell = table[node, _CELL]
    while cell != _NO_CELL:
        labels[table[cell, _CELL_LABEL]] = 1
        cell = table[cell, _CELL_BEFORE]


@kernel
def fill_best_first(
    base: np.ndarray,
    coupling: np.ndarray,
    log_epsilon: float,
    max_nodes: int,
    sets: np.ndarray,
    log_proba: np.ndarray,
    nodes: np.ndarray,
    unexplored: np.ndarray,
    exhausted: np.ndarray,
    stop: np.ndarray,
) -> None:
    """Search every row. One that passes `max_nodes` is marked `exhausted`."""
    n_rows, n_labels = base.shape
    capacity = 2 * max_nodes + 3
    table = np.empty((capacity, 4), np.int32)
    keys, queue = np.empty(max_nodes + 2), np.empty(max_nodes + 2, np.int64)
    aside_scores, aside = np.empty(max_nodes + 1), np.empty(max_nodes + 1, np.int64)
    logits, labels = np.empty(n_labels), np.empty(n_labels, np.int8)

    for row in range(n_rows):
        table[0, _LEVEL], table[0, _CELL] = 0, _NO_CELL
        keys[0], queue[0] = 0.0, 0
        n_made, n_queued, n_aside, count, best, dropped = 1, 1, 0, 0, -np.inf, -np.inf
        while n_queued and count < max_nodes and not stop[0]:
            node, score = queue[0], keys[0]
            n_queued = pop(keys, queue, n_queued)
            count += 1
            level = table[node, _LEVEL]
            if level == n_labels:
                _fill_labels(table, node, sets[row, 0])
                best, n_queued, n_aside = score, 0, 0
                break
            logit, cell = base[row, level], table[node, _CELL]
            while cell != _NO_CELL:
                logit += coupling[table[cell, _CELL_LABEL], level]
                cell = table[cell, _CELL_BEFORE]
            off, on = log_probabilities(logit)
            if score + max(off, on) < log_epsilon - ROUNDING:
                aside_scores[n_aside], aside[n_aside] = score, node
                n_aside += 1
                continue
            for value in range(2):
                child_score = score + (on if value else off)
                if child_score < log_epsilon - ROUNDING:
                    dropped = max(dropped, child_score)
                    continue
                table[n_made, _LEVEL] = level + 1
                table[n_made, _CELL] = n_made if value else table[node, _CELL]
                table[n_made, _CELL_LABEL], table[n_made, _CELL_BEFORE] = level, table[node, _CELL]
                n_queued = push(keys, queue, n_queued, child_score, n_made)
                n_made += 1

        finishing = 0
        for place in range(n_aside):
            finishing += n_labels - table[aside[place], _LEVEL]
        exhausted[row] = n_queued > 0 or count + finishing > max_nodes
        if exhausted[row]:
            nodes[row] = count
            continue
        for place in range(n_aside):
            _fill_labels(table, aside[place], labels)
            fill_logits(base[row], coupling, labels, logits)
            score = aside_scores[place]
            for level in range(table[aside[place], _LEVEL], n_labels):
                off, on = log_probabilities(logits[level])
                dropped = max(dropped, score + min(off, on))
                score += max(off, on)
                if logits[level] > 0:
                    labels[level] = 1
                    add_row_in_place(logits, coupling[level], level, 1.0)
            if score > best:
                best = score
                copy(labels, sets[row, 0])
        log_proba[row, 0], nodes[row], unexplored[row] = best, count + finishing, max(dropped, best)


# Ancestral sampling.
#
# Each random number is a hash of the row's seed, the sample and the level, so draws do not depend
# on threads, block sizes or the back end.


@inner_kernel
def random_bits(seed: np.uint64, counter: int) -> np.uint64:
    """Return output number `counter` of SplitMix64 (Steele, Lea and Flood, 2014)."""
    bits = seed + np.uint64(counter + 1) * np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))


@inner_kernel
def uniform(seed: np.uint64, sample: int, level: int) -> float:
    return (np.int64(random_bits(seed, (sample << 20) + level) >> np.uint64(12)) + 0.5) * 2.0**-52


@kernel
def row_seeds(seed: int, first_row: int, n_rows: int) -> np.ndarray:
    """Return a seed for each of `n_rows` rows, the first of which is row `first_row`."""
    seeds = np.empty(n_rows, np.uint64)
    for row in range(n_rows):
        seeds[row] = random_bits(random_bits(np.uint64(seed), 0), first_row + row)
    return seeds


@kernel
def uniforms(seeds: np.ndarray, n_samples: int, level: int) -> np.ndarray:
    """Return the random numbers (rows, samples) that the walks use at one level."""
    out = np.empty((len(seeds), n_samples))
    for row in range(len(seeds)):
        for sample in range(n_samples):
            out[row, sample] = uniform(seeds[row], sample, level)
    return out


@kernel
def fill_draws(
    base: np.ndarray,
    coupling: np.ndarray,
    seeds: np.ndarray,
    sets: np.ndarray,
    log_proba: np.ndarray,
    stop: np.ndarray,
) -> None:
    """Draw `sets` (rows, samples, labels), and write their log-probabilities."""
    n_rows, n_samples, n_labels = sets.shape
    logits = np.empty(n_labels)
    for row in range(n_rows):
        for sample in range(n_samples):
            if stop[0]:
                return
            labels = sets[row, sample]
            copy(base[row], logits)
            for level in range(n_labels):
                number, logit = uniform(seeds[row], sample, level), logits[level]
                # sigmoid(-4) is under 0.018, which settles most rare labels without an exp.
                labels[level] = 0 if logit < -4 and number > 0.018 else number < sigmoid(logit)
                if labels[level]:
                    add_row_in_place(logits, coupling[level], level, 1.0)
            log_proba[row, sample] = path_log_proba(logits, labels)
