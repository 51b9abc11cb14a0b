"""Small jobs that between them run every kernel, with each type of array that it can be given.

Processes share them out, so each job should need few kernels that another needs too.
"""

import os
import threading
import warnings
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import GaussianNB

from labelchain._auto.learner import AutoLinks
from labelchain._auto.scorers.trees import train_boosting
from labelchain._auto.task import FoldTask
from labelchain._labels.training_data import TrainingData
from labelchain._model.chain import ChainEnsemble, ProbabilisticClassifierChain
from labelchain._model.multi_target import MultiTargetChain
from labelchain._search.constraints import Constraints
from labelchain._solvers.linear import LinearScorer
from labelchain._solvers.trees import Tree, TreeTable, Walker
from labelchain._util.arrays import Matrix
from labelchain._util.errors import InputError
from labelchain._util.jit import KernelCache, cache_folder, compile_ahead

# Few enough labels to list every set, and too many.
_FEW, _MANY = 4, 24
_RULES = Constraints(min_labels=2, implies=[(0, 1)], excludes=[(2, 3)])
_METHODS = ("exact", "exact:1", "greedy", "beam:2", "epsilon:0.1", "mc:4")
# Linear links and others. scikit-learn trains both, so that few jobs need our solver's kernels.
_LINEAR, _GENERIC = LogisticRegression(), GaussianNB()


def warm_up(progress: Callable[[str, float], None]) -> str:
    """Fill the kernels' cache, and return its folder."""
    if (folder := cache_folder()) is None:
        raise InputError("No cache folder is writable. Set NUMBA_CACHE_DIR to one that is.")
    X, Y = _data()
    with (
        warnings.catch_warnings(action="ignore", category=UserWarning),
        compile_ahead(None, needs_all=True),
    ):
        # Helpers start from the other end, so this process finds the later jobs compiled.
        for number, job in enumerate(reversed(_JOBS)):
            progress("Compiling", number / len(_JOBS))
            job(X, Y)
    if failure := KernelCache.last_failure:
        raise InputError(
            f"Cannot save kernels in {folder}: {failure.strerror}. "
            "Set NUMBA_CACHE_DIR to another folder."
        )
    return str(folder)


def run_helper(number: int, n_helpers: int, *, needs_all: bool) -> None:
    """Do one helper's share of the jobs, as the whole of a process that `compile_ahead` starts."""
    threading.Thread(target=_end_with_parent, daemon=True).start()
    X, Y = _data()
    for job in _JOBS[number::n_helpers]:
        # The parent may never need the rest, so its own work comes first.
        if not needs_all and job not in _USUAL_JOBS and hasattr(os, "nice"):
            os.nice(19)
        job(X, Y)


def _end_with_parent() -> None:
    """Standard input is a pipe from the parent, which closes however the parent ends."""
    os.read(0, 1)
    os._exit(0)


def _data() -> tuple[np.ndarray, np.ndarray]:
    rng = np.random.default_rng(0)
    X = rng.normal(size=(60, 5))
    return X, (X @ rng.normal(size=(5, _MANY)) + rng.logistic(size=(60, _MANY)) > 0).astype(int)


def _words(X: np.ndarray) -> sparse.csr_array:
    """Mostly empty, so that training keeps it sparse."""
    return sparse.hstack([sparse.csr_array(X), sparse.eye_array(len(X), 400)], "csr", X.dtype)


def _forms(X: np.ndarray) -> Iterator[Matrix]:
    for dtype in (np.float64, np.float32):
        yield X.astype(dtype)
        wide = _words(X.astype(dtype))
        for index_type in (np.int32, np.int64):
            parts = wide.data, wide.indices.astype(index_type), wide.indptr.astype(index_type)
            yield sparse.csr_array(parts, wide.shape)


def _chain(estimator: BaseEstimator, X: Matrix, Y: np.ndarray) -> ProbabilisticClassifierChain:
    return ProbabilisticClassifierChain(estimator, n_samples=20).fit(X, Y)


def _best_sets(X: np.ndarray, Y: np.ndarray) -> None:
    _chain(_LINEAR, _words(X), Y[:, :_FEW]).top_k(_words(X), 2)


def _calibration(X: np.ndarray, Y: np.ndarray) -> None:
    chain = _chain(_LINEAR, X, Y[:, :_FEW])
    chain.predict_proba(X)
    chain.joint_log_proba(X, Y[:, :_FEW])


def _tree_sums(X: np.ndarray, Y: np.ndarray) -> None:
    zero = np.zeros(1, int)
    one_leaf = Tree(
        feature=zero, threshold=np.zeros(1), left=zero, values=sparse.csr_array([[1.0]])
    )
    TreeTable.of([one_leaf]).sums(X)
    # The trees of older model files have leaves in double precision.
    Walker(one_leaf, zero).sums(X)


def _best_allowed_sets(X: np.ndarray, Y: np.ndarray) -> None:
    _chain(_LINEAR, X, Y[:, :_FEW]).set_params(constraints=Constraints(min_labels=1)).predict(X)


def _boosting(X: np.ndarray, Y: np.ndarray) -> None:
    """A helper compiles this while a fit is still busy with its forest."""
    train_boosting(_words(X), FoldTask.of(TrainingData(X, Y[:, :2].astype(np.int8), ["a", "b"])))


def _trees(X: np.ndarray, Y: np.ndarray, *, on_words: bool) -> None:
    form = _words(X) if on_words else X
    _chain(AutoLinks(["forest", "boosting"]), form, Y[:, :2]).predict(form)


def _marginals_of_many(X: np.ndarray, Y: np.ndarray) -> None:
    _chain(_LINEAR, X, Y).predict_proba(X[:8])


def _searches(X: np.ndarray, Y: np.ndarray) -> None:
    for estimator in (_LINEAR, _GENERIC):
        chain = _chain(estimator, X, Y[:, :_FEW])
        for method in _METHODS:
            chain.search(X, method)
        chain.top_k(X, 2)
        chain.set_params(constraints=_RULES, inference="exact:1").predict(X)
    ChainEnsemble(ProbabilisticClassifierChain(_LINEAR), n_chains=2).fit(X, Y[:, :_FEW]).top_k(X, 2)


def _decisions(X: np.ndarray, Y: np.ndarray, *, n_labels: int) -> None:
    given = np.full((8, n_labels), np.nan)
    given[:, 1] = 1
    for estimator in (_LINEAR, _GENERIC):
        chain = _chain(estimator, X, Y[:, :n_labels])
        for constraints in (None, _RULES, Constraints(seen_only=True)):
            chain.set_params(constraints=constraints).sample(X[:8])
            for loss in ("hamming", "f1"):
                chain.set_params(loss=loss).predict(X[:8])
                chain.predict(X[:8], given=given)


def _other_scorers(X: np.ndarray, Y: np.ndarray) -> None:
    words = _words(X)
    for form in (X, words):
        _chain(AutoLinks(), form, Y[:, :2]).predict(form)
    # A model of very many words keeps its weights in single precision.
    LinearScorer(np.ones((words.shape[1], 1), np.float32), np.ones(1)).score(words, slice(0, 1))


def _classes(X: np.ndarray, Y: np.ndarray) -> None:
    model = MultiTargetChain().fit(X, Y[:, :2] + Y[:, 2:4])
    model.predict(X, given=np.tile([np.nan, 1], (len(X), 1)))
    model.predict_proba(X)
    model.predict(X)


def _texts(X: np.ndarray, Y: np.ndarray) -> None:
    texts = [f"the text of row {row // 2} in all" for row in range(len(Y))]
    ProbabilisticClassifierChain(AutoLinks(["logistic"])).fit(texts, Y[:, :2]).familiar(texts)


def _training(X: np.ndarray, Y: np.ndarray) -> None:
    for form in _forms(X):
        ProbabilisticClassifierChain().fit(form, Y[:, :_FEW]).predict(form)


# What most fits need near their end. A slow one that came late would be compiled by the fit too.
_USUAL_JOBS = (_boosting, _best_allowed_sets, _calibration, _best_sets)
# In the order in which helpers take them. A fit starts with the last, and so compiles those itself.
_JOBS: tuple[Callable[[np.ndarray, np.ndarray], None], ...] = (
    *_USUAL_JOBS,
    _tree_sums,
    partial(_trees, on_words=True),
    _marginals_of_many,
    partial(_trees, on_words=False),
    _other_scorers,
    partial(_decisions, n_labels=_MANY),
    partial(_decisions, n_labels=_FEW),
    _searches,
    _classes,
    _texts,
    _training,
)
