"""Each kind of misread file is refused, and the refusal's own advice then reads it rightly."""

import io
import json
import shlex
import zipfile

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet
import pytest
from numpy.testing import assert_array_equal

import labelchain as lc
from labelchain._files.blocks import read_like
from labelchain._model.predictor import fitted_of
from labelchain._util.errors import InputError

NAMES = ["damp", "draught", "mould", "noise"]
N = 80
rng = np.random.default_rng(0)
Y = (rng.random((N, 4)) < 0.35).astype(int)
Y[~Y.any(axis=1), 0] = 1
LISTS = [[name for name, on in zip(NAMES, row, strict=True) if on] for row in Y]
TEXTS = [
    " ".join([*(f"{t}y" for t in own), *(f"w{k}" for k in rng.integers(60, size=8))])
    for own in LISTS
]
JOINED = [";".join(own) for own in LISTS]
COLUMNS = dict(zip(NAMES, Y.T, strict=True))
LABELS, TAGS = f"--labels {','.join(NAMES)}", "--tags t"


def table(**columns):
    return pd.DataFrame({"text": TEXTS, **columns})


def padded(filler):
    cells = np.array([own + [filler] * (4 - len(own)) for own in LISTS])
    return table(**{f"t{at}": cells[:, at] for at in range(4)})


def votes(on, off):
    return np.where(Y == 1, rng.choice(on, Y.shape), rng.choice(off, Y.shape))


def survey(n_options):
    upper = ["Person", "Story", "Faults", *[""] * (n_options - 1)]
    lower = ["", "", *NAMES, *(f"x{k}" for k in range(n_options - 4))]
    ticks = [[n if n in own else "" for n in lower[2:]] for own in LISTS]
    body = [[f"P-{k}", text, *own] for k, (text, own) in enumerate(zip(TEXTS, ticks, strict=True))]
    return "".join(",".join(row) + "\n" for row in [["Our survey"], upper, lower, *body])


def nested(**more):
    return [
        {"fields": {"text": text}, **{key: own[row] for key, own in more.items()}}
        for row, text in enumerate(TEXTS)
    ]


def with_blank_tail():
    return pd.concat([table(t=JOINED), table(t=None)[:30].assign(text=lambda t: t.text + " more")])


def respelled(spell):
    return table(t=[spell(own) if row % 9 == 0 else ";".join(own) for row, own in enumerate(LISTS)])


SHOUTED = " ".join(f"--rename {name.upper()}={name}" for name in LISTS[1])
COMMAS = ["Damp, or wet", "Draught", "Mould, rot or fungus", "Noise"]
# The file, its options, and the advice that the refusal ends with. Without advice, it is just read.
CASES = {
    "copy of the tags": (table(t=JOINED, old=JOINED), TAGS, "--ignore old"),
    "tags in other words": (
        table(about=[str([f"Sign no. {NAMES.index(n)}" for n in own]) for own in LISTS], **COLUMNS),
        LABELS,
        "--ignore about",
    ),
    "code of the set": (table(t=JOINED, bits=Y @ [1, 2, 4, 8]), TAGS, "--ignore bits"),
    "copy of one label": (table(t=JOINED, is_damp=Y[:, 0]), TAGS, "--ignore is_damp"),
    "copies of most labels": (
        table(t=JOINED, p=Y[:, 0], q=1 - Y[:, 1], r=Y[:, 2]),
        TAGS,
        "--ignore p --ignore q --ignore r",
    ),
    "answers in an object": (
        nested(t=LISTS, meta=[{"job": "j", "sure": dict.fromkeys(own, 0.5)} for own in LISTS]),
        TAGS,
        "--ignore meta",
    ),
    "a good predictor": (table(t=JOINED, cellar=Y[:, 0], guess=np.roll(JOINED, 1)), TAGS, None),
    "only feature like an id": (
        pd.DataFrame({"formula": [t.replace(" ", "-") for t in TEXTS], "one": 1, "t": JOINED}),
        TAGS,
        "--text formula",
    ),
    "serial numbers": (table(case=np.arange(N) * 3 + 700, t=JOINED), TAGS, "--ignore case"),
    "sorted amounts": (table(rent=np.arange(N) ** 2 + 9, t=JOINED), TAGS, "--numeric rent"),
    "numpy's items": (table(t=[str(list(np.array(own))) for own in LISTS]), TAGS, None),
    "numpy's bits": (table(t=[str(list(row)) for row in Y]), TAGS, None),
    "arrays": (table(t=[repr(row.astype("float32")) for row in Y]), TAGS, None),
    "R's vectors": (
        table(t=[f"c({json.dumps(own)[1:-1]})" if own[1:] else own[0] for own in LISTS]),
        TAGS,
        None,
    ),
    "shares": (
        table(**dict(zip(NAMES, votes([0.5, 0.8, 1], [0, 0.2]).T, strict=True))),
        LABELS,
        "--label-threshold 0.5",
    ),
    "percentages": (
        table(**dict(zip(NAMES, votes(["60%", "100%"], ["0%", "40%"]).T, strict=True))),
        f"{LABELS} --label-map blank=0",
        "--label-threshold 0.5",
    ),
    "lists of shares": (
        table(t=[str(row) for row in votes([0.75, 1], [0, 0.25]).tolist()]),
        TAGS,
        "--label-threshold 0.5",
    ),
    "several people's answers": (
        nested(t=[[{"value": own}, {"value": own}, {"value": ["noise"]}] for own in LISTS]),
        TAGS,
        "--label-threshold 0.5",
    ),
    "plus and minus one": (
        table(**{name: 2 * on - 1 for name, on in COLUMNS.items()}),
        LABELS,
        "--label-map -1=0",
    ),
    "ones and blanks": (
        table(**COLUMNS | {"noise": np.where(Y[:, 3], "1", "")}),
        LABELS,
        "--label-map blank=0",
    ),
    "a star over no": (
        table(**{name: np.where(on, name, "No") for name, on in COLUMNS.items()}),
        f"{LABELS} --label-map '*=1'",
        "--label-map no=0",
    ),
    "a star over codes, of which one is F": (
        table(**{n: np.where(on, np.resize(["E", "F"], N), "NEG") for n, on in COLUMNS.items()}),
        f"{LABELS} --label-map 'NEG=0,*=1'",
        "--label-map f=1",
    ),
    "a star over x and n": (
        table(**{name: np.where(on, "x", "n") for name, on in COLUMNS.items()}),
        f"{LABELS} --label-map '*=1'",
        "--label-map n=0",
    ),
    "blank tail": (with_blank_tail(), TAGS, "--label-map 'blank=?'"),
    "blanks among the rows": (
        pd.concat(
            [table(t=JOINED), table(t=None).assign(text=lambda t: t.text + " more")]
        ).sort_index(),
        TAGS,
        "--label-map 'blank=?'",
    ),
    "letter case": (
        respelled(lambda own: ";".join(own).replace("damp", "Damp")),
        TAGS,
        "--rename Damp=damp",
    ),
    "a second mark": (
        table(
            t=[
                c.replace("mould;noise", "mould/noise") if k % 2 else c
                for k, c in enumerate(JOINED)
            ]
        ),
        TAGS,
        "--rename mould/noise=mould --rename mould/noise=noise",
    ),
    "spaces": (table(t=[" ".join(own) for own in LISTS]), TAGS, "--tag-separator ' '"),
    "commas in names": (
        table(t=[", ".join(np.array(COMMAS)[row == 1]) for row in Y]),
        TAGS,
        "--rename 'Damp=Damp, or wet' --rename 'or wet=Damp, or wet' "
        "--rename 'Mould=Mould, rot or fungus' --rename 'rot or fungus=Mould, rot or fungus'",
    ),
    "codes": (
        table(t=[";".join(np.array(["04", "1.0", "1.00", "4"])[row == 1]) for row in Y]),
        TAGS,
        None,
    ),
    "a tag named NA": (
        table(t=[";".join(np.array(["EU", "NA", "OC", "SA"])[row == 1]) for row in Y]),
        TAGS,
        None,
    ),
    "filler": (padded("none"), "--tags 't?'", "--drop-tags none"),
    "filler of zeros": (padded("0"), "--tags 't?'", "--drop-tags 0"),
    "a row a tag": (table(key=range(N), t=LISTS).explode("t"), TAGS, "--id key"),
    "a row a tag, with no id": (table(t=LISTS).explode("t"), TAGS, "--id text --text text"),
    "short rows": (
        "".join(",".join([text, *own]) + "\n" for text, own in zip(TEXTS, LISTS, strict=True)),
        "--no-header --tags 2,3,4,5",
        None,
    ),
    "two header rows": (survey(4), "--labels Faults", "--header-rows 2 --label-map 'blank=0,*=1'"),
    "two header rows, the upper one sparse": (
        survey(12),
        f"{LABELS} --label-map 'blank=0,*=1'",
        "--header-rows 2",
    ),
    "paths": (nested(about=[{"t": own, "n": 3} for own in LISTS]), "--tags about.t", None),
    "an object of labels": (
        nested(on=[dict(zip(NAMES, row, strict=True)) for row in Y.tolist()]),
        "--labels on",
        None,
    ),
    "a wrapped table": ({"count": N, "data": {"items": nested(t=LISTS)}}, TAGS, None),
    "quoted names": (
        table(**dict(zip(COMMAS, Y.T, strict=True))),
        """--labels '"Damp, or wet",Draught,"Mould, rot or fungus",Noise'""",
        None,
    ),
    "a pattern beside names": (
        table(by="me", **COLUMNS),
        "--labels '*' --text text --ignore by",
        None,
    ),
    "all at once": (
        with_blank_tail().assign(
            t=lambda t: t.t.mask(t.index == 1, t.t.str.upper()), old=lambda t: t.t
        ),
        TAGS,
        f"--label-map 'blank=?' {SHOUTED} --ignore old",
    ),
}


def saved(save, content):
    if isinstance(content, pd.DataFrame):
        content = content.to_csv(index=False)
    return (
        save("t.csv", content) if isinstance(content, str) else save("t.json", json.dumps(content))
    )


@pytest.mark.parametrize("name", CASES)
def test_advice_gives_the_right_reading_in_every_command(run, save, name):
    content, options, advice = CASES[name]
    path = saved(save, content)
    train = ["train", path, *shlex.split(options), "--C", "10", "-o", "m.lc"]
    if advice:
        assert run(*train, fails=True).err.endswith(f"\nAdd: {advice}\n")
    run(*train, *shlex.split(advice or ""))
    read = read_like(path, fitted_of(lc.load("m.lc")).schema).Y
    assert_array_equal(read[~np.isnan(read).all(axis=1)], Y)
    scored = json.loads(run("score", "m.lc", path, "--keep-seen", "--json").out)
    assert (scored["labels"], scored["results"][0]["subset_loss"] < 0.15) == (4, True)
    assert pd.read_csv(io.StringIO(run("predict", "m.lc", path).out)).shape[1] == 4


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("copy of the tags", {"features": "text,old"}),
        ("letter case", {"rename": {"Damp": "Damp"}}),
        ("blank tail", {"label_map": "blank=0"}),
        ("blanks among the rows", {"label_map": "blank=0"}),
        ("commas in names", {"tag_separator": ","}),
        ("a second mark", {"tag_separator": ";"}),
        ("a row a tag", {"id": False, "ignore": "key"}),
    ],
)
def test_the_user_can_insist(save, name, options):
    content = CASES[name][0]
    assert len(lc.read_dataset(saved(save, content), tags="t", **options).Y) == len(content)


@pytest.mark.parametrize(
    "name", ["blank tail", "letter case", "a second mark", "a row a tag", "numpy's items"]
)
def test_a_file_to_score_is_audited_too(run, save, name):
    run("train", saved(save, table(t=JOINED)), "--tags", "t", "--C", "10", "-o", "m.lc")
    content, _, advice = CASES[name]
    score = ["score", "m.lc", saved(save, content), "--keep-seen", "--json"]
    # The model's own spelling settles the letter case.
    if advice := advice if name != "letter case" else None:
        assert run(*score, fails=True).err.endswith(f"\nAdd: {advice}\n")
    scored = json.loads(run(*score, *shlex.split(advice or "")).out)
    assert (scored["labels"], scored["results"][0]["subset_loss"] < 0.05) == (4, True)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (table(t=["[0 1 0 ... 0 0 1]"] * N), "shortened"),
        (table(t=[str(own)[:12] for own in LISTS]), "pieces of a list"),
        (pd.DataFrame({"x": 1.5, "t": JOINED}), "no feature columns that vary"),
        ({"train": nested(t=LISTS), "test": nested(t=LISTS)}, "several arrays.*'train', 'test'"),
    ],
)
def test_no_option_helps_where_the_file_lacks_the_data(save, content, message):
    with pytest.raises(InputError, match=message) as refusal:
        lc.read_dataset(saved(save, content), tags="t")
    assert "Add:" not in str(refusal.value)


def test_ordinary_untagged_rows_and_a_single_root(save):
    others = [" ".join(f"w{k}" for k in rng.integers(60, size=9)) for _ in range(5 * N)]
    rows = pd.concat([table(t=JOINED), pd.DataFrame({"text": others})])
    for order in (rows.sample(frac=1, random_state=0), rows.sort_values("t")):
        assert lc.read_dataset(saved(save, order), tags="t").Y.sum() == Y.sum()
    rows = table(t=[";".join(f"home/{tag}" for tag in own) for own in LISTS])
    assert lc.read_dataset(saved(save, rows), tags="t", hierarchy="/").Y[:, 0].all()


def test_a_tag_that_one_file_lacks(save):
    def files(*parts):
        return [save(f"{at}.csv", own.to_csv(index=False)) for at, own in enumerate(parts)]

    rows = table(t=JOINED)
    older, newer = rows[Y[:, 0] == 0], rows[Y[:, 0] == 1]
    with pytest.raises(InputError, match=r"(?s)never mentions 'damp'.*Add: --unknown-if-absent"):
        lc.read_dataset(files(older, rows), tags="t")
    with pytest.raises(InputError, match="Add: --no-unknown-if-absent"):
        lc.read_dataset(files(older.assign(t="dry"), newer.assign(t="wet")), tags="t")
    rare = rows.assign(t=[*JOINED[:-1], "rare"])
    assert not np.isnan(lc.read_dataset(files(rows, rare), tags="t").Y).any()


def test_a_copied_label_in_arff(save):
    head = "@relation 'r: -C 2'\n" + "".join(
        f"@attribute {name} numeric\n" for name in ("damp", "mould", "damp_old", "x")
    )
    cells = np.column_stack([Y[:, 0], Y[:, 2], Y[:, 0], rng.random(N)])
    dense = "".join(",".join(map(str, row)) + "\n" for row in cells)
    sparse = "".join("{" + ",".join(f"{k} {v}" for k, v in enumerate(r)) + "}\n" for r in cells)
    for body in (dense, sparse):
        with pytest.raises(InputError, match="Add: --ignore damp_old"):
            lc.read_dataset(save("t.arff", f"{head}@data\n{body}"))


@pytest.mark.parametrize("role", ["tags", "targets"])
def test_names_that_a_parquet_file_gives_its_numbers(tmp_path, role):
    def write(names):
        kind = {"names": names, "_type": "ClassLabel"}
        cells = [[names.index(name) for name in own] for own in LISTS]
        if role == "targets":
            cells = [own[0] for own in cells]
        else:
            kind = {"feature": kind, "_type": "Sequence"}
        metadata = {"huggingface": json.dumps({"info": {"features": {"t": kind}}})}
        path = tmp_path / f"{names[0]}.parquet"
        pyarrow.parquet.write_table(pa.table({"text": TEXTS, "t": cells}, metadata=metadata), path)
        return path

    data = lc.read_dataset(write(NAMES), **{role: "t"})
    expected = Y.tolist() if role == "tags" else [own[:1] for own in LISTS]
    assert data.Y.tolist() == read_like(write(NAMES[::-1]), data._schema).Y.tolist() == expected


def test_an_error_in_an_open_document_is_unknown(save):
    def cell(text):
        error = ' office:string-value="" calcext:value-type="error"' * (text == "#N/A")
        kind = f'office:value-type="string"{error}'
        return f"<table:table-cell {kind}><text:p>{text}</text:p></table:table-cell>"

    rows = [("x", "t"), ("u", "a"), ("v", "#N/A"), ("w", "b")]
    body = "".join(f"<table:table-row>{''.join(map(cell, row))}</table:table-row>" for row in rows)
    sheet = (
        f'<office:spreadsheet><table:table table:name="S">{body}</table:table></office:spreadsheet>'
    )
    with zipfile.ZipFile(path := save("t.ods", b""), "w") as book:
        book.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        book.writestr("META-INF/manifest.xml", "<manifest:manifest/>")
        book.writestr("content.xml", f"<office:document-content>{sheet}</office:document-content>")
    assert_array_equal(lc.read_dataset(path, tags="t").Y, [[1, 0], [np.nan] * 2, [0, 1]])


@pytest.mark.parametrize("learner", ["logistic", "auto"])
def test_a_model_of_paths_takes_nested_and_flat_rows(run, save, learner):
    records = nested(t=LISTS)
    run("train", saved(save, records), "--tags", "t", "--learner", learner, "-o", "m.lc")
    model, flat = lc.load("m.lc"), [{"fields.text": text} for text in TEXTS]
    expected = model.predict_tags(flat)
    assert model.predict_tags(records) == model.predict_tags(pd.DataFrame(records)) == expected
    assert [answer["tags"] for answer in model.answer(records[:3])] == expected[:3]
    pd.DataFrame(records).to_parquet("t.parquet")
    run("predict", "m.lc", "t.parquet", "--keep", "fields", "--tags-column", "t", "-o", "log.csv")
    for path in ("t.parquet", "log.csv"):
        found = run("predict", "m.lc", path, "--tags-column", "t", "--keep", "fields.text").out
        found = pd.read_csv(io.StringIO(found), keep_default_na=False)
        assert (list(found["t"]), list(found["fields.text"])) == ([*map(";".join, expected)], TEXTS)
    with pytest.raises(InputError, match=r"lacks the feature column 'fields\.text'"):
        model.predict_tags({"fields": {"body": TEXTS[0]}})


def test_a_later_file_may_have_its_header_in_one_row(run, save):
    options = ["--labels", "Faults", "--header-rows", "2", "--label-map", "blank=0,*=1"]
    run("train", save("t.csv", survey(4)), *options, "--C", "10", "-o", "m.lc")
    flat = save("new.csv", pd.DataFrame({"Story": TEXTS, "n": 1}).to_csv(index=False))
    assert run("predict", "m.lc", flat).out == run("predict", "m.lc", "t.csv").out
