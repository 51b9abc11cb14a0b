"""Growing trees that serve 16 outputs at once, for the forest and for boosting alike.

A node draws some cuts at random, and keeps the one that lowers the loss most. Row r has a vector of
residuals g and one of curvatures h, at places 2r and 2r + 1 of `derivatives`. Making a leaf of some
rows, whose sums are G and H, lowers the loss by the sum over the outputs of G² / (H + penalty).

A cut lies between the values of two rows, which are drawn in proportion to their `draw_weight`.
Boosting uses that to put cuts where the errors are. Kernels take a dense X as `columns`,
transposed, and a sparse one as `words`.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy import sparse

from labelchain._solvers.lanes import (
    WIDTH,
    any_less,
    broadcast,
    if_less,
    load,
    magnitude,
    store,
    total,
)
from labelchain._solvers.trees import Tree
from labelchain._util.arrays import Matrix
from labelchain._util.jit import inner_kernel, lean_kernel
from labelchain._util.simd import Vector, aligned_zeros

# Cuts that share one pass over a node's rows.
_CUTS_A_PASS = 4
# A node of few rows has few distinct cuts.
_CUTS_A_ROW = 4
# A gain below this may be rounding.
_LEAST_GAIN = 1e-4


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
    """Cuts, and the `sums` of the derivatives on one side of each. `slots` finds a word's cut."""

    columns: np.ndarray
    cuts: np.ndarray
    sums: np.ndarray
    slots: np.ndarray
    drawn: np.ndarray
    random_state: np.ndarray


class TreeInput(NamedTuple):
    """Some rows of X as the kernels read them, in one form or the other."""

    columns: np.ndarray | None
    words: Words | None

    @classmethod
    def of(cls, X: Matrix) -> "TreeInput":
        if isinstance(X, np.ndarray):
            return cls(np.ascontiguousarray(X.T, np.float32), None)
        X = sparse.csr_array(X, dtype=np.float32)
        return cls(None, Words(X.indptr.astype(np.int64), X.indices.astype(np.uint32), X.data))


class Nodes(NamedTuple):
    """Trees one after another, laid out as in a `Tree`. A node has rows `first` to `stop`."""

    feature: np.ndarray
    threshold: np.ndarray
    left: np.ndarray
    first: np.ndarray
    stop: np.ndarray
    gain: np.ndarray

    @classmethod
    def room_for(cls, count: int) -> "Nodes":
        kinds = np.int32, np.float32, np.int32, np.int32, np.int32, np.float32
        return cls(*(np.zeros(count, kind) for kind in kinds))

    def trees(self, roots: np.ndarray, values: sparse.csr_array) -> Tree:
        """`roots` ends with the first free node, and then zeros if growing was stopped."""
        size = roots.max()
        is_split = self.left[:size] != np.arange(size)
        feature, threshold = (own[:size] * is_split for own in (self.feature, self.threshold))
        return Tree(feature, threshold, self.left[:size].copy(), values, roots[: roots.argmax()])


class TreeWorkspace(NamedTuple):
    """The arrays that growing a tree needs. It leaves `rows` sorted by leaf."""

    derivatives: np.ndarray
    draw_weight: np.ndarray
    rows: np.ndarray
    spare: np.ndarray
    splittable: np.ndarray
    tried: Candidates

    @classmethod
    def of(
        cls, shape: tuple[int, ...], growth: Growth, rng: np.random.Generator
    ) -> "TreeWorkspace":
        n_rows, n_columns = shape
        n_cuts = growth.n_cuts
        tried = Candidates(
            np.zeros(n_cuts, np.int32),
            np.zeros(n_cuts, np.float32),
            aligned_zeros(2 * n_cuts, WIDTH, np.float32),
            np.full(n_columns, -1, np.int32),
            np.zeros(2 * n_cuts, np.uint32),
            rng.integers(2**63, size=1, dtype=np.uint64),
        )
        derivatives = aligned_zeros(2 * n_rows, WIDTH, np.float32)
        draw_weight = np.ones(n_rows, np.float32)
        rows, spare, splittable = np.zeros((3, n_rows), np.uint32)
        return cls(derivatives, draw_weight, rows, spare, splittable, tried)


def round_cuts(n_cuts: float) -> int:
    """Round a number of cuts up to what the kernel takes."""
    return _CUTS_A_PASS * math.ceil(n_cuts / _CUTS_A_PASS)


@lean_kernel
def grow(
    columns: np.ndarray | None,
    words: Words | None,
    work: TreeWorkspace,
    growth: Growth,
    nodes: Nodes,
    root: int,
) -> int:
    """Grow one tree from the node `root` on, best split first. Return the next free node."""
    for row in range(len(work.rows)):
        work.rows[row] = row
    nodes.first[root], nodes.stop[root] = 0, len(work.rows)
    newest, free, n_open = root, root + 1, 0
    while True:
        is_full = free - root == 2 * growth.most_leaves - 1
        for node in range(newest, free):
            nodes.left[node] = node
            rows = work.rows[nodes.first[node] : nodes.stop[node]]
            if (
                not is_full
                and len(rows) >= growth.smallest_split
                and _varies(work.derivatives, rows)
            ):
                found = best_cut(
                    columns, words, rows, work.derivatives, work.draw_weight, growth, work.tried
                )
                nodes.gain[node], nodes.feature[node], nodes.threshold[node] = found
                if nodes.gain[node] > _LEAST_GAIN:
                    work.splittable[n_open] = node
                    n_open += 1
        if is_full or not n_open:
            return free
        n_open -= 1
        chosen = n_open
        # With no limit on the leaves, their order does not matter.
        for at in range(n_open if growth.most_leaves else 0):
            if nodes.gain[work.splittable[at]] > nodes.gain[work.splittable[chosen]]:
                chosen = at
        node, work.splittable[chosen] = work.splittable[chosen], work.splittable[n_open]
        first, stop = nodes.first[node], nodes.stop[node]
        middle = _split(columns, words, work, nodes, node)
        newest = free
        if first < middle < stop:
            nodes.left[node] = free
            nodes.first[free], nodes.stop[free] = first, middle
            nodes.first[free + 1], nodes.stop[free + 1] = middle, stop
            free += 2


@inner_kernel
def _varies(derivatives: np.ndarray, rows: np.ndarray) -> bool:
    """Whether the rows want different steps, so that some cut could gain."""
    g, h = load(derivatives, 2 * rows[0]), load(derivatives, 2 * rows[0] + 1)
    for row in rows:
        one, other = g * load(derivatives, 2 * row + 1), load(derivatives, 2 * row) * h
        if any_less(magnitude(one) * 1e-5, magnitude(one - other)):
            return True
    return False


@inner_kernel
def _split(
    columns: np.ndarray | None, words: Words | None, work: TreeWorkspace, nodes: Nodes, node: int
) -> int:
    """Move the node's rows that are past its threshold to its end, and return where they begin."""
    middle, n_past, column = nodes.first[node], 0, nodes.feature[node]
    for row in work.rows[middle : nodes.stop[node]]:
        value = np.float32(0)
        if columns is not None:
            value = columns[column, row]
        if words is not None:
            value = _word_value(words, row, column)
        is_past = value > nodes.threshold[node]
        work.rows[middle], work.spare[n_past] = row, row
        middle, n_past = middle + (not is_past), n_past + is_past
    for at in range(n_past):
        work.rows[middle + at] = work.spare[at]
    return middle


@inner_kernel
def _uniform(state: np.ndarray) -> float:
    """Knuth's linear congruential generator."""
    state[0] = state[0] * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)
    return (state[0] >> np.uint64(11)) * 2.0**-53


@inner_kernel
def _random_below(count: int, state: np.ndarray) -> int:
    return int(_uniform(state) * count)


@inner_kernel
def _leaf_gain(residual: Vector, curvature: Vector, growth: Growth) -> Vector:
    return residual * residual / (curvature + growth.penalty)


@inner_kernel
def _word_value(words: Words, row: int, column: int) -> np.float32:
    value = np.float32(0)
    for entry in range(words.starts[row], words.starts[row + 1]):
        value += words.values[entry] if words.columns[entry] == column else np.float32(0)
    return value


@lean_kernel
def best_cut(
    columns: np.ndarray | None,
    words: Words | None,
    rows: np.ndarray,
    derivatives: np.ndarray,
    draw_weight: np.ndarray,
    growth: Growth,
    tried: Candidates,
) -> tuple[float, int, np.float32]:
    """Return the gain of the best cut that was drawn for these rows, its column and its value."""
    residual, curvature, all_weight = broadcast(0), broadcast(0), 0.0
    for row in rows:
        residual += load(derivatives, 2 * row)
        curvature += load(derivatives, 2 * row + 1)
        all_weight += draw_weight[row]
    n_drawn = 2 * min(growth.n_cuts, _CUTS_A_ROW * len(rows))
    _draw_rows(rows, draw_weight, all_weight, tried.drawn[:n_drawn], tried.random_state)
    unsplit = total(_leaf_gain(residual, curvature, growth))
    best, column, cut = 0.0, -1, np.float32(0)
    for wanted in (growth.n_cuts, growth.n_finer):
        count = min(wanted, n_drawn // 2)
        if columns is not None:
            _sum_numbers(columns, rows, derivatives, tried, count, n_drawn, column)
        if words is not None:
            count = _sum_words(words, rows, derivatives, tried, count, n_drawn)
        for at in range(count):
            g, h = load(tried.sums, 2 * at), load(tried.sums, 2 * at + 1)
            rest = if_less(h, curvature, curvature - h, 0)
            gain = (
                total(_leaf_gain(g, h, growth) + _leaf_gain(residual - g, rest, growth)) - unsplit
            )
            if gain > best:
                best, column, cut = gain, tried.columns[at], tried.cuts[at]
        if not growth.n_finer:
            break
    return best, column, cut


@inner_kernel
def _draw_rows(
    rows: np.ndarray,
    draw_weight: np.ndarray,
    all_weight: float,
    drawn: np.ndarray,
    state: np.ndarray,
) -> None:
    step = all_weight / len(drawn)
    place, ahead = 0, draw_weight[rows[0]] - _uniform(state) * step
    for at in range(len(drawn)):
        while ahead < 0 and place + 1 < len(rows):
            place += 1
            ahead += draw_weight[rows[place]]
        drawn[at] = rows[place]
        ahead -= step


@inner_kernel
def _sum_numbers(
    columns: np.ndarray,
    rows: np.ndarray,
    derivatives: np.ndarray,
    tried: Candidates,
    count: int,
    n_drawn: int,
    only_column: int,
) -> None:
    """Draw `count` cuts, a multiple of _CUTS_A_PASS, and sum the derivatives above each."""
    state, chosen, cuts = tried.random_state, tried.columns, tried.cuts
    for at in range(count):
        chosen[at] = _random_below(len(columns), state) if only_column < 0 else only_column
        one = columns[chosen[at], tried.drawn[_random_below(n_drawn, state)]]
        other = columns[chosen[at], tried.drawn[_random_below(n_drawn, state)]]
        cuts[at] = one + (other - one) * _uniform(state)
    for at in range(0, count, _CUTS_A_PASS):
        a, b = columns[chosen[at]], columns[chosen[at + 1]]
        c, d = columns[chosen[at + 2]], columns[chosen[at + 3]]
        ga = gb = gc = gd = ha = hb = hc = hd = broadcast(0)
        for row in rows:
            g, h = load(derivatives, 2 * row), load(derivatives, 2 * row + 1)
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
    words: Words,
    rows: np.ndarray,
    derivatives: np.ndarray,
    tried: Candidates,
    count: int,
    n_drawn: int,
) -> int:
    """Draw cuts in up to `count` words, and sum the derivatives on the side away from 0 of each."""
    state, n_found = tried.random_state, 0
    for _ in range(count):
        row = tried.drawn[_random_below(n_drawn, state)]
        first, stop = words.starts[row], words.starts[row + 1]
        entry = first + _random_below(stop - first, state)
        if first < stop and tried.slots[words.columns[entry]] < 0:
            column = np.int32(words.columns[entry])
            other = _word_value(words, rows[_random_below(len(rows), state)], column)
            tried.columns[n_found], tried.cuts[n_found] = column, min(words.values[entry], other)
            store(tried.sums, 2 * n_found, broadcast(0))
            store(tried.sums, 2 * n_found + 1, broadcast(0))
            tried.slots[column] = n_found
            n_found += 1
    for row in rows:
        g, h = load(derivatives, 2 * row), load(derivatives, 2 * row + 1)
        for entry in range(words.starts[row], words.starts[row + 1]):
            at = tried.slots[words.columns[entry]]
            if at >= 0 and (words.values[entry] > tried.cuts[at]) != (tried.cuts[at] < 0):
                store(tried.sums, 2 * at, load(tried.sums, 2 * at) + g)
                store(tried.sums, 2 * at + 1, load(tried.sums, 2 * at + 1) + h)
    for at in range(n_found):
        tried.slots[tried.columns[at]] = -1
    return n_found
