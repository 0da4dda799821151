"""The happens-before order, for each thread.

Each *clock owner* (a warp, or an asynchronous unit that works for one) has a clock, which ticks at each of its
releases. Every access is recorded with its owner's clock. What happens before a thread's present is the union of:

- program order;
- its warp's dense `vector_clock`, which has what all live lanes know of all lanes of each owner in the cluster;
- its warp's `lane_orders`, which have what parts of the warp know of each other;
- its own view (see `views`), which has everything else.

Block barriers and whole warps need only the first two. All four only grow, so an access that is once ordered stays so.
"""

from warplens.checks.dynamic import views
from warplens.checks.dynamic.state import (
    EPOCH_SHIFT,
    LANE_MASK,
    OWNER_MASK,
    OWNER_SHIFT,
    Agent,
    LaneOrder,
    Loss,
    WatchedWarp,
    watched_warp,
)
from warplens.native.decorators import native, noinline
from warplens.native.intrinsics import ROW, bits, peek_row, poke_row
from warplens.native.records import Words
from warplens.program.arch import WARP_SIZE
from warplens.runtime.state import Warp

ALL_ACCESSES, LOADS_ONLY = range(2)
"""The indices of a warp's `lane_orders`."""


@native
def raise_clocks(target: Words, start: int, source: Words, source_start: int, count: int) -> None:
    """Raise `count` entries of `target` to at least the corresponding entries of `source`."""
    for row in range(count // ROW):
        place = target.address + 4 * (start + ROW * row)
        old = peek_row(place, 4)
        new = peek_row(source.address + 4 * (source_start + ROW * row), 4)
        poke_row(place, 4, old ^ (old ^ new) & (new > old))
    for i in range(count & -ROW, count):
        target[start + i] = max(target[start + i], source[source_start + i])


@native
def tick(watched: WatchedWarp, agent: int) -> int:
    """Advance an agent's clock, and return a value above the clocks of all its accesses so far.

    The clock saturates. From then on, the agent's later accesses count as earlier ones too.
    """
    now = watched.clocks[agent] + 1
    if now >> watched.checker.clock_bits:
        watched.checker.losses |= Loss.CLOCK
    else:
        watched.clocks[agent] = now
    return now


@native
def owner_of(watched: WatchedWarp, agent: int) -> int:
    """Return the number of the clock owner for one of a warp's agents."""
    return agent * watched.checker.warps + watched.owner


@native
def tag_of(watched: WatchedWarp) -> int:
    """Return the tag of a warp's cluster."""
    return watched.block.epoch_base >> watched.checker.clock_bits


@native
def is_in_dense(watched: WatchedWarp, clocks: Words, record: int) -> int:
    """Whether a dense vector clock of the warp's cluster includes a recorded access."""
    clock = record >> EPOCH_SHIFT ^ watched.block.epoch_base
    return not clock >> watched.checker.clock_bits and clock < clocks[record >> OWNER_SHIFT & OWNER_MASK]


@native
def _lane_clock(order: LaneOrder, lane: int, other: int) -> int:
    """Return the clock below which the other lane's accesses happen before a lane's present."""
    if order.lanes >> lane & order.lanes >> other & 1:
        return order.clock
    return order.clocks[lane * WARP_SIZE + other] if order.has_clocks else 0


@native
def _lane_order(watched: WatchedWarp, part: int) -> LaneOrder:
    """Return the order among a warp's lanes that holds for its loads, or for its stores."""
    return watched.lane_orders[part == views.LOADS and watched.lane_orders[LOADS_ONLY].lanes != 0]


@native
@noinline
def unordered_lanes(watched: WatchedWarp, record: int, lanes: int) -> int:
    """Return those of some lanes whose present a recorded access does not happen before."""
    if is_in_dense(watched, watched.vector_clock, record):
        return 0
    checker = watched.checker
    clock = record >> EPOCH_SHIFT ^ watched.block.epoch_base
    if record >> OWNER_SHIFT & OWNER_MASK == watched.owner and not clock >> checker.clock_bits:
        part = views.part_for(checker, record)
        if part == views.LOADS and clock < watched.collective_clock:
            return 0
        lanes &= ~(1 << (record & LANE_MASK))
        for lane in bits(lanes):
            lanes &= ~((clock < _lane_clock(_lane_order(watched, part), lane, record & LANE_MASK)) << lane)
    view = 0
    is_included = 0
    for lane in bits(lanes & watched.has_views):
        if watched.views[lane] != view:
            view = watched.views[lane]
            is_included = views.includes(checker, view, record, True)
        lanes &= ~(is_included << lane)
    return lanes


@native
def happens_before(watched: WatchedWarp, record: int, lanes: int) -> int:
    """Whether a recorded access happens before the present of any of some lanes."""
    return unordered_lanes(watched, record, lanes) != lanes


@native
@noinline
def joined_views(watched: WatchedWarp, lanes: int) -> int:
    """Return the join of some lanes' own views."""
    joined = 0
    last = 0
    for lane in bits(lanes & watched.has_views):
        if watched.views[lane] != last:
            last = watched.views[lane]
            joined = views.join(watched.checker.views, joined, last)
    return joined


@native
@noinline
def known_view(watched: WatchedWarp, lanes: int) -> int:
    """Return a view of all that some lanes know of other clock owners."""
    pool = watched.checker.views
    key = views.owner_key(pool, tag_of(watched), 0)
    dense = views.with_clocks(pool, 0, key, watched.checker.owners, watched.vector_clock)
    return views.join(pool, views.from_parts(pool, dense, dense), joined_views(watched, lanes))


@native
@noinline
def present(watched: WatchedWarp, lanes: int) -> int:
    """Tick the warp's clock, and return a view of all that happens before some lanes' present, with their own past."""
    pool = watched.checker.views
    views.tidy(pool)
    now = tick(watched, Agent.THREAD)
    if lanes == watched.members:
        own = watched.vector_clock[watched.owner]
        watched.vector_clock[watched.owner] = now
        view = known_view(watched, lanes)
        watched.vector_clock[watched.owner] = own
        return view
    tag = tag_of(watched)
    dense = views.with_clocks(pool, 0, views.owner_key(pool, tag, 0), watched.checker.owners, watched.vector_clock)
    key = views.lane_key(pool, tag, watched.owner)
    _fill_row(watched, lanes, now, views.STORES)
    stores = views.with_clocks(pool, dense, key, WARP_SIZE, pool.row)
    loads = stores
    if watched.collective_clock > watched.vector_clock[watched.owner] or watched.lane_orders[LOADS_ONLY].lanes:
        _fill_row(watched, lanes, now, views.LOADS)
        loads = views.with_clocks(pool, dense, key, WARP_SIZE, pool.row)
    return views.join(pool, views.from_parts(pool, loads, stores), joined_views(watched, lanes))


@native
def _fill_row(watched: WatchedWarp, lanes: int, now: int, part: int) -> None:
    """Set the pool's `row` to what some lanes know of the loads or the stores of each lane of their own warp."""
    among = _lane_order(watched, part)
    for other in range(WARP_SIZE):
        clock = now if lanes >> other & 1 else watched.collective_clock if part == views.LOADS else 0
        for lane in bits(lanes if among.lanes and clock < now else 0):
            clock = max(clock, _lane_clock(among, lane, other))
        watched.checker.views.row[other] = clock


@native
@noinline
def learn(warp: Warp, lanes: int, view: int) -> None:
    """Join a view into those of some lanes. If they are all the live lanes, the dense vector clock gains from it."""
    if not view:
        return
    watched = watched_warp(warp)
    pool = watched.checker.views
    old = -1
    new = 0
    is_changed = False
    for lane in bits(lanes):
        if watched.views[lane] != old:
            old = watched.views[lane]
            new = views.join(pool, old, view)
            is_changed |= new != old
        watched.views[lane] = new
    watched.has_views |= lanes
    watched.covered |= lanes if views.part_of(pool, view, views.COVERED_LOADS) else 0
    if is_changed and not warp.alive & ~lanes and views.part_of(pool, view, views.STORES):
        first = views.owner_key(pool, tag_of(watched), 0)
        for owner in range(watched.checker.owners):
            clock = views.entry(pool, view, views.STORES, first + owner)
            watched.vector_clock[owner] = max(watched.vector_clock[owner], clock)
