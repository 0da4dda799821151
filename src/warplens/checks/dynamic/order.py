"""The happens-before order, kept with vector clocks.

Each *clock owner* (a warp, or an asynchronous unit that works for one) has a clock, which ticks at each of its
releases. Every access is recorded with its owner's clock. A warp's `vector_clock` has, for each owner, the clock below
which that owner's accesses happen before whatever the warp does now. Each barrier, mbarrier and flag is a
synchronization object with a vector clock too: a release joins the warp's into it, and an acquire joins it into the
warp's. The invariant is that vector clocks only grow, so an access that is once ordered stays ordered. `state` has
their layout.

A vector clock covers one cluster. Between clusters, order passes through channels: each release on a channel gets a
time, and a `Release` remembers which of the cluster's accesses it covered.

There are two approximations. Clocks are kept for whole warps, apart from the order among one warp's lanes, and flags
are told apart by a hash. Both can only make more accesses count as ordered, so neither causes a false finding.
"""

from warplens.checks.dynamic.reports import EarlyRegister, NotAMember
from warplens.checks.dynamic.state import (
    CHANNELS,
    EPOCH_SHIFT,
    FLAGS,
    GROUPS,
    LANE_SHIFT,
    OWNER_MASK,
    OWNER_SHIFT,
    Agent,
    Release,
    WatchedWarp,
    report,
    watched_warp,
)
from warplens.native.decorators import native
from warplens.native.intrinsics import bits, lowest
from warplens.native.records import Words
from warplens.program.arch import ALL_LANES, WARP_SIZE
from warplens.runtime.control.clusters import WARPGROUP
from warplens.runtime.state import Warp

UNRECORDED = -1
"""Replaces a cluster's list of releases once the pool is full.

All of that cluster's accesses then count as released.
"""
_GOLDEN = 0x9E3779B1


@native
def _join(target: Words, start: int, source: Words, source_start: int, count: int) -> None:
    """Raise `count` entries of `target` to at least the corresponding entries of `source`."""
    for i in range(count):
        target[start + i] = max(target[start + i], source[source_start + i])


@native
def tick(watched: WatchedWarp, agent: int) -> int:
    """Advance an agent's clock, and return a value above the clocks of all its accesses so far.

    The clock saturates. From then on, the agent's later accesses count as earlier ones too.
    """
    now = watched.clocks[agent] + 1
    watched.clocks[agent] = min(now, (1 << watched.checker.clock_bits) - 1)
    return now


@native
def owner_of(watched: WatchedWarp, agent: int) -> int:
    """Return the number of the clock owner for one of a warp's agents."""
    return agent * watched.checker.warps + watched.owner


@native
def happens_before(watched: WatchedWarp, record: int, lane: int) -> int:
    """Whether a recorded access happens before what a lane of this warp does now."""
    checker = watched.checker
    owner = record >> OWNER_SHIFT & OWNER_MASK
    other = record >> LANE_SHIFT & 31
    clock = record >> EPOCH_SHIFT ^ watched.block.epoch_base
    if clock >> checker.clock_bits:
        return _was_released(
            watched, record >> EPOCH_SHIFT >> checker.clock_bits, owner, clock & (1 << checker.clock_bits) - 1
        )
    if clock < watched.vector_clock[owner]:
        return True
    if owner != watched.owner:
        return False
    if (
        other == lane
        or watched.last_sync_lanes >> lane & watched.last_sync_lanes >> other & 1
        and clock < watched.last_sync_clock
    ):
        return True
    return clock < watched.lane_clocks[lane * WARP_SIZE + other]


@native
def _was_released(watched: WatchedWarp, tag: int, owner: int, clock: int) -> int:
    """Whether another cluster's access is covered by a release that this warp has observed or, if needed, acquired."""
    position = watched.checker.latest_releases[tag]
    channels = 3 * watched.checker.owners + (CHANNELS if watched.needs_acquire else 0)
    while position > 0:
        release = Release.at(position)
        if clock < release.clocks[owner] and watched.vector_clock[channels + release.channel] >= release.time:
            return True
        position = release.earlier
    return position == UNRECORDED


@native
def _synchronize(warp: Warp, lanes: int) -> None:
    """Order the earlier accesses of some lanes of a warp before the later accesses of the same lanes.

    For the whole warp, that is one entry of its vector clock. A subset is only remembered, and is entered in the table
    of `lane_clocks` when a different subset synchronizes.
    """
    watched = watched_warp(warp)
    if not warp.alive & ~lanes:
        watched.vector_clock[watched.owner] = tick(watched, Agent.THREAD)
        return
    if lanes != watched.last_sync_lanes:
        watched.has_synced = True
        first = lowest(lanes) * WARP_SIZE
        for lane in bits(watched.last_sync_lanes):
            for other in bits(watched.last_sync_lanes):
                watched.lane_clocks[lane * WARP_SIZE + other] = watched.last_sync_clock
        for lane in bits(lanes):
            _join(watched.lane_clocks, first, watched.lane_clocks, lane * WARP_SIZE, WARP_SIZE)
        for lane in bits(lanes):
            _join(watched.lane_clocks, lane * WARP_SIZE, watched.lane_clocks, first, WARP_SIZE)
    watched.last_sync_lanes = lanes
    watched.last_sync_clock = tick(watched, Agent.THREAD)


@native
def on_converged(warp: Warp, pc: int, lanes: int) -> None:
    """Synchronize lanes that are known to execute an instruction together."""
    _synchronize(warp, lanes)


@native
def on_collective(warp: Warp, pc: int, lanes: int) -> None:
    """Record a shuffle or a vote.

    It is no fence, but the loads before it are complete, so later stores cannot race with them.
    """
    watched_warp(warp).collective_clock = tick(watched_warp(warp), Agent.THREAD)


@native
def precedes_collective(watched: WatchedWarp, read: int) -> int:
    """Whether a recorded read was made by this warp before its last shuffle or vote."""
    is_own = read >> OWNER_SHIFT & OWNER_MASK == watched.owner
    return is_own and read >> EPOCH_SHIFT ^ watched.block.epoch_base < watched.collective_clock


@native
def on_warp_arrival(warp: Warp, pc: int, lanes: int) -> None:
    """Record that lanes have reached a warp synchronization. The operand is each lane's member mask."""
    watched = watched_warp(warp)
    watched.syncing |= lanes
    for lane in bits(lanes):
        watched.masks[lane] = warp.worker.operands[lane]


@native
def on_warp_departure(warp: Warp, pc: int, lanes: int) -> None:
    """Synchronize the groups to which the departing lanes belong.

    When the first lanes of a group depart, all of the group has arrived and none has gone further, so it is done once.
    """
    watched = watched_warp(warp)
    while lanes & watched.syncing:
        lane = lowest(lanes & watched.syncing)
        group = watched.masks[lane] & watched.syncing | 1 << lane
        watched.syncing &= ~group
        _synchronize(warp, group)


@native
def on_not_a_member(warp: Warp, pc: int, lanes: int) -> None:
    """Report a lane that is missing from its own member mask. The operands are the masks and the lanes that arrived."""
    lane = lowest(lanes)
    seen = NotAMember.at(report(warp, NotAMember.KIND, pc, 0, lane))
    seen.mask = warp.worker.operands[lane]
    seen.arrived = warp.worker.operands[WARP_SIZE + lane]


@native
def _release_into(watched: WatchedWarp, number: int, part: int) -> int:
    """Join the warp's vector clock into a synchronization object, and return the index at which the object starts.

    `part` says which part of the warp's vector clock goes into the object's part 0. The other parts keep their places.
    """
    block = watched.block
    checker = watched.checker
    start = number * checker.vector_length
    if not block.filled[number >> 6] >> (number & 63) & 1:
        block.filled[number >> 6] |= 1 << (number & 63)
        for i in range(checker.vector_length):
            block.sync_objects[start + i] = 0
    _join(block.sync_objects, start, watched.vector_clock, part * checker.owners, checker.owners)
    _join(
        block.sync_objects,
        start + checker.owners,
        watched.vector_clock,
        checker.owners,
        checker.vector_length - checker.owners,
    )
    return start


@native
def release_all(watched: WatchedWarp, number: int) -> None:
    """Release everything that happens before the warp's present into a synchronization object, as a barrier does."""
    watched.block.sync_objects[_release_into(watched, number, 0) + watched.owner] = tick(watched, Agent.THREAD)


@native
def acquire_from(watched: WatchedWarp, number: int) -> None:
    """Join a synchronization object's vector clock into the warp's."""
    if watched.block.filled[number >> 6] >> (number & 63) & 1:
        _join(
            watched.vector_clock,
            0,
            watched.block.sync_objects,
            number * watched.checker.vector_length,
            watched.checker.vector_length,
        )


@native
def has_fenced(watched: WatchedWarp, part: int) -> int:
    """Whether part 1 or 2 of the warp's vector clock, which only fences fill, has any entry that is not zero."""
    found = 0
    for i in range(watched.checker.owners):
        found |= watched.vector_clock[part * watched.checker.owners + i]
    return found != 0


@native
def on_fence(warp: Warp, pc: int, lanes: int, wide: int) -> None:
    """Make all that happens before the fence ready for a flag to release: within the block, and also beyond it if
    `wide`.
    """
    watched = watched_warp(warp)
    now = tick(watched, Agent.THREAD)
    owners = watched.checker.owners
    for part in range(1, 2 + wide):
        _join(watched.vector_clock, part * owners, watched.vector_clock, 0, owners)
        watched.vector_clock[part * owners + watched.owner] = now
    watched.fenced = watched.just_fenced = True


@native
def on_acquire(warp: Warp, pc: int, lanes: int) -> None:
    """Acquire all the releases that the warp has observed on the channels."""
    watched = watched_warp(warp)
    seen = 3 * watched.checker.owners
    watched.has_ticket = False
    if watched.checker.time:
        _join(watched.vector_clock, seen + CHANNELS, watched.vector_clock, seen, CHANNELS)


@native
def _hash(address: int) -> int:
    """Hash a flag's address. Both words of an mbarrier get the same hash."""
    return ((address >> 3) + (address >> 32) * 7) * _GOLDEN >> 26 & (1 << 38) - 1


@native
def acquire(watched: WatchedWarp, address: int, is_global: int) -> None:
    """Handle a read of a flag: acquire from the block's object, and for global memory observe the flag's channel."""
    checker = watched.checker
    key = _hash(address)
    acquire_from(watched, key % FLAGS)
    channel = key % CHANNELS
    start = 3 * checker.owners
    if (
        is_global
        and checker.time
        and watched.vector_clock[start + channel] < checker.channels[channel * (CHANNELS + 1)]
    ):
        _join(watched.vector_clock, start, checker.channels, channel * CHANNELS, CHANNELS)


@native
def arrive(watched: WatchedWarp, address: int, agent: int) -> None:
    """Release into an mbarrier, which needs no fence.

    An asynchronous unit that arrives releases its own accesses too.
    """
    number = _hash(address) % FLAGS
    release_all(watched, number)
    if agent != Agent.THREAD:
        watched.block.sync_objects[number * watched.checker.vector_length + owner_of(watched, agent)] = tick(
            watched, agent
        )


@native
def release(watched: WatchedWarp, address: int, is_global: int) -> None:
    """Handle a write of a flag: release what the last fence covered, to the block and perhaps on the flag's channel."""
    checker = watched.checker
    key = _hash(address)
    _release_into(watched, key % FLAGS, 1)
    if not (is_global and has_fenced(watched, 2)):
        return
    channel = key % CHANNELS
    tag = watched.block.epoch_base >> checker.clock_bits
    checker.time += 1
    _join(checker.channels, channel * CHANNELS, watched.vector_clock, 3 * checker.owners, CHANNELS)
    checker.channels[channel * (CHANNELS + 1)] = checker.time
    position = checker.latest_releases[tag]
    while position > 0 and Release.at(position).channel != channel:
        position = Release.at(position).earlier
    if position == UNRECORDED or not position and checker.next_release == checker.releases_end:
        checker.latest_releases[tag] = UNRECORDED
        return
    if not position:
        position = checker.next_release
        checker.next_release = checker.next_release + checker.release_bytes
        new = Release.at(position)
        new.earlier = checker.latest_releases[tag]
        new.channel = channel
        new.time = checker.time
        checker.latest_releases[tag] = position
    _join(Release.at(position).clocks, 0, watched.vector_clock, 2 * checker.owners, checker.owners)


@native
def on_commit(warp: Warp, pc: int, lanes: int, agent: int) -> None:
    """Close an agent's current group of asynchronous operations, and remember its clock."""
    watched = watched_warp(warp)
    watched.groups[agent * GROUPS + watched.commits[agent] % GROUPS] = tick(watched, agent)
    watched.commits[agent] += 1


@native
def on_wait(warp: Warp, pc: int, lanes: int, agent: int, pending: int) -> None:
    """Order all but an agent's `pending` latest groups before the warp's present.

    A wait for matrix instructions covers those of the whole warpgroup.
    """
    watched = watched_warp(warp)
    first = warp.number & -WARPGROUP
    group = watched.commits[agent] - 1 - pending
    for number in bits((1 << WARPGROUP) - 1 << first if agent == Agent.MATRICES else 1 << warp.number):
        if group >= 0 and warp.block.warps[number]:
            other = watched_warp(Warp.at(warp.block.warps[number]))
            owner = owner_of(other, agent)
            watched.vector_clock[owner] = max(
                watched.vector_clock[owner], other.groups[agent * GROUPS + group % GROUPS]
            )


@native
def on_matrix_registers(warp: Warp, pc: int, lanes: int, first: int, count: int, writes: int) -> None:
    """Record that the matrix unit has started to use `count` registers from `first`."""
    watched = watched_warp(warp)
    for number in range(first, first + count):
        watched.matrix_uses[number] = watched.clocks[Agent.MATRICES] + 1 << 32 | pc << 1 | writes


@native
def on_register_use(warp: Warp, pc: int, lanes: int, number: int, writes: int) -> None:
    """Report a use of a register that conflicts with a matrix instruction that the warp has not waited for."""
    watched = watched_warp(warp)
    use = watched.matrix_uses[number]
    if use >> 32 > watched.vector_clock[owner_of(watched, Agent.MATRICES)] and (use | writes) & 1:
        product_pc = (use & ALL_LANES) >> 1
        seen = EarlyRegister.at(report(warp, EarlyRegister.KIND, pc, product_pc, lowest(lanes)))
        seen.register = number
        seen.product_pc = product_pc
