"""Choosing the order of a chain's labels."""

import math
from collections.abc import Iterable, Iterator, Set
from dataclasses import replace
from itertools import cycle, islice

import numpy as np

from labelchain._labels.hierarchy import Hierarchy
from labelchain._labels.training_data import Split, TrainingData, balanced_folds
from labelchain._labels.values import UNKNOWN, columns_of, is_complete
from labelchain._links.protocol import Learner
from labelchain._model.inference import queries
from labelchain._model.inference.mixture import Mixture
from labelchain._model.inference.queries import Batch, Inputs
from labelchain._model.parameters import Plan
from labelchain._util.errors import InputError, check_count
from labelchain._util.limits import MAX_CHAINS
from labelchain._util.parallel import count_threads
from labelchain._util.seeds import random_seed

_FOLDS = 3
# A tree's probability of 0 for one row must not outweigh all the other rows.
_WORST_LOG_PROBA_A_LABEL = -5.0


def choose_orders(plan: Plan, training: TrainingData) -> list[np.ndarray]:
    """Return the columns in each chain's order: first as the plan says, then at random."""
    n_chains = check_count("n_chains", plan.n_chains, 1, MAX_CHAINS)
    if (targets := plan.targets) is not None:
        if isinstance(plan.order, str) and plan.order == "search":
            raise InputError("The order of multi-class targets is a list of them, or 'random'.")
        by_target = replace(training, Y=targets.layout.codes(training.Y), label_names=targets.names)
        return [targets.layout.column_order(_stated_order(plan, by_target))]
    first = _parents_first(_stated_order(plan, training), training)
    orders = {tuple(first): first}
    if n_chains > 1:
        rng = np.random.default_rng(random_seed(plan.random_state))
        while len(orders) < min(n_chains, math.factorial(min(len(first), 10))):
            order = rng.permutation(len(first))
            orders.setdefault(tuple(order), _parents_first(order, training))
    return list(islice(cycle(orders.values()), n_chains))


def _parents_first(order: np.ndarray, training: TrainingData) -> np.ndarray:
    if not training.parents:
        return order
    return Hierarchy(training.parents, training.label_names).parents_first(order)


def _stated_order(plan: Plan, training: TrainingData) -> np.ndarray:
    order, n_labels = plan.order, len(training.label_names)
    budget = check_count("order_budget", plan.order_budget, 1, 100_000)
    if order is None:
        return np.arange(n_labels)
    if isinstance(order, str) and order == "random":
        return np.random.default_rng(random_seed(plan.random_state)).permutation(n_labels)
    if isinstance(order, str) and order == "least-known":
        return np.argsort((training.Y != UNKNOWN).sum(axis=0), kind="stable")
    if isinstance(order, str) and order == "search":
        return _search_order(plan.learner.for_order_search(), training, budget)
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
    complete = is_complete(training.Y)
    if complete.sum() < _FOLDS:
        raise InputError(f"order='search' needs at least {_FOLDS} fully labelled rows.")
    rng = np.random.default_rng(training.seed)
    fold = np.full(len(complete), -1)
    groups = None if training.groups is None else training.groups[complete]
    if groups is not None and len(np.unique(groups)) < _FOLDS:
        raise InputError(f"order='search' needs at least {_FOLDS} groups.")
    fold[complete] = balanced_folds(training.Y[complete], _FOLDS, rng, groups=groups)
    splits = [Split.holding_out(fold == number) for number in range(_FOLDS)]
    seeded = replace(training, seeded=True)
    scores: dict[tuple[int, ...], float] = {}
    # With few labels the proposals repeat, and would never fill the budget.
    for order in islice(_proposals(training.Y, scores, budget, rng), 20 * budget):
        if len(scores) == budget:
            break
        if order not in scores:
            scores[order] = sum(_held_out_score(learner, seeded, order, own) for own in splits)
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
    learner: Learner, training: TrainingData, order: tuple[int, ...], split: Split
) -> float:
    fitting, held_out = training.take(split.train), training.take(split.test)
    orders = [_parents_first(np.array(order), training)]
    mixture = Mixture.learned(learner.learn(fitting, orders, True).links, orders, fitting)
    X = mixture.costliest.prepare(held_out.X, None)
    n_jobs = count_threads(training.n_jobs)
    # The rows are fully labelled, so nothing is sampled.
    batch = Batch(mixture, mixture.under(None), Inputs(X), None, n_jobs, n_samples=0)
    log_proba = queries.log_probabilities(batch, held_out.Y)
    floored = np.maximum(log_proba, _WORST_LOG_PROBA_A_LABEL * len(order))
    return float(floored.sum() if held_out.weight is None else floored @ held_out.weight)
