"""What every reader requires of labels: their spelling, their number and their type."""

from pathlib import Path

import numpy as np

from labelchain._base import limits
from labelchain._base.errors import InputError

LABEL_WORDS = {
    **dict.fromkeys(["0", "0.0", "0.00", "0,0", "0,00", "false", "no", "f", "n"], 0.0),
    **dict.fromkeys(["1", "1.0", "1.00", "1,0", "1,00", "true", "yes", "t", "y"], 1.0),
}
LABEL_RULE = "A label is 0/1, true/false or yes/no."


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
