"""Boosted trees for each label that has rows enough, grown by LightGBM (Ke et al., 2017)."""

import re
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from labelchain._base.label_values import UNKNOWN
from labelchain._base.seeds import SEED_RANGE
from labelchain._base.state import stored_as
from labelchain._base.threads import run_each, stop_flag
from labelchain._base.types import Matrix
from labelchain._scorers.task import FoldTask, Trained, log_loss
from labelchain._scorers.trees.table import Tree, TreeTable

_SETTINGS: dict[str, Any] = {
    "objective": "binary",
    "num_leaves": 12,
    "max_depth": 6,
    "min_data_in_leaf": 5,
    "lambda_l2": 1.0,
    "feature_fraction": 0.3,
    "feature_pre_filter": False,
    # Missing values have been filled in and flagged, so every split is a plain comparison.
    "use_missing": False,
    # Labels run side by side on our threads, so that results do not depend on their number.
    "num_threads": 1,
    "verbose": -1,
}
# Random thresholds smooth the fit on measurements.
_SMOOTH = {"learning_rate": 0.1, "max_bin": 63, "extra_trees": True, "force_col_wise": True}
# Labels that follow rules need the very threshold, and several columns at once.
_SHARP = {"learning_rate": 0.1, "max_bin": 255, "feature_fraction": 0.7, "force_col_wise": True}
_WORDS = {"learning_rate": 0.2, "force_row_wise": True}
# Rounds times the learning rate: a lower rate gets more rounds.
_PATH = 10
# The sharp settings cost more and blend worse, so they must cut the smooth ones' loss to this.
_CLEARLY_LOWER = 0.85
_FEWEST_POSITIVES, _MOST_COLUMNS, _PROBED_LABELS = 10, 5000, 3
# A label costs the cells of X plus _CELLS_A_MODEL. The commonest are boosted, up to the budget.
_BUDGET, _CELLS_A_MODEL, _FEWEST_LABELS = 15_000_000, 150_000, 8


@stored_as("boosted_scorer")
@dataclass(frozen=True, eq=False)
class BoostedScorer:
    """Each label's lift is the sum of its trees."""

    trees: TreeTable

    def score(self, X: Matrix, rows: slice) -> np.ndarray:
        return self.trees.sums(X[rows])


def train_boosting(X: Matrix, task: FoldTask) -> Trained | None:
    columns, n_cells = np.arange(X.shape[1]), X.size
    if not isinstance(X, np.ndarray):
        counts = np.bincount(X.indices, minlength=X.shape[1])
        columns = np.sort(np.argsort(-counts, kind="stable")[:_MOST_COLUMNS])
        n_cells = 2 * counts[columns].sum() + 100 * len(columns)
    affordable = max(_BUDGET // (n_cells + _CELLS_A_MODEL), _FEWEST_LABELS)
    commonest = np.argsort(-task.positives, kind="stable")[:affordable]
    labels = commonest[task.positives[commonest] >= _FEWEST_POSITIVES]
    if not len(labels):
        return None
    cells, grown = X[:, columns].astype(np.float32), dict[int, list[Tree]]()
    cells = sparse.csr_matrix(cells) if sparse.issparse(cells) else cells
    settings = _settings(cells, task, labels)
    halves = [half for half in (labels[::2], labels[1::2]) if len(half)]

    def grow(job: int) -> None:
        number, half = divmod(job, len(halves))
        grown[job] = _grow(settings, cells, columns, task, number, halves[half])

    run_each(grow, range(len(halves) * task.n_folds), task.n_threads)
    lifts = np.zeros(task.Y.shape, np.float32)
    for job, trees in grown.items():
        rows = task.within(job // len(halves))
        lifts[rows] += TreeTable.of(trees).sums(X[rows]) * task.n_folds
    table = TreeTable.of([tree for job in sorted(grown) for tree in grown[job]])
    return Trained(BoostedScorer(table), lifts, np.isin(np.arange(task.n_labels), labels))


def _settings(cells: Matrix, task: FoldTask, labels: np.ndarray) -> dict[str, Any]:
    """Words have their settings. For numbers, try both kinds on one fold of a few labels."""
    if not isinstance(cells, np.ndarray):
        is_full = 2 * np.bincount(cells.indices, minlength=cells.shape[1]) > cells.shape[0]
        return _WORDS | {"max_bin_by_feature": np.where(is_full, 63, 7).tolist()}
    probed, rows = labels[:: -(-len(labels) // _PROBED_LABELS)], task.within(0)
    kinds, losses = (_SMOOTH, _SHARP), np.zeros(2)

    def probe(kind: int) -> None:
        trees = _grow(kinds[kind], cells, np.arange(cells.shape[1]), task, 0, probed)
        logits = TreeTable.of(trees).sums(cells[rows]) * task.n_folds + task.bases[0]
        losses[kind] = log_loss(logits[:, probed], task.Y[rows][:, probed], task.weight[rows])

    run_each(probe, range(2), task.n_threads)
    return _SHARP if losses[1] < _CLEARLY_LOWER * losses[0] else _SMOOTH


def _grow(
    settings: dict[str, Any],
    cells: Matrix,
    columns: np.ndarray,
    task: FoldTask,
    number: int,
    labels: np.ndarray,
) -> list[Tree]:
    # Imported here because loading a model, and predicting, do not need it.
    import lightgbm

    rows, runs = task.without(number), []
    settings = _SETTINGS | settings | {"seed": (task.seed + number) % SEED_RANGE}
    binned = lightgbm.Dataset(cells[rows], params=settings, free_raw_data=False).construct()
    for label in labels:
        if not len(known := np.flatnonzero(task.Y[rows, label] != UNKNOWN)):
            runs.append(_flattened("", columns, label, task))
            continue
        is_whole = len(known) == len(rows)
        data = binned if is_whole else binned.subset(known.tolist(), settings).construct()
        data.set_label(task.Y[rows[known], label]).set_weight(task.weight[rows[known]])
        data.set_init_score(np.full(len(known), task.bases[number, label]))
        booster = lightgbm.Booster(settings, data)
        for _ in range(round(_PATH / settings["learning_rate"])):
            if booster.update() or stop_flag()[0]:
                break
        runs.append(_flattened(booster.model_to_string(), columns, label, task))
    return runs


def _flattened(model: str, columns: np.ndarray, label: int, task: FoldTask) -> Tree:
    """Lay one label's trees out in a row of nodes, with their share of the mean over the folds.

    LightGBM's text has a line for each field of a tree. A child c below 0 is the leaf -c - 1.
    """

    def field(name: str, kind: type) -> np.ndarray:
        return np.array(" ".join(re.findall(rf"\n{name}=(.*)", model)).split(), kind)

    if not len(n_leaves := field("num_leaves", int)):
        nowhere = np.zeros(1, int)
        return Tree(nowhere, np.zeros(1), nowhere, sparse.csr_array((1, task.n_labels)))
    n_splits, sizes = n_leaves - 1, 2 * n_leaves - 1
    roots, first_splits, first_leaves = (n.cumsum() - n for n in (sizes, n_splits, n_leaves))
    # The children of a tree's kth split become its nodes 2k + 1 and 2k + 2.
    tree = np.arange(len(roots)).repeat(n_splits)
    lefts = roots[tree] + 2 * (np.arange(len(tree)) - first_splits[tree]) + 1
    splits, leaves = roots.repeat(n_splits), roots.repeat(n_leaves)
    for places, child in [
        (lefts, field("left_child", int)),
        (lefts + 1, field("right_child", int)),
    ]:
        splits[(first_splits[tree] + child)[child >= 0]] = places[child >= 0]
        leaves[(first_leaves[tree] - child - 1)[child < 0]] = places[child < 0]
    left = np.arange(sizes.sum())
    feature, threshold = np.zeros_like(left), np.zeros(len(left))
    feature[splits], threshold[splits] = field("split_feature", int), field("threshold", float)
    left[splits] = lefts
    entries = field("leaf_value", float) / task.n_folds, (leaves, np.full(len(leaves), label))
    values = sparse.csr_array(entries, (len(left), task.n_labels))
    return Tree(columns[feature], threshold, left, values, roots.tolist())
