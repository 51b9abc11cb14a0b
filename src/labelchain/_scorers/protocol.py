"""What the compiled search needs of a model that reads X."""

from collections.abc import Sequence
from typing import Protocol

import numpy as np

from labelchain._base.types import Table, TableLike
from labelchain._features.views import View


class Scorer(Protocol):
    """Gives every label a logit. It must be safe to call from several threads at once."""

    @property
    def views(self) -> Sequence[View]:
        """How it reads X, if it takes more than a matrix. The first view reads every column."""

    def prepare(self, X: TableLike) -> Table:
        """Return X in the form that `score` takes, cheaply and with the same rows and columns."""

    def score(self, X: Table, rows: slice) -> np.ndarray:
        """Return finite logits for some rows, as a C-ordered float64 array (rows, labels)."""

    def row_cost(self, X: Table) -> int:
        """Estimate the work for one row, in numbers read. It sets the size of blocks."""
