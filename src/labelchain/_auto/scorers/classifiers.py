"""Any scikit-learn classifier as a scorer: one copy for each label and split."""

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
    """By split and label: a classifier, or None if the label did not vary, and a base logit."""

    classifiers: list[list[Any]]
    bases: np.ndarray

    def score(self, X: Matrix, rows: slice) -> np.ndarray:
        by_split = zip(self.classifiers, self.bases, strict=True)
        return np.mean([_centred(own, bases, X[rows]) for own, bases in by_split], axis=0)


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
        weighting = {"sample_weight": task.weight[rows]} if is_weighted else {}
        return classifier.fit(X[rows], y, **weighting)

    classifiers, by_split = [], []
    for split, bases in zip(task.splits, task.base_logits, strict=True):
        classifiers.append([fitted(split.train, label) for label in range(task.n_labels)])
        by_split.append(_centred(classifiers[-1], bases, X[split.test]))
    scorer = ClassifierScorer(classifiers, task.base_logits)
    return Trained(scorer, task.splits, task.joined(by_split))


def _centred(classifiers: list[Any], bases: np.ndarray, X: Matrix) -> np.ndarray:
    centred = np.zeros((X.shape[0], len(bases)))
    for label, classifier in enumerate(classifiers):
        if hasattr(classifier, "predict_proba"):
            proba = classifier.predict_proba(X)[:, 1]
            proba = np.clip(proba, _LEAST_PROBABILITY, 1 - _LEAST_PROBABILITY)
            centred[:, label] = logit(proba) - bases[label]
        elif classifier is not None:
            scores = classifier.decision_function(X)
            centred[:, label] = np.clip(scores, -_LARGEST_SCORE, _LARGEST_SCORE)
    return centred
