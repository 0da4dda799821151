"""Find reads by the copy and matrix units of ordinary stores that no proxy fence has covered."""

from warplens.checks.dynamic import conflicts, order, rows, views, visibility
from warplens.checks.dynamic.state import (
    LANE_MASK,
    OFFSETS,
    OWNER_MASK,
    OWNER_SHIFT,
    PROXY_FENCED,
    Cause,
    CellAccess,
    watched_block,
    watched_warp,
)
from warplens.native.decorators import native, noinline
from warplens.native.intrinsics import bits, peek
from warplens.runtime.control.clusters import peer


@native
def check_read(access: CellAccess, lanes: int) -> None:
    """Check each cell that a unit reads for a missing proxy fence."""
    cells = access.cells
    last = 0
    for lane in bits(lanes):
        offset = access.warp.worker.operands[OFFSETS + lane] & -access.size
        if offset + access.size > cells.size or last and rows.has_only_write(cells, offset, last):
            continue
        for part in range(access.size // cells.granularity):
            access.offset = offset + part * cells.granularity
            written = peek(rows.cell_at(cells.start, cells.plane, access.offset), 8)
            if written and written != last:
                _check_write(access, written)
                last = written


@native
@noinline
def _check_write(access: CellAccess, written: int) -> None:
    """Report a unit's read of a cell whose latest write is a thread's own, and is covered by no proxy fence.

    A write that does not even happen before the read is left to the race detector.
    """
    watched = watched_warp(access.warp)
    checker = watched.checker
    if written >> OWNER_SHIFT & OWNER_MASK >= checker.warps or visibility.are_in_two_clusters(
        checker, written, access.record
    ):
        return
    fenced = watched_block(peer(access.warp.block, 0)).views[PROXY_FENCED]
    if not (written ^ checker.proxy_fenced) & ~LANE_MASK:
        return
    if views.includes(checker, fenced, written, False):
        checker.proxy_fenced = written
    elif not views.includes(checker, fenced, written, True) and order.happens_before(
        watched, written, access.warp.active
    ):
        conflicts.report_conflict(access, written, watched.issuer, Cause.NO_PROXY_FENCE)
