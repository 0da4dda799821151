"""The conditions that each pass must respect, at their edges."""

import dataclasses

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
