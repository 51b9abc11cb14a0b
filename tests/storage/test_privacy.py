"""A model file holds no training text and no training row."""

import json
import zipfile

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.compose import make_column_transformer
from sklearn.preprocessing import scale

import labelchain as lc
from labelchain import ProbabilisticClassifierChain as Chain
from labelchain._features.rbf import neighbour_means

SECRET = "my card is 4000 1234 5678 9010 and I live at the old mill"


def stored_rows(path, width):
    """Return each row of every stored array of that width."""
    found = []
    with zipfile.ZipFile(path) as archive:

        def collect(part):
            if "blob" in part and part["shape"][-1:] == [width]:
                values = np.frombuffer(archive.read(f"blobs/{part['blob']}"), part["dtype"])
                found.append(values.reshape(-1, width))
            return part

        json.loads(archive.read("labelchain.json"), object_hook=collect)
    return np.vstack(found)


@pytest.mark.parametrize("times", [2, 70])
@pytest.mark.parametrize("learner", ["auto", "logistic"])
def test_a_repeated_text_is_not_stored(run, tmp_path, learner, times):
    table = pd.read_csv("tickets.csv")[:100]
    table.loc[: times - 1, "message"] = SECRET
    table.to_csv("secret.csv", index=False)
    run("train", "secret.csv", "--tags", "tags", "--learner", learner, "-o", "m.lc")
    content = (tmp_path / "m.lc").read_bytes().lower()
    assert not any(text.lower().encode() in content for text in table["message"])


def test_a_column_that_the_transformer_drops_is_not_stored(tmp_path):
    X = pd.DataFrame({"x": np.arange(40.0), "email": "one@example.org", "pay": 98765.5})
    chain = Chain(transformer=make_column_transformer(("passthrough", ["x"])))
    lc.save(chain.fit(X, np.c_[X["x"] > 9, X["x"] > 29]), tmp_path / "m.lc")
    content = (tmp_path / "m.lc").read_bytes()
    assert b"example.org" not in content and b"98765.5" not in content
    assert lc.explain(chain, X, row=39).reasons["y1"][0].column == "x"


@pytest.mark.parametrize("times", [1, 100, 3000])
@pytest.mark.parametrize("name", ["auto", "rbf"])
def test_no_row_of_numbers_is_stored(tmp_path, name, times):
    X = np.random.default_rng(0).normal(size=(120, 7))
    X = np.vstack([X, X[[0] * (times - 1)]])
    Y = np.c_[(X[:, :3] ** 2).sum(axis=1) > 2.4, (X[:, 3:6] ** 2).sum(axis=1) > 2.4]
    chain = Chain(lc.AutoLinks(["rbf"])) if name == "auto" else Chain(transformer=lc.RbfFeatures())
    lc.save(chain.fit(X, Y), tmp_path / "m.lc")
    if name == "auto":
        as_read = chain._fitted.mixture.costliest.views[0].transform(X[:120])
    else:
        as_read = chain.transformer_._scaled(X[:120])
    stored = stored_rows(tmp_path / "m.lc", 7)
    assert len(stored) > 50
    for rows in (X[:120], as_read, scale(X)[:120]):
        assert not np.isclose(rows[:, None], stored, rtol=1e-4, atol=1e-6).all(axis=2).any()


@pytest.mark.parametrize("form", [np.array, sparse.csr_array])
def test_a_landmark_is_the_mean_of_three_different_rows(form):
    rows = np.array([[1.0, 0], [1, 0], [2, 0], [2, 0], [4, 0], [0, 9]])
    means = sparse.csr_array(neighbour_means(form(rows))).toarray()
    assert means == pytest.approx(np.array([[7 / 3, 0]] * 5 + [[1, 3]]))


def test_a_surveys_rare_answer_is_still_a_reason():
    X = (np.random.default_rng(0).random((400, 3)) < 0.2) * 1.0
    row = int(X[:, 0].argmax())
    reasons = lc.explain(Chain().fit(X, X[:, :2]), X, row=row).reasons
    assert reasons["y0"][0][:2] == ("x0", 1.0)
