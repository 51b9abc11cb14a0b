"""Warnings about a file that lacks something that training had, or has something new."""

from pathlib import Path

import numpy as np

from labelchain._base.messages import listed, shown, warn
from labelchain._io.rows import Rows


class Differences:
    """Gives each kind of warning once a file, however many blocks it has."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._given: set[tuple[str, str]] = set()
        self._empty: list[str] = []
        self._n_rows = 0
        self.new_labels: set[tuple[int, str]] = set()

    def warn(self, kind: str, message: str, column: str = "") -> None:
        if (kind, column) not in self._given:
            self._given.add((kind, column))
            warn(f"{self._path} {message}")

    def unseen_labels(self, found: set[tuple[int, str]], is_given: bool) -> None:
        """Keep the (row, label) pairs. Whoever reads a whole file counts its rows, and warns."""
        self.new_labels = found
        if is_given and (names := listed(sorted({label for _, label in found}))):
            self.warn("labels", f"has labels that training lacked, which are left out: {names}.")

    def unseen_values(self, column: str, values: list[str], codes: np.ndarray) -> None:
        """`codes` are the training codes of nominal `values`, or NaN."""
        if unseen := [value for value, code in zip(values, codes, strict=True) if np.isnan(code)]:
            found = f"has values of {shown(column)} that training lacked"
            self.warn("values", f"{found}: {listed(unseen, 3)}. They count as missing.", column)

    def watch_for_empty(self, rows: Rows, features: list[str]) -> None:
        candidates = self._empty if self._n_rows else features
        self._empty = [name for name in candidates if rows[name].null_count == len(rows)]
        self._n_rows += len(rows)

    def finish(self) -> None:
        """Say what only the whole file can show."""
        if self._empty and self._n_rows > 1:
            self.warn("empty", f"has no value in any row for {listed(self._empty)}.")
