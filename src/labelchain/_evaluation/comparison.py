"""What is to be compared: models, their ways to decide, and the data."""

import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.pipeline import Pipeline

from labelchain._auto.learner import SCORER_LEARNERS, AutoLinks
from labelchain._auto.scores import ScoreLinks
from labelchain._calibration.memory import CopyFinder
from labelchain._evaluation.audit import Promised
from labelchain._evaluation.predictions import INDEPENDENT, Variant
from labelchain._evaluation.shared_labels import (
    Translation,
    aligned_outputs,
    as_targets,
    outputs_of,
)
from labelchain._features.rbf import RbfFeatures
from labelchain._labels.hierarchy import Hierarchy
from labelchain._links.logistic import LogisticLinks
from labelchain._links.tree_classifier import TreeClassifier
from labelchain._losses import Loss, as_loss
from labelchain._losses.costs import CostLoss, Costs
from labelchain._model.labels import Targets
from labelchain._model.parameters import Settings
from labelchain._model.predictor import Predictor, fitted_of, plan_of, settings_of
from labelchain._search.strategies import Exact, Strategy, as_strategy
from labelchain._util.arrays import Table
from labelchain._util.errors import InputError, SearchBudgetWarning


class OptionNames(NamedTuple):
    """How the caller spells the options that messages advise. By default, as `lc.evaluate`."""

    folds: str = "cv"
    part_copies: str = "groups=None"
    keep_seen: str = "keep_seen=True"
    join_copies: str = 'A number for cv, with groups="copies", keeps them in one fold.'


@dataclass(frozen=True, eq=False)
class Comparison:
    """Models by name: our chains, and any other classifiers as rivals.

    With no `losses` or no `methods`, each chain keeps its own. With `targets`, Y has their columns.
    """

    models: Mapping[str, BaseEstimator]
    X: Table
    Y: np.ndarray
    label_names: list[str]
    targets: Targets | None = None
    losses: Sequence[str | Costs] = ()
    methods: Sequence[Strategy | str] = ()
    groups: np.ndarray | None = None
    calibrate: bool = False
    # Marginals cost far more than a search, so a study of searches goes without.
    with_probabilities: bool = True
    promised: Promised = Promised()  # noqa: RUF009
    # For models that are fitted already: the same rows, in the columns that each one reads.
    own_X: Mapping[str, Table] = field(default_factory=dict)
    # The new names of such models' labels, where those differ from the ones in `label_names`.
    renamed: Mapping[str, list[str]] = field(default_factory=dict)
    # Dates or numbers that order the rows, and the weights of a review log.
    times: np.ndarray | None = None
    weights: np.ndarray | None = None
    options: OptionNames = OptionNames()  # noqa: RUF009

    @property
    def is_evidence(self) -> np.ndarray:
        """Tell which rows can be tested. In a review log, that takes a weight."""
        return np.ones(len(self.Y), bool) if self.weights is None else self.weights > 0

    @property
    def chains(self) -> dict[str, Predictor]:
        return chains_among(self.models)

    @property
    def lead(self) -> BaseEstimator:
        """The first chain, or else the first rival."""
        return next(iter((self.chains or self.models).values()))

    def copy_finder(self, X: Table) -> CopyFinder:
        """Tell rows apart by the columns that the first chain reads. For a rival, all count."""
        if not self.chains:
            return CopyFinder(X)
        return CopyFinder(X, plan_of(self.lead).column_kinds(X))

    @property
    def outputs(self) -> Targets:
        return self.targets or as_targets(self.label_names)

    @cached_property
    def cost(self) -> CostLoss | None:
        """What gives every mean cost: the Costs in `losses`, or else the first chain's own."""
        if asked := [loss for loss in self._losses if isinstance(loss, CostLoss)]:
            if len({loss.key for loss in asked}) > 1:
                raise InputError("Mean costs compare only under one Costs. Evaluate each apart.")
            return asked[0]
        own = {
            name: loss.for_labels(self._labels_of(name)).moved_to(self.label_names)
            for name, chain in self.chains.items()
            if isinstance(loss := settings_of(chain).loss, CostLoss)
        }
        if len({loss.key for loss in own.values()}) > 1:
            warnings.warn(
                f"The models' costs differ. Every mean cost is at those of {next(iter(own))}.",
                stacklevel=1,
            )
        return next(iter(own.values()), None)

    @property
    def _losses(self) -> list[Loss]:
        return [as_loss(loss).for_labels(self.label_names) for loss in self.losses]

    def _labels_of(self, learner: str) -> list[str]:
        """A fitted chain may lack some of the labels, or have them in another order."""
        return fitted_of(self.chains[learner]).label_names if self.own_X else self.label_names

    def translation(self, learner: str) -> Translation:
        return Translation(outputs_of(fitted_of(self.chains[learner])), self.outputs, self.renamed)

    def variants(self, learner: str) -> dict[Variant, Settings]:
        """Return a chain's ways to decide. Only the subset loss takes any method."""
        own = settings_of(self.chains[learner])
        losses = [
            loss.moved_to(self._labels_of(learner)) if isinstance(loss, CostLoss) else loss
            for loss in self._losses
        ] or [own.loss]
        some_search = any(loss.searches for loss in losses)
        variants = {}
        for loss in losses:
            default = own.strategy if loss.searches or not self.losses else Exact()
            methods = {method_name(method): method for method in self.methods or [default]}
            if some_search and not loss.searches:
                usable = methods.keys() & {INDEPENDENT, "exact"}
                methods = {name: Exact() for name in methods if name in usable} or methods
            for name, method in methods.items():
                strategy = Exact() if name == INDEPENDENT else as_strategy(method)
                variants[Variant(learner, loss.name, name)] = replace(
                    own, loss=loss, strategy=strategy
                )
        return variants

    def refuse_unsupported(self, learner: str, targets: Targets | None) -> None:
        """Say so before any training, not after the first fold."""
        self.cost  # noqa: B018  Working it out refuses costs that cannot be compared.
        for settings in self.variants(learner).values():
            settings.checked_loss(targets)
            if settings.rules:
                settings.strategy._refuse_restrictions("constraints")

    def refuse_unsupported_as_fitted(self) -> None:
        """The same, for chains that are fitted already and may differ in their labels."""
        own = {name: outputs_of(fitted_of(chain)) for name, chain in self.chains.items()}
        labels = {name: set(aligned_outputs(own[name], self.renamed).names) for name in own}
        first = next(iter(labels), "")
        self.cost  # noqa: B018  What it says is about no single model.
        for name, chain in self.chains.items():
            with naming(name, len(self.models)):
                self.refuse_unsupported(name, fitted_of(chain).targets)
            if any(variant.method == INDEPENDENT for variant in self.variants(name)):
                raise InputError("independent is another model, so only evaluating can train it.")
            if not labels[name] & labels[first]:
                raise InputError(f"{first} and {name} have no label in common.")

    def truth(self, rows: np.ndarray) -> np.ndarray:
        """Return the rows' labels, with what the first chain's hierarchy implies."""
        truth = self.Y[rows].astype(np.float32)
        if (first := next(iter(self.chains), None)) is None or self.renamed:
            return truth
        own = self._labels_of(first)
        if hierarchy := Hierarchy.stated(plan_of(self.chains[first]).hierarchy, own):
            columns = pd.Index(self.label_names).get_indexer(own)
            truth[:, columns] = hierarchy.with_ancestors(truth[:, columns])
        return truth


@contextmanager
def naming(model: str, n_models: int) -> Iterator[None]:
    """Among several models, say which one an error or a warning is about."""
    if n_models == 1:
        yield
        return
    try:
        with warnings.catch_warnings(record=True) as caught:
            yield
    except InputError as error:
        raise InputError(f"For {model}: {error}") from error
    for warning in caught:
        # Budget warnings are added up over all the models.
        if not isinstance(message := warning.message, SearchBudgetWarning):
            message = f"For {model}: {message}"
        warnings.warn(message, warning.category, stacklevel=1)


def chains_among(models: Mapping[str, BaseEstimator]) -> dict[str, Predictor]:
    return {name: model for name, model in models.items() if isinstance(model, Predictor)}


def method_name(method: Strategy | str) -> str:
    """Check a method, and return its usual spelling."""
    is_baseline = isinstance(method, str) and method.strip().lower() == INDEPENDENT
    return INDEPENDENT if is_baseline else str(as_strategy(method))


_LEARNERS = {
    type(None): "logistic",
    LogisticLinks: "logistic",
    AutoLinks: "auto",
    ScoreLinks: "scores",
}


def learner_name(model: Predictor) -> str:
    """Return the value of `--learner` that gives such a model, or else its classifier's name."""
    estimator, transformer = (plan := plan_of(model)).estimator, plan.transformer
    if isinstance(estimator, TreeClassifier):
        return estimator.kind
    if isinstance(estimator, AutoLinks) and len(scorers := estimator.scorers or ()) == 1:
        return scorers[0] if scorers[0] in SCORER_LEARNERS else "auto"
    name = _LEARNERS.get(type(estimator), type(estimator).__name__)
    last = transformer[-1] if isinstance(transformer, Pipeline) else transformer
    return "rbf" if name == "logistic" and isinstance(last, RbfFeatures) else name
