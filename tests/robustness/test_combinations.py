"""Learners, kinds of label, losses and constraints together, through saving and loading."""

import itertools

import numpy as np
import pandas as pd
import pytest

import labelchain as lc
from labelchain._model import fitting

LEARNERS = ["logistic", "rbf", "forest", "auto", "logistic --chains 2"]
KINDS = {
    "labels": "--labels a,b,c --ignore tags,team",
    "partly known": "--labels a,b,c --ignore tags,team",
    "hierarchy": "--tags tags --hierarchy / --ignore a,b,c,team",
    "targets": "--targets team --labels a,b,c --ignore tags",
}
LOSSES = ["subset", "hamming", "f1", "f:2", "macro-f1", "micro-f1"]
RULES = {
    "": lambda Y, seen: True,
    "--min-labels 1 --max-labels 2": lambda Y, seen: Y.sum(axis=1).between(1, 2).all(),
    "--implies c,a": lambda Y, seen: (Y["c"] <= Y["a"]).all(),
    "--excludes a,c": lambda Y, seen: (Y["a"] + Y["c"] <= 1).all(),
    "--seen-only": lambda Y, seen: set(map(tuple, Y.to_numpy())) <= seen,
}


def write_rows(kind):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(45, 2))
    a, c = (X.T + 0.5 * rng.normal(size=(2, 45)) > 0).astype(int)
    b = a * (X.sum(axis=1) > 1)
    table = pd.DataFrame({"x": X[:, 0], "z": X[:, 1], "a": a, "b": b, "c": c})
    table["tags"] = [";".join(np.array(["a", "a/b", "c"])[row == 1]) for row in np.c_[a, b, c]]
    table["team"] = np.array(["red", "green", "blue"])[a + c]
    if kind == "partly known":
        table["b"] = table["b"].astype("Int64").mask(table.index % 4 == 0)
    table.to_csv("rows.csv", index=False)
    return set(map(tuple, np.c_[a, b, c]))


@pytest.mark.parametrize("learner, kind", list(itertools.product(LEARNERS, KINDS)))
def test_each_combination_works_or_is_refused_before_training(run, monkeypatch, learner, kind):
    seen, train = write_rows(kind), f"train rows.csv {KINDS[kind]} --learner {learner} -o m.lc"
    combinations = list(itertools.product(LOSSES, RULES))
    if kind == "targets":
        working = (
            []
            if "--chains" in learner
            else [
                ("subset", ""),
                ("hamming", ""),
                ("subset", "--seen-only"),
                ("hamming", "--seen-only"),
            ]
        )
        with monkeypatch.context() as patch:
            patch.setattr(fitting, "_fit_links", lambda *_: pytest.fail("Training began."))
            for loss, rules in sorted(set(combinations) - set(working))[::3]:
                assert "labels" in run(*f"{train} --loss {loss} {rules}".split(), fails=True).err
        combinations = working
    if not combinations:
        return
    # One seeded combination is trained. The saved model is then switched to each loss and rule.
    rng = np.random.default_rng([LEARNERS.index(learner), list(KINDS).index(kind)])
    if kind != "targets":
        combinations = list(zip(rng.permutation(LOSSES), ["", *RULES], strict=True))
    loss, rules = combinations[rng.integers(len(combinations))]
    run(*f"{train} --calibrate --loss {loss} {rules}".split())
    run("predict", "m.lc", "rows.csv", "--accept", 0.5, "-o", "trained.csv")
    lc.save(lc.load("m.lc"), "again.lc")
    for other in combinations:
        words = f"--no-constraints --loss {other[0]} {other[1]} --marginals -o out.csv"
        run("predict", "again.lc", "rows.csv", *words.split())
        out = pd.read_csv("out.csv").rename(columns={"a/b": "b", "p(a/b)": "p(b)"})
        Y = out[["a", "b", "c"]]
        assert RULES[other[1]](Y, seen), other
        assert out.filter(like="p(").stack().between(0, 1).all()
        if kind == "hierarchy":
            assert (out["b"] <= out["a"]).all() and (out["p(b)"] <= out["p(a)"]).all(), other
        if not other[1]:
            assert (out["a"] == pd.read_csv("rows.csv")["a"]).mean() > 0.65, other
        if other == (loss, rules) and (rules or learner != "auto"):
            assert Y.equals(pd.read_csv("trained.csv").rename(columns={"a/b": "b"})[list(Y)])
