"""Running independent jobs here, or on a Dask cluster while one is connected."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, Generic, TypeVar

from labelchain._base.errors import InputError, missing_extra

Shared = TypeVar("Shared")
Job = TypeVar("Job")
Result = TypeVar("Result")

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
        token = _client.set(client)
        try:
            yield
        finally:
            _client.reset(token)


def run_jobs(
    function: Callable[[Shared, Job], Result], shared: Shared, jobs: Sequence[Job]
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


def map_jobs(
    function: Callable[[Shared, Job], Result], shared: Shared, jobs: Sequence[Job]
) -> list[Result]:
    """Return `function(shared, job)` for each job, in order."""
    results = dict(run_jobs(function, shared, jobs))
    return [results[index] for index in range(len(jobs))]


class _Parcel(Generic[Job]):
    """Hides a value from Dask, which would look for tasks inside tuples and dataclasses."""

    def __init__(self, value: Job) -> None:
        self._value = value

    def open(self) -> Job:
        return self._value


def _run(
    function: Callable[[Shared, Job], Result], shared: Shared, job: _Parcel[Job]
) -> tuple[Result, list[Any]]:
    """Run a job, and bring its warnings home: nobody reads a worker's log."""
    with warnings.catch_warnings(record=True, action="always", category=UserWarning) as caught:
        result = function(shared, job.open())
    return result, [record.message for record in caught]
