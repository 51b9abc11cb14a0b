import json
import os
import shutil

import huggingface_hub
import numpy as np
import pytest
import tiny_encoder
import torch
from numpy.testing import assert_allclose
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer import modules
from tiny_transformer import MOST_TOKENS, build
from tokenizers import Tokenizer

from labelchain._features.embedding import Embedding
from labelchain._util.errors import InputError

TEXTS = ["a dog", "", "the old red saw : a new axe", "Cow, zebra é", "cat.png"]
PROMPTED = {"prompts": {"query": "query : "}, "default_prompt_name": "query"}


def theirs(model, texts=TEXTS):
    return SentenceTransformer(str(model)).encode(texts, normalize_embeddings=True)


@pytest.mark.parametrize(
    "settings",
    [{}, {"pooling": "cls"}, {"pooling": "max", "dense": True}, PROMPTED, {"truncate_dim": 5}],
)
def test_vectors_are_sentence_transformers_own(tmp_path, settings):
    folder = build(tmp_path, **settings)
    assert_allclose(Embedding.fetch(folder).transform(TEXTS), theirs(folder), atol=1e-5)


@pytest.mark.parametrize("name", os.environ.get("LABELCHAIN_TEST_SENTENCE_MODELS", "").split())
def test_downloaded_models_give_their_own_vectors(name):
    embedding = Embedding.fetch(name, tunable=True)
    assert len(embedding.commit) == 40
    assert_allclose(embedding.transform(TEXTS), theirs(name), atol=1e-5)


@pytest.mark.parametrize(
    "lacking", ["modules.json", "config_sentence_transformers.json", "sentence_bert_config.json"]
)
def test_a_half_cached_model_is_refused_offline(tmp_path, monkeypatch, lacking):
    cached, commit = tmp_path / "models--some--model", "1" * 40
    folder = build(cached / "snapshots" / commit, "cls")
    (cached / "refs").mkdir()
    (cached / "refs" / "main").write_text(commit)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    assert_allclose(Embedding.fetch("some/model").transform(TEXTS), theirs(folder), atol=1e-5)
    (folder / lacking).unlink()
    with pytest.raises(InputError, match=f"Only part of .* Its {lacking} "):
        Embedding.fetch("some/model")
    shutil.rmtree(build(folder, "cls") / "1_Pooling")
    with pytest.raises(InputError, match="cannot be read"):
        Embedding.fetch("some/model")


def test_a_table_of_word_vectors_is_a_model_too(encoder, tmp_path):
    table = modules.StaticEmbedding(Tokenizer.from_file(str(encoder / "tokenizer.json")), None, 8)
    SentenceTransformer(modules=[table]).save(str(tmp_path), create_model_card=False)
    assert_allclose(Embedding.fetch(tmp_path).transform(TEXTS), theirs(tmp_path), atol=1e-5)


def test_a_long_text_is_the_mean_of_its_pieces(encoder):
    pieces = [" ".join([word] * (MOST_TOKENS - 2)) for word in ("dog", "saw", "old")]
    total = SentenceTransformer(str(encoder)).encode(pieces).sum(axis=0)
    ours = Embedding.fetch(encoder).transform([" ".join(pieces)])
    assert_allclose(ours[0], total / np.linalg.norm(total), atol=1e-5)


def test_an_export_that_lacks_a_module_gives_way_to_the_whole_model(tmp_path):
    folder = build(tmp_path / "whole", dense=True)
    shutil.copytree(tiny_encoder.build(tmp_path / "export") / "onnx", folder / "onnx")
    assert_allclose(Embedding.fetch(folder).transform(TEXTS), theirs(folder), atol=1e-5)


def test_weights_in_the_older_format_are_read(tmp_path):
    folder = build(tmp_path)
    expected = theirs(folder)
    torch.save(
        SentenceTransformer(str(folder))[0].auto_model.state_dict(), folder / "pytorch_model.bin"
    )
    (folder / "model.safetensors").unlink()
    assert_allclose(Embedding.fetch(folder).transform(TEXTS), expected, atol=1e-5)


@pytest.mark.parametrize(
    "file", ["model.safetensors", "2_Dense/model.safetensors", "1_Pooling/config.json", "new.json"]
)
def test_changed_files_are_refused(tmp_path, file):
    embedding = Embedding.fetch(build(tmp_path / "ours", dense=True))
    other = build(tmp_path / "other", "cls", dense=True, seed=1)
    (other / "new.json").write_text("{}")
    shutil.copy(other / file, tmp_path / "ours" / file)
    with pytest.raises(InputError, match="not the one that this model was trained with"):
        embedding.transform(TEXTS)


@pytest.mark.parametrize("file", ["modules.json", "config.json"])
def test_a_models_own_code_never_runs(tmp_path, file):
    folder, mark = build(tmp_path / "model"), tmp_path / "ran"
    (folder / "own.py").write_text(f"open({str(mark)!r}, 'w')")
    content = json.loads((folder / file).read_text())
    if file == "modules.json":
        content[1]["type"] = "own.Pooling"
    else:
        content |= {"model_type": "own", "auto_map": {"AutoConfig": "own.C", "AutoModel": "own.M"}}
    (folder / file).write_text(json.dumps(content))
    with pytest.raises(InputError, match="code of its own"):
        Embedding.fetch(folder)
    assert not mark.exists()


def test_a_cross_encoder_is_refused(tmp_path):
    config = build(tmp_path) / "config.json"
    scoring = {"architectures": ["BertForSequenceClassification"], "id2label": {"0": "score"}}
    config.write_text(json.dumps(json.loads(config.read_text()) | scoring))
    with pytest.raises(InputError, match="cross-encoder"):
        Embedding.fetch(tmp_path)


def test_an_export_alone_cannot_be_tuned(tmp_path):
    with pytest.raises(InputError, match="has no PyTorch weights"):
        Embedding.fetch(tiny_encoder.build(tmp_path), tunable=True)
