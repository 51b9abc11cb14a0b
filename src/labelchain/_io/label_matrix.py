"""What every reader requires of labels: their spelling, their number and their type."""

from pathlib import Path

import numpy as np

from labelchain._base import limits
from labelchain._base.errors import InputError

LABEL_WORDS = {
    **dict.fromkeys(["0", "0.0", "0.00", "0,0", "0,00", "false", "no", "f", "n"], 0.0),
    **dict.fromkeys(["1", "1.0", "1.00", "1,0", "1,00", "true", "yes", "t", "y"], 1.0),
}
LABEL_RULE = (
    "A label is 0/1, true/false or yes/no. Say what other codes mean with --label-map, "
    "such as 'blank=0,-1=?' or 'blank=0,*=1'. For a column of classes, use --targets."
)


def check_label_count(path: Path, rows: int, labels: int) -> None:
    if labels > limits.MAX_LABELS:
        raise InputError(f"{path} has {labels:,} labels; the limit is {limits.MAX_LABELS:,}.")
    if rows * labels > limits.MAX_LABEL_CELLS:
        raise InputError(
            f"{path} has {rows:,} rows of {labels:,} labels; "
            f"the limit is {limits.MAX_LABEL_CELLS:,} in all."
        )


def whole_if_known(Y: np.ndarray) -> np.ndarray:
    """Labels as integers, unless some are unknown."""
    return np.ascontiguousarray(Y, dtype=np.float64 if np.isnan(Y).any() else np.int64)


def with_classes(classes: list[np.ndarray], Y: np.ndarray) -> np.ndarray:
    """Put columns of class names before the labels. All then are objects, and None is unknown."""
    if not classes:
        return whole_if_known(Y)
    labels = np.array([0, 1, None], object)[np.nan_to_num(Y, nan=2).astype(np.int8)]
    return np.column_stack([*classes, labels])


def without_classes(Y: np.ndarray, n_targets: int) -> np.ndarray:
    """The binary labels of `with_classes`, as 0, 1 and NaN."""
    return Y[:, n_targets:].astype(np.float64)
