"""The checks of global memory other than races: the bounds of heap allocations and buffers, undefined bits and
footprints.
"""

from warplens.checks.dynamic import phases
from warplens.checks.dynamic.modes import AccessMode
from warplens.checks.dynamic.reports import InSlack, OutsideAllocation, UndefinedPassedOn
from warplens.checks.dynamic.state import (
    OFFSETS,
    UNDEFINED,
    VALUES,
    WINDOWS,
    BufferUsage,
    Cells,
    note_write,
    remember_origin,
    report,
    report_access,
    watched_warp,
)
from warplens.checks.footprint import Mark
from warplens.ir.effects import Space
from warplens.launch.memory.heap import FREED, GRANULE
from warplens.native.decorators import native, noinline
from warplens.native.intrinsics import bits, peek, poke
from warplens.program.addresses import WINDOW_BITS, Window
from warplens.program.arch import ALL_LANES, WARP_SIZE
from warplens.runtime.state import Use, Warp
from warplens.runtime.units.access import host_address
from warplens.runtime.units.segments import canonical_address


@native
@noinline
def resolve_aliases(warp: Warp, lanes: int) -> None:
    """Rewrite the lanes' addresses so that memory which has two of them is checked under one."""
    operands = warp.worker.operands
    for lane in bits(lanes):
        address = canonical_address(warp, operands[WINDOWS + lane] << WINDOW_BITS | operands[OFFSETS + lane])
        operands[WINDOWS + lane] = address >> WINDOW_BITS
        operands[OFFSETS + lane] = address


@native
@noinline
def check_heap(warp: Warp, pc: int, lanes: int, size: int) -> int:
    """Report the lanes that access the device heap outside a live allocation, and return the others."""
    granules = watched_warp(warp).checker.heap_granules
    for lane in bits(lanes):
        offset = warp.worker.operands[OFFSETS + lane]
        valid = peek(granules + offset // GRANULE, 1) if offset < warp.windows[Window.HEAP].size else GRANULE
        if valid == FREED or offset % GRANULE + size > valid:
            seen = OutsideAllocation.at(report(warp, OutsideAllocation.KIND, pc, valid == FREED, lane))
            seen.location = Window.HEAP << WINDOW_BITS | offset
            seen.size = size
            seen.is_freed = valid == FREED
            lanes &= ~(1 << lane)
    return lanes


@native
@noinline
def check_gaps(warp: Warp, pc: int, lanes: int, window: int, size: int, mode: int) -> BufferUsage:
    """Report accesses that fall between buffers, and return the usage of the buffer that the lanes are in.

    A launch captured from a GPU may have several buffers in one window.
    """
    checker = watched_warp(warp).checker
    common = -1
    for lane in bits(lanes):
        offset = warp.worker.operands[OFFSETS + lane]
        address = window << WINDOW_BITS | offset
        if common > 0 and common % 2 and checker.edges[common - 1] <= address <= checker.edges[common] - size:
            continue
        low = 0
        high = checker.edge_count
        while low < high:
            middle = (low + high) // 2
            if checker.edges[middle] <= address:
                low = middle + 1
            else:
                high = middle
        common = low if common < 0 or common == low else 0
        if mode & AccessMode.WRITES:
            note_write(checker, checker.usages[low])
        is_outside = not low % 2 or address + size > checker.edges[low]
        # Further from any buffer, the access faults by itself.
        if is_outside and host_address(warp, lane, Space.GLOBAL, address, size, Use.LOAD):
            report_access(warp, InSlack.KIND, pc, lane, address, size)
    return checker.usages[max(common, 0)]


@native
@noinline
def track(warp: Warp, pc: int, lanes: int, window: int, size: int, mode: int) -> None:
    """Track an access's undefined bits and footprint, and report it if it lies in the slack after its buffer."""
    cells = watched_warp(warp).checker.cells[window]
    for lane in bits(lanes):
        offset = warp.worker.operands[OFFSETS + lane]
        if offset + size <= cells.size:
            # An atomic narrower than a word is a load and a compare-and-swap of the whole word, so it may use the
            # slack.
            if offset + size > cells.size - cells.slack and not (mode & AccessMode.STRONG and size == 4):
                report_access(warp, InSlack.KIND, pc, lane, window << WINDOW_BITS | offset, size)
            for word in range(size + 3 >> 2):
                place = offset + 4 * word
                slot = word * WARP_SIZE + lane
                was_undefined = _track_bits(warp, pc, cells, window, place, slot, size, mode) if cells.defined else 0
                if cells.marks:
                    _mark(warp, pc, cells, window, place, slot, size, mode, was_undefined)


@native
def _track_bits(warp: Warp, pc: int, cells: Cells, window: int, offset: int, slot: int, size: int, mode: int) -> int:
    """Read or update the undefined bits of one word, and return those that it had before.

    Until the launch has read undefined global memory, a store of undefined bits is a finding of its own, and the memory
    counts as defined.
    """
    watched = watched_warp(warp)
    shift = offset % 4 * 8
    mask = ALL_LANES if size >= 4 else (1 << 8 * size) - 1
    place = cells.defined + (offset & ~3)
    undefined = peek(place, 4) ^ cells.undefined_if_clear
    old = undefined >> shift & mask
    if mode & AccessMode.READS and old:
        warp.worker.results[slot] = old
        watched.checker.is_tainted = True
        remember_origin(watched, pc, slot % WARP_SIZE, window << WINDOW_BITS | offset)
    if mode & AccessMode.WRITES and old and not mode & AccessMode.REPLACES:
        pass_on(warp, pc, slot % WARP_SIZE, window, window << WINDOW_BITS | offset, pc)
    if mode & AccessMode.WRITES:
        new = warp.worker.operands[UNDEFINED + slot] & mask if watched.checker.is_tainted else 0
        new = new if mode & AccessMode.REPLACES else mask if old | new else 0
        if new != old:
            poke(place, 4, (undefined & ~(mask << shift) | new << shift) ^ cells.undefined_if_clear)
    return old


@native
def pass_on(warp: Warp, pc: int, lane: int, window: int, source: int, origin_pc: int) -> None:
    """Report a store of an undefined value to a window in which it is tracked further."""
    seen = UndefinedPassedOn.at(report(warp, UndefinedPassedOn.KIND, pc, window, lane))
    seen.window = window
    seen.source = source
    seen.origin_pc = origin_pc


@native
def _mark(
    warp: Warp, pc: int, cells: Cells, window: int, offset: int, slot: int, size: int, mode: int, was_undefined: int
) -> None:
    """Add an access to one word's footprint marks.

    A store counts as a change unless it writes the value already there.
    """
    own = 15 if size >= 4 else (1 << size) - 1 << offset % 4
    marks = own * Mark.READ
    if mode & AccessMode.STRONG:
        marks = Mark.STRONG_WRITE if mode & AccessMode.WRITES else Mark.STRONG_READ
    elif mode & AccessMode.WRITES:
        mask = ALL_LANES if size >= 4 else (1 << 8 * size) - 1
        old = peek(warp.windows[window].start + (offset & ~3), 4) >> offset % 4 * 8
        is_same = mode & AccessMode.HAS_VALUES and not (
            was_undefined or (old ^ warp.worker.operands[VALUES + slot]) & mask
        )
        marks = own * (Mark.WRITTEN if is_same else Mark.WRITTEN | Mark.CHANGED)
    place = cells.marks + (offset >> 2) * 2
    poke(place, 2, peek(place, 2) | marks)
    if watched_warp(warp).checker.phases:
        phases.mark(warp, pc, window, offset, marks)
    cells.marked_from = min(cells.marked_from, offset) if cells.marked_until else offset
    cells.marked_until = max(cells.marked_until, offset + 1)
