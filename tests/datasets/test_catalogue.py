import hashlib
import os
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from labelchain._files import catalogue
from labelchain._files.catalogue import CREDITS, NAMES, fetch_dataset
from labelchain._util.errors import InputError

CONTENT = b"@relation 'r -C 1'\n@attribute y {0,1}\n@attribute x real\n@data\n1,2.5\n0,3\n"
SHAPES = {
    "bibtex": (7395, 1836, 159),
    "corel5k": (5000, 499, 374),
    "emotions": (593, 72, 6),
    "enron": (1702, 1001, 53),
    "flags": (194, 19, 7),
    "image": (2000, 135, 5),
    "mediamill": (2500, 120, 101),
    "medical": (978, 1449, 45),
    "reuters": (7119, 243, 7),
    "scene": (2407, 294, 6),
    "slashdot": (3782, 1079, 22),
    "yeast": (2417, 103, 14),
    "cal500": (502, 68, 174),
    "delicious": (16105, 500, 983),
}


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests += 1
        self.send_response(self.server.status)
        self.send_header("Content-Length", str(len(CONTENT)))
        self.end_headers()
        self.wfile.write(self.server.body)

    def log_message(self, *_):
        pass


@pytest.fixture
def server(tmp_path, monkeypatch):
    """A loopback server, and a catalogue whose only set is on it."""
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.body, server.status, server.requests = CONTENT, 200, 0
        url = f"http://127.0.0.1:{server.server_port}/toy.arff"
        file = {"file": "toy.arff", "url": url, "sha256": hashlib.sha256(CONTENT).hexdigest()}
        monkeypatch.setattr(catalogue, "SOURCES", {"toy": {"files": [file]}})
        monkeypatch.setenv("LABELCHAIN_DATA", str(tmp_path))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        thread = threading.Thread(target=server.serve_forever, args=(0.01,))
        thread.start()
        yield server
        server.shutdown()
        thread.join()


def test_downloads_once(server, tmp_path, capsys):
    for _ in range(2):
        assert fetch_dataset("toy").X.tolist() == [[2.5], [3]]
    assert server.requests == 1
    assert (tmp_path / "toy/toy.arff").read_bytes() == CONTENT
    assert capsys.readouterr().out == ""


@pytest.mark.skipif(os.name == "nt", reason="Windows has no umask")
def test_others_can_read_a_download(server, tmp_path):
    before = os.umask(0o022)
    try:
        fetch_dataset("toy")
    finally:
        os.umask(before)
    assert (tmp_path / "toy/toy.arff").stat().st_mode & 0o777 == 0o644


def test_default_folder(server, tmp_path, monkeypatch):
    monkeypatch.delenv("LABELCHAIN_DATA")
    monkeypatch.setattr("pooch.os_cache", lambda name: tmp_path / name)
    fetch_dataset("toy")
    assert (tmp_path / "labelchain/toy/toy.arff").is_file()


@pytest.mark.parametrize(
    ("body", "status", "message"),
    [
        (CONTENT.replace(b"3", b"4"), 200, "does not match its checksum"),
        (CONTENT[:20], 200, r"(?i)save .* as .*toy.toy\.arff"),
        (CONTENT, 503, r"Save http://127.0.0.1:\d+/toy.arff as .*toy.toy\.arff"),
    ],
    ids=["checksum", "interrupted", "unavailable"],
)
def test_a_failed_download_leaves_nothing(server, tmp_path, body, status, message):
    server.body, server.status = body, status
    with pytest.raises(InputError, match=message):
        fetch_dataset("toy")
    assert list((tmp_path / "toy").iterdir()) == []
    server.body, server.status = CONTENT, 200
    assert len(fetch_dataset("toy").Y) == 2


def test_a_changed_file_is_neither_used_nor_overwritten(server, tmp_path):
    (tmp_path / "toy").mkdir()
    (tmp_path / "toy/toy.arff").write_text("mine")
    with pytest.raises(InputError, match="checksum"):
        fetch_dataset("toy")
    assert server.requests == 0


def test_names():
    assert set(NAMES) == set(CREDITS) == set(SHAPES)
    with pytest.raises(InputError, match="Choose from bibtex"):
        fetch_dataset("yaest")


@pytest.mark.parametrize("name", NAMES)
def test_published_sets(published, name):
    for file in catalogue.SOURCES[name]["files"]:
        published(f"{name}/{file['file']}")
    data = fetch_dataset(name)
    assert (*data.X.shape, data.Y.shape[1]) == SHAPES[name]
    assert (len(data.Y), len(data.feature_names), len(data.label_names)) == SHAPES[name]
