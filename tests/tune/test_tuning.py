import dataclasses
import io
import json
import re
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from tiny_transformer import FILLERS, NOUNS, build

import labelchain as lc
from labelchain._auto.scorers.tuned import train_tuned
from labelchain._auto.task import FoldTask
from labelchain._features.embedding import Embedding, torch_encoder, tuning
from labelchain._features.embedding import model as model_module
from labelchain._labels.training_data import TrainingData
from labelchain._labels.values import UNKNOWN
from labelchain._util import progress

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def data(n_rows, seed=0):
    """The labels are of the first noun, so a bag of words cannot tell them."""
    rng = np.random.default_rng(seed)
    nouns = rng.integers(len(NOUNS), size=(n_rows, 2))
    texts = [
        " ".join([NOUNS[first], *rng.choice(FILLERS, rng.integers(6, 14)), NOUNS[last]])
        for first, last in nouns
    ]
    return texts, pd.DataFrame({"animal": nouns[:, 0] < 3, "dog": nouns[:, 0] == 0}).astype(int)


def chain(encoder, scorers=("logistic",), kind=lc.ProbabilisticClassifierChain, **params):
    return kind(lc.AutoLinks(list(scorers), encoder, fine_tune=True), random_state=0, **params)


def trained(encoder, texts, Y, weight=None):
    task = FoldTask.of(TrainingData(texts, np.asarray(Y, np.int8), [], weight))
    task = dataclasses.replace(task, embedding=Embedding.fetch(encoder, tunable=True))
    return train_tuned(np.array(texts, object), task), task


@pytest.fixture
def brief(monkeypatch):
    monkeypatch.setattr(tuning, "_MOST_EPOCHS", 1)


@pytest.mark.parametrize("n_rows", [400, 1200])
def test_tuning_learns_what_the_other_scorers_cannot(encoder, n_rows):
    (texts, Y), (new, truth) = data(n_rows), data(300, 1)
    plain = lc.ProbabilisticClassifierChain(lc.AutoLinks(["logistic", "embedding"], encoder))
    before = Embedding.fetch(encoder).torch_encoder().forward(new, {})
    wrong = [
        (model.fit(texts, Y).predict(new) != truth.to_numpy()).any(axis=1).mean()
        for model in (chain(encoder), plain)
    ]
    assert wrong[0] < 0.05 < 0.15 < wrong[1]
    assert_array_equal(Embedding.fetch(encoder).torch_encoder().forward(new, {}), before)


def test_tuning_needs_no_foreach_kernels(encoder, brief, monkeypatch):
    """Apple's `mps` has none. Here the processor passes for such a device."""
    usual, _ = trained(encoder, *data(60))
    for check in ("_device_has_foreach_support", "_has_foreach_support"):
        monkeypatch.setattr(torch.nn.utils.clip_grad, check, lambda *arguments: False)
    without, _ = trained(encoder, *data(60))
    assert_allclose(without.centred, usual.centred, atol=1e-3)


def test_targets_and_hierarchies(encoder):
    (texts, Y), (new, truth) = data(1200), data(200, 1)
    tree = chain(encoder, hierarchy={"dog": "animal"}).fit(texts, Y).predict(new)
    assert (tree == truth.to_numpy()).all(axis=1).mean() > 0.95
    nouns = pd.DataFrame({"noun": [text.split()[0] for text in texts + new]})
    classes = chain(encoder, kind=lc.MultiTargetChain).fit(texts, nouns[:1200]).predict(new)
    assert (classes == nouns[1200:].to_numpy()).mean() > 0.95


def test_unknown_labels_and_light_rows_teach_nothing(encoder):
    texts, Y = data(1500)
    rng, truth = np.random.default_rng(0), Y.to_numpy()
    is_light = rng.random(len(Y)) < 0.6
    stated = np.where(is_light[:, None], 1 - truth, truth)
    stated[(rng.random(Y.shape) < 0.7) & (truth == [1, 2])] = UNKNOWN
    (_, _, centred, _), task = trained(encoder, texts, stated, np.where(is_light, 1e-4, 1))
    rows = task.splits[0].test
    assert (((centred + task.base_logits[0]) > 0) == truth[rows]).mean() > 0.95


def test_held_out_labels_do_not_reach_the_encoder(encoder, brief):
    texts, Y = data(1000)
    first, task = trained(encoder, texts, Y)
    flipped = task.Y.copy()
    flipped[task.splits[0].test] ^= 1
    state = torch.get_rng_state()
    second = train_tuned(np.array(texts, object), dataclasses.replace(task, Y=flipped))
    assert len(first.centred) == 200 and first.centred.any()
    assert_array_equal(first.centred, second.centred)
    assert_array_equal(torch.get_rng_state(), state)


@pytest.mark.parametrize("n_rows", [300, 1500])
def test_shuffled_labels_accept_nothing(encoder, n_rows):
    texts, Y = data(n_rows)
    model = chain(encoder, ["tuned"]).fit(texts, np.random.default_rng(0).permutation(Y))
    new = data(300, 1)[0]
    assert not model.accept(new, 0.7).any()
    assert model.confidence(new).mean() < 0.6


def test_splitting_a_batch_into_passes_changes_no_step(encoder, brief, monkeypatch, tmp_path):
    config = build(tmp_path) / "config.json"
    steady = {"hidden_dropout_prob": 0, "attention_probs_dropout_prob": 0}
    config.write_text(json.dumps(json.loads(config.read_text()) | steady))
    monkeypatch.setattr(tuning, "_has_half_precision", lambda device: False)
    whole = trained(tmp_path, *data(200))[0].centred
    monkeypatch.setattr(torch_encoder, "_PASS_TOKENS", 50)
    assert_allclose(trained(tmp_path, *data(200))[0].centred, whole, atol=2e-3)


def test_only_the_top_layers_are_stored(tmp_path, brief):
    texts, Y = data(60)
    texts[:2] = "", "dog \ud800 " * 500
    scorer = trained(build(tmp_path, n_layers=10), texts, Y)[0].scorer
    assert {name.split(".layer.")[1].split(".")[0] for name in scorer.weights} == set("23456789")
    # Half of a surrogate pair is read as a question mark.
    broken = scorer.score(np.array(["cat \ud800"], object), slice(None))
    fresh = dataclasses.replace(scorer)
    assert_array_equal(broken, fresh.score(np.array(["cat ?"], object), slice(None)))


def test_a_saved_model_predicts_the_same_in_another_process(encoder, run, tmp_path):
    texts, Y = data(1200)
    # Character n-grams would see which noun comes first by its neighbours.
    Y.assign(text=[f"the red {text} red the" for text in texts]).to_csv("rows.csv", index=False)
    options = "--labels", "animal,dog", "--learner", "auto", "--embed", encoder, "--fine-tune"
    assert re.search(r"tuned \d+%", run("train", "rows.csv", *options, "-o", "model.lc").out)
    words = "predict", "model.lc", "rows.csv", "--marginals"
    other = subprocess.run([sys.executable, "-m", "labelchain", *words], capture_output=True)
    # A remembered vector was made in another batch, which can change its last digits.
    model_module._loaded.cache_clear()
    assert other.stdout.decode().splitlines() == run(*words).out.splitlines()
    assert b"skops" not in zipfile.ZipFile("model.lc").read("labelchain.json")


def test_a_frozen_file_keeps_its_predictions(run, monkeypatch):
    folder = Path(__file__).parent / "version3"
    monkeypatch.setenv("LABELCHAIN_EMBEDDING", str(folder / "encoder"))
    printed = run(
        "predict", folder / "tuned.lc", folder / "rows.csv", "--marginals", "--probability"
    )
    expected = pd.read_csv(folder / "tuned.csv")
    pd.testing.assert_frame_equal(pd.read_csv(io.StringIO(printed.out)), expected, rtol=1e-3)


def test_the_model_in_memory_and_its_file_agree(encoder, tmp_path, brief):
    texts, Y = data(1000)
    lc.save(model := chain(encoder, ["tuned"]).fit(texts, Y), tmp_path / "model.lc")
    assert_allclose(lc.load(tmp_path / "model.lc").predict_proba(texts), model.predict_proba(texts))


def test_weights_that_do_not_fit_are_refused(encoder, brief):
    scorer = trained(encoder, *data(60))[0].scorer
    name, values = next(iter(scorer.weights.items()))
    with pytest.raises(ValueError, match="damaged"):
        dataclasses.replace(scorer, weights={name: values * np.nan})
    for weights in ({name: values[1:]}, {"other": values}):
        with pytest.raises(ValueError, match="do not fit"):
            dataclasses.replace(scorer, weights=weights).score(np.array(["dog"]), slice(0, 1))


def test_it_tells_the_time_left_and_stops_on_ctrl_c(encoder, monkeypatch, capsys):
    def listen(title, done):
        if "left" in title and done > 0.05:
            raise KeyboardInterrupt

    monkeypatch.setattr(progress, "_FIRST_LINE_SECONDS", 0)
    n_threads, model = torch.get_num_threads(), chain(encoder, n_jobs=1)
    with progress.listening(listen), pytest.raises(KeyboardInterrupt):
        model.fit(*data(1000))
    assert "s left." in capsys.readouterr().err
    assert torch.get_num_threads() == n_threads
    assert not hasattr(model, "classes_")
