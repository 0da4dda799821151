"""What instrumented code calls before each access, and the bits of shared and local memory that are defined."""

from warplens.checks.watching import log, races
from warplens.checks.watching.races import OFFSETS, UNDEFINED, WINDOWS, How
from warplens.checks.watching.rows import ROW_BYTES
from warplens.checks.watching.state import Agent, Shared, Thread, What, note
from warplens.codegen.intrinsics import ROW, any_in, bits, lowest, peek, peek_row, poke, positions
from warplens.codegen.native import apart, native
from warplens.codegen.records import Words
from warplens.codegen.state import VECTOR_BYTES, Use, Warp
from warplens.machine.clusters import peer
from warplens.program.addresses import NARROW_MASK, NARROW_WINDOW_BITS, STACK_TOP, WINDOW_BITS, Window
from warplens.program.arch import ALL_LANES, WARP_SIZE

RANK_SHIFT = 16
"""A generic address's shared window comes with one more than its block's rank above this bit."""
SIZE_BITS, BYTE_MASK_BITS, ORIGIN_BITS = 5, 16, 24
"""The low fields of what is noted about a store of undefined bytes."""
_OPERAND_WORDS, _SAVED_WORDS = 10 * WARP_SIZE, 14 * WARP_SIZE


@native
def on_access(warp: Warp, pc: int, lanes: int, size: int, how: int, site: int, elsewhere: int, irregular: int) -> None:
    """`elsewhere` is not zero if the lanes use several windows. The results are the undefined bits that are read."""
    me, operands = Thread.at(warp.tool), warp.worker.operands
    while lanes:
        window, these = operands[WINDOWS + lowest(lanes)], lanes
        for lane in bits(lanes if elsewhere else 0):
            these &= ~((operands[WINDOWS + lane] != window) << lane)
        own, rank = me.shared, (window >> RANK_SHIFT) - 1 if window & (1 << RANK_SHIFT) - 1 == Window.SHARED else -1
        if rank >= 0 and rank < warp.worker.launch.cluster_blocks:
            window, me.shared = Window.SHARED, Shared.at(peer(warp.block, rank).tool)
        me.remote = (rank if me.shared.address != own.address else warp.block.rank) << NARROW_WINDOW_BITS
        me.remote *= window == Window.SHARED
        if how & How.READS:
            me.last_pc, me.last_address = pc, window << WINDOW_BITS | operands[OFFSETS + lowest(these)]
        if window != Window.LOCAL and window < warp.window_count:
            races.check(warp, pc, these, window, size, how, site, irregular)
            me.just_fenced = False
        if window == Window.SHARED or window == Window.LOCAL:
            left = _follow_words(warp, these, size, how) if window == Window.SHARED else these
            for lane in bits(left):
                _follow_bits(warp, pc, lane, window, size, how)
        lanes, me.shared = lanes & ~these, own


@native
def on_shared_read(warp: Warp, pc: int, lanes: int, size: int, site: int) -> None:
    """A weak load of whole words, whose only operand is the offsets."""
    if not logs_shared_read(warp, pc, lanes, size, site):
        warp.worker.operands[WINDOWS + lowest(lanes)] = Window.SHARED
        on_access(warp, pc, lanes, size, How.READS, site, False, ALL_LANES)


@native
def logs_shared_read(warp: Warp, pc: int, lanes: int, size: int, site: int) -> int:
    """True if all that it reads is defined, and the log has taken it."""
    me, offsets = Thread.at(warp.tool), warp.worker.operands
    if races.are_flags_up(me) or not _is_all_defined(me, offsets, size) and _undefined_lanes(warp, lanes, size):
        return False
    me.last_pc, me.last_address, me.just_fenced = pc, Window.SHARED << WINDOW_BITS | offsets[lowest(lanes)], False
    return log.add(me.shared, offsets, lanes, size, races.stamp_of(me, Agent.THREAD, site))


@native
def _is_all_defined(me: Thread, offsets: Words, size: int) -> int:
    outside, floor, last = positions() & 0, me.watch.shared_floor, me.shared.defined_until - size
    for row in range(WARP_SIZE // ROW):
        places = peek_row(offsets.address + 4 * ROW * row, 4)
        outside |= places - floor | last - places
    return not any_in(outside >> 63)


@native
def on_native_access(warp: Warp, pc: int, lanes: int, space: int, size: int, use: int) -> None:
    """What a native function tells an observer. Its own operands are put back afterwards."""
    me, worker = Thread.at(warp.tool), warp.worker
    for i in range(_SAVED_WORDS):
        me.saved[i] = worker.operands[i] if i < _OPERAND_WORDS else worker.results[i - _OPERAND_WORDS]
    for lane in bits(lanes):
        low, high = worker.low[lane], worker.high[lane]
        if high == Window.SHARED:
            low, high = low & NARROW_MASK, high | (low >> NARROW_WINDOW_BITS) + 1 << RANK_SHIFT
        worker.operands[OFFSETS + lane], worker.operands[WINDOWS + lane] = low, high
        for word in range(4):
            worker.operands[UNDEFINED + word * WARP_SIZE + lane] = 0
    how = How.READS if use == Use.LOAD else How.WRITES | (How.STRONG if use == Use.ATOMIC else How.REPLACES)
    on_access(
        warp, pc, lanes, size, how | worker.asynchronous << races.AGENT_SHIFT, me.watch.sites[pc], True, ALL_LANES
    )
    for i in range(_SAVED_WORDS):
        if i < _OPERAND_WORDS:
            worker.operands[i] = me.saved[i]
        else:
            worker.results[i - _OPERAND_WORDS] = me.saved[i]


@native
@apart
def _follow_words(warp: Warp, lanes: int, size: int, how: int) -> int:
    """A quick look at an access to shared memory, for the lanes that need a closer one."""
    me, offsets = Thread.at(warp.tool), warp.worker.operands
    shared, floor, limit = me.shared, me.watch.shared_floor, warp.shared_limit
    if how & How.WRITES and not how & How.DEFINED:
        shared.defined_until = floor
        return lanes
    if _is_all_defined(me, offsets, size):
        return 0
    if how & How.READS:
        return _undefined_lanes(warp, lanes, size)
    for lane in bits(lanes if size >= 4 else 0):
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
@apart
def _undefined_lanes(warp: Warp, lanes: int, size: int) -> int:
    offsets, defined, limit, left = warp.worker.operands, Thread.at(warp.tool).shared.defined, warp.shared_limit, 0
    for lane in bits(lanes):
        place = defined + min(offsets[lane], limit)
        known = peek(place, 4) if size <= 4 else peek(place, 8) & peek(place + size - 8, 8)
        left |= (known != (ALL_LANES if size <= 4 else -1)) << lane
    return left


@native
@apart
def _follow_bits(warp: Warp, pc: int, lane: int, window: int, size: int, how: int) -> None:
    me, worker, offset = Thread.at(warp.tool), warp.worker, warp.worker.operands[OFFSETS + lane]
    if window == Window.SHARED:
        if offset >= warp.shared_limit or offset + size > warp.shared_limit and how & How.WRITES:
            return
        if offset < me.watch.shared_floor:
            note(warp, What.BELOW_SHARED, pc, 0, lane, window << WINDOW_BITS | offset, size)
            return
        place, stride = me.shared.defined + (offset & ~3), 4
    else:
        if offset < warp.stack_limit or offset + size > STACK_TOP:
            return
        row = (offset - warp.stack_limit) // 4 * VECTOR_BYTES
        place, stride, me.local_low = me.local_defined + row + 4 * lane, VECTOR_BYTES, min(me.local_low, row)
    shift, mask = offset % 4 * 8, ALL_LANES if size >= 4 else (1 << 8 * size) - 1
    for word in range((size + 3) // 4):
        defined, slot = peek(place + word * stride, 4), word * WARP_SIZE + lane
        old, new = ~defined >> shift & mask, worker.operands[UNDEFINED + slot] & mask
        if how & How.READS and old:
            worker.results[slot] = old
            remember_origin(me, pc, lane, window << WINDOW_BITS | offset + 4 * word)
        if how & How.WRITES:
            new = new if how & How.REPLACES else mask if old | new else 0
            poke(place + word * stride, 4, (defined | mask << shift) & ~(new << shift))


@native
def remember_origin(me: Thread, pc: int, lane: int, address: int) -> None:
    me.origins[2 * lane], me.origins[2 * lane + 1], me.origin_lane = pc + 1, address, lane


@native
def on_outside_lane(warp: Warp, pc: int, lanes: int) -> None:
    """A shuffle has read lanes that take no part. The operand says which."""
    for lane in bits(lanes):
        remember_origin(Thread.at(warp.tool), pc, lane, warp.worker.operands[lane])


@native
def on_undefined(warp: Warp, pc: int, lanes: int, use: int) -> None:
    me, lane = Thread.at(warp.tool), lowest(lanes)
    origin = 2 * (lane if me.origins[2 * lane] else me.origin_lane)
    note(warp, What.UNDEFINED, pc, use, lane, me.origins[origin + 1], me.origins[origin] - 1)


@native
def on_undefined_store(warp: Warp, pc: int, lanes: int, size: int) -> None:
    """The operands are the offset, the window, and each word's undefined bits. Python decides if they are padding."""
    me, operands = Thread.at(warp.tool), warp.worker.operands
    for lane in bits(lanes):
        undefined = 0
        for byte in range(size):
            undefined |= (operands[(2 + byte // 4) * WARP_SIZE + lane] >> byte % 4 * 8 & 0xFF != 0) << byte
        origin = 2 * (lane if me.origins[2 * lane] else me.origin_lane)
        cause = (operands[WINDOWS + lane] << BYTE_MASK_BITS | undefined) << SIZE_BITS | size
        detail = operands[OFFSETS + lane] << ORIGIN_BITS | me.origins[origin]
        note(warp, What.UNDEFINED_STORE, pc, cause, lane, me.origins[origin + 1], detail)


@native
def on_hazard(warp: Warp, pc: int, lanes: int) -> None:
    note(warp, What.HAZARD, pc, 0, lowest(lanes), 0, 0)
