"""What the compiled search needs of a model that reads X."""

from typing import Any, Protocol

import numpy as np


class Scorer(Protocol):
    """Gives every label a logit. It must be safe to call from several threads at once."""

    def prepare(self, X: Any) -> Any:
        """Return X in the form that `score` takes, cheaply and with the same rows and columns."""

    def score(self, X: Any, rows: slice) -> np.ndarray:
        """Return finite logits for some rows, as a C-ordered float64 array (rows, labels)."""

    def row_cost(self, X: Any) -> int:
        """Estimate the work for one row, in numbers read. It sets the size of blocks."""
