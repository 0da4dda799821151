"""What instrumented code calls before each access, and the bits of shared and local memory that are defined."""

from warplens.checks.watching import races
from warplens.checks.watching.races import OFFSETS, UNDEFINED, WINDOWS, How
from warplens.checks.watching.state import Shared, Thread, What, note
from warplens.codegen.intrinsics import bits, lowest, peek, poke
from warplens.codegen.native import native
from warplens.codegen.state import VECTOR_BYTES, Use, Warp
from warplens.machine.clusters import peer
from warplens.program.addresses import NARROW_MASK, NARROW_WINDOW_BITS, STACK_TOP, WINDOW_BITS, Window
from warplens.program.arch import ALL_LANES, WARP_SIZE

RANK_SHIFT = 16
"""A generic address's shared window comes with one more than its block's rank above this bit."""
_OPERAND_WORDS, _SAVED_WORDS = 10 * WARP_SIZE, 14 * WARP_SIZE


@native
def on_access(warp: Warp, pc: int, lanes: int, size: int, how: int, site: int, elsewhere: int) -> None:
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
            races.check(warp, pc, these, window, size, how, site)
            me.just_fenced = False
        if window == Window.SHARED or window == Window.LOCAL:
            left = _undefined_lanes(warp, these, size) if how == How.READS and window == Window.SHARED else these
            for lane in bits(left):
                _follow_bits(warp, pc, lane, window, size, how)
        lanes, me.shared = lanes & ~these, own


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
    on_access(warp, pc, lanes, size, how | worker.asynchronous << races.AGENT_SHIFT, me.watch.sites[pc], True)
    for i in range(_SAVED_WORDS):
        if i < _OPERAND_WORDS:
            worker.operands[i] = me.saved[i]
        else:
            worker.results[i - _OPERAND_WORDS] = me.saved[i]


@native
def _undefined_lanes(warp: Warp, lanes: int, size: int) -> int:
    """A quick look at a shared load, for the lanes that need a closer one."""
    offsets, defined, limit, left = warp.worker.operands, Thread.at(warp.tool).shared.defined, warp.shared_limit, 0
    for lane in bits(lanes):
        place = defined + min(offsets[lane], limit)
        known = peek(place, 4) if size <= 4 else peek(place, 8) & peek(place + size - 8, 8)
        left |= (known != (ALL_LANES if size <= 4 else -1)) << lane
    return left


@native
def _follow_bits(warp: Warp, pc: int, lane: int, window: int, size: int, how: int) -> None:
    me, worker, offset = Thread.at(warp.tool), warp.worker, warp.worker.operands[OFFSETS + lane]
    if window == Window.SHARED:
        if offset + size > warp.shared_limit:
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
def on_hazard(warp: Warp, pc: int, lanes: int) -> None:
    note(warp, What.HAZARD, pc, 0, lowest(lanes), 0, 0)
