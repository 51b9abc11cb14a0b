"""Running kernels on a shared thread pool, so that Ctrl-C can stop them."""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager
from functools import cache
from numbers import Integral
from typing import Any, TypeVar

import joblib
import numpy as np
from threadpoolctl import ThreadpoolController

from labelchain._base.clock import check_time
from labelchain._base.errors import InputError

Item = TypeVar("Item")

_MAX_THREADS = 256
_NEVER_STOP = np.zeros(1, np.uint8)


class _Shared:
    """Process-wide state. A forked child has none of its parent's threads, so it starts anew."""

    def __init__(self) -> None:
        self.pool = ThreadPoolExecutor(_MAX_THREADS, "labelchain")
        self.job = threading.local()
        self.blas_lock = threading.Lock()
        self.blas_users = 0
        self.blas_limit: Any = None


_shared = _Shared()


def _restart_in_child() -> None:
    global _shared
    _shared = _Shared()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_restart_in_child)

_cores = cache(joblib.cpu_count)


@cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


def count_threads(n_jobs: int | None) -> int:
    """Resolve `n_jobs`. None is every core, or the share that joblib or Dask gave a worker."""
    if n_jobs is None:
        share = os.environ.get("OMP_NUM_THREADS", "")
        return min(max(int(share), 1), _cores()) if share.isdecimal() else _cores()
    if not isinstance(n_jobs, Integral) or n_jobs == 0:
        raise InputError(f"n_jobs must be None or a whole number other than 0, not {n_jobs!r}.")
    return min(int(n_jobs) if n_jobs > 0 else max(1, _cores() + 1 + int(n_jobs)), _MAX_THREADS)


def stop_flag() -> np.ndarray:
    """Return the one-element array that long kernels watch: it turns 1 when they must give up."""
    return getattr(_shared.job, "stop", _NEVER_STOP)


@contextmanager
def single_threaded_blas() -> Iterator[None]:
    """Keep BLAS from starting threads under ours. Overlapping callers share one limit."""
    shared = _shared
    with shared.blas_lock:
        if not shared.blas_users:
            shared.blas_limit = _blas().limit(limits=1)
        shared.blas_users += 1
    try:
        yield
    finally:
        with shared.blas_lock:
            shared.blas_users -= 1
            if not shared.blas_users:
                shared.blas_limit.restore_original_limits()


def run_each(
    task: Callable[[Item], None], items: Sequence[Item], n_threads: int, *, brief: bool = False
) -> None:
    """Call `task` on every item, on up to `n_threads` threads.

    Python sees Ctrl-C only between kernels, so the calling thread takes a share of the work
    only where each call is sure to be `brief`. Otherwise it waits, ready to raise the stop flag,
    which it also does at a deadline.
    """
    n_helpers = min(n_threads, len(items)) - brief
    if n_helpers <= 0 or stop_flag() is not _NEVER_STOP:
        for item in items:
            task(item)
        return

    check_time()
    stop = np.zeros(1, np.uint8)
    pending, turn = iter(items), threading.Lock()
    failures: list[BaseException] = []

    def work() -> None:
        _shared.job.stop = stop
        try:
            while not stop[0]:
                with turn:
                    item = next(pending, None)
                if item is None:
                    return
                task(item)
        except BaseException as failure:
            failures.append(failure)
            stop[0] = 1
        finally:
            _shared.job.stop = _NEVER_STOP

    try:
        helpers = [_shared.pool.submit(work) for _ in range(n_helpers)]
        if brief:
            work()
            helpers = [helper for helper in helpers if not helper.cancel()]
        while helpers and wait(helpers, timeout=0.2).not_done:
            check_time()
    finally:
        stop[0] = 1
    if failures:
        raise failures[0]
