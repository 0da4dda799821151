"""The rules of the memory model that happens-before alone does not decide: scopes, sizes, lost updates and proxies."""

from enum import IntFlag

from warplens.checks.dynamic import order, rows
from warplens.checks.dynamic.state import (
    EPOCH_SHIFT,
    OWNER_MASK,
    OWNER_SHIFT,
    SITE_MASK,
    SITE_SHIFT,
    Agent,
    Cause,
    Cells,
    Strength,
    WatchedWarp,
    report_conflict,
    watched_block,
    watched_warp,
)
from warplens.native.decorators import native, noinline
from warplens.native.intrinsics import bits, lowest
from warplens.program.addresses import WINDOW_BITS, Window
from warplens.runtime.control.clusters import peer
from warplens.runtime.state import Warp

SIZE_MASK = 31


class SiteTrait(IntFlag):
    """What is known of a site that is atomic or volatile.

    The bits of `SIZE_MASK` hold its size, or 0 if that is unknown.

    A `SCALAR` site is certainly not a vector access, whose elements would count separately. An `UPDATE` stores a value
    computed from a load of the same address. The last two traits give the scope of an atomic.
    """

    SCALAR = 32
    WRITES = 64
    UPDATE = 128
    WITHIN_BLOCK = 256
    WITHIN_CLUSTER = 512


@native
@noinline
def strong_race(warp: Warp, earlier: int, record: int, window: int) -> int:
    """Return the `Cause` that applies to two strong accesses if nothing orders them, or zero."""
    watched = watched_warp(warp)
    checker = watched.checker
    theirs = checker.site_traits[earlier >> SITE_SHIFT & SITE_MASK]
    ours = checker.site_traits[record >> SITE_SHIFT & SITE_MASK]
    either = theirs | ours
    block_warps = checker.warps // warp.worker.launch.cluster_blocks
    in_other_cluster = (earlier ^ record) >> EPOCH_SHIFT >> checker.clock_bits
    in_other_block = (
        in_other_cluster or (earlier >> OWNER_SHIFT & OWNER_MASK) % checker.warps // block_warps != warp.block.rank
    )
    is_outside = (
        either & SiteTrait.WITHIN_BLOCK and in_other_block or either & SiteTrait.WITHIN_CLUSTER and in_other_cluster
    )
    if is_outside and window != Window.SHARED:
        return Cause.SCOPE
    wider = theirs if theirs & SIZE_MASK > ours & SIZE_MASK else ours
    if theirs & SIZE_MASK and ours & SIZE_MASK and (theirs ^ ours) & SIZE_MASK and wider & SiteTrait.SCALAR:
        return Cause.SIZE
    if either & SiteTrait.UPDATE and theirs & ours & SiteTrait.WRITES and not (earlier | record) & Strength.FLAG:
        return Cause.LOST_UPDATE
    return Cause.UNORDERED


@native
def on_proxy_fence(warp: Warp, pc: int, lanes: int) -> None:
    """Record a proxy fence. It covers all the stores that happen before it, whichever thread made them."""
    watched = watched_warp(warp)
    proxy_fenced = watched_block(peer(warp.block, 0)).proxy_fenced
    for owner in range(watched.checker.warps):
        proxy_fenced[owner] = max(proxy_fenced[owner], watched.vector_clock[owner])
    proxy_fenced[watched.owner] = order.tick(watched, Agent.THREAD)


@native
@noinline
def check_proxy(warp: Warp, pc: int, lanes: int, cells: Cells, window: int, size: int) -> None:
    """Report a read by a copy or matrix unit of an ordinary store that no proxy fence has covered.

    A store that does not even happen before the read is left to the race detector.
    """
    watched = watched_warp(warp)
    for lane in bits(lanes):
        offset = warp.worker.operands[lane]
        for word in range(size + 3 >> 2 if offset + size <= cells.size else 0):
            record = rows.last_write(cells, offset + 4 * word)
            if record and _is_unfenced(warp, watched, record) and order.happens_before(watched, record, lane):
                report_conflict(
                    warp, pc, lowest(warp.active), window << WINDOW_BITS | offset, record, Cause.NO_PROXY_FENCE
                )
                return


@native
def _is_unfenced(warp: Warp, watched: WatchedWarp, record: int) -> int:
    """Whether a recorded write was made by a thread of this cluster, and no proxy fence has covered it."""
    owner = record >> OWNER_SHIFT & OWNER_MASK
    clock = record >> EPOCH_SHIFT ^ watched.block.epoch_base
    if clock >> watched.checker.clock_bits or owner >= watched.checker.warps:
        return False
    return clock >= watched_block(peer(warp.block, 0)).proxy_fenced[owner]
