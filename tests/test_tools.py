"""The tools start, and they stay apart from the tests."""

import ast
import subprocess
import sys

import pytest
from support import ROOT, need_module

TEST_MODULES = {"tests", *(path.stem for path in (ROOT / "tests/helpers").glob("*.py"))}
ASK_EVERY_TOOL_FOR_HELP = """
from tools.__main__ import JOBS, main, tools_of
for job in JOBS:
    for name in tools_of(job):
        try:
            main([job, name, "--help"])
        except SystemExit as end:
            assert not end.code
"""


def python(*arguments):
    return subprocess.run([sys.executable, *arguments], cwd=ROOT, capture_output=True, text=True)


def imported_packages(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name.partition(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and not node.level:
            yield node.module.partition(".")[0]


@pytest.mark.parametrize(
    ("folder", "forbidden"),
    [("tests", {"tools"}), ("tools", TEST_MODULES), ("harness", {"tools", "pytest", *TEST_MODULES})],
    ids=["tests", "tools", "harness"],
)
def test_tests_and_tools_share_only_the_harness(folder, forbidden):
    paths = list((ROOT / folder).rglob("*.py"))
    assert paths and [path for path in paths if forbidden & set(imported_packages(path))] == []


def test_every_listed_tool_gives_help():
    need_module("cuda")
    listed = [line.split()[0] for line in python("-m", "tools").stdout.splitlines() if line.startswith("  ")]
    helped = python("-c", ASK_EVERY_TOOL_FOR_HELP)
    assert helped.returncode == 0, helped.stderr
    usages = [line.split()[5] for line in helped.stdout.splitlines() if line.startswith("usage: python -m tools ")]
    assert "speed" in listed and usages == listed


def test_an_unknown_tool_is_an_error():
    done = python("-m", "tools", "benchmark", "nothing")
    assert done.returncode == 2 and "There is no tool `benchmark nothing`" in done.stderr
