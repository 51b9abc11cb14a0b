"""How long `inspect` takes, beside a training of `auto`."""

import time

import numpy as np

import labelchain as lc
from benchmarks.data import dated, folder
from benchmarks.drift import tag_matrix
from benchmarks.harness import Rows
from labelchain._util.arrays import take_rows


def against_training() -> Rows:
    """Train on half of the rows, and inspect the others. Each time is the least of three."""
    yeast, thyroid = (
        lc.fetch_dataset("yeast"),
        lc.read_dataset(folder("thyroid") / "thyroid-L7.arff"),
    )
    chain = lc.ProbabilisticClassifierChain
    sets = {
        "rustsec": (chain, dated("rustsec")[["text"]], tag_matrix("rustsec")),
        "yeast": (chain, yeast.X, yeast.Y),
        "thyroid": (lc.MultiTargetChain, thyroid.X, thyroid.Y),
    }
    for name, (kind, X, Y) in sets.items():
        halves = np.array_split(np.random.default_rng(0).permutation(len(Y)), 2)
        old, new = ((take_rows(X, rows), Y[rows]) for rows in halves)
        moments = []
        for _ in range(3):
            start, model = time.perf_counter(), kind(lc.AutoLinks(), random_state=0).fit(*old)
            moments.append(
                [start, time.perf_counter(), lc.inspect(model, *new) and time.perf_counter()]
            )
        training, inspecting = np.diff(moments).min(axis=0)
        yield {"data": name, "training": f"{training:.1f} s", "inspect": f"{inspecting:.1f} s"}
