"""Compute one warp's part of a warpgroup's matrix product: its 16 rows, eight columns at a time."""

from enum import IntFlag

from warplens.native.decorators import native
from warplens.native.intrinsics import ROW, invoke, peek_row, poke_row
from warplens.program.arch import WARP_SIZE
from warplens.runtime.control.clusters import WARPGROUP
from warplens.runtime.state import VECTOR_BYTES, Warp
from warplens.runtime.units import bulk, matrix_tiles
from warplens.runtime.units.product_layout import OperandRow


class ProductForm(IntFlag):
    """The variations of a warpgroup's matrix instruction."""

    A_IN_REGISTERS = 1
    A_TRANSPOSED = 2
    B_TRANSPOSED = 4
    ADDS = 8
    SPARSE = 16


@native
def _load_core(warp: Warp, pc: int, descriptor: int, transposed: int, tile: int, chunk: int, row: int) -> int:
    """Load a core matrix from shared memory into a row of the operands. Return True after a fault."""
    target = warp.worker.operands.address + row * VECTOR_BYTES
    descriptor &= ~(1 << matrix_tiles.SWIZZLE)
    rank = warp.block.rank
    if transposed:
        return matrix_tiles.load_transposed_core(warp, pc, rank, descriptor, 8 * tile, chunk, target, True, 2)
    return matrix_tiles.load_core(warp, pc, rank, descriptor, 8 * tile, chunk, target, True)


@native
def copy_registers(target: int, source: int, count: int, kept: int) -> None:
    """Copy `count` vector registers between host addresses, ANDed with `kept`."""
    for i in range(count * VECTOR_BYTES // (8 * ROW)):
        poke_row(target + 8 * ROW * i, 8, peek_row(source + 8 * ROW * i, 8) & kept)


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
    """Multiply into the registers from `result` on, adding those from `addend` on. Return True after a fault.

    `product` is the routine for 16 by 8 results, which fill `each` registers. `signs` is XORed into A. The operands are
    the four registers of A, if it is in registers, and then the metadata of a sparse A.
    """
    operands = warp.worker.operands
    results = warp.worker.results
    for lane in range(WARP_SIZE if form & ProductForm.SPARSE else 0):
        operands[OperandRow.METADATA * WARP_SIZE + lane] = operands[OperandRow.B * WARP_SIZE + lane]
    if not form & ProductForm.A_IN_REGISTERS:
        for row in range(OperandRow.B):
            tile = warp.number % WARPGROUP * 2 + row % 2
            if _load_core(warp, pc, a_high << 32 | a_low, form & ProductForm.A_TRANSPOSED, tile, row // 2, row):
                return True
    if signs:
        for i in range(OperandRow.B * WARP_SIZE):
            operands[i] ^= signs
    for tile in range(columns // 8):
        for chunk in range(4 if form & ProductForm.SPARSE else 2):
            if _load_core(
                warp, pc, b_high << 32 | b_low, form & ProductForm.B_TRANSPOSED, tile, chunk, OperandRow.B + chunk
            ):
                return True
        source = (addend + tile * each) * VECTOR_BYTES
        target = (result + tile * each) * VECTOR_BYTES
        kept = -1 if form & ProductForm.ADDS else 0
        copy_registers(operands.address + OperandRow.C * VECTOR_BYTES, warp.registers.address + source, each, kept)
        invoke(product, warp.address, pc, lanes)
        copy_registers(warp.registers.address + target, results.address, each, -1)
    bulk.flush(warp, pc)
    warp.matrices += 1
    return False
