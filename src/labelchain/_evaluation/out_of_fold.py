"""Fitting each learner once a fold, and asking it for the answers of every loss and method."""

import time
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone

from labelchain._base.arrays import take_rows
from labelchain._base.budget import SearchBudgetWarning, one_budget_warning
from labelchain._base.cluster import run_jobs
from labelchain._base.errors import InputError
from labelchain._base.progress import Progress, listening
from labelchain._decisions.losses import as_loss
from labelchain._estimators import interface
from labelchain._evaluation.predictions import (
    INDEPENDENT,
    Answers,
    Predictions,
    Probabilities,
    Setting,
)
from labelchain._evaluation.splits import Split
from labelchain._search.constraints import stated
from labelchain._search.parsing import as_strategy


@dataclass(frozen=True, eq=False)
class Comparison:
    """Models by their learner's name, the ways in which each is to decide, and the data.

    With no `losses` or no `methods`, each model keeps its own.
    """

    models: Mapping[str, Any]
    X: Any
    Y: np.ndarray
    label_names: list[str]
    losses: Sequence[str] = ()
    methods: Sequence[Any] = ()
    groups: np.ndarray | None = None
    calibrate: bool = False
    # Marginals cost far more than a search, so a study of searches goes without.
    with_probabilities: bool = True

    def settings(self, learner: str) -> dict[Setting, Any]:
        """Map a learner's settings to their `inference`. Only the subset loss takes any method."""
        own = interface.settings_of(self.models[learner])
        losses = [as_loss(loss) for loss in self.losses or [own.loss]]
        some_search = any(loss.searches for loss in losses)
        settings: dict[Setting, Any] = {}
        for loss in losses:
            default = own.inference if loss.searches or not self.losses else None
            methods = {method_name(method): method for method in self.methods or [default]}
            if some_search and not loss.searches:
                usable = methods.keys() & {INDEPENDENT, "exact"}
                methods = {name: None for name in methods if name in usable} or methods
            settings |= {
                Setting(learner, loss.name, name): None if name == INDEPENDENT else method
                for name, method in methods.items()
            }
        return settings


def method_name(method: Any) -> str:
    """Check a method, and return its usual spelling."""
    is_baseline = isinstance(method, str) and method.strip().lower() == INDEPENDENT
    return INDEPENDENT if is_baseline else str(as_strategy(method))


def cross_predict(
    comparison: Comparison, splits: Sequence[Split], progress: Progress
) -> Predictions:
    """Answer the test rows of each split, with models fitted on its training rows."""
    _refuse_unsupported(comparison)
    tests = [test for _, test in splits]
    truth = _truth(comparison, np.concatenate(tests))
    folds: dict[int, dict[Setting, Answers]] = {}

    def within_a_fold(title: str, done: float) -> None:
        progress(f"Fold {len(folds) + 1} of {len(splits)}: {title}", len(folds) / len(splits))

    with one_budget_warning(), listening(within_a_fold):
        for number, answers in run_jobs(answer_split, comparison, splits):
            folds[number] = answers
            progress("Evaluating", len(folds) / len(splits))
    return _pooled(comparison, truth, tests, [folds[number] for number in range(len(splits))])


def predict_fitted(comparison: Comparison) -> Predictions:
    """Answer every row, with models that are fitted already."""
    _refuse_unsupported(comparison)
    rows = np.arange(len(comparison.Y))
    answers: dict[Setting, Answers] = {}
    truth = _truth(comparison, rows)
    with one_budget_warning():
        for learner, model in comparison.models.items():
            settings = comparison.settings(learner)
            if any(setting.method == INDEPENDENT for setting in settings):
                raise InputError("independent is another model, so only evaluating can train it.")
            answers |= _ask(comparison, model, settings, rows)
    return _pooled(comparison, truth, [rows], [answers])


def answer_split(comparison: Comparison, split: Split) -> dict[Setting, Answers]:
    """Fit each learner on one split, and its baseline if that is asked for."""
    train, test = split
    answers: dict[Setting, Answers] = {}
    for learner, model in comparison.models.items():
        settings = comparison.settings(learner)
        found: dict[Setting, Answers] = {}
        for baseline in dict.fromkeys(setting.method == INDEPENDENT for setting in settings):
            asked = {s: how for s, how in settings.items() if (s.method == INDEPENDENT) == baseline}
            template = interface.independent_baseline(model) if baseline else clone(model)
            found |= _ask(comparison, _fitted(comparison, template, asked, train), asked, test)
        answers |= {setting: found[setting] for setting in settings}
    return answers


def _fitted(comparison: Comparison, model: Any, asked: dict[Setting, Any], rows: np.ndarray) -> Any:
    # Thresholds are learned, and a rare loss is calibrated, only if the model is set to it.
    lead = max(asked, key=lambda s: (as_loss(s.loss).needs_thresholds, s.method == "exact"))
    model = interface.deciding_by(model, lead.loss, asked[lead])
    interface.fit(
        model,
        take_rows(comparison.X, rows),
        pd.DataFrame(comparison.Y[rows], columns=comparison.label_names),
        groups=None if comparison.groups is None else comparison.groups[rows],
        calibrate=comparison.calibrate,
    )
    return model


def _ask(
    comparison: Comparison, model: Any, asked: dict[Setting, Any], rows: np.ndarray
) -> dict[Setting, Answers]:
    X, answers = take_rows(comparison.X, rows), {}
    for setting, inference in asked.items():
        found = _timed_answers(interface.deciding_by(model, setting.loss, inference), X)
        if setting.method == INDEPENDENT:
            # What the baseline proves holds for its own model, not for the chain.
            targets = interface.targets_of(model)
            nodes = np.full(len(rows), len(targets.names if targets else comparison.label_names))
            found = replace(found, nodes=nodes, optimal=np.zeros(len(rows), bool))
        answers[setting] = found
    if not comparison.with_probabilities:
        return answers
    truth = interface.with_ancestors(model, comparison.Y[rows], comparison.label_names)
    shared = _probabilities(model, X, truth)
    return {setting: replace(found, probabilities=shared) for setting, found in answers.items()}


def _timed_answers(model: Any, X: Any) -> Answers:
    with warnings.catch_warnings(action="ignore", category=SearchBudgetWarning):
        # One row first, so that compiling a kernel is not timed.
        interface.answer(model, take_rows(X, slice(1)))
        confidence = model.confidence(X) if interface.is_calibrated(model) else None
    start = time.perf_counter()
    found = interface.answer(model, X)
    seconds = time.perf_counter() - start
    labels = found.labels.astype(np.int8)
    return Answers(labels, found.log_proba, found.nodes, found.optimal, seconds, confidence)


def _probabilities(model: Any, X: Any, truth: np.ndarray) -> Probabilities | None:
    """A search can obey constraints that sampling cannot, and its figures are still wanted."""
    try:
        return Probabilities(model.predict_proba(X), model.joint_log_proba(X, truth))
    except InputError as error:
        warnings.warn(f"Average precision and log loss are left out. {error}", stacklevel=1)
        return None


def _truth(comparison: Comparison, rows: np.ndarray) -> np.ndarray:
    model = next(iter(comparison.models.values()))
    truth = comparison.Y[rows].astype(np.float32)
    if np.isnan(truth).all():
        raise InputError("The test rows have no known label to score.")
    return interface.with_ancestors(model, truth, comparison.label_names)


def _pooled(
    comparison: Comparison,
    truth: np.ndarray,
    tests: Sequence[np.ndarray],
    folds: Sequence[dict[Setting, Answers]],
) -> Predictions:
    """Join the folds, in the order of the data's rows."""
    rows = np.concatenate(tests)
    order = np.argsort(rows, kind="stable")

    def joined(parts: Sequence[Any]) -> Any:
        return None if any(part is None for part in parts) else np.concatenate(parts)[order]

    answers, shared = {}, {}
    targets = interface.targets_of(next(iter(comparison.models.values())))
    for setting in folds[0]:
        parts = [fold[setting] for fold in folds]
        beliefs = [part.probabilities for part in parts if part.probabilities]
        model = (setting.learner, setting.method == INDEPENDENT)
        if model not in shared and len(beliefs) == len(parts):
            shared[model] = Probabilities(*map(joined, zip(*beliefs, strict=True)))
        arrays = {
            name: joined([getattr(part, name) for part in parts])
            for name in ("labels", "log_proba", "nodes", "optimal", "confidence")
        }
        seconds = sum(part.seconds for part in parts)
        answers[setting] = Answers(**arrays, seconds=seconds, probabilities=shared.get(model))
    return Predictions(
        rows[order],
        np.repeat(np.arange(len(tests)), list(map(len, tests)))[order],
        truth[order],
        comparison.label_names,
        answers,
        None if comparison.groups is None else comparison.groups[rows[order]],
        {} if targets is None else targets.class_columns,
    )


def _refuse_unsupported(comparison: Comparison) -> None:
    """Say so before any training, not after the first fold."""
    for learner, model in comparison.models.items():
        constraints = interface.settings_of(model).constraints
        for setting, inference in comparison.settings(learner).items():
            interface.check_settings(interface.deciding_by(model, setting.loss, inference))
            if constraints is not None and stated(constraints):
                as_strategy(inference)._refuse_restrictions("constraints")
