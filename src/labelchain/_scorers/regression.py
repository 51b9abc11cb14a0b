"""Logistic scorers: plain, and with each label's penalty eased on the columns that bear on it."""

from typing import Any

import numpy as np
from scipy import sparse

from labelchain._base.threads import single_threaded_blas
from labelchain._scorers.logistic.chain import check_size
from labelchain._scorers.logistic.design import build_design
from labelchain._scorers.logistic.folds import fit_on_folds, relevance
from labelchain._scorers.task import FoldTask, Trained


def train_logistic(X: Any, task: FoldTask, *, by_relevance: bool = False) -> Trained:
    check_size(X.shape[1], task.n_labels)
    n_rows = X.shape[0]
    with single_threaded_blas():
        no_labels = np.zeros((n_rows, 1), np.int8)
        design = build_design(X, no_labels, task.weight, np.arange(n_rows), turn=not by_relevance)
    row_energy = np.square(X.data).sum() / n_rows if sparse.issparse(X) else X.var(axis=0).sum()
    first_C = (0.03 if by_relevance else 0.3) / max(row_energy, 1e-3)
    return Trained(*fit_on_folds(design, task, first_C, relevance if by_relevance else None))


def train_relevance(X: Any, task: FoldTask) -> Trained:
    return train_logistic(X, task, by_relevance=True)
