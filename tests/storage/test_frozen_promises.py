"""Calibrated models keep the answers that their own version gave. Never regenerate their files.

For format 3, release 7217345 wrote each NAME.lc, and answered NAME-rows.csv in NAME.csv. The rows
include the nearest on both sides of the threshold for `--accept`.
"""

import io
import json
from pathlib import Path

import pandas as pd
import pytest
from numpy.testing import assert_allclose

import labelchain as lc

FOLDER = Path(__file__).parent / "version3" / "promises"
COVERAGE = 0.95
# The precision that each model was asked for.
PRECISIONS = {
    "text": 0.81,  # auto
    "table": 0.71,  # auto
    "embedding": 0.52,  # auto, on the ONNX encoder in this folder, which pools by the maximum
    "logistic": 0.87,  # --calibrate
    "logits": 0.98,  # --learner scores
    "floors": 0.97,  # the same, with a low and a high floor on recall, and a low one on precision
}

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


@pytest.fixture(autouse=True)
def encoder(monkeypatch):
    monkeypatch.setenv("LABELCHAIN_EMBEDDING", str(FOLDER / "encoder"))


def released(name):
    return pd.read_csv(FOLDER / f"{name}.csv")


def tolerance(name):
    """ONNX Runtime works in single precision, and its last digits depend on the processor."""
    return 1e-3 if name == "embedding" else 1e-6


@pytest.mark.parametrize("name", PRECISIONS)
def test_the_command_accepts_and_covers_as_it_did(run, name):
    files = FOLDER / f"{name}.lc", FOLDER / f"{name}-rows.csv"
    promises = "--accept", PRECISIONS[name], "--cover", COVERAGE
    printed = run("predict", *files, "--probability", "--marginals", *promises)
    expected = released(name).drop(columns="familiar")
    found = pd.read_csv(io.StringIO(printed.out)).drop(columns=["review", "review_weight"])
    pd.testing.assert_frame_equal(found, expected, rtol=tolerance(name))


@pytest.mark.parametrize("name", PRECISIONS)
def test_python_answers_as_it_did(name):
    model, expected = lc.load(FOLDER / f"{name}.lc"), released(name)
    rows = pd.read_csv(FOLDER / f"{name}-rows.csv")
    assert model.familiar(rows).tolist() == expected["familiar"].tolist()
    assert model.accept(rows, PRECISIONS[name]).tolist() == expected["accepted"].tolist()
    sizes = [len(json.loads(sets)) for sets in expected["cover"]]
    assert list(map(len, model.cover(rows, COVERAGE))) == sizes
    answers = pd.DataFrame(model.answer(rows.to_dict("records"), PRECISIONS[name]))
    for key in ("familiar", "accepted", "confidence"):
        assert_allclose(answers[key], expected[key], rtol=tolerance(name), err_msg=key)


@pytest.mark.parametrize("name", PRECISIONS)
def test_the_rows_have_every_outcome(name):
    expected = released(name)
    outcomes = set(zip(expected["familiar"], expected["accepted"], strict=True))
    assert outcomes == {(True, True), (True, False), (False, False)}
    assert len({len(json.loads(sets)) for sets in expected["cover"]}) > 1


def test_floors_keep_their_stored_thresholds():
    thresholds = lc.load(FOLDER / "floors.lc").thresholds_.to_dict()
    assert thresholds == pytest.approx(
        {"billing": 0.998303472415428, "refund": 0.006553328041054803, "urgent": 0.1120199832617431}
    )


@pytest.mark.parametrize("name", ["recalibrated", "floors", "logits"])
def test_format_4_keeps_its_promises_and_knows_its_training_rows(run, name):
    """Version 2.0 wrote these. The first five rows are odd, and the last six copy training rows."""
    folder = Path(__file__).parent / "version4"
    files = folder / f"{name}.lc", folder / "rows.csv"
    promises = "--accept", 0.8, "--cover", 0.9, "--tag-precision", 0.95, "--tag-recall", 0.95
    found = pd.read_csv(io.StringIO(run("predict", *files, *promises).out))
    pd.testing.assert_frame_equal(found, pd.read_csv(folder / f"{name}-promises.csv"), rtol=1e-6)
    scored = json.loads(run("score", *files, "--json").out)
    assert (scored["seen_rows"], scored["labels"]) == (6, 3)
