"""The scorer that tunes the text encoder itself on the labels."""

from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from labelchain._base.errors import InputError
from labelchain._base.progress import Countdown
from labelchain._base.state import damaged, stored_as
from labelchain._base.types import Matrix
from labelchain._features.embedding import Embedding
from labelchain._features.embedding.encoder import Encoder, well_formed
from labelchain._scorers.linear import LinearScorer
from labelchain._scorers.task import ENOUGH_HELD_OUT, FoldTask, Trained


@stored_as("tuned_scorer")
@dataclass(frozen=True, eq=False)
class TunedScorer:
    """A linear `head` on the vectors of an embedding model, some of whose `weights` are ours."""

    embedding: Embedding
    weights: dict[str, np.ndarray]
    head: LinearScorer

    def __post_init__(self) -> None:
        if not _are_sound(self.weights) or self.embedding.is_onnx:
            raise damaged("weights")

    @cached_property
    def _encoder(self) -> Encoder:
        base = self.embedding.torch_encoder()
        from labelchain._features.embedding.torch_encoder import TunedEncoder

        return TunedEncoder(base, self.weights)

    def score(self, X: Matrix, rows: slice) -> np.ndarray:
        vectors = self._encoder.vectors(X[rows].tolist(), 1)
        return self.head.score(vectors, slice(0, len(vectors)))


def train_tuned(X: Matrix, task: FoldTask) -> Trained:
    """Tune without the first fold or, where that fold is too small to learn from, without each.

    Models that were tuned from one start can be averaged weight by weight (Wortsman et al., 2022).
    """
    assert task.embedding is not None
    encoder = task.embedding.torch_encoder()
    from labelchain._features.embedding.tuning import Lesson, tune

    texts, lengths = encoder.beginnings(list(map(well_formed, X)))
    n_fits = 1 if len(task.within(0)) >= ENOUGH_HELD_OUT else task.n_folds
    lifts, countdown = np.zeros(task.Y.shape, np.float32), Countdown("Fine-tuning")
    means: list[np.ndarray] = []

    def pace(number: int, done: float) -> float:
        countdown.report((number + done) / n_fits)
        return done

    for number in range(n_fits):
        rows, held_out = task.without(number), task.within(number)
        own = [texts[row] for row in rows], lengths[rows], task.Y[rows], task.weight[rows]
        lesson, seed = Lesson(*own, task.bases[number]), [task.seed, number]
        weights, *head = tune(encoder, lesson, seed, task.n_threads, partial(pace, number))
        if not _are_sound(weights):
            raise InputError(f"Fine-tuning {task.embedding.name} diverged. Try another model.")
        scorer = TunedScorer(task.embedding, weights, LinearScorer(*head))
        lifts[held_out] = scorer.score(X[held_out], slice(None))
        parts = [part / n_fits for part in (*head, *weights.values())]
        means = list(map(np.add, means, parts)) if means else parts
    weights = dict(zip(weights, means[2:], strict=True))
    scorer = TunedScorer(task.embedding, weights, LinearScorer(*means[:2]))
    return Trained(scorer, lifts, one_fold=n_fits == 1)


def _are_sound(weights: dict[str, np.ndarray]) -> bool:
    return all(own.dtype == np.float32 and np.isfinite(own).all() for own in weights.values())
