"""Questions about the joint distribution of a block of rows, answered in column order."""

import math
from typing import Any

import numpy as np

from labelchain._base.errors import InputError
from labelchain._decisions.belief import Belief, Choices
from labelchain._inference.mixture import ConstrainedMixture
from labelchain._search.allowed import Unsatisfiable
from labelchain._search.kernels.sampling import row_seeds, uniforms
from labelchain._search.kernels.steps import FREE
from labelchain._search.trees import ProbabilityTrees


def log_mean(by_member: list[np.ndarray]) -> np.ndarray:
    """Mix the members' log-probabilities."""
    if len(by_member) == 1:
        return by_member[0]
    stacked = np.array(by_member)
    highest = stacked.max(axis=0, initial=-1e300)
    with np.errstate(divide="ignore"):
        return highest + np.log(np.exp(stacked - highest).mean(axis=0))


class Joint:
    """Each member's trees for the same rows. `given` is None or int8 (rows, labels)."""

    def __init__(
        self,
        constrained: ConstrainedMixture,
        trees: list[ProbabilityTrees],
        given: np.ndarray | None,
    ) -> None:
        self.constrained, self.trees, self.given = constrained, trees, given
        self.n_rows = trees[0].n_rows

    @classmethod
    def of(
        cls, constrained: ConstrainedMixture, X: Any, rows: slice, given: np.ndarray | None
    ) -> "Joint":
        pairs = zip(constrained.members, constrained.by_member, strict=True)
        shared: dict[int, Any] = {}
        return cls(
            constrained,
            [member.trees(X, rows, allowed_sets, given, shared) for member, allowed_sets in pairs],
            given,
        )

    def take(self, rows: np.ndarray) -> "Joint":
        given = None if self.given is None else self.given[rows]
        return Joint(self.constrained, [trees.take(rows) for trees in self.trees], given)

    def score(self, sets: np.ndarray) -> np.ndarray:
        """Return log-probabilities of sets (rows or 1, sets, labels)."""
        pairs = zip(self.constrained.members, self.trees, strict=True)
        return log_mean([trees.score(member.to_chain(sets)) for member, trees in pairs])

    def score_listing(self, listing: np.ndarray) -> np.ndarray:
        """Score the allowed sets, with -inf where a set disagrees with the given labels."""
        if self.constrained.enumerated:
            pairs = zip(self.constrained.ranks, self.trees, strict=True)
            scores = log_mean([trees.score_all().take(ranks, axis=1) for ranks, trees in pairs])
        else:
            scores = self.score(listing[None])
        if self.given is not None:
            scores[~self._agreeing(listing)] = -np.inf
        return scores

    def belief(self, n_samples: int, seed: int) -> Belief:
        """List the allowed sets if they are few, and sample them otherwise."""
        listing = self.constrained.listing
        if listing is None:
            return self._sampled_belief(n_samples, seed)
        weights, log_evidence = _normalise(self.score_listing(listing))
        marginals = self._tidy(weights @ self.constrained.listing_as_floats)
        return Belief(listing[None], weights, marginals, log_evidence)

    def choices(self) -> Choices:
        """Describe the sets that a decision may return."""
        allowed_sets, listing, listed = (
            self.constrained.allowed_sets,
            self.constrained.listing,
            None,
        )
        if listing is not None and (
            allowed_sets.implies or allowed_sets.excludes or allowed_sets.seen is not None
        ):
            listed = self._agreeing(listing)
        return Choices(self._known(), allowed_sets.min_labels, allowed_sets.max_labels, listed)

    def sample(self, n_samples: int, seed: int, first_row: int) -> np.ndarray:
        """Draw sets (rows, samples, labels), independently for each row."""
        seeds, listing = row_seeds(seed, first_row, self.n_rows), self.constrained.listing
        # No walk uses the level after the last, so its random numbers are free to use here.
        picks = uniforms(seeds, n_samples, self.constrained.allowed_sets.n_labels)
        if listing is not None and not self.constrained.allowed_sets.is_everything:
            cumulative = _normalise(self.score_listing(listing))[0].cumsum(axis=1)
            pairs = zip(cumulative, picks * cumulative[:, -1:], strict=True)
            return listing[np.array([np.searchsorted(steps, pick) for steps, pick in pairs])]
        owners = (picks * len(self.trees)).astype(int)
        sets = np.empty((*owners.shape, self.constrained.allowed_sets.n_labels), np.int8)
        for number, (member, trees) in enumerate(
            zip(self.constrained.members, self.trees, strict=True)
        ):
            owned = owners == number
            counts = owned.sum(axis=1)
            if counts.any():
                drawn = trees.draw(int(counts.max()), seeds + np.uint64(number)).sets
                sets[owned] = member.to_columns(drawn[np.arange(counts.max()) < counts[:, None]])
        return sets

    def _sampled_belief(self, n_samples: int, seed: int) -> Belief:
        """Every row uses the same random numbers, so its result does not depend on its place."""
        members, each = self.constrained.members, math.ceil(n_samples / len(self.trees))
        seeds = row_seeds(seed, 0, len(members))
        draws = [
            trees.draw(each, np.full(self.n_rows, own_seed))
            for trees, own_seed in zip(self.trees, seeds, strict=True)
        ]
        log_weight = np.hstack([part.log_weight for part in draws])
        if (log_weight == -np.inf).all(axis=1).any():
            raise InputError(
                "No sample met the constraints and the given labels. Check that they can be met "
                "together, raise n_samples, or use loss='subset'."
            )
        weights, log_total = _normalise(log_weight)
        shares = weights.reshape(self.n_rows, len(members), each).sum(axis=2).T
        parts = list(zip(members, draws, shares, strict=True))
        sets = np.concatenate([member.to_columns(part.sets) for member, part, _ in parts], axis=1)
        marginals = np.sum([m.to_columns(part.marginals) * s[:, None] for m, part, s in parts], 0)
        return Belief(sets, weights, self._tidy(marginals), log_total - math.log(sets.shape[1]))

    def _known(self) -> np.ndarray:
        if self.given is None:
            return np.full((self.n_rows, self.constrained.allowed_sets.n_labels), FREE, np.int8)
        return self.given

    def _tidy(self, marginals: np.ndarray) -> np.ndarray:
        """Remove rounding that would leave a probability above 1, or a given label short of it."""
        known = self._known()
        return np.where(known == FREE, np.clip(marginals, 0, 1), known)

    def _agreeing(self, listing: np.ndarray) -> np.ndarray:
        if self.given is None:
            return np.ones((self.n_rows, len(listing)), bool)
        signs = (self.given == 1).astype(np.float32) - (self.given == 0)
        agreeing = signs @ listing.T == (self.given == 1).sum(axis=1, keepdims=True)
        if not agreeing.any(axis=1).all():
            raise Unsatisfiable(int(agreeing.any(axis=1).argmin()))
        return agreeing


def _normalise(log_weight: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    highest = log_weight.max(axis=1, keepdims=True)
    weights = np.exp(log_weight - highest)
    total = weights.sum(axis=1, keepdims=True)
    return weights / total, (highest + np.log(total))[:, 0]
