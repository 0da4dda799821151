"""The tensor memory accelerator: it copies a box between a tensor and shared memory, as a tensor map describes."""

from warplens.native.intrinsics import bits, lowest, peek
from warplens.native.marks import native
from warplens.native.records import Words
from warplens.program.addresses import WINDOW_BITS, Window
from warplens.program.arch import WARP_SIZE
from warplens.runtime.state import Stop, Use, Warp
from warplens.runtime.stops import stop
from warplens.runtime.units import bulk
from warplens.runtime.units.bulk import CHUNK, Element
from warplens.runtime.units.tensor_map_layout import (
    BOX,
    BYTES,
    FLAGS,
    NAN_FILL,
    RANK,
    SIZES,
    STEPS,
    STRIDES,
    SWIZZLE,
    TYPE,
)

_NAN = 0x7FF77FF77FF77FF7
_NOT_MODELLED = 1 | 3 << 11 | 1 << 16 | 3 << 19  # Im2col, interleaving, rounding to TF32 and Blackwell's swizzles.
_CORNER = 8 * WARP_SIZE


@native
def _count(map: Words, axis: int) -> int:
    """The elements of a box along an axis."""
    return peek(map.address + BOX + axis, 1) // ((map[STEPS] >> 3 * axis & 7) + 1 if axis else 1) + 1


@native
def _row_start(warp: Warp, map: Words, rank: int, row: int) -> int:
    """The address of a row of the tensor, or zero if there is no such row."""
    address = peek(map.address, 8)
    for axis in range(1, rank):
        count = _count(map, axis)
        index = bulk.signed_word(warp.worker.operands[_CORNER + axis]) + row % count * (
            (map[STEPS] >> 3 * axis & 7) + 1
        )
        if index < 0 or index > map[SIZES + axis]:
            return 0
        address += index * ((map[STRIDES + axis - 1] | (map[STRIDES + 4] >> 4 * (axis - 1) & 15) << 32) << 4)
        row //= count
    return address


@native
def _fill(warp: Warp, pc: int, place: int, size: int, value: int) -> int:
    host = bulk.locate(warp, pc, place, size, Use.STORE, size)
    if host:
        for i in range((size + 7) // 8):
            bulk.write(host + 8 * i, min(size, 8), value)
    if host and warp.observers:
        bulk.tell(warp, pc, place, size, Use.STORE, bulk.COPY_UNIT)
    return not host


@native
def _copy_row(warp: Warp, pc: int, map: Words, start: int, shared: int, loads: int, routine: int) -> int:
    element = map[FLAGS] >> TYPE & 15
    span = CHUNK << (map[FLAGS] >> SWIZZLE & 3)
    size = bulk.element_bytes(element)
    first = bulk.signed_word(warp.worker.operands[_CORNER]) * size
    end = (map[SIZES] + 1) * size if start else 0
    done = 0
    while done < _count(map, 0) * size:
        at = first + done
        place = bulk.swizzled(shared + done, span)
        step = CHUNK if not done % CHUNK and (at >= 0 and at + CHUNK <= end or at >= end) else size
        if at < 0 or at >= end:
            if loads and _fill(warp, pc, place, step, _NAN if map[FLAGS] >> NAN_FILL & 1 else 0):
                return True
        else:
            source = start + at if loads else place
            target = place if loads else start + at
            if bulk.move(warp, pc, target, source, step, routine, element):
                return True
        done += step
    return False


@native
def copy_box(
    warp: Warp, pc: int, lanes: int, pointer: int, shared: int, rank: int, loads: int, blocks: int, routine: int
) -> int:
    """The operands are the box's corner, and the result is its bytes."""
    map = Words.at(bulk.locate(warp, pc, pointer, BYTES, Use.LOAD, CHUNK))
    operands = warp.worker.operands
    rows = 1
    if not map.address or not bulk.locate(warp, pc, Window.SHARED << WINDOW_BITS | shared, 0, Use.STORE, 128):
        return True
    element = map[FLAGS] >> TYPE & 15
    swizzle = map[FLAGS] >> SWIZZLE & 3
    if map[FLAGS] & _NOT_MODELLED or element > Element.BF16 or map[FLAGS] >> RANK & 7 != rank - 1:
        stop(warp, pc, Stop.BAD_DESCRIPTOR, lowest(lanes), map[FLAGS] >> RANK & 7 == rank - 1)
        return True
    for axis in range(rank):
        operands[_CORNER + axis] = operands[axis * WARP_SIZE + lowest(lanes)]
        rows *= _count(map, axis) if axis else 1
    width = _count(map, 0) * bulk.element_bytes(element)
    for block in bits(blocks if blocks else 1):
        place = bulk.in_block(Window.SHARED << WINDOW_BITS | shared, blocks, block)
        for row in range(rows):
            offset = row * (CHUNK << swizzle if swizzle else width)
            if _copy_row(warp, pc, map, _row_start(warp, map, rank, row), place + offset, loads, routine):
                return True
    bulk.flush(warp, pc)
    for lane in bits(lanes):
        warp.worker.results[lane] = rows * width
    return False
