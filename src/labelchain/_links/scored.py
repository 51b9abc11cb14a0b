"""Links for the compiled search: a scorer of X, plus a weight for each earlier label or class."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from labelchain._features.views import View
from labelchain._labels.layout import Layout
from labelchain._links.protocol import Links, Scores
from labelchain._search.classes import ClassTrees, class_trees
from labelchain._search.compiled import CompiledTrees, Coupling
from labelchain._search.constraints import RowConditions
from labelchain._search.strategies import SearchCosts
from labelchain._solvers.linear import LinearScorer, Scorer, finite_weights
from labelchain._util.arrays import Table, TableLike
from labelchain._util.errors import InputError
from labelchain._util.limits import MAX_LABELS
from labelchain._util.stored import stored_as

# Blocks fit the processor's cache.
_CACHED_CELLS, _CACHED_LOGITS, _CACHED_FEATURES = 2**21, 2**16, 2**20
# In multiplications: less work than this does not repay waking a thread.
_WORTH_A_THREAD = 300_000
_BLOCKS_A_BATCH = 16
# However costly a row is, smaller blocks would spend their time in Python.
_FEWEST_COSTLY_ROWS = 64


class OnScorer:
    """A part that reads X only through its `scorer`, and so needs the same views."""

    scorer: Scorer

    @property
    def views(self) -> Sequence[View]:
        return self.scorer.views

    @property
    def reads(self) -> Sequence[int]:
        return self.scorer.reads


class _CompiledLinks(OnScorer):
    """What links of labels and of classes share. `coupling` has a row and a column a logit."""

    coupling: np.ndarray
    # In multiplications.
    _node_cost = 50

    def __post_init__(self) -> None:
        # Kernels trust the coupling's shape, and it may come from a file.
        object.__setattr__(self, "coupling", finite_weights(self.coupling, "coupling"))
        if not self._forms_a_chain():
            raise InputError("The links' weights do not form a chain.")

    def _forms_a_chain(self) -> bool:
        return self.coupling.shape == (len(self.coupling),) * 2

    def prepare(self, X: TableLike, names: np.ndarray | None) -> Table:
        return self.scorer.prepare(X)

    def block_rows(self, X: Table, n_sets: int, n_chains: int) -> int:
        """Return how many rows fit the cache, and repay a thread."""
        width, n_logits = self.scorer.row_cost(X), len(self.coupling)
        most = min(
            _CACHED_CELLS // (n_chains * n_sets * (n_logits + 8)),
            _CACHED_LOGITS // n_logits,
            max(_CACHED_FEATURES // width, _FEWEST_COSTLY_ROWS),
        )
        fewest = _WORTH_A_THREAD // (width + self._node_cost * n_logits * n_sets)
        return max(1, min(most, max(fewest, -(-X.shape[0] // _BLOCKS_A_BATCH))))

    def logits(self, X: Table, rows: slice, shared: Scores) -> np.ndarray:
        """Return every link's logits with all labels at 0."""
        if (logits := shared.get(id(self))) is not None:
            return logits
        if (scores := shared.get(id(self.scorer))) is None:
            scores = shared[id(self.scorer)] = self.scorer.score(X, rows)
        logits = self._from_scores(scores)
        if logits.shape != (rows.stop - rows.start, len(self.coupling)):
            raise InputError("The scorer does not give each label or class of each row one logit.")
        if logits is not scores:
            shared[id(self)] = logits
        return logits

    def _from_scores(self, scores: np.ndarray) -> np.ndarray:
        """Chains that share a scorer override this, to restate its scores in their own order."""
        return scores


@stored_as("scored_links")
@dataclass(frozen=True, eq=False)
class ScoredLinks(_CompiledLinks):
    """Link j has the logit scorer(x)[j] + y @ coupling[:, j].

    `coupling[i, j]` is zero unless label i comes before label j.
    """

    scorer: Scorer
    coupling: np.ndarray
    costs = SearchCosts(1_000_000, 25, 14, copies_listing=False, threaded=True, quick_nodes=20_000)

    def _forms_a_chain(self) -> bool:
        return super()._forms_a_chain() and not np.tril(self.coupling != 0).any()

    @property
    def n_labels(self) -> int:
        return len(self.coupling)

    @cached_property
    def searchable(self) -> Coupling:
        return Coupling(self.coupling)

    def trees(
        self, X: Table, rows: slice, conditions: RowConditions, shared: Scores
    ) -> CompiledTrees:
        return CompiledTrees(self.searchable, self.logits(X, rows, shared), conditions)

    def write_modes(
        self, X: Table, rows: slice, columns: np.ndarray, max_nodes: int, out: np.ndarray
    ) -> np.ndarray | None:
        return self.searchable.write_modes(self.logits(X, rows, {}), columns, max_nodes, out)


@stored_as("linear_links")
@dataclass(frozen=True, eq=False)
class LinearLinks(ScoredLinks):
    """Links whose scorer is X @ weights + intercept. `C` is set by our own solver."""

    scorer: LinearScorer
    C: np.ndarray | None = None

    def _forms_a_chain(self) -> bool:
        by_link = [self.scorer.intercept] if self.C is None else [self.scorer.intercept, self.C]
        return super()._forms_a_chain() and all(own.shape == (self.n_labels,) for own in by_link)


@stored_as("scored_class_links")
@dataclass(frozen=True, eq=False)
class ScoredClassLinks(_CompiledLinks, Links):
    """Softmax links. `coupling[a, b]` is what class a adds to the logit of a later class b."""

    layout: Layout
    scorer: Scorer
    coupling: np.ndarray
    costs = SearchCosts(1_000_000, MAX_LABELS, 0, copies_listing=True, threaded=True)
    # A class costs far less than a binary node does, so it takes more rows to repay a thread.
    _node_cost = 4

    def _forms_a_chain(self) -> bool:
        return self.coupling.shape == (self.layout.starts[-1],) * 2

    @property
    def n_labels(self) -> int:
        return len(self.layout.owners)

    def trees(self, X: Table, rows: slice, conditions: RowConditions, shared: Scores) -> ClassTrees:
        return class_trees(self.layout, self.coupling, self.logits(X, rows, shared), conditions)
