"""Ancestral sampling.

Each random number is a hash of the row's seed, the sample and the level, so draws do not depend
on threads, block sizes or the back end.
"""

import numpy as np

from labelchain._base.jit import inner_kernel, kernel
from labelchain._search.kernels.numerics import add_row_in_place, path_log_proba, sigmoid
from labelchain._search.kernels.steps import copy


@inner_kernel
def random_bits(seed: np.uint64, counter: int) -> np.uint64:
    """Return output number `counter` of SplitMix64 (Steele, Lea and Flood, 2014)."""
    bits = seed + np.uint64(counter + 1) * np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))


@inner_kernel
def uniform(seed: np.uint64, sample: int, level: int) -> float:
    return (np.int64(random_bits(seed, (sample << 20) + level) >> np.uint64(12)) + 0.5) * 2.0**-52


@kernel
def row_seeds(seed: int, first_row: int, n_rows: int) -> np.ndarray:
    """Return a seed for each of `n_rows` rows, the first of which is row `first_row`."""
    seeds = np.empty(n_rows, np.uint64)
    for row in range(n_rows):
        seeds[row] = random_bits(random_bits(np.uint64(seed), 0), first_row + row)
    return seeds


@kernel
def uniforms(seeds: np.ndarray, n_samples: int, level: int) -> np.ndarray:
    """Return the random numbers (rows, samples) that the walks use at one level."""
    out = np.empty((len(seeds), n_samples))
    for row in range(len(seeds)):
        for sample in range(n_samples):
            out[row, sample] = uniform(seeds[row], sample, level)
    return out


@kernel
def fill_draws(
    base: np.ndarray,
    coupling: np.ndarray,
    seeds: np.ndarray,
    sets: np.ndarray,
    log_proba: np.ndarray,
    stop: np.ndarray,
) -> None:
    """Draw `sets` (rows, samples, labels), and write their log-probabilities."""
    n_rows, n_samples, n_labels = sets.shape
    logits = np.empty(n_labels)
    for row in range(n_rows):
        for sample in range(n_samples):
            if stop[0]:
                return
            labels = sets[row, sample]
            copy(base[row], logits)
            for level in range(n_labels):
                number, logit = uniform(seeds[row], sample, level), logits[level]
                # sigmoid(-4) is under 0.018, which settles most rare labels without an exp.
                labels[level] = 0 if logit < -4 and number > 0.018 else number < sigmoid(logit)
                if labels[level]:
                    add_row_in_place(logits, coupling[level], level, 1.0)
            log_proba[row, sample] = path_log_proba(logits, labels)
