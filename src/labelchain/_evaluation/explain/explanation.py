"""Why a model predicts what it does for one row."""

import heapq
import os
import warnings
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import cache, cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from sklearn.pipeline import Pipeline

from labelchain._evaluation.explain.reasons import Reason, Subject, reasons
from labelchain._labels.values import columns_of
from labelchain._model.adapters import unpiped
from labelchain._model.chain import ChainEnsemble
from labelchain._model.inference.mixture import Joint
from labelchain._model.inference.queries import Batch, SearchResult
from labelchain._model.predictor import Predictor, ask, fitted_of
from labelchain._model.query import Query
from labelchain._search.strategies import Effort, Exact, Greedy
from labelchain._search.trees import Frontier, ProbabilityTrees
from labelchain._util.arrays import TableLike, as_rows, take_rows
from labelchain._util.errors import InputError, SearchBudgetWarning, check_count
from labelchain._util.limits import MAX_TOP_K
from labelchain._util.messages import printable, shortened

if TYPE_CHECKING:
    from matplotlib.figure import Figure


Prefix = tuple[int, ...]

_DRAWN_SETS, _DRAWN_TIPS = 5, 12
# The names of classes take more room in the picture than 0 and 1 do.
_DRAWN_CLASS_TIPS = 8
_LONGEST_SET = 60


@dataclass(frozen=True)
class ExploredTree:
    """Nodes by prefix, with their log-probabilities. Level j decides the label `names[j]`."""

    names: list[str]
    log_proba: dict[Prefix, float]
    ranked: list[Prefix]
    greedy: Prefix
    n_hidden_branches: int
    # For multi-class targets, the names of each level's classes.
    classes: list[list[str]] | None = None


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
    predicted : (set, probability)
        What `predict` gives, under the model's `loss` and method. None where it refuses.
    loss : str
    thresholds : dict or None
        The marginal above which each label is predicted, for a loss that has thresholds.
    reasons : dict
        For the `labels` that were asked for, or each predicted label, or else the likeliest: a list
        of (column, value, effect, is_word), from the most raising to the most lowering. The effect
        is the label's marginal, less what it is without that word, or with that column at its usual
        training value.

    Examples
    --------
    >>> import labelchain as lc
    >>> X, Y = [[0], [1], [2], [3]] * 5, [[0, 1], [0, 1], [1, 0], [1, 1]] * 5
    >>> lc.explain(lc.ProbabilisticClassifierChain().fit(X, Y), X, row=3).top[0][0]
    ('y0', 'y1')
    """

    top: list[tuple[tuple[str, ...], float]]
    greedy: tuple[tuple[str, ...], float]
    optimal: bool
    marginals: dict[str, float]
    _tree: ExploredTree = field(repr=False)
    _title: str = field(repr=False)
    _find_reasons: Callable[[], dict[str, list[Reason]]] = field(repr=False, compare=False)
    _: KW_ONLY
    predicted: tuple[tuple[str, ...], float] | None
    loss: str
    thresholds: dict[str, float] | None

    @property
    def reasons(self) -> dict[str, list[Reason]]:
        """Found on first use, since each word and column costs a prediction."""
        return self._reasons

    @cached_property
    def _reasons(self) -> dict[str, list[Reason]]:
        return self._find_reasons()

    def figure(self) -> "Figure":
        """Draw the explored probability tree.

        Returns
        -------
        matplotlib Figure
        """
        from labelchain._evaluation.explain.tree_picture import draw_tree

        return draw_tree(self._tree, self._title)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the picture.

        Parameters
        ----------
        path : str or path, ending in .svg, .png or .pdf

        Returns
        -------
        None
        """
        from labelchain._evaluation.figures import save_figure

        save_figure(self.figure(), Path(path).expanduser())

    def _repr_svg_(self) -> str:
        from labelchain._evaluation.figures import as_svg

        return as_svg(self.figure())


def explain(
    model: Predictor | Pipeline,
    X: TableLike,
    row: int = 0,
    *,
    k: int = 5,
    given: TableLike | None = None,
    labels: Sequence[str | int] | str | None = None,
) -> Explanation:
    """Explain what a model makes of one row.

    Parameters
    ----------
    model : a fitted chain or ensemble, or a Pipeline that ends in one
        A mixture has no single tree, so an ensemble's picture shows its first chain.
    X, given : as for `predict`
    row : int
        Counted from 0.
    k : int
        How many sets to list.
    labels : names or indices, optional
        The labels to give `reasons` for, predicted or not.

    Returns
    -------
    Explanation
    """
    chain, transform = unpiped(model, "explain")
    fitted, X = fitted_of(chain), as_rows(X)
    row, k = check_count("row", row, 0, X.shape[0] - 1), check_count("k", k, 1, MAX_TOP_K)
    known = None if given is None else fitted.read_given(given, X.shape[0])[[row]]
    named = [labels] if isinstance(labels, str | int) else [] if labels is None else list(labels)
    columns = columns_of(named, fitted.label_names, "labels")
    subject = Subject(
        take_rows(X, slice(row, row + 1)), None if chain is model else transform, columns
    )
    return explained_row(chain, subject, known, row, k)


def explained_row(
    model: Predictor, subject: Subject, known: np.ndarray | None, row: int, k: int
) -> Explanation:
    """`row` is the subject's place in the data, on which a sampling method's draws depend."""
    X = subject.X if subject.transform is None else subject.transform(subject.X)
    asked = ask(model, X).knowing(known).keeping_scores()
    fitted, names = asked.fitted, asked.fitted.label_names
    # All but the prediction describes the distribution.
    query = asked.without_search_rule()
    drawn, title = query, "Probability tree"
    top = drawn_top = query.top_k(k)
    if isinstance(model, ChainEnsemble):
        drawn = replace(query, fitted=fitted.only(fitted.mixture.members[0]))
        title += " of the ensemble's first chain"
        with warnings.catch_warnings(action="ignore", category=SearchBudgetWarning):
            drawn_top = drawn.top_k(k)
    if not drawn_top.optimal[0]:
        title += " (the best set is not proved)"
    best, predicted = _named(top, names), _predicted(asked, row)
    loss = query.settings.loss.name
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
        _explored_tree(drawn, drawn_top),
        title,
        partial(reasons, query, subject, (predicted or best[0])[0]),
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


def _explored_tree(query: Query, top: SearchResult) -> ExploredTree:
    """Trace the best sets of one chain's one row, then add the likeliest branches off their paths.

    A branch ends where it falls below the best set, since nothing under it can win.
    """
    batch, targets = query.for_search(Exact()), query.fitted.targets
    member, trees = batch.mixture.members[0], _first_trees(batch)
    ranked = top.labels[0, top.log_proba[0] > -np.inf][:_DRAWN_SETS]
    greedy = query.search(Greedy()).labels[0]
    codes = trees.branching.codes(member.to_chain(np.vstack([ranked, greedy])))
    *paths, greedy_path = map(tuple, codes.tolist())
    nodes: dict[Prefix, Frontier] = {(): trees.branching.roots()}
    waiting: list[tuple[float, Prefix]] = []

    @cache
    def expand(prefix: Prefix) -> np.ndarray:
        scores = trees.children(nodes[prefix], len(prefix))[0]
        for code in np.argsort(-scores, kind="stable")[:_DRAWN_TIPS].tolist():
            if scores[code] > -np.inf:
                heapq.heappush(waiting, (-scores[code], (*prefix, code)))
        return scores

    def add(prefix: Prefix) -> float:
        if prefix not in nodes:
            above, code = prefix[:-1], np.array(prefix[-1:])
            nodes[prefix] = trees.branching.descend(nodes[above], len(above), code, expand(above))
        return nodes[prefix].scores[0]

    for path in [*paths, greedy_path]:
        for level in range(len(path)):
            add(path[: level + 1])
    best = add(paths[0])
    n_tips = _DRAWN_TIPS if targets is None else _DRAWN_CLASS_TIPS
    for _ in range(n_tips - len({*paths, greedy_path})):
        while waiting and waiting[0][1] in nodes:
            heapq.heappop(waiting)
        if waiting:
            tip = heapq.heappop(waiting)[1]
            while add(tip) > best and len(tip) < len(greedy_path) and expand(tip).max() > -np.inf:
                tip += (int(expand(tip).argmax()),)
    hidden = sum(bool(-negated > best) and prefix not in nodes for negated, prefix in waiting)
    log_proba = {prefix: float(node.scores[0]) for prefix, node in nodes.items()}
    if targets is None:
        names, classes = [query.fitted.label_names[column] for column in member.order], None
    else:
        order = targets.layout.target_order(member.order)
        names = [targets.names[at] for at in order]
        classes = [list(map(str, targets.classes[at])) for at in order]
    return ExploredTree(names, log_proba, paths, greedy_path, hidden, classes)


def _first_trees(batch: Batch) -> ProbabilityTrees:
    found = []

    def keep(joint: Joint, rows: slice) -> None:
        found.append(joint.trees[0])

    batch.run(Effort(1, 1), keep)
    return found[0]


def _named(found: SearchResult, names: list[str]) -> list[tuple[tuple[str, ...], float]]:
    pairs = zip(found.labels.reshape(-1, len(names)), found.log_proba.ravel(), strict=True)
    return [
        (tuple(names[column] for column in np.flatnonzero(labels)), float(np.exp(log_proba)))
        for labels, log_proba in pairs
        if log_proba > -np.inf
    ]
