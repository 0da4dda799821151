"""A warp's clock counts its instructions, whichever tier runs them."""

import pytest
from support import listing


@pytest.mark.parametrize("tuning", ["interpreted", "never", "always"])
def test_the_clock_advances_inside_a_basic_block(tuning, monkeypatch):
    monkeypatch.setenv("WARPLENS_TUNING", tuning)
    kernel = listing("CS2R.32 R2, SR_CLOCKLO\nMOV R4, 0x1\nMOV R5, 0x2\nCS2R.32 R3, SR_CLOCKLO\nEXIT")
    registers = kernel(1, 1, registers={})
    assert registers["R3"][0] - registers["R2"][0] == 3
