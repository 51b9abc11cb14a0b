"""The fitted model. An estimator holds one, a fold has its own, and the model file stores it."""

import math
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import lru_cache

import numpy as np

from labelchain._base.errors import InputError
from labelchain._base.hierarchy import Hierarchy
from labelchain._base.layout import NO_CLASS
from labelchain._base.types import TableLike
from labelchain._decisions.floors import CertifiedFloors
from labelchain._decisions.losses import Loss, ThresholdedLoss
from labelchain._estimators.findings import Findings
from labelchain._estimators.labels import align_given, align_labels
from labelchain._estimators.reader import Reader
from labelchain._estimators.settings import Settings
from labelchain._estimators.targets import Targets
from labelchain._inference.member import Member
from labelchain._inference.mixture import ConstrainedMixture, Mixture
from labelchain._io.schema import Schema
from labelchain._search.constraints import Constraints

_HOW_TO_CERTIFY = "Train it again so, or call calibrate(X, Y) with rows that it was not trained on."


@dataclass(frozen=True, eq=False)
class FittedChain:
    """One chain or several. Multi-class `targets` are 0/1 columns here, one for each class."""

    reader: Reader
    mixture: Mixture
    hierarchy: Hierarchy | None = None
    targets: Targets | None = None
    findings: Findings = field(default_factory=Findings)
    # How the command line read the training file, if it did the training.
    schema: Schema | None = None

    @property
    def label_names(self) -> list[str]:
        return self.mixture.label_names

    def only(self, member: Member) -> "FittedChain":
        """Return one chain of an ensemble, to which the ensemble's calibration does not apply."""
        alone = Mixture([member], self.label_names, self.mixture.seen, self.mixture.seed)
        findings = replace(self.findings, calibration=None, scores={}, floors=None)
        return replace(self, mixture=alone, findings=findings)

    def loss(self, settings: Settings) -> Loss:
        """Return the loss of `settings`, ready to decide."""
        loss = settings.checked_loss(self.targets).for_labels(self.label_names)
        if loss.searches or not isinstance(loss, ThresholdedLoss):
            return loss
        if loss.name not in self.findings.thresholds:
            raise InputError(
                f"loss={loss.name!r} needs thresholds, and this model was fitted without them. "
                "Fit it again with that loss: they are learned from the training rows."
            )
        return replace(loss, thresholds=self.findings.thresholds[loss.name])

    def floors(self, settings: Settings) -> CertifiedFloors | None:
        """Return the floors of `settings`, if they were certified for its constraints."""
        if settings.floors is None:
            return None
        if (certified := self.findings.floors) is None or certified.floors != settings.floors:
            raise InputError(f"This model has no thresholds for these floors. {_HOW_TO_CERTIFY}")
        if certified.constraints != settings.rules:
            raise InputError(
                f"The floors were certified with {certified.constraints or 'no constraints'}, and "
                f"the model now has {settings.rules or 'none'}. {_HOW_TO_CERTIFY}"
            )
        return certified

    def named_thresholds(self, settings: Settings) -> dict[str, float] | None:
        """Return the marginal at which each label turns on, if its floor or the loss gives one."""
        values = np.full(len(self.label_names), np.nan)
        with suppress(InputError):
            values[:] = getattr(self.loss(settings), "thresholds", np.nan)
        with suppress(InputError):
            if floors := self.floors(settings):
                held = np.clip(values, floors.off_below, floors.on_from)
                own = np.where(floors.off_below > 0, floors.off_below, floors.on_from)
                values = np.where(np.isnan(values) & floors.has_floor, own, held)
        pairs = zip(self.label_names, values.tolist(), strict=True)
        return {name: value for name, value in pairs if not math.isnan(value)} or None

    def search_rules(self, settings: Settings) -> Constraints | None:
        """The rule that training chose applies only where the user has no constraints."""
        is_ours = settings.constraints is None and settings.strategy._obeys_constraints
        return (self.floors(settings) or self.findings).search_rule if is_ours else settings.rules

    def under(self, rules: Constraints | None) -> ConstrainedMixture:
        """Gated links make sets that break a hierarchy improbable; this rules them out."""
        return self.mixture.under(
            with_hierarchy(rules, self.hierarchy) if self.hierarchy else rules
        )

    def read_labels(self, Y: TableLike, n_rows: int) -> np.ndarray:
        """Return a user's Y as int8, in the model's columns."""
        columns = Y if self.targets is None else self.targets.columns(Y, lenient=True)
        return align_labels(columns, self.label_names, n_rows)

    def has_new_class(self, Y: TableLike, n_rows: int) -> np.ndarray:
        """Tell which rows of a user's Y state a class that training did not have."""
        if self.targets is None:
            return np.zeros(n_rows, bool)
        return (self.targets.codes(Y) == NO_CLASS).any(axis=1)

    def read_given(self, given: TableLike, n_rows: int) -> np.ndarray:
        """Do the same for `given`, which may name only some labels."""
        if self.targets is not None:
            given = self.targets.columns(given, "given", partial=True)
        return align_given(given, self.label_names, n_rows)

    def completed(self, truth: np.ndarray) -> np.ndarray:
        """Add to true labels what the hierarchy implies."""
        return truth if self.hierarchy is None else self.hierarchy.with_ancestors(truth)

    def decoded(self, sets: np.ndarray) -> np.ndarray:
        """Return sets as the user's Y had them."""
        targets = self.targets
        return sets if targets is None else targets.decoded(targets.layout.codes(sets))


@lru_cache(16)
def with_hierarchy(rules: Constraints | None, hierarchy: Hierarchy) -> Constraints:
    """Return the rules, and that each child implies its parents."""
    rules = rules or Constraints()
    return replace(rules, implies=[*(rules.implies or ()), *hierarchy.named_pairs])
