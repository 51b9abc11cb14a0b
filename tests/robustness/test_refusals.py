"""Bad arguments and input past the limits end in our own error."""

import numpy as np
import pytest
from oracle import RandomChain, dependent_labels
from scipy import sparse

import labelchain as lc
from labelchain._search.strategies import as_strategy
from labelchain._util.errors import InputError

X, Y = dependent_labels(n_rows=30)


def test_method_strings_parse_or_are_refused():
    rng = np.random.default_rng(0)
    names = ["exact", "greedy", "Beam", " mc", "emc", "epsilon", "exhaustive", "", "x", "\0"]
    values = [
        "0",
        "3",
        "-1",
        "0.25",
        "1e-3",
        "nan",
        "inf",
        "9" * 5000,
        "",
        " 7 ",
        "٣",
        "²",
        "1_0",
        "1e400",
    ]
    parsed = 0
    for _ in range(3000):
        text = ":".join([rng.choice(names), *rng.choice(values, rng.integers(4))])
        try:
            strategy = as_strategy(text)
        except InputError:
            continue
        parsed += 1
        assert as_strategy(str(strategy)) == strategy
    assert 100 < parsed < 2000


@pytest.mark.parametrize(
    "call",
    [
        lambda model, X: model.search(X, "beam:1000001"),
        lambda model, X: model.search(X, "beam:1000000"),
        lambda model, X: model.search(X, "mc:1000000"),
        lambda model, X: model.search(X, lc.EpsilonApproximate(0, 10**9)),
        lambda model, X: model.top_k(X, 10**6),
        lambda model, X: model.sample(X.repeat(1000, axis=0), 100_000),
        lambda model, X: model.fit(X, sparse.csr_array((len(X), 10_001))),
    ],
)
def test_requests_past_a_limit_are_refused(call):
    chain = RandomChain(0, n_labels=100)
    with pytest.raises(InputError, match=r"limit|whole number"):
        call(chain.model("compiled"), chain.X)


@pytest.mark.parametrize(
    "params",
    [
        {"loss": "f2"},
        {"inference": 3},
        {"inference": "independent"},
        {"constraints": {"min_labels": 1}},
        {"n_jobs": 0},
        {"n_samples": 0},
        {"estimator": "forest"},
        {"order_budget": 0},
    ],
    ids=str,
)
def test_bad_parameters_are_refused_at_fit_by_name(params):
    ((name, value),) = params.items()
    with pytest.raises(InputError, match=value if value == "independent" else name):
        lc.ProbabilisticClassifierChain(**params).fit(X, Y)


@pytest.mark.parametrize(
    "rules",
    [
        {"min_labels": -1},
        {"min_labels": 3, "max_labels": 2},
        {"implies": ("a", "b")},
        {"implies": [(0, 1, 2)]},
        {"excludes": [0, 1]},
        {"seen_only": "no"},
    ],
    ids=str,
)
def test_malformed_constraints_are_refused_by_name(rules):
    with pytest.raises(InputError, match=next(iter(rules))):
        lc.Constraints(**rules)


@pytest.mark.parametrize(
    ("part", "value"), [("indices", 10**6), ("indices", -5), ("indptr", 10**6), ("indptr", -3)]
)
def test_sparse_indices_out_of_range_never_reach_memory(part, value):
    broken = sparse.csr_matrix(X)
    getattr(broken, part)[3] = value
    chain = lc.ProbabilisticClassifierChain().fit(X, Y)
    for call in (chain.predict, chain.predict_proba, lambda rows: chain.fit(rows, Y)):
        with pytest.raises(InputError, match="malformed sparse"):
            call(broken)


def test_shapes_are_checked():
    chain = lc.ProbabilisticClassifierChain().fit(X, Y)
    for call in (
        lambda: chain.predict(X[:, :3]),
        lambda: chain.search(X, given=Y[:5]),
        lambda: chain.joint_log_proba(X, Y[:, :2]),
        lambda: chain.search(X, given=Y * 2),
        lambda: chain.predict(np.full_like(X, 1.7e308) * np.sign(chain.coef_[0])),
    ):
        with pytest.raises(InputError):
            call()
