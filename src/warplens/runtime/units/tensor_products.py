"""Blackwell's matrix product into tensor memory, a tile of 16 lanes and 8 columns at a time.

Each group of lanes has 16 rows of the result. With fewer than 128 rows in a block, either every other group stays idle,
or the groups share out the columns too.
"""

from enum import IntFlag
from typing import Annotated

from warplens.native.decorators import native
from warplens.native.intrinsics import bits, invoke, lowest, poke, popcount
from warplens.native.records import Array, Record, Words
from warplens.program.arch import TENSOR_LANES, WARP_SIZE
from warplens.runtime import events
from warplens.runtime.state import VECTOR_BYTES, TensorUse, UnitError, Warp
from warplens.runtime.units import bulk, matrix_tiles, tensor_memory
from warplens.runtime.units.bulk import CHUNK
from warplens.runtime.units.matrix_tiles import Packing
from warplens.runtime.units.product_layout import RIGHT_SCALE_CHOICE, DescriptorField, OperandRow
from warplens.runtime.units.tensor_memory import ALL_GROUPS, COLUMN_MASK, GROUP, fail

_PRODUCT_ROW = 24  # The `Product` lies among the operands, past those that the routine and observers use.
_F16, _F32, _S32 = range(3)
_TF32 = 2
_E2M3, _E2M1 = 3, 5
_ABSOLUTE_LEADING = 52


class ProductMode(IntFlag):
    """What the instruction itself says about a product. The first four flags are the kinds of factors."""

    WIDE_FLOATS = 1
    BYTE_FLOATS = 2
    INTEGERS = 4
    NIBBLES = 8
    PAIR = 16
    A_IN_TENSOR_MEMORY = 32
    SCALED = 64
    WEIGHT_STATIONARY = 128
    ADDS = 256


class Product(Record):
    """The parameters of the product that is being computed.

    `masks` has the lanes to leave unchanged or, if weights are stationary, the columns of B that count as zero.
    `owners` is the mask of the blocks that take part. `rows` is the number of rows in one block, `width` the number of
    columns in one group, and `size` the bytes of a factor.
    """

    warp: Warp
    pc: int
    mode: int
    descriptor: int
    routine: int
    a: int
    b: int
    result: int
    metadata: int
    left_scales: int
    right_scales: int
    masks: Annotated[Array[int], 4]
    owners: int
    rows: int
    columns: int
    width: int
    groups: int
    size: int


@native
def descriptor_field(product: Product, position: int, size: int) -> int:
    """Extract a field of `size` bits from the instruction descriptor."""
    return product.descriptor >> position & (1 << size) - 1


@native
def _packing(product: Product, position: int) -> int:
    """Return the `Packing` of the factor whose type is at a position in the instruction descriptor."""
    type = descriptor_field(product, position, 3)
    if not product.mode & ProductMode.BYTE_FLOATS or type < _E2M3:
        return Packing.NONE
    return Packing.FOUR if type == _E2M1 else Packing.SIX


@native
def _has_valid_types(product: Product) -> int:
    """Return whether the kind of product allows the descriptor's types. Each mask has a bit for each allowed code."""
    both = 1 << descriptor_field(product, DescriptorField.LEFT_TYPE, 3) | 1 << descriptor_field(
        product, DescriptorField.RIGHT_TYPE, 3
    )
    total = _F32 if product.mode & ProductMode.SCALED else descriptor_field(product, DescriptorField.TOTAL, 2)
    if product.mode & ProductMode.INTEGERS:
        return total == _S32 and not both & ~0b11
    if product.mode & ProductMode.NIBBLES:
        return both == 0b10
    if product.mode & ProductMode.BYTE_FLOATS:
        return total < _S32 and not both & ~0b111011
    return both == 1 if total == _F16 else total == _F32 and (both == 1 << _TF32 or not both & ~0b11)


@native
def _decode_shape(product: Product) -> int:
    """Decode and check the product's shape, and share it out among the groups of lanes. Return True after a fault."""
    blocks = popcount(product.owners)
    stationary = product.mode & ProductMode.WEIGHT_STATIONARY
    product.rows = GROUP * descriptor_field(product, DescriptorField.ROWS, 5) // blocks
    product.columns = product.width = 8 * descriptor_field(product, DescriptorField.COLUMNS, 6)
    product.groups = ALL_GROUPS
    product.size = (
        (4 if descriptor_field(product, DescriptorField.LEFT_TYPE, 3) == _TF32 else 2)
        if product.mode & ProductMode.WIDE_FLOATS
        else 1
    )
    has_rows = product.rows == 128 or product.rows == 64 or product.rows == 32 and stationary
    if has_rows and product.rows < TENSOR_LANES:
        if stationary or blocks == 2 and not descriptor_field(product, DescriptorField.SPARSE, 1):
            product.width = product.columns * product.rows // TENSOR_LANES
        else:
            product.groups = 0x55 << (product.result >> 20 & 1)
    has_columns = 0 < product.columns <= 256 and not product.columns % (8 * blocks) and not product.width % 8
    if not (has_rows and has_columns and _has_valid_types(product)):
        return fail(product.warp, product.pc, UnitError.PRODUCT_DESCRIPTOR)
    is_unusual = product.mode & ProductMode.SCALED and (
        product.rows < TENSOR_LANES or descriptor_field(product, DescriptorField.DEEPER, 1)
    )
    shifts_across = (
        stationary and product.masks[0] >> 56 & 7 and descriptor_field(product, DescriptorField.RIGHT_TRANSPOSED, 1)
    )
    if is_unusual or shifts_across or (product.a | product.b) >> _ABSOLUTE_LEADING & 1:
        return fail(product.warp, product.pc, UnitError.PRODUCT_NOT_MODELLED)
    return False


@native
def _row(product: Product, row: int) -> Words:
    """Return a row of the routine's operands."""
    return Words.at(product.warp.worker.operands.address + row * VECTOR_BYTES)


@native
def _fill(product: Product, row: int, word: int) -> None:
    for lane in range(WARP_SIZE):
        _row(product, row)[lane] = word


@native
def _read(product: Product, rank: int, group: int, address: int, count: int) -> Words:
    """Return some columns of tensor memory, from the first lane of a group on. The address is zero after a fault."""
    cells = tensor_memory.columns(product.warp, product.pc, rank, 1 << group, address, count, TensorUse.READ)
    return Words.at(cells.address + 4 * GROUP * group if cells.address else 0)


@native
def _load_core(product: Product, rank: int, is_right: int, first: int, chunk: int, row: int, notifies: int) -> int:
    """Load a core matrix of A, or of B if `is_right`, into a row of the operands. Return True after a fault."""
    descriptor = product.b if is_right else product.a
    core = _row(product, row).address
    if descriptor_field(product, DescriptorField.LEFT_TRANSPOSED + is_right, 1):
        return matrix_tiles.load_transposed_core(
            product.warp, product.pc, rank, descriptor, first, chunk, core, notifies, product.size
        )
    failed = matrix_tiles.load_core(product.warp, product.pc, rank, descriptor, first, chunk, core, notifies)
    packing = _packing(product, DescriptorField.RIGHT_TYPE if is_right else DescriptorField.LEFT_TYPE)
    if packing:
        matrix_tiles.unpack_core(core, packing)
    return failed


@native
def _signs(product: Product) -> int:
    """Return the mask of the sign bits in a word of A."""
    if product.mode & ProductMode.WIDE_FLOATS:
        return 0x80000000 if product.size == 4 else 0x80008000
    return (
        0x88888888
        if product.mode & ProductMode.NIBBLES
        else 0x20202020
        if _packing(product, DescriptorField.LEFT_TYPE)
        else 0x80808080
    )


@native
def _load_left(product: Product, rank: int, group: int) -> int:
    """Load a group's rows of A into the operands, with any negation and metadata. Return True after a fault."""
    first = GROUP * (group % (product.rows // GROUP) if product.groups == ALL_GROUPS else group // 2)
    if product.mode & ProductMode.A_IN_TENSOR_MEMORY:
        cells = _read(product, rank, group, product.a, 8)
        if not cells.address:
            return True
        for row in range(OperandRow.B):
            for lane in range(WARP_SIZE):
                _row(product, row)[lane] = cells[(row // 2 * 4 + lane % 4) * TENSOR_LANES + row % 2 * 8 + lane // 4]
    else:
        for row in range(OperandRow.B):
            if _load_core(product, rank, False, first + row % 2 * 8, row // 2, row, True):
                return True
    if descriptor_field(product, DescriptorField.NEGATES_LEFT, 1) != descriptor_field(
        product, DescriptorField.NEGATES_RIGHT, 1
    ):
        for i in range(OperandRow.B * WARP_SIZE):
            _row(product, OperandRow.A)[i] ^= _signs(product)
    return descriptor_field(product, DescriptorField.SPARSE, 1) and _load_metadata(product, rank, group)


@native
def _load_metadata(product: Product, rank: int, group: int) -> int:
    """Load a group's sparsity metadata. Return True after a fault.

    Wide elements have one column of metadata, in the order of `mma`, and narrow ones have two.
    """
    is_wide = product.size > 1
    selector = descriptor_field(product, DescriptorField.METADATA, 2) if is_wide else 0
    cells = _read(product, rank, group, product.metadata + selector, 1 if is_wide else 2)
    for lane in range(WARP_SIZE if cells.address else 0):
        column = 0 if is_wide else lane // 2 % 2
        _row(product, OperandRow.METADATA)[lane] = cells[column * TENSOR_LANES + lane % 2 * 8 + lane // 4]
    return not cells.address


@native
def _load_scales(product: Product, rank: int, group: int, column: int) -> int:
    """Load the scales of a tile's rows and columns. Return True after a fault.

    Row or column n has its scales in lane n % 32 of tensor memory, and n // 32 columns further on.
    """
    left = _read(product, rank, group, product.left_scales + group // 2, 1)
    right = _read(product, rank, group & -2 | column // GROUP % 2, product.right_scales + column // WARP_SIZE, 1)
    if not (left.address and right.address):
        return True
    for lane in range(WARP_SIZE):
        _row(product, OperandRow.LEFT_SCALES)[lane] = left[lane % 2 * 8 + lane // 4]
        _row(product, OperandRow.RIGHT_SCALES)[lane] = right[column % GROUP + lane // 4]
    return False


@native
def _is_zeroed(product: Product, column: int) -> int:
    """Return whether the zero-column mask makes a column of B count as zero.

    Runs of skipped columns alternate with runs of used ones, and each part of the columns has its own starting point.
    """
    mask = product.masks[0]
    part = column // product.width
    skipped = (mask >> 40 & 0xFF) + 1
    used = (mask >> 48 & 0xFF) + 1
    position = (column % product.width + (mask >> 8 * part & 0xFF)) % (skipped + used)
    return mask >> 39 & 1 and (position < skipped if mask >> 32 + part & 1 else position >= used)


@native
def _load_right(product: Product, column: int, notifies: int) -> int:
    """Load eight columns of B. Each block of a pair holds half of B's columns. Return True after a fault."""
    each = product.columns // popcount(product.owners)
    rank = lowest(product.owners) + column // each
    stationary = product.mode & ProductMode.WEIGHT_STATIONARY
    first = column % each + (product.masks[0] >> 56 & 63 if stationary else 0)
    for chunk in range(2 << descriptor_field(product, DescriptorField.SPARSE, 1)):
        if _load_core(product, rank, True, first, chunk, OperandRow.B + chunk, notifies):
            return True
        for line in range(8 if stationary else 0):
            for half in range(2 * _is_zeroed(product, column + line)):
                poke(_row(product, OperandRow.B + chunk).address + line * CHUNK + 8 * half, 8, 0)
    return False


@native
def tile_cell(row: int, lane: int) -> int:
    """Return the word of a tile that goes with a lane in one of the routine's four rows of sums."""
    return (lane % 4 * 2 + row % 2) * TENSOR_LANES + row // 2 * 8 + lane // 4


@native
def _add_tile(product: Product, cells: Words, kept: int) -> None:
    """Multiply the loaded operands into one tile of the result. The lanes in the mask `kept` stay unchanged."""
    sums = _row(product, OperandRow.C)
    results = product.warp.worker.results
    for row in range(4):
        for lane in range(WARP_SIZE):
            sums[row * WARP_SIZE + lane] = cells[tile_cell(row, lane)] if product.mode & ProductMode.ADDS else 0
    invoke(product.routine, product.warp.address, product.pc, 0)
    for row in range(4):
        for lane in range(WARP_SIZE):
            if not kept >> tile_cell(row, lane) % TENSOR_LANES & 1:
                cells[tile_cell(row, lane)] = results[row * WARP_SIZE + lane]


@native
def _multiply_group(product: Product, rank: int, group: int) -> int:
    """Compute all the tiles of one group of lanes. Return True after a fault."""
    lane = (rank - lowest(product.owners)) * TENSOR_LANES + GROUP * group
    kept = (
        0 if product.mode & ProductMode.WEIGHT_STATIONARY else product.masks[lane // 64] >> lane % 64 & (1 << GROUP) - 1
    )
    if kept == (1 << GROUP) - 1:
        return False
    use = TensorUse.ACCUMULATE if product.mode & ProductMode.ADDS else TensorUse.WRITE
    cells = tensor_memory.columns(product.warp, product.pc, rank, 1 << group, product.result, product.width, use)
    if not cells.address or _load_left(product, rank, group):
        return True
    first = GROUP * group // product.rows * product.width if product.width < product.columns else 0
    notifies = rank == lowest(product.owners) and (group == lowest(product.groups) or product.width < product.columns)
    for tile in range(product.width // 8):
        column = first + 8 * tile
        if (
            _load_right(product, column, notifies)
            or product.mode & ProductMode.SCALED
            and _load_scales(product, rank, group, column)
        ):
            return True
        cell = 8 * tile * TENSOR_LANES + GROUP * group
        _add_tile(product, Words.at(cells.address + 4 * cell), kept)
        if product.warp.observers:
            cell += (product.result & COLUMN_MASK) * TENSOR_LANES
            events.tensor_tile(product.warp, product.pc, product.address, rank, cell, kept)
    return False


@native
def multiply_into_tensor(
    warp: Warp,
    pc: int,
    lanes: int,
    usual: int,
    with_half_sums: int,
    with_tf32: int,
    mode: int,
    descriptor: int,
    a: int,
    b: int,
    result: int,
    metadata: int,
) -> int:
    """Carry out a matrix product into tensor memory. Return True after a fault.

    `usual`, `with_half_sums` and `with_tf32` are the routines for one tile, of which the descriptor selects one. The
    operands are the two scales' addresses, the number of times that the old sum is halved, and the masks.
    """
    operands = warp.worker.operands
    product = Product.at(operands.address + _PRODUCT_ROW * VECTOR_BYTES)
    product.warp = warp
    product.pc = pc
    product.mode = mode
    product.descriptor = descriptor
    product.a = a
    product.b = b
    product.result = result
    product.metadata = metadata
    product.left_scales = operands[0]
    product.right_scales = operands[WARP_SIZE]
    for i in range(4):
        product.masks[i] = operands[(3 + 2 * i) * WARP_SIZE] | operands[(4 + 2 * i) * WARP_SIZE] << 32
    product.owners = tensor_memory.ranks(warp, pc, mode & ProductMode.PAIR)
    if not product.owners or _decode_shape(product):
        return True
    has_half_sums = not mode & ProductMode.SCALED and descriptor_field(product, DescriptorField.TOTAL, 2) == _F16
    product.routine = with_half_sums if has_half_sums else with_tf32 if product.size == 4 else usual
    choice = (
        descriptor_field(product, DescriptorField.LEFT_SCALE_BYTE, 2)
        | descriptor_field(product, DescriptorField.RIGHT_SCALE_BYTE, 2) << RIGHT_SCALE_CHOICE
    )
    _fill(product, OperandRow.HALVINGS, operands[2 * WARP_SIZE])
    _fill(product, OperandRow.SCALE_CHOICE, choice)
    _fill(product, OperandRow.DESCRIPTOR, descriptor)
    for rank in bits(product.owners):
        for group in bits(product.groups):
            if _multiply_group(product, rank, group):
                return True
    bulk.flush(warp, pc)
    return False
