"""Check that a block's shared memory is used by its peers and by bulk copies only while the block exists."""

from warplens.checks.dynamic import order, table, views
from warplens.checks.dynamic.modes import AccessMode
from warplens.checks.dynamic.reports import OutlivesBlock, PeerNotStarted
from warplens.checks.dynamic.state import (
    EXITS,
    THREAD_AND_VARIANT,
    CellAccess,
    WatchedWarp,
    recorded_lane,
    report,
    watched_warp,
)
from warplens.checks.dynamic.table import TableEntry
from warplens.native.decorators import native, noinline
from warplens.native.intrinsics import bits, lowest
from warplens.native.records import Words
from warplens.program.addresses import NARROW_WINDOW_BITS, WINDOW_BITS, Window
from warplens.program.arch import WARP_SIZE
from warplens.runtime.control.clusters import peer
from warplens.runtime.state import Warp


@native
def _has_started(watched: WatchedWarp, rank: int, lanes: int) -> int:
    """Whether any instruction of the block of a rank happens before the present of any of some lanes."""
    if watched.started_peers >> rank & 1:
        return True
    checker = watched.checker
    view = order.joined_views(watched, lanes)
    for owner in range(rank * checker.block_warps, (rank + 1) * checker.block_warps):
        if watched.vector_clock[owner]:
            watched.started_peers |= 1 << rank
            return True
        if views.entry(checker.views, view, views.LOADS, views.owner_key(checker.views, order.tag_of(watched), owner)):
            return True
        first = views.lane_key(checker.views, order.tag_of(watched), owner)
        for lane in range(WARP_SIZE if view else 0):
            if views.entry(checker.views, view, views.LOADS, first + lane):
                return True
    return False


@native
@noinline
def _check_use(access: CellAccess, record: int, offset: int, lanes: int) -> None:
    """Check that the block that an access goes to has started, for `lanes`, and remember that it must not end first."""
    warp = access.warp
    watched = watched_warp(warp)
    rank = watched.remote >> NARROW_WINDOW_BITS
    location = Window.SHARED << WINDOW_BITS | offset
    if rank != warp.block.rank and not _has_started(watched, rank, lanes):
        seen = PeerNotStarted.at(report(warp, PeerNotStarted.KIND, access.pc, 0, lowest(lanes)))
        seen.location = location
        seen.cluster = warp.block.cluster
        seen.rank = rank
    if not peer(warp.block, rank).alive:
        _report(warp, access.pc, record, location, rank)
        return
    # A thread's latest access by one instruction stands for its earlier ones.
    entry = table.find_or_add(watched.checker, record & THREAD_AND_VARIANT, ~watched.block.address)
    if entry.address:
        if entry.block_epoch != watched.block.epoch_base:
            entry.block_epoch = watched.block.epoch_base
            entry.link = watched.block.dependents
            watched.block.dependents = entry.address
        entry.record = record
        entry.location = location
        entry.detail = access.pc


@native
@noinline
def check_end(warp: Warp) -> None:
    """When a block's last thread exits, report the remembered accesses that happen before none of its exits."""
    watched = watched_warp(warp)
    block = watched.block
    exits = Words.at(block.sync_objects.address + 4 * EXITS * watched.checker.owners)
    entry = TableEntry.at(block.dependents)
    while entry.address:
        is_before = order.is_in_dense(watched, exits, entry.record)
        if not (is_before or views.includes(watched.checker, block.views[EXITS], entry.record, True)):
            _report(warp, entry.detail, entry.record, entry.location, warp.block.rank)
        entry = TableEntry.at(entry.link)


@native
def _report(warp: Warp, pc: int, record: int, location: int, rank: int) -> None:
    seen = OutlivesBlock.at(report(warp, OutlivesBlock.KIND, pc, 0, 0))
    seen.location = location
    seen.cluster = warp.block.cluster
    seen.rank = rank
    seen.record = record


@native
def check_access(access: CellAccess, lanes: int) -> None:
    """Check an access to a peer's shared memory, or a bulk copy's read of its own block's."""
    offsets = access.warp.worker.operands
    if access.mode & AccessMode.BY_UNIT:
        _check_use(access, access.record, offsets[lowest(lanes)], access.warp.active)
    else:
        for lane in bits(lanes):
            present = access.warp.active if access.mode & AccessMode.FOR_WARP else 1 << lane
            _check_use(access, access.record | recorded_lane(access, lane), offsets[lane], present)
