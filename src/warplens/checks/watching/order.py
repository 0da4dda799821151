"""Happens-before: the knowledge that barriers, warp synchronization, fences and flags pass among threads.

It is kept for whole warps, apart from the order among one warp's lanes, and flags are told apart by a hash. Each of
those can only make more accesses count as ordered, so none causes a false finding.
"""

from warplens.checks.watching.state import (
    CHANNELS,
    CLUSTER_BARRIER,
    EPOCH_SHIFT,
    FLAGS,
    GROUPS,
    LANE_SHIFT,
    MEMBER_MASK,
    MEMBER_SHIFT,
    Agent,
    Release,
    Shared,
    Thread,
    What,
    note,
)
from warplens.codegen.intrinsics import bits, lowest
from warplens.codegen.native import native
from warplens.codegen.records import Words
from warplens.codegen.state import Warp
from warplens.machine.clusters import WARPGROUP, peer
from warplens.program.arch import ALL_LANES, WARP_SIZE

UNRECORDED = -1
"""In place of a block's releases, once there is no room for more."""
_GOLDEN = 0x9E3779B1


@native
def _join(target: Words, start: int, source: Words, source_start: int, count: int) -> None:
    for i in range(count):
        target[start + i] = max(target[start + i], source[source_start + i])


@native
def tick(me: Thread, agent: int) -> int:
    """A clock above all of an agent's accesses so far. At the highest, later ones count as earlier too."""
    now = me.clocks[agent] + 1
    me.clocks[agent] = min(now, (1 << me.watch.clock_bits) - 1)
    return now


@native
def member_of(me: Thread, agent: int) -> int:
    return agent * me.watch.warps + me.member


@native
def comes_before(me: Thread, stamp: int, lane: int) -> int:
    """Whether a stamped access happens before what a lane does now."""
    watch, member, other = me.watch, stamp >> MEMBER_SHIFT & MEMBER_MASK, stamp >> LANE_SHIFT & 31
    clock = stamp >> EPOCH_SHIFT ^ me.shared.base
    if clock >> watch.clock_bits:
        return _was_released(me, stamp >> EPOCH_SHIFT >> watch.clock_bits, member, clock & (1 << watch.clock_bits) - 1)
    if clock < me.known[member]:
        return True
    if member != me.member:
        return False
    if other == lane or me.together >> lane & me.together >> other & 1 and clock < me.together_clock:
        return True
    return clock < me.synced[lane * WARP_SIZE + other]


@native
def _was_released(me: Thread, block: int, member: int, clock: int) -> int:
    position = me.watch.latest_releases[block]
    while position > 0:
        release = Release.at(position)
        if clock < release.clocks[member] and me.known[3 * me.watch.members + release.channel] >= release.time:
            return True
        position = release.earlier
    return position == UNRECORDED


@native
def _synchronize(warp: Warp, lanes: int) -> None:
    me = Thread.at(warp.tool)
    if not warp.alive & ~lanes:
        me.known[me.member] = tick(me, Agent.THREAD)
        return
    if lanes != me.together:
        me.has_synced, first = True, lowest(lanes) * WARP_SIZE
        for lane in bits(me.together):
            for other in bits(me.together):
                me.synced[lane * WARP_SIZE + other] = me.together_clock
        for lane in bits(lanes):
            _join(me.synced, first, me.synced, lane * WARP_SIZE, WARP_SIZE)
        for lane in bits(lanes):
            _join(me.synced, lane * WARP_SIZE, me.synced, first, WARP_SIZE)
    me.together, me.together_clock = lanes, tick(me, Agent.THREAD)


@native
def on_together(warp: Warp, pc: int, lanes: int) -> None:
    _synchronize(warp, lanes)


@native
def on_warp_arrival(warp: Warp, pc: int, lanes: int) -> None:
    """The operand is each lane's member mask."""
    me = Thread.at(warp.tool)
    me.syncing |= lanes
    for lane in bits(lanes):
        me.masks[lane] = warp.worker.operands[lane]


@native
def on_warp_departure(warp: Warp, pc: int, lanes: int) -> None:
    """The first lanes to go on find that all of their group has arrived, and that none has gone further."""
    me = Thread.at(warp.tool)
    while lanes & me.syncing:
        lane = lowest(lanes & me.syncing)
        group = me.masks[lane] & me.syncing | 1 << lane
        me.syncing &= ~group
        _synchronize(warp, group)


@native
def on_not_a_member(warp: Warp, pc: int, lanes: int) -> None:
    note(warp, What.NOT_A_MEMBER, pc, 0, lowest(lanes), 0, warp.worker.operands[lowest(lanes)])


@native
def _leave(me: Thread, number: int, part: int) -> int:
    """Leave knowledge in one of the block's objects, with the given part as what its takers will know."""
    shared, watch = me.shared, me.watch
    start = number * watch.length
    if not shared.filled >> number & 1:
        shared.filled |= 1 << number
        for i in range(watch.length):
            shared.objects[start + i] = 0
    _join(shared.objects, start, me.known, part * watch.members, watch.members)
    _join(shared.objects, start + watch.members, me.known, watch.members, watch.length - watch.members)
    return start


@native
def _leave_all(me: Thread, number: int) -> None:
    me.shared.objects[_leave(me, number, 0) + me.member] = tick(me, Agent.THREAD)


@native
def _take(me: Thread, number: int) -> None:
    if me.shared.filled >> number & 1:
        _join(me.known, 0, me.shared.objects, number * me.watch.length, me.watch.length)


@native
def on_barrier_arrival(warp: Warp, pc: int, lanes: int, name: int, for_all: int, waits: int) -> None:
    me, number = Thread.at(warp.tool), FLAGS + 2 * name + warp.block.barriers[name].parity
    _leave_all(me, number)
    if for_all and not me.barrier:
        me.barriers += 1
        if me.barriers > me.shared.most_barriers:
            me.shared.most_barriers, me.shared.barrier_pc = me.barriers, pc
            _compare_counts(warp)
    me.waiting = me.waiting | lanes if me.barrier else lanes
    me.barrier, me.is_for_all = number if waits else 0, for_all


@native
def on_barrier_departure(warp: Warp, pc: int, lanes: int) -> None:
    me = Thread.at(warp.tool)
    if me.barrier and lanes & me.waiting:
        _take(me, me.barrier)
        me.fenced |= me.watch.length > me.watch.members and _any(me, 1)
        me.barrier = 0
        if me.is_for_all and me.barriers > me.shared.floor_barriers and warp.worker.launch.cluster_blocks == 1:
            _raise_floor(warp)


@native
def departs(warp: Warp, pc: int, lanes: int) -> int:
    """Departing twice changes nothing."""
    on_barrier_departure(warp, pc, lanes)
    return True


@native
def _raise_floor(warp: Warp) -> None:
    """The first warp to leave a barrier for all knows what every other will. Those that have exited don't count."""
    me, floor = Thread.at(warp.tool), ALL_LANES
    for member in range(me.watch.members):
        if member >= me.watch.warps or warp.block.alive >> member & 1:
            floor = min(floor, me.known[member])
    me.shared.floor, me.shared.floor_barriers = floor, me.barriers


@native
def _any(me: Thread, part: int) -> int:
    found = 0
    for i in range(me.watch.members):
        found |= me.known[part * me.watch.members + i]
    return found != 0


@native
def on_exit(warp: Warp, pc: int, lanes: int, names: int, after_barrier: int) -> None:
    """Barriers do not wait for lanes that have exited, so those count as having arrived."""
    me = Thread.at(warp.tool)
    if lanes == warp.alive and warp.block.alive != 1 << warp.number:
        for name in bits(names):
            _leave_all(me, FLAGS + 2 * name + warp.block.barriers[name].parity)
    passed = me.barriers - (me.barrier != 0)
    if after_barrier and passed < me.shared.fewest_barriers:
        me.shared.fewest_barriers, me.shared.exit_pc = passed, pc
        me.shared.exit_thread = warp.number * WARP_SIZE + lowest(lanes)
        _compare_counts(warp)


@native
def _compare_counts(warp: Warp) -> None:
    shared = Thread.at(warp.tool).shared
    if shared.most_barriers > shared.fewest_barriers:
        missing = Warp.at(warp.block.warps[shared.exit_thread // WARP_SIZE])
        note(missing, What.PARTIAL_BARRIER, shared.barrier_pc, shared.exit_pc, shared.exit_thread % WARP_SIZE, 0, 0)


@native
def on_cluster_arrival(warp: Warp, pc: int, lanes: int) -> None:
    """The cluster's barrier is among the objects of its first block."""
    me = Thread.at(warp.tool)
    own, me.shared = me.shared, Shared.at(peer(warp.block, 0).tool)
    _leave_all(me, FLAGS + 2 * CLUSTER_BARRIER + warp.cluster_arrivals % 2)
    me.shared = own


@native
def on_cluster_departure(warp: Warp, pc: int, lanes: int) -> None:
    me = Thread.at(warp.tool)
    if me.cluster_waits < warp.cluster_arrivals:
        own, me.shared, me.cluster_waits = me.shared, Shared.at(peer(warp.block, 0).tool), warp.cluster_arrivals
        _take(me, FLAGS + 2 * CLUSTER_BARRIER + (warp.cluster_arrivals - 1) % 2)
        me.shared = own


@native
def on_fence(warp: Warp, pc: int, lanes: int, wide: int) -> None:
    me = Thread.at(warp.tool)
    now, members = tick(me, Agent.THREAD), me.watch.members
    for part in range(1, 2 + wide):
        _join(me.known, part * members, me.known, 0, members)
        me.known[part * members + me.member] = now
    me.fenced = me.just_fenced = True


@native
def _hash(address: int) -> int:
    """Both words of an mbarrier have one."""
    return ((address >> 3) + (address >> 32) * 7) * _GOLDEN >> 26


@native
def acquire(me: Thread, address: int, is_global: int) -> None:
    watch, key = me.watch, _hash(address)
    _take(me, key % FLAGS)
    channel, start = key % CHANNELS, 3 * watch.members
    if is_global and watch.time and me.known[start + channel] < watch.channels[channel * (CHANNELS + 1)]:
        _join(me.known, start, watch.channels, channel * CHANNELS, CHANNELS)


@native
def arrive(me: Thread, address: int, agent: int) -> None:
    """An mbarrier needs no fence. An asynchronous unit that arrives passes on its own work too."""
    number = _hash(address) % FLAGS
    _leave_all(me, number)
    if agent != Agent.THREAD:
        me.shared.objects[number * me.watch.length + member_of(me, agent)] = tick(me, agent)


@native
def release(me: Thread, address: int, is_global: int) -> None:
    watch, key = me.watch, _hash(address)
    _leave(me, key % FLAGS, 1)
    if not (is_global and _any(me, 2)):
        return
    channel, block = key % CHANNELS, me.shared.base >> watch.clock_bits
    watch.time += 1
    _join(watch.channels, channel * CHANNELS, me.known, 3 * watch.members, CHANNELS)
    watch.channels[channel * (CHANNELS + 1)] = watch.time
    position = watch.latest_releases[block]
    while position > 0 and Release.at(position).channel != channel:
        position = Release.at(position).earlier
    if position == UNRECORDED or not position and watch.next_release == watch.releases_end:
        watch.latest_releases[block] = UNRECORDED
        return
    if not position:
        position, watch.next_release = watch.next_release, watch.next_release + watch.release_bytes
        new = Release.at(position)
        new.earlier, new.channel, new.time = watch.latest_releases[block], channel, watch.time
        watch.latest_releases[block] = position
    _join(Release.at(position).clocks, 0, me.known, 2 * watch.members, watch.members)


@native
def on_commit(warp: Warp, pc: int, lanes: int, agent: int) -> None:
    me = Thread.at(warp.tool)
    me.groups[agent * GROUPS + me.commits[agent] % GROUPS] = tick(me, agent)
    me.commits[agent] += 1


@native
def on_wait(warp: Warp, pc: int, lanes: int, agent: int, pending: int) -> None:
    """A wait for matrices covers the whole warpgroup's."""
    me, first = Thread.at(warp.tool), warp.number & -WARPGROUP
    group = me.commits[agent] - 1 - pending
    for number in bits((1 << WARPGROUP) - 1 << first if agent == Agent.MATRICES else 1 << warp.number):
        if group >= 0 and warp.block.warps[number]:
            other = Thread.at(Warp.at(warp.block.warps[number]).tool)
            member = member_of(other, agent)
            me.known[member] = max(me.known[member], other.groups[agent * GROUPS + group % GROUPS])


@native
def on_matrix_registers(warp: Warp, pc: int, lanes: int, first: int, count: int, writes: int) -> None:
    me = Thread.at(warp.tool)
    for number in range(first, first + count):
        me.busy[number] = me.clocks[Agent.MATRICES] + 1 << 32 | pc << 1 | writes


@native
def on_register_use(warp: Warp, pc: int, lanes: int, number: int, writes: int) -> None:
    me = Thread.at(warp.tool)
    use = me.busy[number]
    if use >> 32 > me.known[member_of(me, Agent.MATRICES)] and (use | writes) & 1:
        note(warp, What.EARLY_REGISTER, pc, (use & ALL_LANES) >> 1, lowest(lanes), 0, number)
