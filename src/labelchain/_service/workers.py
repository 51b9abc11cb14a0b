"""Threads that do the requests' work, so that the event loop stays free to answer others."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

Result = TypeVar("Result")

# A quick job need not wait for a slow one. More threads would only contend for Python's lock.
_N_THREADS = 2
# The longest that one job holds up the event loop.
_BRIEF_SECONDS = 0.01


class Workers:
    def __init__(self) -> None:
        self._pool = ThreadPoolExecutor(_N_THREADS, "labelchain-request")
        self._free_threads = asyncio.Semaphore(_N_THREADS)

    async def run(self, job: Callable[[], Result]) -> Result:
        """Nothing tells beforehand which jobs are slow, so every job gets a thread.

        The loop first stands still for a moment. Most jobs end within it, and sooner than if they
        had to share Python's lock with the loop.
        """
        async with self._free_threads:
            outcome = self._pool.submit(job)
            try:
                return outcome.result(_BRIEF_SECONDS)
            except TimeoutError:
                return await asyncio.wrap_future(outcome)
