"""A scorer is all that a new model needs: the compiled kernels do the rest."""

import itertools

import numpy as np
import pytest
from oracle import obeys

import labelchain as lc
from labelchain._links.scored import ScoredLinks
from labelchain._model.fitted import FittedChain, Reader
from labelchain._model.inference.mixture import Member, Mixture
from labelchain._model.predictor import with_fit
from labelchain._search.sweep import SweptTrees


class WaveScorer:
    views = reads = ()

    def __init__(self, n_labels):
        self.rates = np.arange(1.0, n_labels + 1)

    def prepare(self, X):
        return np.asarray(X, float)

    def score(self, X, rows):
        return 3 * np.sin(X[rows] * self.rates) - 1

    def row_cost(self, X):
        return len(self.rates)


@pytest.mark.parametrize(("n_labels", "error"), [(6, 1e-9), (15, 0.02)])
@pytest.mark.parametrize(
    "rules", [{}, {"min_labels": 3, "implies": [(0, 4)], "excludes": [(1, 2)]}]
)
def test_a_scorer_of_its_own_gets_every_method(monkeypatch, n_labels, error, rules):
    monkeypatch.delattr(SweptTrees, "__init__")
    rng, constraints = np.random.default_rng(0), lc.Constraints(**rules)
    X, coupling = rng.normal(size=(5, 1)), np.triu(rng.normal(size=(n_labels, n_labels)), 1)
    member = Member(ScoredLinks(WaveScorer(n_labels), coupling), np.arange(n_labels))
    names, seen = list(map(str, range(n_labels))), np.empty((0, (n_labels + 7) // 8), np.uint8)
    model = lc.ProbabilisticClassifierChain(constraints=constraints)
    with_fit(model, FittedChain(Reader("Waves", n_features=1), Mixture([member], names, seen, 0)))

    sets = np.array(
        [y for y in itertools.product((0, 1), repeat=n_labels) if obeys(y, constraints)]
    )
    logits = member.links.scorer.score(X, slice(None))[:, None] + sets @ coupling
    proba = np.exp(-np.logaddexp(0, logits * (1 - 2 * sets)).sum(axis=2))
    top = model.top_k(X, 3)
    assert top.optimal.all()
    np.testing.assert_array_equal(top.labels, sets[np.argsort(-proba)[:, :3]])
    np.testing.assert_array_equal(model.predict(X), top.labels[:, 0])
    marginals = proba @ sets / proba.sum(axis=1, keepdims=True)
    np.testing.assert_allclose(model.predict_proba(X), marginals, atol=error)
