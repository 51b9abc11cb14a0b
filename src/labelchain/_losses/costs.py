"""A cost for each label's misses and false alarms."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from labelchain._labels.values import ByLabel, by_column, check_numbers
from labelchain._losses.base import Choices, DecidingLoss, mean_of_rows, outcomes
from labelchain._search.sums import Sums
from labelchain._util.stored import stored_as

COST = "cost"
# Beside a higher cost than this, a cost of 1 would be lost in rounding.
_HIGHEST_COST = 1e9


@stored_as("costs")
@dataclass(frozen=True)
class Costs:
    """A `loss` under which `predict` gives the allowed set with the lowest expected cost.

    Without constraints, a label is on where its marginal is above false / (false + miss).

    Parameters
    ----------
    miss, false : dict from label names or indices to numbers, optional
        The cost of leaving out a true label, and of giving a false one. An unstated cost is 1.

    Examples
    --------
    >>> import labelchain as lc
    >>> X, Y = [[0], [0], [0], [0]] * 5, [[0, 1], [0, 1], [0, 1], [1, 0]] * 5
    >>> chain = lc.ProbabilisticClassifierChain(loss=lc.Costs(miss={0: 9})).fit(X, Y)
    >>> chain.predict([[0]]).tolist(), chain.thresholds_.tolist()
    ([[1, 1]], [0.1, 0.5])
    """

    miss: ByLabel | None = None
    false: ByLabel | None = None

    def __post_init__(self) -> None:
        wanted = f"a cost from 0 to {_HIGHEST_COST:,.0f}"
        check_numbers(self, lambda cost: 0 <= cost <= _HIGHEST_COST, wanted)


@dataclass(frozen=True)
class CostLoss(DecidingLoss):
    """The mean cost of a row. It needs the `label_names` to decide or to score."""

    name = COST
    higher_is_better = False

    costs: Costs
    label_names: tuple[str, ...] = ()

    @property
    def key(self) -> str:
        return f"{COST} {np.array(self._by_column).tolist()}"

    @cached_property
    def _by_column(self) -> tuple[np.ndarray, np.ndarray]:
        names = list(self.label_names)
        miss = by_column("miss", self.costs.miss, names, 1.0)
        return miss, by_column("false", self.costs.false, names, 1.0)

    @property
    def thresholds(self) -> np.ndarray:
        """A label that costs nothing either way stays off."""
        miss, false = self._by_column
        return np.divide(false, false + miss, out=np.ones(len(miss)), where=false + miss > 0)

    def for_labels(self, names: list[str]) -> "CostLoss":
        loss = CostLoss(self.costs, tuple(names))
        loss._by_column  # noqa: B018  Refuse an unknown label now.
        return loss

    def moved_to(self, names: list[str]) -> "CostLoss":
        """Price other labels: one of the same name costs the same, and a new one costs 1."""
        kept = set(names)

        def by_name(costs: np.ndarray) -> dict[str, float]:
            pairs = zip(self.label_names, costs.tolist(), strict=True)
            return {name: cost for name, cost in pairs if cost != 1 and name in kept}

        return CostLoss(Costs(*map(by_name, self._by_column)), tuple(names))

    def decide(self, belief: Sums, choices: Choices) -> np.ndarray:
        miss, false = self._by_column
        return choices.best(belief.marginals * miss - (1 - belief.marginals) * false)

    def score(
        self, truth: np.ndarray, predicted: np.ndarray, weight: np.ndarray | None = None
    ) -> float:
        return mean_of_rows(self.of_rows(truth, predicted), truth, weight)

    def of_rows(self, truth: np.ndarray, predicted: np.ndarray) -> np.ndarray:
        _, alarms, misses = outcomes(truth, predicted)
        miss, false = self._by_column
        return misses @ miss + alarms @ false
