import os
from pathlib import Path

import pytest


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
