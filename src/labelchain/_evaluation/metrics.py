"""How good some answers are. A label that is unknown (NaN) for a row is left out of every count.

All but average precision are functions of sums over rows, so the same code serves the figures
and their bootstrap.
"""

from typing import Any

import numpy as np
from scipy import sparse
from sklearn.metrics import average_precision_score

from labelchain._decisions.losses.base import outcomes
from labelchain._evaluation.predictions import Answers, Predictions

N_BINS = 10
# What each row adds, by name: a vector, or a sparse matrix with a column a label or a bin.
Terms = dict[str, Any]


def set_terms(truth: np.ndarray, predicted: np.ndarray) -> Terms:
    """Return the terms of the metrics that need only the predicted sets."""
    hits, alarms, misses = outcomes(truth, predicted)
    known, wrong = (~np.isnan(truth)).sum(axis=1), alarms | misses
    errors = wrong.sum(axis=1)
    return {
        "scored_rows": known > 0,
        "known_labels": known,
        "wrong_rows": errors > 0,
        "wrong_labels": errors,
        # Two empty sets have no error, so their F1 is 1.
        "f1": (known > 0) * (1 - errors / np.maximum(errors + 2 * hits.sum(axis=1), 1)),
        "hits": sparse.csr_array(hits),
        "errors": sparse.csr_array(wrong),
    }


def row_terms(truth: np.ndarray, answers: Answers) -> Terms:
    """Return the terms of every metric that these answers allow."""
    terms = set_terms(truth, answers.labels)
    # Whether a whole set is right is known only where all its labels are.
    complete = terms["known_labels"] == truth.shape[1]
    gap = complete * (answers.certainty - ~terms["wrong_rows"])
    places = (np.arange(len(truth)), bin_of(answers.certainty))
    terms["complete_rows"] = complete
    terms["gaps"] = sparse.csr_array((gap, places), shape=(len(truth), N_BINS))
    if answers.probabilities is not None:
        marginals = answers.probabilities.marginals
        chance = np.select([truth == 1, truth == 0], [marginals, 1 - marginals], 1.0)
        terms["surprise"] = -np.log(np.clip(chance, np.finfo(float).eps, 1)).sum(axis=1)
    return terms


def from_terms(terms: Terms, weights: np.ndarray, n_labels: int) -> dict[str, np.ndarray]:
    """Return each metric for each row of `weights`. `n_labels` counts those that are ever known."""
    total = {name: weights @ term for name, term in terms.items()}
    hits, errors = 2 * total["hits"], total["errors"]
    with np.errstate(invalid="ignore"):
        metrics = {
            "subset_loss": total["wrong_rows"] / total["scored_rows"],
            "hamming_loss": total["wrong_labels"] / total["known_labels"],
            "f1": total["f1"] / total["scored_rows"],
            "micro_f1": share(hits.sum(axis=1), (hits + errors).sum(axis=1)),
            "macro_f1": share(hits, hits + errors).sum(axis=1) / n_labels,
            "log_loss": total.get("surprise", np.nan) / total["known_labels"],
            "calibration_error": np.abs(total["gaps"]).sum(axis=1) / total["complete_rows"],
        }
    return metrics


def measure(truth: np.ndarray, answers: Answers) -> dict[str, float]:
    """Return every metric but average precision; NaN for one that these rows cannot give."""
    metrics = from_terms(row_terms(truth, answers), np.ones((1, len(truth))), stated_labels(truth))
    return {name: float(values[0]) for name, values in metrics.items()}


def average_precision(truth: np.ndarray, marginals: np.ndarray) -> float:
    """Rank all known cells together. With none that is on, there is nothing to find."""
    known = ~np.isnan(truth)
    on = truth[known] == 1
    return float(average_precision_score(on, marginals[known])) if on.any() else np.nan


def per_label(truth: np.ndarray, predicted: np.ndarray) -> dict[str, np.ndarray]:
    """Return columns with one value a label. `predicted` counts all rows, known or not."""
    hits, alarms, misses = (mask.sum(axis=0) for mask in outcomes(truth, predicted))
    return {
        "support": hits + misses,
        "predicted": (predicted == 1).sum(axis=0),
        "precision": share(hits, hits + alarms),
        "recall": share(hits, hits + misses),
        "f1": share(2 * hits, 2 * hits + alarms + misses),
    }


def target_accuracy(predictions: Predictions, predicted: np.ndarray) -> dict[str, float]:
    """Return each target's share of right classes, among the rows that state one."""
    accuracy = {}
    for target in predictions.targets:
        # A class that training lacked is stated too, though it has no column.
        stated = ~np.isnan(predictions.truth[:, predictions.targets[target][0]])
        true = predictions.classes(target, predictions.truth)
        right = (true == predictions.classes(target, predicted))[stated]
        accuracy[target] = float(right.mean()) if len(right) else np.nan
    return accuracy


def stated_labels(truth: np.ndarray) -> int:
    """Count the labels that are known in some row."""
    return int((~np.isnan(truth)).any(axis=0).sum())


def bin_of(chance: np.ndarray) -> np.ndarray:
    """Sort chances into bins of equal width, each of which includes its upper edge."""
    return np.searchsorted(np.linspace(0, 1, N_BINS + 1)[1:-1], chance)


def share(part: np.ndarray, whole: np.ndarray) -> np.ndarray:
    """Divide, with 0 for nothing out of nothing."""
    return part / np.where(whole > 0, whole, 1)
