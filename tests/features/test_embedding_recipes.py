"""Models are read as their outputs and configuration say, or refused."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from onnx import TensorProto
from tiny_encoder import build, configured, states, unit, weights

from labelchain._features.embedding import Embedding
from labelchain._util.errors import InputError

TEXTS = ["", "a dog", "a cat", "a Dog barks a cat sleeps"]
MODEL, TEXT = "config_sentence_transformers.json", "sentence_bert_config.json"
PROMPT = {MODEL: {"prompts": {"q": "query: ", "other": "cat "}, "default_prompt_name": "q"}}
WHOLE = {"token_embeddings": "states", "sentence_embedding": "head"}
POOLS = {
    "cls": lambda s: s[0],
    "max": lambda s: s.max(axis=0),
    "mean": lambda s: s.mean(axis=0),
    "mean_sqrt_len_tokens": lambda s: s.sum(axis=0) / len(s) ** 0.5,
    "weightedmean": lambda s: np.arange(1, len(s) + 1) @ s / sum(range(len(s) + 1)),
    "lasttoken": lambda s: s[-1],
}


def check(folder, oracle, texts=TEXTS):
    expected = [unit(oracle(text)) for text in texts]
    assert_allclose(Embedding.fetch(folder).transform(texts), expected, atol=1e-5)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"integers": TensorProto.INT32, "inputs": ["token_type_ids"]},
        {"inputs": ["position_ids"]},
        {"outputs": {"output_0": "states"}},
        {"outputs": {"pooler_output": "head", "last_hidden_state": "states"}},
        {"files": {MODEL: {"prompts": {"query": "query: "}, "default_prompt_name": None}}},
        {"files": {"config.json": {"architectures": ["BertForMaskedLM"]}}},
    ],
)
def test_the_default_is_the_mean_of_the_tokens(tmp_path, options):
    check(build(tmp_path, **options), lambda text: states(text).mean(axis=0))


@pytest.mark.parametrize(
    ("pooling", "modes"),
    [
        *(({"pooling_mode": mode}, [mode]) for mode in POOLS),
        ({"pooling_mode": list(POOLS)[::-1]}, list(POOLS)[::-1]),
        ({"pooling_mode_cls_token": True, "pooling_mode_mean_tokens": False}, ["cls"]),
        ({"pooling_mode_lasttoken": True, "pooling_mode_max_tokens": True}, ["max", "lasttoken"]),
    ],
)
def test_pooling_follows_the_configuration(tmp_path, pooling, modes):
    build(tmp_path, files=configured("Normalize", **pooling))
    check(tmp_path, lambda text: np.hstack([POOLS[mode](states(text)) for mode in modes]))


def test_a_sentence_embedding_output_stands_for_all_modules(tmp_path):
    build(tmp_path, WHOLE, configured("Dense") | PROMPT)
    check(tmp_path, lambda text: states(f"query : {text}")[0] @ weights()["dense"])


@pytest.mark.parametrize(
    ("include", "outputs", "start"), [(True, None, 0), (False, None, 3), (False, WHOLE, 3)]
)
def test_the_default_prompt_is_read_and_pooled_if_asked(tmp_path, include, outputs, start):
    build(tmp_path, outputs, configured(include_prompt=include) | PROMPT)
    check(tmp_path, lambda text: states(f"query : {text}")[start:].mean(axis=0))


def test_without_a_prompt_no_token_is_left_out(tmp_path):
    build(tmp_path, files=configured(include_prompt=False))
    check(tmp_path, lambda text: states(text).mean(axis=0))


def test_lower_case_and_fewer_dimensions(tmp_path):
    build(tmp_path, files={TEXT: {"do_lower_case": True}, MODEL: {"truncate_dim": 3}})
    check(tmp_path, lambda text: states(text.lower()).mean(axis=0)[:3])


@pytest.mark.parametrize(
    "limit", [{TEXT: {"max_seq_length": 7}}, {"tokenizer_config.json": {"model_max_length": 7}}]
)
def test_each_piece_has_the_prompt_and_keeps_to_the_limit(tmp_path, limit):
    build(tmp_path, files=configured(pooling_mode="cls") | PROMPT | limit)
    pieces = {"a dog barks": ["a dog barks"], "a dog barks a cat": ["a dog barks", "a cat"]}

    def oracle(text):
        each = [states(f"query : {piece}") for piece in pieces[text]]
        return sum(len(piece) * piece[0] for piece in each)

    check(tmp_path, oracle, list(pieces))


@pytest.mark.parametrize("files", [{}, {TEXT: {"max_seq_length": 1e30}}])
def test_no_piece_is_longer_than_128_tokens(tmp_path, files):
    expected = states("dog " * 100).sum(axis=0) + states("cat " * 100).sum(axis=0)
    check(build(tmp_path, files=files), lambda _: expected, ["dog " * 100 + "cat " * 100])


CROSS_ENCODER = {"architectures": ["BertForSequenceClassification"], "id2label": {"0": "LABEL_0"}}


@pytest.mark.parametrize(
    ("outputs", "files", "message"),
    [
        ({"logits": "head"}, {}, "no embedding model: it gives logits"),
        ({"logits": "states"}, {}, "no embedding model: it gives logits"),
        ({"start_logits": "head", "last_hidden_state": "states"}, {}, "gives start_logits"),
        ({"scores": "head"}, {}, "no embedding model: its output scores"),
        ({"sentence_embedding": "states"}, {}, "no embedding model"),
        ({"y": "states"}, {"config.json": {"architectures": ["GPT2LMHeadModel"]}}, "GPT2LMHead"),
        (None, {"config.json": CROSS_ENCODER}, "cross-encoder"),
        (None, {MODEL: {"model_type": "SparseEncoder"}}, "it is a SparseEncoder"),
        (None, {TEXT: {"transformer_task": "fill-mask"}}, "its task is fill-mask"),
        (None, {TEXT: {"modality_config": {"message": {}}}}, "modality_config"),
        (None, configured("Dense"), "cannot apply its module Dense"),
        (None, {"modules.json": [{"type": "own.Transformer"}]}, r"module own\.Transformer"),
        (None, {"modules.json": configured()["modules.json"]}, "lacks 1_Pooling/config.json"),
        (None, {"modules.json": []}, "does not list a Transformer"),
        (WHOLE, configured("Dense", include_prompt=False) | PROMPT, "without its prompt"),
        (None, configured(pooling_mode="median"), "pooling_mode.*median"),
        (None, configured(pooling_mode_median=True), "pooling_mode_median"),
        (None, {MODEL: {"default_prompt_name": "lost"}}, "default_prompt_name.*lost"),
        (None, {TEXT: {"max_seq_length": "long"}}, "max_seq_length.*long"),
        (None, {TEXT: {"max_seq_length": 2}}, "no room"),
        (None, {"modules.json": "[{"}, "modules.json is no JSON"),
        (None, {"modules.json": [3]}, "modules.json is malformed"),
        (None, {"modules.json": [{"type": "Pooling", "path": ".."}]}, "outside its folder"),
        (None, {"onnx/model.onnx": "version https://git-lfs"}, "is no ONNX file"),
    ],
)
def test_what_cannot_be_read_rightly_is_refused(tmp_path, outputs, files, message):
    with pytest.raises(InputError, match=message):
        Embedding.fetch(build(tmp_path, outputs, files))


def test_an_unknown_input_is_named(tmp_path):
    with pytest.raises(InputError, match="it needs pixel_values"):
        Embedding.fetch(build(tmp_path, inputs=["pixel_values"]))
