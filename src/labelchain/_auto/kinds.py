"""The scorers that `auto` knows, and the views of X that they read."""

from collections.abc import Callable
from functools import partial
from typing import Literal, NamedTuple

from scipy import sparse
from sklearn.base import BaseEstimator

from labelchain._auto.scorers.classifiers import train_classifiers
from labelchain._auto.scorers.logistic import (
    logistic_cost,
    rbf_cost,
    train_either,
    train_logistic,
    train_rbf,
    train_relevance,
)
from labelchain._auto.scorers.names import train_names
from labelchain._auto.scorers.trees import (
    boosting_cost,
    forest_cost,
    train_boosting,
    train_fine_boosting,
    train_forest,
)
from labelchain._auto.scorers.tuned import train_tuned
from labelchain._auto.task import FoldTask, Trained
from labelchain._features.embedding import Embedding
from labelchain._features.text import CharacterGrams
from labelchain._features.views import (
    PictureView,
    TextView,
    View,
    columns_of_kind,
    fit_main_view,
    joined_texts,
)
from labelchain._util.arrays import Matrix, Table
from labelchain._util.progress import OutOfTime

Trainer = Callable[[Matrix, FoldTask], Trained | None]
TUNED = "tuned"


class ScorerKind(NamedTuple):
    """How to train a scorer, and which view it reads.

    `train` returns None if the data gives it nothing to learn. `suits` gets the matrix of the
    "columns" view, and says whether `auto` tries the scorer by default.
    """

    train: Trainer
    view: Literal["columns", "characters", "embedding", "text", "pictures"] = "columns"
    suits: Callable[[Matrix], bool] = lambda matrix: True
    # Roughly the seconds that one core takes for five folds of so many labels. Being a formula,
    # and not a measurement, it leads to the same choices on every run.
    cost: Callable[[Matrix, int], float] = lambda matrix, n_labels: 0.0
    # It leaves a label to the other scorers if fewer rows than this have the label's rarer value.
    fewest_rows: int = 0
    # The share of its cost that is left if it trains on one split. That is over a fifth for a
    # linear scorer, which then also refits on all the rows.
    one_split_share: float = 0.5
    # Whether, where it is slow, it must first lower the blend's loss in a small trial.
    needs_trial: bool = False
    # A slower way to train it, which is tried where it has a large share in the blend.
    train_finer: Trainer | None = None
    # Whether it needs the task's `name_vectors`.
    reads_names: bool = False
    # Set by `named_kind`.
    name: str = ""


def _is_dense(X: Matrix) -> bool:
    return not sparse.issparse(X)


# Those that give most for their time come first, since a time limit cuts the last. A scorer that
# needs a trial waits for those that do not.
SCORERS = {
    "logistic": ScorerKind(train_logistic, cost=logistic_cost),
    "pictures": ScorerKind(train_logistic, "pictures", cost=logistic_cost),
    "relevance": ScorerKind(train_relevance, suits=sparse.issparse, cost=logistic_cost),
    "embedding": ScorerKind(train_logistic, "embedding", cost=logistic_cost),
    "names": ScorerKind(train_names, "embedding", reads_names=True),
    "characters": ScorerKind(train_either, "characters", cost=logistic_cost),
    "forest": ScorerKind(train_forest, cost=forest_cost, one_split_share=0.2, needs_trial=True),
    "boosting": ScorerKind(
        train_boosting,
        cost=boosting_cost,
        fewest_rows=10,
        one_split_share=0.2,
        needs_trial=True,
        train_finer=train_fine_boosting,
    ),
    # On sparse data it adds nothing to the linear scorers and the trees.
    "rbf": ScorerKind(train_rbf, suits=_is_dense, cost=rbf_cost),
    "embedding-rbf": ScorerKind(train_rbf, "embedding", cost=rbf_cost),
    "pictures-rbf": ScorerKind(train_rbf, "pictures", cost=rbf_cost),
    TUNED: ScorerKind(train_tuned, "text"),
}


def named_kind(scorer: str | BaseEstimator) -> ScorerKind:
    if isinstance(scorer, str):
        return SCORERS[scorer]._replace(name=scorer)
    return ScorerKind(partial(train_classifiers, scorer), name=type(scorer).__name__)


class Features:
    """The fitted `views` of the training rows, and their `matrices`, by name.

    "columns" is all of X as numbers. "characters" and "embedding" encode its text columns, and
    "text" is those texts as they are. "pictures" encodes its columns of pictures.
    """

    def __init__(self, X: Table, n_threads: int, picture_model: object) -> None:
        self._X, self._n_threads, self._picture_model = X, n_threads, picture_model
        self.views: dict[str, View] = {"columns": fit_main_view(X)}
        self.matrices = {"columns": self.views["columns"].transform(X, n_threads)}
        self.text_columns = columns_of_kind(self.views["columns"], "text")
        self.picture_columns = columns_of_kind(self.views["columns"], "pictures")
        self.has_only_pictures = len(self.picture_columns) == X.shape[1]
        self._begun = set[str]()

    def add(self, view: str, embedding: Embedding | None) -> None:
        """Fit a view and compute its matrix. One that ran out of time is not tried again."""
        if view in self.matrices:
            return
        if view in self._begun:
            raise OutOfTime
        self._begun.add(view)
        if view == "characters":
            grams = CharacterGrams.fit(joined_texts(self._X, self.text_columns), self._n_threads)
            self.views[view] = TextView(self.text_columns, grams)
        elif view == "pictures":
            model = Embedding.fetch(self._picture_model, for_pictures=True)
            self.views[view] = PictureView(self.picture_columns, model)
        else:
            encoder = embedding if view == "embedding" else None
            self.views[view] = TextView(self.text_columns, encoder)
        self.matrices[view] = self.views[view].transform(self._X, self._n_threads)
