import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracle import dependent_labels
from scipy import sparse
from sklearn.dummy import DummyClassifier
from sklearn.metrics import roc_auc_score
from sklearn.neighbors import KNeighborsClassifier

import labelchain as lc
from labelchain._model.predictor import fitted_of

ROOT = Path(__file__).parents[2]
Chain = lc.ProbabilisticClassifierChain


def curved(seed, n_rows):
    """Labels that no line separates, of which the last two never go together."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, 4))
    ring, coin = np.hypot(X[:, 0], X[:, 1]) > 1.1, rng.random(n_rows) < 0.5
    Y = np.column_stack([ring, X[:, 0] * X[:, 2] > 0, ring & coin, ring & ~coin])
    return X, Y.astype(int)


@pytest.fixture(scope="module")
def fitted():
    return Chain(lc.AutoLinks(), random_state=0).fit(*curved(0, 400))


@pytest.fixture(scope="module")
def tickets():
    return lc.read_dataset(ROOT / "examples" / "tickets.csv", tags="tags")


def test_it_beats_linear_links_on_curves_and_learns_the_coupling(fitted):
    X, Y = curved(1, 500)
    assert fitted.score(X, Y) > Chain().fit(*curved(0, 400)).score(X, Y) + 0.2
    predicted = fitted.predict(X)
    assert (predicted[:, 2:].sum(axis=1) == predicted[:, 0]).mean() > 0.98
    assert abs(fitted.confidence(X).mean() - fitted.score(X, Y)) < 0.08


def test_search_and_marginals_are_those_of_one_normalised_distribution(fitted):
    X, sets = curved(1, 20)[0], (np.arange(16)[:, None] >> np.arange(4)) & 1
    proba = np.exp([fitted.joint_log_proba(X, np.tile(one, (20, 1))) for one in sets]).T
    assert_allclose(proba.sum(axis=1), 1)
    assert_allclose(fitted.predict_proba(X), proba @ sets, atol=1e-6)
    assert_allclose(np.exp(fitted.search(X).log_proba), proba.max(axis=1))
    assert_allclose(fitted.predict_proba(X[:1]), fitted.predict_proba(X)[:1], atol=1e-9)


def test_the_reported_scores_are_at_chance_on_noise_and_groups_stop_a_leak():
    rng = np.random.default_rng(0)
    groups = np.arange(100).repeat(4)
    X, Y = rng.normal(size=(100, 8))[groups], rng.integers(2, size=(100, 2))[groups]
    # Rows of a group are alike but not equal, so only `groups` can tell that they belong together.
    X = X + 1e-3 * rng.normal(size=X.shape)
    model = Chain(lc.AutoLinks(["logistic", "forest"]))
    assert fitted_of(model.fit(X, Y)).findings.scores["subset"] < 0.3
    assert fitted_of(model.fit(X, Y, groups=groups)).findings.scores["subset"] > 0.62


def test_results_repeat_for_any_number_of_threads(fitted):
    X = curved(1, 300)[0]
    again = Chain(lc.AutoLinks(), random_state=0, n_jobs=1).fit(*curved(0, 400))
    assert_array_equal(again.predict_proba(X), fitted.predict_proba(X))


def test_a_saved_model_needs_no_skops_and_no_pickle(fitted, tmp_path):
    X = curved(1, 50)[0]
    lc.save(fitted, tmp_path / "model.lc")
    np.save(tmp_path / "X.npy", X)
    program = (
        "import sys; sys.modules['skops'] = None\n"
        "import labelchain as lc, numpy as np\n"
        "np.save('out.npy', lc.load('model.lc').confidence(np.load('X.npy')))"
    )
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, check=True)
    assert_array_equal(np.load(tmp_path / "out.npy"), fitted.confidence(X))
    assert_array_equal(pickle.loads(pickle.dumps(fitted)).predict_proba(X), fitted.predict_proba(X))


def test_a_raw_table_with_text_categories_and_gaps(tickets, tmp_path):
    X, Y = tickets.X.copy(), pd.DataFrame(tickets.Y, columns=tickets.label_names)
    for number, name in enumerate(X):
        X[name] = X[name].mask(np.arange(len(X)) % 17 == number)
    model = Chain(lc.AutoLinks(), loss="macro-f1").fit(X[:120], Y[:120])
    assert roc_auc_score(Y[120:], model.predict_proba(X[120:]), average="micro") > 0.85
    lc.save(model, tmp_path / "model.lc")
    loaded = lc.load(tmp_path / "model.lc")
    assert_array_equal(loaded.predict(X), model.predict(X))
    assert_array_equal(loaded.predict(X[X.columns[::-1]].assign(more=1)), model.predict(X))
    for rows in (X, tickets.X):
        tags = [list(Y.columns[row == 1]) for row in model.predict(rows)]
        assert loaded.predict_tags(rows.to_dict("records")) == tags


def test_a_list_of_texts_is_read_by_its_characters():
    rng = np.random.default_rng(0)
    Y = rng.integers(2, size=(120, 2))
    texts = [f"word {'!!!' * a} {rng.integers(999)} {':-)' * b}" for a, b in Y]
    model = Chain(lc.AutoLinks()).fit(texts[:90], Y[:90])
    assert model.score(pd.Series(texts[90:]), Y[90:]) == 1


def test_weights_and_unknown_labels_count():
    X, Y = dependent_labels(n_rows=300)
    model = Chain(lc.AutoLinks(["logistic", "boosting", "forest"]))
    clean = model.fit(X, Y).predict_proba(X)
    flipped = np.where(np.arange(300)[:, None] % 3 == 0, 1 - Y, Y)
    for labels, weight in [
        (flipped, np.where(np.arange(300) % 3 == 0, 1e-6, 1)),
        (np.where(flipped == Y, Y, np.nan), None),
    ]:
        assert np.abs(model.fit(X, labels, weight).predict_proba(X) - clean).mean() < 0.06
    assert np.abs(model.fit(X, flipped).predict_proba(X) - clean).mean() > 0.12


def test_a_users_classifier_is_a_scorer_and_an_idle_one_is_dropped():
    model = Chain(lc.AutoLinks(["logistic", KNeighborsClassifier(15)])).fit(*curved(0, 400))
    assert fitted_of(model).findings.notes["scorers"].startswith("KNeighborsClassifier")
    model = Chain(lc.AutoLinks(["logistic", DummyClassifier()])).fit(*dependent_labels())
    assert fitted_of(model).findings.notes["scorers"] == "logistic 100%; dropped DummyClassifier."


def test_it_rules_out_the_empty_set_where_that_helps_unless_the_user_has_constraints():
    rng = np.random.default_rng(0)
    X, Y = rng.normal(size=(300, 2)), np.eye(30, dtype=int)[rng.integers(30, size=300)]
    model = Chain(lc.AutoLinks(["logistic"])).fit(X, Y)
    assert model.predict(X).any(axis=1).all()
    assert not model.set_params(constraints=lc.Constraints(max_labels=0)).predict(X).any()


def test_an_ensemble_shares_one_stack(tmp_path):
    X, Y = curved(0, 150)
    ensemble = lc.ChainEnsemble(Chain(lc.AutoLinks(["rbf"])), 3, random_state=0).fit(X, Y)
    members = np.mean([chain.predict_proba(X) for chain in ensemble.chains_], axis=0)
    assert_allclose(ensemble.predict_proba(X), members, atol=1e-6)
    lc.save(ensemble, tmp_path / "model.lc")
    assert (
        len({id(m.links.scorer) for m in fitted_of(lc.load(tmp_path / "model.lc")).mixture.members})
        == 1
    )


@pytest.mark.parametrize("n_rows", [5, 12])
def test_tiny_and_constant_data_fit(n_rows):
    Y = np.column_stack([np.arange(n_rows) % 2, np.zeros(n_rows), np.ones(n_rows)])
    for X in (np.ones((n_rows, 2)), np.full((n_rows, 1), np.nan), sparse.csr_array((n_rows, 80))):
        model = Chain(lc.AutoLinks()).fit(X, Y)
        assert model.predict(X)[:, 1:].tolist() == [[0, 1]] * n_rows
        assert np.isfinite(model.joint_log_proba(X, 1 - Y)).all()


@pytest.mark.parametrize(
    "params, n_rows, message",
    [
        ({"scorers": ["magic"]}, 50, "A scorer is one of logistic"),
        ({"scorers": "forest"}, 50, "must be a list"),
        ({"scorers": ["characters"]}, 50, "needs a column of text"),
        ({"embedding": "some/model"}, 50, "needs a column of text"),
        ({}, 4, "at least 5 rows"),
    ],
)
def test_refusals(params, n_rows, message):
    with pytest.raises(ValueError, match=message):
        Chain(lc.AutoLinks(**params)).fit(*curved(0, n_rows))
