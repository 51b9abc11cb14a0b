import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

import labelchain as lc

RNG = np.random.default_rng(0)
X = pd.DataFrame(RNG.normal(size=(900, 4)), columns=list("pqrs"))
Y = (X + RNG.normal(0, 0.2, X.shape) > [0, 0, 0.5, 1]).astype(int).set_axis(list("abcd"), axis=1)
TRAIN, TEST = slice(600), slice(600, None)


def write(name, rows, labels, features="pqrs"):
    tags = [";".join(row.index[row == 1]) for _, row in Y[rows][list(labels)].iterrows()]
    X[rows][list(features)].assign(tags=tags).to_csv(name, index=False)


def fitted(features, labels):
    chain = lc.ProbabilisticClassifierChain(lc.LogisticLinks(10.0))
    return chain.fit(X[TRAIN][list(features)], Y[TRAIN][list(labels)])


def in_all_columns(model, values):
    return pd.DataFrame(values, columns=model.label_names_).reindex(columns=Y.columns, fill_value=0)


def test_fitted_models_may_differ_in_labels_order_and_features():
    models = {"old": fitted("sqp", "dba"), "new": fitted("pqr", "abc")}
    report = lc.evaluate(models, X[TEST], Y[TEST], cv="prefit")
    for model, (_, found) in zip(models.values(), report.summary.iterrows(), strict=True):
        rows = X[TEST][model.feature_names_in_]
        labels = in_all_columns(model, model.predict(rows))
        proba = in_all_columns(model, model.predict_proba(rows))
        assert found["subset_loss"] == pytest.approx(metrics.zero_one_loss(Y[TEST], labels))
        assert found["ndcg_at_5"] == pytest.approx(metrics.ndcg_score(Y[TEST], proba, k=5))
    changes = report.label_differences.set_index("label")
    assert changes.index[changes["low"] > 0.1].tolist() == ["c"]
    assert changes.index[changes["high"] < -0.1].tolist() == ["d"]
    assert len(report.doubtful) and not any("c" in stated for stated in report.doubtful["stated"])
    with pytest.raises(ValueError, match="Y must be a DataFrame with the columns"):
        lc.evaluate(models, X[TEST], Y[TEST].to_numpy(), cv="prefit")
    with pytest.raises(ValueError, match="no label in common"):
        lc.evaluate({1: fitted("pq", "ab"), 2: fitted("rs", "cd")}, X, Y, cv="prefit")


def mean_cost(model, miss):
    labels = in_all_columns(model, model.predict(X[TEST][model.feature_names_in_])).to_numpy()
    truth = Y[TEST].to_numpy()
    return ((truth > labels) @ miss + (truth < labels).sum(axis=1)).mean()


def test_a_models_costs_stay_with_its_labels_and_the_first_costs_price_all():
    plain, turned = fitted("pqrs", "abcd"), fitted("pqrs", "dcba")
    models = {"plain": plain, "turned": turned.set_params(loss=lc.Costs(miss={0: 50}))}
    found = lc.evaluate(models, X[TEST], Y[TEST], cv="prefit").summary["mean_cost"]
    assert found.tolist() == pytest.approx([mean_cost(m, [1, 1, 1, 50]) for m in models.values()])
    plain.set_params(loss=lc.Costs(miss={"b": 7}))
    with pytest.warns(UserWarning, match="Every mean cost is at those of plain"):
        found = lc.evaluate(models, X[TEST], Y[TEST], cv="prefit").summary["mean_cost"]
    assert found.tolist() == pytest.approx([mean_cost(m, [1, 7, 1, 1]) for m in models.values()])


def test_stated_costs_mean_the_same_labels_to_every_model():
    models = {"old": fitted("pq", "ab"), "new": fitted("pqrs", "dcba")}
    costs = lc.Costs(miss={0: 20, "d": 5})
    found = lc.evaluate(models, X[TEST], Y[TEST], cv="prefit", losses=[costs]).summary["mean_cost"]
    models["old"].set_params(loss=lc.Costs(miss={"a": 20}))
    models["new"].set_params(loss=lc.Costs(miss={"a": 20, "d": 5}))
    assert found.tolist() == pytest.approx([mean_cost(m, [20, 1, 1, 5]) for m in models.values()])


def test_classes_that_a_model_lacks_count_as_wrong():
    classes = pd.DataFrame({"level": Y["a"] + Y["d"], "team": Y["b"].map({0: "x", 1: "y"})})
    old = lc.MultiTargetChain().fit(X[TRAIN], classes[TRAIN].assign(level=Y["a"]))
    new = lc.MultiTargetChain().fit(X[TRAIN], classes[TRAIN][["team", "level"]])
    right = [model.score(X[TEST], classes[TEST]) for model in (old, new)]
    assert right[0] < right[1]
    for models, expected in [(old, right[:1]), ({"old": old, "new": new}, right)]:
        summary = lc.evaluate(models, X[TEST], classes[TEST], cv="prefit").summary
        assert (1 - summary["subset_loss"]).tolist() == pytest.approx(expected)
        level = (old.predict(X[TEST])[:, 0] == classes[TEST]["level"]).mean()
        assert summary["accuracy(level)"][0] == pytest.approx(level)


@pytest.fixture
def score(run):
    write("old.csv", TRAIN, "ab", "qp")
    write("new.csv", TRAIN, "abc")
    run("train", "old.csv", "--tags", "tags", "--C", 10, "--calibrate", "-o", "old.lc")
    run("train", "new.csv", "--tags", "tags", "--C", 10, "-o", "new.lc")
    write("test.csv", TEST, "abc")

    def score(*words, is_broken=False):
        printed = run("score", *words, "--json", is_broken=is_broken)
        return json.loads(printed.out)["results"], printed.err

    return score


def test_the_old_model_no_longer_wins_by_lacking_a_tag(run, score):
    (old_alone,), _ = score("old.lc", "test.csv")
    (new_alone,), _ = score("new.lc", "test.csv")
    assert old_alone["subset_loss"] > new_alone["subset_loss"]
    (new, old), warning = score("new.lc", "test.csv", "--against", "old.lc")
    assert not warning and (new["learner"], old["learner"]) == ("new.lc", "old.lc")
    assert new["per_label"] == new_alone["per_label"] and old["never_predicted"] == ["c"]
    model = lc.load("old.lc")
    predicted = in_all_columns(model, model.predict(X[TEST][["q", "p"]]))
    assert old["subset_loss"] == pytest.approx(
        metrics.zero_one_loss(Y[TEST].assign(d=0), predicted)
    )
    assert old["subset_loss"] == old_alone["subset_loss"]
    assert old["differences"]["subset_loss"]["low"] > 0
    said = run("score", "new.lc", "test.csv", "--against", "old.lc", "--report", "r.html").out
    lines = [line.split() for line in said.partition("new.lc against old.lc:")[2].splitlines()]
    assert {words[0] for words in lines if words[-1:] == ["better"]} >= {"subset", "c"}
    assert "old.lc lacks 'c'." in said
    write("test.csv", TEST, "abcd")
    said = run("score", "new.lc", "test.csv", "--against", "old.lc").out
    assert f"new.lc lacks 'd'. That makes {Y[TEST]['d'].sum()} of 300 rows wrong." in said


def test_a_cost_may_be_for_a_tag_that_one_model_lacks(score):
    options = "test.csv", "--against", "new.lc", "--cost"
    (cheap, _), (dear, _) = (score("old.lc", *options, f"c={miss}:1")[0] for miss in (1, 11))
    assert dear["mean_cost"] - cheap["mean_cost"] == pytest.approx(10 * Y[TEST]["c"].mean())


def test_a_message_names_the_model_that_it_is_about(run, score):
    both = "new.lc", "test.csv", "--against", "old.lc"
    assert "For old.lc: --excludes" in run("score", *both, "--excludes", "a,c", fails=True).err
    assert "For old.lc: No row is accepted" in score(*both, "--accept", 0.9999)[1]


def test_a_tag_that_the_model_lacks_breaks_its_promises(run, score):
    promises = "--accept", 0.8, "--cover", 0.9
    (alone,), _ = score("old.lc", "test.csv", *promises, is_broken=True)
    model, rows, truth = lc.load("old.lc"), X[TEST][["q", "p"]], Y[TEST].to_numpy()
    right = (model.predict(rows) == truth[:, :2]).all(axis=1) & (truth[:, 2] == 0)
    assert alone["accepted_right"] == pytest.approx(right[model.accept(rows, 0.8)].mean())
    lists = zip(model.cover(rows, 0.9), truth.tolist(), strict=True)
    held = [row[:2] in sets.tolist() and not row[2] for sets, row in lists]
    assert alone["covered"] == pytest.approx(np.mean(held))
    assert alone["accept_broken"] and alone["cover_broken"]
    (new, old), warning = score("new.lc", "test.csv", "--against", "old.lc", *promises)
    assert "new.lc is not calibrated" in warning and "covered" not in new
    assert (old["accepted_right"], old["covered"]) == (alone["accepted_right"], alone["covered"])
    run("train", "new.csv", "--tags", "tags", "--C", 10, "--calibrate", "-o", "new.lc")
    (new, old), _ = score("new.lc", "test.csv", "--against", "old.lc", *promises)
    assert not new["accept_broken"] and old["accept_broken"]


def test_new_tags_follow_rows_that_are_merged_or_joined(run):
    items = X[:40].assign(key=[f"k{row}" for row in range(40)], tags=["a", "b"] * 20)
    items.to_csv("train.csv", index=False)
    run("train", "train.csv", "--tags", "tags", "--id", "key", "-o", "m.lc")
    long = pd.concat([items[:4], items[2:3].assign(tags="x"), items[2:4].assign(tags="y")])
    long.to_csv("long.csv", index=False)
    items[1:3].drop(columns="tags").to_csv("features.csv", index=False)
    long[["key", "tags"]].to_csv("labels.csv", index=False)
    assert "'x', 'y'. That makes 2 of 4 rows" in run("score", "m.lc", "long.csv", "--keep-seen").out
    joined = run("score", "m.lc", "features.csv", "--labels-file", "labels.csv", "--keep-seen")
    assert "'x', 'y'. That makes 1 of 2 rows" in joined.out


def test_the_model_that_cannot_read_the_file_is_named(run, score):
    write("few.csv", TEST, "abc", "pq")
    refusal = run("score", "old.lc", "few.csv", "--against", "new.lc", fails=True).err
    assert "For new.lc: few.csv lacks the feature columns 'r', 's'" in refusal
    (_, again), _ = score("new.lc", "test.csv", "--against", "new.lc")
    assert again["differences"]["f1"] == {"difference": 0, "low": 0, "high": 0}


def test_a_test_files_new_tags_are_misses_on_the_page_as_in_score(run):
    write("train.csv", TRAIN, "ab")
    write("test.csv", TEST, "abc")
    options = "train.csv", "--tags", "tags", "--C", 10
    run("train", *options, "-o", "m.lc")
    right = (lc.load("m.lc").predict(X[TEST]) == Y[TEST][["a", "b"]]).all(axis=1)
    expected = f"{(right & (Y[TEST]['c'] == 0)).mean():.1%} of the 300 fully labelled rows"
    for words in [("score", "m.lc", "test.csv"), ("evaluate", *options, "--test", "test.csv")]:
        assert run(*words, "--report", "r.html").out.count("lacks 'c'") == 1
        assert expected in Path("r.html").read_text("utf-8")
