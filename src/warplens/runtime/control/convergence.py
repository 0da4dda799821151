"""Divergence and reconvergence from Volta on, where each lane has its own program counter.

Lanes that are not running are *parked*, in groups called paths: a path is some lanes, where they will go on, and what
they wait for. The invariant is that each live lane is either in `Warp.active` or in exactly one path.

The active lanes go on until they wait, yield or exit, because the paths of a warp share its uniform registers and
compilers count on that. Then `choose_path` wakes the paths whose wait is over, and runs one. Lanes reconverge when they
are woken at the same instruction, since `park` merges paths that are alike.
"""

from enum import IntEnum

from warplens.native.decorators import native, noinline
from warplens.native.intrinsics import bits, lowest, popcount
from warplens.program.arch import ALL_LANES
from warplens.runtime.state import SCALAR_BASES, Warp

CONVERGENCE_BARRIERS = SCALAR_BASES["B"]

# In a ready path that a branch has parked, `ParkedLanes.waits_for` says whether that was the latest branch.
_LATEST = -1
_EARLIER = -2


class PathState(IntEnum):
    """The state of a path. For a waiting one, `ParkedLanes.waits_for` has a barrier's number or a member mask."""

    READY = 0
    YIELDED = 1
    SLEEPING = 2
    CONVERGING = 3
    SYNCING = 4
    SYNCING_APART = 5
    COLLECTING = 6
    AT_BARRIER = 7


@native
def park(warp: Warp, pc: int, lanes: int, state: int, waits_for: int) -> None:
    """Add lanes to the path with the same `pc`, state and wait, or else make a new path for them."""
    if not lanes:
        return
    for i in range(warp.path_count):
        path = warp.paths[i]
        if path.pc == pc and path.state == state and path.waits_for == waits_for:
            path.lanes |= lanes
            return
    path = warp.paths[warp.path_count]
    path.pc = pc
    path.lanes = lanes
    path.state = state
    path.waits_for = waits_for
    warp.path_count += 1


@native
def _take(warp: Warp, index: int, lanes: int) -> None:
    """Remove lanes from the path at `index`, and remove the path if it becomes empty."""
    warp.paths[index].lanes &= ~lanes
    if warp.paths[index].lanes:
        return
    warp.path_count -= 1
    for i in range(index, warp.path_count):
        path = warp.paths[i]
        later = warp.paths[i + 1]
        path.pc = later.pc
        path.lanes = later.lanes
        path.state = later.state
        path.waits_for = later.waits_for


@native
@noinline
def park_branch_side(warp: Warp, pc: int, lanes: int) -> None:
    """Park the side of a divergent branch that runs later.

    An H100 remembers only the latest such side as a group, and finds the earlier ones by their addresses.
    """
    for i in range(warp.path_count):
        if warp.paths[i].waits_for == _LATEST:
            earlier_pc = warp.paths[i].pc
            earlier = warp.paths[i].lanes
            _take(warp, i, earlier)
            park(warp, earlier_pc, earlier, PathState.READY, _EARLIER)
            break
    park(warp, pc, lanes, PathState.READY, _LATEST)


@native
def lanes_in(warp: Warp, state: int, waits_for: int) -> int:
    """Return the mask of the parked lanes that have a given state and wait."""
    lanes = 0
    for i in range(warp.path_count):
        if warp.paths[i].state == state and warp.paths[i].waits_for == waits_for:
            lanes |= warp.paths[i].lanes
    return lanes


@native
@noinline
def wake(warp: Warp, lanes: int, shared_pc: int, group: int) -> None:
    """Make waiting lanes ready, at `shared_pc` if that is not negative. Only lanes of one `group` will merge."""
    while lanes:
        index = 0
        while not warp.paths[index].lanes & lanes:
            index += 1
        these = warp.paths[index].lanes & lanes
        pc = warp.paths[index].pc
        _take(warp, index, these)
        park(warp, pc if shared_pc < 0 else shared_pc, these, PathState.READY, group)
        lanes &= ~these


@native
def _newest_pc(warp: Warp, lanes: int) -> int:
    """Return the `pc` of the newest path that has any of `lanes`."""
    index = warp.path_count - 1
    while not warp.paths[index].lanes & lanes:
        index -= 1
    return warp.paths[index].pc


@native
def _try_to_release(warp: Warp, index: int) -> int:
    """Wake the lanes that share the wait of the path at `index`, if that wait is over. Return whether it was."""
    path = warp.paths[index]
    state = path.state
    waits_for = path.waits_for
    if state < PathState.CONVERGING or state == PathState.AT_BARRIER:
        return False
    arrived = lanes_in(warp, state, waits_for)
    if state == PathState.CONVERGING:
        # A recursive call reuses the barrier, so lanes of an outer call may be waiting here and not be members now.
        members = warp.scalars[CONVERGENCE_BARRIERS + waits_for] & warp.alive
        if not members & arrived or members & ~arrived & ~lanes_in(warp, PathState.YIELDED, 0):
            return False
        warp.scalars[CONVERGENCE_BARRIERS + waits_for] = members & ~arrived
        wake(warp, arrived & members, -1, 0)
        return True
    if waits_for & warp.alive & ~arrived:
        return False
    shared_pc = _newest_pc(warp, arrived) if state == PathState.COLLECTING else -1
    group = 0 if state == PathState.SYNCING else waits_for
    wake(warp, arrived, shared_pc, group)
    return True


@native
def _count_reissued_bsync(warp: Warp, pc: int) -> None:
    """Count the lanes that already wait at a `BSYNC` at `pc` as issuing it again.

    An H100 that looks for lanes by their address finds those lanes too.
    """
    for i in range(warp.path_count):
        if warp.paths[i].state == PathState.CONVERGING and warp.paths[i].pc == pc + 1:
            warp.replayed_pc = pc
            warp.replayed_lanes += popcount(warp.paths[i].lanes)


@native
@noinline
def choose_path(warp: Warp) -> int:
    """With every lane parked, release those whose wait is over and make one path active.

    Return False if none can run.
    """
    index = 0
    while index < warp.path_count:
        index = 0 if _try_to_release(warp, index) else index + 1
    # Choose the newest ready path, or else the oldest that has yielded or sleeps.
    # A convergence barrier never holds back the last path that could run.
    ready = -1
    resting = -1
    converging = -1
    stranded = -1
    for i in range(warp.path_count):
        state = warp.paths[i].state
        if state == PathState.READY:
            ready = i
        elif state == PathState.CONVERGING:
            converging = i
            if not warp.scalars[CONVERGENCE_BARRIERS + warp.paths[i].waits_for] & warp.paths[i].lanes:
                stranded = i
        elif state <= PathState.SLEEPING and resting < 0:
            resting = i
    # Lanes that went on without the yielded ones may have reused the barrier, which then no longer lists those.
    # Nothing would release such a path, and it may hold the lock for which the others yield.
    if stranded >= 0 and resting >= 0 and warp.paths[resting].state == PathState.YIELDED:
        resting = stranded
    chosen = ready if ready >= 0 else resting if resting >= 0 else converging
    if chosen < 0:
        warp.active = 0
        return False
    if warp.paths[chosen].waits_for == _EARLIER:
        _count_reissued_bsync(warp, warp.paths[chosen].pc)
    warp.pc = warp.paths[chosen].pc
    warp.active = warp.paths[chosen].lanes
    _take(warp, chosen, ALL_LANES)
    return True


@native
def reconverge_pair(warp: Warp, pc: int, barrier: int) -> int:
    """Take the fast path at a convergence barrier whose only other members are the newest path.

    The outcome is the same as that of `park` and `choose_path`. Return False, having done nothing, in any other case.
    """
    other = warp.paths[warp.path_count - 1]
    members = warp.scalars[CONVERGENCE_BARRIERS + barrier] & warp.alive
    if members != warp.active | other.lanes:
        return False
    for i in range(warp.path_count - 1):
        if warp.paths[i].pc == pc or warp.paths[i].state == PathState.CONVERGING and warp.paths[i].waits_for == barrier:
            return False
    if other.state == PathState.CONVERGING and other.waits_for == barrier and other.pc == pc:
        warp.scalars[CONVERGENCE_BARRIERS + barrier] = 0
        warp.pc = pc
        warp.active = members
        warp.path_count = warp.path_count - 1
        return True
    if other.state != PathState.READY or other.waits_for != _LATEST:
        return False
    warp.active, other.lanes = other.lanes, warp.active
    warp.pc = other.pc
    other.pc = pc
    other.state = PathState.CONVERGING
    other.waits_for = barrier
    return True


@native
def lanes_with(warp: Warp, lanes: int, value: int) -> int:
    """Return those of `lanes` that passed `value` to the runtime in `WorkerState.low`."""
    found = 0
    for lane in bits(lanes):
        found |= (warp.worker.low[lane] == value) << lane
    return found


@native
@noinline
def smallest_group(warp: Warp, lanes: int) -> int:
    """Group `lanes` by the value that they passed to the runtime, and return the smallest group.

    An H100 serves it first.
    """
    smallest = lanes
    while lanes:
        group = lanes_with(warp, lanes, warp.worker.low[lowest(lanes)])
        if popcount(group) < popcount(smallest):
            smallest = group
        lanes &= ~group
    return smallest
