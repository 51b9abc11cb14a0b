"""What marginals and decisions need of a distribution, and how weighted sets add up to it."""

from collections.abc import Callable, Sequence
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np
from scipy import sparse

from labelchain._search.constraints import all_sets
from labelchain._search.kernels.thinning import NO_FAMILY
from labelchain._util.jit import kernel


class Sums(NamedTuple):
    """Probabilities for each row, given whatever was conditioned on.

    `by_size[row, s, j]` is P(label j is on, and s labels are), up to the largest size that matters.
    It has no sizes unless they were asked for. `empty` is the probability of no label, and
    `log_total` the log-probability of the condition; where that is -inf, the rest are 0.
    """

    marginals: np.ndarray
    by_size: np.ndarray
    empty: np.ndarray
    log_total: np.ndarray

    @classmethod
    def zeros(cls, n_rows: int, n_sizes: int, n_labels: int) -> "Sums":
        by_size = np.zeros((n_rows, n_sizes, n_labels))
        return cls(np.zeros((n_rows, n_labels)), by_size, np.zeros(n_rows), np.zeros(n_rows))

    def take(self, rows: np.ndarray | slice) -> "Sums":
        return Sums(*(part[rows] for part in self))

    def with_sizes(self, n_sizes: int) -> "Sums":
        """Return these sums with room for at least `n_sizes` sizes."""
        n_rows, had, n_labels = self.by_size.shape
        if n_sizes <= had:
            return self
        # Unlike padding, fresh zeros take no memory until they are written.
        by_size = np.zeros((n_rows, n_sizes, n_labels))
        by_size[:, :had] = self.by_size
        return self._replace(by_size=by_size)

    def with_rows(self, rows: np.ndarray, other: "Sums") -> "Sums":
        """Replace some rows, in place if there is room."""
        sums = self.with_sizes(other.by_size.shape[1])
        for part, replacement in zip(sums, other.with_sizes(sums.by_size.shape[1]), strict=True):
            part[rows] = replacement
        return sums

    def reordered(self, reorder: Callable[[np.ndarray], np.ndarray]) -> "Sums":
        return Sums(reorder(self.marginals), reorder(self.by_size), self.empty, self.log_total)


def normalised(log_weight: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's weights as shares, and the log of their total."""
    highest = log_weight.max(axis=1, keepdims=True, initial=-np.finfo(float).max)
    weights = np.exp(log_weight - highest)
    total = weights.sum(axis=1, keepdims=True)
    weights /= np.maximum(total, 1)
    with np.errstate(divide="ignore"):
        return weights, (highest + np.log(total))[:, 0]


def mixed(parts: Sequence[Sums]) -> Sums:
    """Mix equally weighted distributions, each under the same condition."""
    if len(parts) == 1:
        return parts[0]
    shares, log_total = normalised(np.column_stack([part.log_total for part in parts]))
    n_rows, n_labels = parts[0].marginals.shape
    sums = Sums.zeros(n_rows, max(part.by_size.shape[1] for part in parts), n_labels)
    for part, share in zip(parts, shares.T, strict=True):
        sums.marginals[:] += share[:, None] * part.marginals
        sums.by_size[:, : part.by_size.shape[1]] += share[:, None, None] * part.by_size
        sums.empty[:] += share * part.empty
    return sums._replace(log_total=log_total - np.log(len(parts)))


class Listing:
    """Label sets that all rows share."""

    def __init__(self, sets: np.ndarray) -> None:
        self.sets = sets

    @cached_property
    def matrix(self) -> sparse.csr_array:
        return sparse.csr_array(self.sets, dtype=np.float64)

    @cached_property
    def sizes(self) -> np.ndarray:
        return np.diff(self.matrix.indptr).astype(np.int64)

    @cached_property
    def of_size(self) -> dict[int, "Listing"]:
        return {int(size): Listing(self.sets[self.sizes == size]) for size in np.unique(self.sizes)}

    def agreeing(self, states: np.ndarray) -> np.ndarray:
        """Tell which sets (rows, sets) have each row's fixed labels."""
        signs = (states == 1).astype(np.float64) - (states == 0)
        return (states == 1).sum(axis=1, keepdims=True) == (self.matrix @ signs.T).T

    def best(self, gains: np.ndarray, states: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return each row's agreeing set with the highest summed gains, and that sum."""
        values = (self.matrix @ gains.T).T
        if (states >= 0).any():
            values[~self.agreeing(states)] = -np.inf
        return self.sets[values.argmax(axis=1)], values.max(axis=1)

    def sums(self, log_weight: np.ndarray, by_size: bool) -> Sums:
        weights, log_total = normalised(log_weight)
        sums = Sums.zeros(len(weights), self.sizes.max() + 1 if by_size else 0, self.sets.shape[1])
        starts = np.asarray(self.matrix.indptr, np.int64)
        labels = np.asarray(self.matrix.indices, np.int64)
        _add_listed(starts, labels, np.ascontiguousarray(weights), *sums[:3])
        return sums._replace(log_total=log_total)


@lru_cache(4)
def full_listing(n_labels: int) -> Listing:
    """Return all 2^m sets in ascending order."""
    return Listing(all_sets(n_labels))


class Thinned(NamedTuple):
    """Each row's own `sets` (rows, places, labels), whose weights estimate their probabilities.

    An unused place has a `log_weight` of -inf. A set with NO_FAMILY has its exact weight. The
    others stand next to the rest of their family, which all descend from one random choice.
    No such choice gave a node more weight than `log_cut`, which is -inf for a whole list.
    """

    sets: np.ndarray
    log_weight: np.ndarray
    families: np.ndarray
    log_cut: np.ndarray

    @classmethod
    def none(cls, n_rows: int, width: int, n_labels: int) -> "Thinned":
        return cls(
            np.zeros((n_rows, width, n_labels), np.int8),
            np.full((n_rows, width), -np.inf),
            np.zeros((n_rows, width), np.int64),
            np.full(n_rows, -np.inf),
        )

    def trimmed(self) -> "Thinned":
        """Drop the last places, where no row uses them."""
        used = np.flatnonzero((self.log_weight > -np.inf).any(axis=0)).max(initial=0) + 1
        sets, log_weight, families = (np.ascontiguousarray(part[:, :used]) for part in self[:3])
        return Thinned(sets, log_weight, families, self.log_cut)

    def sums(self, by_size: bool) -> Sums:
        weights, log_total = normalised(self.log_weight)
        sizes = self.sets.sum(axis=2, dtype=np.int64) * (weights > 0)
        sums = Sums.zeros(len(weights), sizes.max() + 1 if by_size else 0, self.sets.shape[2])
        _add_weighted(self.sets, weights, sizes, *sums[:3])
        return sums._replace(log_total=log_total)

    def variances(self, log_total: np.ndarray, marginals: np.ndarray) -> np.ndarray:
        """Estimate the variance that these sets bring to each marginal, and last to the total.

        Families are nearly independent, so it is the sum of their squared contributions.
        """
        out = np.zeros((len(marginals), marginals.shape[1] + 1))
        shares = np.exp(self.log_weight - log_total[:, None])
        _add_variances(self.sets, shares, self.families, marginals, out)
        return out


@kernel
def _add_listed(
    starts: np.ndarray,
    labels: np.ndarray,
    weights: np.ndarray,
    marginals: np.ndarray,
    by_size: np.ndarray,
    empty: np.ndarray,
) -> None:
    for row in range(len(weights)):
        for place in range(weights.shape[1]):
            weight, size = weights[row, place], starts[place + 1] - starts[place]
            if not size:
                empty[row] += weight
            for entry in range(starts[place], starts[place + 1]):
                marginals[row, labels[entry]] += weight
                if by_size.shape[1]:
                    by_size[row, size, labels[entry]] += weight


@kernel
def _add_weighted(
    sets: np.ndarray,
    weights: np.ndarray,
    sizes: np.ndarray,
    marginals: np.ndarray,
    by_size: np.ndarray,
    empty: np.ndarray,
) -> None:
    for row in range(len(weights)):
        for place in range(weights.shape[1]):
            weight, size = weights[row, place], sizes[row, place]
            if not size:
                empty[row] += weight
                continue
            for label in range(sets.shape[2]):
                marginals[row, label] += weight * sets[row, place, label]
            for label in range(sets.shape[2] if by_size.shape[1] else 0):
                by_size[row, size, label] += weight * sets[row, place, label]


@kernel
def _add_variances(
    sets: np.ndarray,
    shares: np.ndarray,
    families: np.ndarray,
    marginals: np.ndarray,
    out: np.ndarray,
) -> None:
    n_rows, n_places, n_labels = sets.shape
    family_sums, family_share = np.zeros(n_labels), 0.0
    for row in range(n_rows):
        for place in range(n_places):
            family, share = families[row, place], shares[row, place]
            if family == NO_FAMILY:
                continue
            family_share += share
            for label in range(n_labels):
                family_sums[label] += share * sets[row, place, label]
            if family_share and (place + 1 == n_places or families[row, place + 1] != family):
                for label in range(n_labels):
                    out[row, label] += (
                        family_sums[label] - family_share * marginals[row, label]
                    ) ** 2
                    family_sums[label] = 0.0
                out[row, n_labels] += family_share**2
                family_share = 0.0
