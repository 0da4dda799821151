"""Replay a window's log into its cells. The accesses need no check, since none conflicts with an earlier one."""

from typing import Annotated

from warplens.checks.dynamic import compact, general, log, patterns, rows
from warplens.checks.dynamic.history import MIXED
from warplens.checks.dynamic.log import LogEntry
from warplens.checks.dynamic.modes import AccessMode
from warplens.checks.dynamic.state import (
    LANE_MASK,
    CellAccess,
    Cells,
    allocate,
    variant_of,
    watched_warp,
    with_site,
)
from warplens.native.decorators import native, noinline
from warplens.native.intrinsics import ROW, any_in, lowest, peek_row, poke_row, positions
from warplens.native.records import Record, Words, size_of
from warplens.program.arch import ALL_LANES, WARP_SIZE
from warplens.runtime.state import Warp


class _Replayed(Record):
    """The access of one variant that was replayed last, and the number of that replay."""

    offsets: Annotated[Words, WARP_SIZE]
    record: int
    lanes: int
    replay: int


_REPLAYED_BYTES = size_of(_Replayed)


@native
@noinline
def replay(warp: Warp, cells: Cells, is_shared: int) -> None:
    """Record the logged accesses in the cells, and empty the log."""
    checker = watched_warp(warp).checker
    access = checker.replayed
    access.warp = warp
    access.cells = checker.access.cells = cells
    access.is_shared = checker.access.is_shared = is_shared
    access.is_saturable = not is_shared and not checker.has_fences
    access.is_replay = True
    access.value = MIXED
    checker.replays += 1
    offsets = access.offsets
    entry = LogEntry.at(cells.log)
    while entry.address < cells.log_end:
        key = log.unpack(checker, entry, offsets)
        lanes = key & ALL_LANES
        access.size = key >> WARP_SIZE & 0xFF
        access.mode = variant_of(checker, entry.record).mode
        access.record = entry.record
        rows.refine(cells, access.size)
        _record(access, lanes)
        member = checker.groups[key >> 40].next if key >> 40 else 0
        displacement = 0
        while member:
            patterns.displace(offsets, lanes, checker.groups[member].displacement - displacement)
            displacement = checker.groups[member].displacement
            access.record = with_site(checker, entry.record, member)
            _record(access, lanes)
            member = checker.groups[member].next
        entry = log.following(entry)
    cells.log_end = cells.log


@native
@noinline
def _record(access: CellAccess, lanes: int) -> None:
    """Record one instruction's access, by the fastest path that can take each lane."""
    cells = access.cells
    offsets = access.offsets
    if not access.mode & AccessMode.WRITES and _is_repeated(access, lanes):
        return
    if not access.mode & (AccessMode.STRONG | AccessMode.FOR_WARP):
        lanes &= ~compact.record_rows(access, offsets, lanes, False)
    rows.expand(cells, offsets, lanes)
    if lanes and not access.mode & AccessMode.STRONG:
        lanes = compact.record_cells(access, offsets, lanes, False)
    shift = lowest(cells.granularity)
    while lanes:
        offset = offsets[lowest(lanes)] & -access.size
        group = general.next_group(offsets, lanes, access.mode)
        lanes &= ~group
        recorded = 1 << (access.record & LANE_MASK) if access.mode & AccessMode.BY_UNIT else group
        for part in range(access.size >> shift if offset + access.size <= cells.size else 0):
            access.cell = rows.cell_at(cells.start, cells.plane, offset + (part << shift))
            general.visit(access, access.record & ~LANE_MASK, recorded)


@native
def _is_repeated(access: CellAccess, lanes: int) -> int:
    """Whether a read is the same as its instruction's previous one in this replay.

    Optimized code may log a read and then start its basic block again, which must not count as a second read.
    """
    checker = watched_warp(access.warp).checker
    variant = variant_of(checker, access.record)
    variant.replayed = variant.replayed or allocate(checker, _REPLAYED_BYTES)
    last = _Replayed.at(variant.replayed)
    if not last.address:
        return False
    differences = positions() & 0 | last.record ^ access.record | last.lanes ^ lanes | last.replay ^ checker.replays
    for row in range(WARP_SIZE // ROW):
        offsets = peek_row(access.offsets.address + 4 * ROW * row, 4) & -(lanes >> ROW * row >> positions() & 1)
        differences |= offsets ^ peek_row(last.offsets.address + 4 * ROW * row, 4)
        poke_row(last.offsets.address + 4 * ROW * row, 4, offsets)
    last.record = access.record
    last.lanes = lanes
    last.replay = checker.replays
    return not any_in(differences)
