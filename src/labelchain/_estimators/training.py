"""Checked training data, and learning a chain's links from it in a given order."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.utils.validation import validate_data

from labelchain._base.errors import InputError
from labelchain._base.seeds import fixed_seed, seed_unseeded
from labelchain._base.threads import count_threads
from labelchain._estimators.features import (
    as_numbers,
    as_rows,
    as_table,
    naming_bad_columns,
    refuse_non_finite,
)
from labelchain._estimators.labels import read_labels
from labelchain._estimators.member import Member
from labelchain._estimators.mixture import check_constraints, resolve
from labelchain._links.conversion import Links, simplify
from labelchain._links.generic import fit_generic
from labelchain._links.inputs import check_sample_weight, check_sparse_structure, take_rows
from labelchain._links.logistic import LogisticLinks, train_links
from labelchain._links.targets import UNKNOWN
from labelchain._search.parsing import as_strategy
from labelchain._search.sets import distinct_sets


@dataclass(frozen=True)
class Training:
    """All that links are learned from. X has been through the transformer, if there is one."""

    X: Any
    Y: np.ndarray
    weight: np.ndarray | None
    label_names: list[str]
    feature_names: Any
    learner: Any
    seed: int
    seeded: bool
    n_jobs: int | None

    def take(self, rows: np.ndarray) -> "Training":
        weight = None if self.weight is None else self.weight[rows]
        return replace(self, X=take_rows(self.X, rows), Y=self.Y[rows], weight=weight)

    def seen(self) -> np.ndarray:
        """Return the packed label sets of the fully labelled rows that carry weight."""
        return pack_seen(self.Y if self.weight is None else self.Y[self.weight > 0])

    def learn(self, order: np.ndarray, *, chained: bool = True) -> Member:
        """Fit the links. Without `chained`, each sees the features alone."""
        Y = self.Y[:, order]
        options: dict[str, Any] = {"chained": chained, "n_jobs": self.n_jobs}
        links: Links
        if type(self.learner) is LogisticLinks:
            weight = np.ones(len(Y)) if self.weight is None else self.weight
            links, _ = train_links(self.learner, self.X, Y, weight, seed=self.seed, **options)
            return Member(links, order)
        names = [self.label_names[column] for column in order]
        options["seed"] = self.seed if self.seeded else None
        with naming_bad_columns(self.X, self.feature_names):
            links = fit_generic(self.learner, self.X, Y, self.weight, names, **options)
        return Member(simplify(links, self.X.shape[1]), order)


def pack_seen(Y: np.ndarray) -> np.ndarray:
    """Return the distinct complete rows of Y, eight labels to a byte."""
    return np.packbits(distinct_sets(Y[(Y != UNKNOWN).all(axis=1)]), axis=1)


def prepare(model: Any, X: Any, Y: Any, sample_weight: Any) -> tuple[Training, Any]:
    """Check a model's parameters and data before any slow work; fit its transformer."""
    options = model._options
    strategy = as_strategy(options.inference)
    model._check_loss()
    model._n_samples()
    count_threads(options.n_jobs)
    learner = LogisticLinks() if options.estimator is None else options.estimator
    if isinstance(learner, type) or not hasattr(learner, "predict_proba"):
        raise InputError(f"estimator must be a classifier with predict_proba, not {learner!r}.")
    own_solver = type(learner) is LogisticLinks

    as_input = (
        as_rows if options.transformer is not None else as_numbers if own_solver else as_table
    )
    features = as_input(X)
    labels, label_names = read_labels(Y)
    if features.shape[0] != len(labels):
        raise InputError(f"X has {features.shape[0]} rows, but Y has {len(labels)}.")
    weight = None if sample_weight is None else check_sample_weight(sample_weight, len(labels))
    if (labels == UNKNOWN).all():
        raise InputError("Every label is unknown, so there is nothing to learn from.")
    rules = check_constraints(options.constraints)
    if rules is not None and not resolve(rules, label_names, pack_seen(labels)).is_everything:
        strategy._refuse_restrictions("constraints")
    # An interrupted refit must not leave old links behind new feature names.
    vars(model).pop("_mixture", None)
    if features.ndim == 2:
        validate_data(model, X if hasattr(X, "columns") else features, skip_check_array=True)
    feature_names = getattr(model, "feature_names_in_", None)

    random_state = model._random_state()
    seed, transformer = fixed_seed(random_state), None
    if options.transformer is not None:
        transformer, feature_names = clone(options.transformer), None
        if random_state is not None:
            seed_unseeded(transformer, seed)
        features = transformer.fit_transform(features, np.where(labels == UNKNOWN, np.nan, labels))
        features = as_numbers(features) if own_solver else as_table(features)
    elif feature_names is None and isinstance(features, pd.DataFrame):
        features = features.to_numpy()
    if own_solver:
        check_sparse_structure(features)
        refuse_non_finite(features, feature_names)
    seeded = random_state is not None
    training = Training(
        features, labels, weight, label_names, feature_names, learner, seed, seeded, options.n_jobs
    )
    return training, transformer
