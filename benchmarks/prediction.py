"""Prediction speed, warm, with the same weights on both sides."""

from functools import partial
from statistics import geometric_mean

import numpy as np
from sklearn.ensemble import RandomForestClassifier
from sklearn.multioutput import ClassifierChain

import labelchain as lc
from benchmarks.harness import SETS, Rows, medians, repeated, require, seconds, split, times
from benchmarks.peers.scikit_learn import same_weights

METHODS = ["greedy", "exact", "epsilon:0", "epsilon:0.25", "beam:3", "beam:10", "mc:50", "emc:50"]


def against_greedy() -> Rows:
    batches, singles = [], []
    for name in SETS:
        theirs, ours, X = same_weights(name)
        greedy, exact = ours.search(X, "greedy"), ours.search(X)
        require((greedy.labels == theirs.predict(X)).all(), f"greedy on {name}")
        require(exact.optimal.all() and (exact.labels == ours.predict(X)).all(), f"exact on {name}")
        require((exact.log_proba >= greedy.log_proba - 1e-9).all(), f"exact on {name}")
        slow, fast = medians(partial(theirs.predict, X), partial(ours.predict, X))
        slow_one, fast_one = medians(partial(theirs.predict, X[:1]), partial(ours.predict, X[:1]))
        batches.append(slow / fast)
        singles.append(slow_one / fast_one)
        yield {
            "data set": name,
            "labels": str(exact.labels.shape[1]),
            "rows": f"{X.shape[0]:,}",
            "scikit-learn, greedy": seconds(slow),
            "labelchain, exact": seconds(fast),
            "ratio": times(batches[-1]),
            "one row, exact": seconds(fast_one),
            "one-row ratio": times(singles[-1]),
        }
    means = {"ratio": geometric_mean(batches), "one-row ratio": geometric_mean(singles)}
    yield {"data set": "geometric mean"} | {key: times(mean) for key, mean in means.items()}


def marginals_against_greedy() -> Rows:
    """Time true marginals beside scikit-learn's probabilities along its greedy path."""
    ratios = []
    for name in SETS:
        theirs, ours, X = same_weights(name)
        calls = partial(theirs.predict_proba, X), partial(ours.predict_proba, X)
        slow, fast = medians(*calls, rounds=3)
        ratios.append(slow / fast)
        yield {
            "data set": name,
            "scikit-learn, greedy": seconds(slow),
            "labelchain, marginals": seconds(fast),
            "ratio": times(ratios[-1]),
        }
    yield {"data set": "geometric mean", "ratio": times(geometric_mean(ratios))}


def five_chains(n_rows: int = 100) -> Rows:
    X, Y, X_test = split("cal500")
    one, X_test = lc.ProbabilisticClassifierChain().fit(X, Y), X_test[:n_rows]
    five = lc.ChainEnsemble(n_chains=5, random_state=0).fit(X, Y)
    alone, mixed = medians(partial(one.predict, X_test), partial(five.predict, X_test), rounds=3)
    yield {
        "data set": "cal500",
        "one chain, a row": seconds(alone / len(X_test)),
        "five chains, a row": seconds(mixed / len(X_test)),
        "ratio": times(mixed / alone),
        "proved": " and ".join(f"{m.search(X_test).optimal.mean():.0%}" for m in (one, five)),
    }


def each_method() -> Rows:
    """Time a row of `search`, and how many times faster that is than scikit-learn's greedy."""
    for name in ("yeast", "enron", "corel5k"):
        theirs, ours, X = same_weights(name)
        calls = [partial(ours.search, X, method) for method in METHODS]
        slow, *taken = medians(partial(theirs.predict, X), *calls, rounds=3)
        cells = [f"{seconds(own / X.shape[0])}, {times(slow / own)}" for own in taken]
        yield {"data set": name} | dict(zip(METHODS, cells, strict=True))


def against_the_product(n_rows: int = 100_000) -> Rows:
    for name in SETS:
        if split(name)[1].shape[1] <= 22:
            _, ours, X = same_weights(name)
            X, W = repeated(X, n_rows), np.ascontiguousarray(ours.coef_.T)
            floor, exact = medians(partial(X.__matmul__, W), partial(ours.predict, X))
            yield {
                "data set": name,
                "X·W, a row": seconds(floor / n_rows),
                "exact, a row": seconds(exact / n_rows),
                "ratio": times(exact / floor),
            }


def past_the_budget(n_rows: int = 500) -> Rows:
    for name in ("cal500", "delicious"):
        X, Y, X_test = split(name)
        chain, X_test = lc.ProbabilisticClassifierChain().fit(X, Y), X_test[:n_rows]
        found = {method: chain.search(X_test, method) for method in ("greedy", "beam:10", "exact")}
        for method, result in found.items():
            require(
                (found["exact"].log_proba >= result.log_proba - 1e-9).all(), f"{name}, {method}"
            )
        (taken,) = medians(partial(chain.predict, X_test), rounds=1, warm=False)
        yield {
            "data set": name,
            "exact, a row": seconds(taken / X_test.shape[0]),
            "proved": f"{found['exact'].optimal.mean():.0%}",
            **{f"−log P, {method}": f"{-r.log_proba.mean():.2f}" for method, r in found.items()},
        }


def forest_links() -> Rows:
    X, Y, X_test = split("yeast")
    theirs = ClassifierChain(RandomForestClassifier(random_state=0, n_jobs=-1)).fit(X, Y)
    for link in theirs.estimators_:
        link.set_params(n_jobs=None)
    ours = lc.ProbabilisticClassifierChain.from_sklearn(theirs)
    require((ours.search(X_test, "greedy").labels == theirs.predict(X_test)).all(), "greedy forest")
    greedy, exact = medians(
        partial(theirs.predict, X_test), partial(ours.predict, X_test), rounds=3
    )
    yield {
        "data set": "yeast",
        "scikit-learn, greedy": seconds(greedy),
        "labelchain, exact": seconds(exact),
        "exact ÷ greedy": times(exact / greedy),
        "proved": f"{ours.search(X_test).optimal.mean():.0%}",
    }
