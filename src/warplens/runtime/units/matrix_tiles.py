"""Read matrices from shared memory, as a descriptor gives them to the matrix units of Hopper and Blackwell.

A descriptor has the start, the leading and the stride offsets in chunks, a base offset and the swizzle. A *core* matrix
is eight rows of A, or eight columns of B, by one chunk of their depth. Copied to a row of the operands, a core is a
fragment for `mma`. Observers are notified of a read only if `notifies` is set.
"""

from enum import IntEnum

from warplens.native.decorators import native, noinline
from warplens.native.intrinsics import lowest, peek, peek_row, poke, poke_row, transpose
from warplens.program.addresses import NARROW_WINDOW_BITS, WINDOW_BITS, Window
from warplens.runtime.control.clusters import peer
from warplens.runtime.state import Use, Warp
from warplens.runtime.units import bulk
from warplens.runtime.units.bulk import CHUNK

SWIZZLE = 61
"""The position of a descriptor's swizzle field. Only Blackwell has the field's lowest bit."""
WIDE_ATOMS = 1
"""The code of the 128-byte swizzle that moves 32 bytes at a time."""


class Packing(IntEnum):
    """The bits of each narrow element, where 16 of them are packed at the start of each chunk."""

    NONE = 0
    FOUR = 4
    SIX = 6


@native
def _span(descriptor: int) -> int:
    """Return the width in bytes of a descriptor's swizzle pattern, which is one chunk if it has none."""
    swizzle = descriptor >> SWIZZLE & 7
    return 256 >> max(swizzle >> 1, 1) if swizzle else CHUNK


@native
def _offset(descriptor: int, offset: int) -> int:
    """Return the offset in shared memory of a matrix's byte, after swizzling."""
    base = (descriptor >> 49 & 7) << 7
    atom = 2 * CHUNK if descriptor >> SWIZZLE & 7 == WIDE_ATOMS else CHUNK
    return bulk.swizzled(((descriptor & 0x3FFF) << 4) + offset - base, _span(descriptor), atom) + base


@native
@noinline
def _host(warp: Warp, pc: int, rank: int, offset: int, size: int, notifies: int) -> int:
    """Return the host address of some bytes in the shared memory of the block with a rank, or zero after a fault."""
    address = Window.SHARED << WINDOW_BITS | rank << NARROW_WINDOW_BITS | offset
    if offset + size > warp.shared_limit:
        return bulk.locate(warp, pc, address, size, Use.LOAD, size)
    if notifies and warp.observers:
        bulk.notify(warp, pc, address, size, Use.LOAD, bulk.MATRIX_UNIT)
    return (warp.shared if rank == warp.block.rank else Warp.at(peer(warp.block, rank).warps[0]).shared) + offset


@native
def _load_lines(
    warp: Warp, pc: int, rank: int, descriptor: int, start: int, count: int, target: int, notifies: int
) -> int:
    """Copy one chunk from each of `count` consecutive lines of the swizzle pattern. Return True after a fault."""
    span = _span(descriptor)
    end = (_offset(descriptor, start + 7 * span) | span - 1) + CHUNK
    shared = warp.shared
    if count == 8 and end <= warp.shared_limit and not warp.observers and rank == warp.block.rank:
        for line in range(8):
            poke_row(target + line * CHUNK, 2, peek_row(shared + _offset(descriptor, start + line * span), 2))
        return False
    for line in range(count):
        host = _host(warp, pc, rank, _offset(descriptor, start + line * span), CHUNK, notifies)
        if not host:
            return True
        poke_row(target + line * CHUNK, 2, peek_row(host, 2))
    return False


@native
def load_core(
    warp: Warp, pc: int, rank: int, descriptor: int, first: int, chunk: int, target: int, notifies: int
) -> int:
    """Copy a core to `target` from a matrix whose depth runs along memory. Return True after a fault.

    The core starts at the row or column `first`, and is in the shared memory of the block with the rank `rank`.
    """
    span = _span(descriptor)
    leading = (descriptor >> 16 & 0x3FFF) << 4
    stride = (descriptor >> 32 & 0x3FFF) << 4
    across = (chunk * CHUNK & span - 1) + (chunk * CHUNK >> lowest(span)) * leading
    start = (first >> 3) * stride + across
    skipped = first & 7
    if _load_lines(warp, pc, rank, descriptor, start + skipped * span, 8 - skipped, target, notifies):
        return True
    rest = target + (8 - skipped) * CHUNK
    return skipped and _load_lines(warp, pc, rank, descriptor, start + stride, skipped, rest, notifies)


@native
def load_transposed_core(
    warp: Warp, pc: int, rank: int, descriptor: int, first: int, chunk: int, target: int, notifies: int, size: int
) -> int:
    """Do as `load_core` does, for a matrix whose rows or columns run along memory. Its elements have `size` bytes."""
    span = _span(descriptor)
    leading = (descriptor >> 16 & 0x3FFF) << 4
    stride = (descriptor >> 32 & 0x3FFF) << 4
    lines = 4 if descriptor >> SWIZZLE & 7 == WIDE_ATOMS else 8
    across = (first * size & span - 1) + (first * size >> lowest(span)) * (stride if span == CHUNK else leading)
    down = leading if span == CHUNK else stride
    if size == 2 and lines == 8:
        failed = _load_lines(warp, pc, rank, descriptor, across + chunk * down, 8, target, notifies)
        transpose(target, 2)
        return failed
    width = min(8 * size, CHUNK)
    for line in range(CHUNK // size):
        depth = chunk * CHUNK // size + line
        offset = across + depth % lines * span + depth // lines * down
        for piece in range(8 * size // width):
            host = _host(warp, pc, rank, _offset(descriptor, offset + piece * width), width, notifies)
            if not host:
                return True
            for i in range(width // size):
                bulk.write(target + (4 * piece + i) * CHUNK + line * size, size, bulk.read(host + i * size, size))
    return False


@native
def unpack_core(core: int, packing: int) -> None:
    """Widen each narrow element of a core to a byte, with its sign in bit 5."""
    for line in range(8):
        place = core + line * CHUNK
        low = peek(place, 8)
        high = peek(place + packing, 8)
        for i in range(CHUNK):
            element = (low if i < 8 else high) >> i % 8 * packing & (1 << packing) - 1
            poke(place + i, 1, element << Packing.SIX - packing)
