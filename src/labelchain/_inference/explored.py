"""The part of one row's probability tree that a search has to look at."""

import heapq
from dataclasses import dataclass
from functools import cache

import numpy as np

from labelchain._inference.batch import Batch
from labelchain._inference.joint import Joint
from labelchain._search.frontier import Frontier
from labelchain._search.strategies import Effort
from labelchain._search.trees import ProbabilityTrees

Prefix = tuple[int, ...]
# The names of classes take more room in the picture than 0 and 1 do.
_MOST_CLASS_TIPS = 8


@dataclass(frozen=True)
class ExploredTree:
    """Nodes by prefix, with their log-probabilities. Level j decides the label `names[j]`."""

    names: list[str]
    log_proba: dict[Prefix, float]
    ranked: list[Prefix]
    greedy: Prefix
    n_hidden_branches: int
    # For multi-class targets, the names of each level's classes.
    classes: list[list[str]] | None = None


def explored_tree(
    batch: Batch,
    ranked: np.ndarray,
    greedy: np.ndarray,
    max_tips: int,
    classes: dict[str, list[str]] | None = None,
) -> ExploredTree:
    """Trace whole sets of one chain's one row, then add the likeliest branches off their paths.

    A branch ends where it falls below the best set, since nothing under it can win. For
    multi-class targets, `classes` names each target's classes, in chain order.
    """
    member, trees = batch.mixture.members[0], _first_trees(batch)
    codes = trees.branching.codes(member.to_chain(np.vstack([ranked, greedy])))
    *paths, greedy_path = map(tuple, codes.tolist())
    nodes: dict[Prefix, Frontier] = {(): trees.branching.roots()}
    waiting: list[tuple[float, Prefix]] = []

    @cache
    def expand(prefix: Prefix) -> np.ndarray:
        scores = trees.children(nodes[prefix], len(prefix))[0]
        for code in np.argsort(-scores, kind="stable")[:max_tips].tolist():
            if scores[code] > -np.inf:
                heapq.heappush(waiting, (-scores[code], (*prefix, code)))
        return scores

    def add(prefix: Prefix) -> float:
        if prefix not in nodes:
            above, code = prefix[:-1], np.array(prefix[-1:])
            nodes[prefix] = trees.branching.descend(nodes[above], len(above), code, expand(above))
        return nodes[prefix].scores[0]

    for path in [*paths, greedy_path]:
        for level in range(len(path)):
            add(path[: level + 1])
    best, n_tips = add(paths[0]), min(max_tips, _MOST_CLASS_TIPS) if classes else max_tips
    for _ in range(n_tips - len({*paths, greedy_path})):
        while waiting and waiting[0][1] in nodes:
            heapq.heappop(waiting)
        if waiting:
            tip = heapq.heappop(waiting)[1]
            while add(tip) > best and len(tip) < len(greedy_path) and expand(tip).max() > -np.inf:
                tip += (int(expand(tip).argmax()),)
    hidden = sum(bool(-negated > best) and prefix not in nodes for negated, prefix in waiting)
    log_proba = {prefix: float(node.scores[0]) for prefix, node in nodes.items()}
    names = list(classes or (batch.mixture.label_names[column] for column in member.order))
    by_level = list(classes.values()) if classes else None
    return ExploredTree(names, log_proba, paths, greedy_path, hidden, by_level)


def _first_trees(batch: Batch) -> ProbabilityTrees:
    found = []

    def keep(joint: Joint, rows: slice) -> None:
        found.append(joint.trees[0])

    batch.run(Effort(1, 1), keep)
    return found[0]
