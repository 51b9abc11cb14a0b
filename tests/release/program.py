"""A user's program, written against the release. It must never use anything newer.

program.py train FOLDER    trains and saves models of every kind
program.py answer FOLDER   asks them everything, and prints the answers as JSON

It has taken the upgrade steps in CHANGELOG.md, and no others. Answers whose names end in "learned"
may differ once the model is trained again.
"""

import contextlib
import io
import json
import runpy
import sys
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.datasets import dump_svmlight_file
from sklearn.linear_model import LogisticRegression
from sklearn.multioutput import ClassifierChain
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import labelchain as lc

# The upgrade steps that version 1 does not take.
IS_UPGRADED = not lc.__version__.startswith("1.")
KEEP_SEEN, OLD_FOLDS = (["--keep-seen"], ["--no-group-copies"]) if IS_UPGRADED else ([], [])
LOGISTIC = ["--learner", "logistic"]
# Their training has changed.
RETRAINED = ("table", "rbf", "forest", "boosting")

Chain = lc.ProbabilisticClassifierChain
EXAMPLES = Path(__file__).parents[2] / "examples"
rng = np.random.default_rng(0)
X = rng.normal(size=(200, 6))
noise = rng.logistic(size=(200, 20)) + rng.normal(size=(200, 1))
MANY = (X @ rng.normal(size=(6, 20)) + noise > 1).astype(int)
Y, FRAME = MANY[:, :5], pd.DataFrame(X).add_prefix("x")
RULES = lc.Constraints(min_labels=1, max_labels=4, implies=[(0, 1)], excludes=[(2, 3)])

MODELS = {
    "default": (Chain(), X, Y),
    "many labels": (Chain(lc.LogisticLinks(1.0), n_samples=20_000), X, MANY),
    "sparse": (Chain(order=[4, 2, 0, 1, 3]), sparse.csr_matrix(X * (X > 0)), Y),
    "unknown labels": (Chain(), X, np.where(rng.random(Y.shape) < 0.1, np.nan, Y)),
    "rules": (Chain(constraints=RULES, loss="hamming"), FRAME, pd.DataFrame(Y).add_prefix("y_")),
    "ensemble": (
        lc.ChainEnsemble(Chain(constraints=lc.Constraints(seen_only=True)), 3, random_state=1),
        X,
        Y,
    ),
    "f1": (Chain(loss="f1", order="random", random_state=2), X, Y),
    "beam": (Chain(inference=lc.Beam(2), order="search", order_budget=3), X, Y),
    "sampling": (Chain(inference="mc:20", random_state=0), X, Y),
    "table": (Chain(transformer=make_pipeline(lc.TableFeatures(), lc.RbfFeatures(20))), FRAME, Y),
    "scikit-learn's links": (Chain(LogisticRegression(), transformer=StandardScaler()), X, Y),
    "other links": (Chain(GaussianNB()), X, Y),
}
TICKETS = [EXAMPLES / "tickets.csv", "--tags", "tags"], EXAMPLES / "new_tickets.csv"
# By name: the words for train, and the file to predict.
COMMANDS = {
    **{
        learner: ([*TICKETS[0], "--learner", learner], TICKETS[1])
        for learner in ("logistic", "rbf", "forest", "boosting")
    },
    "ensemble": ([*TICKETS[0], "--chains", 3, "--loss", "f1"], TICKETS[1]),
    "constraints": (
        [*TICKETS[0], "--min-labels", 1, "--implies", "refund,billing", "--excludes", "bug,login"],
        TICKETS[1],
    ),
    "arff": (["rows.arff", "--scale"], "rows.arff"),
    "units": (["units.csv", "--labels", "a,b"], "units.csv"),
    "libsvm": (["rows.svm"], "rows.svm"),
}


def command(*words):
    if words[0] in ("train", "evaluate") and "--learner" not in words:
        words = [*words, *LOGISTIC]
    sys.argv = ["labelchain", *map(str, words)]
    with contextlib.redirect_stdout(io.TextIOWrapper(io.BytesIO(), "utf-8")) as printed:
        try:
            runpy.run_module("labelchain", run_name="__main__")
        except SystemExit as ended:
            if ended.code:
                raise
    printed.seek(0)
    return printed.read()


def write_files():
    rows = list(zip(X[:40].round(2).tolist(), Y[:40].tolist(), strict=True))
    colours = ["red", "'dark blue'", "green"]
    Path("rows.arff").write_text(
        "@relation 'rows: -C 2'\n@attribute a {0,1}\n@attribute b {0,1}\n@attribute size numeric\n"
        f"@attribute colour {{{','.join(colours)}}}\n@data\n"
        + "".join(
            f"{y[0]},{y[1]},{'?' if x[2] > 1 else x[0]},{colours[(x[1] > 0) + (x[3] > 0)]}\n"
            for x, y in rows
        )
    )
    Path("units.csv").write_text(
        "share,price,a,b\n"
        + "".join(f"{50 + 10 * x[0]:.1f}%,${20 + x[1]:.2f},{y[0]},{y[1]}\n" for x, y in rows)
    )
    dump_svmlight_file(X[:40].round(2), Y[:40], "rows.svm", multilabel=True, zero_based=False)


def train():
    write_files()
    for name, (model, features, labels) in MODELS.items():
        lc.save(model.fit(features, labels), f"python {name}.lc")
    lc.save(make_pipeline(StandardScaler(), Chain()).fit(X, Y), "pipeline.lc")
    lc.save(Chain.from_sklearn(ClassifierChain(LogisticRegression()).fit(X, Y), Y=Y), "wrapped.lc")
    for name, (words, _) in COMMANDS.items():
        command("train", *words, "-o", f"{name}.lc")


def answers():
    for name, (_, features, labels) in MODELS.items():
        model, rows = lc.load(f"python {name}.lc"), features[:30]
        given = np.where(np.arange(labels.shape[1]) == 1, 1, np.full((30, 1), np.nan))
        top = model.top_k(rows, 3, given=given)
        found = {
            "predict": model.predict(rows),
            "sampled" if labels is MANY else "marginals": model.predict_proba(rows),
            "top_k": top.labels,
            "log_proba": np.exp(top.log_proba),
            "joint": np.exp(model.joint_log_proba(rows, labels[:30])),
            "explain": [p for _, p in lc.explain(model, rows, 3).top],
        }
        for question, value in found.items():
            yield f"{name}: {question}" + ", learned" * (name in RETRAINED), value
    for name in ("pipeline", "wrapped"):
        yield name, lc.load(f"{name}.lc").predict_proba(X[:30])
    model = lc.load("wrapped.lc")
    yield "coef_", model.coef_
    yield "sample", model.sample(X[:5], 4, random_state=0)
    for method in ("greedy", "exhaustive", "epsilon:0.1", "beam:3", "emc:10"):
        found = model.search(X[:30], method)
        yield method, np.c_[found.labels, found.nodes, found.optimal]
    for name, (_, rows) in COMMANDS.items():
        printed = command("predict", f"{name}.lc", rows, "--marginals", "--probability")
        table = pd.read_csv(io.StringIO(printed))
        for column, cells in table.items():
            yield f"{name}: {column}" + ", learned" * (name in RETRAINED), cells
    printed = command("evaluate", *TICKETS[0], "--folds", 3, "--json", *OLD_FOLDS)
    for result in json.loads(printed)["results"]:
        yield (
            f"evaluate {result['method']}",
            [result[key] for key in ("subset_loss", "f1", "nodes")],
        )


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    _, job, folder = sys.argv
    with contextlib.chdir(folder):
        if job == "train":
            train()
        else:
            print(json.dumps({name: np.asarray(one, float).tolist() for name, one in answers()}))
