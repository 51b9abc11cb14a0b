"""Softmax links for the compiled search: a scorer of every slot, and a coupling between slots."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from labelchain._base.errors import InputError
from labelchain._base.layout import Layout
from labelchain._base.limits import MAX_LABELS
from labelchain._base.state import stored_as
from labelchain._base.types import Table, TableLike
from labelchain._features.views import View
from labelchain._links.protocol import Links, Scores
from labelchain._links.scored import cached_block_rows
from labelchain._scorers.linear import finite_weights
from labelchain._scorers.protocol import Scorer
from labelchain._search.allowed import RowConditions
from labelchain._search.classes.compiled import CompiledClassTrees
from labelchain._search.costs import Costs


@stored_as("scored_class_links")
@dataclass(frozen=True, eq=False)
class ScoredClassLinks(Links):
    """`coupling[a, b]` is what class a adds to the logit of class b of a later target."""

    layout: Layout
    scorer: Scorer
    coupling: np.ndarray
    costs = Costs(1_000_000, MAX_LABELS, 0, copies_listing=True, threaded=True)

    def __post_init__(self) -> None:
        # Kernels trust these shapes, and they may come from a file.
        coupling = finite_weights(self.coupling, "coupling")
        if coupling.shape != (self.layout.starts[-1],) * 2:
            raise InputError("The links' weights do not form a chain.")
        object.__setattr__(self, "coupling", coupling)

    @property
    def n_labels(self) -> int:
        return len(self.layout.owners)

    @property
    def views(self) -> Sequence[View]:
        return self.scorer.views

    def prepare(self, X: TableLike, names: np.ndarray | None) -> Table:
        return self.scorer.prepare(X)

    def block_rows(self, X: Table, n_sets: int, n_chains: int) -> int:
        # A class costs far less than a binary node does, so it takes more rows to repay a thread.
        return cached_block_rows(self.scorer, X, len(self.coupling), n_sets, n_chains, node_cost=4)

    def trees(
        self, X: Table, rows: slice, conditions: RowConditions, shared: Scores
    ) -> CompiledClassTrees:
        if (logits := shared.get(id(self.scorer))) is None:
            logits = shared[id(self.scorer)] = self.scorer.score(X, rows)
        if logits.shape != (rows.stop - rows.start, len(self.coupling)):
            raise InputError("The scorer does not give each class of each row one logit.")
        return CompiledClassTrees(self.layout, self.coupling, logits, conditions)
