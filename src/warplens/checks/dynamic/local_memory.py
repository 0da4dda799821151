"""Track which bits of local memory are defined. As in that memory, the 32 lanes' words lie side by side."""

from warplens.checks.dynamic.modes import AccessMode
from warplens.checks.dynamic.state import OFFSETS, UNDEFINED, remember_origin, watched_warp
from warplens.native.decorators import native, noinline
from warplens.native.intrinsics import ROW, any_in, bits, lowest, peek, peek_row, poke, poke_row, positions
from warplens.program.addresses import STACK_TOP, WINDOW_BITS, Window
from warplens.program.arch import ALL_LANES, WARP_SIZE
from warplens.runtime.state import VECTOR_BYTES, Warp


@native
@noinline
def track(warp: Warp, pc: int, lanes: int, size: int, mode: int) -> None:
    """Read or update the defined bits for an access. One outside the stack is skipped, since it faults by itself."""
    if not _track_spill(warp, lanes, size, mode):
        for lane in bits(lanes):
            _track_lane(warp, pc, lane, size, mode)


@native
def _first_row(warp: Warp, offset: int, size: int) -> int:
    """Return the address of the bits of all lanes' words at an offset, or 0 if an access there leaves the stack."""
    watched = watched_warp(warp)
    if offset < warp.stack_limit or offset + size > STACK_TOP:
        return 0
    row = (offset - warp.stack_limit) // 4 * VECTOR_BYTES
    watched.local_low = min(watched.local_low, row)
    return watched.local_defined + row


@native
def _track_spill(warp: Warp, lanes: int, size: int, mode: int) -> int:
    """Track a store, or a load of defined bits, of whole words at one offset. Return whether the access is one."""
    operands = warp.worker.operands
    offset = operands[OFFSETS + lowest(lanes)]
    if size < 4 or offset % 4 or mode & AccessMode.ATOMIC:
        return False
    differences = positions() & 0
    for row in range(WARP_SIZE // ROW):
        is_active = -(lanes >> ROW * row >> positions() & 1)
        differences |= (peek_row(operands.address + 4 * ROW * row, 4) ^ offset) & is_active
    first = 0 if any_in(differences) else _first_row(warp, offset, size)
    if not first:
        return False
    for row in range(size // 4 * WARP_SIZE // ROW):
        is_active = -(lanes >> ROW * row % WARP_SIZE >> positions() & 1)
        defined = peek_row(first + 4 * ROW * row, 4)
        if mode & AccessMode.WRITES:
            undefined = peek_row(operands.address + 4 * (UNDEFINED + ROW * row), 4)
            poke_row(first + 4 * ROW * row, 4, defined ^ (defined ^ ~undefined) & is_active)
        else:
            differences |= (defined ^ ALL_LANES) & is_active
    return not any_in(differences)


@native
def _track_lane(warp: Warp, pc: int, lane: int, size: int, mode: int) -> None:
    worker = warp.worker
    offset = worker.operands[OFFSETS + lane]
    first = _first_row(warp, offset, size)
    shift = offset % 4 * 8
    mask = ALL_LANES if size >= 4 else (1 << 8 * size) - 1
    for word in range((size + 3) // 4 if first else 0):
        slot = word * WARP_SIZE + lane
        defined = peek(first + 4 * slot, 4)
        old = ~defined >> shift & mask
        new = worker.operands[UNDEFINED + slot] & mask
        if mode & AccessMode.READS and old:
            worker.results[slot] = old
            remember_origin(watched_warp(warp), pc, lane, Window.LOCAL << WINDOW_BITS | offset + 4 * word)
        if mode & AccessMode.WRITES:
            new = new if mode & AccessMode.REPLACES else mask if old | new else 0
            poke(first + 4 * slot, 4, (defined | mask << shift) & ~(new << shift))
