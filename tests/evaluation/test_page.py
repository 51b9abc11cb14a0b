from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pandas as pd
from oracle import dependent_labels
from sklearn.metrics import confusion_matrix

import labelchain as lc
from labelchain._evaluation.diagnostics import Ranking, class_confusions, confusions
from labelchain._evaluation.predictions import Answers, Predictions, Variant
from labelchain._evaluation.results import Evaluation

CHAIN = lc.ProbabilisticClassifierChain(lc.LogisticLinks(10.0), transformer=lc.TableFeatures())


class Page(HTMLParser):
    """A page's elements, its texts, and the cells of each table under their first heading."""

    def __init__(self, path):
        super().__init__()
        self.elements, self.texts, self._tables, self._in_cell = [], [], [], False
        self.feed(Path(path).read_text("utf-8"))
        self.tables = {rows[0][0]: rows[1:] for rows in self._tables}

    def handle_starttag(self, name, attributes):
        self.elements.append((name, dict(attributes)))
        if name == "table":
            self._tables.append([])
        elif name == "tr":
            self._tables[-1].append([])
        elif name in ("td", "th"):
            self._tables[-1][-1].append("")
            self._in_cell = True

    def handle_endtag(self, name):
        self._in_cell &= name not in ("td", "th")

    def handle_data(self, text):
        self.texts.append(text)
        if self._in_cell:
            self._tables[-1][-1][-1] += text


def test_users_text_stays_text_and_nothing_is_loaded(tmp_path):
    X, Y = dependent_labels(n_rows=80)
    names = ["<marquee>", '"><img src=x>', "</script><script>", "$a_$ &amp;"]
    table = (
        pd.DataFrame(X).add_prefix("<img>").assign(note=pd.array(["<iframe> hi"] * 80, "string"))
    )
    models = {"<marquee>a": CHAIN, '"><img>': CHAIN}
    lc.evaluate(models, table, pd.DataFrame(Y, columns=names), cv=2).save(tmp_path / "page.html")
    page = Page(tmp_path / "page.html")
    tags = [name for name, _ in page.elements]
    assert not {"marquee", "img", "iframe", "link"} & set(tags) and tags.count("script") == 1
    assert {*names, "<iframe> hi", *models} <= set(page.texts)
    links = [
        v for _, found in page.elements for k, v in found.items() if k.endswith(("src", "href"))
    ]
    assert all(link.startswith("#") for link in links)


def test_a_planted_mistake_heads_the_rows_to_check(run):
    tickets = pd.read_csv("tickets.csv")
    tickets.loc[1, "tags"] = "shipping;login"
    tickets.to_csv("tickets.csv", index=False)
    run("evaluate", "tickets.csv", "--tags", "tags", "--method", "exact", "--report", "page.html")
    tables = Page("page.html").tables
    row, quoted, _, suggested = tables["row"][0]
    assert row == "1" and tickets["message"][1] in quoted and suggested.startswith("bug")
    support = tickets["tags"].str.get_dummies(";").sum()
    assert {cells[0]: int(cells[1]) for cells in tables["label"]} == support.to_dict()


def test_a_page_needs_no_complete_row(tmp_path):
    X, Y = dependent_labels(n_rows=60)
    Y = Y.astype(float)
    Y[np.arange(60), np.arange(60) % 4] = np.nan
    lc.evaluate(CHAIN, pd.DataFrame(X), Y, cv=2).save(tmp_path / "page.html")
    assert any("No row has all its labels known" in t for t in Page(tmp_path / "page.html").texts)


def test_confusions_pair_a_missed_label_with_a_wrong_one():
    truth = np.array([[1, 0, 0], [1, 0, 0], [1, np.nan, 0], [0, 1, 1]])
    predicted = np.array([[0, 1, 0], [0, 1, 0], [0, 1, 0], [1, 1, 0]])
    assert confusions(truth, predicted, 5) == [(0, 1, 2), (2, 0, 1)]


def test_no_threshold_parts_equally_sure_rows():
    ranking = Ranking(np.array([0.9, 0.8, 0.8, 0.1]), np.array([True, True, False, False]))
    assert [ranking.share_in_hindsight(p) for p in (0.9, 0.6, 0.5)] == [0.25, 0.75, 1]


def test_targets_of_few_and_of_many_classes(tmp_path):
    rng, sizes = np.random.default_rng(0), {"team": 3, "intent": 20}
    true, found = ({name: rng.integers(k, size=300) for name, k in sizes.items()} for _ in "ab")
    truth, labels = (
        np.hstack([np.eye(k)[c[name]] for name, k in sizes.items()]) for c in (true, found)
    )
    rows, zeros = np.arange(300), np.zeros(300)
    predictions = Predictions(
        rows,
        rows,
        truth,
        [f"{name}=c{number}" for name, k in sizes.items() for number in range(k)],
        {Variant("logistic", "subset", "exact"): Answers(labels, zeros, zeros, zeros, 1.0)},
        targets={"team": [0, 1, 2], "intent": list(range(3, 23))},
    )
    expected = {name: confusion_matrix(true[name], found[name]) for name in sizes}
    assert (class_confusions(predictions, "intent", labels)[:, :-1] == expected["intent"]).all()
    lc.Report(Evaluation(predictions, truth, 300, 1, "")).save(tmp_path / "page.html")
    tables = Page(tmp_path / "page.html").tables
    assert [list(map(int, cells[1:4])) for cells in tables["stated"]] == expected["team"].tolist()
    assert len(tables["class"]) == 20 and "label" not in tables
