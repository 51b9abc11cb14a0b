"""Checking a model's parameters and data before any slow work, and fitting its transformer."""

import warnings
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.utils.validation import has_fit_parameter, validate_data

from labelchain._base.arrays import check_sample_weight, check_sparse_structure, take_rows
from labelchain._base.errors import InputError
from labelchain._base.label_values import UNKNOWN
from labelchain._base.seeds import fixed_seed, seed_unseeded
from labelchain._base.training_data import TrainingData
from labelchain._estimators.labels import read_labels
from labelchain._features.coercion import as_pandas, as_rows, check_transformed
from labelchain._inference.mixture import resolve
from labelchain._links.protocol import Learner
from labelchain._search.parsing import as_strategy
from labelchain._search.sets import distinct_sets


def pack_seen(Y: np.ndarray) -> np.ndarray:
    """Return the distinct complete rows of Y, eight labels to a byte."""
    return np.packbits(distinct_sets(Y[(Y != UNKNOWN).all(axis=1)]), axis=1)


def prepare(
    model: Any, learner: Learner, X: Any, Y: Any, sample_weight: Any
) -> tuple[TrainingData, Any]:
    """Check a model's parameters and data before any slow work; fit its transformer."""
    model._check_options()
    options, X = model._options, as_pandas(X)
    features = learner.prepare(X, None) if options.transformer is None else as_rows(X)
    check_sparse_structure(features)

    labels, label_names = read_labels(Y)
    if features.shape[0] != len(labels):
        raise InputError(f"X has {features.shape[0]} rows, but Y has {len(labels)}.")
    weight = None if sample_weight is None else check_sample_weight(sample_weight, len(labels))
    if weight is not None and not weight.all():
        rows = np.flatnonzero(weight)
        features, labels, weight = take_rows(features, rows), labels[rows], weight[rows]
    _check_labels(labels, label_names, options)

    # Nothing of an earlier fit may outlive this one, even if it is interrupted.
    for name in ("_mixture", "n_features_in_", "feature_names_in_"):
        vars(model).pop(name, None)
    if features.ndim == 2:
        validate_data(model, X if hasattr(X, "columns") else features, skip_check_array=True)
    names, transformer = getattr(model, "feature_names_in_", None), None
    seeded, seed = model._random_state() is not None, fixed_seed(model._random_state())
    if options.transformer is not None:
        transformer, features = _fit_transformer(
            options.transformer, features, labels, weight, seed if seeded else None
        )
        features, names = check_transformed(learner.prepare(features, None), len(labels)), None
    return TrainingData(
        features,
        labels,
        label_names,
        weight,
        feature_names=names,
        seed=seed,
        seeded=seeded,
        n_jobs=options.n_jobs,
    ), transformer


def _check_labels(labels: np.ndarray, names: list[str], options: Any) -> None:
    never_known = (labels == UNKNOWN).all(axis=0)
    if never_known.all():
        raise InputError("Every label is unknown, so there is nothing to learn from.")
    if never_known.any():
        listed = ", ".join(repr(names[column]) for column in np.flatnonzero(never_known))
        warnings.warn(f"No training row states {listed}, so it is predicted as 0.", stacklevel=4)
    rules = options.constraints
    if rules is not None and not resolve(rules, names, pack_seen(labels)).is_everything:
        as_strategy(options.inference)._refuse_restrictions("constraints")


def _fit_transformer(
    template: Any, X: Any, labels: np.ndarray, weight: np.ndarray | None, seed: int | None
) -> tuple[Any, Any]:
    if isinstance(template, type) or not hasattr(template, "fit_transform"):
        raise InputError(f"transformer must be a scikit-learn transformer, not {template!r}.")
    transformer = clone(template)
    if seed is not None:
        seed_unseeded(transformer, seed)
    weighted = weight is not None and has_fit_parameter(transformer, "sample_weight")
    Y = np.where(labels == UNKNOWN, np.float32("nan"), labels)
    return transformer, transformer.fit_transform(
        X, Y, **({"sample_weight": weight} if weighted else {})
    )
