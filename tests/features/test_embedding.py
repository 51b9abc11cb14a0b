"""These download a real model, so they run only where LABELCHAIN_TEST_EMBEDDING names one."""

import os
import shutil
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import labelchain as lc
from labelchain._features.embedding import Embedding
from labelchain._features.embedding.onnx_encoder import OnnxEncoder
from labelchain._features.embedding.sources import local_paths

ANIMALS = "dog cat horse cow sheep goat pig rabbit tiger lion wolf bear zebra otter camel mouse"
TOOLS = (
    "hammer wrench drill saw pliers chisel shovel axe screwdriver rake crowbar mallet clamp knife"
)


@pytest.fixture
def name():
    if "LABELCHAIN_TEST_EMBEDDING" not in os.environ:
        pytest.skip("LABELCHAIN_TEST_EMBEDDING is not set")
    return os.environ["LABELCHAIN_TEST_EMBEDDING"]


def paths(name):
    embedding = Embedding.fetch(name)
    return local_paths(embedding.name, embedding.files, embedding.commit, "").values()


def test_vectors_are_the_mean_of_the_tokens_of_a_padded_batch(name):
    texts = ["", "A short one.", "Another text, which is somewhat longer than that: ważne 日本"]
    ours = Embedding.fetch(name).transform(texts)
    # Only now is its telemetry off.
    import onnxruntime
    from tokenizers import Tokenizer

    network, vocabulary = paths(name)
    tokenizer = Tokenizer.from_file(str(vocabulary))
    encodings = getattr(tokenizer, "compile", lambda: tokenizer)().encode_batch(texts)
    ids, mask = (
        np.array([e.ids for e in encodings]),
        np.array([e.attention_mask for e in encodings]),
    )
    inputs = {"input_ids": ids, "attention_mask": mask, "token_type_ids": 0 * ids}
    sums = (onnxruntime.InferenceSession(network).run(None, inputs)[0] * mask[..., None]).sum(
        axis=1
    )
    assert_allclose(ours, sums / np.linalg.norm(sums, axis=1, keepdims=True), atol=1e-5)


def test_the_end_of_a_long_text_counts(name):
    start = "The weather was mild on that day. " * 20
    texts = [start + "My dog barks at cats. " * 20, start + "The bank raised its rates. " * 20]
    vectors = Embedding.fetch(name).transform([*texts, "a barking dog"])
    assert vectors[0] @ vectors[2] > vectors[1] @ vectors[2] + 0.1


def test_it_knows_new_words_and_embeds_each_text_once(name, monkeypatch):
    words = np.array([*ANIMALS.split(), *TOOLS.split()])
    texts, y = [f"I saw a {word}" for word in words], np.isin(words, ANIMALS.split())
    embedded, embed = [], OnnxEncoder._embed
    monkeypatch.setattr(
        OnnxEncoder,
        "_embed",
        lambda self, texts, n: embedded.extend(texts) or embed(self, texts, n),
    )
    chain = lc.ProbabilisticClassifierChain(lc.AutoLinks(embedding=name))
    report = lc.evaluate(chain, texts, y[:, None], cv=3)
    assert report.summary["subset_loss"][0] < 0.2
    assert sorted(embedded) == sorted(texts)


def test_a_missing_or_different_model_is_a_clear_error(name, tmp_path, monkeypatch):
    folder = tmp_path / "encoder"
    folder.mkdir()
    for path in paths(name):
        shutil.copy(path, folder)
    texts = [f"there is a {word}" for word in (ANIMALS + " " + TOOLS).split()]
    chain = lc.ProbabilisticClassifierChain(lc.AutoLinks(["embedding"], folder))
    lc.save(chain.fit(texts, np.arange(len(texts)) < 16), tmp_path / "model.lc")
    expected, moved = chain.predict(texts), folder.rename(tmp_path / "moved")
    loaded = lc.load(tmp_path / "model.lc")
    with pytest.raises(ValueError, match=r"not on this machine.*LABELCHAIN_EMBEDDING"):
        loaded.predict(texts)
    monkeypatch.setenv("LABELCHAIN_EMBEDDING", str(moved))
    assert_array_equal(loaded.predict(texts), expected)
    with (moved / "tokenizer.json").open("a") as file:
        file.write(" ")
    with pytest.raises(ValueError, match="not the one that this model was trained with"):
        loaded.predict(texts)


def test_a_whole_download_trains_offline(name, tmp_path, monkeypatch):
    """`hf download` does not mark the files that a model lacks, but it keeps their list."""
    import huggingface_hub

    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))
    huggingface_hub.snapshot_download(name, allow_patterns=["*.json", "onnx/model.onnx"])
    with monkeypatch.context() as offline:
        offline.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
        from_the_cache = Embedding.fetch(name)
    assert from_the_cache == Embedding.fetch(name)


def test_predicting_downloads_nothing(monkeypatch):
    import huggingface_hub

    def download(name, file, revision, local_files_only):
        assert local_files_only
        asked.append(name)
        raise FileNotFoundError

    asked = []
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    with pytest.raises(ValueError, match="hf download some/model"):
        Embedding("some/model", "0").transform(["text"])
    assert asked == ["some/model"]


def test_a_folder_without_a_model_and_a_missing_extra_are_named(tmp_path, monkeypatch):
    with pytest.raises(ValueError, match=r"lacks model\.onnx"):
        Embedding.fetch(tmp_path)
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    with pytest.raises(ValueError, match=r'`embed` extra.* pip install "\.\[embed\]"$'):
        Embedding.fetch(tmp_path)


def test_the_tune_extra_is_named_wherever_it_is_needed(tmp_path, monkeypatch, run):
    monkeypatch.setitem(sys.modules, "sentence_transformers", None)
    (tmp_path / "model.safetensors").touch()
    stored = Embedding(str(tmp_path), "0", ("model.safetensors",))
    for use in (lambda: Embedding.fetch(tmp_path), lambda: stored.transform(["a"])):
        with pytest.raises(ValueError, match=r'`tune` extra.* pip install "\.\[tune\]"$'):
            use()
    train = (
        "train",
        "tickets.csv",
        "--tags",
        "tags",
        "--learner",
        "auto",
        "-o",
        "m.lc",
        "--fine-tune",
    )
    assert 'pip install ".[tune]"' in run(*train, "--embed", tmp_path, fails=True).err
    assert "--fine-tune needs" in run(*train, fails=True).err


@pytest.mark.parametrize(
    ("params", "cause"),
    [
        ({"fine_tune": True}, "needs an embedding model"),
        ({"scorers": ["tuned"]}, "needs an embedding model"),
        ({"fine_tune": "no"}, "True or False"),
    ],
)
def test_tuning_needs_a_model(params, cause):
    with pytest.raises(ValueError, match=cause):
        lc.ProbabilisticClassifierChain(lc.AutoLinks(**params)).fit(TOOLS.split(), [0, 1] * 7)
