"""The order that a block's and a cluster's barriers give, and barriers that only part of a block reaches."""

from warplens.checks.dynamic.order import has_fenced, leave_all, on_acquire, take
from warplens.checks.dynamic.state import (
    CLUSTER_BARRIER,
    FLAGS,
    What,
    note,
    watched_block,
    watched_warp,
)
from warplens.native.intrinsics import bits, lowest
from warplens.native.marks import native
from warplens.program.arch import ALL_LANES, WARP_SIZE
from warplens.runtime.control.clusters import peer
from warplens.runtime.state import Warp


@native
def on_barrier_arrival(warp: Warp, pc: int, lanes: int, name: int, for_all: int, waits: int) -> None:
    watched = watched_warp(warp)
    number = FLAGS + 2 * name + warp.block.barriers[name].parity
    if watched.has_ticket:  # The idiom of the last block to finish, which NVIDIA's guide gives with no second fence.
        on_acquire(warp, pc, lanes)
    leave_all(watched, number)
    if for_all and not watched.barrier:
        watched.barriers += 1
        if watched.barriers > watched.shared.most_barriers:
            watched.shared.most_barriers = watched.barriers
            watched.shared.barrier_pc = pc
            _compare_counts(warp)
    watched.waiting = watched.waiting | lanes if watched.barrier else lanes
    watched.barrier = number if waits else 0
    watched.is_for_all = for_all


@native
def on_barrier_departure(warp: Warp, pc: int, lanes: int) -> None:
    watched = watched_warp(warp)
    if watched.barrier and lanes & watched.waiting:
        take(watched, watched.barrier)
        watched.fenced |= watched.watch.length > watched.watch.members and has_fenced(watched, 1)
        watched.barrier = 0
        if (
            watched.is_for_all
            and watched.barriers > watched.shared.floor_barriers
            and warp.worker.launch.cluster_blocks == 1
        ):
            _raise_floor(warp)


@native
def departs(warp: Warp, pc: int, lanes: int) -> int:
    """Departing twice changes nothing."""
    on_barrier_departure(warp, pc, lanes)
    return True


@native
def _raise_floor(warp: Warp) -> None:
    """The first warp to leave a barrier for all knows what every other will. Those that have exited don't count."""
    watched = watched_warp(warp)
    floor = ALL_LANES
    for member in range(watched.watch.members):
        if member >= watched.watch.warps or warp.block.alive >> member & 1:
            floor = min(floor, watched.known[member])
    watched.shared.floor = floor
    watched.shared.floor_barriers = watched.barriers


@native
def on_exit(warp: Warp, pc: int, lanes: int, names: int, after_barrier: int) -> None:
    """Barriers do not wait for lanes that have exited, so those count as having arrived."""
    watched = watched_warp(warp)
    if lanes == warp.alive and warp.block.alive != 1 << warp.number:
        for name in bits(names):
            leave_all(watched, FLAGS + 2 * name + warp.block.barriers[name].parity)
    passed = watched.barriers - (watched.barrier != 0)
    if after_barrier and passed < watched.shared.fewest_barriers:
        watched.shared.fewest_barriers = passed
        watched.shared.exit_pc = pc
        watched.shared.exit_thread = warp.number * WARP_SIZE + lowest(lanes)
        _compare_counts(warp)


@native
def _compare_counts(warp: Warp) -> None:
    shared = watched_warp(warp).shared
    if shared.most_barriers > shared.fewest_barriers:
        missing = Warp.at(warp.block.warps[shared.exit_thread // WARP_SIZE])
        note(missing, What.PARTIAL_BARRIER, shared.barrier_pc, shared.exit_pc, shared.exit_thread % WARP_SIZE, 0, 0)


@native
def on_cluster_arrival(warp: Warp, pc: int, lanes: int) -> None:
    """The cluster's barrier is among the objects of its first block."""
    watched = watched_warp(warp)
    own = watched.shared
    watched.shared = watched_block(peer(warp.block, 0))
    leave_all(watched, FLAGS + 2 * CLUSTER_BARRIER + warp.cluster_arrivals % 2)
    watched.shared = own


@native
def on_cluster_departure(warp: Warp, pc: int, lanes: int) -> None:
    watched = watched_warp(warp)
    if watched.cluster_waits < warp.cluster_arrivals:
        own = watched.shared
        watched.shared = watched_block(peer(warp.block, 0))
        watched.cluster_waits = warp.cluster_arrivals
        take(watched, FLAGS + 2 * CLUSTER_BARRIER + (warp.cluster_arrivals - 1) % 2)
        watched.shared = own
