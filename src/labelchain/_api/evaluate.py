"""Evaluating a model from Python."""

from collections.abc import Iterable, Mapping, Sequence
from numbers import Integral
from typing import TypeAlias, TypeVar

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.model_selection import BaseCrossValidator, check_cv

from labelchain._base.arrays import check_groups
from labelchain._base.errors import InputError, check_count
from labelchain._base.label_values import UNKNOWN
from labelchain._base.types import Table, TableLike
from labelchain._decisions.losses.costs import Costs
from labelchain._estimators.labels import align_labels, read_labels
from labelchain._estimators.multi_target import MultiTargetChain
from labelchain._estimators.predictor import (
    Predictor,
    fitted_of,
    plan_of,
    planned,
)
from labelchain._estimators.targets import Targets
from labelchain._evaluation.out_of_fold import Comparison, cross_predict, predict_fitted
from labelchain._evaluation.results import Evaluation
from labelchain._evaluation.splits import Split, make_splits, warn_of_crossing_copies
from labelchain._features.coercion import as_rows
from labelchain._likeness.cells import SCORES
from labelchain._likeness.memory import units_of
from labelchain._report.report import Report
from labelchain._search.strategies import Strategy
from labelchain._workflows.evaluation import learner_name

Folds: TypeAlias = int | str | BaseCrossValidator | Iterable[Split]
Item = TypeVar("Item")


def evaluate(
    model: Predictor | Mapping[str, Predictor],
    X: TableLike,
    Y: TableLike,
    *,
    cv: Folds = 10,
    groups: ArrayLike | None = None,
    losses: Sequence[str | Costs] | None = None,
    methods: Sequence[Strategy | str] | None = None,
    calibrate: bool = False,
    random_state: int = 0,
) -> Report:
    """Cross-validate a model, or with `cv="prefit"` measure a fitted one as it is.

    Parameters
    ----------
    model : a chain or an ensemble, or a dict of them by name, to compare on the same folds
        Folds fit clones, so the model itself is left as it is.
    X, Y : as for `fit`
    cv : int, scikit-learn splitter, iterable of (train, test) rows, or "prefit"
        A number of shuffled folds, seeded by `random_state`.
    groups : array of shape (n,), or "copies", optional
        Rows that share a value stay in one fold, and are resampled together for intervals.
        "copies" groups rows with equal features, and texts that differ by a few words.
    losses, methods : lists, optional
        Ways to decide, which share each fold's fit. By default, the model's own.
    calibrate : bool
        Cross-fit inside each fold, so that calibration error measures `confidence`.
    random_state : int

    Returns
    -------
    Report
    """
    models, X = _by_name(model), as_rows(X)
    is_prefit = isinstance(cv, str) and cv == "prefit"
    if is_prefit and calibrate:
        raise InputError('cv="prefit" fits nothing. Call calibrate on the model, with other rows.')
    targets = _targets(models, Y, is_prefit)
    Y = Y if targets is None else targets.named_columns(Y)
    truth, names = _aligned(models, Y, X.shape[0]) if is_prefit else read_labels(Y)
    if len(truth) != X.shape[0]:
        raise InputError(f"X has {X.shape[0]} rows, but Y has {len(truth)}.")
    roles = SCORES if all(plan_of(one).reads_scores for one in models.values()) else None
    groups = units_of(X, None, roles) if isinstance(groups, str) and groups == "copies" else groups
    groups = None if groups is None else check_groups(groups, len(truth))
    Y = np.where(truth == UNKNOWN, np.float32("nan"), truth)
    comparison = Comparison(
        models,
        X,
        Y,
        names,
        targets,
        _as_list(losses),
        _as_list(methods),
        groups,
        calibrate=calibrate,
    )
    if is_prefit:
        predictions, protocol = predict_fitted(comparison), "a fitted model"
    else:
        splits = _splits(cv, X, Y, groups, random_state)
        warn_of_crossing_copies(X, splits, 'groups="copies" keeps them in one fold.', roles)
        predictions = cross_predict(comparison, splits, lambda title, done: None)
        protocol = f"{len(splits)}-fold cross-validation" if splits[1:] else "one split"
    n_features = X.shape[1] if X.ndim > 1 else 1
    return Report(Evaluation(predictions, X, len(Y), n_features, protocol))


def _by_name(model: Predictor | Mapping[str, Predictor]) -> dict[str, Predictor]:
    by_name = model if isinstance(model, Mapping) and model else {None: model}
    models = {}
    for name, one in by_name.items():
        if not isinstance(one, Predictor):
            raise InputError(
                f"evaluate takes a chain or an ensemble, not {type(one).__name__}. "
                "Give the earlier steps of a pipeline to the chain, as its transformer."
            )
        models[learner_name(one) if name is None else str(name)] = one
    return models


def _targets(models: dict[str, Predictor], Y: TableLike, is_prefit: bool) -> Targets | None:
    """Folds share the classes of all the rows, so that their answers have the same columns."""
    if len({isinstance(model, MultiTargetChain) for model in models.values()}) > 1:
        raise InputError("A MultiTargetChain can be compared only with others of its kind.")
    first = next(iter(models.values()))
    return fitted_of(first).targets if is_prefit else planned(first, Y)[0].targets


def _aligned(
    models: dict[str, Predictor], Y: TableLike, n_rows: int
) -> tuple[np.ndarray, list[str]]:
    names, *others = (fitted_of(model).label_names for model in models.values())
    if any(other != names for other in others):
        raise InputError("Fitted models must have the same labels, in the same order.")
    return align_labels(Y, names, n_rows), names


def _splits(
    cv: Folds, X: Table, Y: np.ndarray, groups: np.ndarray | None, seed: int
) -> list[Split]:
    if isinstance(cv, Integral):
        n_folds = check_count("cv", cv, 2, len(Y) if groups is None else len(pd.unique(groups)))
        return make_splits(Y, n_folds, seed, groups=groups)
    pairs = check_cv(cv).split(X, Y, **({} if groups is None else {"groups": groups}))
    rows = np.arange(len(Y))
    splits = [(rows[train], rows[test]) for train, test in pairs]
    if not splits or np.bincount(np.concatenate([test for _, test in splits])).max() > 1:
        raise InputError("cv must test some rows, and none of them twice.")
    return splits


def _as_list(values: Iterable[Item] | Item | None) -> list[Item]:
    if values is None:
        return []
    return (
        list(values) if isinstance(values, Iterable) and not isinstance(values, str) else [values]
    )
