"""Prediction quality. Each table uses one configuration, fixed beforehand, on every data set."""

import itertools
import os
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import accuracy_score, f1_score
from sklearn.model_selection import GridSearchCV, KFold, cross_val_predict
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MultiLabelBinarizer

import labelchain as lc
from benchmarks.harness import SETS, Rows
from labelchain._study.protocol import PAPER

# The folds of `labelchain evaluate`.
FOLDS = KFold(10, shuffle=True, random_state=0)


def mixtures() -> Rows:
    """`--chains 5 --seen-only` beside the paper's best cell, and with `--loss f1` beside greedy."""
    wins, gains = 0, []
    for name in [name for name in SETS if name != "mediamill"]:
        data = lc.fetch_dataset(name)
        mode, best_f1, greedy = (np.empty_like(data.Y) for _ in range(3))
        for train, test in FOLDS.split(data.Y):
            model = _mixture().fit(data.X[train], data.Y[train])
            mode[test] = model.predict(data.X[test])
            # The first member is the plain chain in file order.
            plain = model.chains_[0].set_params(constraints=None, inference="greedy")
            greedy[test] = plain.predict(data.X[test])
            best_f1[test] = model.set_params(chain__loss="f1").predict(data.X[test])
        loss, paper = _loss(data.Y, mode), min(PAPER["subset_loss"][name].values())
        wins += loss < paper
        gains.append(_f1(data.Y, best_f1) - _f1(data.Y, greedy))
        yield {
            "data set": name,
            "subset loss": f"{loss:.2f}",
            "paper's best": f"{paper:.2f}",
            "F1, greedy chain": f"{_f1(data.Y, greedy):.1f}",
            "F1, `--loss f1`": f"{_f1(data.Y, best_f1):.1f}",
            "gain": f"{gains[-1]:+.1f}",
        }
    yield {
        "data set": "all",
        "subset loss": f"lower on {wins} of {len(gains)}",
        "gain": f"{np.mean(gains):+.1f}",
    }


def kernels() -> Rows:
    """`--learner rbf --chains 5 --seen-only` beside label powerset with 200 extra trees."""
    headers, losses = ("rbf, one chain", "rbf, mixture", "label powerset"), []
    for name in ("emotions", "image", "scene", "yeast"):
        data = lc.fetch_dataset(name)
        single, mixed, powerset = (np.empty_like(data.Y) for _ in range(3))
        sets, classes = np.unique(data.Y, axis=0, return_inverse=True)
        for train, test in FOLDS.split(data.Y):
            model = _mixture(transformer=lc.RbfFeatures()).fit(data.X[train], data.Y[train])
            mixed[test] = model.predict(data.X[test])
            single[test] = model.chains_[0].set_params(constraints=None).predict(data.X[test])
            trees = ExtraTreesClassifier(200, n_jobs=-1, random_state=0)
            powerset[test] = sets[trees.fit(data.X[train], classes[train]).predict(data.X[test])]
        losses.append([_loss(data.Y, predicted) for predicted in (single, mixed, powerset)])
        yield {"data set": name} | _cells(headers, losses[-1])
    yield {"data set": "mean"} | _cells(headers, np.mean(losses, axis=0))


def text() -> Rows:
    """scikit-learn's side of the tutorial. Needs hoc/train.tsv and test.tsv in LABELCHAIN_DATA."""
    folder = Path(os.environ["LABELCHAIN_DATA"]) / "hoc"
    train, test = (
        pd.read_csv(folder / f"{part}.tsv", sep="\t").fillna("") for part in ("train", "test")
    )
    tags = MultiLabelBinarizer().fit(train["labels"].str.split(";"))
    Y, Y_test = (tags.transform(part["labels"].str.split(";")) for part in (train, test))
    grid = {"C": list(lc.LogisticLinks().C)}
    for scoring in ("neg_brier_score", "f1"):
        for settings in ({}, {"sublinear_tf": True, "min_df": 3}):
            tuned = GridSearchCV(LogisticRegression(max_iter=1000), grid, scoring=scoring)
            model = make_pipeline(
                TfidfVectorizer(**settings), OneVsRestClassifier(tuned, n_jobs=-1)
            )
            predicted = model.fit(train["text"], Y).predict(test["text"])
            scores = _cells(
                ("subset loss", "F1"), [_loss(Y_test, predicted), _f1(Y_test, predicted)]
            )
            yield {"TF-IDF": str(settings or "defaults"), "C chosen by": scoring} | scores


def solvers() -> Rows:
    """How the solver moves the figures in which the reproduction departs from the paper."""

    def chains(C: float) -> dict[str, Any]:
        learners = {
            "labelchain": lc.LogisticLinks(C),
            "newton-cholesky": LogisticRegression(C=C, solver="newton-cholesky"),
            "liblinear, tol 0.01": LogisticRegression(C=C, solver="liblinear", tol=0.01),
        }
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


def _mixture(**params: Any) -> lc.ChainEnsemble:
    seen = lc.Constraints(seen_only=True)
    return lc.ChainEnsemble(
        lc.ProbabilisticClassifierChain(constraints=seen, random_state=0, **params), 5
    )


def _loss(Y: np.ndarray, predicted: np.ndarray) -> float:
    return 100 * (1 - accuracy_score(Y, predicted))


def _f1(Y: np.ndarray, predicted: np.ndarray) -> float:
    return 100 * f1_score(Y, predicted, average="samples", zero_division=1)


def _cells(headers: tuple[str, ...], values: Any) -> dict[str, str]:
    return {header: f"{value:.2f}" for header, value in zip(headers, values, strict=True)}
