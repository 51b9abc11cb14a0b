"""How time grows with rows, labels and threads."""

import copy
import tempfile
import timeit
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import labelchain as lc
from benchmarks.auto import SEED, auto_chain, timed
from benchmarks.data import folder, goemotions
from benchmarks.harness import Rows, medians, repeated, seconds, split, times
from labelchain._util.arrays import Table


def growth() -> Rows:
    sizes, (X, Y, X_test) = [10_000, 100_000], split("yeast")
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
        yield _row(f"{job}, yeast: 10,000 → 100,000 rows", *taken)

    X, Y, X_test = split("corel5k")
    commonest, counts = np.argsort(-Y.sum(axis=0), kind="stable"), [30, Y.shape[1]]
    chains = [
        lc.ProbabilisticClassifierChain(lc.LogisticLinks(1.0)).fit(X, Y[:, commonest[:m]])
        for m in counts
    ]
    taken = medians(*(partial(chain.predict, X_test) for chain in chains))
    yield _row(f"exact prediction, corel5k: {counts[0]} → {counts[1]} labels", *taken)

    chains = [copy.copy(chains[1]).set_params(n_jobs=n) for n in (2, 1)]
    taken = medians(*(partial(chain.predict, X_test) for chain in chains), rounds=15)
    yield _row("exact prediction, corel5k: 2 → 1 threads", *taken)

    auto_chain().fit(*split("flags")[:2])
    for name, n_rows in [("reuters", 700), ("goemotions", 1000)]:
        X, Y = _shuffled(name)
        taken = [timed(partial(auto_chain().fit, X[:n], Y[:n])) for n in (n_rows, 10 * n_rows)]
        yield _row(f"training `auto`, {name}: {n_rows:,} → {10 * n_rows:,} rows", *taken)


def _shuffled(name: str) -> tuple[Table, np.ndarray]:
    if name == "goemotions":
        return goemotions("train")
    data = lc.fetch_dataset(name)
    rows = np.random.default_rng(SEED).permutation(len(data.Y))
    return data.X[rows], data.Y[rows]


def _row(change: str, before: float, after: float) -> dict[str, str]:
    ratio = times(after / before)
    return {"change": change, "before": seconds(before), "after": seconds(after), "ratio": ratio}


def reading() -> Rows:
    """Read GoEmotions' comments, and ten times as many; the audit is a part of that."""
    table = pd.read_csv(folder("goemotions") / "train.tsv", sep="\t", names=["text", "tags", "id"])
    with tempfile.TemporaryDirectory() as place:
        for suffix in ("csv", "jsonl"):
            taken = []
            for n_rows in (40_000, 400_000):
                path, rows = Path(place) / f"rows.{suffix}", table.sample(n_rows, replace=True)
                rows = rows.assign(
                    id=range(n_rows), text=rows["text"] + np.arange(n_rows).astype(str)
                )
                if suffix == "csv":
                    rows.to_csv(path, index=False)
                else:
                    nested = rows.assign(text=[{"body": text} for text in rows["text"]])
                    nested.to_json(path, orient="records", lines=True)
                read = partial(lc.read_dataset, path, tags="tags")
                taken.append(min(timeit.repeat(read, number=1, repeat=3)))
            yield {
                "file": "CSV" if suffix == "csv" else "nested JSON Lines",
                "40,000 rows": f"{taken[0]:.2f} s",
                "ten times as many": f"{taken[1] / taken[0]:.1f}×",
            }
