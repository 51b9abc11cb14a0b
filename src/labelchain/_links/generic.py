"""Links that are any scikit-learn probabilistic classifiers, one fitted copy a label or target."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn import config_context, get_config
from sklearn.base import BaseEstimator, clone
from sklearn.compose import ColumnTransformer
from sklearn.linear_model import LogisticRegression, LogisticRegressionCV, SGDClassifier
from sklearn.model_selection import GridSearchCV, RandomizedSearchCV
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.metadata_routing import get_routing_for_object
from sklearn.utils.parallel import Parallel, delayed

from labelchain._labels.layout import Layout
from labelchain._labels.training_data import TrainingData
from labelchain._labels.values import (
    NOT_CONSTANT,
    UNKNOWN,
    as_inputs,
    constant_logits,
    constant_values,
)
from labelchain._links.logistic import LogisticLinks
from labelchain._links.protocol import ChainLearner, Links, Scores
from labelchain._links.scored import LinearLinks, ScoredClassLinks
from labelchain._search.classes import ClassTrees
from labelchain._search.constraints import RowConditions
from labelchain._search.strategies import SearchCosts
from labelchain._search.sweep import SweptTrees
from labelchain._solvers.linear import LinearScorer
from labelchain._util.arrays import Table, TableLike, as_table, naming_bad_columns, take_rows
from labelchain._util.errors import InputError
from labelchain._util.limits import MAX_LABELS
from labelchain._util.seeds import SEED_RANGE, seed_unseeded
from labelchain._util.stored import are_names, damaged, stored_as

# A probability of 0 counts as the smallest normal float, so that impossible sets still rank.
_SMALLEST = np.finfo(np.float64).tiny
# Classifiers prefer few, large calls.
_CELLS_A_CALL = 2**23
# The logit of a class that a link never saw.
_NEVER = -700.0


class _ClassifierLinks(Links):
    """What links of labels and of classes share: each link is a classifier to ask."""

    input_names: list[str] | None

    def prepare(self, X: TableLike, names: np.ndarray | None) -> Table:
        """An array gets the column names of training, which the classifiers expect."""
        table = as_table(X)
        if names is not None and isinstance(table, np.ndarray) and table.shape[1] == len(names):
            return pd.DataFrame(table, columns=names)
        return table

    def _ask(
        self,
        link: BaseEstimator,
        X: Table,
        rows: np.ndarray,
        earlier: Callable[[slice], np.ndarray],
        codes: np.ndarray,
        size: int,
    ) -> np.ndarray:
        """Return log-probabilities (len(rows), size), of which `link` gives those of `codes`.

        `earlier` makes the label columns for a stretch of `rows`, so that few are held at once.
        """
        width = X.size // X.shape[0] + self.n_labels
        proba, step = np.zeros((len(rows), size)), max(1, _CELLS_A_CALL // width)
        for start in range(0, len(rows), step):
            part = slice(start, start + step)
            inputs = _with_labels(take_rows(X, rows[part]), earlier(part), self.input_names)
            proba[part, codes] = link.predict_proba(inputs)
        total = proba.sum(axis=1, keepdims=True)
        if not ((proba >= 0).all() and (np.abs(total - 1) < 1e-3).all()):
            raise InputError(f"{type(link).__name__}.predict_proba gave no probabilities.")
        # Learners that work in float32 give rows whose sum is only nearly 1.
        return np.log(np.maximum(proba / total, _SMALLEST))


@stored_as("generic_links")
@dataclass(frozen=True, eq=False)
class GenericLinks(_ClassifierLinks):
    """Fitted classifiers in chain order.

    A label that was constant in training has no classifier but a fixed `logits` entry, and later
    links always see its value from `constants`. `input_names` name the label columns that are
    added to a DataFrame; None means that the links take arrays. Without `chained`, none are added.
    """

    estimators: list[Any]
    constants: np.ndarray
    logits: np.ndarray
    input_names: list[str] | None
    chained: bool = True

    def __post_init__(self) -> None:
        shape = (len(self.estimators),)
        if not self.constants.shape == self.logits.shape == shape:
            raise InputError("The links do not form a chain.")
        fitted = [link for link in self.estimators if link is not None]
        if not all(
            hasattr(link, "predict_proba") and set(link.classes_) <= {0, 1} for link in fitted
        ):
            raise InputError("A link is not a fitted classifier of 0 and 1.")
        names = self.input_names
        if names is not None and not (are_names(names) and len(names) == self.n_labels):
            raise damaged("input_names")

    @property
    def n_labels(self) -> int:
        return len(self.estimators)

    @property
    def costs(self) -> SearchCosts:
        # A node of a general classifier costs a thousand times a compiled one.
        return SearchCosts(
            max(20_000, 10 * self.n_labels), 16, 10, copies_listing=True, threaded=False
        )

    def block_rows(self, X: Table, n_sets: int, n_chains: int) -> int:
        return max(1, _CELLS_A_CALL // (8 * n_chains * n_sets * (self.n_labels + 8)))

    def trees(self, X: Table, rows: slice, conditions: RowConditions, shared: Scores) -> SweptTrees:
        return SweptTrees(self.log_proba, take_rows(X, rows), conditions)

    def log_proba(self, X: Table, level: int, rows: np.ndarray, prefixes: np.ndarray) -> np.ndarray:
        """Return log P(label = 0) and log P(label = 1) after each prefix, shape (len(rows), 2)."""
        estimator = self.estimators[level]
        if estimator is None:
            constant = -np.logaddexp(0, self.logits[level] * np.array([1, -1]))
            return np.broadcast_to(constant, (len(rows), 2))
        n_earlier = level if self.chained else 0
        constants = self.constants[:n_earlier]

        def earlier(part: slice) -> np.ndarray:
            return np.where(constants == NOT_CONSTANT, prefixes[part, :n_earlier], constants)

        return self._ask(estimator, X, rows, earlier, np.asarray(estimator.classes_, int), 2)


@stored_as("generic_class_links")
@dataclass(frozen=True, eq=False)
class GenericClassLinks(_ClassifierLinks):
    """Fitted classifiers in chain order; None for a target that had one class.

    `known` has the code of each class that a link gives a probability for. Later links see the
    earlier targets' columns or, in scikit-learn's own chain, each one's class as one of the
    numbers in `values`, by slot.
    """

    layout: Layout
    estimators: list[Any]
    known: list[np.ndarray]
    input_names: list[str] | None
    chained: bool = True
    values: np.ndarray | None = None
    costs = SearchCosts(20_000, MAX_LABELS, 0, copies_listing=True, threaded=False)

    def __post_init__(self) -> None:
        for link, codes, size in zip(self.estimators, self.known, self.layout.sizes, strict=True):
            if not (link is None or hasattr(link, "predict_proba")) or codes.dtype != np.int64:
                raise damaged("estimators")
            if not 0 <= codes.min() <= codes.max() < size:
                raise damaged("known")
        if not (self.input_names is None or are_names(self.input_names)):
            raise damaged("input_names")
        if self.values is not None and self.values.shape != (self.layout.starts[-1],):
            raise damaged("values")

    @property
    def n_labels(self) -> int:
        return len(self.layout.owners)

    def block_rows(self, X: Table, n_sets: int, n_chains: int) -> int:
        return max(1, _CELLS_A_CALL // (2 * n_chains * n_sets * (self.n_labels + 8)))

    def trees(self, X: Table, rows: slice, conditions: RowConditions, shared: Scores) -> ClassTrees:
        return ClassTrees(self.layout, self.log_proba, take_rows(X, rows), conditions)

    def log_proba(self, X: Table, level: int, rows: np.ndarray, codes: np.ndarray) -> np.ndarray:
        """Return the log-probability of each class after each prefix, (len(rows), classes)."""
        link, known, size = self.estimators[level], self.known[level], self.layout.sizes[level]
        if link is None:
            steps = np.where(np.arange(size) == known[0], 0, np.log(_SMALLEST))
            return np.broadcast_to(steps, (len(rows), size))
        n_earlier = level if self.chained else 0
        return self._ask(link, X, rows, lambda at: self._earlier(codes[at], n_earlier), known, size)

    def _earlier(self, codes: np.ndarray, level: int) -> np.ndarray:
        if self.values is None:
            return self.layout.indicators(codes)[:, : self.layout.column_starts[level]]
        return self.values[self.layout.starts[:level] + codes[:, :level]]

    def simplified(self, n_features: int) -> Links:
        """Return the same links in compiled form if all are softmax regressions."""
        layout, n_slots = self.layout, self.layout.starts[-1]
        if not (forms := _linear_forms(self.estimators)):
            return self
        if self.values is None:
            seen_as = np.eye(n_slots)[:, layout.column_slots]
        else:
            seen_as = np.eye(len(layout)).repeat(layout.sizes, axis=0) * self.values[:, None]
        weights, intercept = np.zeros((n_features, n_slots)), np.full(n_slots, _NEVER)
        coupling = np.zeros((n_slots, n_slots))
        for level, codes in enumerate(self.known):
            intercept[layout.starts[level] + codes] = 0
            if (form := forms.get(level)) is not None:
                # Of two classes, only the second has weights.
                slopes, slots = form[0].T, layout.starts[level] + codes[-len(form[1]) :]
                weights[:, slots], intercept[slots] = slopes[:n_features], form[1]
                coupling[:, slots] = seen_as[:, : len(slopes) - n_features] @ slopes[n_features:]
        return ScoredClassLinks(layout, LinearScorer(weights, intercept), coupling)


# Fitting a clone of the user's classifier for each link.


class _LinkData(NamedTuple):
    """What one link learns to predict, and the earlier labels that it sees beside X."""

    y: np.ndarray
    earlier: np.ndarray


class ClassifierLearner(ChainLearner):
    """Fits a clone of `estimator` for each label or target, on the rows where that is known."""

    def learn_one(self, data: TrainingData, order: np.ndarray, chained: bool) -> Links:
        n_features = data.X.shape[1]
        if data.layout is None:
            return simplify(self._for_labels(data, order, chained), n_features)
        return self._for_classes(data, data.layout, order, chained).simplified(n_features)

    def _for_labels(self, data: TrainingData, order: np.ndarray, chained: bool) -> GenericLinks:
        Y, seen, weight = data.responses[:, order], data.Y[:, order], data.row_weights
        constants = constant_values(seen, weight)
        earlier = np.where(constants == NOT_CONSTANT, as_inputs(seen, weight), constants)
        varies = constant_values(Y, weight) == NOT_CONSTANT
        by_link = [
            _LinkData(Y[:, level], earlier[:, : level if chained else 0]) if varies[level] else None
            for level in range(len(order))
        ]
        fitted, names = _fit_clones(self.estimator, data, order, by_link)
        return GenericLinks(fitted, constants, constant_logits(Y, weight), names, chained)

    def _for_classes(
        self, data: TrainingData, layout: Layout, order: np.ndarray, chained: bool
    ) -> GenericClassLinks:
        layout, Y = layout.reordered(order), data.Y[:, order]
        inputs = as_inputs(Y, data.row_weights)
        known, by_link = [], []
        for codes, start in zip(layout.codes(Y).T, layout.column_starts[:-1], strict=True):
            own = np.unique(codes[codes >= 0]).astype(np.int64)
            # Some libraries take only classes that count from 0 without a gap.
            y = np.where(codes < 0, UNKNOWN, np.searchsorted(own, codes))
            earlier = inputs[:, : start if chained else 0]
            by_link.append(_LinkData(y, earlier) if len(own) > 1 else None)
            known.append(own if len(own) else np.zeros(1, np.int64))
        fitted, names = _fit_clones(self.estimator, data, order, by_link)
        return GenericClassLinks(layout, fitted, known, names, chained)


def _fit_clones(
    estimator: BaseEstimator,
    data: TrainingData,
    order: np.ndarray,
    by_link: Sequence[_LinkData | None],
) -> tuple[list[BaseEstimator | None], list[str] | None]:
    """Return a clone for each link that has data and, if X is a DataFrame, the labels' names."""
    X, names = data.X, [data.label_names[column] for column in order]
    input_names = _unused_names(names, X) if isinstance(X, pd.DataFrame) else None

    def fit(own: _LinkData | None, seed: int) -> BaseEstimator | None:
        if own is None:
            return None
        y, earlier = own
        link = clone(estimator)
        if data.seeded:
            seed_unseeded(link, seed)
        if n_earlier := earlier.shape[1]:
            _pass_labels_through(link, list(range(X.shape[1], X.shape[1] + n_earlier)))
        known = np.flatnonzero(y != UNKNOWN)
        features = X if len(known) == len(y) else take_rows(X, known)
        inputs = _with_labels(features, earlier[known], input_names)
        weight = None if data.weight is None else data.weight[known]
        _fit(link, inputs, y[known].astype(int), weight)
        return link

    seeds = np.random.default_rng(data.seed).integers(SEED_RANGE, size=len(by_link)).tolist()
    with naming_bad_columns(X, data.feature_names):
        fitted = Parallel(data.n_jobs, prefer="threads")(map(delayed(fit), by_link, seeds))
    return fitted, input_names


def _with_labels(X: Table, labels: np.ndarray, names: list[str] | None) -> Table:
    if names is None and isinstance(X, pd.DataFrame):
        X = X.to_numpy()
    if not labels.shape[1]:
        return X
    if names is not None and isinstance(X, pd.DataFrame):
        # scikit-learn refuses a mixture of string and other column names.
        named = all(isinstance(column, str) for column in X.columns)
        columns = names if named else _unused_numbers(X.columns, len(names))
        added = pd.DataFrame(labels, X.index, columns[: labels.shape[1]], dtype=float)
        return pd.concat([X, added], axis=1)
    if sparse.issparse(X):
        # CatBoost, for one, takes a sparse matrix but not a sparse array.
        kind = sparse.csr_matrix if sparse.isspmatrix(X) else sparse.csr_array
        return sparse.hstack(
            [X, kind(labels.astype(np.result_type(X.dtype, labels.dtype)))], format="csr"
        )
    return np.hstack([X, labels])


def _unused_names(names: list[str], X: pd.DataFrame) -> list[str]:
    # LightGBM, for one, refuses punctuation in a column's name.
    if not all(name.isidentifier() for name in names):
        names = [f"label_{level}" for level in range(len(names))]
    taken = set(X.columns)
    while taken.intersection(names):
        names = [f"label_{name}" for name in names]
    return names


def _unused_numbers(taken: pd.Index, count: int) -> list[int]:
    free = (number for number in itertools.count(len(taken)) if number not in taken)
    return list(itertools.islice(free, count))


def _fit(link: BaseEstimator, X: Table, y: np.ndarray, weight: np.ndarray | None) -> None:
    """Weights go where metadata routing sends them or, if nothing asks, to the last step."""
    if weight is None:
        link.fit(X, y)
    elif get_config()["enable_metadata_routing"] and get_routing_for_object(link).consumes(
        "fit", ["sample_weight"]
    ):
        link.fit(X, y, sample_weight=weight)
    else:
        with config_context(enable_metadata_routing=False):
            link.fit(X, y, **{_weight_argument(link): weight})


def _weight_argument(link: BaseEstimator) -> str:
    if isinstance(link, Pipeline):
        name, last = link.steps[-1]
        return f"{name}__{_weight_argument(last)}"
    return "sample_weight"


def _from_the_start(columns: Any, n_features: int) -> Any:
    """List the columns of X by position, since -1 or an open slice would now reach the labels."""
    bounds = [columns.start, columns.stop] if isinstance(columns, slice) else columns
    if (
        callable(columns)
        or not np.size(bounds)
        or any(isinstance(bound, str) for bound in np.ravel(bounds))
    ):
        return columns
    return np.arange(n_features)[columns].tolist()


def _pass_labels_through(step: BaseEstimator, positions: list[int] | None) -> None:
    """Stop a ColumnTransformer from dropping the earlier labels, which it cannot know about.

    `positions` is None once an earlier step may have moved the columns.
    """
    if isinstance(step, ColumnTransformer):
        if positions is not None:
            step.transformers = [
                (*entry[:2], _from_the_start(entry[2], positions[0])) for entry in step.transformers
            ]
        if step.remainder != "drop":
            return
        if positions is None:
            raise InputError(
                "A ColumnTransformer inside the estimator would drop the earlier labels. Make it "
                "the first step, set remainder='passthrough', or give it to the chain as "
                "transformer=."
            )
        step.transformers = [*step.transformers, ("earlier_labels", "passthrough", positions)]
    elif hasattr(step, "steps"):
        for place, (_, inner) in enumerate(step.steps):
            _pass_labels_through(inner, None if place else positions)
    elif hasattr(step, "get_params"):
        parameters = step.get_params(deep=False)
        members = parameters.get("estimators") or parameters.get("transformer_list") or []
        for inner in [parameters.get("estimator"), *(member[1] for member in members)]:
            _pass_labels_through(inner, positions)


# Recognising fitted scikit-learn links that are linear, so that the kernels can search them.

# A link's slopes and intercepts: one row for two classes, and else one a class.
_Form = tuple[np.ndarray, np.ndarray]


def simplify(links: GenericLinks, n_features: int) -> Links:
    """Return the same links as LinearLinks if all are logistic, and as they are otherwise."""
    if not (forms := _linear_forms(links.estimators)):
        return links
    weights, intercept = np.zeros((n_features, links.n_labels)), links.logits.copy()
    coupling = np.zeros((links.n_labels, links.n_labels))
    for level, form in forms.items():
        (slopes,), (intercept[level],) = form
        weights[:, level] = slopes[:n_features]
        coupling[: len(slopes) - n_features, level] = slopes[n_features:]
    intercept += (links.constants == 1) @ coupling
    coupling[links.constants != NOT_CONSTANT] = 0
    return LinearLinks(LinearScorer(weights, intercept), coupling)


def _linear_forms(links: list[BaseEstimator | None]) -> dict[int, _Form]:
    """Return each fitted link's form by its level, or nothing unless all are linear."""
    forms = {level: _linear_form(link) for level, link in enumerate(links) if link is not None}
    linear = {level: form for level, form in forms.items() if form is not None}
    return linear if len(linear) == len(forms) else {}


def _linear_form(link: BaseEstimator) -> _Form | None:
    """Types match exactly: a subclass may not be linear."""
    kind = type(link)
    if kind in (GridSearchCV, RandomizedSearchCV):
        return _linear_form(link.best_estimator_)
    if kind is Pipeline:
        return _scaled_form([step for _, step in link.steps])
    is_logistic = kind in (LogisticRegression, LogisticRegressionCV, LogisticLinks)
    if not (is_logistic or (kind is SGDClassifier and link.loss == "log_loss")):
        return None
    # Before scikit-learn 1.8, a binary "multinomial" model applied softmax to (-logit, logit),
    # and one of more classes could be a set of binary ones, as SGDClassifier always is.
    style = getattr(link, "multi_class", None)
    is_softmax = is_logistic and style != "ovr" and getattr(link, "solver", "") != "liblinear"
    is_linear = style != "multinomial" if len(link.classes_) == 2 else is_softmax
    if not is_linear:
        return None
    slopes = link.coef_.toarray() if sparse.issparse(link.coef_) else link.coef_
    return slopes.astype(np.float64), np.zeros(len(slopes)) + link.intercept_


def _scaled_form(steps: list[BaseEstimator]) -> _Form | None:
    form = _linear_form(steps[-1])
    if form is None or any(type(step) is not StandardScaler for step in steps[:-1]):
        return None
    slopes, intercept = form
    for scaler in reversed(steps[:-1]):
        if scaler.with_std:
            slopes = slopes / scaler.scale_
        if scaler.with_mean:
            intercept = intercept - slopes @ scaler.mean_
    return slopes, intercept
