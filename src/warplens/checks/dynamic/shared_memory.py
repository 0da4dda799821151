"""Check an access to shared memory: its bounds, the bits that it finds or leaves undefined, and its races."""

from warplens.checks.dynamic import extents, patterns, races, shared_log, undefined_memory
from warplens.checks.dynamic.modes import AGENT_MASK, AGENT_SHIFT, WEAK_LOAD, AccessMode
from warplens.checks.dynamic.patterns import AccessPattern
from warplens.checks.dynamic.reports import BelowShared
from warplens.checks.dynamic.state import (
    OFFSETS,
    WatchedBlock,
    WatchedWarp,
    make_record,
    note_plain_access,
    report_access,
    watched_warp,
)
from warplens.launch.memory import definedness
from warplens.launch.memory.definedness import CHUNK_BYTES, CHUNK_SHIFT
from warplens.native.decorators import inline, native, noinline
from warplens.native.intrinsics import ROW, any_in, bits, lowest, peek_row, positions
from warplens.native.records import Words
from warplens.program.addresses import NARROW_WINDOW_BITS, WINDOW_BITS, Window
from warplens.program.arch import WARP_SIZE
from warplens.runtime.state import Warp

_AGENT = AGENT_MASK << AGENT_SHIFT
_NOT_A_WEAK_STORE = (
    AccessMode.READS
    | AccessMode.STRONG
    | AccessMode.MBARRIER
    | AccessMode.MBARRIER_INIT
    | AccessMode.BY_UNIT
    | AccessMode.ON_MBARRIER
).value


@native
@inline
def try_read(warp: Warp, pc: int, lanes: int, size: int, site: int, group: int) -> int:
    """Check a weak load of the block's own memory, or a group of them, if all is defined and can be deferred.

    Return whether that was done. Whatever the outcome, an extra call is harmless.
    """
    watched = watched_warp(warp)
    checker = watched.checker
    block = watched.block
    offsets = warp.worker.operands
    pattern = patterns.find(checker, offsets, lanes, size, group)
    if not pattern.address:
        if group:
            return False
        pattern = patterns.temporary(checker, offsets, lanes, size)
    if not patterns.is_within(pattern, checker.shared_floor, block.defined_until) and not _is_defined(watched, pattern):
        return False
    if not group:
        if not patterns.is_within(pattern, checker.bounds[site].start, checker.bounds[site].end):
            extents.extend(warp, pc, lanes, size, site, 0)
    elif not patterns.is_within(pattern, checker.groups[group].start, checker.groups[group].end):
        extents.extend_group(warp, pc, pattern)
    if not shared_log.defer_read(warp, pattern, make_record(watched, site, WEAK_LOAD)):
        return False
    note_plain_access(watched, lanes)
    return True


@native
@noinline
def _is_defined(watched: WatchedWarp, pattern: AccessPattern) -> int:
    cells = watched.block.cells[0]
    is_inside = patterns.is_within(pattern, watched.checker.shared_floor, cells.size)
    return is_inside and not undefined_memory.has_bytes(cells, pattern, False)


@native
@noinline
def check(warp: Warp, pc: int, lanes: int, size: int, mode: int, site: int) -> None:
    """Check any access to the shared memory of the block that `WatchedWarp.remote` selects."""
    watched = watched_warp(warp)
    checker = watched.checker
    block = watched.block
    cells = block.cells[0]
    offsets = warp.worker.operands
    is_atomic = mode & (AccessMode.ATOMIC | AccessMode.DEFINED) == AccessMode.ATOMIC | AccessMode.DEFINED
    if is_atomic and _is_defined_and_in_bounds(watched, offsets, size, site):
        races.check(warp, pc, lanes, cells, size, mode, site, False)
        return
    pattern = patterns.within(checker, offsets, lanes, size, cells.size)
    bounds = checker.bounds[site]
    if pattern.lanes != lanes or not patterns.is_within(pattern, bounds.start, bounds.end):
        extents.extend(warp, pc, lanes, size, site, 0)
    if pattern.lanes != lanes or pattern.base + pattern.low < checker.shared_floor:
        _track_at_edges(warp, pc, lanes, size, mode)
    elif mode & AccessMode.WRITES and not mode & AccessMode.DEFINED:
        block.defined_until = min(block.defined_until, pattern.base + pattern.low)
        undefined_memory.track_lanes(warp, pc, lanes, cells, size, mode)
        _advance(block)
    elif pattern.base + pattern.high > block.defined_until:
        if mode & AccessMode.READS or not mode & AccessMode.REPLACES:
            if undefined_memory.has_bytes(cells, pattern, False):
                undefined_memory.track_lanes(warp, pc, lanes, cells, size, mode)
        else:
            undefined_memory.define(cells, pattern)
            _advance(block)
    if _is_deferrable_store(warp, lanes, mode | checker.site_modes[site]) and pattern.lanes == lanes:
        plain_mode = mode & ~AccessMode.DEFINED.value
        if shared_log.defer_write(warp, pattern, make_record(watched, site, plain_mode), mode):
            note_plain_access(watched, 0 if mode & _AGENT else lanes)
            return
    races.check(warp, pc, lanes, cells, size, mode, site, False)


@native
@inline
def _is_deferrable_store(warp: Warp, lanes: int, mode: int) -> int:
    """Whether an access is a weak store to the block's own memory, whose value memory will have when it is needed."""
    watched = watched_warp(warp)
    if mode & _NOT_A_WEAK_STORE or watched.remote >> NARROW_WINDOW_BITS != warp.block.rank:
        return False
    if mode & _AGENT:
        return not (warp.worker.launch.seed or watched.checker.has_bulk_copies)
    return not watched.after_fence & lanes


@native
def _is_defined_and_in_bounds(watched: WatchedWarp, offsets: Words, size: int, site: int) -> int:
    """Whether every lane's offset, active or not, is in defined memory and within the site's bounds."""
    outside = positions() & 0
    bounds = watched.checker.bounds[site]
    floor = bounds.start
    last = min(watched.block.defined_until, bounds.end) - size
    for row in range(WARP_SIZE // ROW):
        places = peek_row(offsets.address + 4 * ROW * row, 4)
        outside |= places - floor | last - places
    return not any_in(outside < 0)


@native
@inline
def _advance(block: WatchedBlock) -> None:
    """Raise `defined_until` over the bytes that are defined."""
    cells = block.cells[0]
    until = block.defined_until
    while until < cells.size:
        undefined = ~definedness.defined_bytes(cells.defined, until >> CHUNK_SHIFT) & -1 << until % CHUNK_BYTES
        until = (until & -CHUNK_BYTES) + lowest(undefined)
        if undefined:
            break
    block.defined_until = min(until, cells.size)


@native
@noinline
def _track_at_edges(warp: Warp, pc: int, lanes: int, size: int, mode: int) -> None:
    """Track an access of which some lanes are outside the kernel's memory. Past its end, they fault by themselves."""
    watched = watched_warp(warp)
    cells = watched.block.cells[0]
    for lane in bits(lanes):
        offset = warp.worker.operands[OFFSETS + lane]
        if offset >= cells.size or offset + size > cells.size and mode & AccessMode.WRITES:
            continue
        if offset < watched.checker.shared_floor:
            report_access(warp, BelowShared.KIND, pc, lane, Window.SHARED << WINDOW_BITS | offset, size)
        else:
            undefined_memory.track_lanes(warp, pc, 1 << lane, cells, size, mode)
    watched.block.defined_until = watched.checker.shared_floor
    _advance(watched.block)
