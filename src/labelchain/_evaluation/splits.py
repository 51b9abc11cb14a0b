"""Splitting rows for cross-validation."""

import warnings
from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd
from sklearn.model_selection import GroupKFold, KFold

from labelchain._calibration.copies import merged
from labelchain._labels.training_data import balanced_folds
from labelchain._util.errors import InputError

Split = tuple[np.ndarray, np.ndarray]
# With more of the rows in one fold, its model would learn from too few.
_MOST_IN_A_FOLD = 0.5


def make_splits(
    Y: np.ndarray,
    n_folds: int,
    seed: int,
    *,
    stratify: bool = False,
    groups: np.ndarray | None = None,
    remedy: str = "Lower --folds.",
) -> list[Split]:
    """Return (train, test) rows: shuffled or stratified over the labels, with groups whole."""
    codes = None if groups is None else pd.factorize(groups, use_na_sentinel=False)[0]
    available, unit = (len(Y), "rows") if codes is None else (codes.max() + 1, "groups")
    if available < n_folds:
        raise InputError(
            f"{n_folds} folds need as many {unit}, and there are {available}. {remedy}"
        )
    if codes is not None and not stratify:
        return list(GroupKFold(n_folds, shuffle=True, random_state=seed).split(Y, groups=codes))
    if not stratify:
        return list(KFold(n_folds, shuffle=True, random_state=seed).split(Y))
    fold = balanced_folds(Y, n_folds, np.random.default_rng(seed), codes)
    return [(np.flatnonzero(fold != k), np.flatnonzero(fold == k)) for k in np.unique(fold)]


def splits_apart_from_copies(
    split: Callable[[np.ndarray | None], list[Split]], copies: np.ndarray, groups: np.ndarray | None
) -> tuple[list[Split], np.ndarray | None]:
    """Test no row on a model that saw its copy. Also return what each fold keeps whole.

    `split` deals out the groups that it is given.
    """
    if not count_copies(copies):
        return split(groups), groups
    units = merged(copies, groups)
    if groups is None or _largest_share(units) <= _MOST_IN_A_FOLD:
        return split(units), units
    # A stock phrase that every customer uses would tie all customers into one fold.
    splits = [(train[~np.isin(copies[train], copies[test])], test) for train, test in split(groups)]
    if not all(len(train) for train, _ in splits):
        raise InputError("Every row outside one fold is a copy of a row in it. Remove the copies.")
    return splits, groups


def count_copies(copies: np.ndarray) -> int:
    """Count the rows that are a copy of an earlier one."""
    return len(copies) - len(np.unique(copies))


def copies_note(copies: np.ndarray) -> list[str]:
    if not (count := count_copies(copies)):
        return []
    return [
        f"{count:,} of {len(copies):,} rows are copies of others. No row is tested on a model "
        "that saw its copy, so the figures are for rows that are new."
    ]


def _largest_share(values: np.ndarray) -> float:
    return np.bincount(pd.factorize(values, use_na_sentinel=False)[0]).max() / len(values)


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
