import io
import json
import pickle
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from oracle import OpaqueLogistic, dependent_labels
from scipy import sparse
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline, make_union
from sklearn.preprocessing import FunctionTransformer, StandardScaler

import labelchain as lc
from labelchain import ProbabilisticClassifierChain as Chain
from labelchain._util.errors import InputError

X, Y = dependent_labels(n_rows=60)
FRAME = pd.DataFrame(X).add_prefix("x")
TEXTS = FRAME.assign(note=[f"a note on {'this ' * a}and {'that' * b} too" for a, b in Y[:, :2]])
MIXED = TEXTS.assign(plan=np.where(Y[:, 2], "team", "free"), place=X[:, :2].tolist())
SAMPLES = sorted(Path(__file__).parent.glob("version*/*.lc"))
RULES = lc.Constraints(min_labels=1, implies=[(0, 1)], seen_only=True)
BUILT_IN = {
    "chain": (Chain(order="random", inference=lc.Beam(2), constraints=RULES), X),
    "ensemble": (lc.ChainEnsemble(Chain(loss="f1", order=np.array([1, 0, 3, 2])), 3), FRAME),
    "table": (Chain(transformer=make_pipeline(lc.TableFeatures(), lc.RbfFeatures(9))), FRAME),
    "sparse rbf": (Chain(transformer=lc.RbfFeatures(9)), sparse.csr_matrix(X)),
    "forest": (Chain(lc.AutoLinks(["forest"]), inference="mc:3"), X),
    "words": (Chain(lc.LogisticLinks(1.0), transformer=lc.TableFeatures()), MIXED),
    "auto": (Chain(lc.AutoLinks(), hierarchy={1: 0}, loss="macro-f1"), X),
    "auto on a table": (Chain(lc.AutoLinks(["characters", "relevance"])), TEXTS),
    "scores": (Chain(lc.ScoreLinks(), loss=lc.Costs({0: 5}, {"y1": 2})), X[:, :4]),
    "floors": (Chain(lc.LogisticLinks(1.0), floors=lc.Floors({"y0": 0.6}, {1: 0.3})), X),
    "seen targets": (lc.MultiTargetChain(constraints=lc.Constraints(seen_only=True)), X),
    "targets": (lc.MultiTargetChain(order=[2, 0, 3, 1]), X),
    "auto targets": (lc.MultiTargetChain(lc.AutoLinks(["forest"])), X),
}
FOREIGN = {
    "logistic": (Chain(LogisticRegression(), transformer=StandardScaler()), X),
    "bayes": (Chain(GaussianNB(), random_state=np.random.RandomState(0)), FRAME),
    "union": (Chain(transformer=make_union(lc.TableFeatures(), lc.RbfFeatures(5))), FRAME),
    "union of words": (Chain(transformer=make_union(lc.TableFeatures())), MIXED),
    "pipeline": (make_pipeline(StandardScaler(), Chain()), X),
    "nested": (Chain(make_pipeline(lc.RbfFeatures(5), lc.LogisticLinks(1.0))), X),
}


@pytest.fixture
def saved(tmp_path):
    lc.save(Chain().fit(X, Y), tmp_path / "model.lc")
    return tmp_path / "model.lc"


def rewritten(path, change, compression=zipfile.ZIP_STORED):
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    document = json.loads(members["labelchain.json"])
    change(document)
    members["labelchain.json"] = json.dumps(document)
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w", compression) as archive:
        for name, member in members.items():
            archive.writestr(name, member)
    return content.getvalue()


def test_a_new_process_predicts_exactly_the_same(tmp_path):
    expected = {}
    for name, (model, features) in (BUILT_IN | FOREIGN).items():
        lc.save(model.fit(features, Y), tmp_path / name)
        expected[name] = features, model.predict(features), model.predict_proba(features)
        assert (b'"skops"' in (tmp_path / name).read_bytes()) == (
            name in ("logistic", "bayes", "pipeline", "union", "union of words")
        )
        assert b"labelchain._" not in (tmp_path / name).read_bytes()
    (tmp_path / "expected").write_bytes(pickle.dumps(expected))
    script = """
import pickle, labelchain as lc, numpy as np
for name, (X, labels, proba) in pickle.load(open("expected", "rb")).items():
    model = lc.load(name)
    assert (model.predict(X) == labels).all(), name
    assert np.array_equal(model.predict_proba(X), proba), name
"""
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)


def test_parameters_and_names_survive(tmp_path):
    model = Chain(lc.LogisticLinks([1, 2]), ["b", "a"], "epsilon:0.1", n_jobs=2, random_state=3)
    lc.save(model.fit(FRAME, pd.DataFrame(Y[:, :2], columns=["a", "b"])), tmp_path / "model")
    loaded = lc.load(tmp_path / "model")
    assert repr(loaded) == repr(model)
    assert loaded.label_names_ == ["a", "b"] and list(loaded.feature_names_in_) == list(FRAME)
    assert (loaded.C_ == model.C_).all()


@pytest.mark.parametrize("model", SAMPLES, ids=lambda path: f"{path.parent.name}-{path.stem}")
def test_frozen_files_keep_their_predictions(run, model):
    rows = next(model.parent.glob(f"{model.stem}-rows.*"), model.parent / "rows.csv")
    printed = run("predict", model, rows, "--marginals", "--probability")
    expected = pd.read_csv(model.with_suffix(".csv"))
    pd.testing.assert_frame_equal(pd.read_csv(io.StringIO(printed.out)), expected, rtol=1e-9)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
@pytest.mark.parametrize("name", ["union", "pipeline", "named"])
def test_frozen_transformers_keep_their_predictions(name):
    """Release 7217345 wrote these from Python. skops stored the union, with our features in it."""
    folder = Path(__file__).parent / "version3" / "transformers"
    rows = pd.read_json(folder / "rows.json", lines=True, precise_float=True)
    model = lc.load(folder / f"{name}.lc", trusted=["scipy.sparse._csr.csr_array"])
    found = model.predict_proba(rows[["size"]].fillna(0) if name == "named" else rows)
    np.testing.assert_allclose(found, pd.read_csv(folder / f"{name}.csv"), rtol=1e-9)


@pytest.mark.parametrize("sample", SAMPLES, ids=lambda path: f"{path.parent.name}-{path.stem}")
def test_a_frozen_file_can_be_saved_in_todays_format(run, tmp_path, sample):
    rows = next(sample.parent.glob(f"{sample.stem}-rows.*"), sample.parent / "rows.csv")
    lc.save(lc.load(sample), tmp_path / "again.lc")
    before, after = (
        run("predict", model, rows, "--marginals").out for model in (sample, tmp_path / "again.lc")
    )
    assert after == before


def test_third_party_types_need_the_users_trust(tmp_path):
    model = Chain(OpaqueLogistic()).fit(X, Y)
    lc.save(model, tmp_path / "model")
    with pytest.raises(ValueError, match=r"not trusted.*oracle\.OpaqueLogistic"):
        lc.load(tmp_path / "model")
    loaded = lc.load(tmp_path / "model", trusted=["oracle.OpaqueLogistic"])
    assert (loaded.predict_proba(X) == model.predict_proba(X)).all()


def test_the_message_says_what_is_wrong_with_a_file(saved):
    whole = saved.read_bytes()
    other_zip = io.BytesIO()
    np.savez(other_zip, weights=X)
    cases = [
        *((whole[:size], "truncated") for size in (0, 3, 40, len(whole) // 2, len(whole) - 1)),
        (pickle.dumps(Chain()), "not a labelchain model"),
        (b"a,b\n1,2\n", "not a labelchain model"),
        (other_zip.getvalue(), "not a labelchain model"),
        (rewritten(saved, lambda document: document.update(format_version=5)), "newer labelchain"),
        (rewritten(saved, lambda document: None, zipfile.ZIP_DEFLATED), "damaged"),
        (rewritten(saved, lambda document: document.update(model={"os.system": {}})), "damaged"),
        (whole[:100] + b"!" + whole[101:], "damaged"),
    ]
    for content, message in cases:
        saved.write_bytes(content)
        with pytest.raises(ValueError, match=message):
            lc.load(saved)


def test_what_could_not_be_loaded_is_not_saved(saved):
    with pytest.raises(ValueError, match="FunctionTransformer cannot be saved"):
        lc.save(Chain(transformer=FunctionTransformer(lambda X: X)).fit(X, Y), saved)
    assert lc.load(saved).transformer is None


def test_a_failed_save_leaves_the_earlier_file(saved, monkeypatch):
    before = saved.read_bytes()

    def interrupt(*arguments):
        raise KeyboardInterrupt

    monkeypatch.setattr(zipfile.ZipFile, "writestr", interrupt)
    with pytest.raises(KeyboardInterrupt):
        lc.save(Chain().fit(X, Y[:, :2]), saved)
    assert saved.read_bytes() == before and list(saved.parent.iterdir()) == [saved]


@pytest.mark.parametrize("name", BUILT_IN)
def test_changed_documents_load_or_fail_cleanly(tmp_path, name):
    model, features = BUILT_IN[name]
    lc.save(model.fit(features, Y), tmp_path / "model")
    check_mutations(tmp_path / "model", tmp_path / "changed", features)


@pytest.mark.parametrize("name", ["version1/forest", "version1/rbf", "version2/hierarchy"])
def test_changed_old_documents_load_or_fail_cleanly(tmp_path, name):
    path = Path(__file__).parent / f"{name}.lc"
    check_mutations(path, tmp_path / "changed", pd.read_csv(path.parent / "rows.csv"))


def check_mutations(path, changed, features, n_mutations=120):
    """Any value of the document may be wrong. Nothing but a ValueError may come of it."""
    rng = np.random.default_rng(0)
    values = [
        None,
        0,
        1,
        -1,
        2,
        10**12,
        0.5,
        "",
        "<i8",
        "|i1",
        [],
        [-1],
        [1, -1],
        {},
        {"tuple": []},
        True,
    ]

    def places(node):
        for key in range(len(node)) if isinstance(node, list) else node:
            yield node, key
            if isinstance(node[key], list | dict):
                yield from places(node[key])

    def mutate(document):
        choices = list(places(document))
        node, key = choices[rng.integers(len(choices))]
        node[key] = values[rng.integers(len(values))]

    refused = 0
    for _ in range(n_mutations):
        changed.write_bytes(rewritten(path, mutate))
        try:
            loaded = lc.load(changed)
        except InputError:
            refused += 1
            continue
        try:
            assert set(np.unique(loaded.predict(features[:3]))) <= {0, 1}
        except ValueError:
            refused += 1
    assert refused > n_mutations / 2


@pytest.mark.parametrize("name", ["auto", "auto on a table", "scores", "targets", "auto targets"])
def test_changed_arrays_load_or_fail_cleanly(tmp_path, name, n_mutations=150):
    """Under `make test-bounds`, a kernel that reads outside an array raises an IndexError."""
    model, features = BUILT_IN[name]
    path, changed, rng = tmp_path / "model", tmp_path / "changed", np.random.default_rng(0)
    lc.save(model.fit(features, Y), path)
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    blobs, refused = [name for name, blob in members.items() if "/" in name and len(blob) >= 4], 0
    for _ in range(n_mutations):
        blob = bytearray(members[chosen := rng.choice(blobs)])
        for place in 4 * rng.integers(len(blob) // 4, size=rng.integers(1, 4)):
            number = int(rng.choice([0, 1, 2, 7, 1000, 2**31 - 1, -1, -(2**31)]))
            blob[place : place + 4] = number.to_bytes(4, "little", signed=True)
        with zipfile.ZipFile(changed, "w") as archive:
            for member, content in (members | {chosen: bytes(blob)}).items():
                archive.writestr(member, content)
        try:
            with np.errstate(all="ignore"):
                assert set(np.unique(lc.load(changed).predict(features[:20]))) <= {0, 1}
        except InputError:
            refused += 1
    assert 0 < refused < n_mutations
