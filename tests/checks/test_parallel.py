"""Watching on several threads, which must leave exactly what one thread does."""

import numpy as np
import pytest
from oracle import grids

import warplens
from warplens.checks.dynamic import parallel
from warplens.codegen.variants import Tier

SOURCE = """
#include <cstdio>
#define ID (blockIdx.x * blockDim.x + threadIdx.x)
__global__ void scale(int* p, int wrong) { p[ID == wrong ? 5 : ID] += ID; }
__global__ void speak(int* p, int wrong) { p[ID] += 1; if (ID == wrong) printf("once\\n"); }
__global__ void endless_after_race(int* p, int wrong) {
  int n = p[ID + 32];
  p[ID] = 1;
  for (long i = 0; n && ID % 32 == 0 && i >= 0; i++) p[ID] = i;
}
__global__ void overrun(int* p, int wrong) {
  __shared__ int first[32], second[32];
  first[threadIdx.x] = second[threadIdx.x] = 1;
  __syncthreads();
  p[ID] += first[threadIdx.x + 32 * (ID == wrong)] + second[threadIdx.x + 32 * (ID == -wrong)];
}
__global__ void mirror(int* p, int wrong) {
  if (blockIdx.x < gridDim.x / 2) { if (p[ID] == -1) __trap(); }
  else p[ID == wrong ? 40000 : ID] = 7;
}
__global__ void timed(int* p, int wrong) { p[ID] = clock(); }
__global__ void counted(int* p, int wrong) { atomicAdd(p, 1); }
"""
BLOCKS = 3000


@pytest.fixture(scope="module")
def kernels():
    return warplens.loads(SOURCE)


@pytest.fixture(autouse=True)
def outcomes():
    grids.outcomes.clear()
    return grids.outcomes


def watched(kernel, wrong=-1 << 20, blocks=BLOCKS, **options):
    values = np.arange(32 * blocks + 32, dtype=np.int32) * (kernel.name != "endless_after_race")
    found = kernel.check(blocks, 32, [values, wrong], **options)
    return found, values.tobytes()


@pytest.mark.parametrize(("tier", "seeds"), [(Tier.INTERPRETER, range(24)), (Tier.OPTIMIZING, range(24, 26))])
def test_random_grids(tier, seeds, outcomes, monkeypatch):
    monkeypatch.setenv("WARPLENS_TUNING", tier.value)
    assert [seed for seed in seeds if not grids.is_same_in_parallel(grids.generate(seed), seed)] == []
    assert len(seeds) < 10 or min(outcomes["committed"], outcomes["undone"]) > 10


@pytest.mark.parametrize("kind", ["stories", "tiles"])
def test_the_oracles_concurrent_kernels(kind, outcomes):
    assert [seed for seed in range(12) if not grids.is_same_in_parallel(grids.GENERATORS[kind](seed), seed)] == []
    assert outcomes["undone"]


@pytest.mark.parametrize("has_helpers", [False, True])
@pytest.mark.parametrize(
    ("name", "options", "outcome"),
    [
        ("scale", {}, "committed"),
        ("scale", {"wrong": 90_000}, "undone"),
        ("scale", {"max_instructions": 30_000}, "undone"),
        ("overrun", {}, "committed"),
        ("overrun", {"wrong": 90_000}, "undone"),
        ("timed", {}, None),
        ("counted", {}, None),
    ],
)
def test_what_becomes_of_a_tentative_run(kernels, name, options, outcome, has_helpers, outcomes):
    expected = watched(kernels[name], threads=1, **options)
    with grids.forced(has_helpers, first_pause=1000):
        assert watched(kernels[name], threads=3, **options) == expected
    assert list(outcomes) == ([outcome] if outcome else []) and bool(expected[0]) == (outcome == "undone")


@pytest.mark.parametrize("has_helpers", [False, True])
@pytest.mark.parametrize(
    ("wrong", "attempts"), [(-1, {"undone": 1, "committed": 2}), (90_000, {"undone": 2})], ids=["correct", "racy"]
)
def test_a_buffer_that_only_the_later_blocks_write(wrong, attempts, has_helpers, outcomes, monkeypatch):
    """At first the buffer is taken to be an input, whose reads leave no trace."""
    monkeypatch.setattr(parallel, "_BYTES_FOR_A_THREAD", 1)
    kernel = warplens.loads(SOURCE)["mirror"]
    expected = watched(kernel, wrong, threads=1)
    with grids.forced(has_helpers, first_pause=1000):
        assert [watched(kernel, wrong, threads=3) for _ in range(2)] == [expected] * 2
    assert outcomes == attempts and bool(expected[0]) == (wrong > 0)


def test_a_kernel_prints_once_and_is_not_tried_again(kernels, outcomes, capsys):
    with grids.forced(has_helpers=True):
        results = [watched(kernels["speak"], 90_000, threads=threads) for threads in (1, 3, 3)]
    assert results[0] == results[1] == results[2] and capsys.readouterr().out == "once\n" * 3
    assert outcomes == {"undone": 1}


def test_a_race_that_only_the_tentative_run_never_gets_over(kernels, monkeypatch):
    """One thread never sees the next block's store. The workers here take their turns backwards, and do."""
    monkeypatch.setattr(parallel, "_FIRST_REVIEW_SECONDS", 0.01)
    kernel = kernels["endless_after_race"]
    expected = watched(kernel, blocks=8, threads=1)
    polls = parallel.TentativeRun.polls

    def with_first_block_last(run):
        worker = run.first_worker.record
        worker.next_block, worker.claimed_until, run.launch.record.next_block = 0, 1, 1
        run._team.own.clear()
        for number, _ in enumerate(polls(run)):
            if number == 4:
                run._team.own.append(run.first_worker)
            yield

    monkeypatch.setattr(parallel.TentativeRun, "polls", with_first_block_last)
    with grids.forced(has_helpers=False):
        assert watched(kernel, blocks=8, threads=3) == expected and expected[0][0].kind == "race"
