"""Splitting rows for cross-validation."""

import numpy as np
import pandas as pd
from sklearn.model_selection import GroupKFold, KFold

from labelchain._base.errors import InputError
from labelchain._base.folds import balanced_folds

Split = tuple[np.ndarray, np.ndarray]


def make_splits(
    Y: np.ndarray,
    n_folds: int,
    seed: int,
    *,
    stratify: bool = False,
    groups: np.ndarray | None = None,
) -> list[Split]:
    """Return (train, test) rows: shuffled, stratified over the labels, or keeping groups whole."""
    if stratify and groups is not None:
        raise InputError("--stratify and --group cannot be combined.")
    codes = None if groups is None else pd.factorize(groups, use_na_sentinel=False)[0]
    available, unit = (len(Y), "rows") if codes is None else (codes.max() + 1, "groups")
    if available < n_folds:
        raise InputError(
            f"{n_folds} folds need as many {unit}, and there are {available}. Lower --folds."
        )
    if codes is not None:
        return list(GroupKFold(n_folds, shuffle=True, random_state=seed).split(Y, groups=codes))
    if not stratify:
        return list(KFold(n_folds, shuffle=True, random_state=seed).split(Y))
    fold = balanced_folds(Y, n_folds, np.random.default_rng(seed))
    return [(np.flatnonzero(fold != k), np.flatnonzero(fold == k)) for k in np.unique(fold)]
