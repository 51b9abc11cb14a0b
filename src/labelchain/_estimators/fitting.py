"""Fitting a chain or an ensemble: checks, the transformer, the links, and out-of-fold answers."""

import copy
import warnings
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.utils.validation import has_fit_parameter, validate_data

from labelchain._base.arrays import check_sample_weight, check_sparse_structure, take_rows
from labelchain._base.cluster import run_jobs
from labelchain._base.errors import InputError
from labelchain._base.folds import balanced_folds
from labelchain._base.hierarchy import Hierarchy
from labelchain._base.label_values import UNKNOWN
from labelchain._base.progress import report_progress
from labelchain._base.seeds import fixed_seed, seed_unseeded
from labelchain._base.threads import count_threads
from labelchain._base.training_data import TrainingData
from labelchain._estimators.findings import Findings, typical_row
from labelchain._estimators.held_out import Part, learn_from
from labelchain._estimators.labels import read_labels
from labelchain._features.coercion import as_pandas, as_rows, check_transformed
from labelchain._inference.batch import Batch
from labelchain._inference.member import Member
from labelchain._inference.mixture import Mixture, resolve
from labelchain._links.gated import gated
from labelchain._links.protocol import HeldOut, Learned, Links
from labelchain._search.parsing import as_strategy
from labelchain._search.sets import distinct_sets

_CROSS_FIT_FOLDS = 5
# Past this many rows times labels, more out-of-fold answers cost more than they teach.
_HELD_OUT_CELLS, _FEWEST_HELD_OUT_ROWS = 1_500_000, 1000


def fit_model(
    model: Any, X: Any, Y: Any, sample_weight: Any, groups: Any, *, calibrate: bool = False
) -> None:
    """Fit in place. With `calibrate`, cross-fit if the learner has no out-of-fold answers."""
    model._check_options()
    X = as_pandas(X)
    raw, hierarchy = _checked(model, X, Y, sample_weight, groups)
    cross_fit = calibrate or model._loss(model._options.loss).needs_thresholds
    if cross_fit and len(raw.Y if raw.groups is None else np.unique(raw.groups)) < 2:
        raise InputError("Calibration and thresholds need at least two rows, or two groups.")
    # Nothing of an earlier fit may outlive this one, even if it is interrupted.
    for name in ("_mixture", "n_features_in_", "feature_names_in_"):
        vars(model).pop(name, None)
    if raw.X.ndim == 2:
        validate_data(model, X if hasattr(X, "columns") else raw.X, skip_check_array=True)
    raw = replace(raw, feature_names=getattr(model, "feature_names_in_", None))
    fitted = copy.copy(model)
    learned = _fit_links(fitted, raw, hierarchy, None)
    findings = Findings(notes=learned.notes or {}, typical_row=typical_row(raw.X))
    if learned.held_out:
        parts = [
            _learners_part(fitted, raw, held_out)
            for held_out in learned.held_out
            if len(held_out.rows)
        ]
        findings = learn_from(parts, findings, choose_rule=model._may_rule_out_sets, calibrate=True)
    elif cross_fit:
        findings = learn_from(
            _cross_fit(fitted, raw), findings, choose_rule=False, calibrate=calibrate
        )
    if calibrate and findings.calibration is None:
        raise InputError("Calibration needs rows whose labels are all known, and there are none.")
    model._adopt(fitted._mixture, fitted.transformer_, hierarchy, findings)


def pack_seen(Y: np.ndarray) -> np.ndarray:
    """Return the distinct complete rows of Y, eight labels to a byte."""
    return np.packbits(distinct_sets(Y[(Y != UNKNOWN).all(axis=1)]), axis=1)


def mixture_of(links: Sequence[Links], orders: Sequence[np.ndarray], data: TrainingData) -> Mixture:
    """Return the distribution of links that were learned from `data`."""
    members = list(map(Member, links, orders))
    if data.parents:
        members = [
            Member(
                gated(m.links, [m.position[list(data.parents[c])].tolist() for c in m.order]),
                m.order,
            )
            for m in members
        ]
    return Mixture(members, data.label_names, pack_seen(data.Y), data.seed)


def _checked(
    model: Any, X: Any, Y: Any, sample_weight: Any, groups: Any
) -> tuple[TrainingData, Hierarchy | None]:
    """Check the data before any slow work. X has not yet been through the transformer."""
    options, learner = model._options, model._learner()
    features = learner.prepare(X, None) if options.transformer is None else as_rows(X)
    check_sparse_structure(features)
    labels, names = read_labels(Y)
    if features.shape[0] != len(labels):
        raise InputError(f"X has {features.shape[0]} rows, but Y has {len(labels)}.")
    hierarchy = Hierarchy.stated(options.hierarchy, names)
    data = TrainingData(
        features,
        labels if hierarchy is None else hierarchy.with_ancestors(labels),
        names,
        None if sample_weight is None else check_sample_weight(sample_weight, len(labels)),
        None if groups is None else _group_codes(groups, len(labels)),
        () if hierarchy is None else hierarchy.parents,
        seed=fixed_seed(model._random_state()),
        seeded=model._random_state() is not None,
        n_jobs=options.n_jobs,
        layout=model._layout,
    )
    if data.weight is not None and not data.weight.all():
        data = data.take(np.flatnonzero(data.weight))
    never_known = (data.Y == UNKNOWN).all(axis=0)
    if never_known.all():
        raise InputError("Every label is unknown, so there is nothing to learn from.")
    if never_known.any():
        listed = ", ".join(repr(names[column]) for column in np.flatnonzero(never_known))
        warnings.warn(f"No training row states {listed}, so it is predicted as 0.", stacklevel=4)
    if (rules := options.constraints) is not None:
        if not resolve(rules, names, pack_seen(data.Y)).is_everything:
            as_strategy(options.inference)._refuse_restrictions("constraints")
        if hierarchy is not None:
            resolve(model._within(rules, hierarchy), names, pack_seen(data.Y))
    return data, hierarchy


def _group_codes(groups: Any, n_rows: int) -> np.ndarray:
    groups = np.asarray(groups)
    if groups.shape != (n_rows,):
        raise InputError(f"groups must have shape ({n_rows},), not {groups.shape}.")
    return pd.factorize(groups, use_na_sentinel=False)[0]


def _fit_links(
    model: Any, data: TrainingData, hierarchy: Hierarchy | None, orders: Sequence[np.ndarray] | None
) -> Learned:
    learner, transformer = model._learner(), None
    if model._options.transformer is not None:
        transformer, features = _fit_transformer(model._options.transformer, data)
        features = check_transformed(learner.prepare(features, None), len(data.Y))
        data = replace(data, X=features, feature_names=None)
    orders = model._orders(learner, data) if orders is None else orders
    learned = learner.learn(data, orders, model._chained)
    model._adopt(mixture_of(learned.links, orders, data), transformer, hierarchy)
    return learned


def _fit_transformer(template: Any, data: TrainingData) -> tuple[Any, Any]:
    if isinstance(template, type) or not hasattr(template, "fit_transform"):
        raise InputError(f"transformer must be a scikit-learn transformer, not {template!r}.")
    transformer = clone(template)
    if data.seeded:
        seed_unseeded(transformer, data.seed)
    weighted = data.weight is not None and has_fit_parameter(transformer, "sample_weight")
    Y = np.where(data.Y == UNKNOWN, np.float32("nan"), data.Y)
    weighting = {"sample_weight": data.weight} if weighted else {}
    return transformer, transformer.fit_transform(data.X, Y, **weighting)


def _affordable(rows: np.ndarray, data: TrainingData) -> np.ndarray:
    """Return the places of those held-out `rows` that are worth answering."""
    n_rows, n_labels = data.Y.shape
    share = max(_HELD_OUT_CELLS / n_labels, _FEWEST_HELD_OUT_ROWS) / n_rows
    chosen = np.random.default_rng(data.seed).permutation(len(rows))
    return np.sort(chosen[: int(share * len(rows)) + 1])


def _learners_part(fitted: Any, data: TrainingData, held_out: HeldOut) -> Part:
    others = replace(data, Y=np.delete(data.Y, held_out.rows, axis=0))
    mixture = mixture_of(held_out.links, [m.order for m in fitted._mixture.members], others)
    if not len(mixture.seen):
        mixture.seen = fitted._mixture.seen
    model, places = copy.copy(fitted), _affordable(held_out.rows, data)
    model._adopt(mixture, None, fitted._hierarchy)
    X, rows = take_rows(held_out.X, places), held_out.rows[places]
    n_threads = count_threads(data.n_jobs)
    batch = Batch(mixture, model._constrained(), X, None, None, None, n_threads)
    return Part(model, batch, data.Y[rows], data.row_weights[rows])


def _cross_fit(fitted: Any, data: TrainingData) -> list[Part]:
    fold = balanced_folds(
        data.Y, _CROSS_FIT_FOLDS, np.random.default_rng(data.seed), groups=data.groups
    )
    held_out = [np.flatnonzero(fold == number) for number in np.unique(fold)]
    parts: dict[int, Part] = {}
    for number, model in run_jobs(_fit_without, (fitted, data), held_out):
        rows = held_out[number][_affordable(held_out[number], data)]
        X = take_rows(data.X, rows)
        if data.feature_names is not None and isinstance(X, np.ndarray):
            X = pd.DataFrame(X, columns=data.feature_names)
        parts[number] = Part(model, model._batch(X, None), data.Y[rows], data.row_weights[rows])
        report_progress("Cross-fitting", len(parts) / len(held_out))
    return [parts[number] for number in range(len(held_out))]


def _fit_without(shared: tuple[Any, TrainingData], rows: np.ndarray) -> Any:
    fitted, data = shared
    model, orders = copy.copy(fitted), [member.order for member in fitted._mixture.members]
    _fit_links(model, data.take(np.delete(np.arange(len(data.Y)), rows)), fitted._hierarchy, orders)
    return model
