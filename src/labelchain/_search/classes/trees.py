"""Every method on K-way trees: all rows go down together, a target at a time."""

from abc import abstractmethod
from typing import NamedTuple, Self

import numpy as np

from labelchain._base.label_values import UNKNOWN
from labelchain._base.layout import Layout
from labelchain._search.allowed import RowConditions, Unsatisfiable
from labelchain._search.classes.kernels import thin_rows
from labelchain._search.frontier import rank_in_rows
from labelchain._search.kernels.best_first import ROUNDING
from labelchain._search.kernels.sampling import uniforms
from labelchain._search.kernels.thinning import NO_FAMILY
from labelchain._search.sums import Sums, Thinned
from labelchain._search.trees import Draws, Leaves, LevelledTrees

_FRONTIER_CELLS = 2**23


class Nodes(NamedTuple):
    """Prefixes of classes, with their rows, which rise, and their log-probabilities."""

    rows: np.ndarray
    codes: np.ndarray
    scores: np.ndarray

    def take(self, chosen: np.ndarray) -> "Nodes":
        return Nodes(*(part[chosen] for part in self))

    def descend(self, level: int, chosen: np.ndarray, scores: np.ndarray) -> "Nodes":
        """Step to the children that are `chosen` from the flattened `scores`."""
        parents, classes = np.divmod(chosen, scores.shape[1])
        codes = self.codes[parents]
        codes[:, level] = classes
        return Nodes(self.rows[parents], codes, scores.ravel()[chosen])


class ClassTrees(LevelledTrees):
    """`ProbabilityTrees` whose sets are the columns of a `Layout`. They take no constraints."""

    def __init__(self, layout: Layout, conditions: RowConditions) -> None:
        self.layout, self.conditions = layout, conditions
        self.n_rows, self.n_labels = conditions.states.shape
        self._allowed = layout.allowed(conditions.states) if conditions.restricted else None
        if self._allowed is not None:
            possible = np.logical_or.reduceat(self._allowed, layout.starts[:-1], 1).all(axis=1)
            if not possible.all():
                raise Unsatisfiable(int(possible.argmin()))

    @abstractmethod
    def take(self, rows: np.ndarray) -> Self: ...

    @abstractmethod
    def steps(self, level: int, rows: np.ndarray, codes: np.ndarray) -> np.ndarray:
        """Return the log-probability of each class after each prefix, (len(rows), classes)."""

    @property
    def n_levels(self) -> int:
        return len(self.layout)

    def steps_after(self, prefix: tuple[int, ...]) -> np.ndarray:
        """For the first row, return the steps to a node's children; -inf where not allowed."""
        node = self._begin(1)[1].take(np.arange(1))
        node.codes[0, : len(prefix)] = prefix
        return self._children(node, len(prefix))[0]

    def mode_codes(self, max_nodes: int) -> tuple[np.ndarray, np.ndarray]:
        """Return each row's best classes found, and whether they are proved best."""
        leaves = self.branch_and_bound(1, max_nodes)
        return self.layout.codes(leaves.sets[:, 0]), leaves.optimal

    def score(self, sets: np.ndarray) -> np.ndarray:
        shape = (self.n_rows, sets.shape[1], self.n_levels)
        codes = np.broadcast_to(self.layout.codes(sets), shape).reshape(-1, self.n_levels)
        scores = np.where((codes < 0).any(axis=1), -np.inf, 0)
        codes, prefix = np.maximum(codes, 0), np.arange(self.n_rows).repeat(shape[1])
        for level, size in enumerate(self.layout.sizes):
            _, first, at = np.unique(prefix, return_index=True, return_inverse=True)
            scores += self.steps(level, first // shape[1], codes[first])[at, codes[:, level]]
            prefix = size * at + codes[:, level]
        return scores.reshape(shape[:2])

    def score_all(self) -> np.ndarray:
        raise NotImplementedError("Sets of classes are never enumerated by their bits.")

    def steps_along(self, path: np.ndarray) -> np.ndarray:
        raise NotImplementedError("A K-way node has no pair of steps.")

    def climb(self, sets: np.ndarray) -> np.ndarray:
        """Flipping one column never gives another set of classes."""
        return self.score(sets)

    def beam(self, width: int, k: int) -> Leaves:
        leaves, nodes = self._begin(k)
        for level, size in enumerate(self.layout.sizes):
            scores, rows = self._children(nodes, level), nodes.rows.repeat(size)
            order, place = rank_in_rows(rows, flat := scores.ravel())
            dropped, kept = order[place == width], order[place < width]
            np.maximum.at(leaves.unexplored, rows[dropped], flat[dropped])
            nodes = nodes.descend(level, kept[flat[kept] > -np.inf], scores)
            leaves.nodes[:] += self._count(nodes.rows)
        return self._with_best(leaves, nodes)

    def best_first(self, epsilon: float, max_nodes: int) -> tuple[Leaves, np.ndarray]:
        """A queue would take just the nodes that reach both epsilon and the best leaf."""
        floor = np.log(epsilon) - ROUNDING if epsilon else -np.inf
        best = self.branch_and_bound(1, max_nodes).log_proba[:, 0]
        bounds = np.maximum(floor, best - ROUNDING)
        leaves = self._keep_above(bounds, 1, max_nodes, finishes=best < floor)
        exhausted = leaves.log_proba[:, 0] == -np.inf
        leaves.unexplored[exhausted] = 0
        return leaves, exhausted

    def draw(self, n_samples: int, seeds: np.ndarray) -> Draws:
        """Samples that share a prefix sit at one node. Draws take no given classes."""
        nodes, at = self._begin(1)[1], np.arange(self.n_rows).repeat(n_samples)
        for level, size in enumerate(self.layout.sizes):
            steps = self.steps(level, nodes.rows, nodes.codes)
            numbers = uniforms(seeds, n_samples, level).reshape(-1, 1)
            classes = (np.exp(steps[:, :-1]).cumsum(axis=1)[at] <= numbers).sum(axis=1)
            chosen, at = np.unique(size * at + classes, return_inverse=True)
            nodes = nodes.descend(level, chosen, nodes.scores[:, None] + steps)
        shape = (self.n_rows, n_samples)
        sets = self.layout.indicators(nodes.codes)[at].reshape(*shape, -1)
        return Draws(sets, nodes.scores[at].reshape(shape), np.zeros(shape), sets.mean(axis=1))

    def estimate(self, n_samples: int, seed: np.uint64, by_size: bool) -> Sums:
        """Each level's marginals are summed before its light nodes are thinned."""
        nodes, width = self._begin(1)[1], n_samples + 2
        is_listed = np.log(self.layout.sizes[:-1]).sum() <= np.log(width)
        resolution = np.full(self.n_rows, np.inf if is_listed else np.log(n_samples))
        proba, seeds = np.empty((self.n_rows, self.layout.starts[-1])), np.full(self.n_rows, seed)
        for level in range(self.n_levels):
            scores = self._children(nodes, level)
            firsts = np.searchsorted(nodes.rows, np.arange(self.n_rows))
            mass = np.add.reduceat(np.exp(scores), firsts)
            proba[:, self.layout.slots(level)] = mass / mass.sum(axis=1, keepdims=True)
            if level + 1 < self.n_levels:
                self._thin(nodes, scores, resolution, width, uniforms(seeds, 1, level))
                nodes = nodes.descend(level, np.flatnonzero(scores > -np.inf), scores)
        sums = Sums.zeros(self.n_rows, 0, self.n_labels)
        return sums._replace(marginals=proba[:, self.layout.column_slots])

    def thinned(self, log_resolution: np.ndarray, width: int, seeds: np.ndarray) -> Thinned:
        out, nodes = Thinned.none(self.n_rows, width, self.n_labels), self._begin(1)[1]
        families, n_families = np.full(self.n_rows, NO_FAMILY), 0
        for level, size in enumerate(self.layout.sizes):
            scores, numbers = self._children(nodes, level), uniforms(seeds, 1, level)
            chances, cuts = self._thin(nodes, scores, log_resolution, width, numbers)
            np.maximum(out.log_cut, cuts, out=out.log_cut)
            chosen = np.flatnonzero(scores > -np.inf)
            nodes, families = nodes.descend(level, chosen, scores), families[chosen // size]
            founders = np.flatnonzero((families == NO_FAMILY) & (chances[chosen] < 1))
            families[founders] = n_families + np.arange(len(founders))
            n_families += len(founders)
        places = nodes.rows, np.arange(len(nodes.rows)) - np.searchsorted(nodes.rows, nodes.rows)
        out.sets[places], out.log_weight[places] = self.layout.indicators(nodes.codes), nodes.scores
        out.families[places] = families
        return out

    def _thin(
        self,
        nodes: Nodes,
        scores: np.ndarray,
        resolution: np.ndarray,
        width: int,
        numbers: np.ndarray,
    ) -> tuple[np.ndarray, np.ndarray]:
        ends = np.append(0, scores.shape[1] * self._count(nodes.rows).cumsum())
        chances, cuts = np.empty(scores.size), np.empty(self.n_rows)
        thin_rows(scores.reshape(-1), ends, resolution, width, numbers.ravel(), chances, cuts)
        return chances, cuts

    def _keep_above(
        self, bounds: np.ndarray, k: int, max_nodes: int, finishes: np.ndarray | None = None
    ) -> Leaves:
        """In a row that `finishes`, a node with no child above the bound keeps its best one."""
        leaves, roots = self._begin(k)
        waiting, node_cells = [(0, roots)], self.n_levels + int(self.layout.sizes.max())
        while waiting:
            level, nodes = waiting.pop()
            if level == self.n_levels:
                self._with_best(leaves, nodes)
            elif len(nodes.rows) * node_cells > _FRONTIER_CELLS and np.ptp(nodes.rows):
                early = nodes.rows <= (nodes.rows[0] + nodes.rows[-1]) // 2
                waiting += [(level, nodes.take(early)), (level, nodes.take(~early))]
            elif len(nodes.rows):
                scores = self._children(nodes, level)
                kept = scores > bounds[nodes.rows, None]
                if finishes is not None:
                    kept[np.arange(len(kept)), scores.argmax(axis=1)] |= finishes[nodes.rows]
                wanted = self._count(nodes.rows[np.nonzero(kept)[0]])
                over = (leaves.nodes + wanted > max_nodes) | (wanted > _FRONTIER_CELLS)
                kept[over[nodes.rows]] = False
                dropped = np.where(kept, -np.inf, scores).max(axis=1)
                np.maximum.at(leaves.unexplored, nodes.rows, dropped)
                leaves.nodes[:] += wanted * ~over
                waiting.append((level + 1, nodes.descend(level, np.flatnonzero(kept), scores)))
        return leaves

    def _begin(self, k: int) -> tuple[Leaves, Nodes]:
        leaves = Leaves.none(self.n_rows, k, self.n_labels)
        leaves.nodes[:], leaves.unexplored[:] = 1, -np.inf
        codes = np.full((self.n_rows, self.n_levels), UNKNOWN, np.int32)
        return leaves, Nodes(np.arange(self.n_rows), codes, np.zeros(self.n_rows))

    def _children(self, nodes: Nodes, level: int) -> np.ndarray:
        scores = np.add(
            nodes.scores[:, None], self.steps(level, nodes.rows, nodes.codes), order="C"
        )
        if self._allowed is not None:
            scores[~self._allowed[nodes.rows, self.layout.slots(level)]] = -np.inf
        return scores

    def _count(self, rows: np.ndarray) -> np.ndarray:
        return np.bincount(rows, minlength=self.n_rows)

    def _with_best(self, leaves: Leaves, nodes: Nodes) -> Leaves:
        k = leaves.sets.shape[1]
        order, place = rank_in_rows(nodes.rows, nodes.scores)
        kept, next_best = nodes.take(order[place < k]), nodes.take(order[place == k])
        leaves.sets[kept.rows, place[place < k]] = self.layout.indicators(kept.codes)
        leaves.log_proba[kept.rows, place[place < k]] = kept.scores
        np.maximum.at(leaves.unexplored, next_best.rows, next_best.scores)
        return leaves
