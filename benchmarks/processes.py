"""Whole commands in new processes: start-up time and peak memory. Linux and macOS only."""

import compileall
import contextlib
import os
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

import labelchain as lc
from benchmarks.harness import OUT, Rows, medians, repeated, seconds

# A child inherits its parent's peak, so a small process in between does the measuring.
_MEASURE = """
import resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
print(time.perf_counter() - start, peak * (1 if sys.platform == "darwin" else 1024))
"""
_ROW_GROUP = 100_000
# The Makefile unpacks it from the history.
_RELEASE = OUT.parent / "releases" / "7217345" / "src"
_EXAMPLES = Path(__file__).parent.parent / "examples"


def start_up() -> Rows:
    # An installed package has its bytecode; a checkout may not.
    compileall.compile_dir(Path(lc.__file__).parent, quiet=1)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        model, features = _yeast_model(folder)
        features[:100].to_csv(folder / "small.csv", index=False)
        commands = {
            "`labelchain --help`": ["-m", "labelchain", "--help"],
            "importing scikit-learn and numba": ["-c", "import sklearn, numba"],
            "warm `predict` on 100 rows": [
                "-m",
                "labelchain",
                "predict",
                model,
                folder / "small.csv",
            ],
        }
        taken = medians(*(partial(_run, *words) for words in commands.values()), rounds=7)
        for command, median in zip(commands, taken, strict=True):
            yield {"command": command, "time": seconds(median)}
        for state in ("first `demo`, nothing compiled", "second `demo`"):
            demo = partial(
                _run, "-m", "labelchain", "demo", NUMBA_CACHE_DIR=str(folder / "kernels")
            )
            yield {"command": state, "time": seconds(*medians(demo, rounds=1, warm=False))}


def first_run() -> Rows:
    """Commands from an empty kernel cache, beside the last release's."""
    train = ["train", _EXAMPLES / "many_tickets.csv", "--tags", "tags", "--learner", "auto"]
    predict = ["predict", "m.lc", _EXAMPLES / "new_tickets.csv", "--accept", "0.9"]
    cases = {
        "`train --learner auto`, then `predict --accept`": ([[*train, "-o", "m.lc"], predict], 3),
        "`warmup`": ([["warmup"]], 1),
    }
    sources = _RELEASE, Path(lc.__file__).parents[1]
    if not _RELEASE.is_dir():
        # Its side would quietly run the installed code.
        raise SystemExit(f"The last release is not in {_RELEASE}. `make bench` unpacks it.")
    for source in sources:
        compileall.compile_dir(source, quiet=1)
    for name, (commands, rounds) in cases.items():
        sides = (partial(_from_empty_cache, source, commands) for source in sources)
        then, now = medians(*sides, rounds=rounds, warm=False)
        yield {
            "from an empty kernel cache": name,
            "last release": seconds(then),
            "now": seconds(now),
            "ratio": f"{now / then:.2f}",
        }


def _from_empty_cache(source: Path, commands: list[list[str | Path]]) -> None:
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        for words in commands:
            _run("-m", "labelchain", *words, PYTHONPATH=str(source), NUMBA_CACHE_DIR=folder)


def peak_memory() -> Rows:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        model, features = _yeast_model(folder)
        group = pa.table(
            dict(zip(features, repeated(features.to_numpy("float32"), _ROW_GROUP).T, strict=True))
        )
        for n_rows in (500_000, 5_000_000):
            with pq.ParquetWriter(folder / "in.parquet", group.schema) as writer:
                for _ in range(n_rows // _ROW_GROUP):
                    writer.write_table(group)
            words = ["predict", model, folder / "in.parquet", "-o", folder / "out.parquet"]
            yield _measured(f"`predict`, {n_rows:,} rows of Parquet, 103 columns", words)
        yield _measured(
            "`train delicious`, tuned logistic, 983 labels",
            ["train", "delicious", "--learner", "logistic", "-o", model],
        )


def _yeast_model(folder: Path) -> tuple[Path, pd.DataFrame]:
    data = lc.fetch_dataset("yeast")
    _run("-m", "labelchain", "train", "yeast", "--learner", "logistic", "-o", folder / "yeast.lc")
    return folder / "yeast.lc", pd.DataFrame(data.X, columns=data.feature_names)


def _measured(command: str, words: list[Any]) -> dict[str, str]:
    taken, peak = map(
        float, _run("-c", _MEASURE, sys.executable, "-m", "labelchain", *words).split()
    )
    return {"command": command, "time": seconds(taken), "peak memory": f"{peak / 1e6:,.0f} MB"}


def _run(*words: Any, **variables: str) -> bytes:
    return subprocess.check_output([sys.executable, *map(str, words)], env=os.environ | variables)
