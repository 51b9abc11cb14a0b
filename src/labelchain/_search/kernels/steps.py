"""Extending a partial label set by one label under constraints. Both back ends use these.

A partial set is an int8 `state` (0, 1 or FREE for each label) and a `tally`. Setting a label
also sets all that it forces, so `implies`, `excludes` and `max_labels` never lead to a dead end.
Nor does `min_labels`, unless it meets `implies` or overlapping groups of `excludes`.
"""

from typing import NamedTuple

import numpy as np

from labelchain._util.jit import inner_kernel, kernel

FREE = -1
# A tally: labels at 1, the most that can end at 1, the range of seen sets that share the prefix,
# and then, for each bundle of labels that exclude each other, how many are not at 0.
ONES, POSSIBLE, FIRST_SEEN, END_SEEN, FIRST_BUNDLE = range(5)
NO_BUNDLE = 0


class Rules(NamedTuple):
    """Constraints in chain order.

    A choice is coded `2 * label + value`. Choice c forces the choices
    `effects[starts[c]:starts[c + 1]]`, itself among them, sorted by bundle. `bundles` gives each
    label's place in the tally, or NO_BUNDLE. `seen` lists the allowed sets in
    ascending order, or is empty.
    """

    starts: np.ndarray
    effects: np.ndarray
    bundles: np.ndarray
    min_labels: int
    max_labels: int
    seen: np.ndarray


@inner_kernel
def _first_with_label(seen: np.ndarray, first: int, end: int, label: int) -> int:
    while first < end:
        middle = (first + end) // 2
        if seen[middle, label]:
            end = middle
        else:
            first = middle + 1
    return first


@inner_kernel
def allows(rules: Rules, state: np.ndarray, tally: np.ndarray, label: int, value: int) -> bool:
    """Tell whether the next label may take `value`."""
    if state[label] == 1 - value:
        return False
    if len(rules.seen):
        return rules.seen[tally[END_SEEN] - 1 if value else tally[FIRST_SEEN], label] == value
    ones, possible, bundle, left = tally[ONES], tally[POSSIBLE], NO_BUNDLE, 0
    for place in range(rules.starts[2 * label + value], rules.starts[2 * label + value + 1]):
        other, forced = rules.effects[place] >> 1, rules.effects[place] & 1
        if state[other] == FREE:
            ones += forced
            if not forced:
                if rules.bundles[other] != bundle:
                    bundle = rules.bundles[other]
                    left = tally[bundle]
                left -= 1
                possible -= bundle == NO_BUNDLE or left == 0
        elif state[other] != forced:
            return False
    return ones <= rules.max_labels and possible >= rules.min_labels


@inner_kernel
def _force(rules: Rules, state: np.ndarray, tally: np.ndarray, choice: int) -> bool:
    consistent = True
    for place in range(rules.starts[choice], rules.starts[choice + 1]):
        other, forced = rules.effects[place] >> 1, rules.effects[place] & 1
        if state[other] == FREE:
            state[other] = forced
            tally[ONES] += forced
            if not forced:
                bundle = rules.bundles[other]
                if bundle != NO_BUNDLE:
                    tally[bundle] -= 1
                tally[POSSIBLE] -= bundle == NO_BUNDLE or tally[bundle] == 0
        consistent &= state[other] == forced
    return consistent


@inner_kernel
def assign(rules: Rules, state: np.ndarray, tally: np.ndarray, label: int, value: int) -> None:
    """Give the next label a value that `allows` accepted."""
    if len(rules.seen):
        split = _first_with_label(rules.seen, tally[FIRST_SEEN], tally[END_SEEN], label)
        tally[FIRST_SEEN if value else END_SEEN] = split
        state[label] = value
    else:
        _force(rules, state, tally, 2 * label + value)


@inner_kernel
def copy(source: np.ndarray, target: np.ndarray) -> None:
    """Copy a vector. numba's slice assignment is slower to run and far slower to compile."""
    for place in range(len(target)):
        target[place] = source[place]


@kernel
def fill_starts(
    rules: Rules, given: np.ndarray, states: np.ndarray, tallies: np.ndarray, met: np.ndarray
) -> None:
    """Fix each row's given labels and what they force; `met` is false where they clash."""
    for row in range(len(given)):
        state, tally, consistent = states[row], tallies[row], True
        for label in range(len(state)):
            if given[row, label] != FREE:
                consistent &= _force(rules, state, tally, 2 * label + given[row, label])
        in_range = tally[ONES] <= rules.max_labels and tally[POSSIBLE] >= rules.min_labels
        met[row] = consistent and in_range


@kernel
def fill_allowed(
    rules: Rules, states: np.ndarray, tallies: np.ndarray, label: int, out: np.ndarray
) -> None:
    """Apply `allows` to many partial sets, for both values."""
    for node in range(len(states)):
        for value in range(2):
            out[node, value] = allows(rules, states[node], tallies[node], label, value)


@kernel
def assign_all(
    rules: Rules, states: np.ndarray, tallies: np.ndarray, label: int, values: np.ndarray
) -> None:
    """Apply `assign` to many partial sets."""
    for node in range(len(states)):
        assign(rules, states[node], tallies[node], label, values[node])


@kernel
def admits(rules: Rules, start: np.ndarray, start_tally: np.ndarray, labels: np.ndarray) -> bool:
    """Tell whether a whole label set meets the constraints."""
    state, tally = start.copy(), start_tally.copy()
    for label in range(len(labels)):
        if not allows(rules, state, tally, label, labels[label]):
            return False
        assign(rules, state, tally, label, labels[label])
    return True


@kernel
def fill_admitted(
    rules: Rules, states: np.ndarray, tallies: np.ndarray, sets: np.ndarray, out: np.ndarray
) -> None:
    """Apply `admits` to sets of shape (rows, sets, labels)."""
    for row in range(len(sets)):
        for place in range(sets.shape[1]):
            out[row, place] = admits(rules, states[row], tallies[row], sets[row, place])
