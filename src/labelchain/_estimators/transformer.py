"""Fitting the user's transformer, without showing it the labels of rows that will be held out."""

from dataclasses import replace

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, clone
from sklearn.utils.validation import has_fit_parameter

from labelchain._base.errors import InputError
from labelchain._base.label_values import UNKNOWN
from labelchain._base.seeds import seed_unseeded
from labelchain._base.training_data import TrainingData
from labelchain._base.types import Table, is_sparse
from labelchain._features.coercion import check_transformed
from labelchain._links.protocol import Learner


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
