"""Optimised code computes what the plainest code does."""

import os
import random
from unittest import mock

import numpy as np
import pytest
import random_programs
from random_expressions import SHIFTS
from support import GOLDEN, cases, golden_kernel, listing

import warplens
from harness import verify
from warplens.analysis.dataflow import liveness
from warplens.codegen.blocks.fusion import fuse
from warplens.codegen.blocks.passes import simplify
from warplens.codegen.optimizing import affine, affine_analysis, emitter
from warplens.codegen.optimizing.rolling import RolledArithmetic
from warplens.ir import nodes, ops, rules
from warplens.ir.evaluator import evaluate
from warplens.ir.types import BOOL, U32
from warplens.ir.verifier import verify_effects, verify_values
from warplens.isa import registry

GRID, MOST_THREADS = 6, 96
SEEDS = range(int(os.environ.get("RANDOM_PROGRAMS", "24")))


@pytest.fixture(autouse=True)
def _plain_fault_messages(monkeypatch):
    """The hint about a wrapped offset comes from an analysis that needs the rules, which these tests turn off."""
    monkeypatch.setattr("warplens.launch.wrapping.wrapped_access", lambda *_: None)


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


def use_rules(chosen, monkeypatch, folder):
    """Forget everything that the usual rules have shaped: lifted instructions, shared nodes and cached kernels."""
    listing("EXIT").stats(1, 1)  # The runtime has no rules in it, and is slow to compile again.
    monkeypatch.setenv("WARPLENS_CACHE", str(folder))
    monkeypatch.setattr(rules, "RULES", chosen)
    monkeypatch.setattr(nodes, "_recent", {})
    monkeypatch.setattr(nodes, "_older", {})
    monkeypatch.setattr(registry, "_lifted", {})


@pytest.mark.slow
@pytest.mark.parametrize("seed", SEEDS)
def test_a_random_program_gives_the_same_in_every_tier_and_without_rules(seed, monkeypatch, tmp_path):
    program = random_programs.Program(seed)
    results = []
    for tuning in ("always", "never", "interpreted"):
        monkeypatch.setenv("WARPLENS_TUNING", tuning)
        results.append(outcome(listing(program.text), program, seed))
    # Counting runs one instruction at a time and keeps every register.
    use_rules({}, monkeypatch, tmp_path)
    plain = outcome(listing(program.text).stats, program, seed)
    assert results == [plain] * 3


@pytest.mark.parametrize("seed", SEEDS[:3])
def test_long_arithmetic_gives_the_same_in_a_loop_over_lane_groups(seed, monkeypatch, tmp_path):
    program = random_programs.LongProgram(seed)
    monkeypatch.setenv("WARPLENS_TUNING", "interpreted")
    expected = outcome(listing(program.text), program, seed)
    monkeypatch.setenv("WARPLENS_CACHE", str(tmp_path))
    monkeypatch.setenv("WARPLENS_TUNING", "always")
    with mock.patch.object(RolledArithmetic, "emit", autospec=True, side_effect=RolledArithmetic.emit) as emit:
        assert outcome(listing(program.text), program, seed) == expected
    assert emit.called


def test_that_comparison_notices_a_wrong_rule(monkeypatch, tmp_path):
    program = random_programs.Program(0)
    usual = outcome(listing(program.text).stats, program, 0)
    use_rules({ops.XOR: [lambda node: node.args[0]]}, monkeypatch, tmp_path)
    assert outcome(listing(program.text).stats, program, 0) != usual


@pytest.mark.parametrize("seed", range(8))
def test_every_pass_leaves_a_block_well_formed(seed):
    flow = listing(random_programs.Program(seed).text).internal.facts.flow
    analysis = affine_analysis.analyse(flow, (16, 4, 1), liveness.conservative_liveness(flow).at_starts)
    for block in flow.blocks:
        fused = fuse(flow, block)
        for result in (fused, simplify(fused), analysis.blocks[block.start].fused):
            verify_effects([*result.accesses, *result.transfers])
            verify_values(result.registers.values())


def random_affine(rng, leaves):
    zero_bits = rng.choice([0, 5, 8])
    bases = []
    for _ in range(rng.choice([1, 1, 2])):
        base = nodes.leaf(ops.LOADED, U32, len(leaves), True)
        leaves[base] = rng.choice([0, *random_programs.EDGES]) + rng.randrange(-20, 20) >> zero_bits & U32.mask
        aligned = rules.make(ops.SHL, U32, base, nodes.constant(U32, zero_bits))
        bases.append(affine.plus(aligned, rng.choice([0, 0, 1, -1, 32])))
    stride = rng.choice([0, 1, 1, 4, -1])
    period = rng.choice([16, 32])
    return affine.make_affine(bases, [lane % period * stride for lane in range(32)])


@pytest.mark.parametrize(
    "op", [ops.ADD, ops.SUB, ops.MUL, ops.AND, ops.OR, ops.XOR, *SHIFTS, ops.SMULHI, ops.UMULHI, ops.ULT], ids=repr
)
def test_arithmetic_on_affine_values_is_right_whenever_its_assumptions_hold(op):
    """The comparison has the form of a carry."""
    rng = random.Random(op.name)
    x, y = (nodes.leaf(ops.LOADED, U32, name, False) for name in "xy")
    like = nodes.build(op, BOOL, nodes.build(ops.ADD, U32, x, y), y) if op is ops.ULT else nodes.build(op, U32, x, y)
    kept = 0
    for _ in range(400):
        leaves = {}
        assumptions = []
        a = random_affine(rng, leaves)
        b = random_affine(rng, leaves)
        if op in SHIFTS or op is not ops.ULT and rng.random() < 0.6:
            b = nodes.constant(U32, rng.choice(range(32) if op in SHIFTS else [3, 12, 31, *random_programs.EDGES]))
        result = affine.AffineArithmetic(2, lambda test, assumptions=assumptions: not assumptions.append(test)).make(
            like, [a, b]
        )
        if affine.as_affine(result) and all(evaluate(test, leaves)[0] for test in assumptions):
            kept += 1
            assert evaluate(result, leaves) == evaluate(nodes.build(op, like.type, a, b), leaves)
    assert kept > 50


@pytest.mark.parametrize("pitch", [72, 76])
def test_a_quotient_cancels_only_where_the_rows_of_a_tile_have_no_padding(pitch):
    """This is the address of `tile[i / 18][i % 18]`, but with any value for the quotient."""
    rng = random.Random(pitch)
    quotient = nodes.leaf(ops.LOADED, U32, "quotient", False)
    for _ in range(100):
        leaves = {quotient: [rng.getrandbits(32) for _ in range(32)]}
        index, start = random_affine(rng, leaves), random_affine(rng, leaves)
        eighteen, two, row_bytes = (nodes.constant(U32, number) for number in (18, 2, pitch))
        column = nodes.build(ops.SUB, U32, index, nodes.build(ops.MUL, U32, quotient, eighteen))
        row = nodes.build(ops.ADD, U32, nodes.build(ops.MUL, U32, quotient, row_bytes), start)
        address = nodes.build(ops.ADD, U32, nodes.build(ops.SHL, U32, column, two), row)
        result = nodes.Substitution(affine.AffineArithmetic(2, lambda test: False).make, lambda leaf: leaf)(address)
        assert bool(affine.as_affine(result)) == (pitch == 72)
        assert evaluate(result, leaves) == evaluate(address, leaves)


def test_lanes_that_reconverge_with_different_values_keep_them(monkeypatch):
    """On each side R2 is uniform, and nothing announces where they reconverge."""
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


OPTIMIZED_CASES = [
    (name, arch)
    for name, (row, _, _) in cases(GOLDEN).items()
    for arch in ("sm_52", "sm_90a")
    if name.startswith(("apps_", "diverge_")) and arch in row["archs"]
]


@pytest.mark.slow
@pytest.mark.parametrize(("name", "arch"), OPTIMIZED_CASES)
def test_optimized_code_gives_the_recorded_bits(name, arch, monkeypatch):
    monkeypatch.setenv("WARPLENS_TUNING", "always")
    row, before, after = cases(GOLDEN)[name]
    _, got = verify.launch(golden_kernel(name, arch), row, before)
    assert verify.difference(row, got, after, exact=arch == "sm_90a") is None


def test_a_kernel_is_optimized_once_it_has_run_for_long(monkeypatch, tmp_path, jobs):
    kernel, written = listing("S2R R0, SR_TID.X ;\nEXIT"), []
    kernel(1, 32)
    monkeypatch.setenv("WARPLENS_CACHE", str(tmp_path))
    monkeypatch.delenv("WARPLENS_TUNING", raising=False)
    enter = emitter.OptimizingEmitter.enter
    monkeypatch.setattr(emitter.OptimizingEmitter, "enter", lambda self, pc: written.append(self) or enter(self, pc))
    kernel(1000, 32)
    assert not written
    kernel(1_000_000, 32, threads=1)
    assert len(written) == 1


@pytest.mark.parametrize("tuning", ["always", "never", "interpreted"])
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
