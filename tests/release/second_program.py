"""A user's program, written against version 1.1. It must never use anything newer.

second_program.py train FOLDER    trains and saves every kind of model that it can
second_program.py answer FOLDER   asks them everything, and prints the answers as JSON

A later release may learn better where `auto` or held-out answers decide. The names of such answers
end in "learned", and each comes with its form, which may not change.
"""

import contextlib
import copy
import io
import json
import os
import sys
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from program import EXAMPLES, FRAME, IS_UPGRADED, KEEP_SEEN, RULES, Chain, X, Y, command
from scipy import sparse
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression
from sklearn.multioutput import ClassifierChain
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import labelchain as lc

Auto, Targets = lc.AutoLinks, partial(lc.MultiTargetChain, random_state=0)
Seeded = partial(Chain, random_state=0)
EMBEDDING = os.environ.get("LABELCHAIN_TEST_EMBEDDING")
N_ASKED = 12

rng = np.random.default_rng(1)
NAMED = pd.DataFrame(Y, columns=list("abcde"))
TREE = {"b": "a", "d": ["a", "c"]}
COUNTS = sparse.csr_matrix(rng.poisson(np.c_[1.5 * Y, np.full((len(Y), 295), 0.02)]))
CLASSES = pd.DataFrame(
    {
        "size": np.array(["small", "medium", "large"])[Y[:, 0] + Y[:, 1]],
        "grade": Y[:, 1] + 2 * Y[:, 2],
        "flag": Y[:, 3],
    }
)
CODES = np.c_[Y[:, 0] + Y[:, 1], CLASSES["grade"]]
TICKETS = lc.read_dataset(EXAMPLES / "tickets.csv", tags="tags")
TABLE, TAGS = TICKETS.X, pd.DataFrame(TICKETS.Y, columns=TICKETS.label_names)
TEXTS = TABLE["message"].tolist()

# The blend drops a scorer that adds nothing, so each is also the only one of some model.
AUTO_MODELS = {
    "auto": (Seeded(Auto()), X, Y),
    "auto on counts": (Seeded(Auto(["logistic", "relevance"])), COUNTS, Y),
    "auto on texts": (Seeded(Auto(["characters"]), loss="micro-f1"), TEXTS, TAGS),
    "auto on a table": (Seeded(Auto(["logistic", "characters"])), TABLE, TAGS),
    "auto, rbf": (Seeded(Auto(["rbf"]), loss="hamming"), FRAME, NAMED),
    "auto, forest": (Seeded(Auto(["forest"]), constraints=RULES), X, Y),
    "auto, boosting": (Seeded(Auto(["boosting"]), loss="f:2"), X, Y),
    "auto, a classifier": (Seeded(Auto([LogisticRegression()])), X, Y),
    "auto ensemble": (lc.ChainEnsemble(Chain(Auto(["logistic"])), 2, random_state=0), X, Y),
    "auto hierarchy": (Seeded(Auto(["logistic"]), hierarchy=TREE), X, NAMED),
    "auto targets": (Targets(Auto(["logistic", "forest"])), FRAME, CLASSES),
}
if EMBEDDING:
    AUTO_MODELS["auto, embedding"] = (Seeded(Auto(["embedding"], EMBEDDING)), TEXTS, TAGS)
# These are calibrated on rows that they were not trained on.
CALIBRATED_MODELS = {
    "calibrated": (Seeded(inference=lc.Exact(10_000), constraints=RULES), FRAME, NAMED),
    "calibrated ensemble": (lc.ChainEnsemble(Chain(loss="f1"), 2, random_state=0), X, Y),
    "calibrated targets": (Targets(order=[2, 0, 1]), FRAME, CLASSES),
}
MODELS = {
    **AUTO_MODELS,
    **CALIBRATED_MODELS,
    "thresholds": (Seeded(loss="macro-f1", transformer=lc.TableFeatures()), TABLE, TAGS),
    "hierarchy": (Seeded(hierarchy=TREE, order="least-known"), X, NAMED),
    "generic hierarchy": (Seeded(GaussianNB(), hierarchy={1: 0, 3: [0, 2]}), X, Y),
    "targets": (Targets(lc.LogisticLinks(1.0), loss="hamming"), X, CODES),
    "generic targets": (Targets(GaussianNB(), transformer=StandardScaler()), X, CLASSES),
    "greedy": (Seeded(inference=lc.Greedy(), transformer=lc.RbfFeatures(10)), X, Y),
    "exhaustive": (Seeded(GaussianNB(), inference=lc.Exhaustive()), X, Y),
    "epsilon": (Seeded(inference=lc.EpsilonApproximate(0.2)), X, Y),
    "beam": (Targets(inference=lc.Beam(2)), X, CLASSES),
    "mc": (Seeded(inference=lc.MonteCarlo(10)), X, Y),
    "emc": (Seeded(inference=lc.EfficientMonteCarlo(10)), X, Y),
}
PIPELINES = {
    "auto pipeline": (Seeded(Auto(["logistic"])), Y),
    "targets pipeline": (Targets(), CODES),
}
EVALUATED = ("auto on a table", "calibrated", "thresholds", "hierarchy", "targets")
WEIGHTS = ("coef_", "label_coef_", "intercept_", "C_")
ATTRIBUTES = (
    *("classes_", "label_names_", "target_names_", "n_features_in_", "feature_names_in_"),
    *("order_", *WEIGHTS),
)

TAGGED = [EXAMPLES / "tickets.csv", "--tags", "tags"]
# By name, the words for train. The first is also the file to score.
COMMANDS = {
    "auto": [*TAGGED, "--learner", "auto"],
    "calibrated": [*TAGGED, "--calibrate"],
    "thresholds": [*TAGGED, "--loss", "macro-f1"],
    "forest": [*TAGGED, "--learner", "forest"],
    "targets": [*TAGGED, "--targets", "plan"],
    "calibrated targets": [*TAGGED, "--targets", "plan", "--calibrate"],
    "hierarchy": ["paths.csv", "--tags", "tags", "--hierarchy", "/", "--id", "ticket"],
    "arff targets": ["targets.arff", "--scale"],
}


def write_files():
    table = pd.read_csv(EXAMPLES / "tickets.csv")
    table["tags"] = table["tags"].str.replace("refund", "billing/refund")
    table.to_csv("paths.csv", index=False)
    Path("targets.arff").write_text(
        "@relation 'rows: -C 2'\n@attribute a {0,1,2}\n@attribute b {0,1,2,3}\n"
        "@attribute u numeric\n@attribute v numeric\n@data\n"
        + "".join(f"{a:.0f},{b:.0f},{u:.2f},{v:.2f}\n" for a, b, u, v in np.c_[CODES, X[:, :2]])
    )


def train():
    write_files()
    for name, (model, features, labels) in MODELS.items():
        if name in CALIBRATED_MODELS:
            model.fit(features[:100], labels[:100]).calibrate(features[100:], labels[100:])
        else:
            model.fit(features, labels)
        lc.save(model, f"python {name}.lc")
    for name, (last, labels) in PIPELINES.items():
        lc.save(make_pipeline(StandardScaler(), last).fit(X, labels), f"{name}.lc")
    for learner in (LogisticRegression(), GaussianNB()):
        wrapped = lc.MultiTargetChain.from_sklearn(ClassifierChain(learner).fit(X, CODES))
        lc.save(wrapped, f"wrapped {type(learner).__name__}.lc")
    for name, words in COMMANDS.items():
        command("train", *words, "-o", f"{name}.lc")


def plain(value):
    """As JSON's types, without the timings."""
    if isinstance(value, pd.DataFrame | dict):
        return {str(key): plain(one) for key, one in value.items() if "seconds" not in str(key)}
    if isinstance(value, np.ndarray | np.generic | pd.Series):
        return plain(value.tolist())
    if isinstance(value, list | tuple):
        return list(map(plain, value))
    return None if pd.isna(value) else value


def form(value):
    if isinstance(value, pd.DataFrame | dict):
        return {str(key): form(one) for key, one in value.items()}
    return len(value) if isinstance(value, list) else getattr(value, "shape", ())


def told(name, value, is_learned):
    if is_learned:
        yield f"{name}, form", form(value)
    yield f"{name}, learned" if is_learned else name, value


def without_its_rule(model):
    """From version 2, lists of the likeliest sets ignore the search rule that `auto` chose."""
    model, prefix = copy.copy(model), "chain__" * isinstance(model, lc.ChainEnsemble)
    is_free = model.get_params().get(f"{prefix}constraints", True) is None
    if is_free and not IS_UPGRADED:
        model.set_params(**{f"{prefix}constraints": lc.Constraints()})
    return model


def beliefs(model, rows, labels):
    """What does not depend on the loss."""
    given = np.array(labels, object)
    given[:, np.arange(given.shape[1]) != 1] = np.nan
    given = given if isinstance(model, lc.MultiTargetChain) else given.astype(float)
    yield "predict_proba", model.predict_proba(rows)
    yield "predict_proba, given", model.predict_proba(rows, given=given)
    yield "joint", np.exp(model.joint_log_proba(rows, labels))
    yield "sample", model.sample(rows, 3, random_state=0)
    for name, found in {
        "search": model.search(rows),
        "search, given": model.search(rows, "exact", given=given),
        "top_k": without_its_rule(model).top_k(rows, 3),
    }.items():
        yield name, {"labels": found.labels, "p": np.exp(found.log_proba), "proved": found.optimal}
    explained = lc.explain(without_its_rule(model), rows, 3, k=2)
    yield "explain", {"top": explained.top, "marginals": explained.marginals}
    yield "explain, greedy", explained.greedy


def decisions(model, rows, labels):
    yield "predict", model.predict(rows)
    yield "score", model.score(rows, labels)
    if isinstance(rows, pd.DataFrame):
        yield "predict_tags", model.predict_tags(rows)
        yield "predict_tags, records", model.predict_tags(rows.to_dict("records"))


def promises(model, rows):
    yield "confidence", model.confidence(rows)
    yield "accept", model.accept(rows, 0.3)
    yield "cover", model.cover(rows, 0.6)


def reasons(model, rows):
    """By name, since reasons of nearly the same effect may change places."""
    return {
        label: {str(reason[:2]): reason[2:] for reason in found}
        for label, found in lc.explain(model, rows, 3).reasons.items()
    }


def python_answers():
    for name, (_, features, labels) in MODELS.items():
        model, rows, truth = lc.load(f"python {name}.lc"), features[:N_ASKED], labels[:N_ASKED]
        is_auto = name in AUTO_MODELS
        # The landmarks of RbfFeatures have changed.
        is_relearned = is_auto or name == "greedy"
        is_tuned = is_relearned or name == "thresholds"
        for attribute in filter(partial(hasattr, model), ATTRIBUTES):
            is_learned = is_relearned and attribute in ("order_", *WEIGHTS)
            yield from told(f"{name}: {attribute}", getattr(model, attribute), is_learned)
        for question, value in beliefs(model, rows, truth):
            yield from told(f"{name}: {question}", value, is_relearned)
        for question, value in decisions(model, rows, truth):
            yield from told(f"{name}: {question}", value, is_tuned)
        # Which labels have reasons depends on the prediction, so they have no fixed form.
        yield f"{name}: reasons" + ", learned" * is_tuned, reasons(model, rows)
        if is_auto or name in CALIBRATED_MODELS:
            for question, value in promises(model, rows):
                yield from told(f"{name}: {question}", value, True)
        if name in EVALUATED:
            for cv, one in [("prefit", model), (2, clone(model))]:
                seen = {"keep_seen": True} if IS_UPGRADED and cv == "prefit" else {}
                report = lc.evaluate(one, features, labels, cv=cv, groups=None, **seen)
                for part in ("summary", "per_label", "predictions"):
                    is_learned = is_tuned or name in CALIBRATED_MODELS
                    yield from told(f"{name}: {part}, cv={cv}", getattr(report, part), is_learned)
    for name in (*PIPELINES, "wrapped LogisticRegression", "wrapped GaussianNB"):
        model, rows = lc.load(f"{name}.lc"), X[:N_ASKED]
        found = {"predict": model.predict(rows), "predict_proba": model.predict_proba(rows)}
        yield from told(name, found, name.startswith("auto"))


def command_answers():
    for name, (data, *words) in COMMANDS.items():
        is_relearned = name in ("auto", "forest")
        is_tuned = is_relearned or name == "thresholds"
        is_calibrated = name == "auto" or "--calibrate" in words
        extras = ["--probability", "--marginals"] + ["--top-k", 2] * (name != "auto")
        extras += ["--accept", 0.6, "--cover", 0.8] if is_calibrated else []
        table = pd.read_csv(io.StringIO(command("predict", f"{name}.lc", data, *extras)))
        yield f"predict {name}: columns", dict.fromkeys(table)
        for column, cells in table.items():
            is_promise = column in ("confidence", "accepted", "cover", "cover_cut")
            is_learned = is_relearned or is_promise or (is_tuned and not column.startswith("p("))
            yield from told(f"predict {name}: {column}", cells, is_learned)
        (result,) = json.loads(command("score", f"{name}.lc", data, "--json", *KEEP_SEEN))[
            "results"
        ]
        yield f"score {name}: keys", dict.fromkeys(result)
        yield f"score {name}" + ", learned" * (is_tuned or is_calibrated), result


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    _, job, folder = sys.argv
    with contextlib.chdir(folder):
        if job == "train":
            train()
        else:
            print(json.dumps(plain(dict([*python_answers(), *command_answers()]))))
