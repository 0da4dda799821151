"""Put off stamping shared memory, since most accesses never need it.

Between two barriers a block often only reads its shared memory, or only updates it atomically. Such accesses can't race
with each other, so they go to a log. The next barrier makes the log irrelevant; any other access first replays it.
"""

from warplens.checks.dynamic import rows
from warplens.checks.dynamic.state import (
    ENTRIES,
    ENTRY_BYTES,
    EPOCH_SHIFT,
    LANE_SHIFT,
    STRENGTH_MASK,
    WHO,
    LoggedAccess,
    WatchedBlock,
    WatchedWarp,
)
from warplens.native.intrinsics import ROW, bits, peek, peek_row, poke, poke_row
from warplens.native.marks import native, noinline
from warplens.native.records import Words
from warplens.program.arch import WARP_SIZE


@native
def add(shared: WatchedBlock, offsets: Words, lanes: int, size: int, stamp: int) -> int:
    """Log a weak read or a strong write, if nothing that it could race with is about."""
    strength = stamp & STRENGTH_MASK
    count = shared.logged if shared.latest_logged >= shared.floor else 0
    if shared.latest_write >= shared.floor or strength and shared.latest_read >= shared.floor:
        return False
    if (
        count == ENTRIES
        or count
        and LoggedAccess.at(shared.log).stamp & STRENGTH_MASK != strength
        or shared.cells[0].grain != 4
    ):
        return False
    entry = LoggedAccess.at(shared.log + count * ENTRY_BYTES)
    for row in range(4 * WARP_SIZE // (8 * ROW)):
        poke_row(entry.offsets.address + 8 * ROW * row, 8, peek_row(offsets.address + 8 * ROW * row, 8))
    entry.stamp = stamp
    entry.lanes = lanes
    entry.size = size
    shared.logged = count + 1
    shared.latest_logged = max(shared.latest_logged, stamp >> EPOCH_SHIFT ^ shared.base)
    return True


@native
def settle(watched: WatchedWarp) -> None:
    """Bring the cells up to date."""
    if watched.shared.logged and watched.shared.latest_logged >= watched.shared.floor:
        _replay(watched.shared, 1 << watched.watch.clock_bits)
    watched.shared.logged = 0


@native
@noinline
def _replay(shared: WatchedBlock, span: int) -> None:
    cells = shared.cells[0]
    writes = LoggedAccess.at(shared.log).stamp & STRENGTH_MASK
    if writes:
        shared.latest_write = max(shared.latest_write, shared.latest_logged)
    else:
        shared.latest_read = max(shared.latest_read, shared.latest_logged)
    for number in range(shared.logged):
        entry = LoggedAccess.at(shared.log + number * ENTRY_BYTES)
        rows.expand(cells, entry.offsets, entry.lanes)
        for lane in bits(entry.lanes):
            offset = entry.offsets[lane]
            stamp = entry.stamp | lane << LANE_SHIFT
            if offset + entry.size <= cells.size:
                for word in range(entry.size >> 2):
                    cell = cells.start + 2 * (offset & ~3) + 8 * word
                    first = peek(cell + cells.plane, 8)
                    clock = first >> EPOCH_SHIFT ^ shared.base
                    is_spent = clock >= span or clock < shared.floor or not (first ^ stamp) & WHO
                    poke(cell + cells.plane * (0 if writes else 1 if is_spent else 2), 8, stamp)
