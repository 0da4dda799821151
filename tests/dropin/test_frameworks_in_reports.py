"""What reports say about a framework's kernels: parameters, flushes, nodes, and code that can't be rebuilt."""

import ctypes
import json
import shutil
import subprocess
import sys

import pytest
from support import DATA, need_host_compiler, need_module

from warplens.dropin.checking.stacks import HostStack

DO_BENCH = """
from unittest import mock
from cuda.bindings import driver as cuda
from triton.testing import do_bench, runtime
cuda.cuInit(0), cuda.cuCtxSetCurrent(cuda.cuDevicePrimaryCtxRetain(0)[1])
memory = cuda.cuMemAlloc(1 << 20)[1]
driver = mock.Mock()
driver.clear_cache = lambda cache: cuda.cuMemsetD8(memory, 0, 1 << 20)
driver.get_device_interface().Event().elapsed_time.side_effect = [0.25, *[0.05] * 4]
runtime.driver.set_active(driver)
do_bench(lambda: cuda.cuMemsetD8(memory, 0, 16), return_mode="max")
cuda.cuMemsetD8(memory, 0, 16), cuda.cuCtxSynchronize()
"""
AUTOGRAD = """
namespace torch::autograd::generated {
struct SqrtBackward0 { void* apply(void* (*launch)()); };
void* SqrtBackward0::apply(void* (*launch)()) { return launch(); }
}
extern "C" void* run(void* (*launch)()) { return torch::autograd::generated::SqrtBackward0().apply(launch); }
"""


def test_a_triton_launch_has_its_parameters_names_and_types(execute, tmp_path):
    need_module("triton")
    done = execute(sys.executable, DATA / "programs/triton_signatures.py", cwd=tmp_path)
    own = "__half* out, uint8_t* x, float pair_0, int pair_1, int n"
    expected = f"__global__ void scale({own}, void* global_scratch, void* profile_scratch) [3.0, 3.5, 4.0]"
    assert done.stdout.splitlines() == [expected] * 2, done.stderr


def test_triton_takes_arrays_inside_tuples(execute):
    need_module("triton")
    done = execute(sys.executable, DATA / "programs/triton_tuples.py")
    assert done.stdout == "[1.0, 2.0, 3.0, 4.0]\n", done.stderr


def test_the_flushes_of_do_bench_have_no_share_of_the_profile(execute, tmp_path):
    """The loop flushes 5 + 4 times, and also makes a first call and one to warm up. The last fill follows the loop."""
    need_module("triton")
    need_module("numba")
    done = execute("--time", "--json", tmp_path / "json", sys.executable, "-c", DO_BENCH)
    times = json.loads((tmp_path / "json").read_text())["times"]
    assert {row["is_flush"]: row["count"] for row in times} == {True: 9, False: 12}
    *_, measured, flushes = done.stderr.splitlines()
    assert measured.startswith("100.0%") and "flushes of L2" in flushes and "%" not in flushes


@pytest.mark.parametrize(("package", "is_asked"), [("torch", False), ("torch_extension", True)])
def test_only_code_that_can_be_rebuilt_is_asked_for_line_information(execute, built, tmp_path, package, is_asked):
    (folder := tmp_path / "site-packages" / package).mkdir(parents=True)
    done = execute("--check", shutil.copy(built("shared_array"), folder))
    assert "no findings in 1 launch" in done.stderr and ("use -lineinfo" in done.stderr) == is_asked


def test_a_stack_in_backward_names_the_node_of_autograd(tmp_path):
    need_host_compiler()
    line = ["g++", "-std=c++17", "-shared", "-fPIC", "-xc++", "-", "-o", tmp_path / "engine.so"]
    subprocess.run(line, input=AUTOGRAD, text=True, check=True)
    run = ctypes.PyDLL(tmp_path / "engine.so").run
    run.restype = ctypes.py_object

    def _engine_run_backward():
        return run(ctypes.PYFUNCTYPE(ctypes.py_object)(HostStack.current))

    _, node, caller, *_ = _engine_run_backward().lines("it is from")
    assert node.strip() == "SqrtBackward0 (a node of autograd)" and "_engine_run_backward" in caller


def test_a_stack_has_the_whole_path_of_a_generated_file():
    path = "/tmp/torchinductor_user/eq/call.py"
    assert f"({path}:1)" in eval(compile("HostStack.current()", path, "eval")).lines("it is from")[1]
