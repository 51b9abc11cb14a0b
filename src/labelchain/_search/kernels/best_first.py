"""The epsilon-approximate search of Dembczyński, Waegeman and Hüllermeier (2012).

Nodes share their positive labels as linked lists: a list cell holds a label and the cell before
it, and a node is its level and its last cell.
"""

import numpy as np

from labelchain._base.jit import inner_kernel, kernel
from labelchain._search.kernels.heap import pop, push
from labelchain._search.kernels.numerics import add_row_in_place, fill_logits, log_probabilities
from labelchain._search.kernels.steps import copy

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
