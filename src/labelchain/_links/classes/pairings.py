"""Which classes of different targets go together, counted in the training rows."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from labelchain._base.layout import Layout


class Pairings(NamedTuple):
    """Two tables (columns, slots), in chain order.

    `clashes` is below 0 where an earlier class was never seen with a later one, and lower the
    more often chance would have paired them. `implying` is P(slot | column), for the columns of
    the one later target that says most about the slot's target.
    """

    clashes: np.ndarray
    implying: np.ndarray

    @classmethod
    def of(cls, Y: np.ndarray, layout: Layout, chained: bool) -> "Pairings":
        codes, on = layout.codes(Y), sparse.csr_array(Y == 1, dtype=np.float64)
        clashes, implying = np.zeros((2, Y.shape[1], layout.starts[-1]))
        for target in range(len(layout)) if chained else ():
            rows, size = np.flatnonzero(codes[:, target] >= 0), layout.sizes[target]
            chosen = sparse.csr_array(
                (np.ones(len(rows)), (rows, codes[rows, target])), (len(Y), size)
            )
            counts, slots, own = (
                (on.T @ chosen).toarray(),
                layout.slots(target),
                layout.columns(target),
            )
            rates = (chosen.sum(axis=0) + 1 / size) / (len(rows) + 1)
            totals = counts.sum(axis=1, keepdims=True)
            clashes[: own.start, slots] = (-np.log1p(2 * totals * rates) * (counts == 0))[
                : own.start
            ]
            shares = (counts + rates) / (totals + 1)
            information = np.bincount(layout.owners, (counts * np.log(shares / rates)).sum(axis=1))
            if len(later := np.flatnonzero(~layout.is_label & (np.arange(len(layout)) > target))):
                columns = layout.columns(later[information[later].argmax()])
                implying[columns, slots] = shares[columns]
        return cls(clashes, implying)
