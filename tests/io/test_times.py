"""Dates as people write them, and what a column of time does to training and evaluating."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import labelchain as lc

DAYS = pd.date_range("2023-12-20 09:30", periods=40, freq="3D")
SHUFFLED = DAYS[np.random.default_rng(0).permutation(40)]
XY, PQ = ["x", "y"], ["p", "q"]


def read(tmp_path, cells, name="date", suffix="csv", **options):
    table = pd.DataFrame({name: cells, "size": np.arange(len(cells)) % 7 / 2, "tags": "a"})
    path = tmp_path / f"rows.{suffix}"
    table.to_csv(path, index=False) if suffix == "csv" else table.to_parquet(path)
    return lc.read_dataset(path, tags="tags", **options)


@pytest.mark.parametrize(
    "layout",
    [
        "%Y-%m-%d",
        "%Y-%m-%dT%H:%M:%SZ",
        "%Y-%m-%d %H:%M:%S+02:00",
        "%Y/%m/%d",
        "%d/%m/%Y",
        "%m/%d/%Y %I:%M %p",
        "%m/%d/%y",
        "%d.%m.%Y %H:%M",
        "%d.%m.%Y",
        "%d-%b-%y",
        "%d %B %Y",
        "%b %d, %Y",
        "%a, %d %b %Y %H:%M:%S EST",
        "%Y年%m月%d日",
    ],
)
def test_dates_are_read_as_people_write_them(tmp_path, layout):
    data = read(tmp_path, SHUFFLED.strftime(layout), time="date")
    assert (data.times.astype("datetime64[D]") == SHUFFLED.to_numpy("datetime64[D]")).all()
    assert data.feature_names == ["size"] and data.notes["date"] == "time"


@pytest.mark.parametrize(
    ("cells", "cause"),
    [
        ([f"0{day}/0{month}/2024" for month in range(1, 6) for day in range(1, 6)], "day first or"),
        ([f"24/0{month}/{day}" for month in range(1, 6) for day in range(13, 18)], "year first or"),
        (["25/03/2024"] * 20 + ["03/26/2024", "27/03/2024"], "month first, and other"),
        ([*DAYS.strftime("%Y-%m-%d"), "last week"], "is not a date"),
        ([*DAYS.strftime("%Y-%m-%d"), "2024-02-30"], "is not a date"),
        ([f"{hour}:30" for hour in range(24)], "is not a date"),
    ],
)
def test_doubtful_dates_are_refused_if_named_and_otherwise_left_unused(tmp_path, cells, cause):
    with pytest.raises(ValueError, match=cause):
        read(tmp_path, cells, "created", time="created")
    data = read(tmp_path, cells, "created")
    assert data.times is None and data.notes["created"].startswith("ignored: dates")


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
@pytest.mark.parametrize(
    ("name", "days", "options", "is_taken"),
    [
        ("date", DAYS, {}, True),
        ("date", DAYS[::-1], {}, True),
        ("Created At", SHUFFLED, {}, True),
        ("born", SHUFFLED, {}, False),
        ("date", DAYS[:5], {}, False),
        ("date", DAYS, {"time": False}, False),
        ("date", DAYS, {"ignore": "date"}, False),
    ],
)
def test_one_column_of_dates_is_taken_if_sorted_or_named_so(
    tmp_path, suffix, name, days, options, is_taken
):
    data = read(tmp_path, days, name, suffix, **options)
    assert (data.times is not None) == data.notes[name].startswith("time") == is_taken


def test_numbers_order_rows_too_and_blanks_are_the_oldest(tmp_path):
    assert read(tmp_path, [3, 1, 2], "week", time="week").times.tolist() == [3, 1, 2]
    data = read(tmp_path, [None, *DAYS.strftime("%Y-%m-%d")])
    assert np.isnat(data.times).tolist() == [True] + [False] * 40
    assert "1 missing, taken as oldest" in data.notes["date"]


def changing(n, seed=0):
    """In the last tenth of the time, the first label hardly follows its column."""
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(rng.normal(size=(n, 2)), columns=XY)
    is_late = np.arange(n) >= 0.9 * n
    logits = 8 * table.to_numpy() * np.where(is_late[:, None], [0.15, 1], 1)
    table[PQ] = (rng.random((n, 2)) < expit(logits)) * 1
    table["created"] = pd.Timestamp("2020-01-01") + pd.to_timedelta(np.arange(n) // 4, "D")
    return table.sample(frac=1, random_state=0).reset_index(drop=True)


@pytest.mark.parametrize("layout", [None, "%d %b %Y"])
def test_training_makes_its_promise_hold_on_the_latest_rows(layout):
    table, later = changing(4000), changing(30_000, 1).nlargest(2900, "created")
    days, precisions = table["created"], []
    for times in (None, days.dt.strftime(layout).tolist() if layout else days):
        chain = lc.ProbabilisticClassifierChain(lc.AutoLinks(["logistic"]), random_state=0)
        taken = later[chain.fit(table[XY], table[PQ], times=times).accept(later[XY], 0.8)]
        precisions.append(chain.score(taken[XY], taken[PQ]))
    assert precisions[0] < 0.7 and precisions[1] > 0.78


def test_evaluate_tests_each_period_on_a_model_of_the_earlier_rows(run):
    table = changing(1000)
    table.to_csv("rows.csv", index=False)
    words = "evaluate", "rows.csv", "--labels", "p,q", "--C", 1, "--method", "exact", "--folds", 5
    printed = run(*words, "--json", "--predictions", "p.csv", "--report", "r.html")
    assert "Column created is the time" in printed.err
    periods, found = json.loads(printed.out)["results"][0]["periods"], pd.read_csv("p.csv")
    assert [period["rows"] for period in periods] == [100] * 5
    chain = lc.ProbabilisticClassifierChain(lc.LogisticLinks(1.0), transformer=lc.TableFeatures())
    for fold, period in enumerate(periods):
        own = table.loc[found["row"][found["fold"] == fold]]
        assert own["created"].between(period["start"], period["end"]).all()
        earlier = table[table["created"] < period["start"]]
        right = chain.fit(earlier[XY], earlier[PQ]).score(own[XY], own[PQ])
        assert period["subset_loss"] == pytest.approx(1 - right)
    page = Path("r.html").read_text()
    assert "Over time" in page and "Tags that come and go" in page and periods[-1]["start"] in page
    report = lc.evaluate(chain, table[XY], table[PQ], cv=5, times=table["created"])
    assert report.periods.drop(columns=["learner", "loss"]).to_dict("records") == periods
    for option in ("--no-time", "--stratify"):
        assert json.loads(run(*words, option, "--json").out)["results"][0]["periods"] is None
    assert "--time replaces" in run(*words, "--time", "created", "--stratify", fails=True).err


def test_score_shows_periods_and_predict_needs_no_time(run):
    changing(400).to_csv("old.csv", index=False), changing(400, 1).to_csv("new.csv", index=False)
    printed = run("train", "old.csv", "--labels", "p,q", "--C", 1, "-o", "m.lc").out
    assert "time (--no-time undoes it)" in printed
    (result,) = json.loads(run("score", "m.lc", "new.csv", "--json").out)["results"]
    assert len(result["periods"]) == 5
    changing(9).drop(columns="created").to_csv("undated.csv", index=False)
    assert len(run("predict", "m.lc", "undated.csv").out.splitlines()) == 10
