"""Pseudocode has the source's structure, and when nvcc compiles its very text, it gives the kernel's results."""

import pytest
from support import GOLDEN, ROOT, command, cuda

import warplens
from harness import recompile
from warplens.ir import nodes


def test_loops_and_branches_are_structured(capsys):
    status, out, _ = command(capsys, "explain", ROOT / "examples/divergence.cu", "--only", "pseudocode")
    assert status == 0 and "goto" not in out
    assert "if (threadIdx.x == 0) {" in out and "} while (r0 != 1);" in out and "steps[threadIdx.x] = " in out


def test_names_and_types_come_from_the_source():
    kernel = cuda("__global__ void k(float* y, float a) { y[threadIdx.x / 3] = a; }")
    assert "y[threadIdx.x / 3] = a;" in kernel.explain().pseudocode()


INTEGERS = ["integer_int32_div", "integer_int32_shift", "integer_int32_permute", "integer_int64_mul", "carry_add256"]
FLOW = ["diverge_nested_exits", "diverge_collatz", "diverge_jump_table", "diverge_calls", "memory_local_array"]
PROGRAMS = ["apps_sgemm_tiled", "apps_mandelbrot", "apps_bitonic_sort", "apps_spmv_csr", "float_f32_div"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arch", "names"),
    [("sm_90a", INTEGERS), ("sm_90a", FLOW), ("sm_120", PROGRAMS), ("sm_52", FLOW), ("source", PROGRAMS)],
    ids=["integers", "flow", "sm_120", "sm_52", "source"],
)
def test_compiled_pseudocode_gives_the_kernels_results(arch, names):
    assert recompile.outcomes(GOLDEN, arch, names) == dict.fromkeys(names, "same")


def test_the_text_does_not_depend_on_how_much_the_process_has_done(monkeypatch):
    def text():
        return warplens.load(GOLDEN / "cubin/sm_90a/apps_float.cubin")["sgemm_tiled"].explain().pseudocode()

    fresh = text()
    monkeypatch.setattr(nodes, "_MOST_RECENT_NODES", 50)
    nodes._age()
    assert text() == fresh


def test_a_float_test_has_one_pair_of_brackets():
    kernel = cuda("__global__ void k(float* y, float a, float b) { if (a < b) y[threadIdx.x] = a; __syncthreads(); }")
    assert "if (a < b) y[threadIdx.x] = a;" in kernel.explain().pseudocode()
