"""The parts of the memory model that order alone does not settle: scopes, sizes, lost updates and proxies."""

from enum import IntEnum, IntFlag

from warplens.checks.dynamic import order, rows
from warplens.checks.dynamic.state import (
    EPOCH_SHIFT,
    MEMBER_MASK,
    MEMBER_SHIFT,
    SITE_MASK,
    SITE_SHIFT,
    Agent,
    Cells,
    Strength,
    WatchedWarp,
    What,
    note,
    watched_block,
    watched_warp,
)
from warplens.native.intrinsics import bits, lowest
from warplens.native.marks import native, noinline
from warplens.program.addresses import WINDOW_BITS, Window
from warplens.runtime.control.clusters import peer
from warplens.runtime.state import Warp

SIZE_MASK = 31


class Kind(IntFlag):
    """What is known of a site that is atomic or volatile. Its size is in the bits below these, or is 0.

    A `SCALAR` one is surely not a vector, whose elements count apart. An `UPDATE` stores what it has just loaded there.
    """

    SCALAR = 32
    WRITES = 64
    UPDATE = 128
    WITHIN_BLOCK = 256
    WITHIN_CLUSTER = 512


class Clash(IntEnum):
    """Why two accesses that are atomic or volatile race all the same."""

    NONE = 0
    SCOPE = 1
    SIZE = 2
    LOST_UPDATE = 3


@native
@noinline
def clash(warp: Warp, earlier: int, stamp: int, window: int) -> int:
    watched = watched_warp(warp)
    watch = watched.watch
    theirs = watch.kinds[earlier >> SITE_SHIFT & SITE_MASK]
    ours = watch.kinds[stamp >> SITE_SHIFT & SITE_MASK]
    either = theirs | ours
    each = watch.warps // warp.worker.launch.cluster_blocks
    in_other_cluster = (earlier ^ stamp) >> EPOCH_SHIFT >> watch.clock_bits
    in_other_block = (
        in_other_cluster or (earlier >> MEMBER_SHIFT & MEMBER_MASK) % watch.warps // each != warp.block.rank
    )
    is_outside = either & Kind.WITHIN_BLOCK and in_other_block or either & Kind.WITHIN_CLUSTER and in_other_cluster
    if is_outside and window != Window.SHARED:
        return Clash.SCOPE
    wider = theirs if theirs & SIZE_MASK > ours & SIZE_MASK else ours
    if theirs & SIZE_MASK and ours & SIZE_MASK and (theirs ^ ours) & SIZE_MASK and wider & Kind.SCALAR:
        return Clash.SIZE
    if either & Kind.UPDATE and theirs & ours & Kind.WRITES and not (earlier | stamp) & Strength.FLAG:
        return Clash.LOST_UPDATE
    return Clash.NONE


@native
def on_proxy_fence(warp: Warp, pc: int, lanes: int) -> None:
    """It covers the stores that come before it, whichever thread made them."""
    watched = watched_warp(warp)
    proxied = watched_block(peer(warp.block, 0)).proxied
    for member in range(watched.watch.warps):
        proxied[member] = max(proxied[member], watched.known[member])
    proxied[watched.member] = order.tick(watched, Agent.THREAD)


@native
@noinline
def check_proxy(warp: Warp, pc: int, lanes: int, cells: Cells, window: int, size: int) -> None:
    """For a read by a copy or matrix unit. A store that does not even come before it is a race instead."""
    watched = watched_warp(warp)
    for lane in bits(lanes):
        offset = warp.worker.operands[lane]
        for word in range(size + 3 >> 2 if offset + size <= cells.size else 0):
            stamp = rows.last_write(cells, offset + 4 * word)
            if stamp and _is_unfenced(warp, watched, stamp) and order.comes_before(watched, stamp, lane):
                site = stamp >> SITE_SHIFT & SITE_MASK
                note(warp, What.NO_PROXY_FENCE, pc, site, lowest(warp.active), window << WINDOW_BITS | offset, stamp)
                return


@native
def _is_unfenced(warp: Warp, watched: WatchedWarp, stamp: int) -> int:
    member = stamp >> MEMBER_SHIFT & MEMBER_MASK
    clock = stamp >> EPOCH_SHIFT ^ watched.shared.base
    if clock >> watched.watch.clock_bits or member >= watched.watch.warps:
        return False
    return clock >= watched_block(peer(warp.block, 0)).proxied[member]
