"""Texts as vectors from a pretrained model, run on ONNX Runtime."""

import hashlib
import os
import threading
from collections import OrderedDict
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import numpy as np

from labelchain._base.errors import InputError
from labelchain._base.progress import report_progress
from labelchain._base.state import stored_as
from labelchain._base.threads import run_each

FOLDER_VARIABLE = "LABELCHAIN_EMBEDDING"
_FILES = ("onnx/model.onnx", "tokenizer.json")
# Saved models rely on this length. Sentence models are trained on passages of about it.
_PIECE_TOKENS = 128
_BATCH_TOKENS, _CHUNK_TEXTS, _REMEMBERED_TEXTS = 512, 2000, 200_000


@stored_as("embedding")
@dataclass(frozen=True)
class Embedding:
    """A model's hub name or folder, and the SHA-256 of its files. The weights are not stored."""

    name: str
    digest: str

    @classmethod
    def fetch(cls, model: object) -> "Embedding":
        """Find the model, downloading it if it is a hub name."""
        if not isinstance(model, str | os.PathLike):
            raise InputError(f"embedding must be a hub name or a folder, not {model!r}.")
        folder = Path(model).expanduser()
        name = str(folder.resolve()) if folder.is_dir() else os.fspath(model)
        return cls(name, _encoder(name, download=True).digest)

    def transform(self, texts: list[str], n_threads: int = 1) -> np.ndarray:
        """Return vectors of length 1. A text that was seen lately is not embedded again."""
        source = os.environ.get(FOLDER_VARIABLE) or self.name
        encoder = _encoder(source, download=False)
        if encoder.digest != self.digest:
            raise InputError(
                f"The embedding model at {source} is not the one that this model was trained "
                f"with: its SHA-256 starts {encoder.digest[:12]}, not {self.digest[:12]}. Set "
                f"{FOLDER_VARIABLE} to a folder with the original, or train again."
            )
        return encoder.vectors(texts, n_threads)


class _Encoder:
    """A loaded model, with the vectors that it made last."""

    def __init__(self, network: Path, vocabulary: Path) -> None:
        import onnxruntime
        from tokenizers import Tokenizer

        self.digest = hashlib.sha256(network.read_bytes() + vocabulary.read_bytes()).hexdigest()
        options = onnxruntime.SessionOptions()
        # Batches run side by side on our threads, so results do not depend on their number.
        options.intra_op_num_threads = 1
        self._session = onnxruntime.InferenceSession(network, options, ["CPUExecutionProvider"])
        tokenizer = Tokenizer.from_file(vocabulary)
        tokenizer.truncation = tokenizer.padding = None
        self._tokenizer = tokenizer.compile()
        # The marks that the model wants around a text, such as [CLS] and [SEP].
        self._marks = list(self._tokenizer.encode("").ids)
        word = list(self._tokenizer.encode("a").ids)
        differ = (at for at, mark in enumerate(self._marks) if mark != word[at])
        self._n_before = next(differ, len(self._marks))
        self._memory, self._turn = OrderedDict[bytes, np.ndarray](), threading.Lock()

    def vectors(self, texts: list[str], n_threads: int) -> np.ndarray:
        texts = [text.encode("utf-8", "replace").decode() for text in texts]
        keys = [hashlib.sha256(text.encode()).digest() for text in texts]
        with self._turn:
            known = {key: self._memory[key] for key in keys if key in self._memory}
        new = [pair for pair in dict(zip(keys, texts, strict=True)).items() if pair[0] not in known]
        for start in range(0, len(new), _CHUNK_TEXTS):
            if len(new) > _CHUNK_TEXTS / 4:
                report_progress("Embedding", start / len(new))
            chunk = dict(new[start : start + _CHUNK_TEXTS])
            made = dict(zip(chunk, self._embed(list(chunk.values()), n_threads), strict=True))
            known |= made
            with self._turn:
                self._memory.update(made)
                while len(self._memory) > _REMEMBERED_TEXTS:
                    self._memory.popitem(last=False)
        return np.array([known[key] for key in keys], np.float32)

    def _embed(self, texts: list[str], n_threads: int) -> np.ndarray:
        """Average over all of a text's tokens, in pieces. Those of one length share a batch."""
        by_length: dict[int, list[tuple[int, list[int]]]] = {}
        before, after = self._marks[: self._n_before], self._marks[self._n_before :]
        for row, encoding in enumerate(self._tokenizer.encode_batch(texts)):
            marked = np.array(encoding.ids, np.int64)
            tokens = marked[len(before) : len(marked) - len(after)]
            for piece in np.array_split(tokens, max(1, -(-len(tokens) // _PIECE_TOKENS))):
                by_length.setdefault(len(piece), []).append((row, [*before, *piece, *after] or [0]))
        batches = [
            pieces[start : start + size]
            for length, pieces in by_length.items()
            for size in [_BATCH_TOKENS // (length + 2)]
            for start in range(0, len(pieces), size)
        ]
        sums = [np.empty((0, 0))] * len(batches)

        def run(number: int) -> None:
            sums[number] = self._summed(np.array([ids for _, ids in batches[number]], np.int64))

        run_each(run, range(len(batches)), n_threads)
        vectors = np.zeros((len(texts), sums[0].shape[1]))
        np.add.at(vectors, [row for batch in batches for row, _ in batch], np.vstack(sums))
        vectors /= np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-12)
        return vectors.astype(np.float32)

    def _summed(self, ids: np.ndarray) -> np.ndarray:
        offered = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": 0 * ids}
        wanted = [given.name for given in self._session.get_inputs()]
        if unknown := set(wanted) - set(offered):
            raise InputError(f"The embedding model is no text encoder: it needs {unknown.pop()}.")
        states = self._session.run(None, {name: offered[name] for name in wanted})[0]
        return states.sum(axis=1) if states.ndim == 3 else states * ids.shape[1]


_loading = threading.Lock()


def _encoder(name: str, *, download: bool) -> _Encoder:
    with _loading:
        paths = _located(name, download)
        if missing := [path for path in paths if not path.is_file()]:
            raise InputError(
                f"The embedding model {name} lacks {missing[0].name}. It must be an ONNX export, "
                "such as Xenova/all-MiniLM-L6-v2."
            )
        return _loaded(*paths, tuple(path.stat().st_mtime_ns for path in paths))


def _located(name: str, download: bool) -> list[Path]:
    try:
        import onnxruntime  # noqa: F401
        import tokenizers  # noqa: F401
        from huggingface_hub import hf_hub_download
    except ImportError:
        raise InputError("Embeddings need an extra: pip install 'labelchain[embed]'.") from None
    if (folder := Path(name)).is_dir():
        network = _FILES[0] if (folder / "onnx").is_dir() else "model.onnx"
        return [folder / network, folder / _FILES[1]]
    try:
        return [Path(hf_hub_download(name, file, local_files_only=not download)) for file in _FILES]
    except Exception as error:  # The hub client raises the errors of its HTTP library too.
        if download:
            raise InputError(
                f"The embedding model {name} is no folder, and {' and '.join(_FILES)} cannot be "
                f"downloaded under that name: {error}"
            ) from None
        fetch = "" if folder.is_absolute() else f"Run `hf download {name} {' '.join(_FILES)}`, or "
        raise InputError(
            f"This model needs the embedding model {name}, which is not on this machine. "
            f"{fetch}{'set' if fetch else 'Set'} {FOLDER_VARIABLE} to a folder that holds it."
        ) from None


@lru_cache(2)
def _loaded(network: Path, vocabulary: Path, modified: tuple[int, ...]) -> _Encoder:
    try:
        return _Encoder(network, vocabulary)
    except MemoryError:
        raise
    except Exception as error:  # ONNX Runtime's errors share no other base.
        raise InputError(
            f"The embedding model in {vocabulary.parent} cannot be read: {error}"
        ) from None
