"""The trees of older model files. tests/storage has whole files, with what they predicted."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracle import dependent_labels
from scipy import sparse
from sklearn.tree import DecisionTreeClassifier

import labelchain as lc
from labelchain._links.tree_classifier import StoredTrees, TreeClassifier
from labelchain._util.stored import refitted

X, Y = dependent_labels(n_rows=120)
RIVAL = DecisionTreeClassifier(min_samples_leaf=4, random_state=0).fit(X[:80], Y[:80, 0])


def nodes():
    """Lay out scikit-learn's tree as a file does."""
    tree = RIVAL.tree_
    is_leaf = tree.children_left < 0
    return StoredTrees(
        np.zeros(1, int),
        tree.children_left.copy(),
        tree.children_right.copy(),
        np.where(is_leaf, 0, tree.feature),
        np.where(is_leaf, tree.value[:, 0, 1], tree.threshold),
        offset=0.0,
        n_features=X.shape[1],
    )


def forest_of(nodes):
    return refitted(TreeClassifier(), trees_=[nodes])


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_matrix])
def test_plain_arrays_predict_as_scikit_learn_does(form):
    ours = forest_of(nodes()).predict_proba(form(X[80:]))
    assert_allclose(ours, RIVAL.predict_proba(X[80:]), atol=1e-12)


@pytest.mark.parametrize(
    ("field", "value"), [("left", 0), ("right", 10**6), ("left", -2), ("feature", 6), ("roots", -1)]
)
def test_trees_that_loop_or_leave_their_arrays_are_refused(field, value):
    damaged = nodes()
    getattr(damaged, field)[0] = value
    with pytest.raises(ValueError, match="malformed"):
        replace(damaged)


def test_a_cell_listed_twice_counts_as_its_sum():
    trees, halves = forest_of(nodes()), sparse.csr_array(X / 2)
    parts = halves.data.repeat(2).astype(np.float32), halves.indices.repeat(2), 2 * halves.indptr
    twice = sparse.csr_array(parts, X.shape)
    assert_array_equal(trees.predict_proba(twice), trees.predict_proba(X))


def test_training_them_again_names_what_replaces_them():
    with pytest.raises(ValueError, match=r"AutoLinks\(\['boosting'\]\)"):
        lc.ProbabilisticClassifierChain(TreeClassifier("boosting")).fit(X, Y)
