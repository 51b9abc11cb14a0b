"""Small jobs that between them run every kernel, with each type of array that it can be given."""

import warnings
from collections.abc import Callable, Iterator

import numpy as np
from scipy import sparse
from sklearn.naive_bayes import GaussianNB

from labelchain._base.errors import InputError
from labelchain._base.jit import cache_folder
from labelchain._base.types import Matrix
from labelchain._estimators.chain import ProbabilisticClassifierChain
from labelchain._estimators.ensemble import ChainEnsemble
from labelchain._estimators.multi_target import MultiTargetChain
from labelchain._links.auto.learner import AutoLinks
from labelchain._links.tree_classifier import TreeClassifier
from labelchain._scorers.linear import LinearScorer
from labelchain._search.constraints import Constraints

# Few enough labels to list every set, and too many.
_FEW, _MANY = 4, 24
_RULES = Constraints(min_labels=2, implies=[(0, 1)], excludes=[(2, 3)])
_METHODS = ("exact", "exact:1", "greedy", "beam:2", "epsilon:0.1", "mc:4")


def warm_up(progress: Callable[[str, float], None]) -> str:
    """Fill the kernels' cache, and return its folder."""
    if (folder := cache_folder()) is None:
        raise InputError("No cache folder is writable. Set NUMBA_CACHE_DIR to one that is.")
    rng = np.random.default_rng(0)
    X = rng.normal(size=(60, 5))
    Y = (X @ rng.normal(size=(5, _MANY)) + rng.logistic(size=(60, _MANY)) > 0).astype(int)
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        for number, job in enumerate(_JOBS):
            progress("Compiling", number / len(_JOBS))
            job(X, Y)
    return folder


def _forms(X: np.ndarray) -> Iterator[Matrix]:
    for dtype in (np.float64, np.float32):
        yield X.astype(dtype)
        # Mostly empty, so that training keeps it sparse.
        wide = sparse.hstack([sparse.csr_array(X), sparse.eye_array(len(X), 400)], "csr", dtype)
        for index_type in (np.int32, np.int64):
            parts = wide.data, wide.indices.astype(index_type), wide.indptr.astype(index_type)
            yield sparse.csr_array(parts, wide.shape)


def _training(X: np.ndarray, Y: np.ndarray) -> None:
    for form in _forms(X):
        ProbabilisticClassifierChain().fit(form, Y[:, :_FEW]).predict(form)


def _searches(X: np.ndarray, Y: np.ndarray) -> None:
    for estimator in (None, GaussianNB()):
        chain = ProbabilisticClassifierChain(estimator).fit(X, Y[:, :_FEW])
        for method in _METHODS:
            chain.search(X, method)
        chain.top_k(X, 2)
        chain.set_params(constraints=_RULES, inference="exact:1").predict(X)
    ChainEnsemble(n_chains=2).fit(X, Y[:, :_FEW]).top_k(X, 2)


def _probabilities(X: np.ndarray, Y: np.ndarray) -> None:
    for n_labels in (_FEW, _MANY):
        given = np.full((8, n_labels), np.nan)
        given[:, 1] = 1
        for estimator in (None, GaussianNB()):
            chain = ProbabilisticClassifierChain(estimator, n_samples=20).fit(X, Y[:, :n_labels])
            for constraints in (None, _RULES, Constraints(seen_only=True)):
                chain.set_params(constraints=constraints).sample(X[:8])
                for loss in ("hamming", "f1"):
                    chain.set_params(loss=loss).predict(X[:8])
                    chain.predict(X[:8], given=given)


def _trees(X: np.ndarray, Y: np.ndarray) -> None:
    for estimator in (AutoLinks(), TreeClassifier()):
        for form in (X, [*_forms(X)][1]):
            ProbabilisticClassifierChain(estimator).fit(form, Y[:, :2]).predict(form)
    # A model of very many words keeps its weights in single precision.
    words = [*_forms(X)][1]
    LinearScorer(np.ones((words.shape[1], 1), np.float32), np.ones(1)).score(words, slice(0, 1))


def _classes(X: np.ndarray, Y: np.ndarray) -> None:
    model = MultiTargetChain().fit(X, Y[:, :2] + Y[:, 2:4])
    model.predict(X, given=np.tile([np.nan, 1], (len(X), 1)))
    model.predict_proba(X)
    model.predict(X)


def _texts(X: np.ndarray, Y: np.ndarray) -> None:
    texts = [f"the text of row {row // 2} in all" for row in range(len(Y))]
    ProbabilisticClassifierChain(AutoLinks(["logistic"])).fit(texts, Y[:, :2]).familiar(texts)


_JOBS = (_training, _searches, _probabilities, _trees, _classes, _texts)
