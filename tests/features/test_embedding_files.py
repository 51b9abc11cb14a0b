"""A saved model finds the files that it was trained with, and accepts no others."""

import hashlib
import json
import os
import shutil
from types import SimpleNamespace

import huggingface_hub
import numpy as np
import onnx
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from onnx import helper, numpy_helper
from tiny_encoder import build, configured, states, unit

import labelchain as lc
from labelchain._features.embedding import Embedding
from labelchain._features.embedding.onnx_encoder import external_weights
from labelchain._model.storage.migration import migrated
from labelchain._util.errors import InputError

TEXTS = ["a dog barks", "a cat"]
FIRST_TOKENS = [unit(states(text)[0]) for text in TEXTS]
FIRST = configured(pooling_mode="cls")
EXTERNAL = {"save_as_external_data": True, "location": "model.onnx_data"}


class Hub:
    """Serves folders as the commits of one repository, into a cache of the real layout."""

    def __init__(self, cache):
        self.cache, self.commits, self.failing = cache / "models--some--model", {}, set()
        self.from_cache = huggingface_hub.hf_hub_download

    def push(self, folder):
        self.latest = f"{len(self.commits) + 1:040x}"
        self.commits[self.latest] = folder
        return self.latest

    def download(self, name, file, revision=None, local_files_only=False):
        if local_files_only or {file, "all"} & self.failing:
            return self.from_cache(name, file, revision=revision, local_files_only=True)
        commit = revision or self.latest
        if not (source := self.commits[commit] / file).exists():
            self._made(f".no_exist/{commit}/{file}").touch()
            raise FileNotFoundError(file)
        # As in the store that repositories share, no two files need be in one folder.
        blob = self._made(f"blobs/{hashlib.sha256(source.read_bytes()).hexdigest()}/content")
        if not (link := self._made(f"snapshots/{commit}/{file}")).exists():
            link.symlink_to(shutil.copy(source, blob))
        if revision is None:
            self._made("refs/main").write_text(commit)
        return str(link)

    def info(self, name, revision):
        if "all" in self.failing:
            raise ConnectionError("offline")
        folder = self.commits[revision]
        names = [path.relative_to(folder).as_posix() for path in folder.rglob("*")]
        return SimpleNamespace(siblings=[SimpleNamespace(rfilename=name) for name in names])

    def _made(self, file):
        (self.cache / file).parent.mkdir(parents=True, exist_ok=True)
        return self.cache / file


@pytest.fixture
def hub(tmp_path, monkeypatch):
    hub = Hub(tmp_path / "cache")
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", hub.download)
    monkeypatch.setattr(huggingface_hub, "model_info", hub.info)
    return hub


def test_a_model_outlives_a_change_of_its_repository(tmp_path, hub):
    commit = hub.push(build(tmp_path / "old", files=FIRST, **EXTERNAL))
    texts, y = TEXTS * 15, np.arange(30) % 2
    chain = lc.ProbabilisticClassifierChain(lc.AutoLinks(["embedding"], "some/model"))
    lc.save(chain.fit(texts, y), tmp_path / "model.lc")
    old = Embedding.fetch("some/model")
    hub.push(build(tmp_path / "new", seed=1, **EXTERNAL))
    assert Embedding.fetch("some/model").digest != old.digest
    assert_allclose(old.transform(TEXTS), FIRST_TOKENS, atol=1e-5)
    loaded = lc.load(tmp_path / "model.lc")
    assert_array_equal(loaded.predict_proba(texts), chain.predict_proba(texts))
    shutil.rmtree(hub.cache)
    files = "onnx/model.onnx tokenizer.json modules.json 1_Pooling/config.json onnx/model.onnx_data"
    with pytest.raises(InputError, match=f"`hf download some/model {files} --revision {commit}`"):
        loaded.predict(texts)
    assert not hub.cache.exists()


@pytest.mark.parametrize(
    "saving", [{"location": "./model.onnx.data"}, {"all_tensors_to_one_file": False}]
)
def test_external_weights_may_have_any_names(tmp_path, hub, saving):
    hub.push(build(tmp_path / "model", files=FIRST, save_as_external_data=True, **saving))
    assert_allclose(Embedding.fetch("some/model").transform(TEXTS), FIRST_TOKENS, atol=1e-5)


def test_a_failed_download_is_not_taken_for_an_absent_file(tmp_path, hub):
    hub.push(build(tmp_path / "model", files=FIRST))
    hub.failing = {"modules.json"}
    with pytest.raises(InputError, match=r"modules\.json cannot be downloaded"):
        Embedding.fetch("some/model")


@pytest.mark.parametrize("lacking", ["modules.json", "1_Pooling/config.json"])
def test_a_half_cached_model_is_refused_offline(tmp_path, hub, lacking):
    commit = hub.push(build(tmp_path / "model", files=FIRST))
    Embedding.fetch("some/model")
    (hub.cache / "snapshots" / commit / lacking).unlink()
    hub.failing = {"all"}
    with pytest.raises(InputError, match=f"Only part of .* Its {lacking} .* name a folder"):
        Embedding.fetch("some/model")


def test_a_model_that_was_fetched_once_trains_offline(tmp_path, hub):
    hub.push(build(tmp_path / "model", files=FIRST))
    online = Embedding.fetch("some/model")
    hub.failing = {"all"}
    assert Embedding.fetch("some/model") == online


def test_a_flat_folder_stands_in_for_the_hub(tmp_path, hub, monkeypatch):
    hub.push(folder := build(tmp_path / "model", files=FIRST, **EXTERNAL))
    embedding = Embedding.fetch("some/model")
    shutil.rmtree(hub.cache)
    for path in list((folder / "onnx").iterdir()):
        path.rename(folder / path.name)
    (folder / "onnx").rmdir()
    monkeypatch.setenv("LABELCHAIN_EMBEDDING", str(folder))
    assert_allclose(embedding.transform(TEXTS), FIRST_TOKENS, atol=1e-5)


@pytest.mark.parametrize("file", ["onnx/model.onnx_data", "1_Pooling/config.json"])
def test_swapped_or_missing_weights_and_configuration_are_refused(tmp_path, file):
    embedding = Embedding.fetch(build(tmp_path / "ours", files=FIRST, **EXTERNAL))
    other = build(tmp_path / "other", files=configured(pooling_mode="max"), seed=1, **EXTERNAL)
    path = tmp_path / "ours" / file
    before = path.stat()
    shutil.copy(other / file, path)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    with pytest.raises(InputError, match="not the one that this model was trained with"):
        embedding.transform(TEXTS)
    path.unlink()
    with pytest.raises(InputError, match=f"lacks {file}"):
        embedding.transform(TEXTS)


def test_configuration_that_came_later_changes_nothing(tmp_path):
    embedding = Embedding.fetch(build(tmp_path))
    expected = embedding.transform(TEXTS)
    build(tmp_path, files=FIRST)
    assert_array_equal(embedding.transform(TEXTS), expected)


def test_format_2_still_averages_the_first_output(tmp_path):
    outputs = {"logits": "states", "sentence_embedding": "head"}
    build(tmp_path, outputs, FIRST, **EXTERNAL)
    (tmp_path / "sentence_bert_config.json").write_text(json.dumps({"max_seq_length": 3}))
    hashed = b"".join((tmp_path / f).read_bytes() for f in ["onnx/model.onnx", "tokenizer.json"])
    Embedding.fetch(tmp_path).transform(TEXTS)
    stored = {"name": str(tmp_path), "digest": hashlib.sha256(hashed).hexdigest()}
    vectors = Embedding(**migrated("embedding", stored, 2)).transform(TEXTS)
    assert_allclose(vectors, [unit(states(text).mean(axis=0)) for text in TEXTS], atol=1e-5)


def test_external_weights_are_found_at_any_depth(tmp_path):
    def tensor(location):
        made = numpy_helper.from_array(np.zeros(2, np.float32), location)
        onnx.external_data_helper.set_external_data(made, location)
        made.ClearField("raw_data")
        return made

    def written(location):
        constant = helper.make_node("Constant", [], ["c"], value=tensor("constant"))
        branch = helper.make_graph([constant], "branch", [], [], [tensor("./inner/weights")])
        node = helper.make_node("If", ["x"], ["y"], then_branch=branch, factor=0.5)
        graph = helper.make_graph([node], "outer", [], [], [tensor(location), tensor("constant")])
        (tmp_path / "model.onnx").write_bytes(helper.make_model(graph).SerializeToString())
        return tmp_path / "model.onnx"

    assert external_weights(written("top")) == ["constant", "inner/weights", "top"]
    with pytest.raises(InputError, match="outside its folder"):
        external_weights(written("../top"))


@pytest.mark.parametrize(
    "fields",
    [
        {"files": ("tokenizer.json",)},
        {"files": ("onnx/model.onnx", "tokenizer.json", "../other")},
        {"files": 3},
        {"commit": "../other"},
    ],
)
def test_damaged_fields_are_refused(fields):
    with pytest.raises(InputError, match="damaged"):
        Embedding("some/model", "0", **fields)
