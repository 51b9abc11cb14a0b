"""Intervals for metrics and their differences, by a paired bootstrap of the test rows."""

from collections.abc import Mapping
from typing import TypeVar

import numpy as np
import pandas as pd
from scipy import sparse

from labelchain._evaluation.metrics import Terms, from_terms, stated_labels
from labelchain._evaluation.predictions import Predictions
from labelchain._evaluation.shares import ENDS

_RESAMPLES, _WEIGHTS_AT_ONCE = 1000, 2**22
_RANK_BINS = 200

Key = TypeVar("Key")
# Each metric on the rows as they are, and then on each resample.
Draws = dict[str, np.ndarray]


def resampled(predictions: Predictions, terms: Mapping[Key, Terms]) -> dict[Key, Draws]:
    """Score all on the same resamples. Rows of one group are drawn together."""
    truth, groups = predictions.truth, predictions.groups
    units = np.arange(len(truth)) if groups is None else pd.factorize(groups, False, False)[0]
    n_labels, n_units = stated_labels(truth), units.max() + 1
    parts: dict[Key, list[Draws]] = {key: [] for key in terms}

    def score(weights: np.ndarray) -> None:
        for key, own in terms.items():
            parts[key].append(from_terms(own, weights, n_labels))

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


def precision_terms(truth: np.ndarray, scores: np.ndarray) -> Terms:
    """Count each row's cells in bins of falling score, so that a resample needs no sort."""
    if not (on := truth == 1).any():
        return {}
    edges = np.unique(np.quantile(-scores[on], np.linspace(0, 1, _RANK_BINS), method="nearest"))

    def counts(cells: np.ndarray) -> sparse.csr_array:
        places = (np.nonzero(cells)[0], np.searchsorted(edges, -scores[cells]))
        return sparse.csr_array((np.ones(len(places[0])), places), (len(truth), len(edges) + 1))

    return {"on_by_bin": counts(on), "known_by_bin": counts(~np.isnan(truth))}
