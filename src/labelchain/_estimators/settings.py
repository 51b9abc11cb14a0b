"""How one call is to decide: the parameters that may change after `fit`."""

from dataclasses import dataclass
from typing import Self

from labelchain._base.errors import InputError, check_count
from labelchain._base.limits import MAX_SAMPLES
from labelchain._base.threads import count_threads
from labelchain._base.types import RandomState
from labelchain._decisions.floors import Floors, check_floors
from labelchain._decisions.losses import Loss, as_loss
from labelchain._decisions.losses.by_target import TARGET_LOSSES, TargetHamming
from labelchain._decisions.losses.costs import Costs
from labelchain._estimators.targets import Targets
from labelchain._inference.mixture import check_constraints
from labelchain._search.constraints import Constraints, stated
from labelchain._search.parsing import as_strategy
from labelchain._search.strategies import Exact, Exhaustive, Strategy


@dataclass(slots=True)
class Settings:
    """Checked values. Unlike None, constraints that state nothing still drop the search rule."""

    loss: Loss
    strategy: Strategy
    constraints: Constraints | None
    n_samples: int
    n_jobs: int | None
    random_state: RandomState
    floors: Floors | None = None

    @classmethod
    def of(
        cls,
        loss: str | Costs,
        inference: Strategy | str | None,
        constraints: Constraints | None,
        n_samples: int,
        n_jobs: int | None,
        random_state: RandomState,
        floors: Floors | None = None,
    ) -> Self:
        return cls(
            as_loss(loss),
            as_strategy(inference),
            check_constraints(constraints),
            check_count("n_samples", n_samples, 1, MAX_SAMPLES),
            # Counting the cores would add a tenth to one row's search, which needs no thread.
            None if n_jobs is None else count_threads(n_jobs),
            random_state,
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
