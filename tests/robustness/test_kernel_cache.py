"""The kernel cache under upgrades, damage, races, and folders that cannot be written."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from numba.core import config

from labelchain._util import jit
from labelchain._util.jit import kernel

STEP = """
from labelchain._util.jit import inner_kernel

@inner_kernel
def step(x):
    return x + {}
"""
OUTER = """
from labelchain._util.jit import kernel
from labelchain.step import step

@kernel
def outer(x):
    return step(x)

@kernel
def second(values):
    return values[1]
"""


def double(x):
    return 2 * x


def compiles(value=21):
    """Call a kernel as a new process would, and tell whether it had to be compiled."""
    fresh = kernel(double)
    assert fresh(value) == 2 * value
    return bool(fresh.stats.cache_misses)


@pytest.fixture
def places(tmp_path, monkeypatch):
    """The three places of a cache, in order, as they are before a process first looks."""
    (tmp_path / "package").mkdir()
    monkeypatch.setattr(config, "CACHE_DIR", str(tmp_path / "chosen"))
    monkeypatch.setattr(jit, "_PACKAGE", tmp_path / "package")
    monkeypatch.setattr(jit.AppDirs, "user_cache_dir", str(tmp_path / "user"))
    monkeypatch.setattr(jit.KernelCache, "last_failure", None)
    jit._folders.cache_clear()
    yield tmp_path / "chosen", tmp_path / "package" / "__pycache__", tmp_path / "user"
    jit._folders.cache_clear()


@pytest.fixture
def python(tmp_path):
    """Start programs on a copy of the package, with a kernel whose step is in another file."""
    package = tmp_path / "labelchain"
    skipped = shutil.ignore_patterns("__pycache__")
    shutil.copytree(Path(jit.__file__).parents[1], package, ignore=skipped)
    (package / "step.py").write_text(STEP.format(1))
    (package / "outer.py").write_text(OUTER)
    own = {"PYTHONPATH": str(tmp_path), "NUMBA_CACHE_DIR": str(tmp_path / "cache")}

    def start(program, **variables):
        command = [sys.executable, "-B", "-c", f"from labelchain.outer import *\n{program}"]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        return subprocess.Popen(command, env=os.environ | own | variables, text=True, **pipes)

    return start


def printed(process):
    words = process.communicate()[0].split()
    assert process.returncode == 0
    return words


def test_an_upgrade_of_a_shared_step_reaches_its_kernels(python, tmp_path):
    program = "print(outer(10), len(outer.stats.cache_misses))"
    assert printed(python(program)) == ["11", "1"]
    (tmp_path / "labelchain" / "no_kernels.py").write_text("x = 1")
    assert printed(python(program)) == ["11", "0"]
    (tmp_path / "labelchain" / "step.py").write_text(STEP.format(2))
    assert printed(python(program)) == ["12", "1"]


def test_bounds_checking_gets_kernels_of_its_own(python):
    program = """
import numpy as np
try:
    print(second(np.arange(2)[:1]))
except IndexError:
    print("refused")
"""
    assert printed(python(program, NUMBA_BOUNDSCHECK="0")) == ["1"]
    assert printed(python(program, NUMBA_BOUNDSCHECK="1")) == ["refused"]


def test_another_processor_gets_kernels_of_its_own(places, monkeypatch):
    assert compiles() and not compiles()
    codegen = type(kernel(double).targetctx.codegen())
    monkeypatch.setattr(codegen, "magic_tuple", lambda self: ("another", "processor", ""))
    assert compiles()


@pytest.mark.parametrize("library", [jit.numba, jit.llvmlite, jit.np])
def test_another_compiler_gets_a_folder_of_its_own(library, monkeypatch):
    before = jit._folder_name()
    monkeypatch.setattr(library, "__version__", "99")
    assert jit._folder_name() != before


def test_first_runs_at_once_leave_every_signature_right(python):
    program = """
import numpy as np
print(flush=True)
input()
print(*(outer(np.dtype(kind).type(7.5)) for kind in {!r}), len(outer.stats.cache_misses))
"""
    racers = [python(program.format(kinds)) for kinds in ("qdb", "fdh")]
    for racer in racers:
        racer.stdout.readline()
    for racer in racers:
        print(file=racer.stdin, flush=True)
    assert [printed(racer)[:3] for racer in racers] == [["8", "8.5", "8"], ["8.5", "8.5", "8"]]
    later = python(program.format("qdbfh"))
    assert later.communicate("\n")[0].split() == ["8", "8.5", "8", "8.5", "8", "0"]


def flip_a_bit(content):
    middle = len(content) // 2
    return content[:middle] + bytes([content[middle] ^ 1]) + content[middle + 1 :]


@pytest.mark.parametrize(
    "damage",
    [lambda _: b"", lambda own: own[: len(own) // 2], lambda own: bytes(len(own)), flip_a_bit],
    ids=["emptied", "truncated", "zeroed", "garbled"],
)
def test_a_damaged_file_heals(places, damage):
    assert compiles()
    (path,) = jit.cache_folder().iterdir()
    path.write_bytes(damage(path.read_bytes()))
    assert compiles() and not compiles()


def test_one_signatures_code_is_not_run_for_another(places):
    assert compiles(21) and compiles(0.25)
    one, other = jit.cache_folder().iterdir()
    shutil.copy(one, other)
    assert compiles(21) + compiles(0.25) == 1


def test_a_cache_deleted_under_a_process_comes_back(places):
    assert compiles()
    shutil.rmtree(places[0])
    assert compiles() and not compiles()


def test_only_the_folders_used_last_are_kept(places):
    old = [places[0] / f"labelchain-kernels-{age}" for age in range(12)]
    for age, folder in enumerate([*old, foreign := places[0] / "another-library"]):
        folder.mkdir(parents=True)
        (folder / "a.kernel").touch()
        os.utime(folder, (1000 - age, 1000 - age))
    in_use = jit.cache_folder()
    assert set(places[0].iterdir()) == {in_use, foreign, *old[:7]}


@pytest.mark.parametrize("n_blocked", range(3))
def test_the_first_place_that_can_be_written_is_used(places, n_blocked):
    for place in places[:n_blocked]:
        place.touch()  # Permissions would not stop root.
    assert compiles() and not compiles()
    assert jit.cache_folder().parent == places[n_blocked]


def test_kernels_compile_where_nothing_can_be_cached(places, run):
    for place in places:
        place.touch()
    assert compiles() and compiles()
    assert "No cache folder is writable" in run("warmup", fails=True).err


def test_a_cache_that_has_become_read_only_is_still_read(places, monkeypatch):
    assert compiles()
    jit._folders.cache_clear()
    monkeypatch.setattr(os, "access", lambda path, mode: False)
    assert jit.cache_folder() is None
    assert not compiles() and not jit.cache_is_empty()


def test_a_full_disk_stops_only_warmup(places, run, monkeypatch):
    def refuse(path, content):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(Path, "write_bytes", refuse)
    assert compiles()
    monkeypatch.setattr("labelchain._commands.warmup._JOBS", ())
    assert "No space left on device" in run("warmup", fails=True).err
