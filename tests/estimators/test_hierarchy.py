import itertools

import numpy as np
import pandas as pd
import pytest
from sklearn.naive_bayes import GaussianNB

import labelchain as lc

Chain = lc.ProbabilisticClassifierChain
# Children come before their parents here, and "both" has two.
NAMES = ["refund", "both", "billing", "late", "delivery", "partial", "other"]
TREE = {"refund": "billing", "partial": "refund", "late": "delivery", "both": ["billing", "late"]}
PAIRS = [(0, 2), (5, 0), (3, 4), (1, 2), (1, 3)]
SETS = np.array(list(itertools.product([0, 1], repeat=len(NAMES))))


def obeys(sets):
    return np.all([sets[..., child] <= sets[..., parent] for child, parent in PAIRS], axis=0)


def made(n_rows=400, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, 4))
    Y = (X @ rng.normal(size=(4, 7)) + rng.logistic(size=(n_rows, 7)) > -0.5).astype(int)
    for child, parent in PAIRS:
        Y[:, child] &= Y[:, parent]
    return X, pd.DataFrame(Y, columns=NAMES)


X, Y = made()
MODELS = {
    "logistic": lambda: Chain(lc.LogisticLinks(1.0), hierarchy=TREE, loss="macro-f1"),
    "other": lambda: Chain(GaussianNB(), "random", hierarchy=TREE, loss="macro-f1", random_state=1),
    "ensemble": lambda: lc.ChainEnsemble(
        Chain(lc.LogisticLinks(1.0), hierarchy=TREE, loss="macro-f1"), 3, random_state=0
    ),
}


@pytest.fixture(scope="module", params=MODELS)
def model(request):
    return MODELS[request.param]().fit(X, Y)


def set_to(model, **params):
    prefix = "chain__" if isinstance(model, lc.ChainEnsemble) else ""
    return model.set_params(**{prefix + name: value for name, value in params.items()})


def table(model, rows):
    log_proba = model.joint_log_proba(rows.repeat(len(SETS), axis=0), np.tile(SETS, (len(rows), 1)))
    return np.exp(log_proba).reshape(len(rows), -1)


def test_the_distribution_is_normalised_over_the_sets_that_obey(model):
    proba = table(model, X[:8] * 3)
    np.testing.assert_allclose(proba.sum(axis=1), 1, rtol=1e-9)
    assert not proba[:, ~obeys(SETS)].any()
    marginals = model.predict_proba(X[:8] * 3)
    np.testing.assert_allclose(marginals, proba @ SETS, atol=1e-9)
    assert obeys(marginals).all()
    top = model.top_k(X[:8] * 3, len(SETS))
    np.testing.assert_allclose(np.exp(top.log_proba), -np.sort(-proba), atol=1e-9)
    assert (np.isfinite(top.log_proba).sum(axis=1) == obeys(SETS).sum()).all()


def test_no_method_loss_or_sample_breaks_the_tree(model):
    rows = np.vstack([X[:30], X[:10] * 1000])
    for method in ["exact", "greedy", "exhaustive", "beam:3", "epsilon:0.2", "mc:20", "emc:20"]:
        assert obeys(model.search(rows, method).labels).all(), method
    for loss in ["subset", "hamming", "f1", "f:2", "macro-f1", "micro-f1"]:
        assert obeys(set_to(model, loss=loss).predict(rows)).all(), loss
    assert obeys(model.sample(rows, 50, random_state=0)).all()
    np.testing.assert_array_equal(
        model.search(X[:8], "exhaustive").labels, SETS[table(model, X[:8]).argmax(axis=1)]
    )


def test_given_labels_force_their_ancestors_and_descendants(model):
    given = pd.DataFrame({"partial": [1.0] * 6, "delivery": 0.0})
    proba = table(model, X[:6]) * ((SETS[:, 5] == 1) & (SETS[:, 4] == 0))
    expected = proba @ SETS / proba.sum(axis=1, keepdims=True)
    np.testing.assert_allclose(model.predict_proba(X[:6], given=given), expected, atol=1e-9)
    found = model.search(X[:6], given=given)
    np.testing.assert_array_equal(found.labels, SETS[proba.argmax(axis=1)])
    with pytest.raises(ValueError, match="break the hierarchy: 'billing' is 0"):
        model.predict(X[:1], given=pd.DataFrame({"partial": [1], "billing": [0]}))


def test_a_saved_model_keeps_its_hierarchy(model, tmp_path):
    lc.save(model, tmp_path / "model.lc")
    loaded = lc.load(tmp_path / "model.lc")
    np.testing.assert_array_equal(table(loaded, X[:3]), table(model, X[:3]))
    np.testing.assert_array_equal(loaded.predict(X[:30]), model.predict(X[:30]))


def test_a_child_is_learned_from_its_parents_rows_alone():
    chain = Chain(lc.LogisticLinks(1.0), hierarchy={"refund": "billing"})
    chain.fit(X, Y[["refund", "billing"]])
    under = (Y["billing"] == 1).to_numpy()
    alone = lc.LogisticLinks(1.0).fit(X[under], Y["refund"][under])
    marginals = chain.predict_proba(X)
    np.testing.assert_allclose(
        marginals[:, 0] / marginals[:, 1], alone.predict_proba(X)[:, 1], atol=2e-3
    )


def test_a_label_implies_its_ancestors_in_training():
    leaves_only = Y.copy()
    for child, parent in PAIRS:
        leaves_only.iloc[(Y.iloc[:, child] == 1).to_numpy(), parent] = 0
    first, second = (
        Chain(lc.LogisticLinks(1.0), hierarchy=TREE).fit(X, y) for y in (Y, leaves_only)
    )
    np.testing.assert_array_equal(first.predict_proba(X), second.predict_proba(X))
    assert first.score(X, leaves_only) == first.score(X, Y)


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"hierarchy": TREE | {"billing": "partial"}}, "cycle.*'partial' → 'refund'"),
        ({"hierarchy": {"late": "late"}}, "cycle.*'late' → 'late'"),
        ({"hierarchy": {"refund": "biling"}}, "Did you mean 'billing'"),
        ({"hierarchy": ["refund"]}, "must map each child"),
        (
            {"hierarchy": TREE, "constraints": lc.Constraints(min_labels=6, excludes=[(2, 4)])},
            "cannot be met",
        ),
    ],
)
def test_a_hierarchy_that_cannot_hold_is_refused(params, message):
    with pytest.raises(ValueError, match=message):
        Chain(**params).fit(X, Y)


def test_labels_whose_names_are_numbers():
    X = np.random.default_rng(0).normal(size=(80, 2))
    Y = pd.DataFrame({"1": X[:, 0] > 0, "0": (X[:, 0] > 0) & (X[:, 1] > 0)})
    model = lc.ProbabilisticClassifierChain(hierarchy={"0": "1"}).fit(X, Y)
    assert model.score(X, Y) > 0.9
