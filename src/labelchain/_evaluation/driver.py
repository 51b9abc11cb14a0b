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

from labelchain._calibration.cells import ColumnKinds
from labelchain._calibration.copies import find_copies
from labelchain._calibration.memory import Memory, rows_to_test
from labelchain._evaluation import splits
from labelchain._evaluation.answering import cross_predict, predict_fitted, seen_rows
from labelchain._evaluation.comparison import Comparison
from labelchain._evaluation.predictions import NewTags
from labelchain._evaluation.results import Evaluation
from labelchain._model.predictor import plan_of
from labelchain._util.arrays import Table, take_rows
from labelchain._util.progress import Progress


@dataclass(frozen=True)
class Folds:
    """Cross-validate, on a number of shuffled folds or on the user's own."""

    cv: int | str | BaseCrossValidator | Iterable[splits.Split] = 10
    seed: int = 0
    stratify: bool = False
    group_copies: bool = True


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
    protocol: Folds | Holdout | AsFitted,
    options: OptionNames,
    progress: Progress = lambda title, done: None,
) -> Evaluation:
    """Get every model's answers to rows that it has not seen."""
    if isinstance(protocol, Folds):
        return _on_folds(comparison, protocol, options, progress)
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
    if splits.warn_of_crossing_copies(finder.beyond_chance, chosen, options.join_copies):
        remarks = []
    predictions = cross_predict(comparison, chosen, progress).resampled_by(units)
    title = f"{len(chosen)}-fold cross-validation" if len(chosen) > 1 else "one split"
    return Evaluation(predictions, X, len(Y), title, finder=finder, remarks=remarks)


def _on_holdout(
    comparison: Comparison, holdout: Holdout, options: OptionNames, progress: Progress
) -> Evaluation:
    training, test = np.split(np.arange(len(comparison.Y)), [holdout.n_trained])
    X = take_rows(comparison.X, test)
    are_scores = plan_of(comparison.lead).reads_scores
    roles = ColumnKinds.of(
        trained := take_rows(comparison.X, training), None, are_scores=are_scores
    )
    cells = roles.split(trained)
    seen = Memory.of(roles, cells, find_copies(cells)).seen(X)
    tested = rows_to_test([seen], len(test), holdout.keep_seen, options.keep_seen)
    finder = comparison.copy_finder(comparison.X)
    unseen = [(training, test[~seen.rows])]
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
    finder = comparison.copy_finder(_own_columns(comparison.lead, X))
    if not comparison.own_X:
        own_X = {name: _own_columns(model, X) for name, model in comparison.models.items()}
        comparison = replace(comparison, own_X=own_X)
    comparison.refuse_unsupported_as_fitted()
    tested = rows_to_test(seen_rows(comparison), n_rows, protocol.keep_seen, options.keep_seen)
    has_new_tag = new_tags.is_on.sum(axis=1) > 0 if new_tags else np.zeros(n_rows, bool)
    predictions = predict_fitted(comparison, tested.rows, has_new_tag).with_new_tags(new_tags)
    if protocol.group_copies:
        units = splits.kept_together(finder.beyond_chance, comparison.groups)
        predictions = predictions.resampled_by(units)
    return Evaluation(predictions, X, n_rows, protocol.title, finder=finder, tested=tested)


def _own_columns(model: BaseEstimator, X: Table) -> Table:
    """Take the columns that the model was fitted on. If some are missing, it says so itself."""
    names = list(getattr(model, "feature_names_in_", ()))
    return X[names] if names and isinstance(X, pd.DataFrame) and {*names} <= {*X.columns} else X
