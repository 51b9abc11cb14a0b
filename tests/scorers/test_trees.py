import dataclasses
from itertools import product

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.special import expit
from sklearn.ensemble import ExtraTreesRegressor, HistGradientBoostingClassifier
from sklearn.metrics import log_loss

from labelchain._auto.scorers import trees as boosting
from labelchain._auto.scorers import trees as forest
from labelchain._auto.task import FoldTask
from labelchain._labels.training_data import Split
from labelchain._labels.values import UNKNOWN
from labelchain._solvers.grower import Growth, TreeInput, TreeWorkspace, best_cut
from labelchain._solvers.trees import TreeTable

FORMS = pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])


def data(seed, n_rows=300):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, 7)).astype(np.float32) * (rng.random((n_rows, 7)) < 0.6)
    scores = np.column_stack([X[:, 1] * X[:, 4] + X[:, 6], -X[:, 0] - 0.5, np.abs(X[:, 2]) - 1])
    return X, (scores + 0.3 * rng.normal(size=scores.shape) > 0).astype(np.int8)


def task_of(Y, weight=None):
    splits = [Split.holding_out(np.arange(len(Y)) % 5 == fold) for fold in range(5)]
    return FoldTask(Y, np.ones(len(Y)) if weight is None else weight, splits, 0, 1)


def leaves_of(tree, root, X):
    """Walk one row at a time, in Python."""
    ends = []
    for row in X:
        node = root
        while tree.left[node] != node:
            node = tree.left[node] + (row[tree.feature[node]] > tree.threshold[node])
        ends.append(node)
    return np.array(ends)


@FORMS
@pytest.mark.parametrize("seed", range(5))
def test_a_cut_has_the_gain_that_it_claims_and_many_draws_find_the_best(form, seed):
    rng, growth = np.random.default_rng(seed), Growth(2000, 0, 0, 2, 0.5)
    X = rng.integers(-1, 2, size=(120, 4)).astype(np.float32)
    work, rows = (
        TreeWorkspace.of(X.shape, growth, rng),
        np.sort(rng.permutation(120)[:90]).astype(np.uint32),
    )
    g, h = rng.normal(size=(120, 16)), rng.random((120, 16))
    work.derivatives[::2], work.derivatives[1::2] = g, h

    def gain(column, cut):
        past = X[rows, column] > cut
        sides = [
            (g[r].sum(0) ** 2 / (h[r].sum(0) + 0.5)).sum() for r in (rows[past], rows[~past], rows)
        ]
        return sides[0] + sides[1] - sides[2]

    cells = TreeInput.of(form(X))
    found = [
        best_cut(*cells, rows, work.derivatives, work.draw_weight, growth, work.tried)
        for _ in range(20)
    ]
    for claimed, column, cut in found:
        assert claimed == pytest.approx(gain(column, cut), abs=1e-3)
    assert max(found)[0] == pytest.approx(max(gain(*c) for c in product(range(4), (-1, 0))), 1e-3)


@FORMS
def test_boosted_leaves_are_newton_steps_on_the_known_labels(form):
    (X, Y), rng = data(0), np.random.default_rng(0)
    Y[rng.random(Y.shape) < 0.2] = UNKNOWN
    task, settings = task_of(Y, rng.random(300) * 2), boosting._SHARP._replace(n_trees=4)
    trees, rows = boosting._boosted(settings, form(X), task, 0, np.arange(3)), task.splits[0].train
    logits = np.tile(task.base_logits[0], (len(rows), 1))
    weight = (Y[rows] != UNKNOWN) * task.weight[rows, None]
    for root in trees.roots:
        ends, proba = leaves_of(trees, root, X[rows]), expit(logits)
        assert 1 < len(set(ends)) <= settings.growth.most_leaves
        g, h = weight * (Y[rows] - proba), weight * proba * (1 - proba)
        for own in ends == np.unique(ends)[:, None]:
            logits[own] += settings.rate * g[own].sum(0) / (h[own].sum(0) + settings.growth.penalty)
    assert_allclose(
        5 * TreeTable.of([trees]).sums(form(X[rows])), logits - task.base_logits[0], atol=1e-4
    )


def grown(form=np.asarray, weight=None):
    X, Y = data(0)
    outputs, weight = Y @ np.eye(3, 16), np.ones(300) if weight is None else weight
    return forest._grown(form(X), outputs, sparse.csr_array(Y), weight, np.random.default_rng(5))


@FORMS
def test_a_forests_leaves_are_the_weighted_means_of_their_rows(form):
    (X, Y), new, weight = data(0), data(1)[0], np.random.default_rng(0).random(300) + 0.1
    trees, votes = grown(form, weight), np.zeros((300, 3))
    for root in trees.roots:
        shares = (leaves_of(trees, root, new)[:, None] == leaves_of(trees, root, X)) * weight
        votes += shares @ Y / shares.sum(axis=1, keepdims=True)
    assert_allclose(TreeTable.of([trees]).sums(form(new)), votes, atol=1e-4)


@FORMS
def test_they_are_as_accurate_as_scikit_learns(form):
    (X, Y), (new, truth) = data(0, 1000), data(1, 2000)
    task = task_of(Y)
    boosted = HistGradientBoostingClassifier(max_depth=4, l2_regularization=1)
    rivals = {
        boosting.train_boosting: [boosted.fit(X, y).predict_proba(new)[:, 1] for y in Y.T],
        forest.train_forest: ExtraTreesRegressor(max_features=0.5, random_state=0)
        .fit(X, Y)
        .predict(new)
        .T
        * 0.9
        + 0.03,
    }
    for train, theirs in rivals.items():
        ours = expit(
            train(form(X), task).scorer.score(form(new), slice(None)) + task.base_logits[0]
        )
        assert log_loss(truth.ravel(), ours.ravel()) < 1.1 * log_loss(
            truth.T.ravel(), np.ravel(theirs)
        )


@pytest.mark.parametrize("field", ["roots", "used", "feature", "left"])
@pytest.mark.parametrize("value", [-1, 0, 2**30])
def test_no_table_can_send_a_walk_astray(field, value):
    table = TreeTable.of([grown()])
    changed = getattr(table, field).copy()
    changed[-1] = value
    if value == 0 and field in ("roots", "feature"):
        assert np.isfinite(
            dataclasses.replace(table, **{field: changed}).sums(np.ones((3, 7)))
        ).all()
        return
    with pytest.raises(ValueError, match="trees"):
        dataclasses.replace(table, **{field: changed}).sums(np.ones((3, 7)))
