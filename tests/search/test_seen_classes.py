"""Multi-class targets, kept to the combinations of training, against brute force."""

import numpy as np
import pandas as pd
import pytest
from sklearn.naive_bayes import GaussianNB

import labelchain as lc

pytestmark = pytest.mark.filterwarnings("ignore::labelchain.SearchBudgetWarning")
SEEN_ONLY = lc.Constraints(seen_only=True)


def routed(seed):
    """Each area has three sub-areas, and `flag` is a yes/no label."""
    rng = np.random.default_rng(seed)
    X, sub = rng.normal(size=(60, 3)), rng.permutation(np.arange(60) % 9)
    X[:, 0] += sub / 4
    return X, np.column_stack([sub // 3, sub, sub % 3 == rng.integers(2, size=60), sub % 2 + 5])


@pytest.mark.parametrize("learner", [lc.LogisticLinks(0.05), GaussianNB(var_smoothing=2)])
@pytest.mark.parametrize("seed", range(3))
def test_answers_are_the_best_among_seen_combinations(learner, seed):
    X, Y = routed(seed)
    model = lc.MultiTargetChain(learner, "random", random_state=seed).fit(X, Y)
    seen = np.unique(Y, axis=0)
    assert not (model.top_k(X, 3).labels.reshape(-1, 1, 4) == seen).all(axis=2).any(axis=1).all()
    model.set_params(constraints=SEEN_ONLY)
    joint = np.exp([model.joint_log_proba(X, np.tile(y, (60, 1))) for y in seen]).T
    known = np.where(np.random.default_rng(seed).random(Y.shape) < 0.3, Y, np.nan)
    agrees = (np.isnan(known[:, None]) | (known[:, None] == seen)).all(axis=2)
    for given, p in [(None, joint), (known, joint * agrees)]:
        assert (model.predict(X, given=given) == seen[p.argmax(axis=1)]).all()
        assert np.exp(model.top_k(X, 3, given=given).log_proba) == pytest.approx(
            -np.sort(-p)[:, :3]
        )
        for method in ("greedy", "beam:2", "exhaustive", "exact:1"):
            found = model.search(X, method, given=given)
            chance = (p * (found.labels[:, None] == seen).all(axis=2)).sum(axis=1)
            assert (chance > 0).all() and (chance == p.max(axis=1))[found.optimal].all()
        shares = p / p.sum(axis=1, keepdims=True)
        areas = model.predict_proba(X, given=given)[0]
        assert areas == pytest.approx(shares @ (seen[:, :1] == [0, 1, 2]))
        right = shares @ (seen[:, None] == seen).sum(axis=2) * (p > 0)
        answers = model.set_params(loss="hamming").predict(X, given=given)
        assert (answers == seen[right.argmax(axis=1)]).all()
        model.set_params(loss="subset")
    assert (model.sample(X, 5).reshape(-1, 1, 4) == seen).all(axis=2).any(axis=1).all()
    with pytest.raises(ValueError, match="cannot be met with the labels given for row 1"):
        model.predict(X[:2], given=[[0, 0, None, None], [0, 8, None, None]])


def test_the_command_line_saves_and_drops_the_rule(run):
    X, Y = routed(0)
    table = pd.DataFrame(X).add_prefix("x").assign(area=Y[:, 0], sub=Y[:, 1])
    table.to_csv("rows.csv", index=False)
    options = ["rows.csv", "--targets", "area,sub", "--C", "0.05", "--seen-only"]
    run("train", *options, "--calibrate", "-o", "m.lc")
    for more, is_kept in [("--accept 0.5 --cover 0.5", True), ("--no-seen-only", False)]:
        run("predict", "m.lc", "rows.csv", "--loss", "hamming", *more.split(), "-o", "out.csv")
        out = pd.read_csv("out.csv")
        assert (out["area"] == out["sub"] // 3).all() == is_kept
    run("evaluate", *options, "--folds", 2)
    run("explain", "m.lc", "rows.csv", "--reasons", 0, "-o", "tree.svg")
    assert "only seen_only" in run("predict", "m.lc", "rows.csv", "--min-labels", 1, fails=True).err
