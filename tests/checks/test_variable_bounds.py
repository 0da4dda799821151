"""Overruns of a module's variables and of local ones, and offsets that have wrapped at 32 bits."""

import functools
import mmap

import numpy as np
import pytest
from support import DATA, listing, need_compiler, quick_cuda

import warplens
from warplens.launch.variables import is_debug_build

BUILDS = {"optimized": {}, "debug": {"options": ["-G"]}, "ampere": {"arch": "sm_80"}, "blackwell": {"arch": "sm_120"}}
BUILDS["debug_blackwell"] = BUILDS["debug"] | BUILDS["blackwell"]  # Its PTX comes from another front end.
OVERRUNS = {
    "device_store": "stores 4 bytes at offset 32 of the __device__ variable `zeroed`, which has 32 bytes",
    "device_load": "loads 4 bytes at offset 32 of the __device__ variable `filled`",
    "device_atomic": "updates 4 bytes at offset 32 of the __device__ variable `zeroed`",
    "device_underrun": "offset -4 of the __device__ variable `zeroed`",
    "device_from_end": "offset -4 of the __device__ variable `zeroed`",
    "device_walk": "offset 32 of the __device__ variable `zeroed`",
    "device_chosen": "offset 32 of the __device__ variable `zeroed`",
    "device_helper": "offset 32 of the __device__ variable `zeroed`",
    "device_structure": "offset 36 of the __device__ variable `record`",
    "constant_load": "offset 32 of the __constant__ variable `table`",
    "constant_underrun": "offset -4 of the __constant__ variable `table`",
    "constant_loop": "offset 32 of the __constant__ variable `table`",
    "local_store": "stores 4 bytes at offset 32 of the local variable `a`, which has 32 bytes",
    "local_load": "loads 4 bytes at offset 32 of the local variable `b`",
    "local_from_end": "offset -4 of the local variable `b`",
    "local_helper": "offset 32 of the local variable `a`",
    "local_chosen": "offset 32 of the local variable `a`",
    "local_in_callee": "offset 32 of the local variable `a`",
}
CORRECT = "guarded merged_branches neighbours widened distance returned indirect parameter_or_variable stored_pointer"
CORRECT += " swapped recursive scoped"


@functools.cache
def module(build):
    need_compiler(BUILDS[build].get("arch", "sm_90"))
    return warplens.load(DATA / "variable_bounds.cu", **BUILDS[build])


def findings(build, name, index, choice=0):
    return module(build)[name].check(1, 1, [np.zeros(32, np.int32), index, choice])


@pytest.mark.parametrize(
    ("build", "name"),
    [(build, name) for build in BUILDS for name in OVERRUNS if "debug" in build or "local" not in name],
)
def test_an_overrun_is_found_and_the_last_element_is_not_accused(build, name):
    assert findings(build, name, 0) == findings(build, name, 7) == findings(build, name, 7, choice=1) == []
    [found] = findings(build, name, 8)
    assert found.kind == "out-of-bounds" and OVERRUNS[name] in found.message


@pytest.mark.parametrize("build", BUILDS)
@pytest.mark.parametrize("name", CORRECT.split())
def test_correct_code_has_no_finding(build, name):
    for index in (0, 7, 8, 15):
        assert findings(build, name, index) == []


def test_a_debug_build_that_stalls_and_does_not_drain_is_known_too():
    stalling = "[B01----:R-:W-:Y:S15] MOV R0, RZ;\n[B01----:R-:W-:Y:S15] EXIT;"
    assert is_debug_build(listing(stalling).internal.info)
    assert not is_debug_build(listing(stalling.replace("S15", "S02")).internal.info)


def test_optimized_host_code_checks_too(monkeypatch):
    monkeypatch.setenv("WARPLENS_TUNING", "always")
    assert findings("optimized", "device_chosen", 7, choice=1) == []
    assert [found.kind for found in findings("optimized", "device_chosen", 8)] == ["out-of-bounds"]


def test_a_plain_run_lets_an_overrun_pass_as_a_gpu_does():
    module("optimized")["device_store"](1, 1, [np.zeros(1, np.int32), 8, 0])


@pytest.mark.parametrize(
    ("body", "options"),
    [("AT(g) = 1;", []), ("*p = AT(g);", []), ("*p = AT(c);", ["-G"]), ("int a[8]; AT(a) = 1;", ["-G"])],
)
def test_a_misaligned_overrun_is_the_fault_that_a_gpu_gives(body, options):
    start = "#define AT(x) *(int*)((char*)x + i)\n__device__ int g[8]; __constant__ int c[8];"
    kernel = quick_cuda(f"{start} __global__ void k(int* p, int i) {{ {body} }}", options=options)
    kinds = [[found.kind for found in kernel.check(1, 1, [np.zeros(1, np.int32), offset])] for offset in (28, 32, 33)]
    assert kinds == [[], ["out-of-bounds"], ["misaligned"]]


def message_of(body, first, index, **options):
    """Run a kernel that has enough arrays for a wrapped address to be next to another, and return its fault."""
    kernel = quick_cuda(
        f"__device__ int g[8]; __global__ void k(int* p, int* q, int* r, int i) {{ {body} }}", **options
    )
    arguments = [first, np.zeros(8, np.int32), np.zeros(8, np.int32), index]
    [found] = kernel.check(1, 1, arguments)
    if "g[" not in body:
        with pytest.raises(warplens.KernelFault) as caught:
            kernel(1, 1, arguments)
        assert found.message in str(caught.value)
    return found.message


@pytest.mark.parametrize("options", [[], ["-G"]])
def test_an_unsigned_index_below_zero_has_wrapped(options):
    message = message_of("p[threadIdx.x - i] = *q + *r;", np.zeros(8, np.int32), 1, options=options)
    assert "offset 17179869180 of argument 0" in message and "wrapped at 32 bits" in message and "-4 bytes" in message


def test_an_index_of_a_variable_has_wrapped():
    message = message_of("g[threadIdx.x - i] = 1;", np.zeros(8, np.int32), 1)
    assert "offset 17179869180 of the __device__ variable `g`" in message and "wrapped at 32 bits" in message


def test_a_signed_index_that_overflows_has_wrapped():
    large = np.frombuffer(mmap.mmap(-1, 2_500_000_000), np.int32)  # Its pages are never touched.
    message = message_of("((char*)p)[(int)(i * 40000u)] = 1;", large, 60000)
    assert "offset -1894967296 of argument 0" in message and "2,400,000,000 bytes were meant" in message


def test_an_index_that_overflows_far_past_a_small_array_may_have_wrapped():
    message = message_of("p[(int)(i * 40000u)] = *q + *r;", np.zeros(8, np.int32), 60000)
    assert "of argument 0" in message and "may have wrapped at 32 bits" in message


@pytest.mark.parametrize("element", ["short", "int", "long", "int3", "int4"])
@pytest.mark.parametrize("index", ["i", "(unsigned)i", "i / 2"])
def test_the_lowest_index_does_not_land_in_another_array(element, index):
    message = message_of(f"(({element}*)q)[{index}] = {{}}; *p = *r;", np.zeros(8, np.int32), -(2**31))
    assert "it stores" in message


@pytest.mark.parametrize("body", ["r[-i] = 1;", "p[-i] = 1;", "q[7 + i] = 1;", "p[(long)i << 30] = 1;"])
def test_other_bad_offsets_have_not_wrapped(body):
    assert "wrapped" not in message_of(body, np.zeros(8, np.int32), 1 + 1000 * ("<<" in body))
