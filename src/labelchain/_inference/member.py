"""Fitted links and their label order: the one place where chain order meets column order."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from labelchain._base.errors import InputError
from labelchain._base.types import Table
from labelchain._links.protocol import Links, Scores
from labelchain._search.allowed import AllowedSets
from labelchain._search.sets import distinct_sets
from labelchain._search.trees import ProbabilityTrees


@dataclass(frozen=True, eq=False)
class Member:
    """Link j predicts column `order[j]` of Y."""

    links: Links
    order: np.ndarray

    def __post_init__(self) -> None:
        if not np.array_equal(np.sort(self.order), np.arange(self.links.n_labels)):
            raise InputError("The order must list each label once.")
        object.__setattr__(self, "order", np.array(self.order, np.int64))

    @cached_property
    def position(self) -> np.ndarray:
        """Each column's place in the chain."""
        return np.argsort(self.order)

    @cached_property
    def _in_column_order(self) -> bool:
        return bool((np.diff(self.order) > 0).all())

    def to_columns(self, by_link: np.ndarray) -> np.ndarray:
        return by_link if self._in_column_order else by_link.take(self.position, axis=-1)

    def to_chain(self, by_column: np.ndarray) -> np.ndarray:
        return by_column if self._in_column_order else by_column.take(self.order, axis=-1)

    def allowed_sets(self, by_column: AllowedSets) -> AllowedSets:
        """Restate constraints in chain order."""
        return AllowedSets(
            by_column.n_labels,
            by_column.min_labels,
            by_column.max_labels,
            [self.position[list(pair)].tolist() for pair in by_column.implies],
            [self.position[list(group)].tolist() for group in by_column.excludes],
            None if by_column.seen is None else distinct_sets(self.to_chain(by_column.seen)),
        )

    def trees(
        self,
        X: Table,
        rows: slice,
        allowed_sets: AllowedSets,
        given: np.ndarray | None,
        shared: Scores,
    ) -> ProbabilityTrees:
        """Return the trees of some rows."""
        conditions = allowed_sets.conditions(
            rows.stop - rows.start, None if given is None else self.to_chain(given)
        )
        return self.links.trees(X, rows, conditions, shared)
