"""Files to predict on that are written differently from the training file."""

import warnings

import pytest

from labelchain._base.errors import InputError
from labelchain._io.blocks import read_blocks
from labelchain._io.dataset import schema_of
from labelchain._io.formats.delimited import rows as csv_rows
from labelchain._io.read import read_dataset
from labelchain._io.schema import Schema


@pytest.fixture
def remarks(save):
    def read(schema, content, name="new.csv"):
        with warnings.catch_warnings(record=True, action="always") as caught:
            list(read_blocks(save(name, content), schema))
        return [str(warning.message).partition(f"{name} ")[2] for warning in caught]

    return read


@pytest.mark.parametrize(
    ("trained", "new", "difference"),
    [
        ("90%", "90", "as plain numbers, and training had it in %. 5% is read as 0.05."),
        ("90", "90%", "in %, and training had it as plain numbers. 5% is read as 0.05."),
        ("$5", "5 €", "in €, and training had it in $."),
        ("90%", "0.9", None),
        ("90%", "150%", None),
        ("$5", "5", None),
        ("5", "$5", None),
    ],
)
def test_another_unit(save, remarks, trained, new, difference):
    schema = schema_of(read_dataset(save("t.csv", f"x,a\n{trained},1\n"), labels="a"))
    expected = [f"has 'X' {difference}"] if difference else []
    assert remarks(schema, f"X,k\n{new},u\n") == expected
    assert remarks(Schema.of_frame({"x": "numeric"}, ["a"]), f"x,k\n{new},u\n") == []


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


def test_libsvm_that_could_count_from_0_or_1(save, remarks):
    schema = Schema.bare(None, 3, ["a"])
    (remark,) = remarks(schema, "0 1:5 2:7\n", "new.svm")
    assert remark.endswith("add the first line '1 3 1'.")
    (block,) = read_blocks(save("new.svm", "1 3 1\n0 1:5 2:7\n"), schema)
    assert block.X.toarray().tolist() == [[0, 5, 7]]
    for clear in ("0 0:5\n", "0 3:5\n", "1 3 1\n0 1:5\n"):
        assert remarks(schema, clear, "new.svm") == []


def test_a_decimal_comma_is_not_presumed_between_commas(save):
    schema = schema_of(read_dataset(save("t.csv", "x;a\n1,5;1\n"), labels="a"))
    assert next(read_blocks(save("a.csv", "x;k\n1,200;u\n"), schema)).X["x"][0] == 1.2
    with pytest.raises(InputError, match="--decimal"):
        list(read_blocks(save("b.csv", 'x,k\n"1,200",u\n'), schema))


def test_single_angled_tags_match_the_training_tags(save):
    schema = schema_of(read_dataset(save("t.csv", "x,t\n1.5,<a><b>\n"), tags="t"))
    (block,) = read_blocks(save("new.csv", "x,t\n1,<b>\n"), schema, given=True)
    assert (block.given == 1).tolist() == [[False, True]]
