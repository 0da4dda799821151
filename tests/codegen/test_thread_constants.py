"""Values that depend only on the thread's index are computed when the code is compiled."""

import numpy as np
import pytest
from support import listing

import warplens
from warplens.analysis.dataflow import liveness
from warplens.codegen.optimizing import affine_analysis
from warplens.ir.nodes import is_constant

# R4 is a thread constant after the branch. R5 is one on each side, but not the same one.
BRANCHING = """
    S2R R0, SR_TID.X
    S2R R1, SR_TID.Y
    IMAD R0, R1, c[0x0][0x0], R0
    IMAD.WIDE R2, R0, 0x4, c[0x0][0x210]
    LDG.E R6, [R2.64]
    IMAD R4, R0, R0, RZ
    MOV R5, 0x1
    ISETP.NE.AND P0, PT, R6, RZ, PT
    BSSY B0, `(.Lafter)
    @P0 BRA `(.Lmeet)
    VIMNMX R5, R0, 0x28, PT
.Lmeet:
    BSYNC B0
.Lafter:
    LOP3.LUT R4, R4, 0x1f5, RZ, 0xc0, !PT
    IMAD R4, R4, 0x3, RZ
    ISETP.GT.AND P1, PT, R4, 0x40, PT
    @P1 IMAD R5, R5, R5, R4
    ISETP.GT.AND P2, PT, R4, 0x1000, PT
    @P2 EXIT
    STG.E [R2.64], R5
    EXIT"""


def test_a_test_that_no_thread_passes_is_gone():
    flow = listing(BRANCHING).internal.facts.flow
    analysis = affine_analysis.analyse(flow, (32, 3, 1), liveness.conservative_liveness(flow).at_starts)
    after = analysis.blocks[12]
    assert after.tables and is_constant(after.fused.transfers[0].when, 0)


@pytest.mark.parametrize("block", [(32, 3), (16, 5), (7, 9)])
def test_each_thread_gets_its_own_value(block, monkeypatch):
    monkeypatch.setenv("WARPLENS_TUNING", "always")
    thread = np.arange(np.prod(block), dtype=np.int32)
    skips = (thread % 5 == 0) & (thread > 40)
    listing(BRANCHING)(1, block, [data := skips.astype(np.int32)])
    first, second = (thread * thread & 0x1F5) * 3, np.where(skips, 1, np.minimum(thread, 40))
    assert data.tolist() == np.where(first > 64, second * second + first, second).tolist()


@pytest.mark.parametrize("words", [7, 6])
def test_a_partial_warp_stores_up_to_the_end_of_its_buffer(words, monkeypatch):
    monkeypatch.setenv("WARPLENS_TUNING", "always")
    kernel = listing("S2R R0, SR_TID.X\nIMAD.WIDE R2, R0, 0x4, c[0x0][0x210]\nSTG.E [R2.64], R0\nEXIT")
    data = np.full(32, -1, np.int32)
    if words < 7:
        with pytest.raises(warplens.KernelFault, match="offset 24"):
            kernel(1, 7, [data[:words]])
    else:
        kernel(1, 7, [data[:words]])
        assert data[:words].tolist() == list(range(7))
    assert (data[words:] == -1).all()
