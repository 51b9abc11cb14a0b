"""Weighted label sets under conditions: a beam whose light nodes are thinned at random.

At each level, a node with at least 1 / resolution of the allowed mass keeps its exact weight.
Lighter ones survive in proportion to their weight, and are raised to that cut (Fearnhead and
Clifford, 2003). The cut follows the allowed mass, so it falls as a condition takes its toll.
"""

import math
from typing import NamedTuple

import numpy as np

from labelchain._search.kernels.approximate import uniform
from labelchain._search.kernels.numerics import add_row_in_place, exp, log_probabilities, sigmoid
from labelchain._search.kernels.steps import FREE, Rules, allows, assign, copy
from labelchain._util.jit import inner_kernel, kernel, lean_kernel, summing_kernel

NO_FAMILY = -1
# In logarithms: the finest cut, and a gain too small to steer by.
_FINEST, _SLIGHT = 1e4, 0.01


@summing_kernel
def _fill_chances(scores: np.ndarray, log_cut: float, chances: np.ndarray) -> float:
    total = 0.0
    for node in range(len(scores)):
        gap = scores[node] - log_cut
        chances[node] = exp(min(gap, 0.0)) if gap > -600 else 0.0
        total += chances[node]
    return total


@inner_kernel
def _log_total(scores: np.ndarray, scratch: np.ndarray) -> float:
    highest = -1e308
    for node in range(len(scores)):
        highest = scores[node] if scores[node] > highest else highest
    return highest + math.log(_fill_chances(scores, highest, scratch) + 1e-300)


@inner_kernel
def _duel(
    scores: np.ndarray,
    log_cut: float,
    holder: int,
    held: float,
    node: int,
    chance: float,
    seed: np.uint64,
    turn: int,
) -> tuple[int, float]:
    """Drop or keep one of two nodes for good; return the other, with the chance that is left."""
    if holder < 0:
        return node, chance
    draw, pooled = uniform(seed, 0, turn), held + chance
    if pooled < 1:
        wins = draw * pooled < chance
        scores[holder if wins else node] = -np.inf
        return node if wins else holder, pooled
    wins = draw * (2 - pooled) < 1 - held
    scores[node if wins else holder] = log_cut
    return holder if wins else node, pooled - 1


@lean_kernel
def thin(
    scores: np.ndarray, log_resolution: float, width: int, number: float, chances: np.ndarray
) -> float:
    """Leave at most `width` of the log-weights above -inf, with the same expected weights.

    Survivors that were raised have `chances` below 1. Returns the log of the cut, or -inf if
    nothing had to be thinned.
    """
    n_alive = 0
    for node in range(len(scores)):
        n_alive += scores[node] > -np.inf
    if not n_alive or (n_alive <= width and log_resolution == np.inf):
        chances[: len(scores)].fill(1.0)
        return -np.inf
    log_total = _log_total(scores, chances)
    log_cut, step = log_total - min(log_resolution, _FINEST), 0.02
    expected = _fill_chances(scores, log_cut, chances)
    while expected > width - 0.5:
        # A cut of 1 / width of the total always fits. Rounding hides one near huge weights.
        step = max(2 * step, math.log(expected / width), 1e-15 * abs(log_cut))
        fitting = log_total - math.log(width - 1)
        log_cut = min(log_cut + step, fitting) if log_cut < fitting else log_cut + step
        expected = _fill_chances(scores, log_cut, chances)
    # Pivotal sampling (Deville and Tillé, 1998): light nodes duel in turn for their pooled chance.
    # Evenly spaced picks would be cheaper, but among like nodes they all fall on the same child.
    # Siblings duel first, so that a parent at the cut has one survivor and lineages do not die out.
    seed, holder, held = np.uint64(number * 2.0**52), -1, 0.0
    for first in range(0, len(scores), 2):
        heir, left = -1, 0.0
        for node in range(first, min(first + 2, len(scores))):
            if chances[node] < 1 and scores[node] > -np.inf:
                heir, left = _duel(scores, log_cut, heir, left, node, chances[node], seed, node)
        if heir >= 0:
            holder, held = _duel(scores, log_cut, holder, held, heir, left, seed, first)
    if holder < 0:
        return -np.inf
    scores[holder] = log_cut if uniform(seed, 0, len(scores)) < held else -np.inf
    return log_cut


@kernel
def thin_rows(
    scores: np.ndarray, rows: np.ndarray, log_resolution: np.ndarray, width: int, picks: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Apply `thin` to the children's `scores` (nodes, children) of each row's nodes.

    Returns the flattened chances, and each row's cut.
    """
    flat, chances, cuts = scores.reshape(-1), np.empty(scores.size), np.empty(len(picks))
    end = 0
    for row in range(len(cuts)):
        first = end
        while end < len(rows) and rows[end] == row:
            end += 1
        own = slice(first * scores.shape[1], end * scores.shape[1])
        cuts[row] = thin(flat[own], log_resolution[row], width, picks[row, 0], chances[own])
    return chances, cuts


@inner_kernel
def _fill_children(logits: np.ndarray, scores: np.ndarray, children: np.ndarray) -> None:
    for node in range(len(scores)):
        off, on = log_probabilities(logits[node])
        children[2 * node], children[2 * node + 1] = scores[node] + off, scores[node] + on


@inner_kernel
def _boost(
    scores: np.ndarray, promise: np.ndarray, boosts: np.ndarray, scratch: np.ndarray
) -> None:
    """Raise each score to at least half of the share that it would have with its promise."""
    for node in range(len(scores)):
        boosts[node] = scores[node] + promise[node]
    usual = _log_total(boosts[: len(scores)], scratch) - _log_total(scores, scratch) + math.log(2)
    for node in range(len(scores)):
        boosts[node] = min(max(promise[node] - usual, 0.0), _FINEST)
        scores[node] += boosts[node]


class BeamRoom(NamedTuple):
    """Slots that the kept nodes own, and vectors over those nodes or their children."""

    logits: np.ndarray
    states: np.ndarray
    tallies: np.ndarray
    integers: np.ndarray
    by_node: np.ndarray
    by_child: np.ndarray

    @classmethod
    def of(cls, width: int, n_labels: int, tally_size: int) -> "BeamRoom":
        return cls(
            # An odd row length spreads one level's logits over the whole cache.
            np.empty((width, n_labels | 1)),
            np.empty((width, n_labels), np.int8),
            np.empty((width, tally_size), np.int64),
            np.empty((4, width), np.int64),
            np.empty((2, width)),
            np.empty((4, 2 * width)),
        )


@lean_kernel
def fill_thinned(
    base: np.ndarray,
    coupling: np.ndarray,
    rules: Rules,
    starts: np.ndarray,
    start_tallies: np.ndarray,
    gains: np.ndarray,
    slopes: np.ndarray,
    log_resolution: np.ndarray,
    seeds: np.ndarray,
    scratch: BeamRoom,
    sets: np.ndarray,
    log_weight: np.ndarray,
    families: np.ndarray,
    log_cut: np.ndarray,
    stop: np.ndarray,
) -> None:
    """Fill the arrays of a `Thinned`. As in a beam, only a node with two survivors is copied.

    A node's promise is its guessed log-probability of meeting the later conditions, from `gains`
    and `slopes`. One that promises much is likelier to survive, and is then raised by less.
    """
    n_rows, width, n_labels = sets.shape
    logits, states, tallies, integers, by_node, by_child = scratch
    slots, next_slots, next_families, spare = integers[0], integers[1], integers[2], integers[3]
    current, promise = by_node[0], by_node[1]
    children, chances, child_promise, boosts = by_child[0], by_child[1], by_child[2], by_child[3]

    for row in range(n_rows):
        scores, family = log_weight[row], families[row]
        copy(base[row], logits[0, :n_labels])
        copy(starts[row], states[0])
        copy(start_tallies[row], tallies[0])
        slots[0], scores[0], promise[0], family[0] = 0, 0.0, 0.0, NO_FAMILY
        n_kept = n_slots = 1
        n_spare = n_families = n_tilted = 0
        for level in range(n_labels):
            if max(abs(gains[row, level]), abs(slopes[row, level])) > _SLIGHT:
                n_tilted = level + 1
        for level in range(n_labels):
            if stop[0]:
                return
            n_parents, slope, gain = n_kept, slopes[row, level], gains[row, level]
            for parent in range(n_parents):
                current[parent] = logits[slots[parent], level]
            _fill_children(current, scores[:n_parents], children)
            for parent in range(n_parents):
                state, tally = states[slots[parent]], tallies[slots[parent]]
                left = promise[parent] - slope * (current[parent] - base[row, level])
                for value in range(2):
                    child_promise[2 * parent + value], boosts[2 * parent + value] = left, 0.0
                    left += gain
                    if not allows(rules, state, tally, level, value):
                        children[2 * parent + value] = -np.inf
            alive, number = children[: 2 * n_parents], uniform(seeds[row], 0, level)
            if level < n_tilted:
                _boost(alive, child_promise, boosts, chances)
            cut = thin(alive, log_resolution[row], width, number, chances)
            log_cut[row] = max(log_cut[row], cut)
            for parent in range(n_parents):
                if max(children[2 * parent], children[2 * parent + 1]) == -np.inf:
                    spare[n_spare] = slots[parent]
                    n_spare += 1
            n_kept = 0
            for child in range(2 * n_parents):
                if children[child] == -np.inf:
                    continue
                slot, value = slots[child >> 1], child & 1
                if not value and children[child + 1] > -np.inf:
                    if n_spare:
                        n_spare -= 1
                        fresh = spare[n_spare]
                    else:
                        fresh, n_slots = n_slots, n_slots + 1
                    copy(logits[slot, level:], logits[fresh, level:])
                    copy(states[slot], states[fresh])
                    copy(tallies[slot], tallies[fresh])
                    slot = fresh
                assign(rules, states[slot], tallies[slot], level, value)
                if value:
                    add_row_in_place(logits[slot, :n_labels], coupling[level], level, 1.0)
                own_family = family[child >> 1]
                if own_family == NO_FAMILY and chances[child] < 1:
                    own_family, n_families = n_families, n_families + 1
                next_slots[n_kept], next_families[n_kept] = slot, own_family
                scores[n_kept] = children[child] - boosts[child]
                promise[n_kept] = child_promise[child]
                n_kept += 1
            copy(next_slots, slots[:n_kept])
            copy(next_families, family[:n_kept])

        for place in range(n_kept):
            copy(states[slots[place]], sets[row, place])
        scores[n_kept:].fill(-np.inf)


# A guess at how each label bears on the conditions that come after it.
#
# Thinning by weight alone would drop a rare label that makes a later given label likely. So the
# log-probability of meeting the conditions is taken to be linear in the later logits, around the
# mean of a chain with independent labels. A poor guess costs nodes, and never biases the sums.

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
