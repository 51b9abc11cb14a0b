"""Reading options, and what the command does to the files and streams around it."""

import errno
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from labelchain._files.outputs import replacing

TRAIN = ("train", "tickets.csv", "--tags", "tags", "-o", "m.lc")


def test_a_repeated_option_counts_each_time(run):
    printed = run(*TRAIN, "--ignore", "plan", "--ignore", "earlier_tickets").out
    assert sum(line.split()[-1:] == ["ignored"] for line in printed.splitlines()) == 2
    assert "is a labelchain model file" in run("predict", "m.lc", "m.lc", fails=True).err


def test_features_names_the_only_columns_that_new_rows_need(run):
    run(*TRAIN, "--features", "message", "--features", "plan")
    Path("new.csv").write_text("message,plan\nWhere is my parcel,free\n")
    assert len(run("predict", "m.lc", "new.csv").out.splitlines()) == 2
    evaluate = ("evaluate", "tickets.csv", "--tags", "tags", "--folds", 2, "--method", "exact")
    assert "2 features" in run(*evaluate, "--features", "plan,message").out


def test_the_model_never_replaces_the_data(run, monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    os.link("tickets.csv", "TICKETS.csv")
    for data in ("~/tickets.csv", "TICKETS.csv"):
        printed = run("train", data, "--tags", "tags", "-o", "tickets.csv", fails=True)
        assert "would overwrite" in printed.err


def test_every_command_warns_of_an_unseen_category(run):
    Path("test.csv").write_text(Path("tickets.csv").read_text().replace(",team,", ",teem,"))
    run(*TRAIN, "--group", "earlier_tickets")
    evaluate = ("evaluate", "tickets.csv", "--tags", "tags", "--method", "exact", "--test")
    for words in (("predict", "m.lc"), ("score", "m.lc"), evaluate):
        assert "'teem'" in run(*words, "test.csv").err


def test_a_full_disk_names_the_file(tmp_path):
    with pytest.raises(OSError, match=r"m\.lc"), replacing(tmp_path / "m.lc") as draft:
        draft.write_text("half")
        raise OSError(errno.ENOSPC, "No space left on device")
    assert not list(tmp_path.iterdir())


def command(body, **environment):
    """Run `body` as a subcommand, in a process of its own."""
    script = (
        "import os, signal, sys, time\nfrom pathlib import Path\n"
        "from labelchain._commands.cli.app import app, main\n"
        "from labelchain._files.outputs import replacing\n"
        f"@app.command()\ndef own(word: str):\n    {body}\nmain()"
    )
    words = [sys.executable, "-c", script, "own", "*"]
    return subprocess.run(words, capture_output=True, env=os.environ | environment, check=False)


def test_a_narrow_code_page():
    ended = command("print('wa\\u017cne')", PYTHONIOENCODING="cp1252")
    assert (ended.returncode, ended.stdout.strip()) == (0, b"wa\\u017cne")


def test_patterns_are_not_expanded_on_windows(monkeypatch):
    from labelchain._commands.cli import app

    settings = {}
    monkeypatch.setattr(app, "app", lambda arguments, **given: settings.update(given))
    app.main([])
    assert settings["windows_expand_args"] is False


@pytest.mark.skipif(os.name == "nt", reason="Windows ends a process without a signal")
def test_termination_leaves_no_draft(tmp_path):
    write = "draft.write_text('half'); signal.raise_signal(signal.SIGTERM)"
    ended = command(f"with replacing(Path({str(tmp_path / 'm.lc')!r})) as draft: {write}")
    assert ended.returncode == 128 + signal.SIGTERM
    assert not list(tmp_path.iterdir())


def test_too_many_weights_are_refused_before_any_fitting(run, monkeypatch):
    monkeypatch.setattr("labelchain._features.numbers.NumberFeatures.fit", None)
    Path("wide.svm").write_text(",".join(map(str, range(60))) + " 1:1\n1 9999999:1\n")
    assert "past the limit" in run("train", "wide.svm", "-o", "m.lc", fails=True).err


def test_a_model_remembers_how_its_file_was_read(run):
    Path("t.tsv").write_text("".join(f"{'ab'[n % 2]}\t{n % 2}.5\n" for n in range(20)))
    Path("new.tsv").write_text("1.5\n0.5\n")
    run("train", "t.tsv", "--no-header", "--tags", "1", "-o", "m.lc")
    assert run("predict", "m.lc", "new.tsv").out.split() == ["a,b", "0,1", "1,0"]
    Path("t.csv").write_text("x,x,Seen,Seen\n" + "1.5,2,u,\n0.5,1,,v\n" * 10)
    run("train", "t.csv", "--labels", "Seen*", "--label-map", "blank=0,*=1", "-o", "m.lc")
    assert '"subset_loss": 0.0' in run("score", "m.lc", "t.csv", "--json").out
