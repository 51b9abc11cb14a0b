"""Finding a node's cut: draw some at random, and keep the one that best serves 16 outputs at once.

Row r has a vector of residuals g and one of curvatures h, at places 2r and 2r + 1 of `slopes`. A
set of rows, whose sums are G and H, is worth the sum over the outputs of G² / (H + penalty). A cut
lies between the values of two rows, drawn in proportion to their `pull`, so cuts gather where the
errors are. Kernels take X as `columns`, transposed, or else as `words`.
"""

import math
from typing import NamedTuple

import numpy as np

from labelchain._base.jit import inner_kernel, lean_kernel
from labelchain._base.vectors import Vector
from labelchain._scorers.logistic.lanes import broadcast, if_less, load, store, total

# Cuts that share one pass over a node's rows.
_ABREAST = 4
# A node of few rows has few distinct cuts.
_CUTS_A_ROW = 4


class Words(NamedTuple):
    """A CSR matrix."""

    starts: np.ndarray
    columns: np.ndarray
    values: np.ndarray


class Growth(NamedTuple):
    """A node tries `n_cuts` cuts, and then `n_finer` more in the column of the best."""

    n_cuts: int
    n_finer: int
    # 0 for no limit.
    most_leaves: int
    smallest_split: int
    penalty: float


class Candidates(NamedTuple):
    """Cuts, and the `sums` of the slopes on one side of each. `slots` finds a word's cut."""

    columns: np.ndarray
    cuts: np.ndarray
    sums: np.ndarray
    slots: np.ndarray
    drawn: np.ndarray
    random_state: np.ndarray


def abreast(n_cuts: float) -> int:
    """Round a number of cuts up to what the kernel takes."""
    return _ABREAST * math.ceil(n_cuts / _ABREAST)


@inner_kernel
def _uniform(state: np.ndarray) -> float:
    """Knuth's linear congruential generator."""
    state[0] = state[0] * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)
    return (state[0] >> np.uint64(11)) * 2.0**-53


@inner_kernel
def _below(count: int, state: np.ndarray) -> int:
    return int(_uniform(state) * count)


@inner_kernel
def _worth(residual: Vector, curvature: Vector, growth: Growth) -> Vector:
    return residual * residual / (curvature + growth.penalty)


@inner_kernel
def word_value(words: Words, row: int, column: int) -> np.float32:
    value = np.float32(0)
    for entry in range(words.starts[row], words.starts[row + 1]):
        value += words.values[entry] if words.columns[entry] == column else np.float32(0)
    return value


@lean_kernel
def best_cut(
    columns: np.ndarray | None,
    words: Words | None,
    rows: np.ndarray,
    slopes: np.ndarray,
    pull: np.ndarray,
    growth: Growth,
    tried: Candidates,
) -> tuple[float, int, np.float32]:
    """Return the gain of the best cut that was drawn for these rows, its column and its value."""
    residual, curvature, all_pull = broadcast(0), broadcast(0), 0.0
    for row in rows:
        residual, curvature = (
            residual + load(slopes, 2 * row),
            curvature + load(slopes, 2 * row + 1),
        )
        all_pull += pull[row]
    n_drawn = 2 * min(growth.n_cuts, _CUTS_A_ROW * len(rows))
    _draw_rows(rows, pull, all_pull, tried.drawn[:n_drawn], tried.random_state)
    unsplit = total(_worth(residual, curvature, growth))
    best, column, cut = 0.0, -1, np.float32(0)
    for wanted in (growth.n_cuts, growth.n_finer):
        count = min(wanted, n_drawn // 2)
        if columns is not None:
            _sum_numbers(columns, rows, slopes, tried, count, n_drawn, column)
        if words is not None:
            count = _sum_words(words, rows, slopes, tried, count, n_drawn)
        for at in range(count):
            g, h = load(tried.sums, 2 * at), load(tried.sums, 2 * at + 1)
            rest = if_less(h, curvature, curvature - h, 0)
            gain = total(_worth(g, h, growth) + _worth(residual - g, rest, growth)) - unsplit
            if gain > best:
                best, column, cut = gain, tried.columns[at], tried.cuts[at]
        if not growth.n_finer:
            break
    return best, column, cut


@inner_kernel
def _draw_rows(
    rows: np.ndarray, pull: np.ndarray, all_pull: float, drawn: np.ndarray, state: np.ndarray
) -> None:
    step = all_pull / len(drawn)
    place, ahead = 0, pull[rows[0]] - _uniform(state) * step
    for at in range(len(drawn)):
        while ahead < 0 and place + 1 < len(rows):
            place += 1
            ahead += pull[rows[place]]
        drawn[at] = rows[place]
        ahead -= step


@inner_kernel
def _sum_numbers(
    columns: np.ndarray,
    rows: np.ndarray,
    slopes: np.ndarray,
    tried: Candidates,
    count: int,
    n_drawn: int,
    only_column: int,
) -> None:
    """Draw `count` cuts, a multiple of _ABREAST, and sum the slopes above each."""
    state, chosen, cuts = tried.random_state, tried.columns, tried.cuts
    for at in range(count):
        chosen[at] = _below(len(columns), state) if only_column < 0 else only_column
        one = columns[chosen[at], tried.drawn[_below(n_drawn, state)]]
        other = columns[chosen[at], tried.drawn[_below(n_drawn, state)]]
        cuts[at] = one + (other - one) * _uniform(state)
    for at in range(0, count, _ABREAST):
        a, b = columns[chosen[at]], columns[chosen[at + 1]]
        c, d = columns[chosen[at + 2]], columns[chosen[at + 3]]
        ga = gb = gc = gd = ha = hb = hc = hd = broadcast(0)
        for row in rows:
            g, h = load(slopes, 2 * row), load(slopes, 2 * row + 1)
            ga, ha = _added_above(cuts[at], a[row], ga, ha, g, h)
            gb, hb = _added_above(cuts[at + 1], b[row], gb, hb, g, h)
            gc, hc = _added_above(cuts[at + 2], c[row], gc, hc, g, h)
            gd, hd = _added_above(cuts[at + 3], d[row], gd, hd, g, h)
        for place, sums in enumerate((ga, ha, gb, hb, gc, hc, gd, hd)):
            store(tried.sums, 2 * at + place, sums)


@inner_kernel
def _added_above(
    cut: float, value: float, all_g: Vector, all_h: Vector, g: Vector, h: Vector
) -> tuple[Vector, Vector]:
    return if_less(cut, value, all_g + g, all_g), if_less(cut, value, all_h + h, all_h)


@inner_kernel
def _sum_words(
    words: Words, rows: np.ndarray, slopes: np.ndarray, tried: Candidates, count: int, n_drawn: int
) -> int:
    """Draw cuts in up to `count` words, and sum the slopes on the side away from 0 of each."""
    state, n_found = tried.random_state, 0
    for _ in range(count):
        row = tried.drawn[_below(n_drawn, state)]
        first, stop = words.starts[row], words.starts[row + 1]
        entry = first + _below(stop - first, state)
        if first < stop and tried.slots[words.columns[entry]] < 0:
            column = np.int32(words.columns[entry])
            other = word_value(words, rows[_below(len(rows), state)], column)
            tried.columns[n_found], tried.cuts[n_found] = column, min(words.values[entry], other)
            store(tried.sums, 2 * n_found, broadcast(0))
            store(tried.sums, 2 * n_found + 1, broadcast(0))
            tried.slots[column] = n_found
            n_found += 1
    for row in rows:
        g, h = load(slopes, 2 * row), load(slopes, 2 * row + 1)
        for entry in range(words.starts[row], words.starts[row + 1]):
            at = tried.slots[words.columns[entry]]
            if at >= 0 and (words.values[entry] > tried.cuts[at]) != (tried.cuts[at] < 0):
                store(tried.sums, 2 * at, load(tried.sums, 2 * at) + g)
                store(tried.sums, 2 * at + 1, load(tried.sums, 2 * at + 1) + h)
    for at in range(n_found):
        tried.slots[tried.columns[at]] = -1
    return n_found
