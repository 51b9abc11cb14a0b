import io
import json

import numpy as np
import pandas as pd
import pytest

import labelchain as lc

TEAMS = {"invoice": "billing, sales", "refund": "billing, sales", "crash": "=tech", "login": "<b>"}


@pytest.fixture
def table(run):
    rng = np.random.default_rng(0)
    topic, late = rng.choice(list(TEAMS), 120), rng.random(120) < 0.4
    table = pd.DataFrame(
        {
            "text": [
                f"my {t} is {'very late' if slow else 'a bother'} today, "
                + " ".join(f"w{word}" for word in rng.integers(30, size=6))
                for t, slow in zip(topic, late, strict=True)
            ],
            "team": [TEAMS[t] for t in topic],
            "topic": topic,
            "tags": np.where(late, "late", ""),
        }
    )
    table.assign(team=table["team"].mask(table.index % 9 == 0)).to_csv("routed.csv", index=False)
    return table


READING = ("--targets", "team,topic", "--tags", "tags", "--text", "text")


@pytest.mark.parametrize("learner", ["logistic", "auto", "forest"])
def test_a_mixed_table_goes_through_every_command(run, table, learner, tmp_path):
    said = run(
        "train", "routed.csv", *READING, "--learner", learner, "--calibrate", "-o", "m.lc"
    ).out
    assert "2 targets" in said and "1 label" in said
    run(
        "predict",
        "m.lc",
        "routed.csv",
        "--accept",
        0.8,
        "--marginals",
        "--top-k",
        2,
        "-o",
        "p.parquet",
    )
    out = pd.read_parquet("p.parquet")
    assert (
        out[["team", "topic"]].to_numpy().tolist() == table[["team", "topic"]].to_numpy().tolist()
    )
    assert (out["late"] == (table["tags"] == "late")).all() and out["accepted"].mean() > 0.5
    assert np.allclose(out.filter(like="p(topic=").sum(axis=1), 1)
    scored = json.loads(
        run("score", "m.lc", "routed.csv", "--keep-seen", "--json", "--report", "r.html").out
    )
    assert scored["results"][0]["subset_loss"] == 0
    assert scored["results"][0]["accuracy"] == {"team": 1, "topic": 1}
    assert "&lt;b&gt;" in (tmp_path / "r.html").read_text()
    said = run("explain", "m.lc", "routed.csv", "-o", "tree.svg").out
    assert f"topic={table['topic'][0]}" in said and f'"{table["topic"][0]}" in text' in said
    model = lc.load("m.lc")
    assert model.predict(table[["text"]][:1]).tolist() == [[*table.iloc[0, 1:3], out["late"][0]]]
    assert f"topic={table['topic'][0]}" in model.predict_tags({"text": table["text"][0]})


def test_given_classes_and_piped_rows(run, table, monkeypatch):
    run("train", "routed.csv", *READING, "--learner", "logistic", "-o", "m.lc")
    pd.DataFrame({"text": ["what is it today"] * 2, "topic": ["crash", "login"]}).to_csv("g.csv")
    run("predict", "m.lc", "g.csv", "--given", "-o", "p.parquet")
    assert pd.read_parquet("p.parquet")["team"].tolist() == ["=tech", "<b>"]
    monkeypatch.setattr(
        "sys.stdin", io.TextIOWrapper(io.BufferedReader(io.BytesIO(b'{"text": "my crash"}\n')))
    )
    assert json.loads(run("predict", "m.lc", "-").out)["team"] == "=tech"


def test_evaluating_counts_a_new_class_as_wrong(run, table):
    test = table[:10].assign(topic=["unheard of", *table["topic"][1:10]])
    test.to_csv("test.csv", index=False)
    results = json.loads(
        run("evaluate", "routed.csv", *READING, "--test", "test.csv", "--keep-seen", "--json").out
    )
    assert [result["subset_loss"] for result in results["results"]] == [0.1] * 4
    assert results["results"][-1]["accuracy"] == {"team": 1, "topic": 0.9}


def test_a_model_fitted_in_python_is_scored_and_evaluated(run):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"a": rng.normal(size=90), "b": rng.normal(size=90)})
    Y = pd.DataFrame({"sign": (X["a"] > 0) * 1, "level": np.digitize(X["b"], [-0.5, 0.5]) + 1})
    model = lc.MultiTargetChain().fit(X + 1e-3, Y)
    lc.save(model, "m.lc")
    X.join(Y).to_csv("rows.csv", index=False)
    loss = json.loads(run("score", "m.lc", "rows.csv", "--json").out)["results"][0]["subset_loss"]
    assert loss == pytest.approx(1 - model.score(X, Y))
    assert lc.evaluate(model, X, Y, cv="prefit").summary["subset_loss"][0] == loss
    assert lc.evaluate(model, X, Y, cv=3).summary["accuracy(level)"][0] > 0.8
    assert lc.explain(model, X, given=Y[["level"]]).marginals[f"level={Y['level'][0]}"] == 1


@pytest.mark.parametrize(
    "options, message",
    [
        (["--chains", 2], "--chains is for sets of labels"),
        (["--loss", "macro-f1"], "take subset"),
        (["--min-labels", 1], "constraints are for sets of labels"),
        (["--min-recall", "0=0.9"], "Floors are for sets of labels"),
        (["--cost", "0=2:1"], "cost is for sets of labels"),
    ],
)
def test_what_is_for_labels_alone_is_refused(run, table, options, message):
    refusal = run("train", "routed.csv", *READING, *options, "-o", "m.lc", fails=True).err
    assert message in " ".join(refusal.split())
