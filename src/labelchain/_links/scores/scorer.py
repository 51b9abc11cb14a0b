"""Another model's scores as one logit a label."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import logit

from labelchain._base.errors import InputError
from labelchain._base.field_types import check_field_types
from labelchain._base.state import damaged, stored_as
from labelchain._base.types import State, Table, TableLike, is_sparse
from labelchain._features.coercion import as_numbers
from labelchain._scorers.pooled import Cells, fit_pooled
from labelchain._scorers.stack import bounded
from labelchain._scorers.task import FoldTask

# A probability counts as no nearer to 0 or 1 than a margin within these bounds.
_NARROWEST, _WIDEST = 1e-7, 0.05
# Keeps the slope finite where a few rows are all told apart.
_RIDGE = 0.1
# Scores are taken for probabilities if chance would put them all in 0 to 1 this rarely.
_CHANCE, _TELLING_ROWS = 1e-6, 1000


@stored_as("recalibrated_scores")
@dataclass(frozen=True, eq=False)
class RecalibratedScores:
    """Label j has the logit `slope * z + intercept`, where z comes from `X[:, columns[j]]`.

    With a `margin`, X holds probabilities. Otherwise it is z, and a score lay in 0 to 1 with about
    the `chance_in_unit` in training.
    """

    columns: np.ndarray
    margin: float | None
    chance_in_unit: float
    slope: float = 1.0
    intercept: float = 0.0
    views = ()

    def __post_init__(self) -> None:
        is_whole = self.columns.dtype.kind == "i" and self.columns.ndim == 1
        if not is_whole or sorted(self.columns.tolist()) != list(range(len(self.columns))):
            raise damaged("columns")
        if not (self.margin is None or 0 < self.margin < 0.5):
            raise damaged("margin")
        if not 0 < self.chance_in_unit <= 1:
            raise damaged("chance_in_unit")

    @classmethod
    def from_state(cls, state: State) -> "RecalibratedScores":
        if "is_signed" in state:
            # Format 3 recorded only whether some score was below 0.
            state["chance_in_unit"] = 0.5 if state.pop("is_signed") else 1.0
        check_field_types(cls, state)
        return cls(**state)

    @classmethod
    def fit(cls, X: np.ndarray, columns: np.ndarray, task: FoldTask) -> "RecalibratedScores":
        in_unit, margin = (X >= 0) & (X <= 1), None
        # A row's scores may lie there together, more often than each one's own chance explains.
        of_rows = float(in_unit.all(axis=1).mean()) ** (1 / X.shape[1])
        chance = max(float(in_unit.sum() + 1) / (X.size + 1), of_rows)
        if in_unit.all():
            # A rounded 0 stands for anything under half of the smallest step.
            nearest = np.minimum(X, 1 - X).min(where=(X > 0) & (X < 1), initial=1)
            margin = float(np.clip(nearest / 2, _NARROWEST, _WIDEST))
        z = cls(columns, margin, chance)._stated_logits(X)
        centre, scale, base = float(z.mean()), float(z.std()) or 1.0, float(task.bases.mean())
        cells = Cells.sample(task, base + (z - centre) / scale)
        terms = np.column_stack([(cells.of(z) - centre) / scale, np.ones(len(cells.rows))])
        bounds = np.full(2, -np.inf), np.zeros(2, bool)
        fit = fit_pooled(terms, np.full(len(terms), base), cells, _RIDGE * np.eye(2), *bounds)
        slope, shift = float(fit.weights[0]) / scale, float(fit.weights[1])
        return cls(columns, margin, chance, slope, base + shift - slope * centre)

    def prepare(self, X: TableLike) -> Table:
        scores = as_scores(X)
        if self.margin is not None:
            fault = "is outside 0 to 1, and this model was trained on probabilities"
            _refuse_cells((scores < 0) | (scores > 1), X, fault)
        elif 0 <= scores.min() < scores.max() <= 1:
            # Copies of one row are no more evidence than that row.
            n_cells = np.unique(scores[:_TELLING_ROWS], axis=0).size
            if self.chance_in_unit**n_cells < _CHANCE:
                raise InputError(
                    "These scores all lie in 0 to 1, as probabilities do, but this model was "
                    "trained on scores of another scale, such as logits. Give it those, or train "
                    "it on probabilities."
                )
        return scores

    def row_cost(self, X: Table) -> int:
        return X.shape[1] ** 2

    def score(self, X: Table, rows: slice) -> np.ndarray:
        if X.shape[1] != len(self.columns):
            raise InputError(f"There are {X.shape[1]} scores for {len(self.columns)} labels.")
        return bounded(self.slope * self._stated_logits(X[rows]) + self.intercept)

    def _stated_logits(self, X: np.ndarray) -> np.ndarray:
        z = X.take(self.columns, axis=1).astype(np.float64, copy=False)
        return z if self.margin is None else logit(z.clip(self.margin, 1 - self.margin))


def as_scores(X: TableLike) -> np.ndarray:
    """Return a dense array of finite numbers."""
    for name, kind in X.infer_objects().dtypes.items() if isinstance(X, pd.DataFrame) else ():
        if not pd.api.types.is_numeric_dtype(kind):
            raise InputError(
                f"Column {name!r} does not hold numbers. The scores learner takes one column of "
                "scores for each label, so leave out the others."
            )
    scores = as_numbers(X)
    scores = scores.toarray() if is_sparse(scores) else scores
    if not np.isfinite(scores).all():
        _refuse_cells(
            np.isnan(scores),
            X,
            "is missing. Each label needs a score in each row, so remove empty rows",
        )
        _refuse_cells(
            np.isinf(scores), X, "is infinite. Use the probabilities, which may be 0 or 1"
        )
    return scores


def _refuse_cells(is_faulty: np.ndarray, X: TableLike, fault: str) -> None:
    if is_faulty.any():
        column = int(is_faulty.any(axis=0).argmax())
        name = X.columns[column] if isinstance(X, pd.DataFrame) else column
        raise InputError(f"A score in column {name!r} {fault}.")
