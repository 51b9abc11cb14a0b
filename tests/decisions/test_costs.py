"""Cost decisions against brute force, and the mean cost of an evaluation."""

import json
import pickle

import numpy as np
import pandas as pd
import pytest
from oracle import BACK_ENDS, RandomChain, dependent_labels
from sklearn.base import clone

import labelchain as lc
from labelchain import ProbabilisticClassifierChain as Chain

X, Y = dependent_labels()
Y = pd.DataFrame(Y, columns=list("abcd"))
COSTS = lc.Costs(miss={"a": 10, "c": 0.5}, false={"b": 3})
MISS, FALSE = np.array([10, 1, 0.5, 1]), np.array([1, 3, 1, 1])


def cost_of(truth, predicted, miss=MISS, false=FALSE):
    return (truth * (1 - predicted)) @ miss + ((1 - truth) * predicted) @ false


@pytest.mark.parametrize("back_end", BACK_ENDS)
@pytest.mark.parametrize("seed", range(30))
def test_decisions_have_the_lowest_expected_cost(back_end, seed):
    chain = RandomChain(seed, n_rows=5)
    rules = chain.constraints() if seed % 3 else lc.Constraints()
    if not (every := chain.allowed(rules)):
        rules, every = lc.Constraints(), chain.allowed(lc.Constraints())
    miss, false = chain.rng.choice([0, 0.3, 1, 4, 50], (2, chain.m))
    given = np.array(every, float)[chain.rng.integers(len(every), size=5)]
    given[chain.rng.random(given.shape) < (0.7 if seed % 2 else 1)] = np.nan
    loss = lc.Costs(dict(enumerate(miss)), dict(enumerate(false)))
    model = chain.model(back_end, loss=loss, constraints=rules)
    answers = model.predict(chain.X, given=given if seed % 2 else None)
    for x, known, answer in zip(chain.X, given, answers, strict=True):
        allowed, table = chain.allowed(rules, known), chain.distribution(x)
        p = np.array([table[y] for y in allowed])
        expected = {y: p @ cost_of(np.array(allowed), np.array(y), miss, false) for y in allowed}
        assert expected[tuple(answer)] == pytest.approx(min(expected.values()), abs=1e-9)


def test_an_ensemble_with_a_hierarchy_cuts_at_the_thresholds_where_it_can():
    template = Chain(lc.LogisticLinks(1.0), loss=COSTS, hierarchy={"a": "b"})
    model = pickle.loads(pickle.dumps(clone(lc.ChainEnsemble(template, 2)).fit(X, Y)))
    assert model.thresholds_.to_dict() == {"a": 1 / 11, "b": 0.75, "c": 1 / 1.5, "d": 0.5}
    cut, answers = model.predict_proba(X) > model.thresholds_.to_numpy(), model.predict(X)
    obeys = cut[:, 0] <= cut[:, 1]
    assert not obeys.all() and (answers[obeys] == cut[obeys]).all()
    assert (answers[:, 0] <= answers[:, 1]).all()


def test_a_calibration_holds_for_its_own_costs_alone():
    model = Chain(lc.LogisticLinks(1.0), loss=COSTS).fit(X[:100], Y[:100])
    sure = model.calibrate(X[100:], Y[100:]).confidence(X)
    by_index = lc.Costs(miss={2: 0.5, 0: 10, 3: 1}, false={1: 3})
    assert (model.set_params(loss=by_index).confidence(X) == sure).all()
    with pytest.raises(ValueError, match="not calibrated for loss=Costs"):
        model.set_params(loss=lc.Costs(miss={"a": 9})).confidence(X)


def test_every_loss_of_an_evaluation_gets_the_mean_cost():
    model = Chain(lc.LogisticLinks(1.0)).fit(X[:100], Y[:100])
    report = lc.evaluate(model, X[100:], Y[100:], cv="prefit", losses=["subset", COSTS])
    answers = [model.set_params(loss=loss).predict(X[100:]) for loss in ("subset", COSTS)]
    expected = [cost_of(Y[100:].to_numpy(), labels).mean() for labels in answers]
    assert report.summary["mean_cost"].tolist() == pytest.approx(expected)
    change = report.differences.set_index("metric").loc["mean_cost"]
    assert change["low"] < change["difference"] < change["high"]
    assert change["difference"] == pytest.approx(expected[1] - expected[0])
    with pytest.raises(ValueError, match="one Costs"):
        lc.evaluate(model, X, Y, losses=[COSTS, lc.Costs()])


def test_the_command_line_saves_replaces_and_scores_costs(run):
    pd.DataFrame(X).add_prefix("x").join(Y).to_csv("rows.csv", index=False)
    costs = ["--cost", "a=10:1", "--cost", "b=1:3", "--cost", "c=0.5:1"]
    run("train", "rows.csv", "--labels", "a,b,c,d", "--calibrate", *costs, "-o", "m.lc")
    run("predict", "m.lc", "rows.csv", "--marginals", "--accept", 0.5, "-o", "out.csv")
    answers = (out := pd.read_csv("out.csv"))[list(Y)].to_numpy()
    assert (answers == (out.filter(like="p(") > FALSE / (FALSE + MISS))).all(axis=None)
    (result,) = json.loads(run("score", "m.lc", "rows.csv", "--keep-seen", "--json").out)["results"]
    assert result["mean_cost"] == pytest.approx(cost_of(Y.to_numpy(), answers).mean())
    run("predict", "m.lc", "rows.csv", "--cost", "a=0:1", "-o", "out.csv")
    assert not pd.read_csv("out.csv")["a"].any()
    folds = "evaluate rows.csv --labels a,b,c,d --folds 2 --C 1 --report r.html"
    assert "mean cost" in run(*folds.split(), *costs).out
    for words, message in {
        "--cost a=10": "LABEL=MISS:FALSE",
        "--cost e=1:1": "not a label",
        "--cost a=-1:1": "a cost from 0",
        "--cost a=1:2 --cost 0=1:3": "twice",
        "--cost a=1:2 --loss f1": "cannot go with",
    }.items():
        assert message in run("predict", "m.lc", "rows.csv", *words.split(), fails=True).err


@pytest.mark.parametrize(
    "miss", [[1], {"a": "1"}, {"a": np.nan}, {1.5: 1}, {"e": 2}, {"a": 2, 0: 3}]
)
def test_bad_costs_are_refused_at_fit(miss):
    with pytest.raises(ValueError, match="miss"):
        Chain(loss=lc.Costs(miss)).fit(X, Y)
