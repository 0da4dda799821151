"""Defer the recording of accesses to shared memory, since most of them never need to be recorded.

Between two barriers, a block seldom writes a byte that it also uses in another access. So its accesses go to the `log`,
and the next block-wide barrier discards all but the asynchronous ones that are still running. Two bitmaps have the
logged reads and writes, and an access that may conflict with those first replays the log into the cells.

A log has either weak accesses, or atomics that are all alike and so cannot race with each other.
"""

from enum import IntFlag

from warplens.checks.dynamic import bitmaps, compact, history, log, patterns, replay, rows
from warplens.checks.dynamic.log import LONGEST_ENTRY, LogEntry
from warplens.checks.dynamic.modes import AGENT_MASK, AGENT_SHIFT, AccessMode
from warplens.checks.dynamic.patterns import AccessPattern
from warplens.checks.dynamic.state import (
    OWNER_MASK,
    OWNER_SHIFT,
    Loss,
    Plane,
    WatchedBlock,
    WatchedWarp,
    variant_of,
    watched_warp,
)
from warplens.native.decorators import inline, native, noinline
from warplens.native.intrinsics import popcount
from warplens.runtime.state import Warp

ENTRIES = 2048
"""The capacity of a block's log."""
BYTES = ENTRIES * LONGEST_ENTRY
_AGENT = AGENT_MASK << AGENT_SHIFT
_NOT_PLAIN_ATOMIC = _AGENT | (AccessMode.MBARRIER | AccessMode.FLAG).value


class Unsettled(IntFlag):
    """The kinds of access, in a block's log or its cells, that may still race. A barrier settles the threads' own."""

    READS = 1
    WRITES = 2
    ASYNCHRONOUS_READS = 4
    ASYNCHRONOUS_WRITES = 8


_ANY_WRITES = Unsettled.WRITES.value | Unsettled.ASYNCHRONOUS_WRITES.value
_ASYNCHRONOUS = Unsettled.ASYNCHRONOUS_READS.value | Unsettled.ASYNCHRONOUS_WRITES.value


@native
@inline
def _kind(mode: int) -> int:
    kind = Unsettled.WRITES if mode & AccessMode.WRITES else Unsettled.READS
    return kind << 2 if mode & _AGENT else kind


@native
@inline
def defer_read(warp: Warp, pattern: AccessPattern, record: int) -> int:
    """Try to defer a thread's weak load, or a group of them, and return whether that was done."""
    if not may_defer_read(warp, pattern, record, pattern.lanes):
        return False
    append_read(warp, pattern, record, Unsettled.READS)
    return True


@native
@inline
def may_defer_read(warp: Warp, pattern: AccessPattern, record: int, readers: int) -> int:
    """Whether the log can take a weak read, which must follow all writes of its bytes in the lanes `readers`."""
    block = watched_warp(warp).block
    if block.logged_atomics:
        return False
    if block.logged == ENTRIES or bitmaps.meets(block.cells[0].bitmaps[Plane.WRITTEN], pattern):
        _replay(warp)
    if block.unsettled & _ANY_WRITES and bitmaps.meets(block.recorded[0], pattern):
        return not pattern.group and _follows_all_writes(warp, pattern, record, readers)
    return True


@native
@inline
def append_read(warp: Warp, pattern: AccessPattern, record: int, kind: int) -> None:
    watched = watched_warp(warp)
    log.append(watched.checker, watched.block.cells[0], record, pattern, warp.worker.operands)
    watched.block.logged += 1
    watched.block.logged_kinds |= kind


@native
@noinline
def _follows_all_writes(warp: Warp, pattern: AccessPattern, record: int, readers: int) -> int:
    watched = watched_warp(warp)
    access = watched.checker.replayed
    access.warp = warp
    access.cells = watched.block.cells[0]
    access.is_shared = True
    access.size = pattern.size
    access.mode = access.known = access.known_before = 0
    access.record = record
    access.lanes = readers
    rows.refine(access.cells, pattern.size)
    return compact.follows_all_writes(access, warp.worker.operands, pattern.lanes)


@native
@inline
def defer_write(warp: Warp, pattern: AccessPattern, record: int, mode: int) -> int:
    """Try to defer a weak store, and return whether that was done.

    A barrier discards it, so nothing may need to know that it was a cell's latest write. A flag's reader needs to, and
    so does a unit, if this write or the one before it is a thread's own.
    """
    watched = watched_warp(warp)
    checker = watched.checker
    block = watched.block
    cells = block.cells[0]
    if block.logged_atomics or block.logged == ENTRIES or checker.check_proxies and not mode & _AGENT:
        return False
    if block.unsettled | block.has_flags | checker.check_proxies and bitmaps.meets(block.recorded[0], pattern):
        return False
    if block.marked != cells.log_end:
        _mark(watched)
    if bitmaps.meets(cells.bitmaps[Plane.READ], pattern):
        return False
    if bitmaps.add(cells.bitmaps[Plane.WRITTEN], pattern, pattern.base) != popcount(pattern.lanes) * pattern.size:
        return False
    log.append(checker, cells, record, pattern, warp.worker.operands)
    block.marked = cells.log_end
    block.logged += 1
    block.logged_kinds |= _kind(mode)
    return True


@native
def defer_atomic(warp: Warp, lanes: int, size: int, record: int, mode: int) -> int:
    """Try to defer an atomic, and return whether that was done."""
    watched = watched_warp(warp)
    block = watched.block
    if watched.checker.check_proxies or mode & _NOT_PLAIN_ATOMIC or block.unsettled:
        return False
    if block.logged and block.logged_atomics != mode:
        return False
    if block.logged == ENTRIES:
        _drop_older_half(watched)
    log.append_offsets(block.cells[0], record, warp.worker.operands, lanes, size)
    block.logged += 1
    block.logged_atomics = mode
    block.logged_kinds |= Unsettled.WRITES
    return True


@native
def make_way(warp: Warp, lanes: int, size: int, mode: int) -> None:
    """Replay the log into the cells, as far as an access that is not deferred needs that."""
    watched = watched_warp(warp)
    block = watched.block
    cells = block.cells[0]
    pattern = patterns.within(watched.checker, warp.worker.operands, lanes, size, cells.size)
    if pattern.lanes:
        bitmaps.add(block.recorded[0], pattern, pattern.base)
    if block.logged and (mode & AccessMode.WRITES or block.logged_kinds & _ANY_WRITES):
        _mark(watched)
        if bitmaps.meets(cells.bitmaps[Plane.WRITTEN], pattern) or (
            mode & AccessMode.WRITES and bitmaps.meets(cells.bitmaps[Plane.READ], pattern)
        ):
            _replay(warp)
    block.unsettled |= _kind(mode)
    if mode & AccessMode.STRONG and mode & AccessMode.WRITES:
        block.has_flags |= watched.checker.synchronize != 0


@native
def _mark(watched: WatchedWarp) -> None:
    """Bring the bitmaps up to date. Reads and atomics are entered only when some access needs to know of them."""
    block = watched.block
    log.mark(watched.checker, block.cells[0], block.marked)
    block.marked = block.cells[0].log_end


@native
@noinline
def _drop_older_half(watched: WatchedWarp) -> None:
    """Make room in a log that is full of atomics. What the dropped ones touched stays marked."""
    block = watched.block
    cells = block.cells[0]
    _mark(watched)
    entry = LogEntry.at(cells.log)
    end = cells.log
    for position in range(ENTRIES):
        following = log.following(entry)
        if position >= ENTRIES // 2:
            end = log.move(entry, end)
        entry = following
    cells.log_end = block.marked = end
    block.logged = ENTRIES // 2
    block.has_dropped = True


@native
@noinline
def _replay(warp: Warp) -> None:
    watched = watched_warp(warp)
    block = watched.block
    block.unsettled |= block.logged_kinds
    block.has_flags |= block.logged_atomics and watched.checker.synchronize != 0
    watched.checker.losses |= Loss.ATOMICS if block.has_dropped else 0
    _mark(watched)
    bitmaps.add_all(block.recorded[0], block.cells[0].bitmaps[Plane.READ])
    bitmaps.add_all(block.recorded[0], block.cells[0].bitmaps[Plane.WRITTEN])
    replay.replay(warp, block.cells[0], True)
    clear(block)


@native
def clear(block: WatchedBlock) -> None:
    cells = block.cells[0]
    cells.log_end = block.marked = cells.log
    block.logged = block.logged_kinds = block.logged_atomics = block.has_dropped = 0
    bitmaps.clear(cells.bitmaps[Plane.READ])
    bitmaps.clear(cells.bitmaps[Plane.WRITTEN])


@native
@noinline
def settle(watched: WatchedWarp) -> None:
    """Note that no access so far by the block's threads can race any more, nor any other that `settled` includes."""
    block = watched.block
    cells = block.cells[0]
    end = cells.log_end if block.logged_kinds & _ASYNCHRONOUS else cells.log
    clear(block)
    entry = LogEntry.at(cells.log)
    while entry.address < end:
        following = log.following(entry)
        is_asynchronous = entry.record >> OWNER_SHIFT & OWNER_MASK >= watched.checker.warps
        if is_asynchronous and not history.is_settled(watched, entry.record):
            block.logged += 1
            block.logged_kinds |= _kind(variant_of(watched.checker, entry.record).mode)
            cells.log_end = log.move(entry, cells.log_end)
        entry = following
    if block.logged:
        _mark(watched)
    block.unsettled &= _ASYNCHRONOUS
    block.interval += 1
