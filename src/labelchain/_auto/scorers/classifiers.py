"""Any scikit-learn classifier as a scorer: one copy for each label and fold."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import logit
from sklearn.base import BaseEstimator, clone
from sklearn.utils.validation import has_fit_parameter

from labelchain._auto.task import FoldTask, Trained
from labelchain._labels.values import UNKNOWN
from labelchain._util.arrays import Matrix
from labelchain._util.errors import InputError
from labelchain._util.progress import check_time
from labelchain._util.seeds import seed_unseeded
from labelchain._util.stored import stored_as

_LEAST_PROBABILITY, _LARGEST_SCORE = 1e-3, 30.0


@stored_as("classifier_scorer")
@dataclass(frozen=True, eq=False)
class ClassifierScorer:
    """By fold and label: a classifier, or None where the label did not vary, and its base."""

    classifiers: list[list[Any]]
    bases: np.ndarray

    def score(self, X: Matrix, rows: slice) -> np.ndarray:
        folds = zip(self.classifiers, self.bases, strict=True)
        return np.mean(
            [_lifts(classifiers, bases, X[rows]) for classifiers, bases in folds], axis=0
        )


def train_classifiers(template: BaseEstimator, X: Matrix, task: FoldTask) -> Trained:
    is_weighted = np.ptp(task.weight) > 0
    if is_weighted and not has_fit_parameter(template, "sample_weight"):
        raise InputError(f"The scorer {type(template).__name__} does not take sample_weight.")

    def fitted(rows: np.ndarray, label: int) -> BaseEstimator | None:
        check_time()
        rows = rows[task.Y[rows, label] != UNKNOWN]
        y, classifier = task.Y[rows, label].astype(int), clone(template)
        if len(np.unique(y)) < 2:
            return None
        seed_unseeded(classifier, task.seed)
        return classifier.fit(
            X[rows], y, **({"sample_weight": task.weight[rows]} if is_weighted else {})
        )

    folds, lifts = [], []
    for number in task.tested_folds:
        folds.append([fitted(task.without(number), label) for label in range(task.n_labels)])
        lifts.append(_lifts(folds[-1], task.bases[number], X[task.within(number)]))
    return Trained(ClassifierScorer(folds, task.bases[: len(folds)]), task.joined(lifts))


def _lifts(classifiers: list[Any], bases: np.ndarray, X: Matrix) -> np.ndarray:
    lifts = np.zeros((X.shape[0], len(bases)))
    for label, classifier in enumerate(classifiers):
        if hasattr(classifier, "predict_proba"):
            proba = np.clip(
                classifier.predict_proba(X)[:, 1], _LEAST_PROBABILITY, 1 - _LEAST_PROBABILITY
            )
            lifts[:, label] = logit(proba) - bases[label]
        elif classifier is not None:
            lifts[:, label] = np.clip(
                classifier.decision_function(X), -_LARGEST_SCORE, _LARGEST_SCORE
            )
    return lifts
