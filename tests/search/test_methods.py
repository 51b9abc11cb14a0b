import warnings

import numpy as np
import pytest
from oracle import BACK_ENDS, RandomChain, logistic_link, wrap
from scipy.special import logit

import labelchain as lc

pytestmark = pytest.mark.parametrize("back_end", BACK_ENDS)
METHODS = ["exact", "greedy", "exhaustive", "epsilon:0", "epsilon:0.2", "beam:2", "mc:9", "emc:9"]
WORKED_TREE = {(): 0.6, (0,): 0.8, (1,): 0.6, (0, 0): 0.6, (0, 1): 0.7, (1, 0): 1.0, (1, 1): 0.6}


class TableLink:
    classes_ = np.array([0, 1])

    def predict_proba(self, X):
        p = np.array([WORKED_TREE[tuple(int(v) for v in row[1:])] for row in X])
        return np.column_stack([1 - p, p])


def worked_tree(back_end):
    if back_end == "sweep":
        return wrap([TableLink()] * 3, [0, 1, 2], 1)
    # A linear last link can match three of its four prefixes. (0, 0) gives way: it has
    # probability 0.08, too little to matter to any method.
    last = [0, logit(0.6) - logit(0.7), logit(0.6) - 40], 40 + logit(0.7) - logit(0.6)
    lines = [([0], logit(0.6)), ([0, logit(0.6) - logit(0.8)], logit(0.8)), last]
    return wrap([logistic_link(*line, back_end) for line in lines], [0, 1, 2], 1)


@pytest.mark.parametrize(
    ("method", "labels", "probability", "nodes"),
    [
        ("greedy", [1, 1, 1], 0.216, 4),
        ("epsilon:0.5", [1, 1, 1], 0.216, 4),
        ("beam:1", [1, 1, 1], 0.216, 4),
        ("epsilon:0.25", [0, 1, 1], 0.224, 7),
        ("beam:2", [0, 1, 1], 0.224, 7),
        ("epsilon:0", [1, 0, 1], 0.24, 7),
        ("exhaustive", [1, 0, 1], 0.24, 15),
        ("beam:3", [1, 0, 1], 0.24, 9),
        ("emc:200", [1, 0, 1], 0.24, 600),
        ("exact", [1, 0, 1], 0.24, None),
    ],
)
def test_worked_tree_of_the_paper(back_end, method, labels, probability, nodes):
    found = worked_tree(back_end).search(np.zeros((1, 1)), method)
    assert found.labels.tolist() == [labels]
    assert np.exp(found.log_proba[0]) == pytest.approx(probability)
    assert nodes is None or found.nodes[0] == nodes
    assert found.optimal[0] == (probability == 0.24)


@pytest.mark.parametrize("seed", range(25))
def test_every_method_matches_its_plain_statement(back_end, seed):
    chain = RandomChain(seed, scale=[0.3, 1, 3][seed % 3])
    model, m = chain.model(back_end), chain.m
    truths = [chain.distribution(x) for x in chain.X]
    modes = [max(truth, key=truth.get) for truth in truths]
    expected = {
        "exact": [(mode, None) for mode in modes],
        "exhaustive": [(mode, 2 ** (m + 1) - 1) for mode in modes],
        f"beam:{2**m}": [(mode, 2 ** (m + 1) - 1) for mode in modes],
        "greedy": [(chain.beam(x, 1)[0], m + 1) for x in chain.X],
        "epsilon:0.5": [(chain.beam(x, 1)[0], m + 1) for x in chain.X],
        **{f"beam:{w}": [chain.beam(x, w) for x in chain.X] for w in (1, 2, 3, 10)},
        **{f"epsilon:{e}": [chain.epsilon(x, e) for x in chain.X] for e in (0, 0.05, 0.25, 1)},
    }
    for method in [*expected, "mc:7", "emc:7"]:
        found = model.search(chain.X, method)
        for row, truth in enumerate(truths):
            labels = tuple(found.labels[row])
            assert np.exp(found.log_proba[row]) == pytest.approx(truth[labels], rel=1e-9)
            assert labels == modes[row] or not found.optimal[row]
            wanted, nodes = expected[method][row] if method in expected else (labels, 7 * m)
            assert labels == wanted, method
            assert nodes is None or found.nodes[row] == nodes, method
        if method in ("exact", "exhaustive", "epsilon:0"):
            assert found.optimal.all()


@pytest.mark.parametrize("k", [1, 2, 3])
def test_epsilon_keeps_its_regret_bound(back_end, k):
    chain = RandomChain(k, n_labels=7, n_rows=200)
    model = chain.model(back_end)
    best = np.exp(model.search(chain.X, "exhaustive").log_proba)
    found = np.exp(model.search(chain.X, lc.EpsilonApproximate(2.0**-k)).log_proba)
    assert (best - found <= 2.0**-k - 2.0**-7).all()
    np.testing.assert_allclose(found[best >= 2.0**-k], best[best >= 2.0**-k])


@pytest.mark.parametrize("method", METHODS[:6])
def test_zero_wins_between_equal_siblings(back_end, method):
    chain = RandomChain(0, n_labels=4, scale=0)
    assert not chain.model(back_end).search(chain.X, method).labels.any()


def test_samples_converge_to_the_distribution(back_end):
    chain = RandomChain(3, n_labels=4, n_rows=1)
    model, truth = chain.model(back_end, random_state=0), chain.distribution(chain.X[0])
    along_samples = model.sample(chain.X, 40_000)[0]
    along_rows = model.sample(chain.X.repeat(40_000, axis=0), 1)[:, 0]
    for draws in (along_samples, along_rows):
        for labels, probability in truth.items():
            assert (draws == labels).all(axis=1).mean() == pytest.approx(probability, abs=0.01)
    assert tuple(model.search(chain.X, "mc:20000").labels[0]) == max(truth, key=truth.get)


def test_monte_carlo_picks_from_the_draws_of_sample(back_end):
    chain = RandomChain(4, n_labels=5, n_rows=60)
    model = chain.model(back_end, random_state=1)
    frequent, probable = model.search(chain.X, "mc:6"), model.search(chain.X, "emc:6")
    for row, drawn in enumerate(model.sample(chain.X, 6).tolist()):
        truth = chain.distribution(chain.X[row])
        assert frequent.labels[row].tolist() == max(drawn, key=drawn.count)
        assert probable.labels[row].tolist() == max(drawn, key=lambda y: truth[tuple(y)])


@pytest.mark.parametrize("method", METHODS)
def test_threads_and_back_ends_agree(back_end, method):
    chain = RandomChain(5, n_labels=6, n_rows=3000)
    reference = chain.model("compiled", n_jobs=1, random_state=2).search(chain.X, method)
    found = chain.model(back_end, n_jobs=3, random_state=2).search(chain.X, method)
    np.testing.assert_array_equal(found.labels, reference.labels)
    np.testing.assert_allclose(found.log_proba, reference.log_proba, atol=1e-12)


@pytest.mark.parametrize("strategy", [lc.Exact(max_nodes=60), lc.EpsilonApproximate(0, 60)])
def test_a_spent_budget_warns_once_and_beats_the_beam(back_end, strategy):
    chain = RandomChain(6, n_labels=30, n_rows=40, scale=0.3)
    model = chain.model(back_end)
    with pytest.warns(lc.SearchBudgetWarning, match="40 of 40 rows") as caught:
        found = model.search(chain.X, strategy)
    assert len(caught) == 1
    assert not found.optimal.any()
    np.testing.assert_allclose(found.log_proba, model.joint_log_proba(chain.X, found.labels))
    beam = model.search(chain.X, "beam:10").log_proba
    assert (
        found.log_proba >= np.maximum(beam, model.search(chain.X, "greedy").log_proba) - 1e-9
    ).all()
    assert (found.log_proba > beam + 1e-6).any()


@pytest.mark.parametrize("max_nodes", [1, 12, 25, 60])
def test_optimal_is_never_claimed_wrongly_under_a_budget(back_end, max_nodes):
    chain = RandomChain(max_nodes, n_labels=10, n_rows=200)
    model = chain.model(back_end, inference=lc.Exact(max_nodes))
    with warnings.catch_warnings(action="ignore", category=lc.SearchBudgetWarning):
        found, top = model.search(chain.X), model.top_k(chain.X, 3)
    best = model.set_params(inference="exhaustive").top_k(chain.X, 3)
    assert not top.optimal.all()
    np.testing.assert_array_equal(found.labels[found.optimal], best.labels[found.optimal, 0])
    np.testing.assert_array_equal(top.labels[top.optimal], best.labels[top.optimal])
    assert all(len(np.unique(sets, axis=0)) == 3 for sets in top.labels)


def test_exhaustive_refuses_many_labels_and_names_exact(back_end):
    chain = RandomChain(0, n_labels=40)
    with pytest.raises(ValueError, match=r"40 labels.*exact"):
        chain.model(back_end).search(chain.X, "exhaustive")


@pytest.mark.parametrize("scale", [100, 1e4, 1e200])
@pytest.mark.parametrize("method", METHODS)
def test_huge_logits_do_not_overflow(back_end, method, scale):
    chain = RandomChain(7, n_labels=6, n_rows=30, scale=scale)
    model = chain.model(back_end)
    found = model.search(chain.X, method)
    for row, x in enumerate(chain.X):
        truth = chain.distribution(x)
        assert np.exp(found.log_proba[row]) == pytest.approx(truth[tuple(found.labels[row])])
    assert np.isfinite(model.joint_log_proba(chain.X, 1 - found.labels)).all()


def test_thousands_of_labels_do_not_underflow(back_end):
    m = 2500
    links = [logistic_link(np.zeros(1 + j), 0.2 if j % 2 else -0.2, back_end) for j in range(m)]
    model, X = wrap(links, np.arange(m), 1), np.zeros((1, 1))
    methods = ["greedy", "beam:2"] + ["exact:5000", "epsilon:0.25"] * (back_end == "compiled")
    for method in methods:
        with warnings.catch_warnings(action="ignore", category=lc.SearchBudgetWarning):
            found = model.search(X, method)
        assert found.labels[0].tolist() == [0, 1] * (m // 2)
        assert found.log_proba[0] == pytest.approx(-m * np.log1p(np.exp(-0.2)))
    assert model.joint_log_proba(X, found.labels) == pytest.approx(found.log_proba)
