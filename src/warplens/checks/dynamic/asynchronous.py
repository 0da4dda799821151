"""The issue of asynchronous operations, their groups and the waits for those, and the matrix unit's registers."""

from warplens.checks.dynamic import order, views
from warplens.checks.dynamic.reports import EarlyRegister, UnfencedRegister
from warplens.checks.dynamic.state import GROUPS, Agent, Loss, WatchedWarp, report, watched_warp
from warplens.native.decorators import native
from warplens.native.intrinsics import bits, lowest
from warplens.program.arch import ALL_LANES, WARP_SIZE
from warplens.runtime.control.clusters import WARPGROUP
from warplens.runtime.state import Warp


@native
def on_issue(warp: Warp, pc: int, lanes: int, agent: int) -> None:
    """Give an asynchronous operation a clock of its own. For `Agent.BULK`, the operand is each lane's mbarrier."""
    watched = watched_warp(warp)
    order.tick(watched, agent)
    watched.clocks[Agent.BULK_WRITES] = watched.clocks[Agent.COPIES]
    watched.issuer = lowest(lanes)
    watched.executed[watched.checker.sites[pc]] |= lanes
    for lane in bits(lanes if agent == Agent.BULK else 0):
        watched.channels[lane] = _channel(watched, warp.worker.operands[lane])


@native
def _channel(watched: WatchedWarp, mbarrier: int) -> int:
    """Return the channel of a warp's copies that complete on an mbarrier."""
    for channel in range(watched.channel_count):
        if watched.mbarriers[channel] == mbarrier:
            return channel
    if watched.channel_count == WARP_SIZE:
        watched.checker.losses |= Loss.CHANNELS
        return mbarrier // 8 % WARP_SIZE
    watched.mbarriers[watched.channel_count] = mbarrier
    watched.channel_count += 1
    return watched.channel_count - 1


@native
def on_commit(warp: Warp, pc: int, lanes: int, agent: int) -> None:
    """Close an agent's current group of asynchronous operations, and remember its clock."""
    watched = watched_warp(warp)
    watched.groups[agent * GROUPS + watched.commits[agent] % GROUPS] = order.tick(watched, agent)
    watched.commits[agent] += 1


@native
def on_wait(warp: Warp, pc: int, lanes: int, agent: int, pending: int) -> None:
    """Order all but an agent's `pending` latest groups before the present of some lanes.

    A wait for matrix instructions covers those of the whole warpgroup.
    """
    first = warp.number & -WARPGROUP
    group = watched_warp(warp).commits[agent] - 1 - pending
    for number in bits((1 << WARPGROUP) - 1 << first if agent == Agent.MATRICES else 1 << warp.number):
        if group >= 0 and warp.block.warps[number]:
            other = watched_warp(Warp.at(warp.block.warps[number]))
            complete(warp, lanes, order.owner_of(other, agent), other.groups[agent * GROUPS + group % GROUPS])


@native
def on_wait_for_writes(warp: Warp, pc: int, lanes: int, pending: int) -> None:
    """Order the writes of the bulk stores in all but the `pending` latest groups before the present of some lanes."""
    watched = watched_warp(warp)
    group = watched.commits[Agent.COPIES] - 1 - pending
    if group >= 0:
        clock = watched.groups[Agent.COPIES * GROUPS + group % GROUPS]
        complete(warp, lanes, order.owner_of(watched, Agent.BULK_WRITES), clock)


@native
def complete(warp: Warp, lanes: int, owner: int, clock: int) -> None:
    """Order an asynchronous owner's accesses below a clock before the present of some lanes."""
    watched = watched_warp(warp)
    if not warp.alive & ~lanes:
        watched.vector_clock[owner] = max(watched.vector_clock[owner], clock)
    elif clock > watched.vector_clock[owner]:
        pool = watched.checker.views
        views.tidy(pool)
        order.learn(warp, lanes, views.from_clock(pool, views.owner_key(pool, order.tag_of(watched), owner), clock))


@native
def on_matrix_fence(warp: Warp, pc: int, lanes: int) -> None:
    uses = watched_warp(warp).unfenced_uses
    for number in range(256):
        uses[number] = 0


@native
def on_matrix_registers(warp: Warp, pc: int, lanes: int, first: int, count: int, writes: int) -> None:
    """Record that the matrix unit has started to use `count` registers from `first`. Report any that lack a fence."""
    watched = watched_warp(warp)
    for number in range(first, first + count):
        watched.matrix_uses[number] = watched.clocks[Agent.MATRICES] + 1 << 32 | pc << 1 | writes
        use = watched.unfenced_uses[number]
        if use and (use | writes) & 1:
            user_pc = (use >> 1) - 1
            seen = UnfencedRegister.at(report(warp, UnfencedRegister.KIND, pc, user_pc, lowest(lanes)))
            seen.register = number
            seen.user_pc = user_pc


@native
def on_register_use(warp: Warp, pc: int, lanes: int, number: int, writes: int) -> None:
    """Record a use of a register, and report a conflict with a matrix instruction that the warp has not waited for."""
    watched = watched_warp(warp)
    if writes or not watched.unfenced_uses[number] & 1:
        watched.unfenced_uses[number] = pc + 1 << 1 | writes
    use = watched.matrix_uses[number]
    if use >> 32 > watched.vector_clock[order.owner_of(watched, Agent.MATRICES)] and (use | writes) & 1:
        product_pc = (use & ALL_LANES) >> 1
        seen = EarlyRegister.at(report(warp, EarlyRegister.KIND, pc, product_pc, lowest(lanes)))
        seen.register = number
        seen.product_pc = product_pc
