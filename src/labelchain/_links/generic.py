"""Links that are any scikit-learn probabilistic classifiers, one fitted copy a label."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn import config_context, get_config
from sklearn.base import BaseEstimator, clone
from sklearn.compose import ColumnTransformer
from sklearn.pipeline import Pipeline
from sklearn.utils.metadata_routing import get_routing_for_object
from sklearn.utils.parallel import Parallel, delayed

from labelchain._base.arrays import take_rows
from labelchain._base.errors import InputError
from labelchain._base.label_values import (
    NOT_CONSTANT,
    UNKNOWN,
    as_inputs,
    constant_logits,
    constant_values,
)
from labelchain._base.seeds import SEED_RANGE, seed_unseeded
from labelchain._base.state import are_names, stored_as
from labelchain._base.training_data import TrainingData
from labelchain._base.types import State, Table, TableLike
from labelchain._features.coercion import as_table, naming_bad_columns
from labelchain._links.protocol import Links, Scores
from labelchain._search.allowed import RowConditions
from labelchain._search.costs import Costs
from labelchain._search.sweep import SweptTrees

# A probability of 0 counts as the smallest normal float, so that impossible sets still rank.
SMALLEST = np.finfo(np.float64).tiny
# Classifiers prefer few, large calls.
CELLS_A_CALL = 2**23


class ClassifierLinks(Links):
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
        proba, step = np.zeros((len(rows), size)), max(1, CELLS_A_CALL // width)
        for start in range(0, len(rows), step):
            part = slice(start, start + step)
            inputs = _with_labels(take_rows(X, rows[part]), earlier(part), self.input_names)
            proba[part, codes] = link.predict_proba(inputs)
        total = proba.sum(axis=1, keepdims=True)
        if not ((proba >= 0).all() and (np.abs(total - 1) < 1e-3).all()):
            raise InputError(f"{type(link).__name__}.predict_proba gave no probabilities.")
        # Learners that work in float32 give rows whose sum is only nearly 1.
        return np.log(np.maximum(proba / total, SMALLEST))


@stored_as("generic_links")
@dataclass(frozen=True, eq=False)
class GenericLinks(ClassifierLinks):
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

    @property
    def n_labels(self) -> int:
        return len(self.estimators)

    @property
    def costs(self) -> Costs:
        # A node of a general classifier costs a thousand times a compiled one.
        return Costs(max(20_000, 10 * self.n_labels), 16, 10, copies_listing=True, threaded=False)

    @classmethod
    def from_state(cls, state: State) -> Links:
        links = cls(**state)
        fitted, names = [link for link in links.estimators if link is not None], links.input_names
        if not all(
            hasattr(link, "predict_proba") and set(link.classes_) <= {0, 1} for link in fitted
        ):
            raise InputError("A link is not a fitted classifier of 0 and 1.")
        if names is not None and not (are_names(names) and len(names) == links.n_labels):
            raise InputError("The links' input names are malformed.")
        return links

    def block_rows(self, X: Table, n_sets: int, n_chains: int) -> int:
        return max(1, CELLS_A_CALL // (8 * n_chains * n_sets * (self.n_labels + 8)))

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


def fit_generic(
    estimator: BaseEstimator, data: TrainingData, order: np.ndarray, chained: bool
) -> GenericLinks:
    """Fit a clone of `estimator` for each label, on the rows where that label is known."""
    Y, seen, row_weight = data.responses[:, order], data.Y[:, order], data.row_weights
    constants, earlier = constant_values(seen, row_weight), as_inputs(seen, row_weight)
    earlier = np.where(constants == NOT_CONSTANT, earlier, constants)
    varies = constant_values(Y, row_weight) == NOT_CONSTANT
    lessons = [
        (Y[:, level], earlier[:, : level * chained]) if varies[level] else None
        for level in range(len(order))
    ]
    fitted, input_names = fit_links(estimator, data, order, lessons)
    return GenericLinks(fitted, constants, constant_logits(Y, row_weight), input_names, chained)


def fit_links(
    estimator: BaseEstimator,
    data: TrainingData,
    order: np.ndarray,
    lessons: Sequence[tuple[np.ndarray, np.ndarray] | None],
) -> tuple[list[BaseEstimator | None], list[str] | None]:
    """Fit a clone for each lesson: a y, and the earlier labels that it sees beside X.

    Also returns the names of the label columns, if X is a DataFrame.
    """
    X, names = data.X, [data.label_names[column] for column in order]
    input_names = _unused_names(names, X) if isinstance(X, pd.DataFrame) else None

    def fit(lesson: tuple[np.ndarray, np.ndarray] | None, seed: int) -> BaseEstimator | None:
        if lesson is None:
            return None
        link, (y, earlier) = clone(estimator), lesson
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

    seeds = np.random.default_rng(data.seed).integers(SEED_RANGE, size=len(lessons)).tolist()
    with naming_bad_columns(X, data.feature_names):
        fitted = Parallel(data.n_jobs, prefer="threads")(map(delayed(fit), lessons, seeds))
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
