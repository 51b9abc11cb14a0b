import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from oracle import dependent_labels
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import accuracy_score, f1_score, hamming_loss
from sklearn.model_selection import KFold, cross_val_predict
from sklearn.multioutput import ClassifierChain, MultiOutputClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import labelchain as lc
from labelchain._calibration import memory
from labelchain._evaluation.splits import make_splits

X, Y = dependent_labels(n_rows=150)
TABLE = pd.concat([pd.DataFrame(X).add_prefix("x"), pd.DataFrame(Y).add_prefix("y")], axis=1)
PEERS = {"independent": MultiOutputClassifier, "greedy": ClassifierChain}


def results(printed):
    return {result["method"]: result for result in json.loads(printed.out)["results"]}


def peer(method):
    return make_pipeline(StandardScaler(), PEERS[method](LogisticRegression(tol=1e-9)))


def assert_scores(result, truth, predicted):
    assert result["subset_loss"] == pytest.approx(1 - accuracy_score(truth, predicted))
    assert result["hamming_loss"] == pytest.approx(hamming_loss(truth, predicted))
    assert result["f1"] == pytest.approx(
        f1_score(truth, predicted, average="samples", zero_division=1)
    )


def test_cross_validation_agrees_with_scikit_learn(run):
    TABLE.to_csv("data.csv", index=False)
    printed = run(
        "evaluate", "data.csv", "--labels", "y*", "--C", 1, "--folds", 4, "--seed", 3, "--json"
    )
    assert json.loads(printed.out) | {"results": None} == {
        "rows": 150,
        "features": 6,
        "labels": 4,
        "results": None,
        "tested_rows": 150,
        "seen_rows": None,
        "notes": [],
    }
    found = results(printed)
    assert list(found) == ["independent", "greedy", "beam:3", "exact"]
    assert found["exact"]["seconds_per_row"] > 0
    assert found["greedy"]["nodes"] == 5 and found["exact"]["optimal_share"] == 1
    for method in PEERS:
        folds = KFold(4, shuffle=True, random_state=3)
        assert_scores(found[method], Y, cross_val_predict(peer(method), X, Y, cv=folds))


def test_a_test_file_replaces_the_folds(run):
    TABLE[:100].to_csv("train.csv", index=False)
    TABLE[100:].iloc[:, ::-1].to_parquet("test.parquet", index=False)
    printed = run(
        "evaluate", "train.csv", "--labels", "y*", "--C", 1, "--test", "test.parquet", "--json"
    )
    predicted = peer("greedy").fit(X[:100], Y[:100]).predict(X[100:])
    assert_scores(results(printed)["greedy"], Y[100:], predicted)


def test_groups_stay_whole_and_strata_are_even():
    groups = np.array(list("abcdefghij") * 15, object)
    for train, test in make_splits(Y, 5, 0, groups=groups):
        assert not set(groups[train]) & set(groups[test])
    counts = [Y[test].sum(axis=0) for _, test in make_splits(Y, 5, 0, stratify=True)]
    assert np.ptp(counts, axis=0).max() <= 1


@pytest.mark.parametrize(
    "options",
    [
        "--loss f1 --chains 2 --seen-only --learner logistic",
        "--learner rbf --stratify --min-labels 1",
        "--group earlier_tickets --no-group-copies --order random --implies refund,billing",
    ],
)
def test_model_options_beat_guessing(run, options):
    printed = run(
        "evaluate", "tickets.csv", "--tags", "tags", "--folds", 3, "--json", *options.split()
    )
    assert results(printed)["exact"]["f1"] > 0.7
    assert "ticket is ignored" in printed.err


def test_many_searches_give_one_budget_warning(run):
    printed = run(
        "evaluate", "tickets.csv", "--tags", "tags", "--method", "epsilon:0:2", "--C", 0.001
    )
    assert printed.err.count("rows used up the search budget") == 1


def test_the_demo_shows_the_chain_beating_independent_labels(run):
    lines = [line.split() for line in run("demo").out.splitlines() if "%" in line]
    loss = {words[0]: float(words[1].rstrip("%")) for words in lines}
    assert loss["exact"] < 10 < 18 < loss["independent"]


@pytest.mark.parametrize(
    "path", ["yeast/yeast.arff", "medical/medical.arff", "yeast-libsvm/yeast_test.svm"]
)
def test_real_files_are_proved_row_by_row(real_data, run, path):
    found = results(run("evaluate", real_data / path, "--folds", 3, "--json"))
    assert found["exact"]["optimal_share"] == 1
    assert found["exact"]["subset_loss"] < found["independent"]["subset_loss"]


def test_learners_and_losses_share_folds_and_get_intervals(run):
    TABLE.to_csv("data.csv", index=False)
    command = ["evaluate", "data.csv", "--labels", "y*", "--folds", 3, "--json"]
    found = json.loads(run(*command, "--learner", "logistic,rbf", "--loss", "subset,macro-f1").out)
    first, *others = found["results"]
    assert len(others) == 3 and "differences" not in first
    for result in others:
        own = ["--learner", result["learner"], "--loss", result["loss"], "--method", "exact"]
        alone = results(run(*command, *own))["exact"]
        assert alone["per_label"] == result["per_label"]
        for name, interval in result["differences"].items():
            assert interval["difference"] == pytest.approx(alone[name] - first[name])
            assert interval["low"] <= interval["difference"] <= interval["high"]


def test_the_predictions_file_holds_the_out_of_fold_answers(run):
    TABLE.rename(columns={"y0": "right"}).to_csv("data.csv", index=False)
    options = "--labels right,y* --C 1 --folds 4 --method greedy --predictions out.csv"
    run("evaluate", "data.csv", *options.split())
    written, names = pd.read_csv("out.csv"), ["right", "y1", "y2", "y3"]
    expected = cross_val_predict(peer("greedy"), X, Y, cv=KFold(4, shuffle=True, random_state=0))
    assert (written[names] == expected).all(axis=None)
    assert (written[[f"true({name})" for name in names]] == Y).all(axis=None)
    assert (written["right_"] == (expected == Y).all(axis=1)).all()


def test_score_measures_a_saved_model_as_evaluate_does(run):
    TABLE[:100].to_csv("train.csv", index=False)
    TABLE[100:].to_csv("test.csv", index=False)
    options = ["train.csv", "--labels", "y*", "--loss", "macro-f1"]
    run("train", *options, "-o", "model.lc")
    scored = results(run("score", "model.lc", "test.csv", "--json"))["exact"]
    tested = results(run("evaluate", *options, "--test", "test.csv", "--json"))["exact"]
    assert scored["per_label"] == tested["per_label"]
    assert (scored["learner"], scored["loss"]) == ("auto", "macro-f1")
    assert scored["log_loss"] == pytest.approx(tested["log_loss"])
    assert "f1 against subset" in run("score", "model.lc", "test.csv", "--loss", "subset,f1").out


def test_labels_that_are_never_predicted_are_named(run):
    TABLE.assign(y_rare=[1, 1] + [0] * 148).to_csv("data.csv", index=False)
    printed = run("evaluate", "data.csv", "--labels", "y*", "--C", 0.1, "--folds", 3)
    assert "Never predicted, 1 of 5: 'y_rare'." in printed.out


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--learner logistic,svm", "'svm' is not one of"),
        ("--loss subset,f2", "not 'f2'"),
        ("--learner forest,boosting --C 1", "--C does not apply"),
        ("--predictions tickets.csv", "would overwrite"),
        ("--report report.pdf", "end its name with .html"),
    ],
)
def test_bad_options_are_refused(run, options, message):
    printed = run("evaluate", "tickets.csv", "--tags", "tags", *options.split(), fails=True)
    assert message in printed.err


def test_python_cross_validates_clones_or_measures_a_fitted_model():
    chain = lc.ProbabilisticClassifierChain(lc.LogisticLinks(1.0)).fit(X[:100], Y[:100])
    folds = KFold(3, shuffle=True, random_state=0)
    for cv in (3, folds, list(folds.split(X))):
        report = lc.evaluate(chain, X, Y, cv=cv)
        assert_scores(report.summary.iloc[0], Y, cross_val_predict(chain, X, Y, cv=folds))
    report = lc.evaluate(chain, X[100:], Y[100:], cv="prefit", losses=["subset", "hamming"])
    assert_scores(report.summary.iloc[0], Y[100:], chain.predict(X[100:]))
    assert_scores(report.summary.iloc[1], Y[100:], chain.predict_proba(X[100:]) > 0.5)
    assert chain.loss == "subset"
    assert report.per_label.loc[("logistic", "hamming", "y1"), "support"] == Y[100:, 1].sum()
    assert set(report.differences["loss"]) == {"hamming"}


def test_true_labels_are_completed_by_the_hierarchy():
    chain = lc.ProbabilisticClassifierChain(lc.LogisticLinks(1.0), hierarchy={"y1": "y0"})
    support = lc.evaluate(chain, X, Y, cv=2).per_label["support"]
    assert support["y0"] == (Y[:, 0] | Y[:, 1]).sum() > Y[:, 0].sum()


def test_copies_are_sought_once_for_the_folds_the_warning_and_the_page(run, monkeypatch):
    sought, find = [], memory.copies_of
    monkeypatch.setattr(memory, "copies_of", lambda X, roles: sought.append(X) or find(X, roles))
    pd.concat([TABLE, TABLE]).to_csv("data.csv", index=False)
    options = "--labels y* --C 1 --folds 2 --method exact --group-copies --report page.html"
    run("evaluate", "data.csv", *options.split())
    assert len(sought) == 1 and "which leaves 150 rows" in Path("page.html").read_text("utf-8")


def test_the_learner_of_scores_names_a_column_that_holds_none(run):
    printed = run("evaluate", "tickets.csv", "--tags", "tags", "--learner", "scores", fails=True)
    assert "does not hold numbers. The scores learner" in printed.err
