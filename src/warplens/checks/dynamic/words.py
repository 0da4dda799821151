"""Fast paths that check and record accesses of whole words, for the lanes that clearly race with nothing.

With `is_shared`, a record from another cluster is a leftover from an earlier block, and counts as no access.
"""

from warplens.checks.dynamic.state import (
    EPOCH_SHIFT,
    LANE_SHIFT,
    OWNER_MASK,
    OWNER_SHIFT,
    THREAD_BITS,
    Cells,
    Strength,
    watched_warp,
)
from warplens.native.decorators import native, noinline
from warplens.native.intrinsics import bits, peek, poke
from warplens.runtime.state import Warp


@native
@noinline
def read_words(warp: Warp, lanes: int, cells: Cells, size: int, record: int, is_shared: int) -> int:
    """Check and record a weak load. Return the lanes that need the general check.

    A cell keeps only two reads, so a third lane in a row with the same offset is skipped.
    """
    watched = watched_warp(warp)
    offsets = warp.worker.operands
    start = cells.start
    plane = cells.plane
    limit = cells.size
    base = watched.block.epoch_base
    clock_limit = 1 << watched.checker.clock_bits
    vector_clock = watched.vector_clock
    remaining = 0
    last = -1
    second_last = -1
    is_written = cells.is_written or is_shared
    for lane in bits(lanes):
        offset = offsets[lane]
        lane_record = record | lane << LANE_SHIFT
        if offset == second_last and offset == last or offset + size > limit:
            continue
        second_last = last
        last = offset
        for word in range(size >> 2):
            cell = start + 2 * (offset & ~3) + 8 * word
            earlier = peek(cell, 8) if is_written else 0
            clock = earlier >> EPOCH_SHIFT ^ base
            if earlier and (
                not is_shared if clock >= clock_limit else clock >= vector_clock[earlier >> OWNER_SHIFT & OWNER_MASK]
            ):
                remaining |= 1 << lane
                last = -1
                break
            earlier = peek(cell + plane, 8)
            clock = earlier >> EPOCH_SHIFT ^ base
            if clock >= clock_limit:
                poke(cell + (plane if is_shared or not earlier else 2 * plane), 8, lane_record)
            elif clock < vector_clock[earlier >> OWNER_SHIFT & OWNER_MASK] or not (earlier ^ lane_record) & THREAD_BITS:
                poke(cell + plane, 8, lane_record)
            else:
                poke(cell + 2 * plane, 8, lane_record)
    return remaining


@native
@noinline
def write_words(warp: Warp, lanes: int, cells: Cells, size: int, record: int, is_shared: int) -> int:
    """Check and record a store or an atomic that releases nothing. Return the lanes that need the general check."""
    watched = watched_warp(warp)
    offsets = warp.worker.operands
    start = cells.start
    plane = cells.plane
    limit = cells.size
    base = watched.block.epoch_base
    clock_limit = 1 << watched.checker.clock_bits
    vector_clock = watched.vector_clock
    remaining = 0
    for lane in bits(lanes):
        offset = offsets[lane]
        lane_record = record | lane << LANE_SHIFT
        if offset + size <= limit:
            for word in range(size >> 2):
                cell = start + 2 * (offset & ~3) + 8 * word
                for slot in range(3):
                    earlier = peek(cell + slot * plane, 8)
                    clock = earlier >> EPOCH_SHIFT ^ base
                    if not earlier:
                        if slot:
                            break
                    elif clock >= clock_limit:
                        remaining |= (not (is_shared or earlier & record & Strength.STRONG)) << lane
                    elif (
                        clock >= vector_clock[earlier >> OWNER_SHIFT & OWNER_MASK]
                        and (earlier ^ lane_record) & THREAD_BITS
                    ):
                        remaining |= (not earlier & record & Strength.STRONG) << lane
                if remaining >> lane & 1:
                    break
                poke(cell, 8, lane_record)
    return remaining
