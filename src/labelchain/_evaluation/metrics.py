"""Losses of predicted label sets. Unknown labels (NaN) are left out."""

import numpy as np


def summed_scores(truth: np.ndarray, predicted: np.ndarray) -> dict[str, float]:
    """Return sums over the rows that have a known label, ready to be added across folds."""
    known = ~np.isnan(truth)
    scored = known.any(axis=1)
    is_true, is_predicted = (truth == 1)[scored], ((predicted == 1) & known)[scored]
    errors = (is_true != is_predicted).sum(axis=1)
    sizes = is_true.sum(axis=1) + is_predicted.sum(axis=1)
    return {
        "scored_rows": int(scored.sum()),
        "known_labels": int(known.sum()),
        "wrong_rows": int((errors > 0).sum()),
        "wrong_labels": int(errors.sum()),
        # Two empty sets have no error, so their F1 is 1.
        "f1": float((1 - errors / np.maximum(sizes, 1)).sum()),
    }
