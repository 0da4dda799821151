"""Rewrite a line table so that each instruction keeps its source line. A new instruction takes the previous one's."""

import bisect
import struct
from collections.abc import Callable, Iterator

from warplens.assembler.image import EditableCubin
from warplens.assembler.source import EditedFunction
from warplens.readers.binary import line_table
from warplens.readers.binary.line_table import ExtendedOpcode, LineRow, LineSequence, StandardOpcode

_ANCHOR_OFFSET = 3


def update(
    image: EditableCubin, section: str, anchors: dict[int, int], source: EditedFunction, place: Callable[[int], int]
) -> None:
    """Rewrite a function's sequences in one line table. `place` maps an old code address to its new one.

    `anchors` maps the offset at which each sequence's address is stored to that old address.
    """
    data = image[section]
    relocations = image.relocations(section)
    for unit in reversed(line_table.read(bytes(data)) if anchors else []):
        for sequence in (each for each in reversed(unit.sequences) if each.anchor in anchors):
            base = anchors[sequence.anchor]
            extent = range(place(base), place(base + sequence.end))
            stored = bytes(data[sequence.anchor : sequence.anchor + 8])
            program = _program(stored, list(_rows(sequence, base, extent, source)), len(extent))
            start, stop = sequence.extent.start, sequence.extent.stop
            growth = len(program) - len(sequence.extent)
            data[start:stop] = program
            struct.pack_into("<I", data, unit.start, struct.unpack_from("<I", data, unit.start)[0] + growth)
            for index, each in enumerate(relocations):
                offset = start + _ANCHOR_OFFSET if each.offset == sequence.anchor else each.offset
                relocations[index] = each._replace(offset=offset + growth * (each.offset >= stop))
    image.set_relocations(section, relocations)


def _rows(sequence: LineSequence, base: int, extent: range, source: EditedFunction) -> Iterator[LineRow]:
    """Yield a sequence's rows for the edited code.

    A row names its caller by number, so the rows of the calls that lead to a line are repeated before that line.
    """
    addresses = [base + row.address for row in sequence.rows]
    current = 0
    count = 0
    for line in (line for line in source.lines if line.address in extent):
        origin = line.origin.address if line.origin else base if not current else None
        number = current if origin is None else bisect.bisect(addresses, origin)
        if number in (0, current):
            continue
        current = number
        chain = [number]
        while 0 < sequence.rows[chain[-1] - 1].caller < chain[-1]:
            chain.append(sequence.rows[chain[-1] - 1].caller)
        for depth, link in enumerate(reversed(chain)):
            yield sequence.rows[link - 1]._replace(address=line.address - extent.start, caller=count if depth else 0)
            count += 1


def _program(stored_address: bytes, rows: list[LineRow], end: int) -> bytes:
    """Encode rows as the operations of one DWARF sequence."""
    program = _extended(ExtendedOpcode.SET_ADDRESS, stored_address)
    state = LineRow(0, 1, 1)
    for row in rows:
        if row.file != state.file:
            program += bytes([StandardOpcode.SET_FILE]) + _leb128(row.file)
        if (row.caller, row.function) != (state.caller, state.function):
            program += _extended(ExtendedOpcode.INLINED_AT, _leb128(row.caller) + _leb128(row.function))
        program += bytes([StandardOpcode.ADVANCE_LINE]) + _leb128(row.line - state.line, signed=True)
        program += (
            bytes([StandardOpcode.ADVANCE_ADDRESS])
            + _leb128(row.address - state.address)
            + bytes([StandardOpcode.COPY])
        )
        state = row
    program += bytes([StandardOpcode.ADVANCE_ADDRESS]) + _leb128(max(end - state.address, 0))
    return bytes(program + _extended(ExtendedOpcode.END_SEQUENCE, b""))


def _extended(operation: ExtendedOpcode, operands: bytes) -> bytearray:
    return bytearray([StandardOpcode.EXTENDED, 1 + len(operands), operation, *operands])


def _leb128(value: int, signed: bool = False) -> bytes:
    bits = (~value if value < 0 else value).bit_length() + signed
    groups = [value >> shift & 0x7F for shift in range(0, max(bits, 1), 7)]
    return bytes([*(group | 0x80 for group in groups[:-1]), groups[-1]])
