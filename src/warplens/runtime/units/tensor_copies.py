"""The tensor memory accelerator: it copies rows between a tensor and shared memory, as a tensor map describes.

A row runs along the innermost axis. In an interleaved tensor it is one group of channels instead.
"""

from enum import IntEnum

from warplens.ir.effects import Space
from warplens.native.decorators import native
from warplens.native.intrinsics import bits, lowest, peek, peek_row, poke, poke_row
from warplens.native.records import Words
from warplens.program.addresses import WINDOW_BITS, Window
from warplens.program.arch import WARP_SIZE
from warplens.runtime.state import Stop, UnitError, Use, Warp
from warplens.runtime.stops import stop
from warplens.runtime.units import bulk
from warplens.runtime.units import tensor_map_layout as layout
from warplens.runtime.units.access import host_address
from warplens.runtime.units.bulk import CHUNK, Element
from warplens.runtime.units.tensor_map_layout import FLAGS, SIZES, STRIDES

_NAN = 0x7FF77FF77FF77FF7
_TF32_NAN = 0x7FFFE000
_FLIPPED_ATOM = 2
_WIDEST_SWIZZLE = 128
# Scratch space among the operands, past those that observers use: the corner, and the current row's coordinates.
_CORNER = 10 * WARP_SIZE
_INDICES = 11 * WARP_SIZE


class Traversal(IntEnum):
    """Which rows a copy takes: a tiled box, the pixels of im2col, or the four rows of a gather or a scatter."""

    BOX = 0
    PIXELS = 1
    FOUR_ROWS = 2


@native
def _flags(map: Words, position: int, size: int) -> int:
    """Extract a field of `size` bits from a tensor map's flags."""
    return map[FLAGS] >> position & (1 << size) - 1


@native
def _step(map: Words, axis: int) -> int:
    """Return the element stride along an axis."""
    return (map[layout.STEPS] >> 3 * axis & 7) + 1 if axis or _flags(map, layout.INTERLEAVE, 2) else 1


@native
def _count(map: Words, axis: int) -> int:
    """Return the number of a box's elements along an axis. A box has only one group of interleaved channels."""
    if _flags(map, layout.INTERLEAVE, 2) and axis == _flags(map, layout.RANK, 3) - 1:
        return 1
    return peek(map.address + layout.BOX + axis, 1) // _step(map, axis) + 1


@native
def _bits(map: Words) -> int:
    """Return the number of bits that an element takes in the tensor."""
    element = _flags(map, layout.TYPE, 4)
    return 6 if element == Element.PADDED_U6 else 4 if element >= Element.U4 else 8 * bulk.element_bytes(element)


@native
def _row_bytes(map: Words) -> int:
    interleave = _flags(map, layout.INTERLEAVE, 2)
    return 8 << interleave if interleave else _count(map, 0) * _bits(map) // 8


@native
def _swizzled(map: Words, address: int) -> int:
    atom = _flags(map, layout.ATOM, 2)
    return bulk.swizzled(address, CHUNK << _flags(map, layout.SWIZZLE, 2), CHUNK << (atom + 1) // 2)


@native
def _find_in_box(scratch: Words, map: Words, rank: int, row: int) -> None:
    """Set the current coordinates to those of the box's row with the number `row`."""
    for axis in range(not _flags(map, layout.INTERLEAVE, 2), rank):
        scratch[_INDICES + axis] = scratch[_CORNER + axis] + row % _count(map, axis) * _step(map, axis)
        row //= _count(map, axis)


@native
def _take_pixel(scratch: Words, map: Words, rank: int, offsets: int) -> None:
    """Set the current coordinates to the corner's pixel plus `offsets`, and advance the corner.

    The corner moves to the next pixel of the bounding box, and after an image's last pixel to the next image.
    """
    size = 16 // (rank - 2)
    for axis in range(1, rank - 1):
        scratch[_INDICES + axis] = scratch[_CORNER + axis] + (offsets >> size * (axis - 1) & (1 << size) - 1)
    scratch[_INDICES + rank - 1] = scratch[_CORNER + rank - 1]
    for axis in range(1, rank - 1):
        scratch[_CORNER + axis] += _step(map, axis)
        last = map[SIZES + axis] + bulk.signed_word(map[layout.UPPER_CORNER + axis - 1])
        if bulk.signed_word(scratch[_CORNER + axis]) <= last:
            return
        scratch[_CORNER + axis] = map[layout.LOWER_CORNER + axis - 1]
    scratch[_CORNER + rank - 1] += 1


@native
def _row_start(scratch: Words, map: Words, rank: int) -> int:
    """Return the address of the current row of the tensor, or zero if there is no such row."""
    address = peek(map.address, 8)
    for axis in range(not _flags(map, layout.INTERLEAVE, 2), rank):
        index = bulk.signed_word(scratch[_INDICES + axis])
        if index < 0 or index > map[SIZES + axis]:
            return 0
        if axis:
            address += index * ((map[STRIDES + axis - 1] | (map[STRIDES + 4] >> 4 * (axis - 1) & 15) << 32) << 4)
        else:
            address += index * _row_bytes(map)
    return address


@native
def _round_to_tf32(host: int, size: int) -> None:
    """Round the floats in `size` bytes to TF32, in place."""
    for i in range(size // 4):
        word = peek(host + 4 * i, 4)
        is_nan = word & 0x7FFFFFFF > 0x7F800000
        poke(host + 4 * i, 4, _TF32_NAN if is_nan else word + 0xFFF + (word >> 13 & 1) & -(1 << 13))


@native
def _try_chunks(warp: Warp, map: Words, tensor: int, shared: int, width: int, loads: int) -> int:
    """Copy a row of whole chunks with one check of each side. Return False, having done nothing, if a check fails."""
    first = shared & -_WIDEST_SWIZZLE
    reach = (shared + width + _WIDEST_SWIZZLE - 1 & -_WIDEST_SWIZZLE) - first
    tile = host_address(warp, 0, Space.GENERIC, first, reach, Use.STORE)
    row = host_address(warp, 0, Space.GLOBAL, tensor, width, Use.LOAD if loads else Use.STORE)
    if not (tile and row) or (tensor | shared | width) % CHUNK:
        return False
    for chunk in range(width // CHUNK):
        here = row + chunk * CHUNK
        there = tile + _swizzled(map, shared + chunk * CHUNK) - first
        poke_row(there if loads else here, 2, peek_row(here if loads else there, 2))
    return True


@native
def _copy_row(warp: Warp, pc: int, map: Words, start: int, shared: int, loads: int, routine: int) -> int:
    """Copy one row between the tensor at `start` and shared memory. Return True after a fault.

    Outside the tensor, a load writes the fill value and a store does nothing.
    """
    element = _flags(map, layout.TYPE, 4)
    is_padded = element >= Element.PADDED_U4
    size = 4 if is_padded else bulk.element_bytes(element)
    width = _row_bytes(map)
    first = 0
    end = width
    if not _flags(map, layout.INTERLEAVE, 2):
        first = bulk.signed_word(warp.worker.operands[_CORNER]) * _bits(map) // 8
        end = (map[SIZES] + 1) * _bits(map) // 8
    end = end if start else 0
    is_plain = not (is_padded or routine or warp.observers or _flags(map, layout.ROUNDS_TO_TF32, 1))
    if is_plain and first >= 0 and first + width <= end and _try_chunks(warp, map, start + first, shared, width, loads):
        return False
    done = 0
    while done < width:
        at = first + done
        packed = 2 * _bits(map)
        place = _swizzled(map, shared + (done // packed * CHUNK + done % packed if is_padded else done))
        is_whole = not (is_padded or done % CHUNK) and (at >= 0 and at + CHUNK <= end or at >= end)
        step = CHUNK if is_whole else size
        if at < 0 or at >= end:
            value = _NAN if _flags(map, layout.NAN_FILL, 1) else 0
            if loads and bulk.fill(warp, pc, place, step, value, bulk.COPY_UNIT):
                return True
        else:
            source = start + at if loads else place
            target = place if loads else start + at
            if bulk.move(warp, pc, target, source, step, routine, element):
                return True
            if loads and _flags(map, layout.ROUNDS_TO_TF32, 1):
                _round_to_tf32(bulk.locate(warp, pc, place, step, Use.STORE, 1), step)
        done += step
    return False


@native
def _refuse_bad_map(warp: Warp, pc: int, map: Words, rank: int, traversal: int, loads: int) -> int:
    """Stop the worker if a map does not suit the instruction or is not modelled. Return zero if the map is good."""
    element = _flags(map, layout.TYPE, 4)
    interleave = _flags(map, layout.INTERLEAVE, 2)
    is_unknown = element > Element.PADDED_U6 or element >= Element.PADDED_U4 and not loads
    if _flags(map, layout.RANK, 3) != rank - 1:
        stop(warp, pc, Stop.UNIT_ERROR, lowest(warp.active), UnitError.MAP_RANK)
    elif _flags(map, layout.IM2COL, 1) != (traversal == Traversal.PIXELS):
        stop(warp, pc, Stop.UNIT_ERROR, lowest(warp.active), UnitError.MAP_MODE)
    elif is_unknown or _flags(map, layout.ATOM, 2) == _FLIPPED_ATOM or interleave and (traversal or interleave > 2):
        stop(warp, pc, Stop.UNIT_ERROR, lowest(warp.active), UnitError.MAP_NOT_MODELLED)
    return warp.worker.stop


@native
def _rows(map: Words, rank: int, traversal: int) -> int:
    """Return the number of rows that a copy takes."""
    if traversal != Traversal.BOX:
        return map[layout.PIXELS] if traversal == Traversal.PIXELS else 4
    rows = 1
    for axis in range(not _flags(map, layout.INTERLEAVE, 2), rank):
        rows *= _count(map, axis)
    return rows


@native
def _pitch(map: Words) -> int:
    """Return the distance in bytes between rows in shared memory."""
    swizzle = _flags(map, layout.SWIZZLE, 2)
    if swizzle and not _flags(map, layout.INTERLEAVE, 2):
        return CHUNK << swizzle
    return _count(map, 0) if _flags(map, layout.TYPE, 4) >= Element.PADDED_U4 else _row_bytes(map)


@native
def copy_box(
    warp: Warp,
    pc: int,
    lanes: int,
    pointer: int,
    shared: int,
    rank: int,
    traversal: int,
    offsets: int,
    loads: int,
    blocks: int,
    routine: int,
) -> int:
    """Carry out a tensor copy with the map at `pointer`. Return True after a fault.

    The operands are the corner's coordinates, and the result is the number of bytes that are copied.
    """
    map = Words.at(bulk.locate(warp, pc, pointer, layout.BYTES, Use.LOAD, CHUNK))
    scratch = warp.worker.operands
    if not map.address or not bulk.locate(warp, pc, Window.SHARED << WINDOW_BITS | shared, 0, Use.STORE, 128):
        return True
    if _refuse_bad_map(warp, pc, map, rank, traversal, loads):
        return True
    rows = _rows(map, rank, traversal)
    for block in bits(blocks if blocks else 1):
        place = bulk.in_block(Window.SHARED << WINDOW_BITS | shared, blocks, block)
        for axis in range(5):
            scratch[_CORNER + axis] = scratch[axis * WARP_SIZE + lowest(lanes)]
        for row in range(rows):
            if traversal == Traversal.BOX:
                _find_in_box(scratch, map, rank, row)
            elif traversal == Traversal.PIXELS:
                _take_pixel(scratch, map, rank, offsets)
            else:
                scratch[_INDICES + 1] = scratch[_CORNER + 1 + row]
            if _copy_row(warp, pc, map, _row_start(scratch, map, rank), place + row * _pitch(map), loads, routine):
                return True
    bulk.flush(warp, pc)
    for lane in bits(lanes):
        warp.worker.results[lane] = rows * _row_bytes(map)
    return False
