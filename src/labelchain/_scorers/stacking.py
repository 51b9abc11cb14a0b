"""Training the scorers that suit some data on inner folds, and stacking them."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from labelchain._base.errors import InputError
from labelchain._base.messages import warn
from labelchain._base.threads import single_threaded_blas
from labelchain._base.training_data import TrainingData
from labelchain._scorers.blend import fit_blend, pulls
from labelchain._scorers.kinds import ScorerKind, StackOptions
from labelchain._scorers.names import label_texts, with_unseen_labels
from labelchain._scorers.protocol import Scorer
from labelchain._scorers.readings import NEEDS, Readings
from labelchain._scorers.schedule import Schedule
from labelchain._scorers.stack import Stack, bounded
from labelchain._scorers.task import ENOUGH_HELD_OUT, FoldTask, first_fold

# Past here, one fold teaches the blend and the chain all that five would. Many labels are no such
# reason, since most are then rare.
_MANY_ROWS = 100_000
# All five folds of all scorers cost about this many times the first scorer's.
_ALL_SCORERS = 50


class Stacked(NamedTuple):
    """A stack, and a line that says what is in it.

    Its out-of-fold `logits` are of the training `rows` that every scorer held out, which `task`
    deals into folds. All that is learned from them must keep to those rows.
    """

    stack: Scorer
    note: str
    rows: np.ndarray
    task: FoldTask
    logits: np.ndarray
    # What to add to each fold's logits, so that its answers owe nothing to its own labels.
    fold_shifts: np.ndarray | None = None
    # The labels that no row has, and that their names can still predict.
    unseen: Sequence[int] = ()


def fit_stack(data: TrainingData, options: StackOptions) -> Stacked:
    """Train each scorer on inner folds, and blend them on their out-of-fold lifts."""
    task, texts = FoldTask.of(data), label_texts(data.label_names, options.descriptions)
    readings = Readings(data.X, options, task.n_threads)
    kinds = _suited(options, readings)
    task = replace(task, embedding=readings.embedding)
    if readings.embedding is not None and any(kind.reads_names for _, kind in kinds):
        has_words = np.array(list(map(bool, texts)))[:, None]
        task = replace(task, meanings=readings.embedding.transform(texts) * has_words)
    limit = math.inf if options.time_limit is None else options.time_limit
    task = replace(task, one_fold=_is_large(task, kinds[0][1], readings, limit))
    schedule = Schedule(kinds, readings, task)
    schedule.train_all(data.started + limit, listed=bool(options.scorers))
    readings.matrices.clear()
    if not (trained := schedule.trained):
        if kinds[0][1].reads_names:
            raise InputError("The scorer 'names' needs labels named in words, or descriptions.")
        raise InputError(f"There are too few rows of each label for {kinds[0][0]} alone.")
    rows, chain_task = np.arange(len(data.Y)), task
    if data.first_fold_only or any(len(one.lifts) < len(rows) for one in trained.values()):
        trained = {at: task.on_first_fold(one) for at, one in trained.items()}
        (rows, chain_task), task = first_fold(data), task.first_fold()
    ones = list(trained.values())
    with single_threaded_blas():
        blend, unseen = fit_blend(ones, task), list[int]()
        for place, at in enumerate(trained):
            if kinds[at][1].reads_names:
                blend, unseen = with_unseen_labels(blend, place, ones[place], task, data.Y)
    weights = {at: own for at, own in zip(trained, blend.weights, strict=True) if own.any()}
    # A view that no scorer reads would cost time, or an embedding model, for nothing.
    used = list(dict.fromkeys(["columns", *(kinds[at][1].view for at in weights)]))
    stack = Stack(
        [readings.views[name] for name in used],
        [trained[at].scorer for at in weights],
        [used.index(kinds[at][1].view) for at in weights],
        np.reshape(list(weights.values()), (len(weights), task.n_labels)),
        blend.intercept,
    )
    shares = {at: own for at, own in zip(trained, pulls(blend, ones), strict=True) if at in weights}
    note = _note([name for name, _ in kinds], shares, sorted(schedule.skipped))
    shifts = blend.fold_shifts(task) if task is chain_task else None
    return Stacked(stack, note, rows, chain_task, bounded(blend.logits(ones)), shifts, unseen)


def _suited(options: StackOptions, readings: Readings) -> list[tuple[str, ScorerKind]]:
    kinds = options.kinds()
    if not options.scorers:
        columns = readings.matrix("columns")
        return [(name, k) for name, k in kinds if readings.has(k.view) and k.suits(columns)]
    for name, kind in kinds:
        if not readings.has(kind.view):
            raise InputError(f"The scorer {name!r} needs {NEEDS[kind.view]}.")
    return kinds


def _is_large(task: FoldTask, first: ScorerKind, readings: Readings, limit: float) -> bool:
    """Tell whether to hold out one fold alone. That serves more scorers within a time limit."""
    if len(task.within(0)) < ENOUGH_HELD_OUT:
        return False
    cost = _ALL_SCORERS * first.cost(readings.matrix(first.view), task.n_labels)
    return len(task.Y) > _MANY_ROWS or cost > limit * task.n_threads


def _note(names: list[str], shares: dict[int, float], skipped: list[int]) -> str:
    """Name the scorers by how far each moves the logits."""
    strongest = sorted(shares, key=lambda at: -shares[at])
    kept = ", ".join(f"{names[at]} {shares[at]:.0%}" for at in strongest)
    parts = [kept or "none, since the features do not predict the labels"]
    if dropped := [name for at, name in enumerate(names) if at not in (*shares, *skipped)]:
        parts.append(f"dropped {', '.join(dropped)}")
    if listed := ", ".join(names[at] for at in skipped):
        parts.append(f"skipped {listed} for lack of time")
        warn(f"To keep the time limit, training skipped these scorers: {listed}.")
    return "; ".join(parts) + "."
