"""Fitting each learner once a fold, and asking it for the answers of every loss and method."""

import time
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.base import clone

from labelchain._base.arrays import take_rows
from labelchain._base.budget import SearchBudgetWarning, one_budget_warning
from labelchain._base.cluster import run_jobs
from labelchain._base.errors import InputError
from labelchain._base.hierarchy import Hierarchy
from labelchain._base.label_values import UNKNOWN
from labelchain._base.progress import Progress, listening
from labelchain._base.types import Table
from labelchain._decisions.losses import Loss, ThresholdedLoss, as_loss
from labelchain._decisions.losses.costs import COST, Costs
from labelchain._estimators import promises
from labelchain._estimators.fitted import FittedChain
from labelchain._estimators.fitting import fit_plan
from labelchain._estimators.plan import Plan
from labelchain._estimators.predictor import (
    Predictor,
    fitted_of,
    plan_of,
    settings_of,
)
from labelchain._estimators.query import Query
from labelchain._estimators.settings import Settings
from labelchain._estimators.targets import Targets
from labelchain._evaluation.audit import Audit
from labelchain._evaluation.predictions import (
    INDEPENDENT,
    Answers,
    Predictions,
    Probabilities,
    Variant,
)
from labelchain._evaluation.splits import Split
from labelchain._likeness.memory import units_of
from labelchain._search.parsing import as_strategy
from labelchain._search.strategies import Exact, Strategy


class Promised(NamedTuple):
    """The values of `--accept` and `--cover`."""

    precision: float | None = None
    coverage: float | None = None


@dataclass(frozen=True, eq=False)
class Comparison:
    """Models by their learner's name, the ways in which each is to decide, and the data.

    With no `losses` or no `methods`, each model keeps its own. With `targets`, Y has their columns.
    """

    models: Mapping[str, Predictor]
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
    promised: Promised | None = None
    # Which rows had a tag that Y has no column for.
    has_new_tag: np.ndarray | None = None

    @property
    def cost(self) -> Loss | None:
        """What gives every variant its mean cost: the Costs in `losses`, or else a model's own."""
        own = [settings_of(model).loss for model in self.models.values()]
        for losses in (list(map(as_loss, self.losses)), own):
            found = [loss.for_labels(self.label_names) for loss in losses if loss.name == COST]
            if len({loss.key for loss in found}) > 1:
                raise InputError("Mean costs compare only under one Costs. Evaluate each apart.")
            if found:
                return found[0]
        return None

    def variants(self, learner: str) -> dict[Variant, Settings]:
        """Return a learner's ways to decide. Only the subset loss takes any method."""
        own = settings_of(self.models[learner])
        losses = list(map(as_loss, self.losses)) or [own.loss]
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


def method_name(method: Strategy | str) -> str:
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
    folds: dict[int, dict[Variant, Answers]] = {}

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
    answers: dict[Variant, Answers] = {}
    truth = _truth(comparison, rows)
    with one_budget_warning():
        for learner, model in comparison.models.items():
            variants = comparison.variants(learner)
            if any(variant.method == INDEPENDENT for variant in variants):
                raise InputError("independent is another model, so only evaluating can train it.")
            fitted = fitted_of(model)
            found = _ask(comparison, fitted, variants, rows)
            promises.warn_of_training_rows(fitted, comparison.X, "That flatters the figures.")
            for variant, settings in variants.items():
                audits = _audits(comparison, fitted, settings, truth)
                answers[variant] = replace(found[variant], audits=audits)
    return _pooled(comparison, truth, [rows], [answers])


def answer_split(comparison: Comparison, split: Split) -> dict[Variant, Answers]:
    """Fit each learner on one split, and its baseline if that is asked for."""
    train, test = split
    answers: dict[Variant, Answers] = {}
    for learner, model in comparison.models.items():
        variants = comparison.variants(learner)
        found: dict[Variant, Answers] = {}
        for baseline in dict.fromkeys(variant.method == INDEPENDENT for variant in variants):
            asked = {v: how for v, how in variants.items() if (v.method == INDEPENDENT) == baseline}
            # A clone has its own copy of a RandomState, so that every fold starts from the same.
            plan = replace(plan_of(clone(model)), targets=comparison.targets)
            plan = replace(plan, chained=False, order=None, n_chains=1) if baseline else plan
            found |= _ask(comparison, _fitted(comparison, plan, asked, train), asked, test)
        answers |= {variant: found[variant] for variant in variants}
    return answers


def _fitted(
    comparison: Comparison, plan: Plan, asked: dict[Variant, Settings], rows: np.ndarray
) -> FittedChain:
    # Thresholds are learned, and a rare loss is calibrated, only if the fit is for that loss.
    lead = max(
        asked, key=lambda v: (isinstance(asked[v].loss, ThresholdedLoss), v.method == "exact")
    )
    return fit_plan(
        plan,
        asked[lead],
        take_rows(comparison.X, rows),
        pd.DataFrame(comparison.Y[rows], columns=comparison.label_names),
        groups=None if comparison.groups is None else comparison.groups[rows],
        calibrate=comparison.calibrate,
    )


def _ask(
    comparison: Comparison, fitted: FittedChain, asked: dict[Variant, Settings], rows: np.ndarray
) -> dict[Variant, Answers]:
    X, answers = take_rows(comparison.X, rows), {}
    for variant, settings in asked.items():
        found = _timed_answers(fitted, settings, X)
        if variant.method == INDEPENDENT:
            # What the baseline proves holds for its own model, not for the chain.
            n_links = len(fitted.targets.names if fitted.targets else fitted.label_names)
            found = replace(found, nodes=np.full(len(rows), n_links), optimal=found.optimal & False)
        answers[variant] = found
    if not comparison.with_probabilities:
        return answers
    truth = np.nan_to_num(comparison.Y[rows], nan=UNKNOWN).astype(np.int8)
    shared = _probabilities(Query.of(fitted, settings, X), fitted.completed(truth))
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
            confidence = promises.confidence(query, promises.answer_scores(query, found))
    labels = found.labels.astype(np.int8)
    return Answers(labels, found.log_proba, found.nodes, found.optimal, seconds, confidence)


def _audits(
    comparison: Comparison, fitted: FittedChain, settings: Settings, truth: np.ndarray
) -> dict[str, Audit]:
    """Judge the promises as calibration does: on fully labelled rows, with a new tag as a miss."""
    precision, coverage = comparison.promised or Promised()
    if precision is None and coverage is None:
        return {}
    if not (rows := np.flatnonzero(~np.isnan(truth).any(axis=1))).size:
        raise InputError("--accept and --cover are checked on fully labelled rows. There are none.")
    X, truth, audits = take_rows(comparison.X, rows), truth[rows], {}
    is_known = True if comparison.has_new_tag is None else ~comparison.has_new_tag[rows]
    roles = fitted.findings.memory.roles if fitted.findings.memory else None
    query, units = Query.of(fitted, settings, X), units_of(X, None, roles)
    if precision is not None:
        lowest, found = promises.lowest_accepted(fitted, settings, precision), query.answer()
        taken = promises.accepted(query, X, promises.answer_scores(query, found), lowest)
        right = (found.labels == truth).all(axis=1) & is_known
        audits["accept"] = Audit.of(precision, right[taken], units[taken])
    if coverage is not None:
        lowest = promises.lowest_covered(fitted, settings, coverage)
        lists = promises.covering_sets(query, lowest, promises.MAX_SETS)[0]
        held = [(sets == row).all(axis=1).any() for sets, row in zip(lists, truth, strict=True)]
        n_calibrated = len(promises.calibration_of(fitted).truth_scores)
        audits["cover"] = Audit.of(coverage, np.array(held) & is_known, units, n_calibrated)
    return audits


def _probabilities(query: Query, truth: np.ndarray) -> Probabilities | None:
    """A search can obey constraints that sampling cannot, and its figures are still wanted."""
    try:
        return Probabilities(query.marginals(), query.log_proba(truth))
    except InputError as error:
        warnings.warn(f"Average precision and log loss are left out. {error}", stacklevel=1)
        return None


def _truth(comparison: Comparison, rows: np.ndarray) -> np.ndarray:
    truth = comparison.Y[rows].astype(np.float32)
    if np.isnan(truth).all():
        raise InputError("The test rows have no known label to score.")
    parents = plan_of(next(iter(comparison.models.values()))).hierarchy
    hierarchy = Hierarchy.stated(parents, comparison.label_names)
    return truth if hierarchy is None else hierarchy.with_ancestors(truth)


def _pooled(
    comparison: Comparison,
    truth: np.ndarray,
    tests: Sequence[np.ndarray],
    folds: Sequence[dict[Variant, Answers]],
) -> Predictions:
    """Join the folds, in the order of the data's rows."""
    rows = np.concatenate(tests)
    order = np.argsort(rows, kind="stable")

    def joined(parts: Sequence[Any]) -> Any:
        return None if any(part is None for part in parts) else np.concatenate(parts)[order]

    answers, shared, targets = {}, {}, comparison.targets
    for variant in folds[0]:
        parts = [fold[variant] for fold in folds]
        beliefs = [part.probabilities for part in parts if part.probabilities]
        model = (variant.learner, variant.method == INDEPENDENT)
        if model not in shared and len(beliefs) == len(parts):
            shared[model] = Probabilities(*map(joined, zip(*beliefs, strict=True)))
        arrays = {
            name: joined([getattr(part, name) for part in parts])
            for name in ("labels", "log_proba", "nodes", "optimal", "confidence")
        }
        seconds = sum(part.seconds for part in parts)
        answers[variant] = Answers(
            **arrays, seconds=seconds, probabilities=shared.get(model), audits=parts[0].audits
        )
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


def _refuse_unsupported(comparison: Comparison) -> None:
    """Say so before any training, not after the first fold."""
    comparison.cost  # noqa: B018
    for learner in comparison.models:
        for settings in comparison.variants(learner).values():
            settings.checked_loss(comparison.targets)
            if settings.rules:
                settings.strategy._refuse_restrictions("constraints")
