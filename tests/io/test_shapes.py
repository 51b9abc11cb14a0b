"""Labels and features in the shapes that tools export."""

import json
import warnings

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from labelchain import read_dataset
from labelchain._files.blocks import read_blocks, read_like
from labelchain._files.dataset import Schema, schema_of
from labelchain._util import limits
from labelchain._util.errors import InputError
from labelchain._util.stored import fields_of, restored

Y = np.array([[1, 0, 1], [0, 1, 0], [1, 1, 0], [0, 0, 0]])
NAMES = ["heat", "leak", "lock"]
SETS = [[name for name, on in zip(NAMES, row, strict=True) if on] for row in Y]
NAN = np.nan


def stored(data):
    return restored(Schema, **json.loads(json.dumps(fields_of(schema_of(data))))).check()


def written(save, name, **columns):
    frame = pd.DataFrame(columns)
    if name.endswith("parquet"):
        return save(name, frame.to_parquet())
    if name.endswith("csv"):
        return save(name, frame.to_csv(index=False))
    records = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
    lines = "\n".join(map(json.dumps, records))
    return save(name, json.dumps(records, indent=1) if name.endswith("json") else lines)


def tagged(save, cells, name="t.csv", **options):
    path = written(save, name, x=[n + 0.5 for n in range(len(cells))], t=cells)
    return read_dataset(path, tags="t", **options)


SHAPES = {
    "dict": [dict(zip(NAMES, map(float, row), strict=True)) for row in Y],
    "dict of those that apply": [dict.fromkeys(tags, True) for tags in SETS],
    "objects": [[{"id": 7, "name": tag} for tag in tags] for tags in SETS],
    "choices": [{"choices": tags} for tags in SETS],
    "multi-hot": Y.tolist(),
}


@pytest.mark.parametrize("name", ["t.csv", "t.jsonl", "t.json", "t.parquet"])
@pytest.mark.parametrize("shape", SHAPES)
def test_shapes_of_labels(save, tmp_path, shape, name):
    data = tagged(save, SHAPES[shape], name)
    assert data.label_names == (["0", "1", "2"] if shape == "multi-hot" else NAMES)
    assert_array_equal(data.Y, Y)
    assert_array_equal(read_like(tmp_path / name, stored(data)).Y, Y)


@pytest.mark.parametrize(
    "spell",
    [lambda row: "".join(map(str, row)), lambda row: str(row * 1.0), lambda row: str(row == 1)],
)
def test_printed_indicators(save, spell):
    assert_array_equal(tagged(save, list(map(spell, Y))).Y, Y)


def test_positions_keep_their_order_and_are_remembered(save):
    data = tagged(save, np.eye(12, dtype=int).tolist())
    assert_array_equal(data.Y, np.eye(12))
    pairs = stored(tagged(save, [[0, 1], [1, 0]]))
    assert_array_equal(read_like(written(save, "n.csv", x=[1], t=[[1, 0]]), pairs).Y, [[1, 0]])
    with pytest.raises(InputError, match="there are 2 labels"):
        read_like(written(save, "n.csv", x=[1], t=[[1, 0, 0]]), pairs)


def test_a_bare_choice_is_never_split(save):
    data = tagged(save, ['{"choices": ["a, b", "c"]}', "a, b"])
    assert data.label_names == ["a, b", "c"]
    assert tagged(save, ['{"choices": ["c", "d"]}', "a, b"]).label_names == ["a, b", "c", "d"]


def test_unknown_and_coded_values_in_cells(save):
    data = tagged(save, ['{"a": 1, "b": null}', '{"a": 0, "b": 0}'])
    assert_array_equal(data.Y, [[1, NAN], [0, 0]])
    data = tagged(save, ["[1, -1]", "[0, 1]"], label_map={-1: None})
    assert_array_equal(data.Y, [[1, NAN], [0, 1]])


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["a#b", "b#c", "c#a", "a#b#c"], "--tag-separator '#'"),
        (["a b x", "b c x", "c a y", "a y", "b x", "c y"], "--tag-separator ' '"),
        (["11", "1001", "101"], "a 0 or 1 for each label"),
        (["[0, 1, 1]", "[1, 0]"], "line 3: .* 3 labels"),
        (["[1, -1, 1]", "[1, 1, -1]"], "--label-map"),
        (['{"a": 0.7}'], "--label-map"),
        (['[{"id": 7}]'], "not a list of tags"),
        (['[[0, 5, "a"]]'], "not a list of tags"),
        (["[" * 40 + "1" + "]" * 40], "nested more than 32"),
    ],
)
def test_doubtful_cells_are_refused(save, cells, message):
    with pytest.raises(InputError, match=message):
        tagged(save, cells)


def test_names_made_of_common_words_stay_whole(save):
    cells = [f"{level} {what}" for level in ("low", "mid", "high") for what in ("risk", "cost")]
    assert len(tagged(save, cells).label_names) == 6


def test_commas_in_brackets(save):
    cells = ["Doors, Water (taps, pipes)", "Water (taps, pipes)"]
    assert tagged(save, cells).label_names == ["Doors", "Water (taps, pipes)"]
    assert tagged(save, ["(a, b)", "(b)"]).label_names == ["a", "b"]
    assert tagged(save, ["[[a]];[[b]]"]).label_names == ["[[a]]", "[[b]]"]


def test_full_width_digits_are_read_as_in_training(save):
    path = written(save, "t.csv", x=[1.5, 2], t=["\uff11", "請求"])
    data = read_dataset(path, tags="t")
    assert data.label_names == ["1", "請求"]
    assert_array_equal(read_like(path, schema_of(data)).Y, [[1, 0], [0, 1]])


def test_several_tags_columns(save):
    path = save("t.csv", "x,t,u\n1.5,a;b,c\n2,,a\n")
    data = read_dataset(path, tags=["t", "u"])
    assert data.feature_names == ["x"]
    assert_array_equal(read_like(path, stored(data)).Y, [[1, 1, 1], [1, 0, 0]])


@pytest.mark.parametrize("label_map", ["blank=0,-1=?,*=1", {"blank": 0, -1: None, "*": 1}])
def test_label_map(save, label_map):
    path = save("t.csv", "x,Seen,Seen\n1.5,heat,\n2,-1.0,None\n")
    with pytest.raises(InputError, match="--label-map"):
        read_dataset(path, labels="Seen*")
    data = read_dataset(path, labels="Seen*", label_map=label_map)
    assert data.label_names == ["Seen", "Seen (2)"]
    assert_array_equal(data.Y, [[1, 0], [NAN, 1]])
    assert_array_equal(read_like(path, stored(data)).Y, data.Y)


def test_a_star_that_covers_a_no_is_refused(save):
    with pytest.raises(InputError, match="Add: --label-map 0=0"):
        read_dataset(save("t.csv", "x,a\n1.5,0\n2,\n"), labels="a", label_map="blank=0,*=1")


@pytest.mark.parametrize("label_map", ["blank", "a=2", "a=1,A=0", {}])
def test_wrong_label_maps(save, label_map):
    with pytest.raises(InputError, match="--label-map"):
        read_dataset(save("t.csv", "x,a\n1.5,0\n"), labels="a", label_map=label_map)


@pytest.mark.parametrize("name", ["t.csv", "t.jsonl", "t.parquet"])
def test_vectors_and_words(save, name):
    vectors, words = [[0.5, -1e-3], None, [2, 3]], [["cold", "room"], [], ["hum"]]
    path = written(save, name, v=vectors, w=words, none=[[], [], []], a=[1, 0, 1])
    data = read_dataset(path, labels="a")
    assert data.feature_names == ["v[0]", "v[1]", "w"]
    assert data.notes["w"].startswith("text")
    assert_array_equal(data.X.iloc[:, :2], [[0.5, -1e-3], [NAN, NAN], [2, 3]])
    pd.testing.assert_frame_equal(next(read_blocks(path, stored(data))).X, data.X)
    with pytest.raises(InputError, match="3 numbers, where other vectors have 2"):
        next(read_blocks(written(save, name, v=[[1, 2, 3]], w=[["a"]]), stored(data)))


def test_a_vector_that_numpy_shortened(save):
    with pytest.raises(InputError, match="shortened"):
        read_dataset(save("t.csv", "v,a\n[0.5 1.5 ... 2.5],1\n"), labels="a")


def test_fasttext(save):
    data = read_dataset(save("t.txt", "__label__b __label__a yes, please\n\nno __label__b\n"))
    assert data.X["text"].tolist() == ["yes, please", "no"]
    assert_array_equal(data.Y, [[1, 1], [0, 1]])
    (block,) = read_blocks(save("new.txt", "one, two\n\nthree\n"), stored(data))
    assert block.X["text"].fillna("").tolist() == ["one, two", "", "three"]


def test_no_header(save):
    data = read_dataset(save("t.tsv", "1.5\t2\t7\n2.5\t1,2\t8\n"), header=False, tags="2")
    assert_array_equal(data.Y, [[0, 1], [1, 1]])
    for content in ("3\t1\t9\n", "3\t9\n"):
        assert_array_equal(next(read_blocks(save("n.tsv", content), stored(data))).X, [[3, 9]])
    with pytest.raises(InputError, match="no header and 4 columns"):
        next(read_blocks(save("n.tsv", "0\t3\t1\t9\n"), stored(data)))
    with pytest.warns(UserWarning, match="--no-header"):
        read_dataset(save("t.tsv", "1.5\t2\t7\n2.5\t1,2\t8\n"), tags="2")


def test_headerless_text_keeps_its_commas(save):
    data = read_dataset(save("t.txt", "a b c d\tu\ne f g h\tv\n"), header=False, tags="2")
    (block,) = read_blocks(save("n.txt", "yes, please\n"), stored(data))
    assert block.X["1"].tolist() == ["yes, please"]


@pytest.mark.parametrize(
    ("name", "content", "limit", "message"),
    [
        ("t.json", '[{"x": 1, "t": "a"}]', "MAX_JSON_BYTES", "past the limit"),
        ("t.json", '[{"x": [[[1]]], "t": "a"}]', "MAX_NESTING", "item 1: .* nested"),
        ("t.jsonl", '{"x": [[[1]]], "t": "a"}', "MAX_NESTING", "line 1: .* nested"),
        ("t.csv", "x,t\n[1.5 2 3],a/b\n", "MAX_VECTOR_LENGTH", "past the limit"),
        ("t.csv", "x,t\n1.5,a/b/c\n", "MAX_HIERARCHY_DEPTH", "3 levels"),
    ],
)
def test_limits(save, monkeypatch, name, content, limit, message):
    monkeypatch.setattr(limits, limit, 2)
    with pytest.raises(InputError, match=message):
        read_dataset(save(name, content), tags="t", hierarchy="/")


def test_header_case_and_full_width_digits(save):
    wide = {ord(digit): ord(digit) + 0xFEE0 for digit in "0123456789."}
    with warnings.catch_warnings(action="error"):
        data = read_dataset(save("t.csv", "x,TAGS\n1.5,1;2\n20,2\n".translate(wide)), tags="tags")
    assert data.X["x"].tolist() == [1.5, 20]
    assert data.label_names == ["1", "2"]


@pytest.mark.parametrize("units", [",-,", ",kg,", "-,[kg],-"])
def test_a_row_of_units(save, units):
    with pytest.raises(InputError, match=r"line 2: .* units"):
        read_dataset(save("t.csv", f"c,x,t\n{units}\nred,1,a\nblue,2,b\n"), tags="t")


def test_error_cells_of_a_workbook_are_unknown(tmp_path):
    book = pytest.importorskip("openpyxl").Workbook()
    book.active.append(["other", "sheet"])
    sheet = book.create_sheet("data")
    for row in [["x", "t"], [1, "a"], [2, "#REF!"], [3, None]]:
        sheet.append(row)
    book.save(tmp_path / "t.xlsx")
    assert_array_equal(read_dataset(tmp_path / "t.xlsx", tags="t", sheet=2).Y, [[1], [NAN], [0]])


@pytest.mark.parametrize(("name", "loader"), [("t.mat", "loadmat"), ("t.npz", "numpy.load")])
def test_foreign_formats_are_named(save, name, loader):
    with pytest.raises(InputError, match=loader):
        read_dataset(save(name, b"PK\3\4\0\0\xff"))
