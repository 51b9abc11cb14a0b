"""The tests for numbers, for vectors, and for another model's scores."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from labelchain._calibration.cells import Cells
from labelchain._calibration.familiarity.trial import Trial, limit_of
from labelchain._labels.training_data import N_FOLDS
from labelchain._util.arrays import Matrix, is_sparse
from labelchain._util.stored import check_shapes, damaged, stored_as

# A number is never flagged if it lies outside its column's range by less than half that range.
_LEAST_DISTANCE = 0.5
# A vector is never flagged if its distance from the centre is within about a tenth of the usual.
_LEAST_LOG_RATIO = 0.1


@stored_as("known_numbers")
@dataclass(frozen=True, eq=False)
class KnownNumbers:
    """The test for numbers. `low` and `high` give each column's range in training.

    A row fails if some number lies outside its range by more than `limit` times that range. Most
    columns of sparse data are too rare to have a range, so there all share one (`is_pooled`). A
    row is empty if it has only NaN or, in sparse data, only zeros.
    """

    low: np.ndarray
    high: np.ndarray
    is_pooled: bool
    limit: float
    allows_empty: bool

    def __post_init__(self) -> None:
        if self.low.ndim != 1 or self.low.shape != self.high.shape:
            raise damaged("low")

    @classmethod
    def fit(cls, trial: Trial, share: float) -> tuple["KnownNumbers", np.ndarray]:
        cells, fold = trial.cells, trial.fold
        is_pooled = is_sparse(cells.numbers)
        values = _values(cells.numbers, is_pooled)
        rows = [np.flatnonzero(fold == number) for number in range(N_FOLDS)]
        lows, highs = np.full((2, N_FOLDS, values.shape[1]), np.nan)
        for number, own in enumerate(rows):
            if len(own):
                part = values[own]
                lows[number], highs[number] = np.fmin.reduce(part), np.fmax.reduce(part)
        if cells.are_scores:
            # Scores share one range, or a rare label's first high score would look strange.
            lows[:], highs[:] = lows.min(axis=1, keepdims=True), highs.max(axis=1, keepdims=True)
        # For each fold, the ranges of the other folds.
        others = np.arange(N_FOLDS) != np.arange(N_FOLDS)[:, None]
        shapes = _range_shape(
            np.fmin.reduce(np.where(others[:, :, None], lows, np.nan), axis=1),
            np.fmax.reduce(np.where(others[:, :, None], highs, np.nan), axis=1),
        )
        # For speed, skip the columns in which even a fold's extremes are near that range.
        are_far = _distances(np.dstack([lows, highs]), *(part[:, :, None] for part in shapes))
        distances = np.zeros(len(values))
        for number, (own, far) in enumerate(zip(rows, are_far > _LEAST_DISTANCE, strict=True)):
            if far.any():
                shape = (part[number, far] for part in shapes)
                distances[own] = _distances(values[np.ix_(own, far)], *shape)
        is_empty = np.isnan(values).all(axis=1)
        allows_empty = cells.has_several_kinds or bool(is_empty.mean() > share)
        limit = limit_of(distances, share, _LEAST_DISTANCE)
        known = cls(np.fmin.reduce(lows), np.fmax.reduce(highs), is_pooled, limit, allows_empty)
        return known, (distances <= limit) & (allows_empty | ~is_empty)

    def passes(self, cells: Cells) -> np.ndarray:
        values = _values(cells.numbers, self.is_pooled)
        passes = _distances(values, *self._range_shape) <= self.limit
        return passes if self.allows_empty else passes & ~np.isnan(values).all(axis=1)

    @cached_property
    def _range_shape(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        return _range_shape(self.low, self.high)


def _values(X: Matrix, is_pooled: bool) -> np.ndarray:
    """Return X as an array or, if pooled, each row's largest absolute value (NaN if it is 0)."""
    if not is_pooled:
        return X.toarray() if is_sparse(X) else X
    X = X if is_sparse(X) else sparse.csr_array(X)
    largest, filled = np.zeros(X.shape[0]), np.flatnonzero(np.diff(X.indptr))
    largest[filled] = np.fmax.reduceat(np.abs(X.data[: X.indptr[-1]]), X.indptr[filled])
    return np.where(largest > 0, largest, np.nan)[:, None]


def _range_shape(low: np.ndarray, high: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each range's middle, half its width, and the unit in which distances are measured."""
    with np.errstate(all="ignore"):
        # A constant column has width 0. Give it a unit in which a first 1 among zeros is near.
        widths = np.where(high > low, high - low, 2 * np.maximum(np.abs(low), 1))
        return (low + high) / 2, (high - low) / 2, widths


def _distances(
    values: np.ndarray, middles: np.ndarray, reaches: np.ndarray, widths: np.ndarray
) -> np.ndarray:
    """Return how far each row's furthest number lies outside its column's range."""
    with np.errstate(all="ignore"):
        outside = np.abs(values - middles)
        outside -= reaches
        outside /= widths
    return np.fmax.reduce(outside, axis=-1, initial=0)


@stored_as("known_vectors")
@dataclass(frozen=True, eq=False)
class KnownVectors:
    """The test for vectors, by each one's distance from its column's centre.

    A row fails if the log of that distance is further from the `usual` log than `limit`. Noise, or
    another model's embedding, lies too far out, and a vector of zeros too far in.
    """

    centres: list[np.ndarray]
    usual: np.ndarray
    limit: float

    def __post_init__(self) -> None:
        check_shapes(self, usual=(len(self.centres),))

    @classmethod
    def fit(cls, trial: Trial, share: float) -> tuple["KnownVectors", np.ndarray]:
        centres = [
            np.nansum(vectors, axis=0) / np.maximum((~np.isnan(vectors)).sum(axis=0), 1)
            for vectors in trial.cells.vectors
        ]
        # A training row has drawn the centre towards itself, as a new row will not.
        n_units = max(trial.units.max() + 1, 2)
        logs = _log_distances(trial.cells, centres) + np.log((n_units + 1) / (n_units - 1)) / 2
        usual = np.ma.median(np.ma.masked_invalid(logs), axis=0).filled(0)
        strangeness = np.fmax.reduce(np.abs(logs - usual), axis=1, initial=0)
        known = cls(centres, usual, limit_of(strangeness, share, _LEAST_LOG_RATIO))
        return known, strangeness <= known.limit

    def passes(self, cells: Cells) -> np.ndarray:
        logs = _log_distances(cells, self.centres)
        return ~(np.abs(logs - self.usual) > self.limit).any(axis=1)


def _log_distances(cells: Cells, centres: list[np.ndarray]) -> np.ndarray:
    """A blank gives NaN."""
    pairs = zip(cells.vectors, centres, strict=True)
    distances = np.column_stack([np.linalg.norm(own - centre, axis=1) for own, centre in pairs])
    return np.log(np.maximum(distances, 1e-100))


@stored_as("not_probabilities")
@dataclass(frozen=True, eq=False)
class NotProbabilities:
    """The test that flags probabilities, for a model that was trained on logits or percentages.

    `KnownNumbers` would let them pass, since 0 to 1 lies inside the training range.
    """

    def passes(self, cells: Cells) -> np.ndarray:
        scores = _values(cells.numbers, False)
        is_fraction, is_outside = (scores > 0) & (scores < 1), (scores < 0) | (scores > 1)
        return np.logical_or(is_outside.any(axis=1), ~is_fraction.any(axis=1))
