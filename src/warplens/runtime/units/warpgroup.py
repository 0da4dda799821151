"""One warp's part of a warpgroup's matrix product: its 16 rows, eight columns at a time."""

from enum import IntFlag

from warplens.native.intrinsics import invoke, peek, poke
from warplens.native.marks import native
from warplens.program.addresses import NARROW_WINDOW_BITS, WINDOW_BITS, Window
from warplens.program.arch import WARP_SIZE
from warplens.runtime.control.clusters import WARPGROUP
from warplens.runtime.state import VECTOR_BYTES, Use, Warp
from warplens.runtime.units import bulk
from warplens.runtime.units.bulk import CHUNK

_B_ROWS = 4
_C_ROWS = 6


class ProductForm(IntFlag):
    A_IN_REGISTERS = 1
    A_TRANSPOSED = 2
    B_TRANSPOSED = 4
    ADDS = 8


@native
def _load_core(warp: Warp, pc: int, descriptor: int, transposed: int, tile: int, half: int, row: int) -> int:
    """Put eight rows or columns of a factor, and one half of their depth, in a row of the operands. True after a fault.

    The descriptor has the start, the leading and the stride offsets in chunks, a base offset and the swizzle.
    """
    start = (descriptor & 0x3FFF) << 4
    leading = (descriptor >> 16 & 0x3FFF) << 4
    stride = (descriptor >> 32 & 0x3FFF) << 4
    swizzle = descriptor >> 62 & 3
    span = 256 >> swizzle if swizzle else CHUNK
    base = (descriptor >> 49 & 7) << 7
    if span == CHUNK:
        start += tile * stride + half * leading
    elif transposed:
        start += tile % (span // CHUNK) * CHUNK + tile // (span // CHUNK) * leading + half * stride
    else:
        start += tile * stride + half * CHUNK
    target = warp.worker.operands.address + row * VECTOR_BYTES
    own = Window.SHARED << WINDOW_BITS | warp.block.rank << NARROW_WINDOW_BITS
    for line in range(8):
        offset = bulk.swizzled(start + line * span - base, span) + base
        if offset + CHUNK > warp.shared_limit:
            return not bulk.locate(warp, pc, own | offset, CHUNK, Use.LOAD, CHUNK)
        if transposed:
            for i in range(8):
                poke(target + i * CHUNK + 2 * line, 2, peek(warp.shared + offset + 2 * i, 2))
        else:
            for i in range(2):
                poke(target + line * CHUNK + 8 * i, 8, peek(warp.shared + offset + 8 * i, 8))
        if warp.observers:
            bulk.tell(warp, pc, own | offset, CHUNK, Use.LOAD, bulk.MATRIX_UNIT)
    return False


@native
def multiply(
    warp: Warp,
    pc: int,
    lanes: int,
    product: int,
    a_low: int,
    a_high: int,
    b_low: int,
    b_high: int,
    form: int,
    signs: int,
    columns: int,
    each: int,
    result: int,
    addend: int,
) -> int:
    """`product` is the routine for 16 by 8 results, which fill `each` registers. `signs` flips those of A."""
    operands = warp.worker.operands
    results = warp.worker.results
    if not form & ProductForm.A_IN_REGISTERS:
        for row in range(_B_ROWS):
            tile = warp.number % WARPGROUP * 2 + row % 2
            if _load_core(warp, pc, a_high << 32 | a_low, form & ProductForm.A_TRANSPOSED, tile, row // 2, row):
                return True
    if signs:
        for i in range(_B_ROWS * WARP_SIZE):
            operands[i] ^= signs
    for tile in range(columns // 8):
        for half in range(2):
            if _load_core(warp, pc, b_high << 32 | b_low, form & ProductForm.B_TRANSPOSED, tile, half, _B_ROWS + half):
                return True
        source = (addend + tile * each) * VECTOR_BYTES
        target = (result + tile * each) * VECTOR_BYTES
        for i in range(each * VECTOR_BYTES // 8):
            value = peek(warp.registers.address + source + 8 * i, 8) if form & ProductForm.ADDS else 0
            poke(operands.address + _C_ROWS * VECTOR_BYTES + 8 * i, 8, value)
        invoke(product, warp.address, pc, lanes)
        for i in range(each * VECTOR_BYTES // 8):
            poke(warp.registers.address + target + 8 * i, 8, peek(results.address + 8 * i, 8))
    bulk.flush(warp, pc)
    warp.matrices += 1
    return False
