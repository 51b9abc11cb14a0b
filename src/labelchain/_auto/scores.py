"""ScoreLinks: auto's chain, on the scores of another model."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import takewhile
from typing import ClassVar, NoReturn

import numpy as np
import pandas as pd
from scipy.special import logit
from sklearn.base import BaseEstimator

from labelchain._auto.blend import CellSample, fit_pooled
from labelchain._auto.head_fit import HeadLearner, Stacked, head_task
from labelchain._auto.learner import check_size
from labelchain._auto.stack import bounded
from labelchain._auto.task import FoldTask
from labelchain._labels.training_data import TrainingData
from labelchain._labels.values import default_names
from labelchain._links.protocol import Learned
from labelchain._util.arrays import Table, TableLike, as_numbers, is_sparse
from labelchain._util.errors import InputError
from labelchain._util.messages import listed
from labelchain._util.parallel import single_threaded_blas
from labelchain._util.stored import damaged, stored_as

# Probabilities are clipped to a margin from 0 and 1. These are the bounds of that margin.
_NARROWEST, _WIDEST = 1e-7, 0.05
# The penalty on the slope, which would be infinite if the scores separated a few rows perfectly.
_RIDGE = 0.1
# A model of logits refuses new scores that all lie in 0 to 1, if logits would do so with less than
# this chance. It looks at no more than this many rows.
_CHANCE, _TELLING_ROWS = 1e-6, 1000
_SHOWN_PAIRS = 30


@stored_as("scores")
class ScoreLinks(BaseEstimator):
    """A learner for the scores that another model gives each label.

    X has one column a label: probabilities if all training values lie in 0 to 1, and otherwise
    logits. Columns are paired with labels by name where the names show them, as `logit_joy` and
    `p(joy)` do, and otherwise by their order. The scores must be of rows that their model was not
    trained on. They are recalibrated and put under a chain, which has thresholds and calibration.

    Examples
    --------
    >>> import labelchain as lc
    >>> data = lc.read_dataset("examples/scores.csv", tags="tags", ignore="ticket")
    >>> chain = lc.ProbabilisticClassifierChain(lc.ScoreLinks()).fit(data.X, data.Y)
    >>> chain.confidence(data.X[:3]).shape
    (3,)
    """

    # Stored models name the class by this path, which outlives any move.
    __module__ = "labelchain"


@dataclass(frozen=True)
class ScoreLearner(HeadLearner):
    estimator: ScoreLinks
    # The scores are already good and the rows often few, so a small gain is probably chance.
    least_gain: ClassVar[float] = 8.0

    def prepare(self, X: TableLike, names: np.ndarray | None) -> Table:
        return _as_scores(X)

    def learn(self, data: TrainingData, orders: Sequence[np.ndarray], chained: bool) -> Learned:
        names = None if data.feature_names is None else list(data.feature_names)
        columns = paired_columns(data.X.shape[1], names, data.label_names)
        check_size(data, "scores")
        rows, task = head_task(data, FoldTask.of(data))
        X = data.X[rows]
        with single_threaded_blas():
            scorer = RecalibratedScores.fit(X, columns, task)
        logits = scorer.score(X, slice(None)).astype(np.float32)
        stacked = Stacked(scorer, _note(scorer, names, data.label_names), rows, task, logits)
        return self.chains_on(stacked, data, orders, chained, "scores")


def refuse_targets(estimator: ScoreLinks) -> NoReturn:
    raise InputError("The scores learner is for sets of labels, and not for multi-class targets.")


def _note(scorer: "RecalibratedScores", names: list[str] | None, labels: list[str]) -> str:
    pairs = [
        f"{names[column] if names else f'column {column}'} → {label}"
        for column, label in zip(scorer.columns[:_SHOWN_PAIRS], labels, strict=False)
    ]
    if len(labels) > _SHOWN_PAIRS:
        pairs.append("…")
    return (
        f"read as {'logits' if scorer.margin is None else 'probabilities'}, and recalibrated with "
        f"slope {scorer.slope:.2f} and intercept {scorer.intercept:.2f}. "
        f"Paired {', '.join(pairs)}."
    )


@stored_as("recalibrated_scores")
@dataclass(frozen=True, eq=False)
class RecalibratedScores:
    """Label j has the logit `slope * z + intercept`, where z comes from `X[:, columns[j]]`.

    With a `margin`, X holds probabilities, and z is their logit. Otherwise X is z itself.
    `chance_in_0_to_1` is about the share of training scores that lay between 0 and 1.
    """

    columns: np.ndarray
    margin: float | None
    chance_in_0_to_1: float
    slope: float = 1.0
    intercept: float = 0.0
    views = reads = ()

    def __post_init__(self) -> None:
        is_whole = self.columns.dtype.kind == "i" and self.columns.ndim == 1
        if not is_whole or sorted(self.columns.tolist()) != list(range(len(self.columns))):
            raise damaged("columns")
        if not (self.margin is None or 0 < self.margin < 0.5):
            raise damaged("margin")
        if not 0 < self.chance_in_0_to_1 <= 1:
            raise damaged("chance_in_0_to_1")

    @classmethod
    def fit(cls, X: np.ndarray, columns: np.ndarray, task: FoldTask) -> "RecalibratedScores":
        in_0_to_1, margin = (X >= 0) & (X <= 1), None
        # A row's scores are correlated, so also estimate the chance from whole rows.
        of_rows = float(in_0_to_1.all(axis=1).mean()) ** (1 / X.shape[1])
        chance = max(float(in_0_to_1.sum() + 1) / (X.size + 1), of_rows)
        if in_0_to_1.all():
            # If scores are rounded to 0.01, a 0 may be anything under 0.005. So clip it to that.
            nearest = np.minimum(X, 1 - X).min(where=(X > 0) & (X < 1), initial=1)
            margin = float(np.clip(nearest / 2, _NARROWEST, _WIDEST))
        z = cls(columns, margin, chance)._stated_logits(X)
        centre, scale = float(z.mean()), float(z.std()) or 1.0
        base = float(task.base_logits.mean())
        cells = CellSample.draw(task, base + (z - centre) / scale)
        terms = np.column_stack([(cells.of(z) - centre) / scale, np.ones(len(cells.rows))])
        fit = fit_pooled(terms, np.full(len(terms), base), cells, _RIDGE * np.eye(2))
        slope, shift = float(fit.weights[0]) / scale, float(fit.weights[1])
        return cls(columns, margin, chance, slope, base + shift - slope * centre)

    def prepare(self, X: TableLike) -> Table:
        scores = _as_scores(X)
        if self.margin is not None:
            fault = "is outside 0 to 1, and this model was trained on probabilities"
            _refuse_cells((scores < 0) | (scores > 1), X, fault)
        elif 0 <= scores.min() < scores.max() <= 1:
            # Copies of one row are no more evidence than that row.
            n_cells = np.unique(scores[:_TELLING_ROWS], axis=0).size
            if self.chance_in_0_to_1**n_cells < _CHANCE:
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


def _as_scores(X: TableLike) -> np.ndarray:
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
        missing = "is missing. Each label needs a score in each row, so remove empty rows"
        _refuse_cells(np.isnan(scores), X, missing)
        infinite = "is infinite. Use the probabilities, which may be 0 or 1"
        _refuse_cells(np.isinf(scores), X, infinite)
    return scores


def _refuse_cells(is_faulty: np.ndarray, X: TableLike, fault: str) -> None:
    if is_faulty.any():
        column = int(is_faulty.any(axis=0).argmax())
        name = X.columns[column] if isinstance(X, pd.DataFrame) else column
        raise InputError(f"A score in column {name!r} {fault}.")


# Which column of scores belongs to which label.


def paired_columns(n_columns: int, names: list[str] | None, labels: list[str]) -> np.ndarray:
    """Return each label's column: by name if the names show the labels, and otherwise by place."""
    shown = _shown_labels(names, labels) if names and labels != default_names(len(labels)) else {}
    spare = [name for column, name in enumerate(names or ()) if column not in shown]
    lacking = [label for at, label in enumerate(labels) if at not in shown.values()]
    hints = f" No label is named by {listed(spare)}." if shown and spare else ""
    hints += f" No column names {listed(lacking)}." if shown and lacking else ""
    if n_columns != len(labels):
        hints += " Leave out those that are not scores." if n_columns > len(labels) else ""
        raise InputError(
            f"The scores learner takes one column for each label, but there are {n_columns:,} "
            f"columns and {len(labels):,} labels.{hints}"
        )
    if not lacking:
        return np.argsort(list(shown.values()))
    if any(column != label for column, label in shown.items()):
        raise InputError(
            f"Some columns of scores name a label, and are not in the labels' order.{hints} "
            "Name each column after its label, or put them in order."
        )
    return np.arange(n_columns)


def _shown_labels(names: list[str], labels: list[str]) -> dict[int, int]:
    """Map each column that shows a label to it: `logit_joy` shows `joy`, and also `y_joy`."""
    own, wanted = _cores(names), {core: at for at, core in enumerate(_cores(labels))}
    if len(wanted) == len(labels) and sorted(own) == sorted(wanted):
        return {column: wanted[core] for column, core in enumerate(own)}
    # Otherwise a column shows the longest label whose words it has in a row.
    words = [_words(label) for label in labels]
    shared = _shared_start(words)
    phrases = {f" {' '.join(own[shared:] or own)} ": at for at, own in enumerate(words)}
    shown = {}
    for column, name in enumerate(names):
        text = f" {' '.join(_words(name))} "
        if found := [phrase for phrase in phrases if phrase in text]:
            shown[column] = phrases[max(found, key=len)]
    return shown


def _cores(names: list[str]) -> list[str]:
    """Strip what all the names begin with, and what they all end with."""
    cores = [re.sub(r"[\s_-]", "", name.casefold()) for name in names]
    # Each pass reverses the names, so the second strips their ends and turns them back.
    for _ in range(2):
        start = _shared_start(cores)
        cores = [core[start:][::-1] for core in cores]
    return cores


def _shared_start(sequences: Sequence[Sequence[str]]) -> int:
    return len(list(takewhile(lambda parts: len(set(parts)) == 1, zip(*sequences, strict=False))))


def _words(name: str) -> list[str]:
    return re.findall(r"[^\W_]+", name.casefold())
