"""Tuning the top of a text encoder, and a linear head on it, to predict labels.

Importing this file imports PyTorch, which takes seconds.
"""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
import torch
from torch.nn import functional

from labelchain._features.embedding.torch_encoder import TorchEncoder
from labelchain._labels.values import UNKNOWN

# The encoder's learning rate suits layers of the usual width, and falls as they widen.
_RATE, _USUAL_WIDTH, _HEAD_RATE = 1e-4, 384, 3e-3
# The rates rise over the first share of the steps, and then fall to 0.
_WARM_UP, _LARGEST_GRADIENT = 0.08, 1.0
# On few rows an epoch has few steps, so more epochs are run.
_EPOCHS, _MOST_EPOCHS, _FEWEST_STEPS = 4, 16, 100
_SMALL_BATCH, _LARGE_BATCH, _MANY_ROWS = 16, 32, 5000
# Lower layers and the words' vectors cost most of the memory, and change little.
_TUNED_LAYERS = 8
# The head reads vectors of this length, which is about that of an unscaled mean of tokens.
_LENGTH = 6.0
# Rows are sorted by length within this many batches, so that a batch needs little padding.
_SORTED_BATCHES = 32


class TrainingTexts(NamedTuple):
    """Texts as `TorchEncoder.beginnings` gives them, their labels, and each label's base logit."""

    texts: list[str]
    lengths: np.ndarray
    Y: np.ndarray
    weight: np.ndarray
    base: np.ndarray


class Tuned(NamedTuple):
    """The weights that changed, and the head.

    A vector of length 1 times `slopes`, plus `shift`, is what a text adds to the base logits.
    """

    weights: dict[str, np.ndarray]
    slopes: np.ndarray
    shift: np.ndarray


def tune(
    encoder: TorchEncoder,
    training: TrainingTexts,
    seed: list[int],
    n_threads: int,
    pace: Callable[[float], float],
) -> Tuned:
    """`pace` is told the share of the steps that is done, and returns where the schedule stands."""
    rng, device = np.random.default_rng(seed), encoder.model.device
    batches = _batches(training.lengths, rng)
    own = {name: torch.nn.Parameter(values.clone()) for name, values in _tunable(encoder.model)}
    n_labels, width = training.Y.shape[1], encoder.forward(training.texts[:1], {}).shape[1]
    slopes = torch.zeros(width, n_labels, device=device, requires_grad=True)
    shift = torch.zeros(n_labels, device=device, requires_grad=True)
    layer_width = getattr(encoder.model.config, "hidden_size", _USUAL_WIDTH)
    rates = _RATE * min(_USUAL_WIDTH / layer_width, 1), _HEAD_RATE
    groups = [{"params": list(own.values())}, {"params": [slopes, shift]}]
    optimiser = torch.optim.AdamW(groups, fused=device.type in ("cpu", "cuda"))
    base = torch.tensor(training.base, dtype=torch.float32, device=device)

    def add_gradient(rows: np.ndarray, share: float) -> None:
        with torch.autocast(device.type, torch.bfloat16, enabled=_has_half_precision(device)):
            vectors = encoder.forward([training.texts[row] for row in rows], own, dropout=True)
        logits = functional.normalize(vectors) @ slopes * _LENGTH + shift + base
        Y = training.Y[rows]
        truth, weight = (
            torch.tensor(cells, dtype=torch.float32, device=device)
            for cells in (Y == 1, (Y != UNKNOWN) * training.weight[rows, None] * share)
        )
        loss = functional.binary_cross_entropy_with_logits(logits, truth, weight, reduction="sum")
        loss.backward()

    with _repeatable(int(rng.integers(2**63)), n_threads):
        for step, batch in enumerate(batches):
            if (done := pace((step + 0.5) / len(batches))) >= 1:
                break
            for group, rate in zip(optimiser.param_groups, rates, strict=True):
                group["lr"] = rate * min(done / _WARM_UP, (1 - done) / (1 - _WARM_UP))
            for rows in encoder.passes(batch, training.lengths):
                add_gradient(rows, 1 / len(batches[0]))
            torch.nn.utils.clip_grad_norm_(own.values(), _LARGEST_GRADIENT)
            optimiser.step()
            optimiser.zero_grad()
    changed = {name: _array(values) for name, values in own.items() if values in optimiser.state}
    return Tuned(changed, _array(slopes).astype(float) * _LENGTH, _array(shift))


def _batches(lengths: np.ndarray, rng: np.random.Generator) -> list[np.ndarray]:
    """Return the rows of each step, from short to long."""
    size = _LARGE_BATCH if len(lengths) >= _MANY_ROWS else _SMALL_BATCH
    wanted = math.ceil(_FEWEST_STEPS / math.ceil(len(lengths) / size))
    batches = []
    for _ in range(min(max(wanted, _EPOCHS), _MOST_EPOCHS)):
        rows, epoch = rng.permutation(len(lengths)), []
        for pool in np.array_split(rows, math.ceil(len(rows) / (size * _SORTED_BATCHES))):
            pool = pool[np.argsort(lengths[pool], kind="stable")]
            epoch += np.array_split(pool, math.ceil(len(pool) / size))
        batches += [epoch[at] for at in rng.permutation(len(epoch))]
    return batches


def _tunable(model: torch.nn.Module) -> list[tuple[str, torch.nn.Parameter]]:
    """Return the weights of the top layers, and of all that follows them."""
    named = list(model.named_parameters())
    stacks = [part for part in model.modules() if isinstance(part, torch.nn.ModuleList)]
    if not stacks:
        return named
    top = set(
        max(stacks, key=lambda part: len(list(part.parameters())))[-_TUNED_LAYERS:].parameters()
    )
    return named[min(at for at, (_, values) in enumerate(named) if values in top) :]


def _has_half_precision(device: torch.device) -> bool:
    """Without hardware for it, bfloat16 is many times slower than float32.

    So tuning repeats only on one kind of machine, with the same number of threads.
    """
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    # Older versions of PyTorch do not say.
    able: dict[str, object] = getattr(torch.cpu, "get_capabilities", dict)()
    return device.type == "cpu" and bool(able.get("avx512_bf16") or able.get("amx_bf16"))


@contextmanager
def _repeatable(seed: int, n_threads: int) -> Iterator[None]:
    """Seed the dropout, and leave PyTorch's own settings as they were."""
    before = torch.get_num_threads()
    with torch.random.fork_rng(), torch.enable_grad():
        torch.manual_seed(seed)
        torch.set_num_threads(min(n_threads, before))
        try:
            yield
        finally:
            torch.set_num_threads(before)


def _array(values: torch.Tensor) -> np.ndarray:
    return values.detach().cpu().numpy()
