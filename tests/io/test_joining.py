"""Rows merged by id, labels in a second file, several files, and Parquet folders."""

import warnings

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from labelchain import read_dataset
from labelchain._files.blocks import read_like
from labelchain._files.dataset import schema_of
from labelchain._util.errors import InputError

NAN = np.nan
LONG = "item_id,x,t\n7,1.5,a\n8,2.5,b\n7,1.5,b\n9,3.5,c\n9,3.5,a\n"


def test_long_format(save):
    path = save("t.csv", LONG)
    with pytest.raises(InputError, match="Add: --id item_id"):
        read_dataset(path, tags="t")
    data = read_dataset(path, tags="t", id="item_id")
    assert_array_equal(data.X, [[1.5], [2.5], [3.5]])
    assert_array_equal(data.Y, [[1, 1, 0], [0, 1, 0], [1, 0, 1]])
    assert_array_equal(read_like(path, schema_of(data)).Y, data.Y)
    with pytest.raises(InputError, match=r"line 7: .* also on line 3, with another 'x'"):
        read_dataset(save("t.csv", LONG + "8,9.5,a\n"), tags="t", id="item_id")


def test_rows_alike_by_chance_are_no_long_format(save):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"c": rng.choice(list("uvw"), 200), "t": rng.choice(list("abc"), 200)})
    with warnings.catch_warnings(action="error"):
        read_dataset(save("t.csv", frame.to_csv(index=False)), tags="t")


@pytest.fixture
def join(save):
    def read(second, features="k,x\n1,0.5\n2,1.5\n", **options):
        options = {"labels": "a", "id": "k"} | options
        return read_dataset(save("f.csv", features), labels_file=save("l.csv", second), **options)

    return read


def test_labels_are_joined_by_id(join, tmp_path):
    data = join("k,a,who\n2.0,1,u\n1,0,v\n")
    assert data.feature_names == ["x"]
    assert_array_equal(data.Y, [[0], [1]])
    test = read_like(tmp_path / "f.csv", schema_of(data), labels_file=tmp_path / "l.csv")
    assert_array_equal(test.Y, data.Y)


def test_ids_with_no_match_or_two(join):
    with pytest.raises(InputError, match=r"'2' in column 'k' has no row .*--unknown-if-absent"):
        join("k,a\n1,0\n")
    assert_array_equal(join("k,a\n1,0\n", unknown_if_absent=True).Y, [[0], [NAN]])
    with pytest.warns(UserWarning, match="left out: '3'"):
        join("k,a\n1,0\n2,1\n3,1\n")
    with pytest.raises(InputError, match=r"l\.csv, line 4: .* also on line 2"):
        join("k,a\n1,0\n2,1\n1,1\n")
    with pytest.raises(InputError, match=r"f\.csv, line 3: .* also on line 2"):
        join("k,a\n1,0\n", "k,x\n1,0.5\n1,1.5\n")
    with pytest.raises(InputError, match="needs --id"):
        join("k,a\n1,0\n", id=None)
    with pytest.warns(UserWarning, match="the tags of all its rows"):
        assert_array_equal(join("k,t\n1,a\n2,b\n1,b\n", labels=None, tags="t").Y, [[1, 1], [0, 1]])


@pytest.mark.parametrize(
    ("old", "new", "options"),
    [
        ("x;c;t\n1,5;;a\n2;;\n", '{"c": "red", "x": 3.5, "t": ["a", "b"]}', {"tags": "t"}),
        ("x,c,a\n1.5,,1\n2,,0\n", '{"c": "red", "x": 3.5, "a": 1, "b": 1}', {"labels": "a,b"}),
    ],
)
def test_a_label_that_came_later(save, old, new, options):
    paths = [save("old.csv", old), save("new.jsonl", new)]
    if "labels" in options:
        with pytest.raises(InputError, match=r"old\.csv never mentions 'b'.*--unknown-if-absent"):
            read_dataset(paths, **options)
    data = read_dataset(paths, unknown_if_absent=False, **options)
    assert data.X["x"].tolist() == [1.5, 2, 3.5]
    assert data.notes["c"] == "category (1 value, 2 missing)"
    assert_array_equal(data.Y, [[1, 0], [0, 0], [1, 1]])
    data = read_dataset(paths, unknown_if_absent=True, **options)
    assert_array_equal(data.Y, [[1, NAN], [0, NAN], [1, 1]])


@pytest.mark.parametrize(
    ("other", "message"), [("z,a\n1.5,0\n", "lacks the feature column"), ("x,a\n5%,0\n", "in %")]
)
def test_files_that_do_not_agree(save, other, message):
    with pytest.raises(InputError, match=message):
        read_dataset([save("a.csv", "x,a\n1.5,1\n"), save("b.csv", other)], labels="a")


def test_several_arff_and_libsvm_files(save):
    arff = "@relation 'r: -C 1'\n@attribute a {0,1}\n@attribute c {%s}\n@data\n1,red\n"
    data = read_dataset([save("a.arff", arff % "red,blue"), save("b.arff", arff % "blue,red")])
    assert_array_equal(data.X, [[0], [0]])
    data = read_dataset([save("a.svm", "2,10 1:1\n"), save("b.svm", "2,10 qid:4 3:2\n")])
    assert data.label_names == ["2", "10"]
    assert_array_equal(data.X.toarray(), [[1, 0, 0], [0, 0, 2]])


@pytest.fixture
def folder(tmp_path):
    for number in range(12):
        frame = pd.DataFrame({"x": [number + 0.5], "a": [number % 2]})
        frame.index = pd.Index([number * 7 % 5], name="__null_dask_index__")
        part = tmp_path / "data" / f"region={'eu' if number < 11 else 'us'}"
        part.mkdir(parents=True, exist_ok=True)
        frame.to_parquet(part / f"part.{number}.parquet")
    frame[:0].to_parquet(part / "part.12.parquet")
    (tmp_path / "data" / "_SUCCESS").touch()
    return tmp_path / "data"


def test_a_parquet_folder(folder):
    data = read_dataset(folder, labels="a")
    assert data.feature_names == ["x", "region"]
    assert_array_equal(data.X["x"], np.arange(12) + 0.5)
    assert data.X["region"].tolist() == ["eu"] * 11 + ["us"]


def test_training_and_predicting_on_a_folder(run, folder):
    run("train", folder, "--labels", "a", "-o", "m.lc")
    lines = run("predict", "m.lc", folder, "--keep", "x", "--keep", "region").out.splitlines()
    assert [line.rpartition(",")[0] for line in lines[-2:]] == ["10.5,eu", "11.5,us"]
    run("predict", "m.lc", folder, "-o", "out")
    assert len(pd.read_parquet("out")) == 12


def test_a_group_is_one_group_in_files_of_different_formats(save):
    header = "@relation r\n@attribute x real\n@attribute g real\n@attribute a {0,1}\n@data\n"
    paths = save("t.arff", header + "1.5,7,1\n2.5,8,0\n"), save("t.csv", "x,g,a\n3.5,7,1\n")
    assert read_dataset(paths, labels="a", group="g").groups.tolist() == ["7", "8", "7"]
