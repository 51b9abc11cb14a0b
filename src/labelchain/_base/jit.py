"""The one switch for compiling kernels: lazily, without the GIL, cached on disk."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
from numba.core import event
from numba.core.dispatcher import Dispatcher

from labelchain._base.clock import compiler

# Reordering sums lets loops vectorise. Infinities are ordinary here, so they stay honoured.
_REORDERED_SUMS = {"reassoc", "contract", "nsz"}


class _CompileListener(event.Listener):
    """numba tells it of each compilation, and not of what comes from the cache."""

    def on_start(self, told: event.Event) -> None:
        compiler.start()

    def on_end(self, told: event.Event) -> None:
        compiler.end()


event.register("numba:compile", _CompileListener())


def _compile(function: Callable[..., Any], **options: object) -> Dispatcher:
    options.update(nogil=True, error_model="numpy", no_cfunc_wrapper=True)
    try:
        return numba.njit(cache=True, **options)(function)
    except RuntimeError:  # No cache folder is writable, so each process compiles afresh.
        return numba.njit(**options)(function)


def kernel(function: Callable[..., Any]) -> Dispatcher:
    """Compile a function of arrays and scalars, with arithmetic exactly as written."""
    return _compile(function)


def summing_kernel(function: Callable[..., Any]) -> Dispatcher:
    """Compile a function whose sums and products may be taken in any order."""
    return _compile(function, fastmath=_REORDERED_SUMS)


def lean_kernel(function: Callable[..., Any]) -> Dispatcher:
    """Compile a kernel that allocates nothing, and so need not count references to arrays."""
    return _compile(function, _nrt=False)


def inner_kernel(function: Callable[..., Any]) -> Dispatcher:
    """Compile a small step that only kernels call, to be merged into their loops.

    It cannot allocate. In return it counts no references to arrays, which would cost several
    times more than a search node does.
    """
    return numba.njit(
        error_model="numpy",
        forceinline=True,
        _nrt=False,
        no_cpython_wrapper=True,
        no_cfunc_wrapper=True,
        fastmath={"contract"},
    )(function)


def cache_folder() -> str | None:
    """Return where compiled kernels are kept, or None if no such folder is writable."""
    own = kernel(cache_folder).stats.cache_path
    if own is None:
        return None
    # Each folder of ours has its own cache: inside it, or side by side with the others.
    return str(Path(own).parents[1 if Path(own).name == "__pycache__" else 0])
