"""Texts through a tokenizer and an ONNX network, in pieces and batches."""

import json
from pathlib import Path

import numpy as np

from labelchain._base.errors import InputError
from labelchain._base.threads import run_each
from labelchain._features.embedding.encoder import PIECE_TOKENS, Encoder
from labelchain._features.embedding.network import Network
from labelchain._features.embedding.pooling import pooled
from labelchain._features.embedding.recipe import Recipe

_BATCH_TOKENS = 512


class OnnxEncoder(Encoder):
    """Does what sentence-transformers would, as far as the `recipe` says."""

    def __init__(self, network: Network, vocabulary: Path, recipe: Recipe) -> None:
        from tokenizers import Tokenizer

        super().__init__()
        self.network, self._recipe = network, recipe
        stated = json.loads(vocabulary.read_bytes()) | {"truncation": None, "padding": None}
        if recipe.lower_case:
            steps = filter(None, [{"type": "Lowercase"}, stated.get("normalizer")])
            stated["normalizer"] = {"type": "Sequence", "normalizers": list(steps)}
        tokenizer = Tokenizer.from_str(json.dumps(stated))
        # From version 1, a tokenizer must be compiled. transformers needs an earlier version.
        self._tokenizer = getattr(tokenizer, "compile", lambda: tokenizer)()
        # The marks that the model wants around a text, such as [CLS] and [SEP].
        marks = list(self._tokenizer.encode("").ids)
        n_before = _n_shared(marks, list(self._tokenizer.encode("a").ids))
        self._before, self._after = marks[:n_before], marks[n_before:]
        self._prompt = self._unmarked(list(self._tokenizer.encode(recipe.prompt).ids))
        self._n_skipped = 0 if recipe.pools_prompt else n_before + len(self._prompt)
        self._piece_tokens = PIECE_TOKENS
        if recipe.max_tokens is not None:
            room = recipe.max_tokens - len(marks) - len(self._prompt)
            if room < 1:
                raise InputError(
                    f"The embedding model's limit of {recipe.max_tokens} tokens leaves no room "
                    "for a text."
                )
            self._piece_tokens = min(room, PIECE_TOKENS)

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
        return vectors[:, : self._recipe.n_dimensions]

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
