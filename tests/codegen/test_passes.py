"""The conditions that each pass must respect, at their edges."""

import contextlib
import dataclasses
import textwrap

import numpy as np
import pytest
from support import listing

import warplens
from warplens.analysis.cfg.flow import BasicBlock, Flow
from warplens.codegen.blocks.fusion import fuse
from warplens.ir import ops
from warplens.ir.effects import Write
from warplens.ir.evaluator import evaluate
from warplens.ir.nodes import build, register_leaf
from warplens.ir.types import U32
from warplens.program.operands import Register


def test_under_a_guard_other_lanes_still_have_their_old_values():
    """Lane 1 reads R1 from lane 0, whose guard was false."""
    flow = listing("@P0 MOV R1, R2 ;\n@P0 MOV R3, R1 ;").internal.facts.flow
    first, second = flow.meanings
    r1, r2, r3 = (Register("R", number) for number in (1, 2, 3))
    from_lane_zero = build(ops.PERMUTE, U32, register_leaf(r1), detail=(0,) * 32)
    second = dataclasses.replace(second, effects=(Write(r3, from_lane_zero, second.guard),))
    fused = fuse(Flow(flow.code, [first, second]), BasicBlock(0, 2))
    leaves = {register_leaf(r1): 10, register_leaf(r2): 20, register_leaf(r3): 30, second.guard: [0, 1] * 16}
    assert evaluate(fused.registers[r3], leaves) == [30, 10] * 16


@pytest.mark.parametrize("tuning", ["always", "never"])
def test_a_uniform_register_is_kept_for_the_lanes_that_are_elsewhere(tuning, monkeypatch):
    """The fewer lanes go first, and never read what they write."""
    monkeypatch.setenv("WARPLENS_TUNING", tuning)
    kernel = listing(
        """
        S2R R0, SR_TID.X
        UMOV UR4, 0x1
        ISETP.LT.AND P0, PT, R0, 0x2, PT
        @P0 BRA `(.few)
        MOV R2, c[0x0][0x210]
        MOV R3, c[0x0][0x214]
        MOV R4, UR4
        STG.E [R2.64], R4
        EXIT
        .few:
        UMOV UR4, 0x5
        EXIT"""
    )
    out = np.zeros(1, np.int32)
    kernel(1, 32, [out])
    assert out == [5]


@pytest.mark.parametrize("access", ["STG.E [R2.64], R0", "LDG.E R0, [R2.64] ;\nSTS [RZ], R0"])
def test_an_access_group_is_checked_to_its_last_byte(access, monkeypatch):
    monkeypatch.setenv("WARPLENS_TUNING", "always")
    kernel = listing(f"S2R R0, SR_TID.X ;\nIMAD.WIDE R2, R0, 0x4, c[0x0][0x210] ;\n{access} ;\nEXIT ;")
    kernel(1, 32, [np.zeros(128, np.uint8)])
    with pytest.raises(warplens.KernelFault, match="offset 124"):
        kernel(1, 32, [np.zeros(127, np.uint8)])


def test_nothing_is_speculated_after_a_side_effect(monkeypatch):
    """The shift would be a failed speculation, and starting the block again would repeat the atomic."""
    monkeypatch.setenv("WARPLENS_TUNING", "always")
    kernel = listing(
        """
        S2R R0, SR_TID.X
        MOV R2, c[0x0][0x210]
        MOV R3, c[0x0][0x214]
        MOV R5, 0x1
        RED.E.ADD.STRONG.GPU [R2.64+0x4], R5
        LDG.E R4, [R2.64]
        IADD3 R4, R4, R0, RZ
        SHF.R.U32.HI R4, RZ, 0x10, R4
        RED.E.ADD.STRONG.GPU [R2.64+0x8], R4
        EXIT"""
    )
    data = np.array([0xFFF0, 0, 0], np.int32)
    kernel(1, 32, [data])
    assert data.tolist() == [0xFFF0, 32, 16]


def run_on_lanes(text, words, monkeypatch, block=32):
    """Run a listing in the optimizing tier. R0 is the thread, and R2 the address of its word, which R4 has."""
    monkeypatch.setenv("WARPLENS_TUNING", "always")
    start = "S2R R0, SR_TID.X\nIMAD.WIDE R2, R0, 0x4, c[0x0][0x210]\nLDG.E R4, [R2.64]\n"
    listing(start + textwrap.dedent(text) + "\nEXIT")(1, block, [words := np.array(words, np.uint32)])
    return words.tolist()


@pytest.mark.parametrize(
    "use", ["MOV R6, R4", "IADD3 R6, R4, RZ, RZ", "FSEL R6, R4, R0, P1", "SHFL.IDX PT, R6, R4, RZ, 0x1f"]
)
def test_a_nan_is_canonical_where_a_later_basic_block_shows_it(use, monkeypatch):
    text = f"""
        ISETP.GE.AND P1, PT, R0, RZ, PT
        MOV R5, RZ
        .again:
        FADD R4, R4, 1
        IADD3 R5, R5, 0x1, RZ
        ISETP.LT.AND P0, PT, R5, 0x3, PT
        @P0 BRA `(.again)
        {use}
        BAR.SYNC 0x0
        STG.E [R2.64], R6"""
    assert run_on_lanes(text, [0xFFC12345] * 32, monkeypatch) == [0x7FFFFFFF] * 32


def test_a_loop_that_shows_its_carried_nan_gets_the_canonical_one(monkeypatch):
    text = """
        MOV R5, RZ
        .again:
        STG.E [R2.64], R4
        FADD R4, R4, 1
        IADD3 R5, R5, 0x1, RZ
        ISETP.LT.AND P0, PT, R5, 0x3, PT
        @P0 BRA `(.again)"""
    assert run_on_lanes(text, [0xFFC12345] * 32, monkeypatch) == [0x7FFFFFFF] * 32


@pytest.mark.parametrize("between", ["NOP", "PLOP3.LUT P0, PT, PT, PT, PT, 0x80, 0x0"])
def test_a_guarded_write_hides_the_old_value_only_under_the_same_guard(between, monkeypatch):
    text = f"""
        ISETP.LT.AND P0, PT, R0, 0x10, PT
        IADD3 R5, R4, 0x1, RZ
        BAR.SYNC 0x0
        @P0 MOV R5, 0x7
        {between}
        @P0 STG.E [R2.64], R5"""
    assert run_on_lanes(text, [20] * 32, monkeypatch) == [7] * 16 + [20 if between == "NOP" else 21] * 16


def test_lanes_that_reconverge_with_different_predicates_keep_them(monkeypatch):
    """On each side P1 is uniform, and nothing announces where they reconverge."""
    text = """
        ISETP.LT.AND P0, PT, R0, 0x5, PT
        PLOP3.LUT P1, PT, PT, PT, PT, 0x80, 0x0
        @P0 BRA `(.meet)
        PLOP3.LUT P1, PT, PT, PT, PT, 0x8, 0x0
        .meet:
        WARPSYNC 0xffffffff
        SEL R4, R4, RZ, P1
        STG.E [R2.64], R4"""
    assert run_on_lanes(text, [9] * 32, monkeypatch) == [9] * 5 + [0] * 27


def test_strided_loads_share_rows_only_until_a_store(monkeypatch):
    text = """
        IMAD.WIDE R6, R0, 0x24, c[0x0][0x210]
        LDG.E R8, [R6.64+0x80]
        LDG.E R9, [R6.64+0x84]
        IADD3 R8, R8, R9, RZ
        STG.E [R6.64+0x88], R8
        LDG.E R10, [R6.64+0x88]
        LDG.E R11, [R6.64+0x8c]
        IADD3 R10, R10, R11, RZ
        STG.E [R2.64], R10"""
    firsts = range(32, 320, 9)
    assert run_on_lanes(text, range(320), monkeypatch)[:32] == [3 * first + 4 for first in firsts]


@pytest.mark.parametrize(("window", "offset"), [(1, "IMAD R6, R0, 0x4, RZ"), (2, "IADD3 R6, R1, -0x8, RZ")])
def test_generic_bytes_and_halves_reach_shared_and_local_memory(window, offset, monkeypatch):
    text = f"""
        MOV R1, c[0x0][0x28]
        {offset}
        MOV R7, {window:#x}
        ISETP.LT.AND P0, PT, R0, 0x14, PT
        ST.E [R6.64], R4
        STS [R0.X4+0x100], RZ
        @P0 ST.E.U8 [R6.64+0x2], R0
        LD.E.U16 R8, [R6.64+0x2]
        LD.E.U8 R9, [R6.64+0x1]
        LEA R8, R8, R9, 0x8
        STG.E [R2.64], R8"""
    wanted = [0x440022 | (lane if lane < 20 else 0x33) << 8 for lane in range(32)]
    assert run_on_lanes(text, [0x44332211] * 32, monkeypatch) == wanted


SCATTERED_ROWS = """
    IMAD.WIDE R6, R4, 0x4, c[0x0][0x210]
    LDG.E R8, [R6.64+0x4]
    LDG.E R9, [R6.64+-0x4]
    LDG.E R10, [R6.64]
    LDG.E R11, [R6.64+0x8]
    IMAD R8, R8, 0x100, R9
    IMAD R8, R10, 0x10000, R8
    IMAD R8, R11, 0x1000000, R8
    STG.E [R2.64], R8"""


def test_adjacent_loads_at_scattered_addresses_keep_their_words(monkeypatch):
    words = [33 + lane * 7 % 29 for lane in range(32)] + list(range(32, 64))
    wanted = [(i + 2) << 24 | i << 16 | (i + 1) << 8 | i - 1 for i in words[:32]]
    assert run_on_lanes(SCATTERED_ROWS, words, monkeypatch)[:32] == wanted


@pytest.mark.parametrize(("index", "fault"), [(62, r"R11, \[R6.64\+0x8"), (0, r"R9, \[R6.64\+-0x4")])
def test_a_merged_load_faults_at_its_own_instruction(index, fault, monkeypatch):
    with pytest.raises(warplens.KernelFault, match=fault):
        run_on_lanes(SCATTERED_ROWS, [40] * 31 + [index] + [0] * 32, monkeypatch)


@pytest.mark.parametrize(
    ("bias", "displacement", "faults"), [(-8, 8, False), (2**32 - 8, 8, True), (-(2**32), -8, True)]
)
def test_a_displacement_carries_into_the_window(bias, displacement, faults, monkeypatch):
    """The base is read in an earlier basic block, so nothing is known of its two words."""
    monkeypatch.setenv("WARPLENS_TUNING", "always")
    kernel = listing(
        f"""
        MOV R2, c[0x0][0x218]
        MOV R3, c[0x0][0x21c]
        IADD3 R2, P0, R2, c[0x0][0x210], RZ
        IADD3.X R3, R3, c[0x0][0x214], RZ, P0, !PT
        BAR.SYNC 0x0
        STG.E [R2.64+{displacement:#x}], R2
        EXIT"""
    )
    with pytest.raises(warplens.KernelFault) if faults else contextlib.nullcontext():
        kernel(1, 32, [data := np.zeros(4, np.int32), np.int64(bias)])
    assert data.tolist() == [0 if faults else -8, 0, 0, 0]
