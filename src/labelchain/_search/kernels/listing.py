"""The probabilities of listed label sets, and exact marginals from all of them."""

import math

import numpy as np

from labelchain._search.kernels.numerics import exp, fill_logits, log_probabilities, path_log_proba
from labelchain._util.jit import inner_kernel, kernel, summing_kernel

# Within these, a factor that counts as 0 changes nothing, and shifts cancel without loss.
_LARGEST_LOGIT, _LARGEST_SHIFT = 300.0, 1e5


@kernel
def fill_scores(
    base: np.ndarray, coupling: np.ndarray, sets: np.ndarray, out: np.ndarray, stop: np.ndarray
) -> None:
    """Score sets (rows, sets, labels), or sets (1, sets, labels) that all rows share."""
    n_rows, n_labels = base.shape
    logits, shift, nothing = np.empty(n_labels), np.empty(n_labels), np.zeros(n_labels)
    for place in range(sets.shape[1]):
        if stop[0]:
            return
        for row in range(n_rows):
            labels = sets[min(row, len(sets) - 1), place]
            if row < len(sets):
                fill_logits(nothing, coupling, labels, shift)
            for label in range(n_labels):
                logits[label] = base[row, label] + shift[label]
            out[row, place] = path_log_proba(logits, labels)


@kernel
def fill_all_scores(base: np.ndarray, coupling: np.ndarray, out: np.ndarray) -> None:
    """Score all 2^m sets, doubling the list of prefixes at each level."""
    n_rows, n_labels = base.shape
    # What each prefix adds to the next logit, laid out as a binary heap.
    shift = np.zeros(2**n_labels)
    for level in range(n_labels):
        for earlier in range(level):
            size = 1 << earlier
            for prefix in range(1 << level, (1 << level) + size):
                shift[prefix + size] = shift[prefix] + coupling[level - 1 - earlier, level]
    if_off, if_on = np.empty(2 ** (n_labels - 1)), np.empty(2 ** (n_labels - 1))
    for row in range(n_rows):
        scores = out[row]
        scores[0] = 0.0
        for level in range(n_labels):
            logit, shifts = base[row, level], shift[1 << level : 2 << level]
            for prefix in range(len(shifts)):
                off, on = log_probabilities(logit + shifts[prefix])
                if_off[prefix], if_on[prefix] = scores[prefix] + off, scores[prefix] + on
            for prefix in range(len(shifts)):
                scores[2 * prefix], scores[2 * prefix + 1] = if_off[prefix], if_on[prefix]


@summing_kernel
def _rarity(odds: np.ndarray, factors: np.ndarray) -> float:
    product = 1.0
    for label in range(len(odds)):
        product *= 1 + odds[label] * factors[label]
    return product


@inner_kernel
def _odds(logit: float) -> float:
    return exp(logit) if logit > -_LARGEST_LOGIT - 40 else 0.0


@inner_kernel
def _score_rows(
    base: np.ndarray,
    odds: np.ndarray,
    factors: np.ndarray,
    shift: np.ndarray,
    labels: np.ndarray,
    own: np.ndarray,
    logits: np.ndarray,
    out: np.ndarray,
) -> None:
    for row in range(len(base)):
        rarity = _rarity(odds[row], factors)
        if rarity < np.inf:
            score = -math.log(rarity)
            for label in own:
                score += base[row, label] + shift[label]
            out[row] = score
        else:
            for label in range(len(logits)):
                logits[label] = base[row, label] + shift[label]
            out[row] = path_log_proba(logits, labels)


@kernel
def fill_shared_scores(
    base: np.ndarray, coupling: np.ndarray, sets: np.ndarray, out: np.ndarray, stop: np.ndarray
) -> None:
    """Score sets (sets, labels) that all rows share, with one multiplication a label.

    A set's probability is the product of its own labels' odds over that of every 1 + odds. Odds
    are a row's factor times a set's, which is at most 1. Where they overflow, logarithms serve.
    """
    n_rows, n_labels = base.shape
    logits, shift, factors = np.empty(n_labels), np.empty(n_labels), np.empty(n_labels)
    nothing, highest, own = np.zeros(n_labels), np.zeros(n_labels), np.empty(n_labels, np.int64)
    for place in range(len(sets)):
        fill_logits(nothing, coupling, sets[place], shift)
        for label in range(n_labels):
            highest[label] = max(highest[label], shift[label])
    odds = np.empty((n_rows, n_labels))
    for row in range(n_rows):
        for label in range(n_labels):
            logit = base[row, label] + highest[label]
            in_range = logit < _LARGEST_LOGIT and highest[label] < _LARGEST_SHIFT
            odds[row, label] = _odds(logit) if in_range else np.inf
    for place in range(len(sets)):
        if stop[0]:
            return
        labels, n_own = sets[place], 0
        fill_logits(nothing, coupling, labels, shift)
        for label in range(n_labels):
            factors[label] = _odds(shift[label] - highest[label])
        for label in range(n_labels):
            own[n_own] = label
            n_own += labels[label] == 1
        _score_rows(base, odds, factors, shift, labels, own[:n_own], logits, out[:, place])


# Exact marginals from all 2^m sets, with one division a node and no logarithm.
#
# A set's place in the list has label j as bit j, so a level writes its positive children after the
# prefixes, and the negative ones over them.

# Smaller probabilities count as 0, which keeps their products clear of slow subnormal numbers.
_TINY = 1e-150
# So a row with less allowed mass than this has to be listed in logarithms.
SMALLEST_TOTAL = 1e-120
_SAFE_LOGIT = 170.0


def prefix_shifts(coupling: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return what each prefix adds to the next logit, its exp, and each level's largest shift.

    Level j has the places from 2^j to 2^(j + 1).
    """
    levels, shifts = [np.zeros(1)], np.zeros((1, len(coupling)))
    for weights in coupling:
        levels.append(shifts[:, 0])
        shifts = np.vstack([shifts[:, 1:], shifts[:, 1:] + weights[len(levels) - 1 :]])
    flat, reach = np.concatenate(levels), np.array([np.abs(part).max() for part in levels[1:]])
    return flat, np.exp(np.clip(flat, -_SAFE_LOGIT, _SAFE_LOGIT)), reach


@inner_kernel
def _split(off: np.ndarray, on: np.ndarray, factors: np.ndarray, scale: float) -> None:
    for prefix in range(len(off)):
        odds = scale * factors[prefix]
        share = (off[prefix] if off[prefix] > _TINY else 0.0) / (1 + odds)
        off[prefix], on[prefix] = share, share * odds


@inner_kernel
def _fill_odds(logit: float, shifts: np.ndarray, odds: np.ndarray) -> None:
    for prefix in range(len(shifts)):
        shifted = min(logit + shifts[prefix], 2 * _SAFE_LOGIT)
        odds[prefix] = exp(shifted) if shifted > -2 * _SAFE_LOGIT else 0.0


@summing_kernel
def _fold(off: np.ndarray, on: np.ndarray) -> float:
    """Sum a label out, and return its mass."""
    total = 0.0
    for prefix in range(len(off)):
        total += on[prefix]
        off[prefix] += on[prefix]
    return total


@inner_kernel
def _add_by_size(
    mass: np.ndarray, ones: np.ndarray, early: np.ndarray, late: np.ndarray, out: np.ndarray
) -> None:
    """Sum out each half of the labels but for its count, which leaves two small tables."""
    n_early, n_late = len(late) - 1, len(early) - 1
    early.fill(0)
    late.fill(0)
    for high in range(1 << n_late):
        part, sums = mass[high << n_early : (high + 1) << n_early], early[ones[high]]
        for low in range(len(part)):
            sums[low] += part[low]
        for low in range(len(part)):
            late[ones[low], np.uint64(high)] += part[low]
    for table, offset, n_bits in ((early, 0, n_early), (late, n_early, n_late)):
        for code in range(1 << n_bits):
            rest = code
            while rest:
                label = offset + ones[(rest & -rest) - 1]
                rest &= rest - 1
                for count in range(len(table)):
                    out[np.uint64(count + ones[code]), np.uint64(label)] += table[count, code]


@kernel
def fill_listed_sums(
    base: np.ndarray,
    shifts: np.ndarray,
    factors: np.ndarray,
    reach: np.ndarray,
    allowed: np.ndarray,
    states: np.ndarray,
    marginals: np.ndarray,
    by_size: np.ndarray,
    empty: np.ndarray,
    totals: np.ndarray,
) -> None:
    """Sum the sets that agree with `states` and are `allowed`, unless that mask is empty.

    The sums are not normalised. `by_size` starts at zero, and has every size or none.
    """
    n_rows, n_labels = base.shape
    mass, odds = np.empty(1 << n_labels), np.empty(1 << (n_labels - 1))
    n_early, n_late = n_labels - n_labels // 2, n_labels // 2
    early, late = np.empty((n_late + 1, 1 << n_early)), np.empty((n_early + 1, 1 << n_late))
    ones = np.zeros(1 << n_early, np.uint8)
    for code in range(1, len(ones)):
        ones[code] = ones[code >> 1] + (code & 1)

    for row in range(n_rows):
        mass[0] = 1.0
        for level in range(n_labels):
            size, logit = 1 << level, base[row, level]
            off, on = mass[:size], mass[size : 2 * size]
            level_factors, scale = factors[size : 2 * size], exp(logit)
            if max(abs(logit), reach[level]) >= _SAFE_LOGIT:
                _fill_odds(logit, shifts[size : 2 * size], odds)
                level_factors, scale = odds, 1.0
            _split(off, on, level_factors, scale)
            if states[row, level] >= 0:
                (off if states[row, level] else on).fill(0)
        for place in range(len(allowed)):
            mass[place] = mass[place] if allowed[place] else 0.0
        empty[row] = mass[0]
        if by_size.shape[1]:
            _add_by_size(mass, ones, early, late, by_size[row])
        for level in range(n_labels - 1, -1, -1):
            marginals[row, level] = _fold(mass[: 1 << level], mass[1 << level : 2 << level])
        totals[row] = mass[0]
