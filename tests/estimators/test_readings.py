"""A promise holds on every fair reading of the held-out rows, and fresh rows add to them."""

import json
import warnings
from copy import copy
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from oracle import plain_reading
from scipy.special import expit
from sklearn.naive_bayes import GaussianNB

import labelchain as lc
from labelchain._calibration.evidence import Evidence, Reading
from labelchain._calibration.held_out import Part
from labelchain._calibration.promises import PromiseWarning
from labelchain._calibration.thresholds import (
    acceptance_threshold,
    coverage_threshold,
    recall_threshold,
)
from labelchain._evaluation.audit import Audit
from labelchain._model.predictor import ask, fitted_of

Chain = lc.ProbabilisticClassifierChain


def auto(**params):
    return Chain(lc.AutoLinks(["logistic"]), random_state=0, **params)


def drawn(n, seed, slope=4.0, offset=0.0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, 4))
    return X, (rng.random((n, 2)) < expit(slope * X[:, :2] + offset)).astype(int)


def precision_of(model, X, Y, asked):
    taken = model.accept(X, asked)
    assert taken.mean() > 0.05
    return model.score(X[taken], Y[taken])


def coverage_of(model, X, Y, asked):
    lists = model.cover(X, asked)
    return np.mean([(sets == y).all(axis=1).any() for sets, y in zip(lists, Y, strict=True)])


def n_rows(model):
    return fitted_of(model).findings.calibration.n_rows


# The statistics, where rows have weights.


def test_weighted_thresholds_miss_no_more_often_than_their_risk():
    """The low scores are a tenth as often drawn as they occur, and are weighted up again."""
    rng, misses, coverages = np.random.default_rng(0), np.zeros(2), []
    for _ in range(300):
        scores = -np.sort(-rng.random(3000))
        scores = scores[(scores > 0.7) | (rng.random(3000) < 0.1)]
        right, weights = rng.random(len(scores)) < scores, np.where(scores > 0.7, 1.0, 10.0)
        reading = Reading(scores, right, weights)
        # From a threshold t, the precision is (1 + t) / 2 and the recall 1 - t.
        misses += acceptance_threshold(reading, 0.75) < 0.5, recall_threshold(reading, 0.8) > 0.2
        coverages.append(1 - coverage_threshold(reading, 0.8))
    assert (misses <= 22).all() and misses.all() and 0.8 <= np.mean(coverages) < 0.81


@pytest.mark.parametrize("weight", [1e-9, 7.0])
def test_equal_weights_of_any_size_are_no_weights(weight):
    rng = np.random.default_rng(0)
    plain = plain_reading(scores := rng.random(500), rng.random(500) < scores)
    weighted = plain._replace(weights=weight * plain.weights)
    for threshold in (acceptance_threshold, recall_threshold, coverage_threshold):
        assert threshold(weighted, 0.8) == threshold(plain, 0.8)


# Readings.


def test_the_order_of_copies_that_disagree_does_not_matter():
    X = drawn(900, 0)[0].repeat(4, axis=0)
    Y = (np.random.default_rng(1).random((3600, 2)) < expit(2 * X[:, :2] - 2)).astype(int)
    order = np.argsort(Y.sum(axis=1), kind="stable")
    model, new = auto().fit(X[order], Y[order]), drawn(4000, 2, 2, -2)
    assert precision_of(model, *new, 0.85) > 0.84 and coverage_of(model, *new, 0.9) > 0.88


@pytest.mark.parametrize("n_cases", [8, 80])
def test_a_promise_holds_if_hard_repeats_recur(n_cases):
    """Half of all rows are a few cases, far out where others are sure, with doubtful labels."""
    cases = 3 * np.sign(drawn(n_cases, 0)[0]) + 0.1 * drawn(n_cases, 1)[0]

    def traffic(n, seed):
        (X, Y), rng = drawn(n, seed, slope=20), np.random.default_rng(seed)
        X[::2] = cases[rng.integers(n_cases, size=n // 2)]
        Y[::2] = (X[::2, :2] > 0) ^ (rng.random((n // 2, 2)) < 0.2)
        return X, Y

    model, (X, Y) = auto().fit(*traffic(1600, 2)), traffic(4000, 3)
    with warnings.catch_warnings(action="ignore"):
        taken = model.accept(X, 0.85)
    assert not taken.any() or model.score(X[taken], Y[taken]) > 0.84
    assert coverage_of(model, X, Y, 0.9) > 0.88


def thinned(seed):
    """Return rows of which the untagged are thinned, and the weights that undo that."""
    X, Y = drawn(12_000, seed, 2.5, -4)
    kept = Y.any(axis=1) | (np.arange(12_000) % 10 == 0)
    return X[kept], Y[kept], np.where(Y[kept].any(axis=1), 1.0, 10.0)


@pytest.mark.filterwarnings("ignore:.*have no tag")
@pytest.mark.parametrize("way", ["fit", "calibrate"])
def test_promises_hold_with_the_weights_and_without(way):
    floors, (X, Y, weights) = lc.Floors(precision={0: 0.7}), thinned(0)
    if way == "fit":
        model = auto(floors=floors).fit(X, Y, weights)
    else:
        model = Chain(lc.LogisticLinks(1.0)).fit(*thinned(1)).set_params(floors=floors)
        model.calibrate(X, Y, sample_weight=weights)
    as_weighted = drawn(20_000, 2, 2.5, -4)
    assert model.confidence(as_weighted[0]).mean() == pytest.approx(
        model.score(*as_weighted), abs=0.03
    )
    for X, Y in (as_weighted, thinned(3)[:2]):
        assert Y[model.predict(X)[:, 0] == 1, 0].mean() > 0.69
        assert precision_of(model, X, Y, 0.7) > 0.69 and coverage_of(model, X, Y, 0.9) > 0.88


def test_blanks_that_depend_on_a_label_do_not_flatter_a_promise():
    """Whoever gave the first label seldom went on to the second."""
    X, Y = drawn(5000, 0, 1.5, -1.5)
    stated = np.where(Y[:, [0]] * [0, 1] * (np.arange(5000) % 12 > 0)[:, None], np.nan, Y)
    model, new = auto().fit(X, stated), drawn(5000, 1, 1.5, -1.5)
    assert precision_of(model, *new, 0.75) > 0.74 and coverage_of(model, *new, 0.9) > 0.885


def test_rows_that_state_no_label_are_no_evidence():
    (X, Y), plain = drawn(3000, 1, 1.5), Chain().fit(*drawn(300, 0, 1.5))
    stated = np.where(np.arange(3000)[:, None] < 500, Y, np.nan)
    one, other = copy(plain).calibrate(X, stated), copy(plain).calibrate(X[:500], Y[:500])
    assert (one.accept(X, 0.5) == other.accept(X, 0.5)).all() and one.accept(X, 0.5).any()


# Fresh rows.


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("floors", [None, lc.Floors(recall={0: 0.95})])
def test_fresh_rows_that_agree_add_to_the_evidence_once(floors, tmp_path):
    lc.save(auto(floors=floors).fit(*drawn(2000, 0)), tmp_path / "m.lc")
    model, fresh, X = lc.load(tmp_path / "m.lc"), drawn(40, 1), drawn(2000, 2)[0]
    before = model.accept(X, 0.95).mean()
    for _ in range(2):
        assert n_rows(model.calibrate(*fresh)) == 2040
        assert model.accept(X, 0.95).mean() == pytest.approx(before, abs=0.05) and before > 0.1


def test_fresh_rows_that_agree_seldom_cost_much():
    model, X = Chain().fit(*drawn(300, 0)).calibrate(*drawn(2000, 1)), drawn(2000, 2)[0]
    with warnings.catch_warnings(record=True, action="always") as said:
        later = [copy(model).calibrate(*drawn(200, seed)) for seed in range(3, 33)]
        shares = [one.accept(X, 0.9).mean() for one in later]
    assert np.mean(shares) > 0.9 * model.accept(X, 0.9).mean() and len(said) <= 1


@pytest.mark.parametrize(("n_fresh", "n_counted"), [(400, 4400), (1500, 1500)])
def test_fresh_rows_that_do_worse_set_the_thresholds(n_fresh, n_counted):
    """A few guard the promises, and many replace the earlier evidence."""
    model, (X, Y) = auto().fit(*drawn(4000, 0)), drawn(6000, 1, slope=2)
    assert precision_of(model, X, Y, 0.75) < 0.65 and coverage_of(model, X, Y, 0.9) < 0.8
    with pytest.warns(PromiseWarning, match="right less often on the latest rows"):
        assert n_rows(model.calibrate(X[:n_fresh], Y[:n_fresh])) == n_counted
    X, Y = X[n_fresh:], Y[n_fresh:]
    assert precision_of(model, X, Y, 0.75) > 0.73 and coverage_of(model, X, Y, 0.9) > 0.87
    assert model.confidence(X).mean() == pytest.approx(model.score(X, Y), abs=0.05)


def test_the_same_customers_are_no_new_evidence_each_week():
    model = Chain().fit(*drawn(300, 0))
    for week in range(1, 5):
        model.calibrate(*drawn(200, week), groups=np.arange(200) % 20)
    assert n_rows(model) == 20


# What users are told.


@pytest.mark.parametrize(
    ("n_right", "n", "verdict"),
    [
        (4, 5, "unknown"),
        (85, 100, "unknown"),
        (75, 100, "unknown"),
        (90, 100, "kept"),
        (70, 100, "broken"),
    ],
)
def test_a_verdict_needs_evidence_either_way(n_right, n, verdict):
    assert Audit.of(0.8, np.arange(n) < n_right, np.ones(n), np.arange(n)).verdict == verdict
    copied = Audit.of(
        0.8, (np.arange(n) < n_right).repeat(9), np.ones(9 * n), np.arange(n).repeat(9)
    )
    assert copied.verdict == verdict


def write(name, X, Y):
    pd.DataFrame(np.hstack([X, Y]), columns=[*"abcd", "p", "q"]).to_csv(name, index=False)
    return name


@pytest.mark.parametrize("whose", ["people", "the model", "the model, where it accepts"])
def test_the_models_own_answers_keep_no_promise(run, whose):
    run("train", write("old.csv", *drawn(900, 0)), "--labels", "p,q", "--calibrate", "-o", "m.lc")
    model, (X, Y) = lc.load("m.lc"), drawn(3000, 1, slope=5)
    rows = pd.DataFrame(X, columns=[*"abcd"])
    is_own = model.accept(rows, 0.85) if "accepts" in whose else np.full(3000, whose != "people")
    Y = np.where(is_own[:, None], model.predict(rows), Y)
    words = "score", "m.lc", write("new.csv", X, Y), "--accept", 0.85
    found = json.loads(run(*words, "--json").out)
    assert found["results"][0]["accept_verdict"] == ("unknown" if is_own.any() else "kept")
    assert ("look like the model's own answers" in " ".join(found["notes"])) == is_own.any()
    assert ("cannot tell" in run(*words).out) == is_own.any()


def test_all_say_how_many_tagged_rows_a_vacuous_promise_loses(run):
    old, (X, Y) = drawn(3000, 0, 1.5, -4.5), drawn(6000, 1, 1.5, -4.5)
    words = "--labels", "p,q", "--scorers", "logistic", "--learner", "auto"
    printed = run("train", write("old.csv", *old), *words, "-o", "m.lc").out
    assert "tagged rows accepted with a wrong answer" in printed
    model, rows = lc.load("m.lc"), pd.DataFrame(X, columns=[*"abcd"])
    with pytest.warns(PromiseWarning, match=r"have no tag.*9\d% of the tagged rows are accepted"):
        is_lost = model.accept(rows, 0.9) & (model.predict(rows) != Y).any(axis=1)
    lost = is_lost[Y.any(axis=1)].mean()
    words = "score", "m.lc", write("new.csv", X, Y), "--accept", 0.9
    assert json.loads(run(*words, "--json").out)["results"][0]["tagged_accepted_wrong"] == lost
    assert f"{lost:.1%} of the tagged rows are accepted with a wrong" in run(*words).out
    promised = json.loads(run("info", "m.lc", "--json").out)["precisions"]
    by_precision = {one["precision"]: one["tagged_accepted_wrong"] for one in promised}
    assert by_precision[0.9] == pytest.approx(lost, abs=0.06)


def test_adding_a_tag_keeps_the_calibration_or_names_the_tag_in_the_way(run):
    old = pd.read_csv("many_tickets.csv")
    later = old[~old["tags"].str.contains("refund")][:150].assign(ticket=range(150))
    later = later.assign(message=later["message"] + " Hello again.")
    later.iloc[:30, -1] += ";partner"
    words = "train", "many_tickets.csv", "later.csv", "--tags", "tags", "--unknown-if-absent"
    later.to_csv("later.csv", index=False)
    refusal = run(*words, "-o", "m.lc", fails=True).err
    assert "600 rows lack only 'partner', and 150 rows lack only 'refund'" in refusal
    assert "all known" in run(*words, "--allow-uncalibrated", "-o", "m.lc").out
    later.iloc[-1, -1] = "refund"
    later.to_csv("later.csv", index=False)
    assert "Calibrated on" in run(*words, "-o", "m.lc").out


def test_a_clash_with_given_labels_names_the_floor():
    X = np.random.default_rng(0).normal(size=(500, 3))
    Y = pd.DataFrame((X > 0.5) * 1, columns=[*"abc"])
    floors = lc.Floors(recall={"a": 0.9, "b": 0.9})
    model = Chain(floors=floors, constraints=lc.Constraints(max_labels=2)).fit(X, Y)
    rows, given = np.array([[-2.0, 2, 0], [2, 2, 0]]), pd.DataFrame({"c": [1, 1]})
    assert model.predict(rows[:1], given=given[:1]).tolist() == [[0, 1, 1]]
    with pytest.raises(ValueError, match=r"row 1 .* floors also call for 'a' on and 'b' on"):
        model.predict(rows, given=given)


@pytest.mark.parametrize("learner", [lc.LogisticLinks(1.0), GaussianNB()])
@pytest.mark.parametrize("n_labels", [3, 18])
def test_blanks_are_filled_given_the_labels_that_a_row_states(learner, n_labels):
    rng = np.random.default_rng(0)
    X, Y = (
        rng.normal(size=(900, 2)),
        (rng.random((900, 1)) < 0.3) ^ (rng.random((900, n_labels)) < 0.1),
    )
    model = Chain(learner).fit(X, Y)
    stated = np.where(np.arange(n_labels) > 0, Y, -1).astype(np.int8)
    evidence = replace(Evidence.plain(900), complete=np.zeros(900, bool))
    truth = Part.of(ask(model, X), stated, np.zeros(900, int), evidence).truth
    assert (truth[:, 1:] == Y[:, 1:]).all()
    chances = model.predict_proba(X, given=np.where(stated < 0, np.nan, stated))[:, 0]
    for rows in (chances < 0.5, chances >= 0.5):
        assert truth[rows, 0].mean() == pytest.approx(chances[rows].mean(), abs=0.06)
