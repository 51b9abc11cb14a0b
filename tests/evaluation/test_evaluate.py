import json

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

from labelchain._evaluation.metrics import summed_scores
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
    }
    found = results(printed)
    assert list(found) == ["independent", "greedy", "beam:3", "exact"]
    assert list(found["exact"]) == [
        "method",
        "subset_loss",
        "hamming_loss",
        "f1",
        "nodes",
        "seconds_per_row",
        "optimal_share",
    ]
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


def test_two_empty_sets_have_an_f1_of_one():
    assert summed_scores(np.zeros((1, 3)), np.zeros((1, 3)))["f1"] == 1


def test_unknown_labels_are_left_out_of_scoring():
    truth = np.array([[1, np.nan, 0], [np.nan] * 3, [1, 1, np.nan]])
    sums = summed_scores(truth, np.array([[1, 1, 0], [1, 1, 1], [1, 0, 1]]))
    assert sums == pytest.approx(
        {"scored_rows": 2, "known_labels": 4, "wrong_rows": 1, "wrong_labels": 1, "f1": 1 + 2 / 3}
    )


def test_groups_stay_whole_and_strata_are_even():
    groups = np.array(list("abcdefghij") * 15, object)
    for train, test in make_splits(Y, 5, 0, groups=groups):
        assert not set(groups[train]) & set(groups[test])
    counts = [Y[test].sum(axis=0) for _, test in make_splits(Y, 5, 0, stratify=True)]
    assert np.ptp(counts, axis=0).max() <= 1


@pytest.mark.parametrize(
    "options",
    [
        "--loss f1 --chains 2 --seen-only",
        "--learner rbf --stratify --min-labels 1",
        "--group earlier_tickets --order random --implies refund,billing",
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
    assert printed.err.count("Warning") == 1 and "rows used up the search budget" in printed.err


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
