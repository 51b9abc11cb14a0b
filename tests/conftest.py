import functools
import gc
import os
import shutil
from pathlib import Path

import pytest
import typer

ROOT = Path(__file__).parent.parent

# Test processes share the cores, and idle BLAS threads spin.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
# Typer builds every command anew at each call, which would be a quarter of most commands' time.
typer.main.get_command = functools.cache(typer.main.get_command)


def pytest_collection_finish():
    """Keep the garbage collector from going through the libraries and the tests again and again."""
    gc.freeze()


@pytest.fixture
def real_data():
    if "LABELCHAIN_DATA" not in os.environ:
        pytest.skip("LABELCHAIN_DATA is not set")
    return Path(os.environ["LABELCHAIN_DATA"])


@pytest.fixture
def run(capfd, tmp_path, monkeypatch):
    """Run the command line in a scratch folder that holds the example files."""
    from labelchain._commands.cli.app import main

    for path in (ROOT / "examples").glob("*.csv"):
        shutil.copy(path, tmp_path)
    monkeypatch.chdir(tmp_path)

    def run(*words, fails=False, is_broken=False):
        with pytest.raises(SystemExit) as ended:
            main([str(word) for word in words])
        printed = capfd.readouterr()
        status = ended.value.code or 0
        assert (status not in (0, 3), status == 3) == (fails, is_broken), printed.err
        return printed

    return run


@pytest.fixture
def save(tmp_path):
    def write(name, content):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write


@pytest.fixture
def published():
    """Look up a published file, or skip the test: tests never download one."""

    def find(name):
        folder = os.environ.get("LABELCHAIN_DATA")
        if not folder or not (Path(folder) / name).exists():
            pytest.skip(f"LABELCHAIN_DATA does not hold {name}")
        return Path(folder) / name

    return find
