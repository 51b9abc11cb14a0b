"""These need the tune extra, and no download: `make test-tune` runs them on a tiny encoder."""

from importlib.util import find_spec

import pytest

collect_ignore_glob = [] if find_spec("sentence_transformers") else ["test_*.py"]


@pytest.fixture(scope="session")
def encoder(tmp_path_factory):
    from tiny_transformer import build

    return build(tmp_path_factory.mktemp("encoder"))


@pytest.fixture(autouse=True)
def bold_steps(monkeypatch):
    """The tiny encoder starts from noise, so it has much further to go than a pretrained one."""
    monkeypatch.setattr("labelchain._features.embedding.tuning._RATE", 3e-3)
