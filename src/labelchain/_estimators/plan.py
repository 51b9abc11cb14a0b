"""What to fit: the parameters that need a new `fit` to take effect."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from sklearn.base import BaseEstimator

from labelchain._base.types import RandomState
from labelchain._estimators.targets import Targets
from labelchain._links.learners import learner_for
from labelchain._links.protocol import Learner
from labelchain._links.scores.learner import ScoreLinks

Label = str | int
Order = Sequence[Label] | str | None
Parents = Mapping[str, Label | Sequence[Label]] | Mapping[int, Label | Sequence[Label]]


@dataclass(frozen=True)
class Plan:
    """The user's values, which fitting checks. `owner` is the public class, for messages."""

    owner: str
    estimator: BaseEstimator | None
    transformer: BaseEstimator | None
    order: Order
    n_jobs: int | None
    random_state: RandomState
    order_budget: int = 1
    hierarchy: Parents | None = None
    n_chains: int = 1
    # False for the baseline of binary relevance, whose links see the features alone.
    chained: bool = True
    # With targets, Y has a 0/1 column for each of their classes, and `order` names targets.
    targets: Targets | None = None
    # A fold may lack all the rows that state a label. Its misses then count against the model.
    is_for_a_fold: bool = False

    @property
    def reads_scores(self) -> bool:
        """Whether X is another model's scores, and not a description of each row."""
        return isinstance(self.estimator, ScoreLinks) and self.transformer is None

    @property
    def learner(self) -> Learner:
        return learner_for(self.estimator, multi_class=self.targets is not None)
