"""How good some answers are, with intervals by a paired bootstrap.

A label that is unknown (NaN) for a row is left out of every count. Each metric is a function of
sums over rows, its terms, so `_from_terms` serves both the figures and their bootstrap. For average
precision that takes bins, so the figure itself comes from `average_precision`.
"""

from collections import defaultdict
from collections.abc import Mapping
from typing import TypeVar

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.metrics import average_precision_score

from labelchain._evaluation.audit import ENDS
from labelchain._evaluation.predictions import NO_SINGLE_CLASS, Answers, Predictions
from labelchain._losses.base import outcomes
from labelchain._losses.costs import CostLoss

# What each row adds, by name: a vector, or a sparse matrix with a column a label or a bin.
Terms = dict[str, np.ndarray | sparse.csr_array]
# Each metric on the rows as they are, and then on each resample.
Draws = dict[str, np.ndarray]
Key = TypeVar("Key")

N_BINS = 10
_CUTS, _NDCG_CUT = (1, 3, 5), 5
RANK_METRICS = (*(f"precision_at_{k}" for k in _CUTS), f"ndcg_at_{_NDCG_CUT}", "lrap")
# The gain of a true label in each of the first places, added up from 0.
_GAIN_THROUGH = np.append(0, 1 / np.log2(np.arange(_NDCG_CUT) + 2)).cumsum()
_CELLS_AT_ONCE = 2**20
_RESAMPLES, _WEIGHTS_AT_ONCE = 1000, 2**22
_RANK_BINS = 200


def set_terms(truth: np.ndarray, predicted: np.ndarray, cost: CostLoss | None = None) -> Terms:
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


def rank_terms(truth: np.ndarray, scores: np.ndarray) -> Terms:
    """Return how well each row's known labels are ranked, or 0 for a row with none."""
    step = max(1, _CELLS_AT_ONCE // truth.shape[1])
    parts = [slice(at, at + step) for at in range(0, len(truth), step)]
    blocks = [_rank_values(truth[rows], scores[rows]) for rows in parts]
    return dict(zip(RANK_METRICS, np.hstack(blocks), strict=True))


def _rank_values(truth: np.ndarray, scores: np.ndarray) -> list[np.ndarray]:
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


def precision_terms(truth: np.ndarray, scores: np.ndarray) -> Terms:
    """Count each row's cells in bins of falling score, so that a resample needs no sort."""
    if not (on := truth == 1).any():
        return {}
    edges = np.unique(np.quantile(-scores[on], np.linspace(0, 1, _RANK_BINS), method="nearest"))

    def counts(cells: np.ndarray) -> sparse.csr_array:
        places = (np.nonzero(cells)[0], np.searchsorted(edges, -scores[cells]))
        return sparse.csr_array((np.ones(len(places[0])), places), (len(truth), len(edges) + 1))

    return {"on_by_bin": counts(on), "known_by_bin": counts(~np.isnan(truth))}


def _from_terms(terms: Terms, weights: np.ndarray, n_labels: int) -> dict[str, np.ndarray]:
    """Return each metric for each row of `weights`, with NaN for one that the terms cannot give.

    `n_labels` counts those that are ever known. `label_f1` has a column for each label.
    """
    total: dict[str, np.ndarray] = defaultdict(lambda: np.full((len(weights), 1), np.nan))
    total.update({name: (weights @ term).reshape(len(weights), -1) for name, term in terms.items()})
    hits, errors = 2 * total["hits"], total["errors"]
    label_f1 = share(hits, hits + errors)
    on, known = total["on_by_bin"], total["known_by_bin"]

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
            **{name: ratio(total[name], "scored_rows") for name in ("roc_auc", *RANK_METRICS)},
            **({"mean_cost": ratio(total["cost"], "scored_rows")} if "cost" in terms else {}),
            "label_f1": label_f1,
        }


def measure(truth: np.ndarray, terms: Terms, weights: np.ndarray) -> dict[str, float]:
    """Return each metric on the rows as they are."""
    metrics = _from_terms(terms, weights[None], _count_ever_known(truth))
    return {name: float(values[0]) for name, values in metrics.items() if values.ndim == 1}


def average_precision(truth: np.ndarray, scores: np.ndarray, weights: np.ndarray) -> float:
    """Rank all known cells together. With none that is on, there is nothing to find."""
    known = ~np.isnan(truth)
    on = truth[known] == 1
    if not on.any():
        return np.nan
    by_cell = weights.repeat(known.sum(axis=1)) if np.ptp(weights) else None
    return float(average_precision_score(on, scores[known], sample_weight=by_cell))


def label_rankings(
    truth: np.ndarray, scores: np.ndarray, weights: np.ndarray
) -> tuple[dict[str, np.ndarray], Terms]:
    """Return each label's ROC AUC and average precision, and the terms of the mean ROC AUC.

    Only a label's true rows are sorted. The others fall into bins at and between their scores.
    """
    areas, precisions = np.full((2, truth.shape[1]), np.nan)
    # How far each row draws the mean from its value (DeLong, DeLong and Clarke-Pearson, 1988).
    influence = np.zeros(len(truth))
    for label, (stated, own) in enumerate(zip(truth.T, scores.T, strict=True)):
        on, off = weights * (stated == 1), weights * (stated == 0)
        if not on.any() or np.isnan(own).any():
            continue
        levels = np.unique(own[stated == 1])
        places = np.searchsorted(levels, own)
        bins = 2 * places + (levels.take(places, mode="clip") == own)
        ons, offs = (np.bincount(bins, side, 2 * len(levels) + 1) for side in (on, off))
        found = ons[::-1].cumsum()[::-1]
        precisions[label] = ons @ share(found, found + offs[::-1].cumsum()[::-1]) / on.sum()
        if off.any():
            beaten, beating = (offs.cumsum() - offs / 2) / off.sum(), (found - ons / 2) / on.sum()
            areas[label] = area = ons @ beaten / on.sum()
            influence += (stated == 1) * (beaten[bins] - area) / on.sum()
            influence += (stated == 0) * (beating[bins] - area) / off.sum()
    terms: Terms = {}
    if n_ranked := np.isfinite(areas).sum():
        scored = ~np.isnan(truth).all(axis=1)
        terms["roc_auc"] = scored * (np.nansum(areas) + (weights @ scored) * influence) / n_ranked
    return {"roc_auc": areas, "average_precision": precisions}, terms


def per_label(
    truth: np.ndarray, predicted: np.ndarray, weights: np.ndarray
) -> dict[str, np.ndarray]:
    """Return columns with one value a label. `predicted` counts all rows, known or not."""
    hits, alarms, misses = (weights @ sparse.csr_array(own) for own in outcomes(truth, predicted))
    return {
        "support": np.rint(hits + misses).astype(int),
        "predicted": np.rint(weights @ sparse.csr_array(predicted == 1)).astype(int),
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
    return rows, (true == found) & (true != NO_SINGLE_CLASS)


def target_accuracy(predictions: Predictions, predicted: np.ndarray) -> dict[str, float]:
    accuracy = dict.fromkeys(predictions.targets, np.nan)
    for target in accuracy:
        rows, right = right_classes(predictions, target, predicted)
        if len(rows):
            accuracy[target] = float(np.average(right, weights=predictions.row_weights[rows]))
    return accuracy


def commonest_set(truth: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return the set of the most fully labelled rows or, with none, of the most rows."""
    complete = ~np.isnan(truth).any(axis=1)
    rows = np.flatnonzero(complete if complete.any() else ~complete)
    packed = np.array(list(map(bytes, np.packbits(truth[rows] == 1, axis=1))), object)
    sets = pd.factorize(packed)[0]
    commonest = rows[np.argmax(sets == np.bincount(sets, weights[rows]).argmax())]
    return (truth[commonest] == 1).astype(np.uint8)


def _count_ever_known(truth: np.ndarray) -> int:
    return int((~np.isnan(truth)).any(axis=0).sum())


def bin_of(chance: np.ndarray) -> np.ndarray:
    """Sort chances into bins of equal width, each of which includes its upper edge."""
    return np.searchsorted(np.linspace(0, 1, N_BINS + 1)[1:-1], chance)


def share(part: np.ndarray, whole: np.ndarray) -> np.ndarray:
    """Divide, with 0 for nothing out of nothing."""
    return part / np.where(whole > 0, whole, 1)


def resampled(predictions: Predictions, terms: Mapping[Key, Terms]) -> dict[Key, Draws]:
    """Score all on the same resamples. Rows of one group are drawn together."""
    truth, groups = predictions.truth, predictions.groups
    units = np.arange(len(truth)) if groups is None else pd.factorize(groups, False, False)[0]
    n_labels, n_units = _count_ever_known(truth), units.max() + 1
    parts: dict[Key, list[Draws]] = {key: [] for key in terms}

    def score(weights: np.ndarray) -> None:
        for key, own in terms.items():
            parts[key].append(_from_terms(own, weights * predictions.row_weights, n_labels))

    rng, step = np.random.default_rng(0), max(1, _WEIGHTS_AT_ONCE // len(units))
    score(np.ones((1, len(units))))
    for start in range(0, _RESAMPLES, step):
        drawn = rng.integers(n_units, size=(min(step, _RESAMPLES - start), n_units))
        score(np.array([np.bincount(draw, minlength=n_units) for draw in drawn], float)[:, units])
    return {
        key: {name: np.concatenate([part[name] for part in own]) for name in own[0]}
        for key, own in parts.items()
    }


def margins(draws: np.ndarray) -> np.ndarray:
    """Return how far the interval reaches below and above the value on the rows as they are."""
    others = draws[1:] if draws.ndim > 1 else draws[1:][np.isfinite(draws[1:])]
    return np.quantile(others, ENDS, axis=0) - draws[0] if len(others) else np.full(2, np.nan)


def centred_interval(draws: np.ndarray, most: float = 1) -> tuple[float, float]:
    """A resample loses rare labels, which lowers macro F1. So take only the draws' spread."""
    low, high = np.clip(np.quantile(draws[1:], ENDS) - np.median(draws[1:]) + draws[0], 0, most)
    return float(low), float(high)
