"""Optimised code computes what the plainest code does."""

import os
import random

import numpy as np
import pytest
import random_programs
import verify
from support import GOLDEN, cases, golden_kernel, listing

import warplens
from warplens.codegen.tuned import emitter, spreads
from warplens.ir import nodes
from warplens.ir.types import BOOL, U32

GRID, MOST_THREADS = 6, 96
SEEDS = range(int(os.environ.get("RANDOM_PROGRAMS", "24")))


def outcome(run, program, seed):
    """In half the blocks, whole warps agree on the random predicates."""
    rng = np.random.default_rng(seed)
    registers = np.zeros((GRID * MOST_THREADS, random_programs.REGISTERS + 1), np.uint32)
    memory = rng.integers(0, 64, random_programs.WORDS, np.uint32)
    inputs = rng.integers(0, 16, GRID * MOST_THREADS, np.uint32)
    inputs[: GRID * np.prod(program.block) // 2] = inputs[0]
    try:
        run(GRID, program.block, [registers, memory, inputs, np.int32(rng.integers(1, 40))], threads=1)
    except warplens.KernelFault as fault:
        return str(fault), memory.tolist()
    return registers.tolist(), memory.tolist()


@pytest.mark.parametrize("seed", SEEDS)
def test_a_random_program_gives_the_same_with_and_without_them(seed, monkeypatch, tmp_path):
    program, results = random_programs.Program(seed), []
    for tuning in ("always", "never"):
        monkeypatch.setenv("WARPLENS_TUNING", tuning)
        results.append(outcome(listing(program.text), program, seed))
    # Counting runs one instruction at a time and keeps every register. Nor are its expressions simplified, here.
    listing("EXIT").stats(1, 1)
    monkeypatch.setenv("WARPLENS_CACHE", str(tmp_path))
    monkeypatch.setattr(nodes, "_RULES", {})
    monkeypatch.setattr(nodes, "_PAYLOAD_BLIND", ())
    plain = outcome(listing(program.text).stats, program, seed)
    assert results[0] == plain and results[1] == plain


def evaluated(node, leaves, lane):
    if node.op == "spread":
        bases = node.args[1:]
        return spreads.plus(evaluated(bases[lane * len(bases) // 32], leaves, lane), node.detail[lane])
    args = [evaluated(arg, leaves, lane) for arg in node.args]
    return nodes.make(node.op, node.type, *args) if args else leaves.get(node, node)


def random_spread(rng, leaves):
    zero_bits, bases = rng.choice([0, 5, 8]), []
    for _ in range(rng.choice([1, 1, 2])):
        leaves[base := nodes.leaf("loaded", U32, len(leaves), True)] = nodes.constant(
            U32, rng.choice([0, *random_programs.EDGES]) + rng.randrange(-20, 20) >> zero_bits
        )
        aligned = nodes.make("shl", U32, base, nodes.constant(U32, zero_bits))
        bases.append(spreads.plus(aligned, rng.choice([0, 0, 1, -1, 32])))
    stride, period = rng.choice([0, 1, 1, 4, -1]), rng.choice([16, 32])
    return spreads.spread(bases, [lane % period * stride for lane in range(32)])


@pytest.mark.parametrize(
    "op", ["add", "sub", "mul", "and", "or", "xor", "shl", "lshr", "ashr", "smulhi", "umulhi", "carry"]
)
def test_arithmetic_on_spreads_is_right_whenever_its_guesses_are(op):
    rng, kept, x, y = random.Random(op), 0, *(nodes.leaf("loaded", U32, name, False) for name in "xy")
    for _ in range(400):
        leaves, guesses = {}, []
        a, b = random_spread(rng, leaves), random_spread(rng, leaves)
        if "sh" in op or op != "carry" and rng.random() < 0.6:
            b = nodes.constant(U32, rng.choice(range(32) if "sh" in op else [3, 12, 31, *random_programs.EDGES]))
        arithmetic = spreads.Arithmetic(2, lambda test, guesses=guesses: not guesses.append(test))
        like = nodes.make("ult", BOOL, nodes.make("add", U32, x, y), y) if op == "carry" else nodes.make(op, U32, x, y)
        result = arithmetic.make(like, [a, b])
        if spreads.spread_of(result) and all(evaluated(test, leaves, 0).detail for test in guesses):
            kept += 1
            for lane in range(32):
                wanted = nodes.make(like.op, like.type, evaluated(a, leaves, lane), evaluated(b, leaves, lane))
                assert evaluated(result, leaves, lane).detail == wanted.detail
    assert kept > 50


def test_lanes_that_meet_again_with_different_values_keep_them(monkeypatch):
    """On each side R2 is uniform, and nothing announces where they meet."""
    monkeypatch.setenv("WARPLENS_TUNING", "always")
    kernel = listing(
        """
        S2R R0, SR_TID.X
        ISETP.LT.AND P0, PT, R0, 0x5, PT
        MOV R2, 0x1
        @P0 BRA `(.meet)
        MOV R2, 0x2
        .meet:
        WARPSYNC 0xffffffff
        IMAD.WIDE R4, R0, 0x4, c[0x0][0x210]
        STG.E [R4.64], R2
        EXIT"""
    )
    kernel(1, 32, [out := np.zeros(32, np.int32)])
    assert out.tolist() == [1] * 5 + [2] * 27


TUNED_CASES = [
    (name, arch)
    for name, (row, _, _) in cases(GOLDEN).items()
    for arch in ("sm_52", "sm_90a")
    if name.startswith(("apps_", "diverge_")) and arch in row["archs"]
]


@pytest.mark.parametrize(("name", "arch"), TUNED_CASES)
def test_tuned_code_gives_the_recorded_bits(name, arch, monkeypatch):
    monkeypatch.setenv("WARPLENS_TUNING", "always")
    row, before, after = cases(GOLDEN)[name]
    _, got = verify.launch(golden_kernel(name, arch), row, before)
    assert verify.difference(row, got, after, exact=arch == "sm_90a") is None


def test_a_kernel_is_tuned_once_it_has_run_for_long(monkeypatch, tmp_path):
    kernel, written = listing("S2R R0, SR_TID.X ;\nEXIT"), []
    kernel(1, 32)
    monkeypatch.setenv("WARPLENS_CACHE", str(tmp_path))
    monkeypatch.delenv("WARPLENS_TUNING", raising=False)
    write = emitter.WholeRegion.write
    monkeypatch.setattr(
        emitter.WholeRegion, "write", lambda region, host: written.append(region) or write(region, host)
    )
    kernel(1000, 32)
    assert not written
    kernel(1_000_000, 32, threads=1)
    assert len(written) == 1


@pytest.mark.parametrize("tuning", ["always", "never"])
@pytest.mark.parametrize("lanes", [1, 32])
def test_another_host_thread_never_sees_half_of_a_wide_store(tuning, lanes, monkeypatch):
    """Each block keeps storing pairs of equal words to one place, and counts the unequal pairs that it loads."""
    monkeypatch.setenv("WARPLENS_TUNING", tuning)
    kernel = listing(
        """
        S2R R6, SR_CTAID.X
        S2R R7, SR_TID.X
        IMAD.WIDE R2, R7, 0x100, c[0x0][0x210]
        CS2R R4, SRZ
        .again:
        LEA R8, R4, R6, 0x1
        MOV R9, R8
        STG.E.64.STRONG.GPU [R2.64], R8
        LDG.E.64.STRONG.GPU R10, [R2.64]
        ISETP.NE.AND P0, PT, R10, R11, PT
        @P0 RED.E.ADD.STRONG.GPU [R2.64+0x8], R8
        IADD3 R4, R4, 0x1, RZ
        ISETP.LT.AND P0, PT, R4, 0x20000, PT
        @P0 BRA `(.again)
        EXIT"""
    )
    kernel(2, lanes, [memory := np.zeros((32, 64), np.uint32)], cooperative=True, threads=2)
    assert memory[0, 0] and not memory[:, 2].any()


@pytest.mark.parametrize("distance", [1, 9])
def test_a_shuffle_gives_zero_for_a_lane_that_is_elsewhere(distance, monkeypatch):
    monkeypatch.setenv("WARPLENS_TUNING", "always")
    kernel = listing(
        f"""
        S2R R0, SR_TID.X
        IMAD.WIDE R4, R0, 0x4, c[0x0][0x210]
        LDG.E R2, [R4.64]
        MOV R3, R2
        LOP3.LUT P0, RZ, R0, 0x1, RZ, 0xc0, !PT
        BSSY B0, `(.after)
        @P0 BRA `(.meet)
        SHFL.DOWN PT, R3, R2, {distance:#x}, 0x1f
        .meet:
        BSYNC B0
        .after:
        STG.E [R4.64], R3
        EXIT"""
    )
    kernel(1, 32, [out := np.arange(100, 132, dtype=np.int32)])
    assert out.tolist() == [100 + lane if lane % 2 or lane + distance > 31 else 0 for lane in range(32)]
