"""What fitted links offer, and what a learner of links does."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar, NamedTuple, Protocol

import numpy as np

from labelchain._features.views import View
from labelchain._labels.training_data import TrainingData
from labelchain._search.constraints import RowConditions
from labelchain._search.strategies import SearchCosts
from labelchain._search.trees import ProbabilityTrees
from labelchain._util.arrays import Table, TableLike, as_table
from labelchain._util.parallel import map_jobs

# The logits of some rows, by the id of the scorer or the links that worked them out.
Scores = dict[int, np.ndarray]


class Links(Protocol):
    """P(label | features, earlier labels) for every label, in chain order."""

    @property
    def n_labels(self) -> int: ...

    @property
    def costs(self) -> SearchCosts: ...

    @property
    def views(self) -> Sequence[View]:
        """How the links read X, if they take more than a matrix and do so themselves."""
        return ()

    @property
    def reads(self) -> Sequence[int]:
        """The places of the `views` whose features the links need."""
        return ()

    def prepare(self, X: TableLike, names: np.ndarray | None) -> Table:
        """Return X in the form that `trees` takes. `names` are the training columns, or None."""

    def block_rows(self, X: Table, n_sets: int, n_chains: int) -> int:
        """Say how many rows to take at once, with `n_sets` held for each in each chain.

        It depends on the job alone, so that results cannot depend on the number of threads.
        """

    def trees(
        self, X: Table, rows: slice, conditions: RowConditions, shared: Scores
    ) -> ProbabilityTrees:
        """Return some rows' trees. A scorer is asked only if `shared` lacks its scores."""

    def write_modes(
        self, X: Table, rows: slice, columns: np.ndarray, max_nodes: int, out: np.ndarray
    ) -> np.ndarray | None:
        """Answer the commonest call without building trees, which costs more than a search does.

        Link j of each row's most probable set goes to `out[:, 0, columns[j]]`. Returns the rows of
        `out` that are not proved, if any. Only links with `costs.quick_nodes` are asked.
        """
        return np.arange(len(out))


class HeldOut(NamedTuple):
    """Links, one for each order, that did not learn from the training `rows`; X is their input."""

    rows: np.ndarray
    links: Sequence[Links]
    X: Table


class Learned(NamedTuple):
    """Links for each order that was asked for.

    A learner that has out-of-fold predictions anyway hands them over as `held_out`, and the model
    is calibrated on them. `notes` tell the user what it chose, by topic. `unseen` are the
    labels that no row has, and that it can predict all the same.
    """

    links: Sequence[Links]
    held_out: Sequence[HeldOut] = ()
    notes: dict[str, str] | None = None
    unseen: Sequence[int] = ()


class Learner(Protocol):
    """Fits links. Link j of an order predicts column `order[j]` of Y."""

    # Whether `learn` hands over out-of-fold answers.
    holds_out: ClassVar[bool]

    def prepare(self, X: TableLike, names: np.ndarray | None) -> Table:
        """Return X in the form that `learn` takes, or refuse it."""

    def learn(self, data: TrainingData, orders: Sequence[np.ndarray], chained: bool) -> Learned:
        """Fit a chain in each order. Without `chained`, each link sees the features alone."""

    def for_order_search(self) -> "Learner":
        """Return a learner that is quick enough to try many orders with."""
        return self


@dataclass(frozen=True)
class ChainLearner(Learner):
    """A learner whose chains share no work, so that each order is a job of its own."""

    estimator: Any
    holds_out: ClassVar[bool] = False

    def prepare(self, X: TableLike, names: np.ndarray | None) -> Table:
        return as_table(X)

    @abstractmethod
    def learn_one(self, data: TrainingData, order: np.ndarray, chained: bool) -> Links: ...

    def learn(self, data: TrainingData, orders: Sequence[np.ndarray], chained: bool) -> Learned:
        return Learned(map_jobs(partial(self.learn_one, data, chained=chained), orders))
