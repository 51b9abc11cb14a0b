"""The best allowed set for any gains, without a listing, against brute force."""

import numpy as np
import pytest

from labelchain._losses.base import Choices
from labelchain._search.constraints import AllowedSets, all_sets

N_LABELS, N_ROWS = 12, 30


@pytest.mark.parametrize("seed", range(30))
def test_the_best_set_for_gains_matches_brute_force(seed):
    rng, sets = np.random.default_rng(seed), all_sets(N_LABELS)
    implies = rng.integers(N_LABELS, size=(rng.integers(14), 2)).tolist()
    excludes = [rng.permutation(N_LABELS)[:3].tolist() for _ in range(seed % 3)]
    lowest, highest = (2, 7) if seed % 4 == 3 else (0, N_LABELS)
    keep = (sets.sum(axis=1) >= lowest) & (sets.sum(axis=1) <= highest)
    for child, parent in implies:
        keep &= sets[:, child] <= sets[:, parent]
    for group in excludes:
        keep &= sets[:, group].sum(axis=1) <= 1
    sets = sets[keep]
    given = sets[rng.integers(len(sets), size=N_ROWS)]
    given[rng.random(given.shape) < 0.9] = -1
    # Whole numbers bring ties and gains of 0.
    gains = rng.normal(size=given.shape) if seed % 2 else rng.integers(-3, 4, given.shape) * 1.0
    values = np.where((sets != 1 - given[:, None]).all(axis=2), gains @ sets.T, -np.inf)
    allowed_sets = AllowedSets(N_LABELS, lowest, highest, implies, excludes)
    choices = Choices(allowed_sets.conditions(N_ROWS, given), None)

    def value_of(chosen):
        return np.where((sets == chosen[:, None]).all(axis=2), values, -np.inf).max(axis=1)

    np.testing.assert_allclose(value_of(choices.best(gains)), values.max(axis=1), atol=1e-9)
    floors = np.full(N_ROWS, -np.inf)
    for size in (1, 3, 6):
        best = values[:, sets.sum(axis=1) == size].max(axis=1, initial=-np.inf)
        chosen, found = choices.best_of_size(gains, np.full(N_ROWS, size), floors)
        np.testing.assert_allclose(found, best, atol=1e-9)
        np.testing.assert_allclose(value_of(chosen)[best > -np.inf], best[best > -np.inf])
