"""Evaluating a model from Python."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from numbers import Integral
from typing import TypeAlias, TypeVar

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.model_selection import BaseCrossValidator, check_cv
from sklearn.utils.metadata_routing import get_routing_for_object

from labelchain._evaluation.answering import cross_predict, predict_fitted
from labelchain._evaluation.comparison import Comparison, chains_among, copy_finder, learner_name
from labelchain._evaluation.report.report import Report
from labelchain._evaluation.results import Evaluation
from labelchain._evaluation.rivals import inner_label_names, refuse_other_labels
from labelchain._evaluation.shared_labels import Truth, outputs_of, stated_truth, united, with_nan
from labelchain._evaluation.splits import (
    Split,
    copies_note,
    count_copies,
    make_splits,
    splits_apart_from_copies,
    warn_of_crossing_copies,
)
from labelchain._labels.values import default_names
from labelchain._losses.costs import Costs
from labelchain._model.labels import Targets, column_names, read_labels
from labelchain._model.multi_target import MultiTargetChain
from labelchain._model.predictor import Predictor, fitted_of, planned
from labelchain._search.strategies import Strategy
from labelchain._util.arrays import Table, TableLike, as_pandas, as_rows, check_groups
from labelchain._util.errors import InputError, check_count
from labelchain._util.messages import listed, recording_warnings

Folds: TypeAlias = int | str | BaseCrossValidator | Iterable[Split]
Item = TypeVar("Item")


def evaluate(
    model: BaseEstimator | Mapping[str, BaseEstimator],
    X: TableLike,
    Y: TableLike,
    *,
    cv: Folds = 10,
    groups: ArrayLike | None = "copies",
    losses: Sequence[str | Costs] | None = None,
    methods: Sequence[Strategy | str] | None = None,
    calibrate: bool = False,
    random_state: int = 0,
    keep_seen: bool = False,
) -> Report:
    """Cross-validate a model, or with `cv="prefit"` measure a fitted one as it is.

    Parameters
    ----------
    model : a chain, an ensemble or any scikit-learn multi-label classifier; or a dict of them
        A dict compares each later one with the first, on the same rows. Folds fit clones, so the
        model itself is left as it is.
    X, Y : as for `fit`
        Fitted chains may differ in their features and labels. X and Y are then DataFrames with the
        columns of all, and a label that one lacks is never predicted by it.
    cv : int, scikit-learn splitter, iterable of (train, test) rows, or "prefit"
        A number of shuffled folds, seeded by `random_state`. A splitter keeps its own folds.
    groups : "copies", array of shape (n,), or None
        What stays in one fold, and is resampled together for intervals. Copies are rows with equal
        features, and texts that differ by a few words. An array adds the rows that share a value.
        None lets copies cross folds.
    losses, methods : lists, optional
        Ways to decide, which share each fold's fit. By default, the chain's own.
    calibrate : bool
        Cross-fit inside each fold, so that calibration error measures `confidence`.
    random_state : int
    keep_seen : bool
        With "prefit", also test on the rows that equal a chain's training rows.

    Returns
    -------
    Report
    """
    models, X = _by_name(model), as_rows(X)
    chains, is_prefit = chains_among(models), isinstance(cv, str) and cv == "prefit"
    if is_prefit and calibrate:
        raise InputError('cv="prefit" fits nothing. Call calibrate on the model, with other rows.')
    if keep_seen and not is_prefit:
        raise InputError('keep_seen is for cv="prefit". groups=None lets copies cross folds.')
    ways: tuple[list[str | Costs], list[Strategy | str]] = _as_list(losses), _as_list(methods)
    if not chains and (any(ways) or calibrate):
        raise InputError("losses, methods and calibrate are for labelchain's own models.")
    targets, truth, names = (_of_fitted if is_prefit else _of_training)(models, Y, X.shape[0])
    if len(truth) != X.shape[0]:
        raise InputError(f"X has {X.shape[0]} rows, but Y has {len(truth)}.")
    first = next(iter((chains or models).values()))
    finder = copy_finder(first, _own_columns(first, X) if is_prefit else X)
    own_groups = None
    if groups is not None and not (isinstance(groups, str) and groups == "copies"):
        own_groups = check_groups(groups, len(truth))
    comparison = Comparison(models, X, truth, names, targets, *ways, own_groups, calibrate)
    tested, remarks, warned = None, list[str](), list[str]()
    with recording_warnings(warned):
        if is_prefit:
            own_X = {name: _own_columns(one, X) for name, one in models.items()}
            comparison = replace(comparison, own_X=own_X)
            predictions, tested = predict_fitted(comparison, keep_seen, "keep_seen=True")
            protocol = "fitted models" if len(models) > 1 else "a fitted model"
        else:
            copies = np.arange(len(truth)) if groups is None else finder.beyond_chance
            splits = _splits(cv, X, truth, copies, own_groups, random_state)
            remedy = 'A number for cv, with groups="copies", keeps them in one fold.'
            if not warn_of_crossing_copies(finder.beyond_chance, splits, remedy):
                remarks = copies_note(copies)
            predictions = cross_predict(comparison, splits, lambda title, done: None)
            protocol = f"{len(splits)}-fold cross-validation" if splits[1:] else "one split"
    if groups is not None and own_groups is None and count_copies(finder.beyond_chance):
        predictions = replace(predictions, groups=finder.beyond_chance[predictions.rows])
    n_features = X.shape[1] if X.ndim > 1 else 1
    ids = X.index.to_numpy() if isinstance(X, pd.DataFrame | pd.Series) else None
    described = len(truth), n_features, protocol, ids, finder
    return Report(
        Evaluation(predictions, X, *described, tested=tested, remarks=remarks, warnings=warned)
    )


def _by_name(model: BaseEstimator | Mapping[str, BaseEstimator]) -> dict[str, BaseEstimator]:
    by_name = model if isinstance(model, Mapping) and model else {None: model}
    models = {}
    for name, one in by_name.items():
        if isinstance(one, type) or not (hasattr(one, "fit") and hasattr(one, "predict")):
            found = one if isinstance(one, type) else type(one).__name__
            raise InputError(
                "evaluate takes a chain, an ensemble, any multi-label classifier with fit and "
                f"predict, or a dict of these, not {found}."
            )
        own_name = learner_name(one) if isinstance(one, Predictor) else type(one).__name__
        models[own_name if name is None else str(name)] = one
    return models


def _of_training(models: Mapping[str, BaseEstimator], Y: TableLike, n_rows: int) -> Truth:
    """Folds share the classes of all the rows, so that their answers have the same columns."""
    chains = list(chains_among(models).values())
    if len({isinstance(chain, MultiTargetChain) for chain in chains}) > 1:
        raise InputError("A MultiTargetChain cannot share folds with a chain of labels.")
    plan, Y = planned(chains[0], Y) if chains else (None, Y)
    labels, names = read_labels(Y)
    return Truth(plan.targets if plan else None, with_nan(labels), names)


def _of_fitted(models: Mapping[str, BaseEstimator], Y: TableLike, n_rows: int) -> Truth:
    """Chains find their labels by name. A rival must have Y's columns, in their order."""
    Y, fitted = as_pandas(Y), list(map(fitted_of, chains_among(models).values()))
    wanted = column_names(Y, 0, "Y") or (outputs_of(fitted[0]).names if fitted else [])
    for name, model in models.items():
        if not isinstance(model, Predictor):
            refuse_other_labels(name, inner_label_names(model), wanted)
    if not fitted:
        return _of_training(models, Y, n_rows)
    first, *others = map(outputs_of, fitted)
    outputs, columns = united([first, *others]), list(map(str, getattr(Y, "columns", ())))
    if set(columns) == set(outputs.names) and len(columns) == len(outputs.names):
        if len(fitted) < len(models):
            classes = dict(zip(outputs.names, outputs.classes, strict=True))
            outputs = Targets(columns, [classes[name] for name in columns])
    elif any(other.names != first.names for other in others) and (
        outputs.names != default_names(len(outputs.names))
    ):
        raise InputError(
            "These models differ in their labels or in their order, so Y must be a DataFrame "
            f"with the columns {listed(outputs.names)}."
        )
    return stated_truth(outputs, Y, n_rows, any(one.targets for one in fitted))


def _own_columns(model: BaseEstimator, X: Table) -> Table:
    """Take the columns that the model was fitted on. If some are missing, it says so itself."""
    names = list(getattr(model, "feature_names_in_", ()))
    return X[names] if names and isinstance(X, pd.DataFrame) and {*names} <= {*X.columns} else X


def _splits(
    cv: Folds, X: Table, Y: np.ndarray, copies: np.ndarray, groups: np.ndarray | None, seed: int
) -> list[Split]:
    if isinstance(cv, Integral):
        n_folds, remedy = check_count("cv", cv, 2, len(Y)), "Lower cv."
        if count_copies(copies):
            remedy = "Copies of a row are one group. Lower cv, or part them with groups=None."
        return splits_apart_from_copies(
            lambda units: make_splits(Y, n_folds, seed, groups=units, remedy=remedy), copies, groups
        )[0]
    splitter = check_cv(cv)
    if groups is None and get_routing_for_object(splitter).consumes("split", ["groups"]):
        groups = copies
    pairs = splitter.split(X, Y, **({} if groups is None else {"groups": groups}))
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
