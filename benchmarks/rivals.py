"""The untuned classifiers that `auto` is compared with."""

import json
from collections.abc import Callable
from functools import partial
from typing import Any, Self

import numpy as np
from lightgbm import LGBMClassifier
from scipy import sparse
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.model_selection import GridSearchCV, KFold, StratifiedKFold
from sklearn.multioutput import ClassifierChain
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

import labelchain as lc
from benchmarks.harness import OUT
from benchmarks.sklearn_versions import L1_SOLVER, logistic, penalty_grid
from labelchain._decisions.losses import as_loss

TEXT_SETS = ("medical", "slashdot", "enron")


def scaler(X: Any) -> Any:
    return TfidfTransformer() if sparse.issparse(X) else StandardScaler()


class Powerset:
    """Each label set of the training rows is one class."""

    def __init__(self, classifier: Callable[[Any], Any]) -> None:
        self._classifier = classifier

    def fit(self, X: Any, Y: np.ndarray) -> Self:
        self._sets, classes = np.unique(Y, axis=0, return_inverse=True)
        self._fitted = self._classifier(X).fit(X, classes)
        return self

    def predict(self, X: Any) -> np.ndarray:
        return self._sets[self._fitted.predict(X)]


class BoostedChain:
    """scikit-learn's greedy chain of default LightGBM models."""

    def __init__(self, n_jobs: int | None = None) -> None:
        self._n_jobs = n_jobs

    def fit(self, X: Any, Y: np.ndarray) -> Self:
        self._varies, self._constants = np.ptp(Y, axis=0) > 0, Y[0]
        self._chain = ClassifierChain(LGBMClassifier(n_jobs=self._n_jobs, verbose=-1))
        self._chain.fit(X.astype(np.float64), Y[:, self._varies])
        return self

    def predict(self, X: Any) -> np.ndarray:
        Y = np.tile(self._constants, (X.shape[0], 1))
        Y[:, self._varies] = self._chain.predict(X.astype(np.float64))
        return Y


class SparseLogistic:
    """One L1 logistic regression a label on TF-IDF, each with C chosen by three folds."""

    def fit(self, X: Any, Y: np.ndarray) -> Self:
        self._scaler = scaler(X).fit(X)
        X = sparse.csr_matrix(self._scaler.transform(X))
        X.indices, X.indptr = X.indices.astype(np.int32), X.indptr.astype(np.int32)
        self._fitted = [self._fit_one(X, y) if y.sum() >= 3 else None for y in Y.T]
        return self

    @staticmethod
    def _fit_one(X: Any, y: np.ndarray) -> Any:
        folds = StratifiedKFold(3, shuffle=True, random_state=0)
        learner = logistic(l1=True, solver=L1_SOLVER, random_state=0)
        grid = penalty_grid([1, 3, 10, 30])
        return GridSearchCV(learner, grid, scoring="neg_log_loss", cv=folds).fit(X, y)

    def predict(self, X: Any) -> np.ndarray:
        X, never = self._scaler.transform(X), np.zeros(X.shape[0], int)
        return np.column_stack([never if one is None else one.predict(X) for one in self._fitted])


RIVALS: dict[str, Callable[[], Any]] = {
    "powerset, extra trees": partial(Powerset, lambda X: ExtraTreesClassifier(200, random_state=0)),
    "powerset, SVM": partial(Powerset, lambda X: make_pipeline(scaler(X), SVC())),
    "powerset, SVM, C = 3": partial(Powerset, lambda X: make_pipeline(scaler(X), SVC(C=3))),
    # Its threads spin, which on a busy machine takes many times longer, for the same result.
    "LightGBM chain": partial(BoostedChain, 1),
    "L1 logistic": SparseLogistic,
}


def folds(n_rows: int, seed: int) -> list[tuple[np.ndarray, np.ndarray]]:
    return list(KFold(5, shuffle=True, random_state=seed).split(np.arange(n_rows)))


def rival_scores(name: str, seed: int) -> dict[str, dict[str, float]]:
    """Return each rival's subset loss and F1. They are kept on disk: they never change."""
    path = OUT / "rivals" / f"{name}-seed{seed}.json"
    if not path.exists():
        data, scores = lc.fetch_dataset(name), {}
        for rival, build in RIVALS.items():
            if build is SparseLogistic and name not in TEXT_SETS:
                continue
            predicted = np.empty_like(data.Y)
            for train, test in folds(len(data.Y), seed):
                predicted[test] = build().fit(data.X[train], data.Y[train]).predict(data.X[test])
            scores[rival] = {
                loss: as_loss(loss).score(data.Y, predicted) for loss in ("subset", "f1")
            }
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(scores))
    return json.loads(path.read_text())
