"""Run PyTorch programs on warplens, and compare PyTorch's operator samples with an H100's results.

It installs PyTorch's wheels in FOLDER (6 GB). It needs uv, g++, and Hugging Face for distilgpt2.
"""

import collections
import os
import pathlib
import re
import subprocess

from harness import ROOT
from tools import argument_parser

PROGRAMS = pathlib.Path(__file__).with_name("pytorch_programs")
PACKAGES = ["torch==2.11.0", "expecttest", "hypothesis", "ninja", "pytest", "transformers"]
PARTS = 24
"""The samples are run in this many processes, one after another, to keep memory low."""


def install(folder):
    if not (folder / "bin/python").exists():
        subprocess.run(["uv", "venv", "--quiet", folder], check=True)
    command = ["uv", "pip", "install", "--quiet", "--python", folder, *PACKAGES, "-e", f"{ROOT}[solvers,torch]"]
    subprocess.run(command, check=True)


def operator_counts(environment):
    """Return how many samples of each kind passed, and how many were run."""
    passed, run = collections.Counter(), collections.Counter()
    for part in range(PARTS):
        command = ["warplens", "exec", "--", "python", "operators.py", "check", "h100.jsonl"]
        command += ["--part", f"{part}/{PARTS}"]
        output = subprocess.run(command, cwd=PROGRAMS, env=environment, stdout=subprocess.PIPE, text=True).stdout
        print(output, end="", flush=True)
        counts = re.findall(r"(\d+) of (\d+) (exact|unordered|products|fft|solver)", output)
        if not counts and "no case ran" not in output:
            raise SystemExit(f"part {part} of the samples ended without a summary")
        for good, total, kind in counts:
            passed[kind] += int(good)
            run[kind] += int(total)
    return passed, run


def main():
    parser = argument_parser(__doc__)
    parser.add_argument("folder", type=pathlib.Path)
    folder = parser.parse_args().folder.absolute()
    install(folder)
    environment = os.environ | {"PATH": f"{folder / 'bin'}{os.pathsep}{os.environ['PATH']}"}
    pytest = ["pytest", "-c", os.devnull, "--rootdir", ".", "-p", "no:cacheprovider"]
    pytest += ["--warplens", "--warplens-unwatched", "--warplens-devices", "2", "."]
    if status := subprocess.run(pytest, cwd=PROGRAMS, env=environment).returncode:
        return status
    passed, run = operator_counts(environment)
    for kind, total in run.items():
        print(f"{passed[kind]} of {total} {kind}")
    return not run["exact"] or any(passed[kind] < (0.99 if kind == "exact" else 0.98) * run[kind] for kind in run)
