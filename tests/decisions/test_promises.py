import numpy as np
import pytest
from oracle import plain_reading
from scipy.special import expit, logit

from labelchain._calibration.evidence import Evidence, Outcomes
from labelchain._calibration.thresholds import ROUNDING, acceptance_threshold, coverage_threshold
from labelchain._calibration.track_record import TrackRecord, apply_curve, fit_curve


def drawn(rng, n_rows, chance):
    """Scores are uniform on 0 to 1, so the precision above any threshold is known."""
    scores = -np.sort(-rng.random(n_rows))
    return plain_reading(scores, rng.random(n_rows) < chance(scores))


@pytest.mark.parametrize(
    "chance",
    [lambda s: 0.89 + 0 * s, lambda s: 0.6 + 0.4 * s, lambda s: 0.97 - 0.5 * np.sin(3 * s) ** 2],
    ids=["just short everywhere", "rising", "not monotone"],
)
def test_acceptance_misses_its_precision_no_more_often_than_its_risk(chance):
    rng, misses = np.random.default_rng(0), 0
    for _ in range(400):
        threshold = acceptance_threshold(drawn(rng, 1000, chance), 0.9)
        misses += threshold < np.inf and chance(np.linspace(threshold, 1, 2000)).mean() < 0.9
    assert misses <= 0.05 * 400


def test_acceptance_takes_most_of_what_could_be_taken():
    rng = np.random.default_rng(0)
    thresholds = [
        acceptance_threshold(drawn(rng, 2000, lambda s: 0.2 + 0.8 * s), 0.86) for _ in range(100)
    ]
    # The top 35% of the rows have a precision of 0.86.
    assert np.mean(1 - np.minimum(thresholds, 1)) > 0.7 * 0.35


def test_tied_scores_are_accepted_or_refused_together():
    scores, right = np.zeros(1000), np.arange(1000) < 800
    assert acceptance_threshold(plain_reading(scores, right), 0.9) == np.inf
    assert acceptance_threshold(plain_reading(scores, right), 0.7) == -ROUNDING


def test_a_clean_record_supports_what_the_binomial_allows():
    scores = -np.arange(29.0)
    assert 0.9**29 < 0.05 < 0.9**28
    assert acceptance_threshold(plain_reading(scores), 0.9) == -28 - ROUNDING
    assert acceptance_threshold(plain_reading(scores[:28]), 0.9) == np.inf
    assert (
        TrackRecord.of(
            None, None, [Outcomes(scores[:28], np.ones(28, bool), Evidence.plain(28))]
        ).highest_precision(0.9)
        == 0.89
    )


@pytest.mark.parametrize("n_rows", [5, 19, 40])
def test_the_coverage_is_at_least_what_was_asked_on_each_left_out_row(n_rows):
    scores = -np.sort(-np.random.default_rng(0).normal(size=n_rows + 1))
    covered = [
        scores[row] >= coverage_threshold(plain_reading(np.delete(scores, row)), 0.9)
        for row in range(n_rows + 1)
    ]
    assert sum(covered) == np.ceil(0.9 * (n_rows + 1))


def test_the_curve_undoes_a_known_distortion():
    rng = np.random.default_rng(0)
    chance = rng.uniform(0.02, 0.98, 20_000)
    stated = np.log(expit(2 * logit(chance) + 1))
    curve = fit_curve(stated, rng.random(len(chance)) < chance, np.ones(len(chance)))
    assert np.abs(apply_curve(curve, stated) - chance).max() < 0.02
    extremes = apply_curve(
        fit_curve(np.array([0, -np.inf]), np.ones(2, bool), np.ones(2)), np.array([0, -np.inf])
    )
    assert ((extremes > 0) & (extremes <= 1)).all()
