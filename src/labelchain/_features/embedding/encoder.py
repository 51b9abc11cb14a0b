"""Texts through a tokenizer and a network, in pieces and batches."""

import hashlib
import threading
from collections import OrderedDict
from pathlib import Path

import numpy as np

from labelchain._base.errors import InputError
from labelchain._base.progress import report_progress
from labelchain._base.threads import run_each
from labelchain._features.embedding.network import Network
from labelchain._features.embedding.pooling import pooled
from labelchain._features.embedding.recipe import Recipe

# Saved models rely on this length. Sentence models are trained on passages of about it.
_PIECE_TOKENS = 128
_BATCH_TOKENS, _CHUNK_TEXTS, _REMEMBERED_TEXTS = 512, 2000, 200_000


class Encoder:
    """A loaded model, with the vectors that it made last."""

    def __init__(self, network: Network, vocabulary: Path, recipe: Recipe) -> None:
        from tokenizers import Tokenizer, normalizers

        self.network, self._recipe = network, recipe
        tokenizer = Tokenizer.from_file(vocabulary)
        tokenizer.truncation = tokenizer.padding = None
        if recipe.lower_case:
            own = [] if tokenizer.normalizer is None else [tokenizer.normalizer]
            tokenizer.normalizer = normalizers.Sequence([normalizers.Lowercase(), *own])
        self._tokenizer = tokenizer.compile()
        # The marks that the model wants around a text, such as [CLS] and [SEP].
        marks = list(self._tokenizer.encode("").ids)
        n_before = _n_shared(marks, list(self._tokenizer.encode("a").ids))
        self._before, self._after = marks[:n_before], marks[n_before:]
        self._prompt = self._unmarked(list(self._tokenizer.encode(recipe.prompt).ids))
        self._n_skipped = 0 if recipe.pools_prompt else n_before + len(self._prompt)
        self._piece_tokens = _PIECE_TOKENS
        if recipe.max_tokens is not None:
            room = recipe.max_tokens - len(marks) - len(self._prompt)
            if room < 1:
                raise InputError(
                    f"The embedding model's limit of {recipe.max_tokens} tokens leaves no room "
                    "for a text."
                )
            self._piece_tokens = min(room, _PIECE_TOKENS)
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
        """Average a text's pieces, weighted by length. Those of one length share a batch."""
        by_length: dict[int, list[tuple[int, list[int]]]] = {}
        prompted = [self._recipe.prompt + text for text in texts]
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
        sums = [np.empty((0, 0))] * len(batches)

        def run(number: int) -> None:
            sums[number] = self._weighted(np.array([ids for _, ids in batches[number]], np.int64))

        run_each(run, range(len(batches)), n_threads)
        vectors = np.zeros((len(texts), sums[0].shape[1]))
        np.add.at(vectors, [row for batch in batches for row, _ in batch], np.vstack(sums))
        vectors = vectors[:, : self._recipe.n_dimensions]
        vectors /= np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-12)
        return vectors.astype(np.float32)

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

    def _weighted(self, ids: np.ndarray) -> np.ndarray:
        states = self.network.run(ids)
        if states.ndim == 3:
            return pooled(states, self._recipe.pooling, self._n_skipped)
        return states * ids.shape[1]


def _n_shared(start: list[int], ids: list[int]) -> int:
    """The length of the beginning that two sequences have in common."""
    differ = (at for at, token in enumerate(start) if ids[at : at + 1] != [token])
    return next(differ, len(start))
