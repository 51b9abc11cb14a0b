"""Fitting the head, which is the chain on top of a stack, to the stack's held-out logits.

There are two stages. The first fits one set of weights for all links, on the inputs that
`stack.terms` computes. In the second, each link gets a ridge regression of its own. Its inputs are
its label's logit, every label's probability, and the earlier labels' residuals, which are their
0/1 values less their probabilities. The earlier labels thus enter each link linearly, as the
compiled search needs.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar, NamedTuple

import numpy as np
from scipy import sparse

from labelchain._auto.blend import CellSample, fit_pooled
from labelchain._auto.stack import N_TERMS, Head, StackedLinks, above, marginals, terms
from labelchain._auto.task import FoldTask, log_loss
from labelchain._labels.training_data import Split, TrainingData
from labelchain._labels.values import UNKNOWN
from labelchain._links.protocol import HeldOut, Learned, Learner, Links
from labelchain._solvers.design import Design
from labelchain._solvers.lanes import WIDTH
from labelchain._solvers.linear import Scorer
from labelchain._solvers.logistic import LaneFit, LaneGroup
from labelchain._util.arrays import Table, TableLike, row_blocks
from labelchain._util.errors import InputError
from labelchain._util.parallel import map_jobs, run_each, single_threaded_blas
from labelchain._util.progress import report_progress

# The values of C to try.
_GRID = 10 ** np.arange(-2, 1.1, 0.5)
# The ridge penalties on the weights of a link's own logit, of a label's probability, and of the
# intercept. They are relative to the penalty on the weight of an earlier label's residual.
_ON_OWN, _ON_EXPECTED, _ON_INTERCEPT = 30.0, 3.0, 0.3
_TOLERANCE, _MAX_STEPS = 1e-3, 30
# This many held-out rows times labels are enough to choose C, and to give the thresholds and the
# calibration. Each split costs a fit of every link, so further ones are skipped.
_TUNING_CELLS = 1_500_000
# See `sparse_cutoff`, which judges by a sample of so many rows.
_SPARE_ENTRIES, _SAMPLED_ROWS = 24, 2000


class Stacked(NamedTuple):
    """A stack, a `note` that says what is in it, and its `logits` for the held-out `rows`.

    The head may learn from those rows alone, and `task` is theirs.
    """

    stack: Scorer
    note: str
    rows: np.ndarray
    task: FoldTask
    logits: np.ndarray
    # What to add to the logits of each of the task's splits: see `Blend.split_shifts`.
    shifts: np.ndarray | None = None
    # Labels that no training row has, but that the "names" scorer can predict from their names.
    unseen: Sequence[int] = ()


def head_task(data: TrainingData, task: FoldTask) -> tuple[np.ndarray, FoldTask]:
    """Return the rows that a task holds out, and a task whose splits test each of those once."""
    rows = task.held_out_rows
    if len(rows) < len(data.Y):
        task = FoldTask.of(data.take(rows))
    if len(task.splits) < 2:
        raise InputError(
            "There are too few rows, or groups, to hold out a fifth of them and learn from it. "
            "That is needed for fine-tuning, and for a transformer that learns from the labels."
        )
    return rows, task


def tuning_splits(task: FoldTask) -> Sequence[Split]:
    return task.splits[: math.ceil(_TUNING_CELLS * len(task.splits) / task.Y.size)]


class GivenLogits:
    """Stands in for the stack while held-out rows are answered: their X is already logits."""

    views = reads = ()

    def prepare(self, X: TableLike) -> Table:
        return np.asarray(X)

    def row_cost(self, X: Table) -> int:
        return X.shape[1]

    def score(self, X: Table, rows: slice) -> np.ndarray:
        return X[rows].astype(np.float64)


class HeadLearner(Learner):
    """Fits a chain in each order on one logit a label."""

    holds_out: ClassVar[bool] = True
    # A weaker penalty is chosen only if it lowers the held-out loss by so many nats.
    least_gain: ClassVar[float] = 0.0

    def chains_on(
        self,
        stacked: Stacked,
        data: TrainingData,
        orders: Sequence[np.ndarray],
        chained: bool,
        topic: str,
    ) -> Learned:
        report_progress("Training the chain", 0.9)
        data = replace(data, X=stacked.logits, Y=data.Y[stacked.rows])
        by_order = map_jobs(partial(self.fit_order, data, stacked.task, chained=chained), orders)
        *by_split, final = zip(*by_order, strict=True)
        held_out = []
        for number, links in enumerate(by_split):
            test = stacked.task.splits[number].test
            shift = 0 if stacked.shifts is None else stacked.shifts[number]
            held_out.append(HeldOut(stacked.rows[test], links, stacked.logits[test] + shift))
        chains = [_on_stack(links, stacked.stack) for links in final]
        return Learned(chains, held_out, {topic: stacked.note}, stacked.unseen)

    @single_threaded_blas()
    def fit_order(
        self, data: TrainingData, task: FoldTask, order: np.ndarray, chained: bool
    ) -> Sequence[Links]:
        """With logits for X, return links for each of `tuning_splits`, then from all the rows.

        Each link learns to predict `task.Y`, and reads the earlier labels from `data.Y`. The two
        differ in a hierarchy, where `task.Y` has a child as unknown if a parent is off.
        """
        z, Y = data.X[:, order], data.Y[:, order]
        task = replace(task, Y=task.Y[:, order])
        ancestors = _ancestors(data.parents, order) if data.parents else None
        cutoff = sparse_cutoff(z, Y, ancestors)
        n_labels, centre = task.n_labels, z.mean(axis=0)

        def inputs(rows: slice) -> _Inputs:
            proba = marginals(z[rows], ancestors)
            expected = above(proba, cutoff)
            # An unknown label gets a residual of 0, and so tells later links nothing.
            residuals = np.where(Y[rows] == UNKNOWN, 0, Y[rows] - expected) * np.float32(chained)
            return _Inputs(z[rows], proba, expected, residuals)

        pooled, offset = _fit_shared(z, inputs, task)
        blocks = row_blocks(*z.shape)
        scattered = sparse.vstack([inputs(rows).individual() for rows in blocks], "csr")
        scattered.indices = scattered.indices.astype(np.int32, copy=False)
        n_fits = len(tuning_splits(task)) + 1
        # A link's weights are on the probabilities, the residuals, its own logit, and a constant.
        weights = np.zeros((n_fits, 2 * n_labels + 2, n_labels), np.float32)

        def fit_group(first: int) -> None:
            links = slice(first, min(first + WIDTH, n_labels))
            width = links.stop - first
            dense = np.hstack([offset[:, links], z[:, links] - centre[links]]).astype(np.float32)
            n_features = 2 * width + n_labels
            ones, columns = np.ones(n_features), np.arange(n_features)
            design = Design(dense, scattered, ones, 0 * ones, columns, n_features)
            group = LaneGroup(design, task.Y, task.weight, first, chained=True)
            for fitted, table in zip(weights, _tuned(group, task, self.least_gain), strict=True):
                fitted[: len(table) - 2 * width - 1, links] = table[2 * width : -1, :width]
                fitted[-2, links] = table[width:].diagonal()[:width]
                fitted[-1, links] = table[-1, :width]

        run_each(fit_group, range(0, n_labels, WIDTH)[::-1], task.n_threads)
        fits = []
        for fitted in weights:
            own, intercept = fitted[-2:].astype(np.float64)
            coupling = np.triu(fitted[n_labels:-2] + pooled[-2] * chained, 1)
            intercept += pooled[-1] - own * centre
            from_expected = fitted[:n_labels] - coupling
            head = Head(intercept, 1 + own, pooled[:N_TERMS], from_expected, cutoff, ancestors)
            fits.append(StackedLinks(GivenLogits(), coupling, order, head))
        return fits


def _on_stack(part: Any, stack: Scorer) -> Any:
    """Put the stack in the place of the `GivenLogits` that links read, directly or by a head."""
    scorer = stack if isinstance(part.scorer, GivenLogits) else _on_stack(part.scorer, stack)
    return replace(part, scorer=scorer)


def _ancestors(parents: Sequence[Sequence[int]], order: np.ndarray) -> sparse.csr_array:
    is_above = np.zeros((len(order), len(order)), bool)
    for child in order:
        for parent in parents[child]:
            is_above[child] |= is_above[parent]
            is_above[child, parent] = True
    return sparse.csr_array(is_above[np.ix_(order, order)], dtype=np.float32)


class _Inputs(NamedTuple):
    """What the links see of a block of rows. `expected` is `above(proba, cutoff)`."""

    z: np.ndarray
    proba: np.ndarray
    expected: np.ndarray
    residuals: np.ndarray

    def shared(self) -> list[np.ndarray]:
        """Return the inputs whose weights all links share; the last is for the intercept."""
        earlier = self.residuals.cumsum(axis=1) - self.residuals
        return [*terms(self.z, self.proba), earlier, np.ones_like(self.z)]

    def individual(self) -> sparse.csr_array:
        """Return the inputs for which each link has weights of its own."""
        parts = [sparse.csr_array(part) for part in (self.expected, self.residuals)]
        return sparse.hstack(parts, "csr", np.float32)


def sparse_cutoff(
    z: np.ndarray, Y: np.ndarray, ancestors: sparse.csr_array | None, spare: int = _SPARE_ENTRIES
) -> float:
    """Return the probability below which a label is left out of the links' inputs, for speed.

    It is set so that an average row keeps two probabilities for each label that is on, and `spare`
    more. It is at most 0.5.
    """
    kept = (spare + 2 * np.count_nonzero(Y == 1) / len(Y)) / Y.shape[1]
    sample = marginals(z[:: math.ceil(len(Y) / _SAMPLED_ROWS)], ancestors)
    return min(float(np.quantile(sample, 1 - kept)), 0.5) if kept < 1 else 0.0


def _fit_shared(
    z: np.ndarray, inputs: Callable[[slice], _Inputs], task: FoldTask
) -> tuple[np.ndarray, np.ndarray]:
    """Return the weights that all links share, and the logits that they give."""
    cells, blocks = CellSample.draw(task, z), row_blocks(*z.shape)
    sampled = [[cells.of(term, rows.start) for term in inputs(rows).shared()] for rows in blocks]
    features = np.vstack(list(map(np.column_stack, sampled)), dtype=np.float64)
    pooled = fit_pooled(features, cells.of(z), cells, np.eye(features.shape[1])).weights
    offset = z.copy()
    for rows in blocks:
        for weight, term in zip(pooled, inputs(rows).shared(), strict=True):
            offset[rows] += np.float32(weight) * term
    return pooled, offset


def _tuned(group: LaneGroup, task: FoldTask, least_gain: float) -> list[np.ndarray]:
    """Raise C while the held-out loss falls. Return the weights by split, then for all rows."""
    fits = [_RidgeFit(group, split) for split in tuning_splits(task)]
    best_C, best_weights = _GRID[0], [fit.weights for fit in fits]
    lowest = previous = np.inf
    for C in _GRID:
        loss = 0.0
        for fit in fits:
            fit.solve(C, _TOLERANCE, _MAX_STEPS)
            test = fit.split.test
            loss += log_loss(fit.held_out_logits(), task.Y[test, group.links], task.weight[test])
        if not loss < previous:
            break
        previous = loss
        if loss < lowest - least_gain:
            best_C, best_weights, lowest = C, [fit.weights.copy() for fit in fits], loss
    final = _RidgeFit(group, Split.all_training(len(task.Y)))
    final.weights[:] = np.mean(best_weights, axis=0)
    final.solve(best_C, _TOLERANCE, _MAX_STEPS)
    return [*best_weights, final.weights]


class _RidgeFit(LaneFit):
    """The second stage, for a group of links that the solver fits together.

    The design matrix starts with a column for each link's logit from the first stage, whose weight
    is fixed at 1. A column for each link's logit from the stack follows. A link reads only its own
    two of those columns, and the mask hides the others.
    """

    def __init__(self, group: LaneGroup, split: Split) -> None:
        super().__init__(group, split)
        width, mask = group.n_links, self._problem.mask
        offsets, own_logits = slice(width), slice(width, 2 * width)
        self.weights[offsets] = np.eye(width, WIDTH)
        self.weights[-1] = 0
        mask[offsets] = 0
        mask[own_logits] = np.eye(width, WIDTH) * mask[-1]
        self._strength = np.ones((len(mask), 1))
        self._strength[offsets] = 0
        self._strength[own_logits] = _ON_OWN
        self._strength[2 * width : len(mask) - 1 - group.n_labels_seen] = _ON_EXPECTED
        self._strength[-1] = _ON_INTERCEPT

    def _penalise(self, C: np.ndarray | float) -> None:
        self._problem.penalty[:] = self._strength / C
