"""Evaluating a model from Python."""

import os
from collections.abc import Iterable, Mapping, Sequence
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.model_selection import check_cv
from sklearn.utils.validation import check_is_fitted

from labelchain._base.atomic import check_writable, replacing
from labelchain._base.errors import InputError, check_count
from labelchain._base.label_values import UNKNOWN
from labelchain._estimators.interface import as_columns, in_columns, unfitted_in_columns
from labelchain._estimators.labels import align_labels, read_labels
from labelchain._estimators.multi_target import MultiTargetChain
from labelchain._estimators.predictor import JointPredictor
from labelchain._evaluation.out_of_fold import Comparison, cross_predict, predict_fitted
from labelchain._evaluation.predictions import Setting
from labelchain._evaluation.results import Evaluation
from labelchain._evaluation.splits import Split, make_splits
from labelchain._features.coercion import as_rows
from labelchain._report.wording import METRICS, heading
from labelchain._workflows.evaluation import learner_name
from labelchain._workflows.evaluation_file import predictions_frame


class Report:
    """How good a model is, from `evaluate`.

    Attributes
    ----------
    summary : DataFrame
        A row for each learner, loss and method, and a column for each metric.
    per_label : DataFrame
        Support, times predicted, precision, recall and F1, indexed by label. With several
        learners or losses, those come first in the index.
    differences : DataFrame
        Each later learner and loss less the first, with the ends of a paired 95% interval.
    predictions : DataFrame
        Each tested row's answer, as `labelchain evaluate --predictions` writes it.
    """

    def __init__(self, _evaluation: Evaluation) -> None:
        self._evaluation = _evaluation

    @property
    def summary(self) -> pd.DataFrame:
        numbers = [*METRICS, "nodes", "seconds_per_row", "optimal_share"]
        rows = [
            {key: result[key] for key in (*Setting._fields, *numbers)}
            | {f"accuracy({name})": value for name, value in result.get("accuracy", {}).items()}
            for result in self._evaluation.results.values()
        ]
        return pd.DataFrame(rows).astype(dict.fromkeys(numbers, float))

    @property
    def per_label(self) -> pd.DataFrame:
        featured, results = self._evaluation.predictions.featured, self._evaluation.results
        frames = [pd.DataFrame(results[s]["per_label"]).set_index("label") for s in featured]
        if len(frames) == 1:
            return frames[0]
        return pd.concat(frames, keys=[s[:2] for s in featured], names=["learner", "loss"])

    @property
    def differences(self) -> pd.DataFrame:
        rows = [
            [*setting[:2], metric, *interval.values()]
            for setting, result in self._evaluation.results.items()
            for metric, interval in result.get("differences", {}).items()
            if interval is not None
        ]
        return pd.DataFrame(
            rows, columns=["learner", "loss", "metric", "difference", "low", "high"]
        )

    @property
    def predictions(self) -> pd.DataFrame:
        found = self._evaluation.predictions
        frames = [predictions_frame(found, setting) for setting in found.featured]
        return pd.concat(frames, ignore_index=True)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one self-contained HTML page. It quotes a few rows of X."""
        from labelchain._report.page.document import page

        path = Path(path).expanduser()
        check_page_path(path)
        with replacing(path) as draft:
            draft.write_bytes(page(self._evaluation).encode())

    def __repr__(self) -> str:
        figures = self.summary.set_index(list(Setting._fields))[list(METRICS)].T
        return f"{heading(self._evaluation)}\n{figures.round(4)}"


def check_page_path(path: Path) -> None:
    """Refuse a path that a page cannot, or should not, be written to."""
    check_writable(path)
    if path.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"Cannot write {path}: end its name with .html.")


def evaluate(
    model: Any,
    X: Any,
    Y: Any,
    *,
    cv: Any = 10,
    groups: Any = None,
    losses: Sequence[str] | None = None,
    methods: Sequence[Any] | None = None,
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
    groups : array of shape (n,), optional
        Rows that share a value stay in one fold, and are resampled together for intervals.
    losses, methods : lists, optional
        Ways to decide, which share each fold's fit. By default, the model's own.
    calibrate : bool
        Cross-fit inside each fold, so that calibration error measures `confidence`.
    """
    models, X = _by_name(model), as_rows(X)
    is_prefit = isinstance(cv, str) and cv == "prefit"
    if is_prefit and calibrate:
        raise InputError('cv="prefit" fits nothing. Call calibrate on the model, with other rows.')
    models, Y = _in_columns(models, Y, is_prefit)
    truth, names = _aligned(models, Y, X.shape[0]) if is_prefit else read_labels(Y)
    if len(truth) != X.shape[0]:
        raise InputError(f"X has {X.shape[0]} rows, but Y has {len(truth)}.")
    if groups is not None and (groups := np.asarray(groups)).shape != (len(truth),):
        raise InputError(f"groups must have shape ({len(truth)},), not {groups.shape}.")
    Y = np.where(truth == UNKNOWN, np.float32("nan"), truth)
    comparison = Comparison(
        models, X, Y, names, _as_list(losses), _as_list(methods), groups, calibrate=calibrate
    )
    if is_prefit:
        predictions, protocol = predict_fitted(comparison), "a fitted model"
    else:
        splits = _splits(cv, X, Y, groups, random_state)
        predictions = cross_predict(comparison, splits, lambda title, done: None)
        protocol = f"{len(splits)}-fold cross-validation" if splits[1:] else "one split"
    n_features = X.shape[1] if X.ndim > 1 else 1
    return Report(Evaluation(predictions, X, len(Y), n_features, protocol))


def _by_name(model: Any) -> dict[str, Any]:
    is_several = isinstance(model, Mapping) and model
    for one in model.values() if is_several else [model]:
        if not isinstance(one, JointPredictor | MultiTargetChain):
            raise InputError(
                f"evaluate takes a chain or an ensemble, not {type(one).__name__}. "
                "Give the earlier steps of a pipeline to the chain, as its transformer."
            )
    return {str(k): one for k, one in model.items()} if is_several else {learner_name(model): model}


def _in_columns(models: dict[str, Any], Y: Any, is_prefit: bool) -> tuple[dict[str, Any], Any]:
    if len({isinstance(model, MultiTargetChain) for model in models.values()}) > 1:
        raise InputError("A MultiTargetChain can be compared only with others of its kind.")
    models = {
        name: in_columns(model) if is_prefit else unfitted_in_columns(model, Y)
        for name, model in models.items()
    }
    return models, as_columns(next(iter(models.values())), Y)


def _aligned(models: dict[str, Any], Y: Any, n_rows: int) -> tuple[np.ndarray, list[str]]:
    for model in models.values():
        check_is_fitted(model)
    names, *others = (model.label_names_ for model in models.values())
    if any(other != names for other in others):
        raise InputError("Fitted models must have the same labels, in the same order.")
    return align_labels(Y, names, n_rows), names


def _splits(cv: Any, X: Any, Y: np.ndarray, groups: Any, seed: int) -> list[Split]:
    if isinstance(cv, Integral):
        n_folds = check_count("cv", cv, 2, len(Y) if groups is None else len(pd.unique(groups)))
        return make_splits(Y, n_folds, seed, groups=groups)
    pairs = check_cv(cv).split(X, Y, **({} if groups is None else {"groups": groups}))
    rows = np.arange(len(Y))
    splits = [(rows[train], rows[test]) for train, test in pairs]
    if not splits or np.bincount(np.concatenate([test for _, test in splits])).max() > 1:
        raise InputError("cv must test some rows, and none of them twice.")
    return splits


def _as_list(values: Any) -> list[Any]:
    if values is None:
        return []
    return (
        list(values) if isinstance(values, Iterable) and not isinstance(values, str) else [values]
    )
