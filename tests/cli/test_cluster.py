"""A real scheduler and two worker processes on loopback."""

import json
import os
import signal
import sys
import threading
from pathlib import Path

import pandas as pd
import pytest

distributed = pytest.importorskip("distributed")
DATA = ["tickets.csv", "--tags", "tags"]


@pytest.fixture(scope="module")
def client():
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "silence_logs": 50}
    with (
        distributed.LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
    ):
        yield client


@pytest.fixture
def on_cluster(client):
    """The option that uses the cluster. Afterwards, its workers must have run something."""
    client.wait_for_workers(2)
    before = tasks_done(client)
    yield ["--scheduler", client.scheduler.address]
    assert tasks_done(client) > before + 1


def tasks_done(client):
    log = client.cluster.scheduler.transition_log
    return sum(step.finish == "memory" for step in list(log))


def without_times(printed):
    return [result | {"seconds_per_row": None} for result in json.loads(printed.out)["results"]]


def test_an_ensemble_is_the_same_file(run, on_cluster):
    run("train", *DATA, "--chains", 3, "-o", "here.lc")
    run("train", *DATA, "--chains", 3, "-o", "there.lc", *on_cluster)
    assert Path("here.lc").read_bytes() == Path("there.lc").read_bytes()


def test_the_auto_learner_and_targets_give_the_same_file(run, on_cluster):
    words = ["train", *DATA, "--targets", "plan", "--learner", "auto"]
    run(*words, "-o", "here.lc")
    run(*words, "-o", "there.lc", *on_cluster)
    assert Path("here.lc").read_bytes() == Path("there.lc").read_bytes()


def test_a_folder_of_parquet_files_is_predicted_file_by_file(run, on_cluster):
    run("train", *DATA, "-o", "model.lc")
    rows, names = pd.read_csv("tickets.csv"), ["a.parquet", "b.parquet", "more/c.parquet"]
    Path("parts/more").mkdir(parents=True)
    for number, name in enumerate(names):
        rows[number::3].to_parquet(f"parts/{name}", index=False)
    run("predict", "model.lc", "parts", "-o", "here.parquet", "--probability")
    run("predict", "model.lc", "parts", "-o", "there", "--probability", *on_cluster)
    there = pd.concat([pd.read_parquet(f"there/{name}") for name in names], ignore_index=True)
    assert len(there) == len(rows) and there.equals(pd.read_parquet("here.parquet"))


def test_the_study_gives_the_same_tables(real_data, run, on_cluster):
    run("reproduce", "emotions", "--orders", 2, "--out", "here")
    run("reproduce", "emotions", "--orders", 2, "--out", "there", *on_cluster)
    for name in ("table2_subset_loss.csv", "table3_nodes.csv", "table5_orders.csv"):
        assert Path("here", name).read_text() == Path("there", name).read_text()


def test_evaluation_survives_a_killed_worker(run, client, on_cluster):
    model = "--scorers", "logistic", "--chains", 2, "--method", "exact"
    command = ["evaluate", *DATA, "--folds", 16, *model, "--json"]
    expected = without_times(run(*command))
    victim, before = min(client.run(os.getpid).values()), tasks_done(client)
    killed_after, finished = [], threading.Event()

    def kill_midway():
        while not finished.wait(0.01):
            if (done := tasks_done(client) - before) > 5:
                os.kill(victim, signal.SIGKILL)
                return killed_after.append(done)

    threading.Thread(target=kill_midway).start()
    try:
        assert without_times(run(*command, *on_cluster)) == expected
    finally:
        finished.set()
    assert killed_after[0] < 16


def test_the_missing_extra_is_named(run, monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    spread = "--calibrate", "--scheduler", "127.0.0.1:0"
    printed = run("train", *DATA, "-o", "model.lc", *spread, fails=True)
    assert 'needs the `dask` extra. In a clone of labelchain: pip install ".[dask]"' in printed.err
