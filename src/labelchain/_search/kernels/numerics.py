"""Small steps that many kernels share: scalar mathematics, and a heap."""

import math

import numpy as np

from labelchain._util.jit import inner_kernel, summing_kernel

# Scalar mathematics that LLVM can inline and vectorise, unlike calls to the C library.

_LOG2_HIGH, _LOG2_LOW = 0.6931471803691238, 1.9082149292705877e-10
# Adding this rounds a float to a whole number, and leaves that number in its lowest bits.
_ROUNDER = 1.5 * 2.0**52
_EXP_SERIES = tuple(1 / math.factorial(power) for power in range(14))
_ATANH_SERIES = tuple(2 / (2 * power + 1) for power in range(11))
_MAX_FACTORS = 1000


@inner_kernel
def exp(x: float) -> float:
    """Return e^x to within two units in the last place, with x clipped to ±700."""
    x = min(max(x, -700.0), 700.0)
    shifted = x * 1.4426950408889634 + _ROUNDER
    whole = shifted - _ROUNDER
    r = (x - whole * _LOG2_HIGH) - whole * _LOG2_LOW
    c, r2 = _EXP_SERIES, r * r
    r4 = r2 * r2
    low = (c[2] + c[3] * r) + r2 * (c[4] + c[5] * r)
    middle = (c[6] + c[7] * r) + r2 * (c[8] + c[9] * r)
    high = (c[10] + c[11] * r) + r2 * (c[12] + c[13] * r)
    series = 1 + (r + r2 * (low + r4 * (middle + r4 * high)))
    exponent = (np.float64(shifted).view(np.int64) + 1023) << 52
    return series * np.int64(exponent).view(np.float64)


@inner_kernel
def _log1p(x: float) -> float:
    """Return log(1 + x) for x from 0 to 1, as 2 atanh(s) with s small."""
    halved = x > 0.4142
    s = (x - 1 if halved else x) / (x + 3 if halved else x + 2)
    c, s2 = _ATANH_SERIES, s * s
    s4 = s2 * s2
    low = (c[1] + c[2] * s2) + s4 * (c[3] + c[4] * s2)
    high = (c[5] + c[6] * s2) + s4 * (c[7] + c[8] * s2)
    series = c[0] + s2 * (low + s4 * s4 * (high + s4 * s4 * (c[9] + c[10] * s2)))
    return s * series + (math.log(2) if halved else 0.0)


@inner_kernel
def sigmoid(logit: float) -> float:
    """Return P(1)."""
    return 1 / (1 + exp(-logit))


@inner_kernel
def log_probabilities(logit: float) -> tuple[float, float]:
    """Return log P(0) and log P(1)."""
    shared = _log1p(exp(-abs(logit)))
    return min(-logit, 0.0) - shared, min(logit, 0.0) - shared


@inner_kernel
def add_row(logits: np.ndarray, row: np.ndarray, label: int, sign: float, out: np.ndarray) -> None:
    """Update the logits of the later links, for `label` turning on (+1) or off (-1)."""
    for later in range(np.uint64(label + 1), np.uint64(len(out))):
        out[later] = logits[later] + sign * row[later]


@inner_kernel
def add_row_in_place(logits: np.ndarray, row: np.ndarray, label: int, sign: float) -> None:
    """Do as `add_row`, whose loop would not vectorise with one array in both places."""
    for later in range(np.uint64(label + 1), np.uint64(len(logits))):
        logits[later] += sign * row[later]


@summing_kernel
def _loss_parts(logits: np.ndarray, labels: np.ndarray) -> tuple[float, float]:
    excess, product = 0.0, 1.0
    for label in range(len(logits)):
        excess += max(-logits[label] if labels[label] else logits[label], 0.0)
        product *= 1 + exp(-abs(logits[label]))
    return excess, product


@inner_kernel
def path_log_proba(logits: np.ndarray, labels: np.ndarray) -> float:
    """Sum the log-probabilities of `labels`, with one logarithm for many labels."""
    total = 0.0
    for start in range(0, len(logits), _MAX_FACTORS):
        end = start + _MAX_FACTORS
        excess, product = _loss_parts(logits[start:end], labels[start:end])
        total -= excess + math.log(product)
    return total


@inner_kernel
def fill_logits(
    base: np.ndarray, coupling: np.ndarray, labels: np.ndarray, out: np.ndarray
) -> None:
    """Write every link's logit along the path to `labels`."""
    for label in range(len(out)):
        out[label] = base[label]
    for label in range(len(out)):
        if labels[label] == 1:
            add_row_in_place(out, coupling[label], label, 1.0)


# A binary heap on parallel arrays. The highest key comes first, then the lowest item.


@inner_kernel
def _before(key: float, item: int, other_key: float, other_item: int) -> bool:
    return key > other_key or (key == other_key and item < other_item)


@inner_kernel
def push(keys: np.ndarray, items: np.ndarray, size: int, key: float, item: int) -> int:
    """Add an entry to a heap of `size` entries, and return the new size."""
    place = size
    while place and _before(key, item, keys[(place - 1) >> 1], items[(place - 1) >> 1]):
        parent = (place - 1) >> 1
        keys[place], items[place] = keys[parent], items[parent]
        place = parent
    keys[place], items[place] = key, item
    return size + 1


@inner_kernel
def pop(keys: np.ndarray, items: np.ndarray, size: int) -> int:
    """Remove the first entry, and return the new size."""
    size -= 1
    key, item, place = keys[size], items[size], 0
    while 2 * place + 1 < size:
        child = 2 * place + 1
        if child + 1 < size and _before(
            keys[child + 1], items[child + 1], keys[child], items[child]
        ):
            child += 1
        if not _before(keys[child], items[child], key, item):
            break
        keys[place], items[place] = keys[child], items[child]
        place = child
    keys[place], items[place] = key, item
    return size


@inner_kernel
def keep(keys: np.ndarray, slots: np.ndarray, size: int, key: float) -> tuple[int, int]:
    """Add an entry, in place of the first if the heap is full; return its slot and the new size."""
    slot = size
    if size == len(slots):
        slot, size = slots[0], pop(keys, slots, size)
    return slot, push(keys, slots, size, key, slot)
