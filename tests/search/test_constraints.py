import numpy as np
import pytest
from oracle import BACK_ENDS, RandomChain, f1, obeys

import labelchain as lc

pytestmark = pytest.mark.parametrize("back_end", BACK_ENDS)


def constrained_case(seed, n_labels=None):
    """Return a chain, satisfiable constraints (none for every fifth seed) and given labels."""
    chain = RandomChain(seed, n_labels, n_rows=6)
    constraints = lc.Constraints() if seed % 5 == 0 else chain.constraints()
    while not (allowed := chain.allowed(constraints)):
        constraints = chain.constraints()
    if seed % 2:
        return chain, constraints, None
    given = np.array(allowed, float)[chain.rng.integers(len(allowed), size=len(chain.X))]
    given[chain.rng.random(given.shape) < 0.6] = np.nan
    return chain, constraints, given


def conditional(chain, constraints, given, row):
    truth = chain.distribution(chain.X[row])
    allowed = chain.allowed(constraints, None if given is None else given[row])
    return {y: truth[y] for y in allowed}


@pytest.mark.parametrize("seed", range(80))
def test_search_and_top_k_match_brute_force(back_end, seed):
    chain, constraints, given = constrained_case(seed)
    model = chain.model(back_end, constraints=constraints)
    top = model.top_k(chain.X, 4, given=given)
    methods = ["exact", "exhaustive", "beam:128", "beam:2", "greedy"]
    found = {method: model.search(chain.X, method, given=given) for method in methods}
    assert top.optimal.all()
    for row in range(len(chain.X)):
        truth = conditional(chain, constraints, given, row)
        ranked = sorted(truth, key=truth.get, reverse=True)[:4]
        padding = 4 - len(ranked)
        assert list(map(tuple, top.labels[row])) == ranked + [(-1,) * chain.m] * padding
        np.testing.assert_allclose(
            np.exp(top.log_proba[row]), [*map(truth.get, ranked), *[0] * padding]
        )
        for method, result in found.items():
            labels = tuple(result.labels[row])
            assert np.exp(result.log_proba[row]) == pytest.approx(truth[labels])
            assert result.optimal[row] or method in ("beam:2", "greedy")
            assert labels == ranked[0] or not result.optimal[row]


@pytest.mark.parametrize("seed", range(50))
def test_marginals_and_losses_match_brute_force(back_end, seed):
    chain, constraints, given = constrained_case(seed, n_labels=1 + seed % 6)
    model = chain.model(back_end, constraints=constraints)
    proba = model.predict_proba(chain.X, given=given)
    gains = {"f1": f1, "hamming": lambda truth, guess: np.equal(truth, guess).sum()}
    predicted = {loss: model.set_params(loss=loss).predict(chain.X, given=given) for loss in gains}
    for row in range(3):
        truth = conditional(chain, constraints, given, row)
        np.testing.assert_allclose(proba[row], np.average(list(truth), 0, list(truth.values())))
        for loss, gain in gains.items():
            value = {h: sum(p * gain(y, h) for y, p in truth.items()) for h in truth}
            assert value[tuple(predicted[loss][row])] == pytest.approx(max(value.values()))


@pytest.mark.parametrize("with_given", [False, True])
@pytest.mark.parametrize("bounds", [{}, {"min_labels": 3, "max_labels": 5}])
def test_sampled_beliefs_are_near_the_enumerated_ones(back_end, bounds, with_given):
    chain = RandomChain(1, n_labels=15, n_rows=2, scale=0.6, bias=-1.2)
    model = chain.model(back_end, constraints=lc.Constraints(**bounds), n_samples=20_000)
    sets = np.arange(2**15)[:, None] >> np.arange(15) & 1
    sets = sets[[obeys(y, model.constraints) for y in sets.tolist()]]
    given = None
    if with_given:
        given = np.full((2, 15), np.nan)
        given[:, [3, 8]] = 1, 0
        sets = sets[(sets[:, 3] == 1) & (sets[:, 8] == 0)]
    proba = model.predict_proba(chain.X, given=given)
    guesses = {
        loss: model.set_params(loss=loss).predict(chain.X, given=given)
        for loss in ("f1", "hamming")
    }
    for row, x in enumerate(chain.X):
        p = np.exp(model.joint_log_proba(np.tile(x, (len(sets), 1)), sets))
        p /= p.sum()
        np.testing.assert_allclose(proba[row], p @ sets, atol=0.03)
        assert all(guess[row].tolist() in sets.tolist() for guess in guesses.values())
        rivals = np.vstack([guesses["f1"][row], sets[np.argsort(-p)[:200]]])
        sizes = sets.sum(axis=1)[:, None] + rivals.sum(axis=1)
        expected_f1 = p @ np.where(sizes, 2 * sets @ rivals.T / np.maximum(sizes, 1), 1)
        assert expected_f1[0] >= expected_f1.max() - 0.01


@pytest.mark.parametrize("constraints", [None, lc.Constraints(min_labels=9)])
def test_sampled_marginals_do_not_depend_on_a_rows_place(back_end, constraints):
    chain = RandomChain(2, n_labels=16, n_rows=5)
    model = chain.model(back_end, constraints=constraints)
    proba = model.predict_proba(chain.X)
    np.testing.assert_allclose(model.predict_proba(chain.X[::-1])[::-1], proba, atol=1e-12)
    np.testing.assert_allclose(model.predict_proba(chain.X[3:4]), proba[3:4], atol=1e-12)


def test_samples_follow_the_conditional_distribution(back_end):
    chain, constraints = (
        RandomChain(3, n_labels=4, n_rows=1),
        lc.Constraints(min_labels=1, max_labels=2),
    )
    draws = chain.model(back_end, constraints=constraints, random_state=0).sample(chain.X, 20_000)[
        0
    ]
    truth = conditional(chain, constraints, None, 0)
    assert set(map(tuple, draws)) <= set(truth)
    for labels, p in truth.items():
        assert (draws == labels).all(axis=1).mean() == pytest.approx(
            p / sum(truth.values()), abs=0.015
        )


@pytest.mark.parametrize(
    "rules",
    [
        {"min_labels": 5},
        {"min_labels": 3, "excludes": [(0, 1), (2, 3)]},
        {"min_labels": 1, "max_labels": 1, "implies": [(0, 1), (1, 0), (2, 0), (3, 0)]},
        {"max_labels": 0, "seen_only": True},
    ],
)
def test_impossible_constraints_are_refused(back_end, rules):
    chain = RandomChain(0, n_labels=4)
    chain.seen[:, 0] = 1
    with pytest.raises(ValueError, match="cannot be met"):
        chain.model(back_end, constraints=lc.Constraints(**rules)).predict(chain.X)


@pytest.mark.parametrize("loss", ["subset", "f1"])
@pytest.mark.parametrize(
    "rules",
    [{"excludes": [(0, 1)]}, {"max_labels": 1}, {"implies": [(0, 3)]}, {"seen_only": True}],
)
def test_a_clash_with_given_labels_names_the_row(back_end, rules, loss):
    chain = RandomChain(0, n_labels=4, n_rows=5000)
    chain.seen[:, 0] = 0
    given = np.full((5000, 4), np.nan)
    given[4321] = 1, 1, np.nan, 0
    model = chain.model(back_end, constraints=lc.Constraints(**rules), loss=loss)
    with pytest.raises(ValueError, match=r"cannot be met.*row 4321"):
        model.predict(chain.X, given=given)


@pytest.mark.filterwarnings("ignore::labelchain.SearchBudgetWarning")
@pytest.mark.parametrize("method", ["exact:50", "greedy"])
def test_constraints_hold_where_the_search_keeps_meeting_dead_ends(back_end, method):
    chain = RandomChain(0, n_labels=40, n_rows=2, scale=0.3, bias=-3)
    chain.order = np.arange(40)
    # Half of a ring of labels, with no two neighbours.
    constraints = lc.Constraints(min_labels=20, excludes=[(j, (j + 1) % 40) for j in range(40)])
    predicted = chain.model(back_end, constraints=constraints, inference=method).predict(chain.X)
    assert all(obeys(y, constraints) for y in predicted)


@pytest.mark.parametrize(
    ("params", "call", "message"),
    [
        (
            {"inference": "mc:5", "constraints": lc.Constraints(min_labels=1)},
            "predict",
            "mc:5.*constraints",
        ),
        ({"inference": "greedy", "loss": "f1"}, "predict", "f1.*greedy"),
    ],
)
def test_unsupported_combinations_are_refused_by_name(back_end, params, call, message):
    chain = RandomChain(0, n_labels=20)
    with pytest.raises(ValueError, match=message):
        getattr(chain.model(back_end, **params), call)(chain.X)


@pytest.mark.parametrize("method", ["exact", "greedy"])
def test_exactly_one_label_from_each_group(back_end, method):
    chain = RandomChain(0, n_labels=32, n_rows=4)
    chain.order, chain.intercepts = np.arange(32), np.full(32, -3.0)
    chain.slopes = [np.r_[slopes[:3] * 9, np.zeros(len(slopes) - 3)] for slopes in chain.slopes]
    groups = np.arange(32).reshape(4, 8)
    rules = lc.Constraints(min_labels=4, excludes=groups)
    model = chain.model(back_end, constraints=rules)
    found = model.search(chain.X, method)
    assert (found.labels[:, groups].sum(axis=2) == 1).all()
    if method == "greedy":
        assert (found.nodes == 33).all()
    else:
        logits = chain.X @ np.array([slopes[:3] for slopes in chain.slopes]).T
        assert found.optimal.all()
        assert (found.labels[:, groups].argmax(axis=2) == logits[:, groups].argmax(axis=2)).all()


@pytest.mark.parametrize("seed", range(12))
def test_bundles_of_exclusions_never_cut_off_an_allowed_set(back_end, seed):
    chain = RandomChain(seed, n_labels=8, n_rows=2)
    groups = [chain.rng.permutation(8)[:size].tolist() for size in (3, 3, 2)]
    rules = lc.Constraints(min_labels=3, excludes=groups, implies=[chain.rng.permutation(8)[:2]])
    top, allowed = (
        chain.model(back_end, constraints=rules).top_k(chain.X, 256),
        chain.allowed(rules),
    )
    assert sorted(map(tuple, top.labels[0, top.log_proba[0] > -np.inf])) == allowed
