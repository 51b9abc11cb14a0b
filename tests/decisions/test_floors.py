"""Floors: their thresholds against exact probabilities, and their answers against brute force."""

import itertools
import json
import pickle

import numpy as np
import pandas as pd
import pytest
from oracle import dependent_labels, plain_reading
from scipy import stats
from sklearn.base import clone

import labelchain as lc
from labelchain._calibration.thresholds import precision_threshold, recall_threshold

X, Y = dependent_labels(n_rows=1200)
Y = pd.DataFrame(Y, columns=list("abcd"))
OLD, HELD, NEW = slice(400), slice(400, 800), slice(800, None)
FLOORS = lc.Floors(recall={"a": 0.9}, precision={"c": 0.7})
SETS = np.array(list(itertools.product((0, 1), repeat=4)))


def chain(floors=FLOORS, **params):
    return lc.ProbabilisticClassifierChain(lc.LogisticLinks(1.0), floors=floors, **params)


@pytest.mark.parametrize(("n_rows", "recall"), [(29, 0.9), (60, 0.95), (500, 0.9), (77, 0.5)])
def test_the_recall_threshold_is_the_highest_safe_order_statistic(n_rows, recall):
    rank = round(recall_threshold(plain_reading(np.arange(1.0, n_rows + 1)), recall))
    # The share of rows below the k-th lowest of n has a beta distribution.
    risks = [stats.beta.sf(1 - recall, k, n_rows + 1 - k) for k in (rank, rank + 1)]
    assert risks[0] <= 0.05 < risks[1]


def test_the_precision_threshold_seldom_falls_short_and_gives_little_away():
    """The truth is as likely as a uniform marginal, so precision from t is (1 + t) / 2."""
    rng = np.random.default_rng(0)
    draws = [(p := rng.random(1000), rng.random(1000) < p) for _ in range(400)]
    precisions = np.array(
        [(1 + precision_threshold(plain_reading(*draw), 0.8)) / 2 for draw in draws]
    )
    assert (precisions < 0.8).mean() <= 0.05 and np.median(precisions) < 0.85


@pytest.mark.parametrize(
    ("model", "allowed"),
    [
        (chain(), SETS),
        (chain(loss="hamming"), SETS),
        (chain(constraints=lc.Constraints(excludes=[("a", "b")])), SETS[SETS[:, :2].sum(1) < 2]),
        (chain(hierarchy={"a": "b"}), SETS[SETS[:, 0] <= SETS[:, 1]]),
        (lc.ChainEnsemble(chain(), 2), SETS),
    ],
)
def test_thresholds_set_their_labels_and_the_rest_are_best_given_them(model, allowed):
    model = pickle.loads(pickle.dumps(clone(model).fit(X[OLD], Y[OLD])))
    assert list(model.thresholds_.index) == ["a", "c"]

    def best(p):
        by_marginals = p @ allowed > p.sum(axis=1, keepdims=True) / 2
        return by_marginals if getattr(model, "loss", "") == "hamming" else allowed[p.argmax(1)]

    passes = model.predict_proba(X[NEW])[:, [0, 2]] >= model.thresholds_.to_numpy()
    p = np.exp([model.joint_log_proba(X[NEW], np.tile(y, (400, 1))) for y in allowed]).T
    plain = best(p) == 1
    on = np.column_stack([plain[:, 0] | passes[:, 0], plain[:, 2] & passes[:, 1]])
    floored = best(p * (on[:, None] == allowed[:, [0, 2]]).all(axis=2))
    assert (model.predict(X[NEW]) == floored).all() and (floored != plain).any()


@pytest.mark.parametrize("loss", ["subset", "hamming", "f1", "macro-f1"])
@pytest.mark.parametrize("share", [0.3, 0.7])
def test_a_floor_only_raises_its_figure(loss, share):
    floors = lc.Floors(recall={"a": share, "b": 0.95}, precision={"c": share})
    model = chain(floors, loss=loss).fit(X[OLD], Y[OLD])
    floored, plain = model.predict(X[NEW]), model.set_params(floors=None).predict(X[NEW])
    assert (floored[:, :2] >= plain[:, :2]).all() and (floored[:, 2] <= plain[:, 2]).all()
    assert share > 0.5 or (floored[:, [0, 2]] == plain[:, [0, 2]]).all()


def test_given_labels_overrule_floors_only_where_they_settle_them():
    model = chain(constraints=lc.Constraints(implies=[("d", "c")])).fit(X[OLD], Y[OLD])
    given = pd.DataFrame(np.nan, range(400), list("abcd"))
    given.loc[:99, "a"], given.loc[100:199, "d"], given.loc[200:299, "b"] = 0, 1, 1
    free, answers = model.predict(X[NEW]), model.predict(X[NEW], given=given)
    assert free[:100, 0].any() and not answers[:100, 0].any() and answers[100:200, 2:].all()
    assert (answers[300:] == free[300:]).all() and answers[200:300, 1].all()
    passes = (model.predict_proba(X[NEW])[:, [0, 2]] >= [*model.thresholds_])[200:300]
    assert answers[200:300, 0][passes[:, 0]].all() and not answers[200:300, 2][~passes[:, 1]].any()


def test_calibrate_certifies_anew_and_counts_copies_and_groups_once():
    model = chain(None).fit(X[OLD], Y[OLD]).set_params(floors=lc.Floors(recall={"a": 0.9}))
    with pytest.raises(ValueError, match="no thresholds for these floors"):
        model.predict(X)
    assert not hasattr(model, "thresholds_")
    positives = np.sort(model.predict_proba(X[HELD])[Y["a"][HELD] == 1, 0])
    misses = int(stats.binom.ppf(0.05, len(positives), 0.1)) - 1
    rows = np.arange(400, 800).repeat(3)
    noise = 1e-9 * np.random.default_rng(0).normal(size=(1200, 6))
    for features, groups in [(X[rows], None), (X[rows] + noise, rows)]:
        threshold = model.calibrate(features, Y.iloc[rows], groups).thresholds_["a"]
        assert threshold == pytest.approx(positives[misses], rel=1e-6)


def test_confidence_is_that_of_the_floored_answers():
    model = chain(lc.Floors(recall={"a": 0.98})).fit(X[OLD], Y[OLD]).calibrate(X[HELD], Y[HELD])
    floored, sure = model.score(X[HELD], Y[HELD]), model.confidence(X[HELD]).mean()
    assert sure == pytest.approx(floored, abs=0.005)
    assert model.set_params(floors=None).score(X[HELD], Y[HELD]) > floored + 0.02
    with pytest.raises(ValueError, match="calibrated with floors"):
        model.accept(X, 0.6)


@pytest.mark.parametrize("seed", range(8))
def test_rows_that_tie_do_not_slip_under_a_cross_fitted_threshold(seed):
    """A fifth of the positives score 0, like most negatives. Only turning all rows on will do."""
    rng = np.random.default_rng(seed)
    truth = rng.integers(2, size=(600, 1))
    scores = truth * (rng.random((600, 1)) < 0.8)
    model = lc.ProbabilisticClassifierChain(lc.ScoreLinks(), floors=lc.Floors(recall={0: 0.85}))
    assert model.fit(scores, truth).predict([[0], [1]]).all()


def test_the_search_rule_stays_unless_floors_could_break_it():
    rng = np.random.default_rng(0)
    truth = np.eye(3, dtype=int)[rng.integers(3, size=300)]
    scores, model = (
        3 * truth + rng.normal(size=(300, 3)),
        chain().set_params(estimator=lc.ScoreLinks()),
    )
    low = np.full((1, 3), -30.0)
    assert model.set_params(floors=lc.Floors(recall={0: 0.8})).fit(scores, truth).predict(low).any()
    model.set_params(floors=lc.Floors(recall=dict.fromkeys(range(3), 0.5))).fit(scores, truth)
    assert (model.predict(scores) >= (model.predict_proba(scores) >= [*model.thresholds_])).all()
    assert len(model.confidence(scores)) == 300


@pytest.mark.parametrize(
    "floors",
    [
        lambda share: lc.Floors(recall={"a": share}),
        lambda share: lc.Floors(precision={"a": share}),
        lambda share: lc.Floors(recall={"a": share}, precision={"a": 0.8}),
    ],
)
def test_a_refusal_names_the_most_that_could_be_had(floors):
    model = chain(None).fit(X[OLD], Y[OLD])

    def certify(share):
        return model.set_params(floors=floors(share)).calibrate(X[HELD], Y[HELD])

    with pytest.raises(ValueError, match=r"can support a \w+ of") as refusal:
        certify(0.999)
    most = float(str(refusal.value).split()[-1].rstrip("."))
    certify(most)
    with pytest.raises(ValueError, match="cannot show"):
        certify(most + 0.009999)


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"constraints": lc.Constraints(excludes=[("a", "c")])}, "'a' on and 'c' on.*than on 'a'"),
        ({"constraints": lc.Constraints(min_labels=3)}, "'a' off and 'c' off"),
        ({"hierarchy": {"a": "c"}}, "'a' on and 'c' off"),
        ({"inference": "mc:5"}, "does not support floors"),
        ({"floors": {"a": 0.9}}, "must be a Floors"),
        ({"floors": lc.Floors(recall={"e": 0.9})}, "not a label"),
    ],
)
def test_floors_that_cannot_work_are_refused(params, message):
    with pytest.raises(ValueError, match=message):
        chain(**params).fit(X[OLD], Y[OLD])


def test_the_command_line_keeps_floors_in_the_saved_model(run):
    table = pd.DataFrame(X).add_prefix("x").join(Y)
    table[OLD].to_csv("old.csv", index=False), table[NEW].to_csv("new.csv", index=False)
    options = [
        "old.csv",
        "--labels",
        "a,b,c,d",
        "--C",
        "1",
        "--min-recall",
        "a=0.9",
        "--min-precision",
        "c=0.7",
    ]
    assert "a is on from 0." in run("train", *options, "-o", "m.lc").out
    run("predict", "m.lc", "new.csv", "--marginals", "--accept", 0.4, "-o", "out.csv")
    out, model = pd.read_csv("out.csv"), lc.load("m.lc")
    assert (out["a"] >= (out["p(a)"] >= model.thresholds_["a"])).all() and out["accepted"].any()
    assert ["a" in tags for tags in model.predict_tags(table[NEW])] == out["a"].tolist()
    answers = model.answer(table[NEW], accept=0.4)
    assert [answer["accepted"] for answer in answers] == out["accepted"].tolist()
    assert ["a" in answer["tags"] for answer in answers] == out["a"].tolist()
    assert "Floors(recall" in run("info", "m.lc").out
    assert "certified with no" in run("predict", "m.lc", "new.csv", "--seen-only", fails=True).err
    run("score", "m.lc", "new.csv", "--accept", 0.4, "--loss", "subset,f1")
    run("evaluate", *options, "--test", "new.csv", "--predictions", "tested.csv")
    assert pd.read_csv("tested.csv")[list(Y)].equals(out[list(Y)])
    assert "between 0 and 1" in run("train", *options[:-1], "c=80", "-o", "m.lc", fails=True).err


def test_a_fold_that_cannot_keep_a_floor_says_how_few_rows_it_has():
    with pytest.raises(ValueError, match=r"trains on 50 of the 100 rows: .* recall of 0\.99"):
        lc.evaluate(chain(lc.Floors(recall={"a": 0.99})), X[:100], Y[:100], cv=2)


def test_score_checks_the_floors_on_the_rows_that_state_their_labels(run):
    table = pd.DataFrame(X).add_prefix("x")
    model = chain().fit(table[OLD], Y[OLD])
    lc.save(model, "m.lc")
    given = pd.DataFrame(model.predict(table[NEW]), Y[NEW].index, Y.columns)
    for truth, is_broken in [(Y[NEW], False), (1 - Y[NEW], True)]:
        truth = truth.where(np.arange(1600).reshape(400, 4) % 7 > 0).astype("Int8")
        table[NEW].join(truth).to_csv("new.csv", index=False)
        (result,) = json.loads(run("score", "m.lc", "new.csv", "--json", is_broken=is_broken).out)[
            "results"
        ]
        expected = {
            ("a", "recall", 0.9): given["a"][truth["a"].fillna(0) == 1],
            ("c", "precision", 0.7): truth["c"][given["c"] == 1].dropna(),
        }
        for found, (floor, kept) in zip(result["floors"], expected.items(), strict=True):
            assert (found["label"], found["metric"], found["promised"]) == floor
            assert (found["n_rows"], found["broken"]) == (len(kept), is_broken)
            assert found["found"] == pytest.approx(kept.mean())
        said = run("score", "m.lc", "new.csv", is_broken=is_broken).out
        assert f"--min-recall a=0.9 has a recall of {result['floors'][0]['found']:.1%}" in said
        assert said.count("BROKEN") == 2 * is_broken
