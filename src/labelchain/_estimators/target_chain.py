"""A chain of multi-class targets that reads and answers in 0/1 columns, one for each class.

In that form it shares calibration, reports and the command line with a chain of labels.
`MultiTargetChain` is its public face.
"""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from labelchain._base.errors import InputError
from labelchain._base.layout import NO_CLASS, Layout
from labelchain._base.training_data import TrainingData
from labelchain._decisions.losses import Loss, as_loss
from labelchain._decisions.losses.by_target import TargetHamming
from labelchain._estimators.chain import ProbabilisticClassifierChain
from labelchain._estimators.labels import align_labels
from labelchain._estimators.order import choose_order
from labelchain._estimators.targets import Targets
from labelchain._inference import queries
from labelchain._inference.batch import Batch
from labelchain._inference.joint import Joint
from labelchain._links.protocol import Learner
from labelchain._search.classes.trees import ClassTrees
from labelchain._search.constraints import stated
from labelchain._search.parsing import as_strategy
from labelchain._search.strategies import Effort, Exact, Exhaustive, Strategy

# Most rows are proved within this many nodes; the rest take the general route.
_QUICK_NODES = 2000
_EXHAUSTIVE_LEAVES = {True: 2**25, False: 2**16}


class TargetChain(ProbabilisticClassifierChain):
    """`order` names targets, and Y has the columns of `targets`."""

    _may_rule_out_sets = False
    _loss_names = ("subset", "hamming")

    def __init__(
        self,
        targets: Targets,
        estimator: Any = None,
        order: Any = None,
        inference: Strategy | str | None = None,
        loss: str = "subset",
        n_jobs: int | None = None,
        random_state: Any = None,
        transformer: Any = None,
        n_samples: int = 2000,
    ) -> None:
        super().__init__(estimator, order, inference, loss, None, n_jobs, random_state)
        self.targets, self.transformer, self.n_samples = targets, transformer, n_samples

    def predict_codes(self, X: Any, given: Any) -> np.ndarray:
        """Return `predict` as a code for each target, without making columns where it can."""
        batch, strategy = self._batch(X, given), as_strategy(self.inference)
        if not self._fitted_loss().searches or type(strategy) is not Exact:
            return self._layout.codes(self._predict(batch))
        budget = min(strategy.max_nodes or _QUICK_NODES, _QUICK_NODES)
        codes = np.empty((batch.n_rows, len(self._layout)), np.int64)
        proved, order = np.empty(batch.n_rows, bool), self._layout.target_order(self._member.order)
        places = slice(None) if (np.diff(order) > 0).all() else order

        def answer(joint: Joint, rows: slice) -> None:
            trees = joint.trees[0]
            assert isinstance(trees, ClassTrees)
            codes[rows, places], proved[rows] = trees.mode_codes(budget)

        batch.run(Effort(budget, 1), answer)
        if (rest := np.flatnonzero(~proved)).size:
            found = queries.best_sets(batch.take(rest), strategy, 1, rows_asked=batch.n_rows)
            codes[rest] = self._layout.codes(found.labels[:, 0])
        return codes

    def joint_log_proba(self, X: Any, Y: Any) -> np.ndarray:
        """A class that training did not have is impossible, whatever else is unknown."""
        self._check_fitted()
        codes = self._layout.codes(align_labels(Y, self.label_names_, len(Y)))
        sets = self._layout.indicators(np.where(codes == NO_CLASS, 0, codes))
        log_proba = super().joint_log_proba(X, np.where(sets < 0, np.nan, sets))
        return np.where((codes == NO_CLASS).any(axis=1), -np.inf, log_proba)

    @property
    def _layout(self) -> Layout:
        return self.targets.layout

    def _loss(self, name: Any) -> Loss:
        if (loss := as_loss(name)).name not in self._loss_names:
            raise InputError(
                f"The loss {loss.name} is for sets of labels. Multi-class targets take subset, "
                "for the likeliest whole row, or hamming, for each target's likeliest class."
            )
        return loss if loss.searches else TargetHamming(self._layout)

    def _orders(self, learner: Learner, data: TrainingData) -> list[np.ndarray]:
        if isinstance(self.order, str) and self.order == "search":
            raise InputError("The order of multi-class targets is a list of them, or 'random'.")
        by_target = replace(data, Y=self._layout.codes(data.Y), label_names=self.targets.names)
        order = choose_order(self.order, 1, learner, by_target, self.random_state)
        return [self._layout.column_order(order)]

    def _check_options(self) -> None:
        super()._check_options()
        if self.constraints is not None and stated(self.constraints):
            raise InputError("Constraints are for sets of labels, and not for multi-class targets.")

    def _for_search(self, batch: Batch, strategy: Strategy) -> Batch:
        most = _EXHAUSTIVE_LEAVES[self._mixture.costs.threaded]
        if isinstance(strategy, Exhaustive) and math.prod(self._layout.sizes.tolist()) > most:
            raise InputError(
                f"exhaustive cannot finish these targets; its limit with these links is {most:,} "
                "combinations of classes. Use exact, which finds the same answer."
            )
        return batch

    def _independent(self, **changes: Any) -> ProbabilisticClassifierChain:
        return IndependentTargets(**self.get_params(deep=False) | changes)


class IndependentTargets(TargetChain):
    """The baseline: links that see the features alone."""

    _chained = False
