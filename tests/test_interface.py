"""Released names, signatures and flags. A line of interface.txt goes only by the changelog."""

import doctest
import inspect
from pathlib import Path

import pytest
import typer

import labelchain as lc
from labelchain._commands.cli.app import app

PINNED = Path(__file__).with_name("interface.txt")


def parameters(owner, function):
    yield owner
    for place, parameter in enumerate(inspect.signature(function).parameters.values()):
        if parameter.name != "self" and not parameter.name.startswith("_"):
            position = "keyword" if parameter.kind is parameter.KEYWORD_ONLY else place
            default = "" if parameter.default is parameter.empty else f"={parameter.default!r}"
            yield f"{owner}({position}: {parameter.name}{default})"


def python_interface():
    for name in lc.__all__:
        value = getattr(lc, name)
        yield from parameters(name, value)
        ours = [base for base in getattr(value, "__mro__", ()) if "labelchain" in base.__module__]
        for member in sorted({member for base in ours for member in vars(base)}):
            if not member.startswith("_") and not member.endswith("_request"):
                found = getattr(value, member)
                owner = f"{name}.{member}"
                yield from parameters(owner, found) if inspect.isroutine(found) else [owner]


def command_interface():
    for name, command in typer.main.get_command(app).commands.items():
        yield f"labelchain {name}"
        for option in command.params:
            default = "" if option.default is None else f" = {option.default}"
            yield from (
                f"labelchain {name} {flag}{default}" for flag in option.opts + option.secondary_opts
            )


def test_the_public_interface_is_the_pinned_one():
    assert {*python_interface(), *command_interface()} == set(PINNED.read_text().splitlines())


def test_every_other_module_is_private():
    assert [path.name for path in Path(lc.__file__).parent.glob("[!_]*")] == ["py.typed"]


def routines():
    for name in lc.__all__:
        if not inspect.isclass(value := getattr(lc, name)):
            yield name, value
            continue
        for member, found in inspect.getmembers(value, inspect.isroutine):
            if not member.startswith("_") and "labelchain" in (
                getattr(found, "__module__", "") or ""
            ):
                yield f"{name}.{member}", found


@pytest.mark.parametrize(("name", "routine"), list(routines()), ids=dict(routines()).keys())
def test_a_docstring_names_the_parameters_and_the_result(name, routine):
    text = inspect.getdoc(routine) or ""
    assert "\nReturns\n---" in text
    described = text.partition("\nParameters\n---")[2].partition("\nReturns\n")[0]
    listed = {
        word.strip(" *")
        for line in described.splitlines()
        if not line.startswith(" ")
        for word in line.partition(":")[0].split(",")
    }
    assert set(inspect.signature(routine).parameters) - {"self"} <= listed


@pytest.mark.parametrize("name", [name for name in lc.__all__ if name[0].isupper()])
def test_each_class_has_an_example_that_runs(name, monkeypatch):
    monkeypatch.chdir(PINNED.parents[1])
    example = doctest.DocTestParser().get_doctest(getattr(lc, name).__doc__, {}, name, None, 0)
    failed, attempted = doctest.DocTestRunner().run(example)
    assert attempted and not failed
