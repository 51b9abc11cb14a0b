"""From the user's `estimator` to the learner that fits its links."""

from collections.abc import Callable
from typing import Any

from labelchain._base.errors import InputError
from labelchain._links.any_classifier import ClassifierLearner
from labelchain._links.logistic import LogisticLearner, LogisticLinks
from labelchain._links.protocol import Learner

# Types match exactly: a subclass may do anything, so it counts as any other classifier.
LEARNERS: dict[type, Callable[[Any], Learner]] = {
    LogisticLinks: LogisticLearner,
}


def learner_for(estimator: Any) -> Learner:
    """Return the learner of an `estimator` parameter. None is `LogisticLinks()`."""
    estimator = LogisticLinks() if estimator is None else estimator
    if type(estimator) in LEARNERS:
        return LEARNERS[type(estimator)](estimator)
    if isinstance(estimator, type) or not hasattr(estimator, "predict_proba"):
        raise InputError(f"estimator must be a classifier with predict_proba, not {estimator!r}.")
    return ClassifierLearner(estimator)
