"""An estimator's parameters: the Plan says what to fit, and the Settings how to decide."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

from sklearn.base import BaseEstimator
from sklearn.pipeline import Pipeline

from labelchain._auto.learner import AutoLearner, AutoLinks
from labelchain._auto.scores import ScoreLearner, ScoreLinks, refuse_targets
from labelchain._auto.targets import AutoClassLearner
from labelchain._calibration.cells import ColumnKinds
from labelchain._calibration.floors import Floors, check_floors
from labelchain._links.generic import ClassifierLearner
from labelchain._links.logistic import LogisticLearner, LogisticLinks
from labelchain._links.protocol import Learner
from labelchain._losses import Loss, as_loss
from labelchain._losses.error_rates import TARGET_LOSSES, TargetHamming
from labelchain._model.labels import Targets
from labelchain._search.constraints import Constraints, stated
from labelchain._search.strategies import Exact, Exhaustive, Strategy, as_strategy
from labelchain._util.arrays import RandomState, Table
from labelchain._util.errors import InputError, check_count
from labelchain._util.limits import MAX_SAMPLES
from labelchain._util.parallel import count_threads

Label = str | int
Order = Sequence[Label] | str | None
Parents = Mapping[str, Label | Sequence[Label]] | Mapping[int, Label | Sequence[Label]]
Learners = tuple[Callable[[Any], Learner], Callable[[Any], Learner]]

# For labels, and for multi-class targets. Types match exactly: a subclass may do anything, so it
# counts as any other classifier.
_LEARNERS: dict[type, Learners] = {
    LogisticLinks: (LogisticLearner, LogisticLearner),
    AutoLinks: (AutoLearner, AutoClassLearner),
    ScoreLinks: (ScoreLearner, refuse_targets),
}


@dataclass(frozen=True)
class Plan:
    """What to fit: the parameters that need a new `fit` to take effect, not yet checked."""

    # The name of the public class, for messages.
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
    def picture_model(self) -> object:
        """What reads X's pictures, or None if nothing of ours does."""
        is_auto = isinstance(self.estimator, AutoLinks) and self.transformer is None
        return getattr(self.estimator, "picture_model", None) if is_auto else None

    def column_kinds(self, X: Table) -> ColumnKinds:
        """Sort the columns that the model will read."""
        steps, has_pictures = self.transformer, self.picture_model is not None
        first_step = steps[0] if isinstance(steps, Pipeline) else steps
        return ColumnKinds.of(
            X, first_step, are_scores=self.reads_scores, has_pictures=has_pictures
        )

    @property
    def learner(self) -> Learner:
        estimator = LogisticLinks() if self.estimator is None else self.estimator
        if type(estimator) in _LEARNERS:
            for_labels, for_targets = _LEARNERS[type(estimator)]
            return for_labels(estimator) if self.targets is None else for_targets(estimator)
        if isinstance(estimator, type) or not hasattr(estimator, "predict_proba"):
            raise InputError(
                f"estimator must be a classifier with predict_proba, not {estimator!r}."
            )
        return ClassifierLearner(estimator)


@dataclass(slots=True)
class Settings:
    """How to decide: the parameters that may change after `fit`, checked.

    Any `constraints`, even empty ones, replace the search rule that training chose.
    """

    loss: Loss
    strategy: Strategy
    constraints: Constraints | None
    n_samples: int
    n_jobs: int | None
    random_state: RandomState
    floors: Floors | None = None

    @classmethod
    def of(cls, chain: BaseEstimator) -> Self:
        # A chain of targets has no floors.
        constraints, floors = chain.constraints, getattr(chain, "floors", None)
        if constraints is not None and not isinstance(constraints, Constraints):
            raise InputError(
                f"constraints must be a Constraints object or None, not {constraints!r}."
            )
        return cls(
            as_loss(chain.loss),
            as_strategy(chain.inference),
            constraints,
            check_count("n_samples", chain.n_samples, 1, MAX_SAMPLES),
            # Counting the cores would add a tenth to one row's search, which needs no thread.
            None if chain.n_jobs is None else count_threads(chain.n_jobs),
            chain.random_state,
            None if floors is None else check_floors(floors),
        )

    @property
    def rules(self) -> Constraints | None:
        """The constraints, if they restrict anything."""
        return self.constraints if self.constraints and stated(self.constraints) else None

    @property
    def exact_strategy(self) -> Strategy:
        return self.strategy if isinstance(self.strategy, Exact | Exhaustive) else Exact()

    def checked_loss(self, targets: Targets | None) -> Loss:
        """Return the loss, or refuse one that does not go with the method or with the targets."""
        loss = self.loss
        if targets is not None and loss.name not in TARGET_LOSSES:
            raise InputError(
                f"The loss {loss.name} is for sets of labels. Multi-class targets take subset, "
                "for the likeliest whole row, or hamming, for each target's likeliest class."
            )
        if self.floors is not None:
            self.strategy._refuse_restrictions("floors")
        if loss.searches:
            return loss
        if not isinstance(self.strategy, Exact):
            raise InputError(
                f"loss={loss.name!r} does not support inference '{self.strategy}': it weighs the "
                "whole distribution and does not search for one set. Leave inference at exact."
            )
        return loss if targets is None else TargetHamming(targets.layout)
