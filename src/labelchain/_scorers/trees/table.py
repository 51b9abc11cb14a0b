"""Many trees in one table of nodes. A leaf adds its values to some of the outputs."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from labelchain._base.errors import InputError
from labelchain._base.jit import kernel
from labelchain._base.state import stored_as

# Rows walk a tree side by side, so that the processor need not wait for one row's next node.
_TILE = 16
_DENSE_CELLS = 2**17
_FEATURE, _THRESHOLD, _LEFT, _FIRST_VALUE = range(4)


class Tree(NamedTuple):
    """One tree, or several. A split sends a row to `left`, or past its threshold to the next.

    A leaf is its own `left`. `values` is sparse, (nodes, outputs).
    """

    feature: np.ndarray
    threshold: np.ndarray
    left: np.ndarray
    values: sparse.csr_array
    roots: Sequence[int] = (0,)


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

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_packed"}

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
        exact = np.concatenate([tree.threshold for tree in trees])
        # Rounded down, a threshold splits float32 values as it did before.
        threshold = exact.astype(np.float32)
        threshold = np.where(threshold > exact, np.nextafter(threshold, -np.inf), threshold)
        values = sparse.csr_array(sparse.vstack([tree.values for tree in trees], "csr", np.float32))
        indices = [part.astype(np.int32) for part in (roots, used, feature)]
        return cls(indices[0], indices[1], indices[2], threshold, left.astype(np.int32), values)

    @cached_property
    def _packed(self) -> tuple[np.ndarray, ...]:
        """A node's fields share a cache line, and unsigned indices spare numba a sign test."""
        nodes = np.zeros((len(self.left) + 1, 4), np.uint32)
        nodes[:-1, _FEATURE], nodes[:-1, _LEFT] = self.feature, self.left
        nodes[:, _FIRST_VALUE] = self.values.indptr
        is_leaf = self.left == np.arange(len(self.left))
        nodes.view(np.float32)[:-1, _THRESHOLD] = np.where(is_leaf, np.inf, self.threshold)
        flat, values = nodes.ravel(), self.values
        outputs = values.indices.astype(np.uint32), values.data.astype(np.float32)
        return self.roots.astype(np.uint32), flat, flat.view(np.float32), *outputs

    def sums(self, X: Any) -> np.ndarray:
        """Return the sum of each row's leaves, (rows, outputs)."""
        if X.shape[1] <= self.used[-1]:
            raise InputError("The trees read columns that X does not have.")
        sums = np.zeros((X.shape[0], self.values.shape[1]))
        step = max(_TILE, _DENSE_CELLS // len(self.used))
        for start in range(0, len(sums), step):
            _add_leaves(
                *self._packed, self._cells(X, start, start + step), sums[start : start + step]
            )
        return sums

    def _cells(self, X: Any, start: int, stop: int) -> np.ndarray:
        if not sparse.issparse(X):
            return np.ascontiguousarray(X[start:stop, self.used], np.float32)
        starts = X.indptr[start : stop + 1]
        columns, values = (part[starts[0] : starts[-1]] for part in (X.indices, X.data))
        places = np.minimum(np.searchsorted(self.used, columns), len(self.used) - 1)
        wanted, rows = (
            self.used[places] == columns,
            np.arange(len(starts) - 1).repeat(np.diff(starts)),
        )
        cells = np.zeros((len(starts) - 1, len(self.used)), np.float32)
        cells[rows[wanted], places[wanted]] = values[wanted]
        return cells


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
    n_rows, fields, at = np.uint64(len(cells)), np.uint64(4), np.empty(_TILE, np.uint64)
    for root in roots:
        for first in range(np.uint64(0), n_rows, np.uint64(_TILE)):
            start = np.uint64(first)
            width = min(np.uint64(_TILE), n_rows - start)
            for lane in range(width):
                at[lane] = root * fields
            moved = np.uint64(1)
            while moved:
                moved = np.uint64(0)
                for lane in range(width):
                    node = at[lane]
                    past = (
                        cells[start + lane, nodes[node]] > thresholds[node + np.uint64(_THRESHOLD)]
                    )
                    at[lane] = (nodes[node + np.uint64(_LEFT)] + np.uint64(past)) * fields
                    moved |= at[lane] ^ node
            for lane in range(width):
                place = at[lane] + np.uint64(_FIRST_VALUE)
                for entry in range(np.uint64(nodes[place]), np.uint64(nodes[place + fields])):
                    sums[start + lane, outputs[entry]] += values[entry]
