"""Learning links with any scikit-learn classifier."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from labelchain._base.cluster import map_jobs
from labelchain._base.training_data import TrainingData
from labelchain._features.coercion import as_table, naming_bad_columns
from labelchain._links.conversion import simplify
from labelchain._links.generic import fit_generic
from labelchain._links.protocol import Learned, Links


@dataclass(frozen=True)
class ClassifierLearner:
    """Fits a clone of `estimator` for each label."""

    estimator: Any
    holds_out: ClassVar[bool] = False

    def prepare(self, X: Any, names: Any) -> Any:
        return as_table(X)

    def learn(self, data: TrainingData, orders: Sequence[np.ndarray], chained: bool) -> Learned:
        return Learned(map_jobs(_learn_one, (self.estimator, data, chained), orders))

    def for_order_search(self) -> "ClassifierLearner":
        return self


def _learn_one(shared: tuple[Any, TrainingData, bool], order: np.ndarray) -> Links:
    estimator, data, chained = shared
    with naming_bad_columns(data.X, data.feature_names):
        links = fit_generic(estimator, data, order, chained)
    return simplify(links, data.X.shape[1])
