"""Choosing the order of a chain's labels."""

from collections.abc import Iterable, Iterator, Set
from dataclasses import replace
from typing import Any

import numpy as np

from labelchain._base.errors import InputError, check_count
from labelchain._base.folds import balanced_folds
from labelchain._base.hierarchy import Hierarchy
from labelchain._base.label_names import columns_of
from labelchain._base.label_values import UNKNOWN
from labelchain._base.seeds import random_seed
from labelchain._base.threads import count_threads
from labelchain._base.training_data import TrainingData
from labelchain._estimators.fitting import mixture_of
from labelchain._inference import queries
from labelchain._inference.batch import Batch
from labelchain._links.protocol import Learner

_FOLDS = 3
# A tree's probability of 0 for one row must not outweigh all the other rows.
_WORST_LOG_PROBA_A_LABEL = -5.0


def choose_order(
    order: Any, budget: int, learner: Learner, training: TrainingData, random_state: Any
) -> np.ndarray:
    """Turn the `order` parameter into column indices, with parents before their children."""
    return parents_first(_stated_order(order, budget, learner, training, random_state), training)


def parents_first(order: np.ndarray, training: TrainingData) -> np.ndarray:
    """Make an order fit the hierarchy, if there is one."""
    if not training.parents:
        return order
    return Hierarchy(training.parents, training.label_names).parents_first(order)


def _stated_order(
    order: Any, budget: int, learner: Learner, training: TrainingData, random_state: Any
) -> np.ndarray:
    n_labels = len(training.label_names)
    budget = check_count("order_budget", budget, 1, 100_000)
    if order is None:
        return np.arange(n_labels)
    if isinstance(order, str) and order == "random":
        return np.random.default_rng(random_seed(random_state)).permutation(n_labels)
    if isinstance(order, str) and order == "least-known":
        return np.argsort((training.Y != UNKNOWN).sum(axis=0), kind="stable")
    if isinstance(order, str) and order == "search":
        return _search_order(learner.for_order_search(), training, budget)
    if isinstance(order, str | Set) or not isinstance(order, Iterable):
        raise InputError(
            f"order must be a list of labels, 'random', 'search' or 'least-known', not {order!r}."
        )
    columns = np.array(columns_of(list(order), training.label_names, "order"), int)
    counts = np.bincount(columns, minlength=n_labels)
    if (counts != 1).any():
        column = int((counts != 1).argmax())
        raise InputError(
            f"order must list each label once, but it has {training.label_names[column]!r} "
            f"{counts[column]} times."
        )
    return columns


def _search_order(learner: Learner, training: TrainingData, budget: int) -> np.ndarray:
    """Score up to `budget` orders by their likelihood on held-out parts of the training data."""
    complete = (training.Y != UNKNOWN).all(axis=1)
    if complete.sum() < _FOLDS:
        raise InputError(f"order='search' needs at least {_FOLDS} fully labelled rows.")
    rng = np.random.default_rng(training.seed)
    fold = np.full(len(complete), -1)
    groups = None if training.groups is None else training.groups[complete]
    if groups is not None and len(np.unique(groups)) < _FOLDS:
        raise InputError(f"order='search' needs at least {_FOLDS} groups.")
    fold[complete] = balanced_folds(training.Y[complete], _FOLDS, rng, groups=groups)
    quick = replace(training, seeded=True)
    scores: dict[tuple[int, ...], float] = {}
    for _, order in zip(
        range(20 * budget), _proposals(training.Y, scores, budget, rng), strict=False
    ):
        if len(scores) == budget:
            break
        if order not in scores:
            scores[order] = sum(
                _held_out_score(learner, quick, np.array(order), fold, part)
                for part in range(_FOLDS)
            )
    return np.array(max(scores, key=scores.__getitem__))


def _proposals(
    Y: np.ndarray, scores: dict[tuple[int, ...], float], budget: int, rng: np.random.Generator
) -> Iterator[tuple[int, ...]]:
    """Yield simple orders, then random ones, then the best so far with a stretch moved."""
    n_labels = Y.shape[1]
    rarest_first = np.argsort((Y == 1).sum(axis=0), kind="stable")
    for order in (np.arange(n_labels), rarest_first[::-1], rarest_first):
        yield tuple(order.tolist())
    for _ in range(budget // 3):
        yield tuple(rng.permutation(n_labels).tolist())
    while n_labels > 1:
        best = max(scores, key=scores.__getitem__)
        start, middle, end = np.sort(rng.choice(n_labels + 1, 3, replace=False))
        yield best[:start] + best[middle:end] + best[start:middle] + best[end:]


def _held_out_score(
    learner: Learner, training: TrainingData, order: np.ndarray, fold: np.ndarray, part: int
) -> float:
    fitting, held_out = (
        training.take(np.flatnonzero(rows)) for rows in (fold != part, fold == part)
    )
    orders = [parents_first(order, training)]
    mixture = mixture_of(learner.learn(fitting, orders, True).links, orders, fitting)
    X = mixture.costliest.prepare(held_out.X, None)
    batch = Batch(mixture, mixture.under(None), X, None, None, None, count_threads(training.n_jobs))
    log_proba = queries.log_probabilities(batch, held_out.Y)
    floored = np.maximum(log_proba, _WORST_LOG_PROBA_A_LABEL * len(order))
    return float(floored.sum() if held_out.weight is None else floored @ held_out.weight)
