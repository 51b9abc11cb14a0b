"""Inputs survive, outputs are whole and line up, and what the user left out stays out."""

import io
import json
import os
import re
import sys
import zipfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet
import pytest

import labelchain as lc
from labelchain._commands import training
from labelchain._commands.recipe import Decision
from labelchain._commands.saved_model import SavedModel
from labelchain._commands.service.requests import Refusal, ServedModel
from labelchain._features.table import OneHot
from labelchain._files.dataset import schema_of
from labelchain._files.outputs import check_outputs, replacing_files
from labelchain._model.records import Asked
from labelchain._util.errors import InputError

LEARN = ("--tags", "tags", "--C", 10)
EVALUATE = (*LEARN, "--folds", 2, "--method", "exact")
ROWS = pd.DataFrame({"x": [-1.5, 1.5] * 10, "z": np.arange(20) % 3 / 2, "tags": ["a", "b"] * 10})


@pytest.fixture
def model(run):
    ROWS.to_csv("rows.csv", index=False)
    run("train", "rows.csv", *LEARN, "-o", "m.lc")
    return "m.lc"


def folder(name, *tables):
    Path(name).mkdir(parents=True, exist_ok=True)
    for number, table in enumerate(tables):
        table.to_parquet(f"{name}/part-{number}.parquet", index=False)
    return name


def workbook(name, rows):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    book.save(name)
    return name


def snapshot(top="."):
    return {path: path.is_file() and path.read_bytes() for path in Path(top).rglob("*")}


def answers(printed):
    return pd.read_csv(io.StringIO(printed.out), dtype=str, keep_default_na=False)


def piped(monkeypatch, text):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(text.encode())))


@pytest.mark.parametrize(
    "command",
    [
        "train data --tags tags -o data/part-0.parquet",
        "train data --tags tags -o old/part-0.parquet",
        "train data --tags tags -o hard.lc",
        "evaluate data --tags tags --predictions data/part-0.parquet",
        "evaluate data --tags tags --predictions data/new.parquet",
        "evaluate rows.csv --tags tags --test data --predictions old/new.parquet",
        "score m.lc rows.csv --report rows.html",
        "predict m.lc data -o data",
        "predict m.lc data -o data/out",
        "predict m.lc data -o old",
        "predict m.lc rows.csv -o model.csv",
        "explain m.lc rows.csv -o rows.svg",
    ],
)
def test_no_command_changes_its_input(run, model, command):
    folder("data", ROWS), folder("old", ROWS)
    os.link("data/part-0.parquet", "hard.lc")
    links = {"data/more": "old", "rows.html": "rows.csv", "rows.svg": "rows.csv"}
    for link, target in (links | {"model.csv": model}).items():
        Path(link).symlink_to(Path(target).resolve())
    before = snapshot()
    assert "would overwrite" in run(*command.split(), fails=True).err
    assert snapshot() == before


def test_an_output_that_is_no_part_may_lie_in_the_input_folder(run):
    folder("data", ROWS)
    for _ in range(2):
        run("train", "data", *LEARN, "-o", "data/m.lc")
        run("predict", "data/m.lc", "data", "-o", "data/out.csv")
    assert len(pd.read_csv("data/out.csv")) == len(ROWS)
    with pytest.raises(InputError, match="would overwrite"):
        check_outputs([Path("data/part-0.parquet")], ["data"])


def test_redirected_streams_count_as_files(run, model, monkeypatch):
    before = snapshot()
    with Path("rows.csv").open("r+") as file, monkeypatch.context() as patch:
        patch.setattr(sys, "stdin", file)
        assert "standard input" in run("predict", model, "-", "-o", "rows.csv", fails=True).err
        patch.setattr(sys, "stdout", file)
        assert "Standard output" in run("predict", model, "rows.csv", fails=True).err
    assert snapshot() == before


def test_two_outputs_cannot_share_a_file(run, model):
    Path("out.html").symlink_to("out.csv")
    outputs = "--report", "out.html", "--predictions", "out.csv"
    assert "the same file" in run("score", model, "rows.csv", *outputs, fails=True).err


def test_an_output_folder_holds_one_run_and_the_users_files(run, model):
    folder("mon", ROWS, ROWS), folder("mon/region=eu", ROWS), folder("tue", ROWS[:3], ROWS[:0])
    run("predict", model, "mon", "-o", "out")
    Path("out/notes.txt").write_text("mine")
    run("predict", model, "tue", "-o", "out")
    assert sorted(path.name for path in Path("out").iterdir()) == ["notes.txt", "part-0.parquet"]
    assert pd.read_parquet("out/part-0.parquet")["b"].tolist() == [0, 1, 0]


def test_a_failed_run_leaves_the_output_folder_as_it_was(run, model):
    run("predict", model, folder("mon", ROWS, ROWS), "-o", "out")
    folder("tue", ROWS[:3], ROWS.drop(columns="x"))
    before = snapshot()
    for output in ("out", "new"):
        assert "lacks the feature" in run("predict", model, "tue", "-o", output, fails=True).err
    assert snapshot() == before


def test_the_users_parquet_files_are_never_taken_for_an_earlier_run(run, model):
    run("predict", model, folder("mon", ROWS), "-o", "out")
    Path("out/part-0.parquet").rename("out/monday.parquet")
    folder("tue", ROWS)
    before = snapshot()
    for output in ("out", "tue"):
        assert "Move it away" in run("predict", model, "mon", "-o", output, fails=True).err
    assert snapshot() == before


@pytest.mark.parametrize("n_moves", range(4))
def test_an_interruption_among_the_moves_is_undone(tmp_path, monkeypatch, n_moves):
    for name in "ab":
        (tmp_path / name).write_text("old")
    before, move, moved = snapshot(tmp_path), Path.replace, []

    def interrupted(source, target):
        moved.append(move(source, target))
        if len(moved) == n_moves + 1:
            raise KeyboardInterrupt

    monkeypatch.setattr(Path, "replace", interrupted)
    with pytest.raises(KeyboardInterrupt), replacing_files(tmp_path, [tmp_path / "a"]) as draft:
        for name in "bc":
            (draft / name).write_text("new")
    assert snapshot(tmp_path) == before


@pytest.mark.parametrize(
    ("log", "name"),
    [
        ("_delta_log/0.json", "Delta"),
        ("metadata/v1.metadata.json", "Iceberg"),
        (".hoodie/a", "Hudi"),
    ],
)
def test_a_table_with_a_log_is_refused(run, log, name):
    folder("lake/t/data/year=2024", ROWS)
    Path("lake/t", log).parent.mkdir()
    Path("lake/t", log).touch()
    for path in ("lake", "lake/t", "lake/t/data/year=2024"):
        with pytest.raises(InputError, match=f"in {name} format"):
            lc.read_dataset(path, tags="tags")


def test_linked_partitions_are_read_once(run):
    folder("t/year=2024", ROWS), folder("old", ROWS[:6])
    Path("t/year=2023").symlink_to("../old")
    expected = pd.read_parquet("t")["x"].tolist()
    Path("t/latest").symlink_to("year=2024")
    Path("old/loop").symlink_to("../t")
    assert lc.read_dataset("t", tags="tags").X["x"].tolist() == expected
    assert len(expected) == 26
    Path("t/year=2022").symlink_to("../unmounted")
    with pytest.raises(InputError, match="year=2022 is a broken link"):
        lc.read_dataset("t", tags="tags")


@pytest.mark.parametrize(
    ("name", "content", "options"),
    [
        ("new.csv", "x,z\n-2,0\n,\n2,0\n,\n\n\n", ()),
        ("new.csv", "x,z\n-2,0\n\n-,-\n2,0\nx,z\n", ()),
        ("new.csv", 'x,z,k\n-2,0,"a\nb"\n,\n2,0,c\n , , \n', ()),
        ("new.tsv", "-2\t0\n\t\n2\t0\n\t\n", ("--no-header",)),
        ("new.jsonl", '{"x":-2,"z":0}\n{}\n\n{"x":2,"z":0}\n{"x":null}\n\n', ()),
        ("new.svm", " 0:-2\n\n 0:2\n \n\n", ()),
        ("new.xlsx", [["x", "z"], [-2, 0], [], [2, 0], ["x", "z"]], ()),
    ],
)
def test_answers_line_up_with_rows(run, model, name, content, options):
    Path(name).write_text(content) if isinstance(content, str) else workbook(name, content)
    found = answers(run("predict", model, name, "--marginals", *options))["p(b)"].astype(float)
    assert found.tolist() == pytest.approx([0, 0.5, 1, 0.5], abs=0.15)
    assert run("explain", model, name, "--row", 3, *options).out
    assert "has 4 rows" in run("explain", model, name, "--row", 4, *options, fails=True).err


@pytest.mark.parametrize(("options", "rows"), [((), [0, 2, 3]), (("--id", "k"), [0, 3])])
def test_tested_rows_keep_their_numbers_in_the_file(run, options, rows):
    ROWS.assign(k=range(20)).to_csv("rows.csv", index=False)
    run("train", "rows.csv", *LEARN, "--features", "x", *options, "-o", "m.lc")
    Path("new.csv").write_text("k,x,tags\n1,-2,a\n,,\n1,-2,a\n2,2,a\n")
    run("score", "m.lc", "new.csv", "--predictions", "p.csv")
    assert pd.read_csv("p.csv")["row"].tolist() == rows
    run("score", "m.lc", "new.csv", "--report", "r.html")
    assert ">3</td>" in Path("r.html").read_text("utf-8").partition("Rows to check</h2>")[2]


def test_an_empty_first_row_of_a_file_with_no_header(run, model):
    Path("new.tsv").write_text("\t\n2\t0\n")
    for name in ("new.tsv", workbook("new.xlsx", [[], [2, 0]])):
        found = answers(run("predict", model, name, "--no-header", "--keep", 1))
        assert found["1"].tolist() == ["", "2"]


def test_blank_lines_among_fasttext_lines_are_answered(run):
    Path("t.ft").write_text("__label__a red\n\n__label__b blue\n" * 5)
    run("train", "t.ft", "--C", 10, "-o", "m.lc")
    found = answers(run("predict", "m.lc", "t.ft", "--keep", "text"))
    assert found["text"].tolist() == ["red", "", "blue"] * 5


def kept_cells(path):
    if path.endswith(".csv"):
        return pd.read_csv(path, dtype=str, keep_default_na=False)["k"].tolist()
    if path.endswith(".jsonl"):
        lines = Path(path).read_text().splitlines()
        cells = [json.loads(line, parse_float=str)["k"] for line in lines]
    else:
        cells = pyarrow.parquet.read_table(path)["k"].to_pylist()
    return ["" if cell is None else str(cell) for cell in cells]


@pytest.mark.parametrize("source", ["csv", "xlsx", "jsonl", "parquet"])
@pytest.mark.parametrize(
    "cells",
    [
        [4006381333931, None, 40000000000],
        [2**53 + 1, None, 1234567890123456789],
        [12345678901.25, None, 0.5],
        ["007", None, "1.2340"],
        ["V10", 250.123, 40000000000],
    ],
)
def test_kept_cells_keep_their_digits(run, model, source, cells):
    written = ["" if cell is None else str(cell) for cell in cells]
    name = f"new.{source}"
    if source == "csv":
        Path(name).write_text("x,z,k\n" + "".join(f"1,1,{cell}\n" for cell in written))
    elif source == "jsonl":
        Path(name).write_text("\n".join(json.dumps({"x": 1, "z": 1, "k": k}) for k in cells))
    elif source == "parquet":
        column = written if cells[0] == "V10" else cells
        pyarrow.parquet.write_table(pa.table({"x": [1] * 3, "z": [1] * 3, "k": column}), name)
    else:
        # openpyxl rounds numbers to 16 digits, so each goes in as text and is then retyped.
        book = openpyxl.load_workbook(workbook(name, [["x", "z", "k"]]))
        for row, (cell, text) in enumerate(zip(cells, written, strict=True), 2):
            book.active.append([1, 1, text or None])
            book.active[f"C{row}"].data_type = "s" if isinstance(cell, str) else "n"
        book.save(name)
    for output in ("out.csv", "out.jsonl", "out.parquet"):
        run("predict", model, name, "--keep", "k", "-o", output)
        assert kept_cells(output) == written


def test_cells_that_cannot_be_kept_are_refused(run, model):
    folder("parts", ROWS.assign(k=1), ROWS.assign(k="007"))
    command = "predict", model, "parts", "--keep", "k", "-o"
    assert ".csv or .jsonl" in run(*command, "out.parquet", fails=True).err
    run(*command, "out.csv")
    assert kept_cells("out.csv")[-1] == "007"
    head = "@relation r\n@attribute x real\n@attribute z real\n@attribute k {}\n@data\n1,1,"
    Path("new.arff").write_text(head.format("numeric") + str(2**53 + 1))
    assert "as string" in run("predict", model, "new.arff", "--keep", "k", fails=True).err
    Path("new.arff").write_text(head.format("string") + str(2**53 + 1))
    assert answers(run("predict", model, "new.arff", "--keep", "k"))["k"][0] == str(2**53 + 1)


def test_long_codes_are_the_same_categories_in_every_format(run):
    codes = [40063813339, 40063813340]
    pd.DataFrame({"shop_id": codes * 10, "tags": ["a", "b"] * 10}).to_csv("t.csv", index=False)
    run("train", "t.csv", *LEARN, "-o", "m.lc")
    pd.DataFrame({"shop_id": np.array(codes, float)}).to_parquet("new.parquet")
    for name in ("new.parquet", workbook("new.xlsx", [["shop_id"], *([code] for code in codes)])):
        assert run("predict", "m.lc", name).out.split() == ["a,b", "1,0", "0,1"]


def test_an_older_models_long_codes_still_match():
    assert OneHot(["4.0063813339e+10"]).unseen(pd.Series(["40063813339", "4"])) == ["4"]


def test_another_unit_is_refused_wherever_rows_come_in(run, monkeypatch):
    rows = pd.DataFrame({"use": ["110%", "190%"] * 10, "price": "$5", "tags": ["a", "b"] * 10})
    rows.to_csv("t.csv", index=False)
    run("train", "t.csv", *LEARN, "-o", "m.lc")
    chain, served = lc.load("m.lc"), ServedModel(SavedModel(Path("m.lc"), (), Decision()), Asked())
    served.warm_up()
    right = {"use": "190%", "price": 5}
    assert chain.predict_tags([right]) == [["b"]] == [served.respond(right)["tags"]]
    for column, cell in (("use", 190), ("price", "¥750")):
        cause, record = f"has '{column}' .* and training had it", right | {column: cell}
        rows.assign(**{column: cell}).to_csv("new.csv", index=False)
        for words in (
            ("predict", "m.lc"),
            ("score", "m.lc"),
            ("evaluate", "t.csv", *LEARN, "--test"),
        ):
            assert re.search(cause, run(*words, "new.csv", fails=True).err)
        for ask in (chain.answer, chain.predict_tags):
            with pytest.raises(InputError, match=cause):
                ask([record])
        with pytest.raises(Refusal, match=cause):
            served.respond(record)
        piped(monkeypatch, "\n".join(map(json.dumps, [right, record, right])))
        lines = run("predict", "m.lc", "-", fails=True).out.splitlines()
        assert ["error" in json.loads(line) for line in lines] == [False, True, False]


@pytest.fixture
def people(run):
    """The labels are coin tosses, so that a report has rows to check."""
    rng = np.random.default_rng(0)
    emails, refs = [f"p{k}@example.org" for k in range(40)], [f"T-{k}0" for k in range(40)]
    columns = {"email": emails, "ref": refs, "x": rng.normal(size=40)}
    rows = pd.DataFrame(columns | {"tags": rng.choice(["a", "b"], 40)})
    rows.to_csv("t.csv", index=False)
    rows.assign(x=rng.normal(size=40)).rename(columns=str.upper).to_csv("new.csv", index=False)
    return rows


def quoted(text):
    return {column for column, mark in (("email", "@example"), ("ref", "T-")) if mark in text}


@pytest.mark.parametrize(
    ("options", "ids"),
    [
        ("", {"email"}),
        ("--ignore email", {"ref"}),
        ("--ignore email,ref", set()),
        ("--features x", set()),
        ("--features x,r*", {"ref"}),
        ("--features x --id ref", {"ref"}),
        ("--ignore email --id email", set()),
        ("--ignore email --group email", {"ref"}),
    ],
)
def test_a_report_names_rows_only_by_columns_that_were_not_left_out(run, people, options, ids):
    printed = [run("train", "t.csv", *LEARN, *options.split(), "-o", "m.lc")]
    for words in (("evaluate", "t.csv", *EVALUATE, *options.split()), ("score", "m.lc", "new.csv")):
        printed.append(run(*words, "--report", "r.html", "--predictions", "p.csv"))
        assert quoted(Path("r.html").read_text("utf-8").replace("UTF-", "")) == ids
        assert not quoted(Path("p.csv").read_text())
    assert not quoted(str(printed) + zipfile.ZipFile("m.lc").read("labelchain.json").decode())


@pytest.mark.parametrize(("options", "ids"), [((), set()), (("--id", "ref"), {"ref"})])
def test_an_older_model_names_rows_only_by_its_id(run, people, monkeypatch, options, ids):
    monkeypatch.setattr(training, "schema_of", lambda d: replace(schema_of(d), shown_columns=[]))
    run("train", "t.csv", *LEARN, *options, "-o", "m.lc")
    run("score", "m.lc", "new.csv", "--report", "r.html")
    assert quoted(Path("r.html").read_text("utf-8").replace("UTF-", "")) == ids


def test_no_message_quotes_an_ignored_id(run, people):
    hide = "--id", "email", "--ignore", "email,ref", *LEARN
    people[["email", "tags"]].to_csv("labels.csv", index=False)
    people.drop(columns="tags")[:30].to_csv("few.csv", index=False)
    pd.concat([people, people.assign(x=0)]).to_csv("twice.csv", index=False)
    printed = [
        run("train", "few.csv", *hide, "--labels-file", "labels.csv", "-o", "m.lc").err,
        run("score", "--keep-seen", "m.lc", "few.csv", "--labels-file", "labels.csv").err,
        run("train", "twice.csv", *hide, "-o", "other.lc", fails=True).err,
        run("score", "m.lc", "twice.csv", fails=True).err,
    ]
    assert all("10 in all" in text or "the cell in column 'email'" in text for text in printed)
    assert not quoted(str(printed))


def test_a_bad_value_of_an_ignored_attribute_is_neither_refused_nor_quoted(run):
    head = "@relation 'r: -C 1'\n@attribute a {0,1}\n@attribute x real\n@attribute phone real\n"
    Path("t.arff").write_text(head + "@data\n" + "0,1,5\n1,2,555-0199\n" * 5)
    assert "line 7: 'phone' is numeric" in run("train", "t.arff", "-o", "m.lc", fails=True).err
    printed = [run("train", "t.arff", "--ignore", "phone", "--C", 1, "-o", "m.lc")]
    printed += [run(command, "m.lc", "t.arff") for command in ("predict", "score")]
    assert "0199" not in str(printed)
