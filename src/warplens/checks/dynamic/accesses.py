"""The checker's entry points for memory accesses and for uses of undefined values.

An access goes to `shared_memory`, `global_memory` or `local_memory`. Its operands have the rows that `state` names, and
the undefined bits that it reads are left in the results.
"""

from warplens.checks.dynamic import global_memory, local_memory, patterns, races, shared_memory, undefined_memory
from warplens.checks.dynamic.modes import AGENT_SHIFT, AccessMode
from warplens.checks.dynamic.reports import AbsentLane, HazardTaken, UndefinedStore, UndefinedUse
from warplens.checks.dynamic.state import (
    OFFSETS,
    UNDEFINED,
    WINDOWS,
    Agent,
    CheckerState,
    remember_origin,
    report,
    watched_block,
    watched_warp,
)
from warplens.ir.effects import Space
from warplens.native.decorators import inline, native, noinline
from warplens.native.intrinsics import ROW, any_in, bits, lowest, peek_row, poke_row, positions
from warplens.native.records import Words
from warplens.program.addresses import NARROW_MASK, NARROW_WINDOW_BITS, WINDOW_BITS, Window
from warplens.program.arch import ALL_LANES, WARP_SIZE
from warplens.runtime.control.clusters import peer
from warplens.runtime.state import VECTOR_BYTES, Use, Warp
from warplens.runtime.units.bulk import MATRIX_UNIT

RANK_SHIFT = 16
"""For a generic address of shared memory, the window operand has the target block's rank plus one from this bit up."""
_OPERAND_BYTES = 10 * VECTOR_BYTES
_RESULT_BYTES = 4 * VECTOR_BYTES
_UNIT_LOAD = AccessMode.READS.value
_UNIT_STORE = (AccessMode.WRITES | AccessMode.REPLACES).value
_UNIT_ATOMIC = (AccessMode.WRITES | AccessMode.STRONG | AccessMode.ATOMIC | AccessMode.BLIND).value


@native
@noinline
def on_access(warp: Warp, pc: int, lanes: int, size: int, mode: int, space: int) -> None:
    """Check a warp's access, one window at a time. For the space of shared memory, the row of windows is not read."""
    watched = watched_warp(warp)
    operands = warp.worker.operands
    site = watched.checker.sites[pc]
    watched.executed[site] |= lanes
    if watched.checker.has_aliases and space != Space.SHARED:
        global_memory.resolve_aliases(warp, lanes)
    while lanes:
        window = Window.SHARED if space == Space.SHARED else operands[WINDOWS + lowest(lanes)]
        in_window = lanes
        if space != Space.SHARED and not _is_one_window(operands, lanes):
            for lane in bits(lanes):
                in_window &= ~((operands[WINDOWS + lane] != window) << lane)
        lanes &= ~in_window
        rank = (window >> RANK_SHIFT) - 1 if window & (1 << RANK_SHIFT) - 1 == Window.SHARED else -1
        window = Window.SHARED if 0 <= rank < warp.worker.launch.cluster_blocks else window
        if mode & AccessMode.READS:
            _note_read(warp, pc, window, operands[OFFSETS + lowest(in_window)])
        if window == Window.SHARED:
            own = watched.block
            watched.block = own if rank < 0 else watched_block(peer(warp.block, rank))
            watched.remote = (warp.block.rank if rank < 0 else rank) << NARROW_WINDOW_BITS
            shared_memory.check(warp, pc, in_window, size, mode, site)
            watched.block = own
        elif window == Window.LOCAL:
            local_memory.track(warp, pc, in_window, size, mode)
        elif window < warp.window_count:
            watched.remote = 0
            global_memory.check(warp, pc, in_window, window, size, mode, site)


@native
@inline
def _is_one_window(operands: Words, lanes: int) -> int:
    window = operands[WINDOWS + lowest(lanes)]
    if lanes == ALL_LANES:
        pairs = window << WARP_SIZE | window
        start = operands.address + 4 * WINDOWS
        return not any_in(peek_row(start, 8) ^ pairs | peek_row(start + 8 * ROW, 8) ^ pairs)
    differences = positions() & 0
    for row in range(WARP_SIZE // ROW):
        is_active = -(lanes >> ROW * row >> positions() & 1)
        differences |= (peek_row(operands.address + 4 * (WINDOWS + ROW * row), 4) ^ window) & is_active
    return not any_in(differences)


@native
def _note_read(warp: Warp, pc: int, window: int, offset: int) -> None:
    watched = watched_warp(warp)
    watched.last_pc = pc
    watched.last_address = window << WINDOW_BITS | offset


@native
def on_shared_read(warp: Warp, pc: int, lanes: int, size: int, mode: int, space: int) -> None:
    """Check a thread's weak load of shared memory."""
    if not try_read(warp, pc, lanes, size, mode, space):
        on_access(warp, pc, lanes, size, mode, space)


@native
@noinline
def try_read(warp: Warp, pc: int, lanes: int, size: int, mode: int, space: int) -> int:
    """The shortcut for a thread's weak load of shared or global memory."""
    return _try_read(warp, pc, lanes, size, mode, space, 0)


@native
@inline
def _try_read(warp: Warp, pc: int, lanes: int, size: int, mode: int, space: int, group: int) -> int:
    watched = watched_warp(warp)
    operands = warp.worker.operands
    site = watched.checker.sites[pc]
    watched.executed[site] |= lanes
    window = Window.SHARED if space == Space.SHARED else operands[WINDOWS + lowest(lanes)]
    _note_read(warp, pc, window, operands[OFFSETS + lowest(lanes)])
    if space == Space.SHARED:
        return shared_memory.try_read(warp, pc, lanes, size, site, group)
    if window >= warp.window_count or watched.checker.has_aliases or not _is_one_window(operands, lanes):
        return False
    return global_memory.try_read(warp, pc, lanes, window, size, mode, site, group)


@native
def on_reads(warp: Warp, pc: int, lanes: int, size: int, mode: int, space: int) -> None:
    """Try to check all the loads of the group that an instruction leads. If that fails, the result is not zero."""
    if not try_reads(warp, pc, lanes, size, mode, space):
        for row in range(WARP_SIZE // ROW):
            poke_row(warp.worker.results.address + 4 * ROW * row, 4, positions() | 1)


@native
@noinline
def try_reads(warp: Warp, pc: int, lanes: int, size: int, mode: int, space: int) -> int:
    """The shortcut of `on_reads`. Under a random schedule other warps may run between the loads, so it does nothing."""
    watched = watched_warp(warp)
    groups = watched.checker.groups
    site = watched.checker.sites[pc]
    if warp.worker.launch.seed:
        return False
    if _try_read(warp, pc, lanes, size, mode, space, site):
        last = groups[groups[site].last]
        watched.last_pc += last.distance
        watched.last_address += last.displacement
        site = site if lanes & ~watched.executed[groups[site].last] else 0
        while site:
            watched.executed[site] |= lanes
            site = groups[site].next
        return True
    displacement = 0
    while site:
        if not patterns.displace(warp.worker.operands, lanes, groups[site].displacement - displacement):
            return False
        if not try_read(warp, pc + groups[site].distance, lanes, size, mode, space):
            return False
        displacement = groups[site].displacement
        site = groups[site].next
    return True


@native
def on_load_in_flight(warp: Warp, pc: int, lanes: int, size: int) -> None:
    """Record a load of shared memory for `Agent.LOADS`. It counts as strong, so that it replaces no other read."""
    watched = watched_warp(warp)
    watched.remote = warp.block.rank << NARROW_WINDOW_BITS
    mode = AccessMode.READS | AccessMode.STRONG | Agent.LOADS << AGENT_SHIFT
    races.check(warp, pc, lanes, watched.block.cells[0], size, mode, watched.checker.sites[pc], False)


@native
def on_unit_access(checker: CheckerState, warp: Warp, pc: int, lanes: int, space: int, size: int, use: int) -> None:
    """Check an access by a copy, texture or matrix unit. The unit's own operands and results are preserved."""
    watched = watched_warp(warp)
    worker = warp.worker
    _copy(watched.saved.address, worker.operands.address, _OPERAND_BYTES)
    _copy(watched.saved.address + _OPERAND_BYTES, worker.results.address, _RESULT_BYTES)
    for lane in bits(lanes):
        low = worker.low[lane]
        high = worker.high[lane]
        if high == Window.SHARED:
            high |= (low >> NARROW_WINDOW_BITS) + 1 << RANK_SHIFT
            low &= NARROW_MASK
        worker.operands[OFFSETS + lane] = low
        worker.operands[WINDOWS + lane] = high
    for row in range(4 * WARP_SIZE // ROW):
        poke_row(worker.operands.address + 4 * (UNDEFINED + ROW * row), 4, positions() & 0)
    mode = _UNIT_LOAD if use == Use.LOAD else _UNIT_ATOMIC if use == Use.ATOMIC else _UNIT_STORE
    if worker.asynchronous:
        is_on_mbarrier = checker.site_modes[checker.sites[pc]] & AccessMode.ON_MBARRIER
        agent = Agent.MATRICES if worker.asynchronous == MATRIX_UNIT else Agent.BULK if is_on_mbarrier else Agent.COPIES
        agent = Agent.BULK_WRITES if agent == Agent.COPIES and use != Use.LOAD else agent
        mode |= AccessMode.BY_UNIT | AccessMode.FOR_WARP | agent << AGENT_SHIFT
    else:
        watched.executed[checker.sites[pc]] |= warp.active
    on_access(warp, pc, lanes, size, mode | AccessMode.DEFINED, Space.GENERIC)
    _copy(worker.operands.address, watched.saved.address, _OPERAND_BYTES)
    _copy(worker.results.address, watched.saved.address + _OPERAND_BYTES, _RESULT_BYTES)


@native
def _copy(target: int, source: int, size: int) -> None:
    for row in range(size // (8 * ROW)):
        poke_row(target + 8 * ROW * row, 8, peek_row(source + 8 * ROW * row, 8))


@native
def on_outside_lane(warp: Warp, pc: int, lanes: int) -> None:
    """Record that a shuffle has read lanes that take no part in it.

    The operands are each lane's source lane, its member mask, and the mask of the lanes that arrived.
    """
    operands = warp.worker.operands
    for lane in bits(lanes):
        remember_origin(watched_warp(warp), pc, lane, operands[lane])
    lane = lowest(lanes)
    seen = AbsentLane.at(report(warp, AbsentLane.KIND, pc, 0, lane))
    seen.mask = operands[WARP_SIZE + lane]
    seen.arrived = operands[2 * WARP_SIZE + lane]


@native
def on_undefined(warp: Warp, pc: int, lanes: int, use: int) -> None:
    """Report that an undefined value has reached the `Sink` in `use`, with its most likely origin."""
    watched = watched_warp(warp)
    lane = lowest(lanes)
    origin = 2 * (lane if watched.origins[2 * lane] else watched.origin_lane)
    seen = UndefinedUse.at(report(warp, UndefinedUse.KIND, pc, use, lane))
    seen.sink = use
    seen.source = watched.origins[origin + 1]
    seen.origin_pc = watched.origins[origin] - 1


@native
def on_undefined_store(warp: Warp, pc: int, lanes: int, size: int) -> None:
    """Report a store of undefined bytes to global memory. `findings` decides later whether they are only padding.

    The operands are the offset, the window, and each word's undefined bits. Once the launch has read undefined
    global memory, the bits are tracked onwards instead.
    """
    watched = watched_warp(warp)
    operands = warp.worker.operands
    for lane in bits(lanes):
        window = operands[WINDOWS + lane]
        origin = 2 * (lane if watched.origins[2 * lane] else watched.origin_lane)
        is_followed = window < warp.window_count and watched.checker.windows[window].defined
        if watched.checker.is_tainted and is_followed:
            undefined_memory.pass_on(warp, pc, lane, window, watched.origins[origin + 1], watched.origins[origin] - 1)
            continue
        undefined = 0
        for byte in range(size):
            undefined |= (operands[(2 + byte // 4) * WARP_SIZE + lane] >> byte % 4 * 8 & 0xFF != 0) << byte
        seen = UndefinedStore.at(report(warp, UndefinedStore.KIND, pc, window << 16 | undefined, lane))
        seen.location = window << WINDOW_BITS | operands[OFFSETS + lane]
        seen.size = size
        seen.undefined = undefined
        seen.source = watched.origins[origin + 1]
        seen.origin_pc = watched.origins[origin] - 1


@native
def on_hazard(warp: Warp, pc: int, lanes: int) -> None:
    """Report that the warp has taken the path of a static hazard."""
    report(warp, HazardTaken.KIND, pc, 0, lowest(lanes))
