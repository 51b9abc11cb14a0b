"""Bookkeeping on arrays of label sets."""

from functools import lru_cache

import numpy as np

from labelchain._base.jit import kernel


def distinct_sets(sets: np.ndarray) -> np.ndarray:
    """Return the distinct rows of a 0/1 matrix, in ascending order."""
    packed = np.ascontiguousarray(np.packbits(sets, axis=1))
    _, first = np.unique(packed.view(f"V{packed.shape[1]}")[:, 0], return_index=True)
    return np.ascontiguousarray(sets[first], np.int8)


@lru_cache(4)
def all_sets(n_labels: int) -> np.ndarray:
    """Return all 2^m sets in ascending order. Callers share the array and must not change it."""
    return (np.arange(2**n_labels)[:, None] >> np.arange(n_labels)[::-1] & 1).astype(np.int8)


def count_copies(sets: np.ndarray) -> np.ndarray:
    """For sets (rows, sets, labels), count each at its first place in its row; repeats get 0."""
    counts = np.zeros(sets.shape[:2], np.int64)
    slots = np.empty(2 ** (2 * sets.shape[1]).bit_length(), np.int64)
    _fill_counts(np.packbits(np.ascontiguousarray(sets), axis=2), slots, counts)
    return counts


@kernel
def _fill_counts(packed: np.ndarray, slots: np.ndarray, counts: np.ndarray) -> None:
    n_rows, n_sets, n_bytes = packed.shape
    for row in range(n_rows):
        slots.fill(-1)
        for place in range(n_sets):
            code = 0
            for byte in range(n_bytes):
                code = (code ^ packed[row, place, byte]) * 0x2545F491 % 0x7FFFFFFF
            while True:
                code = (code + 1) & (len(slots) - 1)
                if slots[code] < 0:
                    slots[code] = place
                differences = 0
                for byte in range(n_bytes):
                    differences |= packed[row, place, byte] ^ packed[row, slots[code], byte]
                if not differences:
                    counts[row, slots[code]] += 1
                    break
