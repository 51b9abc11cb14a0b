"""Fitted linear links: logit_j = x @ weights[:, j] + intercept[j] + y @ coupling[:, j]."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from labelchain._base.errors import InputError
from labelchain._base.jit import kernel

# Sums of thousands of such logits still fit a float64.
LARGEST_LOGIT = 1e290
# With a logit and its shifts each below this, odds times a rarity of e^300 stay finite.
SAFE_EXPONENT = 200.0


class NonFiniteLogits(InputError):
    """X holds NaN or infinity, or values so large that X @ weights overflows."""


class Odds(NamedTuple):
    """exp(coupling), and the largest absolute value in each row of coupling."""

    factors: np.ndarray
    reach: np.ndarray


@dataclass(frozen=True, eq=False)
class LinearLinks:
    """Weights in chain order. `coupling[i, j]` is zero unless label i comes before label j."""

    weights: np.ndarray
    intercept: np.ndarray
    coupling: np.ndarray
    C: np.ndarray | None = None

    def __post_init__(self) -> None:
        # Kernels trust these shapes, and they may come from a file.
        n_labels = self.intercept.size
        for name in ("weights", "intercept", "coupling"):
            array = np.require(getattr(self, name), np.float64, ["C", "A", "W"])
            if array.size and not -LARGEST_LOGIT < array.min() <= array.max() < LARGEST_LOGIT:
                raise InputError(f"The links' {name} are not all finite.")
            object.__setattr__(self, name, array)
        if (
            self.weights.shape[1:] != (n_labels,)
            or self.intercept.shape != (n_labels,)
            or self.coupling.shape != (n_labels, n_labels)
            or (self.C is not None and self.C.shape != (n_labels,))
            or np.tril(self.coupling != 0).any()
        ):
            raise InputError("The links' weights do not form a chain.")

    def __reduce__(self) -> tuple[Any, ...]:
        return LinearLinks, (self.weights, self.intercept, self.coupling, self.C)

    @property
    def n_labels(self) -> int:
        return len(self.intercept)

    @cached_property
    def odds(self) -> Odds:
        factors = np.clip(self.coupling, -SAFE_EXPONENT, SAFE_EXPONENT)
        return Odds(np.exp(factors, out=factors), np.abs(self.coupling).max(axis=1))

    def base_logits(self, X: Any, rows: slice) -> np.ndarray:
        """Return every link's logit with all labels at 0, for rows of an array or CSR matrix."""
        if X.shape[1] != len(self.weights):
            raise InputError(f"The links need {len(self.weights)} features, not {X.shape[1]}.")
        if isinstance(X, np.ndarray):
            with np.errstate(over="ignore", invalid="ignore"):
                logits = X[rows].astype(np.float64, copy=False) @ self.weights
        else:
            starts = X.indptr[rows.start : rows.stop + 1]
            logits = np.zeros((rows.stop - rows.start, self.n_labels))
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
                out[row, label] += value * weights[column, label]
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
