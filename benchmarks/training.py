"""Training speed beside chains of scikit-learn's logistic regressions."""

from functools import partial
from statistics import geometric_mean

import numpy as np
from scipy import sparse
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import RepeatedStratifiedKFold
from sklearn.multioutput import ClassifierChain

import labelchain as lc
from benchmarks.harness import SETS, Rows, medians, require, seconds, split, times
from benchmarks.sklearn_versions import HAS_LIBLINEAR, tuned_logistic

SECOND = "liblinear" if HAS_LIBLINEAR else "newton-cg"


def fixed_c() -> Rows:
    for name in SETS:
        X, Y, _ = split(name)
        ours = lc.ProbabilisticClassifierChain(lc.LogisticLinks(C=1.0)).fit(X, Y)
        peers = [ClassifierChain(LogisticRegression(solver=s)) for s in ("lbfgs", SECOND)]
        calls = [partial(model.fit, X, Y) for model in (ours, *peers)]
        own, lbfgs, second = medians(*calls, rounds=3 if Y.shape[1] < 100 else 1, warm=False)
        excess = _objectives(ours, X, Y) / _objectives(ours.from_sklearn(peers[0]), X, Y) - 1
        require(excess.max() < 1e-3, f"the objective on {name}")
        yield {
            "data set": name,
            "lbfgs": seconds(lbfgs),
            SECOND: seconds(second),
            "labelchain": seconds(own),
            "ratio to the faster": times(min(lbfgs, second) / own),
        }


def tuned() -> Rows:
    ratios, folds = [], RepeatedStratifiedKFold(n_splits=2, n_repeats=5, random_state=0)
    for name in ("emotions", "scene", "yeast", "slashdot"):
        X, Y, _ = split(name)
        # LogisticRegressionCV needs both classes in each half.
        Y, ours = Y[:, Y.sum(axis=0) > 1], lc.ProbabilisticClassifierChain()
        grid = list(lc.LogisticLinks().C)
        learner = partial(tuned_logistic, grid, cv=folds, scoring="neg_brier_score")
        peers = [partial(ClassifierChain(learner(n_jobs=n)).fit, X, Y) for n in (1, -1)]
        (own,), theirs = medians(partial(ours.fit, X, Y)), medians(*peers, rounds=1, warm=False)
        ratios.append(min(theirs) / own)
        yield {
            "data set": name,
            "LogisticRegressionCV": seconds(theirs[0]),
            "with n_jobs=-1": seconds(theirs[1]),
            "labelchain": seconds(own),
            "ratio to the faster": times(ratios[-1]),
        }
    yield {"data set": "geometric mean", "ratio to the faster": times(geometric_mean(ratios))}


def _objectives(chain: lc.ProbabilisticClassifierChain, X: np.ndarray, Y: np.ndarray) -> np.ndarray:
    logits = X @ chain.coef_.T + sparse.csr_array(Y) @ chain.label_coef_.T + chain.intercept_
    penalty = np.square(np.hstack([chain.coef_, chain.label_coef_])).sum(axis=1) / 2
    return np.logaddexp(0, logits * (1 - 2 * Y)).sum(axis=0) + penalty
