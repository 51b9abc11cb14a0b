"""Evaluating a model from Python."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from numbers import Integral
from typing import TypeVar

import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, clone
from sklearn.model_selection import BaseCrossValidator
from sklearn.pipeline import Pipeline

from labelchain._evaluation.comparison import Comparison, chains_among, learner_name
from labelchain._evaluation.driver import as_fitted, on_folds, on_periods
from labelchain._evaluation.report.report import Report
from labelchain._evaluation.rivals import inner_label_names, refuse_other_labels
from labelchain._evaluation.shared_labels import Truth, outputs_of, stated_truth, united, with_nan
from labelchain._evaluation.splits import Split
from labelchain._files.columns.times import checked_times
from labelchain._labels.values import default_names
from labelchain._losses.costs import Costs
from labelchain._model.adapters import chain_of, unpiped
from labelchain._model.chain import ChainEnsemble, ProbabilisticClassifierChain
from labelchain._model.labels import Targets, column_names, read_labels
from labelchain._model.multi_target import MultiTargetChain
from labelchain._model.predictor import Predictor, fitted_of, planned
from labelchain._search.strategies import Strategy
from labelchain._util.arrays import Table, TableLike, as_pandas, as_rows, check_groups
from labelchain._util.errors import InputError, check_count
from labelchain._util.messages import listed, recording_warnings

Item = TypeVar("Item")


def evaluate(
    model: BaseEstimator | Mapping[str, BaseEstimator],
    X: TableLike,
    Y: TableLike,
    *,
    cv: int | str | BaseCrossValidator | Iterable[Split] = 10,
    groups: ArrayLike | None = "copies",
    losses: Sequence[str | Costs] | None = None,
    methods: Sequence[Strategy | str] | None = None,
    calibrate: bool = False,
    random_state: int = 0,
    keep_seen: bool = False,
    times: ArrayLike | None = None,
) -> Report:
    """Cross-validate a model, or with `cv="prefit"` measure a fitted one as it is.

    Parameters
    ----------
    model : a chain, an ensemble or any scikit-learn multi-label classifier; or a dict of them
        A dict compares each later one with the first, on the same rows. Folds fit clones, so the
        model itself is left as it is. A Pipeline that ends in a chain counts as a chain.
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
    times : array of shape (n,), optional
        Dates, or numbers that order the rows. A number for `cv` then cuts the later half of the
        rows into that many periods, and tests each on a model of all earlier rows.

    Returns
    -------
    Report
    """
    models, X = _by_name(model), as_rows(X)
    losses, methods = _as_list(losses), _as_list(methods)
    is_prefit = isinstance(cv, str) and cv == "prefit"
    piped = {name: one for name, one in models.items() if chain_of(one) not in (None, one)}
    own_X = {name: _own_columns(one, X) for name, one in models.items() if is_prefit}
    models |= {
        name: one[-1] if is_prefit else _with_steps_inside(one) for name, one in piped.items()
    }
    if is_prefit and calibrate:
        raise InputError('cv="prefit" fits nothing. Call calibrate on the model, with other rows.')
    if keep_seen and not is_prefit:
        raise InputError('keep_seen is for cv="prefit". groups=None lets copies cross folds.')
    if not chains_among(models) and (losses or methods or calibrate):
        raise InputError("losses, methods and calibrate are for labelchain's own models.")
    n_rows = X.shape[0]
    truth = _truth_for_fitted(models, Y, n_rows) if is_prefit else _truth_for_folds(models, Y)
    if len(truth.Y) != n_rows:
        raise InputError(f"X has {n_rows} rows, but Y has {len(truth.Y)}.")
    if isinstance(cv, Integral):
        check_count("cv", cv, 2, n_rows)
    group_copies = groups is not None
    is_only_copies = isinstance(groups, str) and groups == "copies"
    groups = None if groups is None or is_only_copies else check_groups(groups, n_rows)
    times = None if times is None else checked_times(times, n_rows)
    comparison = Comparison(
        models, X, *truth, losses, methods, groups, calibrate, own_X=own_X, times=times
    )
    warned: list[str] = []
    with recording_warnings(warned):
        if is_prefit:
            title = "fitted models" if len(models) > 1 else "a fitted model"
            evaluation = as_fitted(comparison, title, keep_seen, group_copies=group_copies)
        elif times is not None and isinstance(cv, Integral):
            evaluation = on_periods(comparison, int(cv))
        else:
            evaluation = on_folds(comparison, cv, random_state, group_copies=group_copies)
    ids = X.index.to_numpy() if isinstance(X, pd.DataFrame | pd.Series) else None
    return Report(replace(evaluation, ids=ids, warnings=warned))


def _own_columns(model: BaseEstimator, X: Table) -> Table:
    """Return X as a fitted model, or a pipeline's chain, takes it.

    If columns are missing, X stays as it is, and the model says which.
    """
    if chain_of(model) not in (None, model):
        return as_rows(unpiped(model, "evaluate")[1](X))
    names = list(getattr(model, "feature_names_in_", ()))
    return X[names] if names and isinstance(X, pd.DataFrame) and {*names} <= {*X.columns} else X


def _with_steps_inside(pipeline: Pipeline) -> Predictor:
    """As the chain's transformer, the steps never see the labels of the rows that it holds out."""
    chain = clone(pipeline[-1])
    name = "chain__transformer" if isinstance(chain, ChainEnsemble) else "transformer"
    if isinstance(chain, ChainEnsemble) and chain.chain is None:
        chain.set_params(chain=ProbabilisticClassifierChain())
    own = chain.get_params()[name]
    steps = pipeline.steps[:-1] + ([] if own is None else [("the chain's own", own)])
    return chain.set_params(**{name: Pipeline(steps)}) if steps else chain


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


def _truth_for_folds(models: Mapping[str, BaseEstimator], Y: TableLike) -> Truth:
    """Folds share the classes of all the rows, so that their answers have the same columns."""
    chains = list(chains_among(models).values())
    if len({isinstance(chain, MultiTargetChain) for chain in chains}) > 1:
        raise InputError("A MultiTargetChain cannot share folds with a chain of labels.")
    plan, Y = planned(chains[0], Y) if chains else (None, Y)
    labels, names = read_labels(Y)
    return Truth(with_nan(labels), names, plan.targets if plan else None)


def _truth_for_fitted(models: Mapping[str, BaseEstimator], Y: TableLike, n_rows: int) -> Truth:
    """Chains find their labels by name. A rival must have Y's columns, in their order."""
    Y = as_pandas(Y)
    fitted = [fitted_of(chain) for chain in chains_among(models).values()]
    wanted = column_names(Y, 0, "Y") or (outputs_of(fitted[0]).names if fitted else [])
    for name, model in models.items():
        if not isinstance(model, Predictor):
            refuse_other_labels(name, inner_label_names(model), wanted)
    if not fitted:
        return _truth_for_folds(models, Y)
    first, *others = map(outputs_of, fitted)
    outputs = united([first, *others])
    columns = list(map(str, getattr(Y, "columns", ())))
    if sorted(columns) == sorted(outputs.names):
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


def _as_list(values: Iterable[Item] | Item | None) -> list[Item]:
    if values is None:
        return []
    return (
        list(values) if isinstance(values, Iterable) and not isinstance(values, str) else [values]
    )
