"""Unchanged programs under `warplens exec` and `pytest --warplens`."""

import json
import os
import shutil
import subprocess
import sys
import zipfile

import numpy as np
import pytest
from support import DATA, command, need_host_compiler, need_module

PROGRAMS = DATA / "programs"


@pytest.mark.slow
def test_thrust(execute, built):
    assert execute(built("thrust")).stdout == "sorted 1, sum 4999950000, scan 1249975000\n"


@pytest.mark.parametrize("options", [[], ["--check"]])
def test_the_device_runtime_as_recorded(execute, built, options):
    done = execute(*options, built("nested", "shared", "-rdc=true"))
    assert (done.returncode, done.stdout) == (0, (PROGRAMS / "nested.txt").read_text())


def test_symbols_streams_events_and_errors(execute, built):
    done = execute("--stats", built("runtime"))
    assert done.stdout.splitlines() == [
        "sm_90, 1024 threads",
        "launch 0 has 100",
        "launch 1 has 50",
        "396 98 2 50 1",
        "cudaErrorInvalidValue, no error, 801 801",
    ]
    assert done.stderr.count("cudaGraphicsUnregisterResource") == 1 and "warp instructions" in done.stderr
    assert "-cudart shared" not in done.stderr and not done.returncode


def test_a_fault_is_sticky(execute, built):
    done = execute(built("runtime"), "free")
    assert "cudaErrorIllegalAddress, then 700" in done.stdout and "now freed" in done.stderr and done.returncode == 3


@pytest.mark.parametrize(
    ("mistake", "text"),
    [
        ("none", "no findings"),
        ("copy", "404"),
        ("free", "freed"),
        ("race", "race:"),
        ("launch", "refused-launch: scale never ran"),
    ],
)
def test_check(execute, built, mistake, text):
    done = execute("--check", built("runtime"), mistake)
    assert text in done.stderr and done.returncode == (mistake != "none")


def test_a_slight_overrun_passes_unless_it_is_checked(execute, built):
    assert not execute(built("runtime"), "overrun").returncode
    assert "out-of-bounds" in execute("--check", built("runtime"), "overrun").stderr


def test_a_saved_launch_opens(execute, built, tmp_path, capsys):
    execute("--capture", tmp_path, "--launch", "racy", built("runtime"), "race")
    [saved] = tmp_path.iterdir()
    status, out, _ = command(capsys, "check", saved, "--json")
    assert status == 1 and {finding["kind"] for finding in json.loads(out)["findings"]} == {"race"}
    assert command(capsys, "report", saved, "-o", tmp_path / "page.html")[0] == 0


def test_version_1_of_a_saved_launch_runs(tmp_path, capsys):
    status, out, _ = command(capsys, "run", DATA / "version1.launch", "--save", tmp_path)
    assert not status and "launch 0 has 100" in out
    assert np.load(tmp_path / "arg0.npy").view(np.int32).tolist() == [i * (i % 4 + 1) for i in range(100)]


def test_a_damaged_or_newer_launch_is_refused(tmp_path, capsys):
    (cut := tmp_path / "cut").write_bytes((DATA / "version1.launch").read_bytes()[:900])
    with zipfile.ZipFile(newer := tmp_path / "newer", "w") as archive:
        archive.writestr("launch.json", '{"format": "warplens launch", "version": 99}')
    for path, cause in ((cut, "damaged"), (newer, "update warplens")):
        status, _, errors = command(capsys, "run", path)
        assert status == 2 and cause in errors


@pytest.mark.parametrize(
    ("name", "module", "output"),
    [("bindings", "numba", "1.0 3.0 5.0 7.0"), ("numba", "numba", "32640"), ("triton", "triton", "True")],
)
def test_python_programs(execute, name, module, output):
    need_module(module)
    assert execute(sys.executable, PROGRAMS / f"with_{name}.py").stdout.strip() == output


@pytest.mark.slow
@pytest.mark.parametrize(("arch", "in_tensor_memory"), [("sm_100a", 13), ("sm_120a", 0)])
def test_tritons_products_and_attention_on_blackwell(execute, arch, in_tensor_memory):
    """Triton multiplies integers with `mma.sync` on both."""
    need_module("triton")
    done = execute("--arch", arch, "--", sys.executable, PROGRAMS / "blackwell_triton.py")
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("tcgen05.mma") == in_tensor_memory
    assert done.stdout.count("mma.sync") == 14 - in_tensor_memory


def pytest_output(folder, *options):
    words = [sys.executable, "-m", "pytest", "--warplens", *options]
    return subprocess.run(words, cwd=folder, capture_output=True, text=True).stdout


@pytest.mark.usefixtures("execute")
@pytest.mark.parametrize("workers", ["0", "2"])
def test_pytest_fails_only_the_test_with_a_finding(tmp_path, workers):
    need_module("numba")
    (tmp_path / "test_it.py").write_text("""
import numpy as np
from numba import cuda

@cuda.jit
def add(data):
    data[0] += cuda.threadIdx.x

def test_racy(): add[1, 64](np.zeros(1))
def test_alone(): add[1, 1](np.zeros(1))
""")
    output = pytest_output(tmp_path, "-n", workers)
    assert "1 failed, 1 passed" in output and "FAILED test_it.py::test_racy" in output and "race:" in output
    assert "warplens: watched 2 launches" in output


@pytest.mark.usefixtures("execute")
def test_pytest_says_when_its_tests_launch_nothing(tmp_path):
    (tmp_path / "test_it.py").write_text("def test_on_the_host(): assert 1 + 1 == 2")
    output = pytest_output(tmp_path)
    assert "1 passed" in output and "no kernel was launched" in output


@pytest.mark.parametrize("name", ["two words", "a:b"])
def test_the_libraries_are_preloaded_whatever_the_temporary_folder_is_called(execute, tmp_path, name):
    (tmp_path / name).mkdir()
    done = execute("printenv", "LD_PRELOAD", env=os.environ | {"TMPDIR": str(tmp_path / name)})
    assert all(map(os.path.isabs, done.stdout.replace(":", " ").split())) and "libcuda" in done.stdout


def test_a_machine_with_no_nvcc_builds_with_the_wheels(execute, tmp_path):
    need_host_compiler()
    (tmp_path / "a.cu").write_text("""
#include <cstdio>
__global__ void hello() { printf("thread %d\\n", threadIdx.x); }
int main() { hello<<<1, 1>>>(); return cudaDeviceSynchronize(); }
""")
    folders = [folder for folder in os.get_exec_path() if not shutil.which("nvcc", path=folder)]
    bare = os.environ | {"CUDA_HOME": "", "CUDA_PATH": "", "PATH": os.pathsep.join(folders)}
    assert execute("sh", "-c", "nvcc -arch=sm_90 a.cu && ./a.out", cwd=tmp_path, env=bare).stdout == "thread 0\n"


def test_a_missing_program(capsys):
    status, _, errors = command(capsys, "exec", "no-such-program")
    assert status == 2 and "can't run no-such-program" in errors


def test_tritons_autotuner_ranks_by_prediction(execute):
    need_module("triton")
    assert execute(sys.executable, PROGRAMS / "tuned_triton.py").stdout == "1024 True True\n"


@pytest.mark.slow
def test_a_profile_by_kernel(execute, built):
    done = execute("--time", built("thrust"))
    title, *rows = done.stderr.splitlines()
    assert done.stdout == "sorted 1, sum 4999950000, scan 1249975000\n" and "predicted µs" in title
    assert sum(float(row.split("%")[0]) for row in rows) == pytest.approx(100, abs=0.5)
    assert "Onesweep" in next(row for row in rows if "a copy" not in row)


def test_every_result_of_a_stand_in_counts_as_written(execute):
    done = execute("--check", sys.executable, PROGRAMS / "side_results.py")
    assert (done.returncode, done.stdout) == (0, "4.0\n4.0\n1.0\n"), done.stderr
