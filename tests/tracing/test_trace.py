"""Traces and counts."""

import json

import numpy as np
import pytest
from support import GOLDEN, ROOT, cases, command, golden_kernel, listing
from support import quick_cuda as cuda

import warplens
from harness import verify

COUNTERS = json.loads((GOLDEN / "counters.json").read_text())
EVEN, ODD = 0x55555555, 0xAAAAAAAA

FERMI = """
/*0000*/ MOV R1, c[0x1][0x100];
/*0008*/ S2R R0, SR_Tid_X;
/*0010*/ LOP.AND R2, R0, 0x1;
/*0018*/ ISETP.EQ.AND P0, pt, R2, RZ, pt;
/*0020*/ SSY 0x50;
/*0028*/ @P0 BRA 0x40;
/*0030*/ IADD R0, R0, 0x64;
/*0038*/ NOP.S;
/*0040*/ SHL R0, R0, 0x1;
/*0048*/ NOP.S;
/*0050*/ @!P0 EXIT;
/*0058*/ EXIT;"""


def collatz():
    return warplens.load(ROOT / "examples/divergence.cu")["collatz"]


def test_masks_values_and_the_stack():
    steps = {step.address: step for step in listing(FERMI, "sm_20").trace(1, 32)}
    assert list(steps) == [0, 8, 0x10, 0x18, 0x20, 0x28, 0x40, 0x48, 0x30, 0x38, 0x50, 0x58]
    assert [(steps[a].active, steps[a].executed) for a in (0x28, 0x40, 0x30)] == [
        (2**32 - 1, EVEN),
        (EVEN,) * 2,
        (ODD,) * 2,
    ]
    assert steps[0x40].paths == [(0x50, 2**32 - 1, "sync point"), (0x30, ODD, "other side")]
    assert steps[0x30].writes["R0"][:4].tolist() == [0, 101, 4, 103] and steps[0x58].alive == EVEN
    text = str(listing(FERMI, "sm_20").trace(1, 4))
    assert all(row in text for row in ("0028  █░█░ ", "0040  █·█· ", "0058  █x█x ", "1,3 at 0x30 (other side)"))


def test_chosen_warps_and_the_results_of_the_whole_launch():
    kernel = cuda("__global__ void k(int* p) { p[blockIdx.x * 96 + threadIdx.x] = blockIdx.x; }")
    trace = kernel.trace(5000, 96, [out := np.zeros((5000, 96), np.int32)], blocks=[3, 4999], warps=range(1, 3))
    assert {(step.block, step.warp) for step in trace} == {(3, 1), (3, 2), (4999, 1), (4999, 2)}
    assert (np.arange(5000) == out.T).all() and trace[-1].text == "EXIT"
    with pytest.raises(warplens.InputError, match="the warp to watch is 3"):
        kernel.trace(1, 96, [out], warps=3)


@pytest.mark.parametrize("threads", [1, 3])
def test_a_trace_has_every_step_that_is_counted(threads):
    def run(verb, **options):
        return verb(40, 256, [np.zeros(256, np.int32)], threads=threads, **options)

    stats, trace = run(collatz().stats), run(collatz().trace, blocks="all")
    assert (len(trace), sum(step.executed.bit_count() for step in trace)) == (
        stats.warp_instructions,
        stats.executed_lanes,
    )
    short = run(collatz().trace, blocks="all", max_steps=1000)
    assert (len(short), short.omitted) == (1000, len(trace) - 1000)


def test_loops_fold_and_json_has_every_step(capsys):
    launch = ("trace", ROOT / "examples/divergence.cu", "--block", 32)
    folded, steps = command(capsys, *launch, "--", "i32[32]")[1], command(capsys, *launch, "--json", "--", "i32[32]")[1]
    assert "steps folded" in folded and folded.count("\n") < 200
    assert steps.count("\n") == int(folded.split()[7].replace(",", "")) > 1000
    assert json.loads(steps.split("\n")[0]) == {
        "block": 0,
        "warp": 0,
        "address": 0,
        "active": 2**32 - 1,
        "executed": 2**32 - 1,
    }


@pytest.mark.parametrize("form", [(), ("--json", "--full")])
def test_the_steps_before_a_fault_are_shown(capsys, form):
    status, out, errors = command(capsys, "trace", ROOT / "examples/divergence.cu", "--block", 4, *form, "--", "i32[3]")
    assert status == 1 and "BSYNC" in out and "out-of-bounds" in errors


def test_collectives_and_copy_groups():
    kernel = cuda("__global__ void k(int* p) { if (threadIdx.x < 4) *p = __shfl_xor_sync(15, 10 * threadIdx.x, 1); }")
    text = str(kernel.trace(1, 32, [np.zeros(1, np.int32)]))
    assert "lanes 0-3 take part" in text and "0:10 1:0 2:30 3:20" in text
    row, before, _ = cases(GOLDEN)["async_copy_groups"]
    text = str(verify.launch(golden_kernel("async_copy_groups").trace, row, before)[0])
    assert "1 not committed" in text and "groups of 1, 1 on their way" in text


# docs/accuracy.md says why these differ from Nsight Compute's counts.
SPINNING = {"diverge_spin_lock", "diverge_lane_relay", "async_copy_mbarrier", "atomic_float_sums"}
SPINNING |= {"atomic_global_contended", "atomic_shared_contended"}
COUNTED = {name for name, (row, _, _) in cases(GOLDEN).items() if name in COUNTERS}
DIFFERENT = {"float_f64_sqrt", "warp_redux", "groups_labeled", "diverge_recursion", "memory_cache_hints"}
DIFFERENT |= {"triton_matmul"}  # docs/accuracy.md lists these.


@pytest.mark.slow
@pytest.mark.cover_forms(by_opcode=True)
@pytest.mark.parametrize("name", sorted(COUNTED - SPINNING))
def test_counts_equal_the_h100s(name):
    row, before, _ = cases(GOLDEN)[name]
    stats = verify.launch(golden_kernel(name).stats, row, before)[0].as_dict()
    same = {key: stats[key] == count for key, count in COUNTERS[name].items() if key in stats}
    assert (same["warp_instructions"] and same["active_lanes"]) == (name not in DIFFERENT)


def test_bank_conflicts_and_sectors():
    kernel = cuda("""__global__ void k(int* p, int stride) {
      __shared__ volatile int s[1024];
      s[threadIdx.x * stride] = p[threadIdx.x * stride];
    }""")
    for stride, sectors, wavefronts in ((1, 4, 1), (2, 8, 2), (3, 12, 1), (32, 32, 32)):
        stats = kernel.stats(1, 32, (np.zeros(1024, np.int32), stride))
        assert (stats.global_load_sectors, stats.shared_store_wavefronts, stats.bank_conflicts) == (
            sectors,
            wavefronts,
            wavefronts - 1,
        )
