"""Renaming and dropping tags, in every format, and what a model remembers of it."""

import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import labelchain as lc
from labelchain._files.blocks import read_like
from labelchain._files.dataset import schema_of
from labelchain._util.errors import InputError

ROWS = [[1, 0, 0, 1], [0, 1, 1, 0], [1, 1, 0, 0], [0, 0, 1, 0]]
ON = [[str(at) for at, on in enumerate(row) if on] for row in ROWS]
BITS = "".join(f"{','.join(map(str, row))},{k}.5\n" for k, row in enumerate(ROWS))
ATTRIBUTES = "".join(f"@attribute {at} {{0,1}}\n" for at in range(4)) + "@attribute x real\n"
FILES = {
    "tags.csv": (
        "x,t\n" + "".join(f"{k}.5,{';'.join(on)}\n" for k, on in enumerate(ON)),
        {"tags": "t"},
    ),
    "bits.csv": (
        "x,t\n" + "".join(f'{k}.5,"{row}"\n' for k, row in enumerate(ROWS)),
        {"tags": "t"},
    ),
    "columns.csv": ("0,1,2,3,x\n" + BITS, {"labels": "[0-3]"}),
    "t.arff": (f"@relation 'r: -C 4'\n{ATTRIBUTES}@data\n{BITS}", {}),
    "t.svm": ("".join(f"{','.join(on)} 1:{k}.5\n" for k, on in enumerate(ON)), {}),
    "t.ft": ("".join(f"__label__{' __label__'.join(on)} w{k}\n" for k, on in enumerate(ON)), {}),
}


@pytest.mark.parametrize("name", FILES)
@pytest.mark.parametrize(
    ("tidying", "expected"),
    [
        (
            {"rename": {"0": "a", "1": "a"}},
            {"a": [1, 1, 1, 0], "2": [0, 1, 0, 1], "3": [1, 0, 0, 0]},
        ),
        ({"drop_tags": "0,2"}, {"1": [0, 1, 1, 0], "3": [1, 0, 0, 0]}),
        ({"min_count": 2}, {"0": [1, 0, 1, 0], "1": [0, 1, 1, 0], "2": [0, 1, 0, 1]}),
        ({"rename": ["3=2"], "min_count": 3}, {"2": [1, 1, 0, 1]}),
    ],
)
def test_every_format_is_tidied_to_train_and_to_test(save, name, tidying, expected):
    content, options = FILES[name]
    data = lc.read_dataset(path := save(name, content), **options, **tidying)
    test = read_like(path, schema_of(data).check())
    for found in (data, test):
        assert dict(zip(found.label_names, found.Y.T.tolist(), strict=True)) == expected
    assert not test._new_tags


def test_a_merged_label_is_unknown_unless_a_part_is_on(save):
    path = save("t.csv", "x,a,b\n1.5,1,?\n2,0,?\n3,0,0\n")
    data = lc.read_dataset(path, labels="a,b", rename="a=c,b=c")
    assert_array_equal(data.Y, [[1], [np.nan], [0]])
    assert_array_equal(read_like(save("n.csv", "x,c\n1,1\n"), schema_of(data)).Y, [[1]])
    with pytest.raises(InputError, match="lacks the label column 'b'"):
        read_like(save("n.csv", "x,a\n1,0\n"), schema_of(data))


def test_a_hierarchy_is_tidied_by_branches(save):
    path = save("t.csv", "x,t\n1.5,a/b\n2,a/c;d/e\n3,f/g\n4,a/b\n")
    tidying = {"rename": {"d": "k", "f/g": "a/b"}, "drop_tags": "a/c"}
    data = lc.read_dataset(path, tags="t", hierarchy="/", **tidying)
    assert (data.label_names, data.hierarchy) == (
        ["a", "a/b", "k", "k/e"],
        {"a/b": "a", "k/e": "k"},
    )
    assert data.Y.tolist() == [[1, 1, 0, 0], [1, 0, 1, 1], [1, 1, 0, 0], [1, 1, 0, 0]]
    assert_array_equal(read_like(path, schema_of(data)).Y, data.Y)
    assert lc.read_dataset(path, tags="t", hierarchy="/", drop_tags="a,d").label_names == [
        "f",
        "f/g",
    ]


def test_counts_are_of_all_files_and_reach_past_the_limit(save):
    files = [save(f"{k}.csv", f"x,t\n1.5,a;r{k}\n2,b\n") for k in range(2)]
    assert lc.read_dataset(files, tags="t", min_count=2).label_names == ["a", "b"]
    many = save("t.csv", "x,t\n" + "".join(f"{k}.5,{'ab'[k % 2]};r{k}\n" for k in range(10_100)))
    assert lc.read_dataset(many, tags="t", min_count=2).label_names == ["a", "b"]


def test_only_a_new_tag_that_would_be_kept_is_a_miss(save):
    data = lc.read_dataset(save("t.csv", "x,t\n1.5,a;old\n2,a\n"), tags="t", min_count=2)
    test = read_like(save("n.csv", "x,t\n1,old;new\n2,old;new;rare\n"), schema_of(data))
    assert test._new_tags == {(0, "new"), (1, "new")}


def test_classes_are_renamed_and_checked(save):
    path = save("t.csv", "x,team\n1.5,Ops\n2,ops\n3,ops\n4,web\n")
    with pytest.raises(InputError, match="Add: --rename Ops=ops"):
        lc.read_dataset(path, targets="team")
    data = lc.read_dataset(path, targets="team", rename={"Ops": "ops"})
    assert (
        data.Y.tolist() == read_like(path, schema_of(data)).Y.tolist() == [["ops"]] * 3 + [["web"]]
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"rename": "a"}, "OLD=NEW"),
        ({"rename": {"a": "b", "b": "c"}}, "both gives the name 'b'"),
        ({"drop_tags": "*"}, "no tag"),
        ({"min_count": -1}, "--min-count"),
        ({"label_threshold": 50}, "--label-threshold"),
    ],
)
def test_mistakes(save, options, message):
    with pytest.raises(InputError, match=message):
        lc.read_dataset(save("t.csv", "x,t\n1.5,a\n2,b\n"), tags="t", **options)


def test_a_misspelt_tag_is_not_passed_over(save):
    with pytest.warns(UserWarning, match="no tag 'A', 'c' to rename or drop"):
        lc.read_dataset(save("t.csv", "x,t\n1.5,a\n2,b\n"), tags="t", rename="A=z", drop_tags="c")


@pytest.fixture
def merged(run):
    """One model of the tickets, and two more for which `bug` and `login` are one tag."""
    rows = pd.read_csv("many_tickets.csv", keep_default_na=False)
    rows[:400].to_csv("train.csv", index=False)
    rows[400:].to_csv("test.csv", index=False)
    rows["tags"] = rows["tags"].str.replace("bug|login", "tech", regex=True)
    rows[:400].to_csv("edited.csv", index=False)
    rows[400:].to_csv("edited_test.csv", index=False)
    options = ["--tags", "tags", "--C", "10", "-o"]
    run("train", "train.csv", *options, "old.lc")
    run("train", "edited.csv", *options, "edited.lc")
    run("train", "train.csv", "--rename", "bug=tech", "--rename", "login=tech", *options, "new.lc")


@pytest.mark.usefixtures("merged")
def test_two_models_are_compared_on_the_same_tags(run):
    def results(*words):
        return json.loads(run("score", *words, "--keep-seen", "--json").out)["results"]

    compared = ["edited.lc", "edited_test.csv", "--against", "old.lc"]
    assert "tags differ" in run("score", *compared, fails=True).err
    stated = results(*compared, "--rename", "bug=tech", "--rename", "login=tech")
    remembered = results("new.lc", "test.csv", "--against", "old.lc", "--predictions", "p.csv")
    assert [r["subset_loss"] for r in stated] == [r["subset_loss"] for r in remembered]

    old, test = lc.load("old.lc"), lc.read_dataset("test.csv", tags="tags")
    assert list(old.label_names_) == test.label_names
    is_part = np.isin(test.label_names, ["bug", "login"])
    found, true = (
        [Y[:, is_part].max(axis=1), *Y.T[~is_part]] for Y in (old.predict(test.X), test.Y)
    )
    assert stated[1]["subset_loss"] == pytest.approx(np.not_equal(found, true).any(axis=0).mean())
    neither = np.exp(old.joint_log_proba(test.X, np.where(is_part, 0, np.nan) + 0 * test.Y))
    written = pd.read_csv("p.csv").query("learner == 'old.lc'")
    assert_allclose(written["p(tech)"], 1 - neither, atol=1e-4)


@pytest.mark.usefixtures("merged")
def test_dropping_a_tag_from_a_score(run):
    scored = json.loads(run("score", "old.lc", "test.csv", "--drop-tags", "bug", "--json").out)
    labels = [own["label"] for own in scored["results"][0]["per_label"]]
    assert labels == [name for name in lc.load("old.lc").label_names_ if name != "bug"]
    refusal = run(
        "score", "old.lc", "test.csv", "--drop-tags", "bug", "--accept", "0.8", fails=True
    )
    assert "the model's own tags" in refusal.err
