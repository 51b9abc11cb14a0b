"""Threads, forks, Ctrl-C and read-only installs."""

import multiprocessing
import os
import signal
import subprocess
import sys
import threading
import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from oracle import RandomChain, dependent_labels
from threadpoolctl import threadpool_info, threadpool_limits

import labelchain as lc


@pytest.fixture
def two_blas_threads():
    """With the one thread that tests otherwise have, a limit left in place would not show."""
    with threadpool_limits(2, "blas"):
        yield


@pytest.mark.usefixtures("two_blas_threads")
def test_concurrent_calls_on_one_chain():
    chain = RandomChain(0, n_labels=12, n_rows=4000)
    model = chain.model("compiled", n_jobs=2)
    calls = [
        model.predict,
        lambda X: model.top_k(X, 2).labels,
        lambda X: model.predict_proba(X[:50]),
    ]
    expected, blas_before = [call(chain.X) for call in calls], threadpool_info()
    with ThreadPoolExecutor(6) as pool:
        found = list(pool.map(lambda call: call(chain.X), calls * 6))
    assert all((a == b).all() for a, b in zip(found, expected * 6, strict=True))
    assert threadpool_info() == blas_before


def fit_and_predict(seed):
    X, Y = dependent_labels(seed, n_rows=3000)
    return lc.ProbabilisticClassifierChain(n_jobs=2).fit(X, Y).predict(X)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_workers_forked_after_the_threads_have_run():
    expected, context = fit_and_predict(0), multiprocessing.get_context("fork")
    child = context.Process(
        target=lambda: sys.exit(int((fit_and_predict(0) != expected).any())), daemon=True
    )
    child.start()
    child.join(60)
    assert child.exitcode == 0


@pytest.fixture
def listening_for_ctrl_c():
    """A shell starts background jobs with SIGINT ignored, and Python then keeps ignoring it."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
@pytest.mark.usefixtures("listening_for_ctrl_c")
@pytest.mark.parametrize("job", ["predict", "top_k", "fit"])
def test_ctrl_c_stops_work_that_would_take_hours(job):
    chain = RandomChain(0, n_labels=200, n_rows=2, scale=0.05)
    model = chain.model("compiled", inference=lc.Exact(10**12))
    X, Y = dependent_labels(n_rows=3000, n_features=50, n_labels=100)
    endless = lc.LogisticLinks(np.geomspace(1e-3, 1e3, 5000), n_repeats=10)
    calls = {
        "predict": lambda: model.predict(chain.X),
        "top_k": lambda: model.top_k(chain.X, 2),
        "fit": lambda: lc.ProbabilisticClassifierChain(endless).fit(X, Y),
    }
    # Compile first: an interrupt in the compiler is not what is tested.
    small = RandomChain(0)
    (
        small.model("compiled").top_k(small.X, 2),
        small.model("compiled").predict(small.X),
        fit_and_predict(0),
    )
    threading.Timer(0.5, os.kill, (os.getpid(), signal.SIGINT)).start()
    with pytest.raises(KeyboardInterrupt):
        calls[job]()
    for _ in range(300):
        used = time.process_time()
        time.sleep(0.1)
        if time.process_time() - used < 0.02:
            return
    pytest.fail("the threads are still working")


@pytest.mark.parametrize("method", ["exact", "mc:8"])
def test_working_memory_does_not_grow_with_the_rows(method):
    def working_bytes(n_rows):
        chain = RandomChain(0, n_labels=8, n_rows=n_rows)
        model = chain.model("compiled", n_jobs=1)
        model.search(chain.X[:2], method)
        tracemalloc.start()
        found = model.search(chain.X, method)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak - sum(part.nbytes for part in vars(found).values())

    # Blocks of eight labels reach their full size at 131,072 rows.
    assert working_bytes(400_000) < 1.2 * working_bytes(140_000)


def test_help_imports_no_heavy_library():
    command = [sys.executable, "-X", "importtime", "-m", "labelchain", "evaluate", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
    assert "--method" in done.stdout and "typer" in imported
    assert not imported & {"numba", "sklearn", "numpy", "pandas"}
