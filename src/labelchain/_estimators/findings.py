"""What a fitted model knows besides its links."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from labelchain._base.state import damaged, stored_as
from labelchain._base.types import Table
from labelchain._decisions.calibration import Calibration
from labelchain._decisions.floors import CertifiedFloors
from labelchain._likeness.cells import Roles
from labelchain._likeness.memory import Memory
from labelchain._search.constraints import Constraints


@stored_as("findings")
@dataclass(frozen=True, eq=False)
class Findings:
    """All of it comes from the training rows, unless `calibrate` has replaced the calibration."""

    # The sets among which the most probable one is sought, unless the user has constraints.
    search_rule: Constraints | None = None
    # By loss: each label's threshold, and the out-of-fold score.
    thresholds: dict[str, np.ndarray] = field(default_factory=dict)
    scores: dict[str, float] = field(default_factory=dict)
    calibration: Calibration | None = None
    # What the learner chose, by topic.
    notes: dict[str, str] = field(default_factory=dict)
    typical_row: np.ndarray | dict[str, Any] | None = None
    # None in a model from from_sklearn, or from before format 3.
    memory: Memory | None = None
    # The calibration is of answers under these, and `calibrate` replaces both.
    floors: CertifiedFloors | None = None
    # The labels that no training row has, and that their names can still predict.
    unseen: list[int] = field(default_factory=list)

    @property
    def has_plain_scores(self) -> bool:
        """Models from before format 3 must score their answers as when they were calibrated."""
        return self.memory is None

    def check(self, n_labels: int) -> "Findings":
        """Refuse findings from a damaged file."""
        for values in self.thresholds.values():
            if values.shape != (n_labels,) or not ((values >= 0) & (values <= 1)).all():
                raise damaged("thresholds")
        if self.floors is not None and self.floors.on_from.shape != (n_labels,):
            raise damaged("floors")
        return self


def typical_row(X: Table, roles: Roles) -> np.ndarray | dict[str, Any] | None:
    """Return what explanations compare a row with: each column's median or commonest value.

    A table gives a dict. This is saved with the model, so a text, a column that the model does not
    read and a value that does not repeat are left blank. Sparse X and plain texts give None.
    """
    if isinstance(X, np.ndarray) and X.ndim == 2 and X.dtype.kind in "biuf":
        return _medians(X.astype(np.float64))
    if not isinstance(X, pd.DataFrame):
        return None
    X = X.set_axis(X.columns.map(str), axis=1)
    numbers = X.select_dtypes(["number", "bool"], exclude=["timedelta", "complex"])
    medians = _medians(numbers.to_numpy(np.float64, na_value=np.nan)).tolist()
    median_of = dict(zip(numbers.columns, medians, strict=True))
    shown = set(X.columns[[*(roles.numeric or ()), *(roles.other or ())]] if roles.names else X)
    typical: dict[str, Any] = {}
    for name in X:
        if name in median_of:
            typical[name] = median_of[name] if name in shown else np.nan
        else:
            typical[name] = _mode(X[name]) if name in shown else None
    return typical


def _medians(values: np.ndarray) -> np.ndarray:
    """Take a value that occurs, so that a column of codes gets a code."""
    middles = np.count_nonzero(~np.isnan(values), axis=0) // 2
    return np.sort(values, axis=0)[middles, np.arange(values.shape[1])]


def _mode(column: pd.Series) -> str | float | None:
    cells = [
        cell for cell in column.tolist() if isinstance(cell, str | int | float) and cell == cell
    ]
    return next((cell for cell, count in Counter(cells).most_common(1) if count > 1), None)
