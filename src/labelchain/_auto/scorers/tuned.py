"""The scorer that tunes the text encoder itself on the labels."""

import math
from dataclasses import dataclass
from functools import cached_property, partial
from typing import TYPE_CHECKING

import numpy as np

from labelchain._auto.task import ENOUGH_HELD_OUT, FoldTask, Trained
from labelchain._features.embedding import Embedding
from labelchain._features.embedding.encoder import Encoder, well_formed
from labelchain._solvers.linear import LinearScorer
from labelchain._util.arrays import Matrix
from labelchain._util.errors import InputError
from labelchain._util.progress import Countdown, OutOfTime, check_time, now, seconds_left, until
from labelchain._util.stored import damaged, stored_as

if TYPE_CHECKING:
    from labelchain._features.embedding.torch_encoder import TorchEncoder


_TIMED_TEXTS, _FEWEST_SECONDS = 64, 2.0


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
    seconds = _seconds_to_tune(encoder, texts, lengths, task, n_fits) / n_fits
    countdown, lifts, means = Countdown("Fine-tuning"), [], list[np.ndarray]()

    def pace(number: int, start: float, done: float) -> float:
        """Where time is short, the whole schedule is run through in fewer steps."""
        done = max(done, (now() - start) / seconds)
        countdown.report((number + min(done, 1)) / n_fits)
        return done

    for number in range(n_fits):
        rows, seed = task.without(number), [task.seed, number]
        own = [texts[row] for row in rows], lengths[rows], task.Y[rows], task.weight[rows]
        lesson, paced = Lesson(*own, task.bases[number]), partial(pace, number, now())
        weights, *head = tune(encoder, lesson, seed, task.n_threads, paced)
        if not _are_sound(weights):
            raise InputError(f"Fine-tuning {task.embedding.name} diverged. Try another model.")
        if not weights:
            raise OutOfTime
        scorer = TunedScorer(task.embedding, weights, LinearScorer(*head))
        # The time for this was set aside, and giving up now would waste the tuning.
        with until(math.inf):
            lifts.append(scorer.score(X[task.within(number)], slice(None)))
        parts = [part / n_fits for part in (*head, *weights.values())]
        means = list(map(np.add, means, parts)) if means else parts
    weights = dict(zip(weights, means[2:], strict=True))
    return Trained(
        TunedScorer(task.embedding, weights, LinearScorer(*means[:2])), task.joined(lifts)
    )


def _seconds_to_tune(
    encoder: "TorchEncoder", texts: list[str], lengths: np.ndarray, task: FoldTask, n_fits: int
) -> float:
    """Return what a time limit leaves, once the held-out rows have been read."""
    if seconds_left() == math.inf:
        return math.inf
    start, step = now(), math.ceil(len(texts) / _TIMED_TEXTS)
    encoder.run(texts[::step], lengths[::step], {})
    reading = (now() - start) * step * n_fits / task.n_folds
    check_time(needed=2 * reading + n_fits * _FEWEST_SECONDS)
    return seconds_left() - reading


def _are_sound(weights: dict[str, np.ndarray]) -> bool:
    return all(own.dtype == np.float32 and np.isfinite(own).all() for own in weights.values())
