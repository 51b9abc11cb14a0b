"""Both back ends for multi-class targets: a level is a target, with a child for each class."""

from functools import partial

import numpy as np

from labelchain._labels.layout import Layout
from labelchain._labels.values import UNKNOWN
from labelchain._search.constraints import RowConditions, check_satisfiable
from labelchain._search.kernels.approximate import ROUNDING, uniforms
from labelchain._search.kernels.classes import fill_best, fill_steps, fill_sure_modes
from labelchain._search.kernels.thinning import thin_rows
from labelchain._search.sums import Listing, Sums
from labelchain._search.sweep import StepsOf, Sweep
from labelchain._search.trees import Branching, Frontier, Leaves
from labelchain._util.arrays import Table
from labelchain._util.parallel import stop_flag


class ClassBranching(Branching):
    """Sets are the columns of a `Layout`. The conditions are given classes, and seen sets.

    `open_slots` marks each row's allowed classes. It has no rows if nothing is given.
    """

    def __init__(self, layout: Layout, conditions: RowConditions) -> None:
        self.layout, self.conditions, self.sizes = layout, conditions, layout.sizes.tolist()
        self.open_slots = np.zeros((0, 0), bool)
        if conditions.restricted:
            self.open_slots = layout.allowed(conditions.states)
            has_a_class = np.logical_or.reduceat(self.open_slots, layout.starts[:-1], 1)
            check_satisfiable(has_a_class.all(axis=1))

    def take(self, rows: np.ndarray) -> "ClassBranching":
        return type(self)(self.layout, self.conditions.take(rows))

    def open_sets(self, n_samples: int) -> tuple[np.ndarray, np.ndarray]:
        bits = np.log2(np.add.reduceat(self.open_slots, self.layout.starts[:-1], 1, np.int64))
        return bits.sum(axis=1), bits[:, :-1].sum(axis=1) <= np.log2(n_samples) + 1e-9

    def sets(self, codes: np.ndarray) -> np.ndarray:
        return self.layout.indicators(codes)

    def codes(self, sets: np.ndarray) -> np.ndarray:
        return self.layout.codes(sets)

    def allowed(self, frontier: Frontier, level: int) -> np.ndarray:
        return self.open_slots[frontier.rows, self.layout.slots(level)]

    def roots(self) -> Frontier:
        n_rows = len(self.conditions.states)
        codes = np.full((n_rows, len(self.sizes)), UNKNOWN, np.int32)
        return Frontier(np.arange(n_rows), np.zeros(n_rows), codes, np.empty((n_rows, 0)))


class SeenBranching(ClassBranching):
    """Keeps to the seen sets. A node's tally is the place of its prefix among their prefixes."""

    def __init__(self, layout: Layout, conditions: RowConditions) -> None:
        super().__init__(layout, conditions)
        seen = conditions.allowed_sets.seen
        assert seen is not None
        prefixes = np.zeros(len(seen), np.int64)
        # For each level: the children that exist, and those that each row's given classes leave.
        self._children, self._reachable = [], []
        agreeing = None
        if conditions.states.max() >= 0:
            agreeing = Listing(seen).agreeing(conditions.states)
            check_satisfiable(agreeing.any(axis=1))
        for size, codes in zip(self.sizes, layout.codes(seen).T, strict=True):
            children, prefixes = np.unique(prefixes * size + codes, return_inverse=True)
            self._children.append(children)
            if agreeing is not None:
                order = np.argsort(prefixes)
                firsts = np.searchsorted(prefixes[order], np.arange(len(children)))
                self._reachable.append(np.logical_or.reduceat(agreeing[:, order], firsts, axis=1))

    def allowed(self, frontier: Frontier, level: int) -> np.ndarray:
        size, children = self.sizes[level], self._children[level]
        wanted = frontier.tallies * size + np.arange(size)
        places = np.minimum(np.searchsorted(children, wanted), len(children) - 1)
        exists = children[places] == wanted
        if self._reachable:
            exists &= self._reachable[level][frontier.rows[:, None], places]
        return exists

    def roots(self) -> Frontier:
        roots = super().roots()
        return roots._replace(tallies=np.zeros((len(roots.rows), 1), np.int64))

    def _assign(self, nodes: Frontier, level: int, codes: np.ndarray) -> None:
        super()._assign(nodes, level, codes)
        wanted = nodes.tallies[:, 0] * self.sizes[level] + codes
        nodes.tallies[:, 0] = np.searchsorted(self._children[level], wanted)


class ClassTrees(Sweep):
    """The sweep for the targets of a `Layout`."""

    branching: ClassBranching
    _widest = 2**23

    def __init__(
        self, layout: Layout, steps_of: StepsOf, X: Table, conditions: RowConditions
    ) -> None:
        kind = ClassBranching if conditions.allowed_sets.seen is None else SeenBranching
        super().__init__(steps_of, X, kind(layout, conditions))
        self.layout, self._node_bytes = layout, 8 * (len(layout) + max(self.branching.sizes))

    def _pick(self, steps: np.ndarray, at: np.ndarray, numbers: np.ndarray) -> np.ndarray:
        return (np.exp(steps[:, :-1]).cumsum(axis=1)[at] <= numbers[:, None]).sum(axis=1)

    def mode_codes(self, max_nodes: int) -> tuple[np.ndarray, np.ndarray]:
        """Return each row's best classes found, and whether they are proved best."""
        leaves = self.branch_and_bound(1, max_nodes)
        return self.layout.codes(leaves.sets[:, 0]), leaves.optimal

    def score(self, sets: np.ndarray) -> np.ndarray:
        codes = self.layout.codes(sets)
        # Summed level by level, a set gets the very score that a search gives it.
        scores = self._steps_along(np.maximum(codes, 0)).cumsum(axis=2)[..., -1]
        return np.where((codes < 0).any(axis=2), -np.inf, scores)

    def climb(self, sets: np.ndarray) -> np.ndarray:
        """Flipping one column leaves a target with no class or two, so each set is a peak."""
        return self.score(sets)

    def best_first(self, epsilon: float, max_nodes: int) -> tuple[Leaves, np.ndarray]:
        """A queue would take exactly the nodes that reach both epsilon and the best leaf."""
        floor = np.log(epsilon) - ROUNDING if epsilon else -np.inf
        best = self.branch_and_bound(1, max_nodes).log_proba[:, 0]
        leaves = self._keep_above(np.maximum(floor, best - ROUNDING), 1, max_nodes, best < floor)
        return leaves, leaves.log_proba[:, 0] == -np.inf

    def estimate(self, n_samples: int, seed: np.uint64, by_size: bool) -> Sums:
        """Each level's marginals are summed before its light nodes are thinned."""
        frontier, width = self.branching.roots(), n_samples + 2
        is_listed = np.log(self.layout.sizes[:-1]).sum() <= np.log(width)
        resolution = np.full(self.n_rows, np.inf if is_listed else np.log(n_samples))
        proba, seeds = np.empty((self.n_rows, self.layout.starts[-1])), np.full(self.n_rows, seed)
        for level in range(len(self.layout)):
            scores = self.children(frontier, level)
            firsts = np.searchsorted(frontier.rows, np.arange(self.n_rows))
            mass = np.add.reduceat(np.exp(scores), firsts)
            proba[:, self.layout.slots(level)] = mass / mass.sum(axis=1, keepdims=True)
            if level + 1 < len(self.layout):
                thin_rows(scores, frontier.rows, resolution, width, uniforms(seeds, 1, level))
                chosen = np.flatnonzero(scores > -np.inf)
                frontier = self.branching.descend(frontier, level, chosen, scores)
        sums = Sums.zeros(self.n_rows, 0, self.n_labels)
        return sums._replace(marginals=proba[:, self.layout.column_slots])


class CompiledClassTrees(ClassTrees):
    """The compiled back end. `logits` (rows, slots) stand for X; `coupling` is (slots, slots)."""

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
