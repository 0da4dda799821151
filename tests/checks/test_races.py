"""What a race's finding says, whether its remedy works, and the races that a launch's size or shape could hide."""

import functools
import re

import numpy as np
import pytest
from oracle import racing_pairs
from oracle.programs import EVERYONE, Program, Statement, Threads
from support import DATA, cuda

import warplens
from warplens.checks.dynamic import layout

CASES = re.findall(r'CASE\((\w+), "(.+)", "(.+)", "(.+)"\)', (DATA / "remedies.cu").read_text())


@functools.cache
def remedies():
    return warplens.load(DATA / "remedies.cu", "sm_90a")


def zeros(*counts):
    return [np.zeros(count, np.int32) for count in counts]


@pytest.mark.parametrize(("name", "kind", "message", "remedy"), CASES, ids=[case[0] for case in CASES])
def test_the_remedy_removes_the_race(name, kind, message, remedy):
    bad, good = remedies()[f"{name}_bad"], remedies()[f"{name}_good"]
    found = [each for each in bad.check(2, 64, zeros(1024, 1024)) if each.kind != "uninitialized"]
    assert {each.kind for each in found} == {kind}
    assert all(message in each.message and remedy in each.remedy for each in found), found
    assert racing_pairs(bad, 2, 64, zeros(1024, 1024))
    assert not racing_pairs(good, 2, 64, zeros(1024, 1024))
    assert good.check(2, 64, zeros(1024, 1024)) == []


def test_a_stage_that_is_given_back_while_a_load_is_in_flight():
    [found] = remedies()["stage_given_back_bad"].check(2, 64, zeros(1024, 1024))
    assert (found.kind, "still be in flight" in found.message) == ("async-copy", True)
    assert remedies()["stage_given_back_good"].check(2, 64, zeros(1024, 1024)) == []


@pytest.mark.parametrize(
    ("name", "means"),
    [("k", "`tl.debug_barrier()`"), ("kernel_cutlass_k", "`cute.arch.barrier()`"), ("k_Kt1_A1f32", "ct.MemoryOrder")],
)
def test_the_remedy_for_a_kernel_from_python_is_in_its_language(name, means):
    text = """extern "C" __global__ void NAME(int* a, int* b) {
    #line 7 "mirror.py"
      a[threadIdx.x] = threadIdx.x;
      b[threadIdx.x] = a[63 - threadIdx.x];
    }"""
    found = warplens.loads(text.replace("NAME", name), options=["-lineinfo"])[name].check(1, 64, zeros(64, 64))
    assert found and all(means in each.remedy for each in found)


def test_no_thread_is_said_to_race_with_itself():
    text = "__global__ void k(int* a, int* b) { int old = *a; *a = 7; b[threadIdx.x] = old; }"
    [found] = cuda(text).check(1, 32, zeros(1, 32))
    assert len(set(re.findall(r"thread \(\d+", found.message))) == 2


def test_relaxed_atomics_and_polls_with_a_cache_operator_are_no_race():
    text = """__global__ void k(int* a, int* b) {
      asm volatile("st.relaxed.gpu.global.b32 [%0], %1;" :: "l"(a + 1), "r"(blockIdx.x) : "memory");
      asm volatile("ld.relaxed.gpu.global.b32 %0, [%1];" : "=r"(b[blockIdx.x]) : "l"(a + 1) : "memory");
      int flag = 0;
      if (blockIdx.x == 0) __stcg(a, 5);
      while (!flag) {
        __threadfence_block();
        asm volatile("ld.global.cg.b32 %0, [%1];" : "=r"(flag) : "l"(a) : "memory");
      }
      b[2 + blockIdx.x] = flag;
    }"""
    kernel = cuda(text, options=["-lineinfo"])
    assert kernel.check(2, 1, zeros(2, 4)) == []
    assert not racing_pairs(kernel, 2, 1, zeros(2, 4))


@pytest.mark.parametrize(
    ("barrier", "kinds"), [("barrier.cluster.arrive.relaxed; barrier.cluster.wait;", []), ("", ["race"])]
)
def test_a_relaxed_cluster_barrier_publishes_an_mbarrier_that_a_plain_store_initializes(barrier, kinds):
    text = f"""__global__ void __cluster_dims__(2, 1, 1) k() {{
      __shared__ unsigned long long barriers[4];
      unsigned at = __cvta_generic_to_shared(barriers), t = threadIdx.x;
      if (t < 4) asm volatile("mbarrier.init.shared.b64 [%0], 32;" :: "r"(at + 8 * t) : "memory");
      asm volatile("fence.mbarrier_init.release.cluster; {barrier}" ::: "memory");
      if (t >= 32) asm volatile("mbarrier.arrive.shared.b64 _, [%0];" :: "r"(at) : "memory");
    }}"""
    assert [found.kind for found in cuda(text, arch="sm_100a").check(2, 64)] == kinds


def test_the_extra_barrier_is_blamed_and_not_its_neighbours():
    text = """__global__ void k(int* out, int n) {
      for (int i = 0; i < n; i++) {
        __syncthreads();
        if (threadIdx.x / 32 % 2 == 0)
          __syncthreads();
        out[threadIdx.x] += i;
        __syncthreads();
      }
    }"""
    found = cuda(text, options=["-lineinfo"]).check(1, 128, [*zeros(128), 5])
    assert [(each.kind, each.source.line) for each in found] == [("barrier", 5)]


SPARE = """__device__ __noinline__ float halve(float x) { return x / 2; }
template <int how> __global__ void k(float* a, float* b, int n) {
  int t = threadIdx.x;
  float x, y = 1, array[8] = {};
  asm volatile("ld.global.f32 %0, [%1];" : "=f"(x) : "l"(a + t % 8) : "memory");
  if (how == 0) y = sinf(x);
  if (how == 1) y = n / x + halve(x);
  if (how == 2) for (int i = 4; i; i /= 2) y = x += __shfl_xor_sync(~0, x, i);
  if (how == 3) array[n] = x, y = array[n ^ 1];
  if (how == 4 && x > 1 && t < 8) b[t] = 1;
  if (how == 5) b[t] = t < 8 ? x : 0;
  if (how == 6) b[t] = sinf(x);
  if (how == 7 && (y = __shfl_xor_sync(~0, x, 8), t == 40)) b[t] = y;
  if (how == 8) array[n] = x, b[t] = array[n ^ 1];
  if (how == 9 && x > 1 && t == 40) b[t] = 1;
  if (how == 10) y = *(volatile float*)(b + int(x));
  if (how == 11 && x > 1) printf("big");
  if (how == 12) while (x > 1) __nanosleep(1);
  if (how == 13) free(malloc(x));
  if (how == 14) {
    if (x > 1) asm volatile("mov.b32 %0, %%clock;" : "=f"(y));
    b[t] = y;
  }
  asm volatile("" :: "f"(y));
  if (t < 8) a[t] = x + y;
}"""
DROPPED = ["branches", "calls", "shuffles among copies", "local memory", "a condition of other threads", "a selection"]
USED = ["stored", "shuffled", "stored from local memory", "a store that is not made", "an address", "a call", "a loop"]
USED += ["an argument", "a choice of values"]


@functools.cache
def spare():
    return warplens.loads(SPARE, "sm_90", templates=[f"k<{how}>" for how in range(len(DROPPED + USED))])


@pytest.mark.parametrize(("how", "name"), list(enumerate(DROPPED + USED)))
def test_a_racing_load_counts_only_where_its_value_is_used(how, name):
    found = spare()[f"k<{how}>"].check(1, 64, [np.zeros(64, np.float32), np.zeros(64, np.float32), 2])
    assert {each.kind for each in found} == ({"race"} if name in USED else set())


@functools.cache
def large():
    text = """extern "C" {
    __global__ void zero_then_add(int* a, int which) {
      if (blockIdx.x == which && threadIdx.x == 0) *a = 0;
      __syncthreads();
      atomicAdd(a, threadIdx.x);
    }
    __global__ void one_reader_left_out(int* a, int which) {
      a[32 + threadIdx.x] = a[0];
      if (threadIdx.x / 32 != which) asm volatile("bar.sync 1, 992;" ::: "memory");
      if (threadIdx.x == 0) a[0] = 1;
      __syncthreads();
    }
    __global__ void last_block_adds_up(int* a, int which) {
      __shared__ bool is_last;
      a[2 + blockIdx.x * 32 + threadIdx.x] = 1;
      if (blockIdx.x != which) __threadfence();
      __syncthreads();
      if (threadIdx.x == 0) is_last = atomicAdd(a, 1) == gridDim.x - 1;
      __syncthreads();
      for (int i = 0; is_last && i < gridDim.x; i++) atomicAdd(a + 1, a[2 + i * 32 + threadIdx.x]);
    }
    __global__ void spare_warps(int* a, int which) {
      int* p = a + blockIdx.x * 32 + threadIdx.x % 32;
      int value;
      asm volatile("ld.global.b32 %0, [%1];" : "=r"(value) : "l"(p) : "memory");
      int* target = threadIdx.x < 32 ? p : a + 32 * gridDim.x + threadIdx.x;
      asm volatile("{.reg .pred p; setp.ne.b32 p, %2, 0; @p st.global.b32 [%0], %1;}" ::"l"(target), "r"(value + 1),
                   "r"(int(threadIdx.x < 32 | blockIdx.x == which)) : "memory");
    }
    __global__ void spare_warps_that_shuffle(int* a, int which) {
      int* p = a + blockIdx.x * 32 + threadIdx.x % 32;
      int value;
      asm volatile("ld.global.b32 %0, [%1];" : "=r"(value) : "l"(p) : "memory");
      value += __shfl_xor_sync(~0, value, 1);
      int* target = threadIdx.x < 32 ? p : a + 32 * gridDim.x + threadIdx.x;
      asm volatile("{.reg .pred p; setp.ne.b32 p, %2, 0; @p st.global.b32 [%0], %1;}" ::"l"(target), "r"(value + 1),
                   "r"(int(threadIdx.x < 32 | blockIdx.x == which & threadIdx.x == 40)) : "memory");
    }
    __global__ void long_histogram(int* a, int which) {
      __shared__ int bins[32];
      if (threadIdx.x < 32) bins[threadIdx.x] = 0;
      __syncthreads();
      for (int i = 0; i < 3000; i++) atomicAdd(bins + (i + threadIdx.x) % 32, i);
      if (which < 0) __syncthreads();
      a[threadIdx.x] = bins[threadIdx.x % 32];
    }
    }"""
    return warplens.loads(text, "sm_90")


@pytest.mark.parametrize("budget", [layout.EXACT_BUDGET, 0], ids=["exact", "compact"])
@pytest.mark.parametrize(
    ("name", "grid", "block", "racy", "clean"),
    [
        ("zero_then_add", 300, 64, 150, -1),
        ("one_reader_left_out", 1, 1024, 17, None),
        ("last_block_adds_up", 1500, 32, 700, -1),
        ("spare_warps", 400, 128, 250, -1),
        ("spare_warps_that_shuffle", 400, 128, 250, -1),
        ("long_histogram", 1, 64, 0, -1),
    ],
)
def test_one_race_among_many_threads(monkeypatch, budget, name, grid, block, racy, clean):
    monkeypatch.setattr(layout, "EXACT_BUDGET", budget)
    kernel = large()[name]
    assert {each.kind for each in kernel.check(grid, block, [*zeros(50_000), racy])} == {"race"}
    assert clean is None or kernel.check(grid, block, [*zeros(50_000), clean]) == []


@pytest.mark.parametrize("budget", [layout.EXACT_BUDGET, 0], ids=["exact", "compact"])
def test_a_race_on_a_word_hides_no_other(monkeypatch, budget):
    monkeypatch.setattr(layout, "EXACT_BUDGET", budget)
    text = """__global__ void k(int* a, int* b) {
      *a = blockIdx.x * 64 + threadIdx.x;
      if (blockIdx.x == 300) __syncthreads(), b[threadIdx.x] = *a;
      if (blockIdx.x == 399 && !threadIdx.x) atomicAdd(a, 1);
    }"""
    kernel = cuda(text, options=["-lineinfo"])
    lines = {each.address: each.source.line for each in kernel.internal.info.code.instructions if each.source}
    found = kernel.check(400, 64, zeros(1, 64))
    pairs = {tuple(sorted(lines[at] for at in (each.address, *each.related))) for each in found}
    assert len(pairs) == 4 and {(2, 2), (2, 3)} < pairs


def test_a_dropped_load_hides_no_race_in_a_large_launch(monkeypatch):
    monkeypatch.setattr(layout, "EXACT_BUDGET", 0)
    text = """__global__ void k(int* a, int* b, int n) {
      int t = threadIdx.x, x = 0;
      if (blockIdx.x == 0 && t == 0) a[1] = 1;
      if (blockIdx.x < 50) asm volatile("ld.global.b32 %0, [%1];" : "=r"(x) : "l"(a) : "memory");
      asm volatile("{.reg .pred p; setp.ne.b32 p, %2, 0; @p st.global.b32 [%0], %1;}" ::"l"(b), "r"(x),
                   "r"(int(blockIdx.x == n & t == 37)) : "memory");
      if (blockIdx.x == 50 && t == 0) *a = 1;
    }"""
    assert [each.kind for each in cuda(text).check(51, 64, [*zeros(2, 1), 20])] == ["race"]


def test_reads_that_were_forgotten_are_named_as_a_blind_spot(monkeypatch):
    monkeypatch.setattr(layout, "SPARE_LOG_BYTES", 512)
    kernel = cuda("__global__ void k(int* a, int* b) { b[threadIdx.x] = *a; __syncthreads(); *a = 1; }")
    assert kernel.check(1, 1024, zeros(1, 1024)) == []
    [note] = kernel.internal.checker.blind_spots(kernel.internal.info)
    assert "first written after many threads had read it" in note


def test_a_checker_that_runs_out_of_memory_says_so(monkeypatch):
    monkeypatch.setattr(layout, "_VIEW_NODES", 400)
    program = Program((Statement(Threads(0), "MEMBAR.ALL.GPU"), Statement(EVERYONE, "WARPSYNC.ALL")) * 40)
    with pytest.raises(warplens.InputError, match="no more memory"):
        program.kernel().internal.watch(program.request())


@functools.cache
def parents():
    text = """__global__ void add(int* x) { x[threadIdx.x] += 1; }
    __global__ void add_atomically(int* x) { atomicAdd(x + threadIdx.x, 1); }
    __global__ void middle(int* x) { add<<<1, 32, 0, cudaStreamFireAndForget>>>(x); }
    template <int how> __global__ void k(int* x) {
      cudaStream_t one, other;
      cudaEvent_t event;
      cudaStreamCreateWithFlags(&one, cudaStreamNonBlocking), cudaStreamCreateWithFlags(&other, cudaStreamNonBlocking);
      cudaEventCreateWithFlags(&event, cudaEventDisableTiming);
      if (how == 0) add<<<1, 32, 0, cudaStreamFireAndForget>>>(x);
      if (how == 1) add<<<1, 32>>>(x);
      if (how == 2) add<<<1, 32, 0, cudaStreamFireAndForget>>>(x + 32 * threadIdx.x);
      if (how == 3) add_atomically<<<1, 32, 0, cudaStreamFireAndForget>>>(x);
      if (how == 4) add<<<1, 32, 0, cudaStreamTailLaunch>>>(x), middle<<<1, 1, 0, one>>>(x);
      if (how == 5 || how == 6) {
        middle<<<1, 1, 0, one>>>(x);
        if (how == 6) cudaEventRecord(event, one), cudaStreamWaitEvent(other, event, 0);
        add<<<1, 32, 0, other>>>(x);
      }
    }"""
    return warplens.loads(text, "sm_90", templates=[f"k<{how}>" for how in range(7)])


@pytest.mark.parametrize(
    ("how", "grid", "block", "races"),
    [
        pytest.param(0, 1, 2, True, id="fire and forget"),
        pytest.param(1, 1, 2, False, id="one block's null stream"),
        pytest.param(1, 2, 1, True, id="two blocks' null streams"),
        pytest.param(2, 1, 2, False, id="other bytes"),
        pytest.param(3, 1, 2, False, id="atomics"),
        pytest.param(4, 1, 1, False, id="a tail launch"),
        pytest.param(5, 1, 1, True, id="a grandchild in another stream"),
        pytest.param(6, 1, 1, False, id="an event"),
    ],
)
def test_child_grids(how, grid, block, races):
    found = parents()[f"k<{how}>"].check(grid, block, zeros(64))
    assert [each.kind for each in found] == ["race"] * races


@functools.cache
def busy_parents():
    text = """__global__ void add(int* x) { x[threadIdx.x] += 1; }
    __global__ void middle(int* x, int late) { add<<<1, 64>>>(x); if (late) x[5] = 7; }
    __global__ void waits(int* x) { while (!atomicAdd(x + 64, 0)) {} __threadfence(); x[1] = *x + 1; }
    __global__ void k(int* x, int how) {
      int t = threadIdx.x;
      if (how < 3 && !blockIdx.x) x[t] = t + 1;
      if (how != 1) __syncthreads();
      if (how == 9 && blockIdx.x) x[64 + t] = x[t];
      if (t || blockIdx.x) return;
      if (how == 2) add<<<1, 64, 0, cudaStreamTailLaunch>>>(x);
      else if (how == 5 || how == 6) middle<<<1, 1>>>(x, how == 6);
      else if (how == 7) waits<<<1, 1>>>(x);
      else add<<<1, 64>>>(x);
      if (how == 2 || how == 3 || how == 5 || how == 7) *x = 9;
      if (how == 4) x[64] = x[9];
      if (how == 7) __threadfence(), atomicExch(x + 64, 1);
      if (how == 8) x[64] = 1;
    }"""
    return warplens.loads(text, "sm_90")["k"]


@pytest.mark.parametrize(
    ("how", "ancestor"),
    [
        pytest.param(0, None, id="stores before a barrier"),
        pytest.param(1, "k", id="stores with no barrier"),
        pytest.param(2, None, id="a tail launch"),
        pytest.param(3, "k", id="a store after the launch"),
        pytest.param(4, "k", id="a load after the launch"),
        pytest.param(5, "k", id="a grandparent"),
        pytest.param(6, "middle", id="a child that is a parent"),
        pytest.param(7, None, id="a flag"),
        pytest.param(8, None, id="other bytes"),
        pytest.param(9, "k", id="another block"),
    ],
)
def test_a_child_grid_against_its_ancestors(how, ancestor):
    found = busy_parents().check(2, 64, [*zeros(128), how])
    assert [re.search(r"its ancestor (\w+)", each.message)[1] for each in found] == [ancestor] * bool(ancestor)
