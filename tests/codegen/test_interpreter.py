"""The interpreter reads and writes registers in place, which must not show when an instruction's operands overlap."""

import numpy as np
import pytest
from support import listing

INSTRUCTIONS = [
    "IMAD.WIDE.U32 R2, R3, R2, R2",
    "IMAD.WIDE R2, R2, R4, R4",
    "IADD3 R2, P0, P1, R2, R3, R4",
    "IADD3.X R2, P0, R2, R3, RZ, P0, P1",
    "ISETP.LT.XOR P0, P1, R2, R3, P0",
    "@P0 ISETP.LT.AND P0, P1, R2, R3, PT",
    "@P1 IADD3 R2, P1, R2, R3, RZ",
    "PLOP3.LUT P0, P1, P1, P0, PT, 0xf0, 0xcc",
    "DADD R2, R2, R4",
    "SHFL.BFLY P0, R2, R2, 0x3, 0x1f",
    "LOP3.LUT P0, R2, R2, R3, R4, 0x96, P0",
    "MUFU.EX2 R2, R2",
]
GATHER = """
IMAD R8, R8, 0x3, R2
IMAD R8, R8, 0x3, R3
P2R R9, PR, RZ, 0x3
IMAD R8, R8, 0x5, R9
IMAD R3, R8, R4, R3"""


@pytest.mark.parametrize("threads", [32, 21], ids=["whole", "partial"])
def test_overlapping_operands_give_what_compiled_code_gives(threads, monkeypatch):
    """Each instruction runs in all lanes, then in the odd ones alone. R8 gathers the registers after each."""
    lines = [
        f"{text}{GATHER}\n@P2 BRA `(.past{number})\n{text}\n.past{number}:\nWARPSYNC 0xffffffff{GATHER}"
        for number, text in enumerate(INSTRUCTIONS)
    ]
    words = np.random.default_rng(0).integers(0, 1 << 32, (6, threads))
    registers = dict(zip(("R2", "R3", "R4", "R5"), words[:4].tolist(), strict=True))
    registers |= dict(zip(("P0", "P1"), (words[4:] & 1).tolist(), strict=True)) | {"R8": 0, "P2": [1, 0]}
    results = []
    for tuning in ("interpreted", "never"):
        monkeypatch.setenv("WARPLENS_TUNING", tuning)
        results.append(listing("\n".join(lines))(1, threads, registers=registers)["R8"].tolist())
    assert results[0] == results[1] and len(set(results[0])) == threads
