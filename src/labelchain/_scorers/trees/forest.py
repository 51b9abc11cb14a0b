"""One forest of extremely randomised trees (Geurts, Ernst and Wehenkel, 2006) for all labels."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.special import expit

from labelchain._base.label_values import UNKNOWN
from labelchain._base.state import damaged, stored_as
from labelchain._base.threads import run_each, single_threaded_blas, stop_flag
from labelchain._base.types import Matrix, Sparse
from labelchain._scorers.task import FoldTask, Trained
from labelchain._scorers.trees.table import Tree, TreeTable, paired

# On words, a tree costs several times more and adds less.
_TREES_A_JOB, _WORD_TREES_A_JOB = 25, 5
# These bound the time that a tree takes to grow, and its size.
_MOST_COLUMNS, _MOST_ROWS, _MOST_LEAVES, _MOST_OUTPUTS = 2000, 10_000, 2500, 16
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


def train_forest(X: Matrix, task: FoldTask) -> Trained:
    columns = np.arange(X.shape[1])
    if not isinstance(X, np.ndarray):
        counts = np.bincount(X.indices, minlength=X.shape[1])
        columns = np.sort(np.argsort(-counts, kind="stable")[:_MOST_COLUMNS])
    cells = X[:, columns].astype(np.float32)
    partly_known = np.flatnonzero((task.Y == UNKNOWN).any(axis=0)).astype(np.int64)
    votes = sparse.csr_array(np.hstack([task.Y == 1, task.Y[:, partly_known] != UNKNOWN]))
    with single_threaded_blas():
        outputs = _split_targets(task)
    rates, grown = expit(task.bases), dict[int, list[Tree]]()
    lifts = np.empty(task.Y.shape, np.float32)

    def grow(job: int) -> None:
        number, rng = job % task.n_folds, np.random.default_rng([task.seed, job])
        rows = np.sort(rng.permutation(task.without(number))[:_MOST_ROWS])
        grown[job] = _grow(cells[rows], columns, outputs[rows], votes[rows], task.weight[rows], rng)

    # Two jobs a fold keep two cores equally busy.
    run_each(grow, range(2 * task.n_folds), task.n_threads)
    for number in range(task.n_folds):
        rows = task.within(number)
        table = TreeTable.of(grown[number] + grown[number + task.n_folds])
        lifts[rows] = ForestScorer(table, rates[number], partly_known).score(X[rows], slice(None))
    table = TreeTable.of([tree for job in sorted(grown) for tree in grown[job]])
    return Trained(ForestScorer(table, rates.mean(axis=0), partly_known), lifts)


def _split_targets(task: FoldTask) -> np.ndarray:
    """Return the labels less their rates. Many labels are mixed at random into a few outputs."""
    centred = np.where(
        task.Y == UNKNOWN, 0, task.Y - expit(task.bases.mean(axis=0)).astype(np.float32)
    )
    if task.n_labels <= _MOST_OUTPUTS:
        return centred
    mixing = np.random.default_rng(task.seed).normal(size=(task.n_labels, _MOST_OUTPUTS))
    return centred @ mixing.astype(np.float32)


def _grow(
    cells: Matrix,
    columns: np.ndarray,
    outputs: np.ndarray,
    votes: Sparse,
    weight: np.ndarray,
    rng: np.random.Generator,
) -> list[Tree]:
    # Imported here because predicting does not need it.
    from sklearn.tree import ExtraTreeRegressor

    share = 0.2 if not sparse.issparse(cells) and cells.shape[1] > 25 else "sqrt"
    count = _WORD_TREES_A_JOB if sparse.issparse(cells) else _TREES_A_JOB
    cells = np.asfortranarray(cells if isinstance(cells, np.ndarray) else cells.toarray())
    smallest_split, trees = max(2, 2 * len(cells) // _MOST_LEAVES), list[Tree]()
    while len(trees) < count and not (trees and stop_flag()[0]):
        grower = ExtraTreeRegressor(
            max_features=share, min_samples_split=smallest_split, random_state=rng.integers(2**31)
        )
        tree = grower.fit(cells, outputs, weight, check_input=False).tree_
        old, left = paired(np.zeros(1, int), tree.children_left, tree.children_right)
        is_split = tree.children_left[old] >= 0
        feature = columns[tree.feature[old] * is_split] * is_split
        threshold = np.where(is_split, tree.threshold[old], 0)
        leaves = np.argsort(old)[grower.apply(cells, check_input=False)]
        shares = weight / np.bincount(leaves, weight)[leaves]
        members = sparse.csr_array(
            (shares, (leaves, np.arange(len(cells)))), (len(old), len(cells))
        )
        trees.append(Tree(feature, threshold, left, members @ votes))
    return trees
