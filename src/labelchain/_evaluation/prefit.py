"""Measuring models that are fitted already, and checking what they promise."""

import warnings
from dataclasses import replace

import numpy as np

from labelchain._base.arrays import take_rows
from labelchain._base.budget import one_budget_warning
from labelchain._base.errors import InputError
from labelchain._base.types import Table
from labelchain._decisions.floors import Floors, floors_by_column
from labelchain._estimators import promises
from labelchain._estimators.fitted import FittedChain
from labelchain._estimators.predictor import fitted_of, settings_of
from labelchain._estimators.query import Query
from labelchain._estimators.settings import Settings
from labelchain._evaluation.audit import Audit
from labelchain._evaluation.chain_answers import chain_answers
from labelchain._evaluation.comparison import Comparison, Promised, check_some_known, naming
from labelchain._evaluation.predictions import INDEPENDENT, Answers, Predictions, Variant
from labelchain._evaluation.rivals import rival_answers
from labelchain._evaluation.shared_labels import Translation, outputs_of
from labelchain._likeness.memory import units_of
from labelchain._likeness.seen import Seen, TestedRows, rows_to_test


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
                answers |= _of_chain(comparison, name, truth, name in audited)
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


def _of_chain(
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
        lowest, found = promises.lowest_accepted(fitted, settings, precision), query.answer()
        taken = promises.accepted(query, X, promises.answer_scores(query, found), lowest)
        right = (found.labels == truth).all(axis=1) & ~is_new
        audits["accept"] = Audit.of(precision, right[taken], units[taken])
    if coverage is not None:
        lowest = promises.lowest_covered(fitted, settings, coverage)
        lists = promises.covering_sets(query, lowest, promises.MAX_SETS)[0]
        held = [(sets == row).all(axis=1).any() for sets, row in zip(lists, truth, strict=True)]
        n_calibrated = len(promises.calibration_of(fitted).truth_scores)
        audits["cover"] = Audit.of(coverage, np.array(held) & ~is_new, units, n_calibrated)
    return audits
