"""A figure is of rows that the model did not know, and counts every tag that they have."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import f1_score, hamming_loss
from sklearn.model_selection import GroupKFold, KFold

import labelchain as lc
from labelchain._calibration.memory import Memory, Survey, rows_to_test
from labelchain._evaluation.splits import kept_together, make_splits, without_copies_of_tested_rows
from labelchain._model.storage.migration import migrated

COINS = ["--labels", "a,b", "--C", "100"]
EXACT = ["--method", "exact"]


def coins(n_rows, seed=0):
    """Only a model that has seen a row can do better than a subset loss of 75%."""
    rng = np.random.default_rng(seed)
    texts = [" ".join(f"w{k}" for k in row) for row in rng.integers(3000, size=(n_rows, 8))]
    return pd.DataFrame(rng.integers(2, size=(n_rows, 2)), columns=["a", "b"]).assign(text=texts)


def answers(n_rows, n_questions, seed):
    X = np.random.default_rng(seed).integers(2, size=(n_rows, n_questions))
    return pd.DataFrame(X).add_prefix("q").assign(a=X[:, 0], b=X[:, 1])


def written(name, *tables):
    pd.concat(tables).to_csv(name, index=False)
    return name


def figures(run, *words):
    return json.loads(run(*words, "--json").out)


def loss(found):
    return found["results"][-1]["subset_loss"]


def memoriser():
    return lc.ProbabilisticClassifierChain(lc.LogisticLinks(100), transformer=lc.TableFeatures())


def memory_of(X):
    return Survey.of(X, np.zeros((len(X), 1)), None, None).memory


def parts(table):
    return table[["text"]], table[["a", "b"]]


def test_copies_share_a_fold_unless_told_otherwise(run):
    words = "evaluate", written("a.csv", *[coins(80)] * 3), *COINS, *EXACT, "--folds", 4
    kept = figures(run, *words, "--predictions", "p.csv")
    assert loss(kept) > 0.6 and "160 of 240 rows are copies" in kept["notes"][0]
    assert (np.ptp(pd.read_csv("p.csv")["fold"].to_numpy().reshape(3, 80), axis=0) == 0).all()
    parted = figures(run, *words, "--no-group-copies", "--report", "r.html")
    assert loss(parted) < 0.2 and "flatters the figures" in parted["notes"][0]
    assert "flatters the figures" in Path("r.html").read_text()


def test_copies_join_the_users_groups():
    X, Y = parts(pd.concat([coins(60)] * 2))
    groups = np.r_[np.arange(60) // 2, 100 + np.arange(60)]
    folds = lc.evaluate(memoriser(), X, Y, cv=3, groups=groups).predictions["fold"].to_numpy()
    assert (folds[:60] == folds[60:]).all() and (folds[:60:2] == folds[1:60:2]).all()


def test_a_copy_that_every_group_has_leaves_the_training_rows_instead():
    copies, groups = np.r_[[0] * 6, 1:55], np.arange(60) % 6
    splits = make_splits(groups, 3, 0, groups=kept_together(copies, groups))
    for train, test in without_copies_of_tested_rows(splits, copies):
        assert (len(train), len(test)) == (36, 20)
        assert not {*copies[train]} & {*copies[test]} and not {*groups[train]} & {*groups[test]}


@pytest.mark.filterwarnings("ignore:.*have a copy")
def test_a_users_splitter_keeps_its_folds(recwarn):
    X, Y = parts(pd.concat([coins(30)] * 2))
    report = lc.evaluate(memoriser(), X, Y, cv=KFold(2))
    assert report.predictions["fold"].tolist() == [0] * 30 + [1] * 30
    assert "60 of 60 tested rows have a copy" in report.notes[0] and len(report.notes) == 1
    folds = lc.evaluate(memoriser(), X, Y, cv=GroupKFold(2)).predictions["fold"].to_numpy()
    assert (folds[:30] == folds[30:]).all()


def test_rows_that_are_equal_by_chance_are_no_copies():
    shops = pd.DataFrame({"shop": pd.Categorical(np.arange(140) % 20)})
    Y = np.c_[np.arange(140) % 2, np.arange(140) % 20 < 10].astype(int)
    report = lc.evaluate(memoriser(), shops, Y, cv=5)
    assert report.summary["subset_loss"][0] == 0 and report.notes == []


@pytest.mark.parametrize("times", [1, 2])
def test_training_rows_are_left_out_and_counted(run, times):
    old, new = coins(100), coins(70, 1)
    run("train", written("old.csv", *[old] * times), *COINS, "-o", "m.lc")
    written("new.csv", new), written("both.csv", old[:50], new)
    for words in (["score", "m.lc"], ["evaluate", "old.csv", *COINS, *EXACT, "--test"]):
        alone = figures(run, *words, "new.csv")
        mixed = figures(run, *words, "both.csv", "--predictions", "p.csv", "--report", "r.html")
        assert (loss(mixed), mixed["tested_rows"], mixed["seen_rows"]) == (loss(alone), 70, 50)
        assert pd.read_csv("p.csv")["row"].tolist() == list(range(50, 120))
        said = "50 of 120 rows equal training rows. They are left out."
        assert said in mixed["notes"][0] and said in Path("r.html").read_text()
        assert said in run(*words, "both.csv").out
        kept = figures(run, *words, "both.csv", "--keep-seen")
        assert kept["tested_rows"] == 120 and "flatters" in kept["notes"][0]
        assert loss(kept) == pytest.approx(loss(alone) * 70 / 120)
        assert "--keep-seen" in run(*words, "old.csv", fails=True).err


def test_a_row_that_either_model_knows_is_left_out_for_both(run):
    for seed in (0, 1):
        run("train", written(f"{seed}.csv", coins(40, seed)), *COINS, "-o", f"{seed}.lc")
    data = written("all.csv", coins(40, 0), coins(40, 1), coins(30, 2))
    assert figures(run, "score", "0.lc", data, "--against", "1.lc")["tested_rows"] == 30


@pytest.mark.parametrize("n_questions", [3, 7, 11])
def test_rows_of_a_short_survey_stay(run, n_questions):
    run("train", written("old.csv", answers(400, n_questions, 0)), *COINS, "-o", "m.lc")
    found = figures(run, "score", "m.lc", written("new.csv", answers(300, n_questions, 1)))
    assert found["tested_rows"] == 300 and found["seen_rows"] > 30


def test_texts_that_recur_as_in_training_stay_and_leaked_ones_do_not():
    n_left_out = 0
    for seed in range(40):
        rng = np.random.default_rng(seed)
        old, new = ([f"request number {k}" for k in rng.zipf(1.2, 400)] for _ in "ab")
        memory = memory_of(np.array(old, object))
        n_left_out += memory.seen(new).leaks.any()
        assert memory.seen(old + new).leaks.any()
    assert n_left_out <= 1


def test_every_row_of_a_large_training_set_is_known():
    X = np.random.default_rng(0).normal(size=(30_000, 2))
    seen = memory_of(X[:20_000]).seen(X[17_000:])
    assert (seen.rows == (np.arange(17_000, 30_000) < 20_000)).all()


def test_a_large_model_of_format_3_refuses_what_it_cannot_leave_out():
    X = np.random.default_rng(0).normal(size=(12_000, 2))
    whole = memory_of(X[:10_000])
    state = {"roles": whole.roles, "tests": [], "n_rows": 10_000, "n_copies": 0}
    memory = Memory(**migrated("memory", state | {"sketch": whole.rows.hashes[:4096]}, 3))
    assert len(rows_to_test([memory.seen(X[10_000:])], 2000).rows) == 2000
    with pytest.raises(ValueError, match="cannot find them all"):
        rows_to_test([memory.seen(X[9000:])], 3000)
    assert len(rows_to_test([memory.seen(X[9000:])], 3000, keep_seen=True).rows) == 3000


def test_python_leaves_training_rows_out_too():
    old, new = coins(100), coins(120, 1)
    chain, both = memoriser().fit(*parts(old)), parts(pd.concat([old, new]))
    report = lc.evaluate(chain, *both, cv="prefit")
    assert report.summary["subset_loss"][0] == pytest.approx(1 - chain.score(*parts(new)))
    assert len(lc.evaluate(chain, *both, cv="prefit", keep_seen=True).predictions) == 220
    expected = chain.calibrate(*parts(new)).confidence(both[0])
    with pytest.warns(UserWarning, match="100 of 220 rows equal training rows"):
        assert chain.calibrate(*both).confidence(both[0]) == pytest.approx(expected)
    with pytest.raises(ValueError, match="All 100 rows equal training rows"):
        chain.calibrate(*parts(old))


def test_a_tag_that_the_model_lacks_is_a_miss(run):
    def tagged(table):
        return table[["text"]].assign(
            text=table["text"] + table["a"].map({0: " sun", 1: " rain"}),
            tags=table["a"].map({0: "dry", 1: "wet"}),
        )

    new = tagged(coins(50, 1))
    new.loc[:19, "tags"] += ";windy"
    new.loc[20:24, "tags"] = "foggy"
    reading = ["--tags", "tags", "--C", "100"]
    run("train", written("old.csv", tagged(coins(100))), *reading, "-o", "m.lc")
    truth = new["tags"].str.get_dummies(";")
    for words in (["score", "m.lc"], ["evaluate", "old.csv", *reading, *EXACT, "--test"]):
        found = figures(run, *words, written("new.csv", new), "--predictions", "p.csv")
        (result,), predicted = found["results"], pd.read_csv("p.csv")[truth.columns]
        assert result["subset_loss"] == 0.5
        assert result["hamming_loss"] == pytest.approx(hamming_loss(truth, predicted))
        assert result["macro_f1"] == pytest.approx(f1_score(truth, predicted, average="macro"))
        assert found["notes"] == [
            "logistic lacks 'foggy', 'windy'. That makes 25 of 50 rows wrong."
        ]


@pytest.mark.filterwarnings("ignore")
def test_a_warning_reaches_the_json_and_the_page_even_if_it_is_silenced(run):
    run("train", "tickets.csv", "--tags", "tags", "--C", "1", "-o", "m.lc")
    new = pd.read_csv("many_tickets.csv")[:40].assign(plan="<i>gold")
    found = figures(run, "score", "m.lc", written("new.csv", new), "--report", "r.html")
    assert any("'<i>gold'" in note for note in found["notes"])
    assert "&lt;i&gt;gold" in Path("r.html").read_text().partition('class="cards"')[0]


def test_python_and_the_command_resample_the_same_groups_and_copies(run):
    table = pd.concat([coins(60)] * 2).assign(shop=np.r_[np.arange(60) // 2, 100 + np.arange(60)])
    words = "evaluate", written("a.csv", table), *COINS, "--group", "shop", "--folds", 3
    printed = figures(run, *words, "--loss", "subset,f1")["results"][1]["differences"]["f1"]
    X, Y = parts(table)
    report = lc.evaluate(memoriser(), X, Y, cv=3, groups=table["shop"], losses=["subset", "f1"])
    found = report.differences.set_index("metric").loc["f1", list(printed)]
    assert printed["low"] < printed["high"] and found.to_dict() == pytest.approx(printed)


def test_stratified_folds_balance_the_classes_of_a_target(run):
    table = coins(60)[["text"]].assign(team=np.repeat(["x", "y", "z"], [40, 12, 8]))
    options = "--targets", "team", "--C", 1, "--folds", 4, "--stratify", "--predictions", "p.csv"
    run("evaluate", written("a.csv", table), *options, *EXACT)
    counts = pd.crosstab(pd.read_csv("p.csv")["fold"], table["team"])
    assert counts.to_numpy().tolist() == [[10, 3, 2]] * 4
