"""Asking a fitted chain for the answers of every loss and method."""

import time
import warnings
from dataclasses import replace

import numpy as np

from labelchain._base.arrays import take_rows
from labelchain._base.budget import SearchBudgetWarning
from labelchain._base.errors import InputError
from labelchain._base.label_values import UNKNOWN
from labelchain._base.types import Table
from labelchain._estimators import promises
from labelchain._estimators.fitted import FittedChain
from labelchain._estimators.query import Query
from labelchain._estimators.settings import Settings
from labelchain._evaluation.predictions import INDEPENDENT, Answers, Probabilities, Variant


def chain_answers(
    fitted: FittedChain, asked: dict[Variant, Settings], X: Table, truth: np.ndarray | None
) -> dict[Variant, Answers]:
    """Answer in the chain's own columns. With no `truth`, leave the probabilities out."""
    answers = {}
    for variant, settings in asked.items():
        found = _timed_answers(fitted, settings, X)
        if variant.method == INDEPENDENT:
            # What the baseline proves holds for its own model, not for the chain.
            n_links = len(fitted.targets.names if fitted.targets else fitted.label_names)
            found = replace(
                found, nodes=np.full(X.shape[0], n_links), optimal=found.optimal & False
            )
        answers[variant] = found
    if truth is None:
        return answers
    labels = np.nan_to_num(truth, nan=UNKNOWN).astype(np.int8)
    shared = _probabilities(Query.of(fitted, settings, X), fitted.completed(labels))
    return {variant: replace(found, probabilities=shared) for variant, found in answers.items()}


def _timed_answers(fitted: FittedChain, settings: Settings, X: Table) -> Answers:
    with warnings.catch_warnings(action="ignore", category=SearchBudgetWarning):
        # One row first, so that compiling a kernel is not timed.
        Query.of(fitted, settings, take_rows(X, slice(1))).answer()
    start = time.perf_counter()
    found = (query := Query.of(fitted, settings, X)).answer()
    seconds, confidence = time.perf_counter() - start, None
    if promises.is_calibrated(fitted, settings):
        with warnings.catch_warnings(action="ignore", category=SearchBudgetWarning):
            confidence = promises.confidence(query, promises.answer_scores(query, found))
    labels = found.labels.astype(np.int8)
    return Answers(labels, found.log_proba, found.nodes, found.optimal, seconds, confidence)


def _probabilities(query: Query, truth: np.ndarray) -> Probabilities | None:
    """A search can obey constraints that sampling cannot, and its figures are still wanted."""
    try:
        return Probabilities(query.marginals(), query.log_proba(truth))
    except InputError as error:
        warnings.warn(f"Average precision and log loss are left out. {error}", stacklevel=1)
        return None
