"""Each test has a process of its own, since the libraries read their switches as they load."""

import json
import os
import subprocess
import sys

import pytest
from tiny_encoder import build

SWITCHES = ["HF_HUB_DISABLE_TELEMETRY", "ORT_DISABLE_TELEMETRY"]
USES = {
    "training": "Embedding.fetch('.')",
    "predicting": "Embedding('.', 'any digest').transform(['a dog'])",
}
# It ends the process just before ONNX Runtime would load, so no failure can send anything.
WATCHER = """
import json, os, sys

def watch(event, details):
    if event == "import" and details[0] == "onnxruntime":
        from huggingface_hub import constants

        told = [constants.HF_HUB_DISABLE_TELEMETRY, os.environ.get("ORT_DISABLE_TELEMETRY")]
        print(json.dumps(told), flush=True)
        os._exit(0)

sys.addaudithook(watch)
"""
STAND_IN = """
import sys, types
from importlib.machinery import ModuleSpec

runtime = sys.modules["onnxruntime"] = types.ModuleType("onnxruntime")
runtime.__spec__ = ModuleSpec("onnxruntime", None)
runtime.disable_telemetry_events = lambda: sys.exit(print("true"))
"""


@pytest.fixture
def output_of(tmp_path):
    def run(start, use, **chosen):
        others = {name: value for name, value in os.environ.items() if "TELEMETRY" not in name}
        others.pop("DO_NOT_TRACK", None)
        script = f"{start}\nfrom labelchain._features.embedding import Embedding\n{USES[use]}"
        command = [sys.executable, "-c", script]
        printed = subprocess.check_output(command, cwd=build(tmp_path), env=others | chosen)
        return json.loads(printed)

    return run


@pytest.mark.parametrize("use", USES)
def test_telemetry_is_off_before_the_libraries_load(output_of, use):
    assert output_of(WATCHER, use) == [True, "1"]


def test_libraries_that_the_user_loaded_earlier_are_told_too(output_of):
    assert output_of(f"{WATCHER}\nimport huggingface_hub.constants", "training") == [True, "1"]
    assert output_of(STAND_IN, "training") is True


def test_the_users_own_choice_stands(output_of):
    assert output_of(WATCHER, "training", **dict.fromkeys(SWITCHES, "0")) == [False, "0"]
