"""Each test talks to a server of its own, on a free port of the loopback address."""

import json
import re
import signal
import socket
import subprocess
import sys
import threading
from contextlib import ExitStack, closing, contextmanager
from http.client import HTTPConnection
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import uvicorn
from sklearn.compose import make_column_transformer
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import labelchain as lc
from labelchain._commands.recipe import Decision
from labelchain._commands.saved_model import SavedModel
from labelchain._commands.service.requests import ServedModel, _RowCounter
from labelchain._commands.service.server import application
from labelchain._model.records import Asked
from labelchain._util import limits

STORAGE = Path(__file__).parent.parent / "storage"
LOGISTIC = STORAGE / "version1" / "logistic.lc"
TICKET = {"message": "My parcel has not arrived.", "plan": "team", "earlier_tickets": 3}
SLOW = TICKET | {"message": "slow"}


class Client(HTTPConnection):
    def __init__(self, port):
        super().__init__("127.0.0.1", port, timeout=300)

    def ask(self, path, body=None):
        self.request("GET" if body is None else "POST", path, body)
        return self.reply()

    def reply(self):
        response = self.getresponse()
        return response.status, json.loads(response.read(), parse_constant=pytest.fail)

    def predict(self, rows):
        return self.ask("/predict", json.dumps(rows))


def serving(stack, path, accept=None):
    model = ServedModel(SavedModel(Path(path), (), Decision()), Asked(accept))
    model.warm_up()
    listener = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
    server = uvicorn.Server(uvicorn.Config(application(model), log_config=None, ws="none"))
    thread = threading.Thread(target=server.run, args=[[listener]])
    thread.start()
    stack.callback(thread.join)
    stack.callback(setattr, server, "should_exit", True)
    return stack.enter_context(closing(Client(listener.getsockname()[1])))


@pytest.fixture
def serve():
    with ExitStack() as stack:
        yield lambda *options: serving(stack, *options)


@pytest.fixture(scope="module")
def client():
    with ExitStack() as stack:
        yield serving(stack, LOGISTIC)


def assert_answers_as_predict(run, client, path, rows):
    Path("rows.json").write_text(json.dumps(rows))
    run("predict", path, "rows.json", "--tags-column", "t", "--marginals", "-o", "out.parquet")
    expected, (status, answers) = pd.read_parquet("out.parquet"), client.predict(rows)
    assert status == 200
    for found in (answers, [client.predict(row)[1] for row in rows]):
        assert [";".join(answer["tags"]) for answer in found] == expected["t"].tolist()
        marginals = [list(answer["marginals"].values()) for answer in found]
        assert np.allclose(marginals, expected.filter(like="p("))


@pytest.mark.parametrize("name", ["1/ensemble", "1/forest", "2/auto", "2/hierarchy", "2/targets"])
def test_released_models_answer_as_predict_does(run, serve, name):
    rows = pd.read_csv("new_tickets.csv")[:3].to_dict("records")
    rows += [TICKET | {"earlier_tickets": "1,200.5"}, dict.fromkeys(TICKET)]
    path = STORAGE / f"version{name}.lc"
    assert_answers_as_predict(run, serve(path), path, rows)


def test_a_model_of_logits_starts_and_answers_as_predict_does(run, serve):
    """The warm-up's row must not be refused for looking like probabilities."""
    path = STORAGE / "version3" / "promises" / "logits.lc"
    rows = pd.read_csv(path.with_name("logits-rows.csv"))[:3].to_dict("records")
    assert_answers_as_predict(run, serve(path), path, rows)


def test_arff_models_pipelines_and_vectors_answer_as_predict_does(run, serve):
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(40, 2)), columns=["a", "b"])
    chain = lc.ProbabilisticClassifierChain(lc.LogisticLinks(1.0))
    lc.save(make_pipeline(StandardScaler(), chain).fit(10 * frame + 5, frame > 0), "pipeline.lc")
    vectors = pd.DataFrame({"v": frame.to_numpy().tolist(), "y": (frame["a"] > 0).astype(int)})
    vectors.to_json("vectors.jsonl", orient="records", lines=True)
    run("train", "vectors.jsonl", "--labels", "y", "--C", 1, "-o", "vectors.lc")
    for path, rows in [
        (STORAGE / "version1" / "arff.lc", [{"size": 1, "colour": "dark blue"}]),
        ("pipeline.lc", [{"b": 1, "a": "9"}]),
        ("vectors.lc", [{"v": [0.5, None]}, {"v": [-1, 2]}]),
    ]:
        assert_answers_as_predict(run, client := serve(path), path, rows)
    status, fault = client.predict([{"v": [1, 2]}, {"v": [1, 2, 3]}])
    assert (status, fault["row"], fault["column"]) == (422, 1, "v")


@pytest.mark.filterwarnings("ignore:A step of the model refused")
def test_a_cell_that_fails_in_the_users_own_step_is_named(run, serve):
    rows = pd.read_csv("tickets.csv")[list(TICKET)]
    words = make_column_transformer((TfidfVectorizer(), "message"))
    chain = lc.ProbabilisticClassifierChain(lc.LogisticLinks(1.0), transformer=words)
    lc.save(chain.fit(rows, rows[["earlier_tickets"]] > 2), "model.lc")
    client = serve("model.lc")
    assert client.predict(TICKET) == (200, chain.answer(TICKET))
    status, fault = client.predict([TICKET, TICKET | {"message": 5}])
    assert (status, fault["row"], fault["column"]) == (422, 1, "message")


@pytest.mark.parametrize(
    ("column", "cell"),
    [
        *(("earlier_tickets", cell) for cell in ('"many"', "NaN", "-Infinity", "1e999", "[1]")),
        pytest.param("earlier_tickets", "9" * 5000, id="long"),
        *(("message", cell) for cell in (r'"\ud800"', r'["\udfff"]', '{"a": 1}', "[1, [2]]")),
        pytest.param("message", "[" * 200 + "]" * 200, id="deep"),
        ("plan", '["team"]'),
        ("plan", None),
    ],
)
def test_a_bad_cell_is_named(client, column, cell):
    row = json.dumps({name: value for name, value in TICKET.items() if name != column})
    row = row if cell is None else f'{row[:-1]}, "{column}": {cell}}}'
    good = json.dumps(TICKET)
    for number, body in [(0, row), (2, f"[{good}, {good}, {row}, {good}, {row}]")]:
        status, fault = client.ask("/predict", body)
        assert (status, fault["row"], fault["column"]) == (422, number, column)
        assert f"row {number}" in fault["error"] and column in fault["error"]


def test_a_number_that_only_the_learner_refuses_is_traced_to_its_cell(serve):
    rows = [TICKET] * 5 + [TICKET | {"earlier_tickets": 1e200}, TICKET]
    status, fault = serve(STORAGE / "version2" / "auto.lc").predict(rows)
    assert (status, fault["row"], fault["column"]) == (422, 5, "earlier_tickets")


def test_bad_bodies_and_paths_are_refused(client):
    for body in (b"", b"{oops", b'"\xff"', b'{"a": 1, "a": 2}', b"[" * 100_000):
        assert client.ask("/predict", body)[0] == 400
    for body in (b"null", b"[[]]", b'"text"', b"{}", rb'{"\ud800": 1}'):
        assert client.ask("/predict", body)[0] == 422
    assert [client.ask(path)[0] for path in ("/docs", "/predict", "/health")] == [404, 405, 200]
    assert client.predict([]) == (200, [])


def test_each_row_may_spell_its_keys_in_its_own_case(client):
    shouted = {name.upper(): value for name, value in TICKET.items()}
    first, second = client.predict([TICKET | {"other": {"a": [1]}}, shouted])[1]
    assert first == second


@pytest.mark.parametrize("excess", ["stated size", "size", "rows"])
def test_a_request_past_a_limit_is_refused_before_it_ends(client, excess):
    with closing(Client(client.port)) as own:
        own.putrequest("POST", "/predict")
        if excess == "stated size":
            own.putheader("Content-Length", limits.MAX_REQUEST_BYTES + 1)
            own.endheaders()
        else:
            own.putheader("Transfer-Encoding", "chunked")
            chunk = b"[" + b"{}," * (limits.MAX_REQUEST_ROWS + 1)
            chunk = chunk if excess == "rows" else b" " * (limits.MAX_REQUEST_BYTES + 1)
            own.endheaders(b"%x\r\n%b\r\n" % (len(chunk), chunk))
        assert own.reply()[0] == 413
    assert len(client.predict([TICKET] * limits.MAX_REQUEST_ROWS)[1]) == limits.MAX_REQUEST_ROWS


def test_rows_are_counted_wherever_the_body_is_cut():
    body = json.dumps([{'"{': "\\", "a": {"b": [{}]}}, {"c": '}\\"{ {'}, {}]).encode()
    for size in range(1, len(body) + 1):
        counter = _RowCounter()
        for start in range(0, len(body), size):
            counter.add(body[start : start + size])
        assert counter.n_rows == 3


def test_the_service_describes_its_model(run, serve):
    path = STORAGE / "version2" / "hierarchy.lc"
    client, described = serve(path, 0.5), json.loads(run("info", path, "--json").out)
    for column, count in zip(described["columns"], [None, 3, None], strict=True):
        column["n_categories"] = count
    assert client.ask("/model") == (200, described | Asked(0.5)._asdict())
    schemas, (_, answer) = (
        client.ask("/openapi.json")[1]["components"]["schemas"],
        client.predict(TICKET),
    )
    assert schemas["Row"]["required"] == list(TICKET)
    assert schemas["Row"]["properties"]["plan"]["examples"] == ["enterprise", "free", "team"]
    assert schemas["Answer"]["required"] == list(answer) and answer["accepted"] is True


PRIVATE = {
    "three senders": ["ann@example.org", "bob@example.org", "eve@example.org"],
    "one sender among words": ["nobody", "unknown", "ann@example.org"],
    "streets": ["12 Elm Road", "Rose Cottage"],
    "telephones": ["555-0100", "555-0101"],
    "machines": ["192.0.2.1", "192.0.2.2"],
    "many user names": [f"user_{a}{b}" for a in "abcde" for b in "abcde"],
}


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("values", PRIVATE.values(), ids=PRIVATE)
def test_private_categories_are_counted_and_never_listed(serve, tmp_path, values):
    senders = pd.Categorical(np.resize(values, 60))
    rows = pd.DataFrame({"sender": senders, "plan": ["in-house", "q1", "équipe"] * 20})
    chain = lc.ProbabilisticClassifierChain(lc.LogisticLinks(1.0), transformer=lc.TableFeatures())
    lc.save(chain.fit(rows, np.arange(60) % 2), tmp_path / "model.lc")
    client = serve(tmp_path / "model.lc")
    replies = [client.ask(path)[1] for path in ("/model", "/openapi.json")]
    sender, plan = replies[0]["columns"]
    assert (sender["categories"], sender["n_categories"]) == (None, len(values))
    assert (plan["categories"], plan["n_categories"]) == (["in-house", "q1", "équipe"], 3)
    for cells in ({}, {"sender": "new"}, {"sender": [1]}, {"sender": 5}, {"sender": None}):
        replies.append(client.predict({"plan": "q1"} | cells)[1])
    assert not [value for value in values if value.lower() in json.dumps(replies).lower()]


def test_another_librarys_error_reaches_only_the_log(serve, tmp_path, monkeypatch):
    def transform(self, rows):
        raise KeyError(f"The known values are {self.categories_[0]}.")

    rows = pd.DataFrame({"sender": PRIVATE["three senders"] * 10})
    chain = lc.ProbabilisticClassifierChain(lc.LogisticLinks(1.0), transformer=OneHotEncoder())
    lc.save(chain.fit(rows, np.arange(30) % 2), tmp_path / "model.lc")
    client = serve(tmp_path / "model.lc")
    monkeypatch.setattr(OneHotEncoder, "transform", transform)
    with pytest.warns(UserWarning, match=r"KeyError: .*ann@example\.org"):
        status, fault = client.predict({"sender": "new"})
    assert status == 422 and "row 0" in fault["error"] and "@" not in fault["error"]


def test_starting_answers_two_rows_at_most(serve, monkeypatch):
    answered, answers = [], SavedModel.answers

    def counted(self, records, accept):
        answered.extend(records)
        return answers(self, records, accept)

    monkeypatch.setattr(SavedModel, "answers", counted)
    serve(LOGISTIC)
    assert 1 <= len(answered) <= 2


@pytest.mark.parametrize(
    "slow_bodies", [[SLOW], [SLOW] * 3, [[SLOW, SLOW]] * 3], ids=["a row", "rows", "lists"]
)
def test_slow_work_does_not_hold_up_the_service(serve, monkeypatch, slow_bodies):
    client, answers = serve(LOGISTIC), SavedModel.answers
    has_begun, may_end = threading.Event(), threading.Event()

    def held_up(self, records, accept):
        if SLOW in records:
            has_begun.set()
            may_end.wait()
        return answers(self, records, accept)

    monkeypatch.setattr(SavedModel, "answers", held_up)
    with ExitStack() as stack:
        stack.callback(may_end.set)
        waiting = [stack.enter_context(closing(Client(client.port))) for _ in slow_bodies]
        for own, body in zip(waiting, slow_bodies, strict=True):
            own.request("POST", "/predict", json.dumps(body))
        assert has_begun.wait(60)
        assert client.ask("/health") == (200, {"status": "ok"})
        # Only several slow single rows can take every thread from a quick one.
        if slow_bodies.count(SLOW) <= 1:
            assert client.predict(TICKET)[0] == 200
        may_end.set()
        assert {own.reply()[0] for own in waiting} == {200}


def test_the_schema_allows_null_only_where_the_server_does(run, serve):
    frame = pd.DataFrame(np.random.default_rng(0).uniform(size=(40, 2)), columns=["a", "b"])
    Y, chain = frame > 0.5, lc.ProbabilisticClassifierChain(lc.LogisticLinks(1.0))
    lc.save(chain.fit(frame, Y), "unfilled.lc")
    lc.save(chain.set_params(transformer=lc.TableFeatures()).fit(frame, Y), "filled.lc")
    frame.join(Y.add_prefix("y_")).to_csv("own.csv", index=False)
    run("train", "own.csv", "--labels", "y_*", "--learner", "scores", "-o", "scores.lc")
    for path, kind, status in [
        ("scores.lc", "number", 422),
        ("unfilled.lc", "number", 422),
        ("filled.lc", ["number", "null"], 200),
    ]:
        client = serve(path)
        row = client.ask("/openapi.json")[1]["components"]["schemas"]["Row"]
        assert row["properties"] == {"a": {"type": kind}, "b": {"type": kind}}
        assert client.predict({"a": 0.5, "b": None})[0] == status


def test_what_cannot_be_served_is_refused_at_the_start(run, monkeypatch):
    lc.save(lc.ProbabilisticClassifierChain().fit([[0], [1]], [[0], [1]]), "bare.lc")
    with socket.create_server(("127.0.0.1", 0)) as taken:

        def error(*words):
            return run("serve", *words, "--port", taken.getsockname()[1], fails=True).err

        assert "no names for its columns" in error("bare.lc")
        assert "not calibrated" in error(LOGISTIC, "--accept", 0.9)
        assert re.fullmatch(r"Error: Cannot listen on 127.0.0.1, port \d+: .*\n", error(LOGISTIC))
        monkeypatch.delitem(sys.modules, "labelchain._commands.service.server")
        monkeypatch.setitem(sys.modules, "uvicorn", None)
        assert "`serve` extra" in error(LOGISTIC)


@contextmanager
def command(*start):
    """Yield the process of `labelchain serve`, and a client."""
    words = [sys.executable, *start, "serve", LOGISTIC, "--port", "0"]
    with subprocess.Popen(words, stderr=subprocess.PIPE, text=True) as server:
        try:
            port = int(re.search(r"http://127.0.0.1:(\d+)", server.stderr.readline())[1])
            with closing(Client(port)) as client:
                yield server, client
        finally:
            server.kill()


sends_signals = pytest.mark.skipif(sys.platform == "win32", reason="sends signals")


@sends_signals
@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM], ids=lambda one: one.name)
def test_the_command_warns_once_and_ends_cleanly(ending):
    with command("-m", "labelchain") as (server, client):
        assert {client.predict(TICKET | {"plan": plan})[0] for plan in "abc"} == {200}
        server.send_signal(ending)
        assert server.wait(60) == 0
        (warning,) = server.stderr.readlines()
    assert "categories that training did not" in warning


IMPATIENT = """
import threading
from labelchain._commands.cli.app import main
from labelchain._commands.service import requests, server

server._SECONDS_TO_FINISH = 0.5
requests.ServedModel.respond = lambda self, sent: threading.Event().wait()
main()
"""


@sends_signals
@pytest.mark.parametrize("sent", [b"{", b"{}"], ids=["stalled client", "endless row"])
def test_a_request_that_never_ends_is_dropped_quietly(sent):
    with command("-c", IMPATIENT) as (server, client), closing(Client(client.port)) as stuck:
        stuck.request("POST", "/predict", sent, {"Content-Length": "2"})
        assert client.ask("/health")[0] == 200
        server.terminate()
        assert (server.wait(60), server.stderr.read()) == (0, "")


@sends_signals
def test_a_request_that_has_begun_is_finished():
    body = json.dumps(TICKET).encode()
    with command("-m", "labelchain") as (server, idle), closing(Client(idle.port)) as slow:
        slow.request("POST", "/predict", body[:5], {"Content-Length": str(len(body))})
        assert idle.ask("/health")[0] == 200
        server.terminate()
        # The server closes idle connections as it begins to stop.
        assert idle.sock.recv(1) == b""
        slow.send(body[5:])
        assert slow.reply()[0] == 200
        assert (server.wait(60), server.stderr.read()) == (0, "")
