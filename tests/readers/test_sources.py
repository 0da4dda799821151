"""CUDA C++ and PTX as people write them."""

import os
import pathlib
import re
import shutil

import numpy as np
import pytest
from support import DATA, cuda, need_compiler, need_host_compiler

import warplens
from warplens.program.arch import Arch
from warplens.readers.cuda import Compiler
from warplens.readers.toolchain import tools

ORDINARY = r"""
#include <cstdint>
#include <cmath>
#include <iostream>
#include <vector>
#include <cuda_runtime.h>
#include "helper.h"
using namespace std;
#define CHECK(call) do { if ((call) != cudaSuccess) { cerr << "failed {" << endl; exit(1); } } while (0)
#define KERNEL(name) __global__ void name
static std::vector<float> history;
struct Timer { cudaEvent_t start; Timer() { cudaEventCreate(&start); } };
struct Pair { float a, b; float sum() const { return a + b; } };
constexpr int twice(int n) { return 2 * n; }

namespace demo {
template <class T, int N> __global__ void fill(T* out) { out[threadIdx.x] = N * SCALE + threadIdx.x; }
void report(const std::vector<float>& values) { for (float v : values) std::cout << v; }
}
KERNEL(mixed)(float* out, uint8_t n) { out[0] = Pair{1, 2}.sum() + twice(n) + std::floor(M_PI) + helper(); }

template <int N> void launch(float* p) { demo::fill<float, N><<<1, 4>>>(p); }
int main(int argc, char** argv) {
  float* p;
  CHECK(cudaMalloc(&p, 16));
  demo::fill<float, 3><<<1, 4>>>(p);
  launch<5>(p);
}
"""


@pytest.fixture(scope="module")
def ordinary(tmp_path_factory):
    folder = tmp_path_factory.mktemp("source")
    (folder / "helper.h").write_text(
        "#include <string>\nstd::string name() { return {}; }\n__device__ int helper() { return 100; }"
    )
    (folder / "any name.txt").write_text(ORDINARY)
    return warplens.load(folder / "any name.txt", defines={"SCALE": 10})


def test_host_code_is_left_out(ordinary):
    out = np.zeros(1, np.float32)
    ordinary["mixed"](1, 1, (out, 4))
    assert out == [3 + 8 + 3 + 100]


@pytest.mark.parametrize(("name", "first"), [("fill<float, 3>", 30), ("demo::fill<float,7>", 70)])
def test_templates_come_from_launches_or_on_demand(ordinary, name, first):
    out = np.zeros(2, np.float32)
    ordinary[name](1, 2, [out])
    assert list(out) == [first, first + 1]


def test_a_changed_header_is_compiled_again(tmp_path):
    (tmp_path / "k.cu").write_text("#include <n.h>\n__global__ void k(int* p) { *p = N; }")
    (tmp_path / "inc").mkdir()
    for n in (1, 2):
        (tmp_path / "inc/n.h").write_text(f"#define N {n}")
        warplens.load(tmp_path / "k.cu", includes=[tmp_path / "inc"])["k"](1, 1, [out := np.zeros(1, np.int32)])
        assert out == [n]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("\n\n__global__ void k(int* p) { *p = missing; }\nint main() {}", r'\(3\): error: identifier "missing"'),
        ('#include "absent.h"\n__global__ void k() {}', "absent.h"),
        (".version 8.0\n.target sm_80\n.address_size 64\n.entry k() { frob; }", "does not compile"),
    ],
)
def test_compile_errors(text, message):
    with pytest.raises(warplens.InputError, match=message):
        warplens.loads(text)


def test_names():
    module = warplens.load(DATA / "forms/sm86.cubin")
    assert sorted(module.kernels) == ["scale", "shift<double>", "shift<float>"]
    assert module["scale"] is module["_Z5scalePKfPffi"] and module["shift<float>"].arch == "sm_86"
    with pytest.raises(warplens.InputError, match="could be any of"):
        module["shift"]
    with pytest.raises(warplens.InputError, match="no kernel 'scal'; this input has scale"):
        module["scal"]


@pytest.mark.parametrize("arch", ["sm_52", "sm_61", "sm_75", "sm_90a", "sm_120"])
def test_printf(arch, capsys):
    need_compiler(arch)
    text = r'"%d|%5.2f|%-4s|%c|%#x|%llu|%03hd|%e|%%|%+g|%a\n", '
    text += '-(int)threadIdx.x, 2.5f, "é", 65, 255, ~0ull, 7, 1e10, 0.5, 1.5'
    cuda(f"__global__ void k() {{ printf({text}); }}", arch=arch)(1, 2)
    rest = "| 2.50|é  |A|0xff|18446744073709551615|007|1.000000e+10|%|+0.5|0x1.8p+0\n"
    assert capsys.readouterr().out == f"0{rest}-1{rest}"


def test_floats_of_an_extern_c_kernel_are_known_from_its_source():
    cuda('extern "C" __global__ void k(float* p, float x) { *p = x; }')(1, 1, (out := np.zeros(1, np.float32), 3))
    assert out == [3]


REAL = {
    "C headers beside cooperative groups": (
        "<stdint.h> <cooperative_groups.h>",
        "cooperative_groups::this_grid().size()",
    ),
    "CUB": ("<stdint.h> <cub/warp/warp_reduce.cuh>", "sizeof(cub::WarpReduce<int>::TempStorage) > 0"),
    "atomics": ("<stdint.h> <cuda/atomic>", "cuda::atomic_ref<int>(*p).fetch_add(1) + 1"),
    "NAN": ("<math.h>", "isnan(NAN + *p)"),
    "POSIX": ("<unistd.h> <sys/time.h> <pthread.h>", "STDOUT_FILENO"),
    "alloca": ("<alloca.h>", "*(volatile int*)alloca(*p + 4) = 1"),
    "the host's library": ("<array> <limits> <string>", "std::array<int, 2>{1, 2}[*p]"),
}


@pytest.mark.parametrize("case", REAL)
def test_what_nvcc_builds(case):
    need_host_compiler()
    headers, value = REAL[case]
    text = "".join(f"#include {header}\n" for header in headers.split())
    module = warplens.loads(f"{text}__global__ void k(int* p) {{ *p = {value}; }}")
    module["k"](1, 1, [out := np.zeros(1, np.int32)])
    assert out == [1] and re.fullmatch(r"compiled for sm_90a with nvcc [\d.]+", module.notes[0])


def test_nvrtc_serves_a_machine_with_no_compiler(monkeypatch):
    text = "#include <stdint.h>\n#include <math.h>\n#include <cooperative_groups.h>\n__global__ void k(int32_t*) {}"
    monkeypatch.setenv("PATH", "")
    assert warplens.loads(text).notes == ["compiled for sm_90a with NVRTC, since nvcc needs a C++ compiler such as g++"]
    with pytest.raises(warplens.InputError, match=r"nvcc needs a C\+\+ compiler"):
        warplens.loads(text, compiler="nvcc")
    with pytest.raises(warplens.InputError, match="there is no compiler 'clang'"):
        warplens.loads(text, compiler="clang")


def test_the_wheel_s_nvcc_serves_a_machine_with_no_toolkit(monkeypatch):
    need_host_compiler()
    monkeypatch.setenv("PATH", str(pathlib.Path(shutil.which("g++")).parent))
    monkeypatch.setattr(os, "get_exec_path", lambda environment=None: [])
    monkeypatch.delenv("CUDA_HOME", raising=False)
    assert "site-packages" in str(tools.nvcc(Arch(90)))
    assert "with nvcc" in warplens.loads("#include <string>\n__global__ void k() {}").notes[0]


@pytest.mark.parametrize("compiler", ["nvcc", "nvrtc"])
def test_a_cached_build_runs_no_compiler_until_a_header_changes_or_is_hidden(compiler, tmp_path, monkeypatch):
    def value():
        module = warplens.load(tmp_path / "k.cu", includes=[tmp_path / "a", tmp_path / "b"], compiler=compiler)
        module["k"](1, 1, [out := np.zeros(1, np.int32)])
        return out[0]

    (tmp_path / "k.cu").write_text('#include "outer.h"\n__global__ void k(int* p) { *p = N; }')
    (tmp_path / "outer.h").write_text("#include <n.h>")
    for folder, number in (("b", 1), ("b", 2), ("a", 3)):
        (tmp_path / folder).mkdir(exist_ok=True)
        (tmp_path / folder / "n.h").write_text(f"#define N {number}")
        assert value() == number
    monkeypatch.setattr(Compiler, "compile", None)
    assert value() == 3


def test_macros_reach_the_compiler_and_no_shell(tmp_path, capsys):
    text = f'"$(touch {tmp_path}/ran), `a b`"'
    cuda("__global__ void k() { printf(TEXT); }", defines={"TEXT": text})(1, 1)
    assert capsys.readouterr().out == text[1:-1] and not (tmp_path / "ran").exists()


@pytest.mark.parametrize("compiler", ["nvcc", "nvrtc"])
def test_an_included_file_of_the_source_s_own_name_shows_its_own_lines(compiler, tmp_path):
    (tmp_path / "old").mkdir()
    (tmp_path / "old" / "k.cu").write_text(
        "__device__ __noinline__ void mark(int* p) {\n  atomicAdd(p, 77); p[9] = 66;\n}"
    )
    (tmp_path / "k.cu").write_text('#include "old/k.cu"\n__global__ void k(int* p) { mark(p); p[1] = 55; }')
    shown = str(warplens.load(tmp_path / "k.cu", compiler=compiler)["k"].explain())
    assert "p[9] = 66" in shown and "p[1] = 55" in shown


def test_a_header_beside_the_source_hides_one_in_an_included_folder(tmp_path):
    for folder, number in (("common", 1), ("sample", 2)):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "n.h").write_text(f"#define N {number}")
    (tmp_path / "sample/k.cu").write_text('#include "n.h"\n__global__ void k(int* p) { *p = N; }')
    for compiler in ("nvcc", "nvrtc"):
        module = warplens.load(tmp_path / "sample/k.cu", includes=[tmp_path / "common"], compiler=compiler)
        module["k"](1, 1, [out := np.zeros(1, np.int32)])
        assert out == [2]


def test_a_header_beside_the_source_is_found_in_angle_brackets_too(tmp_path):
    (tmp_path / "n.h").write_text("#define N 2")
    (tmp_path / "k.cu").write_text("#include <n.h>\n__global__ void k(int* p) { *p = N; }")
    warplens.load(tmp_path / "k.cu")["k"](1, 1, [out := np.zeros(1, np.int32)])
    assert out == [2]


def test_a_debug_build_leaves_no_option_behind_in_nvrtc(tmp_path, monkeypatch):
    monkeypatch.setenv("WARPLENS_CACHE", str(tmp_path))
    text = "struct Large { int words[8000]; }; __global__ void k(int* p, Large large) { *p = large.words[7999]; }"
    warplens.loads(text, "sm_120", compiler="nvrtc", options=["-G"])
    large = np.arange(8000, dtype=np.int32).view([("words", np.int32, 8000)])[0]
    warplens.loads(text, "sm_120", compiler="nvrtc")["k"](1, 1, [out := np.zeros(1, np.int32), large])
    assert out == [7999]


def test_nvrtc_has_the_names_that_nvcc_declares_and_knows_where_the_source_is(tmp_path):
    (tmp_path / "k.cu").write_text("__global__ void k(float* p) { *p = fmaxf(-INFINITY, INT_MIN + uint8_t(0)); }")
    kernel = warplens.load(tmp_path / "k.cu", compiler="nvrtc")["k"]
    kernel(1, 1, [out := np.zeros(1, np.float32)])
    assert out == [-(2**31)] and kernel.internal.info.code.instructions[0].source.file == str(tmp_path / "k.cu")
