"""Multi-class targets and hierarchies, as files state them."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from labelchain import read_dataset
from labelchain._files.blocks import read_blocks, read_like
from labelchain._files.dataset import Schema, schema_of
from labelchain._util.errors import InputError
from labelchain._util.stored import fields_of, restored

CLUS = "@relation r\n@attribute x numeric\n@attribute class hierarchical %s\n@data\n"


def read_twice(path, **options):
    data = read_dataset(path, **options)
    again = read_like(path, restored(Schema, **fields_of(schema_of(data))).check())
    assert (again.targets, again.hierarchy) == (data.targets, data.hierarchy)
    assert_array_equal(again.Y, data.Y)
    return data


@pytest.mark.parametrize("labels", [{"labels": "a", "ignore": "t"}, {"tags": "t", "ignore": "a"}])
def test_targets_beside_labels(save, labels):
    path = save("t.csv", 'x,a,t,team,n\n1.5,1,a,"R&D; lab",1.0\n2,0,,,2\n3,?,?,None,2\n')
    data = read_twice(path, targets="team,n", **labels)
    assert (data.label_names, data.targets) == (["team", "n", "a"], ["team", "n"])
    assert data.Y.tolist() == [["R&D; lab", "1", 1], [None, "2", 0], ["None", "2", None]]
    with pytest.raises(InputError, match="lacks the label column 'team'"):
        read_like(save("n.csv", "x,a,t,n\n1,1,a,2\n"), schema_of(data))
    (block,) = read_blocks(save("n.csv", "x,n\n1,2\n"), schema_of(data), given=True)
    assert block.given.tolist() == [[None, "2", None]]


def test_meka_targets_need_no_option(save):
    header = "@relation 'r: -C 3'\n@attribute a {0,1}\n@attribute k {K,NEG}\n@attribute n {0,1,2}\n"
    data = read_twice(save("t.arff", header + "@attribute x real\n@data\n1,K,2,5\n0,?,0,6\n"))
    assert data.label_names == ["k", "n", "a"]
    assert data.Y.tolist() == [["K", "2", 1], [None, "0", 0]]


def test_a_hierarchy_in_tags(save):
    data = read_twice(save("t.csv", "x,t\n1.5,a / b/c;d\n2,a\n3,?\n"), tags="t", hierarchy="/")
    assert data.label_names == ["a", "a/b", "a/b/c", "d"]
    assert data.hierarchy == {"a/b": "a", "a/b/c": "a/b"}
    assert_array_equal(data.Y, [[1, 1, 1, 1], [1, 0, 0, 0], [np.nan] * 4])
    new = read_like(save("n.csv", "x,t\n1,a/new\n"), schema_of(data))
    assert_array_equal(new.Y, [[1, 0, 0, 0]])
    assert new._new_tags == {(0, "a/new")}


def test_a_hierarchy_in_column_names(save):
    path = save("t.csv", "x,a>b,a>c\n1.5,1,0\n2,0,0\n3,0,\n")
    data = read_twice(path, labels="a*", hierarchy=">")
    assert data.label_names == ["a", "a>b", "a>c"]
    assert_array_equal(data.Y[:, 0], [1, 0, np.nan])
    with pytest.raises(InputError, match=r"no label .* has '/'"):
        read_dataset(path, labels="a*", hierarchy="/")


def test_clus_trees_and_graphs(save):
    data = read_twice(save("t.arff", CLUS % "01,01/01,02,03" + "1,01/01@02\n2,?\n"))
    assert data.hierarchy == {"01/01": "01"}
    assert_array_equal(data.Y, [[1, 1, 1, 0], [np.nan] * 4])
    data = read_twice(save("t.arff", CLUS % "root/a,root/b,a/c,b/c" + "1,c\n2,a\n"))
    assert data.hierarchy == {"c": ["a", "b"]}
    assert_array_equal(data.Y, [[1, 1, 1], [1, 0, 0]])
    with pytest.raises(InputError, match=r"line 5: .* does not declare"):
        read_dataset(save("t.arff", CLUS % "a,a/b" + "1,a/c\n"))


def test_published_files(published):
    assert len(read_dataset(published("thyroid/thyroid-L7.arff")).targets) == 7
    assert read_dataset(published("funcat/eisen_FUN.valid.arff")).Y.shape == (529, 461)
