"""What a row gets when its search ends without a proof, or without any answer."""

import numpy as np

from labelchain._search.allowed import Unsatisfiable
from labelchain._search.trees import NO_SET, Leaves, ProbabilityTrees, best_distinct

BEAM_WIDTH = 10


def improve(trees: ProbabilityTrees, leaves: Leaves, unfinished: np.ndarray) -> None:
    """Give the `unfinished` rows the best of their own leaves, a beam, and single-label flips."""
    rows = np.flatnonzero(unfinished)
    if not len(rows):
        return
    trees, found, k = trees.take(rows), leaves.take(rows), leaves.sets.shape[1]
    greedy, beam = trees.greedy(), trees.beam(max(BEAM_WIDTH, k), k)
    # Climbing from the fewest labels often reaches a peak that no walk down the tree comes near.
    fewest = (trees.conditions.states == 1).astype(np.int8)[:, None]
    fewest[~trees.conditions.admits(fewest)] = NO_SET
    peaks = np.concatenate([found.sets[:, :1], beam.sets[:, :1], fewest], axis=1)
    peak_scores = trees.climb(peaks)
    best = best_distinct(
        np.concatenate([found.sets, greedy.sets, beam.sets, peaks], axis=1),
        np.hstack([found.log_proba, greedy.log_proba, beam.log_proba, peak_scores]),
        k,
    )
    nodes = found.nodes + greedy.nodes + beam.nodes
    leaves.put(rows, Leaves(*best, nodes, np.maximum(found.unexplored, best[1][:, -1])))


def escape_dead_ends(trees: ProbabilityTrees, leaves: Leaves) -> None:
    """Find an allowed set for each row that has none, or raise if there is none to find."""
    rows = np.flatnonzero(leaves.log_proba[:, 0] == -np.inf)
    for row in rows:
        tree = trees.take(np.array([row]))
        state = tree.conditions.states[0]
        first, fewest = np.zeros(1, int), (state == 1).astype(np.int8)[None]
        off, on = np.vstack([tree.steps(level, first, fewest) for level in range(len(state))]).T
        member = tree.conditions.allowed_sets.any_member(state, gains=on - off)
        if member is None:
            raise Unsatisfiable(int(row))
        leaves.sets[row, 0] = member
        leaves.log_proba[row, 0] = tree.score(member[None, None])[0, 0]
