"""Frames, sparse matrices and weights as other libraries hand them over."""

import numpy as np
import pandas as pd
import pytest
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeClassifier

import labelchain as lc

Chain = lc.ProbabilisticClassifierChain
X = np.random.default_rng(0).normal(size=(40, 3))
Y = (X > 0).astype(int)


def test_integer_column_names():
    frame = pd.DataFrame(X, columns=[3, 4, 5])
    assert_array_equal(Chain(DecisionTreeClassifier()).fit(frame, Y).predict(frame), Y)


class MatricesOnly(DecisionTreeClassifier):
    def fit(self, X, y):
        assert sparse.isspmatrix(X)
        return super().fit(X, y)

    def predict_proba(self, X):
        assert sparse.isspmatrix(X)
        return super().predict_proba(X)


def test_a_sparse_matrix_stays_a_matrix():
    matrix = sparse.csr_matrix(X)
    assert_array_equal(Chain(MatricesOnly()).fit(matrix, Y).predict(matrix), Y)


@pytest.mark.parametrize("requested", [True, False])
def test_weights_with_metadata_routing(requested):
    weight = np.arange(1, 41)
    expected = Chain(make_pipeline(GaussianNB())).fit(X, Y, weight).predict_proba(X)
    with sklearn.config_context(enable_metadata_routing=True):
        link = GaussianNB().set_fit_request(sample_weight=True) if requested else GaussianNB()
        assert_allclose(Chain(make_pipeline(link)).fit(X, Y, weight).predict_proba(X), expected)


def test_a_series_of_lists():
    assert Chain().fit(X, pd.Series(Y.tolist())).predict(X).shape == Y.shape
    for tags in ([["a"], ["a", "b"]] * 20, [["a"], ["b"]] * 20):
        with pytest.raises(ValueError, match="MultiLabelBinarizer"):
            Chain().fit(X, pd.Series(tags))


@pytest.mark.parametrize("learner", [None, LogisticRegression()])
def test_arrow_booleans(learner):
    flags = pd.DataFrame(X > 0, columns=list("abc")).astype("bool[pyarrow]")
    labels = flags.add_prefix("is_")
    labels.iloc[0, 0] = None
    assert_array_equal(Chain(learner).fit(flags, labels).predict(flags), Y)


def test_a_column_of_vectors_from_python_to_a_file(run):
    frame = pd.DataFrame({"v": list(X)})
    model = Chain(transformer=lc.TableFeatures()).fit(frame, Y)
    lc.save(model, "m.lc")
    frame.to_parquet("new.parquet")
    run("predict", "m.lc", "new.parquet", "-o", "out.csv")
    assert_array_equal(pd.read_csv("out.csv"), model.predict(frame))
    assert model.predict_tags({"v": [3.0, -3.0, -3.0]}) == ["y0"]


def test_explaining_with_some_labels_given():
    model = Chain().fit(X, pd.DataFrame(Y, columns=list("abc")))
    given = pd.DataFrame({"b": 1 - Y[:, 1]})
    assert lc.explain(model, X, 0, given=given).marginals["b"] == pytest.approx(1 - Y[0, 1])


def test_a_pipelines_review_has_the_index_of_x():
    rows = np.random.default_rng(1).normal(size=(320, 3))
    frame, truth = pd.DataFrame(rows, range(1000, 1320), list("abc")), (rows > 0).astype(int)
    plain = make_pipeline(StandardScaler(), Chain()).fit(frame[:100], truth[:100])
    model = lc.ChainPipeline(plain.steps).calibrate(frame[100:300], truth[100:300])
    review, new = model.review(frame[300:], 0.7, spot_check=0), frame[300:]
    assert review.index.tolist() == list(range(1300, 1320))
    assert_array_equal(new.join(review)["review"] == "", model.accept(new, 0.7))
