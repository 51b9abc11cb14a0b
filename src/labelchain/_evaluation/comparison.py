"""Comparing inference methods on the same fitted chains."""

import time
import warnings
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.base import clone

from labelchain._base.budget import SearchBudgetWarning, one_budget_warning
from labelchain._base.cluster import spread
from labelchain._base.errors import InputError
from labelchain._estimators import answers
from labelchain._estimators.chain import IndependentLabels
from labelchain._evaluation.metrics import summed_scores
from labelchain._evaluation.splits import Split
from labelchain._links.inputs import take_rows
from labelchain._search.parsing import as_strategy

INDEPENDENT = "independent"
# Sums for one method on some rows.
Tally = dict[str, float]
Progress = Callable[[str, float], None]


class Contest(NamedTuple):
    """An unfitted model, the methods to try on it, and the data."""

    model: Any
    methods: Sequence[str]
    X: Any
    Y: np.ndarray
    label_names: list[str] | None = None


def method_name(text: str) -> str:
    """Check a method's string, and return its usual spelling."""
    return INDEPENDENT if text.strip().lower() == INDEPENDENT else str(as_strategy(text))


def compare(contest: Contest, splits: Sequence[Split], progress: Progress) -> list[dict[str, Any]]:
    """Fit once a split, try every method, and pool the test rows."""
    _refuse_unsupported(contest)
    tallies = {}
    with one_budget_warning():
        for number, tally in spread(run_split, contest, splits):
            tallies[number] = tally
            progress("Evaluating", len(tallies) / len(splits))
    folds = [tallies[number] for number in range(len(splits))]
    return [
        {"method": name, **summarise([fold[name] for fold in folds])} for name in contest.methods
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


def run_split(contest: Contest, split: Split) -> dict[str, Tally]:
    """Score every method on one split. With `exact` among them, also count who found its mode."""
    train, test = split
    X_test, truth = take_rows(contest.X, test), contest.Y[test].astype(float)
    fitted: dict[bool, Any] = {}
    tallies, labels, proved = {}, {}, {}
    for method in contest.methods:
        baseline = method == INDEPENDENT
        if baseline not in fitted:
            model = _baseline_of(contest.model) if baseline else clone(contest.model)
            Y = pd.DataFrame(contest.Y[train], columns=contest.label_names)
            fitted[baseline] = model.fit(take_rows(contest.X, train), Y)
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
    for method in contest.methods if "exact" in labels else ():
        is_mode = (labels[method] == labels["exact"]).all(axis=1) & proved["exact"]
        tallies[method]["modes"] = int(is_mode.sum())
    return tallies


def _predict(model: Any, X: Any, inference: str) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    if model._options.loss == "subset":
        found = model.search(X, inference)
        return found.labels, found.nodes, found.optimal
    batch, n_samples = model._batch(X, None), model._n_samples()
    nodes = answers.belief_effort(batch, n_samples).nodes * len(batch.mixture.members)
    # A decision is the best one for certain only if it weighed every set.
    listed = batch.scope.listing is not None
    labels = answers.decisions(batch, model._options.loss, n_samples)
    return labels, np.full(len(labels), nodes), np.full(len(labels), listed)


def _baseline_of(model: Any) -> IndependentLabels:
    parameters = clone(model._options).get_params(deep=False)
    return IndependentLabels(**parameters | {"order": None, "random_state": model._random_state()})


def _refuse_unsupported(contest: Contest) -> None:
    """Say so before any training, not after the first fold."""
    options = contest.model._options
    for method in set(contest.methods) - {INDEPENDENT}:
        clone(options).set_params(inference=method)._check_loss()
        if options.constraints is not None:
            as_strategy(method)._refuse_restrictions("constraints")
