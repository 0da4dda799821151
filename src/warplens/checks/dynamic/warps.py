"""The order that `__syncwarp()`, shuffles and votes give among the lanes of one warp, and the check of member masks."""

from warplens.checks.dynamic import order, views
from warplens.checks.dynamic.order import ALL_ACCESSES, LOADS_ONLY
from warplens.checks.dynamic.reports import NotAMember
from warplens.checks.dynamic.state import Agent, LaneOrder, WatchedWarp, report, watched_warp
from warplens.native.decorators import native, noinline
from warplens.native.intrinsics import bits, lowest
from warplens.program.arch import WARP_SIZE
from warplens.runtime.state import Warp


@native
def _order_lanes(among: LaneOrder, lanes: int, now: int) -> None:
    """Order a subset of a warp's lanes. It is entered in the table only when a different subset synchronizes."""
    if among.lanes and lanes != among.lanes:
        _change_subset(among, lanes)
    among.lanes = lanes
    among.clock = now


@native
@noinline
def _change_subset(among: LaneOrder, lanes: int) -> None:
    """Enter the previous subset in the table, and let each lane of the new one know what the others do."""
    among.has_clocks = True
    first = lowest(lanes) * WARP_SIZE
    for lane in bits(among.lanes):
        for other in bits(among.lanes):
            among.clocks[lane * WARP_SIZE + other] = among.clock
    for lane in bits(lanes):
        order.raise_clocks(among.clocks, first, among.clocks, lane * WARP_SIZE, WARP_SIZE)
    for lane in bits(lanes):
        order.raise_clocks(among.clocks, lane * WARP_SIZE, among.clocks, first, WARP_SIZE)


@native
def _have_one_view(watched: WatchedWarp, lanes: int) -> int:
    differences = 0
    if watched.has_views & lanes:
        for lane in bits(lanes):
            differences |= watched.views[lane] ^ watched.views[lowest(lanes)]
    return not differences


@native
def _synchronize(warp: Warp, lanes: int) -> None:
    """Order all that happens before some lanes of a warp before the later accesses of each."""
    watched = watched_warp(warp)
    now = order.tick(watched, Agent.THREAD)
    if lanes == watched.members:
        watched.vector_clock[watched.owner] = now
    else:
        _order_lanes(watched.lane_orders[ALL_ACCESSES], lanes, now)
        if watched.lane_orders[LOADS_ONLY].lanes:
            _order_lanes(watched.lane_orders[LOADS_ONLY], lanes, now)
    if not _have_one_view(watched, lanes):
        order.learn(warp, lanes, order.joined_views(watched, lanes))


@native
def on_in_step(warp: Warp, pc: int, lanes: int) -> None:
    """Synchronize lanes that execute a matrix instruction, or any in code that does not show where its source did."""
    _synchronize(warp, lanes)


@native
def on_collective(warp: Warp, pc: int, lanes: int) -> None:
    """Record a shuffle or a vote. It orders everything among its lanes, except the warp's own stores."""
    watched = watched_warp(warp)
    now = order.tick(watched, Agent.THREAD)
    if lanes == watched.members:
        watched.collective_clock = now
    else:
        _order_loads(watched, lanes, now)
    if not _have_one_view(watched, lanes):
        joined = order.joined_views(watched, lanes)
        order.learn(
            warp, lanes, views.without_stores(watched.checker.views, joined, order.tag_of(watched), watched.owner)
        )


@native
def _order_loads(watched: WatchedWarp, lanes: int, now: int) -> None:
    """Order the loads of a subset of a warp's lanes. That order starts as a copy of the order of all accesses."""
    loads = watched.lane_orders[LOADS_ONLY]
    if not loads.lanes:
        accesses = watched.lane_orders[ALL_ACCESSES]
        loads.lanes = accesses.lanes
        loads.clock = accesses.clock
        loads.has_clocks = accesses.has_clocks
        order.raise_clocks(loads.clocks, 0, accesses.clocks, 0, WARP_SIZE * WARP_SIZE * accesses.has_clocks)
    _order_lanes(loads, lanes, now)


@native
def on_warp_arrival(warp: Warp, pc: int, lanes: int) -> None:
    """Record that lanes have reached a warp synchronization. The operand is each lane's member mask."""
    watched = watched_warp(warp)
    watched.syncing |= lanes
    for lane in bits(lanes):
        watched.masks[lane] = warp.worker.operands[lane]


@native
def on_warp_departure(warp: Warp, pc: int, lanes: int) -> None:
    """Synchronize the groups to which the departing lanes belong, with the lanes that they name and that have exited.

    When the first lanes of a group depart, all of the group has arrived and none has gone further, so it is done once.
    """
    watched = watched_warp(warp)
    while lanes & watched.syncing:
        lane = lowest(lanes & watched.syncing)
        group = watched.masks[lane] & (watched.syncing | watched.members & ~warp.alive) | 1 << lane
        watched.syncing &= ~group
        _synchronize(warp, group)


@native
def on_not_a_member(warp: Warp, pc: int, lanes: int) -> None:
    """Report a lane that is missing from its own member mask. The operands are the masks and the lanes that arrived."""
    lane = lowest(lanes)
    seen = NotAMember.at(report(warp, NotAMember.KIND, pc, 0, lane))
    seen.mask = warp.worker.operands[lane]
    seen.arrived = warp.worker.operands[WARP_SIZE + lane]
