"""Promises on data with copies, groups, leaks and rare tags."""

import json
import warnings
from copy import copy
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracle import plain_reading
from scipy import stats
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.neighbors import KNeighborsClassifier
from sklearn.preprocessing import StandardScaler

import labelchain as lc
from labelchain._calibration.thresholds import acceptance_threshold
from labelchain._evaluation.audit import Audit
from labelchain._features.text import CharacterGrams, Tfidf
from labelchain._features.views import fit_main_view
from labelchain._labels.training_data import TrainingData
from labelchain._model.fitting import fit_plan
from labelchain._model.predictor import fitted_of, plan_of, settings_of, with_fit

Chain = lc.ProbabilisticClassifierChain
QUICK = lc.AutoLinks(["logistic", "forest"])


def signal(n, seed, noise=0.3):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, 4))
    return X, (X[:, :2] + noise * rng.normal(size=(n, 2)) > 0).astype(int)


def cross_fitted(model, X, Y, groups=None):
    fitted = fit_plan(plan_of(model), settings_of(model), X, Y, None, groups, calibrate=True)
    return with_fit(model, fitted)


def n_counted(model):
    return fitted_of(model).findings.calibration.n_rows


def assert_honest(model, X, Y):
    with warnings.catch_warnings(action="ignore"):
        assert not model.accept(X, 0.7).any()
    assert model.confidence(X).mean() < model.score(X, Y) + 0.2


@pytest.mark.parametrize("learner", [QUICK, KNeighborsClassifier(1)])
@pytest.mark.parametrize(("n_items", "n_copies"), [(80, 3), (30, 12)])
def test_copies_do_not_flatter_a_model_that_learns_by_heart(learner, n_items, n_copies):
    X, Y = (part.repeat(n_copies, axis=0) for part in signal(n_items, 0, noise=9))
    model = cross_fitted(Chain(learner), X, Y)
    assert n_counted(model) == n_items
    assert_honest(model, *signal(500, 1, noise=9))


def test_near_copies_do_not_flatter_auto():
    rng = np.random.default_rng(0)
    texts = [" ".join(f"w{w}" for w in rng.integers(300, size=12)) for _ in range(400)]
    Y = rng.integers(2, size=(400, 2))
    copies = [f"{mark} {text}" for text in texts[:100] for mark in ("", "Fwd:", "see below")]
    model = Chain(lc.AutoLinks(["logistic"])).fit(copies, Y[:100].repeat(3, axis=0))
    assert_honest(model, texts[100:], Y[100:])


def test_many_exact_copies_share_a_fold_when_c_is_tuned():
    X, Y = (part.repeat(4, axis=0) for part in signal(30, 0, noise=9))
    X = np.hstack([X, np.random.default_rng(0).normal(size=(30, 40)).repeat(4, axis=0)])
    assert (
        Chain().fit(X, Y).C_.max() < 1 < Chain().fit(X + 1e-6 * np.arange(120)[:, None], Y).C_.min()
    )


@pytest.mark.parametrize("n_cases", [1, 2, 4, 12])
def test_very_few_distinct_rows_train_and_are_learned_by_heart(n_cases):
    cases = np.random.default_rng(0).normal(size=(n_cases, 3))
    labels = np.column_stack([np.arange(n_cases) % 2, np.arange(n_cases) % 3 == 0])
    model = Chain(QUICK).fit(cases.repeat(20, axis=0), labels.repeat(20, axis=0))
    assert_array_equal(model.predict(cases), labels)
    with pytest.warns(UserWarning, match="No row is accepted"):
        assert not model.accept(cases, 0.9).any()


def test_a_table_of_few_possible_rows_keeps_its_evidence():
    X = np.random.default_rng(0).integers(2, size=(400, 3))
    model = Chain(QUICK).fit(X, np.column_stack([X[:, 0] ^ X[:, 1], X[:, 2]]))
    assert n_counted(model) == 400 and model.accept(X, 0.95).all()


def test_copies_and_groups_count_once_in_calibrate():
    model, (X, Y) = Chain().fit(*signal(200, 0, 0)), signal(200, 1, 0)
    calibrated = copy(model).calibrate(X, Y)
    assert n_counted(calibrated) == 200 and calibrated.accept(X, 0.9).any()
    for arguments in [
        (X[:10].repeat(20, axis=0), Y[:10].repeat(20, axis=0)),
        (X, Y, [*"abcdefghij"] * 20),
    ]:
        with pytest.warns(UserWarning, match="10 independent calibration rows cannot"):
            assert not copy(model).calibrate(*arguments).accept(X, 0.9).any()
    with pytest.raises(ValueError, match="groups must have shape"):
        model.calibrate(X, Y, groups=[1, 2])


def test_groups_count_once_in_cross_fitting():
    assert n_counted(cross_fitted(Chain(), *signal(200, 0), np.arange(200) // 5)) == 40


def test_too_few_rows_for_a_coverage_are_said_to_be():
    model, (X, Y) = Chain().fit(*signal(200, 0)), signal(300, 1)
    for n_rows, message in [(8, "8 independent calibration rows are too few"), (50, "8 points")]:
        with pytest.warns(UserWarning, match=message):
            model.calibrate(X[:n_rows], Y[:n_rows]).cover(X[:3], 0.9)
    with warnings.catch_warnings(action="error"):
        model.calibrate(X, Y).cover(X[:3], 0.9)


def test_the_test_counts_every_row_that_the_threshold_takes():
    """The first half is right, and the second lies within rounding of it."""
    scores, right = -1e-13 * np.arange(2000), np.arange(2000) < 1000
    assert acceptance_threshold(plain_reading(scores, right), 0.9) == np.inf


class Remembering(TransformerMixin, BaseEstimator):
    """Gives a row that it was fitted on its labels, and any other row noise."""

    def fit(self, X, y):
        self.labels_ = dict(zip(X[:, 0], y, strict=True))
        return self

    def transform(self, X):
        return (
            np.array([self.labels_.get(row[0], row[2:] > 0) for row in X], float) + 0.01 * X[:, :2]
        )


@pytest.mark.parametrize("learner", [QUICK, None])
def test_a_transformer_never_sees_the_labels_of_a_held_out_row(learner):
    model = cross_fitted(Chain(learner, transformer=Remembering()), *signal(300, 0, noise=99))
    assert_honest(model, *signal(500, 1, noise=99))


def test_a_transformer_that_ignores_the_labels_costs_no_evidence():
    assert n_counted(Chain(QUICK, transformer=StandardScaler()).fit(*signal(100, 0))) == 100


@pytest.mark.parametrize("learner", [lc.AutoLinks(["logistic"]), lc.LogisticLinks(1.0)])
def test_a_tag_that_only_one_fold_has_counts_as_missed(learner):
    X, Y = signal(120, 0, noise=0)
    model = cross_fitted(Chain(learner), X, np.hstack([Y, np.eye(120, 30)]))
    calibration = fitted_of(model).findings.calibration
    assert np.isinf(calibration.truths[0].scores).sum() == 30
    assert calibration.records["subset"].held_out.right.sum() <= 90
    with pytest.warns(UserWarning, match="25.0% of the calibration rows have a label or class"):
        model.cover(X[:1], 0.8, max_sets=2**6)


def test_labels_with_one_row_each_give_no_confidence():
    X = np.random.default_rng(0).normal(size=(230, 50))
    model = Chain(lc.AutoLinks(["logistic", "rbf"])).fit(X[:30], np.eye(30))
    assert model.confidence(X[30:]).max() < 0.15
    assert model.predict_proba(X[30:]).sum(axis=1).mean() > 0.3


def test_blank_given_labels_keep_the_search_rule_in_their_rows():
    rng = np.random.default_rng(0)
    X, Y = rng.normal(size=(300, 2)), (rng.random((300, 30)) < 0.03).astype(int)
    fitted, given = fitted_of(Chain().fit(X, Y)), np.full((300, 30), np.nan)
    rule = replace(fitted.findings, search_rule=lc.Constraints(min_labels=1))
    model = with_fit(Chain(), replace(fitted, findings=rule))
    plain = model.predict(X)
    assert plain.any(axis=1).all()
    assert_array_equal(model.predict(X, given=given), plain)
    given[::7, 0] = 0
    assert not model.predict(X, given=given)[::7].any()
    blank = np.isnan(given[:, 0])
    for ask in (model.predict, lambda X, **given: model.top_k(X, 2, **given).labels):
        assert_array_equal(ask(X, given=given)[blank], ask(X)[blank])
        assert_array_equal(ask(X, given=given)[~blank], ask(X[~blank], given=given[~blank]))


@pytest.mark.parametrize("wild", [1e80, -999999.0])
def test_a_wild_row_does_not_flatten_auto(wild):
    X, Y = signal(400, 0, noise=0)
    X[0] = wild
    assert Chain(QUICK).fit(X[:60], Y[:60]).score(X[60:], Y[60:]) > 0.8


def test_auto_finds_numbered_columns_by_name():
    X, Y = signal(100, 0)
    table = pd.DataFrame({0: ["a", "b"] * 50, 1: X[:, 0], 2: X[:, 1]})
    model = Chain(lc.AutoLinks(["logistic"])).fit(table, Y)
    assert_allclose(model.predict_proba(table[[2, 0, 1]]), model.predict_proba(table))


def write(name, X, Y):
    pd.DataFrame(np.hstack([X, Y]), columns=[*"abcd", "p", "q"]).to_csv(name, index=False)


def test_the_commands_speak_of_copies(run):
    write("copies.csv", *(part.repeat(3, axis=0) for part in signal(60, 0, noise=9)))
    words = "copies.csv", "--labels", "p,q", "--learner", "forest"
    assert "Found 120 copies" in run("train", *words, "-o", "m.lc").out
    assert "All 180 rows equal" in run("score", "m.lc", "copies.csv", fails=True).err
    write("fresh.csv", *signal(60, 1))
    assert "training rows" not in run("score", "m.lc", "fresh.csv").out
    assert "have a copy" not in run("evaluate", *words, "--test", "fresh.csv").err
    losses = []
    for more in [("--no-group-copies",), (), ("--group-copies", "--stratify")]:
        printed = run("evaluate", *words, "--folds", 3, "--method", "exact", "--json", *more)
        assert ("have a copy" in printed.err) == ("--no-group-copies" in more)
        losses.append(json.loads(printed.out)["results"][0]["subset_loss"])
    assert losses[0] < 0.4 and min(losses[1:]) > 0.55


def test_evaluate_groups_copies_unless_told_not_to():
    X, Y = (part.repeat(2, axis=0) for part in signal(30, 0))
    with pytest.warns(UserWarning, match='groups="copies"'):
        folds = lc.evaluate(Chain(), X, Y, cv=3, groups=None).predictions["fold"]
    assert_array_equal(folds, lc.evaluate(Chain(), *signal(60, 0), cv=3).predictions["fold"])
    folds = lc.evaluate(Chain(), X, Y, cv=3).predictions["fold"]
    assert_array_equal(folds[::2], folds[1::2])


def test_score_checks_the_promises_on_fresh_labels(run):
    write("train.csv", *signal(600, 0))
    run("train", "train.csv", "--labels", "p,q", "--calibrate", "-o", "m.lc")
    model = lc.load("m.lc")
    for noise, is_broken in [(0.3, False), (1.0, True)]:
        X, Y = signal(800, 1, noise)
        write("fresh.csv", X, Y)
        words = "score", "m.lc", "fresh.csv", "--accept", 0.9, "--cover", 0.9
        assert (
            run(*words, "--report", "r.html", is_broken=is_broken).out.count("BROKEN")
            == 2 * is_broken
        )
        (result,), X = (
            json.loads(run(*words, "--json", is_broken=is_broken).out)["results"],
            pd.DataFrame(X, columns=[*"abcd"]),
        )
        taken = model.accept(X, 0.9)
        covered = [(s == y).all(axis=1).any() for s, y in zip(model.cover(X, 0.9), Y, strict=True)]
        assert result["accepted_share"] == taken.mean() and result["covered"] == np.mean(covered)
        assert result["accepted_right"] == model.score(X[taken], Y[taken])
        interval = stats.binomtest(sum(covered), 800).proportion_ci()
        assert_allclose(result["covered_interval"], interval)
        assert result["accept_broken"] == result["cover_broken"] == is_broken
    assert "takes no row" in run("score", "m.lc", "fresh.csv", "--accept", 0.9999).out


def test_a_kept_promise_is_seldom_called_broken():
    rng, alarms = np.random.default_rng(0), np.zeros(2)
    for _ in range(300):
        # A coverage that was calibrated on 99 rows is drawn from this law. Rows come in fives.
        for at, (chance, n_calibrated) in enumerate([(0.9, None), (rng.beta(90, 10), 99)]):
            kept = (rng.random(200) < chance).repeat(5)
            alarms[at] += (
                Audit.of(0.9, kept, np.ones(1000), np.arange(1000) // 5, n_calibrated).verdict
                == "broken"
            )
    assert (alarms > 3).all() and (alarms < 24).all()


def test_an_empty_answer_is_not_accepted_where_every_training_row_has_a_label():
    rng = np.random.default_rng(0)
    Y = np.eye(12, dtype=int)[rng.integers(12, size=900)]
    X = Y * (rng.random((900, 1)) < 0.9) + 0.01 * rng.normal(size=Y.shape)
    model = Chain(lc.LogisticLinks(10.0)).fit(X[:300], Y[:300]).calibrate(X[300:600], Y[300:600])
    is_empty, taken = ~model.predict(X[600:]).any(axis=1), model.accept(X[600:], 0.5)
    assert is_empty.sum() > 5 and not taken[is_empty].any() and taken[~is_empty].mean() > 0.95
    # All 20 such calibration rows were wrong, and the rule of succession then gives 1 in 22.
    assert_allclose(model.confidence(X[600:])[is_empty], 1 / 22, atol=0.005)


def test_a_fold_leaves_out_rare_words_by_the_rule_of_the_whole_model(monkeypatch):
    """From 200 rows, a word needs two rows. A fold has 160."""
    rng, vocabularies = np.random.default_rng(0), []
    texts = [
        f"only{row} " + " ".join(f"w{w}" for w in rng.integers(50, size=9)) for row in range(200)
    ]
    fit = Tfidf.fit
    monkeypatch.setattr(
        Tfidf, "fit", lambda *given: vocabularies.append(fit(*given)) or vocabularies[-1]
    )
    model = Chain(lc.LogisticLinks(1.0), transformer=lc.TableFeatures())
    cross_fitted(model, pd.DataFrame({"text": texts}), rng.integers(2, size=(200, 2)))
    assert [len(words.terms) for words in vocabularies] == [50] * 6


def test_auto_reads_a_held_out_text_as_it_would_a_new_one():
    rng = np.random.default_rng(0)
    texts = [" ".join(f"w{w}q" for w in rng.choice(2000, 8, replace=False)) for _ in range(300)]
    frame = pd.DataFrame({"text": texts})
    for fit, read in [
        (lambda n: fit_main_view(frame[:n]), lambda view: view.transform(frame[-1:])),
        (lambda n: CharacterGrams.fit(texts[:n]), lambda view: view.transform(texts[-1:])),
    ]:
        # The last text is among the 300. Its largest entries are of terms that no other text has.
        held_out, new = np.sort(read(fit(300)).data), np.sort(read(fit(299)).data)
        assert len(new) < len(held_out)
        assert_allclose(new, held_out[: len(new)], rtol=0.15)


def test_equal_rows_are_accepted_only_if_all_of_them_keep_the_promise():
    """The second case is right too seldom, but half of its rows with the first case are not."""
    right, cases, taken = np.array([0.99, 0.64]), np.eye(2), []
    for seed in range(8):
        rng = np.random.default_rng(seed)
        case = (rng.random(3000) < 0.6).astype(int)
        y = rng.random(3000) < right[case]
        model = Chain(lc.LogisticLinks(1.0), random_state=seed)
        taken.append(cross_fitted(model, cases[case], np.c_[y, ~y]).accept(cases, 0.8).tolist())
    assert taken == [[True, False]] * 8


def test_a_held_out_row_has_no_more_rows_of_its_rare_label_than_a_new_row():
    """auto is the mean of models that each lack a fifth of a label's rows."""
    labels = np.arange(500).repeat(2)
    data = TrainingData(np.zeros((1000, 1)), np.eye(500, dtype=np.int8)[labels], [])
    fold = np.empty(1000, int)
    for number, split in enumerate(data.inner_splits()):
        fold[split.test] = number
    assert (fold[::2] == fold[1::2]).mean() == pytest.approx(1 / 5, abs=0.05)
