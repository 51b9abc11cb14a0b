"""What a scorer is, and the linear one: Z = X @ weights + intercept."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from numpy.typing import ArrayLike

from labelchain._features.views import View
from labelchain._util.arrays import Matrix, Table, TableLike, as_numbers
from labelchain._util.errors import InputError, NonFiniteLogits
from labelchain._util.jit import kernel
from labelchain._util.stored import stored_as

# Sums of thousands of such logits still fit a float64.
LARGEST_LOGIT = 1e290


class Scorer(Protocol):
    """Gives every label a logit. It must be safe to call from several threads at once."""

    @property
    def views(self) -> Sequence[View]:
        """How it reads X, if it takes more than a matrix. The first view reads every column."""

    @property
    def reads(self) -> Sequence[int]:
        """The places of the `views` whose features it needs. It then scores a `Viewed`."""

    def prepare(self, X: TableLike) -> Table:
        """Return X in the form that `score` takes, cheaply and with the same rows and columns."""

    def score(self, X: Table, rows: slice) -> np.ndarray:
        """Return finite logits for some rows, as a C-ordered float64 array (rows, labels)."""

    def row_cost(self, X: Table) -> int:
        """Estimate the work for one row, in numbers read. It sets the size of blocks."""


def finite_weights(array: ArrayLike, name: str, dtype: type = np.float64) -> np.ndarray:
    """Return weights as kernels take them, or refuse them by name."""
    array = np.require(array, dtype, ["C", "A", "W"])
    if array.size and not -LARGEST_LOGIT < float(array.min()) <= float(array.max()) < LARGEST_LOGIT:
        raise InputError(f"The links' {name} are not all finite.")
    return array


@stored_as("linear_scorer")
@dataclass(frozen=True, eq=False)
class LinearScorer:
    """`weights` is (features, labels). For many words it may be float32, which halves the model."""

    weights: np.ndarray
    intercept: np.ndarray
    views = reads = ()

    def __post_init__(self) -> None:
        # Kernels trust these shapes, and they may come from a file.
        own = np.float32 if np.asarray(self.weights).dtype == np.float32 else np.float64
        for name, dtype in (("weights", own), ("intercept", np.float64)):
            object.__setattr__(self, name, finite_weights(getattr(self, name), name, dtype))
        if self.weights.ndim != 2 or self.weights.shape[1:] != self.intercept.shape:
            raise InputError("The links' weights do not form a chain.")

    def prepare(self, X: TableLike) -> Matrix:
        return as_numbers(X)

    def row_cost(self, X: Matrix) -> int:
        return X.shape[1] if isinstance(X, np.ndarray) else 1

    def score(self, X: Matrix, rows: slice) -> np.ndarray:
        if X.shape[1] != len(self.weights):
            raise InputError(f"The links need {len(self.weights)} features, not {X.shape[1]}.")
        if isinstance(X, np.ndarray):
            logits = _quiet_product(X[rows].astype(np.float64, copy=False), self.weights)
        else:
            starts = X.indptr[rows.start : rows.stop + 1]
            logits = np.zeros((rows.stop - rows.start, len(self.intercept)))
            if not _add_sparse_product(starts, X.indices, X.data, self.weights, logits):
                raise InputError("X is a malformed sparse matrix: an index is out of range.")
        # NaN and infinity in X reach the logits, which are far fewer to check.
        if not _add_intercept(logits, self.intercept):
            raise NonFiniteLogits("X has values so large that the links overflow.")
        return logits


@kernel
def _add_sparse_product(
    starts: np.ndarray,
    columns: np.ndarray,
    values: np.ndarray,
    weights: np.ndarray,
    out: np.ndarray,
) -> bool:
    if len(starts) != len(out) + 1:
        return False
    for row in range(len(out)):
        if starts[row] < 0 or starts[row + 1] > min(len(columns), len(values)):
            return False
        for entry in range(starts[row], starts[row + 1]):
            column, value = columns[entry], values[entry]
            if not 0 <= column < len(weights):
                return False
            for label in range(out.shape[1]):
                out[row, label] += value * np.float64(weights[column, label])
    return True


@kernel
def _add_intercept(logits: np.ndarray, intercept: np.ndarray) -> bool:
    finite = True
    for row in range(len(logits)):
        for label in range(len(intercept)):
            logit = logits[row, label] + intercept[label]
            finite &= abs(logit) < np.inf
            logits[row, label] = min(max(logit, -LARGEST_LOGIT), LARGEST_LOGIT)
    return finite


# Wrapped once, since entering `errstate` anew takes as long as one row's product.
_quiet_product = np.errstate(over="ignore", invalid="ignore")(np.matmul)
