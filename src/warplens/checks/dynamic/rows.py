"""Keep one access record for a row of eight words, as long as neighbouring lanes only ever use the whole row together.

Most kernels go through their buffers that way, and it takes an eighth of the time and memory. The lane field of a row's
record holds the first of its lanes plus half their number, so its lowest set bit gives the number. Any other access
first expands the row into a record for each word, and the row stays expanded.
"""

from warplens.checks.dynamic.state import (
    EPOCH_SHIFT,
    LANE_SHIFT,
    OWNER_MASK,
    OWNER_SHIFT,
    THREAD_BITS,
    Cells,
    WatchedWarp,
)
from warplens.ir import warp
from warplens.ir.values import Value
from warplens.native.decorators import native, noinline
from warplens.native.intrinsics import ROW, bits, lowest, peek, poke, poke_row, positions, prefetch
from warplens.native.records import Words
from warplens.program.arch import WARP_SIZE

ROW_BYTES = 4 * ROW
_EXPANDED = 1
"""In place of a row's last write, this says that the row's records are in the cells of its words."""
_LANE_BITS = WARP_SIZE - 1 << LANE_SHIFT


def irregular_lanes(offset: Value, size: int) -> Value:
    """Return the mask of the lanes whose offsets are not consecutive from the first lane of their group of eight."""
    return warp.ballot(offset - warp.permuted(offset, lambda lane: lane & -ROW) - (warp.LANE & ROW - 1) * size != 0)


@native
def record_rows(
    watched: WatchedWarp, offsets: Words, lanes: int, cells: Cells, size: int, record: int, writes: int, is_shared: int
) -> int:
    """Record a weak access of whole words by rows, and return the lanes that are done. `lanes` must all be regular."""
    done = 0
    count = ROW_BYTES >> lowest(size)
    for group in range(WARP_SIZE // ROW):
        first = group * ROW
        start = offsets[group * ROW]
        if ~lanes >> first & (1 << ROW) - 1 or start % ROW_BYTES or start + ROW * size > cells.size:
            continue
        for part in range(size >> 2):
            cell = cells.rows + 8 * (start // ROW_BYTES + part)
            lane = first + part * count
            if _record_row(watched, cell, cells.row_plane, record | lane + count // 2 << LANE_SHIFT, writes, is_shared):
                done |= (1 << count) - 1 << lane
    return done


@native
def _record_row(watched: WatchedWarp, cell: int, plane: int, record: int, writes: int, is_shared: int) -> int:
    """Record an access to one row. Return False, changing nothing, if the row is expanded or there may be a race."""
    written = peek(cell, 8)
    if written == _EXPANDED or not _is_clearly_ordered(watched, written, record, is_shared):
        return False
    is_ordered = _is_clearly_ordered(watched, peek(cell + plane, 8), record, is_shared)
    if writes and not (is_ordered and _is_clearly_ordered(watched, peek(cell + 2 * plane, 8), record, is_shared)):
        return False
    poke(cell + (0 if writes else plane if is_ordered else 2 * plane), 8, record)
    return True


@native
def _is_clearly_ordered(watched: WatchedWarp, earlier: int, record: int, is_shared: int) -> int:
    """Whether a cheap test shows that an earlier access happens before this one.

    In shared memory, another cluster's record is a leftover from an earlier block, and counts as no access.
    """
    if not earlier:
        return True
    clock = earlier >> EPOCH_SHIFT ^ watched.block.epoch_base
    if clock >> watched.checker.clock_bits:
        return is_shared
    return not (earlier ^ record) & THREAD_BITS or clock < watched.vector_clock[earlier >> OWNER_SHIFT & OWNER_MASK]


@native
def last_write(cells: Cells, offset: int) -> int:
    """Return the record of the last write to a word's first part.

    If the row is not expanded, its lane is approximate.
    """
    record = peek(cells.rows + 8 * (offset // ROW_BYTES), 8)
    return peek(cells.start + 2 * (offset & ~3), 8) if record == _EXPANDED else record


@native
@noinline
def expand(cells: Cells, offsets: Words, lanes: int) -> None:
    """Expand the rows that the lanes' offsets fall in, so that the cells of their words are valid."""
    rows = cells.rows
    start = cells.start
    plane = cells.plane
    last = -1
    for lane in bits(lanes):
        row = offsets[lane] // ROW_BYTES
        if row != last and offsets[lane] < cells.size:
            last = row
            prefetch(start + plane + 2 * ROW_BYTES * row)
            if peek(rows + 8 * row, 8) != _EXPANDED:
                _expand_row(cells, row)


@native
@noinline
def _expand_row(cells: Cells, row: int) -> None:
    """Copy a row's three records to each of its cells, with the lane that accessed each word."""
    for plane in range(3):
        record = peek(cells.rows + plane * cells.row_plane + 8 * row, 8)
        half = lowest(record >> LANE_SHIFT)
        if record:
            for part in range(4 // cells.granularity):
                lane = (record & _LANE_BITS) - (1 << half + LANE_SHIFT) + (positions() >> 2 - half << LANE_SHIFT)
                poke_row(
                    cells.start + (3 * part + plane) * cells.plane + 2 * ROW_BYTES * row, 8, record & ~_LANE_BITS | lane
                )
    poke(cells.rows + 8 * row, 8, _EXPANDED)
