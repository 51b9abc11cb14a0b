"""Single tags: those that are applied are right, and the true ones are applied or suggested."""

import io
import json

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import labelchain as lc
from labelchain._calibration.evidence import Reading
from labelchain._calibration.promises import PromiseWarning
from labelchain._calibration.thresholds import Misses, precision_threshold, recall_threshold

NAMES = [f"t{number:02}" for number in range(12)]


def drawn(n, seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, 12))
    return X, (rng.random(X.shape) < expit(3 * X - 2.5)).astype(int)


def uncalibrated():
    return lc.ProbabilisticClassifierChain(lc.LogisticLinks(1.0)).fit(*drawn(500, 0))


@pytest.fixture(scope="module")
def model():
    return uncalibrated().calibrate(*drawn(1000, 1))


def test_both_promises_hold_with_little_to_spare(model):
    X, Y = drawn(10_000, 2)
    with pytest.warns(PromiseWarning, match="No row is accepted"):
        assert not model.accept(X, 0.85).any()
    triage = model.triage(X, precision=0.85, recall=0.9)
    assert 0.85 < Y[triage == 1].mean() < 0.89 and 0.9 < (triage[Y == 1] != 0).mean() < 0.93
    answered = np.where(np.isnan(triage), Y, triage)[:50]
    assert (model.predict(X[:50], given=answered) == answered).all()


def test_each_promise_may_be_left_out(model):
    X = drawn(200, 2)[0]
    both = model.triage(X)
    assert (model.triage(X, recall=None) == (both == 1)).all()
    assert (np.isnan(model.triage(X, precision=None)) == (both != 0)).all()


def test_an_unfamiliar_rows_tags_are_only_suggested(model):
    triage = model.triage(np.r_[drawn(50, 2)[0], 40 * np.eye(12)[:1]])
    assert (triage[:-1] == 1).any() and np.isnan(triage[-1, 0]) and not (triage[-1] == 1).any()


def test_tags_that_fail_together_count_as_one_row():
    """A row's eight tags are all right, or all wrong."""
    rng, misses, rows = np.random.default_rng(0), np.zeros(2), np.arange(300).repeat(8)
    for _ in range(300):
        scores = -np.sort(-rng.random(300))
        reading = Reading(scores[rows], (rng.random(300) < scores)[rows], np.ones(2400), rows)
        # From a threshold t, the precision is (1 + t) / 2 and the recall 1 - t.
        misses += precision_threshold(reading, 0.8) < 0.6, recall_threshold(reading, 0.8) > 0.2
    assert (misses <= 22).all() and misses.all()


def test_the_effective_number_is_that_of_the_rows_own_spread():
    rng = np.random.default_rng(0)
    rows, by_row = rng.integers(60, size=400), rng.uniform(1, 5, 60)
    right, weights = rng.random(400) < rng.random(60)[rows], by_row[rows]
    reading = Reading(-np.arange(400.0), right, weights, rows)
    for found, counted, missed in [
        (Misses.of_the_first(reading).take(299), np.arange(400) < 300, ~right),
        (Misses.below_each(reading).take(100), np.ones(400, bool), np.arange(400) >= 300),
    ]:
        rate = np.average(missed, weights=weights * counted)
        spread = np.square(np.bincount(rows, weights * counted * (missed - rate))).sum()
        squares = max(spread / (rate * (1 - rate)), np.square(weights * counted).sum())
        assert tuple(found) == pytest.approx((rate, (weights @ counted) ** 2 / squares))


def test_what_cannot_be_promised_is_said():
    (X, Y), few = drawn(60, 1), uncalibrated()
    with pytest.raises(ValueError, match="not calibrated"):
        few.triage(X)
    with pytest.warns(PromiseWarning) as said:
        assert np.isnan(few.calibrate(X, Y).triage(X, 0.999, 0.999)).all()
    precision, recall = (float(str(one.message).split()[-1][:-1]) for one in said)
    assert {*np.nan_to_num(few.triage(X, precision, recall), nan=2).ravel()} == {0, 1, 2}


def test_tags_that_training_will_not_have_count_against_the_recall():
    X, Y = drawn(300, 0)
    model = lc.ProbabilisticClassifierChain(lc.AutoLinks(["logistic"]))
    model.fit(X, np.hstack([Y[:, :1], np.eye(300, 30)]))
    with pytest.warns(PromiseWarning, match=r"cannot show a tag recall of 0\.8"):
        model.triage(X[:2], None, 0.8)


def test_the_commands_triage_and_check(run):
    def write(name, X, Y):
        tags = [";".join(np.compress(row, NAMES)) for row in Y]
        pd.DataFrame(X).add_prefix("x").assign(tags=tags).to_csv(name, index=False)
        return name

    old = write("old.csv", *drawn(1200, 0))
    run("train", old, "--tags", "tags", "--C", 1, "--calibrate", "-o", "m.lc")
    (X, Y), promises = drawn(2000, 1), ("--tag-precision", 0.8, "--tag-recall", 0.9)
    printed = run("predict", "m.lc", write("new.csv", X, Y), *promises).out
    found = pd.read_csv(io.StringIO(printed), keep_default_na=False)
    triage = lc.load("m.lc").triage(pd.DataFrame(X).add_prefix("x"), 0.8, 0.9)
    for column, is_on in [("sure_tags", triage == 1), ("suggested_tags", np.isnan(triage))]:
        assert found[column].tolist() == [";".join(np.compress(row, NAMES)) for row in is_on]
    (result,) = json.loads(run("score", "m.lc", "new.csv", *promises, "--json").out)["results"]
    assert result["tag_precision"] == pytest.approx(Y[triage == 1].mean())
    assert result["tag_recall"] == pytest.approx((triage[Y == 1] != 0).mean())
    assert result["applied_share"] == pytest.approx((triage[Y == 1] == 1).mean())
    write("odd.csv", X, Y[::-1])
    assert run("score", "m.lc", "odd.csv", *promises, is_broken=True).out.count("BROKEN") == 2
