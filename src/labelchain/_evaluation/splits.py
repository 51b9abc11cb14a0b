"""Splitting rows for cross-validation."""

import warnings
from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd
from sklearn.model_selection import BaseCrossValidator, GroupKFold, KFold, check_cv
from sklearn.utils.metadata_routing import get_routing_for_object

from labelchain._calibration.copies import merged
from labelchain._files.columns.times import time_order
from labelchain._labels.training_data import balanced_folds
from labelchain._util.arrays import Table
from labelchain._util.errors import InputError

Split = tuple[np.ndarray, np.ndarray]
# With more of the rows in one fold, its model would learn from too few.
_MOST_IN_A_FOLD = 0.5
# The earliest rows are never tested, since the models before them would have too few.
_ONLY_TRAINED = 0.5
_ONLY_COPIES = "Every row outside one fold is a copy of a row in it. Remove the copies."


def make_splits(
    Y: np.ndarray,
    n_folds: int,
    seed: int,
    *,
    stratify: bool = False,
    groups: np.ndarray | None = None,
    remedy: str = "Use fewer",
) -> list[Split]:
    """Return (train, test) rows: shuffled or stratified over the labels, with groups whole."""
    codes = None if groups is None else pd.factorize(groups, use_na_sentinel=False)[0]
    available, unit = (len(Y), "rows") if codes is None else (codes.max() + 1, "groups")
    if available < n_folds:
        raise InputError(
            f"{n_folds} folds need as many {unit}, and there are {available}. {remedy}."
        )
    if codes is not None and not stratify:
        return list(GroupKFold(n_folds, shuffle=True, random_state=seed).split(Y, groups=codes))
    if not stratify:
        return list(KFold(n_folds, shuffle=True, random_state=seed).split(Y))
    fold = balanced_folds(Y, n_folds, np.random.default_rng(seed), codes)
    return [(np.flatnonzero(fold != k), np.flatnonzero(fold == k)) for k in np.unique(fold)]


def period_of(times: np.ndarray, n_periods: int, first_share: float = 0) -> np.ndarray:
    """Number the rows' periods from 0. They are of about one size, and none parts equal times.

    About the `first_share` of the rows comes before them, and gets -1, as a row with no time does.
    """
    order = time_order(times, len(times))
    shares = np.linspace(first_share, 1, n_periods, endpoint=False)
    starts = np.unique(np.sort(order)[(shares * len(order)).astype(int)])
    starts = starts[starts > (order.min() if first_share else -np.inf)]
    return np.searchsorted(starts, order, "right") - 1


def time_splits(times: np.ndarray, is_evidence: np.ndarray, n_periods: int) -> list[Split]:
    """Return for each period of the later rows: all earlier rows, and those of its own to test."""
    periods = period_of(times, n_periods, _ONLY_TRAINED)
    splits = [
        (np.flatnonzero(periods < period), np.flatnonzero((periods == period) & is_evidence))
        for period in np.unique(periods[is_evidence & (periods >= 0)])
    ]
    if not splits:
        raise InputError("Nearly all rows have the same time, so there is no later period to test.")
    return splits


def users_splits(
    cv: int | str | BaseCrossValidator | Iterable[Split],
    X: Table,
    Y: np.ndarray,
    copies: np.ndarray,
    groups: np.ndarray | None,
) -> list[Split]:
    """Keep the user's own folds. A splitter that needs groups, and has none, gets the copies."""
    splitter = check_cv(cv)
    if groups is None and get_routing_for_object(splitter).consumes("split", ["groups"]):
        groups = copies
    pairs = splitter.split(X, Y) if groups is None else splitter.split(X, Y, groups=groups)
    rows = np.arange(len(Y))
    splits = [(rows[train], rows[test]) for train, test in pairs]
    if not splits or np.bincount(np.concatenate([test for _, test in splits])).max() > 1:
        raise InputError("cv must test some rows, and none of them twice.")
    return splits


def kept_together(copies: np.ndarray, groups: np.ndarray | None) -> np.ndarray | None:
    """Number the rows so that those which share a fold, and a resample, share a number."""
    if not _count_copies(copies):
        return groups
    units = merged(copies, groups)
    # A stock phrase that every customer uses would tie all customers into one fold.
    is_too_tied = groups is not None and np.bincount(units).max() > _MOST_IN_A_FOLD * len(units)
    return groups if is_too_tied else units


def without_copies_of_tested_rows(
    splits: Sequence[Split], copies: np.ndarray, refusal: str = _ONLY_COPIES
) -> list[Split]:
    """Where copies, or a group, could not share a fold, drop them from the training rows."""
    codes = pd.factorize(copies, use_na_sentinel=False)[0]
    splits = [(train[~np.isin(codes[train], codes[test])], test) for train, test in splits]
    if not all(len(train) for train, _ in splits):
        raise InputError(refusal)
    return splits


def copies_note(copies: np.ndarray) -> list[str]:
    if not (count := _count_copies(copies)):
        return []
    return [
        f"{count:,} of {len(copies):,} rows are copies of others. No row is tested on a model "
        "that saw its copy, so the figures are for rows that are new."
    ]


def warn_of_crossing_copies(copies: np.ndarray, splits: Sequence[Split], remedy: str) -> bool:
    """A model may know a tested row by its copy among the training rows. Tell if one can."""
    crossing = np.concatenate([np.isin(copies[test], copies[train]) for train, test in splits])
    if crossing.any():
        warnings.warn(
            f"{crossing.sum():,} of {len(crossing):,} tested rows have a copy among the rows that "
            f"their model is trained on, which flatters the figures. {remedy}",
            stacklevel=3,
        )
    return bool(crossing.any())


def _count_copies(copies: np.ndarray) -> int:
    """Count the rows that are a copy of an earlier one."""
    return len(copies) - len(np.unique(copies))
