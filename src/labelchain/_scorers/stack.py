"""The stack: several scorers, each on its view of X, blended into one logit a label."""

from dataclasses import dataclass

import numpy as np

from labelchain._base.arrays import take_rows
from labelchain._base.errors import InputError
from labelchain._base.limits import MAX_LABELS
from labelchain._base.state import damaged, stored_as
from labelchain._base.types import Matrix, Table, TableLike
from labelchain._features.views import View, Viewed, as_raw_table
from labelchain._scorers.task import LiftScorer

# Each scorer costs a few Python calls a block. This gives blocks of 256 rows, which repay them.
_ROW_COST = 2**12
# Past here a probability is 0 or 1 for every purpose.
_LARGEST_LOGIT = 50.0


@stored_as("stack")
@dataclass(frozen=True, eq=False)
class Stack:
    """Scorer s reads `views[reads[s]]`, and its lifts count `weights[s]` times."""

    views: list[View]
    scorers: list[LiftScorer]
    reads: list[int]
    weights: np.ndarray
    intercept: np.ndarray

    def __post_init__(self) -> None:
        shape = (len(self.scorers), len(self.intercept))
        if self.weights.shape != shape or self.intercept.shape != shape[1:]:
            raise damaged("weights")
        if len(self.reads) != shape[0] or not set(self.reads) <= set(range(len(self.views))):
            raise damaged("reads")
        if not self.views:
            raise damaged("views")

    def prepare(self, X: TableLike) -> Table:
        return as_raw_table(X)

    def row_cost(self, X: Table) -> int:
        return _ROW_COST

    def score(self, X: Table | Viewed, rows: slice) -> np.ndarray:
        n_rows = rows.stop - rows.start
        X, everything = X if n_rows == X.shape[0] else take_rows(X, rows), slice(0, n_rows)
        matrices = {
            view: X.matrices[view] if isinstance(X, Viewed) else self.views[view].transform(X)
            for view in set(self.reads)
        }
        logits = np.tile(self.intercept.astype(np.float64), (n_rows, 1))
        for scorer, view, weights in zip(self.scorers, self.reads, self.weights, strict=True):
            lifts = scorer.score(matrices[view], everything)
            if lifts.shape != logits.shape:
                raise InputError("A scorer does not give each label of each row one logit.")
            logits += lifts * weights
        return bounded(logits)


@stored_as("some_labels")
@dataclass(frozen=True, eq=False)
class SomeLabels:
    """A scorer of a few of the labels. It does not lift the others."""

    scorer: LiftScorer
    labels: np.ndarray
    n_labels: int

    def __post_init__(self) -> None:
        labels = self.labels
        if labels.dtype != np.int64 or labels.ndim != 1 or not 0 < self.n_labels <= MAX_LABELS:
            raise damaged("labels")
        if not ((labels >= 0) & (labels < self.n_labels)).all():
            raise damaged("labels")

    def score(self, X: Matrix, rows: slice) -> np.ndarray:
        own = self.scorer.score(X, rows)
        if own.shape[1] != len(self.labels):
            raise damaged("labels")
        lifts = np.zeros((len(own), self.n_labels))
        lifts[:, self.labels] = own
        return lifts


def bounded(logits: np.ndarray) -> np.ndarray:
    if np.isnan(logits).any():
        raise InputError("A scorer gave a logit that is not a number.")
    return np.clip(logits, -_LARGEST_LOGIT, _LARGEST_LOGIT, out=logits)
