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

# Under a time limit, the encoder is timed on this many texts. Tuning is skipped unless this many
# seconds are left for each split.
_TIMED_TEXTS, _FEWEST_SECONDS = 64, 2.0


@stored_as("tuned_scorer")
@dataclass(frozen=True, eq=False)
class TunedScorer:
    """A linear `head` on an embedding model's vectors. `weights` replace some of that model's.

    They are those that tuning changed, at four bytes each: 43 MB for all-MiniLM-L6-v2.
    """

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
        vectors = self._encoder.vectors(list(map(well_formed, X[rows])), 1)
        return self.head.score(vectors, slice(0, len(vectors)))


def train_tuned(X: Matrix, task: FoldTask) -> Trained:
    """Tune on the first split alone, since tuning five times would cost too much.

    The blend, the head and the calibration then learn from that split's test rows alone. Where
    those are too few, each split is tuned. Models that were tuned from one start can be averaged
    weight by weight (Wortsman et al., 2022), so there is still only one to store and to run.
    """
    embedding = task.embedding
    assert embedding is not None
    encoder = embedding.torch_encoder()
    from labelchain._features.embedding.tuning import TrainingTexts, tune

    texts, lengths = encoder.beginnings(list(map(well_formed, X)))
    if len(task.splits[0].test) >= ENOUGH_HELD_OUT:
        task = task.first_split()
    n_fits = len(task.splits)
    seconds = _seconds_to_tune(encoder, texts, lengths, task) / n_fits
    countdown = Countdown("Fine-tuning")

    def pace(number: int, start: float, done: float) -> float:
        """Report progress. If the clock is ahead of the steps, tuning skips ahead to keep up."""
        done = max(done, (now() - start) / seconds)
        countdown.report((number + min(done, 1)) / n_fits)
        return done

    by_split, means = [], list[np.ndarray]()
    for number, (train, test) in enumerate(task.splits):
        training = TrainingTexts(
            [texts[row] for row in train],
            lengths[train],
            task.Y[train],
            task.weight[train],
            task.base_logits[number],
        )
        paced = partial(pace, number, now())
        weights, *head = tune(encoder, training, [task.seed, number], task.n_threads, paced)
        if not _are_sound(weights):
            raise InputError(f"Fine-tuning {embedding.name} diverged. Try another model.")
        if not weights:
            raise OutOfTime
        scorer = TunedScorer(embedding, weights, LinearScorer(*head))
        # The time for this was set aside, and giving up now would waste the tuning.
        with until(math.inf):
            by_split.append(scorer.score(X[test], slice(None)))
        parts = [part / n_fits for part in (*head, *weights.values())]
        means = list(map(np.add, means, parts)) if means else parts
    weights = dict(zip(weights, means[2:], strict=True))
    scorer = TunedScorer(embedding, weights, LinearScorer(*means[:2]))
    return Trained(scorer, task.splits, task.joined(by_split))


def _seconds_to_tune(
    encoder: "TorchEncoder", texts: list[str], lengths: np.ndarray, task: FoldTask
) -> float:
    """Return what a time limit leaves, once the held-out rows have been read."""
    if seconds_left() == math.inf:
        return math.inf
    start, step = now(), math.ceil(len(texts) / _TIMED_TEXTS)
    encoder.run(texts[::step], lengths[::step], {})
    reading = (now() - start) * step * len(task.held_out_rows) / len(texts)
    check_time(needed=2 * reading + len(task.splits) * _FEWEST_SECONDS)
    return seconds_left() - reading


def _are_sound(weights: dict[str, np.ndarray]) -> bool:
    return all(own.dtype == np.float32 and np.isfinite(own).all() for own in weights.values())
