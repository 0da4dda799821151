"""Blackwell's tensor memory: 512 columns of 128 words for each block, stored a column at a time.

An address has a lane in its high half and a column in its low one. A *group* is 16 lanes.
"""

from enum import IntEnum

from warplens.native.decorators import native
from warplens.native.intrinsics import bits, lowest, peek, poke
from warplens.native.records import Words
from warplens.program.arch import TENSOR_COLUMNS, TENSOR_GRANULE, TENSOR_LANES, WARP_SIZE
from warplens.runtime import events
from warplens.runtime.control.clusters import WARPGROUP, peer
from warplens.runtime.state import Block, Stop, TensorUse, UnitError, Warp
from warplens.runtime.stops import stop
from warplens.runtime.units import bulk, matrix_tiles

GROUP = 16
ALL_GROUPS = 0xFF
COLUMN_MASK = 0xFFFF
_GRANULES = TENSOR_COLUMNS // TENSOR_GRANULE

# The compiler's code for allocation keeps its state in the reserved part of shared memory. The two blocks of a pair
# alternate at an mbarrier there, and the even block goes first.
ALLOCATOR_STATE = range(0x40, 0x60)
_ALLOCATOR_STATE = ALLOCATOR_STATE.start
_PAIR_MBARRIER = 0x48
_PARITY = 0x50
_ONE_ARRIVAL = 0xFFFFF << 43 | 0xFFFFF << 1


class TransferShape(IntEnum):
    """How a load or a store divides a warp's lanes among its threads, named by the lanes and bits of one repetition."""

    LANES_32_BITS_32 = 0
    LANES_16_BITS_64 = 1
    LANES_16_BITS_128 = 2
    LANES_16_BITS_256 = 3
    LANES_16_BITS_32 = 4


@native
def start_block(block: Block) -> None:
    """Free a new block's tensor memory, and initialize the allocator's state in its shared memory."""
    shared = Warp.at(block.warps[0]).shared
    block.allocated = 0
    for word in range(4):
        poke(shared + _ALLOCATOR_STATE + 8 * word, 8, 0)
    poke(shared + _PAIR_MBARRIER, 8, _ONE_ARRIVAL)
    poke(shared + _PARITY, 4, 1 - block.rank % 2)


@native
def fail(warp: Warp, pc: int, which: int) -> int:
    """Stop the worker for a `UnitError`, and return True."""
    stop(warp, pc, Stop.UNIT_ERROR, lowest(warp.active), which)
    return True


@native
def ranks(warp: Warp, pc: int, pairs: int) -> int:
    """Return the mask of the ranks of the blocks that an instruction works on, or zero after a fault."""
    if pairs and warp.worker.launch.cluster_blocks % 2:
        return not fail(warp, pc, UnitError.NO_PAIR)
    return 3 << (warp.block.rank & -2) if pairs else 1 << warp.block.rank


@native
def columns(warp: Warp, pc: int, rank: int, groups: int, address: int, count: int, use: int) -> Words:
    """Check `count` columns that are about to be used, notify observers, and return them.

    The address is zero after a fault.
    """
    column = address & COLUMN_MASK
    if column + count > TENSOR_COLUMNS:
        return Words.at(not fail(warp, pc, UnitError.PAST_TENSOR_MEMORY))
    if warp.observers:
        events.tensor_access(warp, pc, rank, groups, column, count, use)
    return Words.at(peer(warp.block, rank).tensor_memory.address + 4 * TENSOR_LANES * column)


@native
def allocate_columns(warp: Warp, pc: int, lanes: int, count: int, pairs: int) -> int:
    """Allocate `count` granules of columns. The results are the first granule, and whether that many were free."""
    owners = ranks(warp, pc, pairs)
    taken = 0
    for rank in bits(owners):
        taken |= peer(warp.block, rank).allocated
    first = 0
    wanted = (1 << min(count, _GRANULES)) - 1
    while count and first + count <= _GRANULES and taken >> first & wanted:
        first += count
    if count and first + count <= _GRANULES:
        for rank in bits(owners):
            peer(warp.block, rank).allocated |= wanted << first
            peer(warp.block, rank).allocated_at = pc
        for lane in bits(lanes):
            warp.worker.results[lane] = first
            warp.worker.results[WARP_SIZE + lane] = True
    return not owners


@native
def keep_columns(warp: Warp, pc: int, lanes: int, granules: int) -> int:
    """Free every granule of columns that is not in the mask `granules`."""
    warp.block.allocated &= granules
    return False


@native
def _lane(shape: int, thread: int, register: int) -> int:
    """Return the lane of tensor memory that a thread's register goes with, relative to the warp's first."""
    if shape == TransferShape.LANES_32_BITS_32:
        return thread
    if shape == TransferShape.LANES_16_BITS_32:
        return thread % GROUP
    lower = thread if shape == TransferShape.LANES_16_BITS_64 else register >> shape - TransferShape.LANES_16_BITS_128
    return thread // 4 + lower % 2 * 8


@native
def _column(shape: int, thread: int, register: int) -> int:
    """Return the column that a thread's register goes with, relative to the instruction's address."""
    if shape == TransferShape.LANES_16_BITS_64:
        return 2 * register + thread // 2 % 2
    if shape == TransferShape.LANES_16_BITS_128:
        return register // 2 * 4 + thread % 4
    if shape == TransferShape.LANES_16_BITS_256:
        return register // 4 * 8 + thread % 4 * 2 + register % 2
    return register


@native
def _first_group(warp: Warp, address: int, shape: int) -> int:
    """Return the first group of a load or a store. A warp reaches only its own lanes, whichever the address names."""
    return 2 * (warp.number % WARPGROUP) + (0 if shape == TransferShape.LANES_32_BITS_32 else address >> 20 & 1)


@native
def _is_valid(warp: Warp, pc: int, address: int, shape: int, packs: int, first: int, count: int, use: int) -> int:
    """Check the columns of a load or a store, and notify observers."""
    start = _column(shape, 0, first) << packs
    end = _column(shape, WARP_SIZE - 1, first + count - 1) + 1 << packs
    groups = (3 if shape == TransferShape.LANES_32_BITS_32 else 1) << _first_group(warp, address, shape)
    return columns(warp, pc, warp.block.rank, groups, address + start, end - start, use).address != 0


@native
def _own_part(warp: Warp, memory: int, address: int, shape: int) -> Words:
    """Return the warp's part of a `memory` that is laid out as tensor memory, from an address's lane and column on."""
    return Words.at(memory + 4 * (GROUP * _first_group(warp, address, shape) + TENSOR_LANES * (address & COLUMN_MASK)))


@native
def gather(warp: Warp, memory: int, address: int, shape: int, packs: int, first: int, count: int) -> None:
    """Read `count` of an instruction's registers, from its `first` on, from a `memory` into the results."""
    cells = _own_part(warp, memory, address, shape)
    for row in range(count):
        for thread in range(WARP_SIZE):
            cell = (_column(shape, thread, first + row) << packs) * TENSOR_LANES + _lane(shape, thread, first + row)
            word = cells[cell] & 0xFFFF | cells[cell + TENSOR_LANES] << 16 if packs else cells[cell]
            warp.worker.results[row * WARP_SIZE + thread] = word


@native
def scatter(warp: Warp, memory: int, lanes: int, address: int, shape: int, packs: int, first: int, count: int) -> None:
    """Write `count` of an instruction's registers, from its `first` on, from the operands to a `memory`."""
    cells = _own_part(warp, memory, address, shape)
    for row in range(count):
        for thread in bits(lanes):
            cell = (_column(shape, thread, first + row) << packs) * TENSOR_LANES + _lane(shape, thread, first + row)
            word = warp.worker.operands[row * WARP_SIZE + thread]
            cells[cell] = word & 0xFFFF if packs else word
            if packs:
                cells[cell + TENSOR_LANES] = word >> 16


@native
def load_tensor(warp: Warp, pc: int, lanes: int, address: int, shape: int, packs: int, first: int, count: int) -> int:
    """Load some of an instruction's registers. Return True after a fault."""
    if not _is_valid(warp, pc, address, shape, packs, first, count, TensorUse.LOAD):
        return True
    gather(warp, warp.block.tensor_memory.address, address, shape, packs, first, count)
    return False


@native
def store_tensor(warp: Warp, pc: int, lanes: int, address: int, shape: int, packs: int, first: int, count: int) -> int:
    """Store some of an instruction's registers. Return True after a fault."""
    if not _is_valid(warp, pc, address, shape, packs, first, count, TensorUse.STORE):
        return True
    scatter(warp, warp.block.tensor_memory.address, lanes, address, shape, packs, first, count)
    return False


@native
def copy_to_tensor(
    warp: Warp, pc: int, lanes: int, address: int, descriptor: int, chunks: int, sources: int, packing: int, pairs: int
) -> int:
    """Copy a matrix from shared memory to tensor memory. Return a value other than zero after a fault.

    `sources` has a hexadecimal digit for each 32 lanes, which says which 32 rows of the matrix they get.
    """
    core = warp.worker.operands.address
    for rank in bits(ranks(warp, pc, pairs)):
        cells = columns(warp, pc, rank, ALL_GROUPS, address, 4 * chunks, TensorUse.WRITE)
        if not cells.address:
            return True
        for eighth in range(TENSOR_LANES // 8):
            first = (sources >> eighth // 4 * 4 & 15) * WARP_SIZE + eighth % 4 * 8
            for chunk in range(chunks):
                if matrix_tiles.load_core(warp, pc, rank, descriptor, first, chunk, core, True):
                    return True
                if packing:
                    matrix_tiles.unpack_core(core, packing)
                for word in range(WARP_SIZE):
                    cells[(4 * chunk + word % 4) * TENSOR_LANES + 8 * eighth + word // 4] = peek(core + 4 * word, 4)
    bulk.flush(warp, pc)
    return warp.worker.stop
