import numpy as np
import pandas as pd
import pytest
from oracle import dependent_labels
from scipy import sparse
from sklearn import metrics
from sklearn.base import clone
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LinearRegression, LogisticRegression, RidgeClassifier
from sklearn.model_selection import GridSearchCV, KFold, cross_val_predict
from sklearn.multiclass import OneVsRestClassifier
from sklearn.multioutput import ClassifierChain, MultiOutputClassifier
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVC

import labelchain as lc

X, Y = dependent_labels(n_rows=150)
CHAIN = lc.ProbabilisticClassifierChain(lc.LogisticLinks(1.0))
FOLDS = KFold(3, shuffle=True, random_state=0)


@pytest.mark.parametrize(
    ("rival", "method"),
    [
        (make_pipeline(StandardScaler(), ClassifierChain(LogisticRegression())), "predict_proba"),
        (make_pipeline(StandardScaler(), KNeighborsClassifier()), "predict_proba"),
        (OneVsRestClassifier(LinearSVC(random_state=0)), "decision_function"),
        (RidgeClassifier(), "decision_function"),
        (MultiOutputClassifier(RidgeClassifier()), None),
    ],
)
def test_a_rival_shares_the_folds_and_gets_intervals(rival, method):
    report = lc.evaluate({"ours": CHAIN, "rival": rival}, X, Y, cv=3)
    found, predicted = report.summary.iloc[1], cross_val_predict(rival, X, Y, cv=FOLDS)
    assert found["macro_f1"] == pytest.approx(metrics.f1_score(Y, predicted, average="macro"))
    assert (report.predictions[150:][["y0", "y1", "y2", "y3"]] == predicted).all(axis=None)
    compared = set(report.differences["metric"])
    assert "subset_loss" in compared and ("lrap" in compared) == (method is not None)
    assert (
        ("log_loss" in compared) == ("calibration_error" in compared) == (method == "predict_proba")
    )
    if method:
        scores = np.empty(Y.shape)
        for train, test in FOLDS.split(X):
            own = getattr(clone(rival).fit(X[train], Y[train]), method)(X[test])
            scores[test] = np.array(own)[:, :, 1].T if isinstance(own, list) else own
        lrap = metrics.label_ranking_average_precision_score(Y, scores)
        assert found["lrap"] == pytest.approx(lrap)
        precision = metrics.average_precision_score(Y, scores, average="micro")
        assert found["average_precision"] == pytest.approx(precision)


def test_a_fitted_rival_has_the_columns_of_y():
    named = pd.DataFrame(Y, columns=list("abcd"))
    chain, turned = clone(CHAIN).fit(X[:100], named[:100]), named.iloc[:, ::-1]
    rival = OneVsRestClassifier(LogisticRegression()).fit(X[:100], sparse.csr_array(turned[:100]))
    found = lc.evaluate({"ours": chain, "rival": rival}, X[100:], turned[100:], cv="prefit")
    right = [chain.score(X[100:], named[100:]), rival.score(X[100:], turned[100:])]
    assert (1 - found.summary["subset_loss"]).tolist() == pytest.approx(right)


@pytest.mark.parametrize("labels", [Y[:, :1], np.c_[Y, np.zeros(150), np.ones(150)].astype(int)])
@pytest.mark.filterwarnings("ignore:A column-vector")
def test_one_label_and_constant_labels(labels):
    rival = KNeighborsClassifier().fit(X[:100], labels[:100])
    found = lc.evaluate(rival, X[100:], labels[100:], cv="prefit").predictions
    near = rival.kneighbors(X[100:], return_distance=False)
    assert found.filter(like="p(").to_numpy() == pytest.approx(labels[near].mean(axis=1))


def test_a_pipeline_of_texts_learns_from_the_fully_labelled_rows():
    texts = [" ".join(["word", *np.array(["aa", "bb", "cc", "dd"])[row == 1]]) for row in Y]
    labels = np.where(np.arange(600).reshape(150, 4) % 37 == 0, np.nan, Y)
    rival = make_pipeline(TfidfVectorizer(), KNeighborsClassifier(1))
    with pytest.warns(UserWarning, match="only from the rows whose labels are all known"):
        assert lc.evaluate(rival, texts, labels, cv=KFold(3)).summary["micro_f1"][0] > 0.95


def test_a_rival_on_targets():
    classes = pd.DataFrame(
        {"a": np.array(["x", "y", "z"])[Y[:, :2].sum(axis=1)], "b": Y[:, 2].astype(str)}
    )
    rival = KNeighborsClassifier()
    report = lc.evaluate({"ours": lc.MultiTargetChain(), "rival": rival}, X, classes, cv=3)
    predicted = np.empty(classes.shape, object)
    for train, test in FOLDS.split(X):
        predicted[test] = clone(rival).fit(X[train], classes.iloc[train]).predict(X[test])
    assert report.summary["accuracy(a)"][1] == pytest.approx(
        (predicted[:, 0] == classes["a"]).mean()
    )
    models = {"ours": lc.MultiTargetChain().fit(X[:99], classes[:99]), "rival": rival}
    rival.fit(X[:99], classes[:99])
    found = lc.evaluate(models, X[99:], classes[99:], cv="prefit").predictions[51:]
    assert found["a"].tolist() == rival.predict(X[99:])[:, 0].tolist()
    assert found.filter(like="p(a=").to_numpy() == pytest.approx(rival.predict_proba(X[99:])[0])


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (StandardScaler(), {}, "not StandardScaler"),
        (RidgeClassifier, {}, "not <class"),
        (LinearRegression(), {}, "must give 0 or 1"),
        (RidgeClassifier(), {"losses": ["f1"]}, "labelchain's own"),
        (RidgeClassifier().fit(X, Y[:, :3]), {"cv": "prefit"}, r"shape \(150, 4\)"),
    ],
)
def test_what_is_no_multi_label_classifier_is_refused(model, options, message):
    with pytest.raises(ValueError, match=message):
        lc.evaluate(model, X, Y, **{"cv": 2} | options)


def test_a_chain_inside_a_rival_knows_the_labels_names():
    named = pd.DataFrame(Y, columns=["joy", "fear", "rage", "calm"])
    noise = np.random.default_rng(0).normal(size=Y.shape)
    scores = (4 * named - 2 + noise).add_prefix("logit_").iloc[:, ::-1]
    chain = lc.ProbabilisticClassifierChain(lc.ScoreLinks())
    models = {"bare": chain, "wrapped": make_pipeline(chain)}
    bare, wrapped = lc.evaluate(models, scores, named, cv=2).summary["subset_loss"]
    assert bare == wrapped < 0.3


class NamingRidge(RidgeClassifier):
    def predict(self, X):
        return pd.DataFrame(super().predict(X), columns=list("abcd"))


@pytest.mark.parametrize(
    "rival",
    [
        GridSearchCV(make_pipeline(CHAIN), {}, cv=2),
        NamingRidge(),
    ],
)
def test_a_fitted_rival_that_names_its_labels_is_not_read_in_another_order(rival):
    named = pd.DataFrame(Y, columns=list("abcd"))
    rival, turned = clone(rival).fit(X[:100], named[:100]), named.iloc[:, ::-1]
    for truth in (named[100:], Y[100:]):
        found = lc.evaluate(rival, X[100:], truth, cv="prefit").summary["subset_loss"][0]
        assert 1 - found == pytest.approx(metrics.accuracy_score(Y[100:], rival.predict(X[100:])))
    both = {"ours": clone(CHAIN).fit(X[:100], turned[:100]), "rival": rival}
    for models, truth in [(rival, turned[100:]), (both, turned[100:].to_numpy())]:
        with pytest.raises(ValueError, match="predicts 'a', 'b', 'c', 'd', and Y has 'd', 'c'"):
            lc.evaluate(models, X[100:], truth, cv="prefit")
