"""A trained auto model.

The stack runs several scorers, each on its view of X, and blends them into one logit a label. The
head turns those logits into the links of a chain.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.special import expit

from labelchain._auto.task import CentredScorer
from labelchain._features.views import PictureView, View, Viewed, as_raw_table
from labelchain._links.scored import ScoredLinks
from labelchain._util.arrays import Matrix, Table, TableLike
from labelchain._util.errors import InputError
from labelchain._util.limits import MAX_LABELS
from labelchain._util.stored import check_shapes, damaged, stored_as

# Rows are scored in blocks of a fixed total cost. This cost for a row gives blocks of 256 rows,
# which is enough to make each scorer's Python overhead small.
_ROW_COST = 2**12
# Logits are clipped to this. Beyond it, a probability is as good as 0 or 1.
_LARGEST_LOGIT = 50.0
# How many arrays `terms` returns.
N_TERMS = 6
# Added to the sums of probabilities in `terms`, so that their logarithms stay finite.
_LEAST_MASS = 0.02
# With more labels, so few probabilities are above `Head.cutoff` that a sparse product is quicker.
_DENSE_LABELS = 400


@stored_as("stack")
@dataclass(frozen=True, eq=False)
class Stack:
    """Scorer s reads `views[reads[s]]`, and its centred logits count `weights[s]` times."""

    views: list[View]
    scorers: list[CentredScorer]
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
        X = as_raw_table(X)
        # Embedding all the pictures now lists all that are broken, and shows the time left.
        for view in self.views:
            if isinstance(view, PictureView):
                view.transform(X)
        return X

    def row_cost(self, X: Table) -> int:
        return _ROW_COST

    def score(self, X: Table | Viewed, rows: slice) -> np.ndarray:
        assert isinstance(X, Viewed), "Mixture.features runs the views."
        n_rows = rows.stop - rows.start
        logits = np.tile(self.intercept.astype(np.float64), (n_rows, 1))
        for scorer, view, weights in zip(self.scorers, self.reads, self.weights, strict=True):
            centred = scorer.score(X.matrices[view], rows)
            if centred.shape != logits.shape:
                raise InputError("A scorer does not give each label of each row one logit.")
            logits += centred * weights
        return bounded(logits)


@stored_as("some_labels")
@dataclass(frozen=True, eq=False)
class SomeLabels:
    """A scorer of a few of the labels. The others get a centred logit of 0."""

    scorer: CentredScorer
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
        centred = np.zeros((len(own), self.n_labels))
        centred[:, self.labels] = own
        return centred


def bounded(logits: np.ndarray) -> np.ndarray:
    if np.isnan(logits).any():
        raise InputError("A scorer gave a logit that is not a number.")
    return np.clip(logits, -_LARGEST_LOGIT, _LARGEST_LOGIT, out=logits)


@stored_as("head")
@dataclass(frozen=True, eq=False)
class Head:
    """Turns the stack's logits into the links' logits. All arrays are in chain order.

    With every earlier label at 0, link j has the logit

        intercept[j] + own[j] * z[j] + pooled @ terms(z, p)[j] + expected(p) @ from_expected[:, j].

    z holds the stack's logits, p the labels' probabilities from `marginals`, and expected(p) is
    max(p - cutoff, 0). `ancestors` marks, for each label, those above it in a hierarchy.
    """

    intercept: np.ndarray
    own: np.ndarray
    pooled: np.ndarray
    from_expected: np.ndarray
    cutoff: float
    ancestors: sparse.csr_array | None

    def __post_init__(self) -> None:
        n_labels = len(self.intercept)
        check_shapes(self, intercept=(n_labels,), own=(n_labels,), pooled=(N_TERMS,))
        check_shapes(self, from_expected=(n_labels, n_labels))
        if not 0 <= self.cutoff < 1:
            raise damaged("cutoff")
        if self.ancestors is not None and self.ancestors.shape != (n_labels, n_labels):
            raise damaged("ancestors")

    @cached_property
    def _from_expected(self) -> np.ndarray:
        return np.ascontiguousarray(self.from_expected, np.float64)

    def logits(self, z: np.ndarray) -> np.ndarray:
        proba = marginals(z, self.ancestors)
        expected = above(proba, self.cutoff)
        if len(self.own) > _DENSE_LABELS and self.cutoff:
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
    """Return each label's probability. In a hierarchy, z is its logit given its parents."""
    if ancestors is None:
        return expit(z)
    log_proba = -np.logaddexp(0, -z)
    return np.exp(log_proba + (ancestors @ log_proba.T).T)


def above(proba: np.ndarray, cutoff: float) -> np.ndarray:
    """Probabilities below the cutoff count as 0, which keeps training on many labels sparse."""
    return np.maximum(proba - cutoff, 0)


def terms(z: np.ndarray, proba: np.ndarray) -> list[np.ndarray]:
    """Return extra inputs for each link, computed from the stack's logits z.

    All links give these the same weights. They help where a row has just one label: if no earlier
    label is on, a link's logit is about log(its probability / the later labels' total). That is not
    linear in z, so the logarithms of such totals are among the inputs.
    """
    through = proba.cumsum(axis=1)
    earlier, later = np.maximum(through - proba, 0), through[:, -1:] - through
    masses = (later, earlier, earlier + later)
    return [z, np.logaddexp(0, z), earlier, *(np.log(mass + _LEAST_MASS) for mass in masses)]
