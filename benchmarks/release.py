"""Speed beside version 1.0. Each side has its own process, and the same saved model."""

import os
import pickle
import statistics
import subprocess
import sys
import time
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

import labelchain as lc
from benchmarks.harness import OUT, SETS, Rows, require, seconds, split, times
from labelchain._base.limits import MAX_ROW_CELLS

# The Makefile unpacks it from the history.
_FOLDER = OUT.parent / "releases" / "1785195"
_WORKER = Path(__file__).parent / "peers" / "worker.py"
# The release takes up to ten milliseconds a row for marginals.
_MARGINAL_ROWS, _REFERENCE_ROWS, _REFERENCE_SAMPLES = 400, 100, 200_000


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


def _cell(taken: list[float], n_rows: int = 1) -> str:
    then, now = (seconds(own / n_rows) for own in taken)
    return f"{then} → {now}, {times(taken[0] / taken[1])}"


def marginals() -> Rows:
    """Time a row. Errors are against a walk with far more samples and another seed."""
    for name in SETS:
        path, X = _model(name), split(name)[2][:_MARGINAL_ROWS]
        answers, proba = _race(path, {}, "predict_proba", X, rounds=2)
        _, f1 = _race(path, {"loss": "f1"}, "predict", X, rounds=2)
        n_samples = min(_REFERENCE_SAMPLES, MAX_ROW_CELLS // answers[0].shape[1])
        reference = lc.load(path).set_params(n_samples=n_samples)
        reference._mixture.seed += 1
        truth = reference.predict_proba(X[:_REFERENCE_ROWS])
        errors = [np.sqrt(np.mean((own[: len(truth)] - truth) ** 2)) for own in answers]
        yield {
            "data set": name,
            "labels": str(truth.shape[1]),
            "`predict_proba`": _cell(proba, X.shape[0]),
            "`f1`": _cell(f1, X.shape[0]),
            "RMS error": " → ".join(f"{error:.5f}" for error in errors),
        }


def conditions(n_rows: int = 200) -> Rows:
    """Time a row of the F1 decision under constraints."""
    rules = {"at least one label": {"min_labels": 1}, "seen sets": {"seen_only": True}}
    for name in ("slashdot", "enron", "mediamill", "bibtex"):
        X, row = split(name)[2][:n_rows], {"data set": name}
        for title, rule in rules.items():
            params = {"loss": "f1", "constraints": rule}
            row[title] = _cell(_race(_model(name), params, "predict", X, rounds=2)[1], X.shape[0])
        yield row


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
