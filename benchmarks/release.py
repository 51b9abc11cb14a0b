"""Speed beside the last release, to check that none is lost. Each side has its own process."""

import os
import pickle
import statistics
import subprocess
import sys
import time
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

import labelchain as lc
from benchmarks.auto import NINE, SEED
from benchmarks.data import brighter, goemotions, hoc, tagged, thyroid
from benchmarks.harness import OUT, SETS, Rows, require, seconds, split, times
from benchmarks.rivals import folds
from labelchain._losses import as_loss

# The Makefile unpacks it from the history.
_FOLDER = OUT.parent / "releases" / "7217345"
_WORKER = Path(__file__).parent / "peers" / "worker.py"
# In place of a file: the model that the side trained last.
_LAST = ""
_AUTO = "training", "`predict`", "one row"


class _Side:
    def __init__(self, source: Path, **variables: str) -> None:
        self._process = subprocess.Popen(
            [sys.executable, "-P", _WORKER],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=os.environ | {"PYTHONPATH": str(source)} | variables,
        )

    def ask(self, name: str, *arguments: Any) -> Any:
        pickle.dump((name, arguments), self._process.stdin)
        self._process.stdin.flush()
        return pickle.load(self._process.stdout)


@cache
def _sides() -> tuple[_Side, _Side]:
    release = _Side(_FOLDER / "src", NUMBA_CACHE_DIR=str(_FOLDER / "kernels"))
    return release, _Side(Path(lc.__file__).parents[1])


def _model(name: str) -> str:
    """Return the file of the release's default model of a set."""
    path = _FOLDER / f"{name}.lc"
    if not path.exists():
        _sides()[0].ask("train", *split(name)[:2], str(path))
    return str(path)


def _race(*call: Any, rounds: int) -> tuple[list[Any], list[float]]:
    """Return the release's result and ours, and their median seconds over alternating turns."""
    results, taken = [side.ask("prepare", *call) for side in _sides()], ([], [])
    for _ in range(rounds):
        for side, own in zip(_sides(), taken, strict=True):
            time.sleep(0.15)
            own += side.ask("time")
    return results, [statistics.median(own) for own in taken]


def _cell(taken: Sequence[float], n_rows: int = 1) -> str:
    then, now = (seconds(own / n_rows) for own in taken)
    return f"{then} → {now}, {times(taken[0] / taken[1])}"


def _fitted(X: Any, Y: Any, X_test: Any, *losses: str, targets: bool = False) -> list[Any]:
    """Train auto on each side. Return its seconds and its predictions."""
    return [side.ask("auto", X, Y, X_test, losses, SEED, targets) for side in _sides()]


def _warm() -> None:
    for name in ("flags", "medical"):
        _fitted(*split(name), "subset")
    _fitted(*(part[:300] for part in brighter("train")), brighter("test")[0][:9], "macro-f1")


def auto() -> Rows:
    _warm()
    ratios = []
    for name in NINE:
        X, Y, X_test = split(name)
        fitting = [own[0] for own in _fitted(X, Y, X_test)]
        many, one = (_race(_LAST, {}, "predict", own, rounds=3)[1] for own in (X_test, X_test[:1]))
        ratios.append([then / now for then, now in (fitting, many, one)])
        yield {"data set": name} | dict(zip(_AUTO, map(_cell, (fitting, many, one)), strict=True))
    means = map(statistics.geometric_mean, zip(*ratios, strict=True))
    yield {"data set": "geometric mean"} | dict(zip(_AUTO, map(times, means), strict=True))


def texts() -> Rows:
    _warm()
    for name, load in {"hoc": hoc, "brighter-deu": brighter, "goemotions": goemotions}.items():
        X_test, Y_test = load("test")
        taken, answers = zip(*_fitted(*load("train"), X_test, "macro-f1"), strict=True)
        found = (f"{100 * as_loss('macro-f1').score(Y_test, own[0]):.2f}" for own in answers)
        yield {"data set": name, "training": _cell(taken), "macro F1": " → ".join(found)}


def targets() -> Rows:
    X, Y = thyroid()
    _fitted(X[:500], Y[:500], X[:9], targets=True)
    train, test = folds(len(Y), SEED)[0]
    taken = [own[0] for own in _fitted(X[train], Y[train], X[test], targets=True)]
    yield {"data set": "thyroid", "training": _cell(taken)}


def ranking() -> Rows:
    (X, Y), (X_test, _) = tagged("citeulike")
    X, Y, X_test = X[:4000], Y[:4000], X_test[:300]
    _fitted(X, Y, X_test)
    marginals = _race(_LAST, {}, "predict_proba", X_test, rounds=1)[1]
    ranks = [side.ask("rank", X_test) for side in _sides()]
    yield {
        "data set": "citeulike",
        "ranking a row": _cell(ranks, len(X_test)),
        "its marginals": _cell(marginals, len(X_test)),
    }


def prediction() -> Rows:
    for name in SETS:
        path, X = _model(name), split(name)[2]
        answers, batch = _race(path, {}, "predict", X, rounds=5)
        require(np.array_equal(*answers), f"exact on {name}")
        _, one = _race(path, {}, "predict", X[:1], rounds=5)
        yield {"data set": name, "exact, all rows": _cell(batch), "exact, one row": _cell(one)}


def training() -> Rows:
    for name in SETS:
        X, Y, _ = split(name)
        rounds = 3 if Y.shape[1] < 100 else 1
        fixed, tuned = (_race(None, p, "fit", X, Y, rounds=rounds)[1] for p in ({"C": 1.0}, {}))
        yield {"data set": name, "C = 1": _cell(fixed), "tuned": _cell(tuned)}
