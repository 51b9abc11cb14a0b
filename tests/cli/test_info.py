import json
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
from sklearn.feature_extraction.text import TfidfVectorizer

import labelchain as lc

SAMPLES = sorted((Path(__file__).parent.parent / "storage").glob("version*/*.lc"))


@pytest.mark.parametrize("path", SAMPLES, ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_every_released_model_is_described(run, path):
    described, text = json.loads(run("info", path, "--json").out), run("info", path).out
    assert f"version{described['format_version']}" == path.parent.name
    assert described["written_by"] in text and described["labels"][-1] in text
    names = [column["name"] for column in described["columns"]]
    assert all(name in text for name in names) or f"{names[0]} … {names[-1]} ({len(names)}" in text
    if path.stem in ("logistic", "rbf", "forest", "auto"):
        assert described["learner"] == path.stem
    if described["format_version"] < 3:
        assert described["training_rows"] is None and "not recorded" in text


def test_the_listed_precisions_are_those_that_accept_takes(run):
    options = "--tags", "tags", "--C", 30, "--calibrate", "--loss", "macro-f1"
    run("train", "tickets.csv", *options, "-o", "model.lc")
    described = json.loads(run("info", "model.lc", "--json").out)
    model, rows = lc.load("model.lc"), pd.read_csv("tickets.csv")
    assert described["labels"] == model.label_names_ == list(described["thresholds"])
    assert (described["training_rows"], described["loss"]) == (len(rows), "macro-f1")
    assert described["columns"][1]["categories"] == sorted(set(rows["plan"]))
    precisions = [promise["precision"] for promise in described["precisions"]]
    assert all(model.accept(rows, precision).any() for precision in precisions)
    with pytest.warns(UserWarning, match="No row is accepted"):
        model.accept(rows, precisions[-1] + 0.01)


def test_a_model_of_bare_texts_is_described_and_its_names_stay_text(run):
    Y = pd.DataFrame({"[red]a[/red]": [0, 1] * 5, "b\x1b[2J": [1, 0] * 5})
    chain = lc.ProbabilisticClassifierChain(lc.LogisticLinks(1.0), transformer=TfidfVectorizer())
    lc.save(chain.fit(["one text", "another"] * 5, Y), "model.lc")
    text = run("info", "model.lc").out
    assert "[red]a[/red]" in text and "\x1b" not in text
    assert json.loads(run("info", "model.lc", "--json").out)["columns"] is None
    assert "not fitted on a table" in run("predict", "model.lc", "tickets.csv", fails=True).err


def test_help_imports_neither_numpy_nor_numba():
    words = [sys.executable, "-X", "importtime", "-m", "labelchain", "--help"]
    imported = subprocess.run(words, capture_output=True, text=True, check=True).stderr
    assert "typer" in imported and "numpy" not in imported and "numba" not in imported
