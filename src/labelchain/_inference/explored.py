"""The part of one row's probability tree that a search has to look at."""

import heapq
from dataclasses import dataclass
from typing import Any

import numpy as np

from labelchain._inference.batch import Batch
from labelchain._inference.joint import Joint
from labelchain._search.frontier import Frontier
from labelchain._search.strategies import Effort
from labelchain._search.trees import ProbabilityTrees

Prefix = tuple[int, ...]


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
    batch: Batch, ranked: np.ndarray, greedy: np.ndarray, max_tips: int
) -> ExploredTree:
    """Trace whole sets of one chain's one row, then add the likeliest branches off their paths.

    A branch ends where it falls below the best set, since nothing under it can win.
    """
    member, growth = batch.mixture.members[0], _Growth(_first_trees(batch))
    *paths, greedy_path = (tuple(member.to_chain(labels).tolist()) for labels in [*ranked, greedy])
    for path in [*paths, greedy_path]:
        growth.add(path)
    best = growth.log_proba[paths[0]]
    for _ in range(max_tips - len({*paths, greedy_path})):
        if (prefix := growth.likeliest_sibling()) is not None:
            growth.add(growth.descend(prefix, best))
    hidden = {path for negated, path in growth.siblings if -negated > best} - set(growth.log_proba)
    names = [batch.mixture.label_names[column] for column in member.order]
    return ExploredTree(names, growth.log_proba, paths, greedy_path, len(hidden))


def explored_classes(
    batch: Batch,
    classes: dict[str, list[str]],
    ranked: np.ndarray,
    greedy: np.ndarray,
    max_tips: int,
) -> ExploredTree:
    """Do as `explored_tree` for targets, whose `classes` are in chain order."""
    member, trees = batch.mixture.members[0], _first_trees(batch)
    codes = trees.layout.codes(member.to_chain(np.vstack([ranked, greedy])))
    *paths, greedy_path = map(tuple, codes.tolist())
    log_proba: dict[Prefix, float] = {(): 0.0}
    waiting: list[tuple[float, Prefix]] = []

    def expand(prefix: Prefix) -> np.ndarray:
        scores = log_proba[prefix] + trees.steps_after(prefix)
        for code in np.argsort(-scores, kind="stable")[:max_tips].tolist():
            if scores[code] > -np.inf:
                heapq.heappush(waiting, (-scores[code], (*prefix, code)))
        return scores

    for path in [*paths, greedy_path]:
        for level, code in enumerate(path):
            log_proba[path[: level + 1]] = float(expand(path[:level])[code])
    best = log_proba[paths[0]]
    for _ in range(min(max_tips, 8) - len({*paths, greedy_path})):
        while waiting and waiting[0][1] in log_proba:
            heapq.heappop(waiting)
        if waiting:
            negated, prefix = heapq.heappop(waiting)
            log_proba[prefix] = -negated
            while len(prefix) < len(classes) and log_proba[prefix] > best:
                scores = expand(prefix)
                prefix += (int(scores.argmax()),)
                log_proba[prefix] = float(scores.max())
    hidden = {path for negated, path in waiting if -negated > best} - set(log_proba)
    names, by_level = list(classes), list(classes.values())
    return ExploredTree(names, log_proba, paths, greedy_path, len(hidden), by_level)


def _first_trees(batch: Batch) -> Any:
    found = []

    def keep(joint: Joint, rows: slice) -> None:
        found.append(joint.trees[0])

    batch.run(Effort(1, 1), keep)
    return found[0]


class _Growth:
    def __init__(self, trees: ProbabilityTrees) -> None:
        self.trees = trees
        self.log_proba: dict[Prefix, float] = {(): 0.0}
        self.siblings: list[tuple[float, Prefix]] = []

    def add(self, path: Prefix) -> None:
        for level, scores in enumerate(self._children_along(path)[: len(path)]):
            prefix, other = path[: level + 1], 1 - path[level]
            if prefix not in self.log_proba and scores[other] > -np.inf:
                heapq.heappush(self.siblings, (-scores[other], (*path[:level], other)))
            self.log_proba[prefix] = float(scores[path[level]])

    def likeliest_sibling(self) -> Prefix | None:
        while self.siblings:
            prefix = heapq.heappop(self.siblings)[1]
            if prefix not in self.log_proba:
                return prefix
        return None

    def descend(self, prefix: Prefix, floor: float) -> Prefix:
        """Follow likelier children until the probability falls to `floor`."""
        scores = self._children_along(prefix)
        while len(prefix) < self.trees.n_labels and scores[len(prefix) - 1, prefix[-1]] > floor:
            if scores[len(prefix)].max() == -np.inf:
                break
            prefix += (int(scores[len(prefix)].argmax()),)
            if prefix[-1]:
                scores = self._children_along(prefix)
        return prefix

    def _children_along(self, prefix: Prefix) -> np.ndarray:
        """Score both children at each level of `prefix` followed by zeros; -inf if not allowed."""
        path: Any = np.zeros(self.trees.n_labels, np.int8)
        path[: len(prefix)] = prefix
        scores, conditions = self.trees.steps_along(path), self.trees.conditions
        frontier = Frontier.roots(conditions)
        for level, value in enumerate(path.tolist()):
            scores[level] = np.where(frontier.allowed(conditions, level)[0], scores[level], -np.inf)
            scores[level] += frontier.scores[0]
            frontier = frontier.descend(conditions, level, np.array([value]), scores[level])
        return scores
