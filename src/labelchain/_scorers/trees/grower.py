"""Growing trees that serve 16 outputs at once, for the forest and for boosting alike."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from labelchain._base.jit import inner_kernel, lean_kernel
from labelchain._base.types import Matrix
from labelchain._base.vectors import aligned_zeros
from labelchain._scorers.logistic.lanes import WIDTH, any_less, load, magnitude
from labelchain._scorers.trees.cuts import Candidates, Growth, Words, best_cut, word_value
from labelchain._scorers.trees.table import Tree

# A gain below this may be rounding.
_LEAST_GAIN = 1e-4


class Cells(NamedTuple):
    """Some rows of X as the kernels read them, in one form or the other."""

    columns: np.ndarray | None
    words: Words | None

    @classmethod
    def of(cls, X: Matrix) -> "Cells":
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


class Plot(NamedTuple):
    """What one tree is grown on. Growing sorts `rows` by leaf."""

    slopes: np.ndarray
    pull: np.ndarray
    rows: np.ndarray
    spare: np.ndarray
    splittable: np.ndarray
    tried: Candidates

    @classmethod
    def of(cls, shape: tuple[int, ...], growth: Growth, rng: np.random.Generator) -> "Plot":
        (n_rows, n_columns), n_cuts = shape, growth.n_cuts
        tried = Candidates(
            np.zeros(n_cuts, np.int32),
            np.zeros(n_cuts, np.float32),
            aligned_zeros(2 * n_cuts, WIDTH, np.float32),
            np.full(n_columns, -1, np.int32),
            np.zeros(2 * n_cuts, np.uint32),
            rng.integers(2**63, size=1, dtype=np.uint64),
        )
        slopes, pull = aligned_zeros(2 * n_rows, WIDTH, np.float32), np.ones(n_rows, np.float32)
        rows, spare, splittable = np.zeros((3, n_rows), np.uint32)
        return cls(slopes, pull, rows, spare, splittable, tried)


@lean_kernel
def grow(
    columns: np.ndarray | None,
    words: Words | None,
    plot: Plot,
    growth: Growth,
    nodes: Nodes,
    root: int,
) -> int:
    """Grow one tree from the node `root` on, best split first. Return the next free node."""
    for row in range(len(plot.rows)):
        plot.rows[row] = row
    nodes.first[root], nodes.stop[root] = 0, len(plot.rows)
    newest, free, n_open = root, root + 1, 0
    while True:
        is_full = free - root == 2 * growth.most_leaves - 1
        for node in range(newest, free):
            nodes.left[node], rows = node, plot.rows[nodes.first[node] : nodes.stop[node]]
            if not is_full and len(rows) >= growth.smallest_split and _varies(plot.slopes, rows):
                found = best_cut(columns, words, rows, plot.slopes, plot.pull, growth, plot.tried)
                nodes.gain[node], nodes.feature[node], nodes.threshold[node] = found
                if nodes.gain[node] > _LEAST_GAIN:
                    plot.splittable[n_open] = node
                    n_open += 1
        if is_full or not n_open:
            return free
        chosen = n_open = n_open - 1
        # With no limit on the leaves, their order does not matter.
        for at in range(n_open if growth.most_leaves else 0):
            if nodes.gain[plot.splittable[at]] > nodes.gain[plot.splittable[chosen]]:
                chosen = at
        node, plot.splittable[chosen] = plot.splittable[chosen], plot.splittable[n_open]
        first, middle, stop = (
            nodes.first[node],
            _split(columns, words, plot, nodes, node),
            nodes.stop[node],
        )
        newest = free
        if first < middle < stop:
            nodes.left[node] = free
            nodes.first[free], nodes.stop[free] = first, middle
            nodes.first[free + 1], nodes.stop[free + 1] = middle, stop
            free += 2


@inner_kernel
def _varies(slopes: np.ndarray, rows: np.ndarray) -> bool:
    """Whether the rows want different steps, so that some cut could gain."""
    g, h = load(slopes, 2 * rows[0]), load(slopes, 2 * rows[0] + 1)
    for row in rows:
        one, other = g * load(slopes, 2 * row + 1), load(slopes, 2 * row) * h
        if any_less(magnitude(one) * 1e-5, magnitude(one - other)):
            return True
    return False


@inner_kernel
def _split(
    columns: np.ndarray | None, words: Words | None, plot: Plot, nodes: Nodes, node: int
) -> int:
    """Move the node's rows that are past its threshold to its end, and return where they begin."""
    middle, n_past, column = nodes.first[node], 0, nodes.feature[node]
    for row in plot.rows[middle : nodes.stop[node]]:
        value = np.float32(0)
        if columns is not None:
            value = columns[column, row]
        if words is not None:
            value = word_value(words, row, column)
        is_past = value > nodes.threshold[node]
        plot.rows[middle], plot.spare[n_past] = row, row
        middle, n_past = middle + (not is_past), n_past + is_past
    for at in range(n_past):
        plot.rows[middle + at] = plot.spare[at]
    return middle
