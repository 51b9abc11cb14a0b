"""An ONNX graph: what it is fed, and which of its outputs is read."""

from pathlib import Path

import numpy as np

from labelchain._base.errors import InputError
from labelchain._features.embedding.recipe import SENTENCE_OUTPUT, TOKEN_OUTPUTS, Recipe, refuse
from labelchain._features.embedding.sources import NeedsTorch
from labelchain._features.embedding.telemetry import onnxruntime_without_telemetry

_INPUT_TYPES: dict[str, type[np.generic]] = {
    "tensor(int64)": np.int64,
    "tensor(int32)": np.int32,
    "tensor(float)": np.float32,
    "tensor(bool)": np.bool_,
}


class Network:
    """`weights` are its external files. `first_output` takes that output without any check."""

    def __init__(
        self, path: Path, weights: dict[str, Path], recipe: Recipe, *, first_output: bool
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
        self.output: str = outputs[0] if first_output else _chosen(outputs, recipe)
        self._inputs: dict[str, type[np.generic]] = {
            wanted.name: _INPUT_TYPES.get(wanted.type, np.int64)
            for wanted in self._session.get_inputs()
        }
        # A graph need not declare its shapes, so only a run shows them.
        probe = np.zeros((1, 3), np.int64)
        if unknown := sorted(self._inputs.keys() - _offered(probe).keys()):
            raise InputError(f"The embedding model is no text encoder: it needs {unknown[0]}.")
        if not first_output:
            _check_output(self.output, self.run(probe), probe.shape, recipe)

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


def _chosen(outputs: list[str], recipe: Recipe) -> str:
    states = [name for name in TOKEN_OUTPUTS if name in outputs]
    if SENTENCE_OUTPUT in outputs:
        # The graph's own pooling cannot leave the prompt out.
        can_pool = bool(states) and not recipe.obstacle
        return states[0] if can_pool and not recipe.pools_prompt else SENTENCE_OUTPUT
    if logits := [name for name in outputs if "logits" in name.lower()]:
        refuse(f"it gives {logits[0]}, as a classifier, cross-encoder or language model does")
    if recipe.obstacle:
        raise NeedsTorch(
            f"The embedding model has no {SENTENCE_OUTPUT} output, and {recipe.obstacle}."
        )
    return (states or outputs)[0]


def _check_output(name: str, values: np.ndarray, shape: tuple[int, ...], recipe: Recipe) -> None:
    is_tokens = values.shape[:-1] == shape and name != SENTENCE_OUTPUT
    # Only its name tells a text's vector from the scores of classes.
    is_text = values.shape[:-1] == shape[:1] and "embed" in name.lower()
    if values.dtype.kind != "f" or not (is_tokens or is_text):
        refuse(f"its output {name} is neither the states of tokens nor a {SENTENCE_OUTPUT}")
    if is_text and not recipe.pools_prompt:
        raise NeedsTorch(
            f"The embedding model must be pooled without its prompt, but its output {name} is "
            "pooled already."
        )
