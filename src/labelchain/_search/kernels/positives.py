"""Marginals with no conditions, by a walk over the tree of positive labels.

A state is the positive labels so far. One pass over the later labels gives each its mass of being
the next positive, and what is left is the mass of the set that ends there. A child heavier than
`cut` is visited with its exact mass. Lighter ones are thinned by systematic sampling, and each
survivor carries the mass `cut` down one random path. The sums are unbiased, and their variance
comes from the light children alone.
"""

from typing import NamedTuple

import numpy as np

from labelchain._base.jit import inner_kernel, lean_kernel
from labelchain._search.kernels.octets import (
    DEAD_LOGIT,
    WIDTH,
    chances,
    delayed,
    first_less,
    if_less,
    last,
    load,
    running_product,
    store,
)
from labelchain._search.kernels.sampling import uniform
from labelchain._search.kernels.steps import copy

# Less mass than this is dropped before it can become subnormal, which is slow.
_NEGLIGIBLE = 1e-30


def walk_shifts(coupling: np.ndarray) -> np.ndarray:
    """Pad each row to whole octets, with -inf for the labels that its own label has passed."""
    n_labels = len(coupling)
    shifts = _aligned(n_labels, n_labels // WIDTH * WIDTH + WIDTH)
    shifts[:, :n_labels] = coupling
    shifts[:, n_labels:] = shifts[np.tri(n_labels, shifts.shape[1], dtype=np.bool_)] = -np.inf
    return shifts


class Scratch(NamedTuple):
    """Logits for each depth, a stack of children, the positives so far, and running sums."""

    logits: np.ndarray
    labels: np.ndarray
    depths: np.ndarray
    masses: np.ndarray
    path: np.ndarray
    remaining: np.ndarray
    sums: np.ndarray

    @classmethod
    def of(cls, shifts: np.ndarray, n_samples: int) -> "Scratch":
        n_labels, width = shifts.shape
        room, rows = min(2 * n_samples, n_labels**2) + n_labels + 1, _aligned(n_labels + 3, width)
        stack = np.empty(room, np.int64), np.empty(room, np.int64), np.empty(room)
        return cls(rows[2:], *stack, np.empty(n_labels, np.int64), rows[1], rows[0])


def _aligned(n_rows: int, width: int) -> np.ndarray:
    """An octet that straddles two cache lines takes twice as long to move."""
    room = np.empty(n_rows * width + WIDTH)
    start = -room.ctypes.data // room.itemsize % WIDTH
    return room[start : start + n_rows * width].reshape(n_rows, width)


@inner_kernel
def _turn_on(logits: np.ndarray, shifts: np.ndarray, label: int, out: np.ndarray) -> int:
    """Update the later logits, and return where the octet of the next label starts."""
    first = (label + 1) & -WIDTH
    for start in range(first, len(out), WIDTH):
        store(out, start, load(logits, start) + load(shifts, start))
    return first


@inner_kernel
def _next_positive(
    logits: np.ndarray, first: int, number: float, mass: float, sums: np.ndarray
) -> int:
    """Draw the next positive label, or -1, and credit each label on the way with its chance."""
    left = 1.0
    for start in range(first, len(logits), WIDTH):
        octet = load(logits, start)
        if first_less(DEAD_LOGIT, octet) == WIDTH:
            continue
        off, on = chances(octet)
        after = running_product(off) * left
        place = first_less(after, number)
        if place < WIDTH:
            reached = if_less(delayed(after, left), number, 0.0, on)
            store(sums, start, load(sums, start) + reached * mass)
            return start + place
        store(sums, start, load(sums, start) + on * mass)
        left = last(after)
    return -1


@lean_kernel
def fill_sums(
    base: np.ndarray,
    shifts: np.ndarray,
    n_samples: int,
    seed: np.uint64,
    scratch: Scratch,
    marginals: np.ndarray,
    by_size: np.ndarray,
    empty: np.ndarray,
    stop: np.ndarray,
) -> int:
    """Fill the arrays of a `Sums`, and return how many rows are done.

    `by_size` starts at zero. Unless it has no sizes, the walk ends at a row with too large a set.
    Every row uses the same random numbers, so its result does not depend on its place.
    """
    n_rows, n_labels = base.shape
    width, n_sizes, cut = shifts.shape[1], by_size.shape[1], 1 / n_samples
    logits, labels, depths, masses, path, remaining, sums = scratch

    for row in range(n_rows):
        for label in range(width):
            logits[0, label], sums[label] = base[row, label] if label < n_labels else -np.inf, 0.0
        n_waiting = n_drawn = depth = first = 0
        mass = 1.0
        while not stop[0]:
            own = logits[depth]
            if mass > cut or not depth:
                # A light child survives if the mass left falls past `mark`. Each state needs a
                # fresh number: one carried along the walk would bias the sums.
                mark = mass - cut * uniform(seed, n_drawn, 0)
                n_drawn += 1
                for start in range(first, width, WIDTH):
                    octet = load(own, start)
                    if first_less(DEAD_LOGIT, octet) == WIDTH:
                        continue
                    off, on = chances(octet)
                    after = running_product(off) * mass
                    store(sums, start, load(sums, start) + delayed(after, mass) * on)
                    # A heavy child spans a whole step, so it too takes the mass past the mark.
                    if last(after) < mark:
                        store(remaining, 0, after)
                        for place in range(WIDTH):
                            child, mass = mass - remaining[place], remaining[place]
                            labels[n_waiting], depths[n_waiting] = start + place, depth
                            masses[n_waiting] = max(child, cut)
                            kept = (mass < mark) & (child > 0)
                            mark -= max(child, cut) if kept else 0.0
                            n_waiting += kept
                    mass = last(after)
                    if mass < _NEGLIGIBLE:
                        break
            else:
                while True:
                    label = _next_positive(own, first, uniform(seed, n_drawn, 0), mass, sums)
                    n_drawn += 1
                    if label < 0:
                        break
                    first = _turn_on(own, shifts[label], label, own)
                    path[depth] = label
                    depth += 1

            if not depth:
                empty[row] = mass
            elif n_sizes:
                if depth >= n_sizes:
                    return row
                for place in range(depth):
                    by_size[row, depth, path[place]] += mass
            if not n_waiting:
                break
            n_waiting -= 1
            label, depth, mass = labels[n_waiting], depths[n_waiting] + 1, masses[n_waiting]
            path[depth - 1] = label
            first = _turn_on(logits[depth - 1], shifts[label], label, logits[depth])
        copy(sums, marginals[row])
    return n_rows
