"""Whole commands in new processes: start-up time and peak memory. Linux and macOS only."""

import compileall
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
from benchmarks.harness import Rows, medians, repeated, seconds

# A child inherits its parent's peak, so a small process in between does the measuring.
_MEASURE = """
import resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
print(time.perf_counter() - start, peak * (1 if sys.platform == "darwin" else 1024))
"""
_ROW_GROUP = 100_000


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
        yield _measured("`train delicious`, tuned, 983 labels", ["train", "delicious", "-o", model])


def _yeast_model(folder: Path) -> tuple[Path, pd.DataFrame]:
    data = lc.fetch_dataset("yeast")
    _run("-m", "labelchain", "train", "yeast", "-o", folder / "yeast.lc")
    return folder / "yeast.lc", pd.DataFrame(data.X, columns=data.feature_names)


def _measured(command: str, words: list[Any]) -> dict[str, str]:
    taken, peak = map(
        float, _run("-c", _MEASURE, sys.executable, "-m", "labelchain", *words).split()
    )
    return {"command": command, "time": seconds(taken), "peak memory": f"{peak / 1e6:,.0f} MB"}


def _run(*words: Any, **variables: str) -> bytes:
    return subprocess.check_output([sys.executable, *map(str, words)], env=os.environ | variables)
