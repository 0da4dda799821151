"""Measure the table of what runs in docs/programs.md, and compare it or write it.

Each file `samples/NAME.toml` has rows for the program `samples/NAME.py`, which checks its own results:

    does = "Trains a transformer"       # what the table says of the program
    options = ["--devices", "2"]        # further options for `warplens exec --check`
    [rows]
    "PyTorch 2.11" = ["torch==2.11.0"]  # a row's title, and its pinned packages

For each row, uv installs the packages in a temporary environment of up to 7 GB. Those whose names begin with
`conda-forge::` are installed by micromamba, and the environment is made from such a `python`.
"""

import os
import pathlib
import re
import shutil
import subprocess
import tempfile
import tomllib
from typing import NamedTuple

from harness import ROOT
from tools import argument_parser

SAMPLES = pathlib.Path(__file__).with_name("samples")
PAGE = ROOT / "docs/programs.md"
HEADER = "| Program | Packages | What the sample does | Result |\n|---|---|---|---|\n"
TABLE = re.compile(re.escape(HEADER) + r"((?:\|.*\n)*)")
CONDA = "conda-forge::"
NOT_RUN = 2


class Row(NamedTuple):
    title: str
    packages: list[str]
    program: pathlib.Path
    does: str
    options: list[str]

    @property
    def wheels(self):
        return [package for package in self.packages if not package.startswith(CONDA)]

    def line(self, result):
        packages = ", ".join(f"`{package}`" for package in self.packages)
        return f"| {self.title} | {packages} | {self.does} | {result} |\n"


def all_rows():
    """Return the rows by their titles, with the versions of a program in ascending order."""
    rows = []
    for path in SAMPLES.glob("*.toml"):
        sample = tomllib.loads(path.read_text())
        shared = path.with_suffix(".py"), sample["does"], sample.get("options", [])
        rows += [Row(title, packages, *shared) for title, packages in sample["rows"].items()]
    return sorted(rows, key=lambda row: re.sub(r"\d+", lambda number: number[0].zfill(6), row.title.lower()))


def install(row, folder):
    if from_conda := [package for package in row.packages if package.startswith(CONDA)]:
        command = ["micromamba", "create", "--quiet", "--yes", "--channel", "conda-forge"]
        subprocess.run([*command, "--prefix", folder / "conda", *from_conda], check=True)
    python = ["--python", folder / "conda"] if any(each.startswith(f"{CONDA}python=") for each in from_conda) else []
    subprocess.run(["uv", "venv", "--quiet", "--allow-existing", *python, folder], check=True)
    command = ["uv", "pip", "install", "--quiet", "--no-compile-bytecode", "--python", folder]
    subprocess.run([*command, *row.wheels, "-e", f"{ROOT}[solvers]"], check=True)


def require_installed(row, folder):
    """Stop unless an environment has just the row's versions, since the table would otherwise name the wrong ones."""
    command = ["uv", "pip", "install", "--dry-run", "--offline", "--python", folder, *row.wheels]
    if "Would make no changes" not in subprocess.run(command, capture_output=True, text=True).stderr:
        raise SystemExit(f"{folder} does not have {' '.join(row.packages)}")


def result_of(row, folder):
    """Run a row's program. Return the words for the table, or None if it has failed without warplens refusing it."""
    path = os.pathsep.join(map(str, [folder / "conda/bin", folder / "bin", os.environ["PATH"]]))
    python = folder / "bin/python"
    command = [python, "-m", "warplens", "exec", "--check", *row.options, "--", python, row.program]
    environment = os.environ | {"PATH": path, "PYTHONPATH": str(ROOT / "src")}
    with tempfile.TemporaryDirectory() as scratch:
        done = subprocess.run(command, cwd=scratch, env=environment, capture_output=True, text=True)
    if not done.returncode:
        return "Runs"
    if done.returncode == NOT_RUN and (message := re.search(r"(?m)^warplens: (.*)", done.stderr)):
        return f"Refused: {message[1]}".replace("|", r"\|")
    print(done.stdout, done.stderr, sep="\n")
    return None


def measure(row, environment):
    if environment:
        require_installed(row, environment)
        return result_of(row, environment.absolute())
    folder = pathlib.Path(tempfile.mkdtemp(prefix="warplens-row-"))
    try:
        install(row, folder)
        return result_of(row, folder)
    finally:
        shutil.rmtree(folder)


def table_lines():
    """Return the lines of the page's table by their titles."""
    return {line.split(" | ")[0][2:]: line for line in TABLE.search(PAGE.read_text())[1].splitlines(keepends=True)}


def write(title, line):
    """Put a line into the table, and drop any line whose row no longer exists."""
    lines = table_lines() | {title: line}
    table = HEADER + "".join(lines.get(row.title, "") for row in all_rows())
    PAGE.write_text(TABLE.sub(lambda _: table, PAGE.read_text()))


def main():
    parser = argument_parser(__doc__)
    parser.add_argument("words", nargs="*", metavar="WORD", help="measure only the rows whose titles have one of these")
    parser.add_argument("--write", action="store_true", help="put the results into the table")
    parser.add_argument("--environment", type=pathlib.Path, help="an environment that has the packages already")
    options = parser.parse_args()
    rows = [row for row in all_rows() if any(word.lower() in row.title.lower() for word in options.words or [""])]
    if not rows:
        parser.error("no row has such a title")
    wrong = []
    for row in rows:
        result = measure(row, options.environment)
        print(f"{row.title}: {result or 'Fails'}", flush=True)
        if result and options.write:
            write(row.title, row.line(result))
        if table_lines().get(row.title) != row.line(result):
            wrong.append(row.title)
    return f"The table does not say this of: {', '.join(wrong)}" if wrong else 0
