"""The commonest call, with nothing around it: the exact mode of one unconstrained linear chain.

The general route costs more in Python than a search does in the kernel. This one writes straight
into the result, and leaves any row that it cannot quickly prove to the general route.
"""

from typing import Any

import numpy as np

from labelchain._base.errors import NonFiniteLogits
from labelchain._base.threads import run_each, single_threaded_blas, stop_flag
from labelchain._features.coercion import refuse_non_finite
from labelchain._inference.batch import Batch
from labelchain._inference.queries import best_sets
from labelchain._search.kernels.mode import fill_modes
from labelchain._search.strategies import Exact, Strategy

_QUICK_NODES = 20_000
_SMALL_PRODUCT = 2**18


def _applies(batch: Batch, strategy: Strategy) -> bool:
    """Tell whether `modes` can answer this call."""
    return (
        type(strategy) is Exact
        and hasattr(batch.mixture.costliest, "searchable")
        and len(batch.mixture.members) == 1
        and batch.given is None
        and batch.transform is None
        and batch.constrained.allowed_sets.is_everything
    )


def modes(batch: Batch, strategy: Any) -> np.ndarray:
    """Return the same labels as `best_sets` with k = 1."""
    if not _applies(batch, strategy):
        return best_sets(batch, strategy, 1).labels[:, 0]
    X, n_rows, member = batch.X, batch.n_rows, batch.mixture.members[0]
    links: Any = member.links
    search = (
        *links.searchable.odds,
        member.order,
        min(_QUICK_NODES, strategy.max_nodes or _QUICK_NODES),
    )
    labels, unproved = np.empty((n_rows, 1, links.n_labels), np.int64), []
    step = links.block_rows(X, 1, 1) if n_rows > 1 else 1

    def run_block(start: int) -> None:
        rows = slice(start, min(start + step, n_rows))
        size = rows.stop - start
        log_proba, nodes, unexplored = np.empty((size, 1)), np.empty(size, np.int64), np.empty(size)
        logits = links.logits(X, rows, {})
        if fill_modes(logits, *search, labels[rows], log_proba, nodes, unexplored, stop_flag()):
            unproved.append(start + np.flatnonzero(log_proba[:, 0] < unexplored))

    try:
        if n_rows <= step and not _may_use_blas_threads(X, links.n_labels):
            run_block(0)
        else:
            with single_threaded_blas():
                run_each(run_block, range(0, n_rows, step), batch.n_threads, brief=True)
    except NonFiniteLogits:
        refuse_non_finite(X, batch.feature_names)
        raise
    if unproved and (rest := np.concatenate(unproved)).size:
        labels[rest] = best_sets(batch.take(rest), strategy, 1, rows_asked=n_rows).labels
    return labels[:, 0]


def _may_use_blas_threads(X: Any, n_labels: int) -> bool:
    """Holding BLAS to one thread takes longer than a small product, which it never splits."""
    return isinstance(X, np.ndarray) and len(X) > 1 and X.size * n_labels > _SMALL_PRODUCT
