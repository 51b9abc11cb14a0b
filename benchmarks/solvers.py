"""Logistic solvers side by side, for the reproduction of the paper."""

import itertools
from typing import Any

import numpy as np
from sklearn.metrics import accuracy_score
from sklearn.model_selection import KFold, cross_val_predict

import labelchain as lc
from benchmarks.harness import Rows
from benchmarks.sklearn_versions import HAS_LIBLINEAR, logistic

# The folds of `labelchain evaluate`.
FOLDS = KFold(10, shuffle=True, random_state=0)


def solvers() -> Rows:
    """How the solver moves the figures in which the reproduction departs from the paper."""

    def chains(C: float) -> dict[str, Any]:
        learners = {
            "labelchain": lc.LogisticLinks(C),
            "newton-cholesky": logistic(C, solver="newton-cholesky"),
        }
        if HAS_LIBLINEAR:
            learners["liblinear, tol 0.01"] = logistic(C, solver="liblinear", tol=0.01)
        return {
            name: lc.ProbabilisticClassifierChain(learner, inference="greedy")
            for name, learner in learners.items()
        }

    for name in ("flags", "image"):
        data = lc.fetch_dataset(name)
        yield {"figure": f"{name}, greedy loss, C = 1"} | {
            solver: f"{_loss(data.Y, cross_val_predict(chain, data.X, data.Y, cv=FOLDS)):.1f}"
            for solver, chain in chains(1.0).items()
        }
    for name, C in itertools.product(("bibtex", "corel5k"), (0.1, 1.0)):
        data, row = (
            lc.fetch_dataset(name),
            {"figure": f"{name}, `epsilon:0` nodes, C = {C:g}, first fold"},
        )
        train, test = next(FOLDS.split(data.Y))
        for solver, chain in chains(C).items():
            if solver != "newton-cholesky":  # Its dense Hessians are too slow here.
                found = chain.fit(data.X[train], data.Y[train]).search(data.X[test], "epsilon:0")
                row[solver] = f"{found.nodes.mean():,.0f}"
        yield row


def _loss(Y: np.ndarray, predicted: np.ndarray) -> float:
    return 100 * (1 - accuracy_score(Y, predicted))
