"""The checker's entry points for memory accesses and for uses of undefined values.

Each access goes to the race detector. This module also tracks which bits of shared and local memory are defined.
"""

from warplens.checks.dynamic import extents, global_memory, races
from warplens.checks.dynamic.modes import AGENT_SHIFT, AccessMode
from warplens.checks.dynamic.reports import AbsentLane, BelowShared, HazardTaken, UndefinedStore, UndefinedUse
from warplens.checks.dynamic.rows import ROW_BYTES
from warplens.checks.dynamic.state import (
    OFFSETS,
    UNDEFINED,
    WINDOWS,
    Agent,
    BufferUsage,
    Cells,
    CheckerState,
    WatchedWarp,
    make_record,
    remember_origin,
    report,
    report_access,
    watched_block,
    watched_warp,
)
from warplens.native.decorators import native, noinline
from warplens.native.intrinsics import ROW, any_in, bits, lowest, peek, peek_row, poke, positions
from warplens.native.records import Words, offset_of
from warplens.program.addresses import NARROW_MASK, NARROW_WINDOW_BITS, STACK_TOP, WINDOW_BITS, Window
from warplens.program.arch import ALL_LANES, WARP_SIZE
from warplens.runtime.control.clusters import peer
from warplens.runtime.state import VECTOR_BYTES, Use, Warp
from warplens.runtime.units.bulk import MATRIX_UNIT

RANK_SHIFT = 16
"""For a generic address of shared memory, the window operand has the target block's rank plus one from this bit up."""
WEAK_LOAD = AccessMode.READS.value | AccessMode.OWN_LOAD.value
_OPERAND_WORDS = 10 * WARP_SIZE
_USAGE = offset_of(Cells, "is_written")
_UNIT_LOAD = AccessMode.READS.value
_UNIT_STORE = (AccessMode.WRITES | AccessMode.REPLACES).value
_UNIT_ATOMIC = (AccessMode.WRITES | AccessMode.STRONG | AccessMode.ATOMIC | AccessMode.BLIND).value
_SAVED_WORDS = 14 * WARP_SIZE


@native
@noinline
def on_access(warp: Warp, pc: int, lanes: int, size: int, mode: int, other_windows: int, irregular: int) -> None:
    """Check a warp's access, one window at a time, and leave the undefined bits that it reads in the results.

    The operands have the rows that `state` names. `other_windows` is not zero if the lanes use several windows.
    `irregular` has the lanes whose offsets are not consecutive, as `rows.irregular_lanes` computes them.
    """
    watched = watched_warp(warp)
    operands = warp.worker.operands
    site = watched.checker.sites[pc]
    watched.executed[site] |= lanes
    if watched.checker.has_aliases:
        global_memory.resolve_aliases(warp, lanes)
        other_windows = True
        irregular = ALL_LANES
    while lanes:
        window = operands[WINDOWS + lowest(lanes)]
        in_window = lanes
        if other_windows:
            for lane in bits(lanes):
                in_window &= ~((operands[WINDOWS + lane] != window) << lane)
        own = watched.block
        rank = (window >> RANK_SHIFT) - 1 if window & (1 << RANK_SHIFT) - 1 == Window.SHARED else -1
        if rank >= 0 and rank < warp.worker.launch.cluster_blocks:
            window = Window.SHARED
            watched.block = watched_block(peer(warp.block, rank))
        target_rank = rank if watched.block.address != own.address else warp.block.rank
        watched.remote = target_rank << NARROW_WINDOW_BITS if window == Window.SHARED else 0
        if mode & AccessMode.READS:
            watched.last_pc = pc
            watched.last_address = window << WINDOW_BITS | operands[OFFSETS + lowest(in_window)]
        valid = in_window
        if window == Window.HEAP and watched.checker.heap_granules:
            valid = global_memory.check_heap(warp, pc, in_window, size)
        if valid and window != Window.LOCAL and window < warp.window_count:
            usage = BufferUsage.at(watched.checker.cells[window].address + _USAGE)
            if watched.checker.edge_count and window != Window.SHARED:
                usage = global_memory.check_gaps(warp, pc, valid, window, size, mode)
            watched.checker.access.usage = usage
            races.check(warp, pc, valid, window, size, mode, site, irregular)
            if watched.checker.follows_global and window != Window.SHARED:
                global_memory.track(warp, pc, valid, window, size, mode)
        if window == Window.SHARED or window == Window.LOCAL:
            remaining = _track_words(warp, pc, in_window, size, mode, site) if window == Window.SHARED else in_window
            for lane in bits(remaining):
                _track_bits(warp, pc, lane, window, size, mode)
        lanes = lanes & ~in_window
        watched.block = own


@native
def on_shared_read(warp: Warp, pc: int, lanes: int, size: int) -> None:
    """Check a weak load of whole words from shared memory. The only operand is the row of offsets."""
    if not defer_shared_read(warp, pc, lanes, size):
        warp.worker.operands[WINDOWS + lowest(lanes)] = Window.SHARED
        on_access(warp, pc, lanes, size, WEAK_LOAD, False, ALL_LANES)


@native
def on_load_in_flight(warp: Warp, pc: int, lanes: int, size: int) -> None:
    """Record a load of shared memory for `Agent.LOADS`. It counts as strong, so that it replaces no other read."""
    watched = watched_warp(warp)
    watched.remote = warp.block.rank << NARROW_WINDOW_BITS
    mode = AccessMode.READS | AccessMode.STRONG | Agent.LOADS << AGENT_SHIFT
    races.check(warp, pc, lanes, Window.SHARED, size, mode, watched.checker.sites[pc], ALL_LANES)


@native
def defer_shared_read(warp: Warp, pc: int, lanes: int, size: int) -> int:
    """The fast path of `on_shared_read`. Return True if all that the load reads is defined and it was deferred."""
    watched = watched_warp(warp)
    offsets = warp.worker.operands
    site = watched.checker.sites[pc]
    if not _is_defined_and_in_bounds(watched, offsets, size, site):
        extents.extend(warp, pc, lanes, size, site)
        if _undefined_lanes(warp, lanes, size):
            return False
    watched.last_pc = pc
    watched.last_address = Window.SHARED << WINDOW_BITS | offsets[lowest(lanes)]
    watched.executed[site] |= lanes
    return races.defer_read(warp, lanes, size, make_record(watched, site, WEAK_LOAD))


@native
def _is_defined_and_in_bounds(watched: WatchedWarp, offsets: Words, size: int, site: int) -> int:
    """Whether every lane's offset, active or not, is in defined memory and within the site's bounds."""
    outside = positions() & 0
    bounds = watched.checker.bounds[site]
    floor = bounds.start
    last = min(watched.block.defined_until, bounds.end) - size
    for row in range(WARP_SIZE // ROW):
        places = peek_row(offsets.address + 4 * ROW * row, 4)
        outside |= places - floor | last - places
    return not any_in(outside < 0)


@native
def on_unit_access(checker: CheckerState, warp: Warp, pc: int, lanes: int, space: int, size: int, use: int) -> None:
    """Check an access by a copy, texture or matrix unit. The unit's own operands and results are preserved."""
    watched = watched_warp(warp)
    worker = warp.worker
    for i in range(_SAVED_WORDS):
        watched.saved[i] = worker.operands[i] if i < _OPERAND_WORDS else worker.results[i - _OPERAND_WORDS]
    for lane in bits(lanes):
        low = worker.low[lane]
        high = worker.high[lane]
        if high == Window.SHARED:
            high |= (low >> NARROW_WINDOW_BITS) + 1 << RANK_SHIFT
            low &= NARROW_MASK
        worker.operands[OFFSETS + lane] = low
        worker.operands[WINDOWS + lane] = high
        for word in range(4):
            worker.operands[UNDEFINED + word * WARP_SIZE + lane] = 0
    mode = _UNIT_LOAD if use == Use.LOAD else _UNIT_ATOMIC if use == Use.ATOMIC else _UNIT_STORE
    if worker.asynchronous:
        is_on_mbarrier = checker.site_modes[checker.sites[pc]] & AccessMode.ON_MBARRIER
        agent = Agent.MATRICES if worker.asynchronous == MATRIX_UNIT else Agent.BULK if is_on_mbarrier else Agent.COPIES
        mode |= AccessMode.BY_UNIT | AccessMode.FOR_WARP | agent << AGENT_SHIFT
    else:
        watched.executed[checker.sites[pc]] |= warp.active
    on_access(warp, pc, lanes, size, mode, True, ALL_LANES)
    for i in range(_SAVED_WORDS):
        if i < _OPERAND_WORDS:
            worker.operands[i] = watched.saved[i]
        else:
            worker.results[i - _OPERAND_WORDS] = watched.saved[i]


@native
@noinline
def _track_words(warp: Warp, pc: int, lanes: int, size: int, mode: int, site: int) -> int:
    """Track the definedness of shared memory by whole words. Return the lanes that must be tracked bit by bit."""
    watched = watched_warp(warp)
    offsets = warp.worker.operands
    block = watched.block
    floor = watched.checker.shared_floor
    limit = warp.shared_limit
    is_known_good = _is_defined_and_in_bounds(watched, offsets, size, site)
    if not is_known_good:
        extents.extend(warp, pc, lanes, size, site)
    if mode & AccessMode.WRITES and not mode & AccessMode.DEFINED:
        block.defined_until = floor
        return lanes
    if is_known_good:
        return 0
    if mode & AccessMode.READS:
        return _undefined_lanes(warp, lanes, size)
    if size >= 4:
        for lane in bits(lanes):
            offset = offsets[lane]
            if offset < floor or offset + size > limit or offset & 3:
                return lanes
            for word in range(size >> 2):
                poke(block.defined + offset + 4 * word, 4, -1)
    until = block.defined_until
    while until + ROW_BYTES <= limit and not any_in(peek_row(block.defined + until, 4) ^ ALL_LANES):
        until += ROW_BYTES
    while until < limit and peek(block.defined + until, 4) == ALL_LANES:
        until += 4
    block.defined_until = until
    return 0 if size >= 4 else lanes


@native
@noinline
def _undefined_lanes(warp: Warp, lanes: int, size: int) -> int:
    """Return the lanes whose read of shared memory may include an undefined bit."""
    offsets = warp.worker.operands
    defined = watched_warp(warp).block.defined
    limit = warp.shared_limit
    remaining = 0
    for lane in bits(lanes):
        place = defined + min(offsets[lane], limit)
        known = peek(place, 4) if size <= 4 else peek(place, 8) & peek(place + size - 8, 8)
        remaining |= (known != (ALL_LANES if size <= 4 else -1)) << lane
    return remaining


@native
@noinline
def _track_bits(warp: Warp, pc: int, lane: int, window: int, size: int, mode: int) -> None:
    """Read or update the defined bits for one lane's access to shared or local memory.

    An access past the end is skipped, since it faults by itself. An atomic that combines values makes its whole word
    undefined if any input bit is.
    """
    watched = watched_warp(warp)
    worker = warp.worker
    offset = warp.worker.operands[OFFSETS + lane]
    if window == Window.SHARED:
        if offset >= warp.shared_limit or offset + size > warp.shared_limit and mode & AccessMode.WRITES:
            return
        if offset < watched.checker.shared_floor:
            report_access(warp, BelowShared.KIND, pc, lane, window << WINDOW_BITS | offset, size)
            return
        place = watched.block.defined + (offset & ~3)
        stride = 4
    else:
        if offset < warp.stack_limit or offset + size > STACK_TOP:
            return
        row = (offset - warp.stack_limit) // 4 * VECTOR_BYTES
        place = watched.local_defined + row + 4 * lane
        stride = VECTOR_BYTES
        watched.local_low = min(watched.local_low, row)
    shift = offset % 4 * 8
    mask = ALL_LANES if size >= 4 else (1 << 8 * size) - 1
    for word in range((size + 3) // 4):
        defined = peek(place + word * stride, 4)
        slot = word * WARP_SIZE + lane
        old = ~defined >> shift & mask
        new = worker.operands[UNDEFINED + slot] & mask
        if mode & AccessMode.READS and old:
            worker.results[slot] = old
            remember_origin(watched, pc, lane, window << WINDOW_BITS | offset + 4 * word)
        if mode & AccessMode.WRITES:
            new = new if mode & AccessMode.REPLACES else mask if old | new else 0
            poke(place + word * stride, 4, (defined | mask << shift) & ~(new << shift))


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
        is_followed = window < warp.window_count and watched.checker.cells[window].defined
        if watched.checker.is_tainted and is_followed:
            global_memory.pass_on(warp, pc, lane, window, watched.origins[origin + 1], watched.origins[origin] - 1)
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
