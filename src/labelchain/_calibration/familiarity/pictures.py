"""The test for pictures."""

from dataclasses import dataclass

import numpy as np

from labelchain._calibration.cells import Cells
from labelchain._calibration.familiarity.trial import Trial, limit_of
from labelchain._features.embedding import Embedding
from labelchain._util.stored import check_shapes, stored_as

# The model keeps the centre of the training vectors, and this many directions in which they vary.
_MOST_DIRECTIONS, _ROWS_A_DIRECTION, _SAMPLED_ROWS = 32, 8, 4000
# A picture is never flagged for having this share of the lowest usual contrast, or more.
_OF_LOWEST_CONTRAST = 0.5


@stored_as("known_pictures")
@dataclass(frozen=True, eq=False)
class KnownPictures:
    """A row fails if a picture's vector lies further than `limit` from the training vectors' span.

    It also fails with less than the `least_contrast`, as a blank page or noise has once shrunk.
    """

    embedding: Embedding
    # For each column: the centre, and then the directions.
    spans: list[np.ndarray]
    limit: float
    least_contrast: np.ndarray

    def __post_init__(self) -> None:
        check_shapes(self, least_contrast=(len(self.spans),))

    @classmethod
    def fit(cls, trial: Trial, share: float) -> tuple["KnownPictures", np.ndarray]:
        cells, fold = trial.cells, trial.fold
        contrasts = np.column_stack([prints["contrast"] for prints in cells.fingerprints])
        least = _OF_LOWEST_CONTRAST * np.nan_to_num(np.nanquantile(contrasts, share / 4, axis=0))
        embedding = Embedding.fetch(trial.picture_model, for_pictures=True)
        columns = [embedding.transform(pictures) for pictures in cells.pictures]
        n_directions = min(_MOST_DIRECTIONS, len(fold) // _ROWS_A_DIRECTION)
        distances = np.zeros(len(fold))
        for number in np.unique(fold):
            spans = [_span(vectors[fold != number], n_directions) for vectors in columns]
            distances[fold == number] = _distances([v[fold == number] for v in columns], spans)
        spans = [_span(vectors, n_directions) for vectors in columns]
        known = cls(embedding, spans, limit_of(distances, share * 3 / 4, 1e-3), least)
        return known, (distances <= known.limit) & ~(contrasts < least).any(axis=1)

    def passes(self, cells: Cells) -> np.ndarray:
        contrasts = np.column_stack([prints["contrast"] for prints in cells.fingerprints])
        distances = _distances(list(map(self.embedding.transform, cells.pictures)), self.spans)
        return (distances <= self.limit) & ~(contrasts < self.least_contrast).any(axis=1)


def _span(vectors: np.ndarray, n_directions: int) -> np.ndarray:
    sample = vectors[vectors.any(axis=1)][:: len(vectors) // _SAMPLED_ROWS + 1].astype(float)
    centre = sample.sum(axis=0) / max(len(sample), 1)
    directions = np.linalg.svd(sample - centre, full_matrices=False)[2][:n_directions]
    return np.vstack([centre, directions]).astype(np.float32)


def _distances(columns: list[np.ndarray], spans: list[np.ndarray]) -> np.ndarray:
    """Return each row's largest distance. A blank cell has a vector of zeros, and is at 0."""
    distances = []
    for vectors, span in zip(columns, spans, strict=True):
        rest = vectors - span[0]
        rest -= rest @ span[1:].T @ span[1:]
        distances.append(np.linalg.norm(rest, axis=1) * vectors.any(axis=1))
    return np.max(distances, axis=0)
