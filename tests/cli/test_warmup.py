import ast
import inspect
import json
import pkgutil
import re
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import pytest
from numba.core.dispatcher import Dispatcher

import labelchain
from labelchain._util.jit import KernelCache, cache_folder, kernel_sources

EXAMPLES = Path(__file__).parents[2] / "examples"
# Runs commands in turn, and notes for each what it asks of the cache. A new process is needed,
# since this one holds the kernels of other tests.
RECORD = """
import json, sys
from labelchain._util.jit import KernelCache
from labelchain._commands.cli.app import main

load, asked = KernelCache.load_overload, []

def record(self, signature, context):
    asked[-1].append(f"{self._module}.{self._name}")
    return load(self, signature, context)

KernelCache.load_overload = record
for command in json.loads(sys.argv[1]):
    asked.append([])
    try:
        main(command)
    except SystemExit as ending:
        assert not ending.code
print(json.dumps(asked))
"""


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    """Return the remarks of a process, and the kernels that `warmup` and later commands load."""
    train = ["train", f"{EXAMPLES}/many_tickets.csv", "--tags", "tags", "--learner", "auto"]
    predict = ["predict", "m.lc", f"{EXAMPLES}/new_tickets.csv", "--accept", "0.9"]
    commands = [["warmup"], [*train, "-o", "m.lc"], predict]
    done = subprocess.run(
        [sys.executable, "-c", RECORD, json.dumps(commands)],
        cwd=tmp_path_factory.mktemp("warmup"),
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    warmed, *later = json.loads(done.stdout.splitlines()[-1])
    return done.stderr, warmed, later


@pytest.fixture(scope="module")
def kernels():
    """Every kernel and inner step, by its full name."""
    found = {}
    for entry in pkgutil.walk_packages(labelchain.__path__, "labelchain."):
        spec = entry.module_finder.find_spec(entry.name)
        if "_util.jit" in Path(spec.origin).read_text("utf-8"):
            for value in vars(import_module(entry.name)).values():
                if isinstance(value, Dispatcher):
                    found[f"{value.__module__}.{value.__name__}"] = value
    return found


def globals_of(kernel):
    """Return the values that a kernel's code names."""
    known = kernel.py_func.__globals__
    return {name: known[name] for name in kernel.py_func.__code__.co_names if name in known}


def test_warmup_names_the_cache_that_it_filled(recorded):
    assert f"cached in {cache_folder()}." in recorded[0]


def test_warmup_compiles_every_kernel(recorded, kernels):
    # A cached kernel holds the code of those that it calls, so they are not loaded beside it.
    reached, waiting = set(), [kernels[name] for name in recorded[1]]
    while waiting:
        reached.add(kernel := waiting.pop())
        called = {own for own in globals_of(kernel).values() if isinstance(own, Dispatcher)}
        waiting += called - reached
    cached = {name for name, own in kernels.items() if isinstance(own._cache, KernelCache)}
    assert len(cached) > 40
    assert [name for name in cached if kernels[name] not in reached] == []


def test_after_warmup_a_first_model_needs_no_other_signature(recorded):
    assert recorded[2] == [[], []]


def test_kernels_read_only_what_the_caches_key_covers(kernels):
    sources = set(kernel_sources())
    for kernel in kernels.values():
        path = Path(inspect.getfile(kernel.py_func))
        assert path in sources
        used = {*globals_of(kernel), *re.findall(r"\w+", str(kernel.py_func.__annotations__))}
        for node in ast.parse(path.read_bytes()).body:
            is_ours = isinstance(node, ast.ImportFrom) and node.module.startswith("labelchain")
            if is_ours and used & {alias.asname or alias.name for alias in node.names}:
                origin = Path(inspect.getfile(import_module(node.module)))
                assert origin in sources, f"{kernel.__name__} reads from {node.module}"
