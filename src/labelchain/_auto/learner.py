"""AutoLinks: a stack of scorers under one chain."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from os import PathLike
from typing import Any, ClassVar

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.utils import Tags

from labelchain._auto.head_fit import fit_heads
from labelchain._auto.kinds import StackOptions
from labelchain._auto.schedule import Stacked, fit_stack
from labelchain._auto.scorers.names import Descriptions
from labelchain._auto.stack import StackedLinks
from labelchain._auto.task import FoldTask
from labelchain._features.views import as_raw_table
from labelchain._labels.training_data import TrainingData
from labelchain._links.protocol import HeldOut, Learned, Links
from labelchain._solvers.linear import Scorer
from labelchain._util.arrays import Table, TableLike, check_sparse_structure
from labelchain._util.errors import PastLimits
from labelchain._util.limits import MAX_AUTO_CELLS, MAX_AUTO_LABELS
from labelchain._util.parallel import map_jobs, single_threaded_blas
from labelchain._util.progress import report_progress
from labelchain._util.stored import stored_as

_FEWEST_ROWS = 5


@stored_as("auto")
class AutoLinks(BaseEstimator):
    """A learner that blends several models of X, and needs no tuning.

    It takes arrays, sparse matrices, lists of texts, and DataFrames with text, categories and
    missing values. Each scorer is trained on five inner folds. Their out-of-fold logits choose the
    scorers and their weights, train the chain, and give the model thresholds and calibration.

    Parameters
    ----------
    scorers : list of names or classifiers, optional
        From "logistic", "relevance", "characters", "rbf", "forest", "boosting", "embedding",
        "embedding-rbf", "names" and "tuned". A scikit-learn classifier is fitted for each label
        and fold, on the columns as numbers. None is every name that suits the data.
    embedding : str or path, optional
        A text encoder, by its name on the Hugging Face hub or its folder. One in ONNX form needs
        the `embed` extra, and any other the `tune` extra. `fit` downloads it; nothing else does.
    fine_tune : bool, default=False
        Also tune the `embedding` on the labels, as the scorer "tuned". It needs the `tune` extra,
        and takes minutes.
    descriptions : dict from label names or indices to texts, optional
        What labels mean, for the `embedding` to read beside their names. A class is named
        `target=class`. A label that no row has can then be predicted.
    time_limit : float, optional
        Seconds for `fit`, compiling aside. It skips the scorers that would not fit, with a
        warning, but always trains "logistic" and the calibration. Results may then not repeat.

    Examples
    --------
    >>> import labelchain as lc
    >>> data = lc.read_dataset("examples/tickets.csv", tags="tags")
    >>> chain = lc.ProbabilisticClassifierChain(lc.AutoLinks()).fit(data.X, data.Y)
    >>> chain.confidence(data.X[:3]).shape
    (3,)
    """

    # Stored models name the class by this path, which outlives any move.
    __module__ = "labelchain"

    def __init__(
        self,
        scorers: Sequence[str | BaseEstimator] | None = None,
        embedding: str | PathLike[str] | None = None,
        *,
        fine_tune: bool = False,
        descriptions: Descriptions | None = None,
        time_limit: float | None = None,
    ) -> None:
        self.scorers = scorers
        self.embedding = embedding
        self.fine_tune = fine_tune
        self.descriptions = descriptions
        self.time_limit = time_limit

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.input_tags.allow_nan = True
        return tags


class GivenLogits:
    """The scorer of held-out rows, whose X is their out-of-fold logits."""

    views = ()

    def prepare(self, X: TableLike) -> Table:
        return np.asarray(X)

    def row_cost(self, X: Table) -> int:
        return X.shape[1]

    def score(self, X: Table, rows: slice) -> np.ndarray:
        return X[rows].astype(np.float64)


class HeadLearner:
    """Fits a chain in each order on one logit a label."""

    holds_out: ClassVar[bool] = True
    least_gain: ClassVar[float] = 0.0

    def chains_on(
        self,
        stacked: Stacked,
        data: TrainingData,
        orders: Sequence[np.ndarray],
        chained: bool,
        topic: str,
    ) -> Learned:
        stack, note, rows, task, logits, shifts, unseen = stacked
        report_progress("Training the chain", 0.9)
        shared = self, replace(data, X=logits, Y=data.Y[rows]), task, chained
        *folds, final = zip(*map_jobs(_fit_order, shared, orders), strict=True)
        shifts = np.zeros(task.n_folds, np.float32) if shifts is None else shifts
        held_out = [
            HeldOut(rows[task.within(number)], links, logits[task.within(number)] + shifts[number])
            for number, links in enumerate(folds)
        ]
        chains = [self.reading(links, stack) for links in final]
        return Learned(chains, held_out, {topic: note}, unseen)

    def fit_order(
        self, data: TrainingData, task: FoldTask, order: np.ndarray, chained: bool
    ) -> list[Any]:
        """With logits for X, return links without each of `held_out_folds`, then on all rows."""
        ancestors = _ancestors(data.parents, order) if data.parents else None
        task = replace(task, Y=task.Y[:, order])
        fits = fit_heads(
            data.X[:, order], data.Y[:, order], task, ancestors, chained, self.least_gain
        )
        return [StackedLinks(GivenLogits(), fit.coupling, order, fit.head) for fit in fits]

    def reading(self, links: Any, stack: Scorer) -> Links:
        """Return links that get their logits from the stack."""
        return replace(links, scorer=stack)


@dataclass(frozen=True)
class AutoLearner(HeadLearner):
    """Fits one stack, and on it a chain in each order."""

    estimator: AutoLinks

    @property
    def _options(self) -> StackOptions:
        return StackOptions(**self.estimator.get_params(deep=False))

    def prepare(self, X: TableLike, names: np.ndarray | None) -> Table:
        self._options.check()
        X = as_raw_table(X)
        check_sparse_structure(X)
        return X

    def learn(self, data: TrainingData, orders: Sequence[np.ndarray], chained: bool) -> Learned:
        check_size(data, "auto")
        reusable = {} if data.reusable is None else data.reusable
        if not isinstance(stacked := reusable.get("stack"), Stacked):
            reusable["stack"] = stacked = fit_stack(data, self._options)
        return self.chains_on(stacked, data, orders, chained, "scorers")

    def for_order_search(self) -> "AutoLearner":
        return AutoLearner(AutoLinks(["logistic"]))


def check_size(data: TrainingData, learner: str) -> None:
    n_rows, n_labels = data.Y.shape
    if n_labels > MAX_AUTO_LABELS or data.Y.size > MAX_AUTO_CELLS:
        raise PastLimits(
            f"{n_rows:,} rows of {n_labels:,} labels are past the limits of the {learner} learner: "
            f"{MAX_AUTO_LABELS:,} labels, and {MAX_AUTO_CELLS:,} rows times labels."
        )
    if (n_rows if data.groups is None else len(np.unique(data.groups))) < _FEWEST_ROWS:
        unit = "rows" if data.groups is None else "groups"
        raise PastLimits(
            f"The {learner} learner needs at least {_FEWEST_ROWS} {unit}, for its folds."
        )


@single_threaded_blas()
def _fit_order(
    shared: tuple[HeadLearner, TrainingData, FoldTask, bool], order: np.ndarray
) -> list[Links]:
    learner, data, task, chained = shared
    return learner.fit_order(data, task, order, chained)


def _ancestors(parents: Sequence[Sequence[int]], order: np.ndarray) -> sparse.csr_array:
    above = np.zeros((len(order), len(order)), bool)
    for child in order:
        for parent in parents[child]:
            above[child] |= above[parent]
            above[child, parent] = True
    return sparse.csr_array(above[np.ix_(order, order)], dtype=np.float32)
