"""How well each row's labels are ranked. Only those that are known take part."""

import numpy as np

_CUTS, _NDCG_CUT = (1, 3, 5), 5
RANK_METRICS = (*(f"precision_at_{k}" for k in _CUTS), f"ndcg_at_{_NDCG_CUT}", "lrap")
# The gain of a true label in each of the first places, added up from 0.
_GAIN_THROUGH = np.append(0, 1 / np.log2(np.arange(_NDCG_CUT) + 2)).cumsum()
_CELLS_AT_ONCE = 2**20


def rank_terms(truth: np.ndarray, scores: np.ndarray) -> dict[str, np.ndarray]:
    """Return each row's value of each metric, or 0 for a row with no known label."""
    step = max(1, _CELLS_AT_ONCE // truth.shape[1])
    blocks = [_values(truth[at:][:step], scores[at:][:step]) for at in range(0, len(truth), step)]
    return dict(zip(RANK_METRICS, np.hstack(blocks), strict=True))


def _values(truth: np.ndarray, scores: np.ndarray) -> list[np.ndarray]:
    """Labels that tie share their places evenly. LRAP gives them the last, as scikit-learn does."""
    n_rows, n_labels = truth.shape
    keys = np.where(np.isnan(truth), np.nan, -scores)
    order = np.argsort(keys, axis=1)
    keys = np.take_along_axis(keys, order, axis=1)
    # All three count cells of the sorted matrix, row after row.
    is_first = np.column_stack([np.ones(n_rows, bool), keys[:, 1:] != keys[:, :-1]])
    tie_starts = np.append(np.flatnonzero(is_first), keys.size)
    true_cells = np.flatnonzero(np.take_along_axis(truth == 1, order, axis=1))
    rows, ties = true_cells // n_labels, np.searchsorted(tie_starts, true_cells, "right")
    row_starts, tie_ends = rows * n_labels, tie_starts[ties]
    above, through = tie_starts[ties - 1] - row_starts, tie_ends - row_starts
    true_through = np.searchsorted(true_cells, tie_ends) - np.searchsorted(true_cells, row_starts)
    n_known, n_true = (~np.isnan(truth)).sum(axis=1), np.bincount(rows, minlength=n_rows)

    def gained(gain_through: np.ndarray, most: np.ndarray) -> np.ndarray:
        """Return the rows' gain, as a share of that of their first `most` places."""
        high, low, best = (
            gain_through.take(places, mode="clip") for places in (through, above, most)
        )
        return np.bincount(rows, (high - low) / (through - above), n_rows) / np.maximum(best, 1)

    lrap = np.bincount(rows, true_through / through, n_rows) / np.maximum(n_true, 1)
    return [
        *(gained(np.arange(k + 1), n_known) for k in _CUTS),
        gained(_GAIN_THROUGH, n_true),
        np.where(n_true > 0, lrap, n_known > 0),
    ]
