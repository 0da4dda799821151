"""Rewrite the addresses in `.debug_frame`, from which a debugger unwinds the stack."""

import struct
from collections.abc import Callable

from warplens.readers.binary.line_table import ByteReader

SECTION = ".debug_frame"
_LONG_ENTRY = 0xFFFFFFFF
_CODE_ALIGNMENT = 4
_ADVANCE = 0x04
_SAVED_AT_OFFSET = 2
# For each other DWARF operation that compilers use: how many LEB128 operands it has, and whether a block follows.
_OPERANDS = {0x00: (0, False), 0x05: (2, False), 0x06: (1, False), 0x07: (1, False), 0x08: (1, False), 0x09: (2, False)}
_OPERANDS |= {0x0A: (0, False), 0x0B: (0, False), 0x0C: (2, False), 0x0D: (1, False), 0x0E: (1, False), 0x0F: (0, True)}
_OPERANDS |= {0x10: (1, True), 0x11: (2, False), 0x12: (2, False), 0x13: (1, False), 0x14: (2, False), 0x16: (1, True)}


def update(data: bytearray, anchors: dict[int, int], place: Callable[[int], int]) -> None:
    """Update a function's entries in place. `place` maps an old code address to its new one.

    `anchors` maps offsets in the section to the old addresses that are stored there. Some of those begin an entry.
    """
    position = 0
    while position + 12 <= len(data):
        escape, length = struct.unpack_from("<IQ", data, position)
        if escape != _LONG_ENTRY:
            return
        anchor = position + 20
        position += 12 + length
        if anchor in anchors:
            start = anchors[anchor]
            (size,) = struct.unpack_from("<Q", data, anchor + 8)
            struct.pack_into("<Q", data, anchor + 8, max(place(start + size) - place(start), 0))
            _update_advances(data, range(anchor + 16, min(position, len(data))), start, place)


def _update_advances(data: bytearray, extent: range, start: int, place: Callable[[int], int]) -> None:
    """Update the address advances in one entry's operations.

    Everything from an unknown operation on is blanked, so that it gives no rule for the wrong instruction.
    """
    cursor = ByteReader(bytes(data[extent.start : extent.stop]), 0)
    old, new = start, place(start)
    while cursor.position < len(extent):
        here = extent.start + cursor.position
        operation = cursor.byte()
        if operation == _ADVANCE:
            old = (old + struct.unpack_from("<I", data, here + 1)[0] * _CODE_ALIGNMENT) % (1 << 32)
            step = max(place(old) - new, 0)
            struct.pack_into("<I", data, here + 1, step // _CODE_ALIGNMENT)
            new += step
            cursor.position += 4
        elif operation >> 6 >= _SAVED_AT_OFFSET or operation in _OPERANDS:
            count, has_block = _OPERANDS.get(operation, (int(operation >> 6 == _SAVED_AT_OFFSET), False))
            numbers = [cursor.unsigned() for _ in range(count + has_block)]
            cursor.position += numbers[-1] if has_block else 0
        else:
            data[here : extent.stop] = bytes(extent.stop - here)
            return
