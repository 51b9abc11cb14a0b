import re
from pathlib import Path

import pandas as pd
import pytest
from oracle import dependent_labels

import labelchain as lc
from labelchain._commands.study import protocol as study


@pytest.fixture
def small_image(monkeypatch):
    X, Y = dependent_labels(n_rows=60, n_labels=5)
    monkeypatch.setattr(study, "fetch_dataset", lambda name: lc.Dataset(X, Y, [], []))


def test_an_interrupted_study_resumes_from_its_finished_folds(run, small_image, monkeypatch):
    run("reproduce", "image", "--out", "whole", "--orders", 2)
    started, run_job = [], study._run_job

    def interrupted_once(data, job):
        started.append(job)
        if len(started) == 14:
            raise KeyboardInterrupt
        return run_job(data, job)

    monkeypatch.setattr(study, "_run_job", interrupted_once)
    run("reproduce", "image", "--out", "resumed", "--orders", 2, fails=True)
    assert Path("resumed/report.html").exists()
    run("reproduce", "image", "--out", "resumed", "--orders", 2)
    assert len(started) == 31
    for name in ("table2_subset_loss", "table3_nodes", "table5_orders", "found_mode"):
        assert Path(f"resumed/{name}.csv").read_text() == Path(f"whole/{name}.csv").read_text()

    page, loss = (
        Path("whole/report.html").read_text("utf-8"),
        pd.read_csv("whole/table2_subset_loss.csv"),
    )
    assert f"{loss['greedy'][0]:.2f}<small>69.75</small>" in page
    assert page.count("<svg") == 3 and not re.search(r'(src|href)="(?!#)', page)
    assert pd.read_csv("whole/found_mode.csv")[["exact", "epsilon:0"]].to_numpy().tolist() == [
        [100, 100]
    ]


def test_emotions_is_near_the_paper(real_data, run):
    run("reproduce", "emotions", "--out", ".", "--orders", 0)
    loss, nodes = (
        pd.read_csv(f"{name}.csv").iloc[0] for name in ("table2_subset_loss", "table3_nodes")
    )
    for method, papers in study.PAPER["nodes"]["emotions"].items():
        assert nodes[method] == pytest.approx(papers, rel=0.2 if "epsilon" in method else 0)
        if "mc" not in method:
            assert loss[method] == pytest.approx(
                study.PAPER["subset_loss"]["emotions"][method], abs=3
            )
