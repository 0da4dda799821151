"""A round that runs in lockstep ends as the warps' own time slices would."""

import contextlib
import os

import numpy as np
import pytest
import random_programs
from support import golden_kernel, listing

import warplens
from warplens.analysis.dataflow import liveness
from warplens.codegen.optimizing import affine_analysis, traces

GRID = 3
SEEDS = range(int(os.environ.get("RANDOM_PROGRAMS", "12")))


def trace_starts(kernel, block):
    flow = kernel.internal.facts.flow
    size = (*np.atleast_1d(block).tolist(), 1, 1)[:3]
    analysis = affine_analysis.analyse(flow, size, liveness.conservative_liveness(flow).at_starts)
    return [each.start for each in flow.blocks if traces.find_trace(flow, analysis, each.start)]


def outcome(program, seed):
    rng = np.random.default_rng(seed)
    threads = GRID * np.prod(program.block)
    registers = np.zeros((threads, random_programs.REGISTERS + 1), np.uint32)
    memory = rng.integers(0, 64, random_programs.WORDS, np.uint32)
    arguments = [registers, memory, rng.integers(0, 16, threads, np.uint32), np.int32(rng.integers(1, 200))]
    try:
        listing(program.text)(GRID, program.block, arguments, shared_mem=4 * random_programs.WORDS, threads=1)
    except warplens.KernelFault as fault:
        return str(fault), memory.tolist()
    return registers.tolist(), memory.tolist()


@pytest.mark.slow
@pytest.mark.parametrize("seed", SEEDS)
def test_a_random_program_gives_what_the_interpreter_does(seed, monkeypatch):
    program = random_programs.PhasedProgram(seed)
    results = []
    for tuning in ("always", "interpreted"):
        monkeypatch.setenv("WARPLENS_TUNING", tuning)
        results.append(outcome(program, seed))
    assert results[0] == results[1]


def test_those_programs_have_traces():
    programs = map(random_programs.PhasedProgram, range(4))
    assert sum(len(trace_starts(listing(program.text), program.block)) for program in programs) >= 8


@pytest.mark.parametrize(("name", "block", "count"), [("saxpy", 256, 1), ("sgemm_tiled", (16, 16), 3)])
def test_simple_kernels_run_in_lockstep(name, block, count):
    assert len(trace_starts(golden_kernel(f"apps_{name}"), block)) == count


@pytest.mark.parametrize(("size", "fault"), [(511, "offset 508"), (384, "offset 384")])
def test_the_last_warp_is_checked_too(size, fault, monkeypatch):
    monkeypatch.setenv("WARPLENS_TUNING", "always")
    kernel = listing("S2R R0, SR_TID.X\nIMAD.WIDE R2, R0, 0x4, c[0x0][0x210]\nSTG.E [R2.64], R0\nEXIT")
    kernel(1, 128, [data := np.zeros(128, np.uint32)])
    assert data.tolist() == list(range(128))
    with pytest.raises(warplens.KernelFault, match=fault):
        kernel(1, 128, [np.zeros(size, np.uint8)])


def test_a_comparison_that_wraps_within_a_warp_is_not_assumed(monkeypatch):
    """The first and the last lane of the second warp pass the test, and some between them do not."""
    monkeypatch.setenv("WARPLENS_TUNING", "always")
    kernel = listing(
        """
        S2R R0, SR_TID.X
        IMAD.WIDE R2, R0, 0x4, c[0x0][0x210]
        IADD3 R4, R0, c[0x0][0x218], RZ
        ISETP.LT.U32.AND P0, PT, R4, -0x2, PT
        @P0 STG.E [R2.64], R0
        EXIT"""
    )
    kernel(1, 96, [data := np.zeros(96, np.int32), np.int32(-40)])
    assert data.tolist() == [0 if thread in (38, 39) else thread for thread in range(96)]


CHAINED = """
    S2R R0, SR_TID.X
    S2R R1, SR_CTAID.X
    IMAD R0, R1, c[0x0][0x0], R0
    MOV R5, R0
    UMOV UR4, URZ
    BAR.SYNC 0x0
.Lagain:
    ISETP.LT.AND P0, PT, R5, c[0x0][0x218], PT
    IMAD.WIDE R2, R5, 0x4, c[0x0][0x210]
    @P0 LDG.E R4, [R2.64]
    @P0 IMAD R4, R4, 0x3, R0
    @P0 STG.E [R2.64], R4
    IADD3 R5, R5, 0x28, RZ
    UIADD3 UR4, UR4, 0x1, URZ
    MOV R6, UR4
    ISETP.LT.AND P1, PT, R6, 0x5, PT
    BAR.SYNC 0x0
    @P1 BRA `(.Lagain)
    EXIT"""


@pytest.mark.parametrize("block", [96, 288])
@pytest.mark.parametrize("budget", [None, 50_000])
def test_a_chain_of_rounds_can_end_in_any_round(block, budget, monkeypatch):
    """Polls end the chain, and so do the guards of the last blocks, each in another iteration."""
    kernel = listing(CHAINED)
    assert len(trace_starts(kernel, block)) == 3
    results = []
    for tuning in ("always", "interpreted"):
        monkeypatch.setenv("WARPLENS_TUNING", tuning)
        data = np.arange(400 * block - 7, dtype=np.int32)
        with pytest.raises(warplens.KernelFault, match="budget") if budget else contextlib.nullcontext():
            kernel(400, block, [data, np.int32(len(data))], threads=1, max_instructions=budget)
        results.append(data.tolist())
    assert results[0] == results[1]
