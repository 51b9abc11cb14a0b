"""How good some answers are. A label that is unknown (NaN) for a row is left out of every count.

All are functions of sums over rows, so the same code serves the figures and their bootstrap.
For average precision that takes bins, so the figure itself comes from `average_precision`.
"""

from collections import Counter, defaultdict

import numpy as np
from scipy import sparse
from sklearn.metrics import average_precision_score

from labelchain._decisions.losses.base import outcomes
from labelchain._decisions.losses.costs import CostLoss
from labelchain._evaluation.predictions import NO_CLASS, Answers, Predictions
from labelchain._evaluation.ranked_labels import RANK_METRICS

N_BINS = 10
# What each row adds, by name: a vector, or a sparse matrix with a column a label or a bin.
Terms = dict[str, np.ndarray | sparse.csr_array]


def set_terms(truth: np.ndarray, predicted: np.ndarray, cost: CostLoss | None = None) -> Terms:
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
        **({"cost": cost.of_rows(truth, predicted)} if cost else {}),
    }


def row_terms(truth: np.ndarray, answers: Answers, cost: CostLoss | None = None) -> Terms:
    """Return the terms of the metrics of sets and of probabilities."""
    terms = set_terms(truth, answers.labels, cost)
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
    """Return each metric for each row of `weights`, with NaN for one that the terms cannot give.

    `n_labels` counts those that are ever known. `label_f1` has a column for each label.
    """
    total: dict[str, np.ndarray] = defaultdict(lambda: np.full((len(weights), 1), np.nan))
    total.update({name: (weights @ term).reshape(len(weights), -1) for name, term in terms.items()})
    hits, errors = 2 * total["hits"], total["errors"]
    on, known, label_f1 = total["on_by_bin"], total["known_by_bin"], share(hits, hits + errors)

    def ratio(part: np.ndarray, whole: str) -> np.ndarray:
        return part.sum(axis=1) / total[whole][:, 0]

    with np.errstate(invalid="ignore"):
        precisions = share(on.cumsum(axis=1), known.cumsum(axis=1))
        return {
            "subset_loss": ratio(total["wrong_rows"], "scored_rows"),
            "hamming_loss": ratio(total["wrong_labels"], "known_labels"),
            "f1": ratio(total["f1"], "scored_rows"),
            "micro_f1": share(hits.sum(axis=1), (hits + errors).sum(axis=1)),
            "macro_f1": label_f1.sum(axis=1) / n_labels,
            "log_loss": ratio(total["surprise"], "known_labels"),
            "calibration_error": ratio(np.abs(total["gaps"]), "complete_rows"),
            "average_precision": share((on * precisions).sum(axis=1), on.sum(axis=1)),
            **{name: ratio(total[name], "scored_rows") for name in RANK_METRICS},
            **({"mean_cost": ratio(total["cost"], "scored_rows")} if "cost" in terms else {}),
            "label_f1": label_f1,
        }


def measure(truth: np.ndarray, terms: Terms) -> dict[str, float]:
    """Return each metric on the rows as they are."""
    metrics = from_terms(terms, np.ones((1, len(truth))), stated_labels(truth))
    return {name: float(values[0]) for name, values in metrics.items() if values.ndim == 1}


def average_precision(truth: np.ndarray, scores: np.ndarray) -> float:
    """Rank all known cells together. With none that is on, there is nothing to find."""
    known = ~np.isnan(truth)
    on = truth[known] == 1
    return float(average_precision_score(on, scores[known])) if on.any() else np.nan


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


def right_classes(
    predictions: Predictions, target: str, predicted: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the rows that state a class of the target, and which of those are right."""
    # A class that training lacked is stated too, though it has no column.
    rows = np.flatnonzero(~np.isnan(predictions.truth[:, predictions.targets[target][0]]))
    true, found = (predictions.classes(target, Y[rows]) for Y in (predictions.truth, predicted))
    return rows, (true == found) & (true != NO_CLASS)


def target_accuracy(predictions: Predictions, predicted: np.ndarray) -> dict[str, float]:
    rights = {name: right_classes(predictions, name, predicted)[1] for name in predictions.targets}
    return {name: float(right.mean()) if len(right) else np.nan for name, right in rights.items()}


def commonest_set(truth: np.ndarray) -> np.ndarray:
    """Return the set of the most fully labelled rows or, with none, of the most rows."""
    complete = ~np.isnan(truth).any(axis=1)
    sets = np.packbits(truth[complete if complete.any() else slice(None)] == 1, axis=1)
    ((commonest, _),) = Counter(map(bytes, sets)).most_common(1)
    return np.unpackbits(np.frombuffer(commonest, np.uint8), count=truth.shape[1])


def stated_labels(truth: np.ndarray) -> int:
    """Count the labels that are known in some row."""
    return int((~np.isnan(truth)).any(axis=0).sum())


def bin_of(chance: np.ndarray) -> np.ndarray:
    """Sort chances into bins of equal width, each of which includes its upper edge."""
    return np.searchsorted(np.linspace(0, 1, N_BINS + 1)[1:-1], chance)


def share(part: np.ndarray, whole: np.ndarray) -> np.ndarray:
    """Divide, with 0 for nothing out of nothing."""
    return part / np.where(whole > 0, whole, 1)
