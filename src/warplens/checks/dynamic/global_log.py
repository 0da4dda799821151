"""Defer the recording of accesses to global memory, since most launches never write a byte that they also use again.

A window's weak accesses go to its `log`, while its bitmaps show that none conflicts with another. An access that may
conflict replays the log into the cells, and goes there itself. After many of those, or one that is not weak, the window
defers nothing more.

A buffer that nothing has written may be read many times over. Once the log has its share of such reads, it takes only
the first read of each byte, and forgets the others.
"""

from warplens.checks.dynamic import bitmaps, log, replay, updates
from warplens.checks.dynamic.log import ENTRY_BYTES, LONGEST_ENTRY
from warplens.checks.dynamic.patterns import AccessPattern
from warplens.checks.dynamic.state import BufferUsage, Cells, CheckerState, Plane, watched_warp
from warplens.native.decorators import inline, native, noinline
from warplens.native.intrinsics import popcount
from warplens.runtime.state import Warp

_BYTES_PER_BYTE = 2  # A log that needs more than this for each byte that it covers is larger than the cells would be.
_MOST_CONFLICTS = 1 << 14


@native
@inline
def _room_for_repeats(checker: CheckerState, cells: Cells) -> int:
    return checker.spare_log_bytes + (cells.size >> checker.repeats_shift)


@native
def capacity(checker: CheckerState, cells: Cells) -> int:
    """Return the most bytes that a window's log can come to."""
    return (
        _room_for_repeats(checker, cells) + checker.spare_log_bytes + _BYTES_PER_BYTE * cells.size + 2 * LONGEST_ENTRY
    )


@native
@inline
def add_read(warp: Warp, cells: Cells, usage: BufferUsage, pattern: AccessPattern, record: int) -> int:
    """Mark a weak read, and return True if it was deferred. Otherwise the cells are up to date for it."""
    checker = watched_warp(warp).checker
    offsets = warp.worker.operands
    read = cells.bitmaps[Plane.READ]
    forgets = cells.repeated_bytes > _room_for_repeats(checker, cells) and not usage.is_written
    lanes = pattern.lanes
    if forgets and not pattern.is_interned:
        lanes = bitmaps.lanes_with_clear_bits(read, offsets, lanes, pattern.size)
    added = bitmaps.add(read, pattern, pattern.base)
    if cells.updates:
        updates.note_read(checker, cells, pattern, record, added == popcount(pattern.lanes) * pattern.size)
    if bitmaps.meets(cells.bitmaps[Plane.WRITTEN], pattern):
        _make_way(warp, cells)
        return False
    if forgets and (not added or lanes != pattern.lanes):
        usage.has_forgotten = True
    if forgets and not added:
        return True
    if not _has_room(warp, cells):
        return False
    if pattern.is_interned:
        log.append(checker, cells, record, pattern, offsets)
        cells.repeated_bytes += 0 if added else ENTRY_BYTES
    else:
        log.append_offsets(cells, record, offsets, lanes, pattern.size)
        cells.repeated_bytes += LONGEST_ENTRY if 2 * added < popcount(lanes) * pattern.size else 0
    return True


@native
@inline
def add_write(warp: Warp, cells: Cells, pattern: AccessPattern, record: int) -> int:
    """Mark a weak write, and return True if it was deferred. Otherwise the cells are up to date for it."""
    checker = watched_warp(warp).checker
    added = bitmaps.add(cells.bitmaps[Plane.WRITTEN], pattern, pattern.base)
    if added != popcount(pattern.lanes) * pattern.size or (
        bitmaps.meets(cells.bitmaps[Plane.READ], pattern) and not updates.is_in_place(checker, cells, pattern, record)
    ):
        _make_way(warp, cells)
        return False
    if not _has_room(warp, cells):
        return False
    log.append(checker, cells, record, pattern, warp.worker.operands)
    return True


@native
@inline
def _has_room(warp: Warp, cells: Cells) -> int:
    """Whether a window's log may take another entry. If not, the window stops deferring."""
    covered = min(cells.bitmaps[Plane.READ].count + cells.bitmaps[Plane.WRITTEN].count, cells.size)
    checker = watched_warp(warp).checker
    allowed = _room_for_repeats(checker, cells) + checker.spare_log_bytes + _BYTES_PER_BYTE * covered
    if cells.log_end - cells.log > allowed:
        stop(warp, cells)
    return cells.defers


@native
@noinline
def _make_way(warp: Warp, cells: Cells) -> None:
    """Replay a window's log for an access that may conflict with it."""
    followed = updates.start(watched_warp(warp).checker, cells)
    if followed.address and followed.conflicts < _MOST_CONFLICTS:
        followed.conflicts += 1
        replay.replay(warp, cells, False)
    else:
        stop(warp, cells)


@native
@noinline
def stop(warp: Warp, cells: Cells) -> None:
    """Replay a window's log, and defer no more of its accesses."""
    cells.defers = False
    replay.replay(warp, cells, False)
