"""Happens-before, by vector clocks.

Each *member* (a warp, or a unit that works for one) has a clock, which ticks whenever it passes knowledge on. Every
access is stamped with its member's clock. A warp's vector `known` has, for each member, the clock below which that
member's accesses happen before whatever the warp does now. A barrier, an mbarrier or a flag is an object with a vector
too: a release joins the warp's into it, and an acquire joins it into the warp's. The invariant is that vectors only
grow, so an access that is once ordered stays ordered.

Clocks are kept for whole warps, apart from the order among one warp's lanes, and flags are told apart by a hash. Each
of those can only make more accesses count as ordered, so none causes a false finding.
"""

from warplens.checks.dynamic.state import (
    CHANNELS,
    EPOCH_SHIFT,
    FLAGS,
    GROUPS,
    LANE_SHIFT,
    MEMBER_MASK,
    MEMBER_SHIFT,
    Agent,
    Release,
    WatchedWarp,
    What,
    note,
    watched_warp,
)
from warplens.native.intrinsics import bits, lowest
from warplens.native.marks import native
from warplens.native.records import Words
from warplens.program.arch import ALL_LANES, WARP_SIZE
from warplens.runtime.control.clusters import WARPGROUP
from warplens.runtime.state import Warp

UNRECORDED = -1
"""In place of a block's releases, once there is no room for more."""
_GOLDEN = 0x9E3779B1


@native
def _join(target: Words, start: int, source: Words, source_start: int, count: int) -> None:
    for i in range(count):
        target[start + i] = max(target[start + i], source[source_start + i])


@native
def tick(watched: WatchedWarp, agent: int) -> int:
    """A clock above all of an agent's accesses so far. At the highest, later ones count as earlier too."""
    now = watched.clocks[agent] + 1
    watched.clocks[agent] = min(now, (1 << watched.watch.clock_bits) - 1)
    return now


@native
def member_of(watched: WatchedWarp, agent: int) -> int:
    return agent * watched.watch.warps + watched.member


@native
def comes_before(watched: WatchedWarp, stamp: int, lane: int) -> int:
    """Whether a stamped access happens before what a lane does now."""
    watch = watched.watch
    member = stamp >> MEMBER_SHIFT & MEMBER_MASK
    other = stamp >> LANE_SHIFT & 31
    clock = stamp >> EPOCH_SHIFT ^ watched.shared.base
    if clock >> watch.clock_bits:
        return _was_released(
            watched, stamp >> EPOCH_SHIFT >> watch.clock_bits, member, clock & (1 << watch.clock_bits) - 1
        )
    if clock < watched.known[member]:
        return True
    if member != watched.member:
        return False
    if other == lane or watched.together >> lane & watched.together >> other & 1 and clock < watched.together_clock:
        return True
    return clock < watched.synced[lane * WARP_SIZE + other]


@native
def _was_released(watched: WatchedWarp, block: int, member: int, clock: int) -> int:
    position = watched.watch.latest_releases[block]
    channels = 3 * watched.watch.members + (CHANNELS if watched.needs_acquire else 0)
    while position > 0:
        release = Release.at(position)
        if clock < release.clocks[member] and watched.known[channels + release.channel] >= release.time:
            return True
        position = release.earlier
    return position == UNRECORDED


@native
def _synchronize(warp: Warp, lanes: int) -> None:
    watched = watched_warp(warp)
    if not warp.alive & ~lanes:
        watched.known[watched.member] = tick(watched, Agent.THREAD)
        return
    if lanes != watched.together:
        watched.has_synced = True
        first = lowest(lanes) * WARP_SIZE
        for lane in bits(watched.together):
            for other in bits(watched.together):
                watched.synced[lane * WARP_SIZE + other] = watched.together_clock
        for lane in bits(lanes):
            _join(watched.synced, first, watched.synced, lane * WARP_SIZE, WARP_SIZE)
        for lane in bits(lanes):
            _join(watched.synced, lane * WARP_SIZE, watched.synced, first, WARP_SIZE)
    watched.together = lanes
    watched.together_clock = tick(watched, Agent.THREAD)


@native
def on_together(warp: Warp, pc: int, lanes: int) -> None:
    _synchronize(warp, lanes)


@native
def on_meeting(warp: Warp, pc: int, lanes: int) -> None:
    """A shuffle or a vote is no fence. But the loads before it are over, so later stores can't change what they got."""
    watched_warp(warp).met_clock = tick(watched_warp(warp), Agent.THREAD)


@native
def has_met_since(watched: WatchedWarp, read: int) -> int:
    is_own = read >> MEMBER_SHIFT & MEMBER_MASK == watched.member
    return is_own and read >> EPOCH_SHIFT ^ watched.shared.base < watched.met_clock


@native
def on_warp_arrival(warp: Warp, pc: int, lanes: int) -> None:
    """The operand is each lane's member mask."""
    watched = watched_warp(warp)
    watched.syncing |= lanes
    for lane in bits(lanes):
        watched.masks[lane] = warp.worker.operands[lane]


@native
def on_warp_departure(warp: Warp, pc: int, lanes: int) -> None:
    """The first lanes to go on find that all of their group has arrived, and that none has gone further."""
    watched = watched_warp(warp)
    while lanes & watched.syncing:
        lane = lowest(lanes & watched.syncing)
        group = watched.masks[lane] & watched.syncing | 1 << lane
        watched.syncing &= ~group
        _synchronize(warp, group)


@native
def on_not_a_member(warp: Warp, pc: int, lanes: int) -> None:
    """The operands are each lane's member mask, and the lanes that have come."""
    lane = lowest(lanes)
    note(warp, What.NOT_A_MEMBER, pc, 0, lane, warp.worker.operands[WARP_SIZE + lane], warp.worker.operands[lane])


@native
def _leave(watched: WatchedWarp, number: int, part: int) -> int:
    """Leave knowledge in one of the block's objects, with the given part as what its takers will know."""
    shared = watched.shared
    watch = watched.watch
    start = number * watch.length
    if not shared.filled[number >> 6] >> (number & 63) & 1:
        shared.filled[number >> 6] |= 1 << (number & 63)
        for i in range(watch.length):
            shared.objects[start + i] = 0
    _join(shared.objects, start, watched.known, part * watch.members, watch.members)
    _join(shared.objects, start + watch.members, watched.known, watch.members, watch.length - watch.members)
    return start


@native
def leave_all(watched: WatchedWarp, number: int) -> None:
    watched.shared.objects[_leave(watched, number, 0) + watched.member] = tick(watched, Agent.THREAD)


@native
def take(watched: WatchedWarp, number: int) -> None:
    if watched.shared.filled[number >> 6] >> (number & 63) & 1:
        _join(watched.known, 0, watched.shared.objects, number * watched.watch.length, watched.watch.length)


@native
def has_fenced(watched: WatchedWarp, part: int) -> int:
    """Whether a part of its knowledge that fences fill has any."""
    found = 0
    for i in range(watched.watch.members):
        found |= watched.known[part * watched.watch.members + i]
    return found != 0


@native
def on_fence(warp: Warp, pc: int, lanes: int, wide: int) -> None:
    watched = watched_warp(warp)
    now = tick(watched, Agent.THREAD)
    members = watched.watch.members
    for part in range(1, 2 + wide):
        _join(watched.known, part * members, watched.known, 0, members)
        watched.known[part * members + watched.member] = now
    watched.fenced = watched.just_fenced = True


@native
def on_acquire(warp: Warp, pc: int, lanes: int) -> None:
    watched = watched_warp(warp)
    seen = 3 * watched.watch.members
    watched.has_ticket = False
    if watched.watch.time:
        _join(watched.known, seen + CHANNELS, watched.known, seen, CHANNELS)


@native
def _hash(address: int) -> int:
    """Both words of an mbarrier have one."""
    return ((address >> 3) + (address >> 32) * 7) * _GOLDEN >> 26 & (1 << 38) - 1


@native
def acquire(watched: WatchedWarp, address: int, is_global: int) -> None:
    watch = watched.watch
    key = _hash(address)
    take(watched, key % FLAGS)
    channel = key % CHANNELS
    start = 3 * watch.members
    if is_global and watch.time and watched.known[start + channel] < watch.channels[channel * (CHANNELS + 1)]:
        _join(watched.known, start, watch.channels, channel * CHANNELS, CHANNELS)


@native
def arrive(watched: WatchedWarp, address: int, agent: int) -> None:
    """An mbarrier needs no fence. An asynchronous unit that arrives passes on its own work too."""
    number = _hash(address) % FLAGS
    leave_all(watched, number)
    if agent != Agent.THREAD:
        watched.shared.objects[number * watched.watch.length + member_of(watched, agent)] = tick(watched, agent)


@native
def release(watched: WatchedWarp, address: int, is_global: int) -> None:
    watch = watched.watch
    key = _hash(address)
    _leave(watched, key % FLAGS, 1)
    if not (is_global and has_fenced(watched, 2)):
        return
    channel = key % CHANNELS
    block = watched.shared.base >> watch.clock_bits
    watch.time += 1
    _join(watch.channels, channel * CHANNELS, watched.known, 3 * watch.members, CHANNELS)
    watch.channels[channel * (CHANNELS + 1)] = watch.time
    position = watch.latest_releases[block]
    while position > 0 and Release.at(position).channel != channel:
        position = Release.at(position).earlier
    if position == UNRECORDED or not position and watch.next_release == watch.releases_end:
        watch.latest_releases[block] = UNRECORDED
        return
    if not position:
        position = watch.next_release
        watch.next_release = watch.next_release + watch.release_bytes
        new = Release.at(position)
        new.earlier = watch.latest_releases[block]
        new.channel = channel
        new.time = watch.time
        watch.latest_releases[block] = position
    _join(Release.at(position).clocks, 0, watched.known, 2 * watch.members, watch.members)


@native
def on_commit(warp: Warp, pc: int, lanes: int, agent: int) -> None:
    watched = watched_warp(warp)
    watched.groups[agent * GROUPS + watched.commits[agent] % GROUPS] = tick(watched, agent)
    watched.commits[agent] += 1


@native
def on_wait(warp: Warp, pc: int, lanes: int, agent: int, pending: int) -> None:
    """A wait for matrices covers the whole warpgroup's."""
    watched = watched_warp(warp)
    first = warp.number & -WARPGROUP
    group = watched.commits[agent] - 1 - pending
    for number in bits((1 << WARPGROUP) - 1 << first if agent == Agent.MATRICES else 1 << warp.number):
        if group >= 0 and warp.block.warps[number]:
            other = watched_warp(Warp.at(warp.block.warps[number]))
            member = member_of(other, agent)
            watched.known[member] = max(watched.known[member], other.groups[agent * GROUPS + group % GROUPS])


@native
def on_matrix_registers(warp: Warp, pc: int, lanes: int, first: int, count: int, writes: int) -> None:
    watched = watched_warp(warp)
    for number in range(first, first + count):
        watched.busy[number] = watched.clocks[Agent.MATRICES] + 1 << 32 | pc << 1 | writes


@native
def on_register_use(warp: Warp, pc: int, lanes: int, number: int, writes: int) -> None:
    watched = watched_warp(warp)
    use = watched.busy[number]
    if use >> 32 > watched.known[member_of(watched, Agent.MATRICES)] and (use | writes) & 1:
        note(warp, What.EARLY_REGISTER, pc, (use & ALL_LANES) >> 1, lowest(lanes), 0, number)
