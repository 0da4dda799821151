"""Coverage of whole programs and of test runs, as LCOV."""

import os
import re
import shutil
import subprocess
import sys
from collections import Counter
from types import SimpleNamespace

import pytest
from support import DATA, need_module

from warplens.coverage.files import FileCoverage
from warplens.coverage.selection import FileSelection
from warplens.coverage.sites import _plain_name
from warplens.views.coverage import table

CUDA = DATA / "programs/coverage.cu"
TRITON = DATA / "programs/triton_coverage.py"
EXPECTED = {
    "bump's test": 2 * 192,
    "bump's body": 3 * (5 + 10),
    "first call": 192,
    "second call": 192,
    "the call": 0,
    "called": 0,
    "flagged": 32,
    "every instance": 32 + 40,
    "never stored": 0,
    "stored": 64,
    "replayed": 20 * 10 + 3,
    "unused": 0,
}


class Covered:
    """The record of the only source in a tracefile. Its lines are known by the comments at their ends."""

    def __init__(self, tracefile, source):
        text = tracefile.read_text()
        assert re.findall(r"SF:(.*)", text) == [str(source)]
        comments = (re.search(r"\S  +(?://|#) (.*)", line) for line in source.read_text().splitlines())
        names = {str(number): found[1] for number, found in enumerate(comments, 1) if found}
        self.lines = {names[line]: int(count) for line, count in re.findall(r"\bDA:(.*),(.*)", text) if line in names}
        self.functions = {name: int(count) for count, name in re.findall(r"FNDA:(\d+),(.*)", text)}
        self.sides = {}
        for line, count in re.findall(r"BRDA:(\d+),\d+,[01],(.*)", text):
            self.sides.setdefault(names.get(line), []).append(count)


@pytest.fixture
def tracefile(tmp_path):
    return tmp_path / "lines.info"


@pytest.fixture
def program(built):
    return built("coverage", "shared", "-lineinfo")


def test_lines_functions_and_sides(execute, program, tracefile, tmp_path):
    done = execute("--coverage", tracefile, program, cwd=CUDA.parent)
    covered = Covered(tracefile, CUDA)
    assert done.returncode == 0 and covered.lines == EXPECTED
    launched = {"twice": 192, "scale": 72, "guarded": 64, "replayed": 203}
    assert covered.functions == launched | {"bump": 384, "called": 0, "unused": 0}
    assert covered.sides["bump's test"] == ["45", "339"]
    assert covered.sides["flagged"] == ["32", "40"]
    assert covered.sides["never stored"] == ["0", "64"]
    assert re.search(r"\ncoverage.cu +19/24 +5/7 +6/8 +10, 17, 30, 38-39, 16\*\n", done.stderr), done.stderr

    if not shutil.which("genhtml"):
        pytest.skip("needs lcov")
    line = ["genhtml", "--branch-coverage", "--output-directory", tmp_path / "html", tracefile]
    html = subprocess.run(line, capture_output=True, text=True, check=True)
    assert not html.stderr
    assert re.findall(r"\((\d+ of \d+ \w+)\)", html.stdout) == ["19 of 24 lines", "5 of 7 functions", "6 of 8 branches"]


def test_a_debug_build_counts_an_inlined_function(execute, built, tracefile):
    assert execute("--coverage", tracefile, built("coverage", "shared", "-G")).returncode == 0
    covered = Covered(tracefile, CUDA)
    assert covered.functions["bump"] == 384 and covered.lines == EXPECTED


@pytest.mark.parametrize("options", [["--check"], ["--stats"], pytest.param(["--time"], marks=pytest.mark.slow)])
def test_other_options_change_no_count(execute, program, tracefile, options):
    assert execute("--coverage", tracefile, *options, program).returncode == 0
    assert Covered(tracefile, CUDA).lines == EXPECTED


def test_processes_are_merged_even_if_one_crashes(execute, program, tracefile):
    assert execute("--coverage", tracefile, "sh", "-c", f"{program} crash & {program}; wait").returncode == 0
    assert Covered(tracefile, CUDA).lines == {name: 2 * count for name, count in EXPECTED.items()}


def test_child_grids_count(execute, built, tracefile):
    assert execute("--coverage", tracefile, built("coverage", "shared", "-lineinfo", "-rdc=true")).returncode == 0
    assert Covered(tracefile, CUDA).lines == EXPECTED | {"unused": 3 * 2 * 8}


def test_code_without_lines_is_named_once(execute, built, tracefile):
    done = execute("--coverage", tracefile, built("coverage"))
    assert done.returncode == 0 and not tracefile.read_text()
    assert re.fullmatch(r".*6 kernels without line information: .* and 3 more; compile with -lineinfo\n", done.stderr)


@pytest.mark.parametrize("launches", [False, True])
def test_an_installed_library_counts_once_it_launches_a_kernel_with_lines(
    execute, built, tracefile, tmp_path, launches
):
    (packages := tmp_path / "site-packages").mkdir()
    library = shutil.copy(
        built("coverage", "shared", "-lineinfo", "-shared", "--compiler-options=-fPIC"), packages / "ops.so"
    )
    script = f"import ctypes; ctypes.CDLL({str(library)!r}).main" + "(1, None)" * launches
    assert execute("--coverage", tracefile, sys.executable, "-c", script).returncode == 0
    assert Covered(tracefile, CUDA).lines == EXPECTED if launches else not tracefile.read_text()


def test_a_header_can_be_chosen(execute, program, tracefile):
    execute("--coverage", tracefile, "--coverage-include", "*/device_atomic_functions.hpp", program)
    assert re.findall(r"SF:.*/(.*)", tracefile.read_text()) == ["device_atomic_functions.hpp"]
    assert "FNDA:45,atomicAdd" in tracefile.read_text()


@pytest.mark.parametrize(
    ("options", "message"),
    [(["--coverage", "/missing/lines.info"], "can't write"), (["--coverage-exclude", "tests"], "name a file")],
)
def test_bad_options(execute, options, message):
    done = execute(*options, "true")
    assert done.returncode == 2 and message in done.stderr


@pytest.mark.parametrize("options", [[], pytest.param(["--warplens", "-n2"], marks=pytest.mark.slow)])
def test_triton_under_pytest(options, tracefile):
    need_module("triton")
    line = [sys.executable, "-m", "pytest", "-p", "no:cacheprovider", f"--warplens-coverage={tracefile}", *options]
    done = subprocess.run([*line, TRITON], capture_output=True, text=True)
    assert done.returncode == 0 and re.search(r"triton_coverage.py +\d+/\d+ +2/3 +3/4 +23-25, 31-33\n", done.stdout)
    assert ("watched 2 launches" in done.stdout) == bool(options)
    covered = Covered(tracefile, TRITON)
    ran = {"inlined": 128, "one instance": 128, "masked": 256, "both instances": 256}
    assert covered.lines == ran | {"no instance": 0, "not taken": 0, "never compiled": 0}
    assert covered.functions == {"squared": 128, "transform": 256, "forgotten": 0}
    assert covered.sides["masked"] == ["200", "56"]


def test_the_choice_of_files():
    own, other = os.path.realpath("src/a.cu"), os.path.realpath("src2/b.cu")
    header, installed = "/opt/cuda/include/cuda_fp16.hpp", "/env/site-packages/ops/kernels.py"

    def chosen(**patterns):
        return list(filter(FileSelection(**patterns).path_of, [own, other, header, installed]))

    assert chosen() == [own, other]
    assert chosen(exclude=["src"]) == [other]
    assert chosen(include=["src/", "*/ops"]) == [own, installed]
    assert chosen(include=["/"], exclude=["*.cu"]) == [header, installed]


@pytest.mark.parametrize(
    ("symbol", "name"),
    [
        ("_Z5scaleIiLi2EEvPT_i", "scale"),
        ("$_Z5twicePii$_Z6calledPi", "called"),
        ("_ZN12_GLOBAL__N_13sumIfEET_S1_S1_", "sum"),
        ("_ZNK3ops4LessIiEclEii", "ops::Less::operator()"),
        ("_ZltIiEb4PairIT_ES2_", "operator<"),
        ("_ZZ1fvENKUliiE_clEii", "f::'lambda'::operator()"),
        ("add_kernel", "add_kernel"),
    ],
)
def test_the_instances_of_a_function_share_its_name(symbol, name):
    assert _plain_name(symbol) == name


def test_the_code_of_torch_compile_is_left_out_wherever_its_cache_is():
    name = "cit" + "drajalz" * 7 + ".py"
    assert not FileSelection().path_of(f"/ci/cache/it/{name}") and FileSelection().path_of(f"/ci/cache/ab/{name}")


def test_files_that_never_ran_do_not_push_a_tested_one_out_of_the_table():
    files = {f"/untested{number}.py": FileCoverage(Counter({1: 0, 2: 0, 3: 0})) for number in range(30)}
    files["/tested.py"] = FileCoverage(Counter({1: 32, 2: 0}))
    assert list(table(SimpleNamespace(files=files)))[1].startswith("/tested.py")
