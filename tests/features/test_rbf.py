import numpy as np
import pytest
from scipy import sparse
from sklearn.kernel_ridge import KernelRidge
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.model_selection import LeaveOneOut, cross_val_predict
from sklearn.neighbors import NearestNeighbors
from sklearn.preprocessing import scale

import labelchain as lc
from labelchain._features import rbf

X = np.random.default_rng(0).normal(size=(40, 2)) * [1, 1000] + 5


def through_landmarks(rows, gamma):
    """Nyström's kernel, on the means of each row and its two nearest."""
    means = rows[NearestNeighbors(n_neighbors=3).fit(rows).kneighbors(rows)[1]].mean(axis=1)
    across = rbf_kernel(rows, means, gamma=gamma)
    return across @ np.linalg.pinv(rbf_kernel(means, gamma=gamma), 1e-10) @ across.T


def test_products_of_features_are_the_kernel_of_the_standardised_rows():
    rows = np.random.default_rng(0).normal(size=(40, 8)) * np.logspace(0, 3, 8) + 5
    features = lc.RbfFeatures(gamma=3.0).fit_transform(rows)
    expected = through_landmarks(scale(rows), 3 / 8)
    np.testing.assert_allclose(features @ features.T, expected, atol=1e-6)


def test_a_sparse_column_far_from_0_is_no_damage():
    rows = np.array([[0, 0, 2e6], [1, 0, 2e6], [1, 2, 2e6]])
    features = lc.RbfFeatures(gamma=1.0).fit_transform(sparse.csr_array(rows))
    expected = through_landmarks(rows[:, :2], 1 / rows.var(axis=0).sum())
    np.testing.assert_allclose(features @ features.T, expected, atol=0.01)


@pytest.mark.parametrize("frequency", [0.5, 4])
def test_gamma_has_the_lowest_leave_one_out_error(monkeypatch, frequency):
    monkeypatch.setattr(rbf, "_RIDGES", [0.1])
    Y, grid = (np.sin(frequency * scale(X)) > 0) * 1.0, [0.1, 1.0, 10.0]

    def error(gamma):
        ridge, targets = KernelRidge(0.1, kernel="rbf", gamma=gamma / 2), Y - Y.mean(axis=0)
        return np.square(
            cross_val_predict(ridge, scale(X), targets, cv=LeaveOneOut()) - targets
        ).sum()

    assert lc.RbfFeatures(gamma=grid).fit(X, Y).gamma_ == min(grid, key=error)
