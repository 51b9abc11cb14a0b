"""Fitted trees as one table of nodes, and the scorers that add up their leaves."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse

from labelchain._util.arrays import Matrix
from labelchain._util.errors import InputError
from labelchain._util.jit import kernel
from labelchain._util.stored import damaged, stored_as

# Walks go side by side, so that the processor need not wait for one walk's next node.
_TILE = 16
_DENSE_CELLS = 2**17
_FEATURE, _THRESHOLD, _LEFT, _FIRST_VALUE = range(4)
# The share of a label's base rate in the forest's vote, which would otherwise often be 0.
_SMOOTHING = 0.1


class Tree(NamedTuple):
    """One tree, or several. A split sends a row to `left`, or past its threshold to the next.

    A leaf is its own `left`. `values` is sparse, (nodes, outputs).
    """

    feature: np.ndarray
    threshold: np.ndarray
    left: np.ndarray
    values: sparse.csr_array
    roots: Sequence[int] | np.ndarray = (0,)


@stored_as("tree_table")
@dataclass(frozen=True, eq=False)
class TreeTable:
    """The nodes of all the trees. `feature` counts among the `used` columns of X, which rise."""

    roots: np.ndarray
    used: np.ndarray
    feature: np.ndarray
    threshold: np.ndarray
    left: np.ndarray
    values: sparse.csr_array

    def __post_init__(self) -> None:
        # No walk may loop or leave the arrays, whatever a file holds.
        n_nodes, itself = len(self.left), np.arange(len(self.left))
        indices = (self.roots, self.used, self.feature, self.left)
        if not (
            all(part.ndim == 1 and part.dtype == np.int32 and part.min() >= 0 for part in indices)
            and self.feature.shape == self.threshold.shape == self.values.shape[:1] == (n_nodes,)
            and self.roots.max() < n_nodes
            and self.feature.max() < len(self.used)
            and (np.diff(self.used) > 0).all()
            and ((self.left == itself) | ((itself < self.left) & (self.left < n_nodes - 1))).all()
            and self.values.ndim == 2
            and self.values.nnz < 2**32
            and (np.abs(self.values.data) < 1e6).all()
        ):
            raise InputError("The trees are malformed.")

    @classmethod
    def of(cls, trees: Sequence[Tree]) -> "TreeTable":
        sizes = [len(tree.left) for tree in trees]
        firsts = np.cumsum([0, *sizes[:-1]])
        roots = np.concatenate(
            [first + tree.roots for first, tree in zip(firsts, trees, strict=True)]
        )
        used, feature = np.unique(
            np.concatenate([tree.feature for tree in trees]), return_inverse=True
        )
        left = np.concatenate([tree.left for tree in trees]) + firsts.repeat(sizes)
        threshold = _rounded_down(np.concatenate([tree.threshold for tree in trees]))
        values = sparse.csr_array(sparse.vstack([tree.values for tree in trees], "csr", np.float32))
        indices = [part.astype(np.int32) for part in (roots, used, feature)]
        return cls(indices[0], indices[1], indices[2], threshold, left.astype(np.int32), values)

    @cached_property
    def _walker(self) -> "Walker":
        values = self.values.astype(np.float32, copy=False)
        return Walker(Tree(self.feature, self.threshold, self.left, values, self.roots), self.used)

    def sums(self, X: Matrix, rows: slice = slice(None)) -> np.ndarray:
        """Return the sum of each row's leaves, (rows, outputs)."""
        return self._walker.sums(X, rows=rows)


class Walker:
    """Sound trees, packed for the kernel. Their `feature` counts among the `used` columns."""

    def __init__(self, trees: Tree, used: np.ndarray) -> None:
        # A node's fields share a cache line, and unsigned indices spare numba a sign test.
        nodes, values = np.zeros((len(trees.left) + 1, 4), np.uint32), trees.values
        nodes[:-1, _FEATURE], nodes[:-1, _LEFT] = trees.feature, trees.left
        nodes[:, _FIRST_VALUE] = values.indptr
        is_leaf = trees.left == np.arange(len(trees.left))
        threshold = _rounded_down(np.where(is_leaf, np.inf, trees.threshold))
        nodes.view(np.float32)[:-1, _THRESHOLD] = threshold
        self._roots, self._nodes = np.array(trees.roots, np.uint32), nodes.ravel()
        self._outputs, self._values = values.indices.astype(np.uint32), values.data
        self._used, self._n_outputs = used, values.shape[1]

    def sums(self, X: Matrix, offset: float = 0.0, rows: slice = slice(None)) -> np.ndarray:
        """Return `offset` plus each row's leaves, (rows, outputs).

        It takes `rows` itself, since slicing a sparse X takes longer than walking one row does.
        """
        if X.shape[1] <= self._used[-1]:
            raise InputError("The trees read columns that X does not have.")
        trees = self._roots, self._nodes, self._nodes.view(np.float32), self._outputs, self._values
        first, end, _ = rows.indices(X.shape[0])
        sums = np.full((end - first, self._n_outputs), offset)
        step = max(_TILE, _DENSE_CELLS // len(self._used))
        for start in range(0, len(sums), step):
            cells = self._cells(X, first + start, min(first + start + step, end))
            _add_leaves(*trees, cells, sums[start : start + step])
        return sums

    def _cells(self, X: Matrix, start: int, stop: int) -> np.ndarray:
        used = self._used
        if isinstance(X, np.ndarray):
            return np.ascontiguousarray(X[start:stop, used], np.float32)
        starts = X.indptr[start : stop + 1]
        entries = slice(starts[0], starts[-1])
        columns, values = X.indices[entries], X.data[entries].astype(np.float32)
        rows = np.arange(len(starts) - 1).repeat(np.diff(starts))
        places = np.minimum(np.searchsorted(used, columns), len(used) - 1)
        cells, wanted = np.zeros((len(starts) - 1, len(used)), np.float32), used[places] == columns
        # A matrix may list a cell twice, which means their sum.
        np.add.at(cells.ravel(), (rows * len(used) + places)[wanted], values[wanted])
        return cells


def _rounded_down(exact: np.ndarray) -> np.ndarray:
    """Return float32 thresholds that split float32 values as the `exact` ones do."""
    rounded = exact.astype(np.float32)
    return np.nextafter(rounded, -np.inf, out=rounded, where=rounded > exact)


@kernel
def _add_leaves(
    roots: np.ndarray,
    nodes: np.ndarray,
    thresholds: np.ndarray,
    outputs: np.ndarray,
    values: np.ndarray,
    cells: np.ndarray,
    sums: np.ndarray,
) -> None:
    """Take the rows through each tree in turn. Where rows are few, a tile spans several trees."""
    fields, one, flat = np.uint64(4), np.uint64(1), cells.reshape(-1)
    n_rows, n_columns = np.uint64(cells.shape[0]), np.uint64(cells.shape[1])
    at = np.empty(_TILE, np.uint64)
    rows, starts = np.empty_like(at), np.empty_like(at)
    tree, row, n_walks = np.uint64(0), np.uint64(0), len(roots) * len(cells)
    for first in range(0, n_walks, _TILE):
        width = np.uint64(min(_TILE, n_walks - first))
        for lane in range(width):
            at[lane], rows[lane], starts[lane] = roots[tree] * fields, row, row * n_columns
            row += one
            if row == n_rows:
                tree, row = tree + one, np.uint64(0)
        moved = one
        while moved:
            moved = np.uint64(0)
            for lane in range(width):
                node = at[lane]
                past = flat[starts[lane] + nodes[node]] > thresholds[node + np.uint64(_THRESHOLD)]
                at[lane] = (nodes[node + np.uint64(_LEFT)] + np.uint64(past)) * fields
                moved |= at[lane] ^ node
        for lane in range(width):
            place, own = at[lane] + np.uint64(_FIRST_VALUE), rows[lane]
            for entry in range(np.uint64(nodes[place]), np.uint64(nodes[place + fields])):
                sums[own, outputs[entry]] += values[entry]


@stored_as("forest_scorer")
@dataclass(frozen=True, eq=False)
class ForestScorer:
    """The trees vote each label's share of positives, then the `partly_known` labels' shares."""

    trees: TreeTable
    rates: np.ndarray
    partly_known: np.ndarray

    def __post_init__(self) -> None:
        n_labels, places = len(self.rates), self.partly_known
        if (
            self.trees.values.shape[1] != n_labels + len(places)
            or (self.trees.values.data < 0).any()
        ):
            raise damaged("trees")
        if places.dtype != np.int64 or not ((places >= 0) & (places < n_labels)).all():
            raise damaged("partly_known")
        if self.rates.ndim != 1 or not ((self.rates > 0) & (self.rates < 1)).all():
            raise damaged("rates")

    def score(self, X: Matrix, rows: slice) -> np.ndarray:
        votes, rates = self.trees.sums(X, rows) / len(self.trees.roots), self.rates
        positive = votes[:, : len(rates)]
        known = np.ones_like(positive)
        known[:, self.partly_known] = votes[:, len(rates) :]
        negative = np.maximum(known - positive, 0)
        return np.log((positive / rates + _SMOOTHING) / (negative / (1 - rates) + _SMOOTHING))


@stored_as("boosted_scorer")
@dataclass(frozen=True, eq=False)
class BoostedScorer:
    """Each label's centred logit is the sum of its trees."""

    trees: TreeTable

    def score(self, X: Matrix, rows: slice) -> np.ndarray:
        return self.trees.sums(X, rows)
