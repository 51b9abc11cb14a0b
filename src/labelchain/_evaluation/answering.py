"""Getting each model's answers to rows that it has not seen: by folds, or as it is fitted."""

import time
import warnings
from collections.abc import Sequence
from contextvars import copy_context
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone

from labelchain._calibration import promises
from labelchain._calibration.memory import Seen
from labelchain._evaluation.audit import Auditor, Promised
from labelchain._evaluation.comparison import Comparison, naming
from labelchain._evaluation.predictions import (
    INDEPENDENT,
    Answers,
    Predictions,
    Probabilities,
    Variant,
)
from labelchain._evaluation.rivals import fitted_rival, rival_answers
from labelchain._evaluation.shared_labels import Translation
from labelchain._evaluation.splits import Split
from labelchain._labels.values import UNKNOWN
from labelchain._losses import ThresholdedLoss
from labelchain._model.fitted import FittedChain
from labelchain._model.fitting import fit_plan
from labelchain._model.parameters import Plan, Settings
from labelchain._model.predictor import fitted_of, plan_of, settings_of
from labelchain._model.query import Query
from labelchain._util.arrays import Table, take_rows
from labelchain._util.errors import (
    InputError,
    SearchBudgetWarning,
    UnsupportedFloor,
    one_budget_warning,
)
from labelchain._util.parallel import run_jobs
from labelchain._util.progress import listening, report_progress


def cross_predict(comparison: Comparison, splits: Sequence[Split]) -> Predictions:
    """Answer the test rows of each split, with models fitted on its training rows."""
    for name in comparison.chains:
        comparison.refuse_unsupported(name, comparison.targets)
    rows = np.concatenate([test for _, test in splits])
    numbers = np.repeat(np.arange(len(splits)), [len(test) for _, test in splits])
    order = np.argsort(rows, kind="stable")
    tested = _unanswered(comparison, rows[order], numbers[order])
    folds: dict[int, dict[Variant, Answers]] = {}
    outside = copy_context()

    def within_a_fold(title: str, done: float) -> None:
        title = f"Fold {len(folds) + 1} of {len(splits)}: {title}"
        outside.run(report_progress, title, len(folds) / len(splits))

    with one_budget_warning(), listening(within_a_fold):
        for number, answers in run_jobs(answer_split, comparison, splits):
            folds[number] = answers
            outside.run(report_progress, "Evaluating", len(folds) / len(splits))
    return replace(tested, answers=_pooled([folds[number] for number in sorted(folds)], order))


def _unanswered(comparison: Comparison, rows: np.ndarray, folds: np.ndarray) -> Predictions:
    truth, weights = comparison.truth(rows), _at(comparison.weights, rows)
    if np.isnan(truth).all():
        raise InputError("The test rows have no known label to score.")
    names, targets, cost = comparison.label_names, comparison.outputs.class_columns, comparison.cost
    return Predictions(rows, folds, truth, names, {}, targets=targets, cost=cost, weights=weights)


def _at(values: np.ndarray | None, rows: np.ndarray) -> np.ndarray | None:
    return None if values is None else values[rows]


def answer_split(comparison: Comparison, split: Split) -> dict[Variant, Answers]:
    """Fit each model on one split, and answer its test rows."""
    answers: dict[Variant, Answers] = {}
    train, test = split
    X, outputs, truth = comparison.X, comparison.outputs, comparison.truth
    for name, model in comparison.models.items():
        if name in comparison.chains:
            answers |= _of_chain(comparison, name, train, test)
        else:
            rival = fitted_rival(name, model, take_rows(X, train), truth(train), outputs)
            answers |= rival_answers(name, rival, take_rows(X, test), truth(test), outputs, True)
    return answers


def _of_chain(
    comparison: Comparison, name: str, train: np.ndarray, test: np.ndarray
) -> dict[Variant, Answers]:
    """One fit serves every loss and method but `independent`, which has its own links."""
    variants = comparison.variants(name)
    X = take_rows(comparison.X, test)
    truth = comparison.Y[test] if comparison.with_probabilities else None
    found: dict[Variant, Answers] = {}
    reusable: dict[str, object] = {}
    for baseline in dict.fromkeys(variant.method == INDEPENDENT for variant in variants):
        asked = {v: how for v, how in variants.items() if (v.method == INDEPENDENT) == baseline}
        # A clone has its own copy of a RandomState, so that every fold starts from the same.
        plan = plan_of(clone(comparison.chains[name]))
        plan = replace(plan, targets=comparison.targets, is_for_a_fold=True)
        if baseline:
            plan = replace(plan, chained=False, order=None, n_chains=1)
        fitted = _fitted(comparison, plan, asked, train, reusable)
        found |= _chain_answers(fitted, asked, X, truth)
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
            groups=_at(comparison.groups, rows),
            times=_at(comparison.times, rows),
            review_weights=_at(comparison.weights, rows),
            calibrate=comparison.calibrate,
            reusable=reusable,
        )
    except UnsupportedFloor as error:
        share = f"{len(rows):,} of the {len(comparison.Y):,} rows"
        raise InputError(f"In a split that trains on {share}: {error}") from error


def _pooled(folds: Sequence[dict[Variant, Answers]], order: np.ndarray) -> dict[Variant, Answers]:
    """Join the folds' answers, and put their rows in `order`."""

    def joined(parts: Sequence[np.ndarray]) -> np.ndarray:
        return np.concatenate(parts)[order]

    answers, shared = {}, {}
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
    return answers


# Models that are fitted already.


def seen_rows(comparison: Comparison, rows: np.ndarray) -> list[Seen]:
    """Find among these rows the training rows of each chain that remembers them."""
    found = []
    for name, chain in comparison.chains.items():
        fitted, X = fitted_of(chain), comparison.own_X[name]
        if len(rows) and (memory := fitted.findings.memory) is not None:
            # The model's own check of X has the clearest messages, so it comes first.
            with naming(name, len(comparison.models)):
                Query.of(fitted, settings_of(chain), take_rows(X, slice(1)))
            found.append(memory.seen(take_rows(X, rows) if len(rows) < X.shape[0] else X))
    return found


def predict_fitted(comparison: Comparison, rows: np.ndarray, n_new_tags: np.ndarray) -> Predictions:
    """Answer some rows. A label or class that a chain lacks is never predicted by it."""
    tested, promised = _unanswered(comparison, rows, np.zeros_like(rows)), _promised(comparison)
    answers: dict[Variant, Answers] = {}
    with one_budget_warning():
        for name, model in comparison.models.items():
            X = comparison.own_X[name]
            if len(rows) < X.shape[0]:
                X = take_rows(X, rows)
            if name not in comparison.chains:
                answers |= rival_answers(name, model, X, tested.truth, comparison.outputs, False)
                continue
            with naming(name, len(comparison.models)):
                asked = promised.get(name, Promised())
                answers |= _of_fitted_chain(comparison, name, X, tested, n_new_tags[rows], asked)
    return replace(tested, answers=answers)


def _promised(comparison: Comparison) -> dict[str, Promised]:
    """Pass over a model that cannot promise, unless none can. The audit then says why."""
    if comparison.promised == Promised():
        return {}

    def can_promise(name: str) -> bool:
        fitted, ways = fitted_of(comparison.chains[name]), comparison.variants(name).values()
        if comparison.promised.accept is None:
            return fitted.findings.calibration is not None
        return all(promises.is_calibrated(fitted, settings) for settings in ways)

    whole = [name for name in comparison.chains if comparison.translation(name).is_one_to_one]
    able = list(filter(can_promise, whole)) or list(comparison.chains)
    if len(able) > len(whole):
        raise InputError(
            "A promise is about the model's own tags, so none can merge or be dropped."
        )
    for name in comparison.chains.keys() - able:
        warnings.warn(f"{name} is not calibrated for this, so it promises nothing.", stacklevel=1)
    return dict.fromkeys(able, comparison.promised)


def _of_fitted_chain(
    comparison: Comparison,
    name: str,
    X: Table,
    tested: Predictions,
    n_new_tags: np.ndarray,
    promised: Promised,
) -> dict[Variant, Answers]:
    """Ask and audit the chain in its own columns, and then widen its answers to the shared ones."""
    fitted, variants = fitted_of(comparison.chains[name]), comparison.variants(name)
    columns = comparison.translation(name)
    truth, groups = columns.narrowed(tested.truth), _at(comparison.groups, tested.rows)
    n_new = n_new_tags + (tested.truth[:, columns.lacked] == 1).sum(axis=1)
    found = _chain_answers(fitted, variants, X, truth)
    if beliefs := next(iter(found.values())).probabilities:
        beliefs = _widened(beliefs, columns, Query.of(fitted, next(iter(variants.values())), X))
    for variant, own in found.items():
        audits = own.audits
        if columns.is_one_to_one:
            settings = variants[variant]
            auditor = Auditor(fitted, settings, X, truth, n_new, tested.row_weights, groups)
            audits = auditor.audit(promised, own.labels, own.confidence)
        if audits.doubt:
            warnings.warn(audits.doubt, stacklevel=1)
        labels = columns.widened(own.labels)
        found[variant] = replace(
            own, labels=labels, probabilities=beliefs, lacked=columns.lacked, audits=audits
        )
    return found


def _widened(own: Probabilities, columns: Translation, query: Query) -> Probabilities:
    """A merged label is on unless all its sources are off. No log loss is worked out then."""
    marginals, truth_log_proba = columns.widened(own.marginals), own.truth_log_proba
    for column, sources in columns.merges():
        all_off = np.full(own.marginals.shape, UNKNOWN, np.int8)
        all_off[:, sources] = 0
        marginals[:, column] = -np.expm1(query.log_proba(all_off))
        truth_log_proba = np.full_like(truth_log_proba, np.nan)
    return Probabilities(marginals, truth_log_proba)


# Asking one chain, for every loss and method.


def _chain_answers(
    fitted: FittedChain, asked: dict[Variant, Settings], X: Table, truth: np.ndarray | None
) -> dict[Variant, Answers]:
    """Answer in the chain's own columns. With no `truth`, leave the probabilities out."""
    answers = {}
    for variant, settings in asked.items():
        found = _timed_answers(fitted, settings, X)
        if variant.method == INDEPENDENT:
            # What the baseline proves holds for its own model, not for the chain.
            n_links = len(fitted.targets.names if fitted.targets else fitted.label_names)
            nodes = np.full(X.shape[0], n_links)
            found = replace(found, nodes=nodes, optimal=np.zeros_like(found.optimal))
        answers[variant] = found
    if truth is None:
        return answers
    labels = np.nan_to_num(truth, nan=UNKNOWN).astype(np.int8)
    shared = _probabilities(Query.of(fitted, settings, X), fitted.completed(labels))
    return {variant: replace(found, probabilities=shared) for variant, found in answers.items()}


def _timed_answers(fitted: FittedChain, settings: Settings, X: Table) -> Answers:
    with warnings.catch_warnings(action="ignore", category=SearchBudgetWarning):
        # One row first, so that compiling a kernel is not timed.
        Query.of(fitted, settings, take_rows(X, slice(1))).answer()
    start = time.perf_counter()
    query = Query.of(fitted, settings, X)
    found = query.answer()
    seconds = time.perf_counter() - start
    confidence = None
    if promises.is_calibrated(fitted, settings):
        with warnings.catch_warnings(action="ignore", category=SearchBudgetWarning):
            confidence = promises.confidence(query, found)
    labels = found.labels.astype(np.int8)
    return Answers(labels, found.log_proba, found.nodes, found.optimal, seconds, confidence)


def _probabilities(query: Query, truth: np.ndarray) -> Probabilities | None:
    """A search can obey constraints that sampling cannot, and its figures are still wanted."""
    try:
        return Probabilities(query.marginals(), query.log_proba(truth))
    except InputError as error:
        warnings.warn(f"Average precision and log loss are left out. {error}", stacklevel=1)
        return None
