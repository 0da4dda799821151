"""The quick ways to check and stamp whole words, for the accesses that plainly race with nothing."""

from warplens.checks.dynamic.state import (
    EPOCH_SHIFT,
    LANE_SHIFT,
    MEMBER_MASK,
    MEMBER_SHIFT,
    WHO,
    Cells,
    Strength,
    watched_warp,
)
from warplens.native.intrinsics import bits, peek, poke
from warplens.native.marks import native, noinline
from warplens.runtime.state import Warp


@native
@noinline
def read_words(warp: Warp, lanes: int, cells: Cells, size: int, stamp: int, stale: int) -> int:
    """The quick way for weak loads. It returns the lanes that need a closer look."""
    watched = watched_warp(warp)
    offsets = warp.worker.operands
    start = cells.start
    plane = cells.plane
    limit = cells.size
    base = watched.shared.base
    span = 1 << watched.watch.clock_bits
    known = watched.known
    left = 0
    last = -1
    second_last = -1
    is_written = cells.is_written or stale
    for lane in bits(lanes):
        offset = offsets[lane]
        mine = stamp | lane << LANE_SHIFT
        if offset == second_last and offset == last or offset + size > limit:
            continue
        second_last = last
        last = offset
        for word in range(size >> 2):
            cell = start + 2 * (offset & ~3) + 8 * word
            earlier = peek(cell, 8) if is_written else 0
            clock = earlier >> EPOCH_SHIFT ^ base
            if earlier and (not stale if clock >= span else clock >= known[earlier >> MEMBER_SHIFT & MEMBER_MASK]):
                left |= 1 << lane
                last = -1
                break
            earlier = peek(cell + plane, 8)
            clock = earlier >> EPOCH_SHIFT ^ base
            if clock >= span:
                poke(cell + (plane if stale or not earlier else 2 * plane), 8, mine)
            elif clock < known[earlier >> MEMBER_SHIFT & MEMBER_MASK] or not (earlier ^ mine) & WHO:
                poke(cell + plane, 8, mine)
            else:
                poke(cell + 2 * plane, 8, mine)
    return left


@native
@noinline
def write_words(warp: Warp, lanes: int, cells: Cells, size: int, stamp: int, stale: int) -> int:
    """The quick way for stores and atomics that pass nothing on. It returns the lanes that need a closer look."""
    watched = watched_warp(warp)
    offsets = warp.worker.operands
    start = cells.start
    plane = cells.plane
    limit = cells.size
    base = watched.shared.base
    span = 1 << watched.watch.clock_bits
    known = watched.known
    left = 0
    for lane in bits(lanes):
        offset = offsets[lane]
        mine = stamp | lane << LANE_SHIFT
        if offset + size <= limit:
            for word in range(size >> 2):
                cell = start + 2 * (offset & ~3) + 8 * word
                for slot in range(3):
                    earlier = peek(cell + slot * plane, 8)
                    clock = earlier >> EPOCH_SHIFT ^ base
                    if not earlier:
                        if slot:
                            break
                    elif clock >= span:
                        left |= (not (stale or earlier & stamp & Strength.STRONG)) << lane
                    elif clock >= known[earlier >> MEMBER_SHIFT & MEMBER_MASK] and (earlier ^ mine) & WHO:
                        left |= (not earlier & stamp & Strength.STRONG) << lane
                if left >> lane & 1:
                    break
                poke(cell, 8, mine)
    return left
