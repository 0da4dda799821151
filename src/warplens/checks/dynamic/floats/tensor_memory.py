"""Follow tags through Blackwell's tensor memory, and judge each sum of a product into it.

A sum is explained by its own addend, or by a special factor in its row or its column. The matrix unit rearranges what
it reads from shared memory, so such a factor takes the tag of any value with the same top byte that the unit has read.
"""

from collections.abc import Iterator

from warplens.checks.dynamic.floats import memory, products
from warplens.checks.dynamic.floats.operations import FloatField
from warplens.checks.dynamic.floats.products import ANY_LINE, layout_of
from warplens.checks.dynamic.floats.state import (
    MEMORY_HAS_TAGS,
    PRODUCT_ROWS,
    SPECIAL_BYTE,
    TOP_BYTES,
    FloatState,
    float_warp,
    reading,
)
from warplens.checks.dynamic.floats.tags import MEMORY_FLAG, Tags
from warplens.ir.effects import Call, Effect, Space, Write
from warplens.ir.types import BOOL, U32
from warplens.ir.values import TRUE, Value
from warplens.ir.warp import ACTIVE, ballot
from warplens.isa.formats import BFLOAT, E4M3, E5M2, HALF, SINGLE
from warplens.launch.instruments import call
from warplens.native.decorators import native, noinline
from warplens.native.intrinsics import bits, lowest, peek
from warplens.native.records import Words
from warplens.program.arch import TENSOR_LANES, WARP_SIZE
from warplens.runtime.control.clusters import peer
from warplens.runtime.state import ScratchOwner, Use, Warp
from warplens.runtime.units import bulk, tensor_memory
from warplens.runtime.units.access import host_address
from warplens.runtime.units.product_layout import DescriptorField, OperandRow
from warplens.runtime.units.tensor_memory import COLUMN_MASK, GROUP
from warplens.runtime.units.tensor_products import (
    Product,
    ProductMode,
    descriptor_field,
    multiply_into_tensor,
    tile_cell,
)

_SINGLE, _HALF, _BFLOAT, _E4M3, _E5M2 = map(layout_of, (SINGLE, HALF, BFLOAT, E4M3, E5M2))
_SINGLE_INFINITY, _HALF_INFINITY = FloatField(SINGLE).infinity, FloatField(HALF).infinity
_NAN = SINGLE.nan
_SUMS = 4
_LEFT_COLUMNS = 8


@native
def _tags_of_block(warp: Warp, rank: int) -> Words:
    return Words.at(peer(warp.block, rank).scratch[ScratchOwner.FLOATS])


@native
@noinline
def on_load(warp: Warp, pc: int, lanes: int, address: int, shape: int, packs: int, first: int, count: int) -> int:
    """Return the tags of the words that a load has read."""
    if memory.may_have_tags(warp):
        tensor_memory.gather(warp, _tags_of_block(warp, warp.block.rank).address, address, shape, packs, first, count)
    return False


@native
@noinline
def on_store(warp: Warp, pc: int, lanes: int, address: int, shape: int, packs: int, first: int, count: int) -> int:
    """Store the tags of a store's words, which are the call's operands."""
    found = 0
    for i in range(count * WARP_SIZE):
        found |= warp.worker.operands[i]
    if found:
        memory.flag_cluster(warp)
    if memory.may_have_tags(warp):
        tags = _tags_of_block(warp, warp.block.rank).address
        tensor_memory.scatter(warp, tags, lanes, address, shape, packs, first, count)
    return False


@native
@noinline
def give_flag(warp: Warp, pc: int, lanes: int) -> int:
    for lane in bits(lanes):
        warp.worker.results[lane] = memory.may_have_tags(warp)
    return False


@native
@noinline
def before_unit(warp: Warp, pc: int, lanes: int, site: int) -> int:
    """Forget what the tensor unit has read, before it starts a product or a copy."""
    state = float_warp(warp).state
    state.site = site
    state.chunk_count = 0
    state.chunks_sorted = 0
    for i in range(TOP_BYTES):
        state.read_tags[i] = 0
    return False


@native
def _note_tags(state: FloatState, host: int, tags: int, size: int) -> None:
    """Keep the tags of some bytes that the unit has read."""
    for i in range(size):
        if peek(tags + i, 1):
            state.read_tags[peek(host + i, 1) % TOP_BYTES] = peek(tags + i, 1)


@native
def _note_chunks(state: FloatState, warp: Warp, pc: int) -> None:
    """Keep the tags that the unit has read from shared memory so far."""
    bulk.flush(warp, pc)
    for i in range(state.chunks_sorted, state.chunk_count):
        host = host_address(warp, 0, Space.GENERIC, state.chunks[i], bulk.CHUNK, Use.LOAD)
        tags = memory.tags_at(warp, 0, Space.GENERIC, state.chunks[i])
        _note_tags(state, host, tags, bulk.CHUNK if host and tags else 0)
    state.chunks_sorted = state.chunk_count


@native
def _tags_read_for(state: FloatState, word: int) -> int:
    """Return the tags of a word that the unit has read."""
    tags = 0
    for byte in range(4):
        if word >> 8 * byte & SPECIAL_BYTE == SPECIAL_BYTE:
            tags |= state.read_tags[(word >> 8 * byte) % TOP_BYTES] << 8 * byte
    return tags


@native
@noinline
def on_copy(warp: Warp, pc: int, lanes: int, address: int, chunks: int, pairs: int) -> int:
    """Set the tags of the columns that a copy from shared memory has written."""
    if not memory.may_have_tags(warp):
        return False
    state = float_warp(warp).state
    _note_chunks(state, warp, pc)
    first = (address & COLUMN_MASK) * TENSOR_LANES
    for rank in bits(tensor_memory.ranks(warp, pc, pairs)):
        for cell in range(first, first + 4 * chunks * TENSOR_LANES):
            _tags_of_block(warp, rank)[cell] = _tags_read_for(state, peer(warp.block, rank).tensor_memory[cell])
    return False


@native
def _factor_layout(product: Product, position: int) -> int:
    """Return the layout of the factor whose type is at a position in the descriptor, or zero if it is never special."""
    type = descriptor_field(product, position, 3)
    if product.mode & ProductMode.WIDE_FLOATS:
        return _HALF if type == 0 else _BFLOAT if type == 1 else _SINGLE
    return 0 if product.mode & ProductMode.NIBBLES else _E4M3 if type == 0 else _E5M2 if type == 1 else 0


@native
def _note_factors(state: FloatState, warp: Warp, pc: int, product: Product, rank: int, cell: int) -> None:
    """Note the special factors of the tile that starts at a cell."""
    products.forget_factors(state)
    if memory.may_have_tags(warp):
        _note_chunks(state, warp, pc)
        for column in range(_LEFT_COLUMNS if product.mode & ProductMode.A_IN_TENSOR_MEMORY else 0):
            at = 4 * (((product.a & COLUMN_MASK) + column) * TENSOR_LANES + cell % TENSOR_LANES)
            host = peer(warp.block, rank).tensor_memory.address + at
            _note_tags(state, host, _tags_of_block(warp, rank).address + at, 4 * GROUP)
    rows = warp.worker.operands
    for row in range(OperandRow.B + (2 << descriptor_field(product, DescriptorField.SPARSE, 1))):
        is_left = row < OperandRow.B
        layout = _factor_layout(product, DescriptorField.LEFT_TYPE if is_left else DescriptorField.RIGHT_TYPE)
        for lane in range(WARP_SIZE):
            word = rows[row * WARP_SIZE + lane]
            line = lane // 4 + (row % 2 * 8 if is_left else PRODUCT_ROWS)
            products.note_factors(state, line, word, _tags_read_for(state, word), layout)
    is_power = descriptor_field(product, DescriptorField.SCALES_ARE_POWERS, 1)
    scales = rows.address + 4 * WARP_SIZE * OperandRow.LEFT_SCALES
    for i in range(2 * 4 * WARP_SIZE if product.mode & ProductMode.SCALED else 0):
        if peek(scales + i, 1) | (0 if is_power else 0x80) == 0xFF:
            products.note_factors(state, ANY_LINE, _NAN, 0, _SINGLE)


@native
def on_tile(state: FloatState, warp: Warp, pc: int, product: Product, rank: int, cell: int, kept: int) -> None:
    """Set the tags of a tile's sums. A sum of 16 bits is in the low half of its word, and is judged in the high one."""
    worker = warp.worker
    is_half = not product.mode & ProductMode.SCALED and not descriptor_field(product, DescriptorField.TOTAL, 2)
    shift = 16 if is_half else 0
    infinities = _HALF_INFINITY | _HALF_INFINITY >> 16 if is_half else _SINGLE_INFINITY
    is_special = products.has_special(worker.results.address, _SUMS, infinities)
    is_special = is_special and not product.mode & ProductMode.INTEGERS
    if is_special:
        _note_factors(state, warp, pc, product, rank, cell)
    layout = _HALF if is_half else _SINGLE
    issuer = lowest(warp.active)
    cells = Words.at(_tags_of_block(warp, rank).address + 4 * cell)
    found = 0
    for i in range(_SUMS * WARP_SIZE if is_special or memory.may_have_tags(warp) else 0):
        at = tile_cell(i // WARP_SIZE, i % WARP_SIZE)
        row = at % TENSOR_LANES
        if kept >> row & 1:
            continue
        addend = reading(worker.operands[OperandRow.C * WARP_SIZE + i] << shift, cells[at] << shift, layout)
        cells[at] = 0
        if is_special:
            word = worker.results[i] << shift
            tags = products.tags_of_sum(warp, pc, issuer, state.site, row, at // TENSOR_LANES, word, addend, layout)
            cells[at] = tags >> shift
            found |= tags
    if found:
        memory.flag_cluster(warp)


def is_load(effect: object) -> bool:
    return isinstance(effect, Call) and effect.routine is tensor_memory.load_tensor


def is_change(effect: object) -> bool:
    changes = tensor_memory.store_tensor, tensor_memory.copy_to_tensor, multiply_into_tensor
    return isinstance(effect, Call) and effect.routine in changes


def instrumented(access: Call, site: int, tags: Tags) -> Iterator[Effect]:
    """Yield an access to tensor memory together with the effects that follow it, and define its results' tags."""
    when = Value(access.when, BOOL)
    scalars = [Value(node, node.type) for node in access.scalars]
    if is_load(access):
        name = ("floats", access.results[0].detail)
        following = call(on_load, *scalars, when=when, results=len(access.results), tag=name)
        tags.define(access.results, following.results)
        yield from (access, following)
    elif access.routine is tensor_memory.store_tensor:
        yield from (access, call(on_store, *scalars, when=when, operands=[tags.of(n).node for n in access.operands]))
    else:
        yield from (call(before_unit, site, when=when), access)
        if access.routine is tensor_memory.copy_to_tensor:
            yield call(on_copy, scalars[0], scalars[2], scalars[-1], when=when)


def flag_update() -> list[Effect]:
    """Return the effects that read the flag again. The rest of a basic block would not see a call set it."""
    asking = call(give_flag, results=1, tag="flag")
    flag = MEMORY_FLAG | ballot(ACTIVE & (Value(asking.results[0], U32) != 0))
    return [asking, Write(MEMORY_HAS_TAGS, flag.node, TRUE.node)]
