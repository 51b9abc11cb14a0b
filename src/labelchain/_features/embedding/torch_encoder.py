"""Texts through a sentence-transformers model, with its own weights or with tuned ones.

Importing this file imports PyTorch, which takes seconds.
"""

import threading
from collections.abc import Iterator, Mapping
from itertools import pairwise
from pathlib import Path
from typing import cast

import numpy as np
import torch
from sentence_transformers import SentenceTransformer
from transformers import PreTrainedTokenizerBase

from labelchain._features.embedding.encoder import PIECE_TOKENS, Encoder, loading_quietly
from labelchain._util.errors import InputError

Weights = Mapping[str, torch.Tensor]

# A tuned model reads only so much of a text, which bounds its time. Saved models rely on it.
_TUNED_TOKENS = 256
# Tokens in one pass, padding included. It bounds the memory that gradients need.
_PASS_TOKENS = 2048
_CHARACTERS_A_TOKEN, _COUNTED_TEXTS = 4, 256


class TorchEncoder(Encoder[str]):
    """The model's weights never change, so that all who read it can share it."""

    def __init__(self, folder: Path) -> None:
        super().__init__()
        with loading_quietly(folder):
            model = SentenceTransformer(str(folder), trust_remote_code=False, local_files_only=True)
        self.model, self._running = model.float().requires_grad_(False).eval(), threading.RLock()
        self._prompt = self.model.prompts.get(self.model.default_prompt_name or "")
        self._tokenizer = cast(PreTrainedTokenizerBase, getattr(self.model[0], "tokenizer", None))
        self._n_marks, self._room = 0, _TUNED_TOKENS
        if self._counts_tokens:
            self._n_marks = len(self._tokenizer(self._prompt or "")["input_ids"])
            self._room = min(self._room, (self.model.max_seq_length or 2**31) - self._n_marks)
        if self._room < 1:
            raise InputError("The embedding model's limit of tokens leaves no room for a text.")

    @property
    def _counts_tokens(self) -> bool:
        """A model without this, such as a table of word vectors, gets each text whole."""
        return bool(getattr(self._tokenizer, "is_fast", False))

    def forward(self, texts: list[str], weights: Weights, *, dropout: bool = False) -> torch.Tensor:
        """Return the texts' vectors, with `weights` in place of the model's own."""
        # A model that also reads pictures would take a text for the address of one.
        is_mixed = not set(self.model.modalities) <= {"text", "message"}
        inputs = [{"text": text} for text in texts] if is_mixed else texts
        with self._running:
            features = {
                name: value.to(self.model.device) if isinstance(value, torch.Tensor) else value
                for name, value in self.model.preprocess(inputs, prompt=self._prompt).items()
            }
            if self.model.training != dropout:
                self.model.train(dropout)
            found = torch.func.functional_call(self.model, dict(weights), (features,))
        return found["sentence_embedding"][:, : self.model.truncate_dim].float()

    def run(self, texts: list[str], lengths: np.ndarray, weights: Weights) -> np.ndarray:
        """Do as `forward` for any number of texts, whose `lengths` are in tokens."""
        order = np.argsort(lengths, kind="stable")
        with torch.no_grad():
            vectors = [
                self.forward([texts[row] for row in rows], weights).cpu().numpy()
                for rows in self.passes(order, lengths)
            ]
        return np.vstack(vectors)[np.argsort(order)]

    def passes(self, rows: np.ndarray, lengths: np.ndarray) -> Iterator[np.ndarray]:
        """Split `rows`, which run from short to long, into those that fit one pass."""
        while len(rows):
            padded = np.maximum(lengths[rows[:_PASS_TOKENS]] + self._n_marks, 1)
            size = max(np.count_nonzero(padded * np.arange(1, len(padded) + 1) <= _PASS_TOKENS), 1)
            yield rows[:size]
            rows = rows[size:]

    def beginnings(self, texts: list[str]) -> tuple[list[str], np.ndarray]:
        """Return what a tuned model reads of each text, and its length in tokens."""
        cut = [
            (text[: starts[self._room]] if len(starts) > self._room else text, len(starts))
            for text, starts in zip(texts, self._token_starts(texts), strict=True)
        ]
        return [text for text, _ in cut], np.minimum([length for _, length in cut], self._room)

    def _embed(self, texts: list[str], n_threads: int) -> np.ndarray:
        """Average a text's pieces, weighted by length."""
        pieces, rows, lengths = list[str](), list[int](), list[int]()
        for row, (text, starts) in enumerate(zip(texts, self._token_starts(texts), strict=True)):
            count = -(-len(starts) // min(self._room, PIECE_TOKENS)) if self._counts_tokens else 1
            parts = np.array_split(starts, max(count, 1))
            edges = [0, *(part[0] for part in parts[1:]), len(text)]
            pieces += [text[start:stop] for start, stop in pairwise(edges)]
            rows += [row] * len(parts)
            lengths += map(len, parts)
        vectors = self.run(pieces, np.array(lengths), {})
        sums = np.zeros((len(texts), vectors.shape[1]))
        np.add.at(sums, rows, vectors * np.maximum(lengths, 1)[:, None])
        return sums

    def _token_starts(self, texts: list[str]) -> Iterator[list[int]]:
        for first in range(0, len(texts), _COUNTED_TEXTS):
            some = texts[first : first + _COUNTED_TEXTS]
            if not self._counts_tokens:
                yield from (list(range(0, len(text), _CHARACTERS_A_TOKEN)) for text in some)
                continue
            with self._running:
                found = self._tokenizer(
                    some, add_special_tokens=False, return_offsets_mapping=True, verbose=False
                )
            yield from ([start for start, _ in spans] for spans in found["offset_mapping"])


class TunedEncoder(Encoder[str]):
    """A model with some of its weights replaced."""

    def __init__(self, base: TorchEncoder, weights: Mapping[str, np.ndarray]) -> None:
        super().__init__()
        shapes = {name: own.shape for name, own in base.model.named_parameters()}
        if any(shapes.get(name) != values.shape for name, values in weights.items()):
            raise InputError(
                "The tuned weights do not fit the embedding model. Either the model file is "
                "damaged, or this version of sentence-transformers names the weights differently."
            )
        self._base = base
        self._weights = {
            name: torch.from_numpy(values).to(base.model.device) for name, values in weights.items()
        }

    def _embed(self, texts: list[str], n_threads: int) -> np.ndarray:
        return self._base.run(*self._base.beginnings(texts), self._weights)
