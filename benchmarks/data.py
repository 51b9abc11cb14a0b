"""The data sets that are not in the catalogue. They are read from LABELCHAIN_DATA."""

import json
import os
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.preprocessing import MultiLabelBinarizer

import labelchain as lc


def folder(name: str) -> Path:
    return Path(os.environ["LABELCHAIN_DATA"]) / name


@cache
def goemotions(part: str) -> tuple[pd.DataFrame, np.ndarray]:
    data = lc.read_dataset(folder("goemotions") / f"{part}.tsv", header=False, tags="2", ignore="3")
    return data.X, data.Y


def goemotions_names() -> list[str]:
    """The names of the columns of Y, which the files only number. Tags sort as text."""
    names = (folder("goemotions") / "labels.txt").read_text("utf-8").split()
    return [names[number] for number in sorted(range(len(names)), key=str)]


def goemotions_scores(part: str) -> tuple[pd.DataFrame, pd.DataFrame]:
    table = pd.read_csv(folder("goemotions") / f"scores-{part}.csv.gz")
    return table.filter(regex="^logit_"), table.filter(regex="^y_")


def hoc(part: str) -> tuple[pd.DataFrame, np.ndarray]:
    data = lc.read_dataset(folder("hoc") / f"{part}.tsv", tags="labels", ignore="pmid")
    return data.X, data.Y


def brighter(part: str) -> tuple[pd.DataFrame, np.ndarray]:
    data = lc.read_dataset(folder("brighter-deu") / f"{part}.csv.gz", labels="y_*")
    return data.X, data.Y


def clinc(part: str) -> tuple[list[str], pd.DataFrame]:
    pairs, domains = (
        json.loads((folder("clinc") / name).read_text("utf-8"))
        for name in ("data_small.json", "domains.json")
    )
    domain_of = {intent: domain for domain, intents in domains.items() for intent in intents}
    texts, intents = map(list, zip(*pairs[part], strict=True))
    return texts, pd.DataFrame({"domain": list(map(domain_of.get, intents)), "intent": intents})


def thyroid() -> tuple[np.ndarray, np.ndarray]:
    """The classes are given as codes, which is all that scikit-learn's chain takes."""
    data = lc.read_dataset(folder("thyroid") / "thyroid-L7.arff")
    return data.X, np.column_stack([np.unique(own, return_inverse=True)[1] for own in data.Y.T])


def funcat(name: str, part: str) -> lc.Dataset:
    return lc.read_dataset(folder("funcat") / f"{name}_FUN.{part}.arff")


def tagged(name: str) -> tuple[tuple[pd.DataFrame, np.ndarray], tuple[pd.DataFrame, np.ndarray]]:
    """Return citeulike's or codiesp's training and test rows, with the training file's tags."""
    other = "dev" if name == "codiesp" else "test"
    train, test = (
        pd.read_json(folder(name) / f"{part}.jsonl.gz", lines=True) for part in ("train", other)
    )
    tags = MultiLabelBinarizer(sparse_output=True).fit(train["labels"])
    X, X_test = (part[["text"]] for part in (train, test))
    Y, Y_test = (tags.transform(part["labels"]).astype(np.int8).toarray() for part in (train, test))
    return (X, Y), (X_test, Y_test)


@cache
def dated(name: str) -> pd.DataFrame:
    """Return the date, text and tags of blog or rustsec, oldest first."""
    return pd.read_csv(next(folder(name).glob("*.csv*")), keep_default_na=False)
