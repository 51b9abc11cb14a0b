"""Ancestral sampling.

Each random number is a hash of the row's seed, the sample and the level, so draws do not depend
on threads, block sizes or the back end.
"""

import math

import numpy as np

from labelchain._base.jit import inner_kernel, kernel
from labelchain._search.kernels.numerics import (
    add_row_in_place,
    log_probabilities,
    path_log_proba,
    sigmoid,
)
from labelchain._search.kernels.steps import Rules, allows, assign, copy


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
    restricted: bool,
    rules: Rules,
    starts: np.ndarray,
    start_tallies: np.ndarray,
    seeds: np.ndarray,
    sets: np.ndarray,
    log_proba: np.ndarray,
    log_weight: np.ndarray,
    marginals: np.ndarray,
    stop: np.ndarray,
) -> None:
    """Fill the arrays of a `Draws`. `marginals` starts at zero."""
    n_rows, n_samples, n_labels = sets.shape
    logits = np.empty(n_labels)
    tally = np.empty(start_tallies.shape[1], np.int64)
    for row in range(n_rows):
        heaviest, total_weight, mean = -np.inf, 0.0, marginals[row]
        for sample in range(n_samples):
            if stop[0]:
                return
            state, weight = sets[row, sample], 0.0
            copy(base[row], logits)
            copy(starts[row], state)
            copy(start_tallies[row], tally)
            for level in range(n_labels):
                number, logit = uniform(seeds[row], sample, level), logits[level]
                # Most labels are far too unlikely for their number, which needs no exp to see.
                value = 0 if logit < -4 and number > 0.018 else int(number < sigmoid(logit))
                if restricted:
                    may_be_off = allows(rules, state, tally, level, 0)
                    may_be_on = allows(rules, state, tally, level, 1)
                    if not (may_be_off or may_be_on):
                        weight = -np.inf
                        break
                    if not (may_be_off and may_be_on):
                        value = int(may_be_on)
                        off, on = log_probabilities(logits[level])
                        weight += on if value else off
                    assign(rules, state, tally, level, value)
                state[level] = value
                if value:
                    add_row_in_place(logits, coupling[level], level, 1.0)
            log_weight[row, sample] = weight
            if weight == -np.inf:
                state.fill(0)
                log_proba[row, sample] = -np.inf
                continue
            log_proba[row, sample] = path_log_proba(logits, state)
            # A running mean, with weights relative to the heaviest so that none underflows.
            if weight > heaviest:
                total_weight, heaviest = total_weight * math.exp(heaviest - weight), weight
            share = math.exp(weight - heaviest) if restricted else 1.0
            total_weight += share
            share /= total_weight
            # A weight depends on the draws, so then a label's chance cannot stand in for it.
            if restricted:
                for label in range(n_labels):
                    mean[label] += share * (state[label] - mean[label])
            else:
                for label in range(n_labels):
                    mean[label] += share * (sigmoid(logits[label]) - mean[label])
