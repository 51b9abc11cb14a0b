import itertools

import numpy as np
import pytest
from oracle import OpaqueLogistic, dependent_labels, f1, obeys

import labelchain as lc
from labelchain import ProbabilisticClassifierChain as Chain

LEARNERS = pytest.mark.parametrize(
    "learner", [lc.LogisticLinks(C=30.0), OpaqueLogistic(C=30.0)], ids=str
)


def fitted(learner, n_labels, **params):
    """With few rows the orders disagree. Returns the model, test rows, all sets and their P."""
    X, Y = dependent_labels(1, n_rows=40, n_features=2, n_labels=n_labels)
    model = lc.ChainEnsemble(Chain(learner, **params), 4, random_state=0).fit(X[:25], Y[:25])
    sets, X = np.array(list(itertools.product((0, 1), repeat=n_labels))), X[25:] * 0.3
    pairs = X.repeat(len(sets), axis=0), np.tile(sets, (len(X), 1))
    proba = np.mean([np.exp(chain.joint_log_proba(*pairs)) for chain in model.chains_], axis=0)
    np.testing.assert_allclose(np.exp(model.joint_log_proba(*pairs)), proba)
    proba = proba.reshape(len(X), -1)
    if "constraints" in params:
        proba = proba * [obeys(y, params["constraints"], Y[:25]) for y in sets]
    return model, X, sets, proba


@LEARNERS
@pytest.mark.parametrize(
    "rules", [{}, {"seen_only": True}, {"min_labels": 2, "excludes": [(0, 1)]}]
)
def test_the_mixture_matches_brute_force(learner, rules):
    model, X, sets, proba = fitted(learner, 6, constraints=lc.Constraints(**rules))
    top = model.top_k(X, 3)
    assert top.optimal.all() and model.search(X).optimal.all()
    np.testing.assert_array_equal(top.labels, sets[np.argsort(-proba, axis=1)[:, :3]])
    np.testing.assert_array_equal(model.predict(X), top.labels[:, 0])
    np.testing.assert_allclose(model.predict_proba(X), proba @ sets / proba.sum(axis=1)[:, None])
    expected_f1 = proba @ [[f1(y, h) for h in sets] for y in sets] * (proba > 0)
    predicted = model.set_params(chain__loss="f1").predict(X)
    np.testing.assert_array_equal(predicted, sets[expected_f1.argmax(axis=1)])


@pytest.mark.filterwarnings("ignore::labelchain.SearchBudgetWarning")
@pytest.mark.parametrize("method", ["exact", "exact:30", "greedy", "beam:2", "epsilon:0", "emc:20"])
def test_optimal_means_the_mode_of_the_mixture(method):
    model, X, sets, proba = fitted(lc.LogisticLinks(C=30.0), 15)
    found = model.search(X, method)
    is_mode = (found.labels == sets[proba.argmax(axis=1)]).all(axis=1)
    assert (is_mode | ~found.optimal).all()
    assert found.optimal.any() or method != "exact"
    np.testing.assert_allclose(found.log_proba, model.joint_log_proba(X, found.labels))
    np.testing.assert_allclose(model.predict_proba(X), proba @ sets, atol=0.04)


@LEARNERS
def test_samples_and_given_follow_the_mixture(learner):
    model, X, sets, proba = fitted(learner, 4)
    draws = model.sample(X[:2], 20_000) @ [8, 4, 2, 1]
    np.testing.assert_allclose(
        [np.bincount(d, minlength=16) / 20_000 for d in draws], proba[:2], atol=0.015
    )
    given = np.tile([np.nan, 1, np.nan, 0], (len(X), 1))
    agreeing = proba * (sets[:, 1] == 1) * (sets[:, 3] == 0)
    np.testing.assert_array_equal(model.predict(X, given=given), sets[agreeing.argmax(axis=1)])


def test_orders_differ_until_they_run_out():
    X, Y = dependent_labels(n_labels=3)
    model = lc.ChainEnsemble(Chain(order=[2, 0, 1]), 8).fit(X, Y)
    orders = [tuple(chain.order_) for chain in model.chains_]
    assert orders[0] == (2, 0, 1) and len(orders) == 8 and len(set(orders)) == 6


def test_order_search_finds_the_order_that_a_linear_chain_needs():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(600, 2))
    first, second = (X > 0).T
    # Column 0 is linear in the other two labels, but not in X.
    Y = np.column_stack([first & second, first, second])

    def search(**params):
        return Chain(order="search", random_state=0, **params).fit(X, Y).order_.tolist()

    assert search()[-1] == 0
    assert search() == search()
    assert search(order_budget=1) == [0, 1, 2]


@pytest.mark.parametrize(
    "rules", [{}, {"min_labels": 6, "implies": [(3, 0)], "excludes": [(1, 2)]}]
)
def test_exhaustive_scores_every_set_of_a_flat_mixture(rules):
    model, X, sets, proba = fitted(lc.LogisticLinks(C=0.3), 15, constraints=lc.Constraints(**rules))
    given = np.full((len(X), 15), np.nan)
    given[:, 4], proba = 1, proba * sets[:, 4]
    top = model.set_params(chain__inference="exhaustive").top_k(X, 2, given=given)
    assert top.optimal.all()
    np.testing.assert_array_equal(top.labels, sets[np.argsort(-proba, axis=1)[:, :2]])
    np.testing.assert_allclose(np.exp(top.log_proba), -np.sort(-proba, axis=1)[:, :2])
