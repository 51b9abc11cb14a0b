"""A binary heap on parallel arrays. The highest key comes first, then the lowest item."""

import numpy as np

from labelchain._base.jit import inner_kernel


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
