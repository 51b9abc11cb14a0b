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
        # The thread that worked last goes first, which is faster than taking turns.
        self._free = asyncio.LifoQueue[ThreadPoolExecutor]()
        for _ in range(_N_THREADS):
            self._free.put_nowait(ThreadPoolExecutor(1, "labelchain-request"))

    async def run(self, job: Callable[[], Result]) -> Result:
        """Nothing tells beforehand which jobs are slow, so every job gets a thread.

        The loop first stands still for a moment. Most jobs end within it, and sooner than if they
        had to share Python's lock with the loop.
        """
        thread = await self._free.get()
        outcome = thread.submit(job)
        try:
            return outcome.result(_BRIEF_SECONDS)
        except TimeoutError:
            return await asyncio.wrap_future(outcome)
        finally:
            self._free.put_nowait(thread)
