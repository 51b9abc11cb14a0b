"""Questions about the joint distribution of a block of rows, answered in column order."""

import numpy as np

from labelchain._base.types import Table
from labelchain._inference.mixture import ConstrainedMixture
from labelchain._links.protocol import Scores
from labelchain._search.allowed import check_satisfiable
from labelchain._search.sums import Listing, Sums, mixed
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
        cls,
        constrained: ConstrainedMixture,
        X: Table,
        rows: slice,
        given: np.ndarray | None,
        shared: Scores,
    ) -> "Joint":
        pairs = zip(constrained.members, constrained.by_member, strict=True)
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

    def score_listing(self, listing: Listing) -> np.ndarray:
        """Score the allowed sets, with -inf where a set disagrees with the given labels."""
        if self.constrained.enumerated:
            pairs = zip(self.constrained.ranks, self.trees, strict=True)
            scores = log_mean([trees.score_all().take(ranks, axis=1) for ranks, trees in pairs])
        else:
            scores = self.score(listing.sets[None])
        if self.given is not None:
            agreeing = listing.agreeing(self.given)
            check_satisfiable(agreeing.any(axis=1))
            scores[~agreeing] = -np.inf
        return scores

    def mix(self, by_member: list[Sums]) -> Sums:
        """Mix sums that are each in their member's chain order."""
        pairs = zip(self.constrained.members, by_member, strict=True)
        return mixed([sums.reordered(member.to_columns) for member, sums in pairs])
