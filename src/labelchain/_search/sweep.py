"""The level-by-level search: all rows go down their trees together.

That makes one `predict_proba` call a level, not one a node. Written in plain NumPy, this is also
the readable statement of each method. `Sweep` walks nodes with any number of children.
"""

import copy
from abc import abstractmethod
from collections.abc import Callable
from typing import Self

import numpy as np

from labelchain._search.constraints import RowConditions
from labelchain._search.kernels.approximate import ROUNDING, uniforms
from labelchain._search.kernels.thinning import NO_FAMILY, thin_rows
from labelchain._search.sums import Sums, Thinned
from labelchain._search.trees import (
    Branching,
    Frontier,
    LabelBranching,
    Leaves,
    ProbabilityTrees,
    best_distinct,
)
from labelchain._util.arrays import Table, take_rows

_MAX_FRONTIER_BYTES = 2**26
_FLIPS_TRIED = 16
_FLIP_ROUNDS = 16

# Takes X, then the arguments of `ProbabilityTrees.steps`.
StepsOf = Callable[[Table, int, np.ndarray, np.ndarray], np.ndarray]


class Sweep(ProbabilityTrees):
    """`ProbabilityTrees` that ask `steps_of` about every node."""

    # A frontier past _MAX_FRONTIER_BYTES is split by rows. One row cannot be split, so it gives up
    # at `_widest` nodes a level, however large its budget.
    _node_bytes: int
    _widest: int

    def __init__(self, steps_of: StepsOf, X: Table, branching: Branching) -> None:
        self._steps_of, self._X, self.branching = steps_of, X, branching
        self.conditions = branching.conditions
        self.n_rows, self.n_labels = self.conditions.states.shape

    @abstractmethod
    def _pick(self, steps: np.ndarray, at: np.ndarray, numbers: np.ndarray) -> np.ndarray:
        """Turn each sample's uniform number into the code of a child of the node that it is at."""

    def take(self, rows: np.ndarray) -> Self:
        taken = copy.copy(self)
        taken._X, taken.branching = take_rows(self._X, rows), self.branching.take(rows)
        taken.conditions, taken.n_rows = taken.branching.conditions, len(rows)
        return taken

    def steps(self, level: int, rows: np.ndarray, prefixes: np.ndarray) -> np.ndarray:
        return self._steps_of(self._X, level, rows, prefixes)

    def greedy(self) -> Leaves:
        return self.beam(1, 1)

    def beam(self, width: int, k: int) -> Leaves:
        leaves, frontier = self._begin(k)
        for level, size in enumerate(self.branching.sizes):
            scores, rows = self.children(frontier, level).ravel(), frontier.rows.repeat(size)
            order, place = _rank_in_rows(rows, scores)
            dropped, kept = order[place == width], order[place < width]
            np.maximum.at(leaves.unexplored, rows[dropped], scores[dropped])
            frontier = self.branching.descend(frontier, level, kept[scores[kept] > -np.inf], scores)
            leaves.nodes[:] += self._count(frontier.rows)
        return self._with_best(leaves, frontier)

    def branch_and_bound(self, k: int, max_nodes: int, prune: bool = True) -> Leaves:
        """A beam gives a bound; a second pass keeps every prefix above it."""
        if not prune:
            return self._keep_above(np.full(self.n_rows, -np.inf), k, max_nodes)
        leaves = self.beam(k, k)
        rows = np.flatnonzero(~leaves.optimal)
        if len(rows):
            first = leaves.take(rows)
            second = self.take(rows)._keep_above(first.log_proba[:, -1], k, max_nodes)
            sets = np.concatenate([first.sets, second.sets], axis=1)
            best = best_distinct(sets, np.hstack([first.log_proba, second.log_proba]), k)
            unexplored = np.maximum(second.unexplored, best[1][:, -1])
            leaves.put(rows, Leaves(*best, first.nodes + second.nodes, unexplored))
        return leaves

    def draw(
        self, n_samples: int, seeds: np.ndarray, chances: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Samples that share a prefix sit at one node, which is evaluated once.

        `chances` (rows * samples, levels) receives the probability of code 1 along each walk.
        """
        frontier, at = self.branching.roots(), np.arange(self.n_rows).repeat(n_samples)
        for level, size in enumerate(self.branching.sizes):
            steps = self.steps(level, frontier.rows, frontier.states)
            if chances is not None:
                chances[:, level] = np.exp(steps[:, 1])[at]
            codes = self._pick(steps, at, uniforms(seeds, n_samples, level).ravel())
            chosen, at = np.unique(size * at + codes, return_inverse=True)
            scores = frontier.scores[:, None] + steps
            frontier = self.branching.descend(frontier, level, chosen, scores)
        ends = at.reshape(self.n_rows, n_samples)
        return self.branching.sets(frontier.states)[ends], frontier.scores[ends]

    def thinned(self, log_resolution: np.ndarray, width: int, seeds: np.ndarray) -> Thinned:
        out, frontier = Thinned.none(self.n_rows, width, self.n_labels), self.branching.roots()
        families, n_families = np.full(self.n_rows, NO_FAMILY), 0
        for level, size in enumerate(self.branching.sizes):
            scores, numbers = self.children(frontier, level), uniforms(seeds, 1, level)
            chances, cuts = thin_rows(scores, frontier.rows, log_resolution, width, numbers)
            np.maximum(out.log_cut, cuts, out=out.log_cut)
            chosen = np.flatnonzero(scores > -np.inf)
            frontier = self.branching.descend(frontier, level, chosen, scores)
            families = families[chosen // size]
            founders = np.flatnonzero((families == NO_FAMILY) & (chances[chosen] < 1))
            families[founders] = n_families + np.arange(len(founders))
            n_families += len(founders)
        places = frontier.rows, _places_in_rows(frontier.rows)
        out.sets[places] = self.branching.sets(frontier.states)
        out.log_weight[places], out.families[places] = frontier.scores, families
        return out

    def _steps_along(self, paths: np.ndarray) -> np.ndarray:
        """Score each step of paths (rows or 1, paths, levels). Shared prefixes cost once."""
        shape = (self.n_rows, *paths.shape[1:])
        flat = np.broadcast_to(paths, shape).reshape(-1, shape[2])
        steps, prefix = np.empty(flat.shape), np.arange(self.n_rows).repeat(shape[1])
        for level, size in enumerate(self.branching.sizes):
            _, first, at = np.unique(prefix, return_index=True, return_inverse=True)
            steps[:, level] = self.steps(level, first // shape[1], flat[first])[at, flat[:, level]]
            prefix = size * at + flat[:, level]
        return steps.reshape(shape)

    def _keep_above(
        self,
        bounds: np.ndarray,
        k: int,
        max_nodes: int,
        finishes: np.ndarray | None = None,
        visited: list[tuple[np.ndarray, np.ndarray]] | None = None,
    ) -> Leaves:
        """Return the k best leaves under the prefixes that are above their row's bound.

        In a row that `finishes`, a node with no child above the bound keeps its best one.
        `visited` collects the rows and scores of the nodes. A row that runs out has no leaf.
        """
        leaves, roots = self._begin(k)
        waiting = [(0, roots)]
        while waiting:
            level, frontier = waiting.pop()
            rows = frontier.rows
            if level == len(self.branching.sizes):
                self._with_best(leaves, frontier)
            elif len(rows) * self._node_bytes > _MAX_FRONTIER_BYTES and np.ptp(rows):
                early = rows <= (rows[0] + rows[-1]) // 2
                waiting += [(level, frontier.take(early)), (level, frontier.take(~early))]
            elif len(rows):
                scores = self.children(frontier, level)
                kept = scores > bounds[rows, None]
                if finishes is not None:
                    kept[np.arange(len(kept)), scores.argmax(axis=1)] |= finishes[rows]
                wanted = self._count(rows[np.nonzero(kept)[0]])
                over = (leaves.nodes + wanted > max_nodes) | (wanted > self._widest)
                kept[over[rows]] = False
                dropped = np.where(kept, -np.inf, scores).ravel()
                np.maximum.at(leaves.unexplored, rows.repeat(scores.shape[1]), dropped)
                leaves.nodes[:] += wanted * ~over
                frontier = self.branching.descend(frontier, level, np.flatnonzero(kept), scores)
                waiting.append((level + 1, frontier))
                if visited is not None:
                    visited.append((frontier.rows, frontier.scores))
        return leaves

    def _begin(self, k: int) -> tuple[Leaves, Frontier]:
        leaves = Leaves.none(self.n_rows, k, self.n_labels)
        leaves.nodes[:], leaves.unexplored[:] = 1, -np.inf
        return leaves, self.branching.roots()

    def _count(self, rows: np.ndarray) -> np.ndarray:
        return np.bincount(rows, minlength=self.n_rows)

    def _with_best(self, leaves: Leaves, frontier: Frontier) -> Leaves:
        """Write the best leaves of a finished frontier into their rows' places."""
        k = leaves.sets.shape[1]
        order, place = _rank_in_rows(frontier.rows, frontier.scores)
        kept, next_best = frontier.take(order[place < k]), frontier.take(order[place == k])
        leaves.sets[kept.rows, place[place < k]] = self.branching.sets(kept.states)
        leaves.log_proba[kept.rows, place[place < k]] = kept.scores
        np.maximum.at(leaves.unexplored, next_best.rows, next_best.scores)
        return leaves


class SweptTrees(Sweep):
    """The sweep for labels, which can be flipped, and whose sets have sizes."""

    def __init__(self, steps_of: StepsOf, X: Table, conditions: RowConditions) -> None:
        super().__init__(steps_of, X, LabelBranching(conditions))
        self._node_bytes = self.n_labels + 64
        self._widest = 4 * _MAX_FRONTIER_BYTES // self._node_bytes

    def _pick(self, steps: np.ndarray, at: np.ndarray, numbers: np.ndarray) -> np.ndarray:
        """A low number means 1, as in the kernel, so that both back ends draw alike."""
        return numbers < np.exp(steps[:, 1])[at]

    def score(self, sets: np.ndarray) -> np.ndarray:
        return self._steps_along(sets).sum(axis=2)

    def best_first(self, epsilon: float, max_nodes: int) -> tuple[Leaves, np.ndarray]:
        """A queue would take exactly the nodes that reach both epsilon and the best leaf.

        Greedy's leaf stands in for the best one. The nodes between the two are not counted.
        """
        floor = np.log(epsilon) - ROUNDING if epsilon else -np.inf
        bounds = np.maximum(floor, self.greedy().log_proba[:, 0] - ROUNDING)
        most = min(max_nodes, 2 ** (self.n_labels + 1), int(self.n_labels / max(epsilon, 1e-9)))
        step = max(1, 8 * _MAX_FRONTIER_BYTES // (most * self._node_bytes))
        leaves = Leaves.none(self.n_rows, 1, self.n_labels)
        for rows in np.split(np.arange(self.n_rows), range(step, self.n_rows, step)):
            trees, visited = self.take(rows), list[tuple[np.ndarray, np.ndarray]]()
            part = trees._keep_above(bounds[rows], 1, max_nodes, bounds[rows] <= floor, visited)
            owners, scores = map(np.concatenate, zip(*visited, strict=True))
            best = part.log_proba[owners, 0]
            part.nodes[:] -= trees._count(owners[(best >= floor) & (scores < best)])
            leaves.put(rows, part)
        return leaves, leaves.log_proba[:, 0] == -np.inf

    def estimate(self, n_samples: int, seed: np.uint64, by_size: bool) -> Sums:
        """A marginal is the mean of the label's chances, which vary less than its draws do."""
        shape, log_share = (self.n_rows, n_samples), -np.log(n_samples)
        chances = np.empty((self.n_rows * n_samples, self.n_labels))
        sets, _ = self.draw(n_samples, np.full(self.n_rows, seed), chances)
        families, log_cut = np.indices(shape)[1], np.full(self.n_rows, log_share)
        sums = Thinned(sets, np.full(shape, log_share), families, log_cut).sums(by_size)
        shares = np.full(shape, 1 / n_samples)
        return sums._replace(marginals=np.einsum("ns,nsm->nm", shares, chances.reshape(sets.shape)))

    def climb(self, sets: np.ndarray) -> np.ndarray:
        """Each round tries flipping the least certain labels: trying all costs m² nodes."""
        n_tried = min(_FLIPS_TRIED, self.n_labels)
        steps = self._steps_along(np.maximum(sets, 0))
        steps[sets[..., 0] < 0] = -np.inf
        climbing = np.argwhere(sets[..., 0] >= 0)
        step = max(1, _MAX_FRONTIER_BYTES // (16 * n_tried * self.n_labels))
        for start in range(0, len(climbing), step):
            rows, places = climbing[start : start + step].T
            for _ in range(_FLIP_ROUNDS):
                trees, each = self.take(rows), np.arange(len(rows))
                doubtful = np.argsort(steps[rows, places], axis=1, kind="stable")[:, :n_tried]
                trials = sets[rows, places][:, None].repeat(n_tried, axis=1)
                trials[each[:, None], np.arange(n_tried), doubtful] ^= 1
                trial_steps = trees._steps_along(trials)
                scores = np.where(trees.conditions.admits(trials), trial_steps.sum(axis=2), -np.inf)
                better = scores.max(axis=1) > steps[rows, places].sum(axis=1) + ROUNDING
                winners = each[better], scores.argmax(axis=1)[better]
                rows, places = rows[better], places[better]
                sets[rows, places], steps[rows, places] = trials[winners], trial_steps[winners]
                if not len(rows):
                    break
        return steps.sum(axis=2)


def _rank_in_rows(rows: np.ndarray, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Sort by row and falling score, stably; also return each sorted entry's place in its row."""
    order = np.lexsort((-scores, rows))
    return order, _places_in_rows(rows[order])


def _places_in_rows(rows: np.ndarray) -> np.ndarray:
    return np.arange(len(rows)) - np.searchsorted(rows, rows)
