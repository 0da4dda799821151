"""Launches: arguments, shapes, module data, threads, and bad input."""

import _thread
import os
import signal
import subprocess
import sys
import time

import numpy as np
import pytest
from support import ROOT, listing
from support import quick_cuda as cuda

import warplens

f32, i32 = np.float32, np.int32


@pytest.fixture(scope="module")
def saxpy():
    return warplens.load(ROOT / "examples/saxpy.cu")["saxpy"]


def good():
    return [np.ones(100, f32), np.arange(100, dtype=f32), f32(2), i32(100)]


@pytest.mark.parametrize("scalars", [(f32(2), i32(100)), (2, 100), (2.0, np.array(100, i32))])
def test_arrays_are_updated_in_place(saxpy, scalars):
    y, x, *_ = good()
    saxpy((2,), 64, (y, x, *scalars))
    assert (y == 2 * x + 1).all()


def read_only():
    array = np.ones(100, f32)
    array.flags.writeable = False
    return array


@pytest.mark.parametrize(
    ("index", "value", "message"),
    [
        (0, read_only(), "argument 0 is read-only"),
        (1, np.ones(200, f32)[::2], "argument 1 is not contiguous"),
        (1, np.ones((10, 10), f32).T, "not contiguous"),
        (1, np.ones(100, ">f4"), "byte order"),
        (1, np.ones(100, object), "dtype object"),
        (1, [1.0, 2.0], "is a list"),
        (1, 5, "is a pointer"),
        (2, np.float64(2), "f64, of 8 bytes.* takes f32, of 4 bytes"),
        (2, 1e60, "not a float of 4 bytes"),
        (3, np.ones(1, i32), "is a buffer"),
        (3, 2.5, "an integer of 4 bytes"),
        (3, 1 << 40, "does not fit in 4 bytes"),
    ],
)
def test_bad_arguments(saxpy, index, value, message):
    args = good()
    args[index] = value
    with pytest.raises(warplens.InputError, match=message):
        saxpy(2, 64, args)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"args": good()[:3]}, r"takes 4 arguments \(pointer, pointer, f32, i32\), not 3"),
        ({"args": np.ones(4)}, "tuple or a list"),
        ({"grid": 0}, "grid's size in x is 0"),
        ({"grid": (1, 70000)}, "size in y is 70000; expected a whole number from 1 to 65,535"),
        ({"grid": 1.5}, "whole number"),
        ({"block": (1, 1, 1, 1)}, "one to three"),
        ({"block": (64, 32)}, "2048 threads"),
        ({"shared_mem": 1 << 20}, "dynamic shared memory"),
        ({"threads": 0}, "threads is 0"),
        ({"grid": 10**6, "cooperative": True}, "must fit the GPU at once"),
    ],
)
def test_bad_launches(saxpy, change, message):
    with pytest.raises(warplens.InputError, match=message):
        saxpy(**{"grid": 2, "block": 64, "args": good()} | change)


def test_launch_bounds_hold():
    with pytest.raises(warplens.InputError, match="launch bounds allow at most 64"):
        cuda("__global__ void __launch_bounds__(64) k() {}")(1, 96)


def test_a_listing_gets_all_the_parameters_that_it_reads():
    with pytest.raises(warplens.InputError, match="reads 12 bytes of parameters, but the arguments have 8"):
        listing("LDC R0, c[0x0][0x218]\nEXIT")(1, 1, [np.zeros(1)])


def test_module_variables_last_and_can_be_set():
    module = warplens.loads("__constant__ int step; __device__ int total = 5; __global__ void k() { total += step; }")
    module.variable("step", i32)[0] = 3
    for _ in range(2):
        module["k"](1, 1)
    assert module.variable("total", i32) == [11]


def test_one_array_passed_twice_has_one_address():
    same = np.zeros(1, i32)
    cuda("__global__ void k(int* a, int* b) { *a = a == b; }")(1, 1, (same, same))
    assert same == [1]


ORDER = """__global__ void k(unsigned* next, unsigned* out) {
  unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
  for (int n = 0; n < 300 + i % 900; n++) out[i] = out[i] * 31 + atomicAdd(next, 1);
}"""


def test_one_thread_is_deterministic_cold_warm_and_watched():
    kernel, results = cuda(ORDER), []
    for verb in (kernel, kernel, kernel.stats):
        results.append(np.zeros(1024, np.uint32))
        verb(8, 128, (np.zeros(1, np.uint32), results[-1]), threads=1)
    assert (results[0] == results[1]).all() and (results[0] == results[2]).all()


def test_host_threads_share_the_grid_and_its_atomics():
    count = np.zeros(1, np.uint32)
    cuda(ORDER)(300, 128, (count, np.zeros(38400, np.uint32)), threads=4)
    assert count == (300 + np.arange(38400) % 900).sum()


@pytest.mark.parametrize("threads", [1, 3])
def test_cooperative_grid(threads):
    kernel = cuda("""#include <cooperative_groups.h>
    __global__ void k(int* a, int* b) {
      a[blockIdx.x] = blockIdx.x;
      cooperative_groups::this_grid().sync();
      b[blockIdx.x] = a[gridDim.x - 1 - blockIdx.x];
    }""")
    a, b = np.zeros((2, 50), i32)
    kernel(50, 64, (a, b), cooperative=True, threads=threads)
    assert list(b) == list(range(49, -1, -1))


ENDLESS = "__global__ void k(volatile int* p) { for (int i = 0; ; i++) *p = i; }"


def test_budget():
    with pytest.raises(warplens.KernelFault, match="past its budget of 5,000 warp instructions") as raised:
        cuda(ENDLESS)(4, 32, [np.zeros(1, i32)], max_instructions=5000)
    assert raised.value.kind == "budget"


@pytest.mark.parametrize("threads", [1, 2])
def test_ctrl_c_stops_an_endless_kernel(threads, request):
    # A background job ignores the signal.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, before))
    calls, word = [], np.zeros(1, i32)

    def interrupt(*counts):
        calls.append(counts)
        if len(calls) == 3:
            _thread.interrupt_main()

    with pytest.raises(KeyboardInterrupt):
        cuda(ENDLESS)(4, 32, [word], threads=threads, progress=interrupt)
    last = word[0]
    time.sleep(0.01)
    assert len(calls) == 3 and word[0] == last


def test_a_damaged_or_unwritable_cache_is_harmless(tmp_path):
    def run(cache):
        arguments = ["run", ROOT / "examples/saxpy.cu", "--block", "2", "--", "f32[2]", "f32[2]=3,4", "2", "2"]
        environment = os.environ | {"WARPLENS_CACHE": str(cache)}
        return subprocess.Popen([sys.executable, "-m", "warplens", *arguments], env=environment, stdout=subprocess.PIPE)

    def right(process):
        return b"[6., 8.]" in process.communicate()[0] and process.returncode == 0

    assert all(map(right, [run(tmp_path), run(tmp_path)]))
    entries = sorted(path for path in tmp_path.rglob("*") if path.is_file())
    assert len(entries) > 4
    for number, entry in enumerate(entries):
        data = entry.read_bytes()
        entry.write_bytes([b"", data[:-9], data[:50] + b"?" + data[51:], entries[number - 1].read_bytes()][number % 4])
    assert right(run(tmp_path)) and right(run(entries[0] / "under a file"))


@pytest.mark.skipif(os.uname().machine != "x86_64", reason="needs an x86 processor")
def test_code_for_narrower_vectors_gives_the_same_bits():
    verify = [sys.executable, "-m", "tools", "validate", "cases", "--archs", "sm_90a", "--only"]
    parts = ["apps_s", "_widths", "warp_shuffle", "f32_fma"]
    subprocess.run([*verify, *parts], cwd=ROOT, env=os.environ | {"WARPLENS_CPU": "x86-64-v3"}, check=True)


@pytest.mark.parametrize(
    ("text", "bits"), [("F2I.S16.BF16.TRUNC.NTZ R0, 3.140625", 3), ("F2F.F32.F16 R0, 2", 0x40000000)]
)
def test_a_literal_of_16_bits_is_a_float(text, bits):
    assert warplens.loads(f"{text} ;", "sm_90").values()[0](1, 1, registers={})["R0"][0] == bits
