"""The happens-before order that block barriers and exits give, and the check for barriers that some threads skip.

A barrier counts whole warps, so its synchronization object has a dense vector clock, and a view for the rest.
"""

from warplens.checks.dynamic import order, shared_log, views
from warplens.checks.dynamic.reports import PartialBarrier
from warplens.checks.dynamic.state import (
    EXITS,
    Agent,
    WatchedWarp,
    report,
    watched_warp,
)
from warplens.native.decorators import native, noinline
from warplens.native.intrinsics import bits, invoke, lowest
from warplens.program.arch import WARP_SIZE
from warplens.runtime.state import Warp


@native
@noinline
def _release(watched: WatchedWarp, number: int) -> None:
    """Release everything that happens before any lane of a warp into a synchronization object."""
    block = watched.block
    owners = watched.checker.owners
    order.raise_clocks(block.sync_objects, number * owners, watched.vector_clock, 0, owners)
    block.sync_objects[number * owners + watched.owner] = order.tick(watched, Agent.THREAD)
    if watched.has_views:
        release_view(watched, number, order.joined_views(watched, watched.members))


@native
def release_view(watched: WatchedWarp, number: int, view: int) -> None:
    watched.block.views[number] = views.join(watched.checker.views, watched.block.views[number], view)


@native
def current_phase(warp: Warp, name: int) -> int:
    """Return the synchronization object for the phase of a barrier that is not complete yet."""
    number = 2 * name + warp.block.barriers[name].parity
    if not watched_warp(warp).block.filled >> number & 1:
        _open_phase(warp, number)
    return number


@native
@noinline
def _open_phase(warp: Warp, number: int) -> None:
    """Start a phase with only the exits so far. Warps that have not left the object's previous phase do so first."""
    block = watched_warp(warp).block
    owners = watched_warp(warp).checker.owners
    for other in bits(warp.block.alive):
        if watched_warp(Warp.at(warp.block.warps[other])).barrier == number + 1:
            _depart(Warp.at(warp.block.warps[other]))
    for owner in range(owners):
        block.sync_objects[number * owners + owner] = block.sync_objects[EXITS * owners + owner]
    block.views[number] = block.views[EXITS]
    block.filled = block.filled & ~(1 << (number ^ 1)) | 1 << number


@native
def on_barrier_arrival(warp: Warp, pc: int, lanes: int, name: int, for_all: int, waits: int, ordinal: int) -> None:
    """Release into a named barrier. `for_all` says that it is block-wide, and `waits` that the warp also waits.

    `ordinal` numbers the instruction among the kernel's barriers.
    """
    watched = watched_warp(warp)
    if watched.has_tickets & lanes and watched.checker.acquire:
        invoke(watched.checker.acquire, watched.address, watched.has_tickets & lanes)
    watched.has_tickets &= ~lanes
    watched.after_fence &= ~lanes
    watched.lacking_acquire &= ~lanes
    number = current_phase(warp, name)
    _release(watched, number)
    if for_all and not watched.barrier:
        watched.barriers += 1
        watched.barrier_counts[ordinal] += 1
        watched.last_barrier = ordinal
        watched.checker.barrier_pcs[ordinal] = pc
        if watched.barriers > watched.block.most_barriers:
            watched.block.most_barriers = watched.barriers
            watched.block.barrier_pc = pc
            watched.block.leader = warp.number
    watched.waiting = watched.waiting | lanes if watched.barrier else lanes
    watched.barrier = number + 1 if waits else 0
    watched.is_for_all = for_all


@native
def on_barrier_departure(warp: Warp, pc: int, lanes: int) -> None:
    """Acquire from the barrier that the warp has waited at. Further calls for the same barrier do nothing."""
    watched = watched_warp(warp)
    if watched.barrier and lanes & watched.waiting:
        _depart(warp)


@native
def departs(warp: Warp, pc: int, lanes: int) -> int:
    """The fast path of `on_barrier_departure`, which always does the whole job. Departing twice changes nothing."""
    on_barrier_departure(warp, pc, lanes)
    return True


@native
@noinline
def _depart(warp: Warp) -> None:
    """Acquire from a warp's barrier. The first warp to leave a block-wide one knows what every other will."""
    watched = watched_warp(warp)
    checker = watched.checker
    block = watched.block
    number = watched.barrier - 1
    watched.barrier = 0
    order.raise_clocks(watched.vector_clock, 0, block.sync_objects, number * checker.owners, checker.owners)
    if block.views[number]:
        order.learn(warp, warp.alive, block.views[number])
    if watched.is_for_all and watched.barriers > block.settled_barriers and checker.warps == checker.block_warps:
        order.raise_clocks(block.settled, 0, block.sync_objects, number * checker.owners, checker.owners)
        block.settled_barriers = watched.barriers
        shared_log.settle(watched)


@native
def on_exit(warp: Warp, pc: int, lanes: int, names: int, after_barrier: int) -> None:
    """Handle lanes that exit. Barriers do not wait for them, so they release into each one in `names`.

    `after_barrier` says that this exit can be reached from a barrier, so a thread that comes here may have skipped one.
    """
    watched = watched_warp(warp)
    block = watched.block
    is_last = lanes == warp.alive and warp.block.alive == 1 << warp.number
    if watched.checker.exit_lanes:
        invoke(watched.checker.exit_lanes, warp.address, lanes, names, is_last)
    elif lanes == warp.alive and names and not is_last:
        _release(watched, EXITS)
        for name in bits(names):
            _release(watched, current_phase(warp, name))
    passed = watched.barriers - (watched.barrier != 0)
    if after_barrier and passed < block.fewest_barriers:
        block.fewest_barriers = passed
        block.exit_pc = pc
        block.exit_thread = warp.number * WARP_SIZE + lowest(lanes)
        for ordinal in range(watched.checker.barrier_count):
            block.exit_counts[ordinal] = watched.barrier_counts[ordinal]
        block.exit_counts[watched.last_barrier] -= watched.barriers - passed
    if is_last and block.most_barriers > block.fewest_barriers:
        _report_partial_barriers(warp)


@native
@noinline
def _report_partial_barriers(warp: Warp) -> None:
    """When a block ends, blame the barriers that its leading warp has run more often than the thread with the fewest.

    If that thread has run barriers that the leader never has, their roles differ, and the leader's last is blamed.
    """
    checker = watched_warp(warp).checker
    block = watched_warp(warp).block
    counts = watched_warp(Warp.at(warp.block.warps[block.leader])).barrier_counts
    have_one_role = True
    for ordinal in range(checker.barrier_count):
        have_one_role &= counts[ordinal] > 0 or not block.exit_counts[ordinal]
    missing = Warp.at(warp.block.warps[block.exit_thread // WARP_SIZE])
    for ordinal in range(checker.barrier_count):
        pc = checker.barrier_pcs[ordinal]
        if counts[ordinal] > block.exit_counts[ordinal] and (have_one_role or pc == block.barrier_pc):
            seen = report(missing, PartialBarrier.KIND, pc, block.exit_pc, block.exit_thread % WARP_SIZE)
            PartialBarrier.at(seen).exit_pc = block.exit_pc
