"""Running work on a shared pool of threads, or on a Dask cluster."""

import operator
import os
import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from numbers import Integral
from typing import Any, Generic, TypeVar

import joblib
import numpy as np
from threadpoolctl import ThreadpoolController

from labelchain._util.errors import InputError, missing_extra
from labelchain._util.progress import check_time, holding

Item = TypeVar("Item")
Shared = TypeVar("Shared")
Result = TypeVar("Result")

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
    task: Callable[[Item], Result], items: Sequence[Item], n_threads: int, *, brief: bool = False
) -> list[Result]:
    """Call `task` on every item, on up to `n_threads` threads, and return the results in order.

    Python sees Ctrl-C only between kernels, so the calling thread takes a share of the work
    only where each call is sure to be `brief`. Otherwise it waits, ready to raise the stop flag,
    which it also does at a deadline.
    """
    n_helpers = min(n_threads, len(items)) - brief
    if n_helpers <= 0 or stop_flag() is not _NEVER_STOP:
        return [task(item) for item in items]

    check_time()
    stop = np.zeros(1, np.uint8)
    pending, turn = iter(range(len(items))), threading.Lock()
    results: dict[int, Result] = {}
    failures: list[BaseException] = []

    def work() -> None:
        _shared.job.stop = stop
        try:
            while not stop[0]:
                with turn:
                    index = next(pending, None)
                if index is None:
                    return
                results[index] = task(items[index])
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
    return [results[index] for index in range(len(items))]


# Running independent jobs here, or on a Dask cluster while one is connected.

_CONNECT_SECONDS = 10
_client: ContextVar[Any] = ContextVar("labelchain_dask_client", default=None)


@contextmanager
def connected(address: str | None) -> Iterator[None]:
    """Send the jobs of this block to the Dask scheduler at `address`, if there is one."""
    if address is None:
        yield
        return
    try:
        from distributed import Client
    except ImportError:
        raise missing_extra("--scheduler", "dask") from None
    try:
        client = Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot reach a Dask scheduler at {address}: {error}") from None
    with client:
        if not client.nthreads():
            warnings.warn(
                f"The scheduler at {address} has no workers; waiting for one.", stacklevel=1
            )
        with holding(_client, client):
            yield


def run_jobs(
    function: Callable[[Shared, Item], Result], shared: Shared, jobs: Sequence[Item]
) -> Iterator[tuple[int, Result]]:
    """Yield `(index, function(shared, job))` for each job, as it finishes."""
    client = _client.get()
    if client is None:
        for index, job in enumerate(jobs):
            yield index, function(shared, job)
        return
    from distributed import as_completed

    with warnings.catch_warnings():
        # Dask advises scattering large inputs, but scattered data dies with its worker.
        warnings.filterwarnings("ignore", "Sending large graph")
        source = client.submit(_Parcel.open, _Parcel(shared), pure=False)
        futures = {
            client.submit(_run, function, source, _Parcel(job), pure=False): index
            for index, job in enumerate(jobs)
        }
    for future in as_completed(futures, loop=client.loop):
        result, caught = future.result()
        for warning in caught:
            warnings.warn(warning, stacklevel=1)
        yield futures.pop(future), result


def map_jobs(function: Callable[[Item], Result], jobs: Sequence[Item]) -> list[Result]:
    """Return `function(job)` for each job, in order. What it holds is sent to a cluster once."""
    results: dict[int, Result] = dict(run_jobs(operator.call, function, jobs))
    return [results[index] for index in range(len(jobs))]


class _Parcel(Generic[Item]):
    """Hides a value from Dask, which would look for tasks inside tuples and dataclasses."""

    def __init__(self, value: Item) -> None:
        self._value = value

    def open(self) -> Item:
        return self._value


def _run(
    function: Callable[[Shared, Item], Result], shared: Shared, job: _Parcel[Item]
) -> tuple[Result, list[Any]]:
    """Run a job, and bring its warnings home: nobody reads a worker's log."""
    with warnings.catch_warnings(record=True, action="always", category=UserWarning) as caught:
        result = function(shared, job.open())
    return result, [record.message for record in caught]
