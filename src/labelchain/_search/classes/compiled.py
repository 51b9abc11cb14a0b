"""The compiled K-way back end, for softmax links that are linear in the earlier classes."""

from functools import partial

import numpy as np

from labelchain._base.label_values import UNKNOWN
from labelchain._base.layout import Layout
from labelchain._base.threads import stop_flag
from labelchain._base.types import Table
from labelchain._search.allowed import RowConditions
from labelchain._search.classes.kernels import fill_best, fill_steps, fill_sure_modes
from labelchain._search.classes.trees import ClassTrees
from labelchain._search.trees import Leaves


class CompiledClassTrees(ClassTrees):
    """`logits` (rows, slots) stand for X, and `coupling` is (slots, slots)."""

    def __init__(
        self, layout: Layout, coupling: np.ndarray, logits: np.ndarray, conditions: RowConditions
    ) -> None:
        super().__init__(layout, partial(_steps, layout, coupling), logits, conditions)
        self._coupling = coupling

    def mode_codes(self, max_nodes: int) -> tuple[np.ndarray, np.ndarray]:
        codes = np.empty((self.n_rows, len(self.layout)), np.int32)
        proved = np.zeros(self.n_rows, bool)
        if not self.conditions.restricted:
            fill_sure_modes(self._X, self._coupling, self.layout.starts, codes, proved)
        if (rows := np.flatnonzero(~proved)).size:
            found, log_proba, _, unexplored = self._best(rows, 1, max_nodes, True)
            codes[rows], proved[rows] = found[:, 0], log_proba[:, 0] >= unexplored
        return codes, proved

    def greedy(self) -> Leaves:
        return self.branch_and_bound(1, max_nodes=0)

    def branch_and_bound(self, k: int, max_nodes: int, prune: bool = True) -> Leaves:
        codes, log_proba, nodes, unexplored = self._best(slice(None), k, max_nodes, prune)
        ranked = np.arange(self.n_rows)[:, None], np.argsort(-log_proba, axis=1, kind="stable")
        return Leaves(self.layout.indicators(codes[ranked]), log_proba[ranked], nodes, unexplored)

    def _best(
        self, rows: np.ndarray | slice, k: int, max_nodes: int, prune: bool
    ) -> tuple[np.ndarray, ...]:
        logits, allowed = self._X[rows], self.branching.open_slots
        allowed = allowed[rows] if len(allowed) else allowed
        found = (
            np.full((len(logits), k, len(self.layout)), UNKNOWN, np.int32),
            np.full((len(logits), k), -np.inf),
            np.empty(len(logits), np.int64),
            np.empty(len(logits)),
        )
        model = logits, self._coupling, self.layout.starts, np.ascontiguousarray(allowed)
        fill_best(*model, max_nodes, prune, *found, stop_flag())
        return found


def class_trees(
    layout: Layout, coupling: np.ndarray, logits: np.ndarray, conditions: RowConditions
) -> ClassTrees:
    """The kernels know only given classes, so the sweep searches among seen sets."""
    if conditions.allowed_sets.seen is None:
        return CompiledClassTrees(layout, coupling, logits, conditions)
    return ClassTrees(layout, partial(_steps, layout, coupling), logits, conditions)


def _steps(
    layout: Layout, coupling: np.ndarray, X: Table, level: int, rows: np.ndarray, codes: np.ndarray
) -> np.ndarray:
    out = np.empty((len(rows), layout.sizes[level]))
    fill_steps(X, coupling, layout.starts, level, rows, codes, out)
    return out
