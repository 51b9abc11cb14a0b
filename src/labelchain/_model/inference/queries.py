"""Asking a distribution about all rows of X, a block at a time, so that memory stays flat.

`Batch.run` takes each block from features to logits to search. The functions after it are the
questions: each allocates its result, and has `run` fill it.
"""

import math
import warnings
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass, replace

import numpy as np

from labelchain._labels.layout import Layout
from labelchain._links.protocol import Scores
from labelchain._losses.base import Choices, DecidingLoss
from labelchain._model.inference import beliefs
from labelchain._model.inference import mixture as mixture_search
from labelchain._model.inference.beliefs import MOST_GROWTH
from labelchain._model.inference.mixture import ConstrainedMixture, Joint, Mixture
from labelchain._search.classes import ClassTrees
from labelchain._search.constraints import Unsatisfiable, check_satisfiable
from labelchain._search.strategies import Effort, Exact, SearchRequest, Strategy
from labelchain._search.sums import Sums, normalised
from labelchain._search.trees import NO_SET
from labelchain._util.arrays import Table, naming_bad_columns, take_rows
from labelchain._util.errors import (
    ErrorBoundWarning,
    InputError,
    NonFiniteLogits,
    SearchBudgetWarning,
)
from labelchain._util.limits import MAX_RESULT_BYTES, MAX_ROW_CELLS
from labelchain._util.parallel import count_threads, run_each, single_threaded_blas

# The transformer takes this many rows at a time.
TRANSFORMED_ROWS = 8192
# So few nodes are over in well under a second.
_BRIEF_NODES = 10**7
_SMALL_PRODUCT = 2**18
_MOST_KEPT_SCORES = 2**24
_USUAL_SIZES, _NODES_A_BLOCK, _MOST_ROWS = 16, 2**23, 1024
# A quick search has a small budget, so it counts as no nodes when blocks are scheduled.
_QUICK, _FIRST_ROW = Effort(0, 1), slice(0, 1)
# Most rows of classes are proved within this many nodes; the rest take the general route.
_QUICK_CLASS_NODES = 2000

# Takes the links' input, the block's rows in that input, and the same rows' place in the batch.
_BlockTask = Callable[[Table, slice, slice], None]


@dataclass(frozen=True, eq=False)
class SearchResult:
    """The label sets that a search found.

    Attributes
    ----------
    labels : ndarray of shape (n, m), or (n, k, m) from `top_k`
        In Y's column order. Where fewer than k sets are allowed, or an unproved search
        found fewer, the rest hold -1.
    log_proba : ndarray of shape (n,), or (n, k) from `top_k`
        The model's log P(labels | x), not rescaled for constraints or given labels.
    nodes : ndarray of shape (n,)
        Nodes of the probability tree that the search visited.
    optimal : ndarray of shape (n,)
        True only where the answer is proved to be the most probable one allowed.

    Examples
    --------
    >>> import labelchain as lc
    >>> chain = lc.ProbabilisticClassifierChain().fit([[0], [1]], [[0, 1], [1, 0]])
    >>> chain.search([[1]]).optimal.tolist()
    [True]
    """

    labels: np.ndarray
    log_proba: np.ndarray
    nodes: np.ndarray
    optimal: np.ndarray


@dataclass(slots=True)
class Inputs:
    """Checked rows of X, and what earlier questions have worked out about them."""

    # The links' input or, if there is a `transform`, rows that are too many to transform at once.
    X: Table
    transform: Callable[[Table], Table] | None = None
    # The names of the columns, for messages.
    names: np.ndarray | None = None
    # If this is not None, the first question leaves the rows' logits here, for later ones.
    scores: Scores | None = None
    # Likewise for marginals with no given label, by constraints and number of samples. Beside the
    # sums is a mask of the rows that are within the error bound.
    beliefs: dict[tuple[ConstrainedMixture, int], tuple[Sums, np.ndarray]] | None = None

    def take(self, rows: np.ndarray) -> "Inputs":
        scores = _take_scores(self.scores, rows) if self.scores else None
        return Inputs(take_rows(self.X, rows), self.transform, self.names, scores)


@dataclass(slots=True)
class Batch:
    """Some rows, and the distribution that they are put to: a mixture under constraints."""

    mixture: Mixture
    constrained: ConstrainedMixture
    inputs: Inputs
    given: np.ndarray | None
    n_jobs: int | None
    # How many draws stand in for the label sets, where those are too many to list.
    n_samples: int

    def take(self, rows: np.ndarray) -> "Batch":
        given = None if self.given is None else self.given[rows]
        return replace(self, inputs=self.inputs.take(rows), given=given)

    @property
    def n_rows(self) -> int:
        return self.inputs.X.shape[0]

    @property
    def is_restricted(self) -> bool:
        return self.given is not None or not self.constrained.allowed_sets.is_everything

    def run(self, effort: Effort, search: Callable[[Joint, slice], None]) -> None:
        """Call `search` on each block of rows. `effort` is that of one row in one member."""
        kept = self.inputs.scores
        # Links that are not compiled ask their classifiers at every node, so have nothing to keep.
        keeps = kept == {} and self.mixture.costs.threaded
        by_block: dict[int, Scores] = {}

        def run_block(X: Table, rows: slice, place: slice) -> None:
            given = None if self.given is None else self.given[place]
            logits = _take_scores(kept, place) if kept else {}
            # The three steps: features, then logits, then search.
            if not logits:
                X, rows = self.mixture.features(X, rows)
            try:
                joint = Joint.of(self.constrained, X, rows, given, logits)
                search(joint, place)
            except Unsatisfiable as clash:
                raise Unsatisfiable(place.start + clash.row) from None
            if keeps and len(logits) * self.n_rows * self.mixture.n_labels <= _MOST_KEPT_SCORES:
                by_block[place.start] = logits

        self.each_block(effort, run_block)
        if by_block:
            blocks = [by_block[start] for start in sorted(by_block)]
            self.inputs.scores = {
                key: np.concatenate([block[key] for block in blocks]) for key in blocks[0]
            }

    def each_block(self, effort: Effort, task: _BlockTask) -> None:
        """Call `task` on blocks of the links' input, on several threads where that pays."""
        inputs = self.inputs
        # Once the logits are kept, nothing reads X, so it need not be transformed.
        if inputs.transform is None or inputs.scores:
            self._run_part(inputs.X, 0, inputs.names, effort, task)
            return
        for start in range(0, self.n_rows, TRANSFORMED_ROWS):
            part = take_rows(inputs.X, slice(start, start + TRANSFORMED_ROWS))
            self._run_part(inputs.transform(part), start, None, effort, task)

    def check_size(self, n_sets: int, asked_for: str) -> None:
        """Refuse a request whose label sets would not fit in memory for even one row."""
        if n_sets * self.mixture.n_labels > MAX_ROW_CELLS:
            raise InputError(
                f"{asked_for} holds {n_sets:,} sets of {self.mixture.n_labels:,} labels a "
                f"row; the limit on their product is {MAX_ROW_CELLS:,}."
            )

    def _run_part(
        self, X: Table, offset: int, names: np.ndarray | None, effort: Effort, task: _BlockTask
    ) -> None:
        mixture, n_rows, n_members = self.mixture, X.shape[0], len(self.mixture.members)
        step = mixture.costliest.block_rows(X, effort.sets, n_members) if n_rows > 1 else 1
        step = max(step, effort.rows)
        brief = min(step, n_rows) * effort.nodes * n_members <= _BRIEF_NODES

        def run_from(start: int) -> None:
            end = min(start + step, n_rows)
            task(X, slice(start, end), slice(offset + start, offset + end))

        try:
            if not mixture.costs.threaded:
                run_each(run_from, range(0, n_rows, step), 1, brief=True)
            elif brief and 0 < n_rows <= step and not _may_use_blas_threads(X, mixture.n_labels):
                run_from(0)
            else:
                with single_threaded_blas() if n_rows > 1 else nullcontext():
                    n_threads = count_threads(self.n_jobs)
                    run_each(run_from, range(0, n_rows, step), n_threads, brief=brief)
        except ValueError:
            with naming_bad_columns(X, names):
                raise


def _take_scores(scores: Scores, rows: np.ndarray | slice) -> Scores:
    return {scorer: own[rows] for scorer, own in scores.items()}


def _may_use_blas_threads(X: Table, n_labels: int) -> bool:
    """Holding BLAS to one thread takes longer than a small product, which it never splits."""
    return isinstance(X, np.ndarray) and len(X) > 1 and X.size * n_labels > _SMALL_PRODUCT


def best_sets(
    batch: Batch, strategy: Strategy, k: int, *, first_row: int = 0, rows_asked: int = 0
) -> SearchResult:
    """Search every row for k sets.

    Where the batch is part of a larger job, `first_row` keeps its random draws the same, and
    `rows_asked` is the job's size.
    """
    mixture, n_rows = batch.mixture, batch.n_rows
    if batch.given is not None:
        strategy._refuse_restrictions("given labels")
    if not batch.constrained.allowed_sets.is_everything:
        strategy._refuse_restrictions("constraints")
    # Search for no more sets than there are.
    seen = batch.constrained.allowed_sets.seen
    n_sets = 2 ** min(mixture.n_labels, 60) if seen is None else len(seen)
    request = SearchRequest(mixture.n_labels, mixture.costs, min(k, n_sets), mixture.seed)
    effort = strategy._effort(request)
    batch.check_size(effort.sets * len(mixture.members), f"top_k({k})" if k > 1 else str(strategy))
    _check_result_size(n_rows, k, mixture.n_labels, np.dtype(np.int64).itemsize)
    labels, log_proba = np.empty((n_rows, k, mixture.n_labels), np.int64), np.empty((n_rows, k))
    nodes, optimal, ran_out = np.empty(n_rows, np.int64), np.empty(n_rows, bool), []
    labels[:, request.k :], log_proba[:, request.k :] = NO_SET, -np.inf

    def answer(joint: Joint, rows: slice) -> None:
        here = request._replace(first_row=first_row + rows.start)
        leaves = mixture_search.search(joint, strategy, here)
        labels[rows, : request.k], log_proba[rows, : request.k] = leaves.sets, leaves.log_proba
        nodes[rows], optimal[rows] = leaves.nodes, leaves.optimal
        ran_out.append(strategy._ran_out(leaves, optimal[rows]))

    batch.run(effort, answer)
    if any(ran_out):
        warnings.warn(
            SearchBudgetWarning(str(strategy), sum(ran_out), rows_asked or n_rows), stacklevel=4
        )
    return SearchResult(labels, log_proba, nodes, optimal)


def modes(batch: Batch, strategy: Strategy) -> np.ndarray:
    """Return the labels of `best_sets` with k = 1, by the links' quick search if it can."""
    mixture, n_rows = batch.mixture, batch.n_rows
    budget = strategy._quick_nodes(mixture.costs)
    if not budget or batch.is_restricted or len(mixture.members) > 1 or batch.inputs.transform:
        return best_sets(batch, strategy, 1).labels[:, 0]
    links, order = mixture.members[0].links, mixture.members[0].order
    labels, unproved = np.empty((n_rows, 1, mixture.n_labels), np.int64), []
    if n_rows == 1:
        # Scheduling would take longer than the search. The route below explains any bad input.
        try:
            X, rows = mixture.features(batch.inputs.X, _FIRST_ROW)
            if links.write_modes(X, rows, order, budget, labels) is None:
                return labels[0]
        except NonFiniteLogits:
            pass

    def write(X: Table, rows: slice, place: slice) -> None:
        X, rows = mixture.features(X, rows)
        if (left := links.write_modes(X, rows, order, budget, labels[place])) is not None:
            unproved.append(place.start + left)

    batch.each_block(_QUICK, write)
    if any(map(len, unproved)):
        rest = np.sort(np.concatenate(unproved))
        labels[rest] = best_sets(batch.take(rest), strategy, 1, rows_asked=n_rows).labels
    return labels[:, 0]


def class_modes(batch: Batch, strategy: Exact, layout: Layout) -> np.ndarray:
    """Do as `modes` for multi-class targets, but return each one's code and build no columns."""
    budget = min(strategy.max_nodes or _QUICK_CLASS_NODES, _QUICK_CLASS_NODES)
    codes, proved = np.empty((batch.n_rows, len(layout)), np.int64), np.empty(batch.n_rows, bool)
    order = layout.target_order(batch.mixture.members[0].order)
    places = slice(None) if (np.diff(order) > 0).all() else order

    def answer(joint: Joint, rows: slice) -> None:
        trees = joint.trees[0]
        assert isinstance(trees, ClassTrees)
        codes[rows, places], proved[rows] = trees.mode_codes(budget)

    batch.run(Effort(budget, 1), answer)
    if (rest := np.flatnonzero(~proved)).size:
        found = best_sets(batch.take(rest), strategy, 1, rows_asked=batch.n_rows)
        codes[rest] = layout.codes(found.labels[:, 0])
    return codes


def decisions(batch: Batch, within: ConstrainedMixture, loss: DecidingLoss) -> np.ndarray:
    """Return the best set `within` some rules, for a loss that weighs the whole distribution."""
    labels = np.empty((batch.n_rows, batch.mixture.n_labels), np.int64)

    def decide(belief: Sums, joint: Joint) -> np.ndarray:
        conditions = within.allowed_sets.conditions(joint.n_rows, joint.given)
        return loss.decide(belief, Choices(conditions, within.listing))

    _from_beliefs(batch, labels, decide, loss.needs_sizes)
    return labels


def decision_result(batch: Batch, labels: np.ndarray, loss: DecidingLoss) -> SearchResult:
    """Add to `decisions` their probabilities, their cost, and whether each is proved best."""
    nodes = _belief_effort(batch, loss.needs_sizes).nodes * len(batch.mixture.members)
    # A decision is the best one for certain only if it weighed every set.
    listed = np.full(len(labels), batch.constrained.listing is not None)
    log_proba = log_probabilities(batch, labels.astype(np.int8))
    return SearchResult(labels, log_proba, np.full(len(labels), nodes), listed)


def marginals(batch: Batch) -> np.ndarray:
    """Return P(label = 1), given x, the constraints and the given labels."""
    proba = np.empty((batch.n_rows, batch.mixture.n_labels))
    _from_beliefs(batch, proba, lambda belief, joint: belief.marginals)
    return proba


def log_evidence(batch: Batch) -> np.ndarray:
    """Return the log-probability of the given labels, summed over the others."""
    log_proba, listing = np.empty(batch.n_rows), batch.constrained.listing
    if listing is None or batch.constrained.enumerated:
        _from_beliefs(batch, log_proba, lambda belief, joint: belief.log_total)
        return log_proba

    def add_up(joint: Joint, rows: slice) -> None:
        log_proba[rows] = normalised(joint.score_listing(listing))[1]
        check_satisfiable(log_proba[rows] != -np.inf)

    batch.run(_belief_effort(batch, by_size=False), add_up)
    return log_proba


def log_probabilities(batch: Batch, labels: np.ndarray) -> np.ndarray:
    """Return the log-probability of one whole set a row."""
    log_proba = np.empty(batch.n_rows)

    def answer(joint: Joint, rows: slice) -> None:
        log_proba[rows] = joint.score(labels[rows, None])[:, 0]

    batch.run(Effort(batch.mixture.n_labels, 1), answer)
    return log_proba


def samples(batch: Batch, n_draws: int, seed: int) -> np.ndarray:
    """Draw from the joint distribution, within the constraints and the given labels."""
    n_labels, effort = batch.mixture.n_labels, Effort(n_draws * batch.mixture.n_labels, n_draws)
    if batch.is_restricted:
        weighing = _belief_effort(batch, by_size=False)
        if (listing := batch.constrained.listing) is not None:
            weighing = Effort(weighing.nodes, max(weighing.sets, len(listing.sets)))
        effort = Effort(*map(max, effort, weighing))
    batch.check_size(n_draws, f"sample({n_draws})")
    _check_result_size(batch.n_rows, n_draws, n_labels, 1)
    sets, met = np.empty((batch.n_rows, n_draws, n_labels), np.int8), np.empty(batch.n_rows, bool)

    def answer(joint: Joint, rows: slice) -> None:
        sets[rows], met[rows] = beliefs.draws(joint, n_draws, batch.n_samples, seed, rows.start)

    batch.run(effort, answer)
    _warn_unless_met(met, batch.n_samples)
    return sets


def _belief_effort(batch: Batch, by_size: bool) -> Effort:
    """Return the work, for one row and one member, of listing or sampling the distribution."""
    mixture, constrained, n_samples = batch.mixture, batch.constrained, batch.n_samples
    n_labels, listing = mixture.n_labels, constrained.listing
    # A compiled row holds its sums, eight bytes a cell, and a score for each set of a list.
    held = 8 * (1 + _USUAL_SIZES) if by_size else 8
    if constrained.enumerated:
        n_sets, nodes = 2**n_labels, 2 ** (n_labels + 1) - 1
    elif listing is not None:
        n_sets, nodes = len(listing.sets), listing.sets.size
        held += 8 * n_sets // (n_labels + 8)
    else:
        batch.check_size(n_samples, f"n_samples={n_samples}")
        n_sets = math.ceil(n_samples / len(mixture.members))
        nodes = n_sets * n_labels
        if batch.is_restricted:
            nodes *= MOST_GROWTH
    if mixture.costs.copies_listing:
        return Effort(nodes, max(n_sets, held))
    # Deciding by size takes many small NumPy steps a block.
    work = len(mixture.members) * max(nodes, 8 * held * n_labels)
    return Effort(nodes, held, min(_NODES_A_BLOCK // work, _MOST_ROWS) if by_size else 1)


def _from_beliefs(
    batch: Batch,
    out: np.ndarray,
    read: Callable[[Sums, Joint], np.ndarray],
    by_size: bool = False,
) -> None:
    """Fill `out` with what `read` takes from the sums of each block's distribution."""
    met, key = np.empty(batch.n_rows, bool), (batch.constrained, batch.n_samples)
    cache = batch.inputs.beliefs if batch.given is None else None
    # Sums by size are too large to cache.
    cached = None if cache is None or by_size else cache.get(key)
    fresh = None if cache is None or cached else Sums.zeros(len(met), 0, batch.mixture.n_labels)

    def answer(joint: Joint, rows: slice) -> None:
        if cached:
            belief, met[rows] = cached[0].take(rows), cached[1][rows]
        else:
            belief, met[rows] = beliefs.belief(joint, batch.n_samples, batch.mixture.seed, by_size)
        if fresh:
            fresh.marginals[rows] = belief.marginals
            fresh.empty[rows], fresh.log_total[rows] = belief.empty, belief.log_total
        out[rows] = read(belief, joint)

    batch.run(_belief_effort(batch, by_size), answer)
    if fresh and cache is not None:
        cache.setdefault(key, (fresh, met))
    _warn_unless_met(met, batch.n_samples)


def _warn_unless_met(met: np.ndarray, n_samples: int) -> None:
    if n_short := len(met) - int(np.count_nonzero(met)):
        warning = ErrorBoundWarning(f"n_samples={n_samples}", n_short, len(met))
        warnings.warn(warning, stacklevel=5)


def _check_result_size(n_rows: int, n_sets: int, n_labels: int, cell_bytes: int) -> None:
    if n_sets > 1 and n_rows * n_sets * n_labels * cell_bytes > MAX_RESULT_BYTES:
        raise InputError(
            f"{n_sets:,} sets of {n_labels:,} labels for each of {n_rows:,} rows would pass the "
            f"limit of {MAX_RESULT_BYTES >> 30} GiB for one result. Pass fewer rows at a time."
        )
