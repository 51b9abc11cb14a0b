"""Evaluating recipes by cross-validation or on a test file, and scoring a saved model."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from labelchain._base.errors import InputError
from labelchain._base.progress import Progress
from labelchain._decisions.losses import as_loss
from labelchain._decisions.losses.costs import Costs
from labelchain._estimators.predictor import Predictor, plan_of, planned
from labelchain._estimators.targets import Targets
from labelchain._evaluation.out_of_fold import (
    Comparison,
    Promised,
    cross_predict,
    method_name,
    predict_fitted,
)
from labelchain._evaluation.predictions import INDEPENDENT
from labelchain._evaluation.results import Evaluation
from labelchain._evaluation.splits import make_splits, warn_of_crossing_copies
from labelchain._features.rbf import RbfFeatures
from labelchain._io.dataset import Dataset
from labelchain._io.several_files import stacked_features
from labelchain._likeness.cells import SCORES
from labelchain._likeness.memory import units_of
from labelchain._links.tree_classifier import TreeClassifier
from labelchain._workflows.recipe import Decision, Recipe
from labelchain._workflows.saved_model import SavedModel

# The options that only some learners take.
_TAKEN_BY = {"C": ("logistic", "rbf"), "embed": ("auto",)}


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
    learners, losses = (
        _listed(recipe.learner),
        listed_losses(decision, data.label_names) or ["subset"],
    )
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
    X, Y = data.X, data.Y
    roles = SCORES if learners == ["scores"] else None
    groups = units_of(X, data.groups, roles) if group_copies else data.groups
    if test is None:
        splits = make_splits(Y, n_folds, recipe.seed, stratify=stratify, groups=groups)
    else:
        X, Y = stacked_features([X, test.X]), np.vstack([Y, test.Y])
        splits = [(np.arange(len(data.Y)), np.arange(len(data.Y), len(Y)))]
    remedy = (
        "--group-copies keeps them in one fold." if test is None else "Remove them from one file."
    )
    warn_of_crossing_copies(X, splits, remedy, roles)
    has_gaps = not isinstance(X, pd.DataFrame) and bool(np.isnan(X.sum()))
    models = {
        own.learner: own.build(data, decision, impute=has_gaps)
        for own in _recipes(recipe, learners)
    }
    plan, _ = planned(models[learners[0]], pd.DataFrame(data.Y, columns=data.label_names))
    comparison = Comparison(
        models,
        X,
        *_truth(plan.targets, Y, data.label_names),
        plan.targets,
        losses,
        names,
        groups=groups if test is None else None,
        calibrate=recipe.calibrate,
    )
    predictions, size = cross_predict(comparison, splits, progress), len(data.feature_names)
    if test is None:
        return Evaluation(predictions, X, len(Y), size, f"{n_folds}-fold cross-validation")
    predictions = replace(predictions, rows=np.arange(len(test.Y)))
    return Evaluation(predictions, test.X, len(data.Y), size, f"tested on {test_name}")


def score(
    saved: SavedModel,
    data: str,
    reading: dict[str, Any],
    losses: Sequence[str | Costs],
    methods: Sequence[str],
    promised: Promised,
) -> Evaluation:
    """Measure a saved model on a labelled file. With no `losses`, it keeps its own."""
    dataset, features = saved.labelled(data, **reading)
    comparison = Comparison(
        {learner_name(saved.model): saved.model},
        features,
        *_truth(saved.fitted.targets, dataset.Y, saved.fitted.label_names),
        saved.fitted.targets,
        losses,
        methods,
        promised=promised,
    )
    size = len(dataset.Y), len(dataset.feature_names)
    return Evaluation(predict_fitted(comparison), dataset.X, *size, f"a saved model on {data}")


def listed_losses(decision: Decision, label_names: list[str]) -> list[str | Costs]:
    """Return the losses to compare: those of --loss, and then that of --cost."""
    costs = decision.costs(label_names)
    return [*(_listed(decision.loss) if decision.loss else ()), *([costs] if costs else ())]


def learner_name(model: Predictor) -> str:
    """Return the value of `--learner` that gives such a model, or else its classifier's name."""
    chain = plan_of(model)
    if isinstance(chain.estimator, TreeClassifier):
        return str(chain.estimator.kind)
    name = "LogisticLinks" if chain.estimator is None else type(chain.estimator).__name__
    steps: list[tuple[str, object]] = getattr(
        chain.transformer, "steps", [("only", chain.transformer)]
    )
    linear = "rbf" if isinstance(steps[-1][1], RbfFeatures) else "logistic"
    return {"LogisticLinks": linear, "AutoLinks": "auto", "ScoreLinks": "scores"}.get(name, name)


def _truth(
    targets: Targets | None, Y: np.ndarray, names: list[str]
) -> tuple[np.ndarray, list[str]]:
    """Return a data set's Y as the model's columns, with their names."""
    return (Y, names) if targets is None else (targets.columns(Y), targets.column_names)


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
            option: None
            for option, takers in _TAKEN_BY.items()
            if learner not in takers and set(takers) & set(learners)
        }
        recipes.append(replace(recipe, learner=learner, **dropped))
    return recipes
