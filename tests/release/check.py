"""Check both promises against the released source, whose folder is the one argument."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

HERE = Path(__file__).resolve().parent
TODAY, RELEASE = HERE.parents[1], Path(sys.argv[1]).resolve()
# Marginals of many labels are estimates, and the release's standard error there is up to 0.004.
SAMPLED = 0.015
# Two solvers that both converge differ by this much in a probability.
REFITTED = 2e-3


def run(source, *words):
    environment = os.environ | {"PYTHONPATH": str(source / "src")}
    where = "import labelchain; print(labelchain.__file__)"
    found = subprocess.check_output([sys.executable, "-c", where], env=environment, text=True)
    assert Path(found.strip()).is_relative_to(source / "src"), found
    return subprocess.check_output([sys.executable, HERE / "program.py", *words], env=environment)


def faults(promise, released, today, tolerance):
    for name, expected in released.items():
        found, slack = today.get(name), SAMPLED if name.endswith("sampled") else tolerance
        if np.shape(found) != np.shape(expected):
            yield f"{promise}, {name}: missing, or of another shape"
        elif not np.allclose(found, expected, rtol=0, atol=slack):
            yield f"{promise}, {name}: off by {np.abs(np.subtract(found, expected)).max():.2g}"


def pinned(source):
    return set((source / "tests" / "interface.txt").read_text().splitlines())


with tempfile.TemporaryDirectory() as old, tempfile.TemporaryDirectory() as new:
    run(RELEASE, "train", old)
    run(TODAY, "train", new)
    released, opened, rerun = (
        json.loads(run(source, "answer", folder))
        for source, folder in [(RELEASE, old), (TODAY, old), (TODAY, new)]
    )
broken = [
    *(f"No longer in the interface: {line}" for line in sorted(pinned(RELEASE) - pinned(TODAY))),
    *faults("Saved models", released, opened, 1e-6),
    *faults("Programs", released, rerun, REFITTED),
]
sys.exit("\n".join(broken) or print(f"Both promises hold, over {len(released)} answers."))
