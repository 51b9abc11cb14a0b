"""Gradient-boosted trees (Friedman, 2001), each of which serves up to 16 labels."""

import math
from dataclasses import dataclass
from itertools import product
from typing import NamedTuple

import numpy as np
from scipy import sparse

from labelchain._base.jit import lean_kernel
from labelchain._base.label_values import UNKNOWN
from labelchain._base.state import stored_as
from labelchain._base.threads import run_each, stop_flag
from labelchain._base.types import Matrix, is_sparse
from labelchain._base.vectors import aligned_zeros
from labelchain._scorers.logistic.lanes import (
    WIDTH,
    broadcast,
    load,
    magnitude,
    sigmoid,
    store,
    total,
)
from labelchain._scorers.task import FoldTask, Trained
from labelchain._scorers.trees.cuts import Growth, Words
from labelchain._scorers.trees.grower import Cells, Nodes, Plot, grow
from labelchain._scorers.trees.table import Tree, TreeTable


class Settings(NamedTuple):
    n_trees: int
    rate: float
    growth: Growth


# A few random cuts smooth the fit on measurements. Wide data gets more of them.
_SMOOTH = Settings(150, 0.15, Growth(8, 0, 32, 4, 1.0))
# Labels that follow rules need the very column and threshold.
_SHARP = Settings(130, 0.1, Growth(32, 8, 24, 2, 0.2))
_WORDS = Settings(50, 0.3, Growth(192, 0, 16, 4, 1.0))
_FINE_WORDS = Settings(150, 0.1, Growth(192, 0, 24, 4, 1.0))
_USUAL_COLUMNS = 256


@stored_as("boosted_scorer")
@dataclass(frozen=True, eq=False)
class BoostedScorer:
    """Each label's lift is the sum of its trees."""

    trees: TreeTable

    def score(self, X: Matrix, rows: slice) -> np.ndarray:
        return self.trees.sums(X[rows])


def boosting_cost(X: Matrix, n_labels: int) -> float:
    cells = 6e-6 * X.nnz if is_sparse(X) else 1e-4 * X.shape[0] * _widening(X)
    return (cells + 1.2e-4 * X.shape[0]) * math.ceil(n_labels / WIDTH)


def train_boosting(X: Matrix, task: FoldTask) -> Trained:
    return _trained(_WORDS if is_sparse(X) else _SMOOTH, X, task)


def train_finely(X: Matrix, task: FoldTask) -> Trained:
    return _trained(_FINE_WORDS if is_sparse(X) else _SHARP, X, task)


def _widening(X: Matrix) -> int:
    return 1 if is_sparse(X) else math.ceil(math.sqrt(X.shape[1] / _USUAL_COLUMNS) - 0.1) or 1


def _trained(settings: Settings, X: Matrix, task: FoldTask) -> Trained:
    growth = settings.growth._replace(n_cuts=settings.growth.n_cuts * _widening(X))
    settings, by_count = (
        settings._replace(growth=growth),
        np.argsort(-task.positives, kind="stable"),
    )
    groups, folds = np.array_split(by_count, math.ceil(task.n_labels / WIDTH)), task.tested_folds
    grown = dict[tuple[int, int], Tree]()

    def boost(job: tuple[int, int]) -> None:
        grown[job] = _boosted(settings, X, task, job[0], groups[job[1]])

    run_each(boost, jobs := list(product(folds, range(len(groups)))), task.n_threads)
    lifts = [
        TreeTable.of([grown[job] for job in jobs if job[0] == number]).sums(X[task.within(number)])
        for number in folds
    ]
    table = TreeTable.of([grown[job] for job in jobs])
    return Trained(BoostedScorer(table), task.joined(lifts) * np.float32(len(folds)))


def _boosted(
    settings: Settings, X: Matrix, task: FoldTask, number: int, labels: np.ndarray
) -> Tree:
    """Return the trees without one fold, with their share of the mean over the folds."""
    rows, rng = task.without(number), np.random.default_rng([task.seed, number, labels[0]])
    Y, own = task.Y[np.ix_(rows, labels)], slice(len(labels))
    truth, weight, logits = (aligned_zeros(len(rows), WIDTH, np.float32) for _ in range(3))
    truth[:, own], weight[:, own] = Y == 1, (Y != UNKNOWN) * task.weight[rows, None]
    logits[:, own] = task.bases[number, labels]
    nodes = Nodes.room_for(settings.n_trees * 2 * settings.growth.most_leaves)
    steps, roots = (
        aligned_zeros(len(nodes.left), WIDTH, np.float32),
        np.zeros(settings.n_trees + 1, int),
    )
    plot = Plot.of((len(rows), X.shape[1]), settings.growth, rng)
    _boost(
        *Cells.of(X[rows]), truth, weight, logits, plot, settings, nodes, steps, roots, stop_flag()
    )
    leaves, lanes = np.nonzero(steps)
    entries = steps[leaves, lanes] / len(task.tested_folds), (leaves, labels[lanes])
    return nodes.trees(roots, sparse.csr_array(entries, (roots.max(), task.n_labels)))


@lean_kernel
def _boost(
    columns: np.ndarray | None,
    words: Words | None,
    truth: np.ndarray,
    weight: np.ndarray,
    logits: np.ndarray,
    plot: Plot,
    settings: Settings,
    nodes: Nodes,
    steps: np.ndarray,
    roots: np.ndarray,
    stop: np.ndarray,
) -> None:
    """Each leaf takes a share of a Newton step."""
    slopes, growth = plot.slopes, settings.growth
    for tree in range(settings.n_trees):
        for row in range(len(logits)):
            proba, slope = sigmoid(load(logits, row))
            residual = (load(truth, row) - proba) * load(weight, row)
            store(slopes, 2 * row, residual)
            store(slopes, 2 * row + 1, slope * load(weight, row))
            plot.pull[row] = total(magnitude(residual))
        roots[tree + 1] = grow(columns, words, plot, growth, nodes, roots[tree])
        for node in range(roots[tree], roots[tree + 1]):
            if nodes.left[node] != node:
                continue
            g, h, rows = broadcast(0), broadcast(0), plot.rows[nodes.first[node] : nodes.stop[node]]
            for row in rows:
                g, h = g + load(slopes, 2 * row), h + load(slopes, 2 * row + 1)
            step = g / (h + growth.penalty) * settings.rate
            store(steps, node, step)
            for row in rows:
                store(logits, row, load(logits, row) + step)
        if stop[0]:
            return
