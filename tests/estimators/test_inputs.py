"""The kinds of input that users bring to the estimator."""

import pickle
import warnings

import numpy as np
import pandas as pd
import pytest
from oracle import dependent_labels
from scipy import sparse
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, cross_val_predict, cross_val_score
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.tree import DecisionTreeClassifier
from sklearn_versions import logistic

import labelchain as lc
from labelchain import ProbabilisticClassifierChain as Chain

X, Y = dependent_labels()
NAMES = ["red", "green", "blue", "black"]
LEARNERS = [None, LogisticRegression(), DecisionTreeClassifier(random_state=0), GaussianNB()]


def identical_rows(*counted_sets):
    labels = np.array([labels for labels, count in counted_sets for _ in range(count)])
    return np.zeros((len(labels), 2)), labels


@pytest.mark.parametrize("learner", LEARNERS, ids=str)
@pytest.mark.parametrize("value", [0, 1])
@pytest.mark.parametrize("columns", [[0], [2], [0, 1, 2, 3]])
def test_constant_labels(learner, value, columns):
    constant = Y.copy()
    constant[:, columns] = value
    chain = Chain(learner).fit(X[:150], constant[:150])
    assert (chain.predict(X[150:] * 10)[:, columns] == value).all()
    assert np.isfinite(chain.joint_log_proba(X[150:], Y[150:])).all()


def test_links_of_exactly_zero_and_one_give_no_warning():
    with warnings.catch_warnings(action="error"):
        chain = Chain(DecisionTreeClassifier()).fit(X, Y)
        for method in ["exact", "exhaustive", "epsilon:0", "beam:3", "mc:5"]:
            found = chain.search(X, method)
            assert (found.labels == Y).all() and not found.log_proba.any()
        np.testing.assert_allclose(chain.predict_proba(X), Y, atol=1e-12)


def test_nan_in_x_reaches_a_learner_that_accepts_it():
    holed = np.where(Y[:, :1] == 1, np.nan, np.zeros((len(Y), 1)))
    chain = Chain(HistGradientBoostingClassifier(max_iter=20)).fit(holed, Y[:, :2])
    assert (chain.predict(holed)[:, 0] == Y[:, 0]).all()


@pytest.mark.parametrize("learner", [None, LogisticRegression(), GaussianNB()], ids=str)
@pytest.mark.parametrize("bad", [np.nan, np.inf])
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_otherwise_the_error_names_the_column(learner, bad):
    frame = pd.DataFrame(X, columns=list("abcdef"))
    holed = frame.copy()
    holed.loc[7, "e"] = bad
    for clean, faulty, name in [(frame, holed, "'e'"), (X, holed.to_numpy(), "4")]:
        with pytest.raises(ValueError, match=f"Column {name} of X contains NaN"):
            Chain(learner).fit(faulty, Y)
        with pytest.raises(ValueError, match=f"Column {name} of X contains NaN"):
            Chain(learner).fit(clean, Y).predict(faulty)


def categorical_learners():
    encode = make_column_transformer((OneHotEncoder(), ["shop"]))
    pipeline = make_pipeline(encode, logistic(100))
    return [
        HistGradientBoostingClassifier(max_iter=40),
        pipeline,
        GridSearchCV(pipeline, {"logisticregression__C": [100]}, cv=2),
    ]


@pytest.mark.parametrize("learner", categorical_learners(), ids=["boosting", "pipeline", "grid"])
def test_frames_reach_the_learner_with_the_earlier_labels(learner):
    rng = np.random.default_rng(0)
    shops = pd.Categorical(rng.choice(["north", "south"], 300))
    # The index is not 0..n, and a feature has a label's name.
    frame = pd.DataFrame({"shop": shops, "a": 1.0}, index=rng.permutation(300) + 5)
    coin = rng.integers(2, size=300)
    labels = pd.DataFrame({"a": coin, "b": coin, "c": shops == "north"})
    chain = Chain(learner).fit(frame, labels)
    assert (chain.predict(frame)[:, 2] == labels["c"]).all()
    draws = chain.sample(frame[:5], 200, random_state=0)
    assert (draws[..., 0] == draws[..., 1]).mean() > 0.97


def test_a_later_column_transformer_may_not_drop_the_labels():
    dropping = make_column_transformer(("passthrough", [0]))
    with pytest.raises(ValueError, match="drop the earlier labels"):
        Chain(make_pipeline(StandardScaler(), dropping, LogisticRegression())).fit(X, Y)


def test_lightgbm_takes_categories():
    lightgbm = pytest.importorskip("lightgbm")
    frame = pd.DataFrame(X).add_prefix("x").assign(kind=pd.Categorical(Y[:, 1]))
    labels = pd.DataFrame(Y, columns=["a: 1", "b, [2]", "c", "d"])
    chain = Chain(lightgbm.LGBMClassifier(n_estimators=20, verbose=-1, n_jobs=1)).fit(frame, labels)
    assert (chain.predict(frame) == chain.search(frame, "exhaustive").labels).all()
    assert (chain.predict(frame)[:, 1] == Y[:, 1]).all()


def test_text_columns_need_a_transformer():
    texts = ["red apple", "green pear", "red car", "green tree"] * 5
    labels = [["red" in text, "green" in text] for text in texts]
    with pytest.raises(ValueError, match=r"'body'.*TableFeatures"):
        Chain().fit(pd.DataFrame({"body": texts}), labels)
    chain = Chain(transformer=TfidfVectorizer()).fit(texts, labels)
    assert chain.predict(["a red bus", "green"]).tolist() == [[1, 0], [0, 1]]


@pytest.mark.parametrize(
    "learner", [lc.LogisticLinks(C=1.0), LogisticRegression(tol=1e-8)], ids=str
)
def test_unknown_labels_are_left_out_of_their_own_link_only(learner):
    partial = Y[:, :2].astype(float)
    partial[:50, 0] = partial[150:, 1] = np.nan
    chain = Chain(learner).fit(X, partial)
    first = LogisticRegression(tol=1e-8).fit(X[50:], Y[50:, 0])
    seen = np.where(np.isnan(partial[:, 0]), Y[50:, 0].mean(), partial[:, 0])
    second = LogisticRegression(tol=1e-8).fit(np.c_[X, seen][:150], Y[:150, 1])
    np.testing.assert_allclose(chain.coef_[0], first.coef_[0], atol=2e-3)
    np.testing.assert_allclose(
        [*chain.coef_[1], chain.label_coef_[1, 0]], second.coef_[0], atol=2e-3
    )

    right = (chain.predict(X) == partial) | np.isnan(partial)
    assert chain.score(X, partial) == right.all(axis=1).mean()
    second_on = chain.predict_proba(X[:50])[:, 1]
    expected = np.where(Y[:50, 1] == 1, second_on, 1 - second_on)
    np.testing.assert_allclose(np.exp(chain.joint_log_proba(X, partial)[:50]), expected)


@pytest.mark.parametrize(
    "form",
    [
        Y.astype(bool),
        Y.astype(np.float32),
        Y.tolist(),
        np.asfortranarray(Y),
        sparse.csc_matrix(Y),
        pd.DataFrame(Y, columns=NAMES),
        pd.DataFrame(Y, columns=NAMES).astype({"red": bool, "blue": "Int64", "black": "boolean"}),
    ],
    ids=lambda form: type(form).__name__,
)
def test_forms_of_y(form):
    chain = Chain().fit(X, form)
    np.testing.assert_array_equal(chain.predict_proba(X), Chain().fit(X, Y).predict_proba(X))
    assert chain.label_names_ == list(getattr(form, "columns", ["y0", "y1", "y2", "y3"]))


@pytest.mark.parametrize("form", [Y[:, :1], Y[:, 0], pd.Series(Y[:, 0], name="red")])
def test_one_label(form):
    predicted = Chain(LogisticRegression()).fit(X, form).predict(X)
    assert (predicted == LogisticRegression().fit(X, Y[:, 0]).predict(X)[:, None]).all()


@pytest.mark.parametrize(
    "form",
    [
        sparse.csr_matrix,
        sparse.coo_array,
        np.asfortranarray,
        np.float32,
        pd.DataFrame,
        np.ndarray.tolist,
    ],
)
@pytest.mark.parametrize(
    "learner", [lc.LogisticLinks(C=1.0), DecisionTreeClassifier(max_depth=2)], ids=str
)
def test_forms_of_x(form, learner):
    expected = Chain(learner, random_state=0).fit(X, Y).predict_proba(X)
    proba = Chain(learner, random_state=0).fit(form(X), Y).predict_proba(form(X))
    np.testing.assert_allclose(proba, expected, atol=1e-3)


@pytest.mark.parametrize("value", [2, -1, 0.5, np.inf, "yes"])
def test_other_values_in_y_are_refused_by_column(value):
    labels = pd.DataFrame(Y, columns=NAMES, dtype=object)
    labels.loc[3, "blue"] = value
    with pytest.raises(ValueError, match="Column 'blue' of Y"):
        Chain().fit(X, labels)


def test_outputs_follow_ys_columns_for_any_order():
    labels, order = pd.DataFrame(Y, columns=NAMES), [2, 0, 3, 1]
    learner = lc.LogisticLinks(C=1.0)
    plain = Chain(learner).fit(X, Y[:, order])
    for stated in (order, [NAMES[column] for column in order]):
        chain = Chain(learner, order=stated).fit(X, labels)
        assert (chain.predict(X)[:, order] == plain.predict(X)).all()
        np.testing.assert_allclose(chain.predict_proba(X)[:, order], plain.predict_proba(X))
        logits = X @ chain.coef_.T + Y @ chain.label_coef_.T + chain.intercept_
        by_hand = -np.logaddexp(0, logits * (1 - 2 * Y)).sum(axis=1)
        np.testing.assert_allclose(chain.joint_log_proba(X, labels.iloc[:, [1, 2, 3, 0]]), by_hand)


@pytest.mark.parametrize("order", [[0, 1, 2], [0, 1, 2, 2], [0, 1, 2, 4], "best", ["red"] * 4, 3])
def test_bad_orders_are_refused(order):
    with pytest.raises(ValueError, match="order"):
        Chain(order=order).fit(X, Y)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize(
    "learner",
    [
        lc.LogisticLinks(C=1.0),
        LogisticRegression(tol=1e-9),
        make_pipeline(LogisticRegression(tol=1e-9)),
    ],
    ids=["own", "sklearn", "pipeline"],
)
def test_weight_two_is_a_repeated_row(learner, form):
    weight = np.random.default_rng(0).integers(0, 3, len(X))
    weighted = Chain(learner).fit(form(X), Y, sample_weight=weight)
    repeated = Chain(learner).fit(form(X.repeat(weight, axis=0)), Y.repeat(weight, axis=0))
    np.testing.assert_allclose(weighted.predict_proba(X), repeated.predict_proba(X), atol=2e-5)


def test_random_state_seeds_a_randomised_learner():
    def proba(seed):
        forest = make_pipeline(RandomForestClassifier(3))
        return Chain(forest, order="random", random_state=seed).fit(X, Y).predict_proba(X)

    assert (proba(1) == proba(1)).all()
    assert (proba(1) != proba(2)).any()


@pytest.mark.parametrize("n_labels", [2, 4])
@pytest.mark.parametrize("model", [Chain(), lc.ChainEnsemble(Chain(), 2, random_state=0)], ids=str)
def test_scikit_learn_tools(model, n_labels):
    labels, pipeline = Y[:, :n_labels], make_pipeline(StandardScaler(), clone(model))
    proba = cross_val_predict(pipeline, X, labels, cv=2, method="predict_proba")
    np.testing.assert_allclose(
        proba[:100], pipeline.fit(X[100:], labels[100:]).predict_proba(X[:100])
    )
    assert cross_val_predict(model, X, labels, cv=2).shape == labels.shape
    for scoring in ("roc_auc", "average_precision", "f1_micro"):
        assert (
            cross_val_score(model, X, labels, cv=2, scoring=scoring, error_score="raise").min()
            > 0.6
        )
    name = "loss" if isinstance(model, Chain) else "chain__loss"
    best = GridSearchCV(model, {name: ["subset", "f1"]}, cv=2, error_score="raise").fit(X, labels)
    assert (pickle.loads(pickle.dumps(best)).predict_proba(X) == best.predict_proba(X)).all()


def test_the_mode_is_not_the_greedy_set():
    same, labels = identical_rows(([0, 0], 4), ([1, 0], 3), ([1, 1], 3))
    chain = Chain(DecisionTreeClassifier()).fit(same, labels)
    assert chain.predict(same[:1]).tolist() == [[0, 0]]
    assert np.exp(chain.search(same[:1]).log_proba) == pytest.approx([0.4])
    assert np.exp(chain.search(same[:1], "greedy").log_proba) == pytest.approx([0.3])


def test_marginals_are_not_conditional_on_the_greedy_path():
    same, labels = identical_rows(([0, 0], 2), ([1, 1], 3))
    proba = Chain(DecisionTreeClassifier()).fit(same, labels).predict_proba(same[:1])
    np.testing.assert_allclose(proba, [[0.6, 0.6]])


@pytest.mark.parametrize("learner", LEARNERS[:3], ids=str)
@pytest.mark.parametrize("loss", ["subset", "hamming"])
def test_at_least_one_label(learner, loss):
    same, labels = np.zeros((3, 2)), np.eye(3)
    chain = Chain(learner, loss=loss, constraints=lc.Constraints(min_labels=1)).fit(same, labels)
    assert chain.predict(same).sum(axis=1).tolist() == [1, 1, 1]


def test_constraints_go_by_name():
    labels = pd.DataFrame(Y, columns=NAMES)
    chain = Chain(constraints=lc.Constraints(implies=[("black", "red")]), order=NAMES[::-1])
    predicted = chain.fit(X, labels).predict(X)
    assert predicted[:, 3].any() and (predicted[:, 3] <= predicted[:, 0]).all()
    with pytest.raises(ValueError, match="Did you mean 'green'"):
        chain.set_params(constraints=lc.Constraints(excludes=[("red", "gren")])).predict(X)


def test_text_in_the_wrong_shape_is_refused():
    texts, labels = pd.DataFrame({"text": ["red car", "blue sky", "red sky"]}), np.eye(3)
    chain = lc.ProbabilisticClassifierChain(transformer=TfidfVectorizer())
    with pytest.raises(ValueError, match="turned 3 rows into 1"):
        chain.fit(texts, labels)
    chain.fit(texts["text"], labels)
    with pytest.raises(ValueError, match="turned 3 rows into 1"):
        chain.predict(texts)
    with pytest.raises(ValueError, match="one string"):
        chain.predict("red car")


def test_a_grid_reaches_the_default_learner():
    grid = GridSearchCV(lc.ProbabilisticClassifierChain(), {"estimator__C": [0.3]}, cv=2)
    assert (grid.fit(*dependent_labels()).best_estimator_.C_ == 0.3).all()


def test_given_may_name_only_some_labels():
    features, labels = dependent_labels(n_rows=30)
    labels = pd.DataFrame(labels, columns=list("abcd"))
    chain = lc.ProbabilisticClassifierChain().fit(features, labels)
    some = chain.predict_proba(features, given=labels[["d", "b"]])
    assert (some == chain.predict_proba(features, given=labels.assign(a=np.nan, c=np.nan))).all()
    with pytest.raises(ValueError, match="'e', which is not a label"):
        chain.predict(features, given=labels[["a"]].set_axis(["e"], axis=1))
