"""Timing, data and tables that the benchmarks share."""

import multiprocessing
import resource
import statistics
import time
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.model_selection import train_test_split

import labelchain as lc
from labelchain._commands.study.protocol import PAPER

OUT = Path(__file__).parent.parent / "build" / "bench"
# The paper's twelve sets, from the fewest labels to the most.
SETS = sorted(PAPER["datasets"], key=lambda name: PAPER["datasets"][name]["labels"])

Rows = Iterator[dict[str, str]]


class Table:
    """A Markdown table that is printed as it grows."""

    def __init__(self) -> None:
        self.headers: list[str] = []
        self.lines: list[str] = []

    def add(self, row: dict[str, str]) -> None:
        if not self.headers:
            self.headers = list(row)
            self._line(self.headers)
            self._line(["---"] + ["---:"] * (len(row) - 1))
        self._line([row.get(header, "") for header in self.headers])

    def _line(self, cells: list[str]) -> None:
        self.lines.append(f"| {' | '.join(cells)} |")
        print(self.lines[-1], flush=True)


def medians(*calls: Callable[[], Any], rounds: int = 5, warm: bool = True) -> list[float]:
    """Time calls in turn, so that a noisy moment hits all sides, and return median seconds.

    A call of under 0.1 s repeats within its turn. Each turn starts after a pause, since BLAS
    threads keep spinning for a moment after the other side's work.
    """
    times: list[list[float]] = [[] for _ in calls]
    for call in calls if warm else ():
        call()
    for _ in range(rounds):
        for call, taken in zip(calls, times, strict=True):
            time.sleep(0.15)
            end = time.perf_counter() + 0.1
            while (start := time.perf_counter()) < end:
                call()
                taken.append(time.perf_counter() - start)
    return [statistics.median(taken) for taken in times]


def apart(job: Callable[..., dict[str, str]], *arguments: object) -> dict[str, str]:
    """Run a job in a new process, so that `peak_memory` is its own."""
    # A child of this process would start from its peak.
    context = multiprocessing.get_context("forkserver")
    with ProcessPoolExecutor(1, context, warnings.simplefilter, ("ignore",)) as pool:
        return pool.submit(job, *arguments).result()


def peak_memory() -> str:
    return f"{resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20:.1f} GB"


@cache
def split(name: str) -> tuple[Any, np.ndarray, Any]:
    """Return two thirds of a set to train on, and the features of the rest.

    scikit-learn cannot fit a label that is constant in training, so neither side gets those.
    """
    data = lc.fetch_dataset(name)
    X, X_test, Y, _ = train_test_split(data.X, data.Y, test_size=1 / 3, random_state=0)
    return X, Y[:, np.ptp(Y, axis=0) > 0], X_test


def repeated(X: Any, n_rows: int) -> Any:
    """Cycle through the rows of X until there are `n_rows`."""
    return X[np.arange(n_rows) % X.shape[0]]


def seconds(value: float) -> str:
    scale, unit = (1, "s") if value >= 1 else (1e3, "ms") if value >= 1e-3 else (1e6, "µs")
    return f"{value * scale:,.0f} {unit}" if value * scale >= 100 else f"{value * scale:.3g} {unit}"


def times(ratio: float) -> str:
    return f"{ratio:,.0f}×" if ratio >= 20 else f"{ratio:.1f}×"


def require(condition: Any, message: str) -> None:
    """Stop the run: a time means nothing if the answers differ."""
    if not condition:
        raise SystemExit(f"Answers disagree: {message}")
