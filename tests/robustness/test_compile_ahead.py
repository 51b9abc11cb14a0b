"""The helper processes of a first run."""

import os
import signal
import subprocess
import sys
import time

import pytest
from numba.core import config
from oracle import dependent_labels
from sklearn.naive_bayes import GaussianNB

import labelchain as lc
from labelchain._util import jit, parallel
from labelchain._util import jit as module
from labelchain._util.jit import compile_ahead, kernel


def double(x):
    return 2 * x


def wait_until(condition):
    for _ in range(2400):
        if condition():
            return
        time.sleep(0.05)
    pytest.fail("it never happened")


@pytest.fixture
def helpers(tmp_path, monkeypatch):
    """The helpers that start on eight cores with an empty cache. They hang, and do no jobs."""
    started, popen = [], subprocess.Popen

    def record(command, **options):
        process = popen(command, **options)
        if module._PROGRAM in command:
            started.append(process)
        return process

    monkeypatch.setattr(subprocess, "Popen", record)
    monkeypatch.setattr(module, "_PROGRAM", "print('noise', flush=True); input()")
    monkeypatch.setattr(parallel, "_cores", lambda: 8)
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    monkeypatch.setattr(config, "CACHE_DIR", str(tmp_path / "kernels"))
    jit._folders.cache_clear()
    yield started
    jit._folders.cache_clear()


@pytest.mark.parametrize(("n_jobs", "expected"), [(1, 0), (2, 1), (None, 3)])
def test_helpers_keep_to_n_jobs_and_end_with_the_block(helpers, n_jobs, expected, capfd):
    with pytest.raises(KeyboardInterrupt), compile_ahead(n_jobs):
        assert kernel(double)(21) == 42
        assert [helper.poll() for helper in helpers] == [None] * expected
        raise KeyboardInterrupt
    assert None not in [helper.poll() for helper in helpers]
    assert capfd.readouterr() == ("", "")


def test_a_worker_with_one_core_starts_none(helpers, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    with compile_ahead(None):
        assert not helpers


def test_a_frozen_program_does_not_start_itself(helpers, monkeypatch, tmp_path):
    (tmp_path / "my-app").symlink_to(sys.executable)
    monkeypatch.setattr(sys, "executable", str(tmp_path / "my-app"))
    with compile_ahead(2):
        assert not helpers


def test_once_something_is_cached_only_a_miss_starts_them(helpers):
    kernel(double)(21)
    with compile_ahead(2):
        kernel(double)(21)
        assert not helpers
        kernel(double)(0.5)
        assert len(helpers) == 1


def test_one_block_at_a_time_has_helpers(helpers):
    with compile_ahead(2), compile_ahead(2):
        assert len(helpers) == 1
    with compile_ahead(2):
        assert len(helpers) == 2


def test_the_claim_of_a_killed_process_lapses(helpers):
    (claim := jit.cache_folder() / "helpers").touch()
    os.utime(claim, (0, 0))
    with compile_ahead(2):
        assert helpers


def test_work_goes_on_if_a_helper_dies_or_cannot_start(helpers, monkeypatch, tmp_path):
    with compile_ahead(2):
        helpers[0].kill()
        assert kernel(double)(21) == 42
    monkeypatch.setattr(sys, "executable", str(tmp_path / "python"))
    with compile_ahead(2):
        assert kernel(double)(0.5) == 1


@pytest.mark.parametrize(("jobs", "expected"), [(1, 0), (3, 2)])
def test_commands_start_them_before_reading(helpers, run, jobs, expected):
    run("train", "missing.csv", "--tags", "tags", "-o", "m.lc", "--jobs", jobs, fails=True)
    assert len(helpers) == expected


def test_a_fit_from_python_starts_them(helpers):
    lc.ProbabilisticClassifierChain(GaussianNB(), n_jobs=2).fit(*dependent_labels())
    assert len(helpers) == 1


PARENT = """
from labelchain._util.jit import compile_ahead

print("the script runs", flush=True)
with compile_ahead(2):
    input()
"""


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
def test_a_helper_fills_the_cache_and_does_not_outlive_a_killed_parent(save, tmp_path):
    psutil = pytest.importorskip("psutil")
    with subprocess.Popen(
        [sys.executable, save("script.py", PARENT)],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        env=os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)},
    ) as parent:
        wait_until(lambda: any(tmp_path.glob(f"{jit._FOLDER_NAME}/*.kernel")))
        (helper,) = psutil.Process(parent.pid).children()
        parent.send_signal(signal.SIGKILL)
        assert parent.stdout.read() == b"the script runs\n"

    def has_ended():
        try:
            return helper.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    wait_until(has_ended)
    # Left to finish its jobs, it would have compiled the solver too.
    assert not any(tmp_path.glob("*/minimise-*"))
