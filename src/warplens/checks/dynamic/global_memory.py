"""What a watched run follows in global memory besides races: undefined bits, the heap's bounds, and its footprint."""

from warplens.checks.dynamic.races import OFFSETS, UNDEFINED, VALUES, How
from warplens.checks.dynamic.state import Cells, What, note, remember_origin, watched_warp
from warplens.checks.footprint import Mark
from warplens.launch.memory.heap import FREED, GRANULE
from warplens.native.intrinsics import bits, peek, poke
from warplens.native.marks import native, noinline
from warplens.program.addresses import WINDOW_BITS, Window
from warplens.program.arch import ALL_LANES, WARP_SIZE
from warplens.runtime.state import Warp


@native
@noinline
def check_heap(warp: Warp, pc: int, lanes: int, size: int) -> int:
    """Gives the lanes that are inside an allocation."""
    granules = watched_warp(warp).watch.heap_granules
    for lane in bits(lanes):
        offset = warp.worker.operands[OFFSETS + lane]
        valid = peek(granules + offset // GRANULE, 1) if offset < warp.windows[Window.HEAP].size else GRANULE
        if valid == FREED or offset % GRANULE + size > valid:
            note(warp, What.OUTSIDE_ALLOCATION, pc, valid == FREED, lane, offset, size)
            lanes &= ~(1 << lane)
    return lanes


@native
@noinline
def check_gaps(warp: Warp, pc: int, lanes: int, window: int, size: int) -> None:
    """A launch from a GPU has several buffers in a window. An access must lie between one's two edges."""
    watch = watched_warp(warp).watch
    for lane in bits(lanes):
        offset = warp.worker.operands[OFFSETS + lane]
        address = window << WINDOW_BITS | offset
        low = 0
        high = watch.edge_count
        while low < high:
            middle = (low + high) // 2
            if watch.edges[middle] <= address:
                low = middle + 1
            else:
                high = middle
        is_outside = not low % 2 or address + size > watch.edges[low]
        if is_outside and offset + size <= warp.windows[window].size:  # Past that, the access itself faults.
            note(warp, What.IN_SLACK, pc, 0, lane, address, size)


@native
@noinline
def follow(warp: Warp, pc: int, lanes: int, window: int, size: int, how: int) -> None:
    cells = watched_warp(warp).watch.cells[window]
    for lane in bits(lanes):
        offset = warp.worker.operands[OFFSETS + lane]
        if offset + size <= cells.size:
            # An atomic of less than a word is made of a load and a compare-and-swap of the whole word.
            if offset + size > cells.size - cells.slack and not (how & How.STRONG and size == 4):
                note(warp, What.IN_SLACK, pc, 0, lane, window << WINDOW_BITS | offset, size)
            for word in range(size + 3 >> 2):
                place = offset + 4 * word
                slot = word * WARP_SIZE + lane
                was_undefined = _follow_bits(warp, pc, cells, window, place, slot, size, how) if cells.defined else 0
                if cells.marks:
                    _mark(warp, cells, window, place, slot, size, how, was_undefined)


@native
def _follow_bits(warp: Warp, pc: int, cells: Cells, window: int, offset: int, slot: int, size: int, how: int) -> int:
    """Until the launch has read undefined global memory, an undefined store is a finding, and leaves no trace."""
    watched = watched_warp(warp)
    shift = offset % 4 * 8
    mask = ALL_LANES if size >= 4 else (1 << 8 * size) - 1
    place = cells.defined + (offset & ~3)
    undefined = peek(place, 4) ^ cells.undefined_if_clear
    old = undefined >> shift & mask
    if how & How.READS and old:
        warp.worker.results[slot] = old
        watched.watch.is_tainted = True
        remember_origin(watched, pc, slot % WARP_SIZE, window << WINDOW_BITS | offset)
    if how & How.WRITES and old and not how & How.REPLACES:
        note(warp, What.UNDEFINED_PASSED_ON, pc, window, slot % WARP_SIZE, window << WINDOW_BITS | offset, pc)
    if how & How.WRITES:
        new = warp.worker.operands[UNDEFINED + slot] & mask if watched.watch.is_tainted else 0
        new = new if how & How.REPLACES else mask if old | new else 0
        if new != old:
            poke(place, 4, (undefined & ~(mask << shift) | new << shift) ^ cells.undefined_if_clear)
    return old


@native
def _mark(
    warp: Warp, cells: Cells, window: int, offset: int, slot: int, size: int, how: int, was_undefined: int
) -> None:
    own = 15 if size >= 4 else (1 << size) - 1 << offset % 4
    marks = own * Mark.READ
    if how & How.STRONG:
        marks = Mark.STRONG_WRITE if how & How.WRITES else Mark.STRONG_READ
    elif how & How.WRITES:
        mask = ALL_LANES if size >= 4 else (1 << 8 * size) - 1
        old = peek(warp.windows[window].start + (offset & ~3), 4) >> offset % 4 * 8
        is_same = how & How.HAS_VALUES and not (was_undefined or (old ^ warp.worker.operands[VALUES + slot]) & mask)
        marks = own * (Mark.WRITTEN if is_same else Mark.WRITTEN | Mark.CHANGED)
    place = cells.marks + (offset >> 2) * 2
    poke(place, 2, peek(place, 2) | marks)
    cells.marked_from = min(cells.marked_from, offset) if cells.marked_until else offset
    cells.marked_until = max(cells.marked_until, offset + 1)
