"""Results that depend on care for the host's processor. `.ci/arm` runs these on AArch64 too."""

import ctypes

import numpy as np
import pytest
from support import listing

import warplens
from warplens.native.processors import IS_X86

TIERS = pytest.mark.parametrize("tier", ["interpreted", "never", "always"])
_FE_UPWARD = 0x800 if IS_X86 else 0x400000


def test_the_callers_rounding_mode_does_not_reach_the_kernel():
    kernel = listing("FADD R2, R0, R1\nEXIT")
    tiny_sum = {"R0": np.float32(1), "R1": np.float32(2**-30)}
    kernel(1, 32, registers=tiny_sum)
    libm = ctypes.CDLL("libm.so.6")
    assert libm.fesetround(_FE_UPWARD) == 0
    try:
        bits = kernel(1, 32, registers=tiny_sum)["R2"]
    finally:
        libm.fesetround(0)
    assert (bits == 0x3F800000).all()


@TIERS
@pytest.mark.parametrize("size", [8, 16])
def test_wide_strong_accesses_move_every_word(size, tier, monkeypatch):
    """The first 20 lanes each copy an element, and then lane 31 copies the first one from a uniform address."""
    monkeypatch.setenv("WARPLENS_TUNING", tier)
    kernel = listing(
        f"""
        S2R R0, SR_TID.X
        ISETP.LT.AND P0, PT, R0, 0x14, PT
        ISETP.EQ.AND P1, PT, R0, 0x1f, PT
        IMAD.WIDE R2, R0, {size:#x}, c[0x0][0x210]
        IMAD.WIDE R8, R0, {size:#x}, c[0x0][0x218]
        MOV R10, c[0x0][0x210]
        MOV R11, c[0x0][0x214]
        @P0 LDG.E.{8 * size}.STRONG.GPU R4, [R2.64]
        @P0 STG.E.{8 * size}.STRONG.GPU [R8.64], R4
        LD.E.{8 * size}.STRONG.SYS R4, [R10.64]
        LDG.E.{8 * size}.STRONG.GPU R12, [R10.64]
        LOP3.LUT R4, R4, R12, RZ, 0xc0, !PT
        @P1 ST.E.{8 * size}.STRONG.SYS [R8.64], R4
        EXIT"""
    )
    source = np.random.default_rng(0).integers(1, 1 << 32, (32, size // 4), np.uint32)
    target = np.zeros_like(source)
    kernel(1, 32, [source, target])
    assert (target[:20] == source[:20]).all() and not target[20:31].any() and (target[31] == source[0]).all()


def test_an_atomic_on_a_slice_that_is_misaligned_on_the_host_never_crashes():
    kernel = listing(
        """
        MOV R2, c[0x0][0x210]
        MOV R3, c[0x0][0x214]
        MOV R4, 0x1
        REDG.E.ADD.STRONG.GPU [R2.64], R4
        EXIT"""
    )
    counter = np.zeros(2, np.uint32).view(np.uint8)[1:5]
    if IS_X86:
        kernel(1, 32, [counter])
        assert counter.tolist() == [32, 0, 0, 0]
    else:
        with pytest.raises(warplens.UnsupportedError, match="pass a copy of the array"):
            kernel(1, 32, [counter])
