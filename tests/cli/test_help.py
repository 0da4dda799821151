"""What every verb has in common: its help, its examples and completion."""

import json
import os
import pathlib
import shutil
import subprocess
import sys

import click
import pytest
from support import RECORDED, ROOT, command

from warplens import cli
from warplens.cli.examples import EXAMPLES

ENVIRONMENT = os.environ | {"PATH": f"{pathlib.Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}


def test_help_gives_each_verb_a_whole_line_in_80_columns(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    _, out, _ = command(capsys, "--help")
    lines = dict(line.split(maxsplit=1) for line in out.split("Commands:\n")[1].splitlines())
    assert lines.keys() == EXAMPLES.keys() and "races" in lines["check"]
    assert [line for line in lines.values() if line.endswith("...") or not line.endswith(".")] == []


@pytest.mark.parametrize("verb", EXAMPLES)
def test_help_ends_with_an_example_and_explains_every_option(capsys, verb):
    status, out, _ = command(capsys, verb, "--help")
    assert not status and out.rstrip().endswith(EXAMPLES[verb][-1])
    options = [each for each in cli.command.get_command(None, verb).params if isinstance(each, click.Option)]
    assert [each.name for each in options if not each.help] == []


@pytest.mark.parametrize("verb", sorted(EXAMPLES.keys() - {"debug", "capture"}))
def test_the_examples_run(tmp_path, verb):
    shutil.copy(ROOT / "examples/saxpy.cu", tmp_path)
    for name in ("old.cubin", "new.cubin"):
        shutil.copy(RECORDED / "timing/families/cubin/sm_90a/families.cubin", tmp_path / name)
    (tmp_path / "train.py").touch()
    environment = ENVIRONMENT | {name: os.environ[name] for name in ("WARPLENS_CACHE", "CUDA_HOME")}
    subprocess.run(" && ".join(EXAMPLES[verb]), shell=True, cwd=tmp_path, env=environment, check=True)


@pytest.mark.parametrize(
    ("words", "answer"),
    [("warplens ti", "plain,time"), ("warplens time --wa", "plain,--warm"), ("warplens run s", "file,s")],
)
def test_a_shell_gets_completions(words, answer):
    asking = {"_WARPLENS_COMPLETE": "bash_complete", "COMP_WORDS": words, "COMP_CWORD": str(words.count(" "))}
    assert subprocess.check_output(["warplens"], env=ENVIRONMENT | asking, text=True).split() == [answer]


def test_exec_leaves_the_engine_to_the_program_that_it_starts():
    heavy = ["numpy", "llvmlite", "warplens.isa", "warplens.readers.inputs"]
    script = f"import sys, warplens.cli.exec; print(*set({heavy}) & set(sys.modules))"
    assert not subprocess.check_output([sys.executable, "-c", script], text=True).split()


def test_a_verb_that_needs_the_engine_names_what_a_light_install_lacks():
    script = "import sys; sys.modules['llvmlite'] = None; from warplens.__main__ import start; start()"
    done = subprocess.run([sys.executable, "-c", script, "doctor"], capture_output=True, text=True)
    assert done.returncode == 2 and "needs the package llvmlite" in done.stderr


@pytest.mark.parametrize(
    ("words", "hint"),
    [
        (["explian", "a"], "did you mean `warplens explain`?"),
        (["README.md"], "did you mean `warplens explain README.md`?"),
        (["run", "a.cu", "--block", "1", "-4"], "put `--` before"),
        (["run"], "missing argument 'FILE'"),
    ],
)
def test_a_usage_mistake_gets_an_error_with_a_hint(capsys, monkeypatch, words, hint):
    monkeypatch.chdir(ROOT)
    status, _, errors = command(capsys, *words)
    assert status == 2 and errors.startswith("error: ") and hint in errors


def test_arguments_take_the_c_names_of_types(capsys):
    out = command(
        capsys, "run", ROOT / "examples/saxpy.cu", "--block", 2, "float[2]", "float[2]=1,2", "float:3", "int:2"
    )[1]
    assert "arg0 f32[2] = [3., 6.]" in out


def test_doctor_gives_the_same_details_as_json_and_as_text(capsys):
    tools = json.loads(command(capsys, "doctor", "--json")[1])["tools"]
    text = command(capsys, "doctor")[1]
    assert len(tools) == 6 and all(tool["detail"] in text for tool in tools)
