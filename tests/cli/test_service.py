import io
import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor, wait
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from oracle import dependent_labels
from sklearn.compose import make_column_transformer
from sklearn.feature_extraction.text import TfidfVectorizer

import labelchain as lc
from labelchain._features.table import record_features

TICKET = {"message": "My parcel has not arrived.", "plan": "team", "earlier_tickets": 3}


@pytest.fixture
def model(run):
    run("train", "tickets.csv", "--tags", "tags", "--C", 10, "-o", "model.lc")
    return lc.load("model.lc")


@pytest.fixture
def pipe(run, model, monkeypatch):
    def pipe(text, *options, fails=False):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(text.encode())))
        return run("predict", "model.lc", "-", *options, fails=fails)

    return pipe


def json_lines(records):
    return "".join(json.dumps(record) + "\n" for record in records)


def tags_of_the_command(run, records):
    Path("rows.jsonl").write_text(json_lines(records))
    run("predict", "model.lc", "rows.jsonl", "--tags-column", "found", "-o", "out.parquet")
    return [tags.split(";") if tags else [] for tags in pd.read_parquet("out.parquet")["found"]]


def test_every_form_of_input_gets_the_commands_answer(run, model):
    frame = pd.read_csv("tickets.csv")
    records = frame.to_dict("records")
    expected = tags_of_the_command(run, records)
    assert [model.predict_tags(record) for record in records] == expected
    assert model.predict_tags(records) == model.predict_tags(frame) == expected
    assert model.predict_tags(frame.astype(str).rename(columns=str.upper)) == expected
    assert model.predict_tags(frame.iloc[5]) == expected[5] and model.predict_tags([]) == []


def test_plain_records_have_the_features_of_a_table(model):
    texts = ["", "PARCEL parcel Parcél, invoices!", "nothing known: zzz", "包裹 parcel"]
    frame = pd.read_csv("tickets.csv")[:4].assign(message=texts, plan=" Team")
    for table in (model.transformer_, lc.TableFeatures().fit(frame[["plan", "earlier_tickets"]])):
        quick, usual = (
            record_features(table, frame.to_dict("records")),
            table.transform(frame),
        )
        assert type(quick) is type(usual) and abs(quick - usual).max() < 1e-12


def test_values_are_converted_as_in_a_file(run, model):
    counts = ["1,200.5", " 7 ", None, "n/a", 2.5]
    records = [TICKET | {"earlier_tickets": count} for count in counts]
    records += [TICKET | {"message": None}, TICKET | {"message": 404, "plan": ""}]
    assert list(map(model.predict_tags, records)) == tags_of_the_command(run, records)
    for count in (np.int64(3), Decimal(3), "3"):
        assert model.predict_tags(TICKET | {"earlier_tickets": count}) == ["shipping"]
    with pytest.warns(UserWarning, match="'teem'"):
        model.predict_tags(TICKET | {"plan": "teem"})


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([TICKET, TICKET | {"earlier_tickets": "many"}], "row 1: 'many' in column"),
        (TICKET | {"earlier_tickets": np.inf}, "not a finite number"),
        ({"mesage": "Hi", "plan": "team", "earlier_tickets": 1}, "lacks the feature column"),
        (TICKET | {"message": object()}, "neither a number nor text"),
        ("My parcel is late.", "found str"),
        (None, "found NoneType"),
    ],
)
def test_bad_records_are_refused(model, rows, message):
    with pytest.raises(ValueError, match=message):
        model.predict_tags(rows)


def test_models_fitted_in_python_take_records(run):
    X, Y = dependent_labels(n_rows=60)
    tickets = pd.read_csv("tickets.csv")[:60]
    words = make_column_transformer((TfidfVectorizer(), "message"))
    for rows, transformer in [(pd.DataFrame(X).add_prefix("x"), None), (tickets, words)]:
        chain = lc.ProbabilisticClassifierChain(lc.LogisticLinks(10.0), transformer=transformer)
        model = lc.ChainEnsemble(chain, 2, random_state=0).fit(rows, Y)
        expected = [[f"y{at}" for at in np.flatnonzero(row)] for row in model.predict(rows)]
        assert model.predict_tags(rows.iloc[:, ::-1].to_dict("records")) == expected


def test_csv_on_standard_input_is_read_as_a_file_is(run, pipe):
    text = pd.read_csv("new_tickets.csv").to_csv(sep=";", index=False)
    assert pipe(text).out == run("predict", "model.lc", "new_tickets.csv").out
    assert "Error: standard input lacks" in pipe("a,b\n1,2\n", fails=True).err
    assert "no rows" in pipe("", fails=True).err


def test_a_bad_line_gets_an_error_in_its_place(pipe):
    good, bad = TICKET | {"id": 7}, TICKET | {"id": 8, "earlier_tickets": "many"}
    text = json_lines([{"id": 1}, good, bad]) + "\n{oops\n" + json.dumps({"message": "parcel"})
    printed = pipe(text, "--keep", "id", fails=True)
    answers = list(map(json.loads, printed.out.splitlines()))
    assert [answer.get("id", "error") for answer in answers] == ["error", 7, "error", "error", None]
    assert "line 3" in answers[2]["error"] and "line 5" in answers[3]["error"]
    assert "3 of the lines" in printed.err
    assert not pipe(text, "--accept", 0.9, fails=True).out
    assert "line 3" in pipe(json_lines([good, good, bad]), "-o", "out.csv", fails=True).err


def test_any_line_may_give_labels(pipe):
    printed = pipe(json_lines([TICKET | {"bug": 1}, TICKET | {"login": 1}]), "--given")
    first, second = map(json.loads, printed.out.splitlines())
    assert (first["bug"], first["login"], second["bug"], second["login"]) == (1, 0, 0, 1)


def test_each_line_is_answered_before_the_next_is_sent(model):
    command = [sys.executable, "-m", "labelchain", "predict", "model.lc", "-", "--tags-column", "t"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with ThreadPoolExecutor(1) as reader, subprocess.Popen(command, **pipes) as service:
        for message in ("My parcel has not arrived.", "The export button does nothing."):
            ticket = TICKET | {"message": message}
            service.stdin.write(json_lines([ticket]).encode())
            service.stdin.flush()
            answer = reader.submit(service.stdout.readline)
            if not wait([answer], timeout=300).done:
                service.kill()
            assert json.loads(answer.result())["t"].split(";") == model.predict_tags(ticket)
        service.stdin.close()
        assert service.wait() == 0
