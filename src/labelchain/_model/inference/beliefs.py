"""The distribution of a block of rows, summed or sampled by the cheapest accurate route."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from labelchain._model.inference.mixture import Joint
from labelchain._search.constraints import Unsatisfiable, check_satisfiable
from labelchain._search.kernels.approximate import row_seeds, uniforms
from labelchain._search.kernels.steps import FREE
from labelchain._search.sums import Sums, Thinned, normalised
from labelchain._search.trees import ProbabilityTrees
from labelchain._util.errors import InputError

# Each round's beam is 4 times as wide as the last, up to 64 times the first, which has 64 or more.
_GROWTH, MOST_GROWTH, _NARROWEST = 4, 64, 64
# With so few open labels, the bound is proved and not estimated.
_PROVED_LABELS = 18
# A row's last round may take this many times the nodes of an exact search.
_SEARCHES = 16
_CELLS_A_STEP, _FLIPS_A_STEP = 2**22, 256
_CHECKED_SETS, _CHECK_NODES_A_LABEL = 4, 100
# A few heavy families can agree by chance, so their weights must be even too.
_UNEVENNESS = 8


def belief(joint: Joint, n_samples: int, seed: int, by_size: bool) -> tuple[Sums, np.ndarray]:
    """Also tell which rows are within the error bound. All rows use the same random numbers."""
    constrained, within_bound = joint.constrained, np.ones(joint.n_rows, bool)
    if constrained.enumerated:
        sums = joint.mix([trees.sum_all(by_size) for trees in joint.trees])
    elif (listing := constrained.listing) is not None:
        sums = listing.sums(joint.score_listing(listing), by_size)
    elif not joint.trees[0].conditions.restricted:
        seeds = row_seeds(seed, 0, len(joint.trees))
        each, pairs = math.ceil(n_samples / len(seeds)), zip(joint.trees, seeds, strict=True)
        sums = joint.mix([trees.estimate(each, own_seed, by_size) for trees, own_seed in pairs])
    else:
        sums = Sums.zeros(joint.n_rows, 0, constrained.allowed_sets.n_labels)
        seeds = row_seeds(seed, 0, 1).repeat(joint.n_rows)
        for settled in _settle(joint, n_samples, seeds, by_size):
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
    if not joint.trees[0].conditions.restricted:
        return _walks(joint, picks, seeds), within_bound
    if (listing := constrained.listing) is not None:
        return listing.sets[_picked(joint.score_listing(listing), picks)], within_bound
    sets = np.empty((joint.n_rows, n_draws, n_labels), np.int8)
    for rows, parts, _, met in _settle(joint, max(n_samples, n_draws), seeds, by_size=False):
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
    for number, trees in enumerate(joint.trees):
        member, owned = joint.constrained.members[number], owners == number
        counts = owned.sum(axis=1)
        if counts.any():
            drawn = trees.draw(int(counts.max()), seeds + np.uint64(number))[0]
            sets[owned] = member.to_columns(drawn[np.arange(counts.max()) < counts[:, None]])
    return sets


# Weighted sets under constraints or given labels, refined until they meet the error bound.
#
# The bound is that of `n_samples` independent draws: a variance of 1 / (4 n_samples). It is proved
# once no random choice gave a node more than 1 / n_samples of the allowed mass. Where that would
# take too many nodes, the variance is estimated from the sets. An estimate cannot see a likely set
# whose unlikely prefix was thinned away, so the best allowed sets are searched for, and must be
# there with the right weights; nor may one flip of a label lead to likely sets that are missing.


class _Settled(NamedTuple):
    """Some rows of a block, with each member's sets in its chain order, and their mixed sums."""

    rows: np.ndarray
    parts: list[Thinned]
    sums: Sums
    within_bound: np.ndarray


def _settle(joint: Joint, n_samples: int, seeds: np.ndarray, by_size: bool) -> Iterator[_Settled]:
    """Yield every row once, as it meets the bound or runs out of nodes. `seeds` has one a row."""
    n_members, n_labels = len(joint.trees), joint.trees[0].n_labels
    n_open, is_listed = joint.trees[0].branching.open_sets(n_samples)
    width = max(math.ceil(1.5 * n_samples / n_members), _NARROWEST)
    affordable = max(_SEARCHES * joint.constrained.costs.default_nodes // n_labels, _GROWTH * width)
    n_sets = 2.0 ** np.minimum(n_open, 60)
    provable = is_listed | (n_sets <= min(2**_PROVED_LABELS, affordable))
    widest = np.where(provable, _GROWTH * n_sets, min(MOST_GROWTH * width, affordable))
    log_resolution = np.where(is_listed, np.inf, math.log(width - 1))
    waiting = np.arange(joint.n_rows)
    while len(waiting):
        log_resolution[n_sets <= width] = np.inf
        step, again = max(1, _CELLS_A_STEP // (n_members * width * (n_labels + 16))), []
        for rows in np.split(waiting, range(step, len(waiting), step)):
            here, own_seeds = joint.take(rows), seeds[rows] + np.uint64(width)
            parts = [
                trees.thinned(log_resolution[rows], width, own_seeds + offset).trimmed()
                for trees, offset in zip(here.trees, row_seeds(0, 0, n_members), strict=True)
            ]
            sums = here.mix([part.sums(by_size) for part in parts])
            shortfall = _log_shortfall(parts, sums, n_samples)
            listed = np.all([part.log_cut == -np.inf for part in parts], axis=0)
            met = listed | ((shortfall <= 0) & (log_resolution[rows] < np.inf))
            judged = np.flatnonzero(~met & ~provable[rows] & (sums.log_total > -np.inf))
            if len(judged):
                met[judged] = _seem_accurate(
                    here.take(judged), _take(parts, judged), sums.take(judged), n_samples
                )
            done = met | (_GROWTH * width > widest[rows])
            if (empty := rows[done & (sums.log_total == -np.inf)]).size:
                raise _why_empty(joint, empty[0])
            if done.any():
                kept = np.flatnonzero(done)
                yield _Settled(rows[kept], _take(parts, kept), sums.take(kept), met[kept])
            log_resolution[rows] += np.maximum(shortfall + math.log(1.5), math.log(_GROWTH))
            again.append(rows[~done])
        waiting, width = np.concatenate(again), _GROWTH * width


def _take(parts: list[Thinned], rows: np.ndarray) -> list[Thinned]:
    return [Thinned(*(array[rows] for array in part)) for part in parts]


def _log_shortfall(parts: list[Thinned], sums: Sums, n_samples: int) -> np.ndarray:
    """Return how much finer the cut must be to prove the bound."""
    log_cut = np.max([part.log_cut for part in parts], axis=0) - math.log(len(parts))
    return log_cut + math.log(n_samples) - np.maximum(sums.log_total, -1e300)


def _seem_accurate(joint: Joint, parts: list[Thinned], sums: Sums, n_samples: int) -> np.ndarray:
    log_total = sums.log_total + math.log(len(parts))
    variances, unevenness = np.zeros_like(sums.marginals), np.zeros(joint.n_rows)
    for member, part in zip(joint.constrained.members, parts, strict=True):
        own = part.variances(log_total, member.to_chain(sums.marginals))
        variances += member.to_columns(own[:, :-1])
        unevenness += own[:, -1]
    accurate = 4 * n_samples * variances.max(axis=1) <= 1
    accurate &= n_samples * unevenness <= _UNEVENNESS
    for trees, part in zip(joint.trees, parts, strict=True):
        if (rows := np.flatnonzero(accurate)).size:
            own_trees, own_part = trees.take(rows), _take([part], rows)[0]
            weighed = _misweighed(own_trees, own_part, log_total[rows]) <= 1 / math.sqrt(n_samples)
            accurate[rows] = weighed & ~_lack_a_likely_value(own_trees, own_part)
    return accurate


def _misweighed(trees: ProbabilityTrees, part: Thinned, log_total: np.ndarray) -> np.ndarray:
    """Return the share of the mass by which the best allowed sets' weights are off."""
    best = trees.branch_and_bound(_CHECKED_SETS, _CHECK_NODES_A_LABEL * trees.n_labels)
    whole_set = f"V{trees.n_labels}"
    same = best.sets.view(whole_set) == part.sets.view(whole_set).transpose(0, 2, 1)
    found = (same * np.exp(part.log_weight - log_total[:, None])[:, None]).sum(axis=2)
    return np.abs(np.exp(np.minimum(best.log_proba - log_total[:, None], 1)) - found).sum(axis=1)


def _lack_a_likely_value(trees: ProbabilityTrees, part: Thinned) -> np.ndarray:
    """Tell where the heaviest set is about as likely with a label's value that no set has."""
    alive, rows = part.log_weight > -np.inf, np.arange(trees.n_rows)
    heaviest = part.sets[rows, part.log_weight.argmax(axis=1)][:, None]
    varies = ((part.sets != heaviest) & alive[..., None]).any(axis=1)
    unvaried = ~varies & (trees.conditions.states == FREE) & alive.any(axis=1, keepdims=True)
    labels, lacking = np.flatnonzero(unvaried.any(axis=0)), np.zeros(trees.n_rows, bool)
    for start in range(0, len(labels), _FLIPS_A_STEP):
        flipped = labels[start : start + _FLIPS_A_STEP]
        trials = heaviest.repeat(len(flipped) + 1, axis=1)
        trials[:, np.arange(len(flipped)), flipped] ^= 1
        scores = trees.score(trials)
        likely = unvaried[:, flipped] & (scores[:, :-1] > scores[:, -1:] - 1)
        if likely.any():
            lacking |= (likely & trees.conditions.admits(trials)[:, :-1]).any(axis=1)
    return lacking


def _why_empty(joint: Joint, row: int) -> InputError:
    conditions = joint.trees[0].conditions
    if conditions.allowed_sets.any_member(conditions.states[row]) is None:
        return Unsatisfiable(int(row))
    return InputError(
        "No sample met the constraints and the given labels. Raise n_samples, or use loss='subset'."
    )
