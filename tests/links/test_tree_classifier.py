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
