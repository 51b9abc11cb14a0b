import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.model_selection import GridSearchCV
from sklearn.tree import DecisionTreeClassifier
from sklearn_versions import logistic

import labelchain as lc


def tickets(seed=0, n_rows=300):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, 4))
    product = (2 * X + rng.gumbel(size=X.shape)).argmax(axis=1)
    Y = {
        "team": np.array(["a, b", "a, b", "c=d", "e;f"])[product],
        "product": pd.Categorical(np.array(list("wxyz"))[product]),
        "priority": 10 * np.digitize(X[:, 0] + rng.normal(size=n_rows), [-0.5, 1]),
        "urgent": X[:, 1] + rng.normal(size=n_rows) > 0.5,
    }
    return X, pd.DataFrame(Y)


LEARNERS = {
    "softmax": lc.LogisticLinks(C=10.0),
    "auto": lc.AutoLinks(["logistic", "forest"]),
    "scikit-learn": logistic(10.0, max_iter=500),
    "tree": DecisionTreeClassifier(max_depth=4, random_state=0),
}


@pytest.mark.parametrize("learner", LEARNERS)
def test_every_learner_fits_predicts_and_survives_saving(learner, tmp_path):
    (X, Y), (X_new, Y_new) = tickets(), tickets(1)
    Y.loc[::7, "team"] = ""
    model = lc.MultiTargetChain(LEARNERS[learner], order=["product", "urgent", 0, 2]).fit(X, Y)
    predicted, proba = model.predict(X_new), model.predict_proba(X_new)
    assert [own.tolist() for own in model.classes_] == [
        ["a, b", "c=d", "e;f"],
        list("wxyz"),
        [0, 10, 20],
        [False, True],
    ]
    assert model.order_.tolist() == [1, 3, 0, 2]
    assert ((predicted == Y_new.to_numpy()).mean(axis=0) > [0.55, 0.45, 0.45, 0.6]).all()
    assert model.score(X_new, Y_new) == (predicted == Y_new.to_numpy()).all(axis=1).mean()
    pairs = set(map(tuple, Y_new[["team", "product"]].to_numpy()))
    assert set(map(tuple, predicted[:, :2])) <= pairs
    assert_allclose([own.sum(axis=1) for own in proba], 1)
    lc.save(model, tmp_path / "model.lc")
    loaded = lc.load(tmp_path / "model.lc", trusted=["sklearn.tree._tree.Tree"])
    for copy in (loaded, pickle.loads(pickle.dumps(model))):
        assert_array_equal(copy.predict(X_new), predicted)
        assert_allclose(np.hstack(copy.predict_proba(X_new)), np.hstack(proba))


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_the_softmax_solver_agrees_with_scikit_learn(form):
    X, Y = tickets()
    X, weight = X * [1, 30, 0.1, 1] + [0, 100, 0, 0], np.random.default_rng(0).integers(1, 4, 300)
    ours = lc.MultiTargetChain(lc.LogisticLinks(C=0.5, tol=1e-9)).fit(form(X), Y, weight)
    oracle = logistic(0.5, solver="newton-cg", tol=1e-9, max_iter=1000)
    theirs = lc.MultiTargetChain(oracle).fit(X, Y, weight)
    assert_allclose(ours.joint_log_proba(form(X), Y), theirs.joint_log_proba(X, Y), atol=2e-3)


def test_the_solver_sees_past_an_outlier_or_says_that_it_stopped():
    X, Y = tickets()
    wild = X.copy()
    wild[(Y["product"] == "w").argmax(), 0] = 999_999
    model = lc.MultiTargetChain(lc.LogisticLinks(C=1.0))
    clean = model.fit(X, Y["product"]).predict_proba(X)[0]
    assert_allclose(model.fit(wild, Y["product"]).predict_proba(X)[0], clean, atol=0.03)
    with pytest.warns(ConvergenceWarning, match="did not converge"):
        model.set_params(estimator__max_iter=1).fit(X, Y)


def test_given_targets_by_name_and_new_classes():
    X, Y = tickets()
    model = lc.MultiTargetChain(LEARNERS["softmax"]).fit(X, Y)
    given = pd.DataFrame({"product": ["z", None, "y"]})
    assert model.predict(X[:3], given=given)[[0, 2], :2].tolist() == [["e;f", "z"], ["c=d", "y"]]
    assert_array_equal(model.predict(X[:3], given=given)[1], model.predict(X[:3])[1])
    with pytest.raises(ValueError, match="'q' for the target 'product'"):
        model.predict(X[:1], given=pd.DataFrame({"product": ["q"]}))
    new = Y[:2].assign(product=["q", "q"], team=[None, "c=d"])[Y.columns[::-1]]
    assert model.joint_log_proba(X[:2], new).tolist() == [-np.inf] * 2
    assert model.score(X[:2], new) == 0


@pytest.mark.parametrize("learner", LEARNERS)
def test_a_target_with_one_class_and_a_class_with_one_row(learner):
    X, Y = tickets(n_rows=60)
    Y = Y.assign(site="here", team=["rare", *Y["team"][1:]])
    model = lc.MultiTargetChain(LEARNERS[learner]).fit(X, Y)
    assert set(model.predict(X)[:, -1]) == {"here"}
    assert_allclose(model.predict_proba(X)[-1], 1)
    assert np.isfinite(model.joint_log_proba(X, Y)).all()


def test_promises_are_kept_for_classes():
    (X, Y), held, (X_new, Y_new) = tickets(), tickets(1, 1500), tickets(2, 1500)
    columns = ["team", "product"]
    model = lc.MultiTargetChain().fit(X, Y[columns]).calibrate(held[0], held[1][columns])
    truth = Y_new[columns].to_numpy()
    right, accepted = (model.predict(X_new) == truth).all(axis=1), model.accept(X_new, 0.8)
    assert accepted.mean() > 0.2 and right[accepted].mean() > 0.78
    assert abs(model.confidence(X_new).mean() - right.mean()) < 0.04
    covered = [
        row in own.tolist()
        for row, own in zip(truth.tolist(), model.cover(X_new, 0.9), strict=True)
    ]
    assert np.mean(covered) > 0.88


def test_it_works_in_a_grid_search_and_keeps_numbers_as_numbers():
    X, Y = tickets()
    Y = np.column_stack([Y["priority"], Y["urgent"]])
    grid = GridSearchCV(lc.MultiTargetChain(), {"estimator__C": [1e-6, 1.0]}, cv=2).fit(X, Y)
    assert grid.best_params_ == {"estimator__C": 1.0}
    assert grid.predict(X).dtype == np.int64
    with pytest.raises(NotFittedError):
        clone(grid.best_estimator_).predict(X)


@pytest.mark.parametrize(
    "column, params, message",
    [
        (np.arange(300), {}, "an id or a continuous measurement"),
        (np.linspace(0, 1, 300), {}, "an id or a continuous measurement"),
        ([None] * 300, {}, "blank in every row"),
        ([["a"]] * 300, {}, "holds lists"),
        (pd.Timestamp(2020, 1, 1), {}, "strings or finite numbers"),
        ("a", {"loss": "f1"}, "take subset"),
        ("a", {"order": "search"}, "a list of them"),
    ],
)
def test_refusals(column, params, message):
    X, Y = tickets()
    with pytest.raises(ValueError, match=message):
        lc.MultiTargetChain(**params).fit(X, Y.assign(more=column))


@pytest.mark.parametrize(
    ("stored", "stated"),
    [
        (["1", "2", "3"], [1, 2, 3]),
        (["0.5", "2.0", "7"], [0.5, 2, 7]),
        ([1, 2, 3], ["1", "2.0", "3"]),
    ],
)
def test_a_class_matches_as_a_number_or_as_text(stored, stated):
    X, codes = np.linspace(-3, 3, 60)[:, None], np.arange(60) // 20
    model = lc.MultiTargetChain().fit(X, [[stored[code]] for code in codes])
    Y = [[stated[code]] for code in codes]
    assert model.score(X, Y) > 0.9 and np.isfinite(model.joint_log_proba(X, Y)).all()
    assert model.predict(X, given=Y)[:, 0].tolist() == [stored[code] for code in codes]


def test_classes_that_differ_only_as_text_stay_apart():
    X, Y = np.arange(60.0)[:, None], np.repeat(["1.1", "1.10", "2"], 20)[:, None]
    model = lc.MultiTargetChain().fit(X, Y)
    assert model.score(X, Y) > 0.9 > 0.4 > model.score(X, Y[np.r_[20:40, :20, 40:60]])


@pytest.mark.parametrize("row", [0, 59])
def test_a_third_class_of_a_yes_or_no_target_is_wrong(row):
    X = np.linspace(-3, 3, 60)[:, None]
    Y = np.hstack([X > 0, X > 1]).astype(int)
    model, later = lc.MultiTargetChain().fit(X, Y), Y.copy()
    later[row, 0] = 2
    assert model.score(X, later) == pytest.approx(model.score(X, Y) - 1 / 60)
    assert np.isinf(model.joint_log_proba(X, later)).nonzero()[0].tolist() == [row]


@pytest.mark.parametrize("target", [0, 3])
def test_marginals_of_few_combinations_are_exact_with_a_given_class(target):
    rng = np.random.default_rng(0)
    X, Y = rng.normal(size=(150, 2)), rng.integers(6, size=(150, 4))
    model = lc.MultiTargetChain(lc.LogisticLinks(10.0), n_samples=216).fit(X, Y)
    rows = np.argwhere(np.ones((6,) * 4))
    rows = rows[rows[:, target] == 2]
    weight = np.exp(model.joint_log_proba(np.tile(X[0], (len(rows), 1)), rows))
    found = model.predict_proba(X[:1], given=[[2 if at == target else None for at in range(4)]])
    for column, proba in zip(rows.T, found, strict=True):
        np.testing.assert_allclose(
            proba[0], np.bincount(column, weight, 6) / weight.sum(), atol=1e-9
        )
