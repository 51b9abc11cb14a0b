"""The most probable sets of a mixture, found among the best sets of its members.

A set that no member lists is no likelier, under each member, than the last set that it does list.
The mean of those bounds is what a candidate must beat to be proved. This is the threshold
algorithm of Fagin, Lotem and Naor (2003).
"""

import numpy as np

from labelchain._base.limits import MAX_ROW_CELLS
from labelchain._base.threads import stop_flag
from labelchain._inference.joint import Joint, log_mean
from labelchain._search.allowed import Unsatisfiable
from labelchain._search.strategies import Exact, Exhaustive, SearchRequest, Strategy
from labelchain._search.sums import Listing
from labelchain._search.trees import Leaves, best_distinct

# How many times k sets each member lists, round by round.
_DEPTHS = (2, 8, 32)
# Scoring a listed set costs about a tenth as much a label as searching costs a node.
_LISTED_LABELS_A_NODE = 10
_MAX_CELLS = 2**24
_ROUNDING = 1e-12


def search(joint: Joint, strategy: Strategy, request: SearchRequest) -> Leaves:
    """Return each row's best `request.k` sets found, in column order."""
    if len(joint.trees) == 1:
        leaves = strategy._search(joint.trees[0], request)
        return Leaves(joint.constrained.members[0].to_columns(leaves.sets), *leaves[1:])
    if not isinstance(strategy, Exact | Exhaustive):
        return _pool(joint, strategy, request, request.k)[0]

    listing = joint.constrained.listing
    if isinstance(strategy, Exhaustive):
        if listing is None:
            return _best_of_all(joint, request.k)
    elif listing is not None:
        budget = strategy.max_nodes or request.costs.default_nodes
        listing = listing if listing.sets.size <= budget * _LISTED_LABELS_A_NODE else None
    leaves, may_deepen = _pool(joint, strategy, request, _DEPTHS[0] * request.k)
    for depth in _DEPTHS[1:]:
        n_sets = len(joint.trees) * depth * request.k
        if n_sets >= (MAX_ROW_CELLS // request.n_labels if listing is None else len(listing.sets)):
            break
        for rows in _in_steps(~leaves.optimal & may_deepen, n_sets * request.n_labels):
            deeper, may_deepen[rows] = _pool(joint.take(rows), strategy, request, depth * request.k)
            _merge(leaves, rows, deeper)
    if listing is not None:
        for rows in _in_steps(~leaves.optimal, 8 * len(joint.trees) * len(listing.sets)):
            _merge(leaves, rows, _best_listed(joint.take(rows), listing, request.k))
    return leaves


def _pool(
    joint: Joint, strategy: Strategy, request: SearchRequest, depth: int
) -> tuple[Leaves, np.ndarray]:
    """Rank the members' `depth` best sets; also tell where every member proved its list."""
    found = [strategy._search(trees, request._replace(k=depth)) for trees in joint.trees]
    pairs = zip(joint.constrained.members, found, strict=True)
    sets = np.concatenate([member.to_columns(part.sets) for member, part in pairs], axis=1)
    scores = np.where(sets[..., 0] < 0, -np.inf, joint.score(np.maximum(sets, 0)))
    bound = log_mean([part.unexplored for part in found]) - _ROUNDING
    nodes = np.sum([part.nodes for part in found], axis=0)
    proved = np.all([part.optimal for part in found], axis=0)
    return Leaves(*best_distinct(sets, scores, request.k), nodes, bound), proved


def _best_listed(joint: Joint, listing: Listing, k: int) -> Leaves:
    scores = joint.score_listing(listing)
    places = np.argsort(-scores, axis=1, kind="stable")[:, :k]
    nodes = np.full(joint.n_rows, len(joint.trees) * listing.sets.size)
    best = np.take_along_axis(scores, places, axis=1)
    return Leaves(listing.sets[places], best, nodes, np.full(joint.n_rows, -np.inf))


def _best_of_all(joint: Joint, k: int) -> Leaves:
    """Score all 2^m sets, a row at a time, in a table with one axis a label."""
    allowed_sets = joint.constrained.allowed_sets
    n_labels = allowed_sets.n_labels
    states = allowed_sets.conditions(joint.n_rows, joint.given).states
    leaves, allowed = Leaves.none(joint.n_rows, k, n_labels), allowed_sets.mask
    leaves.nodes[:], leaves.unexplored[:] = len(joint.trees) * (2 ** (n_labels + 1) - 1), -np.inf
    for row in range(joint.n_rows):
        if stop_flag()[0]:
            break
        table = np.full((2,) * n_labels, -np.inf)
        for member, trees in zip(joint.constrained.members, joint.trees, strict=True):
            own = trees.take(np.array([row])).score_all().reshape(table.shape)
            np.logaddexp(table, own.transpose(member.position), out=table)
        for label in np.flatnonzero(states[row] >= 0):
            table.swapaxes(0, label)[1 - states[row, label]] = -np.inf
        scores = np.where(allowed, table.ravel() - np.log(len(joint.trees)), -np.inf)
        kth_best = np.partition(scores, -min(k, len(scores)))[-min(k, len(scores))]
        places = np.flatnonzero((scores >= kth_best) & (scores > -np.inf))
        places = places[np.argsort(-scores[places], kind="stable")[:k]]
        if not len(places):
            raise Unsatisfiable(row)
        leaves.sets[row, : len(places)] = places[:, None] >> np.arange(n_labels)[::-1] & 1
        leaves.log_proba[row, : len(places)] = scores[places]
    return leaves


def _merge(leaves: Leaves, rows: np.ndarray, more: Leaves) -> None:
    before = leaves.take(rows)
    sets = np.concatenate([before.sets, more.sets], axis=1)
    best = best_distinct(sets, np.hstack([before.log_proba, more.log_proba]), before.sets.shape[1])
    bound = np.minimum(before.unexplored, more.unexplored)
    leaves.put(rows, Leaves(*best, before.nodes + more.nodes, bound))


def _in_steps(wanted: np.ndarray, cells_a_row: int) -> list[np.ndarray]:
    rows, step = np.flatnonzero(wanted), max(1, _MAX_CELLS // cells_a_row)
    return [rows[start : start + step] for start in range(0, len(rows), step)]
