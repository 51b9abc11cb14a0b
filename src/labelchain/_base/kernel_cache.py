"""Compiled kernels on disk.

numba's own cache misses an edit to a step that a kernel takes from another file, and its index
breaks if it is damaged or has two writers. This one has a folder for each state of the sources,
and no index: each compiled signature is a file that appears whole, so processes need no lock.
A file starts with its checksum, and a damaged one counts as missing.
"""

import hashlib
import os
import pickle
import shutil
import sys
import uuid
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import TypeAlias

import llvmlite
import numba
import numpy as np
from numba.core import config, serialize, sigutils
from numba.core.base import BaseContext
from numba.core.caching import NullCache
from numba.core.codegen import Codegen
from numba.core.compiler import CompileResult
from numba.core.typing import Signature
from numba.misc.appdirs import AppDirs

from labelchain import __version__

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
        if b"_base.jit import" in source or b"from numba" in source:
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
