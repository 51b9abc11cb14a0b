"""Check both promises against the source of each release."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

HERE = Path(__file__).resolve().parent
TODAY = HERE.parents[1]
# Each program, and the first version that can run it.
PROGRAMS = {"program.py": (1, 0), "second_program.py": (1, 1), "third_program.py": (1, 2)}
# Marginals of many labels are estimates, and version 1.0's standard error there is up to 0.004.
SAMPLED = 0.015
# Two solvers that both converge differ by this much in a probability.
REFITTED = 2e-3
# Lines that have left interface.txt, by how they start, and what the changelog says of each.
WITHDRAWN = {
    "labelchain train --learner =": "Add `--learner logistic`",
    "labelchain evaluate --learner =": "Add `--learner logistic`",
    "labelchain evaluate --group-copies =": "Use `--no-group-copies`",
    "labelchain train --unknown-if-absent =": "`--no-unknown-if-absent`",
    "labelchain evaluate --unknown-if-absent =": "`--no-unknown-if-absent`",
    "read_dataset(keyword: unknown_if_absent=": "`unknown_if_absent=False`",
    "evaluate(keyword: groups=": "`groups=None`",
    "RbfFeatures.from_state": "Use `save` on the model",
    "RbfFeatures.to_state": "Use `save` on the model",
    "TableFeatures.from_state": "Use `save` on the model",
    "TableFeatures.to_state": "Use `save` on the model",
}


def run(source, *words):
    environment = os.environ | {"PYTHONPATH": str(source / "src")}
    return subprocess.check_output([sys.executable, *words], env=environment, text=True)


def version(source):
    """Also make sure that this source is the one that runs, and not an installed one."""
    asked = "import labelchain as lc; print(lc.__file__); print(lc.__version__)"
    file, number = run(source, "-c", asked).splitlines()
    assert Path(file).is_relative_to(source / "src"), file
    return tuple(map(int, number.split(".")[:2]))


def differences(expected, found, slack):
    """Compare JSON values. An object may have gained keys."""
    if isinstance(expected, dict) and isinstance(found, dict):
        for key, value in expected.items():
            inner = differences(value, found[key], slack) if key in found else ["missing"]
            yield from (f"{key}: {difference}" for difference in inner)
    elif isinstance(expected, list) and isinstance(found, list):
        if len(found) != len(expected):
            yield f"{len(found)} items, not {len(expected)}"
        for pair in zip(expected, found, strict=False):
            yield from differences(*pair, slack)
    elif found != expected:
        are_numbers = isinstance(expected, int | float) and isinstance(found, int | float)
        if not (are_numbers and abs(found - expected) <= slack):
            yield f"{found!r:.60}, not {expected!r:.60}"


def faults(promise, released, today, tolerance):
    for name, expected in released.items():
        slack = SAMPLED if name.endswith("sampled") else tolerance
        if first := next(differences({name: expected}, today, slack), None):
            yield f"{promise}, {first}"


def pinned(source):
    return set((source / "tests" / "interface.txt").read_text().splitlines())


def check_program(release, program, same):
    with tempfile.TemporaryDirectory() as old, tempfile.TemporaryDirectory() as new:
        run(release, program, "train", old)
        run(TODAY, program, "train", new)
        released, opened, rerun = (
            json.loads(run(source, program, "answer", folder))
            for source, folder in [(release, old), (TODAY, old), (TODAY, new)]
        )
    fixed = {name: one for name, one in released.items() if same or not name.endswith("learned")}
    print(f"{release.name}, {program.name}: {len(released)} answers, {len(fixed)} after retraining")
    # Cross-validating a clone trains new models, so no saved one gives those answers.
    stored = {name: one for name, one in released.items() if not name.endswith("cv=2, learned")}
    yield from faults("Saved models", stored, opened, 1e-6)
    yield from faults("Programs", fixed, rerun, REFITTED)


def check(release, same):
    changelog = (TODAY / "CHANGELOG.md").read_text("utf-8")
    announced = tuple(start for start, step in WITHDRAWN.items() if step in changelog)
    for line in sorted(pinned(release) - pinned(TODAY)):
        if not line.startswith(announced):
            yield f"No longer in the interface: {line}"
    released = version(release)
    assert released <= version(TODAY)
    for program, since in PROGRAMS.items():
        if since <= released:
            yield from check_program(release, HERE / program, same)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("releases", nargs="+", type=Path, help="folders of released source")
    parser.add_argument(
        "--same", action="store_true", help="also compare what a later release may learn better"
    )
    options = parser.parse_args()
    broken = [
        f"{release.name}: {fault}"
        for release in options.releases
        for fault in check(release.resolve(), options.same)
    ]
    sys.exit("\n".join(broken) or print("Both promises hold."))
