"""Compiling on the idle cores.

numba compiles one kernel at a time, so more cores need more processes. While this process works
as usual, helper processes run small jobs that put the kernels it will need later into the cache.
It never waits for them: whatever is not in the cache in time, it compiles itself.
"""

import os
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from numba.core import event

from labelchain._base.kernel_cache import cache_folder, cache_is_empty
from labelchain._base.threads import count_threads

# Each takes some 400 MB, and more would only wait for the longest job.
_MOST_FOR_A_FIT, _MOST_FOR_ALL = 3, 7
# By then the helpers are done, or the claim was left by a process that was killed.
_CLAIM_SECONDS = 60
# A new interpreter, since a fork is unsafe among threads and `multiprocessing` would run the
# user's script again. Collecting garbage rarely makes the imports and the compiler quicker.
_PROGRAM = """
import gc, sys
gc.set_threshold(100_000)
from labelchain._workflows.warmup import run_helper
run_helper(int(sys.argv[1]), int(sys.argv[2]), needs_all=sys.argv[3] == "True")
"""


@contextmanager
def compile_ahead(n_jobs: int | None, *, needs_all: bool = False) -> Iterator[None]:
    """Start helpers once it is clear that the block must compile, and end them with the block.

    Unless the block `needs_all` kernels, the rarer ones get only the time that is idle.
    """
    count = min(count_threads(n_jobs) - 1, _MOST_FOR_ALL if needs_all else _MOST_FOR_A_FIT)
    with ExitStack() as cleanup:
        helpers = _Helpers(count, needs_all, cleanup)
        cleanup.enter_context(event.install_listener("numba:compile", helpers))
        if cache_is_empty():
            helpers.start()
        yield


class _Helpers(event.Listener):
    """numba tells it of each compilation, and not of what comes from the cache."""

    def __init__(self, count: int, needs_all: bool, cleanup: ExitStack) -> None:
        self._n_unstarted, self._needs_all, self._cleanup = count, needs_all, cleanup

    def start(self) -> None:
        count, self._n_unstarted = self._n_unstarted, 0
        folder = cache_folder()
        # In a frozen or embedded program, the executable is that program.
        has_python = Path(sys.executable or "").name.lower().startswith("python")
        if not count or folder is None or not has_python:
            return
        # The claim may be taken, or no process may start. The work then goes on without helpers.
        with suppress(OSError):
            self._cleanup.enter_context(_claim(folder))
            for number in range(count):
                self._cleanup.enter_context(_helper(folder, number, count, self._needs_all))

    def on_start(self, told: event.Event) -> None:
        self.start()

    def on_end(self, told: event.Event) -> None:
        pass


@contextmanager
def _claim(folder: Path) -> Iterator[None]:
    """Let one block at a time have helpers, however many workers of a pool share the cache."""
    claim = folder / "helpers"
    if claim.exists() and time.time() - claim.stat().st_mtime > _CLAIM_SECONDS:
        claim.unlink()
    claim.touch(exist_ok=False)
    try:
        yield
    finally:
        with suppress(OSError):
            claim.unlink()


@contextmanager
def _helper(folder: Path, number: int, n_helpers: int, needs_all: bool) -> Iterator[None]:
    variables = {
        "PYTHONPATH": os.pathsep.join(map(str, sys.path)),
        "NUMBA_CACHE_DIR": str(folder.parent),
        # With one thread, a helper's own fits start no helpers.
        "OMP_NUM_THREADS": "1",
        "OPENBLAS_NUM_THREADS": "1",
    }
    with subprocess.Popen(
        [sys.executable, "-P", "-c", _PROGRAM, str(number), str(n_helpers), str(needs_all)],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        env=os.environ | variables,
    ) as process:
        try:
            yield
        finally:
            process.kill()
