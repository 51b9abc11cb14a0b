import numpy as np
import pytest
from class_oracle import RandomTargets
from numpy.testing import assert_allclose, assert_array_equal
from oracle import BACK_ENDS

import labelchain as lc

pytestmark = pytest.mark.parametrize("back_end", BACK_ENDS)


@pytest.mark.parametrize("scale", [0.3, 2, 12])
def test_exact_search_and_top_k_are_brute_force(back_end, scale):
    for seed in range(8):
        chain = RandomTargets(seed, scale=scale)
        model = chain.model(back_end)
        for given in (None, chain.some_given()):
            top, predicted = (
                model.top_k(chain.X, 5, given=given),
                model.predict(chain.X, given=given),
            )
            exhaustive = model.search(chain.X, "exhaustive", given=given)
            assert top.optimal.all() and exhaustive.optimal.all()
            for row, x in enumerate(chain.X):
                classes, proba = chain.ranked(x, None if given is None else given[row])
                n_found = min(5, len(proba))
                assert (
                    predicted[row].tolist()
                    == exhaustive.labels[row].tolist()
                    == classes[0].tolist()
                )
                assert_allclose(np.exp(top.log_proba[row, :n_found]), proba[:5], atol=1e-12)
                assert top.labels[row, 0].tolist() == classes[0].tolist()
                assert all(one is None for one in top.labels[row, n_found:].ravel())


def test_the_papers_methods_follow_their_definitions(back_end):
    for seed in range(8):
        chain = RandomTargets(seed, scale=0.7)
        model = chain.model(back_end)
        modes = model.predict(chain.X)
        expected = {
            f"epsilon:{e}": [chain.epsilon(x, e) for x in chain.X] for e in (0, 0.05, 0.25, 0.5)
        }
        for name, width in {"greedy": 1, "beam:2": 2, "beam:7": 7}.items():
            walks = [chain.beam(x, width) for x in chain.X]
            expected[name] = [(chain.columns(kept[0][1]), count) for kept, count in walks]
        for method, answers in expected.items():
            found = model.search(chain.X, method)
            assert_array_equal(found.labels, [classes for classes, _ in answers], method)
            assert_array_equal(found.nodes, [count for _, count in answers], method)
            assert_array_equal(found.labels[found.optimal], modes[found.optimal])
        assert_array_equal(model.search(chain.X, "emc:3000").labels, modes)
        drawn = model.search(chain.X, "mc:3000")
        assert (
            np.exp(model.joint_log_proba(chain.X, modes)) - np.exp(drawn.log_proba) < 0.04
        ).all()


def test_greedy_is_scikit_learns_chain(back_end):
    chain = RandomTargets(1, [3, 5, 2, 4], n_rows=200)
    theirs = chain.sklearn_chain()
    theirs.chain_method_ = "predict"
    assert_array_equal(
        chain.model(back_end, inference="greedy").predict(chain.X), theirs.predict(chain.X)
    )


@pytest.mark.parametrize("sizes, tolerance", [(None, 1e-9), ([6, 5, 2, 7, 4, 3], 0.06)])
def test_marginals_evidence_and_hamming_are_brute_force(back_end, sizes, tolerance):
    for seed in range(2 if sizes else 8):
        chain = RandomTargets(seed, sizes, n_rows=4, scale=1.5)
        model = chain.model(back_end, n_samples=400 if sizes else 2000, loss="hamming")
        for given in (None, chain.some_given()):
            proba, decided = (
                model.predict_proba(chain.X, given=given),
                model.predict(chain.X, given=given),
            )
            evidence = None if given is None else np.exp(model.joint_log_proba(chain.X, given))
            for row, x in enumerate(chain.X):
                own = None if given is None else given[row]
                slack = tolerance if given is None else max(tolerance, 0.01)
                for target, exact in enumerate(chain.marginals(x, own)):
                    assert_allclose(proba[target][row], exact, atol=slack)
                    chosen = exact[chain.classes[target] == decided[row, target]]
                    assert chosen >= exact.max() - 2 * slack
                if evidence is not None:
                    assert_allclose(evidence[row], chain.ranked(x, own)[1].sum(), rtol=2 * slack)


def test_samples_follow_the_distribution(back_end):
    chain = RandomTargets(3, [3, 2, 4], n_rows=3)
    samples = chain.model(back_end).sample(chain.X, 20_000, random_state=0)
    for x, drawn in zip(chain.X, samples, strict=True):
        classes, proba = chain.ranked(x)
        assert_allclose((drawn[:, None] == classes).all(axis=2).mean(axis=0), proba, atol=0.012)


def test_a_search_that_runs_out_says_so_and_claims_no_proof(back_end):
    chain = RandomTargets(0, [5] * 6, n_rows=6, scale=0.05)
    model, best = chain.model(back_end, inference="exact:12"), chain.model(back_end).search(chain.X)
    with pytest.warns(lc.SearchBudgetWarning):
        found = model.search(chain.X)
    with pytest.warns(lc.SearchBudgetWarning):
        assert_array_equal(model.predict(chain.X), found.labels)
    assert best.optimal.all() and not found.optimal.any()
    assert_allclose(found.log_proba, model.joint_log_proba(chain.X, found.labels))
