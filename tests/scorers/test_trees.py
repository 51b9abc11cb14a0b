import dataclasses

import lightgbm
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.tree import ExtraTreeRegressor

from labelchain._scorers.task import FoldTask
from labelchain._scorers.trees import boosting, forest
from labelchain._scorers.trees.table import TreeTable


def data(seed, form):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(300, 7)).astype(np.float32) * (rng.random((300, 7)) < 0.6)
    y = (X[:, 1] * X[:, 4] + X[:, 6] + 0.3 * rng.normal(size=300) > 0).astype(np.int8)
    return form(X), y


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_matrix])
@pytest.mark.parametrize("kind", [boosting._SMOOTH, boosting._SHARP])
def test_our_kernel_gives_lightgbms_scores(form, kind):
    (X, y), new = data(0, form), data(1, form)[0]
    booster = lightgbm.train(boosting._SETTINGS | kind, lightgbm.Dataset(X, y), 30)
    task = FoldTask(y[:, None], np.ones(300), np.zeros(300, int), 0, 1)
    trees = boosting._flattened(booster.model_to_string(), np.arange(7), 0, task)
    for rows in (X, new):
        theirs = booster.predict(rows, raw_score=True)
        assert_allclose(TreeTable.of([trees]).sums(rows)[:, 0], theirs, atol=1e-5)


def grown():
    X, y = data(0, np.asarray)
    outputs, votes = y[:, None].astype(float), sparse.csr_array(y[:, None])
    rng = np.random.default_rng(5)
    return forest._grow(X, np.arange(7), outputs, votes, np.ones(300), rng)[0]


def test_our_kernel_gives_scikit_learns_tree():
    new, seed = data(1, np.asarray)[0], np.random.default_rng(5).integers(2**31)
    theirs = ExtraTreeRegressor(max_features="sqrt", random_state=seed).fit(*data(0, np.asarray))
    assert_allclose(TreeTable.of([grown()]).sums(new)[:, 0], theirs.predict(new), atol=1e-6)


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
