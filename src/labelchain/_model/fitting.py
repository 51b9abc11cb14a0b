"""Fitting a plan: checks, the transformer, the links, and out-of-fold answers."""

import math
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, clone
from sklearn.utils.validation import has_fit_parameter

from labelchain._auto.task import ENOUGH_HELD_OUT
from labelchain._calibration.evidence import Evidence, tags_change
from labelchain._calibration.floors import refuse_conflict
from labelchain._calibration.held_out import Part, learn_from, refuse_unless_complete
from labelchain._calibration.memory import Survey
from labelchain._features.text import SHARE_OF_ROWS
from labelchain._files.columns.times import time_order
from labelchain._labels.hierarchy import Hierarchy
from labelchain._labels.training_data import N_FOLDS, Split, TrainingData
from labelchain._labels.values import UNKNOWN
from labelchain._links.protocol import HeldOut, Learner
from labelchain._losses import ThresholdedLoss
from labelchain._model.fitted import Findings, FittedChain, Reader, typical_row, with_hierarchy
from labelchain._model.inference.mixture import Mixture, pack_seen, resolve
from labelchain._model.inference.queries import Inputs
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
# Fewer copies than this share of the rows hardly move a promise, even if they recur.
_MANY_REPEATS = 0.2
# A cross-fitted model learns from all of a rare label's rows, so each fold should keep most of
# them. Spreading common labels too would give away their held-out rates, and flatter a promise.
_RARE_BELOW = 2 * N_FOLDS
# The typical row is taken from a sample of this size. A column with so few values is a category.
_TYPICAL_OF_ROWS, _FEW_VALUES = 101, 10


def fit_plan(
    plan: Plan,
    settings: Settings,
    X: TableLike,
    Y: TableLike,
    sample_weight: ArrayLike | None = None,
    groups: ArrayLike | None = None,
    *,
    times: ArrayLike | None = None,
    review_weights: np.ndarray | None = None,
    calibrate: bool = False,
    started: float | None = None,
    reusable: dict[str, object] | None = None,
) -> FittedChain:
    """Y has 0/1 columns. With `calibrate`, cross-fit if the learner has no out-of-fold answers.

    `review_weights` weigh the rows as evidence, in place of `sample_weight`, but not for learning.
    A time limit counts from when the work `started`, if that was before this call. Fits that
    differ only in their chains may share one `reusable` dict, and then train their scorers once.
    """
    started = now() if started is None else started
    is_thresholded = isinstance(settings.checked_loss(plan.targets), ThresholdedLoss)
    must_calibrate = calibrate or settings.floors is not None
    needs_held_out = must_calibrate or is_thresholded
    X = as_pandas(X)
    data, hierarchy = _checked(plan, X, Y, sample_weight, groups)
    is_kept = data.row_weights > 0
    if review_weights is not None:
        is_kept &= (data.Y != UNKNOWN).any(axis=1)
    weights = (data.row_weights if review_weights is None else review_weights)[is_kept]
    order = None if times is None else time_order(times, len(is_kept))[is_kept]
    data = data if is_kept.all() else data.take(np.flatnonzero(is_kept))
    _check_labels(plan, data)
    _check_rules(settings, data.label_names, data.Y, hierarchy)
    if needs_held_out and len(data.Y if data.groups is None else np.unique(data.groups)) < 2:
        raise InputError("Calibration and thresholds need at least two rows, or two groups.")
    if calibrate:
        refuse_unless_complete(data.Y, data.label_names)
    reader = Reader(plan.owner)
    if data.X.ndim == 2:
        reader = Reader.of_columns(plan.owner, X if hasattr(X, "columns") else data.X)
    data = replace(data, feature_names=reader.feature_names, started=started, reusable=reusable)
    with compile_ahead(plan.n_jobs):
        survey = Survey.of(
            data.X, data.Y, data.groups, plan.column_kinds(data.X), plan.picture_model
        )
        evidence = _evidence(data, survey, weights, order)
        data = replace(data, latest=evidence.late > 0 if evidence.late.any() else None)
        fitted, held_out = _fit_links(plan, _for_learner(plan, data, survey), reader, hierarchy)
        findings = _with_survey(fitted.findings, plan, data, survey)
        if held_out or needs_held_out:
            answers = _Answers(plan, fitted, settings, data, survey, evidence)
            will_calibrate = must_calibrate or bool(held_out)
            findings = learn_from(
                answers.out_of_fold(held_out, will_calibrate),
                findings,
                answers.in_training(will_calibrate),
                choose_rule=bool(held_out) and not plan.targets,
                calibrate=will_calibrate,
                is_changing=order is not None and tags_change(data.Y, order, evidence),
            )
    if calibrate and findings.calibration is None:
        raise InputError("Calibration needs rows whose labels are all known, and has too few.")
    return replace(fitted, findings=findings)


def _checked(
    plan: Plan,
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
    weight = None if sample_weight is None else check_sample_weight(sample_weight, len(labels))
    group_codes = None
    if groups is not None:
        group_codes = pd.factorize(check_groups(groups, len(labels)), use_na_sentinel=False)[0]
    data = TrainingData(
        features,
        labels if hierarchy is None else hierarchy.with_ancestors(labels),
        names,
        weight,
        group_codes,
        () if hierarchy is None else hierarchy.parents,
        seed=fixed_seed(plan.random_state),
        seeded=plan.random_state is not None,
        n_jobs=plan.n_jobs,
        layout=None if plan.targets is None else plan.targets.layout,
    )
    return data, hierarchy


def _check_labels(plan: Plan, data: TrainingData) -> None:
    names, never_known = data.label_names, (data.Y == UNKNOWN).all(axis=0)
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


def _check_rules(
    settings: Settings, names: list[str], Y: np.ndarray, hierarchy: Hierarchy | None
) -> None:
    """Refuse constraints, costs and floors that these labels cannot meet."""
    settings.loss.for_labels(names)
    rules = settings.constraints
    if rules is None and settings.floors is None:
        return
    seen = pack_seen(Y)
    allowed_sets = resolve(rules, names, seen)
    if not allowed_sets.is_everything:
        settings.strategy._refuse_restrictions("constraints")
    if hierarchy is not None:
        allowed_sets = resolve(with_hierarchy(rules, hierarchy), names, seen)
    if settings.floors is not None:
        refuse_conflict(settings.floors, names, allowed_sets)


def _evidence(
    data: TrainingData, survey: Survey, weights: np.ndarray, times: np.ndarray | None
) -> Evidence:
    evidence = Evidence.of(data.Y, weights, survey.units, survey.familiar, survey.codes, times)
    if times is None:
        return evidence
    # The latest rows must fit into one fold.
    late, earlier = evidence.late.copy(), np.argsort(times, kind="stable")
    late[earlier[: len(times) - len(times) // N_FOLDS]] = 0
    return replace(evidence, late=late)


def _with_survey(findings: Findings, plan: Plan, data: TrainingData, survey: Survey) -> Findings:
    """Add what the model keeps of its training rows."""
    notes = dict(findings.notes)
    if survey.n_ties and plan.reads_scores and data.groups is None:
        notes["equal rows"] = (
            f"{survey.n_ties:,} rows repeat another's scores, which rounding can explain, so "
            "each counts in a promise. If some are copies of one item, name them with --group."
        )
    return replace(findings, notes=notes, typical_row=_typical(data, survey), memory=survey.memory)


def _typical(data: TrainingData, survey: Survey) -> np.ndarray | dict[str, object] | None:
    """Return the typical row of the distinct rows, lest a much repeated row become it.

    Where each column has only a few values, rows repeat by chance, and so all of them count.
    """

    def sample(rows: np.ndarray) -> Table:
        return take_rows(data.X, rows[:: math.ceil(len(rows) / _TYPICAL_OF_ROWS)])

    X, n_rows = sample(survey.copies.distinct), len(data.Y)
    has_repeats = (survey.are_cases or survey.n_ties) and not is_sparse(X)
    if has_repeats and pd.DataFrame(X).astype(str).nunique().max() <= _FEW_VALUES:
        X = sample(np.arange(n_rows))
    return typical_row(X, survey.memory.roles)


def _with_copies_grouped(data: TrainingData, survey: Survey) -> TrainingData:
    """Keep a row and its copies in one fold, if that leaves enough groups for the folds."""
    return replace(data, groups=survey.units) if survey.n_units >= N_FOLDS else data


def _for_learner(plan: Plan, data: TrainingData, survey: Survey) -> TrainingData:
    """Group the copies for the learner's own folds, where that helps it.

    When a few distinct rows repeat many times, new rows will be repeats too. Grouping the repeats
    would hide that, and undervalue a scorer that memorises.
    """
    n_exact = min(len(data.Y) - len(survey.copies.distinct), survey.memory.n_copies)
    copies_matter = plan.learner.holds_out or n_exact >= _MANY_COPIES * len(data.Y)
    return _with_copies_grouped(data, survey) if copies_matter and not survey.are_cases else data


def _fit_links(
    plan: Plan,
    data: TrainingData,
    reader: Reader,
    hierarchy: Hierarchy | None,
    orders: Sequence[np.ndarray] | None = None,
) -> tuple[FittedChain, Sequence[HeldOut]]:
    if plan.transformer is not None:
        transformer, data = _transformed(plan.transformer, plan.learner, data)
        reader = replace(reader, transformer=transformer)
    orders = choose_orders(plan, data) if orders is None else orders
    links, held_out, notes, unseen = plan.learner.learn(data, orders, plan.chained)
    mixture = Mixture.learned(links, orders, data)
    findings = Findings(notes=notes or {}, unseen=list(unseen))
    return FittedChain(reader, mixture, hierarchy, plan.targets, findings), held_out


@dataclass(frozen=True)
class _Answers:
    """Answers to the training rows, from which thresholds and calibration are learned."""

    plan: Plan
    fitted: FittedChain
    settings: Settings
    data: TrainingData
    survey: Survey
    evidence: Evidence

    def out_of_fold(self, held_out: Sequence[HeldOut], will_calibrate: bool) -> list[Part]:
        """Take the learner's own `held_out` rows if they will do, and otherwise cross-fit."""
        if self._will_do(held_out):
            return [self._by_learner(one) for one in held_out]
        grouped = _with_copies_grouped(self.data, self.survey)
        splits = grouped.stratified_splits(_RARE_BELOW if will_calibrate else np.inf)
        shared = self.plan, self.fitted, _for_learner(self.plan, self.data, self.survey)
        parts: dict[int, Part] = {}
        for number, model in run_jobs(_fit_split, shared, splits):
            parts[number] = self._by_model(model, splits[number].test)
            report_progress("Cross-fitting", len(parts) / len(splits))
        return [parts[number] for number in range(len(splits))]

    def in_training(self, will_calibrate: bool) -> list[Part]:
        """Return the final model's answers, if many rows repeat. A label's marginal always may."""
        are_many = self.survey.memory.n_copies >= _MANY_REPEATS * len(self.data.Y)
        if (
            will_calibrate and (are_many or self.survey.n_ties)
        ) or self.settings.floors is not None:
            return [self._by_model(self.fitted, np.arange(len(self.data.Y)))]
        return []

    def _will_do(self, held_out: Sequence[HeldOut]) -> bool:
        # The learner's folds then parted the copies, so its answers look too good.
        if not held_out or (self.survey.are_cases and self.survey.n_units >= N_FOLDS):
            return False
        # A transformer that learns from the labels leaves one fold held out, which may be small.
        n_rows = sum(len(one.rows) for one in held_out)
        are_few = N_FOLDS <= n_rows < min(len(self.data.Y), ENOUGH_HELD_OUT)
        return self.plan.transformer is None or not are_few

    def _by_learner(self, held_out: HeldOut) -> Part:
        others = replace(self.data, Y=np.delete(self.data.Y, held_out.rows, axis=0))
        mixture = Mixture.learned(held_out.links, self.fitted.mixture.orders, others)
        if not len(mixture.seen):
            mixture.seen = self.fitted.mixture.seen
        places = self._sample(len(held_out.rows))
        inputs = Inputs(take_rows(held_out.X, places))
        query = Query(replace(self.fitted, mixture=mixture), self.settings, inputs)
        return self._part(query, held_out.rows[places])

    def _by_model(self, model: FittedChain, rows: np.ndarray) -> Part:
        rows = rows[self._sample(len(rows))]
        X = take_rows(self.data.X, rows)
        if self.data.feature_names is not None and isinstance(X, np.ndarray):
            X = pd.DataFrame(X, columns=self.data.feature_names)
        return self._part(Query.of(model, self.settings, X).keeping_scores(), rows)

    def _sample(self, count: int) -> np.ndarray:
        """Choose which of `count` rows to answer: all of them, unless the data is large."""
        n_rows, n_labels = self.data.Y.shape
        share = max(_HELD_OUT_CELLS / n_labels, _FEWEST_HELD_OUT_ROWS) / n_rows
        shuffled = np.random.default_rng(self.data.seed).permutation(count)
        return np.sort(shuffled[: int(share * count) + 1])

    def _part(self, query: Query, rows: np.ndarray) -> Part:
        # Such a label stands for a new row's tag that training lacked.
        unseen = self._labels_of_one_unit
        n_new = (self.data.Y[np.ix_(rows, unseen)] == 1).sum(axis=1)
        return Part.of(query, self.data.Y[rows], n_new, self.evidence.take(rows), unseen.tolist())

    @cached_property
    def _labels_of_one_unit(self) -> np.ndarray:
        """The labels that only one row and its copies, or one group, have."""
        rows, labels = np.nonzero(self.data.Y == 1)
        pairs = np.unique(labels * self.survey.n_units + self.survey.units[rows])
        return np.flatnonzero(np.bincount(pairs // self.survey.n_units) == 1)


def _fit_split(shared: tuple[Plan, FittedChain, TrainingData], split: Split) -> FittedChain:
    plan, whole, data = shared
    others = data.take(split.train)
    if isinstance(others.X, pd.DataFrame):
        others.X.attrs[SHARE_OF_ROWS] = len(others.Y) / len(data.Y)
    return _fit_links(plan, others, whole.reader, whole.hierarchy, whole.mixture.orders)[0]


def _transformed(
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
    transformer, features = _fit_transformer(template, learner, seeded)
    if learner.holds_out:
        shuffled = replace(seeded, Y=np.random.default_rng(data.seed).permutation(data.Y))
        if _differ(features, _fit_transformer(template, learner, shuffled)[1]):
            split = data.inner_splits()[0]
            transformer, _ = _fit_transformer(template, learner, seeded.take(split.train))
            features = learner.prepare(transformer.transform(data.X), None)
            data = replace(data, splits=[split])
    return transformer, replace(data, X=features, feature_names=None)


def _fit_transformer(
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
