import json
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from oracle import dependent_labels
from sklearn.base import clone
from sklearn.naive_bayes import GaussianNB

import labelchain as lc
from labelchain import ProbabilisticClassifierChain as Chain
from labelchain._auto.stack import Stack
from labelchain._calibration import thresholds
from labelchain._features.views import TableView, TextView
from labelchain._model.inference.queries import TRANSFORMED_ROWS
from labelchain._solvers.linear import LinearScorer

TESTS = Path(__file__).parent.parent
DATA = lc.read_dataset(TESTS.parent / "examples" / "tickets.csv", tags="tags")
X, Y = DATA.X, pd.DataFrame(DATA.Y, columns=DATA.label_names)
TARGETS = pd.DataFrame({"kind": Y.idxmax(axis=1), "urgent": Y["urgent"]})
ODD = {"message": "Ποῦ εἶναι τὸ δέμα μου;", "plan": "team", "earlier_tickets": 3}
RECORDS = [*X[:30].to_dict("records"), ODD, X.iloc[0].to_dict() | {"earlier_tickets": 10**6}]
LOGISTIC = {"estimator": lc.LogisticLinks(30.0), "transformer": lc.TableFeatures()}
MODELS = {
    "chain": Chain(**LOGISTIC),
    "f1 under a rule": Chain(**LOGISTIC, loss="f1", constraints=lc.Constraints(min_labels=1)),
    "hierarchy": Chain(**LOGISTIC, hierarchy={"refund": "billing"}),
    "ensemble": lc.ChainEnsemble(Chain(**LOGISTIC), 2, random_state=0),
    "targets": lc.MultiTargetChain(**LOGISTIC),
    "auto": Chain(lc.AutoLinks(["logistic", "characters"]), random_state=0),
}


@cache
def calibrated(name):
    model, truth = clone(MODELS[name]), TARGETS if name == "targets" else Y
    if name == "auto":
        return model.fit(X, truth)
    return model.fit(X[:80], truth[:80]).calibrate(X[80:], truth[80:])


@pytest.mark.filterwarnings("ignore:About")
@pytest.mark.parametrize("name", MODELS)
def test_an_answer_is_what_the_separate_calls_give(name):
    model, frame = calibrated(name), pd.DataFrame(RECORDS)
    marginals, accepted = model.predict_proba(frame), model.accept(frame, 0.2)
    if name == "targets":
        marginals = np.hstack([marginals[0], marginals[1][:, 1:]])
    assert accepted.any() and not model.familiar(frame)[-2:].any()
    one_by_one = [model.answer(record, accept=0.2) for record in RECORDS]
    for found in (one_by_one, model.answer(iter(RECORDS), 0.2), model.answer(frame, 0.2)):
        assert repr(json.loads(json.dumps(found, allow_nan=False))) == repr(found)
        found = pd.DataFrame(found)
        assert found["tags"].tolist() == model.predict_tags(frame)
        assert found["accepted"].tolist() == accepted.tolist()
        assert found["familiar"].tolist() == model.familiar(frame).tolist()
        assert np.allclose(found["confidence"], model.confidence(frame))
        assert np.allclose(
            np.log(found["probability"]), model.joint_log_proba(frame, model.predict(frame))
        )
        assert np.allclose(pd.DataFrame(found["marginals"].tolist()), marginals)
    assert model.answer(frame.iloc[0])["accepted"] is None and model.answer([]) == []


@pytest.fixture
def count_calls(monkeypatch):
    def count_calls(owner, name):
        calls, original = [], getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *given: calls.append(given) or original(*given))
        return calls

    return count_calls


def test_a_row_is_scored_once_with_no_table_and_no_new_threshold(count_calls, monkeypatch):
    model = calibrated("auto")
    model.answer(RECORDS[0], 0.2)
    scored, tested = count_calls(Stack, "score"), count_calls(thresholds, "acceptance_threshold")
    monkeypatch.setattr(pd.DataFrame, "__init__", None)
    model.answer(RECORDS[1], 0.2)
    assert (len(scored), len(tested)) == (1, 0)


def test_many_blocks_are_transformed_and_scored_once(count_calls):
    rows, labels = dependent_labels()
    model = Chain(lc.LogisticLinks(1.0), loss="f1", transformer=lc.RbfFeatures(5, gamma=0.1))
    many = np.random.default_rng(0).normal(size=(TRANSFORMED_ROWS + 50, rows.shape[1]))
    expected = model.fit(rows, labels).predict_proba(many)
    scored, transformed = (
        count_calls(LinearScorer, "score"),
        count_calls(lc.RbfFeatures, "transform"),
    )
    assert np.allclose([[*found["marginals"].values()] for found in model.answer(many)], expected)
    assert sum(block.stop - block.start for *_, block in scored) == len(many)
    assert sum(len(part) for _, part in transformed) == len(many)


def test_features_are_made_once_and_only_for_views_that_a_scorer_reads(count_calls):
    model = Chain(lc.AutoLinks(scorers=["characters"]), random_state=0).fit(X, Y)
    words, characters = count_calls(TableView, "transform"), count_calls(TextView, "transform")
    model.confidence(X)
    assert not words and sum(len(block) for _, block in characters) == len(X)


def test_the_command_scores_each_row_once(run, count_calls):
    lc.save(calibrated("auto"), "model.lc")
    scored = count_calls(Stack, "score")
    run("predict", "model.lc", "tickets.csv", "--probability", "--marginals", "--accept", 0.2)
    assert sum(block.stop - block.start for *_, block in scored) == len(X)


def test_threads_get_their_own_answers():
    model = calibrated("auto")
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(model.answer, RECORDS * 3)) == list(map(model.answer, RECORDS)) * 3


def test_what_a_model_does_not_know_is_none():
    old = lc.load(TESTS / "storage" / "version1" / "logistic.lc")
    found = old.answer(RECORDS[0])
    assert found["confidence"] is found["familiar"] is found["accepted"] is None
    with pytest.raises(ValueError, match="not calibrated"):
        old.answer(RECORDS[0], accept=0.9)
    old, frame = lc.load(TESTS / "storage" / "version2" / "hierarchy.lc"), pd.DataFrame(RECORDS)
    assert [row["accepted"] for row in old.answer(RECORDS, 0.7)] == old.accept(frame, 0.7).tolist()


def test_texts_and_any_learner_are_answered():
    texts, (rows, labels) = X["message"], dependent_labels()
    model = Chain(lc.AutoLinks(["logistic"])).fit(texts, Y)
    found = [row["confidence"] for row in model.answer(texts[:3].tolist())]
    assert found == pytest.approx(model.confidence(texts[:3])) and len(model.answer(texts[:3])) == 3
    model = Chain(GaussianNB()).fit(rows, labels)
    found = [row["probability"] for row in model.answer(rows)]
    assert found == pytest.approx(np.exp(model.search(rows).log_proba))


@pytest.mark.parametrize("rows", [RECORDS[0], RECORDS], ids=["dict", "list"])
@pytest.mark.parametrize("name", ["chain", "auto", "numbers", "bayes"])
@pytest.mark.filterwarnings("ignore:With only")
def test_methods_that_take_X_refuse_dicts(name, rows):
    learner = GaussianNB() if name == "bayes" else lc.LogisticLinks(1.0)
    model = calibrated(name) if name in MODELS else Chain(learner).fit(X[["earlier_tickets"]], Y)
    labels = Y[: len(RECORDS)]
    calls = [model.predict, model.predict_proba, model.search, model.sample, model.familiar]
    calls += [model.confidence, lambda X: model.cover(X, 0.5)] if name in MODELS else []
    calls += [lambda X: model.top_k(X, 2), lambda X: lc.explain(model, X)]
    calls += [lc.TableFeatures().fit, lc.RbfFeatures().fit]
    with_labels = [clone(model).fit, model.score, model.joint_log_proba, model.calibrate]
    with_labels += [lambda X, Y: lc.evaluate(model, X, Y, cv=2), lc.LogisticLinks().fit]
    for call in calls + [lambda X, call=call: call(X, labels) for call in with_labels]:
        with pytest.raises(ValueError, match=r"dicts?\. Pass pd.DataFrame"):
            call(rows)
