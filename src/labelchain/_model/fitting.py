"""Fitting a plan: checks, the transformer, the links, and out-of-fold answers."""

import math
import warnings
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, clone
from sklearn.utils.validation import has_fit_parameter

from labelchain._auto.task import ENOUGH_HELD_OUT
from labelchain._calibration.floors import refuse_conflict
from labelchain._calibration.held_out import Evidence, Part, learn_from
from labelchain._calibration.memory import Survey
from labelchain._features.text import SHARE_OF_ROWS
from labelchain._labels.hierarchy import Hierarchy
from labelchain._labels.training_data import N_FOLDS, TrainingData
from labelchain._labels.values import UNKNOWN
from labelchain._links.protocol import HeldOut, Learner
from labelchain._losses import ThresholdedLoss
from labelchain._model.fitted import (
    Findings,
    FittedChain,
    Inputs,
    Reader,
    typical_row,
    with_hierarchy,
)
from labelchain._model.inference.mixture import Mixture, pack_seen, resolve
from labelchain._model.labels import read_labels
from labelchain._model.order import choose_orders
from labelchain._model.parameters import Plan, Settings
from labelchain._model.query import Query
from labelchain._util.arrays import (
    Table,
    TableLike,
    as_pandas,
    as_rows,
    check_groups,
    check_sample_weight,
    check_sparse_structure,
    check_transformed,
    is_sparse,
    take_rows,
)
from labelchain._util.errors import InputError
from labelchain._util.jit import compile_ahead
from labelchain._util.parallel import run_jobs
from labelchain._util.progress import now, report_progress
from labelchain._util.seeds import fixed_seed, seed_unseeded

# Past this many rows times labels, more out-of-fold answers cost more than they teach.
_HELD_OUT_CELLS, _FEWEST_HELD_OUT_ROWS = 1_500_000, 1000
# Fewer exact copies than this share of the rows hardly move the choice of a penalty or an order.
_MANY_COPIES = 0.25
# A cross-fitted model learns from all of a rare label's rows, so each fold should keep most of
# them. Spreading common labels too would give away their held-out rates, and flatter a promise.
_RARE_BELOW = 2 * N_FOLDS
_TYPICAL_OF_ROWS, _FEW_VALUES = 101, 10


def fit_plan(
    plan: Plan,
    settings: Settings,
    X: TableLike,
    Y: TableLike,
    sample_weight: ArrayLike | None = None,
    groups: ArrayLike | None = None,
    *,
    calibrate: bool = False,
    started: float | None = None,
    reusable: dict[str, object] | None = None,
) -> FittedChain:
    """Y has 0/1 columns. With `calibrate`, cross-fit if the learner has no out-of-fold answers.

    A time limit counts from when the work `started`, if that was before this call. Fits that
    differ only in their chains may share one `reusable` dict, and then train their scorers once.
    """
    started = now() if started is None else started
    has_floors = settings.floors is not None
    cross_fit = (
        isinstance(settings.checked_loss(plan.targets), ThresholdedLoss) or calibrate or has_floors
    )
    X = as_pandas(X)
    data, hierarchy = _checked(plan, settings, X, Y, sample_weight, groups)
    if cross_fit and len(data.Y if data.groups is None else np.unique(data.groups)) < 2:
        raise InputError("Calibration and thresholds need at least two rows, or two groups.")
    reader = Reader(plan.owner)
    if data.X.ndim == 2:
        reader = Reader.of_columns(plan.owner, X if hasattr(X, "columns") else data.X)
    data = replace(data, feature_names=reader.feature_names, started=started, reusable=reusable)
    first_step = replace(reader, transformer=plan.transformer).first_step
    with compile_ahead(plan.n_jobs):
        survey = Survey.of(data.X, data.groups, first_step, are_scores=plan.reads_scores)
        honest = replace(data, groups=survey.units) if survey.n_units >= N_FOLDS else data
        learning = honest if _learns_in_units(plan, survey) else data
        fitted, held_out = _fit_links(plan, learning, reader, hierarchy, None)
        findings = replace(
            fitted.findings, typical_row=_typical(data, survey), memory=survey.memory
        )
        if survey.n_ties and plan.reads_scores and groups is None:
            findings.notes["equal rows"] = (
                f"{survey.n_ties:,} rows repeat another's scores, which rounding can explain, so "
                "each counts in a promise. If some are copies of one item, name them with --group."
            )
        if held_out or cross_fit:
            calibrate_now = calibrate or has_floors or bool(held_out)
            has_rule = bool(held_out) and not plan.targets
            if held_out and learning is honest and not _is_scant(plan, held_out, data):
                parts = [_learners_part(fitted, settings, data, survey, one) for one in held_out]
            else:
                fold = honest.folds_spreading(_RARE_BELOW if calibrate_now else np.inf)
                parts = _cross_fit(plan, fitted, settings, learning, survey, fold)
            rows, may_tie = np.arange(len(data.Y)), has_floors or (calibrate_now and survey.n_ties)
            whole = [_answered(fitted, settings, data, survey, rows)] if may_tie else []
            findings = learn_from(
                parts, findings, whole, choose_rule=has_rule, calibrate=calibrate_now
            )
    if calibrate and findings.calibration is None:
        raise InputError("Calibration needs rows whose labels are all known, and there are none.")
    return replace(fitted, findings=findings)


def _checked(
    plan: Plan,
    settings: Settings,
    X: TableLike,
    Y: TableLike,
    sample_weight: ArrayLike | None,
    groups: ArrayLike | None,
) -> tuple[TrainingData, Hierarchy | None]:
    """Check the data before any slow work. X has not yet been through the transformer."""
    learner = plan.learner
    features = learner.prepare(X, None) if plan.transformer is None else as_rows(X)
    check_sparse_structure(features)
    labels, names = read_labels(Y)
    if features.shape[0] != len(labels):
        raise InputError(f"X has {features.shape[0]} rows, but Y has {len(labels)}.")
    hierarchy = Hierarchy.stated(plan.hierarchy, names)
    data = TrainingData(
        features,
        labels if hierarchy is None else hierarchy.with_ancestors(labels),
        names,
        None if sample_weight is None else check_sample_weight(sample_weight, len(labels)),
        None
        if groups is None
        else pd.factorize(check_groups(groups, len(labels)), use_na_sentinel=False)[0],
        () if hierarchy is None else hierarchy.parents,
        seed=fixed_seed(plan.random_state),
        seeded=plan.random_state is not None,
        n_jobs=plan.n_jobs,
        layout=None if plan.targets is None else plan.targets.layout,
    )
    if data.weight is not None and not data.weight.all():
        data = data.take(np.flatnonzero(data.weight))
    never_known = (data.Y == UNKNOWN).all(axis=0)
    if never_known.all():
        raise InputError("Every label is unknown, so there is nothing to learn from.")
    if never_known.any():
        listed = ", ".join(repr(names[column]) for column in np.flatnonzero(never_known))
        fault = f"No training row states {listed}"
        if not plan.is_for_a_fold:
            raise InputError(
                f"{fault}, so nothing can be learned of it. Leave it out, or give 0 to the rows "
                "that lack it. In a file, --label-map blank=0 does that."
            )
        warnings.warn(f"{fault} in one of the folds, so it is predicted as 0 there.", stacklevel=1)
    _check_rules(settings, names, data.Y, hierarchy)
    return data, hierarchy


def _check_rules(
    settings: Settings, names: list[str], Y: np.ndarray, hierarchy: Hierarchy | None
) -> None:
    """Refuse constraints, costs and floors that these labels cannot meet."""
    settings.loss.for_labels(names)
    if (rules := settings.constraints) is None and settings.floors is None:
        return
    allowed_sets = resolve(rules, names, seen := pack_seen(Y))
    if not allowed_sets.is_everything:
        settings.strategy._refuse_restrictions("constraints")
    if hierarchy is not None:
        allowed_sets = resolve(with_hierarchy(rules, hierarchy), names, seen)
    if settings.floors is not None:
        refuse_conflict(settings.floors, names, allowed_sets)


def _typical(data: TrainingData, survey: Survey) -> np.ndarray | dict[str, object] | None:
    """Repeats are passed over, or a row that is repeated often enough would be the typical one.

    Where each column has a few values, a row is no one's own, and the repeats show what is usual.
    """

    def sample(rows: np.ndarray) -> Table:
        return take_rows(data.X, rows[:: math.ceil(len(rows) / _TYPICAL_OF_ROWS)])

    X, n_rows = sample(survey.distinct_rows), len(data.Y)
    may_be_a_survey = (survey.are_cases or survey.n_ties) and not is_sparse(X)
    if may_be_a_survey and pd.DataFrame(X).astype(str).nunique().max() <= _FEW_VALUES:
        X = sample(np.arange(n_rows))
    return typical_row(X, survey.memory.roles)


def _learns_in_units(plan: Plan, survey: Survey) -> bool:
    """Tell whether the learner's own folds keep copies together. Calibration's always do.

    Folds that hide whole cases would count a scorer that knows them by heart as useless.
    """
    return not survey.are_cases and (plan.learner.holds_out or survey.repeated >= _MANY_COPIES)


def _is_scant(plan: Plan, held_out: Sequence[HeldOut], data: TrainingData) -> bool:
    """A transformer that learns from the labels leaves one fold held out, which may be too few."""
    n_rows = sum(len(one.rows) for one in held_out)
    return plan.transformer is not None and N_FOLDS <= n_rows < min(len(data.Y), ENOUGH_HELD_OUT)


def _fit_links(
    plan: Plan,
    data: TrainingData,
    reader: Reader,
    hierarchy: Hierarchy | None,
    orders: Sequence[np.ndarray] | None,
) -> tuple[FittedChain, Sequence[HeldOut]]:
    if plan.transformer is not None:
        transformer, data = transformed(plan.transformer, plan.learner, data)
        reader = replace(reader, transformer=transformer)
    orders = choose_orders(plan, data) if orders is None else orders
    links, held_out, notes, unseen = plan.learner.learn(data, orders, plan.chained)
    mixture = Mixture.learned(links, orders, data)
    findings = Findings(notes=notes or {}, unseen=list(unseen))
    return FittedChain(reader, mixture, hierarchy, plan.targets, findings), held_out


def _affordable(rows: np.ndarray, data: TrainingData) -> np.ndarray:
    """Return the places of those held-out `rows` that are worth answering."""
    n_rows, n_labels = data.Y.shape
    share = max(_HELD_OUT_CELLS / n_labels, _FEWEST_HELD_OUT_ROWS) / n_rows
    chosen = np.random.default_rng(data.seed).permutation(len(rows))
    return np.sort(chosen[: int(share * len(rows)) + 1])


def _lone_labels(data: TrainingData, survey: Survey) -> np.ndarray:
    places, labels = data.positive_cells
    pairs = np.unique(labels * survey.n_units + survey.units[places])
    return np.flatnonzero(np.bincount(pairs // survey.n_units) == 1)


def _part(query: Query, rows: np.ndarray, data: TrainingData, survey: Survey) -> Part:
    # A tag that only this row and its like have is one that a new row has and training lacked.
    has_new_tag = (data.Y[np.ix_(rows, _lone_labels(data, survey))] == 1).any(axis=1)
    # With so few units, the folds had to part some copies, and so are no evidence.
    is_flattered = survey.n_units < N_FOLDS and survey.memory.n_copies > 0
    units = np.where(survey.are_originals[rows] & (not is_flattered), survey.units[rows], -1)
    # Most losses are decided from the same marginals.
    query.inputs.beliefs = {}
    evidence = Evidence(units, survey.familiar[rows], has_new_tag)
    return Part(query, data.Y[rows], data.row_weights[rows], evidence)


def _answered(
    model: FittedChain, settings: Settings, data: TrainingData, survey: Survey, rows: np.ndarray
) -> Part:
    rows = rows[_affordable(rows, data)]
    X = take_rows(data.X, rows)
    if data.feature_names is not None and isinstance(X, np.ndarray):
        X = pd.DataFrame(X, columns=data.feature_names)
    return _part(Query.of(model, settings, X), rows, data, survey)


def _learners_part(
    fitted: FittedChain, settings: Settings, data: TrainingData, survey: Survey, held_out: HeldOut
) -> Part:
    others = replace(data, Y=np.delete(data.Y, held_out.rows, axis=0))
    mixture = Mixture.learned(held_out.links, fitted.mixture.orders, others)
    if not len(mixture.seen):
        mixture.seen = fitted.mixture.seen
    places = _affordable(held_out.rows, data)
    inputs = Inputs(take_rows(held_out.X, places))
    query = Query(replace(fitted, mixture=mixture), settings, inputs)
    return _part(query, held_out.rows[places], data, survey)


def _cross_fit(
    plan: Plan,
    fitted: FittedChain,
    settings: Settings,
    data: TrainingData,
    survey: Survey,
    fold: np.ndarray,
) -> list[Part]:
    held_out = [np.flatnonzero(fold == number) for number in range(fold.max() + 1)]
    parts: dict[int, Part] = {}
    for number, model in run_jobs(_fit_without, (plan, fitted, data), held_out):
        parts[number] = _answered(model, settings, data, survey, held_out[number])
        report_progress("Cross-fitting", len(parts) / len(held_out))
    return [parts[number] for number in range(len(held_out))]


def _fit_without(shared: tuple[Plan, FittedChain, TrainingData], rows: np.ndarray) -> FittedChain:
    plan, whole, data = shared
    others = data.take(np.delete(np.arange(len(data.Y)), rows))
    if isinstance(others.X, pd.DataFrame):
        others.X.attrs[SHARE_OF_ROWS] = len(others.Y) / len(data.Y)
    return _fit_links(plan, others, whole.reader, whole.hierarchy, whole.mixture.orders)[0]


# Fitting the user's transformer, without showing it the labels of rows that will be held out.


def transformed(
    template: BaseEstimator, learner: Learner, data: TrainingData
) -> tuple[BaseEstimator, TrainingData]:
    """Return the fitted transformer, and the data with its features.

    Where the learner holds rows out, they all share one transformer. If that learns from the
    labels, it is fitted without the first fold, and the learner then holds out that fold alone.
    """
    if isinstance(template, type) or not hasattr(template, "fit_transform"):
        raise InputError(f"transformer must be a scikit-learn transformer, not {template!r}.")
    # The test for learning from the labels needs fits that repeat.
    seeded = replace(data, seeded=data.seeded or learner.holds_out)
    transformer, features = _fit(template, learner, seeded)
    if learner.holds_out:
        shuffled = replace(seeded, Y=np.random.default_rng(data.seed).permutation(data.Y))
        if _differ(features, _fit(template, learner, shuffled)[1]):
            transformer, _ = _fit(
                template, learner, seeded.take(np.flatnonzero(data.inner_folds()))
            )
            features = learner.prepare(transformer.transform(data.X), None)
            data = replace(data, first_fold_only=True)
    return transformer, replace(data, X=features, feature_names=None)


def _fit(
    template: BaseEstimator, learner: Learner, data: TrainingData
) -> tuple[BaseEstimator, Table]:
    transformer = clone(template)
    if data.seeded:
        seed_unseeded(transformer, data.seed)
    weighted = data.weight is not None and has_fit_parameter(transformer, "sample_weight")
    Y = np.where(data.Y == UNKNOWN, np.float32("nan"), data.Y)
    weighting = {"sample_weight": data.weight} if weighted else {}
    features = learner.prepare(transformer.fit_transform(data.X, Y, **weighting), None)
    return transformer, check_transformed(features, len(data.Y))


def _differ(one: Table, other: Table) -> bool:
    if one.shape != other.shape:
        return True
    if is_sparse(one) or is_sparse(other):
        return bool((one != other).sum())
    return not pd.DataFrame(one).equals(pd.DataFrame(other))
