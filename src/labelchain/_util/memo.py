"""Remembering the latest results of slow work, for all threads."""

import threading
from collections import OrderedDict

import numpy as np

_REMEMBERED = 200_000


class Memo:
    def __init__(self) -> None:
        self._values = OrderedDict[bytes, np.ndarray]()
        self._lock = threading.Lock()

    def get(self, key: bytes) -> np.ndarray | None:
        with self._lock:
            return self._values.get(key)

    def put(self, key: bytes, value: np.ndarray) -> None:
        with self._lock:
            self._values[key] = value
            if len(self._values) > _REMEMBERED:
                self._values.popitem(last=False)
