"""The time to answer one ticket, from a dict and over HTTP."""

import json
import re
import subprocess
import sys
import time
import timeit
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from functools import cache, partial
from http.client import HTTPConnection
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from sklearn.compose import make_column_transformer
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import labelchain as lc
from benchmarks.harness import OUT, Rows, medians, require, seconds, times
from labelchain._model.predictor import ask

EXAMPLES = Path(__file__).parent.parent / "examples"
_CLIENTS, _REQUESTS, _STRETCHES = 16, 5000, 5
# Both example models can promise this much.
_PRECISION = 0.4
_FLAT_MEGABYTES = 10


def one_ticket() -> Rows:
    """scikit-learn is handed its input ready made, and is not asked for names."""
    data = lc.read_dataset(EXAMPLES / "tickets.csv", tags="tags")
    frame = pd.read_csv(EXAMPLES / "new_tickets.csv")[:1]
    (ticket,) = frame.to_dict("records")
    Y, Chain = pd.DataFrame(data.Y, columns=data.label_names), lc.ProbabilisticClassifierChain
    models = {"logistic": Chain(transformer=lc.TableFeatures()), "auto": Chain(lc.AutoLinks())}
    for ours in models.values():
        expected = Y.columns[ours.fit(data.X, Y).predict(frame)[0] == 1].tolist()
        require(ours.predict_tags(ticket) == expected, "predict_tags and predict")
    columns = make_column_transformer(
        (TfidfVectorizer(), "message"),
        (OneHotEncoder(), ["plan"]),
        (StandardScaler(), ["earlier_tickets"]),
    )
    for name, features, X, row in [
        ("the text alone", TfidfVectorizer(), data.X["message"], [ticket["message"]]),
        ("all three columns", columns, data.X, frame[data.feature_names]),
    ]:
        theirs = make_pipeline(features, OneVsRestClassifier(LogisticRegression())).fit(X, data.Y)
        tagging = [partial(ours.predict_tags, ticket) for ours in models.values()]
        slow, *fast = medians(partial(theirs.predict, row), *tagging)
        yield {"scikit-learn reads": name, "scikit-learn": seconds(slow)} | {
            learner: f"{seconds(own)}, {times(slow / own)}"
            for learner, own in zip(models, fast, strict=True)
        }


def one_answer() -> Rows:
    """The marginals are timed as a user gets them, and for a row that is already scored."""
    frame = pd.read_csv(EXAMPLES / "new_tickets.csv")[:1]
    (ticket,) = frame.to_dict("records")
    for learner in ("logistic", "auto"):
        model = lc.load(_trained(learner))
        require(model.answer(ticket)["tags"] == model.predict_tags(ticket), "answer's tags")
        tags, proba, marginals, answer, separate = _alternating_medians(
            partial(model.predict_tags, ticket),
            partial(model.predict_proba, frame),
            ask(model, frame).keeping_scores().marginals,
            partial(model.answer, ticket, _PRECISION),
            partial(_in_separate_calls, model, ticket, frame),
        )
        yield {
            "learner": learner,
            "`predict_tags`": seconds(tags),
            "`predict_proba`": seconds(proba),
            "marginals of a scored row": seconds(marginals),
            "`answer`": seconds(answer),
            "`answer` less those, over `predict_tags`": f"{(answer - marginals) / tags:.2f}×",
            "four separate calls": seconds(separate),
        }


def _alternating_medians(*calls: Callable[[], object]) -> list[float]:
    """Return processor seconds. The times are too close for the noise of `medians`' long turns."""
    turn = partial(timeit.repeat, timer=time.process_time, number=1, repeat=5)
    taken = [list(map(turn, calls)) for _ in range(60)]
    return np.median(taken, axis=(0, 2)).tolist()


def _in_separate_calls(
    model: lc.ProbabilisticClassifierChain, ticket: dict, X: pd.DataFrame
) -> None:
    model.predict_tags(ticket)
    model.predict_proba(X)
    model.confidence(X)
    model.accept(X, _PRECISION)


class Reply(NamedTuple):
    status: int
    body: bytes
    seconds: float


def under_load() -> Rows:
    """The clients are threads of this process, each with one connection. Linux and macOS only."""
    tickets, bodies = _requests()
    good = [at for at, ticket in enumerate(tickets) if ticket]
    for learner in (None, "logistic", "auto"):
        command = ["benchmarks.bare_server"]
        if learner:
            command = [
                "labelchain",
                "serve",
                _trained(learner),
                "--port",
                0,
                "--accept",
                _PRECISION,
            ]
        replies, megabytes, taken = [], [], 0.0
        with _server(command) as (process, port), ThreadPoolExecutor(_CLIENTS) as clients:
            for stretch in np.array_split(np.array(bodies, object), _STRETCHES):
                start = time.perf_counter()
                for own in clients.map(partial(_post, port), np.array_split(stretch, _CLIENTS)):
                    replies += own
                taken += time.perf_counter() - start
                size = subprocess.check_output(["ps", "-o", "rss=", "-p", str(process)])
                megabytes.append(int(size) / 1024)
        if learner:
            statuses = [reply.status // 100 for reply in replies]
            require(statuses == [2 if ticket else 4 for ticket in tickets], "a request's status")
            require(megabytes[-1] - megabytes[0] < _FLAT_MEGABYTES, f"memory grew: {megabytes}")
            answers = [json.loads(replies[at].body) for at in good]
            _compare_with_predict(learner, [tickets[at] for at in good], answers)
        median, worst = np.percentile([reply.seconds for reply in replies], [50, 99])
        yield {
            "endpoint": learner or "bare",
            "requests a second": f"{len(replies) / taken:,.0f}",
            "median": seconds(median),
            "99th percentile": seconds(worst),
            "5xx": str(sum(reply.status >= 500 for reply in replies)),
            "MiB after each 1,000": ", ".join(f"{size:.0f}" for size in megabytes),
        }


def _requests() -> tuple[list[dict | None], list[bytes]]:
    """One in ten is bad, and has None for its ticket. One in fifty has a new category."""
    examples = pd.read_csv(EXAMPLES / "tickets.csv").drop(columns="tags").to_dict("records")
    tickets, bodies = [], []
    for number in range(_REQUESTS):
        ticket = examples[number % len(examples)] | {"ticket": f"T-{number}"}
        ticket |= {"plan": f"plan {number}"} if number % 50 == 1 else {}
        bad = [
            json.dumps(ticket | {"earlier_tickets": f"many {number}"}),
            json.dumps(ticket | {"earlier_tickets": float("nan")}),
            json.dumps(ticket | {"message": {"text": number}}),
            json.dumps(ticket | {"message": "\ud800"}),
            json.dumps({f"message {number}": ticket["message"]}),
            json.dumps(ticket)[:-9],
            "[" * 5000,
            "[" + "{}," * 2000 + "{}]",
        ][number // 10 % 8]
        tickets.append(ticket if number % 10 else None)
        bodies.append((json.dumps(ticket) if number % 10 else bad).encode())
    return tickets, bodies


def _post(port: int, bodies: list[bytes]) -> list[Reply]:
    replies = []
    with closing(HTTPConnection("127.0.0.1", port, timeout=60)) as connection:
        for body in bodies:
            start = time.perf_counter()
            connection.request("POST", "/predict", body, {"Content-Type": "application/json"})
            response = connection.getresponse()
            replies.append(Reply(response.status, response.read(), time.perf_counter() - start))
    return replies


def _compare_with_predict(learner: str, tickets: list[dict], answers: list[dict]) -> None:
    rows, output = OUT / "tickets.parquet", OUT / "answers.parquet"
    pd.DataFrame(tickets).to_parquet(rows)
    extras = "--tags-column", "tags", "--probability", "--marginals", "--accept", _PRECISION
    _labelchain("predict", _trained(learner), rows, *extras, "-o", output)
    found, expected = pd.DataFrame(answers), pd.read_parquet(output)
    require(found["tags"].str.join(";").tolist() == expected["tags"].tolist(), "the served tags")
    for name in ("probability", "confidence", "accepted"):
        require(np.allclose(found[name], expected[name]), f"the served {name}")
    marginals = pd.DataFrame(found["marginals"].tolist())
    require(np.allclose(marginals, expected.filter(like="p(")), "the served marginals")


@contextmanager
def _server(command: list[object]) -> Iterator[tuple[int, int]]:
    """Yield the process's number and its port."""
    words = [sys.executable, "-m", *map(str, command)]
    with subprocess.Popen(words, stderr=subprocess.PIPE, text=True, cwd=EXAMPLES.parent) as server:
        try:
            first = server.stderr.readline()
            require(address := re.search(r"127.0.0.1:(\d+)", first), first)
            yield server.pid, int(address[1])
        finally:
            server.terminate()


@cache
def _trained(learner: str) -> Path:
    path, options = OUT / f"tickets-{learner}.lc", ("--tags", "tags", "--calibrate")
    _labelchain("train", EXAMPLES / "tickets.csv", *options, "--learner", learner, "-o", path)
    return path


def _labelchain(*words: object) -> None:
    command = [sys.executable, "-m", "labelchain", *map(str, words)]
    subprocess.run(command, check=True, capture_output=True)
