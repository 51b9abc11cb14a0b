"""Spot checks, review logs and `calibrate`, as a team uses them week after week."""

import io
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.metrics import average_precision_score, f1_score, log_loss

import labelchain as lc
from labelchain._commands.recipe import Decision
from labelchain._commands.saved_model import SavedModel
from labelchain._commands.service.requests import ServedModel
from labelchain._model.records import Asked

FEATURES, LABELS = ["x", "y", "plan", "note"], ["hot", "wet"]
QUICK = "--C", 1, "--calibrate"


def week(n, seed, slope=6.0):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(rng.normal(size=(n, 2)), columns=["x", "y"])
    table.insert(0, "ticket", [f"T-{seed}-{row}" for row in range(n)])
    table["plan"] = rng.choice(["Free", "Team"], n)
    table["note"] = [" ".join(f"w{w}" for w in own) for own in rng.integers(60, size=(n, 6))]
    table[LABELS] = (rng.random((n, 2)) < expit(slope * table[["x", "y"]].to_numpy())) * 1
    return table.assign(tags=[";".join(np.compress(y, LABELS)) for y in table[LABELS].to_numpy()])


def written(name, table):
    table.to_csv(name, index=False)
    return name


def predicted(run, *words):
    return pd.read_csv(io.StringIO(run("predict", *words).out), keep_default_na=False)


def log_of(run, model, truth, precision=0.85):
    """People mend the rows that are marked, and all others keep the model's answers."""
    new = written("new.csv", truth[["ticket", *FEATURES]])
    more = "--probability", "--marginals", "--top-k", 2, "--ranked", 1, "--cover", 0.9
    words = "--keep", "*", "--tags-column", "tags", "--accept", precision, "--tag-recall", 0.9
    log = predicted(run, model, new, *words, *more)
    is_marked = log["review_weight"] > 0
    log.loc[is_marked, [*LABELS, "tags"]] = truth.loc[is_marked, [*LABELS, "tags"]]
    return log


@pytest.fixture
def model(run):
    old = week(1200, 0).drop(columns=LABELS)
    run("train", written("old.csv", old), "--tags", "tags", *QUICK, "-o", "m.lc")
    return "m.lc"


# Spot checks.


@pytest.mark.parametrize(
    ("options", "share"), [((), 0.1), (("--spot-check", 0.25), 0.25), (("--spot-check", 0), 0)]
)
def test_a_share_of_the_accepted_rows_is_marked_and_stays_accepted(run, model, options, share):
    new = week(4000, 1)
    new.loc[:4, "x"] = 99
    found = predicted(run, model, written("new.csv", new), "--accept", 0.9, *options)
    weights = found.groupby(["review", "accepted"])["review_weight"].unique().map(list).to_dict()
    expected = {("", True): [0], ("unfamiliar", False): [1], ("unsure", False): [1]}
    assert weights == expected | ({("spot check", True): [1 / share]} if share else {})
    is_checked = (found["review"] == "spot check")[found["accepted"]]
    assert is_checked.mean() == pytest.approx(share, abs=0.025)
    assert (found["review"][:5] == "unfamiliar").all()


def test_the_draw_is_the_same_everywhere_and_follows_the_id(run, model):
    sure = week(300, 1).assign(x=2.5, y=-2.5)[["ticket", *FEATURES]]
    rows = pd.concat([sure, sure.loc[[0] * 300].assign(ticket=range(300))], ignore_index=True)
    expected = predicted(run, model, written("new.csv", rows), "--accept", 0.8)["review"].tolist()
    assert 15 < expected[300:].count("spot check") < 50
    rows.astype({"ticket": str})[::-1].to_parquet("new.parquet")
    assert (
        predicted(run, model, "new.parquet", "--accept", 0.8)["review"][::-1].tolist() == expected
    )
    chain, records = lc.load(model), rows.to_dict("records")
    assert chain.review(rows, 0.8)["review"].tolist() == expected
    assert [answer["review"] for answer in chain.answer(rows, 0.8)] == expected
    served = ServedModel(SavedModel(Path(model), (), Decision()), Asked(0.8))
    for row, reason in list(zip(records, expected, strict=True))[::7]:
        typed = row | {"plan": row["plan"].lower(), "note": row["note"] + " "}
        assert chain.answer(typed, 0.8)["review"] == served.respond(typed)["review"] == reason


def test_a_users_own_review_column_stays_theirs(run):
    named = {"note": "review"}
    old, new = (week(600, seed).drop(columns=LABELS).rename(columns=named) for seed in (0, 1))
    run("train", written("old.csv", old), "--tags", "tags", *QUICK, "-o", "m.lc")
    words = "--keep", "ticket,x,y,plan,review", "--tags-column", "tags", "--accept", 0.8
    log = predicted(run, "m.lc", written("new.csv", new), *words)
    assert log["review"].equals(new["review"]) and "spot check" in set(log["review_"])
    data = lc.read_dataset(written("log.csv", log), tags="tags")
    assert data.feature_names == ["x", "y", "plan", "review"]


# Logs.


@pytest.mark.parametrize("roles", [{"tags": "tags"}, {"labels": LABELS}])
def test_a_log_has_only_peoples_labels_and_the_users_features(run, model, roles):
    truth = week(500, 1)
    log = log_of(run, model, truth).astype({"hot": object})
    is_marked = (log["review_weight"] > 0).to_numpy()
    log.loc[np.flatnonzero(~is_marked)[0], "tags" if "tags" in roles else "hot"] = "whatever"
    data = lc.read_dataset(written("log.csv", log), **roles)
    assert (data.feature_names, data.label_names) == (FEATURES, LABELS)
    assert (data.Y[is_marked] == truth[LABELS][is_marked]).all(axis=None)
    assert (
        np.isnan(data.Y[~is_marked]).all() and (data.review_weights == log["review_weight"]).all()
    )


def test_reviewed_overrules_the_weights(save):
    rows = ["0,a,1,yes", "1,a,10,x", "2,a,10,", "3,a,1,no", "4,b,0,2024-03-05", "5,a,0,", "6,b,,"]
    path = save("log.csv", "\n".join(["size,tags,Review_Weight,Reviewed", *rows]))
    data = lc.read_dataset(path, tags="tags")
    assert (~np.isnan(data.Y[:, 0])).tolist() == [True, True, False, False, True, False, True]
    assert data.review_weights.tolist() == [1, 10, 0, 0, 0, 0, 1]
    for row, cause in [("7,a,1,maybe", "whether the row was reviewed"), ("7,a,0.5,x", "1 or more")]:
        with pytest.raises(ValueError, match=cause):
            lc.read_dataset(save("odd.csv", f"{path.read_text()}\n{row}"), tags="tags")


def test_a_volunteered_correction_is_learned_from_but_is_no_evidence(run, model):
    log = log_of(run, model, week(600, 1)).assign(reviewed=lambda log: log["review_weight"] > 0)
    more = log.copy()
    more.loc[log.index[log["review_weight"] == 0][:30], ["reviewed", "tags"]] = True, "odd"

    def figures(table):
        name = written("log.csv", table)
        scored = json.loads(run("score", model, name, "--json").out)["results"][0]["subset_loss"]
        options = "--tags", "tags", "--no-unknown-if-absent"
        run("train", "old.csv", name, *options, *QUICK, "-o", "new.lc")
        info = json.loads(run("info", "new.lc", "--json").out)
        return scored, info["calibration_rows"], info["training_rows"], info["labels"]

    plain = figures(log)
    assert figures(more) == (*plain[:2], plain[2] + 30, ["hot", "odd", "wet"])


def test_score_weighs_a_log_as_scikit_learn_does(run, model):
    truth = week(3000, 1)
    log = log_of(run, model, truth).drop(columns=LABELS)
    words = "score", model, written("log.csv", log), "--accept", 0.85, "--report", "r.html"
    found = json.loads(run(*words, "--json").out)
    (result,), weights, Y = found["results"], log["review_weight"], truth[LABELS].to_numpy()
    answers, marginals = lc.load(model).predict(truth), log[["p(hot)", "p(wet)"]].to_numpy()
    right, cells = (answers == Y).all(axis=1), {"sample_weight": weights.repeat(2)}
    expected = {
        "subset_loss": np.average(~right, weights=weights),
        "macro_f1": f1_score(Y, answers, average="macro", sample_weight=weights),
        "log_loss": log_loss(Y.ravel(), marginals.ravel(), **cells),
        "average_precision": average_precision_score(Y.ravel(), marginals.ravel(), **cells),
        "accepted_share": np.average(log["accepted"], weights=weights),
        "accepted_right": right[log["review"] == "spot check"].mean(),
    }
    assert {key: result[key] for key in expected} == pytest.approx(expected)
    assert found["tested_rows"] == (weights > 0).sum() and len(found["notes"]) == 1
    assert f"{1 - result['subset_loss']:.1%}" in Path("r.html").read_text()


def test_a_log_may_be_the_labels_file(run):
    old, new = (week(600, seed).drop(columns=LABELS) for seed in (0, 1))
    run("train", written("old.csv", old), "--tags", "tags", "--id", "ticket", *QUICK, "-o", "m.lc")
    written("new.csv", new.drop(columns="tags"))
    log = predicted(run, "m.lc", "new.csv", "--keep", "ticket", "--accept", 0.8)
    written("log.csv", log.assign(tags=new["tags"])[::-1])
    data = lc.read_dataset("new.csv", tags="tags", id="ticket", labels_file="log.csv")
    assert (data.review_weights == log["review_weight"]).all()
    found = json.loads(run("score", "m.lc", "new.csv", "--labels-file", "log.csv", "--json").out)
    assert found["tested_rows"] == (log["review_weight"] > 0).sum()


def test_evaluate_tests_only_a_logs_evidence(run, model):
    log = log_of(run, model, week(900, 1))
    words = "evaluate", written("log.csv", log), "--tags", "tags", "--C", 1, "--method", "exact"
    run(*words, "--folds", 3, "--predictions", "p.csv")
    assert pd.read_csv("p.csv")["row"].tolist() == log.index[log["review_weight"] > 0].tolist()


def test_python_refuses_a_log_as_features():
    X = week(50, 0)[["x", "y"]].assign(review_weight=1.0)
    with pytest.raises(ValueError, match="sample_weight"):
        lc.ProbabilisticClassifierChain().fit(X, week(50, 0)[LABELS])


# The loop.


@pytest.mark.parametrize("way", ["calibrate", "train"])
def test_the_thresholds_follow_a_change_and_its_end(run, model, way):
    def accepted(name, truth):
        new = written("new.csv", truth[["ticket", *FEATURES]])
        found = predicted(run, name, new, "--accept", 0.8)
        right = (found[LABELS] == truth[LABELS]).all(axis=1)
        return found["accepted"].mean(), right[found["accepted"]].mean()

    usual, harder, logs = week(3000, 10), week(3000, 11, slope=2), []
    assert accepted(model, harder)[1] < 0.65
    for number, slope in enumerate([2, 2, 6, 6], 1):
        logs.append(written(f"log{number}.csv", log_of(run, model, week(500, number, slope), 0.8)))
        if way == "calibrate":
            run(way, model, logs[-1], "-o", f"m{number}.lc")
        else:
            run(way, "old.csv", *logs, "--tags", "tags", *QUICK, "-o", f"m{number}.lc")
        model = f"m{number}.lc"
        if number == 2:
            share, precision = accepted(model, harder)
            assert 0.05 < share < 0.6 and precision > 0.76
    assert accepted(model, usual)[0] > 0.5


def test_calibrate_gives_the_verdict_and_counts_a_log_once(run, model):
    written("log.csv", log_of(run, model, week(900, 1, slope=1.5)))
    found = json.loads(run("calibrate", model, "log.csv", "--json", "-o", "a.lc").out)
    (promise,) = (one for one in found["promises"] if one["promised"] == 0.8)
    assert (
        promise["verdict"] == "broken" and promise["accepted_now"] < promise["accepted_before"] / 2
    )
    assert "broken" in run("calibrate", model, "log.csv", "--accept", 0.8, "-o", "a.lc").out
    run("calibrate", "a.lc", "log.csv", "-o", "b.lc")
    once, twice = (json.loads(run("info", name, "--json").out) for name in ("a.lc", "b.lc"))
    assert once == twice
    assert "input" in run("calibrate", model, "log.csv", "-o", model, fails=True).err


def test_calibrate_refuses_a_log_that_nobody_has_mended(run, model):
    written("new.csv", week(900, 1)[["ticket", *FEATURES]])
    run("predict", model, "new.csv", "--keep", "*", "--accept", 0.9, "-o", "log.csv")
    assert "own answers" in run("calibrate", model, "log.csv", "-o", "a.lc", fails=True).err
    assert not Path("a.lc").exists()


@pytest.mark.parametrize("n_done", [0, 600, 1500])
def test_marked_rows_that_nobody_has_mended_are_pointed_out(run, model, n_done):
    truth = week(1500, 1)
    new = written("new.csv", truth[["ticket", *FEATURES]])
    log = predicted(run, model, new, "--keep", "*", "--tags-column", "tags", "--accept", 0.95)
    is_done = (log["review_weight"] > 0) & (log.index < n_done)
    log.loc[is_done, "tags"] = truth["tags"]
    train = "train", "old.csv", written("log.csv", log), "--tags", "tags", "--C", 1, "-o", "a.lc"
    for words in (train, ("score", model, "log.csv")):
        assert ("add a column 'reviewed'" in run(*words).err) == (n_done < 1500)
    if n_done:
        written("log.csv", log.assign(reviewed=is_done))
        assert "reviewed" not in run(*train).err


def test_answers_to_suggestions_neither_teach_nor_check_a_model(run, model):
    truth = week(600, 1)
    new = written("new.csv", truth[["ticket", *FEATURES]])
    promises = "--tag-precision", 0.95, "--tag-recall", 0.97
    found = predicted(run, model, new, "--keep", "*", *promises)
    answered = [
        ";".join(tag for tag in LABELS if tag in sure or (tag in suggested and tag in true))
        for sure, suggested, true in zip(
            found.sure_tags, found.suggested_tags, truth.tags, strict=True
        )
    ]
    train = "train", "old.csv", "done.csv", "--tags", "tags", *QUICK, "-o", "a.lc"
    written("done.csv", found.assign(tags=answered))
    for words in (
        train,
        ("score", model, "done.csv"),
        ("calibrate", model, "done.csv", "-o", "a.lc"),
    ):
        assert "own answers" in run(*words, fails=True).err
    written("done.csv", found.assign(tags=truth["tags"]))
    run(*train)
    assert list(lc.load("a.lc").feature_names_in_) == FEATURES


def test_calibrate_counts_the_accepted_among_all_rows_and_tells_of_the_guard(run, model):
    log = log_of(run, model, week(900, 1, slope=1.5))
    words = "--accept", 0.85, "--json", "-o", "a.lc"
    found = json.loads(run("calibrate", model, written("log.csv", log), *words).out)
    now = predicted(run, "a.lc", "new.csv", "--accept", 0.85)["accepted"].mean()
    (promise,) = found["promises"]
    assert (promise["accepted_before"], promise["accepted_now"]) == (log["accepted"].mean(), now)
    assert "without 95% confidence" in "".join(found["notes"])
    easier = written("easier.csv", week(900, 2, slope=9))
    assert json.loads(run("calibrate", model, easier, *words).out)["notes"] == []


def test_an_empty_column_of_tags_gives_way_to_the_predicted_ones(run, model):
    truth, words = week(20, 1).drop(columns=LABELS), ("--keep", "*", "--tags-column", "tags")
    without = predicted(run, model, written("a.csv", truth.drop(columns="tags")), *words)
    assert predicted(run, model, written("b.csv", truth.assign(tags="")), *words).equals(without)
    assert "not empty" in run("predict", model, written("c.csv", truth), *words, fails=True).err


def test_calibrate_takes_plain_rows_for_a_model_that_has_no_calibration(run):
    old = written("old.csv", week(300, 0).drop(columns="tags"))
    run("train", old, "--labels", "hot,wet", "--C", 1, "-o", "m.lc")
    files = written("a.csv", week(200, 1)), written("b.csv", week(200, 2))
    assert "Calibrated on 400" in run("calibrate", "m.lc", *files, "-o", "a.lc").out
