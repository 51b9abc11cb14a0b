"""Intervals for the differences between variants, by a paired bootstrap of the test rows."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy import sparse

from labelchain._evaluation.metrics import Terms, from_terms, row_terms, share, stated_labels
from labelchain._evaluation.predictions import Answers, Predictions, Variant

_RESAMPLES, _WEIGHTS_AT_ONCE = 1000, 2**22
_RANK_BINS = 200


def paired_margins(
    predictions: Predictions, variants: Sequence[Variant]
) -> dict[Variant, dict[str, tuple[float, float]]]:
    """Return how far the 95% interval reaches below and above each difference from the first.

    Every variant is scored on the same resamples. Rows of one group are drawn together.
    """
    truth, groups = predictions.truth, predictions.groups
    units = np.arange(len(truth)) if groups is None else pd.factorize(groups, False, False)[0]
    first, *others = (_resampled(truth, predictions.answers[s], units) for s in variants)
    return {
        variant: {name: _margins(draws[name] - first[name]) for name in first if name in draws}
        for variant, draws in zip(variants[1:], others, strict=True)
    }


def _margins(differences: np.ndarray) -> tuple[float, float]:
    observed, draws = differences[0], differences[1:][np.isfinite(differences[1:])]
    low, high = np.quantile(draws, [0.025, 0.975]) - observed if len(draws) else (np.nan, np.nan)
    return float(low), float(high)


def _resampled(truth: np.ndarray, answers: Answers, units: np.ndarray) -> dict[str, np.ndarray]:
    """Return each metric on the rows as they are, and then on each resample."""
    terms, n_labels, n_units = row_terms(truth, answers), stated_labels(truth), units.max() + 1
    ranks = answers.probabilities and _rank_terms(truth, answers.probabilities.marginals)

    def scored(weights: np.ndarray) -> dict[str, np.ndarray]:
        metrics = from_terms(terms, weights, n_labels)
        return metrics | ({"average_precision": _binned_precision(ranks, weights)} if ranks else {})

    rng, step = np.random.default_rng(0), max(1, _WEIGHTS_AT_ONCE // len(units))
    parts = [scored(np.ones((1, len(units))))]
    for start in range(0, _RESAMPLES, step):
        drawn = rng.integers(n_units, size=(min(step, _RESAMPLES - start), n_units))
        counts = np.array([np.bincount(draw, minlength=n_units) for draw in drawn], float)
        parts.append(scored(counts[:, units]))
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def _rank_terms(truth: np.ndarray, marginals: np.ndarray) -> Terms:
    """Count each row's cells in bins of falling marginal, so that a resample needs no sort."""
    if not (on := truth == 1).any():
        return {}
    edges = np.unique(np.quantile(-marginals[on], np.linspace(0, 1, _RANK_BINS), method="nearest"))

    def counts(cells: np.ndarray) -> sparse.csr_array:
        places = (np.nonzero(cells)[0], np.searchsorted(edges, -marginals[cells]))
        return sparse.csr_array((np.ones(len(places[0])), places), (len(truth), len(edges) + 1))

    return {"on": counts(on), "known": counts(~np.isnan(truth))}


def _binned_precision(ranks: Terms, weights: np.ndarray) -> np.ndarray:
    on, known = weights @ ranks["on"], weights @ ranks["known"]
    return share((on * share(on.cumsum(axis=1), known.cumsum(axis=1))).sum(axis=1), on.sum(axis=1))
