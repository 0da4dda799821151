"""Defer the recording of accesses to shared memory, since most of them never need to be recorded.

Between two barriers a block often only reads a part of its shared memory, or only updates it atomically. Such accesses
cannot race with each other, so they go to a log, whose entries are always all weak reads or all alike atomics. The next
block-wide barrier makes the log irrelevant. An access that may conflict with it first replays it into the cells.
"""

from enum import IntFlag

from warplens.checks.dynamic.state import ENTRY_BYTES, IS_WRITE, LOG_ENTRIES, LoggedAccess, WatchedBlock
from warplens.native.decorators import native, noinline
from warplens.native.intrinsics import ROW, bits, peek_row, poke_row
from warplens.native.records import Words
from warplens.program.arch import WARP_SIZE

CHUNK_BYTES = 16


class Unsettled(IntFlag):
    """The kinds of access in a block's cells that may still race. A barrier settles all but the asynchronous ones."""

    READS = 1
    WRITES = 2
    ASYNCHRONOUS_READS = 4
    ASYNCHRONOUS_WRITES = 8


ANY_WRITES = Unsettled.WRITES.value | Unsettled.ASYNCHRONOUS_WRITES.value


@native
def entry_at(block: WatchedBlock, number: int) -> LoggedAccess:
    return LoggedAccess.at(block.log + number * ENTRY_BYTES)


@native
def holds_writes(block: WatchedBlock) -> int:
    return block.logged and entry_at(block, 0).record & IS_WRITE


@native
def append(block: WatchedBlock, offsets: Words, lanes: int, size: int, record: int) -> int:
    """Add an access to the log. Return False if that is full."""
    if block.logged == LOG_ENTRIES:
        return False
    entry = entry_at(block, block.logged)
    for row in range(4 * WARP_SIZE // (8 * ROW)):
        poke_row(entry.offsets.address + 8 * ROW * row, 8, peek_row(offsets.address + 8 * ROW * row, 8))
    entry.record = record
    entry.lanes = lanes
    entry.size = size
    block.logged += 1
    return True


@native
def _mark(block: WatchedBlock) -> None:
    """Bring `logged_chunks` up to date."""
    chunks = block.logged_chunks
    number = block.log_number
    limit = block.cells[0].size
    for position in range(block.marked, block.logged):
        entry = entry_at(block, position)
        for lane in bits(entry.lanes):
            chunks[min(entry.offsets[lane], limit) // CHUNK_BYTES] = number
    block.marked = block.logged


@native
@noinline
def drop_older_half(block: WatchedBlock) -> None:
    """Make room in a full log. What the dropped accesses touched stays marked."""
    _mark(block)
    block.logged = block.marked = 0
    block.has_dropped = True
    for position in range(LOG_ENTRIES // 2, LOG_ENTRIES):
        entry = entry_at(block, position)
        append(block, entry.offsets, entry.lanes, entry.size, entry.record)
    block.marked = block.logged


@native
@noinline
def may_touch(block: WatchedBlock, offsets: Words, lanes: int) -> int:
    """Whether any logged access is in the same chunk of memory as one of some lanes' offsets."""
    _mark(block)
    chunks = block.logged_chunks
    number = block.log_number
    limit = block.cells[0].size
    is_touched = False
    for lane in bits(lanes):
        is_touched |= chunks[min(offsets[lane], limit) // CHUNK_BYTES] == number
    return is_touched


@native
def clear(block: WatchedBlock) -> None:
    block.logged = block.marked = block.has_dropped = 0
    block.log_number = block.log_number + 1 & 0xFFFFFFFF


@native
def settle(block: WatchedBlock) -> None:
    """Note that no access so far by the block's threads can race any more."""
    clear(block)
    block.unsettled &= ~(Unsettled.READS.value | Unsettled.WRITES.value)
    block.interval += 1
