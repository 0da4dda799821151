"""Any set of observers runs together, and each sees what it would see alone."""

import itertools

import numpy as np
import pytest
from support import GOLDEN, HOPPER, cases, golden_kernel
from support import quick_cuda as cuda

from harness import verify
from warplens.launch.request import Request
from warplens.launch.run import Run
from warplens.launch.selection import Selection
from warplens.tracing.counting import Counter
from warplens.tracing.history import History
from warplens.tracing.recording import StepRecorder

RACY = """
__global__ void k(int* out) {
    __shared__ int tile[64];
    tile[threadIdx.x] = threadIdx.x;
    if (threadIdx.x % 3) out[blockIdx.x * 64 + threadIdx.x] = tile[63 - threadIdx.x];
}"""
NAMES = ("checker", "counter", "recorder")


def observe(kernel, request, names):
    """Run a launch under the named observers, and return what each of them saw."""
    launch = kernel.internal.launch(request)
    recorder = StepRecorder(launch, Selection(launch, launch.blocks - 1, launch.warps - 1))
    observers = {"counter": Counter(launch), "recorder": recorder}
    if "checker" in names:
        observers["checker"] = kernel.internal.checker.observer(launch)
    run = Run(launch, *(observers[name] for name in names))
    history = History(launch)
    assert history.record(recorder.chunks(run)) is None
    results = {
        "checker": lambda: observers["checker"].findings(),
        "counter": lambda: observers["counter"].table().tolist(),
        "recorder": lambda: [(s.block, s.warp, s.address, s.executed, len(s.internal.accesses)) for s in history],
    }
    return {name: results[name]() for name in names}


@pytest.mark.parametrize("schedule", [None, 5])
def test_an_observer_sees_the_same_whichever_others_run(schedule):
    kernel = cuda(RACY)

    def seen(*names):
        return observe(kernel, Request(2, 64, [np.zeros(128, np.int32)], threads=1, schedule=schedule), names)

    alone = {name: seen(name)[name] for name in NAMES}
    assert [finding.kind for finding in alone["checker"]][:1] == ["race"]
    assert {step[:2] for step in alone["recorder"]} == {(1, 1)}
    for names in (*itertools.permutations(NAMES, 2), NAMES):
        assert seen(*names) == {name: alone[name] for name in names}


def test_two_counters_keep_separate_counts():
    launch = cuda(RACY).internal.launch(Request(2, 64, [np.zeros(128, np.int32)]))
    everything, one_warp = Counter(launch), Counter(launch)
    one_warp.selection = Selection(launch, 0, 1)
    Run(launch, everything, one_warp).finish()
    assert (everything.table()[0, 0], one_warp.table()[0, 0]) == (4, 1)


class Observed:
    """Stands in for a kernel, so that a recorded case can launch it."""

    def __init__(self, kernel, names):
        self.kernel = kernel
        self.names = names

    def __call__(self, grid, block, args, **options):
        self.seen = observe(self.kernel, Request(grid, block, args, **options | {"threads": 1}), self.names)


@pytest.mark.parametrize("prefix", ["copy_", "wgmma", "texture"])
def test_every_observer_is_notified_of_the_units_accesses(prefix):
    name = next(name for name in cases(HOPPER) if prefix in name)
    row, before, after = cases(HOPPER)[name]
    kernel = golden_kernel(name, folder=HOPPER)
    _, got = verify.launch(together := Observed(kernel, NAMES), row, before)
    assert verify.difference(row, got, after, exact=True) is None
    for observer in NAMES:
        verify.launch(alone := Observed(kernel, [observer]), row, before)
        assert alone.seen[observer] == together.seen[observer]


def test_a_seed_gives_the_same_order_under_the_checker():
    kernel = cuda(
        "__global__ void k(int* n, int* out) { for (int i = 0; i < 4; i++) out[atomicAdd(n, 1)] = threadIdx.x; }"
    )
    orders = []
    for run, seed in ((kernel, 3), (kernel.check, 3), (kernel, 4)):
        out = np.zeros(1024, np.int32)
        assert not run(1, 256, [np.zeros(1, np.int32), out], schedule=seed)
        orders.append(out.tolist())
    assert orders[0] == orders[1] != orders[2]


@pytest.mark.parametrize("name", [name for name in cases(GOLDEN) if "async" in name or "reduc" in name][:8])
def test_a_seeded_watched_run_of_correct_code_finds_nothing(name):
    row, before, _ = cases(GOLDEN)[name]
    found = []
    kernel = golden_kernel(name)
    verify.launch(lambda *args, **options: found.extend(kernel.check(*args, **options, schedule=2)), row, before)
    assert found == []


@pytest.mark.parametrize("gpu", [None, "h100"])
def test_a_report_runs_the_kernel_once(gpu):
    progress = []
    kernel = cuda("__global__ void k(int* n) { *n += threadIdx.x; }")
    page = kernel.report(1, 64, [np.zeros(1, np.int32)], gpu=gpu, progress=lambda *now: progress.append(now))
    assert "race" in page and len(progress) == 1
