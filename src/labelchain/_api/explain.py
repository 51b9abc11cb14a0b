"""Explaining one row."""

import warnings
from dataclasses import replace
from functools import partial

import numpy as np

from labelchain._base.arrays import take_rows
from labelchain._base.budget import SearchBudgetWarning
from labelchain._base.errors import InputError, check_count
from labelchain._base.limits import MAX_TOP_K
from labelchain._base.types import Table, TableLike
from labelchain._estimators.ensemble import ChainEnsemble
from labelchain._estimators.predictor import Predictor, ask, fitted_of
from labelchain._estimators.query import Query
from labelchain._features.coercion import as_rows
from labelchain._inference.explored import ExploredTree, explored_tree
from labelchain._inference.results import SearchResult
from labelchain._report.explanation import Explanation
from labelchain._report.reasons import reasons
from labelchain._report.text import printable, shortened
from labelchain._search.strategies import Exact, Greedy

_DRAWN_SETS, _DRAWN_TIPS = 5, 12
_LONGEST_SET = 60


def explain(
    model: Predictor, X: TableLike, row: int = 0, *, k: int = 5, given: TableLike | None = None
) -> Explanation:
    """Explain what a model makes of one row.

    Parameters
    ----------
    model : a fitted chain or ensemble
        A mixture has no single tree, so an ensemble's picture shows its first chain.
    X, given : as for `predict`
    row : int
        Counted from 0.
    k : int
        How many sets to list.

    Returns
    -------
    Explanation
    """
    if not isinstance(model, Predictor):
        raise InputError(f"explain takes a chain or an ensemble, not {type(model).__name__}.")
    fitted, X = fitted_of(model), as_rows(X)
    row, k = check_count("row", row, 0, X.shape[0] - 1), check_count("k", k, 1, MAX_TOP_K)
    known = None if given is None else fitted.read_given(given, X.shape[0])[[row]]
    return explained_row(model, take_rows(X, slice(row, row + 1)), known, row, k)


def explained_row(
    model: Predictor, X: Table, known: np.ndarray | None, row: int, k: int
) -> Explanation:
    """X is one row, and `row` its place in the data, on which a sampling method's draws depend."""
    query = ask(model, X).knowing(known).keeping_scores()
    fitted, names = query.fitted, query.fitted.label_names
    # All but the prediction describes the distribution.
    asked, query = query, query.without_search_rule()
    drawn, title = query, "Probability tree"
    top = drawn_top = query.top_k(k)
    if isinstance(model, ChainEnsemble):
        drawn = replace(query, fitted=fitted.only(fitted.mixture.members[0]))
        title += " of the ensemble's first chain"
        with warnings.catch_warnings(action="ignore", category=SearchBudgetWarning):
            drawn_top = drawn.top_k(k)
    if not drawn_top.optimal[0]:
        title += " (the best set is not proved)"
    best, predicted, loss = _named(top, names), _predicted(asked, row), query.settings.loss.name
    if predicted and predicted[0] != best[0][0]:
        chosen = shortened(printable("; ".join(predicted[0])), _LONGEST_SET) or "no labels"
        way = query.settings.strategy if query.settings.loss.searches else loss
        lead = "predict" if way == Exact() else f"With {way}, predict"
        title += f"\n{lead} gives: {chosen}"
    return Explanation(
        best,
        _named(query.search(Greedy()), names)[0],
        bool(top.optimal[0]),
        dict(zip(names, query.marginals()[0].tolist(), strict=True)),
        _tree(drawn, drawn_top),
        title,
        partial(reasons, query, X, (predicted or best[0])[0]),
        predicted=predicted,
        loss=loss,
        thresholds=fitted.named_thresholds(query.settings),
    )


def _predicted(query: Query, row: int) -> tuple[tuple[str, ...], float] | None:
    try:
        return _named(query.answer(row), query.fitted.label_names)[0]
    except InputError as refusal:
        warnings.warn(f"predict gives no answer here. {refusal}", stacklevel=4)
        return None


def _tree(query: Query, top: SearchResult) -> ExploredTree:
    batch, greedy = query.for_search(Exact()), query.search(Greedy()).labels[0]
    ranked = top.labels[0, top.log_proba[0] > -np.inf][:_DRAWN_SETS]
    if (targets := query.fitted.targets) is None:
        return explored_tree(batch, ranked, greedy, _DRAWN_TIPS)
    order = targets.layout.target_order(batch.mixture.orders[0])
    classes = {targets.names[at]: list(map(str, targets.classes[at])) for at in order}
    return explored_tree(batch, ranked, greedy, _DRAWN_TIPS, classes)


def _named(found: SearchResult, names: list[str]) -> list[tuple[tuple[str, ...], float]]:
    pairs = zip(found.labels.reshape(-1, len(names)), found.log_proba.ravel(), strict=True)
    return [
        (tuple(names[column] for column in np.flatnonzero(labels)), float(np.exp(log_proba)))
        for labels, log_proba in pairs
        if log_proba > -np.inf
    ]
