"""Whole-batch answers: each function allocates the result and fills it block by block."""

import math
import warnings
from collections.abc import Callable

import numpy as np

from labelchain._base.budget import SearchBudgetWarning
from labelchain._base.errors import InputError
from labelchain._base.limits import MAX_RESULT_BYTES
from labelchain._decisions.belief import Belief
from labelchain._decisions.losses import Loss
from labelchain._inference import mixture_search
from labelchain._inference.batch import Batch
from labelchain._inference.joint import Joint
from labelchain._inference.results import SearchResult
from labelchain._search.strategies import Effort, SearchRequest, Strategy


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
    request = SearchRequest(mixture.n_labels, mixture.costs, k, mixture.seed)
    effort = strategy._effort(request)
    batch.check_size(effort.sets * len(mixture.members), f"top_k({k})" if k > 1 else str(strategy))
    _check_result_size(n_rows, k, mixture.n_labels, np.dtype(np.int64).itemsize)
    labels, log_proba = np.empty((n_rows, k, mixture.n_labels), np.int64), np.empty((n_rows, k))
    nodes, optimal, ran_out = np.empty(n_rows, np.int64), np.empty(n_rows, bool), []

    def answer(joint: Joint, rows: slice) -> None:
        here = SearchRequest(
            mixture.n_labels, mixture.costs, k, mixture.seed, first_row + rows.start
        )
        leaves = mixture_search.search(joint, strategy, here)
        labels[rows], log_proba[rows], nodes[rows] = leaves[:3]
        optimal[rows] = proved = leaves.optimal
        ran_out.append(strategy._ran_out(leaves, proved))

    batch.run(effort, answer)
    if any(ran_out):
        warnings.warn(
            SearchBudgetWarning(str(strategy), sum(ran_out), rows_asked or n_rows), stacklevel=4
        )
    return SearchResult(labels, log_proba, nodes, optimal)


def decisions(batch: Batch, loss: Loss, n_samples: int) -> np.ndarray:
    """Return the best prediction for a loss that weighs the whole distribution."""
    allowed_sets = batch.constrained.allowed_sets
    if batch.constrained.listing is None and (allowed_sets.implies or allowed_sets.excludes):
        raise InputError(
            f"loss={loss.name!r} does not support implies or excludes with "
            f"as many as {allowed_sets.n_labels} labels. Add seen_only, or use loss='subset'."
        )
    labels = np.empty((batch.n_rows, allowed_sets.n_labels), np.int64)
    _from_beliefs(batch, n_samples, labels, lambda b, joint: loss.decide(b, joint.choices()))
    return labels


def judged_decisions(batch: Batch, loss: Loss, n_samples: int) -> SearchResult:
    """Return `decisions` with their probabilities, their cost, and whether each is proved best."""
    labels = decisions(batch, loss, n_samples)
    nodes = belief_effort(batch, n_samples).nodes * len(batch.mixture.members)
    # A decision is the best one for certain only if it weighed every set.
    listed = np.full(len(labels), batch.constrained.listing is not None)
    log_proba = log_probabilities(batch, labels.astype(np.int8))
    return SearchResult(labels, log_proba, np.full(len(labels), nodes), listed)


def marginals(batch: Batch, n_samples: int) -> np.ndarray:
    """Return P(label = 1), given x, the constraints and the given labels."""
    proba = np.empty((batch.n_rows, batch.mixture.n_labels))
    _from_beliefs(batch, n_samples, proba, lambda belief, joint: belief.marginals)
    return proba


def log_evidence(batch: Batch, n_samples: int) -> np.ndarray:
    """Return the log-probability of the given labels, summed over the others."""
    log_proba = np.empty(batch.n_rows)
    _from_beliefs(batch, n_samples, log_proba, lambda belief, joint: belief.log_evidence)
    return log_proba


def log_probabilities(batch: Batch, labels: np.ndarray) -> np.ndarray:
    """Return the log-probability of one whole set a row."""
    log_proba = np.empty(batch.n_rows)

    def answer(joint: Joint, rows: slice) -> None:
        log_proba[rows] = joint.score(labels[rows, None])[:, 0]

    batch.run(Effort(batch.mixture.n_labels, 1), answer)
    return log_proba


def samples(batch: Batch, n_samples: int, seed: int) -> np.ndarray:
    """Draw from the joint distribution, within the constraints."""
    n_labels, effort = batch.mixture.n_labels, Effort(n_samples * batch.mixture.n_labels, n_samples)
    if not batch.constrained.allowed_sets.is_everything:
        if batch.constrained.listing is None:
            raise InputError(
                f"sample does not support constraints with as many as {n_labels} labels, unless "
                "they include seen_only."
            )
        effort = Effort(*map(max, effort, belief_effort(batch, n_samples)))
    batch.check_size(n_samples, f"sample({n_samples})")
    _check_result_size(batch.n_rows, n_samples, n_labels, 1)
    sets = np.empty((batch.n_rows, n_samples, n_labels), np.int8)

    def answer(joint: Joint, rows: slice) -> None:
        sets[rows] = joint.sample(n_samples, seed, rows.start)

    batch.run(effort, answer)
    return sets


def belief_effort(batch: Batch, n_samples: int) -> Effort:
    """Return the work, for one row and one member, of listing or sampling the distribution."""
    mixture, listing = batch.mixture, batch.constrained.listing
    if listing is None:
        batch.check_size(n_samples, f"n_samples={n_samples}")
        each = math.ceil(n_samples / len(mixture.members))
        return Effort(each * mixture.n_labels, each)
    n_sets = 2**mixture.n_labels if batch.constrained.enumerated else len(listing)
    nodes = 2 * n_sets - 1 if batch.constrained.enumerated else listing.size
    # Compiled rows share the listing, and hold only a score for each set.
    return Effort(
        nodes, n_sets if mixture.costs.copies_listing else 1 + 8 * n_sets // (mixture.n_labels + 8)
    )


def _from_beliefs(
    batch: Batch, n_samples: int, out: np.ndarray, read: Callable[[Belief, Joint], np.ndarray]
) -> None:
    def answer(joint: Joint, rows: slice) -> None:
        out[rows] = read(joint.belief(n_samples, batch.mixture.seed), joint)

    batch.run(belief_effort(batch, n_samples), answer)


def _check_result_size(n_rows: int, n_sets: int, n_labels: int, cell_bytes: int) -> None:
    if n_sets > 1 and n_rows * n_sets * n_labels * cell_bytes > MAX_RESULT_BYTES:
        raise InputError(
            f"{n_sets:,} sets of {n_labels:,} labels for each of {n_rows:,} rows would pass the "
            f"limit of {MAX_RESULT_BYTES >> 30} GiB for one result. Pass fewer rows at a time."
        )
