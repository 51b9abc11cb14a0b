"""Any scikit-learn multi-label classifier, fitted and asked as a chain is."""

import time
import warnings

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.base import BaseEstimator, clone
from sklearn.pipeline import Pipeline

from labelchain._evaluation.predictions import Answers, Probabilities, Variant
from labelchain._evaluation.shared_labels import codes_among, outputs_of
from labelchain._labels.layout import NO_CLASS, Layout
from labelchain._labels.values import default_names
from labelchain._model.labels import Class, Targets
from labelchain._model.predictor import Predictor, fitted_of
from labelchain._util.arrays import Table, take_rows
from labelchain._util.errors import InputError
from labelchain._util.messages import listed


def fitted_rival(
    name: str, model: BaseEstimator, X: Table, truth: np.ndarray, outputs: Targets
) -> BaseEstimator:
    """Fit a clone on the fully labelled rows. It learns each class by its code."""
    rows = np.flatnonzero(~np.isnan(truth).any(axis=1))
    if not len(rows):
        raise InputError(f"{name} can learn only from fully labelled rows, and a fold has none.")
    if len(rows) < len(truth):
        warnings.warn(f"{name} learns only from the rows whose labels are all known.", stacklevel=1)
    codes = outputs.layout.codes(truth[rows]).astype(np.int64)
    # A pipeline or a grid search may hold a chain, which finds labels by their names.
    has_names = outputs.names != default_names(len(outputs.names))
    Y = pd.DataFrame(codes, columns=outputs.names) if has_names else codes
    return clone(model).fit(take_rows(X, rows), Y)


def inner_label_names(model: BaseEstimator) -> list[str]:
    """Return the labels of the chain in a fitted pipeline or search, if there is one."""
    if isinstance(model, Predictor):
        return outputs_of(fitted_of(model)).names
    inner = model[-1] if isinstance(model, Pipeline) else getattr(model, "best_estimator_", None)
    return [] if inner is None else inner_label_names(inner)


def refuse_other_labels(name: str, own: list[str], wanted: list[str]) -> None:
    """Outputs are read by their places, so where both sides have names, those must agree."""
    if own != wanted and all(names != default_names(len(names)) for names in (own, wanted)):
        raise InputError(
            f"{name} predicts {listed(own)}, and Y has {listed(wanted)}. "
            "It must predict the columns of Y, in their order."
        )


def rival_answers(
    name: str, model: BaseEstimator, X: Table, truth: np.ndarray, outputs: Targets, by_code: bool
) -> dict[Variant, Answers]:
    """A set's probability is the product of its labels', which is all that a rival states."""
    layout, n_rows = outputs.layout, len(truth)
    classes = [list[Class](range(size)) for size in layout.sizes] if by_code else outputs.classes
    start = time.perf_counter()
    predicted = model.predict(X)
    seconds = time.perf_counter() - start
    # Columns such as `predicted_joy` name no label, and so may stand for any.
    if set(columns := list(map(str, getattr(predicted, "columns", ())))) & set(outputs.names):
        refuse_other_labels(name, columns, outputs.names)
    predicted = _matrix(predicted, (n_rows, len(layout)), f"{name}.predict")
    codes = Targets(outputs.names, classes).codes(predicted, f"{name}.predict")
    if ((codes < 0) & layout.is_label).any():
        raise InputError(f"{name}.predict must give 0 or 1 for each label, as a classifier does.")
    labels = layout.indicators(np.where(codes < 0, NO_CLASS, codes))
    nothing = np.full(n_rows, np.nan)
    log_proba, probabilities, scores = nothing, None, None
    if (marginals := _marginals(name, model, X, layout, classes)) is not None:
        log_proba = _log_product(marginals, labels, layout)
        probabilities = Probabilities(marginals, _log_product(marginals, truth, layout))
    elif hasattr(model, "decision_function") and layout.is_label.all():
        scores = _finite(model.decision_function(X), labels.shape, f"{name}.decision_function")
    answers = Answers(labels, log_proba, nothing, nothing, seconds, None, probabilities, scores)
    return {Variant(name, "own", "predict"): answers}


def _marginals(
    name: str, model: BaseEstimator, X: Table, layout: Layout, classes: list[list[Class]]
) -> np.ndarray | None:
    if not hasattr(model, "predict_proba"):
        return None
    proba, seen = model.predict_proba(X), getattr(model, "classes_", classes)
    source, n_rows = f"{name}.predict_proba", X.shape[0]
    if len(layout) == 1 and np.ndim(proba) == 2 and proba.shape[1] == np.size(seen):
        # To scikit-learn, a single column is an ordinary target.
        proba, seen = [proba], [np.ravel(seen)]
    if isinstance(proba, list | tuple):
        # A class that training lacked has a slot here, and no column in `proba`.
        by_slot = np.zeros((n_rows, layout.starts[-1]))
        for at, (part, own) in enumerate(zip(proba, seen, strict=True)):
            codes = codes_among(np.asarray(own).tolist(), classes[at])
            part = _finite(part, (n_rows, len(codes)), source)
            by_slot[:, layout.starts[at] + codes[codes >= 0]] = part[:, codes >= 0]
        marginals = by_slot[:, layout.column_slots]
    elif layout.is_label.all():
        marginals = _finite(proba, (n_rows, len(layout)), source)
    else:
        return None
    if marginals.min() < 0 or marginals.max() > 1 + 1e-6:
        raise InputError(f"{source} must give probabilities, from 0 to 1.")
    return np.minimum(marginals, 1)


def _log_product(marginals: np.ndarray, labels: np.ndarray, layout: Layout) -> np.ndarray:
    is_no = (labels == 0) & layout.is_label[layout.owners]
    with np.errstate(divide="ignore"):
        return np.log(np.select([labels == 1, is_no], [marginals, 1 - marginals], 1)).sum(axis=1)


def _matrix(values: Table, shape: tuple[int, ...], source: str) -> np.ndarray:
    matrix = sparse.csr_array(values).toarray() if sparse.issparse(values) else np.asarray(values)
    if (matrix := matrix[:, None] if matrix.ndim == 1 else matrix).shape != shape:
        raise InputError(f"{source} must give the shape {shape}, not {matrix.shape}.")
    return matrix


def _finite(values: Table, shape: tuple[int, ...], source: str) -> np.ndarray:
    if not np.isfinite(matrix := _matrix(values, shape, source).astype(np.float64)).all():
        raise InputError(f"{source} gave NaN or infinity.")
    return matrix
