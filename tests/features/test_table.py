import json
import pickle

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

from labelchain import read_dataset
from labelchain._features.numbers import NumberFeatures
from labelchain._features.table import TableFeatures
from labelchain._features.views import _side_by_side
from labelchain._model.storage.codec import Deserialiser, Serialiser
from labelchain._util.errors import InputError
from labelchain._util.stored import fields_of, refitted

FRAME = pd.DataFrame(
    {
        "size": [1.0, np.nan, 5.0],
        "colour": ["red", "blue", None],
        "note": ["the printer is printing badly", "please refund the café order", None],
        "paid": [True, False, True],
    }
)
NUMBERS = np.array([[1, 0, np.nan, 3], [np.nan, 0, np.nan, 0], [5, 0, np.nan, 0]])


def dense(X):
    return X.toarray() if sparse.issparse(X) else X


def through_the_file_format(features):
    serialiser = Serialiser()
    text = json.dumps(serialiser.encode(features), allow_nan=False)
    assert '"skops"' not in text
    return Deserialiser(serialiser.blobs, (), 4).decode(json.loads(text))


def test_kinds_and_words():
    features = TableFeatures().fit(FRAME)
    assert list(features.kinds_.values()) == ["numeric", "categorical", "text", "numeric"]
    X = features.transform(FRAME[FRAME.columns[::-1]])
    assert sparse.isspmatrix_csr(X)
    assert X.shape == (3, features.n_features_out_)
    named = pd.DataFrame(X.toarray(), columns=features.get_feature_names_out())
    assert_allclose(named["size"], [-1, 0, 1])
    assert named["colour=red"].tolist() == [1, 0, 0]
    assert (named["note=cafe"] > 0).tolist() == [False, True, False]
    assert_allclose((named.filter(like="note=") ** 2).sum(axis=1), [1, 1, 0])


def test_strings_go_by_content_unless_they_were_read_as_text(save):
    grades = pd.DataFrame({"grade": list("ABCABC"), "n": range(6)})
    assert TableFeatures().fit(grades.convert_dtypes()).kinds_["grade"] == "categorical"
    assert TableFeatures().fit(FRAME.astype({"note": "category"})).kinds_["note"] == "categorical"
    X = read_dataset(save("t.csv", "w,a\nred,1\nred,0\nblue,1\n"), labels="a", text="w").X
    assert TableFeatures().fit(X.iloc[[0, 1]]).kinds_ == {"w": "text"}


@pytest.mark.parametrize("form", ["pandas", "arrow dtypes", "polars"])
def test_the_same_content_gets_the_same_features(form):
    table = pa.table(
        {
            "flag": [True, None, False, True],
            "grade": pa.array(["A", "B", None, "A"]).dictionary_encode(),
            "vector": [[1.0, 5.0], [3.0, 5.0], None, [2.0, 8.0]],
            "words": [["cold", "room"], [], None, ["loud", "room"]],
        }
    )
    if form == "polars":
        frame = pytest.importorskip("polars").from_arrow(table)
    else:
        frame = table.to_pandas(types_mapper=pd.ArrowDtype if form == "arrow dtypes" else None)
    features = TableFeatures().fit(frame)
    assert list(features.kinds_.values()) == ["numeric", "categorical", "vector", "text"]
    X = dense(through_the_file_format(features).transform(frame))
    assert_array_equal(X[:, 1:3], [[1, 0], [0, 1], [0, 0], [1, 0]])
    np.testing.assert_allclose(X[:, 3], np.array([-1, 1, 0, 0]) * 1.5**0.5)
    assert_array_equal(X[:, 5:] > 0, [[1, 0, 1], [0, 0, 0], [0, 0, 0], [0, 1, 1]])


def test_vectors_of_another_length():
    features = TableFeatures().fit(pd.DataFrame({"v": list(np.eye(2, dtype=np.float32))}))
    with pytest.raises(InputError, match="3 numbers, where other vectors have 2"):
        features.transform(pd.DataFrame({"v": [[1, 2, 3]]}))


def test_few_categories_are_dense_and_an_unseen_one_is_zeros():
    features = TableFeatures().fit(pd.DataFrame({"c": pd.Categorical([1, 2], [1, 2, 3])}))
    X = features.transform(pd.DataFrame({"c": ["2", "3", "1.0"]}))
    assert_array_equal(X, [[0, 1], [0, 0], [1, 0]])


def test_categories_ignore_letter_case():
    X = TableFeatures().fit_transform(pd.DataFrame({"c": ["Oslo", "OSLO ", "Rome"]}))
    assert_array_equal(X, [[1, 0], [1, 0], [0, 1]])


@pytest.mark.parametrize("dtype", ["float64", "category", "string", "object"])
def test_an_empty_column(dtype):
    frame = pd.DataFrame({"x": pd.Series([None, None], dtype=dtype)})
    assert_array_equal(
        dense(through_the_file_format(TableFeatures().fit(frame)).transform(frame)), [[0], [0]]
    )


@pytest.mark.parametrize(
    ("frame", "message"),
    [
        (pd.DataFrame({"x": ["1,5", "2", "n/a"]}), "'x' holds numbers as text"),
        (pd.DataFrame({"x": pd.to_datetime(["2024-01-01"])}), "'x' holds datetime"),
        (pd.DataFrame({"x": [1, np.inf]}), "'x' holds an infinite"),
        (pd.DataFrame({"x": [1e300, -1e300]}), "too large"),
        (np.ones((2, 2)), "DataFrame"),
    ],
)
def test_refused_columns(frame, message):
    with pytest.raises(InputError, match=message):
        TableFeatures().fit(frame)


def test_missing_column():
    with pytest.raises(InputError, match="'size'"):
        TableFeatures().fit(FRAME).transform(FRAME.drop(columns="size"))


def test_numbers_are_imputed_and_sparse_ones_stay_sparse():
    filled = SimpleImputer(keep_empty_features=True).fit_transform(NUMBERS)
    assert_array_equal(NumberFeatures().fit_transform(NUMBERS), filled)
    assert NumberFeatures().fit_transform(filled) is filled
    scaled = make_pipeline(StandardScaler(), SimpleImputer(keep_empty_features=True))
    expected = scaled.fit_transform(NUMBERS[:, [0, 1, 3]])
    assert_allclose(NumberFeatures(scale=True).fit_transform(NUMBERS)[:, [0, 1, 3]], expected)
    X = sparse.csr_matrix(NUMBERS)
    features = NumberFeatures(scale=True).fit(X)
    assert features.transform(X).nnz == X.nnz
    assert_allclose(features.transform(X).toarray(), filled / [2, 1, 1, 2**0.5])
    assert_array_equal(features.transform(NUMBERS), features.transform(X).toarray())
    assert_array_equal(X.toarray(), NUMBERS)


def test_number_features_follow_scikit_learn():
    results = check_estimator(NumberFeatures(scale=True), on_skip=None, on_fail=None)
    assert [r["check_name"] for r in results if r["status"] == "failed"] == []


CASES = [
    (TableFeatures(), FRAME),
    (NumberFeatures(scale=True), NUMBERS),
    (NumberFeatures(scale=True), sparse.csr_matrix(NUMBERS)),
    (NumberFeatures(), FRAME[["size"]]),
]


@pytest.mark.parametrize(("features", "X"), CASES)
def test_restored_features_are_identical(features, X):
    expected = dense(features.fit_transform(X))
    for again in (through_the_file_format(features), pickle.loads(pickle.dumps(features))):
        assert_array_equal(dense(again.transform(X)), expected)
        assert_array_equal(again.get_feature_names_out(), features.get_feature_names_out())


@pytest.mark.parametrize(("features", "X"), CASES[:2])
@pytest.mark.parametrize("value", ["x", [{}], {}, np.ones(9), np.full(4, np.nan)])
def test_damaged_state(features, X, value):
    state = fields_of(features.fit(X))
    for key in state:
        with pytest.raises(InputError, match="damaged"):
            refitted(clone(features), **state | {key: value})


def test_codes_that_lost_their_leading_zeros_keep_their_category():
    codes = pd.DataFrame({"zip": pd.Categorical(["02134", "007", "07", "010", "10"])})
    features = TableFeatures().fit(codes)
    found = features.transform(pd.DataFrame({"zip": [2134, 10, 7]}))
    names = [features.get_feature_names_out()[row > 0].tolist() for row in found]
    assert names == [["zip=02134"], ["zip=10"], []]


@pytest.mark.parametrize("seed", range(5))
def test_numbers_go_beside_words_as_scipy_puts_them(seed):
    rng = np.random.default_rng(seed)
    left = rng.normal(size=(seed * 3 + 1, 3)) * (rng.random((seed * 3 + 1, 3)) < 0.5)
    right = sparse.csr_matrix(rng.random((len(left), 6), np.float32).clip(0.8) - np.float32(0.8))
    found = _side_by_side(left, right)
    expected = sparse.hstack([sparse.csr_array(left), right], "csr")
    for part in ("data", "indices", "indptr"):
        np.testing.assert_array_equal(getattr(found, part), getattr(expected, part), strict=True)
