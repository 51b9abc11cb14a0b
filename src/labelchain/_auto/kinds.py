"""The scorers that `auto` knows, and the views of X that they read."""

from collections.abc import Callable, Sequence
from functools import partial
from os import PathLike
from typing import NamedTuple

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator

from labelchain._auto.scorers.classifiers import train_classifiers
from labelchain._auto.scorers.logistic import (
    kernel_cost,
    logistic_cost,
    train_either,
    train_kernel,
    train_logistic,
    train_relevance,
)
from labelchain._auto.scorers.names import Descriptions, train_names
from labelchain._auto.scorers.trees import (
    boosting_cost,
    forest_cost,
    train_boosting,
    train_finely,
    train_forest,
)
from labelchain._auto.scorers.tuned import train_tuned
from labelchain._auto.task import FoldTask, Trained
from labelchain._features.embedding import Embedding
from labelchain._features.text import CharacterGrams
from labelchain._features.views import TextView, View, fit_main_view, joined_texts, text_columns
from labelchain._util.arrays import Matrix, Table
from labelchain._util.errors import InputError
from labelchain._util.progress import OutOfTime

# The scorers that `auto` knows: what each reads, where it suits, and what it costs.

Trainer = Callable[[Matrix, FoldTask], Trained | None]
TUNED = "tuned"


class ScorerKind(NamedTuple):
    """How to train a scorer, the view that it reads, and whether it suits the columns' matrix.

    `train` returns None if the data gives it nothing to learn.
    """

    train: Trainer
    view: str = "columns"
    suits: Callable[[Matrix], bool] = lambda matrix: True
    # Roughly the seconds that one core takes for five folds of so many labels. It is a formula and
    # no measurement, so that what is chosen by it repeats.
    cost: Callable[[Matrix, int], float] = lambda matrix, n_labels: 0.0
    # It leaves out the labels that have fewer rows than this.
    fewest_rows: int = 0
    # Whether, where it is dear, it must first show its worth on one fold.
    on_trial: bool = False
    # A dearer way to train it, for data where it leads the blend.
    closer: Trainer | None = None
    # Whether it needs the task's `meanings`.
    reads_names: bool = False


def _is_dense(X: Matrix) -> bool:
    return not sparse.issparse(X)


# In the order of training: those that give most for their time come first.
SCORERS = {
    "logistic": ScorerKind(train_logistic, cost=logistic_cost),
    "relevance": ScorerKind(train_relevance, suits=sparse.issparse, cost=logistic_cost),
    "embedding": ScorerKind(train_logistic, "embedding", cost=logistic_cost),
    "names": ScorerKind(train_names, "embedding", reads_names=True),
    "characters": ScorerKind(train_either, "characters", cost=logistic_cost),
    "forest": ScorerKind(train_forest, cost=forest_cost, on_trial=True),
    "boosting": ScorerKind(
        train_boosting, cost=boosting_cost, fewest_rows=10, on_trial=True, closer=train_finely
    ),
    # On words it adds nothing to the linear scorers and the trees.
    "rbf": ScorerKind(train_kernel, suits=_is_dense, cost=kernel_cost),
    "embedding-rbf": ScorerKind(train_kernel, "embedding", cost=kernel_cost),
    TUNED: ScorerKind(train_tuned, "text"),
}


class StackOptions(NamedTuple):
    """The parameters of `AutoLinks`. Without `scorers`, all that suit the data are tried."""

    scorers: Sequence[str | BaseEstimator] | None = None
    embedding: str | PathLike[str] | None = None
    fine_tune: bool = False
    descriptions: Descriptions | None = None
    time_limit: float | None = None

    @property
    def tunes(self) -> bool:
        return self.fine_tune or TUNED in (self.scorers or ())

    def kinds(self) -> list[tuple[str, ScorerKind]]:
        """Return the scorers by name. Within a time limit, a linear one comes first."""
        listed = [one for one in self.scorers or SCORERS if one != TUNED] + [TUNED] * self.tunes
        if self.time_limit is not None:
            listed = ["logistic", *(one for one in listed if one != "logistic")]
        return list(map(_named_kind, listed))

    def check(self) -> None:
        _check_scorers(self.scorers)
        if not isinstance(self.fine_tune, bool | np.bool_):
            raise InputError(f"fine_tune must be True or False, not {self.fine_tune!r}.")
        limit = self.time_limit
        is_number = isinstance(limit, int | float | np.number) and not isinstance(limit, bool)
        if limit is not None and not (is_number and limit > 0):
            raise InputError(f"The time limit must be a number of seconds above 0, not {limit!r}.")
        if self.tunes and self.embedding is None:
            raise InputError("Fine-tuning needs an embedding model to tune.")
        kinds = [kind for _, kind in self.kinds()]
        is_read = self.tunes or any(kind.view == "embedding" for kind in kinds)
        if self.embedding is not None and not is_read:
            raise InputError("An embedding model needs 'embedding' among the scorers.")
        reads_names = self.embedding is not None and any(kind.reads_names for kind in kinds)
        if self.descriptions is not None and not reads_names:
            raise InputError("Descriptions need an embedding model, and 'names' among the scorers.")


def _check_scorers(scorers: object) -> None:
    if scorers is None:
        return
    if not isinstance(scorers, list | tuple) or not scorers:
        raise InputError(f"scorers must be a list of names or classifiers, not {scorers!r}.")
    for scorer in scorers:
        scores = hasattr(scorer, "predict_proba") or hasattr(scorer, "decision_function")
        if isinstance(scorer, type) or not (
            scorer in SCORERS if isinstance(scorer, str) else scores
        ):
            raise InputError(
                f"A scorer is one of {', '.join(SCORERS)}, or a classifier with predict_proba or "
                f"decision_function, not {scorer!r}."
            )


def _named_kind(scorer: str | BaseEstimator) -> tuple[str, ScorerKind]:
    if isinstance(scorer, str):
        return scorer, SCORERS[scorer]
    return type(scorer).__name__, ScorerKind(partial(train_classifiers, scorer))


# The views of the training rows, each fitted when a scorer first asks for it.

# Beside these there is always "columns". A scorer that reads "text" gets the texts as they are.
NEEDS = {
    "embedding": "an embedding model",
    "characters": "a column of text",
    "text": "a column of text",
}


class Readings:
    """`views` and their `matrices`, by name."""

    def __init__(self, X: Table, options: StackOptions, n_threads: int) -> None:
        self._X, self._n_threads = X, n_threads
        self.views: dict[str, View] = {"columns": fit_main_view(X)}
        self.matrices: dict[str, Matrix] = {}
        self._too_slow = set[str]()
        self._texts, self.embedding = text_columns(self.views["columns"]), None
        if options.embedding is not None:
            if not self._texts:
                raise InputError("An embedding model needs a column of text, and there is none.")
            self.embedding = Embedding.fetch(options.embedding, tunable=options.tunes)

    def has(self, view: str) -> bool:
        return view == "columns" or bool(self.embedding if view == "embedding" else self._texts)

    def matrix(self, view: str) -> Matrix:
        """A view that ran out of time once is not tried again."""
        if view in self._too_slow:
            raise OutOfTime
        if view not in self.matrices:
            self._too_slow.add(view)
            if view != "columns":
                self.views[view] = TextView(self._texts, self._encoder(view))
            self.matrices[view] = self.views[view].transform(self._X, self._n_threads)
            self._too_slow.remove(view)
        return self.matrices[view]

    def _encoder(self, view: str) -> CharacterGrams | Embedding | None:
        if view == "characters":
            return CharacterGrams.fit(joined_texts(self._X, self._texts), self._n_threads)
        return self.embedding if view == "embedding" else None
