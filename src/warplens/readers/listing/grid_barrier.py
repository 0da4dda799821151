"""The device runtime's grid barrier. It must wait for other threads, so it is machine code and not a host call."""

import functools

from warplens.program.addresses import GRID_SYNCHRONIZE
from warplens.program.arch import Arch
from warplens.readers.listing import assembly, rows

# One thread of each block adds to the word that the handle points to. The first block adds an amount that makes the sum
# flip the top bit once all blocks have arrived. A whole warp runs the polling loop, so it never diverges.
_SYNCHRONIZE_GRID = """
S2R R6, SR_TID.X
S2R R7, SR_TID.Y
S2R R8, SR_TID.Z
LOP3.LUT P0, RZ, R6, R7, R8, 0xfe, !PT
S2R R6, SR_CTAID.X
S2R R7, SR_CTAID.Y
S2R R8, SR_CTAID.Z
LOP3.LUT P1, RZ, R6, R7, R8, 0xfe, !PT
LDC R6, c[0x0][{0:#x}]
LDC R7, c[0x0][{1:#x}]
LDC R8, c[0x0][{2:#x}]
IMAD R6, R6, R7, RZ
IMAD R6, R6, R8, RZ
IADD3 R6, -R6, -0x7fffffff, RZ
SEL R6, R6, 0x1, !P1
BAR.SYNC 0x0
MEMBAR.ALL.GPU
@!P0 ATOMG.E.ADD.STRONG.GPU PT, R6, [R4.64], R6
MOV R7, R6
@!P0 LDG.E.STRONG.GPU R7, [R4.64]
LOP3.LUT R8, R6, R7, RZ, 0x3c, !PT
ISETP.GE.AND P1, PT, R8, RZ, !P0
VOTE.ANY P1, P1
@P1 BRA `(poll)
MEMBAR.ALL.GPU
BAR.SYNC 0x0
MOV R4, RZ
RET.ABS.NODEC R20 0x0
"""
_VARIABLE_LATENCY = ("S2R", "LDC", "ATOMG", "LDG")
_NAMES = ("cudaCGSynchronize", "cudaCGSynchronizeGrid")


def functions(arch: Arch) -> dict[str, assembly.PlacedFunction]:
    """Return the barrier under each of its names, ready for linking. Architectures before Volta have none."""
    if not arch.independent_threads:
        return {}
    return {
        name: (GRID_SYNCHRONIZE + 0x1000 * i, functools.partial(_listing, name, arch)) for i, name in enumerate(_NAMES)
    }


def _listing(name: str, arch: Arch) -> rows.ListedFunction:
    """Build the barrier's listing, with control words that make every instruction wait for the one before it."""
    grid = arch.driver_slots["grid_size"]
    lines = [f".text.{name}:"]
    for text in _SYNCHRONIZE_GRID.format(grid, grid + 4, grid + 8).strip().splitlines():
        board = "0" if any(opcode in text for opcode in _VARIABLE_LATENCY) else "-"
        lines += ["poll:"] * ("LDG" in text) + [f"[B012345:R-:W{board}:Y:S15] {text} ;"]
    return rows.sections("\n".join(lines))[0]
