"""What `search` and `top_k` return."""

from dataclasses import dataclass

import numpy as np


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
