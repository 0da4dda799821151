"""A load that optimized code serves in line gives the words, and the faults, that its routine would."""

import numpy as np
import pytest
from support import listing

import warplens
from warplens.analysis.dataflow import liveness
from warplens.codegen.optimizing import affine_analysis, indexing

WORDS = 200
MIDDLE = 100
# Each form adds R4 to the base in R6 and R7, and has the bytes that one step of R4 stands for.
FORMS = {
    "signed": ("IMAD.WIDE R8, R4, 0x4, R6", 4),
    "unsigned": ("IMAD.WIDE.U32 R8, R4, 0x4, R6", 4),
    "halves": ("IMAD.WIDE R8, R4, 0x2, R6", 2),
    "shifted": ("SHF.R.S32.HI R5, RZ, 0x1f, R4\nLEA R8, P0, R4, R6, 0x2\nLEA.HI.X R9, R4, R7, R5, 0x2, P0", 4),
    "unsigned bytes": ("IADD3 R8, P0, R4, R6, RZ\nIADD3.X R9, RZ, R7, RZ, P0, !PT", 1),
}
LANES = np.arange(32)
TWO_RUNS = LANES // 18 * 40 + LANES % 18


def gathering(form, displacement):
    """Return a kernel whose blocks each load one row of indices, which count from the middle of an array."""
    return listing(
        f"""
        S2R R0, SR_TID.X
        S2R R1, SR_CTAID.X
        LEA R0, R1, R0, 0x5
        IMAD.WIDE R2, R0, 0x4, c[0x0][0x210]
        LDG.E R4, [R2.64]
        MOV R6, {MIDDLE:#x}
        IMAD.WIDE R6, R6, 0x4, c[0x0][0x218]
        {FORMS[form][0]}
        LDG.E R4, [R8.64+{displacement:#x}]
        STG.E [R2.64], R4
        EXIT"""
    )


@pytest.mark.parametrize(("form", "displacement"), list(zip(FORMS, [0, -8, 4, 0, 12], strict=True)))
def test_each_form_of_address(form, displacement, monkeypatch):
    monkeypatch.setenv("WARPLENS_TUNING", "always")
    kernel = gathering(form, displacement)
    flow = kernel.internal.facts.flow
    analysis = affine_analysis.analyse(flow, (32, 1, 1), liveness.conservative_liveness(flow).at_starts)
    assert sum(map(bool, map(indexing.as_indexed, analysis.blocks[0].fused.accesses))) == 1

    origin = MIDDLE + displacement // 4
    lowest = origin if "unsigned" in form else 0
    data = np.arange(WORDS, dtype=np.int32) * 7

    def load(row, error=0):
        """The first block's two runs make the second one try its own in line."""
        indices = (np.array([lowest + 20 + TWO_RUNS, row]) - origin) * (4 // FORMS[form][1])
        indices[1] += error
        kernel(2, 32, [words := indices.astype(np.int32), data], threads=1)
        return words[1].tolist()

    span = WORDS - lowest
    rows = [LANES // 3, TWO_RUNS, LANES[::-1], LANES * 37 % span, np.maximum(LANES - 20, 0)]
    for row in [*(lowest + row for row in rows), *(WORDS - 1 - row for row in rows)]:
        assert load(row) == data[row].tolist()
    for row in (lowest - 1 + LANES, WORDS - 31 + LANES):
        with pytest.raises(warplens.KernelFault):
            load(row)
    errors = [1 << 30, -(1 << 31), *[1] * (FORMS[form][1] < 4)]
    for error in [*errors, *(each * (LANES == 9) for each in errors)]:
        with pytest.raises(warplens.KernelFault):
            load(lowest + 40 + LANES, error)
