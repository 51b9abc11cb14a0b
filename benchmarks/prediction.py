"""Prediction speed, warm, with the same weights on both sides."""

from functools import partial
from statistics import geometric_mean

import labelchain as lc
from benchmarks.harness import SETS, Rows, medians, require, seconds, split, times
from benchmarks.peers.scikit_learn import same_weights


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
