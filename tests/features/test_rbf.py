import numpy as np
import pytest
from scipy import sparse
from sklearn.kernel_ridge import KernelRidge
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.model_selection import LeaveOneOut, cross_val_predict
from sklearn.preprocessing import scale

import labelchain as lc
from labelchain._features import rbf

X = np.random.default_rng(0).normal(size=(40, 2)) * [1, 1000] + 5


def test_products_of_features_are_the_kernel_of_the_standardised_rows():
    features = lc.RbfFeatures(gamma=3.0).fit_transform(X)
    np.testing.assert_allclose(features @ features.T, rbf_kernel(scale(X), gamma=3 / 2), atol=1e-6)


def test_a_sparse_column_far_from_0_is_no_damage():
    rows = np.array([[0, 0, 2e6], [1, 0, 2e6], [1, 2, 2e6]])
    features = lc.RbfFeatures(gamma=1.0).fit_transform(sparse.csr_array(rows))
    expected = rbf_kernel(rows[:, :2], gamma=1 / rows.var(axis=0).sum())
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
