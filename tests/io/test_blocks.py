import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

from labelchain._files.blocks import read_blocks, read_like
from labelchain._files.dataset import Schema, schema_of
from labelchain._files.formats import delimited as csv_rows
from labelchain._files.read import read_dataset
from labelchain._util.errors import InputError, NotANumber
from labelchain._util.stored import fields_of, restored

TABLE = "size,colour,tags\n1.5,red,a;b\n2,blue,\n3,red,b\n"
ARFF = "@relation 'r -C -2'\n@attribute size real\n@attribute colour {%s}\n"
ARFF += "@attribute a {0,1}\n@attribute b {0,1}\n@data\n"


@pytest.fixture
def table(save):
    return schema_of(read_dataset(save("train.csv", TABLE), tags="tags"))


@pytest.fixture
def arff(save):
    return schema_of(read_dataset(save("train.arff", ARFF % "red,blue" + "1,red,0,1\n")))


@pytest.fixture
def libsvm(save):
    return schema_of(read_dataset(save("train.svm", "3,7 1:1 3:2\n")))


def test_schemas_survive_json(table, arff, libsvm):
    frame = Schema.of_frame({"x": "text"}, ["a"])
    for schema in (table, arff, libsvm, frame, Schema.bare(None, 2, ["a"])):
        assert restored(Schema, **json.loads(json.dumps(fields_of(schema)))).check() == schema


@pytest.mark.parametrize("value", [-1, [["x"]], {"x": 1}, True, 2.0])
def test_damaged_schemas(table, value):
    take_one_of_these = {"fraction_limits", "vector_lengths", "label_map"}
    take_one_of_these |= {"tags_by_position", "hides_id", "has_open_tags", "label_threshold"}
    for key in [*fields_of(table).keys() - take_one_of_these, "extra"]:
        with pytest.raises(InputError, match="damaged"):
            restored(Schema, **fields_of(table) | {key: value}).check()


def test_other_order_extra_columns_unseen_category_and_empty_cell(save, table):
    path = save("new.csv", "id;colour;extra;size\n007;pink;x;\n 8 ;red;y;2,5\n")
    (block,) = read_blocks(path, table, keep="id,size")
    assert list(block.X) == ["size", "colour"]
    assert_array_equal(block.X["size"], [np.nan, 2.5])
    assert block.X["colour"].tolist() == ["pink", "red"]
    assert block.kept.fillna("").to_dict("list") == {"id": ["007", " 8 "], "size": ["", "2,5"]}
    assert (block.given, block.done) == (None, 1)


def test_missing_feature(save, table):
    with pytest.raises(InputError, match=r"lacks the feature column 'size'. Did you mean 'sizes'"):
        list(read_blocks(save("new.csv", "sizes,colour\n1,red\n"), table))


def test_one_column_keeps_its_commas_and_empty_cells(save):
    schema = Schema.of_frame({"note": "text"}, ["a"])
    (block,) = read_blocks(save("new.csv", 'note\nyes, please\n\n"no, thanks"\n\n'), schema)
    assert block.X["note"].fillna("").tolist() == ["yes, please", "", "no, thanks"]


@pytest.mark.filterwarnings("ignore:.*that training lacked")
def test_nominal_codes_follow_the_training_file(save, arff):
    header = ARFF % "blue,pink,red"
    dense = read_like(save("d.arff", header + "1,blue,0,1\n2,red,1,0\n3,pink,0,0\n"), arff)
    sparse = read_like(save("s.arff", header + "{0 1,3 1}\n{0 2,1 red,2 1}\n{0 3,1 pink}\n"), arff)
    table = read_like(save("t.csv", "b,a,colour,size\n1,0,blue,1\n0,1,red,2\n0,0,pink,3\n"), arff)
    for X in (dense.X, sparse.X.toarray(), table.X):
        assert_array_equal(X, [[1, 1], [2, 0], [3, np.nan]])
    for data in (dense, sparse, table):
        assert_array_equal(data.Y, [[0, 1], [1, 0], [0, 0]])


def test_a_table_model_reads_arff(save, table):
    path = save("new.arff", ARFF % "blue,red" + "{0 4,3 ?}\n5,red,1,0\n")
    first, second = read_blocks(path, table, keep=["colour"], given=True, block_rows=1)
    assert first.X.to_dict("list") == {"size": [4], "colour": ["blue"]}
    assert second.kept["colour"].tolist() == ["red"]
    assert_array_equal(first.given, [[0, np.nan]])


def test_given_labels(save, table, arff):
    path = save("new.csv", "size,colour,tags,b\n1,red,a,0\n2,red,,\n")
    assert_array_equal(
        next(read_blocks(path, table, given=True)).given, [[1, np.nan], [np.nan] * 2]
    )
    assert_array_equal(next(read_blocks(path, arff, given=True)).given, [[np.nan, 0], [np.nan] * 2])
    with pytest.warns(UserWarning, match="gives no labels"):
        next(read_blocks(save("bare.csv", "size,colour\n1,red\n"), arff, given=True))
    path = save("bare.arff", (ARFF % "red").replace(" a ", " c ").replace(" b ", " d ") + "{}\n")
    with pytest.warns(UserWarning, match="gives no labels"):
        assert_array_equal(next(read_blocks(path, arff, given=True)).given, [[np.nan] * 2])


def test_test_file_with_a_new_tag(save, table):
    path = save("test.csv", "tags,size,colour\nc;b,1,red\n,2,red\n")
    with pytest.warns(UserWarning, match="training lacked.*'c'"):
        next(read_blocks(path, table, given=True))
    data = read_like(path, table)
    assert data._new_tags == {(0, "c")}
    assert_array_equal(data.Y, [[0, 1], [0, 0]])
    with pytest.raises(InputError, match="lacks the tags column 'tags'"):
        read_like(save("test.csv", "size,colour\n1,red\n"), table)


def test_libsvm_keeps_the_training_numbers(save, libsvm, table):
    with pytest.warns(UserWarning, match="features up to 9"):
        data = read_like(save("test.svm", "7 2:5 9:1\n"), libsvm)
    assert_array_equal(data.X.toarray(), [[0, 5, 0]])
    assert_array_equal(data.Y, [[0, 1]])
    assert read_like(save("test.svm", "7 2:5\n7,99 2:1\n"), libsvm)._new_tags == {(1, "99")}
    with pytest.raises(InputError, match="counts features from 0"):
        read_like(save("test.svm", "7 0:5\n"), libsvm)
    with pytest.raises(InputError, match="'colour'"):
        read_like(save("test.svm", "1 1:5\n"), table)


def test_features_by_position(save):
    schema = Schema.bare(None, 2, ["a"])
    path = save("new.csv", "id,p,a,q\n9,1,0,2\n")
    assert_array_equal(next(read_blocks(path, schema, keep=["id"])).X, [[1, 2]])
    assert_array_equal(next(read_blocks(save("n.svm", "2:3\n"), schema)).X.toarray(), [[0, 3]])
    with pytest.raises(InputError, match=r"takes 2 features by position, but .* has 3"):
        next(read_blocks(path, schema))
    with pytest.raises(InputError, match="Add a header row"):
        next(read_blocks(save("new.csv", "0.5,1.5\n2,3\n"), schema))


def test_the_decimal_mark_holds_for_later_blocks(save, monkeypatch):
    monkeypatch.setattr(csv_rows, "CHUNK_CHARACTERS", 1)
    blocks = read_blocks(save("new.tsv", "x\tz\n1,5\t0\n1.234\t0\n"), Schema.bare(["x"], 1, ["a"]))
    assert [block.X.item() for block in blocks] == [1.5, 1234]
    with pytest.raises(InputError, match=r"line 3: '1,5' .* does not fit"):
        list(read_blocks(save("new.tsv", "x\tz\n1.234\t0\n1,5\t0\n"), Schema.bare(["x"], 1, ["a"])))


@pytest.mark.parametrize("name", ["big.csv", "big.parquet"])
def test_streaming_holds_a_small_part_of_the_file(save, monkeypatch, name):
    monkeypatch.setattr(csv_rows, "CHUNK_CHARACTERS", 2**15)
    frame = pd.DataFrame({"x": np.arange(400_000) + 0.5, "id": np.arange(400_000)})
    content = frame.to_csv(index=False) if name == "big.csv" else None
    path = save(name, content or frame.to_parquet(use_dictionary=False, data_page_size=2**16))
    before, rows, done = pa.total_allocated_bytes(), 0, 0
    for block in read_blocks(path, Schema.bare(["x"], 1, ["a"]), keep=["id"], block_rows=2000):
        assert pa.total_allocated_bytes() - before < 2**20
        assert len(block.X) == len(block.kept) <= 2000
        assert block.X[0, 0] - 0.5 == int(block.kept["id"][0]) == rows
        assert block.done >= done
        rows, done = rows + len(block.X), block.done
    assert (rows, done) == (400_000, 1)


@pytest.mark.parametrize("read", [lambda *args: list(read_blocks(*args)), read_like])
def test_a_closing_row_of_totals_is_refused_as_in_training(save, table, read):
    path = save("new.csv", "id,size,colour,tags\nu,1,red,a\nv,2,red,b\nTotal,3,,\n")
    with pytest.raises(InputError, match=r"line 4: .* totals"):
        read(path, table)


@pytest.mark.parametrize(
    "rows",
    [["Total,red,1"], ["u,red,1", "v,Total,2"], ["Total,red,1", *["u,red,2"] * 20, "Total,red,3"]],
    ids=["the only row", "a category", "also in an earlier run"],
)
def test_total_may_be_data(save, table, monkeypatch, rows):
    monkeypatch.setattr(csv_rows, "CHUNK_CHARACTERS", 64)
    path = save("new.csv", "\n".join(["id,Colour,size", *rows]))
    assert sum(len(block.X) for block in read_blocks(path, table)) == len(rows)


def test_unlabelled_twin(published):
    data = read_dataset(published("music/Music.arff"))
    twin = published("music/Music_missing_classes.arff")
    (block,) = read_blocks(twin, schema_of(data), given=True)
    assert_array_equal(block.X, data.X)
    assert np.isnan(block.given).all()


@pytest.mark.parametrize(
    ("name", "content", "schema"),
    [
        ("new.csv", "x,z\nred,1\n", Schema.bare(["x"], 1, ["a"])),
        ("new.arff", ARFF % "red" + "1,red,0,1\n", Schema.bare(["colour"], 1, ["a"])),
        ("new.svm", "0 1:1\n", Schema.of_frame({"x": "text"}, ["a"])),
    ],
)
def test_words_in_place_of_numbers_have_their_own_error(save, name, content, schema):
    with pytest.raises(NotANumber, match="is not a number"):
        list(read_blocks(save(name, content), schema))
