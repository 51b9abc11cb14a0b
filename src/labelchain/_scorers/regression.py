"""Logistic scorers: plain, and with each label's penalty eased on the columns that bear on it."""

from dataclasses import replace

import numpy as np

from labelchain._base.threads import single_threaded_blas
from labelchain._base.types import Matrix, Sparse, is_sparse
from labelchain._scorers.logistic.chain import check_size
from labelchain._scorers.logistic.design import build_design
from labelchain._scorers.logistic.folds import fit_on_folds, relevance
from labelchain._scorers.logistic.lanes import WIDTH
from labelchain._scorers.task import FoldTask, Trained, log_loss

_PROBED_ENTRIES, _FEWEST_PROBED_ROWS = 1_000_000, 500


def train_logistic(X: Matrix, task: FoldTask, *, by_relevance: bool = False) -> Trained:
    check_size(X.shape[1], task.n_labels)
    n_rows = X.shape[0]
    with single_threaded_blas():
        no_labels = np.zeros((n_rows, 1), np.int8)
        design = build_design(X, no_labels, task.weight, np.arange(n_rows), turn=not by_relevance)
    row_energy = np.square(X.data).sum() / n_rows if is_sparse(X) else X.var(axis=0).sum()
    first_C = (0.03 if by_relevance else 0.3) / max(row_energy, 1e-3)
    return Trained(*fit_on_folds(design, task, first_C, relevance if by_relevance else None))


def train_relevance(X: Matrix, task: FoldTask) -> Trained:
    return train_logistic(X, task, by_relevance=True)


def train_either(X: Sparse, task: FoldTask) -> Trained:
    """Relevance suits labels that a few columns decide. Try both ways on a part of the data."""
    labels = np.argsort(-task.positives, kind="stable")[:: -(-task.n_labels // WIDTH)]
    rows = np.random.default_rng(task.seed).permutation(len(task.Y))
    rows = np.sort(rows[: max(_PROBED_ENTRIES * len(rows) // max(X.nnz, 1), _FEWEST_PROBED_ROWS)])
    tested = task.fold[rows] == 0
    if tested.all() or not tested.any():
        return train_relevance(X, task)
    probe = replace(task, Y=task.Y[rows][:, labels], weight=task.weight[rows], fold=1 - tested)
    plain, eased = (
        log_loss((lifts + probe.bases[0])[tested], probe.Y[tested], probe.weight[tested])
        for train in (train_logistic, train_relevance)
        for lifts in [train(X[rows], probe).lifts]
    )
    return train_logistic(X, task, by_relevance=eased < plain)
