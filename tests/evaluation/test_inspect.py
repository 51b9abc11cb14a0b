"""`inspect` on invented data with known causes, and chains among scikit-learn's tools."""

import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.special import expit
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.decomposition import PCA
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.impute import SimpleImputer
from sklearn.inspection import partial_dependence, permutation_importance
from sklearn.metrics import average_precision_score, roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import KBinsDiscretizer, OneHotEncoder, StandardScaler

import labelchain as lc
from labelchain._evaluation.metrics import label_rankings
from labelchain._util.errors import InputError

PLANTED = 1.2


def outcomes(n, seed):
    """`a` raises the odds of `b`. `c` and `d` only share a cause."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, 6))
    a = rng.random(n) < expit(1.5 * X[:, 0] - 0.5)
    b = rng.random(n) < expit(1.6 * X[:, 1] + 0.5 * X[:, 0] + PLANTED * a - 1)
    c = rng.random(n) < expit(2 * X[:, 2] - 1)
    d = rng.random(n) < expit(2 * X[:, 2] + 0.7 * X[:, 3])
    return X, pd.DataFrame({"a": a, "b": b, "c": c, "d": d}) * 1


def notes(n, seed):
    rng = np.random.default_rng(seed)
    leak, dry, loud = rng.random((3, n)) < 0.3
    marks = np.where(leak, "drip ", "") + np.where(dry, "Dusty ", "") + np.where(loud, "hum ", "")
    texts = [mark + " ".join(f"w{k}" for k in rng.integers(80, size=8)) for mark in marks]
    X = pd.DataFrame(
        {"note": texts, "site": rng.choice(["north", "south"], n), "age": rng.random(n)}
    )
    odds = {"wet": 4 * leak - 3 * dry - 1, "noisy": 4 * loud + 2 * (X["site"] == "north") - 3}
    return X, pd.DataFrame({name: rng.random(n) < expit(own) for name, own in odds.items()}) * 1


def chain(*estimator, **params):
    return lc.ProbabilisticClassifierChain(*estimator or [lc.LogisticLinks(10)], **params)


def leading(found, count):
    return {label: own["column"][:count].tolist() for label, own in found.columns.groupby("label")}


def test_intervals_cover_a_planted_ratio_and_no_ratio():
    covered = []
    for seed in range(100):
        model = chain().fit(*outcomes(1000, 2 * seed))
        found = lc.inspect(model, *outcomes(500, 2 * seed + 1), max_rows=500).associations
        found = found.set_index(["label", "other"])
        pairs = {("a", "b"): PLANTED, ("c", "d"): 0}
        covered.append([found["low"][p] <= true <= found["high"][p] for p, true in pairs.items()])
        assert found["high"]["a", "b"] - found["low"]["a", "b"] < 1.5
    assert (np.mean(covered, axis=0) >= 0.9).all()


@pytest.mark.parametrize("form", [np.asarray, pd.DataFrame, sparse.csr_matrix])
def test_importances_are_those_of_scikit_learn(form):
    (X, Y), (new, truth) = outcomes(800, 0), outcomes(600, 1)
    X, new = X * (np.abs(X) > 0.5), new * (np.abs(new) > 0.5)
    model = chain().fit(form(X), Y)
    ours = lc.inspect(model, form(new), truth).columns.set_index(["label", "column"])["importance"]
    for label in Y:
        one = lc.OneLabel(model, label)
        theirs = permutation_importance(
            one, new, truth[label], scoring="neg_log_loss", n_repeats=10, random_state=0
        )
        noise = 4 * theirs.importances_std * np.sqrt(2 / 10) + 1e-3
        assert (np.abs(ours[label].sort_index() - theirs.importances_mean) <= noise).all()


@pytest.mark.parametrize("kind", ["auto", "transformer", "pipeline"])
def test_true_columns_and_words_come_first(kind):
    steps = make_column_transformer((TfidfVectorizer(), "note"), (OneHotEncoder(), ["site"]))
    model = {
        "auto": chain(lc.AutoLinks(), random_state=0),
        "transformer": chain(transformer=lc.TableFeatures()),
        "pipeline": make_pipeline(steps, chain()),
    }[kind].fit(*notes(900, 0))
    X, Y = notes(500, 1)
    found = lc.inspect(model, X, Y)
    assert (leading(found, 1)["wet"], leading(found, 2)["noisy"]) == (["note"], ["note", "site"])
    words = {label: own["word"].tolist() for label, own in found.words.groupby("label")}
    assert (words["wet"][0], words["wet"][-1], words["noisy"][0]) == ("drip", "dusty", "hum")

    row = int(np.argmax(X["note"].str.match("Dusty w")))
    explained = lc.explain(model, X, row, labels=["wet"])
    assert "wet" not in explained.predicted[0]
    assert (list(explained.reasons), explained.reasons["wet"][-1].value) == (["wet"], "dusty")


def test_plain_texts_and_unknown_labels():
    (X, Y), (new, truth) = notes(600, 0), notes(300, 1)
    model = chain(transformer=TfidfVectorizer()).fit(list(X["note"]), Y)
    found = lc.inspect(model, list(new["note"]), truth.mask(np.eye(300, 2, dtype=bool)))
    assert found.words.groupby("label")["word"].first().to_dict() == {"noisy": "hum", "wet": "drip"}


def test_classes_are_labels_and_pairs_bound_by_definition_are_left_out():
    def named(Y):
        return pd.DataFrame({"team": np.select([Y.a == 1, Y.c == 1], ["x", "y"], "z"), "b": Y.b})

    (X, Y), (new, truth) = outcomes(900, 0), outcomes(900, 1)
    found = lc.inspect(lc.MultiTargetChain().fit(X, named(Y)), new, named(truth)).associations
    assert (found["other"] == "b").all()
    assert (len(found), found["label"][0], found["low"][0] > 0) == (3, "team=x", True)
    Y, truth = (own.assign(b=own.a * own.b) for own in (Y, truth))
    found = lc.inspect(chain(hierarchy={"b": "a"}).fit(X, Y), new, truth).associations
    assert ("a", "b") not in zip(found["label"], found["other"], strict=True)


def test_labels_that_never_meet_have_a_finite_ratio():
    (X, Y), (new, truth) = outcomes(500, 0), outcomes(500, 1)
    Y, truth = (own.assign(c=own.c * (1 - own.a)) for own in (Y, truth))
    first = lc.inspect(chain().fit(X, Y), new, truth).associations.iloc[0]
    assert (first["label"], first["other"]) == ("a", "c")
    assert -10 < first["low"] < first["log_odds_ratio"] < first["high"] < -1


def test_it_says_which_rows_it_used():
    (X, Y), (new, truth) = outcomes(300, 0), outcomes(300, 1)
    model = chain().fit(X, Y)
    assert lc.inspect(model, new, truth, max_rows=50).notes == [
        "A random sample of 50 of the 300 labelled rows."
    ]
    assert "trained on these rows" in lc.inspect(model, X, Y).notes[1]
    both = lc.inspect(model, np.vstack([X, new]), pd.concat([Y, truth]))
    assert both.notes[0].startswith("A random sample of 300 of the 600")


def test_the_command_and_its_page_keep_names_as_text(run):
    name = "<script>$x$</script>"
    for seed, file in enumerate(["train.csv", "new.csv"]):
        X, Y = notes(400, seed)
        X.join(Y).rename(columns={"wet": name, "site": "<b>"}).to_csv(file, index=False)
    run("train", "train.csv", "--labels", f"{name},noisy", "--C", "10", "-o", "m.lc")
    assert re.search(r"noisy +note 0\.\d+, <b> 0", run("inspect", "m.lc", "new.csv").out)
    found = json.loads(run("inspect", "m.lc", "new.csv", "--json", "--report", "r.html").out)
    assert (found["columns"][0]["label"], found["words"][0]["word"]) == (name, "drip")
    page = Path("r.html").read_text()
    assert (page.count("<script>"), page.count("<b>"), "&lt;b&gt;" in page) == (1, 0, True)
    assert "noisy (" in run("explain", "m.lc", "new.csv", "--label", "noisy").out
    assert "not a label" in run("explain", "m.lc", "new.csv", "--label", "no", fails=True).err


def test_roc_auc_and_average_precision_are_those_of_scikit_learn():
    rng = np.random.default_rng(0)
    truth, weights = (rng.random((200, 4)) < 0.3).astype(float), rng.integers(1, 4, 200) * 1.0
    scores = (rng.random(truth.shape) + 0.4 * truth).round(1)
    truth[:, 3], truth[rng.random(truth.shape) < 0.1] = 0, np.nan
    found, terms = label_rankings(truth, scores, weights)
    for key, measure in {
        "roc_auc": roc_auc_score,
        "average_precision": average_precision_score,
    }.items():
        rows = ~np.isnan(truth.T[:3])
        pairs = zip(truth.T, scores.T, rows, strict=False)
        expected = [measure(y[at], p[at], sample_weight=weights[at]) for y, p, at in pairs]
        assert_allclose(found[key], [*expected, np.nan])
    assert np.average(terms["roc_auc"], weights=weights) == pytest.approx(
        np.nanmean(found["roc_auc"])
    )


def test_a_result_has_the_mean_roc_auc_and_compares_it():
    (X, Y), (new, truth) = outcomes(500, 0), outcomes(500, 1)
    models = {"good": chain().fit(X, Y), "blind": chain().fit(X[::-1], Y)}
    report = lc.evaluate(models, new, truth, cv="prefit")
    expected = roc_auc_score(truth, models["good"].predict_proba(new))
    assert report.summary["roc_auc"][0] == pytest.approx(expected)
    change = report.differences.set_index("metric").loc["roc_auc"]
    assert change["difference"] - 0.1 < change["low"] < change["difference"] < change["high"] < 0


def test_evaluate_leads_with_its_verdict_and_help_with_the_common_options(run):
    lines = run("evaluate", "tickets.csv", "--tags", "tags", "--C", "10", "--folds", "2").out
    assert "of rows are wholly right" in lines.splitlines()[0]
    assert lines.split()[-8] == "exact"
    sections = run("train", "--help").out.split("\n\n")
    common = next(own for own in sections if own.startswith("Common options:"))
    assert re.findall(r"^  (-[-\w]+)", common, re.MULTILINE) == [
        "-o",
        "--labels",
        "--tags",
        "--targets",
    ]


def test_partial_dependence_says_what_to_use():
    X, Y = outcomes(300, 0)
    for model in (chain().fit(X, Y), make_pipeline(StandardScaler(), chain()).fit(X, Y)):
        with pytest.raises(InputError, match="OneLabel"):
            partial_dependence(model, X, [0])
        found = partial_dependence(lc.OneLabel(model, "a"), X, [0], grid_resolution=3)
        rows = (np.column_stack([np.full(300, value), X[:, 1:]]) for value in found.grid_values[0])
        assert_allclose(found.average[0], [model.predict_proba(own)[:, 0].mean() for own in rows])


def test_a_pipeline_promises_and_loads_without_trust(tmp_path):
    (X, Y), (new, truth) = notes(600, 0), notes(400, 1)
    numbers = make_pipeline(SimpleImputer(), KBinsDiscretizer(3, strategy="uniform"))
    steps = make_column_transformer(
        (TfidfVectorizer(), "note"),
        (OneHotEncoder(), ["site"]),
        (numbers, make_column_selector(dtype_include=np.number)),
    )
    plain = make_pipeline(steps, chain()).fit(X, Y)
    model = lc.ChainPipeline(plain.steps).calibrate(new, truth)
    expected = plain[-1].accept(plain[:-1].transform(X), 0.7)
    assert expected.any()
    lc.save(model, path := tmp_path / "m.lc")
    assert_array_equal(lc.load(path).accept(X, precision=0.7), expected)

    prefit = lc.evaluate(plain, new, truth.iloc[:, ::-1], cv="prefit")
    assert_allclose(prefit.predictions["confidence"], model.confidence(new))
    assert "confidence" in lc.evaluate(plain, X, Y, cv=2, calibrate=True).predictions


def test_commands_speak_of_a_saved_pipelines_own_columns(run):
    X, Y = outcomes(400, 0)
    X = pd.DataFrame(X, columns=list("uvwxyz"))
    lc.save(make_pipeline(PCA(), chain()).fit(X, Y), "m.lc")
    X.join(Y).to_csv("t.csv", index=False)
    assert re.search(r"a +u 0", run("inspect", "m.lc", "t.csv").out)
    assert " u = " in run("explain", "m.lc", "t.csv", "--label", "a").out


@pytest.mark.parametrize("learner", ["auto", "logistic"])
def test_a_model_of_vectors_takes_them_in_one_column(run, learner):
    X, Y = outcomes(300, 0)
    rows = pd.DataFrame({"v": X[:, :5].tolist(), "last": X[:, 5]})
    rows.join(Y).to_parquet("t.parquet")
    run(
        "train", "t.parquet", "--labels", "[a-d]", "--learner", learner, "--calibrate", "-o", "m.lc"
    )
    model, spread = lc.load("m.lc"), lc.read_dataset("t.parquet", labels="[a-d]").X
    assert_array_equal(model.predict(rows), model.predict(spread))
    pd.testing.assert_frame_equal(model.review(rows, 0.3), model.review(spread, 0.3))
    assert leading(lc.inspect(model, spread, Y), 2)["a"] == ["v", "last"]
    assert leading(lc.inspect(model, rows, Y), 2)["a"] == ["v", "last"]
