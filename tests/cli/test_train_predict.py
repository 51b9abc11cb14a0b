import io
import json
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from oracle import dependent_labels
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import labelchain as lc
from labelchain._files import blocks

LABELS = ["billing", "bug", "login", "refund", "shipping", "urgent"]


@pytest.fixture
def trained(run):
    return run("train", "tickets.csv", "--tags", "tags", "--learner", "logistic", "-o", "model.lc")


def predicted(run, *words, data="tickets.csv"):
    out = run("predict", "model.lc", data, *words).out
    return pd.read_csv(io.StringIO(out), keep_default_na=False)


def test_two_commands_give_what_python_gives(run, trained):
    assert "looks like an id" in trained.out and "category" in trained.out
    data = lc.read_dataset("tickets.csv", tags="tags")
    chain = lc.ProbabilisticClassifierChain(transformer=lc.TableFeatures(), random_state=0)
    expected = pd.DataFrame(chain.fit(data.X, data.Y).predict(data.X), columns=LABELS)
    pd.testing.assert_frame_equal(predicted(run), expected)
    assert (lc.load("model.lc").predict(pd.read_csv("tickets.csv")) == expected).all(axis=None)


def test_an_unseen_category_counts_as_empty_and_is_named(run, trained):
    def predict(plans):
        pd.read_csv("tickets.csv")[:3].assign(plan=plans).to_csv("rows.csv", index=False)
        return run("predict", "model.lc", "rows.csv", "--probability")

    misspelt, empty = predict(["TEAM", "team.", ""]), predict(["team", "", ""])
    assert misspelt.out == empty.out and "Warning" not in empty.err
    assert "Column 'plan' has categories that training did not, such as 'team.'." in misspelt.err


def test_extra_columns(run, trained):
    table = predicted(
        run,
        "--keep",
        "ticket",
        "--tags-column",
        "guess",
        "--probability",
        "--marginals",
        "--top-k",
        2,
    )
    model, rows = lc.load("model.lc"), pd.read_csv("tickets.csv")
    assert list(table)[:7] == ["ticket", *LABELS] and table["ticket"].equals(rows["ticket"])
    assert (table["guess"].str.get_dummies(";") == table[LABELS]).all(axis=None)
    assert table["guess"].equals(table["top1_tags"]) and table["optimal"].all()
    np.testing.assert_allclose(table[[f"p({name})" for name in LABELS]], model.predict_proba(rows))
    top = np.exp(model.top_k(rows, 2).log_proba)
    np.testing.assert_allclose(table[["probability", "top2_probability"]], top)


@pytest.mark.parametrize("suffix", ["csv", "parquet", "jsonl"])
def test_output_does_not_depend_on_format_or_block_size(run, trained, suffix, monkeypatch):
    options = ["--method", "mc:2", "--probability"]
    expected = predicted(run, *options)
    monkeypatch.setattr(blocks, "_BLOCK_CELLS", 100)
    run("predict", "model.lc", "tickets.csv", "-o", f"out.{suffix}", *options)
    read = {
        "csv": pd.read_csv,
        "parquet": pd.read_parquet,
        "jsonl": lambda p: pd.read_json(p, lines=True),
    }
    pd.testing.assert_frame_equal(read[suffix](f"out.{suffix}"), expected)


def test_decisions_change_without_retraining(run):
    run(
        "train",
        "tickets.csv",
        "--tags",
        "tags",
        "-o",
        "model.lc",
        "--max-labels",
        2,
        "--method",
        "beam:9",
    )
    assert predicted(run).sum(axis=1).max() == 2
    assert predicted(run, "--no-constraints").sum(axis=1).max() > 2
    assert (predicted(run, "--min-labels", 2, "--loss", "f1").sum(axis=1) == 2).all()
    table = predicted(run, "--implies", "login,bug", "--excludes", "billing, refund")
    assert (table["login"] <= table["bug"]).all() and not (table["billing"] & table["refund"]).any()


def test_given_labels_are_completed(run, trained):
    pd.read_csv("new_tickets.csv").assign(tags="refund").to_csv("partial.csv", index=False)
    table = predicted(run, "--given", "--seen-only", data="partial.csv")
    assert table[["refund", "billing"]].all(axis=None)


@pytest.mark.parametrize(
    "options",
    ["--learner forest", "--learner boosting", "--learner rbf --chains 2", "--order search"],
)
def test_every_learner_learns(run, options):
    run("train", "tickets.csv", "--tags", "tags", "-o", "model.lc", *options.split())
    assert (predicted(run) == lc.read_dataset("tickets.csv", tags="tags").Y).mean(axis=None) > 0.93


@pytest.mark.parametrize("kind", ["array", "frame", "pipeline"])
def test_models_fitted_in_python_work_too(run, kind):
    X, Y = dependent_labels()
    frame = pd.DataFrame(X).add_prefix("x")
    model, features = lc.ProbabilisticClassifierChain(), X if kind == "array" else frame
    model = make_pipeline(StandardScaler(), model) if kind == "pipeline" else model
    lc.save(model.fit(features, Y), "model.lc")
    frame.iloc[:, :: 1 if kind == "array" else -1].to_csv("rows.csv", index=False)
    assert (predicted(run, data="rows.csv").to_numpy() == model.predict(features)).all()


def test_users_text_stays_text(run):
    names = {"billing": "=SUM(A1)", "bug": "<b>&", "login": "$x^$", "refund": "[red]a\x1b"}
    rows = pd.read_csv("tickets.csv")
    rows["tags"] = [
        json.dumps([names.get(tag, tag) for tag in tags.split(";")]) for tags in rows["tags"]
    ]
    rows.assign(ticket="=1+" + rows["ticket"]).to_csv("tickets.csv", index=False)
    run("train", "tickets.csv", "--tags", "tags", "--ignore", "ticket", "-o", "model.lc")
    table = predicted(run, "--keep", "ticket", "--tags-column", "guess")
    assert "'=SUM(A1)" in table and not table[["ticket", "guess"]].stack().str.startswith("=").any()
    printed = run("explain", "model.lc", "tickets.csv", "--top-k", 64, "-o", "tree.svg").out
    assert "[red]a" in printed and "\x1b" not in printed
    drawn = {text.strip() for text in ElementTree.parse("tree.svg").getroot().itertext()}
    assert {"=SUM(A1)", "<b>&", "$x^$"} <= drawn


def test_a_failed_run_leaves_the_earlier_predictions(run, trained):
    run("predict", "model.lc", "tickets.csv", "-o", "out.csv")
    before = Path("out.csv").read_bytes()
    Path("bad.csv").write_text(
        Path("tickets.csv").read_text() + "T-9,Help me please now.,free,many,\n"
    )
    assert "many" in run("predict", "model.lc", "bad.csv", "-o", "out.csv", fails=True).err
    assert Path("out.csv").read_bytes() == before


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("train nothing.csv --tags tags -o m", "nothing.csv"),
        ("train tickets.csv --tags tag -o m", "Did you mean 'tags'"),
        ("train tickets.csv -o m", "--tags"),
        ("train empty.csv --tags tags -o m", "empty"),
        ("train one.csv --tags tags -o m", "only one row"),
        ("train latin.csv --tags tags -o m", "--encoding"),
        ("train tickets.csv --tags tags -o nowhere/m", "no folder nowhere"),
        ("train tickets.csv --tags tags -o tickets.csv", "overwrite"),
        ("train tickets.csv --tags tags -o m --learner svm", "--learner"),
        ("train tickets.csv --tags tags -o m --learner forest --C 1", "--C does not apply"),
        ("train tickets.csv --tags tags -o m --C lots", "--C takes numbers"),
        ("train tickets.csv --tags tags -o m --order bug,login", "each label once"),
        ("train tickets.csv --tags tags -o m --min-labels 9", "cannot be met"),
        ("train tickets.csv --tags tags -o m --method mc:5 --seen-only", "mc:5 does not support"),
        ("train yeast --tags tags -o m", "--tags does not apply"),
        ("evaluate tickets.csv --tags tags --method beam:0", "width"),
        ("evaluate tickets.csv --tags tags --method best", "beam:3"),
        ("evaluate tickets.csv --tags tags --method greedy --loss f1", "does not support"),
        ("evaluate tickets.csv --tags tags --folds 999", "Lower --folds"),
        ("evaluate tickets.csv --tags tags --test one.csv --folds 3", "do not apply"),
        ("predict nothing.lc tickets.csv", "nothing.lc: No such file"),
        ("predict tickets.csv model.lc", "not a labelchain model"),
        ("predict model.lc lacking.csv", "'plan'"),
        ("predict model.lc tickets.csv -o tickets.csv", "overwrite"),
        ("predict model.lc tickets.csv -o out.doc", ".parquet"),
        ("predict model.lc tickets.csv --implies refund,biling", "Did you mean 'billing'"),
        ("predict model.lc tickets.csv --scheduler 127.0.0.1:1", "folder of Parquet"),
        ("explain model.lc tickets.csv --row 160", "no row 160"),
        ("explain model.lc tickets.csv -o tree.gif", ".svg"),
        ("reproduce cal500 --out results", "no data set 'cal500'"),
    ],
)
def test_a_mistake_gives_one_clear_message(run, trained, command, message):
    lines = Path("tickets.csv").read_text().splitlines(keepends=True)
    Path("empty.csv").touch()
    Path("one.csv").write_text("".join(lines[:2]))
    Path("latin.csv").write_text("".join(lines).replace("parcel", "café"), "cp1252")
    pd.read_csv("tickets.csv").drop(columns="plan").to_csv("lacking.csv", index=False)
    error = run(*command.split(), fails=True).err
    assert message in error and error.count("Error") == 1


def test_music_predicts_its_unlabelled_twin(real_data, run):
    run("train", real_data / "music/Music.arff", "-o", "model.lc")
    table = predicted(run, data=real_data / "music/Music_missing_classes.arff")
    assert (table == lc.read_dataset(real_data / "music/Music.arff").Y).mean(axis=None) > 0.8


def test_a_header_in_another_letter_case_gives_the_same(run, trained):
    rows = pd.read_csv("tickets.csv")
    wide = rows.drop(columns="tags").join(rows["tags"].str.get_dummies(";")[["bug"]])
    for table in (rows, wide):
        table.to_csv("plain.csv", index=False)
        table.rename(columns=str.upper).to_csv("upper.csv", index=False)
        plain, upper = (predicted(run, "--given", data=f"{n}.csv") for n in ("plain", "upper"))
        assert plain.equals(upper) and not plain.equals(predicted(run))


def test_saved_options_can_be_undone_and_threads_are_not_saved(run):
    run("train", "tickets.csv", "--tags", "tags", "-o", "model.lc", "--seen-only", "--jobs", 1)
    assert lc.load("model.lc").n_jobs is None
    assert (
        "cannot be met"
        in run("predict", "model.lc", "tickets.csv", "--min-labels", 6, fails=True).err
    )
    assert predicted(run, "--min-labels", 6, "--no-seen-only").all(axis=None)


@pytest.mark.parametrize("ending", ["csv", "jsonl", "parquet"])
def test_ranks_past_the_last_set_are_blank(run, ending):
    run("train", "tickets.csv", "--tags", "tags", "--C", 1, "-o", "model.lc")
    run("predict", "model.lc", "new_tickets.csv", "--top-k", 70, "-o", f"top.{ending}")
    readers = {"csv": pd.read_csv, "parquet": pd.read_parquet}
    top = readers.get(ending, lambda path: pd.read_json(path, lines=True))(f"top.{ending}")
    assert list(top.columns[-3:]) == ["top70_tags", "top70_probability", "top_optimal"]
    chances = top.filter(regex=r"top\d+_probability").to_numpy()
    assert chances.sum(axis=1) == pytest.approx(1) and not chances[:, 64:].any()
    assert top["top65_tags"].isna().all() and top["top64_tags"].notna().any()


@pytest.mark.parametrize("option", ["--id", "--group"])
def test_a_repeated_option_that_would_lose_a_column_is_refused(run, option):
    words = "tickets.csv", "--tags", "tags", option, "plan", f"{option}=ticket"
    for command in (("train", *words, "-o", "m.lc"), ("evaluate", *words)):
        assert f"{option} takes one value" in run(*command, fails=True).err


def test_another_repeated_option_keeps_its_last_value_with_a_warning(run):
    printed = run("train", "tickets.csv", "--tags", "tags", "--C", 1, "--C", 10, "-o", "m.lc")
    assert "--C takes one value" in printed.err and set(lc.load("m.lc").C_) == {10}


def test_more_chains_than_a_model_file_holds_are_refused_before_training(run):
    words = "train", "tickets.csv", "--tags", "tags", "--chains", 1001, "-o", "m.lc"
    assert "from 1 to 1,000" in run(*words, fails=True).err
