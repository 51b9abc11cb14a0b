"""ScoreLinks: auto's chain, on the scores of another model."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, NoReturn

import numpy as np
from sklearn.base import BaseEstimator

from labelchain._base.errors import InputError
from labelchain._base.state import stored_as
from labelchain._base.threads import single_threaded_blas
from labelchain._base.training_data import TrainingData
from labelchain._base.types import Table, TableLike
from labelchain._links.auto.learner import HeadLearner, check_size
from labelchain._links.protocol import Learned
from labelchain._links.scores.pairing import paired_columns
from labelchain._links.scores.scorer import RecalibratedScores, as_scores
from labelchain._scorers.stacking import Stacked
from labelchain._scorers.task import FoldTask, first_fold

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
    # The scores are good as they come and the rows often few, so chance must not free the head.
    least_gain: ClassVar[float] = 8.0

    def prepare(self, X: TableLike, names: np.ndarray | None) -> Table:
        return as_scores(X)

    def learn(self, data: TrainingData, orders: Sequence[np.ndarray], chained: bool) -> Learned:
        names = None if data.feature_names is None else list(data.feature_names)
        columns = paired_columns(data.X.shape[1], names, data.label_names)
        check_size(data, "scores")
        rows, task = np.arange(len(data.Y)), FoldTask.of(data)
        if data.first_fold_only:
            rows, task = first_fold(data)
        with single_threaded_blas():
            scorer = RecalibratedScores.fit(X := data.X[rows], columns, task)
        logits = scorer.score(X, slice(None)).astype(np.float32)
        stacked = Stacked(scorer, _note(scorer, names, data.label_names), rows, task, logits)
        return self.chains_on(stacked, data, orders, chained, "scores")

    def for_order_search(self) -> "ScoreLearner":
        return self


def refuse_targets(estimator: ScoreLinks) -> NoReturn:
    raise InputError("The scores learner is for sets of labels, and not for multi-class targets.")


def _note(scorer: RecalibratedScores, names: list[str] | None, labels: list[str]) -> str:
    pairs = [
        f"{names[column] if names else f'column {column}'} → {label}"
        for column, label in zip(scorer.columns[:_SHOWN_PAIRS], labels, strict=False)
    ]
    return (
        f"read as {'logits' if scorer.margin is None else 'probabilities'}, and recalibrated with "
        f"slope {scorer.slope:.2f} and intercept {scorer.intercept:.2f}. "
        f"Paired {', '.join(pairs)}{', …' * (len(labels) > _SHOWN_PAIRS)}."
    )
