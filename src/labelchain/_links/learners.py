"""From the user's `estimator` to the learner that fits its links."""

from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator

from labelchain._base.errors import InputError
from labelchain._base.training_data import TrainingData
from labelchain._links.auto.learner import AutoLearner, AutoLinks
from labelchain._links.classes.auto import AutoClassLearner
from labelchain._links.classes.generic import ClassClassifierLearner
from labelchain._links.classes.softmax import SoftmaxLearner
from labelchain._links.conversion import simplify
from labelchain._links.generic import fit_generic
from labelchain._links.logistic import LogisticLearner, LogisticLinks
from labelchain._links.protocol import ChainLearner, Learner, Links
from labelchain._links.scores.learner import ScoreLearner, ScoreLinks, refuse_targets

Learners = tuple[Callable[[Any], Learner], Callable[[Any], Learner]]

# For labels, and for multi-class targets. Types match exactly: a subclass may do anything, so it
# counts as any other classifier.
LEARNERS: dict[type, Learners] = {
    LogisticLinks: (LogisticLearner, SoftmaxLearner),
    AutoLinks: (AutoLearner, AutoClassLearner),
    ScoreLinks: (ScoreLearner, refuse_targets),
}


class ClassifierLearner(ChainLearner):
    """Fits a clone of `estimator` for each label."""

    def learn_one(self, data: TrainingData, order: np.ndarray, chained: bool) -> Links:
        return simplify(fit_generic(self.estimator, data, order, chained), data.X.shape[1])


def learner_for(estimator: BaseEstimator | None, *, multi_class: bool = False) -> Learner:
    """Return the learner of an `estimator` parameter. None is `LogisticLinks()`."""
    estimator = LogisticLinks() if estimator is None else estimator
    if type(estimator) in LEARNERS:
        return LEARNERS[type(estimator)][multi_class](estimator)
    if isinstance(estimator, type) or not hasattr(estimator, "predict_proba"):
        raise InputError(f"estimator must be a classifier with predict_proba, not {estimator!r}.")
    return ClassClassifierLearner(estimator) if multi_class else ClassifierLearner(estimator)
