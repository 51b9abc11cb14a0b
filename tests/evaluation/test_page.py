from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from oracle import dependent_labels
from scipy import stats
from sklearn.linear_model import RidgeClassifier
from sklearn.metrics import confusion_matrix

import labelchain as lc
from labelchain._evaluation.audit import share_interval
from labelchain._evaluation.diagnostics import Ranking, class_confusions, confusions, doubtful_rows
from labelchain._evaluation.predictions import Answers, Predictions, Probabilities, Variant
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
    ).set_axis(["<img> id"] * 80)
    models = {"<marquee>a": CHAIN, '"><img>': CHAIN}
    lc.evaluate(models, table, pd.DataFrame(Y, columns=names), cv=2).save(tmp_path / "page.html")
    page = Page(tmp_path / "page.html")
    tags = [name for name, _ in page.elements]
    assert not {"marquee", "img", "iframe", "link"} & set(tags) and tags.count("script") == 1
    assert {*names, "<iframe> hi", "<img> id", *models} <= set(page.texts)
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
    row, ticket, quoted, _, suggested = tables["row"][0]
    assert row == "1" and tickets["message"][1] in quoted and suggested.startswith("bug")
    assert ticket == tickets["ticket"][1]
    support = tickets["tags"].str.get_dummies(";").sum()
    assert {cells[0]: int(cells[1]) for cells in tables["label"]} == support.to_dict()


def test_the_terminal_shows_the_pages_labels(run):
    options = "--tags tags --C 1 --folds 2 --method exact --report page.html"
    printed = run("evaluate", "tickets.csv", *options.split())
    lines, rows = [line.split() for line in printed.out.splitlines()], Page("page.html").tables
    assert rows["label"] and all(row in lines for row in rows["label"])


def test_a_page_needs_no_complete_row(tmp_path):
    X, Y = dependent_labels(n_rows=60)
    Y = Y.astype(float)
    Y[np.arange(60), np.arange(60) % 4] = np.nan
    lc.evaluate(CHAIN, pd.DataFrame(X), Y, cv=2).save(tmp_path / "page.html")
    assert any("No row has all its labels known" in t for t in Page(tmp_path / "page.html").texts)


def test_confusions_pair_a_missed_label_with_a_wrong_one():
    truth = np.array([[1, 0, 0], [1, 0, 0], [1, np.nan, 0], [0, 1, 1]])
    predicted = np.array([[0, 1, 0], [0, 1, 0], [0, 1, 0], [1, 1, 0]])
    assert confusions(truth, predicted, np.ones(4), 5) == [(0, 1, 2), (2, 0, 1)]


def test_no_threshold_parts_equally_sure_rows():
    ranking = Ranking(
        np.array([0.9, 0.8, 0.8, 0.1]), np.arange(4) < 2, np.arange(4), np.ones(4, bool), np.ones(4)
    )
    assert [ranking.share_in_hindsight(p) for p in (0.9, 0.6, 0.5)] == [0.25, 0.75, 1]


def test_promises_start_at_the_highest_precision_that_takes_the_most_rows():
    right, tagged = np.arange(1000) % 7 > 0, np.arange(1000) % 14 < 2
    ranking = Ranking(np.linspace(1, 0.5, 1000), right, np.arange(1000), tagged, np.ones(1000))
    assert ranking.promises() == {0.8: 1} and ranking.share_lost(0.8) == 0.5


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
    lc.Report(Evaluation(predictions, truth, 300, "")).save(tmp_path / "page.html")
    tables = Page(tmp_path / "page.html").tables
    assert [list(map(int, cells[1:4])) for cells in tables["stated"]] == expected["team"].tolist()
    assert len(tables["class"]) == 20 and "label" not in tables


def page_of(tmp_path, *arguments, **options):
    lc.evaluate(*arguments, **options).save(tmp_path / "page.html")
    return Page(tmp_path / "page.html")


def test_headlines_have_intervals_and_the_commonest_set(tmp_path):
    X, Y = dependent_labels(n_rows=400)
    chain = lc.ProbabilisticClassifierChain(lc.LogisticLinks(1.0)).fit(X[:200], Y[:200])
    X, Y = X[200:], Y[200:]
    texts = page_of(tmp_path, chain, X, Y, cv="prefit").texts
    n_right = int((chain.predict(X) == Y).all(axis=1).sum())
    low, high = stats.binomtest(n_right, 200).proportion_ci()
    at = texts.index("of rows are wholly right")
    assert texts[at + 1 : at + 3] == [
        f"95% interval {low:.1%} to {high:.1%}",
        f"commonest set {pd.DataFrame(Y).value_counts(normalize=True).max():.1%}",
    ]
    assert "Better than guessing. " in texts
    assert "Worse than guessing. " in page_of(tmp_path, chain, -X, Y, cv="prefit").texts


def test_a_poor_model_gets_precisions_that_it_can_promise(tmp_path):
    X, Y = dependent_labels(n_rows=900)
    Y = Y ^ (np.random.default_rng(0).random(Y.shape) < 0.25)
    chain = lc.ProbabilisticClassifierChain(lc.LogisticLinks(1.0)).fit(X[:300], Y[:300])
    page = page_of(tmp_path, chain, X[300:], Y[300:], cv="prefit")
    assert "No rows" in page.texts and page.tables["precision"]
    chain.calibrate(X[300:], Y[300:])
    for precision, promised, *_ in page.tables["precision"]:
        taken = chain.accept(X[300:], float(precision[:-1]) / 100)
        # `accept` also leaves out a few unfamiliar rows.
        assert 0 < float(promised[:-1]) / 100 == pytest.approx(taken.mean(), abs=0.1)


def test_copies_and_groups_count_once_in_a_promised_share(tmp_path):
    X, Y = dependent_labels(n_rows=260)
    chain = lc.ProbabilisticClassifierChain(lc.LogisticLinks(1.0)).fit(X[:200], Y[:200])

    def promised(X, Y, **options):
        table = page_of(tmp_path, chain, X, Y, cv="prefit", **options).tables["precision"]
        return [cells[:2] for cells in table]

    alone, copies = promised(X[200:], Y[200:]), [a[200:].repeat(20, axis=0) for a in (X, Y)]
    assert promised(*copies) == alone
    copies[0] = copies[0] + np.random.default_rng(0).normal(0, 1e-12, copies[0].shape)
    assert promised(*copies) == alone
    # Rows this far apart are no copies, and must be named as groups.
    copies[0] = copies[0] + np.random.default_rng(0).normal(0, 1e-3, copies[0].shape)
    grouped, apart = promised(*copies, groups=np.arange(60).repeat(20)), promised(*copies)
    assert [row[0] for row in grouped] == [row[0] for row in alone] != [row[0] for row in apart]


def test_a_shares_interval_is_as_wide_as_its_units_allow():
    kept, rows = np.arange(100) < 70, np.arange(100)
    alone = stats.binomtest(70, 100).proportion_ci()
    assert share_interval(kept, np.ones(100), rows) == pytest.approx(alone)
    assert share_interval(kept.repeat(9), np.ones(900), rows.repeat(9)) == pytest.approx(
        alone, abs=1e-3
    )
    assert share_interval(kept, np.ones(100), rows % 10) == pytest.approx(alone)


def test_calibration_errors_of_different_kinds_are_not_set_side_by_side(tmp_path):
    X, Y = dependent_labels(n_rows=200)
    chain = lc.ProbabilisticClassifierChain(lc.LogisticLinks(1.0)).fit(X[:100], Y[:100])

    def errors():
        page = page_of(tmp_path, chain, X[150:], Y[150:], cv="prefit", methods=["greedy", "exact"])
        (row,) = (row for row in page.tables["metric"] if row[0].startswith("calibration error"))
        return [cell.endswith("%") for cell in row[1:3]]

    assert errors() == [True, True]
    chain.calibrate(X[100:150], Y[100:150])
    assert errors() == [True, False]


def test_a_page_needs_no_probabilities(tmp_path):
    page = page_of(tmp_path, RidgeClassifier(), *dependent_labels(n_rows=60), cv=2)
    assert "This model states no probabilities." in page.texts and "row" not in page.tables


def test_doubtful_has_every_wrong_row_with_its_id():
    X, Y = dependent_labels(n_rows=300)
    chain = lc.ProbabilisticClassifierChain(lc.LogisticLinks(1.0))
    chain.fit(pd.DataFrame(X[:200]), Y[:200])
    X, Y = pd.DataFrame(X[200:], [f"id{row}" for row in range(100)]), Y[200:]
    found, predicted = lc.evaluate(chain, X, Y, cv="prefit").doubtful, chain.predict(X)
    rows = found["row"].to_numpy()
    assert list(found) == ["row", "id", "stated", "suggested"]
    assert sorted(rows) == np.flatnonzero((predicted != Y).any(axis=1)).tolist()
    assert found["id"].tolist() == list(X.index[rows])
    for column, labels in [("stated", Y), ("suggested", predicted)]:
        assert found[column].tolist() == [
            [f"y{at}" for at in labels[row].nonzero()[0]] for row in rows
        ]


def test_a_stray_or_missing_label_is_more_doubtful_than_many_unsure_ones():
    unsure, stray, missing = [0.3] * 6, [0.01] + [0.1] * 5, [0.99] + [0.1] * 5
    marginals, truth = (
        np.array([unsure, stray, missing]),
        np.array([[1] * 6, np.eye(6)[0], [0] * 6]),
    )
    rows, variant = np.arange(3), Variant("logistic", "subset", "exact")
    log_proba = stats.bernoulli(marginals).logpmf(truth).sum(axis=1)
    beliefs = Probabilities(marginals, log_proba)
    answers = {variant: Answers(marginals > 0.5, rows, rows, rows, 1.0, None, beliefs)}
    found = doubtful_rows(Predictions(rows, rows, truth, list("abcdef"), answers), variant)
    assert log_proba.argmin() == 0 == found[-1]


def test_a_model_that_decides_by_costs_is_judged_by_them(tmp_path):
    rng = np.random.default_rng(0)
    X, Y = rng.normal(size=(300, 2)), (rng.random((300, 2)) < 0.2).astype(int)
    chain = lc.ProbabilisticClassifierChain(lc.LogisticLinks(1.0), loss=lc.Costs(miss={0: 50}))
    report = lc.evaluate(chain, X, Y, cv=2)
    report.save(tmp_path / "page.html")
    text, cost = "|".join(Page(tmp_path / "page.html").texts), report.summary["mean_cost"][0]
    guessed = (Y @ [50, 1]).mean()
    assert f"{cost:.4f}|mean cost|95% interval" in text and f"commonest set {guessed:.4f}" in text
    assert f"Better than guessing. |Cost saved a row: {guessed - cost:+.4f}" in text


@pytest.mark.parametrize("links", [lc.LogisticLinks(1.0), lc.ScoreLinks()])
def test_a_column_that_a_fitted_model_does_not_read_hides_no_copies(tmp_path, links):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(0, 3, (260, 2)), columns=["p", "q"])
    Y = (X.to_numpy() + rng.logistic(size=X.shape) > 0).astype(int)
    chain = lc.ProbabilisticClassifierChain(links).fit(X[:200], Y[:200])
    thrice = np.arange(200, 260).repeat(3)
    wide = X.iloc[thrice].assign(number=range(180), source="web")
    texts = page_of(tmp_path, chain, wide, Y[thrice], cv="prefit").texts
    assert any("which leaves 60 rows" in text for text in texts)
