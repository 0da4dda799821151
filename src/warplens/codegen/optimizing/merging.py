"""The pass that merges loads of four adjacent words, at addresses that are not affine, into one load of rows.

Such loads are typical of threads that each read a structure or a short array of their own. A merged load can't tell
which of its words faults, so it must be able to fail, and only the harmless loads at a block's start are merged.
"""

from collections.abc import Container
from dataclasses import replace

from warplens.codegen.blocks.fusion import FusedBlock, MemoryEffect
from warplens.codegen.optimizing.affine import root_and_offset
from warplens.codegen.optimizing.grouping import without_carry
from warplens.ir.effects import Load, Space

_WORDS = 4


def merge_loads(block: FusedBlock, harmless: int, grouped: Container[MemoryEffect]) -> dict[MemoryEffect, Load | None]:
    """Map the earliest load of each row to the merged load, and the other three to None."""
    loads = [
        each
        for each in block.accesses[:harmless]
        if isinstance(each, Load) and each not in grouped and each.access.space in (Space.GLOBAL, Space.SHARED)
    ]
    neighbours: dict[object, dict[int, Load]] = {}
    for load in (
        each for each in loads if each.access.size == 4 and not (each.access.partial or each.access.is_uniform)
    ):
        access = load.access
        root, offset = root_and_offset(access.low)
        high, displacement = without_carry(access.low, access.high)
        base = offset - displacement if access.space is Space.GLOBAL else 0
        neighbours.setdefault((access.space, access.when, high, root, base), {}).setdefault(offset, load)
    merged: dict[MemoryEffect, Load | None] = {}
    for by_offset in neighbours.values():
        for first in sorted(by_offset):
            row = [each for word in range(_WORDS) if (each := by_offset.get(first + 4 * word)) and each not in merged]
            if len(row) == _WORDS:
                merged |= dict.fromkeys(row)
                whole = Load(replace(row[0].access, size=4 * _WORDS), tuple(load.results[0] for load in row))
                merged[min(row, key=loads.index)] = whole
    return merged
