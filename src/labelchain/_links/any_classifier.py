"""Learning links with any scikit-learn classifier."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from sklearn.base import BaseEstimator

from labelchain._base.cluster import map_jobs
from labelchain._base.training_data import TrainingData
from labelchain._base.types import Table, TableLike
from labelchain._features.coercion import as_table
from labelchain._links.conversion import simplify
from labelchain._links.generic import fit_generic
from labelchain._links.protocol import Learned, Links


@dataclass(frozen=True)
class ClassifierLearner:
    """Fits a clone of `estimator` for each label."""

    estimator: BaseEstimator

    def prepare(self, X: TableLike, names: np.ndarray | None) -> Table:
        return as_table(X)

    def learn(self, data: TrainingData, orders: Sequence[np.ndarray], chained: bool) -> Learned:
        return Learned(map_jobs(_learn_one, (self, data, chained), orders))

    def learn_one(self, data: TrainingData, order: np.ndarray, chained: bool) -> Links:
        return simplify(fit_generic(self.estimator, data, order, chained), data.X.shape[1])

    def for_order_search(self) -> Self:
        return self


def _learn_one(shared: tuple[ClassifierLearner, TrainingData, bool], order: np.ndarray) -> Links:
    learner, data, chained = shared
    return learner.learn_one(data, order, chained)
