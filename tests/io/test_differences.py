"""Files to predict on that are written differently from the training file."""

import warnings

import pytest

from labelchain._files.blocks import read_blocks, read_like
from labelchain._files.dataset import Schema, schema_of
from labelchain._files.formats import delimited as csv_rows
from labelchain._files.read import read_dataset
from labelchain._util.errors import InputError


@pytest.fixture
def remarks(save):
    def read(schema, content, name="new.csv"):
        with warnings.catch_warnings(record=True, action="always") as caught:
            list(read_blocks(save(name, content), schema))
        return [str(warning.message).partition(f"{name} ")[2] for warning in caught]

    return read


def trained_on(save, cell):
    return schema_of(read_dataset(save("t.csv", f"x,a\n{cell},1\n"), labels="a"))


@pytest.mark.parametrize(
    ("trained", "new", "difference"),
    [
        ("90%", "90", "as plain numbers, and training had it in %. Write"),
        ("0.7%", "0.5", "as plain numbers, and training had it in %"),
        ("90", "90%", "in %, and training had it as plain numbers. Drop"),
        ("$5", "5 €", r"in €, and training had it in \$. Convert"),
        ("$5", "5%", "in %"),
        ("$5", "C$5", r"in C\$"),
    ],
)
def test_another_unit_is_refused(save, remarks, trained, new, difference):
    with pytest.raises(InputError, match=f"has 'x' {difference}"):
        remarks(trained_on(save, trained), f"X,k\n{new},u\n")
    assert remarks(Schema.of_frame({"x": "numeric"}, ["a"]), f"x,k\n{new},u\n") == []


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("trained", "new", "value"),
    [
        ("90%", "0.9", 0.9),
        ("0.7%", "0.005", 0.005),
        ("90%", "150%", 1.5),
        ("$5", "7", 7),
        ("5", "$7", 7),
        ("5 €", "7 eur", 7),
    ],
)
def test_the_same_unit_in_another_spelling(save, trained, new, value):
    (block,) = read_blocks(save("new.csv", f"x,k\n{new},u\n"), trained_on(save, trained))
    assert block.X["x"].tolist() == [value]


def test_a_unit_that_changes_far_down_a_file(save, remarks, monkeypatch):
    schema = trained_on(save, "90%")
    monkeypatch.setattr(csv_rows, "CHUNK_CHARACTERS", 1)
    with pytest.raises(InputError, match="as plain numbers"):
        remarks(schema, "x,k\n90%,u\n90,u\n")


def test_units_are_checked_between_tables_and_libsvm(save, remarks):
    with pytest.raises(InputError, match="as plain numbers"):
        remarks(trained_on(save, "90%"), "0 0:90\n", "new.svm")
    with pytest.raises(InputError, match="in %"):
        remarks(schema_of(read_dataset(save("t.svm", "0 1:90\n"))), "x\n90%\n")


def test_several_files_agree_with_the_first_that_has_a_currency(save):
    files = [save(f"{n}.csv", f"x,a\n{cell},1\n") for n, cell in enumerate(["5", "$5", "5 €"])]
    assert schema_of(read_dataset(files[:2], labels="a")).units == {"x": "$"}
    with pytest.raises(InputError, match=r"2.csv has 'x' in €, and .*1.csv has it in \$"):
        read_dataset(files, labels="a")


def test_a_feature_that_is_empty_throughout(remarks, monkeypatch):
    monkeypatch.setattr(csv_rows, "CHUNK_CHARACTERS", 16)
    schema, content = Schema.bare(["x", "y"], 2, ["a"]), "x,y\n" + "1,\n" * 30
    assert remarks(schema, content) == ["has no value in any row for 'y'."]
    assert remarks(schema, content + "1,2\n" + "1,\n" * 30) == []
    assert remarks(schema, "x,y\n1,\n") == []


def test_a_nominal_value_that_training_lacked(remarks):
    schema = Schema(1, ["a"], ["x"], codings={"x": ["red"]})
    assert remarks(schema, "x\nred\npink\n") == [
        "has values of 'x' that training lacked: 'pink'. They count as missing."
    ]


@pytest.mark.parametrize(
    ("trained", "line", "first", "row"),
    [
        (None, "0 1:5 2:7", 0, [0, 5, 7]),
        (None, "0 1:5 2:7", 1, [5, 7, 0]),
        (1, "0 0:5 2:7", 0, [5, 0, 7]),
        (0, "0 1:5 3:7", 1, [5, 0, 7]),
    ],
)
def test_libsvm_that_may_be_off_by_one_needs_its_first_index(save, trained, line, first, row):
    schema, path = Schema(3, ["a"], first_index=trained), save("new.svm", line)
    with pytest.raises(InputError, match=f"--first-index {first}"):
        list(read_blocks(path, schema))
    (block,) = read_blocks(path, schema, first_index=first)
    assert block.X.toarray().tolist() == [row]


@pytest.mark.parametrize(
    ("trained", "content", "row"),
    [
        (None, "0 0:5", [5, 0, 0]),
        (None, "0 3:5", [0, 0, 5]),
        (None, "1 3 1\n0 1:5", [0, 5, 0]),
        (0, "0 1:5", [0, 5, 0]),
        (1, "0 1:5", [5, 0, 0]),
    ],
)
def test_libsvm_whose_first_index_is_clear(save, trained, content, row):
    (block,) = read_blocks(save("new.svm", content), Schema(3, ["a"], first_index=trained))
    assert block.X.toarray().tolist() == [row]


def test_libsvm_training_files_that_count_differently(save):
    files = [save("a.svm", "0 0:1 2:3\n"), save("b.svm", "0 1:1 3:3\n")]
    with pytest.raises(InputError, match="the first line '1 3 1'"):
        read_dataset(files)
    assert read_dataset(files, first_index=0).X.toarray().tolist() == [[1, 0, 3, 0], [0, 1, 0, 3]]
    with pytest.raises(InputError, match="has a feature 0"):
        read_dataset(files, first_index=1)
    save("b.svm", "1 3 1\n0 1:1 3:3\n")
    assert read_dataset(files).X.toarray().tolist() == [[1, 0, 3]] * 2


def test_libsvm_labels_that_are_off_by_one(save):
    with pytest.raises(InputError, match="labels from 1 to 2, and the model from 0 to 1"):
        read_like(save("new.svm", "1 0:1\n2 0:2\n"), Schema.bare(None, 1, ["a", "b"]))


def test_a_decimal_comma_is_not_presumed_between_commas(save):
    schema = schema_of(read_dataset(save("t.csv", "x;a\n1,5;1\n"), labels="a"))
    assert next(read_blocks(save("a.csv", "x;k\n1,200;u\n"), schema)).X["x"][0] == 1.2
    with pytest.raises(InputError, match="--decimal"):
        list(read_blocks(save("b.csv", 'x,k\n"1,200",u\n'), schema))


def test_single_angled_tags_match_the_training_tags(save):
    schema = schema_of(read_dataset(save("t.csv", "x,t\n1.5,<a><b>\n"), tags="t"))
    (block,) = read_blocks(save("new.csv", "x,t\n1,<b>\n"), schema, given=True)
    assert (block.given == 1).tolist() == [[False, True]]
