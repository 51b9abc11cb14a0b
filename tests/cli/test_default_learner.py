import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.special import expit
from sklearn.preprocessing import StandardScaler

import labelchain as lc
from labelchain._auto import learner

TRAIN = ["train", "tickets.csv", "--tags", "tags", "-o", "m.lc"]
EVALUATE = ["evaluate", "tickets.csv", "--tags", "tags", "--folds", "2", "--json"]


def trained_with(run):
    return json.loads(run("info", "m.lc", "--json").out)["learner"]


def test_the_default_is_auto_and_can_accept(run):
    run("train", "many_tickets.csv", "--tags", "tags", "-o", "m.lc")
    assert trained_with(run) == "auto"
    run("predict", "m.lc", "new_tickets.csv", "--accept", "0.9", "-o", "out.csv")
    assert pd.read_csv("out.csv")["accepted"].any()


def test_c_alone_means_logistic(run):
    assert "--calibrate" in run(*TRAIN, "--C", "1").out and trained_with(run) == "logistic"
    assert json.loads(run(*EVALUATE, "--C", "1").out)["results"][0]["learner"] == "logistic"
    assert "--C does not apply" in run(*TRAIN, "--C", "1", "--learner", "auto", fails=True).err


@pytest.mark.parametrize("name", ["rbf", "forest", "boosting"])
def test_a_scorers_name_as_the_learner_is_auto_with_that_scorer_alone(run, name):
    run(*TRAIN, "--scorers", name)
    expected = run("predict", "m.lc", "new_tickets.csv", "--marginals").out
    assert f"{name} 100%" in run(*TRAIN, "--learner", name).out and trained_with(run) == name
    assert run("predict", "m.lc", "new_tickets.csv", "--marginals").out == expected
    assert "--C does not apply" in run(*TRAIN, "--C", "1", "--learner", name, fails=True).err


def test_past_the_limits_of_auto_the_learner_is_logistic(run, monkeypatch):
    monkeypatch.setattr(learner, "MAX_AUTO_LABELS", 3)
    said = "So the learner is logistic."
    assert said in run(*TRAIN).out and trained_with(run) == "logistic"
    found = json.loads(run(*EVALUATE).out)
    assert found["results"][0]["learner"] == "logistic" and said in found["notes"][0]
    for asked in (["--learner", "auto"], ["--time-limit", "5"]):
        assert "past the limits" in run(*TRAIN, *asked, fails=True).err


def test_too_few_rows_for_auto_train_a_logistic_chain_on_scaled_numbers(run):
    head = "@relation 'r: -C 1'\n@attribute a {0,1}\n@attribute x numeric\n@data\n"
    Path("few.arff").write_text(head + "0,0.0001\n0,0.0002\n1,0.0008\n1,0.0009\n")
    assert "at least 5 rows" in run("train", "few.arff", "-o", "m.lc").out
    assert lc.load("m.lc").transformer_.scale


def test_the_baseline_shares_the_chains_scorers_and_changes_nothing(run, monkeypatch):
    def losses(*methods):
        asked = [word for method in methods for word in ("--method", method)]
        found = json.loads(run(*EVALUATE, "--scorers", "logistic", *asked).out)["results"]
        return [result["log_loss"] for result in found]

    apart, calls, fit_stack = losses("independent") + losses("exact"), [], learner.fit_stack
    monkeypatch.setattr(learner, "fit_stack", lambda *given: calls.append(1) or fit_stack(*given))
    assert losses("independent", "exact") == apart and len(calls) == 2


def test_a_model_replaces_only_a_model(run):
    Path("notes.txt").write_text("keep me")
    for path in ("many_tickets.csv", "notes.txt"):
        before = Path(path).read_bytes()
        assert "not a labelchain model" in run(*TRAIN[:-1], path, fails=True).err
        assert Path(path).read_bytes() == before
    Path("m.lc").touch()
    for _ in range(2):
        run(*TRAIN, "--C", "1")


def dummies(rng, n_rows):
    age, year = rng.uniform(18, 80, n_rows), rng.integers(2000, 2025, n_rows)
    X = np.c_[age, year, np.eye(60)[rng.integers(60, size=n_rows)]]
    return X, np.c_[(age - 50) / 4, (year - 2012) / 2]


def spending(rng, n_rows):
    X = (rng.random((n_rows, 60)) < 0.1) * rng.uniform(1, 100, (n_rows, 60))
    return X, np.c_[X.sum(axis=1) / 30 - 10, X[:, :30].sum(axis=1) / 20 - 7]


@pytest.mark.parametrize("form", [np.array, sparse.csr_array])
@pytest.mark.parametrize("table", [dummies, spending])
def test_auto_keeps_up_with_logistic_on_a_mostly_empty_table(tmp_path, table, form):
    X, logits = table(rng := np.random.default_rng(0), 3000)
    X, Y = form(X), rng.random(logits.shape) < expit(logits)
    plain = lc.ProbabilisticClassifierChain(transformer=StandardScaler(with_mean=False))
    lc.save(lc.ProbabilisticClassifierChain(lc.AutoLinks()).fit(X[:1000], Y[:1000]), tmp_path / "m")
    own, rival = (
        -model.joint_log_proba(X[1000:], Y[1000:]).mean()
        for model in (lc.load(tmp_path / "m"), plain.fit(X[:1000], Y[:1000]))
    )
    assert own < 1.08 * rival


def test_a_missing_amount_is_the_usual_one_and_not_zero():
    X, logits = dummies(np.random.default_rng(0), 400)
    chain = lc.ProbabilisticClassifierChain(lc.AutoLinks(["logistic"])).fit(X, logits > 0)
    rows = X[[0, 0]]
    rows[:, 1] = np.nan, np.median(X[:, 1])
    assert np.ptp(chain.predict_proba(rows)[:, 1]) < 0.05
