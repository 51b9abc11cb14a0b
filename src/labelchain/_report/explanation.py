"""Why a model predicts what it does for one row."""

import copy
import os
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np

from labelchain._base.arrays import take_rows
from labelchain._base.budget import SearchBudgetWarning
from labelchain._base.errors import InputError, check_count
from labelchain._estimators.ensemble import ChainEnsemble
from labelchain._estimators.interface import (
    as_columns,
    deciding_by,
    explore,
    in_columns,
    settings_of,
)
from labelchain._estimators.labels import align_given
from labelchain._estimators.multi_target import MultiTargetChain
from labelchain._estimators.predictor import JointPredictor
from labelchain._features.coercion import as_rows
from labelchain._inference.explored import ExploredTree
from labelchain._inference.results import SearchResult
from labelchain._report.reasons import Reason, reasons

_DRAWN_SETS, _DRAWN_TIPS = 5, 12


@dataclass(frozen=True)
class Explanation:
    """One row's likeliest label sets. A set is a tuple of label names.

    Attributes
    ----------
    top : list of (set, probability)
        Best first, so `top[0]` is the exact answer.
    greedy : (set, probability)
    optimal : bool
        Whether `top` is proved.
    marginals : dict
        Each label's probability.
    reasons : dict
        For each predicted label, or the likeliest if none is: a list of (column, value, effect,
        is_word), from the most raising to the most lowering. The effect is the label's marginal,
        less what it is without that word, or with that column at its usual training value.
    """

    top: list[tuple[tuple[str, ...], float]]
    greedy: tuple[tuple[str, ...], float]
    optimal: bool
    marginals: dict[str, float]
    _tree: ExploredTree = field(repr=False)
    _title: str = field(repr=False)
    _find_reasons: Callable[[], dict[str, list[Reason]]] = field(repr=False, compare=False)

    @property
    def reasons(self) -> dict[str, list[Reason]]:
        """Found on first use, since each word and column costs a prediction."""
        return self._reasons

    @cached_property
    def _reasons(self) -> dict[str, list[Reason]]:
        return self._find_reasons()

    def figure(self) -> Any:
        """Draw the explored probability tree, as a matplotlib Figure."""
        from labelchain._report.tree_picture import draw_tree

        return draw_tree(self._tree, self._title)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the picture as .svg, .png or .pdf."""
        from labelchain._report.figures import save_figure

        save_figure(self.figure(), Path(path).expanduser())

    def _repr_svg_(self) -> str:
        from labelchain._report.figures import as_svg

        return as_svg(self.figure())


def explain(model: Any, X: Any, row: int = 0, *, k: int = 5, given: Any = None) -> Explanation:
    """Explain row `row` of X, counted from 0, under a fitted chain or ensemble.

    A mixture has no single tree, so an ensemble's picture shows its first chain.
    """
    if isinstance(model, MultiTargetChain):
        model = in_columns(model)
        given = as_columns(model, given, given=True)
    if not isinstance(model, JointPredictor):
        raise InputError(f"explain takes a chain or an ensemble, not {type(model).__name__}.")
    X = as_rows(X)
    row = check_count("row", row, 0, X.shape[0] - 1)
    if given is not None:
        known = align_given(given, model.label_names_, X.shape[0])[[row]]
        given = np.where(known < 0, np.nan, known)
    X = take_rows(X, slice(row, row + 1))
    top, greedy = model.top_k(X, k, given=given), model.search(X, "greedy", given=given)
    names = model.label_names_
    marginals = dict(zip(names, model.predict_proba(X, given=given)[0].tolist(), strict=True))

    chain, chain_top, chain_greedy, title = model, top, greedy, "Probability tree"
    if isinstance(model, ChainEnsemble):
        chain, title = model.chains_[0], "Probability tree of the ensemble's first chain"
        with warnings.catch_warnings(action="ignore", category=SearchBudgetWarning):
            chain_top = chain.top_k(X, k, given=given)
        chain_greedy = chain.search(X, "greedy", given=given)
    if not chain_top.optimal[0]:
        title += " (the best set is not proved)"
    drawn = chain_top.labels[0, chain_top.log_proba[0] > -np.inf][:_DRAWN_SETS]
    tree = explore(chain, X, given, drawn, chain_greedy.labels[0], _DRAWN_TIPS)
    (greedy_set,) = _named(greedy, names)
    # A copy, so that the reasons are still this model's after it is changed or fitted again.
    own = settings_of(copy.copy(model))
    find_reasons = partial(reasons, deciding_by(model, own.loss, own.inference), X, given)
    return Explanation(
        _named(top, names), greedy_set, bool(top.optimal[0]), marginals, tree, title, find_reasons
    )


def _named(found: SearchResult, names: list[str]) -> list[tuple[tuple[str, ...], float]]:
    pairs = zip(found.labels.reshape(-1, len(names)), found.log_proba.ravel(), strict=True)
    return [
        (tuple(names[column] for column in np.flatnonzero(labels)), float(np.exp(log_proba)))
        for labels, log_proba in pairs
        if log_proba > -np.inf
    ]
