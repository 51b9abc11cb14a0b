"""Getting each model's answers to rows that it has not seen: by folds, or as it is fitted."""

import time
import warnings
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone

from labelchain._calibration import promises
from labelchain._calibration.floors import Floors, floors_by_column
from labelchain._calibration.memory import Seen, TestedRows, rows_to_test, units_of
from labelchain._evaluation.audit import Audit
from labelchain._evaluation.comparison import Comparison, Promised, check_some_known, naming
from labelchain._evaluation.predictions import (
    INDEPENDENT,
    Answers,
    Predictions,
    Probabilities,
    Variant,
)
from labelchain._evaluation.rivals import fitted_rival, rival_answers
from labelchain._evaluation.shared_labels import Translation, outputs_of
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
from labelchain._util.progress import Progress, listening

# Asking a fitted chain for the answers of every loss and method.


def chain_answers(
    fitted: FittedChain, asked: dict[Variant, Settings], X: Table, truth: np.ndarray | None
) -> dict[Variant, Answers]:
    """Answer in the chain's own columns. With no `truth`, leave the probabilities out."""
    answers = {}
    for variant, settings in asked.items():
        found = _timed_answers(fitted, settings, X)
        if variant.method == INDEPENDENT:
            # What the baseline proves holds for its own model, not for the chain.
            n_links = len(fitted.targets.names if fitted.targets else fitted.label_names)
            found = replace(
                found, nodes=np.full(X.shape[0], n_links), optimal=found.optimal & False
            )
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
    found = (query := Query.of(fitted, settings, X)).answer()
    seconds, confidence = time.perf_counter() - start, None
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


# Fitting each model once a fold, and pooling its answers to the rows that it did not see.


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


# Measuring models that are fitted already, and checking what they promise.


def predict_fitted(
    comparison: Comparison, keep_seen: bool, option: str
) -> tuple[Predictions, TestedRows]:
    """Answer the rows that no chain was trained on or, if the `option` said `keep_seen`, all.

    A label or class that a chain lacks is never predicted by it.
    """
    _refuse_unsupported(comparison)
    tested = rows_to_test(_seen(comparison), len(comparison.Y), keep_seen, option)
    comparison, outputs = comparison.take(tested.rows), comparison.outputs
    truth = check_some_known(comparison.truth(np.arange(len(tested.rows))))
    answers: dict[Variant, Answers] = {}
    audited = _audited(comparison)
    with one_budget_warning():
        for name, model in comparison.models.items():
            if name in comparison.chains:
                answers |= _of_fitted_chain(comparison, name, truth, name in audited)
            else:
                answers |= rival_answers(name, model, comparison.own_X[name], truth, outputs, False)
    described = comparison.label_names, answers, comparison.groups, outputs.class_columns
    folds = np.zeros_like(tested.rows)
    return Predictions(tested.rows, folds, truth, *described, comparison.cost), tested


def _seen(comparison: Comparison) -> list[Seen]:
    found = []
    for name, chain in comparison.chains.items():
        fitted, X = fitted_of(chain), comparison.own_X[name]
        if (memory := fitted.findings.memory) is not None:
            # The model's own check of X has the clearest messages, so it comes first.
            with naming(name, len(comparison.models)):
                Query.of(fitted, settings_of(chain), take_rows(X, slice(1)))
            found.append(memory.seen(X))
    return found


def _refuse_unsupported(comparison: Comparison) -> None:
    names = {name: set(outputs_of(fitted_of(c)).names) for name, c in comparison.chains.items()}
    first = next(iter(names), "")
    comparison.cost  # noqa: B018  What it says is about no single model.
    for name, chain in comparison.chains.items():
        with naming(name, len(comparison.models)):
            comparison.refuse_unsupported(name, fitted_of(chain).targets)
        if any(variant.method == INDEPENDENT for variant in comparison.variants(name)):
            raise InputError("independent is another model, so only evaluating can train it.")
        if not names[name] & names[first]:
            raise InputError(f"{first} and {name} have no label in common.")


def _audited(comparison: Comparison) -> list[str]:
    """Pass over a model that cannot promise, unless none can. The audit then says why."""
    if comparison.promised == Promised():
        return []

    def can_promise(name: str) -> bool:
        fitted, ways = fitted_of(comparison.chains[name]), comparison.variants(name).values()
        if comparison.promised.precision is None:
            return fitted.findings.calibration is not None
        return all(promises.is_calibrated(fitted, settings) for settings in ways)

    able = list(filter(can_promise, comparison.chains)) or list(comparison.chains)
    for name in comparison.chains.keys() - able:
        warnings.warn(f"{name} is not calibrated for this, so it promises nothing.", stacklevel=1)
    return able


def _of_fitted_chain(
    comparison: Comparison, name: str, truth: np.ndarray, is_audited: bool
) -> dict[Variant, Answers]:
    fitted, X = fitted_of(comparison.chains[name]), comparison.own_X[name]
    columns = Translation(outputs_of(fitted), comparison.outputs)
    variants, own_truth, lacked = comparison.variants(name), columns.narrowed(truth), columns.lacked
    with naming(name, len(comparison.models)):
        found = chain_answers(fitted, variants, X, own_truth)
    if beliefs := next(iter(found.values())).probabilities:
        beliefs = beliefs._replace(marginals=columns.widened(beliefs.marginals))
    is_new = (truth[:, lacked] == 1).any(axis=1)
    if comparison.has_new_tag is not None:
        is_new |= comparison.has_new_tag
    complete = np.flatnonzero(~np.isnan(truth).any(axis=1))
    for variant, settings in variants.items():
        own = found[variant].labels
        found[variant] = replace(
            found[variant], labels=columns.widened(own), probabilities=beliefs, lacked=lacked
        )
        if floors := settings.floors:
            units = _units(fitted, X, comparison.groups)
            found[variant].floors.update(_floors(floors, fitted.label_names, own_truth, own, units))
        if is_audited:
            rows = take_rows(X, complete), own_truth[complete], is_new[complete]
            with naming(name, len(comparison.models)):
                found[variant].audits.update(_audits(comparison.promised, fitted, settings, *rows))
    return found


def _units(fitted: FittedChain, X: Table, groups: np.ndarray | None = None) -> np.ndarray:
    return units_of(X, groups, fitted.findings.memory.roles if fitted.findings.memory else None)


def _floors(
    floors: Floors, names: list[str], truth: np.ndarray, labels: np.ndarray, units: np.ndarray
) -> dict[tuple[str, str], Audit]:
    """Judge a recall on the rows that have the label, and a precision on those that get it."""
    stated, audits = floors_by_column(floors, names), {}
    for column, is_precision in np.argwhere(stated):
        true, given = truth[:, column], labels[:, column]
        rows = (given == 1) & ~np.isnan(true) if is_precision else true == 1
        audit = Audit.of(float(stated[column, is_precision]), (true == given)[rows], units[rows])
        audits["precision" if is_precision else "recall", names[column]] = audit
    return audits


def _audits(
    promised: Promised,
    fitted: FittedChain,
    settings: Settings,
    X: Table,
    truth: np.ndarray,
    is_new: np.ndarray,
) -> dict[str, Audit]:
    """Judge the promises as calibration does: on fully labelled rows, with a new tag as a miss."""
    if not len(truth):
        raise InputError("--accept and --cover are checked on fully labelled rows. There are none.")
    (precision, coverage), audits = promised, {}
    query, units = Query.of(fitted, settings, X), _units(fitted, X)
    if precision is not None:
        found = query.answer()
        taken = promises.accepted_rows(query, X, found, precision)
        right = (found.labels == truth).all(axis=1) & ~is_new
        audits["accept"] = Audit.of(precision, right[taken], units[taken])
    if coverage is not None:
        lowest = promises.lowest_covered(fitted, settings, coverage)
        lists = promises.covering_sets(query, lowest, promises.MAX_SETS)[0]
        held = [(sets == row).all(axis=1).any() for sets, row in zip(lists, truth, strict=True)]
        n_calibrated = len(promises.calibration_of(fitted).truth_scores)
        audits["cover"] = Audit.of(coverage, np.array(held) & ~is_new, units, n_calibrated)
    return audits
