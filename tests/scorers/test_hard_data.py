"""The solver on badly scaled data, against Newton's method in float64."""

import warnings

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.optimize import brentq
from scipy.special import expit

import labelchain as lc


def objective(X, y, C, coef, intercept):
    return np.logaddexp(0, (1 - 2 * y) * (X @ coef + intercept)).sum() + coef @ coef / (2 * C)


def newton(X, y, C):
    """Exact line searches, and steps by least squares, which do not square the conditioning."""
    centre, sign = np.median(X, axis=0), 2 * y - 1
    D = np.c_[X - centre, np.ones(len(X))]
    root, w = np.diag(np.r_[np.full(X.shape[1], C**-0.5), 0]), np.zeros(D.shape[1])
    for _ in range(120):
        margin = np.clip(sign * (D @ w), -600, 600)
        A = np.vstack([D * np.sqrt(expit(margin) * expit(-margin))[:, None], root])
        size = np.linalg.norm(A, axis=0)
        step = np.linalg.lstsq(A / size, np.r_[sign * np.exp(-margin / 2), -root @ w])[0] / size

        def slope(t, w=w, step=step):
            miss = expit(-sign * (D @ (w + t * step)))
            return (root @ step) @ (root @ (w + t * step)) - (sign * miss) @ (D @ step)

        if slope(0) >= 0:
            break
        w = w + step * (2 if slope(2) < 0 else brentq(slope, 0, 2, xtol=1e-300, disp=False))
    return w[:-1], w[-1] - centre @ w[:-1]


def hard(kind, rng):
    X = rng.normal(size=(300, 4))
    y = (3 * X[:, 0] - X[:, 1] + rng.logistic(size=300) > 0).astype(int)
    if "sizes" in kind:
        X *= 10.0 ** rng.choice([0, 0, 3, 9, 20], 4)
    if "correlated" in kind:
        start = 1.7e9 + 3e7 * rng.random(300)
        X = np.c_[start, start + 600 + 100 * X[:, 0], X[:, 1:]]
    if "zeros" in kind:
        X[rng.random(300) < 0.6, :2] = 0
    if "outliers" in kind:
        for _ in range(rng.integers(1, 4)):
            column = rng.integers(-3, 0) if "correlated" in kind else rng.integers(4)
            X[rng.integers(300), column] *= rng.choice([1e3, 1e6, 1e9])
    return X, y


KINDS = [
    "outliers",
    "sizes",
    "correlated",
    "correlated zeros",
    "outliers sizes",
    "outliers correlated",
]


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("kind", KINDS)
def test_the_solver_reaches_the_optimum(kind, form):
    for seed in range(8):
        rng = np.random.default_rng(seed)
        (X, y), C = hard(kind, rng), rng.choice([0.1, 1, 100])
        with warnings.catch_warnings(action="error"):
            ours = lc.LogisticLinks(C).fit(form(X), y)
        reached = objective(X, y, C, ours.coef_[0], ours.intercept_[0])
        assert reached == pytest.approx(objective(X, y, C, *newton(X, y, C)), rel=1e-3), seed


@pytest.mark.parametrize("transformer", [None, lc.TableFeatures()])
def test_one_wild_cell_does_not_cost_a_tuned_chain_its_column(transformer):
    X, y = hard("", np.random.default_rng(0))
    clean, wild = pd.DataFrame(X, columns=list("abcd")), pd.DataFrame(X, columns=list("abcd"))
    wild.loc[y.argmax(), "a"] = 999_999
    chain = lc.ProbabilisticClassifierChain(transformer=transformer)
    assert chain.fit(wild, y).score(clean, y) > chain.fit(clean, y).score(clean, y) - 0.02
