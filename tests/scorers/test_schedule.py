"""Which scorers get the time. A clock that the tests move stands in for the real one."""

import json
import os
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import roc_auc_score

import labelchain as lc
from labelchain._auto import schedule
from labelchain._auto.kinds import SCORERS
from labelchain._auto.stack import SomeLabels
from labelchain._model.predictor import fitted_of
from labelchain._util import progress
from labelchain._util.parallel import run_each, stop_flag


def fitted(X, Y, *scorers, **params):
    learner = lc.AutoLinks(list(scorers) or None, **params)
    return lc.ProbabilisticClassifierChain(learner, random_state=0).fit(X, Y)


def note(model):
    return fitted_of(model).findings.notes["scorers"]


def rows(n_rows, n_labels=3, *, rules=False, seed=0):
    rng = np.random.default_rng(seed)
    X, slopes = rng.normal(size=(n_rows, 5)), np.random.default_rng(9).normal(size=(5, n_labels))
    if rules:
        return X, ((X[:, :3] > 0.3) & (np.abs(X[:, 2:]) < 1)).astype(int)
    logits = X @ slopes - np.linspace(0, 3, n_labels)
    return X, (logits + rng.logistic(size=logits.shape) > 0).astype(int)


@pytest.fixture
def calls(monkeypatch):
    """Note each training, and let it take ten seconds by the clock."""
    made = []
    monkeypatch.setattr(progress, "time", SimpleNamespace(monotonic=lambda: 10.0 * len(made)))

    def noting(name, train):
        def noted(X, task):
            trained = train(X, task)
            made.append((name, len(task.splits), task.n_labels))
            return trained

        return train and noted

    for name, kind in SCORERS.items():
        trainers = {
            "train": noting(name, kind.train),
            "train_finer": noting("finer", kind.train_finer),
        }
        monkeypatch.setitem(SCORERS, name, kind._replace(**trainers))
    return made


def test_a_slow_scorer_gets_the_other_folds_only_where_it_helps(calls, monkeypatch):
    monkeypatch.setattr(schedule, "_SLOW", 0)
    fitted(*rows(4000))
    assert [call[:2] for call in calls[2:]] == [("forest", 1), ("boosting", 1)]
    calls.clear()
    model = fitted(*rows(1500, rules=True))
    assert {("forest", 5, 3), ("boosting", 5, 3), ("finer", 5, 3)} <= set(calls)
    assert model.score(*rows(1000, rules=True, seed=1)) > 0.985
    calls.clear()
    fitted(*rows(300), "logistic", "boosting")
    assert calls == [("logistic", 5, 3), ("boosting", 5, 3)]


def test_boosting_leaves_rare_labels_to_other_scorers_only_if_there_are_any(calls):
    X, Y = rows(200)
    Y[:, 2] = X[:, 0].argsort().argsort() >= 192
    fitted(X, Y, "logistic", "boosting")
    assert calls[1] == ("boosting", 5, 2)
    new = rows(1000, seed=1)[0]
    proba = fitted(X, Y, "boosting").predict_proba(new)[:, 2]
    assert roc_auc_score(new[:, 0] >= np.sort(X[:, 0])[192], proba) > 0.95


def test_past_its_budget_a_scorer_takes_the_commonest_labels(calls, monkeypatch, tmp_path):
    monkeypatch.setattr(schedule, "_BUDGET", 0)
    X, Y = rows(400, 60)
    Y[:, 40:] = X[:, :1] * X[:, 1:2] > 0
    model = fitted(X, Y, "logistic", "boosting")
    assert calls[:2] == [("logistic", 5, 60), ("boosting", 5, 32)]
    some = fitted_of(model).mixture.members[0].links.scorer.scorers[1]
    assert set(some.labels) == set(
        np.argsort(-np.minimum(Y.sum(0), 400 - Y.sum(0)), kind="stable")[:32]
    )
    new = rows(300, seed=1)[0]
    assert roc_auc_score(new[:, 0] * new[:, 1] > 0, model.predict_proba(new)[:, 45]) > 0.9
    lc.save(model, tmp_path / "model.lc")
    assert_array_equal(lc.load(tmp_path / "model.lc").predict_proba(new), model.predict_proba(new))
    with pytest.raises(ValueError, match="damaged"):
        SomeLabels(some.scorer, some.labels + 30, 60)


def test_equally_common_labels_all_get_a_scorer_that_is_past_its_budget(calls, monkeypatch):
    monkeypatch.setattr(schedule, "_BUDGET", 0)
    X = rows(600)[0]
    fitted(X, np.eye(40, dtype=int)[X[:, 0].argsort().argsort() // 15], "logistic", "boosting")
    assert calls[:2] == [("logistic", 5, 40), ("boosting", 5, 40)]


def test_blocks_of_rows_give_the_model_of_the_whole(calls, monkeypatch):
    monkeypatch.setattr(schedule, "_BUDGET", 0)
    monkeypatch.setattr("labelchain._auto.blend._MOST_CELLS", 5000)
    (X, Y), (new, truth) = rows(301, 40), rows(50, 40, seed=1)
    Y[:, 20:], Y[100:, 19] = X[:, :1] * X[:, 1:2] > 0, 0
    whole = fitted(X, Y, "logistic", "forest", "boosting")
    assert ("boosting", 5, 32) in calls
    monkeypatch.setattr("labelchain._util.arrays._BLOCK_CELLS", 40 * 25)
    cut = fitted(X, Y, "logistic", "forest", "boosting")
    assert "boosting" in note(cut).split(";")[0]
    assert_allclose(cut.joint_log_proba(new, truth), whole.joint_log_proba(new, truth), rtol=1e-4)


def test_large_data_holds_out_one_fold_and_keeps_its_promises(calls, monkeypatch):
    (X, Y), (new, truth) = rows(2000, 20), rows(2000, 20, seed=1)
    whole = fitted(X, Y).joint_log_proba(new, truth).mean()
    calls.clear()
    monkeypatch.setattr(schedule, "_MANY_ROWS", 0)
    model = fitted(X, Y)
    assert {call[1] for call in calls} == {1}
    assert fitted_of(model).findings.calibration.n_rows == 400
    assert_allclose(model.joint_log_proba(new, truth).mean(), whole, rtol=0.01)
    noise = np.random.default_rng(0).integers(2, size=(2000, 2))
    assert not fitted(X, noise).accept(new, 0.5).any()


@pytest.mark.parametrize(
    ("limit", "trained"), [(0.001, ["logistic"]), (18, ["logistic", "forest"])]
)
def test_a_time_limit_skips_what_would_not_fit_and_says_so(calls, limit, trained):
    X, Y = rows(200)
    with pytest.warns(UserWarning, match="time limit.*boosting, rbf"):
        model = fitted(X, Y, time_limit=limit)
    assert [call[0] for call in calls] == trained
    assert "boosting, rbf for lack of time" in note(model)
    assert model.confidence(X).shape == (200,)


def test_an_ample_limit_changes_nothing():
    X, Y = rows(200, rules=True)
    assert_array_equal(fitted(X, Y, time_limit=1e6).predict_proba(X), fitted(X, Y).predict_proba(X))


def test_a_limit_adds_the_linear_scorer_to_a_list(calls):
    with pytest.warns(UserWarning, match="skipped these scorers: forest"):
        assert note(fitted(*rows(200), "forest", time_limit=1)).startswith("logistic 100%")


def test_the_deadline_stops_work_that_is_under_way(calls):
    def work(item):
        calls.append(item)
        while not stop_flag()[0]:
            pass

    with progress.until(progress.now() + 5), pytest.raises(progress.OutOfTime):
        run_each(work, range(3), 1)
    assert calls == [0]


def test_the_clock_stands_still_while_kernels_compile(calls, monkeypatch):
    monkeypatch.setattr(progress, "compiler", compiler := type(progress.compiler)())
    for step in (compiler.start, compiler.start, compiler.end, compiler.end):
        step()
        assert progress.now() == 0
        calls.append("ten seconds")
    assert progress.now() == 10


@pytest.mark.parametrize("limit", [0, -1, float("nan"), "10", True])
def test_a_limit_is_a_positive_number(limit):
    with pytest.raises(ValueError, match="time limit must be"):
        fitted(*rows(50), time_limit=limit)


def test_the_command_line_takes_scorers_and_a_limit(run):
    train = "train", "tickets.csv", "--tags", "tags", "-o", "model.lc"
    auto = *train, "--learner", "auto"
    assert "Scorers: characters 100%." in run(*auto, "--scorers", " Characters").out
    assert "for lack of time" in run(*auto, "--time-limit", "0.001").out
    assert "A scorer is one of" in run(*auto, "--scorers", "logistic,magic", fails=True).err
    for option in ("--scorers", "--time-limit"):
        assert (
            f"{option} needs --learner auto" in run(*train, "--C", 1, option, "5", fails=True).err
        )
    options = "--learner", "logistic,auto", "--scorers", "relevance", "--folds", "2"
    printed = run("evaluate", "tickets.csv", "--tags", "tags", *options, "--json").out
    assert len(json.loads(printed)["results"]) == 2


def test_a_first_run_says_that_it_compiles(run, tmp_path):
    run("train", "tickets.csv", "--tags", "tags", "--learner", "logistic", "-o", "model.lc")
    command = [sys.executable, "-m", "labelchain", "predict", "model.lc", "new_tickets.csv"]
    env = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "kernels")}
    first, second = (subprocess.run(command, env=env, capture_output=True) for _ in range(2))
    assert first.stderr.count(b"Compiling") == 1 and b"Compiling" not in second.stderr
    assert first.stdout == second.stdout
