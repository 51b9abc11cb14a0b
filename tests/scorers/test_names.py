"""Labels' names and descriptions as a scorer, with an embedding that knows four topics."""

import io
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import labelchain as lc
from labelchain._auto.scorers.names import label_texts, train_names
from labelchain._auto.task import FoldTask
from labelchain._features.embedding import Embedding
from labelchain._labels.training_data import TrainingData

TOPICS = ["sport", "music", "food", "travel"]
SCORERS = ["embedding", "names"]
TRAIN = "train rows.csv --tags tags --learner auto --embed any -o m.lc --describe meanings.csv"


@pytest.fixture(autouse=True)
def topical_embedding(monkeypatch):
    def vector(text):
        noise = np.random.default_rng([0, *text.encode()]).normal(size=64) / 8
        words = re.findall(r"[a-z]+", text.lower())
        noise[:4] += np.isin(TOPICS, words) * (0.5 if "faint" in words else 1)
        return noise / np.linalg.norm(noise)

    monkeypatch.setattr(Embedding, "fetch", lambda name, tunable: Embedding(name, ""))
    monkeypatch.setattr(
        Embedding, "transform", lambda _, texts, n=1: np.array([*map(vector, texts)])
    )


def rows(n, seed, n_topics=4, more=()):
    rng = np.random.default_rng(seed)
    topics = rng.integers(n_topics, size=n)
    texts = [
        " ".join([TOPICS[topic], *more, *(f"w{word}x" for word in rng.integers(500, size=6))])
        for topic in topics
    ]
    return texts, pd.DataFrame(np.eye(4, dtype=int)[topics], columns=TOPICS)


def chain(scorers=SCORERS, **more):
    return lc.ProbabilisticClassifierChain(lc.AutoLinks(scorers, "any", **more), random_state=0)


def test_logits_are_standardised_cosines_centred_in_each_row():
    rng = np.random.default_rng(0)
    X, meanings = rng.normal(size=(30, 5)), rng.normal(size=(4, 5)) * [[1], [1], [0], [1]]
    task = FoldTask.of(TrainingData(X, np.zeros((30, 4), np.int8), TOPICS))
    trained = train_names(X, FoldTask(**vars(task) | {"name_vectors": meanings}))
    cosines = X @ meanings[[0, 1, 3]].T
    z = (cosines - cosines.mean(axis=0)) / cosines.std(axis=0)
    assert_allclose(trained.centred, z - z.mean(axis=1, keepdims=True), atol=1e-5)
    assert_allclose(trained.at(np.array([5, 5]), np.array([2, 3])), [0, trained.centred[5, 2]])


def test_names_become_words_and_numbered_ones_nothing():
    names = [
        "0",
        "y3",
        "Label_12",
        "late_parcel",
        "homeOffice/chairs",
        "plan=free",
        "B12 lack",
        "税",
    ]
    words = ["", "", "", "late parcel", "home Office chairs", "plan free", "B12 lack", "税"]
    assert label_texts(names, None) == words
    assert label_texts(names[1:4], {"y3": "a", "late_parcel": " b"}) == ["a", "", "late parcel: b"]


def test_names_help_few_rows_and_numbered_names_change_nothing():
    (X, Y), (new, truth) = rows(16, 0, more=["faint"]), rows(200, 1, more=["faint"])
    plain = chain(["embedding"]).fit(X, Y)
    assert_array_equal(chain().fit(X, Y.to_numpy()).predict_proba(new), plain.predict_proba(new))
    named = chain().fit(X, Y).score(new, truth)
    assert 1 - named < 0.6 * (1 - plain.score(new, truth))
    described = chain(descriptions=dict(enumerate(TOPICS))).fit(X, Y.to_numpy())
    assert described.score(new, truth.to_numpy()) == named


@pytest.mark.parametrize("loss", ["subset", "macro-f1"])
def test_a_label_with_no_row_is_predicted_where_its_name_fits(loss):
    (X, Y), (new, truth) = rows(150, 0, n_topics=3), rows(400, 1)
    given = chain().set_params(loss=loss).fit(X, Y).predict(new)[:, 3]
    assert given[truth["travel"] == 1].mean() > 0.8
    assert given[truth["travel"] == 0].mean() < 0.03


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (chain(descriptions={"sprot": "games"}), "Did you mean 'sport'"),
        (chain(descriptions={"sport": 3}), "must be a text"),
        (chain(descriptions=["games"]), "takes a dict"),
        (chain(["embedding"], descriptions={}), "'names' among the scorers"),
        (lc.ProbabilisticClassifierChain(lc.AutoLinks(descriptions={})), "need an embedding"),
    ],
)
def test_descriptions_that_cannot_be_used_are_refused(model, message):
    with pytest.raises(ValueError, match=message):
        model.fit(*rows(20, 0))


def write_rows(prefix=""):
    X, Y = rows(120, 0, n_topics=3)
    pd.DataFrame({"text": X, "tags": prefix + Y.idxmax(axis=1)}).to_csv("rows.csv", index=False)


@pytest.mark.parametrize(
    "content",
    [
        "label,description\nsport,games\ntrips,about travel\nfood,\n",
        'Description;Tag;Note\r\n"about travel";trips ;x\r\n\r\ngames;SPORT;y\r\n',
    ],
)
def test_a_described_tag_with_no_row_is_kept_predicted_and_scored(run, content):
    write_rows()
    Path("meanings.csv").write_text(content, newline="")
    assert "No training row has 'trips'" in run(*TRAIN.split()).err
    assert lc.load("m.lc").estimator.descriptions == {"sport": "games", "trips": "about travel"}
    new, truth = rows(80, 1)
    tags = truth.idxmax(axis=1).replace("travel", "trips")
    pd.DataFrame({"text": new, "tags": tags}).to_csv("new.csv", index=False)
    found = pd.read_csv(io.StringIO(run("predict", "m.lc", "new.csv").out))
    assert (found["trips"] == truth["travel"]).mean() > 0.9
    assert "lacked" not in run("score", "m.lc", "new.csv").err


def test_a_described_tag_takes_its_place_in_a_hierarchy(run):
    write_rows("life/")
    Path("meanings.csv").write_text("label,description\naway/trips,about travel\n")
    run(*TRAIN.split(), "--hierarchy", "/")
    assert lc.load("m.lc").hierarchy["away/trips"] == "away"


def test_a_class_is_described_by_its_own_name(run):
    write_rows()
    Path("meanings.csv").write_text("label,description\nSport,Bälle\n", "cp1252")
    run(*TRAIN.replace("--tags", "--targets").split(), "--encoding", "cp1252")
    assert lc.load("m.lc").estimator.descriptions == {"tags=sport": "Bälle"}


@pytest.mark.parametrize(
    ("content", "role", "message"),
    [
        ("sport,games\nfood,meals\n", "--tags", "needs a header"),
        ("label,description\nsport,a\nSport,b\n", "--tags", "two descriptions"),
        ("label,description\n,games\n", "--tags", "has no label"),
        ("label,description\ntrips,travel\n", "--targets", "a class needs a row"),
    ],
)
def test_a_faulty_file_of_descriptions_is_refused(run, content, role, message):
    write_rows()
    Path("meanings.csv").write_text(content)
    assert message in run(*TRAIN.replace("--tags", role).split(), fails=True).err
