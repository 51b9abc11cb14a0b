"""The chain on top of a stack: it turns each label's own logit into a link."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.special import expit

from labelchain._base.state import check_shapes, damaged, stored_as
from labelchain._links.scored import ScoredLinks
from labelchain._scorers.stack import bounded

N_TERMS = 6
# Keeps the logarithm of the other labels' probability from falling without end.
_LEAST_MASS = 0.02
# With more labels, so few are above the floor that a sparse product is quicker.
_DENSE_LABELS = 400


@stored_as("head")
@dataclass(frozen=True, eq=False)
class Head:
    """All in chain order. With every earlier label at 0, link j has the logit

        intercept[j] + own[j] * z[j] + pooled @ terms(z)[j] + expected(z) @ from_expected[:, j].

    `ancestors` marks, for each label, those above it in a hierarchy.
    """

    intercept: np.ndarray
    own: np.ndarray
    pooled: np.ndarray
    from_expected: np.ndarray
    floor: float
    ancestors: sparse.csr_array | None

    def __post_init__(self) -> None:
        n_labels = len(self.intercept)
        check_shapes(self, intercept=(n_labels,), own=(n_labels,), pooled=(N_TERMS,))
        check_shapes(self, from_expected=(n_labels, n_labels))
        if not 0 <= self.floor < 1:
            raise damaged("floor")
        if self.ancestors is not None and self.ancestors.shape != (n_labels, n_labels):
            raise damaged("ancestors")

    @cached_property
    def _from_expected(self) -> np.ndarray:
        return np.ascontiguousarray(self.from_expected, np.float64)

    def logits(self, z: np.ndarray) -> np.ndarray:
        proba = marginals(z, self.ancestors)
        expected = above(proba, self.floor)
        if len(self.own) > _DENSE_LABELS and self.floor:
            expected = sparse.csr_array(expected)
        logits = self.intercept + self.own * z + expected @ self._from_expected
        for weight, term in zip(self.pooled, terms(z, proba), strict=True):
            logits += weight * term
        return bounded(logits)


@stored_as("stacked_links")
@dataclass(frozen=True, eq=False)
class StackedLinks(ScoredLinks):
    """The scorer gives logits in column order, so that all the chains of an ensemble share it."""

    order: np.ndarray
    head: Head

    def __post_init__(self) -> None:
        super().__post_init__()
        n_labels = len(self.head.intercept)
        if self.n_labels != n_labels or sorted(self.order.tolist()) != list(range(n_labels)):
            raise damaged("order")

    def _from_scores(self, scores: np.ndarray) -> np.ndarray:
        if scores.shape[1] != self.n_labels:
            raise damaged("scorer")
        return self.head.logits(scores.take(self.order, axis=1))


def marginals(z: np.ndarray, ancestors: sparse.csr_array | None) -> np.ndarray:
    """In a hierarchy, z is the logit of a label given its parents."""
    if ancestors is None:
        return expit(z)
    log_proba = -np.logaddexp(0, -z)
    return np.exp(log_proba + (ancestors @ log_proba.T).T)


def above(proba: np.ndarray, floor: float) -> np.ndarray:
    """Probabilities below the floor count as 0, which keeps training on many labels sparse."""
    return np.maximum(proba - floor, 0)


def terms(z: np.ndarray, proba: np.ndarray) -> list[np.ndarray]:
    """Return what every link weighs alike.

    Where labels compete, a link's logit is about log(own probability / that of later labels),
    which is not linear in any of them.
    """
    through = proba.cumsum(axis=1)
    earlier, later = np.maximum(through - proba, 0), through[:, -1:] - through
    masses = (later, earlier, earlier + later)
    return [z, np.logaddexp(0, z), earlier, *(np.log(mass + _LEAST_MASS) for mass in masses)]
