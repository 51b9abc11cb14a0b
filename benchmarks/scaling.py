"""How time grows with rows, labels and threads. Also draws scaling.svg."""

import copy
from functools import partial

import joblib
import numpy as np
from matplotlib.figure import Figure

import labelchain as lc
from benchmarks.harness import OUT, Rows, medians, repeated, seconds, split
from benchmarks.peers.scikit_learn import same_weights


def growth() -> Rows:
    figure = Figure(figsize=(10, 3.3), layout="constrained")
    by_rows, by_labels, by_threads = figure.subplots(1, 3)

    sizes, (X, Y, X_test) = [1_000, 10_000, 100_000], split("yeast")
    chain = lc.ProbabilisticClassifierChain().fit(X, Y)
    fit = lc.ProbabilisticClassifierChain().fit
    # Copies of a row act as a weaker penalty, which is a harder problem. New rows do not.
    new_X = np.random.default_rng(0).multivariate_normal(X.mean(axis=0), np.cov(X.T), sizes[-1])
    new_Y = chain.sample(new_X, random_state=0)[:, 0]
    calls = {
        "training, new rows": [partial(fit, new_X[:n], new_Y[:n]) for n in sizes],
        "training, copied rows": [partial(fit, repeated(X, n), repeated(Y, n)) for n in sizes],
        "exact prediction": [partial(chain.predict, repeated(X_test, n)) for n in sizes],
    }
    for job, sized in calls.items():
        taken = medians(*sized, rounds=3, warm=False)
        by_rows.loglog(sizes, taken, "o-", label=job)
        yield _row(f"{job}, yeast: 10,000 → 100,000 rows", taken[1], taken[2], taken[2] / taken[1])
    by_rows.set(title="Rows (yeast)", xlabel="rows", ylabel="seconds")
    figure.legend(loc="outside lower left", ncols=len(calls), frameon=False)

    X, Y, X_test = split("corel5k")
    commonest, counts = np.argsort(-Y.sum(axis=0), kind="stable"), [10, 30, 100, Y.shape[1]]
    chains = [
        lc.ProbabilisticClassifierChain(lc.LogisticLinks(1.0)).fit(X, Y[:, commonest[:m]])
        for m in counts
    ]
    taken = medians(*(partial(chain.predict, X_test) for chain in chains))
    by_labels.loglog(counts, 1e6 * np.array(taken) / X_test.shape[0], "o-", color="C2")
    by_labels.set(title="Labels (corel5k, exact)", xlabel="labels", ylabel="µs a row")
    yield _row(f"exact, corel5k: 30 → {counts[-1]} labels", taken[1], taken[3], taken[3] / taken[1])

    threads = list(range(1, max(2, joblib.cpu_count()) + 1))
    chains = [copy.copy(same_weights("corel5k")[1]).set_params(n_jobs=n) for n in threads]
    taken = medians(*(partial(chain.predict, X_test) for chain in chains), rounds=15)
    by_threads.bar(list(map(str, threads)), taken[0] / np.array(taken), 0.5, color="C2")
    by_threads.set(title="Threads (corel5k, exact)", xlabel="threads", ylabel="speed-up")
    yield _row("exact, corel5k: 2 → 1 threads", taken[1], taken[0], taken[0] / taken[1])
    figure.savefig(OUT / "scaling.svg", metadata={"Date": None})


def _row(change: str, before: float, after: float, ratio: float) -> dict[str, str]:
    return {
        "change": change,
        "before": seconds(before),
        "after": seconds(after),
        "ratio": f"{ratio:.2f}×",
    }
