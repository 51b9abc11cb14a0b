"""Marginals with no conditions, by a walk over the tree of positive labels.

A state is the positive labels so far. One pass over the later labels gives each its mass of being
the next positive, and what is left is the mass of the set that ends there. A child heavier than
`cut` is visited with its exact mass. Lighter ones are thinned by stratified sampling, and each
survivor carries the mass `cut` down one random path. The sums are unbiased, and their variance
comes from the light children alone.
"""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from scipy.special import logit

from labelchain._search.kernels.approximate import random_bits, uniform
from labelchain._search.kernels.steps import copy
from labelchain._util.jit import inner_kernel, lean_kernel
from labelchain._util.simd import Vector, Vectors, aligned_zeros

# Less mass than this is dropped before it can become subnormal, which is slow.
_NEGLIGIBLE = 1e-30
# Knuth's 64-bit linear congruential generator, whose high bits pick places in the noise.
_MULTIPLIER, _INCREMENT = np.uint64(6364136223846793005), np.uint64(1442695040888963407)
_NOISE_A_SAMPLE, _LEAST_NOISE, _MOST_NOISE = 8, 2**12, 2**21

# An octet is a vector of eight float64 numbers, for eight neighbouring labels. It is needed since
# numba's loop vectoriser gives up on a running product or an early exit, and a walk has both.
WIDTH = 8
# A label with a lower logit counts as impossible, which keeps subnormal numbers out of products.
DEAD_LOGIT = -80.0
_OCTETS = Vectors(types.float64, WIDTH, ndim=1)
load, store, if_less = _OCTETS.load, _OCTETS.store, _OCTETS.if_less
_DOUBLES = _OCTETS.floats
_FLOATS = ir.VectorType(ir.FloatType(), WIDTH)
_BITS = ir.VectorType(ir.IntType(64), WIDTH)
# Adding this rounds to a whole number, and leaves it as a biased exponent in the lowest bits.
_ROUNDER = 1.5 * 2.0**52 + 1023
_SERIES = tuple(math.log(2) ** power / math.factorial(power) for power in range(7))


@_OCTETS.operation(types.int64)
def first_less(builder: ir.IRBuilder, left: ir.Value, right: ir.Value) -> ir.Value:
    """Return the first place where `left < right`, or WIDTH if there is none."""
    bits = builder.bitcast(builder.fcmp_ordered("<", left, right), ir.IntType(WIDTH))
    return builder.zext(builder.cttz(bits, ir.IntType(1)(0)), ir.IntType(64))


@_OCTETS.operation(types.float64)
def last(builder: ir.IRBuilder, value: ir.Value) -> ir.Value:
    """Return the last of the eight numbers."""
    return builder.extract_element(value, ir.IntType(32)(WIDTH - 1))


def _delay(builder: ir.IRBuilder, value: ir.Value, steps: int, fill: ir.Value) -> ir.Value:
    places = [place - steps if place >= steps else WIDTH for place in range(WIDTH)]
    return builder.shuffle_vector(value, fill, _OCTETS.integers(places))


@_OCTETS.operation()
def delayed(builder: ir.IRBuilder, value: ir.Value, first: ir.Value) -> ir.Value:
    """Move every number one place on, and put `first` in front."""
    return _delay(builder, value, 1, first)


@_OCTETS.operation()
def running_product(builder: ir.IRBuilder, value: ir.Value) -> ir.Value:
    """Multiply each number by all those before it."""
    for steps in (1, 2, 4):
        value = builder.fmul(value, _delay(builder, value, steps, _DOUBLES([1.0] * WIDTH)))
    return value


@_OCTETS.operation()
def running_sum(builder: ir.IRBuilder, value: ir.Value) -> ir.Value:
    """Add to each number all those before it."""
    for steps in (1, 2, 4):
        value = builder.fadd(value, _delay(builder, value, steps, _DOUBLES([0.0] * WIDTH)))
    return value


@_OCTETS.operation()
def _rough_reciprocal(builder: ir.IRBuilder, value: ir.Value) -> ir.Value:
    quotient = builder.fdiv(_FLOATS([1.0] * WIDTH), builder.fptrunc(value, _FLOATS))
    return builder.fpext(quotient, _DOUBLES)


@_OCTETS.operation()
def _low_bits_as_exponent(builder: ir.IRBuilder, value: ir.Value) -> ir.Value:
    moved = builder.shl(builder.bitcast(value, _BITS), _BITS([52] * WIDTH))
    return builder.bitcast(moved, _DOUBLES)


@inner_kernel
def chances(logits: Vector) -> tuple[Vector, Vector]:
    """Return P(0) and P(1), each to about seven digits."""
    capped = if_less(logits, -DEAD_LOGIT, logits, -DEAD_LOGIT)
    power = if_less(DEAD_LOGIT, capped, capped, DEAD_LOGIT) * 1.4426950408889634
    shifted = power + _ROUNDER
    c, r = _SERIES, power - (shifted - _ROUNDER)
    r2 = r * r
    series = (c[0] + c[1] * r) + r2 * ((c[2] + c[3] * r) + r2 * (c[4] + c[5] * r + c[6] * r2))
    odds = if_less(DEAD_LOGIT, logits, series * _low_bits_as_exponent(shifted), 0.0)
    off = _rough_reciprocal(odds + 1)
    return off, odds * off


@lru_cache(16)
def logistic_noise(seed: int, n_samples: int) -> np.ndarray:
    """Return the standard logistic distribution's quantiles, jittered and shuffled."""
    size = min(max(_NOISE_A_SAMPLE * n_samples, _LEAST_NOISE), _MOST_NOISE)
    rng = np.random.default_rng(seed)
    noise = logit((rng.permutation(size) + rng.uniform(1e-9, 1 - 1e-9, size)) / size)
    return np.concatenate([noise, noise[:WIDTH]])


def walk_shifts(coupling: np.ndarray) -> np.ndarray:
    """Pad each row to whole octets, with -inf for the labels that its own label has passed."""
    n_labels = len(coupling)
    shifts = aligned_zeros(n_labels, n_labels // WIDTH * WIDTH + WIDTH, float)
    shifts[:, :n_labels] = coupling
    shifts[:, n_labels:] = shifts[np.tri(n_labels, shifts.shape[1], dtype=np.bool_)] = -np.inf
    return shifts


class WalkRoom(NamedTuple):
    """Logits for each depth, a stack of children, the positives so far, and running sums."""

    logits: np.ndarray
    labels: np.ndarray
    depths: np.ndarray
    masses: np.ndarray
    path: np.ndarray
    spilled: np.ndarray
    sums: np.ndarray

    @classmethod
    def of(cls, shifts: np.ndarray, n_samples: int) -> "WalkRoom":
        n_labels, width = shifts.shape
        room = 2 * min(n_samples, n_labels**2) + 2 * WIDTH
        rows = aligned_zeros(n_labels + 3, width, float)
        stack = np.empty(room, np.int64), np.empty(room, np.int64), np.empty(room)
        return cls(rows[2:], *stack, np.empty(n_labels, np.int64), rows[1], rows[0])


@inner_kernel
def _turn_on(logits: np.ndarray, shifts: np.ndarray, label: int, out: np.ndarray) -> int:
    """Update the later logits, and return where the octet of the next label starts."""
    first = (label + 1) & -WIDTH
    for start in range(first, len(out), WIDTH):
        store(out, start, load(logits, start) + load(shifts[label], start))
    return first


@inner_kernel
def _finish_at_random(
    logits: np.ndarray,
    shifts: np.ndarray,
    path: np.ndarray,
    depth: int,
    noise: np.ndarray,
    bits: np.uint64,
    mass: float,
    sums: np.ndarray,
) -> int:
    """Draw the rest of `path`, credit each label with its chance, and return the new depth.

    `logits` lack the last label's shifts. A label is on if its logit exceeds its noise, so no
    draw has to wait for a sigmoid.
    """
    # Unsigned indices spare the checks for negative ones, which would cost as much as the sums.
    one, known, end = np.uint64(1), np.uint64(depth), np.uint64(depth)
    given = path[known - one]
    for start in range((given + 1) & -WIDTH, len(logits), WIDTH):
        ahead, step = load(logits, start) + load(shifts[np.uint64(given)], start), known
        while step < end:
            ahead, step = ahead + load(shifts[np.uint64(path[step])], start), step + one
        if first_less(DEAD_LOGIT, ahead) == WIDTH:
            continue
        bits = bits * _MULTIPLIER + _INCREMENT
        bar = load(noise, np.int64(bits >> np.uint64(32)) * (len(noise) - WIDTH) >> 32)
        met, place = ahead, first_less(bar, ahead)
        while place < WIDTH:
            path[end] = start + place
            end += one
            ahead = ahead + load(shifts[np.uint64(start + place)], start)
            met, place = if_less(-np.inf, ahead, ahead, met), first_less(bar, ahead)
        store(sums, start, load(sums, start) + chances(met)[1] * mass)
    return int(np.int64(end))


@lean_kernel
def fill_sums(
    base: np.ndarray,
    shifts: np.ndarray,
    n_samples: int,
    seed: np.uint64,
    noise: np.ndarray,
    scratch: WalkRoom,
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
    logits, labels, depths, masses, path, spilled, sums = scratch

    for row in range(n_rows):
        for label in range(width):
            logits[0, label], sums[label] = base[row, label] if label < n_labels else -np.inf, 0.0
        # The light children lie end to end, and each stretch of length `cut` has one random mark.
        n_waiting = n_marks = n_drawn = depth = 0
        mass, light, mark = 1.0, 0.0, uniform(seed, 0, 0) * cut
        while not stop[0]:
            if mass > cut or not depth:
                own = logits[depth]
                first = _turn_on(logits[depth - 1], shifts, path[depth - 1], own) if depth else 0
                for start in range(first, width, WIDTH):
                    octet = load(own, start)
                    if first_less(DEAD_LOGIT, octet) == WIDTH:
                        continue
                    off, on = chances(octet)
                    after = running_product(off) * mass
                    children = delayed(after, mass) * on
                    store(sums, start, load(sums, start) + children)
                    if first_less(cut, children) < WIDTH:
                        store(spilled, 0, children)
                        for place in range(WIDTH):
                            labels[n_waiting], depths[n_waiting] = start + place, depth
                            masses[n_waiting] = spilled[place]
                            n_waiting += spilled[place] > cut
                    passed = running_sum(if_less(cut, children, 0.0, children)) + light
                    light = last(passed)
                    while mark < light:
                        labels[n_waiting] = start + first_less(mark, passed)
                        depths[n_waiting], masses[n_waiting] = depth, cut
                        n_waiting, n_marks = n_waiting + 1, n_marks + 1
                        mark = (n_marks + uniform(seed, 0, 2 * n_marks)) * cut
                    mass = last(after)
                    if mass < _NEGLIGIBLE:
                        break
            else:
                bits, above = random_bits(seed, 2 * n_drawn + 1), logits[depth - 1]
                n_drawn += 1
                depth = _finish_at_random(above, shifts, path, depth, noise, bits, mass, sums)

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
            depth, mass = depths[n_waiting] + 1, masses[n_waiting]
            path[depth - 1] = labels[n_waiting]
        copy(sums, marginals[row])
    return n_rows
