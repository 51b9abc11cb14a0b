import csv
import datetime
import gzip
import io
import json

import numpy as np
import openpyxl
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from labelchain._files.formats import delimited as csv_rows
from labelchain._files.read import read_dataset
from labelchain._util import limits
from labelchain._util.errors import InputError

HEADER = ["id", "price", "city", "note", "a", "b"]
ROWS = [
    ["007", 1.5, "Köln", "the screen is cracked, again", 1, 0],
    ["008", 1200.25, "Oslo", 'will not "boot" after the update', 0, 0],
    ["009", None, "Köln", "please refund my last order", 1, 1],
    ["010", -3, None, None, 0, 1],
]
Y = [row[4:] for row in ROWS]


def delimited(rows=(HEADER, *ROWS), separator=",", **options):
    text = io.StringIO()
    csv.writer(text, delimiter=separator, lineterminator="\n", **options).writerows(rows)
    return text.getvalue()


def workbook(**sheets):
    book, content = openpyxl.Workbook(), io.BytesIO()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(content)
    return content.getvalue()


CLEAN = delimited()
GERMAN = delimited(separator=";").replace("1.5", "1,5").replace("1200.25", "1.200,25")
FRAME = pd.DataFrame(ROWS, columns=HEADER)
SAVED = {
    "clean.csv": CLEAN,
    "tabs.tsv": delimited(separator="\t"),
    "tabs.txt": delimited(separator="\t"),
    "pipes.csv": delimited(separator="|"),
    "german.csv": GERMAN,
    "hint.csv": "sep=;\n" + GERMAN,
    "quoted.csv": delimited(quoting=csv.QUOTE_ALL),
    "windows.csv": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "mac.csv": CLEAN.replace("\n", "\r").rstrip(),
    "blanks.csv": "\n" + CLEAN.replace("\n", "\n\n,,,,,\n  \n"),
    "title.csv": "Tickets, May\n\n" + GERMAN,
    "padded-title.csv": "Tickets;;;;;\nBy;me;;;;\n;;;;;\n" + GERMAN,
    "comment.csv": "# one, two, three, four\n" + CLEAN,
    "spaces.csv": delimited(separator="|").replace("|", " , ").replace("cracked,", "cracked\0")
    .replace("the screen", '"the screen').replace("\0 again", ', again"'),
    "trailing.csv": CLEAN.replace("\n", ",\n"),
    "trailing-rows.csv": CLEAN.replace("\n", ",\n").replace(",\n", "\n", 1),
    "joined.csv": delimited([HEADER, *ROWS[:2], HEADER, *ROWS[2:]]),
    "index.csv": FRAME.to_csv(),
    "decomposed.csv": CLEAN.replace("Köln", "Ko\u0308ln", 1),
    "words.csv": delimited([HEADER] + [[*r[:4], ["No", "YES"][r[4]], bool(r[5])] for r in ROWS]),
    "missing.csv": CLEAN.replace("009,,", "009,n/a,"),
    "packed.csv.gz": gzip.compress(CLEAN.encode()),
    "typed.parquet": FRAME.astype({"city": "category", "a": bool}).to_parquet(),
    "packed.parquet.gz": gzip.compress(FRAME.to_parquet()),
    "lines.jsonl": "".join(
        json.dumps({k: v for k, v in zip(HEADER, row, strict=True) if v is not None}) + "\n"
        for row in ROWS
    ),
    "sheet.xlsx": workbook(data=[HEADER, *ROWS]),
    "title.xlsx": workbook(data=[["Tickets"], [], *([None, *r] for r in (HEADER, [], *ROWS))]),
}  # fmt: skip


def assert_is_the_table(data):
    assert data.feature_names == ["price", "city", "note"]
    assert_array_equal(data.X["price"], [1.5, 1200.25, np.nan, -3])
    assert data.X["city"].cat.codes.tolist() == [0, 1, 0, -1]
    assert data.X["city"].cat.categories.tolist() == ["Köln", "Oslo"]
    assert data.X["note"].dtype == "string"
    assert data.X["note"].fillna("").tolist() == [row[3] or "" for row in ROWS]
    assert_array_equal(data.Y, Y)
    assert data.Y.dtype == np.int64


@pytest.mark.parametrize("name", SAVED)
def test_one_table_saved_in_many_ways(save, name):
    assert_is_the_table(read_dataset(save(name, SAVED[name]), labels="a,b"))


def test_options_settle_the_dialect(save):
    content = ("a b c d e f\n" + delimited(separator="~")).encode("utf-16")
    options = {"encoding": "utf-16", "separator": "~", "skip_rows": 1}
    assert_is_the_table(read_dataset(save("t.csv", content), labels="[ab]", **options))


def test_notes_overrides_and_groups(save):
    path = save("t.csv", CLEAN)
    assert read_dataset(path, labels=["b", "a"]).notes == {
        "id": "ignored: looks like an id",
        "price": "number (1 missing)",
        "city": "category (2 values, 1 missing)",
        "note": "text (1 missing)",
        "a": "label",
        "b": "label",
    }
    data = read_dataset(path, labels="a", group="b", numeric="id", text="city", ignore="pr*, note")
    assert data.X.dtypes.astype(str).to_dict() == {"id": "float64", "city": "string"}
    assert data.groups.tolist() == ["0", "0", "1", "1"]


def test_sheets(save):
    path = save("t.xlsx", workbook(about=[["Read me"]], data=[HEADER, *ROWS]))
    with pytest.raises(InputError, match=r"'about', 'data'.*--sheet"):
        read_dataset(path, labels="a,b")
    assert_is_the_table(read_dataset(path, labels="a,b", sheet="data"))
    assert_is_the_table(read_dataset(path, labels="a,b", sheet=3))


@pytest.mark.parametrize("cell", ["XFD1048576", "ZZ1000000"])
def test_a_distant_cell_is_refused_unless_it_is_only_formatted(tmp_path, cell):
    book, path = openpyxl.load_workbook(io.BytesIO(SAVED["sheet.xlsx"])), tmp_path / "t.xlsx"
    book["data"][cell].number_format = "0.00"
    book.save(path)
    assert_is_the_table(read_dataset(path, labels="a,b"))
    book["data"][cell] = "stray"
    book.save(path)
    with pytest.raises(InputError, match=f"column {cell[:-7]}, past the limit"):
        read_dataset(path, labels="a,b")


@pytest.fixture
def column(save):
    """Read the cells as column x, beside one other feature."""

    def read(cells, name="x", between="\t", **options):
        rows = [[name, "other", "y"]] + [[cell, at % 2, at % 2] for at, cell in enumerate(cells)]
        return read_dataset(save("t.csv", delimited(rows, between)), labels="y", **options)

    return read


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["1,5", "1.234"], [1.5, 1234]),
        (["1,234.5", "1,234", "12,34,567"], [1234.5, 1234, 1234567]),
        (["1.234", "2.500"], [1.234, 2.5]),
        (["0,125", "1,250"], [0.125, 1.25]),
        (["1 234,5", "1\u202f000", "1'000"], [1234.5, 1000, 1000]),
        (["$1,200.50", "-$3", "($4.00)", "5"], [1200.5, -3, -4, 5]),
        (["1,50 €", "−2 €", "3- €"], [1.5, -2, -3]),
        (["EUR 1.5", "EUR 2e-1"], [1.5, 0.2]),
        (["5%", "12.5 %", "0"], [0.05, 0.125, 0]),
        (["+1", "n/a", "-", "#DIV/0!", "NULL", " 2 "], [1, *[np.nan] * 4, 2]),
        (["1,5E-3", "2"], [0.0015, 2]),
        (["Yes", "no", "TRUE", ""], [1, 0, 1, np.nan]),
    ],
)
def test_numbers(column, cells, values):
    assert_allclose(column(cells).X["x"], values, rtol=1e-15)


@pytest.mark.parametrize(
    ("cells", "between", "message"),
    [
        (["7", "1,234"], "\t", "line 3: '1,234' in column 'x' .* --decimal"),
        (["7", "1.234"], ";", "line 3: '1.234' in column 'x' .* --decimal"),
        (["1.5", "2.5", "1,5"], ";", "line 4: '1,5' .* does not fit the decimal mark"),
        (["1", "2", "lots"], ",", "line 4: 'lots' .* not a number.*--categorical"),
        (["12 kg", "3 kg", "7 kg"], ",", "line 2: '12 kg' .* something added"),
        (["5%", "7"], ",", "line 3: '7' .* lacks the %"),
        (["$5", "€7"], ",", "line 3: '€7' .* another currency"),
        (["1.5", "inf"], ",", "line 3: 'inf' .* not a finite"),
    ],
)
def test_doubtful_numbers(column, cells, between, message):
    with pytest.raises(InputError, match=message):
        column(cells, between=between)


@pytest.mark.parametrize(("decimal", "value"), [(".", 1234), (",", 1.234)])
def test_decimal_option(column, decimal, value):
    assert column(["1,234", "7"], decimal=decimal).X["x"][0] == value


def test_a_typed_number_is_not_taken_for_thousands(save):
    path = save("t.xlsx", workbook(data=[["x", "y"], [1.234, 1], ["2,5", 0]]))
    assert read_dataset(path, labels="y", decimal=",").X["x"].tolist() == [1.234, 2.5]


@pytest.mark.parametrize(
    ("name", "cells", "note"),
    [
        ("ticketId", [5, 9, 2], "ignored: looks like an id"),
        ("Order No.", [5, 9, 2], "ignored: looks like an id"),
        ("x", range(100, 130), "ignored: looks like an id"),
        ("x", ["T-1", "T-2", "T-9"], "ignored: looks like an id"),
        ("shop_id", [5, 5, 9, 9], "category (2 values)"),
        ("paid", [5, 9, 2], "number"),
        ("id", [2403.0011, 2403.0018, 2404.1], "ignored: looks like an id"),
        ("x", [20240131, 20240201, 20240201], "ignored: dates or times"),
        ("x", [n * n for n in range(-9, 21)], "number"),
        ("x", ["01234", "75001", "01234"], "category (2 values)"),
        ("x", ["1st", "2nd", "3rd", "1st"], "category (3 values)"),
        ("x", ["New York", "Los Angeles"] * 3, "category (2 values)"),
        ("x", ["red shoes", "blue hat", "wool socks"], "text"),
        ("x", ["屏幕坏了无法使用", "请给我退款谢谢你"], "text"),
        ("x", ["2024-01-31", "01/02/2024 10:00", "3 May 2024"], "ignored: dates or times"),
        ("x", ["", "n/a"], "ignored: empty"),
    ],
)
def test_kinds(column, name, cells, note):
    assert column(cells, name).notes[name] == note


def test_typed_dates_are_left_out(save):
    rows = [["day", "x", "y"], [datetime.date(2024, 1, 2), 1, 1], [datetime.date(2024, 1, 3), 2, 0]]
    data = read_dataset(save("t.xlsx", workbook(data=rows)), labels="y")
    assert data.notes["day"] == "ignored: dates or times"


@pytest.mark.parametrize(
    "both", ["a;b", "a, b", "b|a|", '["a","b"]', "['a', 'b']", "['a' 'b']", "[a, b]", "a\nb"]
)
def test_tags(save, both):
    rows = [["x", "tags"], [1, both], [2, ""], [3, " b"], [4, "[]"]]
    data = read_dataset(save("t.csv", delimited(rows)), tags="tags")
    assert data.label_names == ["a", "b"]
    assert_array_equal(data.Y, [[1, 1], [0, 0], [0, 1], [0, 0]])


@pytest.mark.parametrize("name", ["t.jsonl", "t.parquet"])
def test_tags_as_typed_lists(save, name):
    frame = pd.DataFrame({"x": [1, 2, 3], "tags": [["a, b", "c"], [], None]})
    content = (
        frame.to_parquet() if "parquet" in name else frame.to_json(orient="records", lines=True)
    )
    data = read_dataset(save(name, content), tags="tags")
    assert data.label_names == ["a, b", "c"]
    assert_array_equal(data.Y, [[1, 1], [0, 0], [0, 0]])


@pytest.mark.parametrize(
    ("cells", "separator", "names"),
    [(["a, b;c", "c"], ";", ["a, b", "c"]), (["a b", "a", "b"], " ", ["a", "b"])],
)
def test_doubtful_tag_separator(save, cells, separator, names):
    path = save("t.csv", delimited([["x", "tags"], *enumerate(cells)]))
    with pytest.raises(InputError, match="--tag-separator"):
        read_dataset(path, tags="tags")
    assert read_dataset(path, tags="tags", tag_separator=separator).label_names == names


@pytest.mark.parametrize(
    ("cells", "names", "labels"),
    [
        (["[0 3]", "[ 3 10]", "[]"], ["0", "10", "3"], [[1, 0, 1], [0, 1, 1], [0, 0, 0]]),
        (["[0 1]", "[1]", "[0 1]"], ["0", "1"], [[1, 1], [0, 1], [1, 1]]),
        (["<c++><sql>", "<sql>", ""], ["c++", "sql"], [[1, 1], [0, 1], [0, 0]]),
        (["<b>", "<i>", "<b>"], ["<b>", "<i>"], [[1, 0], [0, 1], [1, 0]]),
    ],
)
def test_tags_as_numpy_and_stack_exchange_write_them(save, cells, names, labels):
    data = read_dataset(save("t.csv", "x,t\n" + "".join(f"1.5,{c}\n" for c in cells)), tags="t")
    assert (data.label_names, data.Y.tolist()) == (names, labels)


def test_a_cell_of_several_lines_between_tabs(save):
    data = read_dataset(save("t.tsv", 'x\ta\n"one\ntwo"\t1\nthree\t0\n'), labels="a")
    assert list(data.X["x"]) == ["one\ntwo", "three"]


def test_unknown_labels(save):
    data = read_dataset(save("t.csv", "x,a,b\n1,1,\n2,?,0\n"), labels="a,b")
    assert data.notes["a"] == "label (1 unknown)"
    assert_array_equal(data.Y, [[1, np.nan], [np.nan, 0]])


@pytest.mark.parametrize("chunk", [1, 7, 40, 2**20])
def test_cells_of_several_lines_across_chunks(save, monkeypatch, chunk):
    monkeypatch.setattr(csv_rows, "CHUNK_CHARACTERS", chunk)
    notes = ["one\n\ntwo,3", "plain", 'a "b"\n1,c', "x\ny"]
    text = delimited([["y", "note"]] + [[1, note] for note in notes])
    assert read_dataset(save("t.csv", text), labels="y", text="note").X["note"].tolist() == notes
    with pytest.raises(InputError, match="line 10: '2' in column 'y'"):
        read_dataset(save("t.csv", text + "2,z\n"), labels="y")


A = {"labels": "a"}


@pytest.mark.parametrize(
    ("name", "content", "options", "message"),
    [
        ("t.csv", "", A, "is empty"),
        ("t.csv", "\n \n", A, "is empty"),
        ("t.csv", "x,a\n", A, "no rows"),
        ("t.csv", "x,a,a\n1,0,1\n", A, "more than one column named 'a'"),
        ("t.csv", "x,a\n1,1\n1,5,0\n2,0\n", A, "line 3: 3 cells"),
        ("t.csv", "x,y,a\n1,2,1\n1,0\n2,2,0\n", A, "line 3: 2 cells"),
        ("t.csv", 'a,x\n1,fine\n0,"open\n1,lost\n', A, "line 3: a quote is not closed"),
        ("t.csv", 'a,x\n0,"open\n1,b\n1,a "c" d\n', A, "line 2: a quote is not closed"),
        ("t.csv", "x,a\n1,1\n2,2\n", A, "line 3: '2' in column 'a' is not a label"),
        ("t.csv", "x,a\n1,1\n2,\n", A, "Add: --label-map blank=0"),
        ("t.csv", "k,x,a\nu,1,1\nu,2,0\nTotal,3,1\n", A, "line 4: .* totals"),
        ("t.tsv", 'x\ta\n"so\t1\nb\t0\n15"\t1\n', A, "line 2: a quote is not closed"),
        ("t.csv", "id,a\n1,1\n2,0\n", A, "no feature columns that vary. 'id' is ignored"),
        ("t.csv", CLEAN.encode("cp1252"), A, "not UTF-8 .*--encoding"),
        ("t.csv", CLEAN.encode("utf-16-le"), A, "--encoding"),
        ("t.csv", CLEAN, {}, "Likely --labels: 'a', 'b'"),
        ("t.csv", "x,kinds\n1.5,u;v\n2,u\n", {}, "Likely --tags: 'kinds'"),
        ("t.csv", CLEAN, {**A, "ignore": "Cityy"}, "--ignore: .* Did you mean 'city'"),
        ("t.csv", CLEAN, {**A, "tags": "b"}, "not both"),
        ("t.csv", CLEAN, {**A, "text": "a"}, "both --labels and --text"),
        ("t.csv", CLEAN, {**A, "group": "city"}, "line 5: the --group column"),
        ("t.csv", CLEAN, {**A, "sheet": "x"}, "--sheet does not apply"),
        ("t.csv", CLEAN, {**A, "tag_separator": ";"}, "only with --tags"),
        ("t.csv", CLEAN, {**A, "encoding": "klingon"}, "--encoding klingon"),
        ("t.csv", CLEAN, {**A, "separator": ";;"}, "--separator must"),
        ("t.csv", CLEAN, {**A, "skip_rows": 9}, "empty after --skip-rows 9"),
        ("t.parquet", CLEAN, A, "Cannot read .* as Parquet"),
        ("t.xlsx", CLEAN, A, "Cannot read .* as a workbook"),
        ("t.jsonl", '{"a":1,"x":1}\n{"a":1\n', A, "line 2: not a whole JSON object"),
        ("t.jsonl", '{"a":1,"a":0}\n', A, "line 1: a key appears twice"),
        ("t.jsonl", '{"a":1,"x":[[0.5],[1.5]]}\n', A, "column 'x' holds list"),
    ],
    ids=lambda value: value if isinstance(value, str) and "\n" not in value else "",
)
def test_mistakes(save, name, content, options, message):
    with pytest.raises(InputError, match=message):
        read_dataset(save(name, content), **options)


def test_no_such_file(tmp_path):
    with pytest.raises(InputError, match="There is no file"):
        read_dataset(tmp_path / "t.csv")


def test_line_limit_past_the_first_lines(save, monkeypatch):
    monkeypatch.setattr(limits, "MAX_LINE_BYTES", 100_000)
    with pytest.raises(InputError, match="line 30002: longer than"):
        read_dataset(save("t.csv", "x,a\n" + "1,1\n" * 30_000 + "1" * 200_000), labels="a")


def test_abstracts(published):
    data = read_dataset(published("hoc/train.tsv"), tags="labels")
    assert data.Y.shape == (1108, 10)
    assert list(data.notes.values()) == ["ignored: looks like an id", "text", "tags (split on ';')"]
