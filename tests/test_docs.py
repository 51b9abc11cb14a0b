"""The manual's examples run, and its links and reference are complete."""

import re
import shlex
import shutil
from pathlib import Path

import pytest
import typer

import labelchain as lc
from labelchain._commands.cli.app import app

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
# `sh` and `python` blocks run anywhere. `shell` blocks need a download, a cluster or minutes.
EXAMPLE = re.compile(r"^```(sh|python)\n(.*?)^```", re.DOTALL | re.MULTILINE)
# Pages share some slow evaluations. No later example reads their output, so each runs once.
EVALUATED = set()


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if EXAMPLE.search(page.read_text("utf-8"))],
    ids=lambda page: page.name,
)
def test_examples_run(run, page):
    shutil.copytree(ROOT / "examples", "examples")
    namespace = {}
    for language, code in EXAMPLE.findall(page.read_text("utf-8")):
        if language == "python":
            exec(code, namespace)
            continue
        for line in code.replace("\\\n", "").splitlines():
            program, *words = shlex.split(line, comments=True)
            assert program == "labelchain"
            if line not in EVALUATED:
                run(*words)
            if words[0] == "evaluate":
                EVALUATED.add(line)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        path = page.parent / target if target else page
        assert path.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


def test_the_reference_names_everything_public():
    text = "".join(
        (ROOT / "docs" / name).read_text("utf-8") for name in ("reference.md", "formats.md")
    )
    commands = typer.main.get_command(app).commands.values()
    flags = {flag for command in commands for p in command.params for flag in p.opts if "-" in flag}
    assert [name for name in [*lc.__all__, *flags] if name not in text] == []
