"""Launches on several host threads. Helpers join at the first poll here, however little is left to do."""

import os
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import warplens
from warplens.launch import pool, team
from warplens.launch.request import Request
from warplens.launch.run import Run

SOURCE = """
#include <cooperative_groups.h>
#include <cstdio>
using namespace cooperative_groups;
__global__ void count(int* runs, int size) { if (!threadIdx.x) runs[blockIdx.x % size] += 1; }
__global__ void overrun(int* runs) { runs[blockIdx.x == 70000 ? 1 << 20 : blockIdx.x] = 1; }
__global__ void speak() { if (blockIdx.x % 5000 == 0) printf("%d\\n", blockIdx.x); }
__global__ void __cluster_dims__(2) rotate(int* values, int rounds) {
  __shared__ int mine;
  for (long i = 0, last = 0; i < rounds; i++) {
    mine = values[(blockIdx.x + 1) % gridDim.x];
    this_grid().sync();
    values[blockIdx.x] = *this_cluster().map_shared_rank(&mine, this_cluster().block_rank() ^ 1);
    this_grid().sync();
    if (clock64() < last) __trap();
    last = clock64();
  }
}
__global__ void wait_for_last(volatile int* flag, int last) { while (!*flag) if (blockIdx.x == last) *flag = 1; }
"""
BLOCKS = 100_000


@pytest.fixture(scope="module")
def kernels():
    return warplens.loads(SOURCE)


@pytest.fixture(autouse=True)
def eager_helpers(monkeypatch):
    monkeypatch.setattr(team, "SHARE_SECONDS", 1e-12)


def run_of(kernel, *request, **options):
    run = Run(kernel.internal.launch(Request(*request, **options)))
    run.finish()
    return run


def workers_that_count(kernels, threads=5):
    runs = np.zeros(BLOCKS, np.int32)
    run = run_of(kernels["count"], BLOCKS, 32, [runs, BLOCKS], threads=threads)
    assert (runs == 1).all()
    return len(run.workers)


def test_each_block_runs_once(kernels):
    assert [workers_that_count(kernels, threads) for threads in (1, 2, 16, 3)] == [1, 2, 16, 3]


def test_a_launch_with_little_left_stays_on_one_thread(kernels, monkeypatch):
    monkeypatch.setattr(team, "SHARE_SECONDS", 1000)
    assert workers_that_count(kernels) == 1


def test_a_launch_starts_on_all_threads_only_if_the_last_one_kept_them_busy(kernels, monkeypatch):
    runs = np.zeros(BLOCKS, np.int32)
    run = run_of(kernels["count"], BLOCKS, 32, [runs, BLOCKS], threads=5)
    request = run.launch.request
    monkeypatch.setattr(team, "SHARE_SECONDS", 1000)
    for workers in (5, 1):
        run.release()
        run.restart(request)
        run.finish()
        assert len(run.workers) == workers
    assert (runs == 3).all()


def test_helpers_are_kept_and_are_unknown_to_python(kernels):
    workers_that_count(kernels)
    before = len(pool._idle), [helper.thread for helper in pool._idle[-1]._free], set(threading.enumerate())
    workers_that_count(kernels)
    assert before[0] == len(pool._idle) and sorted(before[1]) == sorted(each.thread for each in pool._idle[-1]._free)
    assert set(threading.enumerate()) <= before[2] and not pool._in_use


def test_launches_from_several_threads(kernels):
    with ThreadPoolExecutor(3) as executor:
        assert list(executor.map(workers_that_count, [kernels] * 9)) == [5] * 9


def test_the_main_thread_does_it_all_if_no_thread_can_start(kernels, monkeypatch):
    monkeypatch.setattr(pool, "_idle", [])
    monkeypatch.setattr(pool, "_start_thread", lambda helper: False)
    workers_that_count(kernels)


def test_a_fault_on_any_thread_ends_the_launch(kernels):
    for _ in range(5):
        with pytest.raises(warplens.KernelFault) as caught:
            kernels["overrun"](BLOCKS, 32, [np.zeros(BLOCKS, np.int32)], threads=4)
        assert caught.value.block == (70000, 0, 0) and not pool._in_use


def test_helpers_calls_are_served(kernels):
    printed = []
    run_of(kernels["speak"], BLOCKS, 1, [], threads=4, output=printed.append)
    assert sorted(map(int, printed)) == list(range(0, BLOCKS, 5000))


def test_the_budget_counts_all_threads(kernels):
    needed = run_of(kernels["speak"], BLOCKS, 1, [], threads=1, output=len).retired
    assert run_of(kernels["speak"], BLOCKS, 1, [], threads=4, output=len, max_instructions=needed).retired == needed
    with pytest.raises(warplens.KernelFault, match="past its budget"):
        run_of(kernels["speak"], BLOCKS, 1, [], threads=4, output=len, max_instructions=needed - 1)


def test_running_clusters_of_a_cooperative_grid_move_to_helpers(kernels):
    values = expected = np.arange(14, dtype=np.int32)
    for _ in range(9):
        expected = np.roll(expected, -1)[np.arange(14) ^ 1]
    run = run_of(kernels["rotate"], 14, 1, [values, 9], cooperative=True, threads=3)
    assert (values == expected).all() and len(run.workers) == 3


def test_blocks_that_wait_get_company_on_all_threads(kernels):
    run = run_of(kernels["wait_for_last"], 100, 32, [np.zeros(1, np.int32), 99], threads=4)
    assert sum(len(worker.slots) > 1 for worker in run.workers) > 1


def test_a_deadlock_of_all_threads(kernels):
    with pytest.raises(warplens.KernelFault) as caught:
        kernels["wait_for_last"](12, 32, [np.zeros(1, np.int32), 12], threads=4, max_instructions=1 << 34)
    assert caught.value.kind == "deadlock"


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_both_sides_of_a_fork_get_helpers(kernels):
    workers_that_count(kernels)
    if not (child := os.fork()):
        try:
            os._exit(workers_that_count(kernels) != 5 or len(os.listdir("/proc/self/task")) < 5)
        finally:
            os._exit(2)
    assert not any(helper.thread for each in pool._idle for helper in each._free)
    assert os.waitpid(child, 0)[1] == 0 and workers_that_count(kernels) == 5
