"""Forms whose meaning their text does not show. Each follows from a Hopper GPU's results for the PTX that has it."""

import pytest
from support import listing

import warplens


@pytest.mark.parametrize(
    ("arch", "text", "given", "bits"),
    [
        ("sm_90", "I2F.U64 R0, 0x43e00000", 0, 0x5E87C000),
        ("sm_52", "I2F.F32.U64.RP R0, 0x1", 0, 0x4F800000),
        ("sm_90", "F2F.FTZ.F32.BF16 R0, R1", 0x3C, 0),
        ("sm_90", "HFMA2 R0, R1, R1.H0_NH1, RZ", 0x40004200, 0x4600C600),
        ("sm_75", "HADD2 R0, R1.F32, -RZ.H0_H0", 0x7F000000, 0x7BFF7BFF),
        ("sm_52", "VADD.S8.U16.SAT R0, R1, -0x40, RZ", 0xCF000000, 0xFFFFFFC0),
    ],
)
def test_a_form(arch, text, given, bits):
    assert listing(f"{text} ;", arch)(1, 1, registers={"R1": given})["R0"][0] == bits


def test_a_barrier_has_no_form_with_two_registers():
    with pytest.raises(warplens.UnsupportedError, match="the same register"):
        listing("BAR.SYNC R0, R1 ;", "sm_52")(1, 32, registers={"R0": 0, "R1": 32})
