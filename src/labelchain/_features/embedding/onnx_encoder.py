"""Texts through a tokenizer and an ONNX network."""

import json
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING

import numpy as np

from labelchain._features.embedding.configuration import (
    SENTENCE_OUTPUT,
    TOKEN_OUTPUTS,
    Configuration,
    refuse,
)
from labelchain._features.embedding.encoder import PIECE_TOKENS, Encoder
from labelchain._features.embedding.sources import (
    NeedsTorch,
    is_inside,
    onnxruntime_without_telemetry,
)
from labelchain._util.errors import InputError
from labelchain._util.parallel import run_each

if TYPE_CHECKING:
    from google.protobuf.message import Message

_BATCH_TOKENS = 512
_INPUT_TYPES: dict[str, type[np.generic]] = {
    "tensor(int64)": np.int64,
    "tensor(int32)": np.int32,
    "tensor(float)": np.float32,
    "tensor(bool)": np.bool_,
}


class OnnxEncoder(Encoder[str]):
    """Does what sentence-transformers would, as far as the `configuration` says."""

    def __init__(self, network: "Network", vocabulary: Path, configuration: Configuration) -> None:
        from tokenizers import Tokenizer

        super().__init__()
        self.network, self._configuration = network, configuration
        stated = json.loads(vocabulary.read_bytes()) | {"truncation": None, "padding": None}
        if configuration.lower_case:
            steps = filter(None, [{"type": "Lowercase"}, stated.get("normalizer")])
            stated["normalizer"] = {"type": "Sequence", "normalizers": list(steps)}
        tokenizer = Tokenizer.from_str(json.dumps(stated))
        # From version 1, a tokenizer must be compiled. transformers needs an earlier version.
        self._tokenizer = getattr(tokenizer, "compile", lambda: tokenizer)()
        # The marks that the model wants around a text, such as [CLS] and [SEP].
        marks = list(self._tokenizer.encode("").ids)
        n_before = _n_shared(marks, list(self._tokenizer.encode("a").ids))
        self._before, self._after = marks[:n_before], marks[n_before:]
        self._prompt = self._unmarked(list(self._tokenizer.encode(configuration.prompt).ids))
        self._n_skipped = 0 if configuration.pools_prompt else n_before + len(self._prompt)
        self._piece_tokens = PIECE_TOKENS
        if configuration.max_tokens is not None:
            room = configuration.max_tokens - len(marks) - len(self._prompt)
            if room < 1:
                raise InputError(
                    f"The embedding model's limit of {configuration.max_tokens} tokens leaves no "
                    "room for a text."
                )
            self._piece_tokens = min(room, PIECE_TOKENS)

    def _embed(self, texts: list[str], n_threads: int) -> np.ndarray:
        """Average a text's pieces, weighted by length. Those of one length share a batch."""
        by_length: dict[int, list[tuple[int, list[int]]]] = {}
        prompted = [self._configuration.prompt + text for text in texts]
        for row, encoding in enumerate(self._tokenizer.encode_batch(prompted)):
            for piece in self._pieces(self._unmarked(list(encoding.ids))):
                marked = [*self._before, *piece, *self._after] or [0]
                by_length.setdefault(len(piece), []).append((row, marked))
        batches = [
            pieces[start : start + size]
            for length, pieces in by_length.items()
            for size in [max(1, _BATCH_TOKENS // (length + 2))]
            for start in range(0, len(pieces), size)
        ]
        sums = run_each(self._weighted, [[ids for _, ids in batch] for batch in batches], n_threads)
        vectors = np.zeros((len(texts), sums[0].shape[1]))
        np.add.at(vectors, [row for batch in batches for row, _ in batch], np.vstack(sums))
        return vectors[:, : self._configuration.n_dimensions]

    def _unmarked(self, ids: list[int]) -> list[int]:
        return ids[len(self._before) : len(ids) - len(self._after)]

    def _pieces(self, tokens: list[int]) -> list[list[int]]:
        """Cut a prompted text evenly, and start each piece with the prompt."""
        if len(tokens) <= len(self._prompt) + self._piece_tokens:
            return [tokens]
        # The end of the prompt, often a space, may have merged with the first word.
        n_prompt = _n_shared(self._prompt, tokens)
        prompt, text = tokens[:n_prompt], tokens[n_prompt:]
        pieces = np.array_split(text, -(-len(text) // self._piece_tokens))
        return [prompt + piece.tolist() for piece in pieces]

    def _weighted(self, pieces: list[list[int]]) -> np.ndarray:
        ids = np.array(pieces, np.int64)
        states = self.network.run(ids)
        if states.ndim == 3:
            return _pooled(states, self._configuration.pooling, self._n_skipped)
        return states * ids.shape[1]


def _n_shared(start: list[int], ids: list[int]) -> int:
    """The length of the beginning that two sequences have in common."""
    differ = (at for at, token in enumerate(start) if ids[at : at + 1] != [token])
    return next(differ, len(start))


def _pooled(states: np.ndarray, modes: tuple[str, ...], n_skipped: int) -> np.ndarray:
    """Pool all but the first tokens. The result is multiplied by their number, to weigh a piece."""
    n_skipped = min(n_skipped, states.shape[1] - 1)
    return np.hstack([_pooled_by(states[:, n_skipped:], mode, n_skipped) for mode in modes])


def _pooled_by(states: np.ndarray, mode: str, n_skipped: int) -> np.ndarray:
    count = np.float32(states.shape[1])
    match mode:
        case "cls":
            return states[:, 0] * count
        case "lasttoken":
            return states[:, -1] * count
        case "max":
            return states.max(axis=1) * count
        case "mean_sqrt_len_tokens":
            return states.sum(axis=1) * np.sqrt(count)
        case "weightedmean":
            places = np.arange(states.shape[1]) + n_skipped + 1
            return np.average(states, axis=1, weights=places) * count
    return states.sum(axis=1)


class Network:
    """An ONNX graph: what it is fed, and which of its outputs is read.

    `weights` are its external files. `first_output` takes that output without any check.
    """

    def __init__(
        self,
        path: Path,
        weights: dict[str, Path],
        configuration: Configuration,
        *,
        first_output: bool,
    ) -> None:
        onnxruntime = onnxruntime_without_telemetry()
        options = onnxruntime.SessionOptions()
        # Batches run side by side on our threads, so results do not depend on their number.
        options.intra_op_num_threads = 1
        # The hub's cache links files from several folders. The versions of ONNX Runtime that do
        # not follow such links take the contents instead.
        if weights and hasattr(options, "add_external_initializers_from_files_in_memory"):
            contents = [np.memmap(file, mode="r") for file in weights.values()]
            options.add_external_initializers_from_files_in_memory(
                list(weights), contents, [len(content) for content in contents]
            )
        self._session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
        outputs = [output.name for output in self._session.get_outputs()]
        self.output: str = outputs[0] if first_output else _chosen(outputs, configuration)
        self._inputs: dict[str, type[np.generic]] = {
            wanted.name: _INPUT_TYPES.get(wanted.type, np.int64)
            for wanted in self._session.get_inputs()
        }
        # A graph need not declare its shapes, so only a run shows them.
        probe = np.zeros((1, 3), np.int64)
        if unknown := sorted(self._inputs.keys() - _offered(probe).keys()):
            raise InputError(f"The embedding model is no text encoder: it needs {unknown[0]}.")
        if not first_output:
            _check_output(self.output, self.run(probe), probe.shape, configuration)

    def run(self, ids: np.ndarray) -> np.ndarray:
        """Return a vector for each token, or for each row. The rows have no padding."""
        offered = _offered(ids)
        feed = {name: offered[name].astype(kind) for name, kind in self._inputs.items()}
        return self._session.run([self.output], feed)[0]


def _offered(ids: np.ndarray) -> dict[str, np.ndarray]:
    return {
        "input_ids": ids,
        "attention_mask": np.ones_like(ids),
        "token_type_ids": np.zeros_like(ids),
        "position_ids": np.indices(ids.shape)[1],
    }


def _chosen(outputs: list[str], configuration: Configuration) -> str:
    """Prefer the graph's own vector of a text, which has been through any module such as Dense."""
    states = [name for name in TOKEN_OUTPUTS if name in outputs]
    if SENTENCE_OUTPUT in outputs:
        # The graph's own pooling cannot leave the prompt out.
        can_pool = bool(states) and not configuration.obstacle
        return states[0] if can_pool and not configuration.pools_prompt else SENTENCE_OUTPUT
    if logits := [name for name in outputs if "logits" in name.lower()]:
        refuse(f"it gives {logits[0]}, as a classifier, cross-encoder or language model does")
    if configuration.obstacle:
        raise NeedsTorch(
            f"The embedding model has no {SENTENCE_OUTPUT} output, and {configuration.obstacle}."
        )
    return (states or outputs)[0]


def _check_output(
    name: str, values: np.ndarray, shape: tuple[int, ...], configuration: Configuration
) -> None:
    is_tokens = values.shape[:-1] == shape and name != SENTENCE_OUTPUT
    # Only its name tells a text's vector from the scores of classes.
    is_text = values.shape[:-1] == shape[:1] and "embed" in name.lower()
    if values.dtype.kind != "f" or not (is_tokens or is_text):
        refuse(f"its output {name} is neither the states of tokens nor a {SENTENCE_OUTPUT}")
    if is_text and not configuration.pools_prompt:
        raise NeedsTorch(
            f"The embedding model must be pooled without its prompt, but its output {name} is "
            "pooled already."
        )


def external_weights(network: Path) -> list[str]:
    """Return the files in which a network keeps weights, by their names from its folder."""
    import onnx
    from google.protobuf.message import DecodeError

    try:
        names = set(_locations(onnx.load(network, load_external_data=False)))
    except DecodeError:
        raise ValueError("its network is cut short, or is no ONNX file.") from None
    for name in names:
        if not is_inside(name):
            raise InputError(f"The embedding model keeps weights outside its folder, in {name!r}.")
    return sorted({str(PurePosixPath(name)) for name in names})


def _locations(message: "Message") -> Iterator[str]:
    """A tensor can stand at any depth: in a subgraph, a function or a node's attribute."""
    for field, value in message.ListFields():
        if field.name == "external_data":
            yield from (entry.value for entry in value if entry.key == "location")
        elif field.message_type is not None:
            is_single = hasattr(value, "ListFields")
            for inner in [value] if is_single else value:
                yield from _locations(inner)
