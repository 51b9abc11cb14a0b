"""What labelling tools, shops and surveys write, read alike to train, to score and to predict."""

import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet
import pytest
from numpy.testing import assert_array_equal

from labelchain import read_dataset
from labelchain._files.blocks import read_blocks, read_like
from labelchain._files.dataset import Schema, schema_of
from labelchain._files.formats import delimited as csv_rows
from labelchain._util.errors import InputError
from labelchain._util.stored import fields_of, restored

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

NAN = np.nan
TEXTS = [f"the {animal} needs its vaccine soon" for animal in ("cat", "dog", "hen", "goat")]


@pytest.fixture
def table(save):
    def write(records, suffix="csv", stem="t"):
        name = f"{stem}.{suffix}"
        if suffix == "jsonl":
            return save(name, "\n".join(map(json.dumps, records)))
        frame = pd.DataFrame(records)
        if suffix == "xlsx":
            frame.to_excel(path := save(name, b""), index=False)
            return path
        return save(name, frame.to_parquet() if suffix == "parquet" else frame.to_csv(index=False))

    return write


def stored(data):
    return restored(Schema, **json.loads(json.dumps(fields_of(schema_of(data))))).check()


def read(path, **options):
    """Read to train, and check that scoring finds the same and that predicting finds each row."""
    data = read_dataset(path, **options)
    test = read_like(path, stored(data))
    pd.testing.assert_frame_equal(pd.DataFrame(test.Y), pd.DataFrame(data.Y))
    pd.testing.assert_frame_equal(test.X, data.X)
    new = pd.concat(block.X for block in read_blocks(path, stored(data)))
    assert {*map(str, new.to_numpy(object).tolist())} == {
        *map(str, data.X.to_numpy(object).tolist())
    }
    return data


def tagged(cells):
    return [{"x": n + 0.5, "t": cell} for n, cell in enumerate(cells)]


WIDE = "id,f1,f2,junk,day,t\n5,1.5,u,3 kg,2024-01-02,a\n9,2.5,v,4 kg,2024-01-03,b\n"


@pytest.mark.parametrize(
    ("options", "features"),
    [
        ({"features": "f2,F1"}, ["f1", "f2"]),
        ({"features": ["f*"], "ignore": "f2"}, ["f1"]),
        ({"features": "*", "ignore": "junk"}, ["f1", "f2"]),
        ({"features": "id,junk", "text": "junk"}, ["id", "junk"]),
        ({"features": "f2", "id": "f2"}, ["f2"]),
    ],
)
def test_chosen_features(save, options, features):
    assert read(save("t.csv", WIDE), tags="t", **options).feature_names == features


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"features": "f1,t"}, "both --tags and --features"),
        ({"features": "f1", "text": "f2"}, "--text names 'f2', and --features does not"),
        ({"features": "f9"}, "--features: .* no column 'f9'"),
    ],
)
def test_features_that_contradict(save, options, message):
    with pytest.raises(InputError, match=message):
        read_dataset(save("t.csv", WIDE), tags="t", **options)


def test_a_chosen_feature_is_not_dropped_in_silence(save):
    with pytest.warns(UserWarning, match="'day' is ignored: dates"):
        read_dataset(save("t.csv", WIDE), tags="t", features="f1,day")


ARFF = "@relation 'r: -C 1'\n@attribute a {0,1}\n@attribute %s %s\n@attribute %s %s\n@data\n1,2,3\n"


def test_arff_features_and_repeated_attributes(save):
    path = save("t.arff", ARFF % ("s", "string", "n", "numeric"))
    assert_array_equal(read_dataset(path, features="n").X, [[3]])
    data = read_dataset(save("t.arff", ARFF % ("n", "numeric", "n", "numeric")))
    assert data.feature_names == ["n", "n (2)"]
    assert_array_equal(read_like(path, stored(data)).X, [[2, 3]])
    with pytest.raises(InputError, match="more than one column named 'a'"):
        read_dataset(save("t.arff", ARFF % ("a", "numeric", "n", "numeric")))


@pytest.mark.parametrize(
    ("name", "content", "options"),
    [
        ("t.csv", "p,q,r,a\n1,1,1,1\n2,2,2,0\nx1,3,4-5,0\n", {"labels": "a"}),
        ("t.csv", "p,q,r,a\n1 kg,1,1 m,1\n2 kg,2,2 m,0\n", {"labels": "a"}),
        ("t.csv", "k,p,q,r,a\n7,1,5,1,1\n7,2,5,2,1\n", {"labels": "a", "id": "k"}),
        ("t.jsonl", '{"p": [[1]], "q": 2, "r": [[1]], "a": 1}', {"labels": "a"}),
        ("t.arff", ARFF % ("p", "string", "r", "string"), {}),
    ],
)
def test_one_refusal_names_every_column(save, name, content, options):
    with pytest.raises(InputError, match=r"'p'.*--features.* refused too: 'r'\.$"):
        read_dataset(save(name, content), **options)


def test_every_faulty_column_of_labels_and_of_a_new_file(save):
    data = read_dataset(save("t.csv", "p,r,a,b\n1,1,0,1\n"), labels="a,b")
    with pytest.raises(InputError, match=r"'p'.* too: 'r'"):
        next(read_blocks(save("n.csv", "p,r\n1,1\nx,y\n"), stored(data)))
    with pytest.raises(InputError, match=r"'a'.* too: 'b'"):
        read_like(save("n.csv", "p,r,a,b\n1,1,7,7\n"), stored(data))


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "parquet"])
def test_blank_tags_may_be_unknown_and_an_empty_list_is_not(table, suffix):
    path = table(tagged([["a", "b"], None, [], ["c", "a"]]), suffix)
    assert_array_equal(read(path, tags="t").Y[1:3], 0)
    Y = read(path, tags="t", label_map="blank=?").Y
    assert_array_equal(Y, [[1, 1, 0], [NAN] * 3, [0, 0, 0], [1, 0, 1]])


def test_a_row_is_blank_if_all_its_tags_columns_are(save):
    path = save("t.csv", "x,t,u\n1.5,a,b\n2,a,\n3,NA,\n")
    assert_array_equal(read(path, tags="t,u", label_map="blank=?").Y, [[1, 1], [1, 0], [NAN] * 2])


def test_mostly_blank_tags(table):
    path = table(tagged(["a", "b"] * 4 + [None] * 22))
    with pytest.raises(InputError, match=r"(?s)rows 9 to 30 .*Add: --label-map 'blank=\?'"):
        read(path, tags="t")
    data = read(path, tags="t", label_map="blank=0")
    assert_array_equal(data.Y[8:], 0)
    assert np.isnan(read_like(path, stored(data), label_map="blank=?").Y[8:]).all()
    read(table(tagged([["a"], ["b"]] * 4 + [[]] * 22), "jsonl"), tags="t")


def test_left_out_keys(table):
    path = table(tagged([{"a": 1, "b": 0}, {"a": 0}, {}]), "jsonl")
    with pytest.raises(InputError, match=r"(?s)leaves out others.*Add: --label-map 'blank=\?'"):
        read(path, tags="t")
    assert_array_equal(read(path, tags="t", label_map="blank=0").Y, [[1, 0], [0, 0], [0, 0]])
    assert_array_equal(read(path, tags="t", label_map="blank=?").Y, [[1, 0], [0, NAN], [NAN] * 2])
    with pytest.raises(InputError, match=r"no label .* is ever 0"):
        read_dataset(table(tagged([{"a": 1}, {"b": 1}]), "jsonl"), tags="t", label_map="blank=?")


@pytest.mark.parametrize(
    "options",
    [
        {"tags": "t", "label_map": "blank=?"},
        {"tags": "t", "label_map": "later=?"},
        {"labels": "a", "label_map": "blank=0"},
        {"targets": "t", "label_map": "u=1"},
    ],
)
def test_a_label_map_that_changes_nothing(save, options):
    path = save("t.csv", "x,a,t\n1.5,1,u;v\n2,0,v;w\n")
    with pytest.warns(UserWarning, match="--label-map changes nothing"):
        data = read_dataset(path, **options)
    assert_array_equal(data.Y, read_dataset(path, **options | {"label_map": None}).Y)
    with pytest.warns(UserWarning, match="--label-map changes nothing"):
        read_like(path, stored(data), label_map="maybe=?")
    with pytest.warns(UserWarning, match="--label-map changes nothing"):
        list(read_blocks(path, stored(data), label_map="maybe=?"))


@pytest.mark.parametrize("suffix", ["csv", "xlsx", "jsonl"])
def test_a_failed_lookup_is_unknown(table, suffix):
    path = table(tagged(["a", "#N/A", "b"]), suffix)
    assert_array_equal(read(path, tags="t").Y, [[1, 0], [NAN, NAN], [0, 1]])
    assert read(path, targets="t").Y.ravel().tolist() == ["a", None, "b"]
    assert_array_equal(read(path, labels="t", label_map="b=0,*=1").Y, [[1], [NAN], [0]])


SHOP = (
    "slug,name,maker,t,size,line\n"
    "mug,a tall blue mug,north,home;gift,S,cups\nmug,,,,M,\nmug,,,,L,\n"
    "pen,a fine steel pen,,gift,S,\npen,,south,,M,\n"
)


def test_rows_that_continue_an_item(save):
    path = save("t.csv", SHOP)
    with pytest.raises(InputError, match=r"Add: --id slug --ignore size$"):
        read_dataset(path, tags="t")
    assert len(read_dataset(path, tags="t", id=False).Y) == 5
    options = {"id": "slug", "features": "name", "group": "maker", "targets": "line"}
    for label_map in (None, "blank=?"):
        data = read(path, tags="t", label_map=label_map, **options)
        assert data.Y.tolist() == [["cups", 1, 1], [None, 1, 0]]
        assert data.groups.tolist() == ["north", "south"]


def test_an_item_takes_each_value_from_the_row_that_has_it(save):
    path = save("t.csv", "k,x,a,b\n1,,1,\n1,2.5,,0\n2,,0,1\n2,3.5,0,\n")
    data = read_dataset(path, labels="a,b", id="k")
    for found in (data, read_like(path, stored(data))):
        assert_array_equal(found.X, [[2.5], [3.5]])
        assert_array_equal(found.Y, [[1, 0], [0, 1]])


def test_continuing_rows_are_predicted_as_their_item_across_chunks(save, monkeypatch):
    data = read_dataset(path := save("t.csv", SHOP), tags="t", id="slug", features="name")
    monkeypatch.setattr(csv_rows, "CHUNK_CHARACTERS", 1)
    blocks = list(read_blocks(path, stored(data), keep="name"))
    assert [block.X["name"][0] for block in blocks] == data.X["name"][[0, 0, 0, 1, 1]].tolist()
    assert sum(block.kept["name"].isna().sum() for block in blocks) == 3


def test_unlabelled_rows_that_share_a_status_continue_nothing(table):
    done = [{"by": "me", "status": "done", **row} for row in tagged(["a", "b"] * 3)]
    to_do = [{"status": "open", **row} for row in tagged([None] * 5)]
    read(table(done + to_do), tags="t")


def test_a_tag_that_joins_other_tags(table):
    path = table(tagged(["a", "b", "|", "a/b"]))
    with pytest.raises(InputError, match=r"'a/b' .*--tag-separator.*--hierarchy"):
        read_dataset(path, tags="t")
    assert_array_equal(read(path, tags="t", tag_separator="/").Y, [[1, 0], [0, 1], [0, 0], [1, 1]])
    assert read(path, tags="t", tag_separator="|").label_names == ["a", "a/b", "b"]
    read(table(tagged(["ice;tea", "ice tea", "c;c++", "tea/coffee"])), tags="t")


def question(text, label, answer):
    return {"text": TEXTS[text], "label": label, "answer": answer, "score": len(label) / 9}


QUESTIONS = [
    question(0, "pet", "accept"),
    question(1, "farm", "reject"),
    question(0, "farm", "reject"),
    question(0, "farm", "ignore"),
    question(2, "pet", "ignore"),
    *(question(3, "pet", answer) for answer in ("accept", "reject")),
    *(question(3, "farm", answer) for answer in ("reject", "accept", "reject")),
]


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "parquet"])
@pytest.mark.parametrize("options", [{}, {"ignore": "answer"}, {"features": "text"}])
def test_a_yes_or_no_for_one_label_a_row(table, suffix, options):
    data = read(table(QUESTIONS, suffix), tags="label", **options)
    assert data.X.to_dict("list") == {"text": TEXTS}
    assert_array_equal(data.Y, [[0, 1], [0, NAN], [NAN, NAN], [0, NAN]])


def test_answers_with_capitals_and_spaces(save):
    data = read(
        save("t.csv", "Text, LABEL, Answer\nhen, a, Accept\nhen, b, reject\n"), tags="label"
    )
    assert (data.feature_names, data.Y.tolist()) == (["Text"], [[1, 0]])


def test_answers_as_given_labels_and_in_a_file_for_each_label(table):
    data = read_dataset(path := table(QUESTIONS[:2], "jsonl"), tags="label")
    assert_array_equal(
        next(read_blocks(path, stored(data), given=True)).given, [[NAN, 1], [0, NAN]]
    )
    paths = [
        table([question(0, label, "accept"), question(1, label, "reject")], "jsonl", label)
        for label in ("farm", "pet")
    ]
    assert_array_equal(
        read_dataset(paths, tags="label").Y, [[1, NAN], [0, NAN], [NAN, 1], [NAN, 0]]
    )


def test_an_answer_that_is_data(table):
    data = read(table(QUESTIONS[:2]), tags="label", categorical="answer")
    assert data.feature_names == ["text", "answer", "score"]
    assert_array_equal(data.Y, [[0, 1], [1, 0]])
    papers = [{"answer": "accept", "t": "a"}, {"answer": "reject", "t": "b"}]
    assert read(table(papers), tags="t").feature_names == ["answer"]


@pytest.mark.parametrize("options", [{}, {"label_map": "blank=0"}])
def test_choices_that_were_skipped_or_rejected(table, options):
    choices = [(["pet"], "accept"), (None, "accept"), ([], "ignore"), (["odd"], "reject")]
    records = [
        {"text": text, "meta": {"n": 1}, "_task_hash": -7, "accept": tags, "answer": answer}
        for text, (tags, answer) in zip(TEXTS, choices, strict=True)
    ]
    data = read(table(records, "jsonl"), tags="accept", **options)
    assert (data.feature_names, data.label_names) == (["text"], ["pet"])
    assert_array_equal(data.Y, [[1], [0], [NAN], [NAN]])


def test_who_labelled_a_row_is_no_feature(table):
    columns = {"text": TEXTS[:3], "t": ["a", None, None], "lead_time": [3.5, 2.5, None]}
    assert read(table(columns), tags="t").feature_names == ["text", "lead_time"]
    path = table(columns | {"annotation_id": [1, 2, None], "annotator": [4, 4, None]})
    data = read(path, tags="t")
    assert data.feature_names == ["text"]
    assert_array_equal(data.Y, [[1], [0], [NAN]])
    assert read(path, tags="t", features="text,lead_time").feature_names == ["text", "lead_time"]


def test_nested_tasks_are_refused_with_the_way_on(table):
    task = {"data": {"text": TEXTS[0]}, "annotations": [{"result": [{"from_name": "t"}]}]}
    with pytest.raises(InputError, match="CSV or JSON-MIN"):
        read_dataset(table([task], "jsonl"), tags="annotations")


@pytest.mark.parametrize("suffix", ["csv", "xlsx"])
def test_questions_under_the_header(table, suffix):
    extra = [["Response ID", "Your age?", "Pets?"], ['{"ImportId":"x"}'] * 3][
        : 1 + (suffix == "csv")
    ]
    rows = [*extra, ["R_1", 31, "cat,dog"], ["R_2", 47, "dog"]]
    path = table([dict(zip(["ResponseId", "Q1", "Q2"], row, strict=True)) for row in rows], suffix)
    data = read(path, tags="Q2")
    assert (data.X["Q1"].tolist(), data.Y.tolist()) == ([31, 47], [[1, 1], [0, 1]])


def test_objects_with_one_key(table):
    cells = [[{"uri": "u:a"}, {"uri": "u:b"}], [{"uri": "u:b"}]]
    assert read(table(tagged(cells), "jsonl"), tags="t").label_names == ["u:a", "u:b"]
    for cell in ([{"a": "yes"}], [{"hue": "red"}, {"size": "big"}]):
        with pytest.raises(InputError, match="not a list of tags"):
            read_dataset(table(tagged([cell]), "jsonl"), tags="t")


@pytest.mark.parametrize(
    "cells",
    [
        pa.array([["é".encode()], [b"b"]]),
        pa.array([[("é".encode(), 1)], [(b"b", 1)]], pa.map_(pa.binary(), pa.int8())),
    ],
)
def test_tags_stored_as_bytes(tmp_path, cells):
    pyarrow.parquet.write_table(pa.table({"x": [1.5, 2], "t": cells}), tmp_path / "t.parquet")
    data = read(tmp_path / "t.parquet", tags="t")
    assert data.label_names == ["b", "é"]


@pytest.mark.parametrize(("n_columns", "n_lines"), [(5000, 300), (1, 4)])
def test_cells_that_hold_tables_of_their_own(table, n_columns, n_lines):
    empty = dict.fromkeys(f"Custom field number {n}" for n in range(n_columns))
    note = "steps\n" + "|do|see|\n" * n_lines + "end"
    records = [{"t": tag, "note": note, "Version": v, **empty} for tag, v in ["a1", ("b", "2.x.1")]]
    data = read(table(records), tags="t")
    assert (data.feature_names, data.label_names) == (["note", "Version"], ["a", "b"])


@pytest.mark.parametrize("line", ["AU Lee, K\nAB one, two, three\n", "AU Lee\nAB one\n"])
def test_a_file_that_is_no_table(save, line):
    with pytest.raises(InputError, match="does not look like a table"):
        read_dataset(save("t.txt", f"TY paper\n{line}KW moss\nER\n\n" * 9), tags="KW")


def test_the_stored_label_map_holds_for_blank_tags(table):
    path = table(tagged(["a", "#N/A", None, "b"]))
    schema = stored(read_dataset(path, tags="t", label_map="blank=?"))
    unknown = [np.nan, np.nan]
    assert_array_equal(read_like(path, schema).Y, [[1, 0], unknown, unknown, [0, 1]])
