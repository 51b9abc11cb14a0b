"""One forest of extremely randomised trees (Geurts, Ernst and Wehenkel, 2006) for all labels."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.special import expit

from labelchain._base.arrays import row_blocks
from labelchain._base.jit import lean_kernel
from labelchain._base.label_values import UNKNOWN
from labelchain._base.state import damaged, stored_as
from labelchain._base.threads import run_each, single_threaded_blas, stop_flag
from labelchain._base.types import Matrix, Sparse, is_sparse
from labelchain._scorers.logistic.lanes import WIDTH
from labelchain._scorers.task import FoldTask, Trained
from labelchain._scorers.trees.cuts import Growth, Words, abreast
from labelchain._scorers.trees.grower import Cells, Nodes, Plot, grow
from labelchain._scorers.trees.table import Tree, TreeTable

# On words, a tree costs several times more and adds less.
_TREES_A_JOB, _WORD_TREES_A_JOB = 25, 6
# These bound the time that a tree takes to grow, and its size.
_MOST_ROWS, _MOST_LEAVES = 10_000, 2500
# A node tries a cut for this share of the columns, within bounds.
_SHARE_OF_COLUMNS, _FEWEST_CUTS, _MOST_CUTS, _WORD_CUTS = 0.2, 8, 128, 32
# Only to keep an empty side from dividing by 0.
_PENALTY = 1e-3
# The share of a label's base rate in the forest's vote, which would otherwise often be 0.
_SMOOTHING = 0.1


@stored_as("forest_scorer")
@dataclass(frozen=True, eq=False)
class ForestScorer:
    """The trees vote each label's share of positives, then the `partly_known` labels' shares."""

    trees: TreeTable
    rates: np.ndarray
    partly_known: np.ndarray

    def __post_init__(self) -> None:
        n_labels, places = len(self.rates), self.partly_known
        if (
            self.trees.values.shape[1] != n_labels + len(places)
            or (self.trees.values.data < 0).any()
        ):
            raise damaged("trees")
        if places.dtype != np.int64 or not ((places >= 0) & (places < n_labels)).all():
            raise damaged("partly_known")
        if self.rates.ndim != 1 or not ((self.rates > 0) & (self.rates < 1)).all():
            raise damaged("rates")

    def score(self, X: Matrix, rows: slice) -> np.ndarray:
        votes, rates = self.trees.sums(X[rows]) / len(self.trees.roots), self.rates
        positive = votes[:, : len(rates)]
        known = np.ones_like(positive)
        known[:, self.partly_known] = votes[:, len(rates) :]
        negative = np.maximum(known - positive, 0)
        return np.log((positive / rates + _SMOOTHING) / (negative / (1 - rates) + _SMOOTHING))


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
