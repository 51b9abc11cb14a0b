"""Tagging pictures, through tiny vision models that are made here."""

import base64
import io
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
import transformers
from drawn_pictures import album, drawn, encoded
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

import labelchain as lc
from labelchain._commands.recipe import Decision
from labelchain._commands.saved_model import SavedModel
from labelchain._commands.service.requests import Refusal, ServedModel
from labelchain._features.embedding import Embedding
from labelchain._features.embedding.picture_encoder import PictureEncoder
from labelchain._model.records import Asked
from labelchain._util.errors import InputError

CONFIGURATIONS = {
    "vit": transformers.ViTConfig(
        hidden_size=24,
        num_hidden_layers=1,
        num_attention_heads=2,
        intermediate_size=32,
        image_size=32,
        patch_size=8,
    ),
    "resnet": transformers.ResNetConfig(embedding_size=8, hidden_sizes=[16], depths=[1]),
}
DOWNLOADED = os.environ.get("LABELCHAIN_TEST_PICTURE_MODELS", "").split()


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folders = {name: tmp_path_factory.mktemp(name) for name in CONFIGURATIONS}
    settings = {"image_processor_type": "ViTImageProcessor", "size": {"height": 32, "width": 32}}
    for name, configuration in CONFIGURATIONS.items():
        torch.manual_seed(0)
        transformers.AutoModel.from_config(configuration).save_pretrained(folders[name])
        (folders[name] / "preprocessor_config.json").write_text(json.dumps(settings))
    return folders


@pytest.fixture
def trained(run, tmp_path, models):
    """Train m.lc, and return the options that read the pictures of new.csv."""
    album(tmp_path, range(1000, 1100), "new.csv")
    folder = ["--picture-folder", "images"]
    options = ["--labels", "red,blue", "--picture-model", models["vit"], *folder]
    run("train", album(tmp_path, range(200)), *options, "-o", "m.lc")
    return folder


def pictures(seeds):
    drawings, labels = zip(*map(drawn, seeds), strict=True)
    return list(drawings), np.array(labels)


@pytest.mark.parametrize("name", [*CONFIGURATIONS, *DOWNLOADED])
def test_vectors_are_those_of_the_models_own_processor_and_network(models, name):
    source, drawings = models.get(name, name), [drawn(k, (300 + 40 * k, 260))[0] for k in range(3)]
    processor = transformers.AutoImageProcessor.from_pretrained(source)
    network = transformers.AutoModel.from_pretrained(source).eval()
    with torch.no_grad():
        found = network(**processor(drawings, return_tensors="pt"))
    states = found.last_hidden_state
    pooled = (
        [found.pooler_output.flatten(1)]
        if states.ndim == 4
        else [states[:, 0], states[:, 1:].mean(1)]
    )
    expected = torch.nn.functional.normalize(torch.cat(pooled, dim=1))
    assert_allclose(
        Embedding.fetch(source, for_pictures=True).transform(drawings), expected, atol=1e-5
    )


def test_a_list_of_pictures_is_learned_and_each_is_embedded_once(models, monkeypatch):
    counts, embed = [], PictureEncoder._embed
    monkeypatch.setattr(PictureEncoder, "_embed", lambda *a: counts.append(len(a[1])) or embed(*a))
    model = lc.ProbabilisticClassifierChain(lc.AutoLinks(picture_model=models["resnet"]))
    report = lc.evaluate(model, *pictures(range(2000, 2120)), cv=3)
    assert (report.summary["subset_loss"][0] < 0.1, sum(counts)) == (True, 120)


def test_pictures_beside_text_and_numbers_and_blank_ones(models):
    drawings, Y = pictures(range(160))
    rng = np.random.default_rng(0)
    sizes, is_urgent = rng.random(160), rng.random(160) < 0.5
    texts = [
        f"please {'hurry' if one else 'wait'} with job w{k % 7}" for k, one in enumerate(is_urgent)
    ]
    X = pd.DataFrame({"photo": pd.Series([None, *drawings[1:]]), "note": texts, "size": sizes})
    Y = np.column_stack([Y, is_urgent, sizes > 0.5])
    model = lc.ProbabilisticClassifierChain(
        lc.AutoLinks(picture_model=models["vit"]), random_state=0
    )
    assert model.fit(X[:120], Y[:120]).score(X[120:], Y[120:]) > 0.8
    assert model.predict(X[:1]).shape == (1, 4)
    found = lc.inspect(model, X[120:], Y[120:]).columns.groupby("label")["column"].first()
    assert found.tolist() == ["photo", "photo", "note", "size"]
    assert lc.explain(model, X, 130).reasons


def test_a_saved_model_predicts_the_same_in_another_process_and_folder(run, trained, tmp_path):
    here = run("predict", "m.lc", "new.csv", *trained, "--marginals", "--accept", "0.9").out
    shutil.copytree("images", other := tmp_path / "other")
    for name in ("m.lc", "new.csv"):
        shutil.move(name, other)
    shutil.rmtree("images")
    command = [sys.executable, "-m", "labelchain", "predict", "m.lc", "new.csv", "--marginals"]
    there = subprocess.run(
        [*command, "--accept", "0.9"], cwd=other, capture_output=True, check=True
    )
    frames = pd.read_csv(io.StringIO(here)), pd.read_csv(io.BytesIO(there.stdout))
    pd.testing.assert_frame_equal(*frames, atol=1e-4)
    assert frames[0]["accepted"].mean() > 0.8


def test_copies_are_left_out_and_strange_pictures_are_unfamiliar(trained):
    model, (drawings, _) = lc.load("m.lc"), pictures(range(1000, 1100))
    noise = np.random.default_rng(0).integers(256, size=(200, 200, 3), dtype=np.uint8)
    strange = [Image.new("RGB", (90, 90), "white"), Image.fromarray(noise), None]
    familiar = model.familiar(pd.DataFrame({"file": pd.Series([*strange, *drawings])}))
    assert (familiar[:3].any(), familiar[3:].mean() > 0.93) == (False, True)
    drawings, Y = pictures(range(150, 250))
    X = pd.DataFrame(
        {"file": [encoded(one.resize((72, 48)), "JPEG", quality=90) for one in drawings]}
    )
    assert lc.evaluate(model, X, Y, cv="prefit").predictions["row"].tolist() == [*range(50, 100)]


def test_the_review_loop_and_the_reports_thumbnails(run, trained):
    keep = ["--keep", "file", "--accept", "0.9", "--spot-check", "0.5"]
    run("predict", "m.lc", "new.csv", *trained, *keep, "-o", "log.csv")
    log = pd.read_csv("log.csv")
    checked = log.index[log["review"] == "spot check"]
    log.loc[checked[:2], "red"] ^= 1
    log.to_csv("log.csv", index=False)
    run("calibrate", "m.lc", "log.csv", *trained, "-o", "next.lc")
    run("score", "m.lc", "log.csv", *trained, "--report", "r.html")
    page = Path("r.html").read_text()
    assert (page.count('<img alt="" src="data:image/jpeg;base64,'), str(Path.cwd()) in page) == (
        2,
        False,
    )


def test_the_service_takes_bytes_and_never_a_path(trained, tmp_path):
    served = ServedModel(SavedModel(tmp_path / "m.lc", (), Decision()), Asked(0.9))
    served.warm_up()
    path, model = tmp_path / "images" / "1000.png", lc.load("m.lc")
    url = f"data:image/png;base64,{base64.b64encode(path.read_bytes()).decode()}"
    assert served.respond({"file": url}) == model.answer({"file": path}, accept=0.9)
    assert_array_equal(*(model.predict_tags({"file": one}) for one in (Image.open(path), path)))
    for cell in (str(path), "images/1000.png", path.as_uri(), url[:200], 7):
        with pytest.raises(Refusal) as refusal:
            served.respond([{"file": url}, {"file": cell}])
        assert (refusal.value.row, refusal.value.column) == (1, "file")


def test_the_model_is_pinned_and_brings_no_code(models, tmp_path, monkeypatch):
    folder = shutil.copytree(models["vit"], tmp_path / "model")
    embedding, (drawings, _) = Embedding.fetch(folder, for_pictures=True), pictures([0])
    settings = json.loads((file := folder / "preprocessor_config.json").read_text())
    file.write_text(json.dumps(settings | {"image_mean": [0, 0, 0]}))
    with pytest.raises(InputError, match="not the one that this model was trained with"):
        embedding.transform(drawings)
    monkeypatch.setenv("LABELCHAIN_PICTURE_MODEL", str(models["vit"]))
    assert embedding.transform(drawings).shape == (1, 48)
    (folder / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    own = {"model_type": "own", "auto_map": {"AutoConfig": "own.C", "AutoModel": "own.M"}}
    (folder / "config.json").write_text(json.dumps(own))
    with pytest.raises(InputError, match="code of its own"):
        Embedding.fetch(folder, for_pictures=True)
    assert not (tmp_path / "ran").exists()


def test_a_picture_without_its_caption_is_familiar_if_training_had_such(models):
    drawings, Y = pictures(range(260))
    captions = [f"a photo from trip w{k % 7}" if k % 2 else "" for k in range(260)]
    X = pd.DataFrame({"photo": pd.Series(drawings), "caption": captions})
    learner = lc.AutoLinks(picture_model=models["vit"])
    model = lc.ProbabilisticClassifierChain(learner, random_state=0).fit(X[:200], Y[:200])
    assert model.familiar(X[200::2]).mean() > 0.8


def test_a_frozen_file_keeps_its_answers(run, tmp_path, monkeypatch):
    """Version 2.0 wrote it, on a network of random weights."""
    folder = Path(__file__).parent / "version4"
    monkeypatch.setenv("LABELCHAIN_PICTURE_MODEL", str(folder / "vision"))
    words = album(tmp_path, range(1000, 1020)), "--picture-folder", "images", "--marginals"
    printed = run("predict", folder / "pictures.lc", *words, "--accept", 0.8)
    found, expected = map(pd.read_csv, (io.StringIO(printed.out), folder / "pictures.csv"))
    pd.testing.assert_frame_equal(found, expected, atol=1e-3)
