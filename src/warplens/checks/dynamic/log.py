"""Defer the recording of accesses to shared memory, since most of them never need to be recorded.

Between two barriers a block often only reads its shared memory, or only updates it atomically. Such accesses cannot
race with each other, so they go to a log, whose entries are always all weak reads or all strong writes. The next
block-wide barrier makes the log irrelevant. Any other access first replays it into the cells.
"""

from warplens.checks.dynamic import rows
from warplens.checks.dynamic.state import (
    ENTRY_BYTES,
    EPOCH_SHIFT,
    LANE_SHIFT,
    LOG_ENTRIES,
    STRENGTH_MASK,
    THREAD_BITS,
    LoggedAccess,
    WatchedBlock,
    WatchedWarp,
)
from warplens.native.decorators import native, noinline
from warplens.native.intrinsics import ROW, bits, peek, peek_row, poke, poke_row
from warplens.native.records import Words
from warplens.program.arch import WARP_SIZE


@native
def defer(block: WatchedBlock, offsets: Words, lanes: int, size: int, record: int) -> int:
    """Defer a plain read or an atomic write when no conflicting access has occurred since the last barrier.

    Return whether the access was deferred.
    """
    strength = record & STRENGTH_MASK
    count = block.logged if block.latest_logged >= block.ordered_below else 0
    if block.latest_write >= block.ordered_below or strength and block.latest_read >= block.ordered_below:
        return False
    if (
        count == LOG_ENTRIES
        or count
        and LoggedAccess.at(block.log).record & STRENGTH_MASK != strength
        or block.cells[0].granularity != 4
    ):
        return False
    entry = LoggedAccess.at(block.log + count * ENTRY_BYTES)
    for row in range(4 * WARP_SIZE // (8 * ROW)):
        poke_row(entry.offsets.address + 8 * ROW * row, 8, peek_row(offsets.address + 8 * ROW * row, 8))
    entry.record = record
    entry.lanes = lanes
    entry.size = size
    block.logged = count + 1
    block.latest_logged = max(block.latest_logged, record >> EPOCH_SHIFT ^ block.epoch_base)
    return True


@native
def flush(watched: WatchedWarp) -> None:
    """Empty the log, and enter its accesses in the cells unless a barrier has already ordered them all."""
    if watched.block.logged and watched.block.latest_logged >= watched.block.ordered_below:
        _replay(watched.block, 1 << watched.checker.clock_bits)
    watched.block.logged = 0


@native
@noinline
def _replay(block: WatchedBlock, clock_limit: int) -> None:
    """Record the logged accesses in the cells. They need no check, since `defer` has ruled out races."""
    cells = block.cells[0]
    writes = LoggedAccess.at(block.log).record & STRENGTH_MASK
    if writes:
        block.latest_write = max(block.latest_write, block.latest_logged)
    else:
        block.latest_read = max(block.latest_read, block.latest_logged)
    for number in range(block.logged):
        entry = LoggedAccess.at(block.log + number * ENTRY_BYTES)
        rows.expand(cells, entry.offsets, entry.lanes)
        for lane in bits(entry.lanes):
            offset = entry.offsets[lane]
            record = entry.record | lane << LANE_SHIFT
            if offset + entry.size <= cells.size:
                for word in range(entry.size >> 2):
                    cell = cells.start + 2 * (offset & ~3) + 8 * word
                    first = peek(cell + cells.plane, 8)
                    clock = first >> EPOCH_SHIFT ^ block.epoch_base
                    is_replaceable = (
                        clock >= clock_limit or clock < block.ordered_below or not (first ^ record) & THREAD_BITS
                    )
                    poke(cell + cells.plane * (0 if writes else 1 if is_replaceable else 2), 8, record)
