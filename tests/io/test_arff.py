import bz2
import gzip
import lzma
import zipfile

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

from labelchain._files.read import read_dataset
from labelchain._util import limits
from labelchain._util.errors import InputError

HEADER = """@relation 'toy: -C -2'
@attribute size numeric
@attribute colour {red,green,blue}
@attribute a {0,1}
@attribute b {0,1}
@data
"""
DENSE = HEADER + "1.5,green,1,0\n0,red,0,0\n?,blue,1,1\n"
X = [[1.5, 1], [0, 0], [np.nan, 2]]
Y = [[1, 0], [0, 0], [1, 1]]


def mulan(*names):
    labels = "".join(f'<label name="{name}"/>' for name in names)
    return f'<labels xmlns="http://mulan.sourceforge.net/labels">{labels}</labels>'


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("t.arff", DENSE),
        ("t.txt", "% about\n" + DENSE),
        ("T.ARFF", DENSE.replace("@attribute", "@ATTRIBUTE").replace("numeric", "Real")),
        ("t.arff", "\ufeff" + DENSE.replace("\n", "\r\n")),
        ("t.arff", DENSE.replace("\n", " % it's a comment\n\n")),
        ("t.arff", DENSE.replace(",", " ,\t")),
        ("t.arff", DENSE.replace("green", "'gr\\'een, 5%'").replace("1.5", '"1.5"')),
        ("t.arff", DENSE.replace("{0,1}", "{1,0}")),
        ("t.arff.gz", gzip.compress(DENSE.encode(), mtime=0)),
        ("t.arff.bz2", bz2.compress(DENSE.encode())),
        ("t.arff.xz", lzma.compress(DENSE.encode())),
    ],
    ids=range(11),
)
def test_dense_spellings(save, name, content):
    data = read_dataset(save(name, content))
    assert_array_equal(data.X, X)
    assert_array_equal(data.Y, Y)
    assert (data.X.dtype, data.Y.dtype) == (np.float64, np.int64)
    assert (data.feature_names, data.label_names) == (["size", "colour"], ["a", "b"])


def test_zip(tmp_path):
    with zipfile.ZipFile(tmp_path / "t.zip", "w") as archive:
        archive.writestr("t.arff", DENSE)
    assert_array_equal(read_dataset(tmp_path / "t.zip").Y, Y)


@pytest.mark.parametrize(
    "first", ["{0 1.5, 1 green, 2 1}", "{2 1,1 'green',0 1.5}", "1.5,green,1,0"]
)
def test_sparse_rows(save, first):
    data = read_dataset(save("t.arff", HEADER + first + "\n{}\n{0 ?,1 blue,2 1,3 1}"))
    assert sparse.isspmatrix_csr(data.X)
    assert_array_equal(data.X.toarray(), X)
    assert_array_equal(data.Y, Y)


def test_a_sparse_row_leaves_out_the_first_declared_value(save):
    header = (
        "@relation 'r -C 1'\n@attribute y {1,0}\n@attribute u {1,0}\n@attribute v real\n@data\n"
    )
    data = read_dataset(save("t.arff", header + "{}\n{0 0,1 0,2 7}\n"))
    assert_array_equal(data.X.toarray(), [[1, 0], [0, 7]])
    assert_array_equal(data.Y, [[1], [0]])


def test_quoted_names_and_a_quoted_question_mark(save):
    text = "@relation r\n@attribute 'it\\'s {x}' {x,'?'}\n@attribute \"a b\"{no,yes}\n@data\n"
    data = read_dataset(save("t.arff", text + "'?',yes\n?,?\n"), labels="a b")
    assert data.feature_names == ["it's {x}"]
    assert_array_equal(data.X, [[1], [np.nan]])
    assert_array_equal(data.Y, [[1], [np.nan]])


def test_the_option_beats_the_xml_which_beats_the_relation(save):
    path = save("t-train.arff", DENSE.replace("-C -2", "-C 1"))
    save("t.xml", mulan("b", "a"))
    assert read_dataset(path).label_names == ["a", "b"]
    assert read_dataset(path, labels=["b"]).feature_names == ["size", "colour", "a"]


def test_xml_name_that_the_file_lacks(save):
    save("t.xml", mulan("a", "ghost"))
    with pytest.raises(InputError, match="lacks: 'ghost'"):
        read_dataset(save("t.arff", DENSE))


def test_ignore_and_group(save):
    text = DENSE.replace("{red,green,blue}", "string")
    data = read_dataset(save("t.arff", text), group="colour", ignore="b")
    assert data.groups.tolist() == ["green", "red", "blue"]
    assert (data.feature_names, data.label_names) == (["size"], ["a"])


def test_row_weights_are_not_dropped_silently(save):
    path = save("t.arff", HEADER + "1,red,0,1,{5}\n{2 1}, {2}")
    with pytest.raises(InputError, match="Add: --ignore weights"):
        read_dataset(path)
    assert read_dataset(path, ignore="weights").Y.sum() == 2
    assert read_dataset(save("t.arff", HEADER + "1,red,0,1,{1}\n{2 1}")).Y.sum() == 2


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (HEADER + "1,red,0\n", "line 7: 3 values for 4"),
        (HEADER + "1,pink,0,1\n", "line 7: 'pink' is not among"),
        (HEADER + "1_0,red,0,1\n", "line 7: 'size' is numeric"),
        (HEADER + "1e999,red,0,1\n", "line 7: .* not a finite number"),
        (HEADER + "1,'red,0,1\n", "line 7: the quote"),
        (HEADER + "{4 1}\n", "line 7: '4' is not an index from 0 to 3"),
        (HEADER + "{-1 1}\n", "line 7: '-1' is not an index"),
        (HEADER + "{" + "9" * 5000 + " 1}\n", "line 7: .* is not an index"),
        (HEADER + "{0 1,0 2}\n", "line 7: an index appears twice"),
        (HEADER + "{0 1,2\n", "line 7: a sparse row"),
        (HEADER, "no rows"),
        (HEADER.replace("@data", ""), "ends before its @data"),
        ("a,b\n1,2\n", "line 1: .* starts with @relation"),
        (DENSE.replace("colour", "'size (2)'").replace(" a ", " size "), "line 4: .* twice"),
        (DENSE.replace("size", "my size"), "line 2: .* not a type"),
        (DENSE.replace("blue}", "blue"), "line 3: .* braces"),
        (DENSE.replace("{red,green,blue}", "string"), "'colour' is a string .* --ignore"),
        (DENSE.replace("-C -2", "-C 9"), "-C 9 but has 4"),
        (DENSE.replace("-C -2", "-C 1"), "line 7: label 'size' is '1.5'"),
        (DENSE.replace("-C -2", ""), "Likely labels: 'a', 'b'"),
        (DENSE.replace("red", "réd").encode("cp1252"), "--encoding"),
    ],
    ids=range(21),
)
def test_malformed(save, content, message):
    with pytest.raises(InputError, match=rf"t\.arff.*{message}"):
        read_dataset(save("t.arff", content))


def test_truncated_archive(save):
    with pytest.raises(InputError, match="Cannot read"):
        read_dataset(save("t.arff.gz", gzip.compress(DENSE.encode())[:-12]))


@pytest.mark.parametrize(
    ("limit", "value", "message"),
    [
        ("MAX_LABELS", 1, "2 labels; the limit is 1"),
        ("MAX_FEATURES", 3, "more than 3 attributes"),
        ("MAX_LINE_BYTES", 30, "line 3: longer than 30"),
        ("MAX_UNPACKED_BYTES", 50, "unpacks to more than 50"),
    ],
)
def test_limits(save, monkeypatch, limit, value, message):
    monkeypatch.setattr(limits, limit, value)
    with pytest.raises(InputError, match=message):
        read_dataset(save("t.arff.gz", gzip.compress(DENSE.encode())))


def test_option_for_another_format(save):
    with pytest.raises(InputError, match="--skip-rows does not apply to ARFF"):
        read_dataset(save("t.arff", DENSE), skip_rows=0)


def test_weights_wide_spaces_and_a_name_like_an_option(save):
    content = (
        "@relation 'my -c 1 data: -C 2'\n@attribute a {0,1} {2}\n@attribute b {0,1}\n"
        "@attribute x numeric {0.5}\n@attribute c {u\u3000v,u\xa0v,w\u3000}\n"
        "@data\n1,0,5,u\xa0v\n0,1,6,w\u3000\n"
    )
    data = read_dataset(save("t.arff", content))
    assert data.label_names == ["a", "b"]
    assert data.X.tolist() == [[5, 1], [6, 2]]
