"""Comparing inference methods on the same fitted chains."""

import time
import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.base import clone

from labelchain._base.arrays import take_rows
from labelchain._base.budget import SearchBudgetWarning, one_budget_warning
from labelchain._base.cluster import run_jobs
from labelchain._base.errors import InputError
from labelchain._base.progress import Progress
from labelchain._estimators.interface import (
    answer,
    check_settings,
    independent_baseline,
    settings_of,
)
from labelchain._evaluation.metrics import summed_scores
from labelchain._evaluation.splits import Split
from labelchain._search.parsing import as_strategy

INDEPENDENT = "independent"
# Sums for one method on some rows.
Tally = dict[str, float]


class Comparison(NamedTuple):
    """An unfitted model, the methods to try on it, and the data."""

    model: Any
    methods: Sequence[str]
    X: Any
    Y: np.ndarray
    label_names: list[str] | None = None


def method_name(text: str) -> str:
    """Check a method's string, and return its usual spelling."""
    return INDEPENDENT if text.strip().lower() == INDEPENDENT else str(as_strategy(text))


def compare(
    comparison: Comparison, splits: Sequence[Split], progress: Progress
) -> list[dict[str, Any]]:
    """Fit once a split, try every method, and pool the test rows."""
    _refuse_unsupported(comparison)
    tallies = {}
    with one_budget_warning():
        for number, tally in run_jobs(run_split, comparison, splits):
            tallies[number] = tally
            progress("Evaluating", len(tallies) / len(splits))
    folds = [tallies[number] for number in range(len(splits))]
    return [
        {"method": name, **summarise([fold[name] for fold in folds])} for name in comparison.methods
    ]


def summarise(tallies: Sequence[Tally]) -> dict[str, float]:
    """Turn the sums of some folds into means."""
    total = {name: sum(tally[name] for tally in tallies) for name in tallies[0]}
    if not total["scored_rows"]:
        raise InputError("The test rows have no known label to score.")
    return {
        "subset_loss": total["wrong_rows"] / total["scored_rows"],
        "hamming_loss": total["wrong_labels"] / total["known_labels"],
        "f1": total["f1"] / total["scored_rows"],
        "nodes": total["nodes"] / total["rows"],
        "seconds_per_row": total["seconds"] / total["rows"],
        "optimal_share": total["optimal"] / total["rows"],
    }


def run_split(comparison: Comparison, split: Split) -> dict[str, Tally]:
    """Score every method on one split. With `exact` among them, also count who found its mode."""
    train, test = split
    X_test, truth = take_rows(comparison.X, test), comparison.Y[test].astype(float)
    fitted: dict[bool, Any] = {}
    tallies, labels, proved = {}, {}, {}
    for method in comparison.methods:
        baseline = method == INDEPENDENT
        if baseline not in fitted:
            model = independent_baseline(comparison.model) if baseline else clone(comparison.model)
            Y = pd.DataFrame(comparison.Y[train], columns=comparison.label_names)
            fitted[baseline] = model.fit(take_rows(comparison.X, train), Y)
        inference = "exact" if baseline else method
        # One row first, so that compiling a kernel is not timed.
        with warnings.catch_warnings(action="ignore", category=SearchBudgetWarning):
            _predict(fitted[baseline], take_rows(X_test, slice(1)), inference)
        start = time.perf_counter()
        labels[method], nodes, optimal = _predict(fitted[baseline], X_test, inference)
        seconds = time.perf_counter() - start
        # What the baseline proves holds for its own model, not for the chain.
        proved[method] = optimal & (not baseline)
        tallies[method] = summed_scores(truth, labels[method]) | {
            "rows": len(test),
            "nodes": truth.size if baseline else int(nodes.sum()),
            "seconds": seconds,
            "optimal": int(proved[method].sum()),
        }
    for method in comparison.methods if "exact" in labels else ():
        is_mode = (labels[method] == labels["exact"]).all(axis=1) & proved["exact"]
        tallies[method]["modes"] = int(is_mode.sum())
    return tallies


def _predict(model: Any, X: Any, inference: str) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    found = answer(model, X, inference=inference)
    return found.labels, found.nodes, found.optimal


def _refuse_unsupported(comparison: Comparison) -> None:
    """Say so before any training, not after the first fold."""
    options = settings_of(comparison.model)
    for method in set(comparison.methods) - {INDEPENDENT}:
        check_settings(options, method)
        if options.constraints is not None:
            as_strategy(method)._refuse_restrictions("constraints")
