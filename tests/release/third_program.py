"""A user's program, written against version 1.2. It must never use anything newer.

third_program.py train FOLDER    trains and saves the kinds of model that were new in 1.2
third_program.py answer FOLDER   asks them what was new, and prints the answers as JSON

As in the second program, the names of answers that a later release may improve end in "learned".
Fine-tuning needs PyTorch, so `make test-tune` has its frozen sample instead.
"""

import contextlib
import io
import json
import re
import subprocess
import sys
import warnings
from http.client import HTTPConnection
from pathlib import Path

import numpy as np
import pandas as pd
from program import EXAMPLES, KEEP_SEEN, OLD_FOLDS, command
from second_program import Auto, Seeded, Targets, plain, told

import labelchain as lc

ENCODER = Path(__file__).parents[1] / "storage" / "version3" / "promises" / "encoder"
N_TRAINING, N_ASKED = 300, 12
PRECISION, COVERAGE = 0.7, 0.9


def labelled(file, **options):
    data = lc.read_dataset(EXAMPLES / file, tags="tags", **options)
    return data.X, pd.DataFrame(data.Y, columns=data.label_names)


SCORES, TICKETS = labelled("scores.csv"), labelled("many_tickets.csv")
MESSAGES = labelled("many_tickets.csv", features=["message"])
CLIPPED = SCORES[0].clip(0.001, 0.999)
LOGITS = np.log(CLIPPED / (1 - CLIPPED)), SCORES[1]
CLASSES = TICKETS[0].drop(columns="plan"), TICKETS[1][["bug"]].assign(plan=TICKETS[0]["plan"])
COSTS = lc.Costs(miss={"urgent": 10}, false={"login": 3})
FLOORS = lc.Floors(recall={"urgent": 0.9}, precision={"refund": 0.8})


def logistic(kind=Seeded, **params):
    return kind(lc.LogisticLinks(10.0), transformer=lc.TableFeatures(), **params)


# By name: the model, its data, and whether held-out answers decide its predictions.
MODELS = {
    "scores": (Seeded(lc.ScoreLinks()), SCORES, True),
    "logits": (Seeded(lc.ScoreLinks(), loss=COSTS), LOGITS, True),
    "floors": (Seeded(lc.ScoreLinks(), floors=FLOORS), SCORES, True),
    "time limit": (Seeded(Auto(["logistic"], time_limit=3600)), MESSAGES, True),
    "descriptions": (
        Seeded(Auto(["logistic", "names"], ENCODER, descriptions={"bug": "a dog barks"})),
        MESSAGES,
        True,
    ),
    "costs": (logistic(loss=COSTS), TICKETS, False),
    "ensemble": (lc.ChainEnsemble(logistic(loss=COSTS), 2, random_state=0), TICKETS, False),
    "seen targets": (logistic(Targets, constraints=lc.Constraints(seen_only=True)), CLASSES, False),
}

TAGS, LOGISTIC = ["--tags", "tags"], ["--learner", "logistic", "--C", 10]
AUTO = ["--learner", "auto", "--scorers"]
FLOOR_OPTIONS = ["--min-recall", "urgent=0.9", "--min-precision", "refund=0.8"]
# By name: the example whose first rows train, and the options. Its other rows are the new ones.
COMMANDS = {
    "scores": ("scores.csv", ["--learner", "scores"]),
    "floors": ("scores.csv", ["--learner", "scores", *FLOOR_OPTIONS]),
    "costs": ("many_tickets.csv", [*LOGISTIC, "--cost", "urgent=10:1", "--calibrate"]),
    "calibrated": ("many_tickets.csv", [*LOGISTIC, "--calibrate"]),
    "features": ("many_tickets.csv", [*LOGISTIC, "--features", "message", "--calibrate"]),
    "scorers": ("many_tickets.csv", [*AUTO, "logistic,relevance", "--time-limit", 3600]),
    "descriptions": (
        "many_tickets.csv",
        [*AUTO, "logistic,names", "--embed", ENCODER, "--describe", "meanings.csv"],
    ),
}
# What `info` says of the data and the options, and not of what was learned.
STATED = ("labels", "targets", "parents", "n_features", "columns", "learner", "chains", "loss")


def train():
    for name, (model, (X, Y), is_learned) in MODELS.items():
        model.fit(X[:N_TRAINING], Y[:N_TRAINING])
        if not is_learned:
            held = slice(N_TRAINING, -N_ASKED)
            model.calibrate(X[held], Y[held], groups=np.arange(len(X))[held] // 2)
        lc.save(model, f"python {name}.lc")
    Path("meanings.csv").write_text("label,description\nbug,a dog barks\n")
    for name, (example, options) in COMMANDS.items():
        table = pd.read_csv(EXAMPLES / example)
        table[:N_TRAINING].to_csv(f"old {example}", index=False)
        table[N_TRAINING:].to_csv(f"new {example}", index=False)
        command("train", f"old {example}", *TAGS, *options, "-o", f"{name}.lc")


def python_answers():
    for name, (_, (X, _), is_learned) in MODELS.items():
        model, rows = lc.load(f"python {name}.lc"), X[-N_ASKED:]
        yield from told(f"{name}: predict", model.predict(rows), is_learned)
        yield from told(f"{name}: familiar", model.familiar(rows), True)
        answers = pd.DataFrame(model.answer(rows.to_dict("records"), accept=PRECISION))
        for key, values in answers.items():
            is_promise = key in ("confidence", "accepted", "familiar")
            yield from told(f"{name}: answer's {key}", values, is_learned or is_promise)
        explained = lc.explain(model, rows, 3)
        yield f"{name}: explained loss", str(explained.loss)
        yield f"{name}: explained" + ", learned" * is_learned, explained.predicted
        if name in ("logits", "floors", "costs", "ensemble"):
            yield from told(f"{name}: thresholds_", model.thresholds_.to_dict(), is_learned)
    X, Y = (part[N_TRAINING:] for part in SCORES)
    models = {name: lc.load(f"python {name}.lc") for name in ("scores", "floors")}
    report = lc.evaluate(models, X, Y, cv="prefit")
    for part in ("label_differences", "doubtful"):
        yield f"{part}: columns", dict.fromkeys(getattr(report, part))
        yield f"{part}, learned", getattr(report, part)


def results(name, *words):
    for number, result in enumerate(json.loads(command(*words, "--json"))["results"]):
        yield f"{name} {number}: keys", dict.fromkeys(result)
        # These intervals count a row and its copies once, and later versions find other copies.
        for key in ("accepted_right_interval", "covered_interval"):
            result.pop(key, None)
        yield f"{name} {number}, learned", result


def command_answers():
    promises = "--accept", PRECISION, "--cover", COVERAGE
    for name, (example, _) in COMMANDS.items():
        files = f"{name}.lc", f"new {example}"
        info = json.loads(command("info", files[0], "--json"))
        yield f"info {name}: keys", dict.fromkeys(info)
        yield f"info {name}: stated", {key: info[key] for key in STATED}
        yield f"info {name}, learned", info
        printed = command("predict", *files, "--ranked", 2, *promises)
        yield from told(f"predict {name}", pd.read_csv(io.StringIO(printed)), True)
        yield from results(f"score {name}", "score", *files, *promises, *KEEP_SEEN)
    new, cost = "new many_tickets.csv", ("--cost", "bug=5:1")
    yield "predict --cost", pd.read_csv(io.StringIO(command("predict", "features.lc", new, *cost)))
    yield from results(
        "score --against", "score", "calibrated.lc", new, "--against", "features.lc", *KEEP_SEEN
    )
    options = *TAGS, *LOGISTIC, *cost, "--features", "message", "--folds", 3, "--json"
    yield (
        "evaluate --group-copies",
        dict.fromkeys(json.loads(command("evaluate", new, *options, "--group-copies"))),
    )
    for result in json.loads(command("evaluate", new, *options, *OLD_FOLDS))["results"]:
        yield f"evaluate {result['method']}", [result[key] for key in ("subset_loss", "mean_cost")]


def served_answers():
    ticket = {"message": "My parcel has not arrived.", "plan": "team", "earlier_tickets": 3}
    words = ["serve", "calibrated.lc", "--port", "0", "--accept", str(PRECISION)]
    start = [sys.executable, "-m", "labelchain", *words]
    with subprocess.Popen(start, stderr=subprocess.PIPE, text=True) as server:
        try:
            addresses = (re.search(r"http://(127\.0\.0\.1:\d+)", line) for line in server.stderr)
            client = HTTPConnection(next(filter(None, addresses))[1], timeout=300)

            def ask(path, body=None):
                client.request("POST" if body else "GET", path, body and json.dumps(body))
                response = client.getresponse()
                return response.status, json.load(response)

            yield "serve: health", ask("/health")
            yield "serve: model, learned", ask("/model")
            components = ask("/openapi.json")[1]["components"]
            # An answer may gain keys.
            answer = components["schemas"]["Answer"]
            answer["required"] = dict.fromkeys(answer["required"])
            yield "serve: schemas", components
            yield from told("serve: an answer", ask("/predict", ticket)[1], True)
            status, fault = ask("/predict", [ticket, ticket | {"earlier_tickets": "many"}])
            yield "serve: a refusal", [status, fault["row"], fault["column"]]
        finally:
            server.terminate()
    yield "serve: exit status", server.returncode


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    _, job, folder = sys.argv
    with contextlib.chdir(folder):
        if job == "train":
            train()
        else:
            answers = [*python_answers(), *command_answers(), *served_answers()]
            print(json.dumps(plain(dict(answers))))
