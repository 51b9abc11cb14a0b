"""Dealing rows into folds that are balanced over every label."""

import numpy as np


def balanced_folds(
    Y: np.ndarray, n_folds: int, rng: np.random.Generator, groups: np.ndarray | None = None
) -> np.ndarray:
    """Return each row's fold number. Rows that share a value of `groups` share a fold.

    This is iterative stratification (Sechidis, Tsoumakas and Vlahavas, 2011), a label at a
    time: from the rarest label up, its undealt rows go to the folds that have least of it.
    """
    if groups is not None:
        codes = np.unique(groups, return_inverse=True)[1]
        pooled = np.zeros((codes.max() + 1, Y.shape[1]), np.int8)
        rows, labels = np.nonzero(Y == 1)
        pooled[codes[rows], labels] = 1
        return balanced_folds(pooled, n_folds, rng)[codes]
    n_rows = len(Y)
    shuffled = rng.permutation(n_rows)
    carries = np.ascontiguousarray((Y == 1)[shuffled].T)
    fold = np.full(n_rows, -1)
    sizes = np.zeros(n_folds, np.int64)
    rarest_first = np.argsort(carries.sum(axis=1), kind="stable")
    # Neighbours in this order have like label sets, and are dealt to different folds.
    alike = np.lexsort(np.packbits(carries[rarest_first], axis=0)[::-1])
    for members in [*(carries[label] for label in rarest_first), np.ones(n_rows, bool)]:
        rows = alike[members[alike]]
        dealt = fold[rows]
        undealt = rows[dealt < 0]
        if len(undealt):
            held = np.bincount(dealt[dealt >= 0], minlength=n_folds)
            turns = held + np.arange(len(undealt))[:, None] + sizes / (n_rows + 1)
            fold[undealt] = np.argsort(turns, axis=None, kind="stable")[: len(undealt)] % n_folds
            sizes += np.bincount(fold[undealt], minlength=n_folds)
    return fold[np.argsort(shuffled)]
