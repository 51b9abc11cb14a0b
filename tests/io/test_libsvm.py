import tracemalloc

import pytest
from numpy.testing import assert_array_equal
from sklearn.datasets import load_svmlight_file

from labelchain._files.read import read_dataset
from labelchain._util.errors import InputError

FROM_ONE = "0,2 1:0.5 3:-2\n 2:1\n1\n"
FROM_ZERO = "0,2 0:0.5 2:-2\n 1:1\n1\n"


@pytest.mark.parametrize("name", ["t.svm", "t.txt"])
@pytest.mark.parametrize(
    "content",
    [
        FROM_ONE,
        FROM_ZERO,
        "3 3 3\n" + FROM_ONE,
        "3 3 3\n" + FROM_ZERO + "\n",
        "# about\n0, 2 3:-2 1:5e-1 # first\r\n\r\n2:1\r\n1 \r\n",
    ],
)
def test_spellings(save, name, content):
    data = read_dataset(save(name, content))
    assert_array_equal(data.X.toarray(), [[0.5, 0, -2], [0, 1, 0], [0, 0, 0]])
    assert_array_equal(data.Y, [[1, 0, 1], [0, 0, 0], [0, 1, 0]])
    assert data.label_names == ["0", "1", "2"]


def test_the_counts_add_unused_columns_and_blank_rows(save):
    data = read_dataset(save("t.svm", "3 4 3\n0 0:1\n\n1 1:2\n\n"))
    assert_array_equal(data.X.toarray(), [[1, 0, 0, 0], [0, 0, 0, 0], [0, 2, 0, 0]])
    assert_array_equal(data.Y, [[1, 0, 0], [0, 0, 0], [0, 1, 0]])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("0 1:1\n-1 1:1\n", "line 2: labels are numbers from 0"),
        ("0 1 1:1\n", "line 1: labels are numbers"),
        ("0 1:x\n", "line 1: '1:x' is not index:value"),
        ("0 1:inf\n", "line 1: .* not a finite"),
        ("0 1:1 1:2\n", "line 1: feature 1 appears twice"),
        ("0 99999999999:1\n", "line 1: the index"),
        ("1 99999999999 2\n0 1:1\n", "line 1: the limits"),
        ("99999999999 2 2\n0 1:1\n", "states 99,999,999,999 rows"),
        ("1 2 2\n0 7:1\n", "features up to number 7"),
        ("1 2 2\n5 1:1\n", "uses label 5"),
        ("1:1\n", "no labels"),
        ("0\n", "no features"),
        ("# nothing\n", "no rows"),
    ],
)
def test_malformed(save, content, message):
    with pytest.raises(InputError, match=message):
        read_dataset(save("t.svm", content))


def test_agrees_with_scikit_learn(published):
    path = published("yeast-libsvm/yeast_test.svm")
    X, label_sets = load_svmlight_file(path, multilabel=True)
    data = read_dataset(path)
    assert data.Y.shape == (917, 14)
    assert_array_equal(data.X.toarray(), X.toarray())
    assert [tuple(row.nonzero()[0]) for row in data.Y] == label_sets


def test_a_huge_index_costs_no_memory(save):
    path = save("t.txt", "0 qid:1 1:1\n1 qid:1 9999999:1\n0,1 qid:2 2:1\n")
    tracemalloc.start()
    names = read_dataset(path).feature_names
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 100 * 2**20
    assert (len(names), names[:2], names[-1]) == (9_999_999, ["1", "2"], "9999999")


def test_a_refused_threshold_is_called_by_its_own_name(save):
    with pytest.raises(InputError, match=r"^--label-threshold does not apply to LIBSVM"):
        read_dataset(save("t.svm", FROM_ONE), label_threshold=0.5)
