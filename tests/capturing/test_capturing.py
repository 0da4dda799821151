"""`warplens capture`, with warplens as the driver and a mock of CUPTI."""

import json
import os
import signal
import subprocess
import sys
import zipfile

import pytest
from support import DATA, command, need_module, nvcc

from warplens.native import processors

PROGRAMS = DATA / "programs"
SAXPY = 'extern "C" __global__ void saxpy(float* y, float* x, float a, int n) { int i = blockIdx.x * 64 + threadIdx.x; \
if (i < n) y[i] += a * x[i]; }'
WITHOUT_THE_ENGINE = """import sys
sys.modules.update(llvmlite=None, rich=None, textual=None)
from warplens.__main__ import start
start()"""
WITH_A_FULL_DISK = """import resource
from warplens.__main__ import start
from warplens.capturing.writing import LaunchWriter
usual = LaunchWriter.start
def limited(*given):
    resource.setrlimit(resource.RLIMIT_FSIZE, (9999, -1))
    usual(*given)
LaunchWriter.start = limited
start()"""


@pytest.fixture(scope="module")
def capture(tmp_path_factory):
    if not processors.IS_SUPPORTED:
        pytest.skip("needs Linux on x86-64 or on AArch64")
    need_module("cuda.bindings")
    folder = tmp_path_factory.mktemp("mock")
    (folder / "saxpy.cu").write_text(SAXPY)
    nvcc("-arch=sm_90", "-cubin", folder / "saxpy.cu", "-o", folder / "saxpy.cubin")
    mock = ["-shared", "-fPIC", "-Wl,-soname,libcupti.so.13", PROGRAMS / "cupti_mock.cpp"]
    subprocess.run(["g++", *mock, "-o", folder / "libcupti.so.13"], check=True)

    def run(out, *options, end=(), main=("-m", "warplens")):
        line = [sys.executable, "-m", "warplens", "exec", sys.executable, *main, "capture", "-o", out]
        line += [*options, "--", sys.executable, PROGRAMS / "profiled.py", folder / "saxpy.cubin", *end]
        done = subprocess.run(line, capture_output=True, text=True, env=os.environ | {"LD_LIBRARY_PATH": str(folder)})
        assert "Traceback" not in done.stderr, done.stderr
        return done

    return run


def manifest(path):
    with zipfile.ZipFile(path) as archive:
        return json.loads(archive.read("launch.json"))


@pytest.mark.parametrize(
    ("rules", "numbers"), [([], [0]), (["3", "2"], [2, 3]), (["sax*", "4"], [0, 4]), (["other", "1", "9"], [1])]
)
def test_the_chosen_launches_are_saved_and_replay(capture, tmp_path, capsys, rules, numbers):
    done = capture(tmp_path, *(f"--launch={rule}" for rule in rules))
    files = sorted(tmp_path.iterdir())
    assert (done.returncode, done.stdout) == (0, "1089.0 100.0\n")
    assert [int(file.name[:4]) for file in files] == numbers
    for number, file in zip(numbers, files, strict=True):
        assert [each.get("changed") for each in manifest(file)["buffers"]] == [[0] if number else [], []]
        assert json.loads(command(capsys, "run", file, "--json")[1])["gpu"]["result"] == "equal"


def test_all_memory_saves_allocations_that_no_pointer_leads_to(capture, tmp_path):
    capture(tmp_path, "--all-memory")
    assert [len(manifest(file)["buffers"]) for file in tmp_path.iterdir()] == [3]


def test_choosing_no_launch_is_an_error(capture, tmp_path):
    done = capture(tmp_path, "--launch", "other")
    assert done.returncode == 2 and "no launch was chosen" in done.stderr and not list(tmp_path.iterdir())


def test_a_launch_that_never_ends_is_kept_without_a_result(capture, tmp_path, capsys):
    done = capture(tmp_path, "--launch", "2", end=["2"])
    [file] = tmp_path.iterdir()
    assert done.returncode == 128 + signal.SIGABRT and "nothing to compare" in command(capsys, "run", file)[1]


def test_a_full_disk_leaves_no_file_and_the_program_goes_on(capture, tmp_path):
    done = capture(tmp_path / "out", main=("-c", WITH_A_FULL_DISK))
    assert (done.returncode, done.stdout) == (2, "1089.0 100.0\n") and "File too large" in done.stderr
    assert not list((tmp_path / "out").iterdir())


def test_without_a_gpu_or_the_engine_it_points_to_exec(tmp_path):
    line = [sys.executable, "-c", WITHOUT_THE_ENGINE, "capture", "-o", tmp_path / "out", "true"]
    done = subprocess.run(line, capture_output=True, text=True, env=os.environ | {"CUDA_VISIBLE_DEVICES": ""})
    assert done.returncode == 2 and "exec --capture" in done.stderr and not list(tmp_path.iterdir())
