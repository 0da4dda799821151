"""The docs' commands and Python examples run, and give the output that the docs show."""

import os
import pathlib
import re
import subprocess
import sys

import pytest
from support import ROOT, need_host_compiler

PAGES = sorted([*ROOT.glob("*.md"), *(ROOT / "docs").glob("*.md")])


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


def pages_with(language):
    """Run a test for each of the manual's pages with such examples. architecture.md only quotes the source."""
    pages = [page for page in PAGES if blocks(page, language) and page.name != "architecture.md"]
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.name)


def run_python(*words):
    """Each page gets its own process, since an example may install warplens as the GPU."""
    done = subprocess.run([sys.executable, *words], cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


COMMANDS = [
    (line, output)
    for page in PAGES
    for block in blocks(page, "console")
    for line, output in re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", block, re.MULTILINE)
]


@pytest.mark.parametrize(("line", "output"), COMMANDS, ids=[line[:60] for line, _ in COMMANDS])
def test_output_is_as_shown(line, output):
    if "nvcc " in line:
        need_host_compiler()
    path = f"{pathlib.Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    environment = os.environ | {"PATH": path, "COLUMNS": "120"}
    done = subprocess.run(line, shell=True, cwd=ROOT, env=environment, capture_output=True, text=True)
    pattern = "".join(r"(?:.*\n)*?" if row == "..." else re.escape(row) + r" *\n" for row in output.splitlines())
    assert re.fullmatch(pattern, done.stdout), done.stdout + done.stderr


@pages_with("python")
def test_python_examples_run(page):
    run_python("-c", "".join(blocks(page, "python")))


@pages_with("pycon")
def test_python_sessions_are_as_shown(page, tmp_path):
    (sessions := tmp_path / "sessions.txt").write_text("\n".join(blocks(page, "pycon")))
    run_python("-m", "doctest", sessions)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"(?s)```.*?```", "", page.read_text())
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)(?:#([^)]+))?\)", prose):
        path = page.parent / (target or page.name)
        assert path.exists()
        headings = re.findall(r"(?m)^#+ (.*)", path.read_text().lower()) if anchor else []
        assert not anchor or anchor in [re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings]


def test_every_tool_that_is_named_exists():
    named = {tool for page in PAGES for tool in re.findall(r"python -m tools (\w+) ([a-z][a-z-]*)", page.read_text())}
    paths = [ROOT / "tools" / job / f"{name.replace('-', '_')}.py" for job, name in named]
    assert paths and [path for path in paths if not path.exists()] == []
