import io
import itertools
import json

import numpy as np
import pandas as pd
import pytest
from scipy.special import logsumexp
from sklearn.base import clone
from sklearn.metrics import f1_score
from sklearn.naive_bayes import GaussianNB

import labelchain as lc
from labelchain._calibration import held_out
from labelchain._calibration.evidence import Evidence
from labelchain._model.fitting import fit_plan
from labelchain._model.predictor import fitted_of, plan_of, settings_of, with_fit
from labelchain._model.query import Query

Chain = lc.ProbabilisticClassifierChain
rng = np.random.default_rng(0)
X = rng.normal(size=(9000, 30))
LOGITS = X[:, :4] @ rng.normal(size=(4, 5)) * 2 + [0, -1, -3, -5, -7]
Y = (LOGITS + rng.logistic(size=LOGITS.shape) > 0).astype(int)
TRAIN, HELD, TEST = slice(200), slice(200, 2200), slice(2200, None)
SETS = np.array(list(itertools.product([0, 1], repeat=5)))


def overfitted(**params):
    return Chain(lc.LogisticLinks(100.0), **params).fit(X[TRAIN], Y[TRAIN])


def right(model, rows):
    return (model.predict(X[rows]) == Y[rows]).all(axis=1)


@pytest.mark.parametrize(
    "params", [{}, {"loss": "f1"}, {"constraints": lc.Constraints(min_labels=1)}]
)
def test_confidence_is_the_share_right_and_changes_no_prediction(params):
    model = overfitted(**params)
    before = model.search(X[TEST])
    assert model.calibrate(X[HELD], Y[HELD]) is model
    np.testing.assert_array_equal(model.search(X[TEST]).log_proba, before.log_proba)
    confidence, is_right = model.confidence(X[TEST]), right(model, TEST)
    assert np.exp(before.log_proba).mean() > is_right.mean() + 0.1
    for half in np.array_split(np.argsort(confidence), 2):
        assert confidence[half].mean() == pytest.approx(is_right[half].mean(), abs=0.04)


def test_the_mass_of_sets_with_a_label_is_exact_where_marginals_are_sampled():
    wide = (X[:600, :16] + np.random.default_rng(1).logistic(size=(600, 16)) > 2).astype(int)
    model = Chain(lc.LogisticLinks(1.0)).fit(X[:600], wide)
    # The last row is so sure to have no label that 1 - P(no label) would round to 0.
    rows = np.vstack([X[TEST][:3], np.linalg.pinv(model.coef_) @ np.full(16, -60)])
    others = np.array(list(itertools.product([0, 1], repeat=16)))[1:]
    expected = [
        logsumexp(model.joint_log_proba(np.tile(x, (len(others), 1)), others)) for x in rows
    ]
    query = Query.of(fitted_of(model), settings_of(model), rows)
    found = query.log_mass(lc.Constraints(min_labels=1))
    np.testing.assert_allclose(found[:3], expected[:3], atol=1e-9)
    assert found[3] == pytest.approx(expected[3], abs=0.05)
    assert expected[3] < -37


def test_a_share_of_the_samples_keeps_the_order_of_the_likeliest_labels(monkeypatch):
    monkeypatch.setattr("labelchain._model.query._MANY_LABELS", 15)
    wide = (X[:600, :16] + np.random.default_rng(1).logistic(size=(600, 16)) > 1).astype(int)
    model, rows = Chain(lc.LogisticLinks(1.0)).fit(X[:600], wide), X[TEST][:5]
    sets = np.array(list(itertools.product([0, 1], repeat=16)))
    exact = np.array(
        [np.exp(model.joint_log_proba(np.tile(x, (len(sets), 1)), sets)) @ sets for x in rows]
    )
    rough = Query.of(fitted_of(model), settings_of(model), rows).coarse().marginals()
    assert not np.array_equal(rough, model.predict_proba(rows))
    in_rough_order = np.take_along_axis(exact, np.argsort(-rough, axis=1), axis=1)
    np.testing.assert_allclose(in_rough_order[:, :5], -np.sort(-exact, axis=1)[:, :5], atol=0.02)


@pytest.mark.parametrize("sizes", [[0, 4], [1, 2, 3]])
def test_the_rule_is_the_one_with_most_rows_right_though_some_are_hopeless(sizes):
    model, rows = overfitted(), np.flatnonzero(np.isin(Y[HELD].sum(axis=1), sizes)) + HELD.start
    truth = np.where(np.arange(len(rows))[:, None] % 4, Y[rows], 1 - Y[rows])
    assert (model.joint_log_proba(X[rows], truth) < held_out._LOG_HOPELESS).mean() > 0.1
    query = Query.of(fitted_of(model), settings_of(model), X[rows])
    part = held_out.Part(query, truth, truth, None, Evidence.plain(len(rows)))
    found = held_out._best_rule([part], query.fitted.findings)
    rules = [None, lc.Constraints(min_labels=1), lc.Constraints(seen_only=True)]
    shares = [model.set_params(constraints=rule).score(X[rows], truth) for rule in rules]
    assert found == rules[np.argmax(shares)]
    assert (found is None) == (0 in sizes)


def test_promises_hold_over_random_splits():
    model = Chain(lc.LogisticLinks(1.0)).fit(X[:600], Y[:600])
    pool, misses, coverages = np.arange(600, 4600), 0, []
    is_right = right(model, pool)
    for seed in range(12):
        held = np.random.default_rng(seed).choice(pool, 800)
        accepted = model.calibrate(X[held], Y[held]).accept(X[pool], precision=0.8)
        assert accepted.mean() > 0.1
        misses += is_right[accepted].mean() < 0.8
        lists = model.cover(X[pool], coverage=0.9)
        coverages.append(
            np.mean([(s == y).all(axis=1).any() for s, y in zip(lists, Y[pool], strict=True)])
        )
    assert misses <= 2
    assert 0.89 < np.mean(coverages) < 0.93


def test_a_cover_lists_every_set_above_one_probability_best_first():
    model = overfitted().calibrate(X[HELD], Y[HELD])
    rows = X[TEST][:50]
    table = model.joint_log_proba(rows.repeat(32, axis=0), np.tile(SETS, (50, 1))).reshape(50, 32)
    truth = np.sort(model.joint_log_proba(X[HELD], Y[HELD]))[::-1]
    threshold = truth[int(np.ceil(2001 * 0.97)) - 1]
    for sets, scores in zip(model.cover(rows, 0.97), table, strict=True):
        np.testing.assert_array_equal(
            sets, SETS[np.argsort(-scores)[: (scores >= threshold).sum()]]
        )
    with pytest.warns(UserWarning, match="lists were cut at 2 sets"):
        assert max(map(len, model.cover(rows, 0.97, max_sets=2))) == 2


def test_what_cannot_be_promised_is_said():
    model = overfitted().calibrate(X[HELD], Y[HELD])
    with pytest.warns(UserWarning, match=r"They can support 0\.\d+") as caught:
        assert not model.accept(X[TEST], precision=0.999).any()
    assert model.accept(X[TEST], float(str(caught[0].message).split()[-1][:-1])).any()
    model.set_params(constraints=lc.Constraints(min_labels=3)).calibrate(X[HELD], Y[HELD])
    with pytest.warns(UserWarning, match="constraints rule out the true set"):
        assert all((sets.sum(axis=1) >= 3).all() for sets in model.cover(X[:5], 0.9))


def test_a_calibration_is_not_used_for_another_way_of_deciding():
    model = overfitted()
    with pytest.raises(ValueError, match="not calibrated"):
        model.confidence(X[:3])
    model.calibrate(X[HELD], Y[HELD])
    with pytest.raises(ValueError, match="between 0 and 1"):
        model.accept(X[:3], precision=90)
    assert model.set_params(loss="hamming").confidence(X[:3]).shape == (3,)
    for params, message in [
        ({"loss": "f:3"}, "not calibrated for loss='f:3'"),
        ({"loss": "subset", "inference": "greedy"}, "method exact, not greedy"),
        ({"inference": None, "constraints": lc.Constraints(max_labels=1)}, "with no constraints"),
    ]:
        with pytest.raises(ValueError, match=message):
            model.set_params(**params).accept(X[:3])
    with pytest.raises(ValueError, match="not calibrated"):
        model.fit(X[TRAIN], Y[TRAIN]).cover(X[:3])


def test_rows_with_unknown_labels_are_left_out_of_calibration():
    partial = np.vstack([Y[HELD], np.full((500, 5), [np.nan, 1, 1, 1, 1])])
    expected = overfitted().calibrate(X[HELD], Y[HELD]).confidence(X[:50])
    np.testing.assert_allclose(
        overfitted().calibrate(X[200:2700], partial).confidence(X[:50]), expected
    )


@pytest.mark.parametrize("average", ["macro", "micro"])
def test_thresholds_raise_their_own_f1_and_are_saved(average, tmp_path):
    weak = X[:, 2:8]
    model = Chain(lc.LogisticLinks(1.0), loss="macro-f1").fit(weak[:2000], Y[:2000])
    lc.save(model.calibrate(weak[2000:2200], Y[2000:2200]), tmp_path / "model.lc")
    loaded = lc.load(tmp_path / "model.lc").set_params(loss=f"{average}-f1")
    np.testing.assert_array_equal(
        loaded.confidence(weak[:9]), model.set_params(loss=f"{average}-f1").confidence(weak[:9])
    )
    scores = [
        f1_score(Y[TEST], loaded.set_params(loss=loss).predict(weak[TEST]), average=average)
        for loss in (f"{average}-f1", "hamming")
    ]
    assert scores[0] > scores[1] + 0.01
    with pytest.raises(ValueError, match="needs thresholds"):
        overfitted().set_params(loss=f"{average}-f1").predict(X[:3])


@pytest.mark.parametrize(
    "model", [Chain(GaussianNB()), lc.ChainEnsemble(Chain(lc.LogisticLinks(100.0)), 2)]
)
def test_cross_fitting_keeps_groups_whole_and_leaves_the_links_as_they_were(model):
    noise = np.random.default_rng(1).integers(2, size=(40, 2)).repeat(10, axis=0)
    rows, groups = X[:40].repeat(10, axis=0), np.arange(40).repeat(10)
    model = clone(model).set_params(random_state=0)
    fitted = fit_plan(
        plan_of(model), settings_of(model), rows, noise, groups=groups, calibrate=True
    )
    with_fit(model, fitted)
    assert fitted.findings.scores["subset"] > 0.55
    np.testing.assert_array_equal(
        model.predict_proba(X[:9]), clone(model).fit(rows, noise).predict_proba(X[:9])
    )


def test_the_command_line_accepts_and_covers(run):
    trained = run("train", "tickets.csv", "--tags", "tags", "--calibrate", "-o", "m.lc").out
    assert "Out of fold" in trained
    out = run("predict", "m.lc", "tickets.csv", "--accept", 0.5, "--cover", 0.8).out
    frame, data = pd.read_csv(io.StringIO(out)), lc.read_dataset("tickets.csv", tags="tags")
    model = lc.load("m.lc")
    np.testing.assert_allclose(frame["confidence"], model.confidence(data.X))
    np.testing.assert_array_equal(frame["accepted"], model.accept(data.X, 0.5))
    assert [len(json.loads(cell)) for cell in frame["cover"]] == list(
        map(len, model.cover(data.X, 0.8))
    )
    assert (
        "--given"
        in run("predict", "m.lc", "tickets.csv", "--accept", 0.5, "--given", fails=True).err
    )
    assert (
        "--calibrate" in run("train", "tickets.csv", "--tags", "tags", "--C", 1, "-o", "m.lc").out
    )
    assert "--calibrate" in run("predict", "m.lc", "tickets.csv", "--accept", 0.5, fails=True).err
