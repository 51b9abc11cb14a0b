"""Kernels for softmax links: slot s has the logit base[s] + sum of coupling[earlier class, s]."""

import math

import numpy as np

from labelchain._search.kernels.numerics import exp, keep
from labelchain._util.jit import inner_kernel, kernel


@inner_kernel
def _log_softmax(logits: np.ndarray, out: np.ndarray) -> None:
    highest, total = -np.inf, 0.0
    for logit in logits:
        highest = max(highest, logit)
    for slot in range(len(logits)):
        total += exp(max(logits[slot] - highest, -600.0))
    total = math.log(total)
    for slot in range(len(logits)):
        out[slot] = min(logits[slot] - highest - total, 0.0)


@kernel
def fill_steps(
    base: np.ndarray,
    coupling: np.ndarray,
    starts: np.ndarray,
    level: int,
    rows: np.ndarray,
    codes: np.ndarray,
    out: np.ndarray,
) -> None:
    """Write the log-probabilities of one target's classes after each prefix."""
    first, end = starts[level], starts[level + 1]
    for node in range(len(rows)):
        logits, own = out[node], base[rows[node], first:end]
        for slot in range(len(logits)):
            logits[slot] = own[slot]
        for earlier in range(level):
            shift = coupling[starts[earlier] + codes[node, earlier], first:end]
            for slot in range(len(logits)):
                logits[slot] += shift[slot]
        _log_softmax(logits, logits)


@kernel
def fill_sure_modes(
    base: np.ndarray, coupling: np.ndarray, starts: np.ndarray, codes: np.ndarray, sure: np.ndarray
) -> None:
    """Walk greedily, and mark the rows whose leaf is sure to be the best.

    It is, if at each level the lead over the second class, exp(gap), outweighs all that later steps
    lose. A step keeps at least 1 / (1 + (classes - 1) / exp(gap)) of the mass. A polynomial bounds
    exp(gap) from below, so none is taken. Unsigned indices spare numba a sign test.
    """
    n_levels, one = np.uint64(codes.shape[1]), np.uint64(1)
    # What the `path` adds to the slots of each level. Most rows share the last one's classes.
    shifts, path = np.zeros(base.shape[1]), np.zeros(codes.shape[1], np.uint64)
    for row in range(np.uint64(len(base))):
        lead, is_stale = np.inf, row == 0
        for level in range(n_levels):
            first, end = np.uint64(starts[level]), np.uint64(starts[level + one])
            if is_stale:
                for slot in range(first, end):
                    shifts[slot] = 0.0
                for earlier in range(level):
                    for slot in range(first, end):
                        shifts[slot] += coupling[path[earlier], slot]
            best, highest, second = first, -np.inf, -np.inf
            for slot in range(first, end):
                logit = base[row, slot] + shifts[slot]
                lower = logit if logit < highest else highest
                second = lower if lower > second else second
                best = np.uint64(slot) if logit > highest else best
                highest = logit if logit > highest else highest
            gap = min(highest - second, 100.0)
            odds = 1 + gap * (1 + gap * (0.5 + gap * (1 / 6 + gap * (1 / 24 + gap * (1 / 120)))))
            lead = min(lead * (odds / (odds + np.float64(end - first - one))), odds)
            is_stale |= best != path[level]
            codes[row, level], path[level] = best - first, best
        sure[row] = lead > 1.001


@kernel
def fill_best(
    base: np.ndarray,
    coupling: np.ndarray,
    starts: np.ndarray,
    allowed: np.ndarray,
    max_nodes: int,
    prune: bool,
    codes: np.ndarray,
    log_proba: np.ndarray,
    nodes: np.ndarray,
    unexplored: np.ndarray,
    stop: np.ndarray,
) -> None:
    """Depth-first branch and bound for each row's k best leaves, in no order.

    The likeliest class is tried first, so the first leaf is the greedy one; no budget stops the
    search before it. `allowed` has no rows if every class is allowed.
    """
    n_rows, k, n_levels = codes.shape
    logits, children = np.empty((n_levels, base.shape[1])), np.empty(base.shape[1])
    path, keys, places = np.empty(n_levels, np.int32), np.empty(k), np.empty(k, np.int64)
    for row in range(n_rows):
        for slot in range(base.shape[1]):
            logits[0, slot] = base[row, slot]
        level, score, is_new, n_found, n_nodes, unseen = 0, 0.0, True, 0, 1, -np.inf
        while level >= 0 and not stop[0]:
            first, end = starts[level], starts[level + 1]
            own = children[first:end]
            if is_new:
                _log_softmax(logits[level, first:end], own)
                for code in range(len(own)):
                    is_open = not len(allowed) or allowed[row, first + code]
                    own[code] = own[code] + score if is_open else -np.inf
            best, score, is_new = 0, -np.inf, False
            for code in range(len(own)):
                if own[code] > score:
                    best, score = code, own[code]
            worst = -keys[0] if n_found == k else -np.inf
            if score == -np.inf or (prune and score <= worst) or (n_found and n_nodes >= max_nodes):
                level, unseen = level - 1, max(unseen, score)
                continue
            own[best], path[level], n_nodes = -np.inf, best, n_nodes + 1
            if level + 1 < n_levels:
                shift = coupling[first + best, end:]
                before, after = logits[level, end:], logits[level + 1, end:]
                for slot in range(len(shift)):
                    after[slot] = before[slot] + shift[slot]
                level, is_new = level + 1, True
                continue
            unseen = max(unseen, min(score, worst))
            if score > worst:
                place, n_found = keep(keys, places, n_found, -score)
                log_proba[row, place] = score
                for step in range(n_levels):
                    codes[row, place, step] = path[step]
        nodes[row], unexplored[row] = n_nodes, unseen
