"""What instrumented code calls before each memory access: the race check, and the shadows of memory."""

from warplens.checks.dynamic import extents, global_memory, log, races
from warplens.checks.dynamic.races import OFFSETS, UNDEFINED, WINDOWS, How
from warplens.checks.dynamic.rows import ROW_BYTES
from warplens.checks.dynamic.state import (
    Agent,
    Watch,
    WatchedWarp,
    What,
    note,
    remember_origin,
    watched_block,
    watched_warp,
)
from warplens.native.intrinsics import ROW, any_in, bits, lowest, peek, peek_row, poke, positions
from warplens.native.marks import native, noinline
from warplens.native.records import Words
from warplens.program.addresses import NARROW_MASK, NARROW_WINDOW_BITS, STACK_TOP, WINDOW_BITS, Window
from warplens.program.arch import ALL_LANES, WARP_SIZE
from warplens.runtime.control.clusters import peer
from warplens.runtime.state import VECTOR_BYTES, Use, Warp

RANK_SHIFT = 16
"""A generic address's shared window comes with one more than its block's rank above this bit."""
# The low fields of what is noted about a store of undefined bytes.
SIZE_BITS = 5
BYTE_MASK_BITS = 16
ORIGIN_BITS = 24
_OPERAND_WORDS = 10 * WARP_SIZE
_SAVED_WORDS = 14 * WARP_SIZE


@native
def on_access(warp: Warp, pc: int, lanes: int, size: int, how: int, site: int, elsewhere: int, irregular: int) -> None:
    """`elsewhere` is not zero if the lanes use several windows. The results are the undefined bits that are read."""
    watched = watched_warp(warp)
    operands = warp.worker.operands
    while lanes:
        window = operands[WINDOWS + lowest(lanes)]
        these = lanes
        if elsewhere:
            for lane in bits(lanes):
                these &= ~((operands[WINDOWS + lane] != window) << lane)
        own = watched.shared
        rank = (window >> RANK_SHIFT) - 1 if window & (1 << RANK_SHIFT) - 1 == Window.SHARED else -1
        if rank >= 0 and rank < warp.worker.launch.cluster_blocks:
            window = Window.SHARED
            watched.shared = watched_block(peer(warp.block, rank))
        owner = rank if watched.shared.address != own.address else warp.block.rank
        watched.remote = owner << NARROW_WINDOW_BITS if window == Window.SHARED else 0
        if how & How.READS:
            watched.last_pc = pc
            watched.last_address = window << WINDOW_BITS | operands[OFFSETS + lowest(these)]
        valid = these
        if window == Window.HEAP and watched.watch.heap_granules:
            valid = global_memory.check_heap(warp, pc, these, size)
        if valid and window != Window.LOCAL and window < warp.window_count:
            races.check(warp, pc, valid, window, size, how, site, irregular)
            watched.just_fenced = False
            if watched.watch.edge_count and window != Window.SHARED:
                global_memory.check_gaps(warp, pc, valid, window, size)
            if watched.watch.follows_global and window != Window.SHARED:
                global_memory.follow(warp, pc, valid, window, size, how)
        if window == Window.SHARED or window == Window.LOCAL:
            left = _follow_words(warp, pc, these, size, how, site) if window == Window.SHARED else these
            for lane in bits(left):
                _follow_bits(warp, pc, lane, window, size, how)
        lanes = lanes & ~these
        watched.shared = own


@native
def on_shared_read(warp: Warp, pc: int, lanes: int, size: int, site: int) -> None:
    """A weak load of whole words, whose only operand is the offsets."""
    if not logs_shared_read(warp, pc, lanes, size, site):
        warp.worker.operands[WINDOWS + lowest(lanes)] = Window.SHARED
        on_access(warp, pc, lanes, size, How.READS, site, False, ALL_LANES)


@native
def logs_shared_read(warp: Warp, pc: int, lanes: int, size: int, site: int) -> int:
    """True if all that it reads is defined, and the log has taken it."""
    watched = watched_warp(warp)
    offsets = warp.worker.operands
    if races.are_flags_up(watched):
        return False
    if not _is_all_usual(watched, offsets, size, site):
        extents.extend(warp, pc, lanes, size, site)
        if _undefined_lanes(warp, lanes, size):
            return False
    watched.last_pc = pc
    watched.last_address = Window.SHARED << WINDOW_BITS | offsets[lowest(lanes)]
    watched.just_fenced = False
    return log.add(watched.shared, offsets, lanes, size, races.stamp_of(watched, Agent.THREAD, site))


@native
def _is_all_usual(watched: WatchedWarp, offsets: Words, size: int, site: int) -> int:
    """Whether all lanes, active or not, are at defined memory within the site's bounds."""
    outside = positions() & 0
    bounds = watched.watch.bounds[site]
    floor = bounds.start
    last = min(watched.shared.defined_until, bounds.end) - size
    for row in range(WARP_SIZE // ROW):
        places = peek_row(offsets.address + 4 * ROW * row, 4)
        outside |= places - floor | last - places
    return not any_in(outside < 0)


@native
def on_unit_access(watch: Watch, warp: Warp, pc: int, lanes: int, space: int, size: int, use: int) -> None:
    """Check what a unit has accessed. The unit's own operands are put back afterwards."""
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
    how = How.READS if use == Use.LOAD else How.WRITES | (How.STRONG if use == Use.ATOMIC else How.REPLACES)
    on_access(warp, pc, lanes, size, how | worker.asynchronous << races.AGENT_SHIFT, watch.sites[pc], True, ALL_LANES)
    for i in range(_SAVED_WORDS):
        if i < _OPERAND_WORDS:
            worker.operands[i] = watched.saved[i]
        else:
            worker.results[i - _OPERAND_WORDS] = watched.saved[i]


@native
@noinline
def _follow_words(warp: Warp, pc: int, lanes: int, size: int, how: int, site: int) -> int:
    """A quick look at an access to shared memory, for the lanes that need a closer one."""
    watched = watched_warp(warp)
    offsets = warp.worker.operands
    shared = watched.shared
    floor = watched.watch.shared_floor
    limit = warp.shared_limit
    is_usual = _is_all_usual(watched, offsets, size, site)
    if not is_usual:
        extents.extend(warp, pc, lanes, size, site)
    if how & How.WRITES and not how & How.DEFINED:
        shared.defined_until = floor
        return lanes
    if is_usual:
        return 0
    if how & How.READS:
        return _undefined_lanes(warp, lanes, size)
    if size >= 4:
        for lane in bits(lanes):
            offset = offsets[lane]
            if offset < floor or offset + size > limit or offset & 3:
                return lanes
            for word in range(size >> 2):
                poke(shared.defined + offset + 4 * word, 4, -1)
    until = shared.defined_until
    while until + ROW_BYTES <= limit and not any_in(peek_row(shared.defined + until, 4) ^ ALL_LANES):
        until += ROW_BYTES
    while until < limit and peek(shared.defined + until, 4) == ALL_LANES:
        until += 4
    shared.defined_until = until
    return 0 if size >= 4 else lanes


@native
@noinline
def _undefined_lanes(warp: Warp, lanes: int, size: int) -> int:
    offsets = warp.worker.operands
    defined = watched_warp(warp).shared.defined
    limit = warp.shared_limit
    left = 0
    for lane in bits(lanes):
        place = defined + min(offsets[lane], limit)
        known = peek(place, 4) if size <= 4 else peek(place, 8) & peek(place + size - 8, 8)
        left |= (known != (ALL_LANES if size <= 4 else -1)) << lane
    return left


@native
@noinline
def _follow_bits(warp: Warp, pc: int, lane: int, window: int, size: int, how: int) -> None:
    watched = watched_warp(warp)
    worker = warp.worker
    offset = warp.worker.operands[OFFSETS + lane]
    if window == Window.SHARED:
        if offset >= warp.shared_limit or offset + size > warp.shared_limit and how & How.WRITES:
            return
        if offset < watched.watch.shared_floor:
            note(warp, What.BELOW_SHARED, pc, 0, lane, window << WINDOW_BITS | offset, size)
            return
        place = watched.shared.defined + (offset & ~3)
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
        if how & How.READS and old:
            worker.results[slot] = old
            remember_origin(watched, pc, lane, window << WINDOW_BITS | offset + 4 * word)
        if how & How.WRITES:
            new = new if how & How.REPLACES else mask if old | new else 0
            poke(place + word * stride, 4, (defined | mask << shift) & ~(new << shift))


@native
def on_outside_lane(warp: Warp, pc: int, lanes: int) -> None:
    """A shuffle has read lanes that take no part. The operands are those, the member masks and the lanes that came."""
    operands = warp.worker.operands
    for lane in bits(lanes):
        remember_origin(watched_warp(warp), pc, lane, operands[lane])
    lane = lowest(lanes)
    note(warp, What.ABSENT_LANE, pc, 0, lane, operands[2 * WARP_SIZE + lane], operands[WARP_SIZE + lane])


@native
def on_undefined(warp: Warp, pc: int, lanes: int, use: int) -> None:
    watched = watched_warp(warp)
    lane = lowest(lanes)
    origin = 2 * (lane if watched.origins[2 * lane] else watched.origin_lane)
    note(warp, What.UNDEFINED, pc, use, lane, watched.origins[origin + 1], watched.origins[origin] - 1)


@native
def on_undefined_store(warp: Warp, pc: int, lanes: int, size: int) -> None:
    """The operands are the offset, the window, and each word's undefined bits. Python decides if they are padding."""
    watched = watched_warp(warp)
    operands = warp.worker.operands
    for lane in bits(lanes):
        window = operands[WINDOWS + lane]
        origin = 2 * (lane if watched.origins[2 * lane] else watched.origin_lane)
        is_followed = window < warp.window_count and watched.watch.cells[window].defined
        if watched.watch.is_tainted and is_followed:
            source = watched.origins[origin] - 1
            note(warp, What.UNDEFINED_PASSED_ON, pc, window, lane, watched.origins[origin + 1], source)
            continue
        undefined = 0
        for byte in range(size):
            undefined |= (operands[(2 + byte // 4) * WARP_SIZE + lane] >> byte % 4 * 8 & 0xFF != 0) << byte
        cause = (window << BYTE_MASK_BITS | undefined) << SIZE_BITS | size
        detail = operands[OFFSETS + lane] << ORIGIN_BITS | watched.origins[origin]
        note(warp, What.UNDEFINED_STORE, pc, cause, lane, watched.origins[origin + 1], detail)


@native
def on_hazard(warp: Warp, pc: int, lanes: int) -> None:
    note(warp, What.HAZARD, pc, 0, lowest(lanes), 0, 0)
