"""The compiled back end, for links that are linear in the earlier labels."""

import math
from functools import cached_property

import numpy as np

from labelchain._search.constraints import RowConditions
from labelchain._search.kernels import positives, thinning
from labelchain._search.kernels.approximate import fill_beams, fill_best_first, fill_draws
from labelchain._search.kernels.exact import (
    OUT_OF_RANGE,
    SAFE_EXPONENT,
    climb,
    fill_modes,
    fill_ranking,
)
from labelchain._search.kernels.listing import (
    SMALLEST_TOTAL,
    fill_all_scores,
    fill_listed_sums,
    fill_scores,
    fill_shared_scores,
    prefix_shifts,
)
from labelchain._search.kernels.steps import Rules
from labelchain._search.kernels.thinning import fill_tilts
from labelchain._search.sums import Sums, Thinned
from labelchain._search.trees import (
    LabelBranching,
    Leaves,
    ProbabilityTrees,
    best_distinct,
    likeliest,
)
from labelchain._util.parallel import stop_flag

# Room for sets of up to this size; it doubles when a row has a larger one.
_USUAL_SIZES = 16
# Below these, working out factors that rows and sets share costs more than it saves.
_MANY_SETS, _FEW_ROWS = 16, 3


class Coupling:
    """The label-to-label weights, with what the kernels work out from them once."""

    def __init__(self, weights: np.ndarray) -> None:
        self.weights = weights

    @cached_property
    def odds(self) -> tuple[np.ndarray, np.ndarray]:
        """exp(weights), and the largest absolute weight in each row."""
        factors = np.clip(self.weights, -SAFE_EXPONENT, SAFE_EXPONENT)
        return np.exp(factors, out=factors), np.abs(self.weights).max(axis=1)

    @cached_property
    def by_prefix(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        return prefix_shifts(self.weights)

    @cached_property
    def by_positive(self) -> np.ndarray:
        return positives.walk_shifts(self.weights)

    def write_modes(
        self, logits: np.ndarray, columns: np.ndarray, max_nodes: int, out: np.ndarray
    ) -> np.ndarray | None:
        """Search straight into `out` (rows, 1, columns); return the rows not proved, if any."""
        n_rows = len(logits)
        log_proba, unexplored = np.empty((n_rows, 1)), np.empty(n_rows)
        found = out, log_proba, np.empty(n_rows, np.int64), unexplored
        if fill_modes(logits, *self.odds, columns, max_nodes, *found, stop_flag()):
            return np.flatnonzero(log_proba[:, 0] < unexplored)
        return None


class CompiledTrees(ProbabilityTrees):
    """`ProbabilityTrees` in which a node costs nanoseconds, whatever the number of features."""

    def __init__(self, coupling: Coupling, logits: np.ndarray, conditions: RowConditions) -> None:
        self._coupling, self._logits, self.conditions = coupling, logits, conditions
        self.n_rows, self.n_labels = logits.shape
        self.branching = LabelBranching(conditions)

    def take(self, rows: np.ndarray) -> "CompiledTrees":
        return CompiledTrees(self._coupling, self._logits[rows], self.conditions.take(rows))

    def score(self, sets: np.ndarray) -> np.ndarray:
        scores = np.empty((self.n_rows, sets.shape[1]))
        sets = np.ascontiguousarray(sets)
        if len(sets) == 1 and sets.shape[1] > _MANY_SETS and self.n_rows > _FEW_ROWS:
            fill_shared_scores(*self._model, sets[0], scores, stop_flag())
        else:
            fill_scores(*self._model, sets, scores, stop_flag())
        return scores

    def score_all(self) -> np.ndarray:
        scores = np.empty((self.n_rows, 2**self.n_labels))
        fill_all_scores(*self._model, scores)
        return scores

    def steps(self, level: int, rows: np.ndarray, prefixes: np.ndarray) -> np.ndarray:
        shifts = prefixes[:, :level] @ self._coupling.weights[:level, level]
        logits = self._logits[rows, level] + shifts
        return -np.logaddexp(0, logits[:, None] * [1, -1])

    def beam(self, width: int, k: int) -> Leaves:
        leaves = Leaves.none(self.n_rows, k, self.n_labels)
        fill_beams(*self._model, *self._constraints, width, *leaves, stop_flag())
        return leaves

    def branch_and_bound(self, k: int, max_nodes: int, prune: bool = True) -> Leaves:
        if self.conditions.restricted or not prune or k > 2**self.n_labels:
            return self._rank(k, max_nodes, prune)
        leaves = Leaves.none(self.n_rows, k, self.n_labels)
        columns = np.arange(self.n_labels)
        fill_modes(self._logits, *self._coupling.odds, columns, max_nodes, *leaves, stop_flag())
        if k > 1:
            leaves = Leaves(*likeliest(leaves.sets, leaves.log_proba, k), *leaves[2:])
        if (rows := np.flatnonzero(leaves.nodes == OUT_OF_RANGE)).size:
            leaves.put(rows, self.take(rows)._rank(k, max_nodes, prune))
        return leaves

    def best_first(self, epsilon: float, max_nodes: int) -> tuple[Leaves, np.ndarray]:
        leaves, exhausted = Leaves.none(self.n_rows, 1, self.n_labels), np.zeros(self.n_rows, bool)
        floor = math.log(epsilon) if epsilon else -math.inf
        max_nodes = min(max_nodes, 2 ** (self.n_labels + 1))
        fill_best_first(*self._model, floor, max_nodes, *leaves, exhausted, stop_flag())
        return leaves, exhausted

    def draw(self, n_samples: int, seeds: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        sets = np.zeros((self.n_rows, n_samples, self.n_labels), np.int8)
        log_proba = np.zeros(sets.shape[:2])
        fill_draws(*self._model, seeds, sets, log_proba, stop_flag())
        return sets, log_proba

    def climb(self, sets: np.ndarray) -> np.ndarray:
        scores = np.empty(sets.shape[:2])
        climb(*self._model, *self._constraints, sets, scores, stop_flag())
        return scores

    def sum_all(self, by_size: bool) -> Sums:
        sums = Sums.zeros(self.n_rows, self.n_labels + 1 if by_size else 0, self.n_labels)
        allowed = self.conditions.allowed_sets.mask_by_bits, self.conditions.states
        fill_listed_sums(self._logits, *self._coupling.by_prefix, *allowed, *sums)
        faint = np.flatnonzero(sums.log_total < SMALLEST_TOTAL)
        totals = np.maximum(sums.log_total, SMALLEST_TOTAL)
        for part in sums[:3]:
            np.divide(part.T, totals, out=part.T)
        sums = sums._replace(log_total=np.log(totals))
        if len(faint):
            sums = sums.with_rows(faint, ProbabilityTrees.sum_all(self.take(faint), by_size))
        return sums

    def estimate(self, n_samples: int, seed: np.uint64, by_size: bool) -> Sums:
        shifts, done = self._coupling.by_positive, 0
        noise = positives.logistic_noise(int(seed), n_samples)
        walk = shifts, n_samples, seed, noise, positives.WalkRoom.of(shifts, n_samples)
        sums = Sums.zeros(self.n_rows, _USUAL_SIZES if by_size else 0, self.n_labels)
        while True:
            rest = (part[done:] for part in sums[:3])
            done += positives.fill_sums(self._logits[done:], *walk, *rest, stop_flag())
            if done == self.n_rows:
                return sums
            sums.by_size[done] = 0
            sums = sums.with_sizes(min(2 * sums.by_size.shape[1], self.n_labels + 1))

    def thinned(self, log_resolution: np.ndarray, width: int, seeds: np.ndarray) -> Thinned:
        out = Thinned.none(self.n_rows, width, self.n_labels)
        rules, states, tallies = self._constraints
        tilts = np.empty((2, self.n_rows, self.n_labels))
        fill_tilts(*self._model, states, rules.min_labels, rules.max_labels, *tilts)
        walk = log_resolution, seeds, thinning.BeamRoom.of(width, self.n_labels, tallies.shape[1])
        thinning.fill_thinned(*self._model, *self._constraints, *tilts, *walk, *out, stop_flag())
        return out

    def _rank(self, k: int, max_nodes: int, prune: bool) -> Leaves:
        leaves = Leaves.none(self.n_rows, k, self.n_labels)
        fill_ranking(*self._model, *self._constraints, max_nodes, prune, *leaves, stop_flag())
        if k == 1:
            return leaves
        return Leaves(*best_distinct(leaves.sets, leaves.log_proba, k), *leaves[2:])

    @property
    def _model(self) -> tuple[np.ndarray, np.ndarray]:
        return self._logits, self._coupling.weights

    @property
    def _constraints(self) -> tuple[Rules, np.ndarray, np.ndarray]:
        return self.conditions.allowed_sets.rules, self.conditions.states, self.conditions.tallies
