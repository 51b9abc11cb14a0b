"""Evaluating recipes by cross-validation or on a test file, and scoring a saved model."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from labelchain._base.errors import InputError
from labelchain._base.progress import Progress
from labelchain._decisions.losses import as_loss
from labelchain._decisions.losses.costs import Costs
from labelchain._estimators.fitted import FittedChain
from labelchain._estimators.predictor import planned
from labelchain._evaluation.comparison import Comparison, Promised, copy_finder, method_name, naming
from labelchain._evaluation.out_of_fold import cross_predict
from labelchain._evaluation.predictions import INDEPENDENT
from labelchain._evaluation.prefit import predict_fitted
from labelchain._evaluation.results import Evaluation
from labelchain._evaluation.shared_labels import outputs_of, stated_truth, united
from labelchain._evaluation.splits import make_splits, warn_of_crossing_copies
from labelchain._io.dataset import Dataset
from labelchain._io.several_files import stacked_features
from labelchain._likeness.copies import merged
from labelchain._workflows.recipe import Decision, Recipe
from labelchain._workflows.saved_model import SavedModel
from labelchain._workflows.sources import rows_with_new_tags

# The options that only some learners take.
_TAKEN_BY = {"C": ("logistic", "rbf")} | dict.fromkeys(
    ("scorers", "time_limit", "embed", "fine_tune"), ("auto",)
)


def evaluate(
    data: Dataset,
    recipe: Recipe,
    decision: Decision,
    methods: Sequence[str],
    progress: Progress,
    *,
    test: Dataset | None = None,
    test_name: str = "another file",
    n_folds: int = 10,
    stratify: bool = False,
    group_copies: bool = False,
) -> Evaluation:
    """Compare on the same folds. The learner and the loss may be lists, joined by commas."""
    learners = _listed(recipe.learner)
    losses = listed_losses(decision, data.label_names) or ["subset"]
    # The first loss is the model's own, and the others share its fits.
    decision = (
        replace(decision, loss=None)
        if isinstance(losses[0], Costs)
        else replace(decision, loss=losses[0], cost=None)
    )
    names = list(map(method_name, methods or _default_methods(learners, losses)))
    if set(names) == {INDEPENDENT} and (
        recipe.chains > 1 or recipe.order not in (None, "least-known")
    ):
        raise InputError("--chains and --order do not apply to independent, which has no order.")
    X, Y, has_new_tag = data.X, data.Y, None
    if test is not None:
        X, Y = stacked_features([X, test.X]), np.vstack([Y, test.Y])
        has_new_tag = rows_with_new_tags(test_name, [test])
    has_gaps = not isinstance(X, pd.DataFrame) and bool(np.isnan(X.sum()))
    models = {
        own.learner: own.build(data, decision, impute=has_gaps)
        for own in _recipes(recipe, learners)
    }
    finder, groups = copy_finder(models[learners[0]], X), None
    if test is None:
        groups = merged(finder.numbers, data.groups) if group_copies else data.groups
        splits = make_splits(Y, n_folds, recipe.seed, stratify=stratify, groups=groups)
        remedy = "--group-copies keeps them in one fold."
    else:
        splits = [(np.arange(len(data.Y)), np.arange(len(data.Y), len(Y)))]
        remedy = "Remove them from one file."
    warn_of_crossing_copies(finder.numbers, splits, remedy)
    plan, _ = planned(models[learners[0]], pd.DataFrame(data.Y, columns=data.label_names))
    targets = plan.targets
    comparison = Comparison(
        models,
        X,
        Y if targets is None else targets.columns(Y),
        data.label_names if targets is None else targets.column_names,
        targets,
        losses,
        names,
        groups=groups,
        calibrate=recipe.calibrate,
    )
    predictions, size = cross_predict(comparison, splits, progress), len(data.feature_names)
    if test is None:
        protocol = f"{n_folds}-fold cross-validation"
        return Evaluation(predictions, X, len(Y), size, protocol, finder=finder)
    predictions = replace(predictions, rows=np.arange(len(test.Y)), has_new_tag=has_new_tag)
    protocol, finder = f"tested on {test_name}", replace(finder, X=test.X)
    return Evaluation(predictions, test.X, len(data.Y), size, protocol, finder=finder)


def score(
    models: Mapping[str, SavedModel],
    data: str,
    reading: dict[str, Any],
    losses: Sequence[str | Costs],
    methods: Sequence[str],
    promised: Promised,
) -> Evaluation:
    """Measure saved models on a labelled file. With no `losses`, each keeps its own."""
    fitted = [saved.fitted for saved in models.values()]
    outputs = united(map(outputs_of, fitted))
    datasets, own_X = {}, {}
    for name, saved in models.items():
        with naming(name, len(models)):
            datasets[name], own_X[name] = saved.labelled(data, **reading)
    first, Y = next(iter(datasets.values())), _all_labels(datasets, fitted)
    truth = stated_truth(outputs, Y, len(Y), any(one.targets for one in fitted))
    comparison = Comparison(
        {name: saved.model for name, saved in models.items()},
        first.X,
        truth.Y,
        truth.label_names,
        truth.targets,
        losses,
        methods,
        promised=promised,
        has_new_tag=rows_with_new_tags(data, datasets.values()),
        own_X=own_X,
    )
    protocol = f"{'saved models' if len(models) > 1 else 'a saved model'} on {data}"
    size = len(Y), len(first.feature_names)
    finder = copy_finder(next(iter(models.values())).model, first.X)
    return Evaluation(predict_fitted(comparison), first.X, *size, protocol, None, finder, True)


def _all_labels(datasets: dict[str, Dataset], fitted: list[FittedChain]) -> pd.DataFrame:
    """Each model reads the file in its own way. A label that both have is the first one's."""
    (first, Y), *others = (
        (name, pd.DataFrame(data.Y, columns=outputs_of(one).names))
        for (name, data), one in zip(datasets.items(), fitted, strict=True)
    )
    for name, own in others:
        if len(own) != len(Y):
            raise InputError(
                f"{first} reads {len(Y):,} rows and {name} {len(own):,}, so they cannot be paired. "
                "Give each id one row."
            )
        both = own.columns.intersection(Y.columns)
        differs = ((own[both] != Y[both]) & (own[both].notna() | Y[both].notna())).any(axis=1)
        if differs.any():
            warnings.warn(
                f"{first} and {name} read other labels in {differs.sum():,} of {len(Y):,} rows. "
                f"Both are judged on those of {first}.",
                stacklevel=1,
            )
        Y = Y.join(own.drop(columns=both))
    return Y


def listed_losses(decision: Decision, label_names: list[str]) -> list[str | Costs]:
    """Return the losses to compare: those of --loss, and then that of --cost."""
    costs = decision.costs(label_names)
    return [*(_listed(decision.loss) if decision.loss else ()), *([costs] if costs else ())]


def _listed(text: str) -> list[str]:
    return list(dict.fromkeys(word.strip() for word in text.split(",")))


def _default_methods(learners: list[str], losses: Sequence[str | Costs]) -> list[str]:
    if len(learners) > 1 or len(losses) > 1:
        return ["exact"]
    searches = ["greedy", "beam:3"] if as_loss(losses[0]).searches else []
    return [INDEPENDENT, *searches, "exact"]


def _recipes(recipe: Recipe, learners: list[str]) -> list[Recipe]:
    """An option goes to the learners that take it. If none does, building them refuses it."""
    recipes = []
    for learner in learners:
        dropped: dict[str, Any] = {
            option: getattr(Recipe, option)
            for option, takers in _TAKEN_BY.items()
            if learner not in takers and set(takers) & set(learners)
        }
        recipes.append(replace(recipe, learner=learner, **dropped))
    return recipes
