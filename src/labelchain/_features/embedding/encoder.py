"""Embedding each text or picture once, however often it is asked for."""

import hashlib
import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Generic, TypeVar

import numpy as np

from labelchain._util.errors import InputError
from labelchain._util.memo import Memo
from labelchain._util.progress import Countdown, check_pace, now, seconds_left

Item = TypeVar("Item")

# Sentence models are trained on passages of about this length. So a longer text is cut into pieces,
# whose vectors are averaged, and is still read to its end. Saved models rely on the length.
PIECE_TOKENS = 128
_TIMED_ITEMS = 128


class Encoder(ABC, Generic[Item]):
    """A loaded model, with the vectors that it made last, so that all folds can share them.

    The items that share a batch can change a vector's last digits.
    """

    chunk_size = 2000

    def __init__(self) -> None:
        self._memo = Memo()

    def vectors(self, items: Sequence[Item], n_threads: int) -> np.ndarray:
        keys = list(map(self._key, items))
        known = {key: self._memo.get(key) for key in keys}
        item_of = dict(zip(keys, items, strict=True))
        new = [key for key, vector in known.items() if vector is None]
        # Smaller chunks make fuller batches rarer, but show sooner that time is too short.
        size = self.chunk_size if seconds_left() == math.inf else min(self.chunk_size, _TIMED_ITEMS)
        started, countdown = now(), Countdown("Embedding")
        for start in range(0, len(new), size):
            check_pace(started, start / len(new))
            if len(new) > self.chunk_size / 4:
                countdown.report(start / len(new))
            chunk = new[start : start + size]
            sums = self._embed([item_of[key] for key in chunk], n_threads)
            sums /= np.maximum(np.linalg.norm(sums, axis=1, keepdims=True), 1e-12)
            for key, vector in zip(chunk, sums.astype(np.float32), strict=True):
                known[key] = vector
                self._memo.put(key, vector)
        return np.array([known[key] for key in keys], np.float32)

    def _key(self, item: Item) -> bytes:
        return hashlib.sha256(str(item).encode("utf-8", "replace")).digest()

    @abstractmethod
    def _embed(self, items: list[Item], n_threads: int) -> np.ndarray:
        """Return a vector of any length for each item."""


def well_formed(text: str) -> str:
    """Tokenizers refuse half of a surrogate pair, which JSON can hold."""
    return text.encode("utf-8", "replace").decode()


@contextmanager
def loading_quietly(folder: Path) -> Iterator[None]:
    """Let transformers load a model with no bars or remarks, and always in the same way."""
    import torch
    from transformers.utils import logging

    had_bars, verbosity = logging.is_progress_bar_enabled(), logging.get_verbosity()
    logging.disable_progress_bar()
    logging.set_verbosity_error()
    try:
        # A plain encoder has no weights for some parts that are never run, which are drawn anew.
        with torch.random.fork_rng():
            torch.manual_seed(0)
            yield
    except ValueError as error:
        # The libraries' advice, to pass an argument, is not ours to follow.
        if not any("auto_map" in file.read_text("utf-8") for file in folder.glob("*config.json")):
            raise
        raise InputError(
            "The embedding model needs code of its own, which labelchain never runs."
        ) from error
    finally:
        logging.set_verbosity(verbosity)
        if had_bars:
            logging.enable_progress_bar()
