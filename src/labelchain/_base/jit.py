"""The one switch for compiling kernels: lazily, without the GIL, cached on disk."""

from collections.abc import Callable
from typing import Any

import numba
from numba.core import event
from numba.core.dispatcher import Dispatcher

from labelchain._base.clock import compiler
from labelchain._base.kernel_cache import KernelCache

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
    dispatcher = numba.njit(**options)(function)
    dispatcher._cache = KernelCache(function.__module__, function.__name__)
    return dispatcher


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
