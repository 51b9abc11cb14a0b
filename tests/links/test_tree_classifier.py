import numpy as np
import pytest
from oracle import dependent_labels
from scipy import sparse

from labelchain._links.tree_classifier import TreeClassifier

X, Y = dependent_labels(n_rows=120)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_matrix])
@pytest.mark.parametrize("kind", ["forest", "boosting"])
def test_plain_arrays_predict_as_scikit_learn_does(kind, form):
    trees, weight = TreeClassifier(kind, random_state=0), np.arange(80) % 3 + 1.0
    ours = trees.fit(form(X[:80]), Y[:80, 0], weight).predict_proba(form(X[80:]))
    theirs = trees.learner().fit(form(X[:80]), Y[:80, 0], weight).predict_proba(form(X[80:]))
    np.testing.assert_allclose(ours, theirs, atol=1e-12)


@pytest.mark.parametrize(
    ("field", "value"), [("left", 0), ("right", 10**6), ("left", -2), ("feature", 6), ("roots", -1)]
)
def test_trees_that_loop_or_leave_their_arrays_are_refused(field, value):
    trees = TreeClassifier(random_state=0).fit(X[:20], Y[:20, 0])
    getattr(trees.nodes_, field)[0] = value
    with pytest.raises(ValueError, match="malformed"):
        TreeClassifier.from_state(trees.to_state())


def test_a_cell_listed_twice_counts_as_its_sum():
    trees, halves = TreeClassifier(random_state=0).fit(X, Y[:, 0]), sparse.csr_array(X / 2)
    parts = halves.data.repeat(2).astype(np.float32), halves.indices.repeat(2), 2 * halves.indptr
    twice = sparse.csr_array(parts, X.shape)
    np.testing.assert_array_equal(trees.predict_proba(twice), trees.predict_proba(X))
