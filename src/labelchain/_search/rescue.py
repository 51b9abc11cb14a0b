"""What a row gets when its search ends without a proof, or without any answer."""

import numpy as np

from labelchain._search.space import Unsatisfiable
from labelchain._search.trees import NO_SET, Leaves, Trees, best_distinct

BEAM_WIDTH = 10


def improve(trees: Trees, leaves: Leaves, unfinished: np.ndarray) -> None:
    """Give the `unfinished` rows the best of their own leaves, a beam, and single-label flips."""
    rows = np.flatnonzero(unfinished)
    if not len(rows):
        return
    trees, found, k = trees.take(rows), leaves.take(rows), leaves.sets.shape[1]
    greedy, beam = trees.greedy(), trees.beam(max(BEAM_WIDTH, k), k)
    # Climbing from the fewest labels often reaches a peak that no walk down the tree comes near.
    fewest = (trees.space.states == 1).astype(np.int8)[:, None]
    fewest[~trees.space.admits(fewest)] = NO_SET
    peaks = np.concatenate([found.sets[:, :1], beam.sets[:, :1], fewest], axis=1)
    peak_scores = trees.climb(peaks)
    best = best_distinct(
        np.concatenate([found.sets, greedy.sets, beam.sets, peaks], axis=1),
        np.hstack([found.log_proba, greedy.log_proba, beam.log_proba, peak_scores]),
        k,
    )
    nodes = found.nodes + greedy.nodes + beam.nodes
    leaves.put(rows, Leaves(*best, nodes, np.maximum(found.unexplored, best[1][:, -1])))


def escape_dead_ends(trees: Trees, leaves: Leaves, max_nodes: int) -> None:
    """Find an allowed set for each row that has none, or raise if there is none to find."""
    rows = np.flatnonzero(leaves.log_proba[:, 0] == -np.inf)
    if not len(rows):
        return
    trees = trees.take(rows)
    found = trees.branch_and_bound(leaves.sets.shape[1], max_nodes)
    found.nodes[:] += leaves.nodes[rows]
    for lost in np.flatnonzero(found.log_proba[:, 0] == -np.inf):
        member = trees.space.region.any_member(trees.space.states[lost])
        if member is None:
            raise Unsatisfiable(int(rows[lost]))
        found.sets[lost, 0] = member
        found.log_proba[lost, 0] = trees.take(np.array([lost])).score(member[None, None])[0, 0]
    leaves.put(rows, found)
