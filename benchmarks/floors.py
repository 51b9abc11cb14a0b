"""Whether floors keep their word, and what they give away, trained anew each time."""

import os
from collections.abc import Callable
from functools import cache
from itertools import product
from typing import NamedTuple

import numpy as np
from sklearn.base import BaseEstimator

import labelchain as lc
from benchmarks.data import goemotions_scores
from benchmarks.harness import Rows

N_RUNS, FIRST_SEED = int(os.environ.get("RUNS", "80")), 1000 * int(os.environ.get("SEED", "1"))
# The first label has the floor on recall, and the second that on precision.
RECALL, PRECISION = 0.9, 0.8
N_FRESH, N_COPIES = 50_000, 3
EMOTIONS = ["neutral", "gratitude", "admiration", "approval", "annoyance", "amusement"]

Data = tuple[np.ndarray, np.ndarray]


class Source(NamedTuple):
    """`n_items` gives about 500 positives. Copies that X cannot show are named by `groups`."""

    draw: Callable[[int, np.random.Generator], Data]
    learner: BaseEstimator
    n_items: int
    needs_groups: bool = False


def numbers(n: int, rng: np.random.Generator) -> Data:
    X = rng.normal(size=(n, 6))
    return X, (X[:, :3] + 0.6 * rng.normal(size=(n, 3)) > 0.787).astype(int)


def answers(n: int, rng: np.random.Generator) -> Data:
    """Scores of 0 or 1. The first label's recall at 1 is 0.87, so ties decide the floor."""
    Y = (rng.random((n, 3)) < 0.25).astype(int)
    return (rng.random((n, 3)) < np.where(Y, 0.87, 0.04)).astype(float), Y


def emotions(n: int, rng: np.random.Generator) -> Data:
    """Independent draws from the pool. A slight noise keeps a row drawn twice from being a copy."""
    X, Y = _pool()
    rows = rng.integers(len(Y), size=n)
    return X[rows] + 1e-3 * rng.normal(size=(n, len(EMOTIONS))), Y[rows]


@cache
def _pool() -> Data:
    X, Y = goemotions_scores("test")
    return tuple(
        t[[f"{p}_{name}" for name in EMOTIONS]].to_numpy() for t, p in ((X, "logit"), (Y, "y"))
    )


SOURCES = {
    "invented numbers": Source(numbers, lc.LogisticLinks(1.0), 2000),
    "invented 0/1 scores": Source(answers, lc.ScoreLinks(), 2000, needs_groups=True),
    "goemotions scores": Source(emotions, lc.ScoreLinks(), 1520),
}


def floors() -> Rows:
    """A run misses if the figure on fresh rows is under the floor. The promise allows 5%."""
    for name, way, n_copies in product(SOURCES, ("cross-fitting", "calibrate"), (1, N_COPIES)):
        runs = [_run(SOURCES[name], way, n_copies, seed) for seed in range(N_RUNS)]
        positives, recall, precision = np.array([run for run in runs if run]).T
        yield {
            "data": name if n_copies == 1 else f"{name}, each {n_copies} times",
            "certified by": way,
            "refused": f"{runs.count(None)} of {N_RUNS}",
            "positives": f"{positives.mean():.0f}",
            f"recall at {RECALL}": f"{recall.mean():.3f}",
            "recall misses": str((recall < RECALL).sum()),
            f"precision at {PRECISION}": f"{precision.mean():.3f}",
            "precision misses": str((precision < PRECISION).sum()),
        }


def _run(source: Source, way: str, n_copies: int, seed: int) -> list[float] | None:
    rng = np.random.default_rng([FIRST_SEED + seed, n_copies, way == "calibrate"])
    X, Y = source.draw(source.n_items, rng)
    items = rng.permutation(np.arange(len(Y)).repeat(n_copies))
    groups = items if source.needs_groups and n_copies > 1 else None
    chain = lc.ProbabilisticClassifierChain(source.learner)
    learn = chain.fit if way == "cross-fitting" else chain.fit(*source.draw(300, rng)).calibrate
    chain.set_params(floors=lc.Floors(recall={0: RECALL}, precision={1: PRECISION}))
    try:
        learn(X[items], Y[items], groups=groups)
    except ValueError as error:
        if "cannot show" not in str(error):
            raise
        return None
    # Runs must not share one sample of fresh rows, whose luck would move all their figures alike.
    fresh = _pool() if source.draw is emotions else source.draw(N_FRESH, rng)
    on, truth = chain.predict(fresh[0]) == 1, fresh[1] == 1
    return [Y[:, 0].sum(), on[truth[:, 0], 0].mean(), truth[on[:, 1], 1].mean()]
