"""The distribution of a block of rows, summed or sampled by the cheapest route that is accurate."""

import math

import numpy as np

from labelchain._inference.conditioning import settle
from labelchain._inference.joint import Joint
from labelchain._search.allowed import check_satisfiable
from labelchain._search.kernels.sampling import row_seeds, uniforms
from labelchain._search.kernels.steps import FREE
from labelchain._search.sums import Sums, normalised


def belief(joint: Joint, n_samples: int, seed: int, by_size: bool) -> tuple[Sums, np.ndarray]:
    """Also tell which rows are within the error bound. All rows use the same random numbers."""
    constrained, within_bound = joint.constrained, np.ones(joint.n_rows, bool)
    seeds = row_seeds(seed, 0, len(joint.trees))
    if constrained.enumerated:
        sums = joint.mix([trees.sum_all(by_size) for trees in joint.trees])
    elif (listing := constrained.listing) is not None:
        sums = listing.sums(joint.score_listing(listing), by_size)
    elif not joint.trees[0].conditions.restricted:
        each, pairs = math.ceil(n_samples / len(seeds)), zip(joint.trees, seeds, strict=True)
        sums = joint.mix([trees.estimate(each, own_seed, by_size) for trees, own_seed in pairs])
    else:
        sums = Sums.zeros(joint.n_rows, 0, constrained.allowed_sets.n_labels)
        for settled in settle(joint, n_samples, np.full(joint.n_rows, seeds[0]), by_size):
            sums = sums.with_rows(settled.rows, settled.sums)
            within_bound[settled.rows] = settled.within_bound
    check_satisfiable(sums.log_total != -np.inf)
    # Rounding must not leave a probability above 1, or a given label short of it.
    marginals = np.minimum(sums.marginals, 1)
    if joint.given is not None:
        marginals = np.where(joint.given == FREE, marginals, joint.given)
    return sums._replace(marginals=marginals), within_bound


def draws(
    joint: Joint, n_draws: int, n_samples: int, seed: int, first_row: int
) -> tuple[np.ndarray, np.ndarray]:
    """Draw sets (rows, draws, labels), independently for each row; also return `within_bound`."""
    constrained, within_bound = joint.constrained, np.ones(joint.n_rows, bool)
    seeds, n_labels = row_seeds(seed, first_row, joint.n_rows), constrained.allowed_sets.n_labels
    # No walk uses the level after the last, so its random numbers are free to use here.
    picks = uniforms(seeds, n_draws, n_labels)
    if constrained.allowed_sets.is_everything:
        return _walks(joint, picks, seeds), within_bound
    if (listing := constrained.listing) is not None:
        return listing.sets[_picked(joint.score_listing(listing), picks)], within_bound
    sets = np.empty((joint.n_rows, n_draws, n_labels), np.int8)
    for rows, parts, _, met in settle(joint, max(n_samples, n_draws), seeds, by_size=False):
        pairs = zip(constrained.members, parts, strict=True)
        pool = np.concatenate([member.to_columns(part.sets) for member, part in pairs], axis=1)
        places = _picked(np.hstack([part.log_weight for part in parts]), picks[rows])
        sets[rows], within_bound[rows] = pool[np.arange(len(rows))[:, None], places], met
    return sets, within_bound


def _picked(log_weight: np.ndarray, picks: np.ndarray) -> np.ndarray:
    cumulative = normalised(log_weight)[0].cumsum(axis=1)
    pairs = zip(cumulative, picks * cumulative[:, -1:], strict=True)
    return np.array([np.searchsorted(steps, pick) for steps, pick in pairs])


def _walks(joint: Joint, picks: np.ndarray, seeds: np.ndarray) -> np.ndarray:
    """Give each draw to a random member, which walks down its own tree."""
    owners = (picks * len(joint.trees)).astype(int)
    sets = np.empty((*owners.shape, joint.trees[0].n_labels), np.int8)
    for number, (member, trees) in enumerate(
        zip(joint.constrained.members, joint.trees, strict=True)
    ):
        owned = owners == number
        counts = owned.sum(axis=1)
        if counts.any():
            drawn = trees.draw(int(counts.max()), seeds + np.uint64(number))[0]
            sets[owned] = member.to_columns(drawn[np.arange(counts.max()) < counts[:, None]])
    return sets
