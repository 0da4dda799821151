"""Native code that keeps the tags of shared and local memory, and that notices a tag on its way to global memory."""

from warplens.checks.dynamic.floats.state import (
    MEMORY_HAS_TAGS,
    MOST_CHUNKS,
    MOST_THREADS,
    SPECIAL_BYTE,
    Birth,
    FloatState,
    float_warp,
)
from warplens.native.decorators import native, noinline
from warplens.native.intrinsics import bits, peek, poke, popcount
from warplens.native.records import size_of
from warplens.program.addresses import NARROW_MASK, NARROW_WINDOW_BITS, STACK_TOP, Window
from warplens.program.arch import ALL_LANES, WARP_SIZE
from warplens.runtime.control.clusters import peer
from warplens.runtime.state import Block, ScratchOwner, Use, Warp, register_offset
from warplens.runtime.units import bulk
from warplens.runtime.units.access import full_address, host_address, window_of

SLACK_BYTES = 32
"""The tags of a memory are followed by this many bytes, since a wide load may go past its end."""
_FLAG = register_offset(MEMORY_HAS_TAGS)
_BIRTH_WORDS = size_of(Birth) // 8


@native
def _clear(address: int, size: int) -> None:
    for word in range((size + 7) // 8):
        poke(address + 8 * word, 8, 0)


@native
def may_have_tags(warp: Warp) -> int:
    """Whether the memory that a warp can reach may have any tags."""
    return peek(warp.address + _FLAG, 4)


@native
def start_block(state: FloatState, block: Block) -> None:
    """Give a new block's warps their state, and clear any tags that the slot's last block left in memory."""
    for number in bits(block.alive):
        warp = Warp.at(block.warps[number])
        float_warp(warp).state = state
        if may_have_tags(warp):
            poke(warp.address + _FLAG, 4, 0)
            _clear(float_warp(warp).stack_tags.address, WARP_SIZE * (STACK_TOP - warp.stack_limit))
            _clear(block.scratch[ScratchOwner.FLOATS], 0 if number else state.tensor_bytes + warp.shared_limit)


@native
def flag_cluster(warp: Warp) -> None:
    """Tell every warp that can reach this warp's shared memory that the memory has tags."""
    launch = warp.worker.launch
    for rank in range(launch.cluster_blocks):
        for number in range((launch.threads + WARP_SIZE - 1) // WARP_SIZE):
            poke(peer(warp.block, rank).warps[number] + _FLAG, 4, 1)


@native
def tags_at(warp: Warp, lane: int, space: int, address: int) -> int:
    """Return the host address of the tags for a valid address, or zero if that is in global memory."""
    host = host_address(warp, lane, space, address, 1, Use.LOAD)
    offset = address & NARROW_MASK
    if host and window_of(address) == Window.LOCAL:
        return float_warp(warp).stack_tags.address + (lane + 1) * (STACK_TOP - warp.stack_limit) + offset - STACK_TOP
    if not host or window_of(address) != Window.SHARED:
        return 0
    block = (
        warp.block if host == warp.shared + offset else peer(warp.block, (address & ALL_LANES) >> NARROW_WINDOW_BITS)
    )
    return block.scratch[ScratchOwner.FLOATS] + float_warp(warp).state.tensor_bytes + offset


@native
def _birth_behind(state: FloatState, warp: Warp, lane: int, tag: int) -> Birth:
    """Return the birth with a tag that is nearest to a thread: its own, its warp's, its block's, or else the last."""
    first = tag * MOST_THREADS
    own = warp.number * WARP_SIZE + lane
    for distance in range(MOST_THREADS):
        if state.births[first + (own ^ distance)].block == warp.block.index + 1:
            return state.births[first + (own ^ distance)]
    return state.births[first + state.latest[tag]]


@native
def _escape(warp: Warp, pc: int, lane: int, tag: int, address: int) -> None:
    """Record that what a thread stores to an address of global memory has a tag."""
    state = float_warp(warp).state
    escape = state.escapes[tag]
    escape.count += 1
    if escape.count == 1:
        escape.order = state.escaped
        escape.pc = pc
        escape.location = address
        state.escaped += 1
        birth = _birth_behind(state, warp, lane, tag)
        is_own = birth.thread == warp.number * WARP_SIZE + lane
        for thread in range(0 if is_own else MOST_THREADS):
            escape.candidates += state.births[tag * MOST_THREADS + thread].block == birth.block
        for word in range(_BIRTH_WORDS):
            poke(escape.birth.address + 8 * word, 8, peek(birth.address + 8 * word, 8))


@native
def store_word(warp: Warp, pc: int, lane: int, space: int, address: int, size: int, word: int, tags: int) -> None:
    """Store the tags of one word of an access. A byte that integer arithmetic has made ordinary loses its tag here."""
    target = tags_at(warp, lane, space, address)
    for byte in range(min(size, 4)):
        tag = tags >> 8 * byte & 0xFF if word >> 8 * byte & SPECIAL_BYTE == SPECIAL_BYTE else 0
        if target:
            poke(target + byte, 1, tag)
        elif tag:
            _escape(warp, pc, lane, tag, address & -size)


@native
@noinline
def on_store(warp: Warp, pc: int, lanes: int, space: int, size: int) -> int:
    """Follow a store. The rows have the two words of its address, and then each stored word and its tags."""
    rows = warp.worker.operands
    any_kept = 0
    for lane in bits(lanes):
        address = full_address(warp, space, rows[lane], rows[WARP_SIZE + lane])
        for i in range((size + 3) // 4):
            tags = rows[(3 + 2 * i) * WARP_SIZE + lane]
            store_word(warp, pc, lane, space, address + 4 * i, size, rows[(2 + 2 * i) * WARP_SIZE + lane], tags)
            any_kept |= tags if window_of(address) == Window.SHARED or window_of(address) == Window.LOCAL else 0
    if any_kept:
        flag_cluster(warp)
    return False


@native
@noinline
def on_load(warp: Warp, pc: int, lanes: int, space: int, size: int) -> int:
    """Return the tags of the words that a load has read. The rows have the two words of its address."""
    rows = warp.worker.operands
    for lane in bits(lanes):
        source = tags_at(warp, lane, space, full_address(warp, space, rows[lane], rows[WARP_SIZE + lane]))
        for i in range((size + 3) // 4 if source else 0):
            warp.worker.results[i * WARP_SIZE + lane] = bulk.read(source + 4 * i, min(size, 4))
    return False


@native
def follow_copy(state: FloatState, warp: Warp, pc: int, lanes: int, space: int, size: int, use: int) -> None:
    """Move the tags of a bulk copy. The unit reports each batch of loads just before its stores, in the same lanes."""
    worker = warp.worker
    for lane in bits(lanes):
        address = full_address(warp, space, worker.low[lane], worker.high[lane])
        source = tags_at(warp, lane, space, address)
        host = host_address(warp, lane, space, address, size, Use.LOAD)
        if use == Use.LOAD:
            state.sources[lane] = host
        for i in range((size + 3) // 4 if host else 0):
            if use == Use.LOAD:
                state.copied[4 * lane + i] = bulk.read(source + 4 * i, min(size, 4)) if source else 0
            else:
                tags = state.copied[4 * lane + i] if state.copied_lanes >> lane & 1 else 0
                store_word(warp, pc, lane, space, address + 4 * i, size, bulk.read(host + 4 * i, min(size, 4)), tags)
    state.copied_lanes = lanes if use == Use.LOAD else 0


@native
def on_unit_access(state: FloatState, warp: Warp, pc: int, lanes: int, space: int, size: int, use: int) -> None:
    """Note which chunks the matrix unit has read, and move the tags of what the copy unit has moved."""
    worker = warp.worker
    if worker.asynchronous == bulk.MATRIX_UNIT:
        if state.chunk_count <= MOST_CHUNKS - WARP_SIZE:
            for lane in bits(lanes):
                state.chunks[state.chunk_count + lane] = worker.high[lane] << 32 | worker.low[lane]
            state.chunk_count += popcount(lanes)
    elif may_have_tags(warp):
        follow_copy(state, warp, pc, lanes, space, size, use)
