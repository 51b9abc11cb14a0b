"""Fitting each model once a fold, and pooling its answers to the rows that it did not see."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone

from labelchain._base.arrays import take_rows
from labelchain._base.budget import one_budget_warning
from labelchain._base.cluster import run_jobs
from labelchain._base.errors import InputError, UnsupportedFloor
from labelchain._base.progress import Progress, listening
from labelchain._decisions.losses import ThresholdedLoss
from labelchain._estimators.fitted import FittedChain
from labelchain._estimators.fitting import fit_plan
from labelchain._estimators.plan import Plan
from labelchain._estimators.predictor import plan_of
from labelchain._estimators.settings import Settings
from labelchain._evaluation.chain_answers import chain_answers
from labelchain._evaluation.comparison import Comparison, check_some_known
from labelchain._evaluation.predictions import (
    INDEPENDENT,
    Answers,
    Predictions,
    Probabilities,
    Variant,
)
from labelchain._evaluation.rivals import fitted_rival, rival_answers
from labelchain._evaluation.splits import Split


def cross_predict(
    comparison: Comparison, splits: Sequence[Split], progress: Progress
) -> Predictions:
    """Answer the test rows of each split, with models fitted on its training rows."""
    for name in comparison.chains:
        comparison.refuse_unsupported(name, comparison.targets)
    tests = [test for _, test in splits]
    truth = check_some_known(comparison.truth(np.concatenate(tests)))
    folds: dict[int, dict[Variant, Answers]] = {}

    def within_a_fold(title: str, done: float) -> None:
        progress(f"Fold {len(folds) + 1} of {len(splits)}: {title}", len(folds) / len(splits))

    with one_budget_warning(), listening(within_a_fold):
        for number, answers in run_jobs(answer_split, comparison, splits):
            folds[number] = answers
            progress("Evaluating", len(folds) / len(splits))
    return _pooled(comparison, truth, tests, [folds[number] for number in range(len(splits))])


def answer_split(comparison: Comparison, split: Split) -> dict[Variant, Answers]:
    """Fit each model on one split, and answer its test rows."""
    answers: dict[Variant, Answers] = {}
    for name in comparison.models:
        answers |= (_of_chain if name in comparison.chains else _of_rival)(comparison, name, *split)
    return answers


def _of_rival(
    comparison: Comparison, name: str, train: np.ndarray, test: np.ndarray
) -> dict[Variant, Answers]:
    X, outputs, truth = comparison.X, comparison.outputs, comparison.truth
    model = comparison.models[name]
    fitted = fitted_rival(name, model, take_rows(X, train), truth(train), outputs)
    return rival_answers(name, fitted, take_rows(X, test), truth(test), outputs, True)


def _of_chain(
    comparison: Comparison, name: str, train: np.ndarray, test: np.ndarray
) -> dict[Variant, Answers]:
    """One fit serves every loss and method but `independent`, which has its own links."""
    variants, X = comparison.variants(name), take_rows(comparison.X, test)
    truth = comparison.Y[test] if comparison.with_probabilities else None
    found: dict[Variant, Answers] = {}
    reusable: dict[str, object] = {}
    for baseline in dict.fromkeys(variant.method == INDEPENDENT for variant in variants):
        asked = {v: how for v, how in variants.items() if (v.method == INDEPENDENT) == baseline}
        # A clone has its own copy of a RandomState, so that every fold starts from the same.
        plan = plan_of(clone(comparison.chains[name]))
        plan = replace(plan, targets=comparison.targets, is_for_a_fold=True)
        plan = replace(plan, chained=False, order=None, n_chains=1) if baseline else plan
        fitted = _fitted(comparison, plan, asked, train, reusable)
        found |= chain_answers(fitted, asked, X, truth)
    return {variant: found[variant] for variant in variants}


def _fitted(
    comparison: Comparison,
    plan: Plan,
    asked: dict[Variant, Settings],
    rows: np.ndarray,
    reusable: dict[str, object],
) -> FittedChain:
    # Thresholds are learned, and a rare loss is calibrated, only if the fit is for that loss.
    lead = max(
        asked, key=lambda v: (isinstance(asked[v].loss, ThresholdedLoss), v.method == "exact")
    )
    try:
        return fit_plan(
            plan,
            asked[lead],
            take_rows(comparison.X, rows),
            pd.DataFrame(comparison.Y[rows], columns=comparison.label_names),
            groups=None if comparison.groups is None else comparison.groups[rows],
            calibrate=comparison.calibrate,
            reusable=reusable,
        )
    except UnsupportedFloor as error:
        share = f"{len(rows):,} of the {len(comparison.Y):,} rows"
        raise InputError(f"In a split that trains on {share}: {error}") from error


def _pooled(
    comparison: Comparison,
    truth: np.ndarray,
    tests: Sequence[np.ndarray],
    folds: Sequence[dict[Variant, Answers]],
) -> Predictions:
    """Join the folds, in the order of the data's rows."""
    rows = np.concatenate(tests)
    order = np.argsort(rows, kind="stable")

    def joined(parts: Sequence[np.ndarray]) -> np.ndarray:
        return np.concatenate(parts)[order]

    answers, shared, targets = {}, {}, comparison.targets
    for variant in folds[0]:
        parts = [fold[variant] for fold in folds]
        beliefs = [part.probabilities for part in parts if part.probabilities]
        model = (variant.learner, variant.method == INDEPENDENT)
        if model not in shared and len(beliefs) == len(parts):
            shared[model] = Probabilities(*map(joined, zip(*beliefs, strict=True)))
        arrays: dict[str, Any] = {}
        for name in ("labels", "log_proba", "nodes", "optimal", "confidence", "scores"):
            own = [getattr(part, name) for part in parts]
            arrays[name] = None if any(one is None for one in own) else joined(own)
        seconds = sum(part.seconds for part in parts)
        answers[variant] = Answers(**arrays, seconds=seconds, probabilities=shared.get(model))
    return Predictions(
        rows[order],
        np.repeat(np.arange(len(tests)), list(map(len, tests)))[order],
        truth[order],
        comparison.label_names,
        answers,
        None if comparison.groups is None else comparison.groups[rows[order]],
        {} if targets is None else targets.class_columns,
        cost=comparison.cost,
    )
