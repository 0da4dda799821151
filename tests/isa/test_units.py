"""`MUFU` gives the H100's bits."""

import numpy as np
import pytest
from support import RECORDED, listing

from harness import unit_digests

SAMPLES = np.load(RECORDED / "units/samples.npz")
MODIFIERS = {"rcp": "RCP", "rsqrt": "RSQ", "rcp64": "RCP64H", "rsqrt64": "RSQ64H"}


@pytest.mark.parametrize("name", sorted(set(SAMPLES) - {"inputs"}))
def test_recorded_results(name):
    data = np.arange(1 << 16, dtype=np.uint32) if "16" in name else SAMPLES["inputs"].copy()
    kernel = listing(f"""
        S2R R0, SR_TID.X
        S2R R1, SR_CTAID.X
        LEA R0, R1, R0, 0x8
        IMAD.WIDE R2, R0, 0x4, c[0x0][0x210]
        LDG.E R4, [R2.64]
        MUFU.{MODIFIERS.get(name, name.upper())} R4, R4
        STG.E [R2.64], R4
        EXIT""")
    inputs = data.copy()
    kernel(len(data) // 256, 256, [data])
    wrong = np.flatnonzero(data != SAMPLES[name])
    assert [f"{inputs[i]:x}: {data[i]:x}, not {SAMPLES[name][i]:x}" for i in wrong[:: len(wrong) // 8 + 1]] == [], len(
        wrong
    )


@pytest.mark.parametrize("operation", unit_digests.DIGESTS)
def test_digests_of_whole_exponents(operation):
    assert unit_digests.wrong(operation, [0, 104, 120, 126, 127, 128, 133, 253, 255, 256 + 125, 256 + 130]) == []
