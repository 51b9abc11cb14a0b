"""The one way from models and rows to an Evaluation, for `lc.evaluate` and for the commands.

A protocol says which rows are tested, and on which fit. It has a class and a function here.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from numbers import Integral
from typing import NamedTuple

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.model_selection import BaseCrossValidator

from labelchain._calibration.copies import find_copies
from labelchain._calibration.memory import Memory, Seen, TestedRows, rows_to_test
from labelchain._evaluation import splits
from labelchain._evaluation.answering import cross_predict, predict_fitted, seen_rows
from labelchain._evaluation.comparison import Comparison
from labelchain._evaluation.predictions import NewTags
from labelchain._evaluation.results import Evaluation, History
from labelchain._model.predictor import plan_of
from labelchain._util.arrays import Table, take_rows
from labelchain._util.errors import InputError
from labelchain._util.messages import counted
from labelchain._util.progress import Progress

_PERIODS_OF_A_TEST = 5


@dataclass(frozen=True)
class Folds:
    """Cross-validate, on a number of shuffled folds or on the user's own."""

    cv: int | str | BaseCrossValidator | Iterable[splits.Split] = 10
    seed: int = 0
    stratify: bool = False
    group_copies: bool = True


@dataclass(frozen=True)
class Periods:
    """Cut the later half of the rows into periods, and test each on a model of all before it."""

    n_periods: int = 10


@dataclass(frozen=True)
class Holdout:
    """Train on the first `n_trained` rows, and test on the others, which are from `file`."""

    n_trained: int
    file: str
    new_tags: NewTags
    keep_seen: bool = False


@dataclass(frozen=True)
class AsFitted:
    """Test models that are fitted already. `title` is for the report's heading."""

    title: str
    new_tags: NewTags | None = None
    keep_seen: bool = False
    # Whether the intervals resample a row and its copies together.
    group_copies: bool = False


class OptionNames(NamedTuple):
    """How the caller spells the options that messages advise."""

    folds: str
    part_copies: str
    keep_seen: str
    # A sentence on how to keep copies in one fold.
    join_copies: str


def run_protocol(
    comparison: Comparison,
    protocol: Folds | Periods | Holdout | AsFitted,
    options: OptionNames,
    progress: Progress = lambda title, done: None,
) -> Evaluation:
    """Get every model's answers to rows that it has not seen."""
    if isinstance(protocol, Folds):
        return _on_folds(comparison, protocol, options, progress)
    if isinstance(protocol, Periods):
        return _on_periods(comparison, protocol, progress)
    if isinstance(protocol, Holdout):
        return _on_holdout(comparison, protocol, options, progress)
    return _as_fitted(comparison, protocol, options)


def _on_folds(
    comparison: Comparison, folds: Folds, options: OptionNames, progress: Progress
) -> Evaluation:
    X, Y = comparison.X, comparison.Y
    finder = comparison.copy_finder(X)
    copies = finder.beyond_chance if folds.group_copies else np.arange(len(Y))
    units = splits.kept_together(copies, comparison.groups)
    remarks = splits.copies_note(copies)
    if isinstance(folds.cv, Integral):
        remedy = f"Lower {options.folds}"
        if remarks:
            remedy = f"Copies of a row are one group. {remedy}, or use {options.part_copies}"
        chosen = splits.make_splits(
            Y, int(folds.cv), folds.seed, stratify=folds.stratify, groups=units, remedy=remedy
        )
        chosen = splits.without_copies_of_tested_rows(chosen, copies)
    else:
        chosen = splits.users_splits(folds.cv, X, Y, copies, comparison.groups)
    is_evidence = comparison.is_evidence
    chosen = [(train, test[is_evidence[test]]) for train, test in chosen if is_evidence[test].any()]
    if splits.warn_of_crossing_copies(finder.beyond_chance, chosen, options.join_copies):
        remarks = []
    predictions = cross_predict(comparison, chosen, progress).resampled_by(units)
    title = f"{len(chosen)}-fold cross-validation" if len(chosen) > 1 else "one split"
    return Evaluation(predictions, X, len(Y), title, finder=finder, remarks=remarks)


def _on_periods(comparison: Comparison, periods: Periods, progress: Progress) -> Evaluation:
    """Copies may cross periods, since later rows will repeat earlier ones in use too."""
    X, times, groups = comparison.X, comparison.times, comparison.groups
    assert times is not None
    chosen = splits.time_splits(times, comparison.is_evidence, periods.n_periods)
    if groups is not None:
        chosen = splits.without_groups_of_tested_rows(chosen, groups)
    finder = comparison.copy_finder(X)
    units = splits.kept_together(finder.beyond_chance, groups)
    predictions = cross_predict(comparison, chosen, progress).resampled_by(units)
    title = f"{counted(period=len(chosen))}, each tested on a model of the earlier rows"
    history = History(times, comparison.Y, comparison.weights, predictions.folds)
    return Evaluation(predictions, X, len(times), title, finder=finder, history=history)


def _on_holdout(
    comparison: Comparison, holdout: Holdout, options: OptionNames, progress: Progress
) -> Evaluation:
    training, test = np.split(np.arange(len(comparison.Y)), [holdout.n_trained])
    X = take_rows(comparison.X, test)
    roles = plan_of(comparison.lead).column_kinds(trained := take_rows(comparison.X, training))
    cells = roles.split(trained)
    places = np.flatnonzero(comparison.is_evidence[test])
    seen = Memory.of(roles, cells, find_copies(cells)).seen(take_rows(X, places))
    tested = _among(places, len(test), [seen], holdout.keep_seen, options)
    finder = comparison.copy_finder(comparison.X)
    unseen = [(training, test[places[~seen.rows]])]
    splits.warn_of_crossing_copies(finder.beyond_chance, unseen, "Remove them from one file.")
    predictions = cross_predict(comparison, [(training, test[tested.rows])], progress)
    # From here on, rows count from the start of the test file.
    predictions = replace(predictions, rows=tested.rows).with_new_tags(holdout.new_tags)
    title = f"tested on {holdout.file}"
    return Evaluation(
        predictions, X, holdout.n_trained, title, finder=replace(finder, X=X), tested=tested
    )


def _as_fitted(comparison: Comparison, protocol: AsFitted, options: OptionNames) -> Evaluation:
    X, n_rows, new_tags = comparison.X, len(comparison.Y), protocol.new_tags
    own_X = {name: _own_columns(model, X) for name, model in comparison.models.items()}
    comparison = replace(comparison, own_X=own_X | dict(comparison.own_X))
    finder = comparison.copy_finder(comparison.own_X[next(iter(comparison.chains or own_X))])
    comparison.refuse_unsupported_as_fitted()
    places = np.flatnonzero(comparison.is_evidence)
    tested = _among(places, n_rows, seen_rows(comparison, places), protocol.keep_seen, options)
    n_new_tags = new_tags.is_on.sum(axis=1) if new_tags else np.zeros(n_rows, int)
    predictions = predict_fitted(comparison, tested.rows, n_new_tags).with_new_tags(new_tags)
    if protocol.group_copies:
        units = splits.kept_together(finder.beyond_chance, comparison.groups)
        predictions = predictions.resampled_by(units)
    history = None
    if (times := comparison.times) is not None:
        periods = splits.period_of(times[tested.rows], _PERIODS_OF_A_TEST)
        history = History(times, comparison.Y, comparison.weights, periods)
    title = protocol.title
    return Evaluation(predictions, X, n_rows, title, finder=finder, tested=tested, history=history)


def _among(
    places: np.ndarray, n_rows: int, seen: list[Seen], keep_seen: bool, options: OptionNames
) -> TestedRows:
    """Choose the rows to test among `places`, which are those of `n_rows` that are evidence."""
    if not len(places):
        raise InputError("No row of this review log was both marked for review and reviewed.")
    tested = rows_to_test(seen, len(places), keep_seen, options.keep_seen)
    note = tested.note
    if len(places) < n_rows:
        counted_in = f"{len(places):,} of the {n_rows:,} rows of this review log count"
        note = f"{counted_in}, each by its review_weight. {note or ''}".strip()
    return TestedRows(places[tested.rows], tested.n_seen, note)


def _own_columns(model: BaseEstimator, X: Table) -> Table:
    """Take the columns that the model was fitted on. If some are missing, it says so itself."""
    names = list(getattr(model, "feature_names_in_", ()))
    return X[names] if names and isinstance(X, pd.DataFrame) and {*names} <= {*X.columns} else X
