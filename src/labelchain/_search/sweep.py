"""The back end for any other links: all rows go down their trees together, a level at a time.

That makes one `predict_proba` call a level, not one a node. Written in plain NumPy, this is also
the readable statement of each method.
"""

from typing import Any, Protocol

import numpy as np

from labelchain._base.arrays import take_rows
from labelchain._search.allowed import RowConditions
from labelchain._search.frontier import Frontier, rank_in_rows
from labelchain._search.kernels.best_first import ROUNDING
from labelchain._search.kernels.sampling import uniforms
from labelchain._search.kernels.thinning import NO_FAMILY, thin
from labelchain._search.sets import all_sets
from labelchain._search.sums import Thinned
from labelchain._search.trees import Draws, Leaves, LevelledTrees

_MAX_FRONTIER_BYTES = 2**26
_FLIPS_TRIED = 16
_FLIP_ROUNDS = 16


class NodeOracle(Protocol):
    """Links that can only be asked node by node."""

    def log_proba(self, X: Any, level: int, rows: np.ndarray, prefixes: np.ndarray) -> np.ndarray:
        """Return log P(label = 0) and log P(label = 1) after each prefix, shape (len(rows), 2)."""


class SweptTrees(LevelledTrees):
    """`ProbabilityTrees` that ask a classifier for every node."""

    def __init__(self, links: NodeOracle, X: Any, conditions: RowConditions) -> None:
        self._links, self._X, self.conditions = links, X, conditions
        self.n_rows, self.n_labels = conditions.states.shape

    def take(self, rows: np.ndarray) -> "SweptTrees":
        return SweptTrees(self._links, take_rows(self._X, rows), self.conditions.take(rows))

    def score(self, sets: np.ndarray) -> np.ndarray:
        return self._steps(sets).sum(axis=2)

    def score_all(self) -> np.ndarray:
        return self.score(all_sets(self.n_labels)[None])

    def steps_along(self, path: np.ndarray) -> np.ndarray:
        first, levels = np.zeros(1, int), range(self.n_labels)
        return np.vstack([self._links.log_proba(self._X, j, first, path[None]) for j in levels])

    def beam(self, width: int, k: int) -> Leaves:
        leaves, frontier = self._begin(k)
        for level in range(self.n_labels):
            scores = self._child_scores(frontier, level)
            rows = frontier.rows.repeat(2)
            order, place = rank_in_rows(rows, scores.ravel())
            dropped, kept = order[place == width], order[place < width]
            np.maximum.at(leaves.unexplored, rows[dropped], scores.ravel()[dropped])
            kept = kept[scores.ravel()[kept] > -np.inf]
            frontier = frontier.descend(self.conditions, level, kept, scores)
            leaves.nodes[:] += self._count(frontier.rows)
        return _with_best(leaves, frontier)

    def best_first(self, epsilon: float, max_nodes: int) -> tuple[Leaves, np.ndarray]:
        """A queue would take exactly the nodes that reach both epsilon and the best leaf."""
        floor = np.log(epsilon) - ROUNDING if epsilon else -np.inf
        bounds = np.maximum(floor, self.greedy().log_proba[:, 0] - ROUNDING)
        most = min(max_nodes, 2 ** (self.n_labels + 1), int(self.n_labels / max(epsilon, 1e-9)))
        step = max(1, 8 * _MAX_FRONTIER_BYTES // self._bytes(most))
        leaves, exhausted = Leaves.none(self.n_rows, 1, self.n_labels), np.zeros(self.n_rows, bool)
        for start in range(0, self.n_rows, step):
            rows = np.arange(start, min(start + step, self.n_rows))
            part, exhausted[rows] = self.take(rows)._epsilon_pass(bounds[rows], floor, max_nodes)
            leaves.put(rows, part)
        return leaves, exhausted

    def draw(self, n_samples: int, seeds: np.ndarray) -> Draws:
        """Samples that share a prefix sit at one node, which is evaluated once."""
        frontier = Frontier.roots(self.conditions)
        at = np.arange(self.n_rows).repeat(n_samples)
        log_weight, chances = np.zeros(len(at)), np.empty((len(at), self.n_labels))
        for level in range(self.n_labels):
            steps = self._links.log_proba(self._X, level, frontier.rows, frontier.states)
            allowed = frontier.allowed(self.conditions, level)
            free = allowed[:, 0] & allowed[:, 1]
            chance = np.where(free, np.exp(steps[:, 1]), allowed[:, 1])[at]
            values = (uniforms(seeds, n_samples, level).ravel() < chance).astype(int)
            chances[:, level] = values if self.conditions.restricted else chance
            log_weight += np.where(free[:, None], 0, np.where(allowed, steps, -np.inf))[at, values]
            chosen, at = np.unique(2 * at + values, return_inverse=True)
            frontier = frontier.descend(
                self.conditions, level, chosen, frontier.scores[:, None] + steps
            )
        shape = (self.n_rows, n_samples)
        log_weight = log_weight.reshape(shape)
        alive = log_weight > -np.inf
        weight = np.exp(log_weight - log_weight.max(axis=1, keepdims=True, initial=-1e300))
        weight /= np.maximum(weight.sum(axis=1, keepdims=True), 1)
        return Draws(
            frontier.states[at].reshape(*shape, -1) * alive[..., None],
            np.where(alive, frontier.scores[at].reshape(shape), -np.inf),
            log_weight,
            np.einsum("ns,nsm->nm", weight, chances.reshape(*shape, -1)),
        )

    def thinned(self, log_resolution: np.ndarray, width: int, seeds: np.ndarray) -> Thinned:
        out, frontier = Thinned.none(self.n_rows, width, self.n_labels), self._begin(1)[1]
        families, n_families = np.full(self.n_rows, NO_FAMILY), 0
        for level in range(self.n_labels):
            if not len(frontier.rows):
                return out
            scores = np.ascontiguousarray(self._child_scores(frontier, level)).ravel()
            chances, numbers = np.empty(len(scores)), uniforms(seeds, 1, level)[:, 0]
            ends = 2 * self._count(frontier.rows).cumsum()
            for row, own in enumerate(map(slice, [0, *ends], ends)):
                cut = thin(scores[own], log_resolution[row], width, numbers[row], chances[own])
                out.log_cut[row] = max(out.log_cut[row], cut)
            chosen = np.flatnonzero(scores > -np.inf)
            frontier = frontier.descend(self.conditions, level, chosen, scores)
            families = families[chosen >> 1]
            founders = np.flatnonzero((families == NO_FAMILY) & (chances[chosen] < 1))
            families[founders] = n_families + np.arange(len(founders))
            n_families += len(founders)
        rows = frontier.rows
        places = rows, np.arange(len(rows)) - np.searchsorted(rows, rows)
        out.sets[places], out.log_weight[places] = frontier.states, frontier.scores
        out.families[places] = families
        return out

    def climb(self, sets: np.ndarray) -> np.ndarray:
        """Each round tries flipping the least certain labels: trying all costs m² nodes."""
        n_tried = min(_FLIPS_TRIED, self.n_labels)
        steps = self._steps(np.maximum(sets, 0))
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
                trial_steps = trees._steps(trials)
                scores = np.where(trees.conditions.admits(trials), trial_steps.sum(axis=2), -np.inf)
                better = scores.max(axis=1) > steps[rows, places].sum(axis=1) + ROUNDING
                winners = each[better], scores.argmax(axis=1)[better]
                rows, places = rows[better], places[better]
                sets[rows, places], steps[rows, places] = trials[winners], trial_steps[winners]
                if not len(rows):
                    break
        return steps.sum(axis=2)

    def _steps(self, sets: np.ndarray) -> np.ndarray:
        """Return each label's log-probability given the earlier ones; shared prefixes cost once."""
        shape = (self.n_rows, *sets.shape[1:])
        flat = np.broadcast_to(sets, shape).reshape(-1, self.n_labels)
        steps, prefix = np.empty(flat.shape), np.arange(self.n_rows).repeat(shape[1])
        for level in range(self.n_labels):
            _, first, at = np.unique(prefix, return_index=True, return_inverse=True)
            both = self._links.log_proba(self._X, level, first // shape[1], flat[first, :level])
            steps[:, level], prefix = both[at, flat[:, level]], 2 * at + flat[:, level]
        return steps.reshape(shape)

    def _keep_above(self, bounds: np.ndarray, k: int, max_nodes: int) -> Leaves:
        leaves, roots = self._begin(k)
        waiting = [(0, roots)]
        while waiting:
            level, frontier = waiting.pop()
            if level == self.n_labels:
                _with_best(leaves, frontier)
            elif self._bytes(len(frontier.rows)) > _MAX_FRONTIER_BYTES and np.ptp(frontier.rows):
                early = frontier.rows <= (frontier.rows[0] + frontier.rows[-1]) // 2
                waiting += [(level, frontier.take(early)), (level, frontier.take(~early))]
            elif len(frontier.rows):
                scores = self._child_scores(frontier, level)
                above = scores > bounds[frontier.rows, None]
                wanted = self._count(frontier.rows[np.nonzero(above)[0]])
                over = (leaves.nodes + wanted > max_nodes) | self._too_wide(wanted)
                lost = over[frontier.rows]
                np.maximum.at(leaves.unexplored, frontier.rows[lost], scores[lost].max(axis=1))
                leaves.nodes[:] += wanted * ~over
                chosen = np.flatnonzero(above & ~lost[:, None])
                waiting.append(
                    (level + 1, frontier.descend(self.conditions, level, chosen, scores))
                )
        return leaves

    def _epsilon_pass(
        self, bounds: np.ndarray, floor: float, max_nodes: int
    ) -> tuple[Leaves, np.ndarray]:
        leaves, frontier = self._begin(1)
        exhausted, finishing = np.zeros(self.n_rows, bool), np.zeros(self.n_rows, bool)
        visited = []
        for level in range(self.n_labels):
            scores = self._child_scores(frontier, level)
            keep = scores >= bounds[frontier.rows, None]
            # A node with no child at epsilon is set aside, and from there on walked greedily.
            finishing |= ~keep.any(axis=1) & (bounds[frontier.rows] <= floor)
            keep[finishing] = np.eye(2, dtype=bool)[scores[finishing].argmax(axis=1)]
            dropped = np.where(keep, -np.inf, scores).max(axis=1)
            np.maximum.at(leaves.unexplored, frontier.rows, dropped)
            wanted = self._count(frontier.rows[np.nonzero(keep)[0]])
            exhausted |= (leaves.nodes + wanted > max_nodes) | self._too_wide(wanted)
            leaves.nodes[:] += wanted * ~exhausted
            chosen = np.flatnonzero(keep & ~exhausted[frontier.rows, None])
            frontier = frontier.descend(self.conditions, level, chosen, scores)
            finishing = finishing[chosen >> 1]
            visited.append((frontier.rows, frontier.scores))
        best = _with_best(leaves, frontier).log_proba[:, 0]
        rows, scores = map(np.concatenate, zip(*visited, strict=True))
        never_taken = (best[rows] >= floor) & (scores < best[rows]) & ~exhausted[rows]
        leaves.nodes[:] -= self._count(rows[never_taken])
        leaves.unexplored[exhausted] = 0
        return leaves, exhausted

    def _begin(self, k: int) -> tuple[Leaves, Frontier]:
        leaves = Leaves.none(self.n_rows, k, self.n_labels)
        leaves.nodes[:], leaves.unexplored[:] = 1, -np.inf
        return leaves, Frontier.roots(self.conditions)

    def _child_scores(self, frontier: Frontier, level: int) -> np.ndarray:
        steps = self._links.log_proba(self._X, level, frontier.rows, frontier.states)
        allowed = frontier.allowed(self.conditions, level)
        return np.where(allowed, frontier.scores[:, None] + steps, -np.inf)

    def _count(self, rows: np.ndarray) -> np.ndarray:
        return np.bincount(rows, minlength=self.n_rows)

    def _bytes(self, n_nodes: Any) -> Any:
        return n_nodes * (self.n_labels + 64)

    def _too_wide(self, n_nodes: np.ndarray) -> np.ndarray:
        """However large its budget, one row's level must fit in memory."""
        return self._bytes(n_nodes) > 4 * _MAX_FRONTIER_BYTES


def _with_best(leaves: Leaves, frontier: Frontier) -> Leaves:
    """Write the best leaves of a finished frontier into their rows' places."""
    k = leaves.sets.shape[1]
    order, place = rank_in_rows(frontier.rows, frontier.scores)
    kept, next_best = frontier.take(order[place < k]), frontier.take(order[place == k])
    leaves.sets[kept.rows, place[place < k]] = kept.states
    leaves.log_proba[kept.rows, place[place < k]] = kept.scores
    np.maximum.at(leaves.unexplored, next_best.rows, next_best.scores)
    return leaves
