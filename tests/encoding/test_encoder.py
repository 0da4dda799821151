"""Encoding instructions as people write them, and the messages for those that have no encoding."""

import pytest
from support import listing

from warplens.encoding import decoder, encoder
from warplens.encoding.diagnosis import diagnose
from warplens.encoding.table import table_of
from warplens.program.arch import Arch

HOPPER = table_of(Arch(90))


@pytest.mark.parametrize(
    ("written", "printed"),
    [
        ("LDS R0, [R2+0x0]", "LDS R0, [R2]"),
        ("LDS R0, [R2 - 16]", "LDS R0, [R2+-0x10]"),
        ("IMAD R0, RZ, RZ, R1", "IMAD.MOV R0, RZ, RZ, R1"),
        ("@PT IADD3 R0, R1, 0xffffffff, RZ", "IADD3 R0, R1, -0x1, RZ"),
        ("MOV R0, -1", "MOV R0, 0xffffffff"),
        ("FMUL R0, R1, 0.1", "FMUL R0, R1, 0.10000000149011611938"),
        ("FMUL R0, R1, 0x3f800000", "FMUL R0, R1, 1"),
        ("DEPBAR.LE SB0, 0x1, {3, 1}", "DEPBAR.LE SB0, 0x1, {3,1}"),
    ],
)
def test_other_spellings(written, printed):
    assert decoder.decode(encoder.encode(written, 0, HOPPER).word, 0, HOPPER).text == printed


@pytest.mark.parametrize(
    ("text", "word"),
    [
        ("IADD3 R5, P0, R5, R6, RZ", 0x07F1E0FF_0000000605057210),
        ("BAR.SYNC.DEFER_BLOCKING 0x0", 0x00010000_0000000000007B1D),
        ("ATOMS.CAS R6, [R16], R3, R6", 0x00000006_000000031006738D),
    ],
)
def test_of_two_encodings_the_compilers_is_written(text, word):
    assert encoder.encode(text, 0, HOPPER).word == word


@pytest.mark.parametrize(
    ("text", "cause", "nearest"),
    [
        ("FADDD R0, R1, R2", "there is no FADDD", "FADD"),
        ("FADD.RZ.FTZ R0, R1, R2", "there is no FADD.RZ.FTZ", "FADD.FTZ"),
        ("IADD3 R0, 0x1, R2, R3", "no IADD3 has operands of these kinds", "IADD3 R, R, imm, R"),
        ("LOP3.LUT R0, -R1, R2, R3, 0xc0, !PT", "goes on with `-R1", "LOP3.LUT R, R, R, R, imm, P0"),
        ("LDS R0, [R2+0x800000]", "0x800000 is outside -0x800000 to 0x7fffff", None),
        ("MOV R255, R1", "R255 is outside R0 to R254", None),
        ("DADD R0, R2, 0.1", "0.1 is outside what the top 32 bits of f64 hold exactly", None),
        ("@UP0 FADD R0, R1, R2", "FADD can't have the guard @UP0", None),
    ],
)
def test_a_refusal_has_its_cause_and_the_nearest_forms(text, cause, nearest):
    assert encoder.encode(text, 0, HOPPER) is None
    found = diagnose(text, 0, HOPPER)
    assert cause in found.cause
    assert nearest in found.nearest if nearest else not found.nearest


@pytest.mark.parametrize(
    ("line", "arch", "message"),
    [
        ("[B------:R-:W-:-:S04] IADD3 R0, 0x1, R2, R3", "sm_90", "no IADD3 has operands of these kinds"),
        ("[B------:R-:W0:-:S04] LDS R0, [R2+0x800000]", "sm_90", "is outside"),
        ("[B------:R-:W-:-:S13] FADD R0, R2, R3", "sm_90", "a stall of 13 needs the yield flag"),
        ("[B------:R-:W0:-:S04] STS [R2], R3", "sm_90", "can't have a write scoreboard"),
        ("[B------:R-:W-:-:S04] FADD R0, R2, c[0x0][0x380]", "sm_120", "no FADD has operands of these kinds"),
        ("[B------:R-:W-:-:S04] FADD R0, R2, c[0x0][0x160]", "sm_86", None),
        ("[B------:R-:W-:-:S04] F2FP.PACK_AB R0, R2, R3", "sm_90", None),  # As CUDA 11 spells it.
    ],
)
def test_check_knows_the_encodings(line, arch, message):
    found = [finding.message for finding in listing(line + " ;\n", arch).check() if finding.kind == "impossible"]
    assert message in found[0] if message else not found
