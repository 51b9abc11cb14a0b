"""Embedding each text once, however often it is asked for."""

import hashlib
import math
import threading
from abc import ABC, abstractmethod
from collections import OrderedDict

import numpy as np

from labelchain._util.progress import check_pace, now, report_progress, seconds_left

# Saved models rely on this length. Sentence models are trained on passages of about it.
PIECE_TOKENS = 128
_CHUNK_TEXTS, _TIMED_TEXTS, _REMEMBERED_TEXTS = 2000, 128, 200_000


class Encoder(ABC):
    """A loaded model, with the vectors that it made last."""

    def __init__(self) -> None:
        self._cache = OrderedDict[bytes, np.ndarray]()
        self._lock = threading.Lock()

    def vectors(self, texts: list[str], n_threads: int) -> np.ndarray:
        texts = list(map(well_formed, texts))
        keys = [hashlib.sha256(text.encode()).digest() for text in texts]
        with self._lock:
            known = {key: self._cache[key] for key in keys if key in self._cache}
        text_of = dict(zip(keys, texts, strict=True))
        new = [(key, text) for key, text in text_of.items() if key not in known]
        # Smaller chunks make fuller batches rarer, but show sooner that time is too short.
        started, size = now(), _CHUNK_TEXTS if seconds_left() == math.inf else _TIMED_TEXTS
        for start in range(0, len(new), size):
            check_pace(started, start / len(new))
            if len(new) > _CHUNK_TEXTS / 4:
                report_progress("Embedding", start / len(new))
            chunk = dict(new[start : start + size])
            sums = self._embed(list(chunk.values()), n_threads)
            sums /= np.maximum(np.linalg.norm(sums, axis=1, keepdims=True), 1e-12)
            made = dict(zip(chunk, sums.astype(np.float32), strict=True))
            known |= made
            with self._lock:
                self._cache.update(made)
                while len(self._cache) > _REMEMBERED_TEXTS:
                    self._cache.popitem(last=False)
        return np.array([known[key] for key in keys], np.float32)

    @abstractmethod
    def _embed(self, texts: list[str], n_threads: int) -> np.ndarray:
        """Return a vector of any length for each text."""


def well_formed(text: str) -> str:
    """Tokenizers refuse half of a surrogate pair, which JSON can hold."""
    return text.encode("utf-8", "replace").decode()
