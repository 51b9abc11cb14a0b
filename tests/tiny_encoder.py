"""Tiny ONNX text encoders, and their token states in NumPy."""

import json

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

WORDS = ["[UNK]", "[CLS]", "[SEP]", "query", ":", "a", "dog", "cat", "Dog", "barks", "sleeps"]
WIDTH, N_PLACES = 6, 140


def weights(seed=0):
    random = np.random.default_rng(seed)
    shapes = {"words": (len(WORDS), WIDTH), "places": (N_PLACES, WIDTH), "dense": (WIDTH, 4)}
    return {name: random.normal(size=shape).astype(np.float32) for name, shape in shapes.items()}


def states(text):
    """Each token's state depends on its word, its place and the rest of the text."""
    ids, table = [WORDS.index(word) for word in ["[CLS]", *text.split(), "[SEP]"]], weights()
    own = table["words"][ids].astype(float) + table["places"][: len(ids)]
    return np.tanh(own + own.mean(axis=0))


def unit(vector):
    return vector / np.linalg.norm(vector)


def build(folder, outputs=None, files=None, *, integers=TensorProto.INT64, inputs=(), **saving):
    """`outputs` maps names to "states", or to "head": a dense layer on the first token."""
    outputs = outputs or {"last_hidden_state": "states"}
    node = helper.make_node
    nodes = [
        node("Gather", ["words", "input_ids"], ["of_words"]),
        node("CumSum", ["attention_mask", "one"], ["counts"], exclusive=1),
        node("Gather", ["places", "position_ids" if "position_ids" in inputs else "counts"], ["p"]),
        node("Add", ["of_words", "p"], ["own"]),
        node("ReduceMean", ["own"], ["context"], axes=[1]),
        node("Add", ["own", "context"], ["mixed"]),
        node("Tanh", ["mixed"], ["states"]),
        node("Gather", ["states", "zero"], ["first"], axis=1),
        node("MatMul", ["first", "dense"], ["head"]),
        *(node("Identity", [value], [name]) for name, value in outputs.items()),
    ]
    arrays = weights(saving.pop("seed", 0))
    graph = helper.make_graph(
        nodes,
        "tiny",
        [
            helper.make_tensor_value_info(name, integers, ["rows", "tokens"])
            for name in ["input_ids", "attention_mask", *inputs]
        ],
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in outputs],
        [numpy_helper.from_array(array, name) for name, array in arrays.items()]
        + [helper.make_tensor(n, TensorProto.INT64, [], [v]) for n, v in [("zero", 0), ("one", 1)]],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    (folder / "onnx").mkdir(parents=True, exist_ok=True)
    onnx.save(model, folder / "onnx" / "model.onnx", size_threshold=0, **saving)
    for name, content in {"tokenizer.json": _TOKENIZER, **(files or {})}.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(content if isinstance(content, str) else json.dumps(content))
    return folder


def configured(*more_modules, **pooling):
    """The files that sentence-transformers writes for its modules."""
    modules = [
        {"path": f"{at}_{kind}" if at else "", "type": f"sentence_transformers.models.{kind}"}
        for at, kind in enumerate(["Transformer", "Pooling", *more_modules])
    ]
    return {
        "modules.json": modules,
        "1_Pooling/config.json": {"word_embedding_dimension": WIDTH, **pooling},
    }


_TOKENIZER = {
    "version": "1.0",
    "added_tokens": [],
    "pre_tokenizer": {"type": "BertPreTokenizer"},
    "post_processor": {"type": "BertProcessing", "cls": ["[CLS]", 1], "sep": ["[SEP]", 2]},
    "model": {
        "type": "WordPiece",
        "unk_token": "[UNK]",
        "continuing_subword_prefix": "##",
        "max_input_chars_per_word": 100,
        "vocab": {word: number for number, word in enumerate(WORDS)},
    },
}
