"""Compiling kernels with numba: their options, their cache on disk, and helper processes.

A kernel is compiled at its first call, and runs without the GIL.
"""

import hashlib
import os
import pickle
import shutil
import subprocess
import sys
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any, TypeAlias

import llvmlite
import numba
import numpy as np
from numba.core import config, event, serialize, sigutils
from numba.core.base import BaseContext
from numba.core.caching import NullCache
from numba.core.codegen import Codegen
from numba.core.compiler import CompileResult
from numba.core.dispatcher import Dispatcher
from numba.core.typing import Signature
from numba.misc.appdirs import AppDirs

from labelchain import __version__
from labelchain._util.parallel import count_threads
from labelchain._util.progress import compiler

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


# Compiled kernels on disk.
#
# numba's own cache misses an edit to a step that a kernel takes from another file, and its index
# breaks if it is damaged or has two writers. This one has a folder for each state of the sources,
# and no index: each compiled signature is a file that appears whole, so processes need no lock. A
# file starts with its checksum, and a damaged one counts as missing.

_PACKAGE = Path(__file__).parents[1]
_PREFIX = "labelchain-kernels-"
# Several installations may share one place, so an upgrade cannot delete all other folders.
_FOLDERS_KEPT = 8
_CHECKSUM_BYTES = 32
# Those of numba's settings that change the machine code, apart from the choice of processor.
_CODE_SETTINGS = (
    "BOUNDSCHECK",
    "DEBUGINFO_DEFAULT",
    "DEBUG_NRT",
    "LOOP_VECTORIZE",
    "OPT",
    "SLP_VECTORIZE",
    "USING_SVML",
)

AnySignature: TypeAlias = Signature | tuple[numba.types.Type, ...]


def kernel_sources() -> Iterator[Path]:
    """Yield the files that define kernels, or the operations and options that they are built on."""
    for path in sorted(_PACKAGE.rglob("[!.]*.py")):
        source = path.read_bytes()
        if b"_util.jit import" in source or b"from numba" in source:
            yield path


def _folder_name() -> str:
    versions = __version__, numba.__version__, llvmlite.__version__, np.__version__, sys.version
    digest = hashlib.sha256(repr(versions).encode())
    for path in kernel_sources():
        digest.update(path.read_bytes())
    return _PREFIX + digest.hexdigest()[:16]


# Read now, so that an upgrade under a running process cannot give its old code the new name.
_FOLDER_NAME = _folder_name()


@cache
def _folders() -> tuple[list[Path], Path | None]:
    """Return the folders to read, and the one to write. The places are those that numba uses."""
    user_cache = AppDirs(appname="numba", appauthor=False).user_cache_dir
    readable = []
    for place in filter(None, [config.CACHE_DIR, _PACKAGE / "__pycache__", user_cache]):
        folder = Path(place).absolute() / _FOLDER_NAME
        readable.append(folder)
        with suppress(OSError):
            folder.mkdir(parents=True, exist_ok=True)
            if os.access(folder, os.W_OK):
                _drop_least_used(folder)
                return readable, folder
    return readable, None


def cache_folder() -> Path | None:
    """Return where compiled kernels are written, or None if no such folder is writable."""
    return _folders()[1]


def cache_is_empty() -> bool:
    return not any(any(folder.glob("*.kernel")) for folder in _folders()[0])


def _drop_least_used(in_use: Path) -> None:
    with suppress(OSError):  # Another process may be doing the same.
        os.utime(in_use)
        others = set(in_use.parent.glob(f"{_PREFIX}*")) - {in_use}
        latest_first = sorted(others, key=os.path.getmtime, reverse=True)
        for folder in latest_first[_FOLDERS_KEPT - 1 :]:
            shutil.rmtree(folder, ignore_errors=True)


def _checksum(file_name: str, payload: bytes) -> bytes:
    return hashlib.sha256(f"{_FOLDER_NAME}/{file_name}".encode() + payload).digest()


class KernelCache(NullCache):
    """What a numba dispatcher asks before it compiles a signature, and tells afterwards."""

    # Why a kernel could not be saved, as on a full disk. It runs all the same.
    last_failure: OSError | None = None

    def __init__(self, module: str, name: str) -> None:
        self._module, self._name = module, name

    def load_overload(self, signature: AnySignature, context: BaseContext) -> CompileResult | None:
        context.refresh()
        name = self._file_name(signature, context.codegen())
        for folder in _folders()[0]:
            try:
                content = (folder / name).read_bytes()
            except OSError:
                continue
            checksum, payload = content[:_CHECKSUM_BYTES], content[_CHECKSUM_BYTES:]
            if checksum == _checksum(name, payload):
                return CompileResult._rebuild(context, *pickle.loads(payload))
        return None

    def save_overload(self, signature: AnySignature, result: CompileResult) -> None:
        # Such globals are addresses in this process.
        if (folder := cache_folder()) is None or result.library.has_dynamic_globals:
            return
        name = self._file_name(signature, result.codegen)
        payload = serialize.dumps(result._reduce())
        draft = folder / f"{uuid.uuid4().hex}.part"
        try:
            folder.mkdir(parents=True, exist_ok=True)
            draft.write_bytes(_checksum(name, payload) + payload)
            draft.replace(folder / name)
        except OSError as failure:
            KernelCache.last_failure = failure
            with suppress(OSError):
                draft.unlink()

    def _file_name(self, signature: AnySignature, codegen: Codegen) -> str:
        types = [str(own) for own in sigutils.normalize_signature(signature)[0]]
        settings = [getattr(config, name) for name in _CODE_SETTINGS]
        key = self._module, types, codegen.magic_tuple(), settings
        return f"{self._name}-{hashlib.sha256(repr(key).encode()).hexdigest()[:16]}.kernel"


# Compiling on the idle cores.
#
# numba compiles one kernel at a time, so more cores need more processes. While this process works
# as usual, helper processes run small jobs that put the kernels it will need later into the cache.
# It never waits for them: whatever is not in the cache in time, it compiles itself.

# Each takes some 400 MB, and more would only wait for the longest job.
_MOST_FOR_A_FIT, _MOST_FOR_ALL = 3, 7
# By then the helpers are done, or the claim was left by a process that was killed.
_CLAIM_SECONDS = 60
# A new interpreter, since a fork is unsafe among threads and `multiprocessing` would run the
# user's script again. Collecting garbage rarely makes the imports and the compiler quicker.
_PROGRAM = """
import gc, sys
gc.set_threshold(100_000)
from labelchain._commands.warmup import run_helper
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
    """Starts the helper processes at the first compilation."""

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
