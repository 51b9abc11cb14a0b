"""The scorers that are trees: a forest, and gradient boosting."""

import math
from itertools import product
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.special import expit

from labelchain._auto.task import FoldTask, Trained
from labelchain._labels.values import UNKNOWN
from labelchain._solvers.grower import Cells, Growth, Nodes, Plot, Words, abreast, grow
from labelchain._solvers.lanes import WIDTH, broadcast, load, magnitude, sigmoid, store, total
from labelchain._solvers.trees import BoostedScorer, ForestScorer, Tree, TreeTable
from labelchain._util.arrays import Matrix, Sparse, is_sparse, row_blocks
from labelchain._util.jit import lean_kernel
from labelchain._util.parallel import run_each, single_threaded_blas, stop_flag
from labelchain._util.simd import aligned_zeros

# One forest of extremely randomised trees (Geurts, Ernst and Wehenkel, 2006) for all labels.

# On words, a tree costs several times more and adds less.
_TREES_A_JOB, _WORD_TREES_A_JOB = 25, 6
# These bound the time that a tree takes to grow, and its size.
_MOST_ROWS, _MOST_LEAVES = 10_000, 2500
# A node tries a cut for this share of the columns, within bounds.
_SHARE_OF_COLUMNS, _FEWEST_CUTS, _MOST_CUTS, _WORD_CUTS = 0.2, 8, 128, 32
# Only to keep an empty side from dividing by 0.
_PENALTY = 1e-3


def forest_cost(X: Matrix, n_labels: int) -> float:
    a_row = 4e-6 * X.nnz / X.shape[0] if is_sparse(X) else 1e-5 * _n_cuts(X)
    return min(X.shape[0], _MOST_ROWS) * (2.5e-4 + a_row)


def train_forest(X: Matrix, task: FoldTask) -> Trained:
    partly_known = np.flatnonzero((task.Y == UNKNOWN).any(axis=0)).astype(np.int64)
    votes = [sparse.csr_array(own) for own in (task.Y == 1, task.Y[:, partly_known] != UNKNOWN)]
    votes = sparse.hstack(votes, "csr")
    with single_threaded_blas():
        outputs = _split_targets(task, votes[:, : task.n_labels], partly_known)
    n_folds, grown = len(task.tested_folds), dict[int, Tree]()

    def plant(job: int) -> None:
        number, rng = job % n_folds, np.random.default_rng([task.seed, job])
        rows = np.sort(rng.permutation(task.without(number))[:_MOST_ROWS])
        grown[job] = _grown(X[rows], outputs[rows], votes[rows], task.weight[rows], rng)

    # Two jobs a fold keep two cores equally busy.
    run_each(plant, range(2 * n_folds), task.n_threads)
    rates, lifts = expit(task.bases[:n_folds]), []
    for number, own in enumerate(rates):
        table = TreeTable.of([grown[number], grown[number + n_folds]])
        scorer, held = ForestScorer(table, own, partly_known), X[task.within(number)]
        blocks = row_blocks(held.shape[0], task.n_labels)
        lifts.append(np.vstack([scorer.score(held, rows).astype(np.float32) for rows in blocks]))
    table = TreeTable.of([grown[job] for job in sorted(grown)])
    return Trained(ForestScorer(table, rates.mean(axis=0), partly_known), task.joined(lifts))


def _split_targets(task: FoldTask, positive: Sparse, partly_known: np.ndarray) -> np.ndarray:
    """Return the labels less their rates. Many labels are mixed at random into a few outputs."""
    mixing = np.eye(task.n_labels, WIDTH)
    if task.n_labels > WIDTH:
        mixing = np.random.default_rng(task.seed).normal(size=mixing.shape)
    expected = expit(task.bases.mean(axis=0))[:, None] * mixing
    unknown = sparse.csr_array(task.Y[:, partly_known] == UNKNOWN)
    return positive @ mixing - expected.sum(axis=0) + unknown @ expected[partly_known]


def _n_cuts(X: Matrix) -> int:
    wanted = min(max(_SHARE_OF_COLUMNS * X.shape[1], _FEWEST_CUTS), _MOST_CUTS)
    return _WORD_CUTS if is_sparse(X) else abreast(wanted)


def _grown(
    X: Matrix, outputs: np.ndarray, votes: Sparse, weight: np.ndarray, rng: np.random.Generator
) -> Tree:
    n_rows, n_trees = X.shape[0], _WORD_TREES_A_JOB if is_sparse(X) else _TREES_A_JOB
    growth = Growth(_n_cuts(X), 0, 0, max(2, 2 * n_rows // _MOST_LEAVES), _PENALTY)
    plot, nodes = Plot.of(X.shape, growth, rng), Nodes.room_for(n_trees * 2 * n_rows)
    plot.slopes[::2], plot.slopes[1::2] = outputs * weight[:, None], weight[:, None]
    roots, leaves = np.zeros(n_trees + 1, int), np.zeros((n_trees, n_rows), np.int32)
    _plant(*Cells.of(X), plot, growth, nodes, roots, leaves, stop_flag())
    ends = leaves[: roots.argmax()].ravel()
    rows = np.arange(len(ends)) % n_rows
    shares = weight[rows] / np.bincount(ends, weight[rows])[ends]
    members = sparse.csr_array((shares, (ends, rows)), (roots.max(), n_rows))
    return nodes.trees(roots, members @ votes)


@lean_kernel
def _plant(
    columns: np.ndarray | None,
    words: Words | None,
    plot: Plot,
    growth: Growth,
    nodes: Nodes,
    roots: np.ndarray,
    leaves: np.ndarray,
    stop: np.ndarray,
) -> None:
    """Grow a tree for each row of `leaves`, and note there where each training row ends."""
    for tree in range(len(leaves)):
        roots[tree + 1] = grow(columns, words, plot, growth, nodes, roots[tree])
        for node in range(roots[tree], roots[tree + 1]):
            if nodes.left[node] == node:
                for row in plot.rows[nodes.first[node] : nodes.stop[node]]:
                    leaves[tree, row] = node
        if stop[0]:
            return


# Gradient-boosted trees (Friedman, 2001), each of which serves up to 16 labels.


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
