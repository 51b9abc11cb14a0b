"""The protocols of `lc.evaluate` and of the commands: which rows are tested, and on which fit."""

from collections.abc import Iterable
from dataclasses import replace
from numbers import Integral

import numpy as np
from sklearn.model_selection import BaseCrossValidator

from labelchain._calibration.copies import find_copies
from labelchain._calibration.memory import Memory, Seen, TestedRows, rows_to_test
from labelchain._evaluation import splits
from labelchain._evaluation.answering import cross_predict, predict_fitted, seen_rows
from labelchain._evaluation.audit import NOTHING_REVIEWED
from labelchain._evaluation.comparison import Comparison, OptionNames
from labelchain._evaluation.predictions import NewTags, Predictions
from labelchain._evaluation.results import Evaluation, History
from labelchain._model.predictor import plan_of
from labelchain._util.arrays import take_rows
from labelchain._util.errors import InputError
from labelchain._util.messages import counted

_PERIODS_OF_A_TEST = 5


def on_folds(
    comparison: Comparison,
    cv: int | str | BaseCrossValidator | Iterable[splits.Split] = 10,
    seed: int = 0,
    stratify: bool = False,
    group_copies: bool = True,
) -> Evaluation:
    """Cross-validate, on a number of shuffled folds or on the user's own."""
    X, Y, options = comparison.X, comparison.Y, comparison.options
    finder = comparison.copy_finder(X)
    copies = finder.beyond_chance if group_copies else np.arange(len(Y))
    units = splits.kept_together(copies, comparison.groups)
    remarks = splits.copies_note(copies)
    if isinstance(cv, Integral):
        remedy = f"Lower {options.folds}"
        if remarks:
            remedy = f"Copies of a row are one group. {remedy}, or use {options.part_copies}"
        folds = splits.make_splits(Y, int(cv), seed, stratify=stratify, groups=units, remedy=remedy)
        folds = splits.without_copies_of_tested_rows(folds, copies)
    else:
        folds = splits.users_splits(cv, X, Y, copies, comparison.groups)
    is_evidence = comparison.is_evidence
    folds = [(train, test[is_evidence[test]]) for train, test in folds if is_evidence[test].any()]
    if splits.warn_of_crossing_copies(finder.beyond_chance, folds, options.join_copies):
        remarks = []
    predictions = _resampled_by(units, cross_predict(comparison, folds))
    title = f"{len(folds)}-fold cross-validation" if len(folds) > 1 else "one split"
    return Evaluation(predictions, X, len(Y), title, finder=finder, remarks=remarks)


def on_periods(comparison: Comparison, n_periods: int) -> Evaluation:
    """Cut the later half of the rows into periods, and test each on a model of all before it.

    Copies may cross periods, since later rows will repeat earlier ones in use too.
    """
    X, times, groups = comparison.X, comparison.times, comparison.groups
    assert times is not None
    periods = splits.time_splits(times, comparison.is_evidence, n_periods)
    if groups is not None:
        refusal = (
            "Every group of the earlier rows is in a later period too, so a test cannot be both of "
            "new groups and of later rows. Leave out the groups, or the time."
        )
        periods = splits.without_copies_of_tested_rows(periods, groups, refusal)
    finder = comparison.copy_finder(X)
    units = splits.kept_together(finder.beyond_chance, groups)
    predictions = _resampled_by(units, cross_predict(comparison, periods))
    title = f"{counted(period=len(periods))}, each tested on a model of the earlier rows"
    history = History(times, comparison.Y, comparison.weights, predictions.folds)
    return Evaluation(predictions, X, len(times), title, finder=finder, history=history)


def on_holdout(
    comparison: Comparison, n_trained: int, file: str, new_tags: NewTags, keep_seen: bool
) -> Evaluation:
    """Train on the first `n_trained` rows, and test on the others, which are from `file`."""
    training, test = np.split(np.arange(len(comparison.Y)), [n_trained])
    X = take_rows(comparison.X, test)
    roles = plan_of(comparison.lead).column_kinds(trained := take_rows(comparison.X, training))
    cells = roles.split(trained)
    places = np.flatnonzero(comparison.is_evidence[test])
    seen = Memory.of(roles, cells, find_copies(cells)).seen(take_rows(X, places))
    tested = _among(places, len(test), [seen], keep_seen, comparison.options)
    finder = comparison.copy_finder(comparison.X)
    unseen = [(training, test[places[~seen.rows]])]
    splits.warn_of_crossing_copies(finder.beyond_chance, unseen, "Remove them from one file.")
    predictions = cross_predict(comparison, [(training, test[tested.rows])])
    # From here on, rows count from the start of the test file.
    predictions = replace(predictions, rows=tested.rows).with_new_tags(new_tags)
    title = f"tested on {file}"
    return Evaluation(predictions, X, n_trained, title, finder=replace(finder, X=X), tested=tested)


def as_fitted(
    comparison: Comparison,
    title: str,
    keep_seen: bool,
    new_tags: NewTags | None = None,
    group_copies: bool = False,
) -> Evaluation:
    """Test fitted models. With `group_copies`, intervals resample a row and its copies together."""
    X, n_rows, own_X = comparison.X, len(comparison.Y), comparison.own_X
    finder = comparison.copy_finder(own_X[next(iter(comparison.chains or own_X))])
    comparison.refuse_unsupported_as_fitted()
    places = np.flatnonzero(comparison.is_evidence)
    tested = _among(places, n_rows, seen_rows(comparison, places), keep_seen, comparison.options)
    n_new_tags = new_tags.is_on.sum(axis=1) if new_tags else np.zeros(n_rows, int)
    predictions = predict_fitted(comparison, tested.rows, n_new_tags).with_new_tags(new_tags)
    if group_copies:
        units = splits.kept_together(finder.beyond_chance, comparison.groups)
        predictions = _resampled_by(units, predictions)
    history = None
    if (times := comparison.times) is not None:
        periods = splits.period_of(times[tested.rows], _PERIODS_OF_A_TEST)
        history = History(times, comparison.Y, comparison.weights, periods)
    return Evaluation(predictions, X, n_rows, title, finder=finder, tested=tested, history=history)


def _resampled_by(units: np.ndarray | None, predictions: Predictions) -> Predictions:
    """`units` has a value for every row of the data, tested or not."""
    return replace(predictions, groups=None if units is None else units[predictions.rows])


def _among(
    places: np.ndarray, n_rows: int, seen: list[Seen], keep_seen: bool, options: OptionNames
) -> TestedRows:
    """Choose the rows to test among `places`, which are those of `n_rows` that are evidence."""
    if not len(places):
        raise InputError(NOTHING_REVIEWED)
    tested = rows_to_test(seen, len(places), keep_seen, options.keep_seen)
    note = tested.note
    if len(places) < n_rows:
        counted_in = f"{len(places):,} of the {n_rows:,} rows of this review log count"
        note = f"{counted_in}, each by its review_weight. {note or ''}".strip()
    return TestedRows(places[tested.rows], tested.n_seen, note)
