"""Check an access to global memory: its bounds, its footprint, its undefined bits and its races."""

from warplens.checks.dynamic import (
    bitmaps,
    global_log,
    patterns,
    phases,
    races,
    shadow_memory,
    sharing,
    undefined_memory,
)
from warplens.checks.dynamic.modes import AGENT_MASK, AGENT_SHIFT, NOT_RECORDED, AccessMode
from warplens.checks.dynamic.patterns import AccessPattern
from warplens.checks.dynamic.reports import InSlack, OutsideAllocation
from warplens.checks.dynamic.state import (
    OFFSETS,
    VALUES,
    WINDOWS,
    BufferUsage,
    Cells,
    CheckerState,
    Plane,
    make_record,
    note_plain_access,
    note_write,
    report,
    unit_lane,
    watched_warp,
)
from warplens.checks.footprint import Mark
from warplens.ir.effects import Space
from warplens.launch.memory import definedness
from warplens.launch.memory.heap import FREED, GRANULE
from warplens.native.decorators import inline, native, noinline
from warplens.native.intrinsics import bits, invoke, peek
from warplens.native.records import offset_of
from warplens.program.addresses import WINDOW_BITS, Window
from warplens.program.arch import ALL_LANES, WARP_SIZE
from warplens.runtime.state import Use, Warp
from warplens.runtime.units.access import host_address
from warplens.runtime.units.segments import canonical_address

_AGENT = AGENT_MASK << AGENT_SHIFT
_USAGE = offset_of(Cells, "is_written")


@native
@noinline
def try_read(warp: Warp, pc: int, lanes: int, window: int, size: int, mode: int, site: int, group: int) -> int:
    """Check a thread's weak load, or a group of them, if all is in bounds and defined and clearly races with nothing.

    Return whether that was done. Whatever the outcome, an extra call is harmless.
    """
    watched = watched_warp(warp)
    checker = watched.checker
    cells = shadow_memory.cells_of(checker, window)
    if window == Window.HEAP or group and (checker.phases or cells.updates or not cells.defers):
        return False
    pattern = patterns.find(checker, warp.worker.operands, lanes, size, group)
    if not pattern.address:
        if group:
            return False
        pattern = patterns.after_miss(checker, warp.worker.operands, lanes, size, cells.updates)
    usage = _buffer_of(checker, cells, pattern)
    if not usage.address or cells.defined.address and undefined_memory.has_bytes(cells, pattern, False):
        return False
    if cells.is_input:
        if cells.has_footprint:
            sharing.mark_pages(cells, pattern)
            bitmaps.add(cells.bitmaps[Plane.READ], pattern, pattern.base)
        note_plain_access(watched, lanes)
        return True
    if cells.used_pages:
        sharing.mark_pages(cells, pattern)
    if checker.phases and cells.has_footprint:
        _mark_words(warp, pc, cells, pattern, mode)
    if cells.defers:
        if global_log.add_read(warp, cells, usage, pattern, make_record(watched, site, mode)):
            note_plain_access(watched, lanes)
            return True
    elif cells.has_footprint or cells.used_pages:
        bitmaps.add(cells.bitmaps[Plane.READ], pattern, pattern.base)
    checker.access.usage = usage
    return not group and races.check(warp, pc, lanes, cells, size, mode, site, True)


@native
@noinline
def check(warp: Warp, pc: int, lanes: int, window: int, size: int, mode: int, site: int) -> None:
    """Check any access to one window. Lanes that are past its end are skipped, since they fault by themselves."""
    watched = watched_warp(warp)
    checker = watched.checker
    cells = shadow_memory.cells_of(checker, window)
    if window == Window.HEAP and checker.heap_granules:
        lanes = _check_heap(warp, pc, lanes, size)
    if not (lanes and cells.size):
        return
    usage = BufferUsage.at(cells.address + _USAGE)
    if cells.defers or checker.follows_global or checker.edge_count or cells.has_footprint or cells.used_pages:
        pattern = patterns.within(checker, warp.worker.operands, lanes, size, cells.size)
        usage = _buffer_of(checker, cells, pattern)
        if not usage.address or pattern.lanes != lanes:
            usage = _check_edges(warp, pc, lanes, cells, size, mode)
        if not pattern.lanes:
            return
        if cells.used_pages:
            sharing.mark_pages(cells, pattern)
        if checker.undo and mode & AccessMode.WRITES:
            invoke(checker.save_pattern, warp.address, cells.address, pattern.address)
            if checker.is_tainted:  # The run will be discarded, and single undefined bits could not be put back.
                bitmaps.add(cells.bitmaps[Plane.WRITTEN], pattern, pattern.base)
                return
        _track(warp, pc, cells, pattern, mode)
        if _defer(warp, cells, usage, pattern, (mode | checker.site_modes[site]) & ~NOT_RECORDED, site):
            return
    checker.access.usage = usage
    races.check(warp, pc, lanes, cells, size, mode, site, False)


@native
@inline
def _defer(warp: Warp, cells: Cells, usage: BufferUsage, pattern: AccessPattern, mode: int, site: int) -> int:
    """Mark an access in the window's bitmaps, as far as they are kept. Log it if that is possible, and say whether."""
    watched = watched_warp(warp)
    if cells.defers and not _is_deferrable(warp, pattern.lanes, mode):
        global_log.stop(warp, cells)
    if not cells.defers:
        if cells.has_footprint or cells.used_pages:
            bitmaps.add(cells.bitmaps[_plane(mode)], pattern, pattern.base)
        return False
    record = make_record(watched, site, mode) | (unit_lane(watched, mode) if mode & AccessMode.BY_UNIT else 0)
    if mode & AccessMode.WRITES:
        cells.is_written = True
        note_write(watched.checker, usage)
        is_logged = global_log.add_write(warp, cells, pattern, record)
    else:
        is_logged = global_log.add_read(warp, cells, usage, pattern, record)
    if is_logged and not mode & _AGENT:
        note_plain_access(watched, pattern.lanes)
    return is_logged


@native
@inline
def _is_deferrable(warp: Warp, lanes: int, mode: int) -> int:
    """Whether an access is weak, its record says who made it, and memory will have its value when that is needed."""
    watched = watched_warp(warp)
    if mode & (AccessMode.STRONG | AccessMode.MBARRIER):
        return False
    if mode & (AccessMode.ON_MBARRIER | AccessMode.BY_UNIT) == AccessMode.ON_MBARRIER:
        return False
    if not mode & AccessMode.HAS_VALUES:
        return True
    may_be_flag = watched.after_fence & lanes and not warp.worker.launch.independent_threads
    return not (may_be_flag or mode & _AGENT or watched.checker.has_bulk_copies)


@native
@inline
def _plane(mode: int) -> int:
    if mode & AccessMode.STRONG:
        return Plane.STRONG_WRITE if mode & AccessMode.WRITES else Plane.STRONG_READ
    return Plane.WRITTEN if mode & AccessMode.WRITES else Plane.READ


@native
@inline
def _track(warp: Warp, pc: int, cells: Cells, pattern: AccessPattern, mode: int) -> None:
    """Mark the bytes that an access changes, and read or update their undefined bits."""
    checker = watched_warp(warp).checker
    is_store = mode & (AccessMode.WRITES | AccessMode.STRONG) == AccessMode.WRITES
    if cells.has_footprint:
        if checker.phases or is_store and _may_keep_a_word(warp, cells, pattern, mode):
            _mark_words(warp, pc, cells, pattern, mode)
        elif is_store:
            bitmaps.add(cells.bitmaps[Plane.CHANGED], pattern, pattern.base)
    if not cells.defined.address:
        return
    if mode & AccessMode.WRITES and checker.is_tainted and not mode & AccessMode.DEFINED:
        undefined_memory.track_lanes(warp, pc, pattern.lanes, cells, pattern.size, mode)
    elif mode & (AccessMode.READS | AccessMode.REPLACES) == AccessMode.REPLACES:
        undefined_memory.define(cells, pattern)
    elif undefined_memory.has_bytes(cells, pattern, False):
        undefined_memory.track_lanes(warp, pc, pattern.lanes, cells, pattern.size, mode)


@native
@inline
def _is_same_word(warp: Warp, start: int, lane: int, word: int, size: int) -> int:
    """Whether a lane stores the value that one of its words has. `start` is the host address of the window."""
    operands = warp.worker.operands
    place = start + operands[OFFSETS + lane] + 4 * word
    old = peek(place, 4) if size >= 4 else peek(place, 2) if size == 2 else peek(place, 1)
    return old == operands[VALUES + word * WARP_SIZE + lane] & ALL_LANES >> 32 - 8 * min(size, 4)


@native
@noinline
def _may_keep_a_word(warp: Warp, cells: Cells, pattern: AccessPattern, mode: int) -> int:
    """Whether a store may write the value that some word has already."""
    if (
        not mode & AccessMode.HAS_VALUES
        or cells.defined.address
        and not undefined_memory.has_bytes(cells, pattern, True)
    ):
        return False
    start = warp.windows[cells.window].start
    size = pattern.size
    is_any_same = 0
    for word in range(size + 3 >> 2):
        for lane in bits(pattern.lanes):
            is_any_same |= _is_same_word(warp, start, lane, word, size)
    return is_any_same


@native
@noinline
def _mark_words(warp: Warp, pc: int, cells: Cells, pattern: AccessPattern, mode: int) -> None:
    """Mark the words that a store changes, one by one, and add any access to the launch's phases.

    A store changes a word unless it writes the value that is there already, and that is defined.
    """
    start = warp.windows[cells.window].start
    size = pattern.size
    width = min(size, 4)
    for lane in bits(pattern.lanes):
        for word in range(size + 3 >> 2):
            offset = (warp.worker.operands[OFFSETS + lane] & -size) + 4 * word
            own = (1 << width) - 1 << offset % 4
            marks = own * (Mark.WRITTEN if mode & AccessMode.WRITES else Mark.READ)
            if mode & AccessMode.STRONG:
                marks = Mark.STRONG_WRITE if mode & AccessMode.WRITES else Mark.STRONG_READ
            elif mode & AccessMode.WRITES and (
                not (mode & AccessMode.HAS_VALUES and _is_same_word(warp, start, lane, word, size))
                or cells.defined.address
                and definedness.undefined_bits(cells.defined, cells.defined_offset + offset, width)
            ):
                marks |= own * Mark.CHANGED
                bitmaps.add_bytes(cells.bitmaps[Plane.CHANGED], offset, width)
            if watched_warp(warp).checker.phases:
                phases.mark(warp, pc, cells.window, offset, marks)


@native
@inline
def _buffer_of(checker: CheckerState, cells: Cells, pattern: AccessPattern) -> BufferUsage:
    """Return the usage of the buffer that holds all the bytes of a pattern, or null if no one buffer does."""
    if not patterns.is_within(pattern, 0, cells.size - cells.slack):
        return BufferUsage.at(0)
    if not checker.edge_count:
        return BufferUsage.at(cells.address + _USAGE)
    base = cells.window << WINDOW_BITS | pattern.base
    edge = _next_edge(checker, base + pattern.low)
    return checker.usages[edge] if edge % 2 and base + pattern.high <= checker.edges[edge] else BufferUsage.at(0)


@native
@noinline
def _next_edge(checker: CheckerState, address: int) -> int:
    """Return the index of the first start or end of a buffer above an address. It is odd for an address in a buffer."""
    low = 0
    high = checker.edge_count
    while low < high:
        middle = (low + high) // 2
        if checker.edges[middle] <= address:
            low = middle + 1
        else:
            high = middle
    return low


@native
@noinline
def _check_edges(warp: Warp, pc: int, lanes: int, cells: Cells, size: int, mode: int) -> BufferUsage:
    """Report the lanes that are just outside a buffer, and return the usage of the buffer that the lanes are in.

    A launch captured from a GPU may have several buffers in one window. Further from any, an access faults by itself.
    """
    checker = watched_warp(warp).checker
    common = -1
    for lane in bits(lanes):
        offset = warp.worker.operands[OFFSETS + lane]
        address = cells.window << WINDOW_BITS | offset
        # An atomic narrower than a word is a load and a compare-and-swap of the whole word, so it may use the slack.
        inside = cells.size - cells.slack - offset
        is_outside = inside < size <= cells.size - offset and not (
            mode & AccessMode.STRONG and size == 4 and inside > 0
        )
        if checker.edge_count:
            edge = _next_edge(checker, address)
            common = edge if common < 0 or common == edge else 0
            if mode & AccessMode.WRITES:
                note_write(checker, checker.usages[edge])
            if not edge % 2 or address + size > checker.edges[edge]:
                inside = checker.edges[edge] - address if edge % 2 else 0
                is_outside |= host_address(warp, lane, Space.GLOBAL, address, size, Use.LOAD) != 0
        if is_outside:
            seen = InSlack.at(report(warp, InSlack.KIND, pc, max(inside, 0), lane))
            seen.location = address
            seen.size = size
    return checker.usages[common] if checker.edge_count else BufferUsage.at(cells.address + _USAGE)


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
def _check_heap(warp: Warp, pc: int, lanes: int, size: int) -> int:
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
