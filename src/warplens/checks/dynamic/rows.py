"""Keep one stamp for a row of words, as long as neighbouring lanes only ever use the whole row together.

That is how most kernels go through their buffers, and it takes an eighth of the time and memory. A row's stamp has the
first of its lanes plus half their number. Any other access first expands the row into a stamp for each word.
"""

from warplens.checks.dynamic.state import EPOCH_SHIFT, LANE_SHIFT, MEMBER_MASK, MEMBER_SHIFT, WHO, Cells, WatchedWarp
from warplens.ir import warp
from warplens.ir.values import Value
from warplens.native.intrinsics import ROW, bits, lowest, peek, poke, poke_row, positions, prefetch
from warplens.native.marks import native, noinline
from warplens.native.records import Words
from warplens.program.arch import WARP_SIZE

ROW_BYTES = 4 * ROW
_EXPANDED = 1
_LANE_BITS = WARP_SIZE - 1 << LANE_SHIFT


def irregular_lanes(offset: Value, size: int) -> Value:
    """The mask of those that do not follow on from the first lane of their eight."""
    return warp.ballot(offset - warp.permuted(offset, lambda lane: lane & -ROW) - (warp.LANE & ROW - 1) * size != 0)


@native
def stamp_rows(
    watched: WatchedWarp, offsets: Words, lanes: int, cells: Cells, size: int, stamp: int, writes: int, stale: int
) -> int:
    """For a weak access of whole words by `lanes` that are regular. It returns those that it has dealt with."""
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
            if _stamp(watched, cell, cells.row_plane, stamp | lane + count // 2 << LANE_SHIFT, writes, stale):
                done |= (1 << count) - 1 << lane
    return done


@native
def _stamp(watched: WatchedWarp, cell: int, plane: int, stamp: int, writes: int, stale: int) -> int:
    written = peek(cell, 8)
    if written == _EXPANDED or not _is_past(watched, written, stamp, stale):
        return False
    is_past = _is_past(watched, peek(cell + plane, 8), stamp, stale)
    if writes and not (is_past and _is_past(watched, peek(cell + 2 * plane, 8), stamp, stale)):
        return False
    poke(cell + (0 if writes else plane if is_past else 2 * plane), 8, stamp)
    return True


@native
def _is_past(watched: WatchedWarp, earlier: int, stamp: int, stale: int) -> int:
    """Whether an access plainly comes before this one. Another block's does only if that counts as `stale`."""
    if not earlier:
        return True
    clock = earlier >> EPOCH_SHIFT ^ watched.shared.base
    if clock >> watched.watch.clock_bits:
        return stale
    return not (earlier ^ stamp) & WHO or clock < watched.known[earlier >> MEMBER_SHIFT & MEMBER_MASK]


@native
def last_write(cells: Cells, offset: int) -> int:
    """The stamp of a word's first part. If it is its row's, the lane is only near the right one."""
    stamp = peek(cells.rows + 8 * (offset // ROW_BYTES), 8)
    return peek(cells.start + 2 * (offset & ~3), 8) if stamp == _EXPANDED else stamp


@native
@noinline
def expand(cells: Cells, offsets: Words, lanes: int) -> None:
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
    for plane in range(3):
        stamp = peek(cells.rows + plane * cells.row_plane + 8 * row, 8)
        half = lowest(stamp >> LANE_SHIFT)
        if stamp:
            for part in range(4 // cells.grain):
                lane = (stamp & _LANE_BITS) - (1 << half + LANE_SHIFT) + (positions() >> 2 - half << LANE_SHIFT)
                poke_row(
                    cells.start + (3 * part + plane) * cells.plane + 2 * ROW_BYTES * row, 8, stamp & ~_LANE_BITS | lane
                )
    poke(cells.rows + 8 * row, 8, _EXPANDED)
