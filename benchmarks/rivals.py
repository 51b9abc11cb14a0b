"""The classifiers that `auto` is compared with, each with a fair way to decide."""

import json
from collections.abc import Callable
from functools import partial
from itertools import product
from pathlib import Path
from typing import Protocol, Self

import lightgbm
import numpy as np
from joblib import Parallel, delayed
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.model_selection import GridSearchCV, KFold, StratifiedKFold, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

import labelchain as lc
from benchmarks.harness import OUT
from benchmarks.sklearn_versions import L1_SOLVER, logistic, penalty_grid
from labelchain._losses import as_loss
from labelchain._util.arrays import Matrix

TEXT_SETS = ("medical", "slashdot", "enron")
LOSSES = ("subset", "f1")
# A quarter of LightGBM's default bins, which its manual advises for speed and against overfitting.
_BOOSTING = {"objective": "binary", "lambda_l2": 1, "max_bin": 63, "num_threads": 1, "verbose": -1}
_MOST_TREES, _PATIENCE = 1000, 20


class Rival(Protocol):
    def fit(self, X: Matrix, Y: np.ndarray) -> Self: ...

    def predict(self, X: Matrix, loss: str) -> np.ndarray: ...


def folds(n_rows: int, seed: int) -> list[tuple[np.ndarray, np.ndarray]]:
    return list(KFold(5, shuffle=True, random_state=seed).split(np.arange(n_rows)))


def thresholded(marginals: np.ndarray, held: np.ndarray, Y: np.ndarray, loss: str) -> np.ndarray:
    """Decide as was best for the `held` out marginals of rows with the labels Y.

    That is a threshold, and whether a row's likeliest label is always given.
    """

    def decided(own: np.ndarray, cut: float, fills: bool) -> np.ndarray:
        return ((own >= cut) | (fills & (own == own.max(axis=1, keepdims=True)))).astype(int)

    choose = min if loss == "subset" else max
    ways = product(np.arange(1, 40) / 40, (False, True))
    best = choose(ways, key=lambda way: as_loss(loss).score(Y, decided(held, *way)))
    return decided(marginals, *best)


def scaler(X: Matrix) -> BaseEstimator:
    return TfidfTransformer() if sparse.issparse(X) else StandardScaler()


class Powerset:
    """Each label set of the training rows is one class."""

    def __init__(self, classifier: Callable[[Matrix], BaseEstimator]) -> None:
        self._classifier = classifier

    def fit(self, X: Matrix, Y: np.ndarray) -> Self:
        self._training = X, Y
        self._sets, classes = np.unique(Y, axis=0, return_inverse=True)
        self._fitted = self._classifier(X).fit(X, classes)
        return self

    def predict(self, X: Matrix, loss: str = "subset") -> np.ndarray:
        """The likeliest class is the right answer for the subset loss."""
        if loss == "subset" or not hasattr(self._fitted, "predict_proba"):
            return self._sets[self._fitted.predict(X)]
        known, Y = self._training
        held = np.empty(Y.shape)
        for train, test in folds(len(Y), 0):
            inner = Powerset(self._classifier).fit(known[train], Y[train])
            held[test] = inner._marginals(known[test])
        return thresholded(self._marginals(X), held, Y, loss)

    def _marginals(self, X: Matrix) -> np.ndarray:
        return self._fitted.predict_proba(X) @ self._sets


class BoostedChain:
    """A greedy chain. A link is the mean of five LightGBM models, each stopped by its own fold."""

    def fit(self, X: Matrix, Y: np.ndarray) -> Self:
        self._links, self._held, self._Y = list[list[lightgbm.Booster]](), np.empty(Y.shape), Y
        for label, y in enumerate(Y.T):
            known, guessed = _beside(X, Y[:, :label]), _beside(X, self._held[:, :label] >= 0.5)
            rows, boosters = lightgbm.Dataset(known, y, params=_BOOSTING), []
            for train, test in folds(len(Y), 0):
                stop = [lightgbm.early_stopping(_PATIENCE, verbose=False)]
                learned, held = rows.subset(train), [rows.subset(test)]
                boosters.append(
                    lightgbm.train(_BOOSTING, learned, _MOST_TREES, held, callbacks=stop)
                )
                self._held[test, label] = boosters[-1].predict(guessed[test], num_threads=1)
            self._links.append(boosters)
        return self

    def predict(self, X: Matrix, loss: str) -> np.ndarray:
        found = np.empty((X.shape[0], len(self._links)))
        for label, boosters in enumerate(self._links):
            guessed = _beside(X, found[:, :label] >= 0.5)
            found[:, label] = np.mean([one.predict(guessed, num_threads=1) for one in boosters], 0)
        return thresholded(found, self._held, self._Y, loss)


def _beside(X: Matrix, labels: np.ndarray) -> Matrix:
    if sparse.issparse(X):
        return sparse.csr_matrix(sparse.hstack([X, labels]), dtype=np.float64)
    return np.hstack([X, labels], dtype=np.float64)


class SparseLogistic:
    """One L1 logistic regression a label on TF-IDF, each with C chosen by three folds."""

    def fit(self, X: Matrix, Y: np.ndarray) -> Self:
        self._scaler, self._held, self._Y = scaler(X).fit(X), np.zeros(Y.shape), Y
        X = sparse.csr_matrix(self._scaler.transform(X))
        X.indices, X.indptr = X.indices.astype(np.int32), X.indptr.astype(np.int32)
        inner, self._fitted = StratifiedKFold(3, shuffle=True, random_state=0), {}
        learner = logistic(l1=True, solver=L1_SOLVER, random_state=0)
        grid = penalty_grid([1, 3, 10, 30])
        search = GridSearchCV(learner, grid, scoring="neg_log_loss", cv=inner)
        for label in np.flatnonzero(Y.sum(axis=0) >= 3):
            self._fitted[label] = best = search.fit(X, Y[:, label]).best_estimator_
            held = cross_val_predict(best, X, Y[:, label], cv=inner, method="predict_proba")
            self._held[:, label] = held[:, 1]
        return self

    def predict(self, X: Matrix, loss: str) -> np.ndarray:
        X, found = self._scaler.transform(X), np.zeros((X.shape[0], self._Y.shape[1]))
        for label, model in self._fitted.items():
            found[:, label] = model.predict_proba(X)[:, 1]
        return thresholded(found, self._held, self._Y, loss)


RIVALS: dict[str, Callable[[], Rival]] = {
    "extra trees": partial(Powerset, lambda X: ExtraTreesClassifier(200, random_state=0)),
    "SVM": partial(Powerset, lambda X: make_pipeline(scaler(X), SVC())),
    "SVM, C = 3": partial(Powerset, lambda X: make_pipeline(scaler(X), SVC(C=3))),
    "LightGBM chain": BoostedChain,
    "L1 logistic": SparseLogistic,
}


def rival_scores(name: str, seed: int) -> dict[str, list[float]]:
    """Return each rival's `LOSSES` in percent. They are kept on disk until this file changes."""
    path = OUT / "rivals" / f"{name}-seed{seed}.json"
    if not path.exists() or path.stat().st_mtime < Path(__file__).stat().st_mtime:
        data, scores = lc.fetch_dataset(name), {}
        splits = folds(len(data.Y), seed)
        truth = np.vstack([data.Y[test] for _, test in splits])
        for rival, build in RIVALS.items():
            if build is SparseLogistic and name not in TEXT_SETS:
                continue
            jobs = (delayed(_answers)(build(), data.X, data.Y, *split) for split in splits)
            answers = zip(LOSSES, np.concatenate(Parallel(-1)(jobs), axis=1), strict=True)
            scores[rival] = [100 * as_loss(loss).score(truth, own) for loss, own in answers]
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(scores))
    return json.loads(path.read_text())


def _answers(
    rival: Rival, X: Matrix, Y: np.ndarray, train: np.ndarray, test: np.ndarray
) -> list[np.ndarray]:
    rival.fit(X[train], Y[train])
    return [rival.predict(X[test], loss) for loss in LOSSES]
