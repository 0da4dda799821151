"""The slow path of loads, stores and atomics, which takes one lane at a time.

Every bad address is reported from here.
"""

from warplens.ir.effects import Space
from warplens.native.decorators import native
from warplens.native.intrinsics import bits, lowest, peek, poke
from warplens.native.processors import IS_X86
from warplens.program.addresses import CONSTANT_BANKS, NARROW_MASK, NARROW_WINDOW_BITS, STACK_TOP, WINDOW_BITS, Window
from warplens.program.arch import ALL_LANES, WARP_SIZE
from warplens.runtime.control.clusters import peer
from warplens.runtime.state import VECTOR_BYTES, Stop, UnitError, Use, Warp
from warplens.runtime.stops import stop
from warplens.runtime.units.segments import host_address_in_segments


@native
def full_address(warp: Warp, space: int, low: int, high: int) -> int:
    """Return a 64-bit address with its window, or its constant bank, in the high word.

    Shared and local addresses have only 24 bits.
    """
    if space == Space.SHARED or space == Space.LOCAL:
        return (Window.SHARED if space == Space.SHARED else Window.LOCAL) << WINDOW_BITS | low & NARROW_MASK
    if space == Space.GENERIC and not high and warp.worker.launch.narrow_windows:
        return low >> NARROW_WINDOW_BITS << WINDOW_BITS | low & NARROW_MASK
    return high << WINDOW_BITS | low


@native
def window_of(address: int) -> int:
    """Return an address's high word, without a sign."""
    return address >> WINDOW_BITS & ALL_LANES


@native
def host_address(warp: Warp, lane: int, space: int, address: int, size: int, use: int) -> int:
    """Return the host address of `size` bytes at a full address, or zero if they are not all valid for that use."""
    window = window_of(address)
    offset = address & ALL_LANES
    if space == Space.CONSTANT:
        valid = window < CONSTANT_BANKS and offset + size <= warp.banks[window].size
        return warp.banks[window].start + offset if valid else 0
    if window == Window.SHARED and space != Space.GLOBAL:
        rank = offset >> NARROW_WINDOW_BITS
        offset = offset & NARROW_MASK
        if offset + size > warp.shared_limit or rank >= warp.worker.launch.cluster_blocks:
            return 0
        return (warp.shared if space == Space.SHARED else Warp.at(peer(warp.block, rank).warps[0]).shared) + offset
    if window == Window.LOCAL and space != Space.GLOBAL:
        if offset < warp.stack_limit or offset + size > STACK_TOP:
            return 0
        return warp.local + (offset - warp.stack_limit) // 4 * VECTOR_BYTES + 4 * lane + offset % 4
    if window < warp.window_count and offset + size <= warp.windows[window].size:
        return warp.windows[window].start + offset
    return host_address_in_segments(warp, address, size, use == Use.STORE or use == Use.ATOMIC)


@native
def fail(warp: Warp, pc: int, lane: int, space: int, address: int, size: int, use: int, alignment: int) -> int:
    """Stop the worker for an access that is misaligned or else out of bounds. Return zero."""
    worker = warp.worker
    is_misaligned = address & alignment - 1
    worker.space = space
    worker.size = alignment if is_misaligned else size
    worker.use = use
    return stop(warp, pc, Stop.MISALIGNED if is_misaligned else Stop.OUT_OF_BOUNDS, lane, address)


@native
def misaligned(warp: Warp, pc: int, lanes: int, size: int, use: int) -> int:
    """Report a misaligned access to the global address whose two words are the operands."""
    lane = lowest(lanes)
    address = warp.worker.operands[WARP_SIZE + lane] << WINDOW_BITS | warp.worker.operands[lane]
    fail(warp, pc, lane, Space.GLOBAL, address, size, use, size)
    return True


@native
def allows_atomic(warp: Warp, pc: int, lane: int, host: int, size: int) -> int:
    """Return whether the processor can update a host address atomically, and stop the worker if not.

    An array's device address is always aligned, but a slice of it may start anywhere on the host.
    """
    return True if IS_X86 or not host & size - 1 else stop(warp, pc, Stop.UNIT_ERROR, lane, UnitError.HOST_ALIGNMENT)


@native
def lane_by_lane(warp: Warp, pc: int, lanes: int, space: int, size: int, use: int) -> int:
    """Check and carry out an access for each of `lanes`. Return zero after a fault.

    An atomic is only checked here, and its host addresses are left in `WorkerState.hosts`.
    """
    worker = warp.worker
    for lane in bits(lanes):
        address = full_address(warp, space, worker.low[lane], worker.high[lane])
        skipped = address & size - 1 if use == Use.PARTIAL_LOAD else 0
        address -= skipped
        if use == Use.LOAD and size > 4 and window_of(address) == Window.SHARED and space != Space.CONSTANT:
            # The compiler widens loads past the end of shared memory, which a GPU allocates in larger pieces.
            overrun = (address & NARROW_MASK) + size - warp.shared_limit
            skipped = overrun if overrun > 0 and overrun < size else 0
        host = host_address(warp, lane, space, address, size - skipped, use)
        is_local = window_of(address) == Window.LOCAL and space != Space.CONSTANT
        if not host or address & size - 1 or is_local and use == Use.ATOMIC:
            return fail(warp, pc, lane, space, address, size - skipped, use, size)
        worker.hosts[lane] = host
        if use != Use.ATOMIC:
            _move(warp, lane, size, size - skipped, VECTOR_BYTES if is_local else 4, use == Use.STORE)
        elif not allows_atomic(warp, pc, lane, host, size):
            return False
    return True


@native
def _move(warp: Warp, lane: int, size: int, valid: int, stride: int, is_store: int) -> None:
    """Copy one lane's words between memory and `WorkerState.data`. A load gives zeros past the first `valid` bytes."""
    data = warp.worker.data
    for word in range((size + 3) // 4):
        host = warp.worker.hosts[lane] + word * stride
        slot = word * WARP_SIZE + lane
        count = valid - 4 * word
        if is_store and count >= 4:
            poke(host, 4, data[slot])
        elif is_store:
            for byte in range(count):
                poke(host + byte, 1, data[slot] >> 8 * byte)
        elif count >= 4:
            data[slot] = peek(host, 4)
        else:
            data[slot] = 0
            for byte in range(count):
                data[slot] |= peek(host + byte, 1) << 8 * byte
