"""The happens-before order that block and cluster barriers give, and the check for barriers that some threads skip."""

from warplens.checks.dynamic.order import acquire_from, has_fenced, on_acquire, release_all
from warplens.checks.dynamic.reports import PartialBarrier
from warplens.checks.dynamic.state import (
    CLUSTER_BARRIER,
    FLAGS,
    report,
    watched_block,
    watched_warp,
)
from warplens.native.decorators import native
from warplens.native.intrinsics import bits, lowest
from warplens.program.arch import ALL_LANES, WARP_SIZE
from warplens.runtime.control.clusters import peer
from warplens.runtime.state import Warp


@native
def on_barrier_arrival(warp: Warp, pc: int, lanes: int, name: int, for_all: int, waits: int) -> None:
    """Release into a named barrier. `for_all` says that it is block-wide, and `waits` that the warp also waits."""
    watched = watched_warp(warp)
    number = FLAGS + 2 * name + warp.block.barriers[name].parity
    # A barrier after an atomic counts as an acquire. NVIDIA's guide relies on that in its idiom of the last block to
    # finish, which has no second fence.
    if watched.has_ticket:
        on_acquire(warp, pc, lanes)
    release_all(watched, number)
    if for_all and not watched.barrier:
        watched.barriers += 1
        if watched.barriers > watched.block.most_barriers:
            watched.block.most_barriers = watched.barriers
            watched.block.barrier_pc = pc
            _compare_counts(warp)
    watched.waiting = watched.waiting | lanes if watched.barrier else lanes
    watched.barrier = number if waits else 0
    watched.is_for_all = for_all


@native
def on_barrier_departure(warp: Warp, pc: int, lanes: int) -> None:
    """Acquire from the barrier that the warp has waited at. Further calls for the same barrier do nothing."""
    watched = watched_warp(warp)
    if watched.barrier and lanes & watched.waiting:
        acquire_from(watched, watched.barrier)
        watched.fenced |= watched.checker.vector_length > watched.checker.owners and has_fenced(watched, 1)
        watched.barrier = 0
        if (
            watched.is_for_all
            and watched.barriers > watched.block.ordered_barriers
            and warp.worker.launch.cluster_blocks == 1
        ):
            _raise_ordered_below(warp)


@native
def departs(warp: Warp, pc: int, lanes: int) -> int:
    """The fast path of `on_barrier_departure`, which always does the whole job. Departing twice changes nothing."""
    on_barrier_departure(warp, pc, lanes)
    return True


@native
def _raise_ordered_below(warp: Warp) -> None:
    """After a block-wide barrier, raise the clock below which all of the block's accesses are ordered.

    The first warp to leave has the vector clock that every other will have. Warps that have exited do not count.
    """
    watched = watched_warp(warp)
    floor = ALL_LANES
    for owner in range(watched.checker.owners):
        if owner >= watched.checker.warps or warp.block.alive >> owner & 1:
            floor = min(floor, watched.vector_clock[owner])
    watched.block.ordered_below = floor
    watched.block.ordered_barriers = watched.barriers


@native
def on_exit(warp: Warp, pc: int, lanes: int, names: int, after_barrier: int) -> None:
    """Handle lanes that exit. Barriers do not wait for them, so a warp's last lanes release into each one in `names`.

    `after_barrier` says that this exit can be reached from a barrier, so a thread that comes here may have skipped one.
    """
    watched = watched_warp(warp)
    if lanes == warp.alive and warp.block.alive != 1 << warp.number:
        for name in bits(names):
            release_all(watched, FLAGS + 2 * name + warp.block.barriers[name].parity)
    passed = watched.barriers - (watched.barrier != 0)
    if after_barrier and passed < watched.block.fewest_barriers:
        watched.block.fewest_barriers = passed
        watched.block.exit_pc = pc
        watched.block.exit_thread = warp.number * WARP_SIZE + lowest(lanes)
        _compare_counts(warp)


@native
def _compare_counts(warp: Warp) -> None:
    """Report a partial barrier if some warp has arrived at more barriers than an exited thread had passed."""
    block = watched_warp(warp).block
    if block.most_barriers > block.fewest_barriers:
        missing = Warp.at(warp.block.warps[block.exit_thread // WARP_SIZE])
        lane = block.exit_thread % WARP_SIZE
        PartialBarrier.at(
            report(missing, PartialBarrier.KIND, block.barrier_pc, block.exit_pc, lane)
        ).exit_pc = block.exit_pc


@native
def on_cluster_arrival(warp: Warp, pc: int, lanes: int) -> None:
    """Release into the cluster's barrier, which is among the synchronization objects of its first block."""
    watched = watched_warp(warp)
    own = watched.block
    watched.block = watched_block(peer(warp.block, 0))
    release_all(watched, FLAGS + 2 * CLUSTER_BARRIER + warp.cluster_arrivals % 2)
    watched.block = own


@native
def on_cluster_departure(warp: Warp, pc: int, lanes: int) -> None:
    """Acquire from the cluster's barrier, once for each arrival."""
    watched = watched_warp(warp)
    if watched.cluster_waits < warp.cluster_arrivals:
        own = watched.block
        watched.block = watched_block(peer(warp.block, 0))
        watched.cluster_waits = warp.cluster_arrivals
        acquire_from(watched, FLAGS + 2 * CLUSTER_BARRIER + (warp.cluster_arrivals - 1) % 2)
        watched.block = own
