"""The scorers that are trees.

The forest is one set of extremely randomised trees (Geurts, Ernst and Wehenkel, 2006) for all
labels. In gradient boosting (Friedman, 2001), each tree serves up to 16 labels.
"""

import math
from itertools import product
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.special import expit

from labelchain._auto.task import FoldTask, Trained
from labelchain._labels.values import UNKNOWN
from labelchain._solvers.grower import (
    Growth,
    Nodes,
    TreeInput,
    TreeWorkspace,
    Words,
    grow,
    round_cuts,
)
from labelchain._solvers.lanes import WIDTH, broadcast, load, magnitude, sigmoid, store, total
from labelchain._solvers.trees import BoostedScorer, ForestScorer, Tree, TreeTable
from labelchain._util.arrays import Matrix, Sparse, is_sparse, row_blocks
from labelchain._util.jit import lean_kernel
from labelchain._util.parallel import run_each, single_threaded_blas, stop_flag
from labelchain._util.simd import aligned_zeros

# Sparse data, such as words, gets fewer trees: each costs several times more, and adds less.
_TREES_A_JOB, _WORD_TREES_A_JOB = 25, 6
# These bound the time that a tree takes to grow, and its size.
_MOST_ROWS, _MOST_LEAVES = 10_000, 2500
# A node tries a cut for this share of the columns, within bounds.
_SHARE_OF_COLUMNS, _FEWEST_CUTS, _MOST_CUTS, _WORD_CUTS = 0.2, 8, 128, 32
# The L2 penalty in a cut's gain. It only keeps a cut with an empty side from dividing by 0.
_PENALTY = 1e-3


class _Boosting(NamedTuple):
    n_trees: int
    rate: float
    growth: Growth


# The usual setting for dense data. Trying few random cuts gives a smooth fit.
_SMOOTH = _Boosting(150, 0.15, Growth(8, 0, 32, 4, 1.0))
# The finer setting tries more cuts, for labels that follow a rule such as "age over 65".
_SHARP = _Boosting(130, 0.1, Growth(32, 8, 24, 2, 0.2))
# The usual and the finer setting for sparse data.
_WORDS = _Boosting(50, 0.3, Growth(192, 0, 16, 4, 1.0))
_FINE_WORDS = _Boosting(150, 0.1, Growth(192, 0, 24, 4, 1.0))
# Past this many columns, the number of cuts grows with their square root.
_USUAL_COLUMNS = 256


def forest_cost(X: Matrix, n_labels: int) -> float:
    a_row = 4e-6 * X.nnz / X.shape[0] if is_sparse(X) else 1e-5 * _n_cuts(X)
    return min(X.shape[0], _MOST_ROWS) * (2.5e-4 + a_row)


def train_forest(X: Matrix, task: FoldTask) -> Trained:
    # A leaf averages the `votes` of its rows. They have a column for each label, marking its
    # positives, and one more for each label with unknown cells, marking where it is known.
    partly_known = np.flatnonzero((task.Y == UNKNOWN).any(axis=0)).astype(np.int64)
    positive = sparse.csr_array(task.Y == 1)
    votes = sparse.hstack([positive, sparse.csr_array(task.Y[:, partly_known] != UNKNOWN)], "csr")
    with single_threaded_blas():
        outputs = _split_targets(task, positive, partly_known)
    n_splits = len(task.splits)
    grown: dict[int, Tree] = {}

    def grow_job(job: int) -> None:
        rng = np.random.default_rng([task.seed, job])
        rows = np.sort(rng.permutation(task.splits[job % n_splits].train)[:_MOST_ROWS])
        grown[job] = _grown(X[rows], outputs[rows], votes[rows], task.weight[rows], rng)

    # Two jobs a split keep two cores equally busy.
    run_each(grow_job, range(2 * n_splits), task.n_threads)
    rates, by_split = expit(task.base_logits), []
    for number, split in enumerate(task.splits):
        table = TreeTable.of([grown[number], grown[number + n_splits]])
        scorer, X_test = ForestScorer(table, rates[number], partly_known), X[split.test]
        blocks = row_blocks(len(split.test), task.n_labels)
        by_split.append(np.vstack([scorer.score(X_test, own).astype(np.float32) for own in blocks]))
    table = TreeTable.of([grown[job] for job in sorted(grown)])
    scorer = ForestScorer(table, rates.mean(axis=0), partly_known)
    return Trained(scorer, task.splits, task.joined(by_split))


def _split_targets(task: FoldTask, positive: Sparse, partly_known: np.ndarray) -> np.ndarray:
    """Return what the trees' cuts try to separate: each label less its rate.

    A tree has only WIDTH outputs, so more labels than that are projected onto them at random.
    """
    mixing = np.eye(task.n_labels, WIDTH)
    if task.n_labels > WIDTH:
        mixing = np.random.default_rng(task.seed).normal(size=mixing.shape)
    expected = expit(task.base_logits.mean(axis=0))[:, None] * mixing
    unknown = sparse.csr_array(task.Y[:, partly_known] == UNKNOWN)
    return positive @ mixing - expected.sum(axis=0) + unknown @ expected[partly_known]


def _n_cuts(X: Matrix) -> int:
    wanted = min(max(_SHARE_OF_COLUMNS * X.shape[1], _FEWEST_CUTS), _MOST_CUTS)
    return _WORD_CUTS if is_sparse(X) else round_cuts(wanted)


def _grown(
    X: Matrix, outputs: np.ndarray, votes: Sparse, weight: np.ndarray, rng: np.random.Generator
) -> Tree:
    n_rows, n_trees = X.shape[0], _WORD_TREES_A_JOB if is_sparse(X) else _TREES_A_JOB
    growth = Growth(_n_cuts(X), 0, 0, max(2, 2 * n_rows // _MOST_LEAVES), _PENALTY)
    work = TreeWorkspace.of(X.shape, growth, rng)
    nodes = Nodes.room_for(n_trees * 2 * n_rows)
    work.derivatives[::2] = outputs * weight[:, None]
    work.derivatives[1::2] = weight[:, None]
    roots, leaves = np.zeros(n_trees + 1, int), np.zeros((n_trees, n_rows), np.int32)
    _grow_trees(*TreeInput.of(X), work, growth, nodes, roots, leaves, stop_flag())
    # A leaf's votes are the weighted mean of those of the rows that end there.
    ends = leaves[: roots.argmax()].ravel()
    rows = np.arange(len(ends)) % n_rows
    shares = weight[rows] / np.bincount(ends, weight[rows])[ends]
    members = sparse.csr_array((shares, (ends, rows)), (roots.max(), n_rows))
    return nodes.trees(roots, members @ votes)


@lean_kernel
def _grow_trees(
    columns: np.ndarray | None,
    words: Words | None,
    work: TreeWorkspace,
    growth: Growth,
    nodes: Nodes,
    roots: np.ndarray,
    leaves: np.ndarray,
    stop: np.ndarray,
) -> None:
    """Grow a tree for each row of `leaves`, and note there where each training row ends."""
    for tree in range(len(leaves)):
        roots[tree + 1] = grow(columns, words, work, growth, nodes, roots[tree])
        for node in range(roots[tree], roots[tree + 1]):
            if nodes.left[node] == node:
                for row in work.rows[nodes.first[node] : nodes.stop[node]]:
                    leaves[tree, row] = node
        if stop[0]:
            return


def boosting_cost(X: Matrix, n_labels: int) -> float:
    cells = 6e-6 * X.nnz if is_sparse(X) else 1e-4 * X.shape[0] * _cut_factor(X)
    return (cells + 1.2e-4 * X.shape[0]) * math.ceil(n_labels / WIDTH)


def train_boosting(X: Matrix, task: FoldTask) -> Trained:
    return _trained(_WORDS if is_sparse(X) else _SMOOTH, X, task)


def train_fine_boosting(X: Matrix, task: FoldTask) -> Trained:
    return _trained(_FINE_WORDS if is_sparse(X) else _SHARP, X, task)


def _cut_factor(X: Matrix) -> int:
    return 1 if is_sparse(X) else math.ceil(math.sqrt(X.shape[1] / _USUAL_COLUMNS) - 0.1) or 1


def _trained(boosting: _Boosting, X: Matrix, task: FoldTask) -> Trained:
    growth = boosting.growth._replace(n_cuts=boosting.growth.n_cuts * _cut_factor(X))
    boosting = boosting._replace(growth=growth)
    groups, n_splits = task.label_groups(), len(task.splits)
    jobs = list(product(range(n_splits), range(len(groups))))
    grown: dict[tuple[int, int], Tree] = {}

    def boost(job: tuple[int, int]) -> None:
        number, group = job
        grown[job] = _boosted(boosting, X, task, number, groups[group])

    run_each(boost, jobs, task.n_threads)
    by_split = []
    for number, split in enumerate(task.splits):
        table = TreeTable.of([grown[number, group] for group in range(len(groups))])
        by_split.append(table.sums(X[split.test]))
    scorer = BoostedScorer(TreeTable.of([grown[job] for job in jobs]))
    return Trained(scorer, task.splits, task.joined(by_split) * np.float32(n_splits))


def _boosted(
    boosting: _Boosting, X: Matrix, task: FoldTask, number: int, labels: np.ndarray
) -> Tree:
    """Return one split's trees, scaled so that the sum over the splits is their mean."""
    rows = task.splits[number].train
    rng = np.random.default_rng([task.seed, number, labels[0]])
    Y, used = task.Y[np.ix_(rows, labels)], slice(len(labels))
    truth, weight, logits = (aligned_zeros(len(rows), WIDTH, np.float32) for _ in range(3))
    truth[:, used] = Y == 1
    weight[:, used] = (Y != UNKNOWN) * task.weight[rows, None]
    logits[:, used] = task.base_logits[number, labels]
    nodes = Nodes.room_for(boosting.n_trees * 2 * boosting.growth.most_leaves)
    steps = aligned_zeros(len(nodes.left), WIDTH, np.float32)
    roots = np.zeros(boosting.n_trees + 1, int)
    work = TreeWorkspace.of((len(rows), X.shape[1]), boosting.growth, rng)
    columns, words = TreeInput.of(X[rows])
    _boost(columns, words, truth, weight, logits, work, boosting, nodes, steps, roots, stop_flag())
    leaves, lanes = np.nonzero(steps)
    entries = steps[leaves, lanes] / len(task.splits), (leaves, labels[lanes])
    return nodes.trees(roots, sparse.csr_array(entries, (roots.max(), task.n_labels)))


@lean_kernel
def _boost(
    columns: np.ndarray | None,
    words: Words | None,
    truth: np.ndarray,
    weight: np.ndarray,
    logits: np.ndarray,
    work: TreeWorkspace,
    boosting: _Boosting,
    nodes: Nodes,
    steps: np.ndarray,
    roots: np.ndarray,
    stop: np.ndarray,
) -> None:
    """Grow the trees in turn. A leaf's value is a Newton step on the log loss, times the rate."""
    derivatives, growth = work.derivatives, boosting.growth
    for tree in range(boosting.n_trees):
        for row in range(len(logits)):
            proba, slope = sigmoid(load(logits, row))
            residual = (load(truth, row) - proba) * load(weight, row)
            store(derivatives, 2 * row, residual)
            store(derivatives, 2 * row + 1, slope * load(weight, row))
            work.draw_weight[row] = total(magnitude(residual))
        roots[tree + 1] = grow(columns, words, work, growth, nodes, roots[tree])
        for node in range(roots[tree], roots[tree + 1]):
            if nodes.left[node] != node:
                continue
            rows = work.rows[nodes.first[node] : nodes.stop[node]]
            g = h = broadcast(0)
            for row in rows:
                g, h = g + load(derivatives, 2 * row), h + load(derivatives, 2 * row + 1)
            step = g / (h + growth.penalty) * boosting.rate
            store(steps, node, step)
            for row in rows:
                store(logits, row, load(logits, row) + step)
        if stop[0]:
            return
