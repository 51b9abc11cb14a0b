import tracemalloc
import warnings

import numpy as np
import pytest
from oracle import dependent_labels
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import brier_score_loss
from sklearn_versions import logistic

import labelchain as lc
from labelchain._labels.training_data import balanced_folds
from labelchain._util.seeds import fixed_seed

pytestmark = pytest.mark.filterwarnings("error::sklearn.exceptions.ConvergenceWarning")


def objective(inputs, y, slopes, intercept, C):
    return (
        np.logaddexp(0, (inputs @ slopes + intercept) * (1 - 2 * y)).sum() + slopes @ slopes / 2 / C
    )


def assert_matches_scikit_learn(X, Y, C, form, links=None):
    chain = lc.ProbabilisticClassifierChain(lc.LogisticLinks(C=C)).fit(form(X), Y)
    for j in links or range(Y.shape[1]):
        inputs, y = np.c_[X, Y[:, :j]], Y[:, j]
        # Centring changes only the intercept, and lets the reference converge on any column.
        centred = inputs - inputs.mean(axis=0)
        reference = logistic(C, solver="newton-cholesky", tol=1e-10, max_iter=500)
        with warnings.catch_warnings(action="ignore"):
            reference.fit(centred, y)
        theirs = objective(centred, y, reference.coef_[0], reference.intercept_[0], C)
        ours = objective(
            inputs, y, np.r_[chain.coef_[j], chain.label_coef_[j, :j]], chain.intercept_[j], C
        )
        assert ours <= theirs * 1.001


def awkward(kind):
    X, Y = dependent_labels(3, n_rows=121, n_features=12, n_labels=19)
    if kind == "unscaled":
        X = X * 10.0 ** np.arange(-4, 8) + np.r_[2000, 1.7e9, np.zeros(10)]
    if kind == "mostly zero":
        X = np.where(X > 0.8, X, 0)
    if kind == "separable":
        Y[:, :12] = X > 0
    if kind == "wide":
        X = np.c_[X, np.random.default_rng(0).normal(size=(121, 500))][:40]
        Y = Y[:40, :3]
    if kind == "one positive":
        Y[:, 1] = np.arange(121) == 5
    if kind == "collinear":
        X = np.c_[X, X, np.ones(121), Y[:, 0]]
    return X, Y


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("C", [0.001, 1.0, 1000.0])
@pytest.mark.parametrize(
    "kind", ["plain", "unscaled", "mostly zero", "separable", "wide", "one positive", "collinear"]
)
def test_objective_is_within_a_thousandth_of_scikit_learns(kind, C, form):
    assert_matches_scikit_learn(*awkward(kind), C, form)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("C", [1.0, 1000.0])
@pytest.mark.parametrize("name", ["flags", "emotions", "image", "enron"])
def test_objective_on_real_data(real_data, name, C, form):
    data = lc.fetch_dataset(name)
    X = data.X.toarray() if sparse.issparse(data.X) else data.X
    assert_matches_scikit_learn(X, data.Y, C, form, links=[0, 4])


def test_each_link_takes_the_c_with_the_lowest_brier_score():
    X, Y = dependent_labels(n_rows=120, n_features=15, n_labels=3)
    Y[:, 1] = X[:, 0] > 0
    Y[:, 2] = np.random.default_rng(5).integers(2, size=120)
    grid = [0.001, 0.1, 10.0]
    chain = lc.ProbabilisticClassifierChain(
        lc.LogisticLinks(grid, n_repeats=2, random_state=3)
    ).fit(X, Y)
    rng = np.random.default_rng(fixed_seed(3))
    splits = [
        folds == fold for folds in [balanced_folds(Y, 2, rng) for _ in range(2)] for fold in (0, 1)
    ]

    def brier(j, C):
        inputs, y = np.c_[X, Y[:, :j]], Y[:, j]
        fits = [(logistic(C).fit(inputs[~held], y[~held]), held) for held in splits]
        return sum(
            brier_score_loss(y[held], fit.predict_proba(inputs[held])[:, 1]) for fit, held in fits
        )

    assert chain.C_.tolist() == [min(grid, key=lambda C: brier(j, C)) for j in range(3)]
    assert len(set(chain.C_)) > 1


def test_training_does_not_depend_on_threads():
    X, Y = dependent_labels(n_labels=40)
    one, three = (lc.ProbabilisticClassifierChain(n_jobs=n).fit(X, Y).coef_ for n in (1, 3))
    np.testing.assert_array_equal(one, three)


def test_it_warns_when_it_has_not_converged():
    with pytest.warns(ConvergenceWarning, match="max_iter"):
        lc.ProbabilisticClassifierChain(lc.LogisticLinks(1000.0, max_iter=1)).fit(
            *awkward("separable")
        )


def test_sparse_x_stays_sparse():
    rng = np.random.default_rng(0)
    X = sparse.random_array((4000, 20_000), density=5e-4, format="csr", random_state=rng)
    Y = rng.integers(2, size=(4000, 8))
    chain = lc.ProbabilisticClassifierChain(lc.LogisticLinks(1.0)).fit(X[:9], Y[:9])
    chain.predict(X[:9])
    tracemalloc.start()
    chain.fit(X, Y).predict(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4000 * 20_000 * 8 / 20


def test_empty_columns_change_nothing():
    X, Y = awkward("mostly zero")
    narrow = sparse.csr_array(X)
    wide = sparse.csr_array(
        (narrow.data, narrow.indices * 10_000, narrow.indptr), (len(X), 200_000)
    )
    expected, found = (
        lc.ProbabilisticClassifierChain().fit(form, Y).coef_ for form in (narrow, wide)
    )
    np.testing.assert_array_equal(found[:, :120_000:10_000], expected)
    assert np.count_nonzero(found) == np.count_nonzero(expected)


@pytest.mark.parametrize("C", [0, -1.0, [], [1, np.nan], "1", None])
def test_bad_c_is_refused(C):
    with pytest.raises(ValueError, match="C must be"):
        lc.ProbabilisticClassifierChain(lc.LogisticLinks(C)).fit(*dependent_labels())


@pytest.mark.parametrize("n_folds", [2, 5])
def test_folds_are_balanced_over_rare_labels_too(n_folds):
    rng = np.random.default_rng(0)
    Y = (rng.random((600, 12)) < np.geomspace(0.01, 0.5, 12)).astype(int)
    folds = balanced_folds(Y, n_folds, rng)
    counts = np.array([Y[folds == fold].sum(axis=0) for fold in range(n_folds)])
    assert np.ptp(counts, axis=0).max() <= 2
    assert np.ptp(np.bincount(folds)) <= 2


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_sorting_many_rows_by_fold_changes_nothing(form, monkeypatch):
    X, Y = dependent_labels(5, n_rows=9000, n_features=6, n_labels=4)
    X[:, 0] += 50
    weight = np.random.default_rng(0).integers(0, 40, len(Y)) * (1 + 3 * Y[:, 0])
    given = form(X.copy())

    def fit():
        learner = lc.LogisticLinks([1e-6, 1e-5, 1e-4])
        return lc.ProbabilisticClassifierChain(learner).fit(given, Y, sample_weight=weight)

    in_fold_order = fit()
    assert (sparse.csr_array(given).toarray() == X).all()
    monkeypatch.setattr("labelchain._solvers.logistic._SORTED_FROM_ROWS", 10**9)
    in_given_order = fit()
    for name in ("coef_", "label_coef_", "intercept_"):
        ours, expected = getattr(in_fold_order, name), getattr(in_given_order, name)
        np.testing.assert_allclose(ours, expected, rtol=1e-3, atol=1e-3)
