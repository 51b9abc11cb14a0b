import numpy as np
import pytest
from scipy import sparse

from labelchain._solvers.design import build_design


@pytest.mark.parametrize("layout", ["C", "F"])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("n_labels", [0, 3])
def test_mostly_empty_arrays_are_laid_out_as_scipy_would(layout, dtype, n_labels):
    rng = np.random.default_rng(0)
    X = np.asarray(rng.uniform(-1, 1, (60, 25)) * (rng.random((60, 25)) < 0.08), dtype, layout)
    X[[0, 17, -1]], X[:, 4] = 0, 0
    labels, order = rng.integers(2, size=(60, n_labels)), rng.permutation(60)
    design = build_design(X, labels, np.ones(60), order)
    expected = sparse.csr_array(np.hstack([X[:, X.any(axis=0)], labels])[order], dtype=np.float32)
    for part in ("data", "indices", "indptr"):
        np.testing.assert_array_equal(getattr(design.scattered, part), getattr(expected, part))
