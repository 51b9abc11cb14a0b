"""Thousands of labels: the top of each row's ranking, beside rivals on TF-IDF."""

import tempfile
import time
from collections.abc import Callable
from functools import partial

import joblib
import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.multiclass import OneVsRestClassifier

from benchmarks.auto import auto_chain
from benchmarks.data import tagged
from benchmarks.harness import Rows, apart, peak_memory, seconds
from benchmarks.sklearn_versions import L1_SOLVER, logistic
from labelchain._model.predictor import fitted_of, settings_of
from labelchain._model.query import Query

# Gives each row its five likeliest labels, in order.
Ranker = Callable[[pd.DataFrame], np.ndarray]


def _top(scores: np.ndarray) -> np.ndarray:
    return np.argsort(-scores, axis=1, kind="stable")[:, :5]


def _auto(X: pd.DataFrame, Y: np.ndarray) -> Ranker:
    """Rank as `predict --ranked` does."""
    model = auto_chain().fit(X, Y)
    return lambda new: _top(
        Query.of(fitted_of(model), settings_of(model), new).coarse().marginals()
    )


def _label_tree(X: pd.DataFrame, Y: np.ndarray) -> Ranker:
    from napkinxc.models import PLT

    words, folder = TfidfVectorizer(sublinear_tf=True), tempfile.TemporaryDirectory()
    model = PLT(folder.name)
    model.fit(
        sparse.csr_matrix(words.fit_transform(X["text"])), [np.flatnonzero(y).tolist() for y in Y]
    )

    def rank(new: pd.DataFrame) -> np.ndarray:
        with folder:
            return np.array(model.predict(sparse.csr_matrix(words.transform(new["text"])), top_k=5))

    return rank


def _one_vs_rest(C: float, X: pd.DataFrame, Y: np.ndarray) -> Ranker:
    words = TfidfVectorizer(sublinear_tf=True)
    model = OneVsRestClassifier(logistic(C, solver=L1_SOLVER), n_jobs=-1)
    # Worker processes would outlive the job, and keep its own process from ending.
    with joblib.parallel_config("threading"):
        # With int8, scikit-learn mixes up the labels past the 127th.
        model.fit(words.fit_transform(X["text"]), Y.astype(int))
    return lambda new: _top(model.decision_function(words.transform(new["text"])))


def many_labels() -> Rows:
    both = {"auto": _auto, "napkinXC's PLT": _label_tree}
    plain = {f"one-vs-rest logistic, C = {C}": partial(_one_vs_rest, C) for C in (10, 100, 1000)}
    for name, models in {"codiesp": both | plain, "citeulike": both}.items():
        for title, train in models.items():
            yield {"data set": name, "model": title} | apart(_measured, name, train)


def _measured(name: str, train: Callable[[pd.DataFrame, np.ndarray], Ranker]) -> dict[str, str]:
    (X, Y), (X_test, Y_test) = tagged(name)
    # Enough labels that every kernel of the real job is compiled first.
    train(X[:100], Y[:100, np.argsort(-Y[:100].sum(axis=0))[:200]])(X[:5])
    start = time.perf_counter()
    rank = train(X, Y)
    trained, peak = time.perf_counter(), peak_memory()
    hits = np.take_along_axis(Y_test, rank(X_test), axis=1)
    return {
        "precision at 1": f"{100 * hits[:, 0].mean():.1f}",
        "at 5": f"{100 * hits.mean():.1f}",
        "training": seconds(trained - start),
        "peak memory": peak,
        "ranking a row": seconds((time.perf_counter() - trained) / len(hits)),
    }
