"""Logistic scorers: plain, and with each label's penalty eased on the columns that bear on it."""

import math

import numpy as np

from labelchain._base.threads import single_threaded_blas
from labelchain._base.types import Matrix, is_sparse
from labelchain._scorers.logistic.chain import check_size
from labelchain._scorers.logistic.design import build_design
from labelchain._scorers.logistic.folds import Penalty, fit_on_folds, relevance
from labelchain._scorers.logistic.lanes import WIDTH
from labelchain._scorers.task import FoldTask, Trained


def logistic_cost(X: Matrix, n_labels: int) -> float:
    cells = 2e-6 * X.nnz if is_sparse(X) else 3e-7 * X.size
    return (cells + 5e-6 * sum(X.shape)) * math.ceil(n_labels / WIDTH)


def train_logistic(X: Matrix, task: FoldTask) -> Trained:
    return _trained(X, task, plain=True, eased=False)


def train_relevance(X: Matrix, task: FoldTask) -> Trained:
    return _trained(X, task, plain=False, eased=True)


def train_either(X: Matrix, task: FoldTask) -> Trained:
    """Relevance suits labels that a few columns decide, so try both ways."""
    return _trained(X, task, plain=True, eased=True)


def _trained(X: Matrix, task: FoldTask, *, plain: bool, eased: bool) -> Trained:
    check_size(X.shape[1], task.n_labels)
    n_rows = X.shape[0]
    with single_threaded_blas():
        no_labels = np.zeros((n_rows, 1), np.int8)
        design = build_design(X, no_labels, task.weight, np.arange(n_rows), turn=not eased)
    energy = max(np.square(X.data).sum() / n_rows if is_sparse(X) else X.var(axis=0).sum(), 1e-3)
    ways = [Penalty(0.3 / energy)] * plain + [Penalty(0.03 / energy, relevance)] * eased
    return Trained(*fit_on_folds(design, task, ways))
