"""Branch and bound for the allowed set with the highest sum of gains, one gain a label."""

import numpy as np

from labelchain._search.kernels.steps import FREE, ONES, Rules, allows, assign, copy
from labelchain._util.jit import inner_kernel, kernel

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
    to_beat: np.ndarray,
    max_nodes: int,
    sets: np.ndarray,
    values: np.ndarray,
    stop: np.ndarray,
) -> None:
    """Write each row's best set that gains over `to_beat`, if any. `rules` must have no `seen`.

    `ranked` has the open labels by falling gain. Setting a label sets all that it forces, so a
    node is an allowed set once its open labels are left at 0.
    """
    n_rows, n_labels = gains.shape
    states = np.empty((n_labels + 1, n_labels), np.int8)
    tallies = np.empty((n_labels + 1, start_tallies.shape[1]), np.int64)
    for row in range(n_rows):
        copy(starts[row], states[0])
        copy(start_tallies[row], tallies[0])
        best, depth = to_beat[row], 0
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


# The set with the highest sum of gains under implications alone: a minimum cut (Picard, 1976).
#
# A label that gains pays for the losing labels that it implies. Once no more can be paid, the best
# set is all that can still be reached from a label with gain to spare.

_UNREACHED, _SOURCE = -1, -2


@kernel
def fill_closures(rules: Rules, states: np.ndarray, gains: np.ndarray, sets: np.ndarray) -> None:
    """Write each row's best set. `states` must hold all that their fixed labels force."""
    n_rows, n_labels = gains.shape
    # A payment runs along an entry of `rules.effects`. Those into one label form a linked list.
    paid, payer = np.empty(len(rules.effects)), np.empty(len(rules.effects), np.int64)
    payee, following = np.empty_like(payer), np.empty_like(payer)
    spare, newest = np.empty(n_labels), np.empty(n_labels, np.int64)
    via, queue = np.empty(n_labels, np.int64), np.empty(n_labels, np.int64)

    for row in range(n_rows):
        for label in range(n_labels):
            spare[label] = gains[row, label] if states[row, label] == FREE else 0.0
            newest[label], via[label] = -1, _UNREACHED
        for label in range(n_labels):
            if spare[label] > 0:
                for entry in range(rules.starts[2 * label + 1], rules.starts[2 * label + 2]):
                    other = rules.effects[entry] >> 1
                    paid[entry], payer[entry], payee[entry] = 0.0, label, -1
                    if rules.effects[entry] & 1 and spare[other] < 0:
                        payee[entry], following[entry], newest[other] = other, newest[other], entry

        for source in range(n_labels):
            while spare[source] > 0 and via[source] == _UNREACHED:
                queue[0], via[source] = source, _SOURCE
                n_reached, turn = 1, 0
                while turn < n_reached and spare[queue[turn]] >= 0:
                    label, turn = queue[turn], turn + 1
                    if gains[row, label] > 0:
                        for entry in range(
                            rules.starts[2 * label + 1], rules.starts[2 * label + 2]
                        ):
                            if payee[entry] >= 0 and via[payee[entry]] == _UNREACHED:
                                via[payee[entry]], queue[n_reached] = entry, payee[entry]
                                n_reached += 1
                    entry = newest[label]
                    while entry >= 0:
                        if paid[entry] > 0 and via[payer[entry]] == _UNREACHED:
                            via[payer[entry]], queue[n_reached] = entry, payer[entry]
                            n_reached += 1
                        entry = following[entry]
                if turn == n_reached:
                    break  # All that it reaches is paid for, and stays marked as chosen.
                debtor = label = queue[turn]
                amount = min(spare[source], -spare[debtor])
                while label != source:
                    entry = via[label]
                    amount = min(amount, paid[entry]) if label == payer[entry] else amount
                    label = payer[entry] + payee[entry] - label
                spare[source] -= amount
                spare[debtor] += amount
                while debtor != source:
                    entry = via[debtor]
                    paid[entry] += amount if debtor == payee[entry] else -amount
                    debtor = payer[entry] + payee[entry] - debtor
                for turn in range(n_reached):
                    via[queue[turn]] = _UNREACHED

        for label in range(n_labels):
            sets[row, label] = states[row, label] == 1
        for label in range(n_labels):
            if via[label] != _UNREACHED and gains[row, label] > 0:
                for entry in range(rules.starts[2 * label + 1], rules.starts[2 * label + 2]):
                    sets[row, rules.effects[entry] >> 1] |= rules.effects[entry] & 1
