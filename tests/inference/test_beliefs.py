"""Marginals, decisions and samples against brute force, where the sets are too many to list."""

import warnings

import numpy as np
import pytest
from oracle import BACK_ENDS, RandomChain, dependent_labels

import labelchain as lc
from labelchain._model.inference import beliefs
from labelchain._model.predictor import fitted_of
from labelchain._search.kernels.thinning import thin

pytestmark = pytest.mark.filterwarnings("error::labelchain.SearchBudgetWarning")

# The standard error that the default n_samples promises.
BOUND = 0.5 / np.sqrt(2000)
RULES = {
    "none": {},
    "one label": {"min_labels": 1, "max_labels": 1},
    "many labels": {"min_labels": 11},
    "implies": {"implies": [(0, 1), (1, 2), (7, 2), (12, 3), (4, 14)]},
    "excludes": {"excludes": [(0, 1, 2), (2, 3), (9, 13)]},
    "all": {"min_labels": 4, "max_labels": 9, "implies": [(0, 5), (6, 5)], "excludes": [(1, 5)]},
}


def every_set(n_labels):
    return (np.arange(2**n_labels)[:, None] >> np.arange(n_labels) & 1).astype(float)


def log_table(model, x, sets):
    """Work out each set's log-probability from the model's weights alone."""
    by_chain = []
    for chain in getattr(model, "chains_", [model]):
        logits = chain.coef_ @ x + chain.intercept_ + sets @ chain.label_coef_.T
        by_chain.append(-np.logaddexp(0, logits * (1 - 2 * sets)).sum(axis=1))
    return np.logaddexp.reduce(by_chain) - np.log(len(by_chain))


def allowed_by(rules, n_labels):
    sets = every_set(n_labels)
    sizes = sets.sum(axis=1)
    keep = (sizes >= rules.get("min_labels", 0)) & (sizes <= rules.get("max_labels", n_labels))
    for child, parent in rules.get("implies", ()):
        keep &= sets[:, child] <= sets[:, parent]
    for group in rules.get("excludes", ()):
        keep &= sets[:, list(group)].sum(axis=1) <= 1
    return sets[keep]


def shares(log_proba):
    return np.exp(log_proba - np.logaddexp.reduce(log_proba))


def expected_f1(sets, p):
    """Return the expected F1 of predicting each of `sets`."""
    sizes = sets.sum(axis=1).astype(int)
    by_size = np.array([p[sizes == size] @ sets[sizes == size] for size in range(sizes.max() + 1)])
    hits = sets @ by_size.T
    values = (2 * hits / np.maximum(sizes[:, None] + np.arange(len(by_size)), 1)).sum(axis=1)
    return np.where(sizes, values, p[sizes == 0].sum())


def check(model, weights, X, rules, given, error):
    """Hold marginals and the value of each decision to within `error` of the truth."""
    prefix = "chain__" if isinstance(model, lc.ChainEnsemble) else ""
    model.set_params(**{prefix + "constraints": lc.Constraints(**rules)})
    proba = model.predict_proba(X, given=given)
    hamming, f1 = (
        model.set_params(**{prefix + "loss": loss}).predict(X, given=given)
        for loss in ("hamming", "f1")
    )
    allowed = allowed_by(rules, proba.shape[1])
    for row, x in enumerate(X):
        sets = allowed if given is None else allowed[(allowed != 1 - given[row]).all(axis=1)]
        p = shares(log_table(weights, x, sets))
        np.testing.assert_allclose(proba[row], p @ sets, atol=error, rtol=0)
        for guess, values in (hamming, sets @ (p @ sets - 0.5)), (f1, expected_f1(sets, p)):
            (value,) = values[(sets == guess[row]).all(axis=1)]
            assert value >= values.max() - error


def some_given(rng, rules, n_rows, n_labels, n_given=3):
    allowed = allowed_by(rules, n_labels)
    given = allowed[rng.integers(len(allowed), size=n_rows)]
    for row in given:
        row[rng.permutation(n_labels)[n_given:]] = np.nan
    return given


@pytest.mark.parametrize("scale", [0.5, 4, 3000])
@pytest.mark.parametrize("with_given", [False, True])
@pytest.mark.parametrize("name", RULES)
def test_beliefs_hold_the_bound(name, with_given, scale):
    seed = list(RULES).index(name) + 7 * with_given
    chain = RandomChain(seed, 15 + seed % 4, n_rows=2, scale=scale, bias=-2)
    given = some_given(chain.rng, RULES[name], 2, chain.m) if with_given else None
    model = chain.model("compiled")
    check(model, model, chain.X, RULES[name], given, 3 * BOUND)


@pytest.mark.parametrize("name", RULES)
def test_other_links_hold_the_bound(name):
    chain = RandomChain(3, 15, n_rows=2, scale=2, bias=-2)
    given = some_given(chain.rng, RULES[name], 2, chain.m)
    check(chain.model("sweep"), chain.model("compiled"), chain.X, RULES[name], given, 3 * BOUND)


@pytest.mark.parametrize("name", RULES)
def test_ensembles_hold_the_bound(name):
    X, Y = dependent_labels(1, n_rows=40, n_features=2, n_labels=15)
    chain = lc.ProbabilisticClassifierChain(lc.LogisticLinks(C=30.0))
    model = lc.ChainEnsemble(chain, 3, random_state=0).fit(X[2:], Y[2:])
    for given in None, some_given(np.random.default_rng(0), RULES[name], 2, 15):
        check(model, model, X[:2], RULES[name], given, 3 * BOUND)


@pytest.mark.parametrize("scale", [1, 30, 3000])
@pytest.mark.parametrize(("n_labels", "rules"), [(13, {}), (14, {"min_labels": 12})])
def test_the_listing_is_exact_at_any_weights(n_labels, rules, scale):
    chain = RandomChain(0, n_labels, n_rows=3, scale=scale, bias=-scale)
    model = chain.model("compiled")
    for given in None, some_given(chain.rng, rules, 3, n_labels):
        check(model, model, chain.X, rules, given, 1e-9)


@pytest.mark.parametrize("back_end", BACK_ENDS)
@pytest.mark.parametrize(
    ("rules", "n_given"), [(RULES["one label"], 0), ({}, 7), (RULES["all"], 7)]
)
def test_few_allowed_sets_are_listed(back_end, rules, n_given):
    chain = RandomChain(0, 16, n_rows=2, scale=2, bias=2)
    given = some_given(chain.rng, rules, 2, 16, n_given) if n_given else None
    check(chain.model(back_end, n_samples=5), chain.model("compiled"), chain.X, rules, given, 1e-9)


@pytest.mark.parametrize("scale", [1, 40, 3000])
def test_many_seen_sets_are_weighed_exactly(scale):
    chain = RandomChain(0, 20, n_rows=6, scale=scale)
    chain.seen = np.unique(chain.rng.random((300, 20)) < 0.3, axis=0).astype(int)
    model = chain.model("compiled", constraints=lc.Constraints(seen_only=True), loss="f1")
    for x, proba, guess in zip(
        chain.X, model.predict_proba(chain.X), model.predict(chain.X), strict=True
    ):
        p = shares(log_table(model, x, chain.seen))
        np.testing.assert_allclose(proba, p @ chain.seen, atol=1e-9)
        values = expected_f1(chain.seen, p)
        assert values[(chain.seen == guess).all(axis=1)] == pytest.approx([values.max()])


def test_thinning_keeps_expected_weights():
    scores = np.log([0.4, 0.02, 0.1, 0.07, 0.2, 0.001, 0.15, 0.059])
    kept = np.tile(scores, (20_000, 1))
    for row, number in zip(kept, np.random.default_rng(0).random(len(kept)), strict=True):
        thin(row, np.log(100), 4, number, np.empty(len(row)))
    assert np.isfinite(kept).sum(axis=1).max() <= 4
    np.testing.assert_allclose(np.exp(kept).mean(axis=0), np.exp(scores), atol=0.003)


@pytest.mark.parametrize("n_samples", [1, 10, 300])
def test_the_walk_is_unbiased_and_within_its_bound(n_samples):
    chain = RandomChain(5, 17, n_rows=1, scale=0.8, bias=-1)
    model, sets, errors = chain.model("compiled", n_samples=n_samples), every_set(17), []
    truth = shares(log_table(model, chain.X[0], sets)) @ sets
    for fitted_of(model).mixture.seed in range(400):
        errors.append((model.predict_proba(chain.X)[0] - truth) * np.sqrt(n_samples))
    assert np.abs(np.mean(errors, axis=0)).max() < 4 * 0.5 / np.sqrt(400)
    assert np.std(errors, axis=0).max() < 0.5


@pytest.mark.parametrize("back_end", BACK_ENDS)
@pytest.mark.parametrize("name", ["many labels", "implies", "all"])
def test_an_estimated_error_holds_the_bound_too(monkeypatch, back_end, name):
    monkeypatch.setattr(beliefs, "_PROVED_LABELS", 0)
    chain = RandomChain(4, 17, n_rows=2, scale=0.5, bias=-0.5)
    given = some_given(chain.rng, RULES[name], 2, 17)
    check(chain.model(back_end), chain.model("compiled"), chain.X, RULES[name], given, 3 * BOUND)


def rare_cause(n_labels):
    """The last label is on only after the first, which is very rare; those between are coins."""
    chain = RandomChain(0, n_labels, n_rows=3, scale=0)
    chain.order = np.arange(n_labels)
    chain.intercepts[[0, -1]], chain.slopes[-1][3] = (-25, -60), 60
    given = np.full((3, n_labels), np.nan)
    given[1:, -1] = 1
    return chain, given


@pytest.mark.parametrize(
    ("back_end", "n_labels"), [("compiled", 18), ("compiled", 60), ("sweep", 13)]
)
def test_a_rare_cause_of_a_given_label_is_found(back_end, n_labels):
    chain, given = rare_cause(n_labels)
    proba = chain.model(back_end).predict_proba(chain.X, given=given)
    np.testing.assert_allclose(proba[:, 0], [0, 1, 1], atol=1e-6)
    np.testing.assert_allclose(proba[:, 1:-1], 0.5, atol=4 * BOUND)


def test_a_rare_cause_that_only_rivals_the_usual_one_gets_its_share():
    chain, given = rare_cause(40)
    chain.intercepts[-1], chain.slopes[-1][3] = -25, 25
    proba = chain.model("compiled").predict_proba(chain.X, given=given)
    np.testing.assert_allclose(proba[:, 0], [0, 1 / 3, 1 / 3], atol=3 * BOUND)


def test_rows_that_miss_the_bound_get_one_warning():
    chain, given = rare_cause(60)
    with warnings.catch_warnings(record=True, action="always") as caught:
        chain.model("sweep", n_samples=100).predict_proba(chain.X, given=given)
    assert len(caught) == 1 and "2 of 3 rows did not reach" in str(caught[0].message)


def test_summed_out_labels_match_brute_force():
    chain = RandomChain(6, 18, n_rows=3, scale=2, bias=-3)
    model, sets = chain.model("compiled"), every_set(18)
    known = some_given(chain.rng, {}, 3, 18, n_given=4)
    truth = [
        np.logaddexp.reduce(log_table(model, x, sets[(sets != 1 - row).all(axis=1)]))
        for x, row in zip(chain.X, known, strict=True)
    ]
    np.testing.assert_allclose(model.joint_log_proba(chain.X, known), truth, atol=6 * BOUND)


@pytest.mark.parametrize("back_end", BACK_ENDS)
@pytest.mark.parametrize("name", ["implies", "excludes", "all"])
def test_samples_follow_the_constrained_distribution(back_end, name):
    chain = RandomChain(2, 16, n_rows=1, scale=1.5, bias=-1)
    model = chain.model(back_end, constraints=lc.Constraints(**RULES[name]))
    draws, sets = model.sample(chain.X, 4000, random_state=0)[0], allowed_by(RULES[name], 16)
    p = shares(log_table(chain.model("compiled"), chain.X[0], sets))
    assert np.isin(draws @ 2 ** np.arange(16), sets @ 2 ** np.arange(16)).all()
    np.testing.assert_allclose(draws.T @ (draws / 4000), sets.T * p @ sets, atol=0.035)


@pytest.mark.parametrize("loss", ["hamming", "f1", "macro-f1"])
def test_a_large_tree_of_labels_is_never_broken(loss):
    rng, n_labels = np.random.default_rng(0), 120
    parents = {child: (child - 4) // 3 for child in range(4, n_labels)}
    X, Y = dependent_labels(n_rows=200, n_labels=n_labels)
    for child, parent in parents.items():
        Y[:, child] &= Y[:, parent]
    model = lc.ProbabilisticClassifierChain(lc.LogisticLinks(0.3), hierarchy=parents, loss=loss)
    rows = rng.normal(size=(20, 6))
    predicted, proba = model.fit(X, Y).predict(rows), model.predict_proba(rows)
    for values in predicted, proba:
        assert (values[:, list(parents)] <= values[:, list(parents.values())]).all()
    drawn = model.sample(rows[:3], 20_000, random_state=0).mean(axis=1)
    np.testing.assert_allclose(proba[:3], drawn, atol=3 * BOUND)
