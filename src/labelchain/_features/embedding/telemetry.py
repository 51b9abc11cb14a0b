"""Keeping the embedding libraries from reporting their use to their makers.

Each library reads a variable as it loads, and a value that the user gave it stays. The user's
program may have loaded the library already, so it is also told directly.
"""

import os
from types import ModuleType


def switch_off_hub_telemetry() -> None:
    """The hub's switch also serves hf-xet, transformers and sentence-transformers."""
    if os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1") == "1":
        from huggingface_hub import constants

        constants.HF_HUB_DISABLE_TELEMETRY = True


def onnxruntime_without_telemetry() -> ModuleType:
    """Import ONNX Runtime. Only the variable can stop the event that it sends as it starts."""
    is_off = os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1") == "1"
    import onnxruntime

    if is_off:
        onnxruntime.disable_telemetry_events()
    return onnxruntime
