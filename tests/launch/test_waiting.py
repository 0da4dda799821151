"""Waits that never end are deadlocks, even if they read a clock. Waits for a time or for another block are not."""

import numpy as np
import pytest
from support import cuda, quick_cuda

import warplens
from warplens.launch import admission, spinning

BUDGET = 1 << 29  # A deadlock that is not found fails a test, and does not hang it.
LIBRARY = """
#include <cuda/atomic>
#include <cuda/barrier>
#include <cuda/latch>
#include <cuda/semaphore>
#pragma nv_diag_suppress static_var_with_dynamic_init
using namespace cuda;
using cuda::std::chrono::milliseconds;
using semaphore = counting_semaphore<thread_scope_device, 5>;
__device__ void arrive(int expected, int rounds, bool is_timed) {
  __shared__ barrier<thread_scope_block> bar;
  if (threadIdx.x == 0) init(&bar, expected);
  __syncthreads();
  for (int i = 0; i < rounds; i++)
    if (is_timed) (void)bar.try_wait_for(bar.arrive(), milliseconds(20));
    else bar.arrive_and_wait();
}
__global__ void short_barrier(int* p) { arrive(128, 3, false); }
__global__ void flag(int* p) { atomic_ref<int, thread_scope_device>(*p).wait(0); }
__global__ void empty_semaphore(int* p) { ((semaphore*)p)->acquire(); }
__global__ void open_latch(int* p) { ((latch<thread_scope_device>*)p)->arrive_and_wait(); }
__global__ void retried(int* p) { while (!((semaphore*)p)->try_acquire_for(cuda::std::chrono::microseconds(50))) {} }
__global__ void timed_barrier(int* p) { arrive(128, 1, true); p[2] = 1; }
__global__ void timed_semaphore(int* p) { p[2] = !((semaphore*)p)->try_acquire_for(milliseconds(20)); }
__global__ void late_flag(int* p) {
  atomic_ref<int, thread_scope_device> flag(*p);
  if (blockIdx.x == 0) { flag.wait(0); p[2] = 1; return; }
  for (long start = clock64(); clock64() - start < 2e7;) {}
  flag.store(1);
}
"""


@pytest.fixture(scope="module")
def library():
    return warplens.loads(LIBRARY)


@pytest.fixture(autouse=True)
def early_trials(monkeypatch):
    """Look for a deadlock from the start of a stall, so that short delays are put on trial too."""
    monkeypatch.setattr(spinning, "_FIRST_TRIAL", 0)


def fault_of(kernel, grid=1, block=64, **options):
    with pytest.raises(warplens.KernelFault) as caught:
        kernel(grid, block, [np.zeros(4, np.int32)], **{"max_instructions": BUDGET} | options)
    return caught.value


@pytest.mark.parametrize("name", ["short_barrier", "flag", "empty_semaphore", "open_latch", "retried"])
def test_a_library_wait_that_never_ends_is_a_deadlock(library, name):
    assert fault_of(library[name], grid=2).kind == "deadlock"


@pytest.mark.parametrize("options", [{}, {"schedule": 3}])
def test_a_watched_run_finds_it_too(library, options):
    found = library["flag"].check(1, 64, [np.zeros(4, np.int32)], max_instructions=BUDGET, **options)
    assert [finding.kind for finding in found] == ["deadlock"] and "no timeout ends the wait" in found[0].message


def test_a_debug_build_that_keeps_its_times_on_the_stack_is_a_deadlock():
    source = "#include <cuda/atomic>\n__global__ void k(int* p) { cuda::atomic_ref<int>(*p).wait(0); }"
    fault = fault_of(cuda(source, options=["-G"]))
    assert fault.kind == "deadlock" and "no timeout ends the wait" in str(fault)


@pytest.mark.parametrize("name", ["timed_barrier", "timed_semaphore", "late_flag"])
def test_a_wait_that_ends_in_time_is_no_deadlock(library, name):
    words = np.zeros(4, np.int32)
    library[name](2, 64, [words])
    assert words[2] == 1


COUNTING = """#define FLAG(i) ((volatile int*)p)[i]
__device__ __noinline__ int poll(int* p) { return FLAG(0); }
__global__ void counts(int* p) { int polls = 0; while (!FLAG(0)) polls++; p[1] = polls; }
__global__ void counts_widely(int* p) { long n = threadIdx.x; while (!poll(p)) n += 1 << 30; *(long*)(p + 2) = n; }
__global__ void counts_apart(int* p) {
  float n = 0;
  if (threadIdx.x % 2) while (!FLAG(0)) n = 1 - n * n * 1.9f;
  else for (int i = 0; !atomicAdd(p + 1, 0); i++) n = i;
  p[2] = n;
}
__global__ void counts_time(int* p) { long n = 0; while (!FLAG(0)) n += clock64() + 1; p[1] = n; }
__global__ void gives_up(int* p) { long n = 0; while (!FLAG(0) && n >> 32 < 999) n += 1 << 20; p[2] = 1; }
__global__ void stores_late(int* p) { for (unsigned n = 0; !FLAG(0); n++) FLAG(0) = n >> 22; p[2] = 1; }
__global__ void counts_for_a_neighbour(int* p) {
  for (unsigned n = 0; __shfl_xor_sync(~0, n >> 22, 1) == FLAG(0); n++) {}
  p[2] = 1;
}"""


@pytest.fixture
def counting(monkeypatch):
    monkeypatch.setattr(spinning, "_LONG_STALL", 0)
    return warplens.loads(COUNTING, "sm_90")


@pytest.mark.parametrize("name", ["counts", "counts_widely", "counts_apart", "counts_time"])
def test_a_wait_that_counts_its_polls_is_a_deadlock(counting, name):
    assert fault_of(counting[name]).kind == "deadlock"


@pytest.mark.parametrize("name", ["gives_up", "stores_late", "counts_for_a_neighbour"])
def test_a_count_that_can_end_the_wait_is_no_deadlock(counting, name):
    words = np.zeros(4, np.int32)
    counting[name](1, 32, [words])
    assert words[2] == 1


DELAY = "__device__ void delay(long cycles) { for (long start = clock64(); clock64() - start < cycles;) {} }"


def with_delay(body):
    return quick_cuda(f"{DELAY} __global__ void k(int* p) {{ {body} }}")


@pytest.mark.parametrize(
    "body", ["while (!*(volatile int*)p) delay(5000);", "atomicExch(p, 1); while (atomicCAS(p, 0, 1)) delay(100);"]
)
def test_a_wait_that_delays_between_its_polls_is_a_deadlock(body):
    assert fault_of(with_delay(body), block=1).kind == "deadlock"


@pytest.mark.parametrize(
    "body",
    [
        "delay(1l << 50);",
        "for (int i = 0; i < 1000000; i++) delay(5000);",
        "while (atomicAdd(p, 1) < 1000000) delay(5000);",
        "for (unsigned start = clock(); (int)(clock() - start) < 2100000000;) {}",
        "for (unsigned start = clock(); (unsigned)clock() - start < 4200000000u;) {}",
        "for (long end = clock64() + (1l << 40); clock64() < end && !*(volatile int*)p;) delay(5000);",
        "for (long busy = 0; busy < 1l << 40;) { long start = clock64(); busy += clock64() - start; }",
        "for (long start = clock64(); !*(volatile int*)p;) if (clock64() - start > 1l << 40) __trap();",
        "for (long start = clock64(); !*(volatile int*)p;) *(volatile int*)p = clock64() - start > 1l << 40;",
    ],
)
def test_a_very_long_delay_is_no_deadlock(body):
    assert fault_of(with_delay(body), block=1, max_instructions=1 << 24).kind == "budget"


@pytest.mark.parametrize("tier", ["never", "always"])
def test_looking_for_a_deadlock_leaves_no_trace(tier, monkeypatch):
    monkeypatch.setenv("WARPLENS_TUNING", tier)
    kernel = with_delay("long start = clock64(); delay(2e7); atomicAdd(p + threadIdx.x, clock64() - start);")
    elapsed = np.zeros(32, np.int32)
    assert kernel.check(1, 32, [elapsed]) == []
    assert 2e7 <= elapsed.min() <= elapsed.max() < 2e7 + 50


def test_optimized_warps_are_tried_with_all_their_lanes(monkeypatch):
    monkeypatch.setenv("WARPLENS_TUNING", "always")
    body = "int mine = threadIdx.x * 4; do delay(5000); while (!*(volatile int*)((char*)p + mine));"
    found = with_delay(body).check(1, 32, [np.zeros(32, np.int32)], max_instructions=BUDGET)
    assert [finding.kind for finding in found] == ["deadlock"]


GRID_BARRIER = """
__global__ void __launch_bounds__(1024) k(unsigned* counts) {
  unsigned polls = 0;
  __syncthreads();
  if (!threadIdx.x) { atomicAdd(counts, 1); while (atomicAdd(counts, 0) < gridDim.x) POLLED; }
  __syncthreads();
  if (polls == ~0u) counts[1] = 1;
}
"""


@pytest.mark.parametrize("polled", ["", "polls++"])
def test_every_grid_that_fits_the_gpu_is_resident(polled, monkeypatch):
    monkeypatch.setattr(admission, "RESIDENT_BYTES", 4 << 20)
    kernel = cuda(GRID_BARRIER.replace("POLLED", polled))
    counts = np.zeros(2, np.uint32)
    kernel(60, 1024, [counts], max_instructions=BUDGET)
    assert counts[0] == 60


def test_a_watched_grid_that_fits_is_resident():
    kernel = cuda(GRID_BARRIER.replace("POLLED", ""))
    assert kernel.check(132, 1024, [np.zeros(2, np.uint32)], max_instructions=BUDGET) == []


def test_a_grid_that_does_not_fit_is_deadlocked():
    kernel = cuda(GRID_BARRIER.replace("POLLED", ""))
    assert fault_of(kernel, 133, 32, shared_mem=120_000, threads=1).kind == "deadlock"
